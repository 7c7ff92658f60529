"""Converting a file's cells to a column's type. A value is converted exactly, or its row is rejected."""

from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from subjob.files.inference.notation import ColumnNotation
from subjob.files.options import FileOptions
from subjob.files.values import dates, numbers
from subjob.files.values.validation_errors import ValidationErrors
from subjob.schemas import Column, Type
from subjob.schemas.text import map_where, match_regex, to_plain_text, trim_to_null

_TRUE = pa.array(["true", "t", "yes", "y", "1", "vrai", "oui"])
_FALSE = pa.array(["false", "f", "no", "n", "0", "faux", "non"])


def parse_booleans(text: pa.Array) -> pa.Array:
    """Text that is neither true nor false gives null."""
    lower = pc.ascii_lower(text)
    return pc.if_else(pc.is_in(lower, _TRUE), True, pc.if_else(pc.is_in(lower, _FALSE), False, None))


class ColumnConverter:
    def __init__(self, column: Column, notation: ColumnNotation, options: FileOptions) -> None:
        self._column, self._notation, self._options = column, notation, options

    def convert(self, cells: pa.Array, typed: pa.Array | None) -> tuple[pa.Array, ValidationErrors]:
        column, errors = self._column, ValidationErrors()
        if cells.type == column.arrow_type:
            values = cells
        else:
            if cells.type != pa.string():
                cells, typed = to_plain_text(cells), cells.is_valid()
            values = cells if column.type is Type.TEXT else self._parse(trim_to_null(cells), typed, errors)
        if column.type is Type.TEXT and column.length is not None:
            too_long = pc.greater(pc.utf8_length(values), column.length)
            errors.record(too_long, f"is longer than {column.length} characters")
        if values.null_count and (column.key or not column.nullable):
            errors.record(values.is_null(), "is empty")
        return values, errors

    def _parse(self, text: pa.Array, typed: pa.Array | None, errors: ValidationErrors) -> pa.Array:
        match self._column.type:
            case Type.BOOLEAN:
                return _reject_unparsed(text, parse_booleans(text), errors, "is neither true nor false")
            case Type.BINARY:
                is_hex = match_regex(text, r"\\x(?:[[:xdigit:]]{2})*")
                values = pa.nulls(len(text), pa.binary())
                values = map_where(values, is_hex, lambda digits: bytes.fromhex(digits[2:]), text)
                return _reject_unparsed(text, values, errors, r"is not \x and hexadecimal digits")
            case Type.DATE | Type.TIME | Type.TIMESTAMP | Type.TIMESTAMPTZ:
                return self._parse_dates(text, typed, errors)
            case _:
                return self._parse_numbers(text, typed, errors)

    def _parse_numbers(self, text: pa.Array, typed: pa.Array | None, errors: ValidationErrors) -> pa.Array:
        mark = self._column.decimal or self._options.decimal
        if mark != "," and (values := numbers.parse_plain(text, self._column, mark is not None)) is not None:
            return values
        if not self._options.leading_zeros:
            has_prefix = match_regex(text, r"[0+]\d+")
            text = errors.reject(text, has_prefix, "starts with a 0 or a +, which a number would lose")
        normalized = numbers.normalize(text, mark or self._notation.decimal_mark)
        if typed is not None:
            normalized = pc.if_else(typed, numbers.normalize(text, "."), normalized)
        _reject_unparsed(text, normalized, errors, "is not a number")
        return numbers.parse(normalized, self._column, typed, errors)

    def _parse_dates(self, text: pa.Array, typed: pa.Array | None, errors: ValidationErrors) -> pa.Array:
        column = self._column
        pattern = column.pattern or self._options.date_pattern
        if not pattern and (values := dates.parse_iso(text, column)) is not None:
            return values
        regexes = dates.build_regexes(column, pattern)
        parsed = dates.parse_dates(text, regexes)
        if not pattern and column.type is not Type.TIME and parsed.local.null_count > text.null_count:
            parsed = dates.parse_dates(text, [*regexes, self._notation.date_order])
        if pattern and typed is not None and column.type is not Type.TIME:
            native = dates.parse_dates(text, [dates.ISO])
            is_native = pc.and_(typed, native.local.is_valid())
            parsed = dates.ParsedDates(*map(partial(pc.if_else, is_native), native, parsed, strict=True))
        noun = {Type.DATE: "a date", Type.TIME: "a time of day"}.get(column.type, "a date and time")
        _reject_unparsed(text, parsed.local, errors, f"is not {noun}" + (f" as {pattern}" if pattern else ""))
        return dates.convert_to_column(parsed, column, self._options.timezone, errors)


def _reject_unparsed(text: pa.Array, values: pa.Array, errors: ValidationErrors, reason: str) -> pa.Array:
    errors.record(pc.and_(text.is_valid(), values.is_null()), reason)
    return values
