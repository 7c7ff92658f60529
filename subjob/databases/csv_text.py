"""Rows of text as the CSV that COPY and dumps use: NULL is an empty field, and empty text is ""."""

import pyarrow as pa
from pyarrow import csv

from subjob.schemas.text import from_hex


def to_csv(columns: list[pa.Array]) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    batch = pa.RecordBatch.from_arrays(columns, [str(index) for index in range(len(columns))])
    csv.write_csv(batch, sink, csv.WriteOptions(include_header=False, batch_size=4096))
    return sink.getvalue()


def from_csv(lines: bytes | bytearray, schema: pa.Schema) -> pa.RecordBatch:
    """Parse one or more complete rows. Binary values are in hexadecimal."""
    names = [str(index) for index in range(len(schema))]
    table = csv.read_csv(
        pa.py_buffer(",".join(names).encode() + b"\n" + lines),  # at the very start, Arrow would drop a BOM
        csv.ReadOptions(use_threads=False, block_size=len(lines) + (1 << 16)),
        csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    columns = zip(table.combine_chunks().to_batches()[0].columns, schema, strict=True)
    arrays = [from_hex(text) if field.type == pa.binary() else text for text, field in columns]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)
