"""The options in a native engine's URL, and the default timeouts."""

import math
from collections.abc import Iterable, Mapping, Sequence

import sqlalchemy as sa

from subjob.databases.driver_errors import build_url_error
from subjob.errors import suggest_name

CONNECT_TIMEOUT_SECONDS = 10
LOCK_TIMEOUT_SECONDS = 60
# TCP keepalive. An unreachable peer is detected after two minutes, while a slow one still answers.
KEEPALIVE_IDLE_SECONDS, KEEPALIVE_INTERVAL_SECONDS, KEEPALIVE_COUNT = 60, 10, 6
_MAX_TIMEOUT_SECONDS = 24 * 86400  # PostgreSQL counts milliseconds in 32 bits


def parse_url_options(url: sa.URL) -> dict[str, str]:
    """A repeated option has its last value."""
    return {key: values[-1] for key, values in url.normalized_query.items()}


def check_option_names(options: Iterable[str], known_names: Sequence[str], connection: str) -> None:
    for name in options:
        if name not in known_names:
            problem, remedy = f"has an unknown option {name}", suggest_name(name, known_names)
            raise build_url_error(connection, problem, remedy, "connection.unknown_option", name)


def parse_timeout_option(options: Mapping[str, str], key: str, connection: str) -> float | None:
    """Return the option in seconds, or None if it is absent."""
    if key not in options:
        return None
    try:
        seconds = float(options[key])
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= _MAX_TIMEOUT_SECONDS:
        remedy = f"Give a number of seconds above 0 and up to {_MAX_TIMEOUT_SECONDS}."
        raise build_url_error(connection, f"has an invalid {key}", remedy, "connection.invalid_option", key)
    return seconds
