"""Opens a PostgreSQL connection with the URL's options, timeouts and session settings."""

import math
from selectors import EVENT_READ, DefaultSelector
from typing import Any

import psycopg
import sqlalchemy as sa

from subjob.databases.driver_errors import build_url_error
from subjob.databases.engines import url_options
from subjob.databases.engines.postgresql.pooling import PoolableConnection, PoolableCursor, PooledSession
from subjob.errors import TransientError

_DEFAULT_OPTIONS = {
    "application_name": "subjob",
    "connect_timeout": url_options.CONNECT_TIMEOUT_SECONDS,
    "keepalives_idle": url_options.KEEPALIVE_IDLE_SECONDS,
    "keepalives_interval": url_options.KEEPALIVE_INTERVAL_SECONDS,
    "keepalives_count": url_options.KEEPALIVE_COUNT,
}
_TIMEOUT_SETTINGS = {"lock_wait_timeout": "lock_timeout", "max_statement_time": "statement_timeout"}
_SUBJOB_OPTIONS = (*_TIMEOUT_SETTINGS, "pool_mode")  # libpq gets all the others
_OUTPUT_FORMATS = {
    "DateStyle": "ISO",
    "IntervalStyle": "postgres",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "standard_conforming_strings": "on",
}
# Server-wide timeouts are meant for interactive clients, and would end a long copy. As pg_dump does,
# Subjob disables them. Those that are set in the URL, on the role or on the database are not in this list.
_SESSION = """
    SELECT pg_backend_pid(), (SELECT source = 'default' FROM pg_settings WHERE name = 'lock_timeout'),
        ARRAY(SELECT name FROM pg_settings WHERE setting <> '0'
            AND source IN ('configuration file', 'command line') AND name IN ('statement_timeout',
                'transaction_timeout', 'idle_session_timeout', 'idle_in_transaction_session_timeout'))"""


def open_connection(url: sa.URL, name: str, writable: bool) -> PoolableConnection:
    query = url_options.parse_url_options(url)
    if query.get("pool_mode", "session") not in ("session", "transaction"):
        remedy = "Use session or transaction."
        raise build_url_error(
            name, "has an invalid pool_mode", remedy, "connection.invalid_option", "pool_mode"
        )
    url_timeouts = {
        setting: str(math.ceil(seconds * 1000))
        for key, setting in _TIMEOUT_SETTINGS.items()
        if (seconds := url_options.parse_timeout_option(query, key, name))
    }
    options: dict[str, Any] = {
        **_DEFAULT_OPTIONS,
        **url.translate_connect_args(username="user", database="dbname"),
        **{key: value for key, value in query.items() if key not in _SUBJOB_OPTIONS},
        "client_encoding": "UTF8",
    }
    connection = PoolableConnection.connect(
        **options, autocommit=True, prepare_threshold=None, cursor_factory=PoolableCursor
    )
    try:
        timeout = float(options["connect_timeout"])
        pid, has_no_lock_limit, server_timeouts = _query_session(connection, name, timeout)
        settings = _OUTPUT_FORMATS | dict.fromkeys(server_timeouts, "0")
        if has_no_lock_limit:
            settings["lock_timeout"] = f"{url_options.LOCK_TIMEOUT_SECONDS}s"
        settings |= url_timeouts
        # A pooler reports a synthetic process id to the client.
        mode = query.get("pool_mode", "session" if pid == connection.info.backend_pid else "transaction")
        if mode == "transaction":
            connection.pooled = PooledSession(connection, settings, writable)
        else:
            settings |= {} if writable else {"default_transaction_read_only": "on"}
            connection.execute(";".join(f"SET {key} = '{value}'" for key, value in settings.items()).encode())
    except BaseException:
        connection.close()
        raise
    return connection


def _query_session(connection: PoolableConnection, name: str, seconds: float) -> tuple[int, bool, list[str]]:
    """A pooler accepts a client at once, and only its first query waits for a server."""
    connection.pgconn.send_query(_SESSION.encode())
    with DefaultSelector() as selector:
        selector.register(connection.pgconn.socket, EVENT_READ)
        while connection.pgconn.is_busy():
            if not selector.select(seconds if seconds > 0 else None):
                raise TransientError(
                    f"{name}: the server accepted the connection, but did not answer in {seconds:g} s.",
                    "If it is a connection pooler, check that its pool has free connections.",
                    id="database.no_response",
                    connection=name,
                )
            connection.pgconn.consume_input()
    result, *_ = iter(connection.pgconn.get_result, None)
    if result.status != psycopg.pq.ExecStatus.TUPLES_OK:
        raise psycopg.errors.error_from_result(result)
    pid, has_no_lock_limit, names = (result.get_value(0, column) or b"" for column in range(3))
    return int(pid), has_no_lock_limit == b"t", list(filter(None, names.decode().strip("{}").split(",")))
