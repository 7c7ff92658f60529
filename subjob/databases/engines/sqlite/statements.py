"""SQLite's rules for the SQL that users write."""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal, InvalidOperation
from typing import Any, override

import sqlalchemy as sa

from subjob.databases.engines.sqlite.values import to_stored_value
from subjob.databases.sql_rules import NativeSqlRules, ProcedureResult
from subjob.errors import UsageError
from subjob.schemas import Type
from subjob.schemas.physical import PhysicalColumn, to_logical_column


class SqliteSqlRules(NativeSqlRules):
    quoted = r"""'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]"""
    last_id_query = "SELECT last_insert_rowid()"

    @override
    def adapt_parameter(self, value: Any) -> Any:
        return to_stored_value(value)

    @override
    def build_comparable(self, column: sa.ColumnElement[Any], field: PhysicalColumn) -> sa.ColumnElement[Any]:
        """Decimals are stored as text, in which 9 comes after 10."""
        if to_logical_column(field).type is not Type.DECIMAL:
            return column
        self.db.driver.create_collation("etl_decimal", _compare_decimals)
        return sa.type_coerce(sa.type_coerce(column, sa.String()).collate("etl_decimal"), column.type)

    @override
    def build_comparison(self, column: str, kind: Type, operator: str, value: Any) -> str:
        """A timestamp's text may have a T or an offset, so only its day can be compared as text."""
        if kind is Type.DECIMAL:
            return f"CAST({column} AS REAL) {operator} {value}"
        if kind not in (Type.TIMESTAMP, Type.TIMESTAMPTZ):
            return super().build_comparison(column, kind, operator, value)
        timestamp, margin = self.db.build_literal(value), "-2 days" if operator[0] == ">" else "+2 days"
        return (
            f"({column} {operator} date({timestamp}, '{margin}') "
            f"AND julianday({column}) {operator} julianday({timestamp}))"
        )

    @override
    def localize_clock(self, sql: str, now: datetime) -> str:
        """The date of 'now' is that of UTC, unless the call has the modifier 'localtime'."""
        date_call = r"\b(?:DATE\s*\(|STRFTIME\s*\(\s*'(?:%[Ymdjw]|[-/])+'\s*,|\w+\s*\((?=[^()]*'start of))"
        pattern = rf"(?P<call>{date_call})\s*'now'(?![^()]*'localtime')"
        sql = self.replace_matches(pattern, lambda token: f"{token['call']}'{now}'", sql)
        return super().localize_clock(sql, now)

    @override
    def call_procedure(self, procedure: str, arguments: Sequence[Any]) -> ProcedureResult:
        raise UsageError(
            f"{self.db.name} is SQLite, which has no stored procedures.",
            "Use the step execute instead.",
            id="procedure.unsupported",
            connection=self.db.name,
        )


def _compare_decimals(left: str, right: str) -> int:
    try:
        return int(Decimal(left).compare(Decimal(right)))
    except InvalidOperation, ValueError:  # SQLite accepts any text in any column
        return (left > right) - (left < right)
