"""The physical type model: a table as an engine describes it, in enough detail for an exact copy.

Values travel between engines as text, which loses nothing. Each `PhysicalType` has one text form.
"""

import re
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, replace
from enum import StrEnum
from typing import Literal

from subjob.errors import UsageError, suggest_name
from subjob.schemas.logical import MAX_DIGITS, Column, Schema, Type
from subjob.schemas.names import match_name


class PhysicalType(StrEnum):
    INTEGER = "integer"  # -12
    DECIMAL = "decimal"  # -12.50
    FLOAT = "float"  # the shortest text of a 64-bit float; a 32-bit one is widened first
    BOOLEAN = "boolean"  # 1 or 0
    BITS = "bits"  # 0101
    TEXT = "text"
    ENUM = "enum"
    SET = "set"  # a,b
    JSON = "json"
    UUID = "uuid"
    BINARY = "binary"  # bytes, not text
    DATE = "date"  # 2026-01-31
    TIME = "time"  # 23:59:59.5
    DURATION = "duration"  # -838:59:59.5, or PostgreSQL's 1 mon 2 days 03:00:00
    TIMESTAMP = "timestamp"  # 2026-01-31 23:59:59.5
    TIMESTAMPTZ = "timestamptz"  # the same, in UTC
    OTHER = "other"  # arrays, ranges, addresses…: as their engine prints them


NUMBER_TYPES = (PhysicalType.INTEGER, PhysicalType.DECIMAL, PhysicalType.FLOAT, PhysicalType.BOOLEAN)
DATE_TYPES = (PhysicalType.DATE, PhysicalType.TIMESTAMP, PhysicalType.TIMESTAMPTZ)
TIME_TYPES = (PhysicalType.TIME, PhysicalType.DURATION, PhysicalType.TIMESTAMP, PhysicalType.TIMESTAMPTZ)
_CURRENT_TIME_CALL = re.compile(
    r"(?i)\b(now|unixepoch)\b|\b(current_|cur|local|utc_|sys|get)(utc)?(date|time)|_timestamp\("
)


@dataclass(frozen=True)
class Default:
    form: Literal["value", "now", "expression"]
    text: str = ""  # a value as text (hexadecimal if binary), or SQL of the table's own engine

    @property
    def reads_clock(self) -> bool:
        return bool(_CURRENT_TIME_CALL.search(self.text)) if self.form == "expression" else self.form == "now"


@dataclass(frozen=True)
class PhysicalColumn:
    name: str
    kind: PhysicalType
    size: int | None = None  # the most characters, bytes, bits or decimal digits; None: no limit
    scale: int | None = None  # digits after the point, also of seconds
    _: KW_ONLY
    unsigned: bool = False
    fixed: bool = False  # the engine pads values to `size`
    labels: tuple[str, ...] = ()  # of an ENUM or a SET
    nullable: bool = True
    default: Default | None = None
    on_update: str = ""  # MySQL's ON UPDATE expression
    serial: bool = False  # numbers new rows
    always_serial: bool = False  # GENERATED ALWAYS AS IDENTITY: an ordinary INSERT can't give the number
    is_row_id: bool = False  # the invisible key of a MySQL table that has none; it means nothing elsewhere
    generated: bool = False
    loose: bool = False  # holds several of SQLite's types; a first letter gives each value's type
    native: str = ""  # the type as SQL of its own engine
    collation: str = ""


@dataclass(frozen=True)
class Index:
    name: str
    columns: tuple[str, ...]  # empty if only `native` can describe it
    unique: bool = False
    descending: tuple[str, ...] = ()
    native: str = ""  # what follows the table's name in CREATE INDEX
    prefix: str = ""  # MySQL's FULLTEXT or SPATIAL
    lengths: tuple[tuple[str, int], ...] = ()  # the columns of which only the first characters are indexed


@dataclass(frozen=True)
class ForeignKey:
    name: str
    table: str
    columns: tuple[str, ...]
    parent: str
    parent_columns: tuple[str, ...]
    on_delete: str = "NO ACTION"
    on_update: str = "NO ACTION"
    deferred: bool = False
    match_full: bool = False
    delete_sets: tuple[str, ...] = ()  # the columns that ON DELETE sets, if it does not set them all


@dataclass(frozen=True)
class PhysicalTable:
    name: str  # TABLE or SCHEMA.TABLE, as in `names.py`
    fields: tuple[PhysicalColumn, ...]
    key: tuple[str, ...] = ()
    _: KW_ONLY
    product: str = ""  # the engine in whose SQL `native`, `checks` and expressions are written
    native_key: str = ""  # the primary key's columns in that engine's SQL
    indexes: tuple[Index, ...] = ()
    foreign_keys: tuple[ForeignKey, ...] = ()
    checks: tuple[str, ...] = ()
    next_serial: int | None = None
    triggers: tuple[str, ...] = ()
    transactional: bool = True
    enforces_types: bool = True
    has_null_key: bool = False  # a row has NULL in the primary key, which only SQLite allows
    often_updated: bool = False  # for a table that is yet to be created
    unsupported: tuple[str, ...] = ()  # what the table has and this description can't hold

    def __getitem__(self, name: str) -> PhysicalColumn:
        for field in self.fields:
            if field.name == name:
                return field
        if match := match_name(name, self.names):
            return self[match]
        raise UsageError(
            f"The table {self.name} has no column {name}.",
            suggest_name(name, self.names),
            id="column.not_found",
            table=self.name,
            column=name,
        )

    @property
    def names(self) -> list[str]:
        return [field.name for field in self.fields]

    @property
    def serial(self) -> PhysicalColumn | None:
        return next((field for field in self.fields if field.serial), None)

    @property
    def unique_columns(self) -> set[str]:
        """The columns that are part of the primary key or of a unique index."""
        return {*self.key, *(name for index in self.indexes if index.unique for name in index.columns)}

    @property
    def uncopied_features(self) -> list[str]:
        generated = (
            f"the expression of {field.name} (but its values are)" for field in self.fields if field.generated
        )
        return [*self.unsupported, *(f"trigger {name}" for name in self.triggers), *generated]

    def replace_fields(self, changed: Iterable[PhysicalColumn]) -> PhysicalTable:
        """Return the table with `changed` instead of its fields of the same names."""
        by_name = {field.name: field for field in changed}
        return replace(self, fields=tuple(by_name.get(field.name, field) for field in self.fields))

    def select_columns(self, names: Iterable[str]) -> PhysicalTable:
        """Return only these columns, with the keys and indexes that use only them."""
        fields = tuple(self[name] for name in dict.fromkeys(names))
        selected_names = {field.name for field in fields}
        if len(selected_names) == len(self.fields):
            return replace(self, fields=fields)
        return replace(
            self,
            fields=fields,
            key=self.key if selected_names >= set(self.key) else (),
            indexes=tuple(
                replace(index, native="")
                for index in self.indexes
                if index.columns and selected_names >= set(index.columns)
            ),
            foreign_keys=tuple(key for key in self.foreign_keys if selected_names >= set(key.columns)),
            checks=(),
            unsupported=(
                *self.unsupported,
                *(f"check {check}" for check in self.checks),
                *(f"index {index.name}" for index in self.indexes if not index.columns),
            ),
        )

    def drop_row_id(self) -> PhysicalTable:
        """Remove MySQL's invisible key: the same value identifies unrelated rows in two tables."""
        if not (row_id := next((field for field in self.fields if field.is_row_id), None)):
            return self
        return replace(
            self,
            fields=tuple(field for field in self.fields if field is not row_id),
            key=(),
            native_key="",
            next_serial=None,
            indexes=tuple(index for index in self.indexes if row_id.name not in index.columns),
        )

    @property
    def schema(self) -> Schema:
        return Schema(to_logical_column(field, key=field.name in self.key) for field in self.fields)


def to_logical_column(field: PhysicalColumn, key: bool = False) -> Column:
    """Return the column whose Arrow type holds every value of the field. It is text if no other type does."""
    column = Column(field.name, nullable=field.nullable, key=key)
    if field.loose:
        return column
    match field.kind:
        case PhysicalType.INTEGER:
            bits = (field.size or 64) + field.unsigned
            if bits > 64:
                return replace(column, type=Type.DECIMAL, precision=20)
            return replace(column, type=Type.INTEGER if bits <= 32 else Type.BIGINT)
        case PhysicalType.DECIMAL if field.size and field.size <= MAX_DIGITS:
            return replace(column, type=Type.DECIMAL, precision=field.size, scale=field.scale or 0)
        case PhysicalType.TEXT:
            return replace(column, length=field.size)
        case kind if kind.value in Type and kind is not PhysicalType.DECIMAL:  # both models have it
            return replace(column, type=Type(kind.value))
    return column


def to_physical_column(column: Column) -> PhysicalColumn:
    nullable = column.nullable and not column.key
    kind = PhysicalType.INTEGER if column.type is Type.BIGINT else PhysicalType(column.type.value)
    if kind is PhysicalType.DECIMAL:
        return PhysicalColumn(column.name, kind, column.precision, column.scale, nullable=nullable)
    size = {Type.TEXT: column.length, Type.INTEGER: 32, Type.BIGINT: 64, Type.FLOAT: 64}.get(column.type)
    return PhysicalColumn(column.name, kind, size, 6 if kind in TIME_TYPES else None, nullable=nullable)


def build_table(name: str, schema: Schema, serial: str | None = None) -> PhysicalTable:
    """`serial` names the auto-increment key, which is added if `schema` lacks it."""
    table = PhysicalTable(name, tuple(map(to_physical_column, schema)), tuple(schema.key))
    if serial is None:
        return table
    if serial not in table.names:
        table = replace(table, fields=(PhysicalColumn(serial, PhysicalType.INTEGER, 64), *table.fields))
    return replace(table.replace_fields([replace(table[serial], serial=True, nullable=False)]), key=(serial,))
