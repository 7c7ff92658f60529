"""One open connection to any SQLAlchemy URL: statements, transactions and errors."""

import re
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, Self

import sqlalchemy as sa
from sqlalchemy.engine.cursor import FullyBufferedCursorFetchStrategy

from subjob.databases import driver_errors
from subjob.databases.sql_text import SqlText
from subjob.errors import ServiceError, SubjobError, UsageError

Parameters = Mapping[str, Any] | Sequence[Mapping[str, Any]]
Action = Callable[[], object]
# Wraps a statement that may write, or a write of rows (None), so that a run can record it.
WriteGuard = Callable[["Session", str | sa.Executable | None], AbstractContextManager[None]]

_FETCH_BYTES = 4 << 20
_QUERY_START = re.compile(r"(?is)(?:[\s(]|--[^\n]*|/\*.*?\*/)*+(?:SELECT|WITH|VALUES|TABLE|FROM|SHOW)\b")


def build_where_clause(condition: str) -> str:
    """Return WHERE with a user's condition, which may end in a comment, or nothing if it is empty."""
    return f" WHERE ({condition}\n)" if condition else ""


def allow_write(db: Session, statement: str | sa.Executable | None) -> AbstractContextManager[None]:
    return nullcontext()


def fetch_in_batches(cursor: Any) -> Iterator[Sequence[Sequence[Any]]]:
    """Yield a cursor's rows, in smaller batches if the rows are large."""
    batch_size = 2
    while rows := cursor.fetchmany(batch_size):
        sample = rows[:: max(1, len(rows) // 16)]
        size = sum(len(value) if isinstance(value, str | bytes) else 8 for row in sample for value in row)
        batch_size = max(1, min(batch_size * 4, 4096, _FETCH_BYTES * len(sample) // max(size, 1)))
        yield rows


class Session(SqlText):
    driver_error: type[Exception] = sa.exc.DBAPIError

    # Capabilities. The defaults assume little, and an engine states what it can do.
    has_savepoints = True  # without them, an error in a nested transaction fails the whole transaction
    has_transactional_ddl = False  # DDL can be rolled back, and its own transaction can use what it made
    runs_in_process = True  # Python works on each row, so a second thread would only compete with the first
    snapshot_levels: Sequence[str] = ("REPEATABLE READ", "SERIALIZABLE")  # the first one that the dialect has

    def __init__(self, url: sa.URL, name: str, writable: bool) -> None:
        super().__init__(name)
        self.url, self.writable = url, writable
        self.guard_write: WriteGuard = allow_write
        self._depth = 0
        self._end_listeners: list[list[Callable[[bool], None]]] = []  # for each open transaction or savepoint
        self._open_stream: Generator[Any] | None = None
        self._has_begun = self._has_failed = False
        self._default_isolation_level: Any = None  # the isolation level to go back to after a snapshot
        self.connection = self._connect()
        self.driver: Any = self.connection.connection.driver_connection
        self.product = self.product or self.engine
        self._set_up()

    @property
    def engine(self) -> str:
        return self.url.get_backend_name()

    # The connection

    def _connect(self, **driver_options: Any) -> sa.Connection:
        engine = sa.create_engine(
            self.url, poolclass=sa.NullPool, hide_parameters=True, connect_args=driver_options
        )
        self.driver_error = engine.dialect.loaded_dbapi.Error
        try:
            return engine.connect()
        except (sa.exc.DBAPIError, self.driver_error, OSError) as error:
            raise self._translate_connect_error(getattr(error, "orig", error)) from None
        except TypeError, ValueError, KeyError:  # their text may quote the password
            cause = f"The driver of the connection {self.name} does not accept its URL."
            remedy = "Check the URL's options in the driver's manual."
            raise UsageError(cause, remedy, id="connection.invalid_url", connection=self.name) from None

    def _translate_connect_error(self, error: Exception) -> SubjobError:
        return driver_errors.translate_error(error, self.name, self.url, is_connecting=True)

    def _set_up(self) -> None:
        """Prepare a new connection, and find out what it can do."""
        try:
            with self.transaction(), self.transaction():
                pass
        except SubjobError:
            self.has_savepoints = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection, roll back any open transaction and release locks."""
        with suppress(SubjobError):
            self._close_stream()
        with suppress(sa.exc.SQLAlchemyError, self.driver_error):
            self._disconnect()

    def _disconnect(self) -> None:
        self.connection.close()

    def allow_session_sharing(self) -> None:
        """Declare, before the first statement, that no transaction relies on an earlier one's state.

        A connection pooler may then give the server's session to other clients between transactions.
        """

    def is_alive(self) -> bool:
        try:
            self.execute(sa.select(sa.literal_column("1"))).all()
        except SubjobError:
            return False
        return True

    # Statements

    def translate_error(self, error: Exception) -> SubjobError:
        """Convert a driver's error, without passwords or the values of rows."""
        return driver_errors.translate_error(error, self.name, self.url)

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """For code that uses `connection` or `driver` itself."""
        try:
            yield
        except sa.exc.DBAPIError as error:
            assert isinstance(error.orig, Exception)
            raise self.translate_error(error.orig) from None
        except self.driver_error as error:
            raise self.translate_error(error) from None
        except sa.exc.PendingRollbackError, sa.exc.ResourceClosedError:
            raise self.translate_error(ConnectionError("the connection was lost")) from None

    @contextmanager
    def run_statement(self) -> Iterator[None]:
        """Wrap code that uses `connection`. Outside a transaction, commit at the end of the block."""
        self._close_stream()
        try:
            with self.translate_errors():
                yield
        except BaseException:
            if not self._has_begun:
                with suppress(SubjobError):
                    self.rollback()
            raise
        if not self._has_begun:
            self.commit()

    def execute(
        self, statement: str | sa.Executable, parameters: Parameters | None = None
    ) -> sa.CursorResult[Any]:
        """Run a statement. Text runs as it is written; with `parameters`, it names them as `:name`."""
        self._check_writable(statement)
        with self.guard_write(self, statement), self.run_statement():
            result = self._send(statement, parameters)
            if result.returns_rows:  # some drivers drop the rows at the commit
                result.cursor_strategy = FullyBufferedCursorFetchStrategy(result.cursor)
            return result

    @contextmanager
    def stream_result(self, query: str | sa.Executable) -> Iterator[sa.CursorResult[Any]]:
        """Yield a query's result, whose rows the driver fetches on demand if it can."""
        self._check_writable(query)
        with self.run_statement(), self._send(query, None, stream_results=True) as result:
            if not result.returns_rows:
                raise UsageError(
                    f"The statement for {self.name} is not a query.",
                    "Give a SELECT.",
                    id="sql.not_a_query",
                    connection=self.name,
                )
            yield result

    def _send(
        self, statement: str | sa.Executable, parameters: Parameters | None, **options: Any
    ) -> sa.CursorResult[Any]:
        if isinstance(statement, str) and parameters is None:
            options["no_parameters"] = True
            return self.connection.exec_driver_sql(statement, execution_options=options)
        statement = sa.text(statement) if isinstance(statement, str) else statement
        return self.connection.execute(statement, parameters, execution_options=options)

    def _check_writable(self, statement: str | sa.Executable) -> None:
        """A connection that only reads never commits. But on some engines, DDL commits by itself."""
        text = statement.text if isinstance(statement, sa.TextClause) else statement
        is_query = _QUERY_START.match(text) if isinstance(text, str) else text.is_select
        if not (self.writable or is_query):
            raise driver_errors.build_driver_error(
                "connection.read_only", self.name, "the statement is not a query"
            )

    def try_execute(self, statement: str | sa.Executable) -> bool:
        """Return whether the statement runs without an error."""
        try:
            with self.transaction():
                self.execute(statement)
        except SubjobError:
            return False
        return True

    def fetch_all(self, query: str, parameters: Mapping[str, Any] | None = None) -> list[tuple[Any, ...]]:
        return [tuple(row) for row in self.execute(query, parameters)]

    def fetch_first(self, columns: str, from_clause: str, where: str = "") -> tuple[Any, ...] | None:
        query = self.build_limited_select(columns, from_clause + build_where_clause(where), 1)
        return next(iter(self.fetch_all(query)), None)

    def query_catalogue(self, query: str, table: str, **values: Any) -> sa.CursorResult[*tuple[Any, ...]]:
        """Run a query about a table. It may use `:schema`, `:name` and the quoted `:table` as parameters."""
        schema, name = self.parse_table_name(table)
        return self.execute(query, dict(values, schema=schema, name=name, table=self.quote_table(table)))

    # Transactions

    @property
    def in_transaction(self) -> bool:
        return self._depth > 0

    def begin(self) -> None:
        """Start a transaction. Most code uses `transaction` instead."""
        self._has_begun, self._has_failed = True, False

    def check_deferred_constraints(self) -> None:
        """Raise the error that the commit would raise for a deferred constraint. Call it just before."""
        if self.engine in ("postgresql", "oracle"):  # SQLite has them too, but enforces no foreign key here
            self.execute("SET CONSTRAINTS ALL IMMEDIATE")

    def commit(self) -> None:
        if self._has_failed:
            raise ServiceError(
                f"{self.name}: a part of the transaction failed, so none of it was committed.",
                id="transaction.aborted",
                connection=self.name,
            )
        try:
            self._end_transaction(self.connection.commit if self.writable else self.connection.rollback)
        except SubjobError:
            # SQLAlchemy assumes that a failed commit ends the transaction, but Firebird keeps it open.
            for rollback in (self.connection.rollback, lambda: self.driver.rollback()):
                with suppress(SubjobError):
                    self._end_transaction(rollback)
            raise

    def rollback(self) -> None:
        self._has_failed = False
        self._end_transaction(self.connection.rollback)
        if level := self._default_isolation_level:
            self._default_isolation_level = None
            self._set_isolation_level(level)

    def _end_transaction(self, action: Action) -> None:
        self._close_stream()
        self._has_begun = False
        with self.translate_errors():
            action()

    def _begin_savepoint(self) -> tuple[Action, Action]:
        """Set a savepoint, and return the functions that release it and that roll back to it."""
        if not self.has_savepoints:
            return lambda: None, lambda: setattr(self, "_has_failed", True)
        with self.run_statement():
            savepoint = self.connection.begin_nested()

        def run_action(action: Action) -> None:
            with self.run_statement():
                action()

        return lambda: run_action(savepoint.commit), lambda: run_action(savepoint.rollback)

    def _begin_snapshot(self, tables: Sequence[str]) -> None:
        dialect, connection = self.connection.dialect, self.connection.connection.dbapi_connection
        assert connection
        # A dialect that can't change the level keeps its engine's default.
        with suppress(NotImplementedError, AttributeError, StopIteration):
            supported = dialect.get_isolation_level_values(connection)
            self._set_isolation_level(next(level for level in self.snapshot_levels if level in supported))
            self._default_isolation_level = dialect.default_isolation_level
        self.begin()

    def _set_isolation_level(self, level: Any) -> None:
        with self.translate_errors():
            connection: Any = self.connection.connection.dbapi_connection
            self.connection.dialect.set_isolation_level(connection, level)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit at the end of the block, or roll back on an error. If nested, it is a savepoint."""
        if self.in_transaction:
            actions = self._begin_savepoint()
        else:
            self.begin()
            actions = self.commit, self.rollback
        with self._manage_transaction(*actions):
            yield

    @contextmanager
    def snapshot(self, tables: Iterable[str]) -> Iterator[None]:
        """Open a consistent, read-only view of `tables`, or reuse the open transaction's view."""
        if self.in_transaction:
            yield
            return
        with self._manage_transaction(lambda: None, self.rollback):
            self._begin_snapshot(list(tables))
            yield
        with suppress(SubjobError):  # everything has been read
            self.rollback()

    @contextmanager
    def _manage_transaction(self, on_success: Action, on_failure: Action) -> Iterator[None]:
        self._depth += 1
        self._end_listeners.append([])
        has_succeeded = False
        try:
            yield
            on_success()
            has_succeeded = True
        except Exception, GeneratorExit:
            with suppress(SubjobError):  # a server rolls back a lost connection's work itself
                on_failure()
            raise
        except BaseException:  # a signal may have come in the middle of a reply
            self.close()
            raise
        finally:
            self._depth -= 1
            listeners = self._end_listeners.pop()
            if has_succeeded and self._end_listeners:  # a released savepoint can still be rolled back
                self._end_listeners[-1] += listeners
            else:
                for listener in listeners:
                    listener(has_succeeded)

    def add_transaction_listener(self, listener: Callable[[bool], None]) -> None:
        """Call `listener` with True once the open transaction commits, or with False if it rolls back."""
        self._end_listeners[-1].append(listener)

    def track_stream[T](self, results: Generator[T]) -> Iterator[T]:
        """Yield `results`, which occupy the connection. Any other statement closes them early."""
        self._close_stream()
        with self.translate_errors():
            for result in results:
                self._open_stream = results
                yield result
                if self._open_stream is not results:
                    raise RuntimeError(f"{self.name} ran a statement before this query was read to its end.")
                self._open_stream = None

    def _close_stream(self) -> None:
        results, self._open_stream = self._open_stream, None
        if results is not None:
            with self.translate_errors():
                results.close()
