"""Names, values and queries as text in a connection's own SQL."""

import re
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from decimal import Decimal
from functools import cached_property
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine.default import DefaultDialect

from subjob.errors import UsageError
from subjob.schemas.names import TableName
from subjob.schemas.physical import PhysicalColumn

Query = str | sa.ClauseElement


class SqlText:
    """The part of a `Session` that writes SQL."""

    connection: sa.Connection
    product = ""  # the engine's name in messages; by default, that of its dialect

    def __init__(self, name: str) -> None:
        self.name = name
        self._lower_case_tables: set[tuple[str, str]] = set()

    @cached_property
    def dialect(self) -> DefaultDialect:
        """The connection's dialect, for SQL that is sent without parameters: it leaves a % as it is."""
        dialect: Any = copy(self.connection.dialect)
        vars(dialect).pop("_type_memos", None)  # these belong to the original
        dialect.paramstyle, dialect.positional = "named", False
        dialect.identifier_preparer = dialect.preparer(dialect)
        assert isinstance(dialect, DefaultDialect)
        return dialect

    @property
    def folds_case(self) -> bool:
        """Whether the engine stores `items` as ITEMS. Like SQLAlchemy, Subjob then shows it as `items`."""
        return self.connection.dialect.requires_name_normalize

    def record_lower_case_tables(self, schema: str, names: Iterable[str]) -> None:
        """Record the reflected tables that are stored in lower case. Only their `str` subclass shows it."""
        self._lower_case_tables.update((schema, str(name)) for name in names if getattr(name, "quote", None))

    def quote(self, name: str) -> str:
        dialect: sa.Dialect = self.dialect
        return self.quote_exactly(dialect.denormalize_name(name) if self.folds_case else name)

    def quote_exactly(self, name: str) -> str:
        """Return a name in the letter case in which the engine stores it."""
        return self.dialect.identifier_preparer.quote_identifier(name)

    def quote_table(self, table: str) -> str:
        return ".".join(self.quote(part) for part in self._qualify_table(table) if part)

    def _qualify_table(self, table: str) -> TableName:
        """Return the parts that SQL needs to reach this table and no other."""
        schema, name = TableName.parse(table)
        if schema and not self.default_schema:
            raise self._build_no_schemas_error(table)
        schema = schema or self.default_schema
        is_lower_case = (schema, name) in self._lower_case_tables
        return TableName(schema, sa.quoted_name(name, True) if is_lower_case else name)

    def _build_no_schemas_error(self, table: str) -> UsageError:
        return UsageError(
            f"{self.name} is {self.product}, which has no schemas, so it can't have the table {table}.",
            f"Leave the schema out. If the dot is part of the name, write {TableName('', table)}.",
            id="database.schemas_unsupported",
            connection=self.name,
            table=table,
        )

    @property
    def core_quoting(self) -> bool | None:
        """The `quote` argument with which SQLAlchemy's statements name things as `quote` does."""
        return None if self.folds_case else True

    def build_core_table(self, table: str, *parts: Any, **options: Any) -> sa.Table:
        schema, name = self._qualify_table(table)
        options |= {"quote": self.core_quoting, "quote_schema": self.core_quoting}
        return sa.Table(name, sa.MetaData(), *parts, schema=schema or None, **options)

    @cached_property
    def default_schema(self) -> str:
        """The schema of a table that is named without one."""
        return self._read_default_schema()

    def _read_default_schema(self) -> str:
        return self.connection.dialect.default_schema_name or ""

    def invalidate_default_schema(self) -> None:
        """Call this after a user's statements, which may have changed it."""
        vars(self).pop("default_schema", None)

    def parse_table_name(self, table: str) -> TableName:
        """Return the table's schema, even if it is the default one, and its unqualified name."""
        schema, name = self._qualify_table(table)
        return TableName(schema or self.default_schema, name)

    def format_table_name(self, schema: str, name: str) -> str:
        """Return the shortest text that names a table of the catalogue."""
        return str(TableName("" if schema == self.default_schema else schema, name))

    def quote_all(self, names: Iterable[str]) -> str:
        return ", ".join(map(self.quote, names))

    def build_not_null(self, names: Iterable[str]) -> str:
        return " AND ".join(f"{self.quote(name)} IS NOT NULL" for name in names)

    def build_literal(self, value: Any) -> str:
        if isinstance(value, bytes):
            return f"X'{value.hex()}'"
        if isinstance(value, Decimal):
            return f"{value:f}"
        constant = sa.null() if value is None else sa.literal(value)
        return str(constant.compile(dialect=self.dialect, compile_kwargs={"literal_binds": True}))

    def build_select_from_query(
        self, query: str, names: Sequence[str], columns: Callable[[list[str]], str]
    ) -> str:
        """Build a SELECT over the result of `query`, whose columns are `names`.

        `columns` takes the SQL names of those columns, and returns the select list.
        """
        if re.match(r"(?i)\s*WITH\b", query):  # few engines allow one WITH inside another
            return f"SELECT {columns(list(map(self.quote_exactly, names)))} FROM ({query}\n) q"
        aliases = [f"c{index}" for index in range(len(names))]
        return (
            f"WITH etl_query ({', '.join(aliases)}) AS ({query}\n) SELECT {columns(aliases)} FROM etl_query"
        )

    def build_text_literal(self, field: PhysicalColumn, text: str) -> str:
        """Return a literal that can be in a UNION with the column."""
        return self.build_literal(text)

    def build_limited_select(self, columns: str, from_clause: str, count: int) -> str:
        """Return `SELECT columns FROM from_clause`, with a limit in the engine's syntax."""
        query: sa.Select[Any] = sa.select(sa.literal_column("_columns_")).select_from(sa.text("_rows_"))
        head, tail = self.render(query.limit(count)).split("_rows_")
        return head.replace("_columns_", columns) + from_clause + tail

    def render(self, query: Query) -> str:
        """Return plain SQL with values quoted by the driver, because the bulk paths take no parameters."""
        if isinstance(query, str):
            return query.strip().strip(";")
        dialect, literal = self.dialect, self.build_literal

        class Compiler(dialect.statement_compiler):  # type: ignore[name-defined,misc]
            def render_literal_value(self, value: Any, type_: Any) -> str:
                convert = isinstance(type_, sa.types.TypeDecorator) and type_.bind_processor(dialect)
                return literal(convert(value) if convert else value)

        return str(Compiler(dialect, query, compile_kwargs={"literal_binds": True}))
