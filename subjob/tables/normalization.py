"""Normalizes the values that each engine prints, for comparison. The copy uses none of this."""

import json
import re
from collections.abc import Callable
from datetime import date
from decimal import Decimal
from typing import Any, NamedTuple

from subjob.databases import Database
from subjob.databases.operations.checksums import INVALID_LABEL
from subjob.schemas.physical import DATE_TYPES, NUMBER_TYPES, PhysicalColumn, PhysicalTable, PhysicalType

Normalizer = Callable[[Any], Any]

_INTERVAL = re.compile(
    r"(?:([-+]?\d+) years? ?)?(?:([-+]?\d+) mons? ?)?(?:([-+]?\d+) days? ?)?"
    r"(?:([-+]?)(\d+):(\d\d)(?::([\d.]+))?)?"
)
_ZERO_DATE = re.compile(r"0000-00-00[ 0:.]*")
# The notations in which programs print a number. Other text, such as 01000 or 1E3, is a code.
_FLOAT_TEXT = re.compile(
    r"-?(?:(?:0|[1-9]\d*)(?:\.\d+)?|[1-9]\.\d+[eE][-+]?\d+|[1-9]e(?:[-+]\d|[1-9]\d)\d*|Infinity|inf)|NaN|nan",
    re.ASCII,
)
_TIME_WITH_OFFSET = re.compile(
    r"(\d{4,})-(\d\d)-(\d\d) (\d\d:\d\d:\d\d)(\.\d+)?([-+])(\d\d(?::\d\d){0,2})( BC)?"
)
_DAYS_IN_400_YEARS = 146_097
_KINDS_WITH_SAME_TEXT = {
    PhysicalType.TEXT,
    PhysicalType.ENUM,
    PhysicalType.SET,
    PhysicalType.UUID,
    PhysicalType.BITS,
    PhysicalType.OTHER,
}


class ComparedColumn(NamedTuple):
    db: Database
    table: PhysicalTable
    field: PhysicalColumn


def build_normalizers(
    source: ComparedColumn, target: ComparedColumn, target_has_zero_dates: bool
) -> tuple[Normalizer | None, Normalizer | None]:
    """Return each side's conversion function, or None for a side whose values are compared unchanged.

    MySQL's invalid values equal what a copy writes for them, but only in the source: a zero date equals NULL,
    and an invalid ENUM value equals '', unless the column also declares that label.
    """
    shared = _choose_shared_normalizer(source, target)
    normalize_source, normalize_target = (
        _parse_float_text if shared is _to_float_if_exact and side.field.kind not in NUMBER_TYPES else shared
        for side in (source, target)
    )
    if not source.db.copy_operations.stores_invalid_values:
        return normalize_source, normalize_target
    if source.field.kind in DATE_TYPES and not target_has_zero_dates:
        return _replace_zero_date(normalize_source), normalize_target
    if source.field.kind is PhysicalType.ENUM and not _has_declared_empty_label(source):
        return _replace_invalid_label(normalize_source), _replace_invalid_label(normalize_target)
    return normalize_source, normalize_target


def _has_declared_empty_label(column: ComparedColumn) -> bool:
    """A profiled field also has that label if the column holds invalid values."""
    db, table, field = column
    return "" in field.labels and "" in db.describe_table(table.name)[field.name].labels


def _replace_zero_date(normalize: Normalizer | None) -> Normalizer:
    def convert(value: str) -> Any:
        if value.startswith("0000") and _ZERO_DATE.fullmatch(value):
            return None
        return normalize(value) if normalize else value

    return convert


def _replace_invalid_label(normalize: Normalizer | None) -> Normalizer:
    replacements = {INVALID_LABEL: "", INVALID_LABEL.encode(): b""}

    def convert(value: Any) -> Any:
        value = replacements.get(value, value)
        return normalize(value) if normalize else value

    return convert


def _choose_shared_normalizer(*sides: ComparedColumn) -> Normalizer | None:
    """Return the function that converts both sides' values, or None if they are comparable unchanged."""
    source, target = (side.field for side in sides)
    kinds, types = {source.kind, target.kind}, {(side.table.product, side.field.native) for side in sides}
    if any(side.db.copy_operations.can_contain_offsets(side.field) for side in sides):
        return _normalize_offsets
    if len(types) == 1 and not kinds & {*DATE_TYPES, PhysicalType.FLOAT, PhysicalType.DECIMAL}:
        return None
    is_loose = source.loose or target.loose
    if kinds <= _KINDS_WITH_SAME_TEXT and not is_loose:
        return None
    if len(kinds) == 1 and all(side.table.enforces_types for side in sides):
        if source.kind is PhysicalType.DATE:
            return None
        if _has_fixed_digits(source) and _has_fixed_digits(target) and source.scale == target.scale:
            return None
    if kinds == {PhysicalType.FLOAT} and is_loose:  # it may hold integers that no float does
        return _to_float_if_exact
    is_reformatted = any(side.db.copy_operations.can_reformat_json(side.field) for side in sides)
    return _choose_by_kind(kinds, is_reformatted)


def _has_fixed_digits(field: PhysicalColumn) -> bool:
    is_exact_number = field.kind in (PhysicalType.INTEGER, PhysicalType.DECIMAL)
    return is_exact_number and bool(field.size) and "zerofill" not in field.native


def _choose_by_kind(kinds: set[PhysicalType], is_reformatted: bool) -> Normalizer:
    if kinds <= {PhysicalType.INTEGER, PhysicalType.BOOLEAN}:
        return str
    if PhysicalType.FLOAT in kinds:
        return _normalize_float if len(kinds) == 1 else _to_float_if_exact
    if kinds <= set(NUMBER_TYPES):
        return _normalize_number
    if kinds & set(DATE_TYPES):
        return _normalize_timestamp
    if kinds & {PhysicalType.TIME, PhysicalType.DURATION}:
        return _normalize_duration
    if PhysicalType.JSON in kinds and is_reformatted:
        return _normalize_json
    return _to_bytes if PhysicalType.BINARY in kinds else _to_text


def _to_text(value: Any) -> Any:
    return value if isinstance(value, str | bytes) else str(value)


def _to_bytes(value: Any) -> bytes:
    return value if isinstance(value, bytes) else str(value).encode()


def _normalize_number(value: Any) -> Any:
    text = _to_text(value)
    try:
        plain = f"{Decimal(text):f}"
    except ArithmeticError, TypeError:
        return text
    plain = plain.rstrip("0").rstrip(".") if "." in plain else plain
    return "0" if plain == "-0" else plain


def _normalize_float(value: Any) -> Any:
    """Engines disagree on a float's shortest text, so compare numbers. Adding 0.0 drops a zero's sign."""
    try:
        return float(value) + 0.0
    except ValueError:
        return value


def _to_float_if_exact(value: Any) -> Any:
    number, plain = _normalize_float(value), _normalize_number(value)
    texts = (repr(number), f"{number:.17g}", Decimal(number)) if isinstance(number, float) else ()
    return number if plain in map(_normalize_number, texts) else plain


def _parse_float_text(value: Any) -> Any:
    """Convert a value of a non-numeric column that is compared with a float column."""
    if isinstance(value, bytes) or (isinstance(value, str) and not _FLOAT_TEXT.fullmatch(value)):
        return value
    return _to_float_if_exact(value)


def _normalize_timestamp(value: Any) -> Any:
    if not isinstance(value, str):
        return _to_text(value)
    text, era, _ = value.replace("T", " ").partition(" BC")
    if "." in text:
        text = text.rstrip("0").rstrip(".")
    return text.removesuffix(" 00:00:00") + era


def _normalize_offsets(value: Any) -> Any:
    return _TIME_WITH_OFFSET.sub(_format_utc_seconds, value) if isinstance(value, str) else _to_text(value)


def _format_utc_seconds(match: re.Match[str]) -> str:
    year, month, day, clock, fraction, sign, offset, era = match.groups("")
    # The calendar repeats every 400 years, which brings any year into Python's range.
    cycles, year_in_cycle = divmod(1 - int(year) if era else int(year), 400)
    try:
        days = date(400 + year_in_cycle, int(month), int(day)).toordinal() + cycles * _DAYS_IN_400_YEARS
    except ValueError:  # it is text that only looks like a time
        return match[0]
    return f"\0{days * 86400 + _parse_seconds(clock) - int(f'{sign}1') * _parse_seconds(offset)}{fraction}\0"


def _parse_seconds(clock: str) -> int:
    return sum(int(part) * unit for part, unit in zip(clock.split(":"), (3600, 60, 1), strict=False))


def _normalize_duration(value: Any) -> Any:
    if not isinstance(value, str) or not value or not (match := _INTERVAL.fullmatch(value)):
        return _to_text(value)
    years, months, days, sign, hours, minutes, seconds = match.groups("0")
    clock = (int(hours) * 3600 + int(minutes) * 60) * 10**6 + Decimal(seconds) * 10**6
    microseconds = int(days) * 86400 * 10**6 + (-clock if sign == "-" else clock)
    return f"{int(years) * 12 + int(months)} months {_normalize_number(str(microseconds))} microseconds"


def _normalize_json(value: Any) -> Any:
    def tag_number(text: str) -> dict[str, str]:
        return {"\0number": _normalize_number(text)}

    try:
        return json.dumps(json.loads(value, parse_float=tag_number, parse_int=tag_number), sort_keys=True)
    except ValueError, TypeError, RecursionError:
        return _to_text(value)
