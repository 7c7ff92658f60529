"""A driver's Python values as text, and text as the values to give a driver."""

import math
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from subjob.schemas.physical import DATE_TYPES, PhysicalColumn, PhysicalType
from subjob.schemas.text import NOT_UNICODE, ValueConversionError, cast_values, parse_text, raise_if_any

_MICROSECOND = timedelta(microseconds=1)
_ARROW_TYPES = {
    PhysicalType.FLOAT: pa.float64(),
    PhysicalType.BOOLEAN: pa.bool_(),
    PhysicalType.DATE: pa.date32(),
    PhysicalType.TIME: pa.time64("us"),
    PhysicalType.TIMESTAMP: pa.timestamp("us"),
    PhysicalType.TIMESTAMPTZ: pa.timestamp("us"),
}
# What a driver may return for a column. Anything else has been converted, and may have lost something.
_EXACT_TYPES: dict[PhysicalType, tuple[type, ...]] = {
    PhysicalType.INTEGER: (int, Decimal),
    PhysicalType.DECIMAL: (int, Decimal),
    PhysicalType.FLOAT: (int, Decimal, float),
    PhysicalType.BOOLEAN: (int,),
    PhysicalType.BINARY: (bytes, bytearray, memoryview),
    PhysicalType.UUID: (UUID, str),
    PhysicalType.DATE: (date,),
    PhysicalType.TIME: (time, timedelta),
    PhysicalType.TIMESTAMP: (datetime,),
    PhysicalType.TIMESTAMPTZ: (datetime,),
}


def check_supported_type(field: PhysicalColumn) -> None:
    if field.kind is PhysicalType.OTHER:
        raise ValueConversionError(f"the type {field.native} can't be copied exactly", column=field.name)


def to_text_array(field: PhysicalColumn, values: Sequence[Any], is_declared: bool) -> pa.Array:
    """`is_declared` says that the field is the column's own, and not just what a reader asks for."""
    types = set(map(type, values)) - {type(None)}
    for value_type in types:
        is_exact = not is_declared or issubclass(value_type, _EXACT_TYPES.get(field.kind, (str,)))
        if not (is_exact and issubclass(value_type, tuple(_FORMATTERS))):
            row = next(row for row, value in enumerate(values) if type(value) is value_type)
            reason = f"the driver returns the value as a {value_type.__name__}, which may not hold it exactly"
            raise ValueConversionError(reason, row, field.name)
    if types <= {str}:
        try:
            text = pa.array(values, pa.string())
        except UnicodeError:
            raise ValueConversionError(NOT_UNICODE, column=field.name) from None
        return pc.utf8_rtrim(text, " ") if field.fixed else text.cast(_get_text_type(field))
    formatters = {type_class: _get_formatter(type_class, field) for type_class in types}
    texts = [None if value is None else formatters[type(value)](value) for value in values]
    text = cast_values(pa.array(texts, pa.binary()), _get_text_type(field), NOT_UNICODE, field.name)
    if is_declared and field.kind is PhysicalType.TIME:
        is_invalid = pc.invert(pc.match_substring_regex(text, r"^([01]\d|2[0-3]):[\d:.]+$"))
        raise_if_any(is_invalid, "the value is not a time of day", field.name)
    return text


def _get_text_type(field: PhysicalColumn) -> pa.DataType:
    return pa.binary() if field.kind is PhysicalType.BINARY else pa.string()


def _get_formatter(python_type: type, field: PhysicalColumn) -> Callable[[Any], str | bytes]:
    if field.kind is PhysicalType.DECIMAL and field.scale and python_type in (int, Decimal):
        return lambda number: _format_decimal(Decimal(number), field.scale or 0)
    if field.kind is PhysicalType.DATE and python_type is datetime:  # Oracle's dates have a time of day
        return lambda timestamp: _format_timestamp(timestamp).removesuffix(" 00:00:00")
    return next(formatter for base, formatter in _FORMATTERS.items() if issubclass(python_type, base))


def _format_decimal(number: Decimal, scale: int) -> str:
    integer_part, _, fraction = f"{number:f}".partition(".")
    return f"{integer_part}.{fraction.ljust(scale, '0')}" if number.is_finite() else integer_part


def _format_float(number: float) -> str:
    return repr(number) if math.isfinite(number) else str(Decimal(number))


def _format_timestamp(timestamp: datetime) -> str:
    naive = timestamp.astimezone(UTC).replace(tzinfo=None) if timestamp.tzinfo else timestamp
    return _strip_fraction_zeros(naive.isoformat(" "))


def _format_duration(duration: timedelta) -> str:
    seconds, fraction = divmod(abs(duration) // _MICROSECOND, 10**6)
    text = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{fraction:06}"
    return ("-" if duration < timedelta() else "") + _strip_fraction_zeros(text)


def _strip_fraction_zeros(text: str) -> str:
    return text.rstrip("0").rstrip(".") if "." in text else text


_FORMATTERS: dict[type, Callable[[Any], str | bytes]] = {
    int: lambda number: str(int(number)),
    float: _format_float,
    Decimal: lambda number: f"{number:f}",
    datetime: _format_timestamp,
    date: date.isoformat,
    time: lambda value: value.isoformat() if value.tzinfo else _strip_fraction_zeros(value.isoformat()),
    timedelta: _format_duration,
    str: str,
    UUID: str,
    bytes: bytes,
    bytearray: bytes,
    memoryview: bytes,
}


def normalize_values(field: PhysicalColumn, text: pa.Array) -> pa.Array:
    if field.kind in (PhysicalType.INTEGER, PhysicalType.DECIMAL):
        text = pc.replace_substring_regex(text, r"^(-?)0*(\d+)(?:(\.\d*[1-9])0*|\.0*)?$", r"\1\2\3")
        return pc.if_else(pc.equal(text, "-0"), "0", text)
    if field.kind is PhysicalType.UUID:
        return pc.ascii_lower(text)
    if field.kind not in _ARROW_TYPES:
        return text
    if field.kind in DATE_TYPES:
        has_ad_year = pc.match_substring_regex(text, r"^\d{4}-[^B]*$")
        is_invalid = pc.or_(pc.starts_with(text, "0000"), pc.invert(has_ad_year))
        raise_if_any(is_invalid, "the driver supports only the years 1 to 9999", field.name)
    if field.kind in (PhysicalType.TIME, PhysicalType.TIMESTAMP, PhysicalType.TIMESTAMPTZ):
        text = pc.replace_substring_regex(text, r"(\.\d{6})0+$", r"\1")
    return parse_text(text, _ARROW_TYPES[field.kind], field.name)


def to_driver_values(field: PhysicalColumn, values: pa.Array, has_time_zones: bool) -> list[Any]:
    items: list[Any] = values.to_pylist()
    if field.kind is PhysicalType.TIMESTAMPTZ and has_time_zones:
        return [None if item is None else item.replace(tzinfo=UTC) for item in items]
    if field.kind in (PhysicalType.INTEGER, PhysicalType.DECIMAL):
        convert = int if field.kind is PhysicalType.INTEGER else Decimal
        return [None if item is None else convert(item) for item in items]
    return items


def to_comparable_values(field: PhysicalColumn, values: pa.Array) -> list[str | bytes | None]:
    """Convert normalized values to items that are equal exactly when the stored values are."""
    if field.kind is PhysicalType.FLOAT:
        stored = values.cast(pa.float32(), safe=False).cast(pa.float64()) if field.size == 32 else values
        values = pc.add(stored, 0.0)  # drops the sign of a zero, as some engines do
    items: list[str | bytes | None] = values.cast(_get_text_type(field)).to_pylist()
    return items
