"""Formatting values for a text file, with the column's decimal mark or date pattern."""

from datetime import date, datetime, time

import pyarrow as pa
import pyarrow.compute as pc

from subjob.files.options import FileOptions
from subjob.schemas import Column, Schema, Type
from subjob.schemas.date_patterns import DatePattern
from subjob.schemas.text import map_distinct, to_plain_text


def format_batch(batch: pa.RecordBatch, schema: Schema, options: FileOptions) -> list[pa.Array]:
    return [format_column(values, column, options) for values, column in zip(batch, schema, strict=True)]


def format_column(values: pa.Array, column: Column, options: FileOptions) -> pa.Array:
    arrow_type = values.type
    has_fraction = pa.types.is_decimal(arrow_type) or pa.types.is_floating(arrow_type)
    if has_fraction and (column.decimal or options.decimal) == ",":
        return pc.replace_substring(to_plain_text(values), ".", ",")
    pattern = column.pattern or (None if column.type is Type.TIME else options.date_pattern)
    if pattern and pa.types.is_temporal(arrow_type) and not pa.types.is_duration(arrow_type):
        return _format_dates(values, DatePattern(pattern), options.timezone)
    return to_plain_text(values)


def _format_dates(values: pa.Array, pattern: DatePattern, timezone: str | None) -> pa.Array:
    if timezone and pattern.has_time and not pattern.has_zone and getattr(values.type, "tz", None):
        values = values.cast(pa.timestamp(values.type.unit, timezone))  # as it will be read

    def format_date(value: date | time) -> str:
        if isinstance(value, time):
            return pattern.format(datetime.combine(date.min, value))
        if not isinstance(value, datetime):
            return pattern.format(datetime.combine(value, time()))
        return pattern.format(value) + ("" if pattern.has_time else f" {value.timetz()}")

    return map_distinct(values, format_date, pa.string())
