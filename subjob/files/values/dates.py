"""Parsing dates and times in common notations, a whole column at a time."""

from contextlib import suppress
from datetime import date, datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from subjob.files.values.validation_errors import ValidationErrors
from subjob.schemas import Column, Type
from subjob.schemas.date_patterns import MONTHS, DatePattern, build_regex
from subjob.schemas.text import map_distinct, match_regex, replace_empty_with_null

_TIME = build_regex(r"<H>:(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]<SSS>)?)?(?:[\s\x{202f}]?<a>)?")
_OPTIONAL_TIME = build_regex(f"(?:(?:T|,? +){_TIME} ?<Z>?)?")

ISO = build_regex("<yyyy>[-/.]<M>[-/.]<d>") + _OPTIONAL_TIME
UNAMBIGUOUS = [
    ISO,
    r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)" + _OPTIONAL_TIME,
    build_regex("<d>[ -]?<MMM>,?[ -]?<yyyy>") + _OPTIONAL_TIME,
    build_regex("<MMM> <d>,? <yyyy>") + _OPTIONAL_TIME,
]
DAY_MONTH_ORDERS = {  # a column uses only one of them
    "dd/MM/yyyy": build_regex("<d>[-/.]<M>[-/.]<yyyy>") + _OPTIONAL_TIME,
    "MM/dd/yyyy": build_regex("<M>[-/.]<d>[-/.]<yyyy>") + _OPTIONAL_TIME,
}
SHORT_YEAR = r"\d\d?[-/. ](?:\d\d?|[A-Za-z]{3})[-/. ]\d\d(?:[ T].*)?"  # its century would be a guess

_YEARS_BACK = 80
_DAY_MICROSECONDS = 86_400_000_000
_MONTH_KEYS = pa.array([name[:3].lower() for name in MONTHS])


class ParsedDates(NamedTuple):
    local: pa.Array  # the local time; null if the text is not a date
    offset: pa.Array  # from UTC; null if none was written


def build_regexes(column: Column, pattern: str | None) -> list[str]:
    """Regular expressions for a column's values. The first one that matches a value is used."""
    if column.type is Type.TIME:
        return [DatePattern(column.pattern).regex, _TIME] if column.pattern else [_TIME]
    if pattern is None:
        return UNAMBIGUOUS
    parsed = DatePattern(pattern)
    return [parsed.regex + ("" if parsed.has_time else _OPTIONAL_TIME), *UNAMBIGUOUS]


def parse_iso(text: pa.Array, column: Column) -> pa.Array | None:
    """Return the values, if all are ISO 8601 and of the column's type."""
    if column.type is not Type.TIME:
        with suppress(pa.ArrowInvalid, OverflowError, ValueError):
            text.drop_null()[:1].cast(column.arrow_type)  # a cast that fails is slow
            values = text.cast(column.arrow_type)
            pc.min_max(values).as_py()  # Arrow has a year 0; Python and the databases don't
            return values
    return None


def parse_dates(text: pa.Array, regexes: list[str]) -> ParsedDates:
    distinct = text.dictionary_encode()
    unparsed = distinct.dictionary
    local, offset = pa.nulls(len(unparsed), pa.timestamp("us")), pa.nulls(len(unparsed), pa.duration("us"))
    for regex in regexes:
        parts = pc.extract_regex(unparsed, f"(?i)^{regex}$")
        if parts.null_count < len(parts):
            dates = _build_dates(parts)
            local, offset = pc.coalesce(local, dates.local), pc.coalesce(offset, dates.offset)
            unparsed = pc.if_else(parts.is_valid(), None, unparsed)
    return ParsedDates(local.take(distinct.indices), offset.take(distinct.indices))


def _build_dates(parts: pa.StructArray) -> ParsedDates:
    """Build the dates from the named groups of a regular expression."""
    groups = dict(zip(parts.type.names, map(replace_empty_with_null, parts.flatten()), strict=True))
    nulls = pa.nulls(len(parts), pa.string())

    def get_integers(name: str, default: int = 0) -> np.ndarray:
        return np.asarray(pc.fill_null(groups.get(name, nulls).cast(pa.int64()), default))

    if "month" in groups:
        by_name = pc.index_in(pc.ascii_lower(pc.utf8_slice_codeunits(groups["month"], 0, 3)), _MONTH_KEYS)
        groups["month"] = pc.coalesce(pc.add(by_name, 1).cast(pa.string()), groups["month"])
    fraction = groups.get("fraction", nulls)
    groups["fraction"] = pc.utf8_slice_codeunits(pc.utf8_rpad(fraction, 6, "0"), 0, 6)
    month, day, hour = get_integers("month", 1), get_integers("day", 1), get_integers("hour")
    minute, second, year = get_integers("minute"), get_integers("second"), get_integers("year", 1970)
    if "short_year" in groups:
        year = _expand_short_year(get_integers("short_year"), month, day)
    first_day = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = first_day.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    meridiem = pc.ascii_upper(groups.get("meridiem", nulls))
    has_meridiem = np.asarray(meridiem.is_valid())
    is_too_precise = pc.fill_null(match_regex(fraction, r"\d{6}0*[1-9].*"), False)
    valid = np.asarray(pc.and_not(parts.is_valid(), is_too_precise))
    valid = valid & (year > 0) & (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == first_day)
    valid &= (hour <= np.where(has_meridiem, 12, 23)) & (minute < 60) & (second < 60)
    is_pm = np.asarray(pc.fill_null(pc.equal(meridiem, "PM"), False))
    seconds = (np.where(has_meridiem, hour % 12 + 12 * is_pm, hour) * 60 + minute) * 60 + second
    local = days.astype(np.int64) * _DAY_MICROSECONDS + seconds * 1_000_000 + get_integers("fraction")
    offsets = map_distinct(groups.get("zone", nulls), _parse_offset, pa.duration("us"))
    return ParsedDates(pa.array(local, pa.timestamp("us"), mask=~valid), offsets)


def _expand_short_year(short_year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    """Return the year that puts the date at most 80 years before today or 20 after it, as in Java."""
    today = date.today()
    first_year = today.year - _YEARS_BACK
    year = first_year + (short_year - first_year) % 100
    is_too_early = (year == first_year) & (month * 100 + day < today.month * 100 + today.day)
    return np.asarray(year + 100 * is_too_early)


def _parse_offset(zone: str) -> int:
    """Return the UTC offset in microseconds."""
    digits = "0000" if zone.isalpha() else zone[1:].replace(":", "").ljust(4, "0")
    return (-1 if zone[0] == "-" else 1) * (int(digits[:2]) * 60 + int(digits[2:])) * 60_000_000


def convert_to_column(
    dates: ParsedDates, column: Column, timezone: str | None, errors: ValidationErrors
) -> pa.Array:
    """Convert to the column's type. A value is rejected if that would lose or assume any part of it."""
    local, offset = dates
    if column.type is Type.TIMESTAMPTZ:
        return _convert_to_utc(dates, timezone, errors)
    local = errors.reject(local, offset.is_valid(), "has a UTC offset, which this column doesn't keep")
    if column.type is Type.DATE:
        local = errors.reject(local, pc.not_equal(local, pc.floor_temporal(local)), "has a time of day")
    return local.cast(column.arrow_type)


def _convert_to_utc(dates: ParsedDates, timezone: str | None, errors: ValidationErrors) -> pa.Array:
    utc = pa.timestamp("us", "UTC")
    values = pc.subtract(dates.local, dates.offset).cast(utc)
    naive = pc.if_else(dates.offset.is_null(), dates.local, None)
    if timezone is None:
        errors.record(naive.is_valid(), "has no UTC offset")
    else:
        early, late = (
            pc.assume_timezone(naive, timezone, ambiguous=side, nonexistent=side).cast(utc)
            for side in ("earliest", "latest")
        )
        reason = f"has no UTC offset, and falls where the clocks change in {timezone}"
        values = pc.coalesce(values, errors.reject(early, pc.not_equal(early, late), reason))
    naive_utc = values.cast(pa.timestamp("us"))
    out_of_range = pc.or_(pc.less(naive_utc, datetime.min), pc.greater(naive_utc, datetime.max))
    return errors.reject(values, out_of_range, "is out of range")
