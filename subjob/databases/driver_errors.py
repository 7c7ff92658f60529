"""The errors that all engines share, and how the generic engine classifies any driver's error into them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import sqlalchemy as sa

from subjob.errors import InputError, ServiceError, SubjobError, TransientError, UsageError

# For each error id, the class and the default remedy
_CONDITIONS: dict[str, tuple[type[SubjobError], str]] = {
    "database.login_failed": (
        ServiceError,
        "Check the connection's user, password, database and TLS options.",
    ),
    "database.unreachable": (
        TransientError,
        "Check that the server is up, and the connection's host and port.",
    ),
    "database.lock_timeout": (
        TransientError,
        "Run again when the other session has ended. "
        "To wait longer, add lock_wait_timeout=SECONDS to the connection's URL.",
    ),
    "database.statement_timeout": (
        ServiceError,
        "If a statement timeout ended it, raise the database user's timeout, "
        "or set max_statement_time=SECONDS in the connection's URL.",
    ),
    "database.connection_lost": (TransientError, ""),
    "database.deadlock": (TransientError, ""),
    "database.transient_failure": (TransientError, ""),
    "connection.read_only": (UsageError, "This connection is read-only."),
    "database.not_allowed_in_transaction": (UsageError, ""),
    "database.invalid_statement": (UsageError, ""),
    "database.invalid_value": (InputError, ""),
    "database.truncated_result": (InputError, ""),
    "database.invalid_file": (InputError, ""),
    "database.permission_denied": (ServiceError, ""),
    "database.statement_failed": (ServiceError, ""),
    "table.not_found": (InputError, ""),
    "table.replica_identity_missing": (
        ServiceError,
        "Give the table a primary key, or run ALTER TABLE with REPLICA IDENTITY FULL on it.",
    ),
    "pooler.unsupported_configuration": (
        ServiceError,
        "The connection pooler must be in session or transaction mode. "
        "If it rejects the URL's options, set them on the database user instead.",
    ),
}

_ACCESS_MESSAGE = re.compile(r"(?i)password|login|logon|authenticat|access denied|permission|privilege")
_TRANSIENT_MESSAGE = re.compile(r"(?i)lock (wait|conflict|request)|time-? ?out|timed out|conflict|in use")
_STATEMENT_ECHO = re.compile(r"(?s)\s*(LINE \d+:|DETAIL:|CONTEXT:|Help: http|-Problematic|ORA-033\d\d: \().*")
_CLIENT_SUFFIX = re.compile(r"(?s)DB-Lib error message 20018.*")  # FreeTDS adds it to each server error
_STRINGS = re.compile(r"(?s)'.*'")
_QUOTED = re.compile(r"""(?s)['"(].*['")]""")
_OVERFLOWED_VALUE = re.compile(r", value = .*")
_TRUNCATED_VALUE = re.compile(r"(?s)(?<=')\. Truncated value: .*")
_MAX_LOCK_HOLDERS = 3  # in one message


class _ErrorNumbers(NamedTuple):
    """An engine's errors that its drivers raise with a general class and no SQLSTATE."""

    pattern: str  # finds the number in the exception's arguments
    data: frozenset[int]
    transient: frozenset[int]


_MYSQL_NUMBERS = _ErrorNumbers(r"^\((\d+), ", frozenset(), frozenset({1020, 1053, 1927, 2006, 2013}))
_ERROR_NUMBERS = {
    "oracle": _ErrorNumbers(
        r"ORA-(\d+)",
        # NULL in an update, overflow, division by zero, invalid number, date or hex, too large
        data=frozenset({1407, 1426, 1476, 1722, 1830, 1839, 1841, 1843, 1847, 1858, 1861, 1465, 12899}),
        # locked, deadlock, snapshot too old, table changed, serialization failure
        transient=frozenset({54, 60, 1555, 1466, 8177}),
    ),
    "mssql": _ErrorNumbers(
        r"\((\d+), b?['\"]",
        # overflow, failed conversion, truncation, division by zero
        data=frozenset({220, 232, 235, 241, 242, 244, 245, 248, 295, 2628, 8114, 8115, 8134, 8152, 8169}),
        # deadlock, lock timeout, update conflict, Azure's failover, and FreeTDS's I/O errors
        transient=frozenset({1205, 1222, 3960, 40197, 40501, 40613, 20003, 20004, 20006, 20017, 20047}),
    ),
    "mysql": _MYSQL_NUMBERS,
    "mariadb": _MYSQL_NUMBERS,
}


def build_driver_error(
    error_id: str, connection: str, message: str, status: int | str = "", remedy: str = ""
) -> SubjobError:
    """`message` holds no values of rows. `status` is the server's error code, if there is one."""
    error_class, default_remedy = _CONDITIONS[error_id]
    cause, remedy = f"{connection}: {message}.", remedy or default_remedy
    return error_class(cause, remedy, id=error_id, connection=connection, status=status or None)


def build_url_error(
    connection: str, problem: str, remedy: str, id: str = "connection.invalid_url", option: str | None = None
) -> UsageError:
    cause = f"The URL of the connection {connection} {problem}."
    return UsageError(cause, remedy, id=id, connection=connection, parameter=option)


def translate_error(error: Exception, name: str, url: sa.URL, is_connecting: bool = False) -> SubjobError:
    """The message keeps no password, and none of the values that the server quotes."""
    classes = {base_class.__name__ for base_class in type(error).__mro__}
    state = _get_sqlstate(error)
    message = _extract_message(error)
    message = message.replace(url.password, "***") if url.password else message
    numbers = _ERROR_NUMBERS.get(url.get_backend_name())
    match = re.search(numbers.pattern, str(error)) if numbers else None
    number = int(match[1]) if match else None
    status = number or state
    if is_connecting:
        error_id = "database.login_failed" if _ACCESS_MESSAGE.search(message) else "database.unreachable"
        return build_driver_error(error_id, name, message, status)
    is_data_error = bool(numbers and number in numbers.data)
    if is_data_error and (number == 12899 or _TRUNCATED_VALUE.search(message)):  # it quotes the column's name
        message, remedy = _TRUNCATED_VALUE.sub("", message), "Widen the column, or fix the value."
        return build_driver_error("database.invalid_value", name, message, status, remedy)
    if is_data_error or state.startswith(("22", "23")) or classes & {"DataError", "IntegrityError"}:
        message = _QUOTED.sub("…", _OVERFLOWED_VALUE.sub("", message))
        return build_driver_error("database.invalid_value", name, message, status)
    error_id, is_transient = "database.statement_failed", bool(numbers and number in numbers.transient)
    if _is_connection_lost(error) or state.startswith("08"):
        error_id = "database.connection_lost"
    elif "deadlock" in message.lower():  # an unknown engine has no other indicator
        error_id = "database.deadlock"
    elif is_transient or state.startswith("40") or _TRANSIENT_MESSAGE.search(message):
        error_id = "database.transient_failure"
    elif (state.startswith("42") or "ProgrammingError" in classes) and not _ACCESS_MESSAGE.search(message):
        error_id = "database.invalid_statement"
    return build_driver_error(error_id, name, _STRINGS.sub("…", message), status)


def _get_sqlstate(error: Exception) -> str:
    """pyodbc gives it as the first of two arguments."""
    if len(error.args) == 2 and isinstance(state := error.args[0], str) and re.fullmatch(r"\w{5}", state):
        return state
    return str(getattr(error, "sqlstate", None) or "")


def _is_connection_lost(error: Exception) -> bool:
    """python-oracledb marks such an error as recoverable, and pymssql has only this text for it."""
    is_recoverable = any(getattr(argument, "isrecoverable", False) for argument in error.args)
    is_closed = re.match("Not connected to any MS SQL server|DPY-1001", str(error))
    return isinstance(error, ConnectionError) or is_recoverable or bool(is_closed)


def _extract_message(error: Exception) -> str:
    """Some drivers give a number and a text, and some give the text as bytes."""
    arguments = error.args[0] if error.args and isinstance(error.args[0], tuple) else error.args
    texts = [arg.decode(errors="replace") if isinstance(arg, bytes) else arg for arg in arguments]
    text = next((text for text in reversed(texts) if isinstance(text, str) and text), str(error))
    text = _CLIENT_SUFFIX.sub("", text) or text
    return " ".join(_STATEMENT_ECHO.sub("", text).replace("\n-", ": ").split()).rstrip(".!")


def format_lock_holders(sessions: Sequence[str], is_certain: bool) -> str:
    """Return the sentence that follows a lock timeout's message, or nothing if `sessions` is empty."""
    holders = " or ".join(sessions[:_MAX_LOCK_HOLDERS])
    return f". The lock {'is' if is_certain else 'may be'} held by {holders}" if sessions else ""


@contextmanager
def attach_statement(statement: object) -> Iterator[None]:
    """Store the statement on an error: the tables that it names help to find the holder of a lock."""
    try:
        yield
    except Exception as error:
        vars(error)["failed_statement"] = statement
        raise


def get_failed_statement(error: Exception) -> str:
    statement = vars(error).get("failed_statement", "")
    return statement.decode(errors="replace") if isinstance(statement, bytes) else str(statement)
