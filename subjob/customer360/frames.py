"""Helpers for pandas frames that are backed by Arrow. They convert both ways without copying values."""

from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

TEXT = pa.string()
NULL_TEXT = pa.scalar(None, TEXT)
type AnyColumn = pd.Series | pa.Array | pa.ChunkedArray


def to_frame(table: pa.Table) -> pd.DataFrame:
    return pd.DataFrame({name: to_series(table[name]) for name in table.column_names}, copy=False)


def to_table(frame: pd.DataFrame) -> pa.Table:
    return pa.table({name: to_array(frame[name]) for name in frame.columns})


def to_series(values: pa.Array) -> pd.Series:
    return pd.Series(pd.arrays.ArrowExtensionArray(values), copy=False)


def to_array(values: AnyColumn) -> pa.Array:
    """Return the values as one contiguous Arrow array."""
    values = pa.array(values) if isinstance(values, pd.Series) else values
    if not isinstance(values, pa.ChunkedArray):
        return values
    return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()


def conform_rows(rows: pa.Table | pa.RecordBatch, schema: pa.Schema, **overrides: Any) -> pa.Table:
    """Return `rows` with `schema`. An override is a column or a constant, and an absent column is null."""
    columns = dict(zip(rows.column_names, rows.columns, strict=True)) | overrides

    def build_column(field: pa.Field) -> pa.Array:
        if isinstance(values := columns.get(field.name), pa.Array | pa.ChunkedArray):
            return values.cast(field.type)
        return pa.repeat(pa.scalar(values, field.type), len(rows))

    return pa.table(list(map(build_column, schema)), schema=schema)


def is_true(condition: pd.Series | pa.Array) -> pa.Array:
    """SQL's IS TRUE: null becomes false."""
    return to_array(condition).fill_null(False)


def filter_rows(frame: pd.DataFrame, condition: pd.Series | pa.Array) -> pa.Table:
    return to_table(frame).filter(is_true(condition))


def take_rows(table: pa.Table, indices: pa.Array) -> pd.DataFrame:
    """Return a row for each index, and a row of nulls for a null index, as a left join does."""
    return to_frame(table.take(indices))


def scatter_rows(table: pa.Table, mask: pa.Array) -> pd.DataFrame:
    """The inverse of a filter: the table's rows where `mask` is true, and rows of nulls elsewhere."""
    return take_rows(table, pc.if_else(mask, pc.cumulative_sum(mask.cast(pa.int32()), start=-1), None))


def evaluate_cases(
    cases: Iterable[tuple[pd.Series, pd.Series | str | None]], default: str | None = None
) -> pd.Series:
    """SQL's CASE: for each row, the text of the first condition that is true."""
    conditions, texts = zip(*cases, strict=True)
    struct = pc.make_struct(*map(to_array, conditions), field_names=list(map(str, range(len(texts)))))
    values = [
        to_array(text) if isinstance(text, pd.Series) else pa.scalar(text, TEXT) for text in (*texts, default)
    ]
    return to_series(pc.case_when(struct, *values))


def round_half_up(amounts: pa.Array, scale: int) -> pa.Array:
    if amounts.type.scale <= scale:
        return amounts
    return pc.round(amounts, scale, "half_towards_infinity")


def is_distinct(left: pa.Array, right: pa.Array) -> pa.Array:
    """SQL's IS DISTINCT FROM."""
    return pc.coalesce(pc.not_equal(left, right), pc.xor(left.is_null(), right.is_null()))


def apply_where(values: pa.Array, condition: pa.Array, function: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Apply an expensive function only to the values for which `condition` is true."""
    condition = is_true(condition)
    if not condition.true_count:
        return values
    return pc.replace_with_mask(values, condition, function(values.filter(condition)))


def map_distinct(
    values: pa.Array, function: Callable[[Any], Any], result_type: pa.DataType = TEXT
) -> pa.Array:
    """Call a Python function once for each distinct value. Use it for columns of low cardinality."""
    encoded = values.dictionary_encode()
    results = [function(value) for value in encoded.dictionary.to_pylist()]
    return pa.array(results, result_type).take(encoded.indices)
