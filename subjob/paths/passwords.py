"""Detecting secrets in addresses, API paths and SQL, which a run would store and log as parameters."""

import re
from collections.abc import Mapping
from pathlib import PurePath

from subjob.errors import UsageError

_ADDRESS_PASSWORD = re.compile(r"(?i)\s*(?:sftp|s3):/+[^/:\[]*:(?!\d*/)[^@]*@")  # it may hold a slash
_KEY_IN_QUERY = re.compile(
    r"[^\s?]*\?(?:\S*&)?((?:api|access|auth|private)[_-]?(?:key|token)|token|password|client_secret)=[^&\s]",
    re.IGNORECASE,
)
_LOGIN_STATEMENT = re.compile(
    r"(?i)\b(?:create|alter)\s+(?:or\s+replace\s+)?(?:user|role|login|server|(?:public\s+)?database\s+link)\b"
    r"|\bgrant\s|\bchange\s+(?:master|replication)\b|(?:^|;)\s{0,200}set\s+password\b"
)
_SQL_PASSWORD = re.compile(
    r"(?i)\bidentified\s+(?:with\s+\w+\s+)?by\s+(?!random\s|:)\S"
    r"|password(?:\s+for\s+\S+)?[\s=(]*[EN]?'(?!')"
)


def _has_sql_password(text: str) -> bool:
    """A query on a column that is named password does not count."""
    return bool(_SQL_PASSWORD.search(text) and _LOGIN_STATEMENT.search(text))


def contains_secret(value: object) -> bool:
    """Whether this is an address or SQL with a password, or an API's path with a key, or has one inside."""
    if isinstance(value, list | tuple | dict):
        return any(map(contains_secret, value.values() if isinstance(value, dict) else value))
    text = str(value) if isinstance(value, str | PurePath) else ""
    return bool(_ADDRESS_PASSWORD.match(text) or _KEY_IN_QUERY.match(text) or _has_sql_password(text))


def refuse_passwords(values: Mapping[str, object]) -> None:
    for name, value in values.items():
        if isinstance(value, str) and (match := _KEY_IN_QUERY.match(value)):
            error_id, secret = "secret.in_query", "a secret"
            remedy = f"Leave {match[1]} out of it, and set service.NAME.query to {match[1]}=… in the context."
        elif isinstance(value, str) and _has_sql_password(value):
            error_id, secret = "secret.in_sql", "a password"
            remedy = "Put the SQL in a file, and set file to its path."
        elif contains_secret(value):
            error_id, secret = "secret.in_address", "a password"
            remedy = (
                "Leave it out of the address. Set service.NAME.url to the server's address, "
                "and service.NAME.user and service.NAME.password to the login."
            )
        else:
            continue
        cause = f"{name} holds {secret}, which would be stored and logged in clear."
        raise UsageError(cause, remedy, id=error_id, parameter=name)
