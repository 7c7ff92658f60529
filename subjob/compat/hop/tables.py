"""Reading and changing tables as Hop does over JDBC. Empty text is written as null."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from subjob import rows
from subjob.compat.hop.joining import free_name
from subjob.compat.hop.values import is_null, to_boolean, to_decimal, to_float, to_integer
from subjob.compat.java.dates import local_time, with_zone
from subjob.control import count, current_context, note_change
from subjob.databases import Database, statements
from subjob.databases.scripts import ScriptRun
from subjob.errors import InputError
from subjob.rows import Row, Rows
from subjob.rows.row import derive_row
from subjob.rows.step import get_current_step
from subjob.schemas import Column, Type
from subjob.schemas.names import match_name
from subjob.writing import OutputTransaction
from subjob.writing.statement_writer import Condition, StatementWriter, Where


def from_database(value: Any) -> Any:
    """Hop has one type for dates and times, and it has no time zone."""
    if value is None or isinstance(value, str | int | float | Decimal | bytes):
        return value
    if isinstance(value, datetime):
        return local_time(value)
    if isinstance(value, date):
        return datetime.combine(value, time())
    if isinstance(value, time):
        return datetime.combine(date(1970, 1, 1), value)
    return bytes(value) if isinstance(value, memoryview) else str(value)


def _reader(column: Column) -> Callable[[Any], Any]:
    """Hop reads a short decimal as an integer or a float."""
    if column.type is Type.DECIMAL and (column.precision or 99) <= (15 if column.scale else 18):
        return to_float if column.scale else to_integer
    return from_database


def _bound(db: Database, sql: str, values: Sequence[Any]) -> tuple[str, dict[str, Any]]:
    """The statement with a name for each `?`, and the values for these names."""
    named = {f"p{number}": None if is_null(value) else value for number, value in enumerate(values)}
    names, rules = iter(named), db.sql_rules
    marks = re.compile(rf"(?s){rules.comment}|{rules.quoted}|(?P<mark>\?)")
    return marks.sub(lambda found: f":{next(names, 'missing')}" if found["mark"] else found[0], sql), named


def from_query(connection: str, sql: str, values: Sequence[Any] = (), limit: int = 0) -> Rows:
    """The rows of a query. Each `?` in it takes one of the values."""
    named = None
    if values:
        with current_context().connect(connection) as db:
            sql, named = _bound(db, sql, values)
    found = rows.from_query(connection, sql.strip().rstrip(";"), named)
    readers = [(column.name, _reader(column)) for column in found.schema or ()]

    def read() -> Iterator[Row]:
        for number, row in enumerate(found.read(), 1):
            yield derive_row(row, {name: convert(row[name]) for name, convert in readers})
            if number == limit:
                return

    return Rows(read, found.source_name, found.schema)


def run_sql(connection: str, script: str, values: Sequence[Any] = (), null_as_empty: bool = False) -> None:
    db = current_context().writer(connection)
    script, named = _bound(db, script, values) if values else (script, {})
    if null_as_empty:
        named = {name: "" if value is None else value for name, value in named.items()}
    run = ScriptRun(db, named or None, transaction=False)  # Hop commits each statement
    try:
        run.run(script, "The SQL")
    finally:
        if run.committed_writes:
            note_change(f"{connection}: {len(run.committed_writes):,} statement(s)")


def _to_column(column: Column, value: Any) -> Any:
    """The value as the database would store it, if it were sent as it is."""
    if is_null(value):
        return None
    if isinstance(value, datetime):
        forms = {Type.DATE: value.date(), Type.TIME: value.time(), Type.TIMESTAMPTZ: with_zone(value)}
        return forms.get(column.type, value)
    if column.type is Type.BOOLEAN:
        return to_boolean(value)
    if column.type is Type.TEXT and not isinstance(value, str | bytes):
        return "NY"[value] if isinstance(value, bool) else str(value)
    if column.type in (Type.INTEGER, Type.BIGINT, Type.DECIMAL) and not isinstance(value, str):
        rounded = rows.round_half_up(to_decimal(value), column.scale or 0)
        return rounded if column.type is Type.DECIMAL else int(rounded)
    return float(value) if column.type is Type.FLOAT and not isinstance(value, str) else value


class Table:
    """Statements on one table. Its columns may be named in any letter case."""

    def __init__(self, db: Database, name: str, transaction: OutputTransaction | None = None) -> None:
        self._db, self.name = db, db.find_table(name)
        self._writer = StatementWriter(db, self.name, transaction)
        self._schema, self._quoted = db.read_schema(self.name), db.quote_table(self.name)
        self._columns: dict[str, Column] = {}
        self._update_count = 0

    def _column(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = self._schema[match_name(name, self._schema.names) or name]
        return self._columns[name]

    def fitted(self, values: Mapping[str, Any] | Row) -> dict[str, Any]:
        return {self._column(name).name: _to_column(self._column(name), values[name]) for name in values}

    def _where(self, where: Where) -> list[Condition]:
        conditions = []
        for name, operator, *given in (
            [(name, "=", where[name]) for name in where] if isinstance(where, Mapping) else where
        ):
            if operator == "= ~NULL":
                operator, given = ("IS NULL", []) if is_null(given[0]) else ("=", given)
            column = self._column(name)
            is_date = column.type in (Type.DATE, Type.TIMESTAMPTZ)
            operands = (_to_column(column, value) if is_date or is_null(value) else value for value in given)
            conditions.append((column.name, operator, *operands))
        return conditions

    def find(
        self, where: Where, columns: Sequence[str], order_by: str = "", only_one: bool = False
    ) -> Row | None:
        """The first row that matches."""
        names = [self._column(name).name for name in columns]
        found = self._writer.select(names, self._where(where), order_by).fetchmany(2)
        if only_one and len(found) > 1:
            raise InputError(f"More than one row of {self.name} matches.")
        return Row(zip(columns, map(from_database, found[0]), strict=False)) if found else None

    def update(self, where: Where, values: Mapping[str, Any], required: bool = False) -> bool:
        """Whether a row matches."""
        if self.find(where, ()) is None:
            if required:
                raise InputError(f"No row of {self.name} has the key to update.")
            return False
        if fitted := self.fitted(values):
            self._writer.update(self._where(where), fitted)
            self._update_count += 1
        return True

    def upsert(
        self, where: Where, values: Mapping[str, Any], only_insert: Mapping[str, Any] | None = None
    ) -> None:
        if not self.update(where, values):
            self.insert({**(only_insert or {}), **values})

    def highest(self, column: str) -> Any:
        return self._db.fetch_all(
            f"SELECT MAX({self._db.quote(self._column(column).name)}) FROM {self._quoted}"
        )[0][0]

    def insert(self, values: Mapping[str, Any]) -> None:
        self._writer.insert(self.fitted(values))

    def delete(self, where: Where) -> None:
        self._writer.delete(self._where(where))

    @property
    def changes(self) -> dict[str, int]:
        """Hop counts one update for each input row, however many rows it matches."""
        written = self._writer.counts
        return {"output": written.inserted, "updated": self._update_count, "deleted": written.deleted}


@contextmanager
def reading_table(connection: str, table: str) -> Iterator[Table]:
    with current_context().connect(connection) as db:
        yield Table(db, table)


@contextmanager
def changing_table(connection: str, table: str) -> Iterator[Table]:
    """Its changes are made row by row, and commit together when the block ends."""
    db = current_context().writer(connection, table)
    with OutputTransaction() as transaction:
        changed = Table(db, table, transaction)
        transaction.begin(db)
        yield changed
        get_current_step().check_rejects()
    count(**changed.changes)
    note_change(f"{connection}: table {changed.name}")


@contextmanager
def querying(
    connection: str, sql: str, limit: int = 0, outer: bool = False
) -> Iterator[Callable[..., list[Row]]]:
    """A function that runs the query with a value for each `?`. With `outer`, no match gives nulls."""

    def query(*values: Any) -> list[Row]:
        result = db.execute(*statements.bind_parameters(db, *_bound(db, sql, values)))
        names: list[str] = []
        for name in result.keys():  # noqa: SIM118
            names.append(free_name(name, names))
        found: Sequence[Any] = result.fetchmany(limit) if limit else result.fetchall()
        found = found or [[None] * len(names)] * outer
        return [Row(zip(names, map(from_database, each), strict=True)) for each in found]

    with current_context().connect(connection) as db:
        yield query


class TableOutput:
    """As `rows.to_table`, for a table that must exist. Values are rounded as the database does."""

    def __init__(
        self, connection: str, table: str, truncate: bool = False, only_with_rows: bool = False
    ) -> None:
        self._connection, self._truncate, self._only_with_rows = connection, truncate, only_with_rows
        with reading_table(connection, table) as self._table:
            self._closing = ExitStack()
        self._output: rows.Output | None = None

    def __enter__(self) -> TableOutput:
        return self

    def __exit__(self, *error: Any) -> None:
        if error[0] is None and self._truncate and not self._only_with_rows:
            self._open()
        self._closing.__exit__(*error)

    def write(self, row: Row | Mapping[str, Any] | None = None, /, **values: Any) -> None:
        self._open().write(self._table.fitted(values if row is None else row))

    def _open(self) -> rows.Output:
        if self._output is None:
            mode: Any = "replace" if self._truncate else "append"
            output = rows.to_table(self._connection, self._table.name, if_exists=mode, force=self._truncate)
            self._output = self._closing.enter_context(output)
        return self._output
