"""From a context file to context keys, with its environment variables and relative paths resolved."""

import functools
import os
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from urllib.parse import quote

import javaproperties

from subjob.configuration.context_formats import read_entries
from subjob.configuration.error_locations import locate_errors
from subjob.configuration.keys import (
    check_key,
    is_key,
    list_known_keys,
    normalize_key,
    overlay_keys,
    parse_url,
    render_url,
)
from subjob.configuration.levels import get_default_log_level
from subjob.configuration.masking import is_metadata_name, is_secret
from subjob.configuration.settings import Settings
from subjob.configuration.variables import get_type_key
from subjob.errors import UsageError

_ENCRYPTED = re.compile(r"enc:[\w.]+:|Encrypted [0-9a-f]+$|AES2? \S+$")  # Talend's, then Hop's
_PLACEHOLDER = re.compile(r"\$(?P<escape>\$?)\{(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^}]*))?\}")
_PASSWORD_NAME = re.compile(r"(?i)passw(?:or)?d|(?<![a-z])pass(?![a-z])|.pwd")
_WEBHOOK_NAME = re.compile(r"(?i)hook|key")
_LONG_SEGMENT = re.compile(r"[A-Za-z0-9]{20}")  # longer than a version, a date or a tenant's name
_PATH_KEY = re.compile(r"\w+_dir|input_file_path|defaults\.(\w+_)?(file|dir|directory|folder)")
_CERTIFICATE_OPTIONS = ("ssl_ca", "ssl_cert", "ssl_key", "sslrootcert", "sslcert", "sslkey", "sslcrl")


@dataclass
class ImportedKeys:
    keys: dict[str, str] = field(default_factory=dict)
    variables: list[str] = field(default_factory=list)  # unknown names, kept as var.NAME
    encrypted: list[str] = field(default_factory=list)  # keys that have to be set by hand
    unset: dict[str, list[str]] = field(default_factory=dict)  # left out, for these environment variables
    substituted_secrets: dict[str, list[str]] = field(default_factory=dict)  # from ${NAME}, by key


def is_context_file(name: str | Path) -> bool:
    """A saved context has no dot in its name."""
    return str(name).lower().endswith((".yaml", ".yml"))


def is_secret_variable(name: str) -> bool:
    return is_secret(name, "") and name not in ("PWD", "OLDPWD") and not is_metadata_name(name)


def load_context_file(path: str | Path, *, partial: bool = False) -> Settings:
    """The settings in a YAML file. As in a saved context, a bad value raises no error until it is used.

    With `partial`, a key that needs an environment variable which is empty or not set is left out.
    """
    path = Path(path).expanduser()
    return build_file_settings(path, read_context_file(path, partial=partial))


def build_file_settings(path: Path, imported: ImportedKeys) -> Settings:
    keys = {"log_level": get_default_log_level(path.stem.lower())} | imported.keys
    origins = dict.fromkeys(keys, f"the file {path}")
    return overlay_keys(Settings(substituted_secrets=imported.substituted_secrets), keys, origins)


def read_context_file(path: Path, *, partial: bool = False) -> ImportedKeys:
    imported = ImportedKeys()
    for name, value, line_number in read_entries(path):
        if line_number:
            if not value and _is_group(name):
                continue
            with locate_errors(f"{path}, line {line_number}", path=path, line=line_number):
                _check_yaml_key(name)
        elif not is_key(name) and _is_mistyped_key(name.lower()):
            check_key(name)
        key = name.lower() if is_key(name) else f"var.{name.lower()}"
        if _ENCRYPTED.match(value):
            imported.encrypted.append(key)
            continue
        imported.keys[key] = value
        if not is_key(name):
            imported.variables.append(key)
    if is_context_file(path):
        _substitute_environment(imported)
        keys, directory = imported.keys, path.absolute().parent
        imported.keys = {key: _resolve_relative_paths(key, keys, directory) for key in keys}
    if imported.unset and not partial:
        names = sorted({name for names in imported.unset.values() for name in names})
        raise UsageError(
            f"{path} needs environment variables that are empty or not set: {', '.join(names)}.",
            "Set them where the run starts. For a run from the UI, that is `subjob serve` or the worker. "
            f"To allow an empty value, write ${{{names[0]}:-}}.",
            id="environment.variable_missing",
            path=path,
            parameter=names[0],
        )
    return imported


def _check_yaml_key(key: str) -> None:
    if character := next((character for character in key if not character.isprintable()), None):
        name = unicodedata.name(character, "control character").lower()
        cause = f"the key or its indentation contains a {name} (U+{ord(character):04X})."
        raise UsageError(cause, "Remove it, or replace it by a space.", id="context_file.invisible_character")
    if not is_key(key) and not re.fullmatch(r"[\w .-]+", key):  # not quoted, because it may hold a password
        raise UsageError(
            "this is not a context key.", "Write KEY: VALUE, with a space.", id="context_file.malformed_key"
        )
    check_key(key)


def _is_group(name: str) -> bool:
    """Return whether keys can be nested under this name, as they can under `var`."""
    return not is_key(name) and any(key.startswith(f"{name}.") for key in list_known_keys())


def _substitute_environment(imported: ImportedKeys) -> None:
    """Replace ${NAME} and ${NAME:-default}. $${NAME} stands for the text ${NAME}."""
    for key, text in list(imported.keys.items()):
        matches = [match for match in _PLACEHOLDER.finditer(text) if not match["escape"]]
        if unset := [match["name"] for match in matches if _is_unset(match)]:
            imported.unset[key] = unset
            del imported.keys[key]
            continue
        imported.keys[key] = _PLACEHOLDER.sub(functools.partial(_get_replacement, key), text)
        secret_matches = (match for match in matches if _is_secret_substitution(key, match))
        if secrets := [_get_replacement(key, match) for match in secret_matches]:
            imported.substituted_secrets[normalize_key(key)] = secrets
            if key.startswith("var."):
                imported.keys.setdefault(get_type_key(key), "secret")


def _is_unset(match: re.Match[str]) -> bool:
    """Only a password may be empty: some logins have none, and a server refuses one that is missing."""
    value = os.environ.get(match["name"])
    is_in_login = match.string[: match.start()].endswith(":") and match.string[match.end() :].startswith("@")
    is_password = is_in_login or (is_secret_variable(match["name"]) and _PASSWORD_NAME.search(match["name"]))
    return match["default"] is None and (value is None or not (value or is_password))


def _get_replacement(key: str, match: re.Match[str]) -> str:
    if match["escape"]:
        return match[0][1:]
    value = os.environ.get(match["name"]) or match["default"] or ""
    is_login = "://" in match.string[: match.start()] and "@" in match.string[match.end() :]
    return quote(value, safe="") if is_login and key.startswith("connection.") else value


def _is_secret_substitution(key: str, match: re.Match[str]) -> bool:
    """In the path of a service's URL, a webhook's token counts too, but a version or a date does not."""
    if is_secret_variable(match["name"]):
        return True
    if not key.endswith((".url", "base_url")):
        return False
    is_in_path = re.match(r"(?:https?://|\$\{)[^/]+/", match.string[: match.start()])
    is_token = _WEBHOOK_NAME.search(match["name"]) or _LONG_SEGMENT.search(_get_replacement(key, match))
    return bool(is_in_path and is_token)


def _resolve_relative_paths(key: str, keys: Mapping[str, str], directory: Path) -> str:
    """Return the key's value, with each relative path in it resolved against `directory`."""

    def resolve_path(text: str) -> str:
        return os.path.normpath(directory / Path(text.strip()).expanduser())

    text = keys[key]
    if key.startswith("connection."):
        try:
            url = parse_url(text, key)
        except UsageError:  # this is reported when the connection is used
            return text
        if url.get_backend_name() in ("sqlite", "duckdb") and url.database not in (None, "", ":memory:"):
            url = url.set(database=resolve_path(str(url.database)))
        files = {name: str(url.query[name]) for name in _CERTIFICATE_OPTIONS if name in url.query}
        files = {name: resolve_path(file) for name, file in files.items() if file not in ("", "system")}
        return render_url(url.update_query_dict(files))
    is_path = _PATH_KEY.fullmatch(key) or (key.startswith("var.") and keys.get(get_type_key(key)) == "path")
    return resolve_path(text) if is_path and text.strip() and "://" not in text else text


def format_properties(keys: Mapping[str, str]) -> str:
    """Return text that `read_context_file` reads back unchanged, with minimal escaping."""

    def escape_text(text: str, special: str) -> str:
        return re.sub(special, lambda match: javaproperties.escape(match[0]), text)

    lines = (
        escape_text(key, r"[\\\s:=]") + "=" + escape_text(keys[key], r"^\s|[\\\r\n]") for key in sorted(keys)
    )
    return "\n".join(lines)


def _is_mistyped_key(name: str) -> bool:
    """Talend's and Hop's files have names of their own, so only one that is close to a key is an error."""
    known = list_known_keys()
    is_in_a_group = any(name.startswith(key.partition(".")[0] + ".") for key in known if "." in key)
    return is_in_a_group and bool(get_close_matches(name, known, cutoff=0.85))
