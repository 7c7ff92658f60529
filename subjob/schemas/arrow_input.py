"""The forms in which rows can be handed to Subjob, all read as Arrow batches."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, Protocol

import pyarrow as pa

from subjob.errors import InputError, UsageError
from subjob.schemas.logical import Column, Schema
from subjob.schemas.python_values import build_column, to_arrow
from subjob.schemas.text import ValueConversionError, cast_values, to_plain_text


class ArrowStream(Protocol):
    """An Arrow table, a pandas or Polars frame, a DuckDB result, or `subjob.rows.Rows`."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


TabularData = ArrowStream | Iterable[pa.RecordBatch] | Iterable[Mapping[str, Any]]


def is_stream(data: object) -> bool:
    return hasattr(data, "__arrow_c_stream__")


def read_data(data: TabularData) -> tuple[Schema | None, Iterator[pa.RecordBatch]]:
    """Return the data's batches, and its schema if that is known without reading any."""
    if isinstance(data, pa.Table | pa.RecordBatch):
        return Schema.from_arrow(data.schema), iter(pa.table(data).to_batches())
    if is_stream(data):
        return read_stream(data)
    if isinstance(data, Mapping | str) or not isinstance(data, Iterable):
        raise UsageError(
            f"A {type(data).__name__} can't be written as rows.",
            "Give a list of dictionaries, a data frame, Arrow batches, or any Arrow stream.",
            id="rows.invalid_type",
        )
    return None, _iter_batches(iter(data))


def _iter_batches(items: Iterator[Any]) -> Iterator[pa.RecordBatch]:
    for first in items:
        if isinstance(first, pa.RecordBatch):
            yield from chain([first], items)
        elif is_stream(first):  # such as the chunks of pandas.read_csv
            yield from (batch for item in chain([first], items) for batch in read_stream(item)[1])
        else:
            yield _build_batch([dict(row) for row in chain([first], items)])


def _build_batch(rows: list[dict[str, Any]]) -> pa.RecordBatch:
    if any(row.keys() != rows[0].keys() for row in rows):
        raise UsageError(
            "The rows have different columns.",
            "Give each row all the columns, with None for null.",
            id="rows.inconsistent_columns",
        )
    columns = {}
    for name in rows[0]:
        try:
            values = to_arrow([row[name] for row in rows])
        except ValueConversionError as error:
            raise InputError(
                f"Column {name} can't be written: {error.reason}.",
                "Convert its values.",
                id="value.unfit",
                column=name,
            ) from None
        columns[name] = values.cast(build_column(name, values.type).arrow_type)
    return pa.record_batch(columns)


def read_stream(data: Any) -> tuple[Schema, Iterator[pa.RecordBatch]]:
    """Return the stream in the types that a `Schema` has. A value that would change is an error."""
    if (pandas := sys.modules.get("pandas")) and isinstance(data, pandas.DataFrame):
        try:  # an index without a name only numbers the rows
            data = pa.Table.from_pandas(data, preserve_index=any(data.index.names))
        except (pa.ArrowException, ValueError) as error:
            raise InputError(
                f"The data frame can't be read. {error.args[-1]}",
                "Give each column one type.",
                id="data_frame.unreadable",
            ) from None
    reader = pa.RecordBatchReader.from_stream(data)
    schema = Schema.from_arrow(reader.schema)

    def iter_batches() -> Iterator[pa.RecordBatch]:
        row_count = 0
        for batch in reader:
            try:
                columns = list(map(_cast_to_column, batch.columns, schema, strict=True))
                yield pa.record_batch(columns, schema=schema.arrow)
            except ValueConversionError as error:
                row_number = None if error.row is None else row_count + error.row + 1
                row = f", row {row_number}" if row_number else ""
                raise InputError(
                    f"Column {error.column} of the data{row}: {error.reason}.",
                    "Convert that column first.",
                    id="value.unfit",
                    column=error.column,
                    row=row_number,
                ) from None
            row_count += len(batch)

    return schema, iter_batches()


def _cast_to_column(values: pa.Array, column: Column) -> pa.Array:
    if pa.types.is_nested(values.type):
        raise ValueConversionError("no column type holds a list or a structure", column=column.name)
    if pa.types.is_dictionary(values.type):
        is_view = values.type.value_type == pa.string_view()
        values = pa.array(values.to_pylist(), pa.string()) if is_view else values.dictionary_decode()
    if pa.types.is_duration(values.type):
        return to_plain_text(values)
    reason = f"the type {column.type} can't hold the value exactly"
    return cast_values(values, column.arrow_type, reason, column.name)
