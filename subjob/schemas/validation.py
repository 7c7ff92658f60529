"""Checks that a column stores each value exactly. The engines round, pad and truncate silently."""

import re
from collections.abc import Callable
from decimal import Decimal, InvalidOperation

import pyarrow as pa
import pyarrow.compute as pc

from subjob.schemas.physical import PhysicalColumn, PhysicalType
from subjob.schemas.text import (
    SourceType,
    ValueConversionError,
    cast_values,
    from_hex,
    map_where,
    match_regex,
    raise_if_any,
    to_text,
)

_DATE_PATTERN = r"\d{4,7}-\d\d-\d\d"
_DAYS_AND_TIME = re.compile(r"(-?\d+) days?(?: ([-+]?)(\d+):(\d\d):([\d.]+))?")
_MAX_NUMBER_DIGITS = 150_000  # near PostgreSQL's limit


def validate_values(
    field: PhysicalColumn, values: pa.Array, origin: SourceType | None, is_trusted: bool = True
) -> pa.Array:
    """Return the values as text for `field`. Raises `ValueConversionError` for one that it would change.

    If they are trusted to be of their origin's type, some checks are skipped.
    """
    try:
        if values.null_count and not field.nullable:
            raise_if_any(values.is_null(), "the column can't be NULL")
        if origin and origin.loose:
            if field.loose:
                return values
            values, origin = _strip_type_tags(field, values), None
        return _fit_text_values(field, to_text(values), origin if is_trusted else None)
    except ValueConversionError as error:
        error.column = field.name
        raise


def _fit_text_values(field: PhysicalColumn, values: pa.Array, origin: SourceType | None) -> pa.Array:
    if field.kind is PhysicalType.BINARY:
        return _fit_binary(field, values.cast(pa.binary()))
    values = cast_values(values, pa.string(), "the value is binary, and the column holds text")
    if field.kind is PhysicalType.FLOAT:
        return _fit_float(field, values, from_float=origin is not None and origin.kind is PhysicalType.FLOAT)
    if origin and _is_lossless(origin, field):
        return values
    check = _FITTERS.get(field.kind)
    return check(field, values) if check else values


def _is_lossless(origin: SourceType, field: PhysicalColumn) -> bool:
    if origin.kind is not field.kind or origin.declared is not None or field.native.startswith("year"):
        return False
    if field.kind is PhysicalType.DECIMAL:
        if not (origin.size and field.size):
            return not field.size
        integer_digits, scale = origin.size - (origin.scale or 0), origin.scale or 0
        return integer_digits <= field.size - (field.scale or 0) and scale <= (field.scale or 0)
    if field.kind in (PhysicalType.TIME, PhysicalType.TIMESTAMP, PhysicalType.TIMESTAMPTZ):
        return (origin.scale or 0) <= (field.scale or 0)
    # The engines refuse what is out of range.
    return field.kind in (PhysicalType.INTEGER, PhysicalType.BOOLEAN, PhysicalType.DATE)


def _strip_type_tags(field: PhysicalColumn, values: pa.Array) -> pa.Array:
    """Return the values of a loosely typed SQLite column, if each is of a type that `field` takes."""
    tags = {
        PhysicalType.BINARY: "irtb",
        PhysicalType.TEXT: "irt",
        PhysicalType.DECIMAL: "ir",
        PhysicalType.FLOAT: "ir",
        PhysicalType.INTEGER: "i",
        PhysicalType.BOOLEAN: "i",
    }
    reason = "SQLite holds values of several types in this column, and this one is not of the target's"
    _require_match(values, f"[{tags.get(field.kind, 't')}].*", reason)
    is_blob, values = pc.starts_with(values, "b"), pc.utf8_slice_codeunits(values, 1)
    if field.kind is PhysicalType.BINARY:
        return pc.if_else(is_blob, from_hex(pc.if_else(is_blob, values, "")), values.cast(pa.binary()))
    return values


def _require_match(values: pa.Array, pattern: str, reason: str) -> pa.Array:
    raise_if_any(pc.invert(match_regex(values, pattern)), reason)
    return values


def _expand_exponent(text: str) -> str:
    """Return 1.50e2 as 150, and any other text unchanged."""
    try:
        number = Decimal(text)
    except InvalidOperation:
        return text
    is_plain = text.isascii() and "_" not in text
    if not is_plain or not number.is_finite() or abs(number.adjusted()) > _MAX_NUMBER_DIGITS:
        return text
    plain = f"{number:f}"
    return plain.rstrip("0").rstrip(".") if "." in plain else plain


def _fit_number(values: pa.Array, pattern: str, reason: str) -> pa.Array:
    mismatches = pc.invert(match_regex(values, pattern))
    if pc.any(mismatches).as_py():
        values = _require_match(map_where(values, mismatches, _expand_exponent), pattern, reason)
    return values


def _fit_integer(field: PhysicalColumn, values: pa.Array) -> pa.Array:
    if field.native.startswith("year"):  # MySQL would add a century to 1 through 99
        return _fit_number(values, r"0|\d{4}", "the value is not a year")
    return _fit_number(values, r"-?\d+", "the value is not a whole number")


def _fit_decimal(field: PhysicalColumn, values: pa.Array) -> pa.Array:
    if field.size is None:
        return _fit_number(values, r"-?\d+(\.\d+)?|NaN|-?Infinity", "the value is not a number")
    integer_digits, scale = field.size - (field.scale or 0), field.scale or 0
    integer_part = rf"\d{{1,{integer_digits}}}" if integer_digits else "0"
    fraction = rf"(\.\d{{1,{scale}}})?" if scale else ""
    reason = (
        f"the value is not a number of at most {integer_digits} digits before the point and {scale} after it"
    )
    return _fit_number(values, f"-?{integer_part}{fraction}|NaN", reason)


def _fit_float(field: PhysicalColumn, values: pa.Array, from_float: bool) -> pa.Array:
    if from_float and field.size != 32 and field.scale is None:
        return values
    reason = "the value would be rounded"
    numbers = cast_values(values, pa.float64(), "the value is not a number")
    if not from_float:
        has_exponent = pc.match_substring(values, "e", ignore_case=True)
        may_round = pc.or_(pc.greater(pc.binary_length(values), 15), has_exponent)
        exact_values = map_where(values, may_round, _keep_if_exact_float)
        raise_if_any(pc.and_(values.is_valid(), exact_values.is_null()), reason)
    if field.size == 32:
        narrow = numbers.cast(pa.float32(), safe=False)
        as_printed = narrow.cast(pa.string()).cast(pa.float64())
        changed = pc.and_(pc.not_equal(narrow.cast(pa.float64()), numbers), pc.not_equal(as_printed, numbers))
        raise_if_any(pc.and_not(changed, pc.is_nan(numbers)), reason)
    if field.scale is not None:  # MySQL's FLOAT(M,D)
        stored = pa.float32() if field.size == 32 else pa.float64()
        rounded = pc.round(numbers, field.scale).cast(stored, safe=False)
        raise_if_any(pc.not_equal(rounded, numbers.cast(stored, safe=False)), reason)
    return values


def _keep_if_exact_float(text: str) -> str | None:
    return text if Decimal(text) in (Decimal(repr(float(text))), Decimal(float(text))) else None


def _fit_boolean(field: PhysicalColumn, values: pa.Array) -> pa.Array:
    return to_text(cast_values(values, pa.bool_(), "the value is neither true nor false"))


def _fit_text(field: PhysicalColumn, values: pa.Array) -> pa.Array:
    if field.size is not None and (pc.max(pc.binary_length(values)).as_py() or 0) > field.size:
        reason = f"the text is longer than the column's {field.size} characters"
        raise_if_any(pc.greater(pc.utf8_length(values), field.size), reason)
    if field.fixed:
        raise_if_any(pc.ends_with(values, " "), "a CHAR column would lose the spaces at the text's end")
    return values


def _fit_binary(field: PhysicalColumn, values: pa.Array) -> pa.Array:
    if field.size is not None:
        compare, bound = (pc.not_equal, "exactly") if field.fixed else (pc.greater, "at most")
        reason = f"the column holds {bound} {field.size} bytes"
        raise_if_any(compare(pc.binary_length(values), field.size), reason)
    return values


def _fit_bits(field: PhysicalColumn, values: pa.Array) -> pa.Array:
    _require_match(values, "[01]*", "the value is not a string of bits")
    return _fit_binary(field, values)


def _fit_enum(field: PhysicalColumn, values: pa.Array) -> pa.Array:
    is_label = pc.is_in(values, pa.array([*field.labels, None], pa.string()))
    raise_if_any(pc.invert(is_label), "the value is none of the column's labels")
    return values


def _fit_set(field: PhysicalColumn, values: pa.Array) -> pa.Array:
    for value in values.drop_null().unique().to_pylist():
        if value != ",".join(label for label in field.labels if label in value.split(",")):
            reason = "the value is not a list of the column's labels, in their order"
            raise_if_any(pc.equal(values, value), reason)
    return values


def _build_fraction_pattern(field: PhysicalColumn) -> str:
    return rf"(\.\d{{0,{field.scale or 0}}}0*)?"


def _fit_date(field: PhysicalColumn, values: pa.Array) -> pa.Array:
    pattern = rf"{_DATE_PATTERN}([ T]00:00(:00(\.0*)?)?)?( BC)?|-?infinity"
    _require_match(values, pattern, "the value is not a date without a time of day")
    return map_where(values, pc.match_substring(values, ":"), lambda text: re.sub(r"[ T]00:[0:.]*", "", text))


def _fit_timestamp(field: PhysicalColumn, values: pa.Array) -> pa.Array:
    pattern = rf"{_DATE_PATTERN}([ T]\d\d:\d\d(:[0-5]\d{_build_fraction_pattern(field)})?)?( BC)?|-?infinity"
    reason = f"the value is not a timestamp with at most {field.scale} decimals"
    return _require_match(values, pattern, reason)


def _fit_time(field: PhysicalColumn, values: pa.Array) -> pa.Array:
    pattern = rf"([01]?\d|2[0-4]):\d\d(:[0-5]\d{_build_fraction_pattern(field)})?"
    reason = f"the value is not a time of day with at most {field.scale} decimals"
    return _require_match(values, pattern, reason)


def _fit_duration(field: PhysicalColumn, values: pa.Array) -> pa.Array:
    if not field.fixed:
        reason = f"the seconds have more than {field.scale} decimals"
        raise_if_any(pc.match_substring_regex(values, rf"\.\d{{{field.scale or 0}}}0*[1-9]"), reason)
        return values
    values = map_where(values, pc.match_substring(values, "day"), convert_days_to_hours)
    reason = f"the value is not hours, minutes and seconds with at most {field.scale} decimals"
    return _require_match(values, rf"-?\d+:\d\d(:\d\d{_build_fraction_pattern(field)})?", reason)


def convert_days_to_hours(interval: str) -> str:
    """Return `1 day 02:00:00` as `26:00:00.000000`. Months have no fixed length, and stay."""
    if not (match := _DAYS_AND_TIME.fullmatch(interval)):
        return interval
    days, sign, hours, minutes, seconds = match.groups("0")
    time_seconds = int(hours) * 3600 + int(minutes) * 60 + Decimal(seconds)
    total = int(days) * 86400 + (-time_seconds if sign == "-" else time_seconds)
    length = abs(total)
    return f"{'-' if total < 0 else ''}{length // 3600:02}:{length // 60 % 60:02}:{length % 60:09.6f}"


_FITTERS: dict[PhysicalType, Callable[[PhysicalColumn, pa.Array], pa.Array]] = {
    PhysicalType.INTEGER: _fit_integer,
    PhysicalType.DECIMAL: _fit_decimal,
    PhysicalType.BOOLEAN: _fit_boolean,
    PhysicalType.BITS: _fit_bits,
    PhysicalType.TEXT: _fit_text,
    PhysicalType.ENUM: _fit_enum,
    PhysicalType.SET: _fit_set,
    PhysicalType.DATE: _fit_date,
    PhysicalType.TIME: _fit_time,
    PhysicalType.DURATION: _fit_duration,
    PhysicalType.TIMESTAMP: _fit_timestamp,
    PhysicalType.TIMESTAMPTZ: _fit_timestamp,
}
