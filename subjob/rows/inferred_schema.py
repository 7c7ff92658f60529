"""The schema of rows that no source declares: Python values, and the results of operations."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from itertools import batched, chain, repeat
from typing import Any

import pyarrow as pa

from subjob.schemas import Column, Schema, Type
from subjob.schemas.logical import build_decimal_type
from subjob.schemas.python_values import build_column, find_common_type, to_arrow
from subjob.schemas.text import ValueConversionError
from subjob.sources.sparse import SparseSchema

_BATCH_SIZE = 1_000

ColumnTypes = dict[str, Column | None]  # None where only the values can give the type


class InferredSchema(SparseSchema):
    """Column names and types, with no key, constraint or file format: a join or a union would break those.

    Unlike a declared schema, it doesn't select or convert an output's values. It supplies what the values
    can't: the columns of an output with no rows, and the type of a column that has only nulls.
    """

    untyped_names: frozenset[str]  # these are listed as text

    def __init__(self, types: Mapping[str, Column | None], origin: str = "") -> None:
        columns = (
            Column(name, column.type, precision=column.precision, scale=column.scale)
            if column
            else Column(name)
            for name, column in types.items()
        )
        super().__init__(columns, origin)
        self.untyped_names = frozenset(name for name, column in types.items() if column is None)


def get_column_types(schema: Schema | None) -> ColumnTypes:
    untyped_names = schema.untyped_names if isinstance(schema, InferredSchema) else ()
    return {column.name: None if column.name in untyped_names else column for column in schema or ()}


def get_origin(schema: Schema | None) -> str:
    return schema.origin if isinstance(schema, SparseSchema) else ""


def combine_origins(*schemas: Schema | None) -> str:
    """Return one origin for the combination, so that its columns are told apart from other combinations'."""
    if not any(map(get_origin, schemas)):
        return ""
    return " + ".join(get_origin(schema) or ",".join(get_column_types(schema)) for schema in schemas)


def add_columns(schema: Schema | None, types: ColumnTypes) -> Schema | None:
    if schema is None:
        return None
    return InferredSchema(get_column_types(schema) | types, combine_origins(schema, InferredSchema(types)))


def infer_schema(records: Iterable[dict[str, Any]]) -> Schema | None:
    """Return every column that any record has, or None if there are no records."""
    examples: dict[str, dict[type, Any]] = {}  # for each column, one value of each type
    for batch in batched(records, _BATCH_SIZE, strict=False):
        for name in dict.fromkeys(chain.from_iterable(batch)):
            values = list(map(dict.get, batch, repeat(name)))
            examples.setdefault(name, {}).update(zip(map(type, values), values, strict=True))
    types = {name: list(map(_infer_column, values.values())) for name, values in examples.items()}
    return _merge_types(types) if types else None


def merge_schemas(schemas: Sequence[Schema | None]) -> Schema | None:
    """Return the union of the schemas by column name, or None if none of them is known."""
    types: dict[str, list[Column | None]] = {}
    for schema in schemas:
        for name, column in get_column_types(schema).items():
            types.setdefault(name, []).append(column)
    return _merge_types(types, combine_origins(*schemas)) if types else None


def widen_type(value_type: pa.DataType, column: Column | None) -> pa.DataType:
    """Return the type for both an inferred column and its values. In a conflict, the values decide."""
    if column is not None:
        with suppress(ValueConversionError):
            return find_common_type(_get_value_type(column), value_type)
    return value_type


def _get_value_type(column: Column) -> pa.DataType:
    """Return the narrowest type that `to_arrow` gives for the column's values."""
    if column.type is Type.DECIMAL:
        return build_decimal_type(max(column.scale, 1), column.scale)
    return pa.int64() if column.type is Type.INTEGER else column.arrow_type


def _infer_column(value: Any) -> Column | None:
    try:
        return None if value is None else build_column("", to_arrow([value]).type)
    except ValueConversionError:
        return None


def _merge_types(types: Mapping[str, list[Column | None]], origin: str = "") -> InferredSchema:
    return InferredSchema({name: _merge_columns(list(filter(None, types[name]))) for name in types}, origin)


def _merge_columns(columns: list[Column]) -> Column | None:
    if len({column.arrow_type for column in columns}) <= 1:
        return columns[0] if columns else None
    types = (pa.int64() if column.type is Type.INTEGER else column.arrow_type for column in columns)
    try:
        return build_column("", reduce(find_common_type, types))
    except ValueConversionError:
        return None
