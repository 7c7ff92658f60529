"""Detecting a text column that holds numbers or dates. A job would repeat such text, or sort it wrongly."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from random import Random

import pyarrow as pa
import pyarrow.compute as pc

from subjob.files.inference.header_row import PLACEHOLDER
from subjob.files.inference.header_words import is_identifier_name, is_phone_name, is_postal_code_name
from subjob.files.inference.notation import VALUES_PER_EVIDENCE
from subjob.files.values import dates
from subjob.schemas.date_patterns import MONTH_NAME, DatePattern
from subjob.schemas.text import match_regex, trim_to_null

_CURRENCY = r"(?:\p{Sc}\s?)?"
_SEPARATOR = r"[ '’\x{a0}\x{202f}\x{2009}.,]"
_DIGITS = rf"(?:(?:\d+|[1-9]\d{{0,2}}(?:(?:,\d\d)*{_SEPARATOR}\d{{3}})+)(?:[.,]\d*)?|[.,]\d+)"
_NUMBER = rf"[-+−(]?{_CURRENCY}-?{_DIGITS}(?:[eE][-+]?\d{{1,3}})?(?:[\s\x{{a0}}]?[\p{{Sc}}%])?[-)]?"
_PLAIN_NUMBER = r"-?(?:0|[1-9]\d*)\.\d+"
_CODE = r"0\d+|\d{19,}|\+\d{7,}"  # a number would lose a zero or a plus, or is too long for a quantity
_DAY_OR_MONTH = r"(?:0?[1-9]|[12]\d|3[01])"
_SHORT_YEAR_DATE = rf"(?:{_DAY_OR_MONTH}/{_DAY_OR_MONTH}/|\d\d?[- ][A-Za-z]{{3}}[- ])\d\d(?:[ T].*)?"
_DOTTED_SHORT_YEAR_DATE = r"[0-3]\d[.-][0-3]\d[.-]\d\d(?:[ T].*)?"
_WEEKDAY = r"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6},? "
_WEEKDAY_DATE = _WEEKDAY + r"(?:\d\d? \pL+|\pL+ +\d\d?),? [\d:]{4}.{0,25}"
_DATE_REGEXES = [*dates.UNAMBIGUOUS, *dates.DAY_MONTH_ORDERS.values()]
_ISO_DATE = r"\d{4}-\d\d-\d\d(?:[T ].*)?"
# One test for this sorts out most free text, so that the tests for each form run on few values.
_CANDIDATE = (
    rf"(?i:\PL+(?:[a-z]{{1,3}}\PL+)*[a-z]{{0,3}}|\PL*{MONTH_NAME}\PL.*)|{_WEEKDAY_DATE}|{PLACEHOLDER}"
)
# It matches every candidate. Without Unicode classes it compiles quickly, which Arrow does for each batch.
_ASCII_CANDIDATE = rf"(?i:(?:{MONTH_NAME})?[^a-z].*)|{_WEEKDAY}.*|{PLACEHOLDER}"
_MIN_PHONE_LENGTH = 7  # shorter numbers in a column named `mobile` are quantities
_MIN_IDENTIFIER_LENGTH = 5
_SAMPLE_SIZE = 128
_MIN_TYPED_PER_OTHER = 3  # "nearly all" is three in four values, or all but one


class _TextForm(Enum):
    INTEGER = auto()
    PLAIN_DECIMAL = auto()
    FORMATTED_NUMBER = auto()  # such as 1,234.50
    CODE = auto()
    ISO_DATE = auto()
    FORMATTED_DATE = auto()
    PLACEHOLDER = auto()  # for a missing value, such as N/A
    OTHER = auto()


_NUMBER_FORMS = (_TextForm.FORMATTED_NUMBER, _TextForm.PLAIN_DECIMAL, _TextForm.INTEGER)
_DATE_FORMS = (_TextForm.FORMATTED_DATE, _TextForm.ISO_DATE)


def _match_dates(text: pa.Array) -> pa.Array:
    candidates = pc.if_else(match_regex(text, r".*\d{4}.*"), text, None)
    return pc.or_(
        dates.parse_dates(candidates, _DATE_REGEXES).local.is_valid(),
        match_regex(text, f"{_SHORT_YEAR_DATE}|{_DOTTED_SHORT_YEAR_DATE}|{_WEEKDAY_DATE}"),
    )


def _match_iso_dates(text: pa.Array) -> pa.Array:
    candidates = pc.if_else(match_regex(text, _ISO_DATE), text, None)
    in_microseconds = pc.replace_substring_regex(candidates, r"(\.\d{6})\d+", r"\1")
    return dates.parse_dates(in_microseconds, [dates.ISO]).local.is_valid()


def _is_free_text(text: pa.Array) -> bool:
    """Whether a large batch has no candidate in a sample, which spares a regex match for each value."""
    values = text.drop_null()
    if len(values) <= _SAMPLE_SIZE:
        return False
    # Unlike a fixed stride, these indices don't follow a period in the data.
    indices = Random(0).sample(range(len(values)), _SAMPLE_SIZE)
    sample = trim_to_null(values.take(indices))
    return not (sample.null_count or match_regex(sample, _ASCII_CANDIDATE).true_count)


_MATCHERS: dict[_TextForm, Callable[[pa.Array], pa.Array]] = {  # the first match decides
    _TextForm.CODE: partial(match_regex, regex=_CODE),
    _TextForm.INTEGER: partial(match_regex, regex=r"-?\d+"),
    _TextForm.PLAIN_DECIMAL: partial(match_regex, regex=_PLAIN_NUMBER),
    _TextForm.FORMATTED_NUMBER: partial(match_regex, regex=_NUMBER),
    _TextForm.PLACEHOLDER: partial(match_regex, regex=PLACEHOLDER),
    _TextForm.ISO_DATE: _match_iso_dates,
    _TextForm.FORMATTED_DATE: _match_dates,
}


@dataclass(frozen=True)
class MistypedColumn:
    name: str
    is_date: bool  # else it holds numbers
    location: str  # of the first outlier, or else of the first value that is not in a plain form
    has_outlier: bool

    def describe(self) -> str:
        noun = "date" if self.is_date else "number"
        if self.has_outlier:
            return f"Column {self.name} holds {noun}s, but {self.location}, is not a plain {noun}."
        return f"Column {self.name} holds {noun}s as text or in an undeclared format, as in {self.location}."


class TextProfile:
    """Counts the values of one column by their form."""

    def __init__(self, name: str, date_pattern: str | None = None) -> None:
        self._name, self._matchers = name, list(_MATCHERS.items())
        if date_pattern:
            regexes = [DatePattern(date_pattern).regex]
            self._matchers.append(
                (_TextForm.FORMATTED_DATE, lambda text: dates.parse_dates(text, regexes).local.is_valid())
            )
        self._counts: Counter[_TextForm] = Counter()
        self._first_locations: dict[_TextForm, str] = {}
        self._number_lengths: set[int] = set()  # the minimum and the maximum of each batch

    def add(self, text: pa.Array, location: str, row_numbers: pa.Array | Sequence[int]) -> None:
        if _is_free_text(text):
            self._count_values(_TextForm.OTHER, text, location, row_numbers)
            return
        remaining = trim_to_null(text)
        is_other = pc.invert(match_regex(remaining, _CANDIDATE))
        other_values = pc.if_else(is_other, remaining, None)
        remaining = pc.if_else(is_other, None, remaining)
        for form, match_form in self._matchers:
            if remaining.null_count == len(remaining):
                break
            is_match = match_form(remaining)
            if is_match.true_count:
                self._count_values(form, pc.if_else(is_match, remaining, None), location, row_numbers)
                remaining = pc.if_else(is_match, None, remaining)
        self._count_values(_TextForm.OTHER, pc.coalesce(other_values, remaining), location, row_numbers)

    def add_uniform(self, text: pa.Array, location: str, row_numbers: pa.Array | Sequence[int]) -> None:
        """Add values that are known to have one type. Only the first is classified, which is faster."""
        first_value = text.drop_null()[:1]
        forms = (form for form, match_form in self._matchers if match_form(first_value).true_count)
        self._count_values(next(forms, _TextForm.OTHER), text, location, row_numbers)

    def _count_values(
        self, form: _TextForm, values: pa.Array, location: str, row_numbers: pa.Array | Sequence[int]
    ) -> None:
        if values.null_count == len(values):
            return
        self._counts[form] += len(values) - values.null_count
        if form not in self._first_locations:
            index = pc.index(values.is_valid(), True).as_py()
            self._first_locations[form] = f"{location}, row {row_numbers[index]}"
        if form in (_TextForm.CODE, *_NUMBER_FORMS):
            self._number_lengths.update(pc.min_max(pc.binary_length(values)).as_py().values())

    @property
    def has_only_iso_dates(self) -> bool:
        return set(self._counts) == {_TextForm.ISO_DATE}

    def find_mistyped(self, are_strings_quoted: bool = False) -> MistypedColumn | None:
        """Return the evidence if nearly all values are numbers or dates, not counting placeholders.

        `are_strings_quoted` means that the format distinguishes strings from numbers, as JSON does.
        """
        counts = self._counts
        number_count = sum(counts[form] for form in _NUMBER_FORMS)
        date_count = sum(counts[form] for form in _DATE_FORMS)
        is_date = date_count > number_count
        forms, typed_count = (_DATE_FORMS, date_count) if is_date else (_NUMBER_FORMS, number_count)
        other_count = counts.total() - typed_count - counts[_TextForm.PLACEHOLDER]
        if not is_date:
            if self._has_codes(are_strings_quoted):
                return None
            other_count -= counts[_TextForm.CODE]  # 012 among amounts is a padded number
        if not typed_count or other_count > max(1, typed_count // _MIN_TYPED_PER_OTHER):
            return None
        outlier_forms = [form for form in self._first_locations if form not in forms]
        example_form = (outlier_forms or [form for form in forms if counts[form]])[0]
        return MistypedColumn(self._name, is_date, self._first_locations[example_form], bool(outlier_forms))

    def _has_codes(self, are_strings_quoted: bool) -> bool:
        """Whether the digits are identifiers, such as postcodes, of which only some start with a zero."""
        counts = self._counts
        code_count, lengths = counts[_TextForm.CODE], self._number_lengths
        name, min_length = self._name, min(lengths, default=0)
        is_phone = is_phone_name(name) and min_length >= _MIN_PHONE_LENGTH
        if not counts[_TextForm.PLAIN_DECIMAL] and (is_phone or is_postal_code_name(name)):
            return True
        if counts[_TextForm.PLAIN_DECIMAL] or counts[_TextForm.FORMATTED_NUMBER]:
            return code_count * 2 > counts.total()
        if code_count and (len(lengths) == 1 or code_count * VALUES_PER_EVIDENCE >= counts.total()):
            return True
        # Digits of one width sort as their numbers do.
        is_fixed_width = len(lengths) == 1 and min_length >= _MIN_IDENTIFIER_LENGTH
        has_code_name = is_identifier_name(name) or name.lower().endswith("phone")
        return has_code_name and (are_strings_quoted or is_fixed_width)
