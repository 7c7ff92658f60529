"""Opens a MySQL connection with the URL's options, timeouts, and cursors that reject truncated values."""

import socket
import ssl
import threading
from collections.abc import Generator, Sequence
from contextlib import suppress
from typing import Any, override

import pymysql
import sqlalchemy as sa
from pymysql.constants import CLIENT, CR

from subjob.configuration.tls import create_tls_context
from subjob.databases.driver_errors import attach_statement, build_url_error
from subjob.databases.engines.mysql.driver.errors import TRUNCATION_REMEDIES, TruncationError
from subjob.databases.engines.url_options import (
    CONNECT_TIMEOUT_SECONDS,
    KEEPALIVE_COUNT,
    KEEPALIVE_IDLE_SECONDS,
    KEEPALIVE_INTERVAL_SECONDS,
    check_option_names,
    parse_timeout_option,
    parse_url_options,
)
from subjob.databases.session import fetch_in_batches
from subjob.errors import UsageError

_KEEPALIVE = {
    "TCP_KEEPIDLE": KEEPALIVE_IDLE_SECONDS,
    "TCP_KEEPALIVE": KEEPALIVE_IDLE_SECONDS,  # its name on macOS
    "TCP_KEEPINTVL": KEEPALIVE_INTERVAL_SECONDS,
    "TCP_KEEPCNT": KEEPALIVE_COUNT,
}
_SSL_MODES = ["disabled", "preferred", "required", "verify_ca", "verify_identity"]
_SSL_FLAGS = {
    "ssl_disabled": "disabled",
    "ssl_verify_cert": "verify_ca",
    "ssl_verify_identity": "verify_identity",
}
_OPTIONS = [
    "ssl_mode",
    "ssl_ca",
    "ssl_cert",
    "ssl_key",
    *_SSL_FLAGS,
    "unix_socket",
    "connect_timeout",
    "lock_wait_timeout",
    "max_statement_time",
    "charset",
]
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


def open_connection(url: sa.URL, name: str) -> pymysql.Connection[Any]:
    """PyMySQL's own timeout covers only the TCP connection, and not the greeting or the login."""
    options = _build_driver_options(url, name)
    connection = pymysql.connect(**options, cursorclass=StrictCursor, defer_connect=True)
    seconds, timed_out = options["connect_timeout"], threading.Event()
    try:
        # TLS takes over the socket object, so the timer needs its own.
        with (sock := _open_socket(connection, seconds)).dup() as duplicate_socket:
            timer = threading.Timer(seconds, _shut_down_socket, [duplicate_socket, timed_out])
            timer.daemon = True
            timer.start()
            try:
                connection.connect(sock)
            finally:
                timer.cancel()
                timer.join()
    except OSError as error:
        raise _build_unreachable_error(connection, str(error)) from None
    except pymysql.MySQLError:
        if not timed_out.is_set():
            raise
    if timed_out.is_set():
        reason = f"it accepted the connection, but did not answer in {seconds:g} s"
        raise _build_unreachable_error(connection, reason)
    return connection


def _open_socket(connection: pymysql.Connection[Any], seconds: float) -> socket.socket:
    if connection.unix_socket:
        sock = socket.socket(socket.AF_UNIX)
        sock.settimeout(seconds)
        try:
            sock.connect(connection.unix_socket)
        except OSError:
            sock.close()
            raise
        return sock
    sock = socket.create_connection((connection.host, connection.port), seconds)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _KEEPALIVE.items():
        if hasattr(socket, option):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return sock


def _shut_down_socket(sock: socket.socket, timed_out: threading.Event) -> None:
    timed_out.set()
    with suppress(OSError):  # the server has closed it
        sock.shutdown(socket.SHUT_RDWR)


def _build_unreachable_error(connection: pymysql.Connection[Any], reason: str) -> pymysql.OperationalError:
    message = f"Can't connect to the server on {connection.unix_socket or connection.host} ({reason})"
    return pymysql.OperationalError(CR.CR_CONN_HOST_ERROR, message)


def check_truncation_warnings(connection: pymysql.Connection[Any]) -> None:
    """Raise the last statement's warning as an error, if it says that a value or a result is incomplete."""
    for _, code, message in connection.show_warnings():  # type: ignore[no-untyped-call]
        if code in TRUNCATION_REMEDIES:
            raise TruncationError(code, message)


def iter_raw_rows(connection: Any, sql: str) -> Generator[Sequence[Sequence[Any]]]:
    """Yield a query's rows in batches, through PyMySQL's cursor. Values stay text or bytes."""
    with connection.cursor(pymysql.cursors.SSCursor) as cursor:
        # The decoders would round times, and fail on invalid dates.
        decoders, connection.decoders = connection.decoders, {}
        try:
            cursor.execute(sql)
        finally:
            connection.decoders = decoders
        yield from fetch_in_batches(cursor)


class StrictCursor(pymysql.cursors.Cursor):
    """Strict mode protects only what is written, so this checks the warnings of what is read."""

    @override
    def execute(self, query: Any, args: Any = None) -> int:
        with attach_statement(query):
            count = super().execute(query, args)
        if self.description and self.warning_count:
            check_truncation_warnings(self.connection)
        return count


def normalize_url_options(url: sa.URL) -> dict[str, str]:
    return {key.lower().replace("-", "_"): value for key, value in parse_url_options(url).items()}


def _build_driver_options(url: sa.URL, name: str) -> dict[str, Any]:
    query = normalize_url_options(url)
    check_option_names(query, _OPTIONS, name)
    if not url.database:
        raise build_url_error(name, "names no database", "End it with /DATABASE.")
    try:
        return {
            "host": url.host,
            "port": url.port,
            "user": url.username,
            "password": (url.password or "").encode(),
            "database": url.database,
            "unix_socket": query.get("unix_socket"),
            "connect_timeout": parse_timeout_option(query, "connect_timeout", name)
            or CONNECT_TIMEOUT_SECONDS,
            "charset": "utf8mb4",  # whatever the URL says: only this one holds every character
            "autocommit": True,
            "client_flag": CLIENT.FOUND_ROWS,
            **_build_tls_options(query),
        }
    except (OSError, ValueError) as error:
        cause = f"The options of the connection {name} can't be used: {error}."
        raise UsageError(cause, id="connection.invalid_option", connection=name) from None


def _parse_ssl_mode(query: dict[str, str]) -> str:
    mode = "verify_identity" if "ssl_ca" in query else "required" if "ssl_cert" in query else "preferred"
    for flag, flag_mode in _SSL_FLAGS.items():
        if (is_on := _BOOLEANS.get(query.get(flag, "false").lower())) is None:
            raise ValueError(f"{flag} is true or false")
        if is_on:
            mode = flag_mode
    mode = query.get("ssl_mode", mode).lower()
    if mode not in _SSL_MODES:
        raise ValueError(f"ssl_mode is one of {', '.join(_SSL_MODES)}")
    return mode


def _build_tls_options(query: dict[str, str]) -> dict[str, Any]:
    mode = _parse_ssl_mode(query)
    if mode in ("disabled", "preferred"):
        return {"ssl_disabled": mode == "disabled"}
    context = create_tls_context(query.get("ssl_ca"))
    context.check_hostname = mode == "verify_identity"
    if mode == "required":
        context.verify_mode = ssl.CERT_NONE
    if "ssl_cert" in query:
        context.load_cert_chain(query["ssl_cert"], query.get("ssl_key"))
    return {"ssl": context}
