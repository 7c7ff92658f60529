"""Turns MySQL's errors into Subjob's, and finds the sessions that hold a lock after a lock timeout."""

import re
import ssl
from contextlib import suppress
from typing import Any

import pymysql

from subjob.databases.driver_errors import build_driver_error
from subjob.errors import SubjobError

ACCESS_DENIED = {1044, 1045, 1142, 1143, 1227, 1370, 1698}
_INVALID_VALUE = {1048, 1263, 1264, 1265, 1292, 1300, 1364, 1366, 1367, 1406, 1411, 1416, 1690, 3140}
_CONSTRAINT_VIOLATION = {1062, 1451, 1452, 1586, 3819, 4025}
INVALID_DATA = _INVALID_VALUE | _CONSTRAINT_VIOLATION
_UNKNOWN_COLUMN = 1054  # its message quotes a column, not a value
ROW_TOO_LARGE = 1118
LOCK_TIMEOUT = 1205
STATEMENT_TIMEOUT = {1969, 3024}
# Warnings about a truncated value or result, and the remedy for each.
_CAST_REMEDY = "Cast the value to a type that holds it."
_PACKET_REMEDY = "Raise the server's max_allowed_packet, or make the value shorter."
TRUNCATION_REMEDIES = {
    1256: _PACKET_REMEDY,  # UNCOMPRESS
    1260: _PACKET_REMEDY,  # GROUP_CONCAT
    1264: _CAST_REMEDY,
    1301: _PACKET_REMEDY,  # CONCAT, REPEAT and the like
    1916: _CAST_REMEDY,
    1931: "Raise the limit that the message names.",  # max_recursive_iterations
}
_CODES_BY_ERROR_ID = {
    "database.login_failed": {1045, 1049, 1698, 2026},
    "database.permission_denied": ACCESS_DENIED,
    "database.unreachable": {2002, 2003},
    "database.connection_lost": {0, 1053, 1927, 2006, 2013, 2055, 4031},  # also shutdown, kill, idle timeout
    "database.deadlock": {1213},
    # A row changed since the snapshot, too many connections, or a table changed
    "database.transient_failure": {1020, 1040, 1203, 1412},
    "database.statement_timeout": STATEMENT_TIMEOUT,
    "connection.read_only": {1792},
    "database.invalid_statement": {1050, 1052, 1054, 1060, 1064, 1065, 1136, 1305, 1318},
    "database.invalid_value": INVALID_DATA,
    "table.not_found": {1146},
}
_QUOTED_VALUES = re.compile(
    r"(?s)(?<=entry) '.*'(?= for key)|(?<=value): '.*'(?= for )|(?<=value): '.*'$"
    r"|(?<=converting) '.*'| near '.*'| in '.*'$| string: '.*'"
)
_SESSION = "SELECT p.id, p.user, p.host, {table} FROM information_schema.processlist AS p"
_OTHER_SESSIONS = "WHERE p.id <> CONNECTION_ID()"
# Each is less exact than the one before. MariaDB has no list of table locks by default, and most users
# lack the privilege to read it or the list of transactions. A user always sees their own sessions.
_LOCK_HOLDER_QUERIES = (
    f"""{_SESSION.format(table="object_name")}
        JOIN performance_schema.threads ON processlist_id = p.id
        JOIN performance_schema.metadata_locks ON owner_thread_id = thread_id
        {_OTHER_SESSIONS} AND object_type = 'TABLE' AND lock_status = 'GRANTED'
        ORDER BY lock_type = 'SHARED_READ'""",
    f"""{_SESSION.format(table="NULL")}
        LEFT JOIN information_schema.innodb_trx ON trx_mysql_thread_id = p.id
        {_OTHER_SESSIONS} AND (p.db = DATABASE() OR trx_id IS NOT NULL)
        ORDER BY NOT p.db <=> DATABASE(), trx_id IS NULL, trx_rows_locked DESC, p.time DESC""",
    f"{_SESSION.format(table='NULL')} {_OTHER_SESSIONS} AND p.db = DATABASE() ORDER BY p.time DESC",
)


class TruncationError(pymysql.DataError):
    """One of the warnings in `TRUNCATION_REMEDIES`."""


def get_error_code(error: Exception) -> int:
    return error.args[0] if error.args and isinstance(error.args[0], int) else 0


def redact_message(message: str) -> str:
    """Remove the values that the server's message quotes."""
    return _QUOTED_VALUES.sub("", message).rstrip(".")


def translate_error(error: Exception, name: str) -> SubjobError:
    code = get_error_code(error)
    message = str(error.args[-1] if error.args else "") or "the connection was lost"
    message = message.rstrip(".") if code == _UNKNOWN_COLUMN else redact_message(message)
    if isinstance(error, TruncationError):
        message = f"the result would not be exact. {message}"
        return build_driver_error("database.truncated_result", name, message, code, TRUNCATION_REMEDIES[code])
    if isinstance(getattr(error, "original_exception", None), ssl.SSLError):
        return build_driver_error("database.login_failed", name, message, code)
    error_ids = (error_id for error_id, codes in _CODES_BY_ERROR_ID.items() if code in codes)
    return build_driver_error(next(error_ids, "database.statement_failed"), name, message, code)


def find_lock_holders(driver: Any, statement: str) -> tuple[list[str], bool]:
    """Return the sessions that may hold the lock, if any are visible, and whether the result is certain."""
    for query in _LOCK_HOLDER_QUERIES:
        sessions: dict[int, str] = {}
        with suppress(pymysql.MySQLError), driver.cursor() as cursor:
            cursor.execute(query)
            for session_id, user, host, table in cursor.fetchall():
                if table is None or re.search(rf"(?<!\w){re.escape(table)}(?!\w)", statement):
                    details = f"user {user} on {host}" + (f", table {table}" if table else "")
                    sessions.setdefault(session_id, f"session {session_id} ({details})")
        if sessions:
            return list(sessions.values()), query is _LOCK_HOLDER_QUERIES[0] and len(sessions) == 1
    return [], False
