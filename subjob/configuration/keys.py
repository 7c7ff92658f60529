"""Context keys as users write them (`db_host=…`, `rules.gold_from=…`), and applying them to settings."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import sqlalchemy as sa
from pydantic import SecretStr

from subjob.configuration.error_locations import add_origin, locate_errors
from subjob.configuration.sections import (
    ANY_NAME,
    InvalidValueError,
    has_key,
    iter_job_sections,
    iter_keys,
    parse_section,
    split_list,
)
from subjob.configuration.services import KEY_ALIASES, ServiceSettings, get_service_name
from subjob.configuration.settings import CommonSettings, Settings
from subjob.configuration.variables import parse_variable
from subjob.errors import UsageError, suggest_name

ENVIRONMENT_PREFIX = "SUBJOB_"
IDLE_VARIABLE = "SUBJOB_SERVER_IDLE_SECONDS"  # a setting of the temporary Prefect server, and not a key
_NAME = r"[a-z0-9]+(?:[_-][a-z0-9]+)*"  # of a connection or a service
_UNTRIMMED_KEY = re.compile(r"^var\.|^defaults\.|password$|^members\.sheet$")  # spaces may belong to these
_PASSWORD_OPTION = re.compile(r"(?i)(?:^|[=;])\s*(?:\w*password\w*|passwd|pwd)\s*=")  # also in an ODBC string
_DEFAULT_URLS = {"pos": "mysql://localhost/retail_pos", "warehouse": "postgresql://localhost/retail_db"}
_URL_PARTS = {
    "db_host": ("pos", "host"),
    "db_port": ("pos", "port"),
    "db_user": ("pos", "username"),
    "db_password": ("pos", "password"),
    "db_name": ("pos", "database"),
    "pg_host": ("warehouse", "host"),
    "pg_port": ("warehouse", "port"),
    "pg_user": ("warehouse", "username"),
    "pg_password": ("warehouse", "password"),
    "pg_database": ("warehouse", "database"),
}


def list_known_keys() -> list[str]:
    section_keys = chain(iter_keys(CommonSettings), *map(iter_keys, iter_job_sections()))
    services = (f"service.{ANY_NAME}.{key}" for key in iter_keys(ServiceSettings))
    return [*section_keys, *_URL_PARTS, f"connection.{ANY_NAME}", *services]


def is_key(key: str) -> bool:
    key = key.lower()
    if match := re.fullmatch(rf"service\.{_NAME}\.(.+)", key):
        return has_key(ServiceSettings, match[1])
    if get_connection_name(key) or has_key(CommonSettings, key):
        return True
    return any(has_key(section, key) for section in iter_job_sections())


def check_key(key: str) -> None:
    if not is_key(key):
        name = get_service_name(key.lower()) or ""
        prefix = f"service.{name if re.fullmatch(_NAME, name) else ANY_NAME}."
        known = (name.replace(f"service.{ANY_NAME}.", prefix) for name in list_known_keys())
        hint = f"{suggest_name(key, known)} A variable of your own is written var.{key}."
        raise UsageError(f"{key} is not a context key.", hint, id="context.unknown_key", parameter=key)


def parse_boolean(text: str, name: str) -> bool:
    """Accept only true and false, so that a typing mistake does not become false."""
    try:
        return {"true": True, "false": False}[text.strip().lower()]
    except KeyError:
        raise UsageError(
            f"{name} must be true or false, not {text!r}.", id="parameter.invalid", parameter=name
        ) from None


def parse_url(text: str, key: str) -> sa.URL:
    remedy = (
        "Write a SQLAlchemy URL, such as postgresql://USER:PASSWORD@HOST/DATABASE or sqlite:///FILE. "
        "In a password, write @ as %40 and % as %25."
    )
    try:
        url = sa.make_url(text.strip())
    except sa.exc.ArgumentError, ValueError:  # their text quotes the URL
        raise UsageError(
            f"{key} is not a database URL.", remedy, id="connection.invalid_url", parameter=key
        ) from None
    if "@" in (url.host or "") or (url.host and "@" in (url.database or "")):
        raise UsageError(f"{key} has more than one @.", remedy, id="connection.invalid_url", parameter=key)
    options = (f"{option}={value}" for option, values in url.normalized_query.items() for value in values)
    if any(_PASSWORD_OPTION.search(option) for option in options):
        raise UsageError(
            f"{key} has a password in its query, which is not masked.",
            remedy,
            id="secret.in_address",
            parameter=key,
        )
    return url


def check_environment() -> None:
    """A variable that names no key is probably a mistyped one, which any flow may need."""
    for key, variable in _list_environment_variables().items():
        with locate_errors(f"the environment variable {variable}"):
            check_key(key)


def _list_environment_variables() -> dict[str, str]:
    """Return the name of each variable SUBJOB_<KEY> by its key. In the name, `__` stands for a dot."""
    names = (name for name in os.environ if name.upper().startswith(ENVIRONMENT_PREFIX))
    return {_parse_variable_name(name): name for name in names if name != IDLE_VARIABLE}


def _parse_variable_name(variable: str) -> str:
    """A shell allows no dash in a variable's name, so in a header's name an underscore stands for one."""
    key = variable[len(ENVIRONMENT_PREFIX) :].lower().replace("__", ".")
    header = re.fullmatch(rf"(service\.{_NAME}\.header\.)(.+)", key)
    return header[1] + header[2].replace("_", "-") if header else key


def normalize_key(key: str) -> str:
    """Return the name that the key is stored under."""
    key = key.strip().lower()
    return KEY_ALIASES.get(key, key)


def overlay_environment(settings: Settings) -> Settings:
    """Like stored values, the environment's are validated when they are used."""
    variables = _list_environment_variables()
    origins = {key: f"the environment variable {variable}" for key, variable in variables.items()}
    return overlay_keys(settings, {key: os.environ[variable] for key, variable in variables.items()}, origins)


def apply_keys(settings: Settings, keys: Mapping[str, str | None]) -> Settings:
    """Return the settings with these keys changed. Unlike `overlay_keys`, validate the new values at once."""
    keys = {normalize_key(key): text for key, text in keys.items()}
    for key in keys:
        check_key(key)
    changed = overlay_keys(settings, keys, {})
    for key in keys:
        if name := get_connection_name(key):
            changed.check(f"connection.{name}")
        elif name := get_service_name(key):
            changed.parse_service_settings(name)
            getattr(changed, key, None)  # the tutorial's names are Customer 360's keys too
        elif has_key(CommonSettings, key):
            changed.check(key, key.replace("var_type.", "var.", 1))
        else:
            getattr(changed, key.partition(".")[0])  # validates this part of a job's section
    return changed


def overlay_keys(settings: Settings, keys: Mapping[str, str | None], origins: Mapping[str, str]) -> Settings:
    """The settings with these keys changed. A bad value raises no error until it is used.

    None, or an empty value, restores a key's default.
    """
    keys = {normalize_key(key): text for key, text in keys.items()}
    origins = {normalize_key(key): origin for key, origin in origins.items()}
    texts, urls, problems = dict(settings.keys), dict(settings.connection), dict(settings.problems)
    for key in sorted(keys, key=_URL_PARTS.__contains__):  # a URL before its parts
        text = _trim_value(key, keys[key])
        problems.pop(key, None)
        if name := get_connection_name(key):
            try:
                if f"connection.{name}" not in problems:  # one part can't repair a bad connection
                    _set_connection(urls, name, key, text)
            except UsageError as error:
                urls.pop(name, None)
                problems[f"connection.{name}"] = add_origin(error, origins.get(key))
        elif text is None:
            texts.pop(key, None)
        else:
            texts[key] = text
    origins |= {key: origin for key, origin in settings.origins.items() if key not in keys}
    problems = {key: problem for key, problem in problems.items() if not key.startswith("var.")}
    common = _parse_common_settings(texts, origins, problems)
    secret_keys = {f"var.{name}" for name, type_name in common.var_type.items() if type_name == "secret"}
    return Settings(
        **dict(common),
        keys=texts,
        connection=urls,
        problems=problems,
        origins=origins,
        secret_keys=settings.secret_keys | secret_keys,
        substituted_secrets=settings.substituted_secrets,
    )


def _parse_common_settings(
    keys: Mapping[str, str], origins: Mapping[str, str], problems: dict[str, UsageError]
) -> CommonSettings:
    """An invalid value is left at its default, and its error is added to `problems`."""
    valid_keys = dict(keys)
    while True:
        try:
            common = parse_section(CommonSettings, valid_keys, origins)
            break
        except InvalidValueError as error:
            problems.setdefault(key := error.fields["parameter"], error)
            items = split_list(valid_keys.pop(key))
            if error.item_index is not None:  # after one invalid address, the others still get the alert
                del items[error.item_index]
                valid_keys[key] = ",".join(items)
    for name in common.var.keys() & common.var_type.keys():
        try:
            parse_variable(name, common.var[name], common.var_type[name])
        except UsageError as error:
            problems[f"var.{name}"] = add_origin(error, origins.get(f"var.{name}"))
    return common


def _trim_value(key: str, text: str | None) -> str | None:
    """Text that is pasted into a form often ends in a space or a line break."""
    if text and not _UNTRIMMED_KEY.search(key):
        text = text.strip()
    return text if text or key.startswith("var.") else None


def get_connection_name(key: str) -> str | None:
    """Return the name of the connection whose URL, or a component of it, this key sets."""
    if key in _URL_PARTS:
        return _URL_PARTS[key][0]
    return key.removeprefix("connection.") if key.startswith("connection.") else None


def _set_connection(urls: dict[str, sa.URL], name: str, key: str, text: str | None) -> None:
    if key in _URL_PARTS:
        part = _URL_PARTS[key][1]
        if part == "port" and text and not (re.fullmatch("[0-9]{1,5}", text) and 0 < int(text) < 65_536):
            raise UsageError(
                f"{key} must be a port number, not {text!r}.", id="context.invalid_value", parameter=key
            )
        if text or name in urls:
            default = sa.make_url(_DEFAULT_URLS[name])
            parts: dict[str, Any] = urls.get(name, default)._asdict() | {part: text or getattr(default, part)}
            urls[name] = sa.URL.create(**parts)
    elif text is None:
        urls.pop(name, None)
    elif re.fullmatch(_NAME, name):
        urls[name] = parse_url(text, key)
    else:
        cause = f"{name!r} is not a valid connection name."
        remedy = "Use letters, digits and underscores."
        raise UsageError(cause, remedy, id="connection.invalid_name", parameter=key)


def render_url(url: sa.URL) -> str:
    """The password is not masked."""
    return (url.set(username="") if url.password and not url.username else url).render_as_string(False)


def list_keys(settings: Settings) -> dict[str, str]:
    """Return every key that is set. Secrets are unmasked."""
    urls = {f"connection.{name}": render_url(url) for name, url in settings.connection.items()}
    return urls | settings.keys


def list_other_keys(settings: Settings, keys: Iterable[str]) -> list[str]:
    """Return the keys that are set and not in `keys`, which may name a connection by its components."""
    excluded = set(map(normalize_key, keys))
    names = {name for key, (name, _) in _URL_PARTS.items() if key in excluded}
    by_parts = {name for name in names if f"connection.{name}" not in excluded}
    invalid_keys = (key for key in settings.problems if key.startswith("connection."))
    present = {*list_keys(settings), *invalid_keys} - {f"connection.{name}" for name in by_parts}
    return sorted((present | {key for key, (name, _) in _URL_PARTS.items() if name in by_parts}) - excluded)


def flatten_keys(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield nested values as dotted keys and their text."""
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten_keys(value, f"{prefix}{name}.")
        elif value is not None and value != []:
            yield f"{prefix}{name}", format_key_value(value)


def format_key_value(value: Any) -> str:
    """Return the value as a user would write it in KEY=VALUE."""
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    if isinstance(value, bool | Mapping):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, list):
        return ",".join(map(format_key_value, value))
    return "" if value is None else str(value)
