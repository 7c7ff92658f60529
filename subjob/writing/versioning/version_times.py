"""The values of `valid_from` and `valid_to`. In a column without a time zone, they are in the context's."""

from datetime import UTC, date, datetime, tzinfo

import pyarrow as pa

from subjob.schemas.clock import to_monotonic_local, to_utc
from subjob.schemas.physical import PhysicalColumn, PhysicalType
from subjob.schemas.text import to_text


def format_version_time(value: date, field: PhysicalColumn, zone: tzinfo) -> str:
    """Return the text that `field` stores for a date or a timestamp, rounded down to its precision."""
    if field.kind is PhysicalType.TIMESTAMPTZ:
        timestamp = to_utc(value, zone).replace(tzinfo=None)
    else:
        timestamp = to_monotonic_local(value, zone)
    if field.kind is PhysicalType.DATE:
        return str(timestamp.date())
    if excess := timestamp.microsecond % 10 ** (6 - min(field.scale or 0, 6)):
        timestamp = timestamp.replace(microsecond=timestamp.microsecond - excess)
    return str(timestamp)


def needs_conversion(source: PhysicalColumn, target: PhysicalColumn, zone: tzinfo) -> bool:
    """Whether the effective column `source` has another time zone than `target`, or may have one."""
    if source.kind is PhysicalType.TEXT:
        return not source.loose
    has_one_zone = (source.kind is PhysicalType.TIMESTAMPTZ) != (target.kind is PhysicalType.TIMESTAMPTZ)
    return has_one_zone and str(zone) != "UTC"


def convert_effective(
    values: pa.Array, source: PhysicalColumn, target: PhysicalColumn, zone: tzinfo
) -> pa.Array:
    """Convert the values of an effective column to text for `target`."""

    def convert(text: str) -> str:
        try:
            timestamp = datetime.fromisoformat(text)
        except ValueError:  # the column refuses it, unless it is PostgreSQL's `infinity`
            return text
        if source.kind is PhysicalType.TIMESTAMPTZ:
            timestamp = timestamp.replace(tzinfo=UTC)
        return format_version_time(timestamp, target, zone)

    distinct = to_text(values).dictionary_encode()
    return pa.array(map(convert, distinct.dictionary.to_pylist()), pa.string()).take(distinct.indices)
