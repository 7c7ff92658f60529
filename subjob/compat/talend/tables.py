"""Databases as Talend uses them: with plain statements, so the database converts or refuses each value."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, Literal, override
from weakref import WeakSet

from subjob.compat import java
from subjob.compat.java.numbers import Float32
from subjob.compat.talend.outputs import Writer
from subjob.compat.talend.records import Fault, Record, Records, counted, drop, rejected_row
from subjob.compat.talend.schemas import Column, Schema, convert
from subjob.compat.talend.state import shared
from subjob.control import current_context, note_change
from subjob.control.scopes import get_current_scope
from subjob.databases import Database, statements
from subjob.databases.session import fetch_in_batches
from subjob.errors import Code, InputError, ServiceError, SubjobError, TransientError, UsageError
from subjob.rows import Row
from subjob.rows.operations.spill import RowSpill
from subjob.rows.row import create_row, derive_row
from subjob.rows.step import get_current_step
from subjob.schemas import Column as TableColumn
from subjob.schemas import Schema as TableSchema
from subjob.schemas import Type
from subjob.schemas.names import TableName
from subjob.writing import OutputTransaction
from subjob.writing.statement_writer import StatementWriter

Action = Literal["insert", "update", "insert_or_update", "delete"]
_BATCH_ROWS = 1000
_TYPES = {
    **dict.fromkeys(("byte", "short", "int", "integer"), Type.INTEGER),
    **dict.fromkeys(("float", "double"), Type.FLOAT),
    "long": Type.BIGINT,
    "bigdecimal": Type.DECIMAL,
    "boolean": Type.BOOLEAN,
    "date": Type.TIMESTAMP,
    "byte[]": Type.BINARY,
}


class _RolledBackError(Exception):
    """Ends a transaction's block without a commit."""


@dataclass
class _Session:
    """The run's writing connection to one database."""

    db: Database
    transaction: ExitStack | None = None
    jobs: WeakSet[Any] = field(default_factory=WeakSet)  # those that take part in the transaction
    is_shared: bool = False
    waiting: TableWriter | None = None  # the output whose inserts are not sent yet

    def ready(self) -> Database:
        """The connection, once it has all the rows that were written so far."""
        waiting, self.waiting = self.waiting, None
        if waiting:
            waiting.flush()
        return self.db


def _session(connection: str, *tables: str) -> _Session:
    sessions = shared("sessions")
    if tables or connection not in sessions:
        db = current_context().writer(connection, *tables)
        if connection in sessions and sessions[connection].transaction and sessions[connection].db is not db:
            raise ServiceError(f"The connection {connection} was lost, and with it what was not committed.")
        if connection not in sessions or sessions[connection].db is not db:
            sessions[connection] = _Session(db)
    session: _Session = sessions[connection]
    if session.transaction and not session.is_shared and not any(job.is_running for job in session.jobs):
        _end(session, keep=False)  # its job has ended without a commit
    return session


def _session_to_write(connection: str, *tables: str) -> _Session:
    session = _session(connection, *tables)
    if session.transaction and get_current_scope().job not in session.jobs:
        raise UsageError(
            f"Another job has a transaction open on {connection}, which this job's rows would join.",
            "Commit that transaction first, or call talend.begin in this job to share it.",
        )
    return session


def begin(connection: str, *, is_shared: bool = False) -> None:
    """From here on, what is written is kept only if `commit` follows. A shared one outlives its job."""
    if not (session := _session(connection)).transaction:
        session.transaction, session.is_shared = ExitStack(), is_shared
        session.transaction.enter_context(session.ready().transaction())
    session.jobs.add(get_current_scope().job)


def commit(connection: str, *, close: bool = True) -> None:
    if connection in shared("sessions"):
        _end(_session(connection), keep=True, close=close)


def rollback(connection: str, *, close: bool = True) -> None:
    if connection in shared("sessions"):
        _end(_session(connection), keep=False, close=close)


def _end(session: _Session, *, keep: bool, close: bool = True) -> None:
    transaction, session.transaction = session.transaction, None
    if transaction:
        with suppress(_RolledBackError), transaction:
            if not keep:
                raise _RolledBackError
        if not close:
            session.transaction = ExitStack()
            session.transaction.enter_context(session.db.transaction())
    if close:
        session.jobs.clear()


def read_query(
    connection: str,
    query: str,
    schema: Schema,
    values: Mapping[str, Any] | None = None,
    *,
    trim: bool | Collection[str] = False,
) -> Records:
    """The query's columns fill the schema's by position. It sees what the run has written so far."""
    place = f"the query on {connection}"
    session = _session(connection) if connection in shared("sessions") else None
    trimmed = {each.name for each in schema if trim is True or each.name in (trim or ())}

    def read(db: Database) -> Iterator[Row]:
        text = statements.inline_parameters(db, query, _bound(values)) if values else query
        with db.snapshot([]), db.stream_result(text) as result:
            records = (record for batch in fetch_in_batches(result) for record in batch)
            for number, record in enumerate(records, 1):
                row = create_row(dict(vars(schema.empty)), place, number)
                for column, value in zip(schema, record, strict=False):
                    row[column.name] = _read_value(value, column, row, column.name in trimmed)
                yield row

    with nullcontext(session.ready()) if session else current_context().connect(connection) as db:
        stored = RowSpill().store(read(db))

    def records() -> Iterator[Record]:
        return counted((row, None) for row in stored())

    return Records(records, place, die_on_error=True)


def _read_value(value: Any, column: Column, row: Row, trim: bool) -> Any:
    try:
        if value is None and column.type[0].islower() and column.type != "byte[]":
            raise ValueError
        value = convert(value, column.type)
    except ValueError, TypeError, ArithmeticError:
        what = "null" if value is None else "a value"
        drop(row, Fault(f"The database gave {what}, which is not a Java {column.type}.", column.name), True)
    return java.trim(value) if trim and isinstance(value, str) else value


def _bound(values: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: float(java.text(each)) if isinstance(each, Float32) else each for name, each in values.items()
    }


def execute(
    connection: str, statement: str, values: Mapping[str, Any] | None = None, *, die_on_error: bool = False
) -> None:
    """tDBRow. Without `die_on_error`, a statement that fails is a warning, with code 2."""
    db = _session_to_write(connection).ready()
    text = statements.inline_parameters(db, statement, _bound(values)) if values else statement
    changes_rows = text.lstrip().lower().startswith(("insert", "update", "delete"))
    try:
        # DDL may commit by itself, which a savepoint would not survive.
        with (
            db.transaction()
            if changes_rows or (db.in_transaction and db.has_transactional_ddl)
            else nullcontext()
        ):
            db.execute(text)
    except SubjobError as error:
        if die_on_error or isinstance(error, TransientError):
            raise
        get_current_step().host.warn(f"A statement failed, and the job went on. {error.cause}", Code.FALLBACK)
    else:
        note_change(f"A statement ran on {connection}.")


def _table_name(table: str, db_schema: str | None) -> str:
    return str(TableName((db_schema or "").strip(), table))


def prepare_table(
    connection: str,
    table: str,
    schema: Schema,
    action: Literal["create", "create_if_missing", "replace", "empty", "truncate"],
    *,
    db_schema: str | None = None,
) -> None:
    """A tDBOutput's "Action on table"."""
    table = _table_name(table, db_schema)
    session = _session_to_write(connection, table)
    jobs, is_shared = list(session.jobs), session.is_shared
    commits = session.transaction and action != "empty" and not session.db.has_transactional_ddl
    if commits:  # as the database itself would, before such a statement
        commit(connection)
    _prepare(session.ready(), table, schema, action)
    if commits:
        begin(connection, is_shared=is_shared)
        session.jobs.update(jobs)


def _prepare(db: Database, table: str, schema: Schema, action: str) -> None:
    if action in ("empty", "truncate"):
        db.execute(f"{'DELETE FROM' if action == 'empty' else 'TRUNCATE TABLE'} {db.quote_table(table)}")
        return
    if action == "replace":
        db.drop_table(table)
    elif action == "create" and db.has_table(table):
        raise InputError(f"The table {table} of {db.name} can't be created, because it exists.")
    db.create_table(table, TableSchema([_table_column(each) for each in schema]))


def _table_column(column: Column) -> TableColumn:
    kind = _TYPES.get(column.type.lower(), Type.TEXT)
    sizes: dict[str, Any] = {"length": column.length or None} if kind == Type.TEXT else {}
    if kind == Type.DECIMAL:
        sizes = {"precision": column.length or 38, "scale": column.scale or 0}
    name = column.stored_as or column.name
    return TableColumn(name, kind, nullable=not (column.required or column.key), key=column.key, **sizes)


class TableWriter(Writer):
    def __init__(
        self,
        session: _Session,
        statement_writer: StatementWriter,
        schema: Schema,
        action: Action,
        die_on_error: bool,
        key: Sequence[str] | None = None,
        insert: Sequence[str] | None = None,
        update: Sequence[str] | None = None,
    ) -> None:
        super().__init__(schema)
        self._session, self._action, self._die_on_error = session, action, die_on_error
        self._batch: list[Row] = []
        self._statements, self.rejected = statement_writer, 0
        self._column_names = {column.name: column.stored_as or column.name for column in schema}
        self._key = [column.name for column in schema if column.key] if key is None else key
        if action != "insert" and not self._key:  # an empty condition would match every row
            raise UsageError(
                f"{action} needs a key column.", "Mark one in the schema.", id="table.key_required"
            )
        self._insert = schema.names if insert is None else insert
        self._update = [name for name in schema.names if name not in self._key] if update is None else update

    @property
    def inserted(self) -> int:
        return self._statements.counts.inserted

    @property
    def updated(self) -> int:
        return self._statements.counts.updated

    @property
    def deleted(self) -> int:
        return self._statements.counts.deleted

    @override
    def add(self, values: dict[str, Any]) -> None:
        row = derive_row(
            get_current_step().current_row or Row(), {name: values[name] for name in self.schema.names}
        )
        if self._session.waiting is not self or len(self._batch) >= _BATCH_ROWS:
            self._session.ready()
        self._session.waiting = self
        self._batch.append(row)

    def try_write(self, row: Row) -> Row | None:
        """Write the row now. If the database refuses it, return it for the Reject link."""
        self.count += 1
        self._session.ready()
        return rejected_row(row, fault) if (fault := self._attempt([row])) else None

    def flush(self) -> None:
        batch, self._batch = self._batch, []
        if len(batch) > 1 and self._session.db.has_savepoints and not self._attempt(batch):
            return
        for row in batch:
            if fault := self._attempt([row]):
                drop(row, fault, self._die_on_error)

    def _attempt(self, rows: list[Row]) -> Fault | None:
        try:
            with self._statements.savepoint():
                self._send(rows)
        except InputError as error:
            self.rejected += len(rows) == 1
            return Fault(error.cause)
        return None

    def _send(self, rows: list[Row]) -> None:
        def select_values(row: Row, names: Sequence[str]) -> dict[str, Any]:
            values = vars(row)
            return _bound({self._column_names[name]: values[name] for name in names})

        if self._action == "insert":
            self._statements.insert(*(select_values(row, self._insert) for row in rows))
            return
        for row in rows:
            key, values = select_values(row, self._key), select_values(row, self._update or self._key)
            if self._action == "delete":
                self._statements.delete(key)
            elif self._action == "update":
                self._statements.update(key, values)
            else:
                self._statements.upsert(key, values, select_values(row, self._insert))


@contextmanager
def write_table(
    connection: str,
    table: str,
    schema: Schema,
    action: Action = "insert",
    *,
    db_schema: str | None = None,
    die_on_error: bool = False,
    **columns: Sequence[str],
) -> Iterator[TableWriter]:
    """The rows are committed when the block ends, unless `begin` was called. A refused row is rejected.

    `key`, `insert` and `update` may name other columns than the schema implies.
    """
    table = _table_name(table, db_schema)
    session = _session_to_write(connection, table)
    transaction = OutputTransaction()
    statement_writer = StatementWriter(session.db, table, transaction)
    writer = TableWriter(session, statement_writer, schema, action, die_on_error, **columns)
    try:
        with transaction:
            transaction.begin(session.ready())
            yield writer
            session.ready()
            get_current_step().check_rejects()
    finally:
        session.waiting = None
    counts = {"output": writer.inserted, "updated": writer.updated, "deleted": writer.deleted}
    get_current_step().counts.update(+Counter(counts))
    if any(counts.values()):
        note_change(f"Rows were written to {table} of {connection}.")
