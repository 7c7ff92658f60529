"""Turns PostgreSQL's errors into Subjob's, and finds the sessions that hold a lock after a lock timeout."""

import re
from contextlib import suppress
from typing import Any

import psycopg
import sqlalchemy as sa

from subjob.databases.driver_errors import build_driver_error
from subjob.databases.engines.postgresql.connection import open_connection
from subjob.databases.engines.postgresql.pooling import SessionInUseError
from subjob.errors import SubjobError, UsageError

# By the start of the SQLSTATE. The first match counts.
_STATES_BY_ERROR_ID = {
    "database.deadlock": ("40P01",),
    "database.connection_lost": ("08", "25P03", "57P"),  # also an idle timeout and a shutdown
    "database.transient_failure": ("40", "53300"),  # a serialization failure, or too many clients
    "database.statement_timeout": ("57014", "25P04"),
    "database.not_allowed_in_transaction": ("25001", "2D000"),
    "connection.read_only": ("25006",),
    "database.permission_denied": ("42501",),
    "table.not_found": ("42P01",),
    "database.invalid_statement": ("42",),
    "database.invalid_value": ("22", "23"),
}
# libpq gives no error code for a connection that fails, so the message is matched.
_REFUSED_CONNECTION = re.compile(
    r"authentication|password|does not exist|no such (database|user)|pg_hba|permission|certificate"
    r"|support SSL|invalid "
)
_REFUSED_BY_POOLER = re.compile("unsupported startup parameter|not allowed in statement pooling mode")
# Once the wait has ended, the server no longer knows what it was for. So this looks for the sessions with
# locks on the tables that the statement names. The strongest lock and the oldest transaction come first.
_HOLDERS = """
    SELECT DISTINCT ON (is_named, strength, xact_start, l.pid) l.pid, usename, application_name,
        relname, is_named
    FROM pg_locks AS l JOIN pg_class AS c ON c.oid = relation
        LEFT JOIN pg_stat_activity AS a ON a.pid = l.pid,
        LATERAL (SELECT relname = ANY(regexp_split_to_array(lower(%(statement)s), '\\W+'))
            OR strpos(%(statement)s, '"' || relname || '"') > 0 AS is_named,
            array_position(%(modes)s, mode) AS strength) AS ranked
    WHERE granted AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
        AND relkind IN ('r', 'p', 'v', 'm') AND relnamespace <> 'pg_catalog'::regnamespace
        AND l.pid IS DISTINCT FROM %(waiter)s
    ORDER BY is_named DESC, strength DESC, xact_start, l.pid"""
_MODES = [
    "AccessShareLock",
    "RowShareLock",
    "RowExclusiveLock",
    "ShareUpdateExclusiveLock",
    "ShareLock",
    "ShareRowExclusiveLock",
    "ExclusiveLock",
    "AccessExclusiveLock",
]


def redact_message(error: psycopg.Error) -> str:
    """Return the server's message without its details and a data error's quoted values."""
    message = error.diag.message_primary or str(error).strip().partition("\n")[0]
    if (error.sqlstate or "").startswith("22"):
        return re.sub(r'(?s):? ?".*"', "", message)
    return message.rstrip(".")


def translate_error(error: Exception, name: str) -> SubjobError:
    if not isinstance(error, psycopg.Error):
        return build_driver_error("database.connection_lost", name, str(error))
    if isinstance(error, SessionInUseError):
        return UsageError(
            f"{name}: the statement can't run in a transaction, and outside one the connection pooler "
            "could give this run's locks and settings to another client.",
            "Connect to the server directly. If the pooler is in session mode, "
            "add pool_mode=session to the connection's URL instead.",
            id="pooler.session_in_use",
            connection=name,
        )
    return build_driver_error(_classify_error(error), name, redact_message(error), error.sqlstate or "")


def _classify_error(error: psycopg.Error) -> str:
    state = error.sqlstate or ""
    if isinstance(error, psycopg.OperationalError) and state in ("", "08P01"):
        if _REFUSED_BY_POOLER.search(str(error)):
            return "pooler.unsupported_configuration"
        return "database.login_failed" if _REFUSED_CONNECTION.search(str(error)) else "database.unreachable"
    if not state:  # raised by the driver, not by the server
        is_data_error = isinstance(error, psycopg.DataError)
        return "database.invalid_value" if is_data_error else "database.invalid_statement"
    if state == "55000" and "REPLICA IDENTITY" in (error.diag.message_hint or ""):
        return "table.replica_identity_missing"
    error_ids = (error_id for error_id, states in _STATES_BY_ERROR_ID.items() if state.startswith(states))
    return next(error_ids, "database.statement_failed")


def find_lock_holders(url: sa.URL, name: str, statement: str, waiter_pid: int) -> tuple[list[str], bool]:
    """Return the sessions that may hold the lock, if any are visible, and whether the result is certain."""
    locks: list[Any] = []
    # The connection that waited can't ask, because its transaction has failed.
    with suppress(psycopg.Error, SubjobError), open_connection(url, name, writable=False) as connection:
        parameters = {"statement": statement, "modes": _MODES, "waiter": waiter_pid}
        locks = connection.execute(_HOLDERS, parameters).fetchall()
    named_locks = [row for row in locks if row[-1]]
    sessions: dict[int | None, str] = {}
    for pid, user, program, table, _ in named_locks or locks:
        details = ", ".join(filter(None, [user and f"user {user}", program and f"program {program}"]))
        holder = f"session {pid}" if pid else "a prepared transaction"
        sessions.setdefault(pid, f"{holder} ({details + ', ' if details else ''}table {table})")
    return list(sessions.values()), bool(named_locks) and len(sessions) == 1
