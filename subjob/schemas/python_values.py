"""Python values as Arrow columns, and back. No value is changed on the way."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from subjob.schemas.logical import MAX_DIGITS, Column, Type, build_decimal_type
from subjob.schemas.physical import to_physical_column
from subjob.schemas.text import (
    ValueConversionError,
    cast_values,
    count_max_digits,
    format_as_text,
    get_source_type,
    has_any_character,
    parse_text,
    raise_if_any,
)
from subjob.schemas.validation import validate_values

_NONE = type(None)
_PLAIN_TYPES = {
    _NONE: pa.null(),
    str: pa.string(),
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    bytes: pa.binary(),
    date: pa.date32(),
}
_KNOWN_TYPES = {*_PLAIN_TYPES, Decimal, datetime, time}
_UTC_TIMESTAMP = pa.timestamp("us", "UTC")
_MIN_DATE, _MAX_DATE_EXCLUSIVE = np.datetime64("0001-01-01"), np.datetime64("10000-01-01")


def to_python(values: pa.Array) -> list[Any]:
    """Like `to_pylist`, which is many times slower for decimals and dates."""
    kind = values.type
    if pa.types.is_decimal(kind):
        return _map_non_null(Decimal, values.cast(pa.string()).to_pylist(), values.null_count)
    if kind in (pa.date32(), pa.timestamp("us"), _UTC_TIMESTAMP):
        datetimes = values.to_numpy(zero_copy_only=False)
        if (outside := (datetimes < _MIN_DATE) | (datetimes >= _MAX_DATE_EXCLUSIVE)).any():
            raise ValueConversionError("the value is outside the years 1 to 9999", row=int(outside.argmax()))
        timestamps: list[Any] = datetimes.tolist()
        if kind == _UTC_TIMESTAMP:
            return _map_non_null(lambda naive: naive.replace(tzinfo=UTC), timestamps, values.null_count)
        return timestamps
    plain: list[Any] = values.to_pylist()
    return plain


def _map_non_null(convert: Callable[[Any], Any], values: Sequence[Any], has_nulls: int) -> list[Any]:
    if has_nulls:
        return [None if value is None else convert(value) for value in values]
    return list(map(convert, values))


def to_arrow(values: Sequence[Any]) -> pa.Array:
    """Return the values, in a type that holds them all exactly. Arrow's own choice may drop a time or a zone.

    Raises `ValueConversionError` if there is no such type.
    """
    return _to_arrow(values, set(map(type, values)))


def _to_arrow(values: Sequence[Any], types: set[type]) -> pa.Array:
    if not types <= _KNOWN_TYPES:
        values = list(map(_convert_to_builtin, values))
        types = set(map(type, values))
    has_nulls = _NONE in types
    types = types - {_NONE} or {_NONE}
    if types in ({Decimal}, {Decimal, int}):
        return _convert_decimals(values, has_nulls)
    if types == {float, int} and all(abs(item) <= 2**53 for item in values if type(item) is int):
        types = {float}
    if len(types) > 1:
        raise ValueConversionError(
            f"the values are of the types {' and '.join(sorted(item.__name__ for item in types))}"
        )
    [kind] = types
    if kind in (datetime, time):
        return _convert_times(values, kind)
    try:
        return pa.array(values, _PLAIN_TYPES[kind])
    except OverflowError:
        return _convert_decimals(values, has_nulls)
    except UnicodeEncodeError:
        raise ValueConversionError("the value is not valid Unicode text") from None


def _convert_to_builtin(value: Any) -> Any:
    """Return a value of a subclass or of NumPy, such as an enum's member, as Python's own type."""
    if isinstance(value, np.generic) and not isinstance(value, np.datetime64 | np.timedelta64):
        value = value.item()
    if type(value) in _KNOWN_TYPES:
        return value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if isinstance(value, datetime) and not getattr(value, "nanosecond", 0):  # pandas' Timestamp
        return datetime.combine(value.date(), value.timetz())
    raise ValueConversionError(f"no column type holds a {type(value).__name__}")


def _convert_times(values: Sequence[Any], kind: type) -> pa.Array:
    has_zone = {value.tzinfo is not None for value in values if value is not None}
    if has_zone == {False}:
        return pa.array(values, pa.timestamp("us") if kind is datetime else pa.time64("us"))
    if has_zone == {True} and kind is datetime:
        return pa.array(values, _UTC_TIMESTAMP)
    raise ValueConversionError(
        "only some values have a time zone" if kind is datetime else "a time of day has a time zone"
    )


def _format_decimals(values: Sequence[Any], has_nulls: bool) -> pa.Array:
    """Decimals go through text. Arrow is slow to find a type for the objects, and turns a tiny one into 0."""
    text = pa.array(_map_non_null(str, values, has_nulls), pa.string())
    if has_any_character(text, "EIN"):
        text = pa.array(_map_non_null(_format_without_exponent, values, has_nulls), pa.string())
    return text


def _convert_decimals(values: Sequence[Any], has_nulls: bool) -> pa.Array:
    text = _format_decimals(values, has_nulls)
    integer_digits, scale = count_max_digits(text)
    if integer_digits + scale > MAX_DIGITS:
        raise ValueConversionError(f"the value has over {MAX_DIGITS} digits, as the result of a division may")
    return parse_text(text, build_decimal_type(integer_digits + scale, scale), "")


def _format_without_exponent(value: Decimal | int) -> str:
    if not (number := Decimal(value)).is_finite() or abs(number.adjusted()) > MAX_DIGITS:
        raise ValueConversionError(f"the value is not a number of up to {MAX_DIGITS} digits")
    return f"{number:f}"


def build_column(name: str, kind: pa.DataType) -> Column:
    """Return the column for a result of `to_arrow`. A decimal gets spare precision for later values."""
    column = Column.from_arrow(name, kind)
    if column.type is not Type.DECIMAL:
        return column
    precision = next(precision for precision in (18, 38, MAX_DIGITS) if precision >= column.precision)
    return replace(column, precision=precision)


def find_common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    """Return the type for two results of `to_arrow`, or raise `ValueConversionError`."""
    if first == second or second == pa.null():
        return first
    if first == pa.null():
        return second
    if {first, second} == {pa.int64(), pa.float64()}:
        return pa.float64()
    decimals = [pa.decimal128(19) if kind == pa.int64() else kind for kind in (first, second)]
    if all(map(pa.types.is_decimal, decimals)):
        scale = max(kind.scale for kind in decimals)
        digits = max(kind.precision - kind.scale for kind in decimals) + scale
        return build_decimal_type(min(digits, MAX_DIGITS), scale)
    first_type, second_type = (Column.from_arrow("", kind).type for kind in (first, second))
    raise ValueConversionError(
        f"the value is of type {second_type}, but earlier rows have the type {first_type}"
    )


def to_column(values: Sequence[Any], column: Column) -> pa.Array:
    """Return the values in the column's type. Raise `ValueConversionError` if one would change."""
    types = set(map(type, values))
    if column.type is Type.DECIMAL and types <= {Decimal, _NONE}:
        with suppress(ValueConversionError):  # the general way below gives a better reason
            text = _format_decimals(values, _NONE in types)
            return _cast_exactly(parse_text(text, column.arrow_type, ""), column)
    if column.type is Type.TEXT and not types <= {str, _NONE}:
        # One by one, or 1.5 beside 2.25 would become "1.50".
        values, types = _map_non_null(_convert_to_text, values, True), {str, _NONE}
    return _cast_exactly(_to_arrow(values, types), column)


def _convert_to_text(value: Any) -> str:
    value = _convert_to_builtin(value)
    if isinstance(value, bytes):
        raise ValueConversionError("the value is binary, and the column holds text")
    return _format_without_exponent(value) if isinstance(value, Decimal) else format_as_text(value)


def _cast_exactly(values: pa.Array, column: Column) -> pa.Array:
    field, target_type = to_physical_column(column), column.arrow_type
    if values.null_count and not field.nullable:
        raise_if_any(values.is_null(), "the value is empty")
    if values.type == pa.null():
        return values.cast(target_type)
    if values.type == target_type and not (column.type is Type.TEXT and column.length):
        return values
    if pa.types.is_integer(values.type) and pa.types.is_integer(target_type):
        return cast_values(values, target_type, f"the value is too large for the type {column.type}")
    has_zone = bool(getattr(values.type, "tz", None))
    if has_zone != (column.type is Type.TIMESTAMPTZ):
        raise ValueConversionError(f"the value has {'a' if has_zone else 'no'} time zone")
    text = validate_values(field, values, get_source_type(pa.field("", values.type)))
    return parse_text(text, target_type, column.name)
