"""An engine's rules for the SQL that users write. The defaults follow the SQL standard."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, override

import sqlalchemy as sa

from subjob.databases.access import TableAccess
from subjob.databases.sql_scanner import QUOTED_NAME, SqlScanner
from subjob.errors import UsageError, suggest_name
from subjob.schemas.logical import Type
from subjob.schemas.physical import PhysicalColumn, PhysicalType

RowDicts = list[dict[str, Any]]


@dataclass(frozen=True)
class ProcedureResult:
    out: dict[str, Any] = field(default_factory=dict)  # its OUT and INOUT parameters
    result_sets: list[RowDicts] = field(default_factory=list)


class SqlRules(SqlScanner):
    implicit_commit_pattern = r"(?i)(?:CREATE|RECREATE|ALTER|DROP|RENAME|TRUNCATE|GRANT|REVOKE|COMMENT)\b"
    begin_pattern = r"(?i)(?:BEGIN(?:\s+(?:WORK|TRAN|TRANSACTION))?\s*$|START\s+TRANSACTION\b)"

    def __init__(self, db: TableAccess) -> None:
        self.db = db

    def is_implicit_commit(self, statement: str) -> bool:
        """Return whether the statement commits itself and whatever came before it."""
        return not self.db.has_transactional_ddl and bool(re.match(self.implicit_commit_pattern, statement))

    def begin_transaction(self, statement: str = "") -> None:
        """Start a script's transaction, with the script's own statement if it has one."""
        self.db.begin()

    def end_transaction(self, command: str) -> None:
        """`command` is COMMIT or ROLLBACK."""
        (self.db.commit if command == "COMMIT" else self.db.rollback)()

    def commit_around_ddl(self) -> None:
        """Run before and after a statement that commits implicitly, inside a script's transaction."""
        self.db.commit()
        self.db.begin()

    def adapt_parameter(self, value: Any) -> Any:
        """Convert a Python value to a type that the driver accepts."""
        return value

    def build_select_expression(
        self, field: PhysicalColumn, column: sa.ColumnElement[Any]
    ) -> sa.ColumnElement[Any]:
        """Return the expression for a select list that reads the column exactly."""
        name = self.db.quote(field.name)
        cast = self.db.cast_sql(field, name)
        return column if cast == name else sa.literal_column(cast).label(field.name)

    def get_parameter_type(self, value: Any) -> sa.types.TypeEngine[Any] | None:
        """Return the type that a user's parameter needs, or None if the driver sends `value` correctly."""
        return None

    def build_comparable(self, column: sa.ColumnElement[Any], field: PhysicalColumn) -> sa.ColumnElement[Any]:
        """Return the column's expression for a comparison or an ORDER BY."""
        return column

    def build_comparison(self, column: str, kind: Type, operator: str, value: Any) -> str:
        """Return SQL that compares a quoted column with a value by <, <=, > or >=, and can use an index."""
        return f"{column} {operator} {self.db.build_literal(value)}"

    def build_missing_test(self, column: str, field: PhysicalColumn) -> str:
        """Return SQL for whether the column is NULL, or has a value that stands for no date."""
        if field.kind is PhysicalType.TEXT:
            return f"({column} IS NULL OR {column} = '')"
        return f"{column} IS NULL"

    def needs_local_filters(self) -> bool:
        """Return whether `local_filters` must rewrite a user's condition for the context's zone."""
        return str(self.db.zone) != "UTC"

    def build_instant_comparison(
        self, column: str, field: PhysicalColumn, operator: str, instant: datetime
    ) -> str:
        """Like `build_comparison`, for a column with a time zone and an instant in UTC."""
        return f"{column} {operator} {self.db.ddl.build_value(field, str(instant.replace(tzinfo=None)))}"

    def get_quoted_name_pattern(self) -> str:
        return QUOTED_NAME

    def build_local_time(self, column: str, field: PhysicalColumn) -> str | None:
        """Return SQL for a column with a time zone as local time, or None if the engine can't convert it."""
        return None

    def localize_clock(self, sql: str, now: datetime) -> str:
        """Replace the functions that depend on the session's time zone with their values at `now`."""
        today = self.db.ddl.build_value(PhysicalColumn("today", PhysicalType.DATE), str(now.date()))
        pattern = r"(?<![\w@$.])(?:CURRENT_DATE\b(?:\s*\(\s*\))?|TODAY\s*\(\s*\))"
        return self.replace_matches(pattern, lambda _: today, sql)

    def localize_epoch_calls(self, sql: str, find_field: Callable[[str], PhysicalColumn | None]) -> str:
        """Make conversions from and to epoch seconds use the context's zone, if they use the session's.

        `find_field` returns the field of an expression that is a column with a time zone.
        """
        return sql

    def call_procedure(self, procedure: str, arguments: Sequence[Any]) -> ProcedureResult:
        raise UsageError(
            f"call_procedure does not work on {self.db.name}, which is {self.db.product}.",
            "Use the step execute instead.",
            id="procedure.unsupported",
            connection=self.db.name,
        )

    def can_commit(self, procedure: str) -> bool:
        """Return whether the procedure may commit before it ends."""
        return True

    def read_last_inserted_id(self) -> int | None:
        raise UsageError(
            f"last_inserted_id does not work on {self.db.name}, which is {self.db.product}.",
            "Find the row with select_rows, by another unique column.",
            id="inserted_id.unsupported",
            connection=self.db.name,
        )


class NativeSqlRules(SqlRules):
    """For a driver in autocommit mode, whose transactions are plain statements."""

    begin_pattern = r"(?i)(?:BEGIN(?!\s+NOT\b)|START\s+TRANSACTION)\b"
    last_id_query: str

    @override
    def begin_transaction(self, statement: str = "") -> None:
        if statement:
            self.db.execute(statement)
        else:
            self.db.begin()

    @override
    def commit_around_ddl(self) -> None:
        """The engine does it."""

    @override
    def build_select_expression(
        self, field: PhysicalColumn, column: sa.ColumnElement[Any]
    ) -> sa.ColumnElement[Any]:
        return column  # `read` casts a query's columns itself

    @override
    def build_instant_comparison(
        self, column: str, field: PhysicalColumn, operator: str, instant: datetime
    ) -> str:
        return self.build_comparison(column, Type.TIMESTAMPTZ, operator, instant)

    @override
    def read_last_inserted_id(self) -> int | None:
        return self.db.execute(self.last_id_query).scalar()


def fetch_dicts(cursor: Any) -> RowDicts:
    names = [column[0] for column in cursor.description]
    return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]


def build_unknown_procedure_error(connection: str, procedure: str, known_names: Iterable[str]) -> UsageError:
    cause, remedy = f"{connection} has no procedure {procedure}.", suggest_name(procedure, known_names)
    return UsageError(cause, remedy, id="procedure.not_found", connection=connection)


def build_argument_count_error(connection: str, procedure: str, count: int, remedy: str) -> UsageError:
    cause = f"The procedure {procedure} was given {count} argument(s)."
    return UsageError(cause, remedy, id="procedure.wrong_argument_count", connection=connection, count=count)
