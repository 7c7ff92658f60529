"""Oracle, where SQLAlchemy's usual types would lose values."""

from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, override

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from sqlalchemy.dialects import oracle

from subjob.databases.base import Database
from subjob.databases.generic.ddl import GenericDdl
from subjob.databases.generic.types import CoreType, NativeType
from subjob.databases.operations.alter_table import AlterOperations
from subjob.databases.operations.triggers import is_cascading
from subjob.databases.sql_rules import SqlRules
from subjob.schemas.physical import ForeignKey, PhysicalColumn, PhysicalTable, PhysicalType
from subjob.schemas.widening import get_type_signature

_MAX_VARCHAR_LENGTH = 1_000  # characters that always fit its 4,000 bytes
_TYPES: dict[PhysicalType, CoreType] = {
    PhysicalType.FLOAT: oracle.BINARY_DOUBLE(),  # DOUBLE PRECISION is a decimal number here
    PhysicalType.TIME: oracle.VARCHAR2(15),  # it has no type for a time of day
    PhysicalType.TIMESTAMP: oracle.TIMESTAMP(),  # DATE has no fractions of a second
    PhysicalType.TIMESTAMPTZ: oracle.TIMESTAMP(timezone=True),
}
# The driver sends a timestamp without its zone, and reads are checked against the server's text.
SESSION_SETTINGS = (
    "ALTER SESSION SET TIME_ZONE = '+00:00' NLS_NUMERIC_CHARACTERS = '.,' "
    "NLS_TIMESTAMP_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF9' "
    "NLS_TIMESTAMP_TZ_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF9 TZH:TZM'"
)


def _is_national(field: PhysicalColumn) -> bool:
    return field.native.startswith(("NCHAR", "NVARCHAR2", "NCLOB"))


def _get_padded_type(field: PhysicalColumn) -> CoreType | None:
    """The parameter type for a CHAR or NCHAR column, whose padded values don't equal a VARCHAR2."""
    if field.kind is PhysicalType.TEXT and field.fixed:
        return sa.NCHAR() if _is_national(field) else sa.CHAR()
    return None


def _fetch_numbers_exactly(connection: Any, number_type: object) -> None:
    """Fetch FLOAT and NUMBER(p,-s) as `Decimal`. SQLAlchemy's output type handler makes them floats."""
    default_handler = connection.outputtypehandler

    def handle_type(cursor: Any, name: str, db_type: object, size: int, precision: int, scale: int) -> Any:
        if db_type == number_type and precision and scale < 0:  # the scale of a FLOAT is -127
            return cursor.var(Decimal, arraysize=cursor.arraysize)
        return default_handler(cursor, name, db_type, size, precision, scale)

    connection.outputtypehandler = handle_type


class OracleDdl(GenericDdl):
    column_keyword = "COLUMN "
    max_precision = 38

    @override
    def core_type(self, field: PhysicalColumn) -> CoreType:
        declared = _TYPES.get(field.kind) or super().core_type(field)
        if self.is_text(declared):
            fits_varchar = field.size and field.size <= _MAX_VARCHAR_LENGTH
            return oracle.VARCHAR2(field.size) if fits_varchar else oracle.CLOB()
        return declared

    @override
    def get_bind_type(self, field: PhysicalColumn) -> CoreType:
        return _get_padded_type(field) or super().get_bind_type(field)

    @override
    def get_binary_key_type(self, field: PhysicalColumn) -> CoreType:
        return NativeType(f"RAW({field.size})")

    @override
    def build_now_default(self, field: PhysicalColumn) -> str:
        defaults = {
            PhysicalType.DATE: "TRUNC(CURRENT_DATE)",
            PhysicalType.TIME: "TO_CHAR(CURRENT_DATE, 'HH24:MI:SS')",
        }
        return defaults.get(field.kind, "CURRENT_TIMESTAMP")

    @override
    def build_value(self, field: PhysicalColumn, text: str) -> str:
        if field.kind is PhysicalType.TIME:
            return self.db.build_literal(text)
        return super().build_value(field, text)

    @override
    def supports_foreign_key(self, key: ForeignKey) -> bool:
        has_actions = not is_cascading(key.on_update) and key.on_delete != "SET DEFAULT"
        return has_actions and super().supports_foreign_key(key)


class OracleAlterOperations(AlterOperations):
    @override
    def build_alter_column(self, table: PhysicalTable, field: PhysicalColumn) -> list[str]:
        old, changes = table[field.name], []
        if get_type_signature(field) != get_type_signature(old):
            changes.append(self.build_type(field))
        if field.nullable != old.nullable:  # Oracle rejects setting the current nullability
            changes.append("NULL" if field.nullable else "NOT NULL")
        column = " ".join([self.db.quote(field.name), *changes])
        return [f"ALTER TABLE {self.db.quote_table(table.name)} MODIFY ({column})"] if changes else []


class OracleSqlRules(SqlRules):
    @override
    def build_comparable(self, column: sa.ColumnElement[Any], field: PhysicalColumn) -> sa.ColumnElement[Any]:
        return sa.type_coerce(column, padded_type) if (padded_type := _get_padded_type(field)) else column


class Oracle(Database):
    product = "Oracle"
    altering_class = OracleAlterOperations
    ddl_class = OracleDdl
    sql_rules_class = OracleSqlRules

    @override
    def _set_up(self) -> None:
        _fetch_numbers_exactly(self.driver, self.connection.dialect.loaded_dbapi.DB_TYPE_NUMBER)
        self.connection.exec_driver_sql(SESSION_SETTINGS)
        self.connection.commit()

    @override
    def field_of_type(self, name: str, declared: CoreType, native: str) -> PhysicalColumn:
        field = super().field_of_type(name, declared, native)
        if field.kind is PhysicalType.INTEGER:  # INTEGER is another name for NUMBER(38)
            return replace(field, kind=PhysicalType.DECIMAL, size=38, scale=0)
        if isinstance(declared, oracle.BINARY_DOUBLE | oracle.BINARY_FLOAT):
            return replace(field, size=64)  # the driver reads both as they are stored
        if field.kind is PhysicalType.FLOAT:
            return replace(field, kind=PhysicalType.DECIMAL, size=None)
        if isinstance(declared, oracle.RAW):
            return replace(field, kind=PhysicalType.BINARY, size=declared.length)
        return replace(field, scale=0) if isinstance(declared, oracle.DATE) else field

    @override
    def cast_sql(self, field: PhysicalColumn, column: str) -> str:
        if field.kind is PhysicalType.TIMESTAMPTZ:  # the driver would drop the zone
            return f"SYS_EXTRACT_UTC({column})"
        if field.kind is PhysicalType.JSON:
            return f"JSON_SERIALIZE({column} RETURNING CLOB)"
        return super().cast_sql(field, column)

    @override
    def build_literal(self, value: Any) -> str:
        if isinstance(value, datetime) and value.tzinfo:  # the session's time zone is UTC
            value = value.astimezone(UTC).replace(tzinfo=None)
        return f"HEXTORAW('{value.hex()}')" if isinstance(value, bytes) else super().build_literal(value)

    @override
    def build_text_literal(self, field: PhysicalColumn, text: str) -> str:
        """A UNION of the national and the database character set fails with ORA-12704."""
        return f"N{self.build_literal(text)}" if _is_national(field) else self.build_literal(text)

    @override
    def unstorable(self, values: pa.Array) -> tuple[pa.Array, str] | None:
        if values.type in (pa.string(), pa.binary()):
            return pc.equal(pc.binary_length(values), 0), "is empty, which Oracle would store as NULL"
        return None
