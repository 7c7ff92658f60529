"""A connection's operations on one table or query: describing, reading and bulk writing."""

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import UTC, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa
import sqlalchemy as sa

from subjob.databases.ddl import Ddl
from subjob.databases.session import Session, build_where_clause
from subjob.databases.sql_text import Query
from subjob.databases.value_errors import build_unfit_value_error
from subjob.errors import InputError, LockedError, SubjobError, suggest_name
from subjob.schemas.logical import Column, Schema, Type
from subjob.schemas.names import TableName, match_name
from subjob.schemas.physical import (
    PhysicalColumn,
    PhysicalTable,
    PhysicalType,
    build_table,
    to_physical_column,
)
from subjob.schemas.text import SourceType, ValueConversionError, parse_text

RowRecorder = Callable[[Sequence[PhysicalColumn], Sequence[pa.Array]], None]
_LOCK_ATTEMPTS = 20  # a server frees a lock a moment after its holder has disconnected
_CREATE_ATTEMPTS = 5


class TableAccess(Session, ABC):
    """The part of `Database` on which merging, copying and the other operations are built."""

    ddl: Ddl
    has_dynamic_types = False  # whether a column may have no type, so that only its values give one
    zone: tzinfo = UTC  # of the naive timestamps and dates in filters

    def __init__(self, url: sa.URL, name: str, writable: bool) -> None:
        super().__init__(url, name, writable)
        self.zero_date_counts: Counter[str] = Counter()  # how many were read as NULL so far, by column
        self.discovered_text_columns: set[str] = set()  # read as text only because of their values
        self.is_text_trusted = False  # see `trust_source_types`

    # The catalogue

    @abstractmethod
    def list_schemas(self) -> list[str]:
        """Return the schemas that this user can see."""

    @abstractmethod
    def _list_table_names(self, schema: str, views: bool) -> list[str]: ...

    def list_tables(self, schema: str = "", views: bool = False) -> list[str]:
        schema = self.resolve_schema(schema) if schema else self.default_schema
        return sorted(self.format_table_name(schema, name) for name in self._list_table_names(schema, views))

    def resolve_schema(self, schema: str = "") -> str:
        """Return the name of a schema that must exist, in the letter case of the catalogue."""
        schema, schema_names = schema or self.default_schema, self.list_schemas()
        if (match := match_name(schema, ["", *schema_names])) is not None:  # some engines have no schemas
            return match
        raise InputError(
            f"The schema {schema} does not exist in {self.name}, or its user can't see it.",
            f"Create the schema, or name another one. {suggest_name(schema, schema_names)}",
            id="schema.not_found",
            connection=self.name,
        )

    def resolve_table(self, table: str) -> str:
        """Return the canonical name of a table. The table need not exist, but its schema must.

        `public.items` becomes `items`. So does `ITEMS`, if that is the only table that it can mean.
        """
        schema, name = self.parse_table_name(table)
        schema = self.resolve_schema(schema)
        name = match_name(name, self._list_table_names(schema, views=True)) or name
        return self.format_table_name(schema, name)

    def find_table(self, table: str) -> str:
        """Like `resolve_table`, for a table that is only read: it also follows the search path."""
        return self.resolve_table(table)

    @abstractmethod
    def _reflect_table(self, table: str) -> PhysicalTable | None:
        """Return the columns and primary key of a table or view, if there is one."""

    def has_table(self, table: str) -> bool:
        return self._reflect_table(table) is not None

    def describe_table(self, table: str) -> PhysicalTable:
        if description := self._reflect_table(table):
            return description
        table_names = self.list_tables(TableName.parse(table).schema)
        if table in table_names:
            raise InputError(
                f"Table {table} of {self.name} has no columns.",
                "Add one, or leave it out.",
                id="table.no_columns",
                connection=self.name,
                table=table,
            )
        raise InputError(
            f"{self.name} has no table {table}.",
            suggest_name(table, table_names),
            id="table.not_found",
            connection=self.name,
            table=table,
        )

    def read_schema(self, table: str) -> Schema:
        return self.describe_table(table).schema

    def is_compared_as_integer(self, field: PhysicalColumn) -> bool:
        """Return whether SQL compares and orders the column's values as the integers that are read."""
        return field.kind is PhysicalType.INTEGER

    def table(self, name: str, schema: Schema | None = None) -> sa.Table:
        """Return the table for SQLAlchemy's statements; without a schema, as the catalogue has it."""
        columns = (
            sa.Column(
                column.name,
                self._get_sqlalchemy_type(column),
                primary_key=column.key,
                autoincrement=False,
                quote=self.core_quoting,
            )
            for column in schema or self.read_schema(name)
        )
        return self.build_core_table(name, *columns)

    def _get_sqlalchemy_type(self, column: Column) -> sa.types.TypeEngine[Any]:
        types: dict[Type, sa.types.TypeEngine[Any]] = {
            Type.TEXT: sa.String(),
            Type.INTEGER: sa.Integer(),
            Type.BIGINT: sa.BigInteger(),
            Type.DECIMAL: sa.Numeric(column.precision, column.scale),
            Type.FLOAT: sa.Double(),
            Type.BOOLEAN: sa.Boolean(),
            Type.DATE: sa.Date(),
            Type.TIME: sa.Time(),
            Type.TIMESTAMP: sa.DateTime(),
            Type.TIMESTAMPTZ: sa.DateTime(timezone=True),
            Type.BINARY: sa.LargeBinary(),
        }
        return types[column.type]

    # Changing the structure

    def create_table(self, table: str, schema: Schema, serial: str | None = None) -> None:
        """Create the table unless it exists. `serial` names an auto-numbered key."""
        if self.has_table(table):
            return
        self.resolve_schema(self.parse_table_name(table).schema)
        for remaining_attempts in reversed(range(_CREATE_ATTEMPTS)):
            try:
                self.run_ddl(self.ddl.build_create_statements(build_table(table, schema, serial)))
                return
            except SubjobError as error:
                if not self.in_transaction and self.has_table(table):  # a concurrent run created it
                    return
                # Two runs that change the catalogue at once may deadlock.
                if self.in_transaction or not (remaining_attempts and error.id == "database.deadlock"):
                    raise

    def add_column(self, table: str, column: Column | PhysicalColumn) -> None:
        """Add a column, NULL in the rows that exist."""
        field = to_physical_column(column) if isinstance(column, Column) else column
        self.run_ddl([self.ddl.build_add_column(table, field), *self.ddl.build_post_add_column(table, field)])

    def allow_deletes(self, table: str) -> None:
        """Let rows be updated and deleted in a table with no key. Only for tables that Subjob created."""

    def drop_table(self, table: str) -> None:
        if self.has_table(table):  # not every engine has IF EXISTS
            self.run_ddl([f"DROP TABLE {self.quote_table(table)}"])

    def run_ddl(self, statements: Iterable[str]) -> None:
        if self.in_transaction and not self.has_transactional_ddl:
            raise RuntimeError(f"On {self.product}, DDL must run before a transaction, not inside it.")
        for statement in statements:
            self.execute(statement)

    # Reading

    @abstractmethod
    def _describe_result(self, sql: str) -> list[PhysicalColumn]: ...

    @abstractmethod
    def _read_query(self, sql: str, schema: Schema) -> Iterator[pa.RecordBatch]:
        """Yield a query's rows as text."""

    @abstractmethod
    def _stream_rows(self, sql: str, fields: Sequence[PhysicalColumn]) -> Generator[pa.RecordBatch]:
        """Yield the rows of a query that has applied `cast_sql` to these columns, as text."""

    @abstractmethod
    def cast_sql(self, field: PhysicalColumn, column: str) -> str:
        """Return SQL that selects this column without loss, for conversion to text."""

    def read_result_schema(self, select: Query) -> Schema:
        """Return the schema that holds a query's values exactly."""
        table = PhysicalTable("", tuple(self._describe_result(self.render(select))))
        self.discovered_text_columns.update(
            field.name
            for field, column in zip(table.fields, table.schema, strict=True)
            if column.type is Type.TEXT and (field.loose or field.kind is PhysicalType.DECIMAL)
        )
        return table.schema

    def read(self, select: Query, schema: Schema | None = None) -> Iterator[pa.RecordBatch]:
        """Yield a query's rows in batches of bounded size. `schema` has the query's columns, in order.

        Read them all before running another statement on this connection.
        """
        schema = schema or self.read_result_schema(select)
        row_count = 0
        try:
            for batch in self._read_query(self.render(select), schema):
                columns = zip(batch.columns, schema, strict=True)
                arrays = [parse_text(text, column.arrow_type, column.name) for text, column in columns]
                yield pa.RecordBatch.from_arrays(arrays, schema=schema.arrow)
                row_count += len(batch)
        except ValueConversionError as error:
            raise build_unfit_value_error(error, self.name, row_count) from None

    def read_rows(
        self, table: PhysicalTable, where: str = "", relation: str = ""
    ) -> Iterator[pa.RecordBatch]:
        """Yield a table's rows as text, which `insert`, `upsert` and `delete` accept on any engine.

        `relation` is a SELECT in parentheses, with the table's column names, to read instead of the table.
        """
        columns = ", ".join(self.cast_sql(field, self.quote(field.name)) for field in table.fields)
        from_clause = f"{relation} selected" if relation else self.build_from_clause(table.name)
        sql = f"SELECT {columns} FROM {from_clause}" + build_where_clause(where)
        row_count = 0
        try:
            for batch in self.track_stream(self._stream_rows(sql, table.fields)):
                yield batch
                row_count += len(batch)
        except ValueConversionError as error:
            raise build_unfit_value_error(error, self.name, row_count, table) from None

    def has_rows(self, table: str, where: str = "") -> bool:
        return self.fetch_first("1 AS found", self.build_from_clause(table), where) is not None

    def count_rows(self, table: str, where: str = "") -> int:
        from_clause = self.build_from_clause(table) + build_where_clause(where)
        return int(self.execute(f"SELECT COUNT(*) FROM {from_clause}").scalar_one())

    def build_from_clause(self, table: str) -> str:
        """Return the table as SQL for FROM, without the rows of tables that inherit from it."""
        return self.quote_table(table)

    # Writing

    @abstractmethod
    def encode(
        self, table: str, fields: Sequence[PhysicalColumn], columns: list[pa.Array]
    ) -> Callable[[], None]:
        """Prepare rows of text for sending, and return the function that sends them."""

    @abstractmethod
    def verify_written_rows(self, table: str, key: Sequence[str]) -> AbstractContextManager[RowRecorder]:
        """At the end of the block, check that the table holds the rows that were passed to the function."""

    @contextmanager
    def trust_source_types(self) -> Iterator[None]:
        """Skip the checks that a text batch's source type makes needless. Only for unchanged rows."""
        was_trusted, self.is_text_trusted = self.is_text_trusted, True
        try:
            yield
        finally:
            self.is_text_trusted = was_trusted

    def apply_write_settings(self, fields: Sequence[PhysicalColumn]) -> AbstractContextManager[None]:
        return nullcontext()

    def get_effective_column(self, field: PhysicalColumn, origin: SourceType | None) -> PhysicalColumn:
        return field

    def unstorable(self, values: pa.Array) -> tuple[pa.Array, str] | None:
        """Return a mask of the typed values that this engine can't store, and the reason."""
        return None

    def finish_load(self, table: PhysicalTable, names: Sequence[str]) -> None:
        """Run after rows with the columns `names` have been inserted."""

    def use_client_zone(self, zone: ZoneInfo) -> None:
        """Set the context's time zone. On PostgreSQL it also becomes the session's."""
        self.zone = zone

    def use_utc(self, fields: Sequence[PhysicalColumn]) -> AbstractContextManager[None]:
        """Inside the block, the session shows and compares these columns in UTC if it has to."""
        return nullcontext()

    # Locks

    @abstractmethod
    def try_lock(self, table: str) -> bool:
        """Take the table's lock, unless another connection has it."""

    def build_lock_name(self, table: str) -> str:
        """Return one lock name for all the spellings that `resolve_table` accepts for this table."""
        return ".".join(self.parse_table_name(table)).lower()

    def lock(self, table: str) -> None:
        """Keep other runs from writing the table until this connection ends. It need not exist yet."""
        for _ in range(_LOCK_ATTEMPTS):
            if self.try_lock(table):
                return
            time.sleep(0.05)
        raise LockedError(
            f"Another run is writing {table} in {self.name}.",
            "Run again when it has ended.",
            id="table.locked",
            connection=self.name,
            table=table,
        )
