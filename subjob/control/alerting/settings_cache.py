"""A copy on this machine of each context's mail settings, for the alert that says that it can't be read.

A saved context's copy is encrypted with the server's login, so it gives nobody a password that the server
would not. A context file's copy has no password, only the name of the environment variable that held it.
"""

import base64
import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

from cryptography.fernet import Fernet, InvalidToken
from prefect.settings import get_current_settings

from subjob.configuration.masking import MASK
from subjob.configuration.settings import MailSettings, Settings
from subjob.server.home import get_home_path, write_private_file
from subjob.server.selection import is_temporary_server

REPORTING_KEYS = (*MailSettings.model_fields, "output_dir", "timezone")


def cache_saved_context(requested_name: str | None, name: str, stored: Settings) -> None:
    """`requested_name` is None for the default context. `stored` has no environment key or override."""
    if is_temporary_server() or not get_current_settings().api.url:
        return
    keys = {key: stored.keys[key] for key in REPORTING_KEYS if key in stored.keys}
    for alias in {requested_name, name}:
        if read_cached_context(alias) != (name, keys):
            text = _create_cipher().encrypt(json.dumps([name, keys]).encode()).decode()
            with suppress(OSError):
                write_private_file(_get_saved_cache_path(alias), text)


def read_cached_context(requested_name: str | None) -> tuple[str, dict[str, str]] | None:
    """The context's name and its keys, as they were when it was last used here."""
    try:
        name, keys = json.loads(_create_cipher().decrypt(_get_saved_cache_path(requested_name).read_bytes()))
    except OSError, InvalidToken:
        return None
    return name, keys


def cache_context_file(file: Path, stored: Settings) -> None:
    keys = {key: stored.keys[key] for key in REPORTING_KEYS if key in stored.keys}
    if password := keys.get("smtp_password"):
        keys["smtp_password"] = next((name for name, text in os.environ.items() if text == password), MASK)
    with suppress(OSError):
        write_private_file(_get_file_cache_path(file), json.dumps(keys))


def read_cached_file_keys(file: Path) -> dict[str, str]:
    try:
        keys: dict[str, str] = json.loads(_get_file_cache_path(file).read_bytes())
    except OSError, ValueError:
        return {}
    if variable := keys.get("smtp_password"):
        keys["smtp_password"] = os.environ.get(variable, MASK)
    return keys


def _get_file_cache_path(file: Path) -> Path:
    return get_home_path(f"{hashlib.sha256(os.fsencode(file)).hexdigest()[:32]}.context")


def _get_saved_cache_path(requested_name: str | None) -> Path:
    digest = hashlib.sha256(json.dumps([get_current_settings().api.url, requested_name]).encode()).hexdigest()
    return get_home_path(f"{digest[:32]}.context")


def _create_cipher() -> Fernet:
    api = get_current_settings().api
    login = [secret and secret.get_secret_value() for secret in (api.key, api.auth_string)]
    return Fernet(base64.urlsafe_b64encode(hashlib.sha256(json.dumps(login).encode()).digest()))
