"""The width that a column needs for a source's actual values."""

from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from subjob.schemas.physical import PhysicalColumn, PhysicalTable, PhysicalType
from subjob.schemas.text import to_text
from subjob.schemas.widening import widen_column, widen_integer


def has_size_limit(field: PhysicalColumn) -> bool:
    sized_kinds = (PhysicalType.INTEGER, PhysicalType.DECIMAL, PhysicalType.TEXT)
    return field.kind in sized_kinds and field.size is not None


def widen_to_values(table: PhysicalTable, batches: Iterable[pa.RecordBatch]) -> PhysicalTable:
    """Return `table` with each number and text column wide enough for the values in `batches`."""
    fields = {field.name: field for field in table.fields if has_size_limit(field)}
    for batch in batches if fields else ():
        for name in fields.keys() & batch.schema.names:
            if len(values := batch[name].drop_null()):
                fields[name] = widen_column(fields[name], _build_fitting_field(values, fields[name]))
    return table.replace_fields(fields.values())


def _build_fitting_field(values: pa.Array, field: PhysicalColumn) -> PhysicalColumn:
    if field.kind is PhysicalType.TEXT:
        is_text = pa.types.is_string(values.type)
        return replace(field, size=_get_max_length(values)) if is_text else field
    if not (pa.types.is_integer(values.type) or pa.types.is_decimal(values.type)):
        return field
    parts = pc.extract_regex(to_text(values), r"0*(?P<whole>\d*)\.?(?P<fraction>\d*?)0*$").flatten()
    integer_digits, scale = map(_get_max_length, parts)
    if field.kind is PhysicalType.INTEGER and not scale:
        low, high = (int(Decimal(bound.as_py())) for bound in pc.min_max(values).values())
        return widen_integer(field, low, high)
    size = max(integer_digits + scale, 1)
    return replace(field, kind=PhysicalType.DECIMAL, size=size, scale=scale, unsigned=False)


def _get_max_length(text: pa.Array) -> int:
    return int(pc.max(pc.utf8_length(text)).as_py())
