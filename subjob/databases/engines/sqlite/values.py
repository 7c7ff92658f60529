"""Python values as SQLite stores them."""

import math
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any, override

import sqlalchemy as sa

from subjob.schemas.logical import Type


def to_stored_value(value: Any) -> Any:
    if isinstance(value, datetime):
        return (value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value).isoformat(" ")
    if isinstance(value, date | time):
        return value.isoformat()
    return f"{value:f}" if isinstance(value, Decimal) else value


def pad_decimal(number: str, scale: int) -> str:
    """Pad the fraction to `scale` digits, so that equal numbers are equal as text."""
    integer_part, _, fraction = number.partition(".")
    fraction = fraction.rstrip("0").ljust(scale, "0")
    return f"{integer_part}.{fraction}" if fraction and integer_part[-1].isdigit() else integer_part


def build_literal(value: Any) -> str:
    match to_stored_value(value):
        case None:
            return "NULL"
        case int(number):
            return str(int(number))
        case float(number) if math.isfinite(number):
            return repr(number)
        case float(number):
            return {math.inf: "9e999", -math.inf: "-9e999"}.get(number, "NULL")
        case bytes(data):
            return f"X'{data.hex()}'"
        case text:
            quoted = "'" + str(text).replace("'", "''") + "'"
            return "(" + quoted.replace("\0", "' || char(0) || '") + ")" if "\0" in quoted else quoted


class StoredValueType(sa.types.TypeDecorator[Any]):
    """Makes SQLAlchemy store values as the bulk path does. By itself, it converts decimals to floats."""

    impl = sa.types.NullType
    cache_ok = True

    def __init__(self, logical_type: Type, scale: int) -> None:
        super().__init__()
        self.logical_type, self.scale = logical_type, scale

    @override
    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> Any:
        if self.logical_type is Type.DECIMAL and isinstance(value, Decimal | int):
            return pad_decimal(to_stored_value(Decimal(value)), self.scale)
        return to_stored_value(value)

    @override
    def process_result_value(self, value: Any, dialect: sa.Dialect) -> Any:
        if value is None:
            return None
        if self.logical_type is Type.DECIMAL:
            return Decimal(str(value))
        if self.logical_type is Type.TIME:
            return time.fromisoformat(value)
        timestamp = datetime.fromisoformat(value)
        is_naive_utc = self.logical_type is Type.TIMESTAMPTZ and not timestamp.tzinfo
        return timestamp.replace(tzinfo=UTC) if is_naive_utc else timestamp
