"""Parsing numbers exactly, in the forms that people write."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from subjob.files.values.validation_errors import ValidationErrors
from subjob.schemas import Column, Type
from subjob.schemas.text import (
    get_offsets_and_bytes,
    has_any_character,
    is_full_match,
    map_where,
    match_regex,
)

MARKS = (".", ",")  # the decimal marks: a column uses one; the other may separate thousands
AMBIGUOUS = r"-?[1-9]\d{0,2}\.\d{3}"  # the only plain numbers whose point may separate thousands

_PLAIN = r"-?\d+(?:\.\d+)?"
_EXPONENT = r"(?:[eE][+-]?\d{1,3})?"
_NOT_FINITE = "(?i:nan|[+-]?inf(?:inity)?)"
_GROUPING = " '’\u00a0\u202f\u2009"


def is_plain(text: pa.Array) -> bool:
    """Whether every value is digits, with at most a minus and a point."""
    return is_full_match(text, _PLAIN)


def normalize(text: pa.Array, mark: str) -> pa.Array:
    """Rewrite numbers that use this decimal mark in the plain form. Other text gives null."""
    grouping = f"[{_GROUPING}{'.' if mark == ',' else ','}]"
    text = pc.replace_substring_regex(text, r"^(?:\((.*)\)|([^-]*)-|[−–](.*))$", r"-\1\2\3")
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if mark == "." else ""  # 1,23,456
    integer_part = rf"(?:\d+|[1-9]\d{{0,2}}(?:{grouping}\d{{3}})+{lakhs})"
    valid = match_regex(text, rf"[+-]?(?:{integer_part}(?:[{mark}]\d*)?|[{mark}]\d+){_EXPONENT}")
    digits = pc.replace_substring(pc.replace_substring_regex(text, rf"^\+|{grouping}", ""), mark, ".")
    return pc.if_else(pc.or_(valid, match_regex(text, _NOT_FINITE)), digits, None)


def parse_plain(text: pa.Array, column: Column, point_is_decimal: bool) -> pa.Array | None:
    """The fast path. Return None unless all values are plain, unambiguous and fit the column."""
    integer_digits, scale = _get_digit_limits(column)
    integer_part = rf"-?(?:0|[1-9]\d{{0,{integer_digits - 1}}})" if integer_digits else "-?0"
    is_digits = column.type in (Type.INTEGER, Type.BIGINT) and _are_plain_digits(text)
    fraction = rf"(?:\.\d{{1,{scale}}})?" if scale else ""
    if not is_digits and not is_full_match(text, integer_part + fraction):
        return None
    if scale >= 3 and not point_is_decimal and match_regex(text, AMBIGUOUS).true_count:
        return None
    try:
        return text.cast(column.arrow_type)
    except pa.ArrowInvalid:
        return None


def _are_plain_digits(text: pa.Array) -> bool:
    """Whether every value is only digits, with no leading zero. This is much faster than a regex."""
    if not len(text):
        return False
    starts, data = get_offsets_and_bytes(text)
    first_digits = np.frombuffer(data, np.uint8)[starts[:-1][np.diff(starts) > 1]]
    return bytes(data).isdigit() and ord("0") not in first_digits


def _get_digit_limits(column: Column) -> tuple[int, int]:
    """Return the maximum number of digits before the point, and after it."""
    if column.type is Type.DECIMAL:
        return column.precision - column.scale, column.scale
    return 19, 30 if column.type is Type.FLOAT else 0


def parse(text: pa.Array, column: Column, typed: pa.Array | None, errors: ValidationErrors) -> pa.Array:
    """Convert plain numbers to the column's type. A value that would be rounded or truncated is rejected."""
    if column.type is Type.FLOAT:
        values = text.cast(pa.float64())
        overflows = pc.and_(pc.is_inf(values), match_regex(text, r".*\d"))
        return errors.reject(values, overflows, "is out of range")
    integer_digits, scale = _get_digit_limits(column)
    fraction = rf"(?:\.\d{{1,{scale}}})?" if scale else ""
    text = _expand_exponents(text, typed, errors)
    text = errors.reject(text, match_regex(text, _NOT_FINITE), "is not a number")
    text = pc.replace_substring_regex(text, r"^(-?)0*(\d*)(?:(\.\d*[1-9])0*|\.0*)?$", r"\10\2\3")
    too_precise = f"has more than {scale} decimal places" if scale else "is not a whole number"
    text = errors.reject(text, pc.invert(match_regex(text, rf"-?\d+{fraction}")), too_precise)
    text = errors.reject(text, match_regex(text, rf"-?0\d{{{integer_digits + 1}}}.*"), "is out of range")
    if column.type is Type.DECIMAL:
        return text.cast(column.arrow_type)
    values, limit = text.cast(pa.decimal128(20)), Decimal(2 ** (column.arrow_type.bit_width - 1))
    out_of_range = pc.or_(pc.greater_equal(values, limit), pc.less(values, -limit))
    return errors.reject(values, out_of_range, "is out of range").cast(column.arrow_type)


def _expand_exponents(text: pa.Array, typed: pa.Array | None, errors: ValidationErrors) -> pa.Array:
    if not has_any_character(text, "eE"):
        return text
    has_exponent = match_regex(text, r".*[eE][+-]?\d{1,3}")
    # 1.23457E+11 is how a spreadsheet saves a long number that it displayed in a narrow cell.
    is_truncated = map_where(pa.nulls(len(text), pa.bool_()), has_exponent, _has_positive_exponent, text)
    if typed is not None:
        is_truncated = pc.and_not(is_truncated, typed)
    errors.record(is_truncated, "is in scientific notation, so may have lost digits")
    return map_where(text, has_exponent, lambda number: f"{Decimal(number):f}")


def _has_positive_exponent(number: str) -> bool:
    return int(Decimal(number).as_tuple().exponent) > 0
