"""Parquet, which declares its own types."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from subjob.errors import InputError, UsageError
from subjob.files.batches import Cells, FileTable
from subjob.files.disk import is_gzip, open_decompressed, write_atomically
from subjob.files.formats.json_output import encode_json_values
from subjob.files.headers import ReadRequest, make_unique_names
from subjob.files.limits import MEBIBYTE, check_column_count
from subjob.files.options import FileOptions
from subjob.schemas import Column, Schema, Type
from subjob.schemas.text import to_plain_text

BATCH_ROWS = 32_768


@contextmanager
def _open_parquet(path: Path, int96_unit: str = "us") -> Iterator[pq.ParquetFile]:
    with open_decompressed(path) as file:
        if not file.seekable():
            raise InputError(
                f"{path} can't be read as Parquet without random access.",
                "Unpack it first.",
                id="parquet.not_seekable",
                path=path,
            )
        try:
            # Spark and Hive write timestamps as INT96. In nanoseconds, years past 2262 would overflow.
            yield pq.ParquetFile(
                file, buffer_size=MEBIBYTE, pre_buffer=False, coerce_int96_timestamp_unit=int96_unit
            )
        except pa.ArrowException, OSError:
            raise InputError(
                f"{path} is truncated, damaged, or not Parquet.",
                "Copy it again.",
                id="parquet.invalid",
                path=path,
            ) from None


def open_table(path: Path, request: ReadRequest) -> FileTable:
    with _open_parquet(path) as file:
        fields = file.schema_arrow
        has_int96 = any(column.physical_type == "INT96" for column in file.schema)
    check_column_count(len(fields), path)
    schema = Schema(map(Column.from_arrow, make_unique_names(fields.names), fields.types, strict=True))

    def iter_batches(positions: Sequence[int], int96_unit: str) -> Iterator[pa.RecordBatch]:
        # Arrow picks columns by name, and takes a dot for a step into a nested one.
        by_name = len(set(fields.names)) == len(fields) and "." not in "".join(fields.names)
        names = [fields.names[position] for position in positions]
        with _open_parquet(path, int96_unit) as file:
            for batch in file.iter_batches(BATCH_ROWS, columns=names if by_name else None):
                yield batch.select(names if by_name else list(positions))

    def scan(positions: Sequence[int]) -> Iterator[Cells]:
        row, in_nanoseconds = 1, iter_batches(positions, "ns")
        columns = [schema.columns[position] for position in positions]
        for batch in iter_batches(positions, "us"):
            arrays = batch.columns
            if has_int96:
                arrays = list(map(_restore_nanoseconds, arrays, next(in_nanoseconds).columns, strict=True))
            arrays = list(map(_normalize_array, arrays, columns, strict=True))
            yield Cells(arrays, pa.arange(row, row + batch.num_rows))
            row += batch.num_rows

    return FileTable(str(path), fields.names, scan, header_row=None, schema=schema)


def _restore_nanoseconds(values: pa.Array, exact: pa.Array) -> pa.Array:
    """Restore the digits that reading INT96 in microseconds has truncated, if there are any."""
    if values.type == exact.type:
        return values
    if pa.types.is_nested(values.type):
        text, exact_text = encode_json_values(values), encode_json_values(exact)
        # The two differ only in their last digits, unless a year has overflowed in `exact`.
        in_seconds = [
            pc.replace_substring_regex(encoded, r'(:\d\d)\.\d+"', r'\1"') for encoded in (text, exact_text)
        ]
        return pc.if_else(pc.equal(*in_seconds), exact_text, text)
    is_truncated = pc.not_equal(pc.multiply(values.cast(pa.int64()), 1000), exact.cast(pa.int64()))
    if not is_truncated.true_count:
        return values
    return pc.if_else(is_truncated, to_plain_text(exact), to_plain_text(values))


def _normalize_array(values: pa.Array, column: Column) -> pa.Array:
    if pa.types.is_nested(values.type):
        return encode_json_values(values)
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_duration(values.type):
        return to_plain_text(values)
    if isinstance(values, pa.UuidArray):
        return pa.array([value and str(value) for value in values.to_pylist()], pa.string())
    return values.cast(column.arrow_type) if column.type in (Type.TEXT, Type.BINARY) else values


def write(path: Path, batches: Iterable[pa.RecordBatch], schema: Schema, options: FileOptions) -> None:
    if is_gzip(path):
        raise UsageError(
            "Parquet is compressed already.",
            f"Name the file {path.stem}.",
            id="file.unsupported_suffix",
            path=path,
        )
    with write_atomically(path) as partial_path, pq.ParquetWriter(partial_path, schema.arrow) as writer:
        for batch in batches:
            arrays = [_cast_exactly(array, column, path) for array, column in zip(batch, schema, strict=True)]
            writer.write_batch(pa.record_batch(arrays, schema.names))


def _cast_exactly(values: pa.Array, column: Column, path: Path) -> pa.Array:
    values = _normalize_array(values, column)
    if pa.types.is_floating(values.type) and column.type is Type.DECIMAL:
        values = to_plain_text(values)  # Arrow would round a float, but refuses to round text
    try:
        return values.cast(column.arrow_type)
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        raise InputError(
            f"{path} was not written: column {column.name} has a value that doesn't fit {column.type_name}.",
            "Change the value, or the column's type.",
            id="file.unwritable_value",
            path=path,
            column=column.name,
        ) from None
