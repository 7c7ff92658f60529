"""Writes one table's rows to a CSV or Parquet file, and reads them back exactly."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Literal

import pyarrow as pa

from subjob.databases.csv_text import from_csv, to_csv
from subjob.schemas.physical import PhysicalColumn, PhysicalTable, PhysicalType, to_logical_column
from subjob.schemas.text import ValueConversionError, build_text_schema, parse_text, to_hex, to_text

Format = Literal["csv", "parquet"]
_EXACT_KINDS = (PhysicalType.INTEGER, PhysicalType.FLOAT, PhysicalType.BOOLEAN, PhysicalType.BINARY)


def write_csv(path: Path, table: PhysicalTable, batches: Iterable[pa.RecordBatch]) -> list[int]:
    """Return the sizes of the header and of each batch, so that no row is split when the file is read."""
    with path.open("wb") as file:
        sizes = [file.write(to_csv([pa.array([name]) for name in table.names]))]
        for batch in batches:
            columns = [to_hex(column) if column.type == pa.binary() else column for column in batch.columns]
            sizes.append(file.write(to_csv(columns)))
    return sizes


def read_csv(path: Path, table: PhysicalTable, sizes: list[int]) -> Iterator[pa.RecordBatch]:
    schema = build_text_schema(table.fields, enforced=table.enforces_types)
    with path.open("rb") as file:
        file.seek(sizes[0])
        for size in sizes[1:]:
            yield from_csv(file.read(size), schema)


def _build_parquet_schema(table: PhysicalTable, text_names: set[str]) -> pa.Schema:
    """Use Parquet's own types, except for `text_names` and for columns whose exact text matters."""

    def choose_type(field: PhysicalColumn) -> pa.DataType:
        is_exact = (table.enforces_types or field.kind in _EXACT_KINDS) and field.name not in text_names
        return to_logical_column(field).arrow_type if is_exact else pa.string()

    return pa.schema((field.name, choose_type(field)) for field in table.fields)


def write_parquet(
    path: Path, table: PhysicalTable, read_batches: Callable[[], Iterable[pa.RecordBatch]]
) -> None:
    """If a column has a value that its Parquet type can't hold, start again with that column as text."""
    from pyarrow import parquet  # slow to import

    text_names: set[str] = set()
    while True:
        schema = _build_parquet_schema(table, text_names)
        try:
            with path.open("wb") as file, parquet.ParquetWriter(file, schema, compression="zstd") as writer:
                for batch in read_batches():
                    columns = map(parse_text, batch.columns, schema.types, schema.names, strict=True)
                    writer.write_batch(pa.record_batch(list(columns), schema=schema))
            return
        except ValueConversionError as error:  # infinity, NaN, a year BC
            assert error.column and error.column not in text_names
            text_names.add(error.column)


def read_parquet(path: Path, table: PhysicalTable) -> Iterator[pa.RecordBatch]:
    from pyarrow import parquet

    schema = build_text_schema(table.fields, enforced=table.enforces_types)
    with path.open("rb") as file:
        groups = parquet.ParquetFile(file)
        for number in range(groups.num_row_groups):
            columns = groups.read_row_group(number, use_threads=False).columns
            yield pa.record_batch([to_text(column.combine_chunks()) for column in columns], schema=schema)
