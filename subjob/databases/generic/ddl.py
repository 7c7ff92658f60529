"""DDL that SQLAlchemy Core writes for any dialect."""

from dataclasses import replace
from functools import cached_property
from typing import Any, override

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.engine.mock import MockConnection

from subjob.databases.ddl import Ddl
from subjob.databases.generic.reflection import TIMESTAMPTZ_COMMENT
from subjob.databases.generic.types import CoreType, NativeType
from subjob.databases.generic.values import normalize_values, to_driver_values
from subjob.databases.operations.alter_table import MANAGED_COMMENT, AlterOperations
from subjob.databases.operations.triggers import is_cascading
from subjob.errors import UsageError
from subjob.schemas.physical import TIME_TYPES, ForeignKey, Index, PhysicalColumn, PhysicalTable, PhysicalType

_MAX_VARCHAR_LENGTH = 2_000  # characters that every common engine allows
_MAX_KEY_CHARACTERS = 450  # in all the text columns of one index
_DECIMAL_LIMITS = (65, 38, 31, 18)
_PLAIN_TYPES: dict[PhysicalType, CoreType] = {
    PhysicalType.FLOAT: sa.DOUBLE_PRECISION(),
    PhysicalType.BOOLEAN: sa.Boolean(),
    PhysicalType.DATE: sa.Date(),
    PhysicalType.TIME: sa.Time(),
    PhysicalType.TIMESTAMP: sa.DateTime(),
    PhysicalType.TIMESTAMPTZ: sa.DateTime(timezone=True),
}
_NOT_STRINGS = (PhysicalType.INTEGER, PhysicalType.DECIMAL, PhysicalType.UUID, *_PLAIN_TYPES)


class GenericDdl(Ddl):
    column_keyword = ""  # the standard makes it optional, and Firebird rejects it
    add_column_keywords = "ADD"

    @cached_property
    @override
    def name_limit(self) -> str:  # type: ignore[override]
        return f"at most {self.db.dialect.max_identifier_length} bytes"

    @override
    def is_valid_name(self, name: str) -> bool:
        return 0 < len(name.encode()) <= self.db.dialect.max_identifier_length

    @override
    def fold_table_name(self, name: str) -> str:
        return name.lower()

    # Types

    @cached_property
    def max_precision(self) -> int:
        for digits in _DECIMAL_LIMITS:
            if self.db.try_execute(sa.select(sa.cast(sa.literal_column("0"), sa.Numeric(digits, 0)))):
                return digits
        return _DECIMAL_LIMITS[-1]

    @cached_property
    def has_time_zones(self) -> bool:
        naive_type = self.build_type(PhysicalColumn("", PhysicalType.TIMESTAMP))
        return self.build_type(PhysicalColumn("", PhysicalType.TIMESTAMPTZ)) != naive_type

    def core_type(self, field: PhysicalColumn) -> CoreType:
        """The type of a new column. An engine overrides this where SQLAlchemy's choice would lose values."""
        match field.kind:
            case PhysicalType.INTEGER if (bits := (field.size or 64) + field.unsigned) <= 64:
                return sa.SmallInteger() if bits <= 16 else sa.Integer() if bits <= 32 else sa.BigInteger()
            case PhysicalType.INTEGER:
                return sa.Numeric(min(20, self.max_precision), 0)
            case PhysicalType.DECIMAL if field.size and field.size <= self.max_precision:
                return sa.Numeric(field.size, field.scale or 0)
            case PhysicalType.DECIMAL:
                digits = self.max_precision
                return sa.Numeric(digits, min(field.scale or 0, digits // 2) if field.size else digits // 3)
            case PhysicalType.UUID:
                return sa.Uuid() if self.db.dialect.supports_native_uuid else sa.String(36)
            case PhysicalType.BINARY:
                return sa.LargeBinary()
            case kind if kind in _PLAIN_TYPES:
                return _PLAIN_TYPES[kind]
        fits_varchar = field.size and field.size <= _MAX_VARCHAR_LENGTH
        return sa.Unicode(field.size) if fits_varchar else sa.UnicodeText()

    def get_bind_type(self, field: PhysicalColumn) -> CoreType:
        """The type of a column's parameters. Text has none, so that it is also valid as an enum or JSON."""
        is_typed = field.kind in (PhysicalType.FLOAT, PhysicalType.BOOLEAN, PhysicalType.DATE, *TIME_TYPES)
        return self.core_type(field) if is_typed else sa.types.NullType()

    @staticmethod
    def is_text(declared: CoreType) -> bool:
        return isinstance(declared, sa.Unicode | sa.UnicodeText)

    @override
    def build_type(self, field: PhysicalColumn) -> str:
        return self.db.dialect.type_compiler_instance.process(self.core_type(field))

    @override
    def build_now_default(self, field: PhysicalColumn) -> str:
        return self.db.render(getattr(sa.func, super().build_now_default(field).lower())())

    @override
    def build_value(self, field: PhysicalColumn, text: str) -> str:
        if field.kind is PhysicalType.BINARY:
            return super().build_value(field, text)
        [value] = to_driver_values(field, normalize_values(field, pa.array([text])), self.has_time_zones)
        return self.db.build_literal(value)

    @override
    def can_auto_increment(self, table: PhysicalTable, field: PhysicalColumn) -> bool:
        return False  # no statement moves the counter past the copied rows on every engine

    @override
    def adapt_table(self, table: PhysicalTable) -> PhysicalTable:
        table = _limit_key_lengths(table)
        # Oracle rejects a second index on the primary key's columns.
        candidates = [index for index in table.indexes if index.columns != table.key]
        unsupported_indexes = [
            index
            for index in candidates
            if not index.unique and any(_is_unindexable(table[name]) for name in index.columns)
        ]
        keys = [key for key in table.foreign_keys if self.supports_foreign_key(key)]
        narrowed = (
            f"the full range of {field.name} (it is {self.build_type(field)})"
            for field in table.fields
            if field.kind is PhysicalType.DECIMAL
            and not field.native
            and not 0 < (field.size or 0) <= self.max_precision
        )
        return replace(
            table,
            indexes=tuple(index for index in candidates if index not in unsupported_indexes),
            foreign_keys=tuple(keys),
            unsupported=(
                *table.unsupported,
                *narrowed,
                *(f"index {index.name}" for index in unsupported_indexes),
                *(f"foreign key {key.name}" for key in table.foreign_keys if key not in keys),
            ),
        )

    def supports_foreign_key(self, key: ForeignKey) -> bool:
        return not key.deferred

    # Statements

    @override
    def build_create_statements(self, table: PhysicalTable) -> list[str]:
        self.check_names(table)
        table = _limit_key_lengths(table)
        parts: list[Any] = [self._build_core_column(field, table) for field in table.fields]
        parts.append(sa.PrimaryKeyConstraint(*(table[name].name for name in table.key)))
        parts += (sa.CheckConstraint(_to_text_clause(check)) for check in table.checks)
        parts += (sa.UniqueConstraint(*index.columns) for index in table.indexes if self.is_constraint(index))
        statements: list[str] = []

        def record_statement(statement: Any, *_: Any) -> None:
            statements.append(str(statement.compile(dialect=self.db.dialect)).strip())

        recorder: Any = MockConnection(self.db.dialect, record_statement)
        self.db.build_core_table(table.name, *parts, comment=MANAGED_COMMENT).create(recorder)
        return statements

    def is_constraint(self, index: Index) -> bool:
        """Whether the index is part of CREATE TABLE, instead of being built after the rows."""
        return False

    @override
    def build_post_load_statements(self, table: PhysicalTable) -> list[str]:
        indexes = (index for index in table.indexes if not self.is_constraint(index))
        return [self.build_create_index(table, index) for index in indexes]

    @override
    def build_post_add_column(self, table: str, field: PhysicalColumn) -> list[str]:
        column = self._build_core_column(field, PhysicalTable(table, (field,)))
        self.db.build_core_table(table, column)
        if not column.comment or self.db.dialect.inline_comments:
            return []
        return [str(sa.schema.SetColumnComment(column).compile(dialect=self.db.dialect))]

    @override
    def build_column(self, field: PhysicalColumn, table: PhysicalTable) -> str:
        column = self._build_core_column(field, table)
        self.db.build_core_table(table.name, column)
        return str(sa.schema.CreateColumn(column).compile(dialect=self.db.dialect))

    def _build_core_column(self, field: PhysicalColumn, table: PhysicalTable) -> sa.Column[Any]:
        is_emulated = field.kind is PhysicalType.TIMESTAMPTZ and not self.has_time_zones
        if is_emulated and not self.db.dialect.supports_comments:
            raise UsageError(
                f"Table {table.name}, column {field.name}: {self.db.product} has no type for timestamptz.",
                "Leave that column out, or convert it in a view.",
                id="column.unsupported_type",
                connection=self.db.name,
                table=table.name,
                column=field.name,
            )
        declared = NativeType(field.native) if field.native and not field.serial else self.core_type(field)
        if isinstance(declared, sa.LargeBinary) and any(field.name in key for key in _list_keys(table)):
            declared = self.get_binary_key_type(field)
        identity = [sa.Identity()] if field.serial and self.db.dialect.supports_identity_columns else []
        default = _to_text_clause(self.build_default(field)) if field.default and not field.serial else None
        return sa.Column(
            field.name,
            declared,
            *identity,
            nullable=field.nullable and field.name not in table.key,
            autoincrement=field.serial,
            server_default=default,
            comment=TIMESTAMPTZ_COMMENT if is_emulated else None,
            quote=self.db.core_quoting,
        )

    def get_binary_key_type(self, field: PhysicalColumn) -> CoreType:
        """Most engines can't index a BLOB."""
        is_blob = "BLOB" in self.build_type(field).upper()
        return sa.VARBINARY(field.size) if is_blob else sa.LargeBinary()

    @override
    def build_default(self, field: PhysicalColumn) -> str:
        assert field.default
        return field.default.text if field.default.form == "expression" else super().build_default(field)

    @override
    def build_index_columns(self, table: PhysicalTable, index: Index) -> str:
        return self.db.quote_all(index.columns)  # not every engine has DESC, which only affects speed

    @override
    def build_foreign_key_actions(self, key: ForeignKey) -> str:
        # Restricting is the default everywhere, and some engines have no keyword for it.
        actions = {"DELETE": key.on_delete, "UPDATE": key.on_update}
        return " ".join(f"ON {event} {action}" for event, action in actions.items() if is_cascading(action))


def _to_text_clause(sql: str) -> sa.TextClause:
    return sa.text(sql.replace(":", r"\:"))


def _is_unindexable(field: PhysicalColumn) -> bool:
    if field.native or field.kind in _NOT_STRINGS:
        return False
    return field.kind is PhysicalType.BINARY or not 0 < (field.size or 0) <= _MAX_VARCHAR_LENGTH


def _list_keys(table: PhysicalTable) -> list[tuple[str, ...]]:
    unique = (index.columns for index in table.indexes if index.unique)
    return [table.key, *unique, *(key.columns for key in table.foreign_keys)]


def _limit_key_lengths(table: PhysicalTable) -> PhysicalTable:
    """Few engines can index text of any length. A value that is longer than its new column is rejected."""
    for key in _list_keys(table):
        strings = [table[name] for name in key if table[name].kind not in _NOT_STRINGS]
        max_size = min(255, _MAX_KEY_CHARACTERS // max(len(strings), 1))
        table = table.replace_fields(
            replace(field, size=max_size)
            for field in strings
            if not field.native and not 0 < (field.size or 0) <= _MAX_VARCHAR_LENGTH
        )
    return table


class GenericAlterOperations(AlterOperations):
    """If the engine rejects a widening, the load continues with the old columns."""

    type_keyword = "TYPE"  # more engines accept this than the standard's words

    @override
    def build_retype_null_column(self, table: PhysicalTable, field: PhysicalColumn) -> list[str]:
        """Most engines can't convert a large text type in place."""
        ddl = self.db.ddl
        return [
            ddl.build_drop_column(table.name, field.name),
            ddl.build_add_column(table.name, field),
            *ddl.build_post_add_column(table.name, field),
        ]
