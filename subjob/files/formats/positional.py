"""Positional text: each column has a width. The layout is a schema, kept beside the file."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import accumulate, pairwise
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from subjob.errors import UsageError
from subjob.files.batches import Cells, FileTable, MalformedRow
from subjob.files.disk import get_schema_path, write_atomically, write_chunks
from subjob.files.formats.byte_widths import LineAligner
from subjob.files.headers import ReadRequest
from subjob.files.lines import iter_line_blocks
from subjob.files.options import FileOptions
from subjob.files.values.formatting import format_batch, format_column
from subjob.files.values.validation_errors import refuse_values
from subjob.schemas.logical import DATE_TYPES, NUMBER_TYPES, Column, Schema, Type
from subjob.schemas.text import concatenate_to_bytes, replace_empty_with_null
from subjob.streams.spool import Spool

_WIDEST_TIMESTAMP = datetime(2000, 9, 30, 23, 59, 59, 999_999)
_WIDTHS = {
    Type.INTEGER: 11,
    Type.BIGINT: 20,
    Type.FLOAT: 25,
    Type.BOOLEAN: 5,
    Type.DATE: 10,
    Type.TIME: 15,
    Type.TIMESTAMP: 26,
    Type.TIMESTAMPTZ: 32,
}


def open_table(path: Path, request: ReadRequest) -> FileTable:
    options, schema_path = request.options, get_schema_path(path)
    layout = Schema.from_yaml(schema_path) if schema_path.exists() else request.schema
    if layout is None:
        raise UsageError(
            f"{path} is positional, and the widths of its columns are unknown.",
            f"Give a schema with each column's length, or save one as {schema_path}.",
            id="positional.layout_missing",
            path=path,
        )
    widths = [_compute_width(column, options) or 0 for column in layout]
    if 0 in widths:
        name = layout.names[widths.index(0)]
        cause = f"{path} is positional, and column {name} has no width."
        raise UsageError(cause, "Give it a length.", id="positional.width_missing", path=path, column=name)
    bounds = list(accumulate(widths, initial=0))
    number_columns = [index for index, column in enumerate(layout) if column.type in NUMBER_TYPES]

    def scan(positions: Sequence[int]) -> Iterator[Cells]:
        number, aligner = 1, LineAligner(bounds, number_columns, options.encoding)
        for block in iter_line_blocks(path, options):
            lines = pa.array(block.splitlines(), pa.string())
            rows = pa.arange(number, number + len(lines))
            number += len(lines)
            is_blank = pc.equal(pc.utf8_trim_whitespace(lines), "")
            is_data_row = pc.and_not(pc.greater(rows, options.header_row or 0), is_blank)
            lines, misaligned = aligner.normalize_padding(lines.filter(is_data_row), block.isascii())
            rows, is_malformed = rows.filter(is_data_row), _find_wrong_lengths(lines, bounds, number_columns)
            if misaligned is not None:
                is_malformed = pc.or_(is_malformed, misaligned)
            malformed = list(_iter_malformed(lines.filter(is_malformed), rows.filter(is_malformed), bounds))
            lines, rows = lines.filter(pc.invert(is_malformed)), rows.filter(pc.invert(is_malformed))
            yield Cells([slice_column(lines, position) for position in positions], rows, malformed)

    def slice_column(lines: pa.Array, position: int) -> pa.Array:
        trim = pc.utf8_trim if layout.columns[position].type in NUMBER_TYPES else pc.utf8_rtrim
        text = pc.utf8_slice_codeunits(lines, bounds[position], bounds[position + 1])
        return replace_empty_with_null(trim(text, " "))

    return FileTable(str(path), layout.names, scan, schema=layout)


def _find_wrong_lengths(lines: pa.Array, bounds: list[int], number_columns: list[int]) -> pa.Array:
    length = pc.utf8_length(lines)
    is_wrong = pc.greater(pc.utf8_length(pc.utf8_rtrim(lines, " ")), bounds[-1])
    # Editors drop the spaces that end a line, but a line that ends inside a number was truncated.
    for index in number_columns:
        start, end = bounds[index : index + 2]
        is_wrong = pc.or_(is_wrong, pc.and_(pc.greater(length, start), pc.less(length, end)))
    return is_wrong


def _iter_malformed(lines: pa.Array, rows: pa.Array, bounds: list[int]) -> Iterator[MalformedRow]:
    for number, line in zip(rows.to_pylist(), lines.to_pylist(), strict=True):
        reason = f"has {len(line)} characters where the layout has {bounds[-1]}"
        if not line.isascii() and len(line) <= bounds[-1]:
            reason += ", and may be padded by bytes"
        yield MalformedRow(number, [line[start:end] for start, end in pairwise([*bounds, None])], reason)


def _compute_width(column: Column, options: FileOptions) -> int | None:
    """Return the declared width, or that of the type's longest value."""
    if column.length is not None:
        return column.length
    if column.type is Type.DECIMAL:
        return len("-0.") + column.precision - (column.precision > column.scale) - (column.scale == 0)
    pattern = column.pattern or (None if column.type is Type.TIME else options.date_pattern)
    if pattern and pa.types.is_temporal(column.arrow_type):
        widest = pa.array([_WIDEST_TIMESTAMP]).cast(column.arrow_type)
        return len(format_column(widest, column, options)[0].as_py())
    return _WIDTHS.get(column.type)


def write(path: Path, batches: Iterable[pa.RecordBatch], schema: Schema, options: FileOptions) -> None:
    """A column that has no width gets that of its longest value, so the rows first go to a temporary file."""
    widths = {column.name: _compute_width(column, options) for column in schema}
    max_lengths = {name: 1 for name, width in widths.items() if width is None}
    with write_atomically(get_schema_path(path)) as layout_path:
        spool = Spool()
        for batch in batches:
            spool.add(formatted := pa.record_batch(format_batch(batch, schema, options), schema.names))
            for name, length in max_lengths.items():
                max_lengths[name] = max(length, pc.max(pc.utf8_length(formatted[name])).as_py() or 0)
        layout = Schema(
            _build_layout_column(column, (widths | max_lengths)[column.name], options) for column in schema
        )
        layout_path.write_text(layout.to_yaml(), encoding="utf-8")
        write_chunks(path, _iter_chunks(path, spool, layout), options)


def _build_layout_column(column: Column, width: int | None, options: FileOptions) -> Column:
    """Add the settings that are needed to read the column back."""
    if column.type in (Type.DECIMAL, Type.FLOAT):
        column = replace(column, decimal=column.decimal or options.decimal or ".")
    if column.type in DATE_TYPES:
        column = replace(column, pattern=column.pattern or options.date_pattern)
    return replace(column, length=width)


def _iter_chunks(path: Path, batches: Iterable[pa.RecordBatch], layout: Schema) -> Iterator[memoryview]:
    row_count = 0
    for batch in batches:
        fields = []
        for text, column in zip(batch.columns, layout, strict=True):
            too_wide, width = pc.greater(pc.utf8_length(text), column.length), column.length
            refuse_values(too_wide, path, row_count, column.name, f"doesn't fit in {width} characters")
            has_line_break = pc.match_substring_regex(text, r"[\r\n]")
            refuse_values(has_line_break, path, row_count, column.name, "has a line break")
            pad = pc.utf8_lpad if column.type in NUMBER_TYPES else pc.utf8_rpad
            fields.append(pad(pc.fill_null(text, ""), column.length))
        yield concatenate_to_bytes(*fields, "\n")
        row_count += batch.num_rows
