"""SQL Server, where SQLAlchemy's usual types would lose values."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date, datetime
from itertools import pairwise
from typing import Any, override

import sqlalchemy as sa
from sqlalchemy.dialects import mssql

from subjob.databases.base import Database
from subjob.databases.generic.ddl import GenericDdl
from subjob.databases.generic.types import CoreType
from subjob.databases.operations.alter_table import AlterOperations
from subjob.databases.sql_rules import SqlRules
from subjob.schemas.logical import Column, Type
from subjob.schemas.physical import Index, PhysicalColumn, PhysicalTable, PhysicalType

_EXACT_COLLATION = "Latin1_General_100_BIN2"  # the default ones treat `a` and `A` as equal
_TYPES: dict[PhysicalType, CoreType] = {
    PhysicalType.BINARY: mssql.VARBINARY(),
    PhysicalType.TIME: mssql.TIME(6),
    PhysicalType.TIMESTAMP: mssql.DATETIME2(6),  # DATETIME rounds to 1/300 of a second
    PhysicalType.TIMESTAMPTZ: mssql.DATETIMEOFFSET(6),
}


def _get_temporal_type(value: date) -> CoreType:
    if not isinstance(value, datetime):
        return mssql.DATE()
    return mssql.DATETIMEOFFSET() if value.tzinfo else mssql.DATETIME2()


class _TemporalParameter(sa.TypeDecorator[date]):
    """Sends a date or a timestamp as ISO 8601 text in a CAST.

    Without the CAST, the server parses the text as the column's type. DATETIME and SMALLDATETIME
    refuse more than three decimals, and may take the month for the day, depending on DATEFORMAT.
    """

    impl = sa.Unicode(40)
    cache_ok = True

    def __init__(self, cast_types: tuple[CoreType, ...]) -> None:
        super().__init__()
        self.cast_types = cast_types

    @override
    def process_bind_param(self, value: date | None, dialect: sa.Dialect) -> str | None:
        return None if value is None else value.isoformat()

    @override
    def bind_expression(self, bindparam: sa.BindParameter[Any]) -> sa.ColumnElement[Any]:
        expression: sa.ColumnElement[Any] = bindparam
        for cast_type in self.cast_types:
            expression = sa.cast(expression, cast_type)
        return expression


_TIMESTAMP_PARAMETER = _TemporalParameter((mssql.DATETIME2(),))
# DATETIME stores 1/300 s. It is read as .003, but compared with a DATETIME2 as .0033333.
_DATETIME_PARAMETER = _TemporalParameter((mssql.DATETIME2(), mssql.DATETIME()))


def _get_timestamp_parameter(field: PhysicalColumn) -> CoreType:
    return _DATETIME_PARAMETER if field.native == "DATETIME" else _TIMESTAMP_PARAMETER


def _list_outer_tokens(query: str) -> list[tuple[str, int]]:
    """The upper-case tokens outside parentheses, with the outermost parentheses, and their offsets."""
    tokens, depth = [], 0
    for match in MssqlSqlRules.iter_tokens(r"[\w@#$]+|[(),]", query):
        depth -= match[0] == ")"
        if depth == 0:
            tokens.append((match[0].upper(), match.start()))
        depth += match[0] == "("
    return tokens


def _split_query(query: str) -> tuple[str, str, str]:
    """Return the WITH clause, the main query and the OPTION clause. Only the main query can be nested."""
    tokens = _list_outer_tokens(query)
    pairs = pairwise(tokens) if tokens[0][0] == "WITH" else ()
    starts = (
        offset for (previous, _), (token, offset) in pairs if previous == ")" and token in ("SELECT", "(")
    )
    start = next(starts, 0)
    end = next((offset for token, offset in tokens if token == "OPTION"), len(query))
    return query[:start], query[start:end], query[end:]


class MssqlDdl(GenericDdl):
    column_keyword = "COLUMN "
    max_precision = 38

    @override
    def core_type(self, field: PhysicalColumn) -> CoreType:
        declared = _TYPES.get(field.kind) or super().core_type(field)
        if self.is_text(declared):
            return mssql.NVARCHAR(getattr(declared, "length", None), collation=_EXACT_COLLATION)
        return declared

    @override
    def get_bind_type(self, field: PhysicalColumn) -> CoreType:
        if field.kind is PhysicalType.TIMESTAMP:
            return _get_timestamp_parameter(field)
        return super().get_bind_type(field)

    @override
    def build_create_index(self, table: PhysicalTable, index: Index) -> str:
        """A unique index here treats NULLs as equal, so it leaves out the rows that have one."""
        nullable_columns = [name for name in index.columns if table[name].nullable] if index.unique else []
        condition = self.db.build_not_null(nullable_columns)
        return super().build_create_index(table, index) + (f" WHERE {condition}" if condition else "")

    @override
    def get_binary_key_type(self, field: PhysicalColumn) -> CoreType:
        return mssql.VARBINARY(field.size)

    @override
    def build_now_default(self, field: PhysicalColumn) -> str:
        return "SYSDATETIMEOFFSET()" if field.kind is PhysicalType.TIMESTAMPTZ else "SYSDATETIME()"


class MssqlAlterOperations(AlterOperations):
    @override
    def build_alter_column(self, table: PhysicalTable, field: PhysicalColumn) -> list[str]:
        nullability = "NULL" if field.nullable else "NOT NULL"
        column = f"{self.db.quote(field.name)} {self.build_type(field)} {nullability}"
        return [f"ALTER TABLE {self.db.quote_table(table.name)} ALTER COLUMN {column}"]


class MssqlSqlRules(SqlRules):
    quoted = r"""'[^']*'|"[^"]*"|\[(?:[^]]|]])*]"""

    @override
    def get_parameter_type(self, value: Any) -> CoreType | None:
        return _TemporalParameter((_get_temporal_type(value),)) if isinstance(value, date) else None

    @override
    def build_comparable(self, column: sa.ColumnElement[Any], field: PhysicalColumn) -> sa.ColumnElement[Any]:
        is_timestamp = field.kind is PhysicalType.TIMESTAMP
        return sa.type_coerce(column, _get_timestamp_parameter(field)) if is_timestamp else column


class Mssql(Database):
    product = "SQL Server"
    has_transactional_ddl = True
    altering_class = MssqlAlterOperations
    ddl_class = MssqlDdl
    sql_rules_class = MssqlSqlRules

    @override
    def _connect(self, **driver_options: Any) -> sa.Connection:
        if self.url.get_driver_name() == "pymssql":  # or it sends only milliseconds
            driver_options["use_datetime2"] = True
        return super()._connect(**driver_options)

    @override
    def _begin_snapshot(self, tables: Sequence[str]) -> None:
        # Its REPEATABLE READ lets new rows appear. SNAPSHOT must be switched on for the database.
        query = "SELECT snapshot_isolation_state FROM sys.databases WHERE name = DB_NAME()"
        self.snapshot_levels = ["SNAPSHOT" if self.execute(query).scalar() == 1 else "SERIALIZABLE"]
        super()._begin_snapshot(tables)

    @override
    def field_of_type(self, name: str, declared: CoreType, native: str) -> PhysicalColumn:
        field = super().field_of_type(name, declared, native)
        if isinstance(declared, mssql.MONEY | mssql.SMALLMONEY):
            return replace(field, kind=PhysicalType.DECIMAL, size=19, scale=4)
        if isinstance(declared, mssql.DATETIMEOFFSET):
            return replace(field, kind=PhysicalType.TIMESTAMPTZ)
        return field

    @override
    def _get_sqlalchemy_type(self, column: Column) -> CoreType:
        return _TIMESTAMP_PARAMETER if column.type is Type.TIMESTAMP else super()._get_sqlalchemy_type(column)

    @override
    def build_literal(self, value: Any) -> str:
        if isinstance(value, date):
            return f"CAST('{value.isoformat()}' AS {_get_temporal_type(value).compile(self.dialect)})"
        return f"0x{value.hex()}" if isinstance(value, bytes) else super().build_literal(value)

    @override
    def build_select_from_query(
        self, query: str, names: Sequence[str], columns: Callable[[list[str]], str]
    ) -> str:
        with_clause, main_query, option_clause = _split_query(query)
        words = {token for token, _ in _list_outer_tokens(main_query)}
        if "ORDER" in words and not words & {"TOP", "OFFSET"}:  # a nested ORDER BY requires one of these
            main_query += "\nOFFSET 0 ROWS"
        aliases = [f"c{index}" for index in range(len(names))]
        return (
            f"{f'{with_clause},' if with_clause else 'WITH'} etl_query ({', '.join(aliases)}) "
            f"AS ({main_query}\n) SELECT {columns(aliases)} FROM etl_query {option_clause}"
        ).rstrip()
