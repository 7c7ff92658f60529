"""Working through a connection pooler, such as PgBouncer, without leaking session state.

In transaction mode, a pooler gives the server's session to another client as soon as a transaction ends.
A client can't find out which mode its pooler is in, so Subjob does what is safe in both:

- A connection that only reads runs every statement in a transaction, with its settings as SET LOCAL.
- A connection that writes needs its locks from one transaction to the next, so it *reserves* its session.
  The message that ends one transaction also begins the next, and the pooler never sees the session as
  free. When such a client disconnects or is killed, PgBouncer closes the session instead of reusing it.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, Self, override

import psycopg
from psycopg.pq import TransactionStatus

from subjob.databases.driver_errors import attach_statement

_BEGINS = re.compile(r"(?i)\s*(BEGIN|START\s+TRANSACTION)\b")
_ENDS = re.compile(
    r"(?i)\s*(?:(?P<commits>COMMIT|END)|ROLLBACK|ABORT)\b"
    r"(?!(\s+(WORK|TRANSACTION))?\s+(TO|AND\s+CHAIN|PREPARED)\b)"
)
# This transaction has no snapshot and no locks, so it does no harm however long it is idle.
_PLACEHOLDER = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = 0"
_SESSION_STATE = """
    SELECT current_user, ARRAY(SELECT name || setting FROM pg_settings WHERE source = 'session' ORDER BY 1),
        (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()),
        (SELECT count(*) FROM pg_class WHERE relnamespace = pg_my_temp_schema()),
        (SELECT count(*) FROM pg_prepared_statements), (SELECT count(*) FROM pg_cursors)"""
_NEEDS_NO_TRANSACTION = (psycopg.errors.ActiveSqlTransaction, psycopg.errors.InvalidTransactionTermination)


class SessionInUseError(psycopg.ProgrammingError):
    """A statement can't run in a transaction, and the session holds what other clients must not get."""


class PooledSession:
    """Puts transactions around a connection's statements, as the module's description says."""

    def __init__(self, connection: PoolableConnection, settings: Mapping[str, str], writable: bool) -> None:
        self._connection, self._settings, self._writable = connection, settings, writable
        self.should_reserve = False  # from the next statement on
        self.reserved_pid: int | None = None
        self._clean_state: object = None
        self._caller_began = False

    def run_statement(self, statement: str, send: Callable[[], object]) -> None:
        """`send` sends `statement` unchanged."""
        if end_match := _ENDS.match(statement):
            self._end_transaction(commit=bool(end_match["commits"]))
        elif self._in_transaction:
            send()
        elif _BEGINS.match(statement):
            self._begin_transaction(statement)
        else:
            try:
                with self.ensure_transaction():
                    send()
            except _NEEDS_NO_TRANSACTION:  # VACUUM, or a procedure that commits
                if not self._writable:
                    raise
                self._release()
                send()

    def add_setting(self, name: str, value: str) -> None:
        """Like the settings that it started with, this one never leaks to another client of the pool."""
        self._settings = {**self._settings, name: value}
        if self.reserved_pid and not self._in_transaction:
            was_clean = self._read_state() == self._clean_state
            self._send_or_roll_back(f"SET {name} = '{value}'; COMMIT; {_PLACEHOLDER}")
            self._clean_state = self._read_state() if was_clean else self._clean_state

    @contextmanager
    def ensure_transaction(self) -> Iterator[None]:
        """Wrap one statement in a transaction, unless the caller has begun one."""
        if self._in_transaction:
            yield
            return
        self._begin_transaction("BEGIN")
        try:
            yield
        except Exception, GeneratorExit:
            with suppress(psycopg.Error):  # the connection is lost
                self._end_transaction(commit=False)
            raise
        self._end_transaction(commit=True)

    @property
    def _status(self) -> TransactionStatus:
        return self._connection.info.transaction_status

    @property
    def _in_transaction(self) -> bool:
        return self._caller_began if self.reserved_pid else self._status != TransactionStatus.IDLE

    def _send(self, sql: str) -> psycopg.Cursor[Any]:
        return psycopg.Cursor(self._connection).execute(sql.encode())

    def _build_set_statements(self, scope: str) -> str:
        return "".join(f"SET {scope} {name} = '{value}';" for name, value in self._settings.items())

    def _begin_transaction(self, begin: str) -> None:
        if self.should_reserve and not self.reserved_pid:
            # Without DISCARD, lastval() could give the number of another client's row.
            settings = self._build_set_statements("SESSION")
            self._send(f"BEGIN; {settings} DISCARD SEQUENCES; COMMIT; {_PLACEHOLDER}")
            self.reserved_pid = self._read_pid()
            self._clean_state = self._read_state()
        if self.reserved_pid:
            self._send_or_roll_back(f"COMMIT; {begin}")
        else:
            read_only = "" if self._writable else "SET TRANSACTION READ ONLY"
            self._send(f"{begin}\n; {self._build_set_statements('LOCAL')} {read_only}")
        self._caller_began = True

    def _end_transaction(self, commit: bool) -> None:
        self._caller_began = False
        # A reader has nothing to commit, and a rollback also undoes any setting that its query changed.
        commit = commit and self._writable and self._status != TransactionStatus.INERROR
        if not self.reserved_pid:
            self._send("COMMIT" if commit else "ROLLBACK")
        elif commit:  # a COMMIT that fails would free the session, so deferred constraints are checked first
            self._send_or_roll_back(f"SET CONSTRAINTS ALL IMMEDIATE; COMMIT; {_PLACEHOLDER}")
        else:
            self._send(f"ROLLBACK; {_PLACEHOLDER}")

    def _send_or_roll_back(self, sql: str) -> None:
        try:
            self._send(sql)
        except psycopg.Error:
            with suppress(psycopg.Error):
                self._send(f"ROLLBACK; {_PLACEHOLDER}")
                if self._read_pid() != self.reserved_pid:  # a serialization failure, and another client came
                    self._connection.close()
            raise

    def _read_pid(self) -> int:
        return int(self._fetch_row("SELECT pg_backend_pid()")[0])

    def _read_state(self) -> object:
        return self._fetch_row(_SESSION_STATE)

    def _fetch_row(self, query: str) -> Any:
        """The placeholder is begun again, because a query may leave it with a snapshot."""
        return self._send(f"{query}; ROLLBACK; {_PLACEHOLDER}").fetchone()

    def _release(self) -> None:
        """Return the session to the pool in its initial state."""
        if not self.reserved_pid:
            return
        if self._read_state() != self._clean_state:
            raise SessionInUseError("the statement can't run in a transaction")
        self._send("".join(f"RESET {name};" for name in self._settings) + "COMMIT")
        self.reserved_pid = None


class PoolableConnection(psycopg.Connection[Any]):
    pooled: PooledSession | None = None  # None: the session is this connection's own

    @property
    def server_pid(self) -> int:
        """The process id on the server, or 0 if a pooler may change the session."""
        return (self.pooled.reserved_pid or 0) if self.pooled else self.info.backend_pid

    @override
    def commit(self) -> None:
        self.execute("COMMIT") if self.pooled else super().commit()

    @override
    def rollback(self) -> None:
        self.execute("ROLLBACK") if self.pooled else super().rollback()


class PoolableCursor(psycopg.Cursor[Any]):
    """Sends its statements through the connection's `PooledSession`, if it has one."""

    connection: PoolableConnection

    @override
    def execute(self, query: Any, params: Any = None, **options: Any) -> Self:
        send = partial(super().execute, query, params, **options)
        with attach_statement(query):
            if pooled := self.connection.pooled:
                pooled.run_statement(query.decode() if isinstance(query, bytes) else str(query), send)
            else:
                send()
        return self

    @override
    def executemany(self, query: Any, params_seq: Iterable[Any], **options: Any) -> None:
        with attach_statement(query), self._ensure_transaction():
            super().executemany(query, params_seq, **options)

    @contextmanager
    @override
    def copy(self, statement: Any, params: Any = None, **options: Any) -> Iterator[psycopg.Copy]:
        with (
            attach_statement(statement),
            self._ensure_transaction(),
            super().copy(statement, params, **options) as copy,
        ):
            yield copy

    def _ensure_transaction(self) -> AbstractContextManager[None]:
        return self.connection.pooled.ensure_transaction() if self.connection.pooled else nullcontext()


class RawCursor(PoolableCursor, psycopg.RawCursor[Any]):
    """The same, with parameters written as $1, $2 and so on."""
