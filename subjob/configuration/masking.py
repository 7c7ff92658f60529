"""Keeping passwords and tokens out of everything that is shown or stored."""

import json
import re
from collections.abc import Iterable, Mapping
from html.entities import codepoint2name
from itertools import filterfalse
from typing import Any
from urllib.parse import parse_qsl

from subjob.configuration.keys import is_key, list_keys, normalize_key, parse_url
from subjob.configuration.secret_patterns import (
    PASSWORD_AS_OPTION,
    PASSWORD_IN_URL,
    find_path_tokens,
    find_secrets,
    is_secret_field,
)
from subjob.configuration.services import SECRET_KEYS
from subjob.configuration.settings import Settings

MASK = "***"
_MIN_SECRET_LENGTH = 4  # masking a shorter secret in every text would show what it is
_MAX_WORD_LENGTH = 8
_SECRET_NAME = re.compile(
    r"password|passwd|passphrase|(?<![a-z])pass(?![a-z])|pwd|secret|token|credential|(?:api|access|private)_?key"
)
_METADATA_NAME = re.compile(  # such as private_key_file or token_ttl
    r"(?i)(?:_(?:file|dir|directory|folder|path|table|column|date|days|minutes|seconds|ttl)|token_ur[il])$"
)
_SERVICE_SECRET = re.compile(rf"service\.[^.=]+\.(?:{'|'.join(SECRET_KEYS)})(?:\.[^=]+)?", re.IGNORECASE)
_OTHER_ESCAPES = {" ": ["+", "%2B"], "'": ["&apos;", "'\"'\"'", "''"]}  # in a form; in XML, a shell and SQL

_patterns: dict[str, re.Pattern[str]] = {}


def is_secret(key: str, value: str) -> bool:
    """Return whether to mask the entire value, because of the key's name or a password in the value."""
    key = key.strip().lower()
    if key.startswith("var_type."):
        return False
    if key.startswith("defaults."):  # as for a parameter; `find_secrets` looks inside the value
        return is_secret_field(key)
    if key.startswith("service.") and is_key(key):
        has_secret_name = bool(_SERVICE_SECRET.fullmatch(key))  # not token_url, or a service named secrets
    else:
        has_secret_name = bool(_SECRET_NAME.search(key)) or is_secret_field(key)
    return has_secret_name or bool(PASSWORD_AS_OPTION.search(value)) or contains_password(value)


def is_metadata_name(name: str) -> bool:
    """Return whether this name, even with a word such as password in it, names a location or a duration."""
    return bool(_METADATA_NAME.search(name))


def contains_password(text: str) -> bool:
    return bool(PASSWORD_IN_URL.search(text))


def contains_secret(json_text: str) -> bool:
    """A short secret counts only as a whole value, because "root" may be part of a path."""
    return contains_password(json_text) or any(
        pattern.search(json_text) if len(secret) > _MAX_WORD_LENGTH else json.dumps(secret) in json_text
        for secret, pattern in list(_patterns.items())
    )


def is_distinctive(secret: str) -> bool:
    """Return whether a text that contains this secret is unlikely to contain it by coincidence."""
    return len(secret) > _MAX_WORD_LENGTH and not re.fullmatch(r"[a-z_-]+", secret)


def list_secrets(settings: Settings) -> dict[str, list[str]]:
    """Return the secrets in each key that has any. Each is the key's whole value or a part of it."""
    keys = list_keys(settings)
    secrets = {
        key: [
            *([value] if key in settings.secret_keys else []),
            *(secret for secret in settings.substituted_secrets.get(key, ()) if secret in value),
            *_find_key_secrets(key, value),
        ]
        for key, value in keys.items()
    }
    distinctive = _get_distinctive_secrets(secrets, settings)
    for key, value in keys.items():  # a copy of one key's secret in another key
        secrets[key] += [secret for secret in distinctive if secret in value]
    return {key: list(dict.fromkeys(filter(None, parts))) for key, parts in secrets.items() if any(parts)}


def find_pasted_secrets(parameters: Mapping[str, object], settings: Settings) -> dict[str, str]:
    """For each parameter that contains one of the context's secrets, return the secret's key."""
    # What looks like a token in a URL may be an account's id, which a parameter may need too.
    secrets = {key: parts for key, parts in list_secrets(settings).items() if not key.endswith("url")}
    texts = {
        name: str(value)
        for name, value in parameters.items()
        if name != "context_params" and isinstance(value, str | list | dict)
    }
    return {
        name: key
        for secret, key in _get_distinctive_secrets(secrets, settings).items()
        for name, text in texts.items()
        if _compile_pattern(secret).search(text)
    }


def register_command_line_secrets(arguments: Iterable[str]) -> None:
    """Find the secrets in a command line, even if the rest of it is wrong."""
    for argument in arguments:
        name = rf"{_SERVICE_SECRET.pattern}|(?:{_SECRET_NAME.pattern})\w*(?<!token_url)"
        if secret := re.search(rf"(?:{name})=(.+)", argument, re.IGNORECASE | re.DOTALL):
            register_secret(secret[1])
        key, _, value = re.sub(r"^--[\w-]+=(?=[\w.-]+=)", "", argument).partition("=")
        for part in (*find_secrets(key, value), *find_path_tokens(value)):
            register_secret(part)


def register_parameter_secrets(parameters: Mapping[str, object]) -> None:
    for name, value in parameters.items():
        for secret in find_secrets(name, value):
            register_secret(secret)


def mask_keys(keys: Mapping[str, str], settings: Settings | None = None) -> dict[str, str]:
    """Return the keys with their secrets masked. From now on, `mask` hides those secrets in any text.

    `settings` adds what only the context shows to be secret, such as a variable of the type secret.
    """
    secret_keys, known_secrets = (settings.secret_keys, list_secrets(settings)) if settings else ((), {})
    masked = {}
    for key, value in keys.items():
        secrets = [*_find_key_secrets(key, value), *known_secrets.get(normalize_key(key), ())]
        if value and normalize_key(key) in secret_keys:
            secrets.append(value)
        masked[key] = _mask_key(key, value, secrets)
    return masked


def mask_settings(settings: Settings) -> dict[str, str]:
    return mask_keys(list_keys(settings), settings)


def mask_value(name: str, value: Any) -> Any:
    """Return the JSON value of the parameter or field `name`, with its secrets masked at any depth."""
    if isinstance(value, dict):
        return {field: mask_value(name, item) for field, item in value.items()}
    if isinstance(value, list):
        return [mask_value(name, item) for item in value]
    if not isinstance(value, str):
        return value
    return MASK if find_secrets(name, value) == [value] else mask(value)


def register_secret(secret: str | None) -> None:
    """From now on, `mask` hides the secret."""
    if secret and len(secret) >= _MIN_SECRET_LENGTH and secret not in _patterns:
        _patterns[secret] = _compile_pattern(secret)


def mask(text: str) -> str:
    for secret in sorted(_patterns, key=len, reverse=True):
        text = _patterns[secret].sub(MASK, text)
    return PASSWORD_IN_URL.sub(rf"\1{MASK}@", text)


def _find_key_secrets(key: str, value: str) -> list[str]:
    key = key.strip().lower()
    if not value or key.startswith("var_type."):
        return []
    if key.startswith("connection."):
        url = parse_url(value, key)
        return [*([url.password] if url.password else []), *find_secrets("", dict(url.query))]
    secrets = find_secrets(key.rpartition(".")[2], value)
    if not key.endswith(".token_url"):  # its path often has a tenant's id
        secrets += find_path_tokens(value)
    if is_secret(key, value):
        secrets += [value, *PASSWORD_AS_OPTION.findall(value)]
    if _SERVICE_SECRET.fullmatch(key):  # a service may quote one value of a query, or the abc of "Token abc"
        if key.endswith(".query"):
            secrets += [part for _, part in parse_qsl(value) if len(part) > _MAX_WORD_LENGTH]
        elif ".header." in key:
            secrets += value.split()[-1:]
    return secrets


def _get_distinctive_secrets(secrets: Mapping[str, list[str]], settings: Settings) -> dict[str, str]:
    """Return the key of each secret that no other value has a reason to contain.

    That excludes a header such as Accept, and a password that also names its connection, user or database.
    """
    # A saved context has var.secret_dir among its secret variables, only because of its name.
    declared_keys = {*filterfalse(is_metadata_name, settings.secret_keys), *settings.substituted_secrets}
    names = {part for name, url in settings.connection.items() for part in (name, url.username, url.database)}
    return {
        secret: key
        for key, parts in sorted(secrets.items(), key=lambda item: is_secret(item[0], ""))  # its own key wins
        if key.startswith("connection.") or key in declared_keys or is_secret_field(key)
        for secret in parts
        if is_distinctive(secret) and secret not in names
    }


def _mask_key(key: str, value: str, secrets: Iterable[str]) -> str:
    secrets = sorted(secrets, key=len, reverse=True)
    for secret in secrets:
        register_secret(secret)
    if secrets and key.lower().startswith("connection."):
        url = parse_url(value, key)
        value, secrets = str(url), [secret for secret in secrets if secret != url.password]
    for secret in secrets:
        value = _compile_pattern(secret).sub(MASK, value)
    return value


def _compile_pattern(secret: str) -> re.Pattern[str]:
    """Match the secret with any of its characters escaped, because each encoder escapes a different set."""
    # Backslashes are matched as one run, because a pattern for each would backtrack exponentially.
    pattern = "".join(
        rf"(?:\\|(?i:%(?:25)?5c)){{{len(part)},{4 * len(part)}}}"
        if "\\" in part
        else _build_character_pattern(part)
        for part in re.findall(r"\\+|.", secret, re.DOTALL)
    )
    # A short secret such as "root" is masked only as a whole word. Otherwise messages would be unreadable.
    return re.compile(pattern if len(secret) > _MAX_WORD_LENGTH else rf"(?<![^\W_]){pattern}(?![^\W_])")


def _build_character_pattern(character: str) -> str:
    if character.isascii() and character.isalnum():
        return character
    code, utf16 = ord(character), character.encode("utf-16-be", "surrogatepass")
    escapes = [
        "".join(rf"(?:%|%25|\\x){byte:02x}" for byte in character.encode(errors="replace")),  # URL or bytes
        rf"\\x{code:02x}|\\U{code:08x}",  # in repr()
        "".join(rf"\\\\?u{unit}" for unit in utf16.hex(" ", 2).split()),  # in JSON
        rf"&#0*{code};|&#x0*{code:x};|&{codepoint2name.get(code, '#')};",  # in XML
    ]
    backslashed = json.dumps(character)[2] if character in "\n\r\t\b\f" else character
    literals = map(re.escape, [*_OTHER_ESCAPES.get(character, []), character])
    return rf"(?:(?i:{'|'.join(escapes)})|\\{{1,3}}{re.escape(backslashed)}|{'|'.join(literals)})"
