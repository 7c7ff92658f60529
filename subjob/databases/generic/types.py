"""SQLAlchemy's column types as fields, and back."""

import re
from dataclasses import replace
from typing import Any, override

import sqlalchemy as sa

from subjob.schemas.physical import PhysicalColumn, PhysicalType

CoreType = sa.types.TypeEngine[Any]

_PLAIN_KINDS: dict[type[CoreType], PhysicalType] = {
    sa.Boolean: PhysicalType.BOOLEAN,
    sa.JSON: PhysicalType.JSON,
    sa.Uuid: PhysicalType.UUID,
    sa.Date: PhysicalType.DATE,
}
# Dialects call every integer type an Integer, also one of 128 bits.
_INTEGER_BITS = {"TINYINT": 16, "SMALLINT": 16, "MEDIUMINT": 32, "INT": 32, "INTEGER": 32, "BIGINT": 64}
_DIGITS_OF_128_BITS = 39
_DOUBLE_BITS = 53


def parse_type(name: str, declared: CoreType, native: str) -> PhysicalColumn:
    """The result's kind is OTHER if the type's values can't be copied exactly."""
    field = PhysicalColumn(name, PhysicalType.OTHER, native=native)
    size, type_name = getattr(declared, "length", None), re.split(r"\W", native.upper())[0]
    for type_class, kind in _PLAIN_KINDS.items():
        if isinstance(declared, type_class):
            return replace(field, kind=kind)
    if isinstance(declared, sa.Integer | sa.Float | sa.Numeric):
        return _parse_number_type(field, declared, type_name)
    if isinstance(declared, sa.DateTime | sa.Time):
        return _parse_time_type(field, declared)
    if isinstance(declared, sa.Enum):
        return replace(field, kind=PhysicalType.ENUM, labels=tuple(declared.enums))
    has_binary_name = type(declared).__name__.upper().endswith(("BINARY", "BLOB"))
    if isinstance(declared, sa.LargeBinary | sa.BINARY | sa.VARBINARY) or has_binary_name:
        return replace(field, kind=PhysicalType.BINARY, size=size)
    if isinstance(declared, sa.String):
        is_padded = isinstance(declared, sa.CHAR | sa.NCHAR)
        return replace(field, kind=PhysicalType.TEXT, size=size, fixed=is_padded)
    return field


def _parse_number_type(field: PhysicalColumn, declared: CoreType, type_name: str) -> PhysicalColumn:
    precision, scale = getattr(declared, "precision", None), getattr(declared, "scale", None) or 0
    if isinstance(declared, sa.Float):
        is_double = isinstance(declared, sa.Double) or (precision or 0) >= _DOUBLE_BITS
        return replace(field, kind=PhysicalType.FLOAT, size=64 if is_double else 32)
    is_integer = not isinstance(declared, sa.Numeric)  # Oracle's NUMBER is both
    if is_integer and type_name in _INTEGER_BITS:
        unsigned = getattr(declared, "unsigned", False)
        return replace(field, kind=PhysicalType.INTEGER, size=_INTEGER_BITS[type_name], unsigned=unsigned)
    if is_integer:
        return replace(field, kind=PhysicalType.DECIMAL, size=precision or _DIGITS_OF_128_BITS, scale=0)
    if precision and 0 <= scale <= precision and type_name != "DECFLOAT":
        return replace(field, kind=PhysicalType.DECIMAL, size=precision, scale=scale)
    return replace(field, kind=PhysicalType.DECIMAL)


def _parse_time_type(field: PhysicalColumn, declared: sa.DateTime | sa.Time) -> PhysicalColumn:
    digits = getattr(declared, "precision", None) or getattr(declared, "fsp", None) or 6
    if isinstance(declared, sa.Time):
        return field if declared.timezone else replace(field, kind=PhysicalType.TIME, scale=min(digits, 6))
    has_zone = declared.timezone or getattr(declared, "local_timezone", False)
    kind = PhysicalType.TIMESTAMPTZ if has_zone else PhysicalType.TIMESTAMP
    return replace(field, kind=kind, scale=min(digits, 6))


class NativeType(sa.types.UserDefinedType[Any]):
    cache_ok = True

    def __init__(self, sql: str) -> None:
        self.sql = sql

    @override
    def get_col_spec(self, **_: Any) -> str:
        return self.sql
