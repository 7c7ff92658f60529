"""Inferring a column's type. Text gets another type only if every value would be written back unchanged."""

import re
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from subjob.files.batches import Cells, FileTable
from subjob.files.inference.notation import VALUES_PER_EVIDENCE
from subjob.files.inference.text_profile import MistypedColumn, TextProfile
from subjob.files.options import FileOptions
from subjob.files.values import dates, numbers
from subjob.files.values.formatting import format_column
from subjob.schemas.date_patterns import DatePattern
from subjob.schemas.logical import DATE_TYPES, NUMBER_TYPES, Column, Type
from subjob.schemas.text import count_max_digits, is_full_match, match_regex

_INTEGER = r"(?:0|-?[1-9]\d*)"
_DATE, _TIME = r"\d{4}-\d\d-\d\d", r"(?:[01]\d|2[0-3]):\d\d:\d\d(?:\.\d+)?"
_ISO_TIMESTAMP = rf"{_DATE}[T ](?:[01]\d|2[0-3]):\d\d(?::\d\d(?:\.\d{{1,6}})?)?"
_TIMESTAMPS = {
    Type.TIMESTAMP: _ISO_TIMESTAMP,
    Type.TIMESTAMPTZ: rf"{_ISO_TIMESTAMP}(?:Z|[+-]\d\d(?::?\d\d)?)",
}
_DEFAULT_PRECISION = 18  # leaves room for the larger amounts of later files
_TYPED_CELL_REGEXES = {  # the text of cells that the file stores with a type
    Type.BOOLEAN: "true|false",
    Type.DATE: _DATE,
    Type.TIMESTAMP: f"{_DATE}(?: {_TIME})?",
    Type.TIME: _TIME,
}


class TypeInference:
    """The types that a column can have, given the values seen so far."""

    def __init__(self, name: str, options: FileOptions) -> None:
        self._name, self._mark, self._pattern = name, options.decimal, options.date_pattern
        self._types: set[Type] = set()  # of the cells that the file stores with a type
        self._text_column: Column | None = None  # the one type and scale of the cells that are text
        self._integer_digits = self._scale = 0
        self._decimals = self._ambiguous_decimals = 0
        self._has_exact_floats = True
        self._is_strict = options.strict_types
        self._profile, self._are_strings_quoted = TextProfile(name, options.date_pattern), False
        self._declared_locations: dict[Type, str] = {}

    @property
    def is_text(self) -> bool:
        """Once this is true, no later value can change it."""
        return Type.TEXT in self._types

    @property
    def is_complete(self) -> bool:
        """Whether further values can't matter."""
        return self.is_text and not self._is_strict

    @property
    def _is_mark_certain(self) -> bool:
        """150.000 may be a hundred and fifty thousand, unless enough other values show that it is not."""
        unambiguous_count = self._decimals - self._ambiguous_decimals
        return self._mark is not None or unambiguous_count * VALUES_PER_EVIDENCE >= max(self._decimals, 1)

    def add_cells(self, table: FileTable, cells: Cells, index: int) -> None:
        """Add the values of the column at this index of `cells`, which has at least one."""
        text, typed = cells.columns[index], cells.typed.get(index)
        if not self.is_text:
            self._add_values(text, typed, table.has_typed_strings)
        if self._is_strict:
            self._are_strings_quoted = table.has_typed_strings
            is_uniform = not self.is_text and len(self._types) + bool(self._text_column) == 1
            (self._profile.add_uniform if is_uniform else self._profile.add)(text, table.location, cells.rows)

    def find_mistyped(self) -> MistypedColumn | None:
        """With `strict_types`, return the evidence if numbers or dates would be read as text."""
        if not self._is_strict or self.build_column().type is not Type.TEXT:
            return None
        if typed := self._declared_locations.keys() & {*NUMBER_TYPES, *DATE_TYPES}:
            location = self._declared_locations.get(Type.TEXT) or self._declared_locations[min(typed)]
            return MistypedColumn(self._name, typed <= set(DATE_TYPES), location, has_outlier=False)
        return self._profile.find_mistyped(self._are_strings_quoted)

    def _add_values(self, text: pa.Array, typed: pa.Array | None, has_typed_strings: bool) -> None:
        if typed is not None:
            self._add_typed(text.filter(typed).drop_null())
            text = text.filter(pc.invert(typed))
        text = text.drop_null()
        if len(text):
            column = self._text_column = self._text_column or self._infer_from_first_value(text[:1])
            if (has_typed_strings and column.type in NUMBER_TYPES) or not self._can_round_trip(text, column):
                self._types.add(Type.TEXT)

    def add_declared(self, column: Column, location: str) -> None:
        self._declared_locations.setdefault(column.type, location)
        self._types.add(Type.BIGINT if column.type is Type.INTEGER else column.type)
        if column.type is Type.DECIMAL:
            self._integer_digits = max(self._integer_digits, column.precision - column.scale)
            self._scale = max(self._scale, column.scale)

    def _infer_from_first_value(self, first: pa.Array) -> Column:
        value = first[0].as_py()
        if self._pattern:
            column_type = Type.TIMESTAMP if DatePattern(self._pattern).has_time else Type.DATE
            column = Column(self._name, column_type, pattern=self._pattern)
            if self._can_round_trip(first, column):
                return column
        if re.fullmatch(_DATE, value):
            return Column(self._name, Type.DATE)
        for timestamp_type, regex in _TIMESTAMPS.items() if self._is_strict else ():
            if re.fullmatch(regex, value):
                return Column(self._name, timestamp_type)
        if match := re.fullmatch(rf"-?\d+[{self._mark or '.'}](\d{{1,30}})", value):
            return Column(self._name, Type.DECIMAL, scale=len(match[1]))
        return Column(self._name, Type.BIGINT)

    def _can_round_trip(self, text: pa.Array, column: Column) -> bool:
        if column.pattern:
            local = dates.parse_dates(text, dates.build_regexes(column, column.pattern)[:1]).local
            return bool(format_column(local.cast(column.arrow_type), column, FileOptions()).equals(text))
        if column.type is Type.DATE:
            return dates.parse_iso(text, column) is not None
        if column.type in _TIMESTAMPS:
            return is_full_match(text, _TIMESTAMPS[column.type]) and dates.parse_iso(text, column) is not None
        mark = f"[{self._mark or '.'}]"
        if self._is_strict and (column.type is Type.DECIMAL or not is_full_match(text, _INTEGER)):
            return self._add_any_decimals(text, mark)
        if column.type is Type.BIGINT:
            fits = is_full_match(text, _INTEGER) and (_get_max_length(text) < 19 or _are_bigints(text))
        else:
            regex = rf"-?(?:0|[1-9]\d*){mark}\d{{{column.scale}}}"
            fits = is_full_match(text, regex) and not _has_minus_zero(text)
            self._decimals += len(text)
            if column.scale == 3:
                self._ambiguous_decimals += match_regex(text, numbers.AMBIGUOUS).true_count
        integer_digits = _get_max_length(text) - column.scale - bool(column.scale)
        self._integer_digits = max(self._integer_digits, integer_digits)
        return fits

    def _add_any_decimals(self, text: pa.Array, mark: str) -> bool:
        if not is_full_match(text, rf"-?(?:0|[1-9]\d*)(?:{mark}\d{{1,30}})?"):
            return False
        integer_part, fraction = pc.extract_regex(text, r"(?P<integer>\d+)\D?(?P<fraction>\d*)").flatten()
        self._integer_digits = max(self._integer_digits, _get_max_length(integer_part))
        scale = max(_get_max_length(fraction), self._text_column.scale if self._text_column else 0)
        self._text_column = Column(self._name, Type.DECIMAL, scale=scale)
        self._decimals += pc.not_equal(fraction, "").true_count
        self._ambiguous_decimals += match_regex(text, numbers.AMBIGUOUS).true_count
        return True

    def _add_typed(self, text: pa.Array) -> None:
        if not len(text):
            return
        self._has_exact_floats = self._has_exact_floats and _are_exact_floats(text)
        if numbers.is_plain(text):
            integer_digits, scale = count_max_digits(text)
            self._integer_digits = max(self._integer_digits, integer_digits)
            self._scale = max(self._scale, scale)
            self._types.add(Type.BIGINT if not scale and _are_bigints(text) else Type.DECIMAL)
        elif numbers.normalize(text, ".").null_count == 0:
            self._types.add(Type.FLOAT)
        else:
            types = (kind for kind, regex in _TYPED_CELL_REGEXES.items() if is_full_match(text, regex))
            self._types.add(next(types, Type.TEXT))

    def build_column(self) -> Column:
        text_column, name = self._text_column, self._name
        types = self._types | ({text_column.type} if text_column else set())
        if types and types <= set(NUMBER_TYPES):
            return self._build_number_column(types)
        if types == {Type.DATE, Type.TIMESTAMP} and not text_column:
            return Column(name, Type.TIMESTAMP)
        if text_column and types == {text_column.type}:
            return text_column
        return Column(name, types.pop() if len(types) == 1 else Type.TEXT)

    def _build_number_column(self, types: set[Type]) -> Column:
        text_column, name = self._text_column, self._name
        scale = max(self._scale, text_column.scale if text_column else 0)
        if types == {Type.BIGINT}:
            return Column(name, Type.BIGINT)
        if text_column and (Type.FLOAT in types or scale > text_column.scale or not self._is_mark_certain):
            return Column(name)
        if Type.FLOAT in types:
            return Column(name, Type.FLOAT if self._has_exact_floats else Type.TEXT)
        precision = max(self._integer_digits + scale, _DEFAULT_PRECISION)
        if precision > 38:
            return Column(name)
        mark = self._mark or ("." if scale >= 3 else None)
        return Column(name, Type.DECIMAL, precision=precision, scale=scale, decimal=mark)


def _get_max_length(text: pa.Array) -> int:
    return int(pc.max(pc.binary_length(text)).as_py())


def _are_bigints(text: pa.Array) -> bool:
    try:
        text.cast(pa.int64())
    except pa.ArrowInvalid:
        return False
    return True


def _are_exact_floats(text: pa.Array) -> bool:
    """Whether each number is a float as programs print one, rather than one with more digits."""
    if _get_max_length(text) < 16:
        return True
    return all(
        Decimal(number) == Decimal(repr(float(number))) or Decimal(number) == Decimal(f"{float(number):.17g}")
        for number in text.filter(match_regex(text, r"-?[\d.]{16,}(?:[eE][+-]?\d{1,3})?")).to_pylist()
    )


def _has_minus_zero(text: pa.Array) -> bool:
    return bool(match_regex(text.filter(pc.starts_with(text, "-0")), "-0.0+").true_count)
