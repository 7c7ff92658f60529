"""Reading any file as batches of a schema's columns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from subjob.errors import InputError
from subjob.files.batches import Batch, Cells, FileTable, Rejected
from subjob.files.conversion import ColumnConverter
from subjob.files.file_state import check_unchanged, wait_until_file_stable
from subjob.files.formats import load_format
from subjob.files.headers import ReadRequest, make_unique_names, rename_headers
from subjob.files.inference.discovery import discover_schema
from subjob.files.inference.notation import ColumnNotations
from subjob.files.options import FileOptions
from subjob.files.structure.data_rows import select_data_rows
from subjob.files.values.validation_errors import ValidationErrors
from subjob.paths import as_path, resolve_moved_path
from subjob.schemas import Schema
from subjob.schemas.text import to_plain_text
from subjob.streams.unchecked_rejects import REMEDY, get_reject_tracker

ValueCheck = Callable[[pa.Array, ValidationErrors], None]  # rejects more of a column's converted values

# Set while a step runs, so that it can commit its closed output for a path before that path is read.
before_read: ContextVar[Callable[[Path], None]] = ContextVar("before_read", default=lambda path: None)


def read(path: str | Path, schema: Schema | None = None, **options: Any) -> Reader:
    """Open a file; iterate over the result for its batches. The options are the fields of `FileOptions`.

    With no schema, the file's header names the columns, and a first pass through the file finds their types.
    """
    file_options = FileOptions(**options)
    before_read.get()(as_path(path))
    table = open_table(path, schema, file_options)
    return Reader(table, schema or discover_schema([table], file_options), file_options)


def open_table(path: str | Path, schema: Schema | None, options: FileOptions) -> FileTable:
    path = resolve_moved_path(as_path(path))
    state = wait_until_file_stable(path)
    request = ReadRequest(schema, options)
    table = load_format(path, options).open_table(path, request)
    if not table.headers and table.header_row:
        raise InputError(
            f"{table.location} has nothing in row {table.header_row}.",
            f"Give the header's row, counting empty ones. {options.format_hint('header_row', 'NUMBER')}",
            id="header.empty_row",
            path=table.path,
            row=table.header_row,
        )
    if not table.headers and table.header_row is not None:
        raise InputError(
            f"{table.location} is empty: it has no header and no rows.",
            "Check the program that wrote it.",
            id="file.empty",
            path=table.path,
        )

    def scan(positions: Sequence[int]) -> Iterator[Cells]:
        yield from table.scan(positions)
        check_unchanged(path, state)

    return rename_headers(select_data_rows(replace(table, scan=scan), request), options)


class Reader:
    """Reads a file's table with a schema. Each iteration starts at the first row."""

    def __init__(
        self,
        table: FileTable,
        schema: Schema,
        options: FileOptions,
        checks: Mapping[str, ValueCheck] | None = None,
        notations: ColumnNotations | None = None,
    ) -> None:
        """Readers that share `notations` read dates and decimal marks in the same way."""
        notations, names = notations or ColumnNotations([table]), make_unique_names(table.headers)
        self._tracker = get_reject_tracker()
        self.schema, self.place, self.header_row = schema, table.location, table.header_row
        self._table, self._checks = table, checks or {}
        self._positions = ReadRequest(schema, options).find_positions(table)
        self._converters = {}
        for column in schema:
            if (position := self._positions.get(column.name)) is not None:
                if table.schema:  # the file's own patterns and decimal marks come first
                    file_column = table.schema.columns[position]
                    column = replace(column, pattern=file_column.pattern or column.pattern)
                    column = replace(column, decimal=file_column.decimal or column.decimal)
                notation = notations.get_notation(names[position], options)
                self._converters[column.name] = ColumnConverter(column, notation, options)

    def __iter__(self) -> Iterator[Batch]:
        keys = []
        for cells in self._table.scan(list(self._positions.values())):
            data, rows, rejected = self._convert_cells(cells)
            if not rejected:
                yield Batch(data, rows, rejected)
                continue
            keys.append(key := (self.place, rejected[0].row))
            description = f"{self.place} has rejected rows that were never read, such as {rejected[0]}."
            on_data = partial(self._tracker.mark_used, key, description)
            yield Batch(data, rows, rejected, on_data, partial(self._tracker.mark_checked, key))
        unchecked, path = self._tracker.find_unchecked(), self._table.path
        for key in keys:
            if key in unchecked:
                raise InputError(unchecked[key], REMEDY, id="rejects.unchecked", path=path, row=key[1])

    def read_all(self) -> tuple[pa.Table, pa.ChunkedArray, list[Rejected]]:
        """Return all rows in memory, their numbers, and the rejected rows."""
        batches = list(self)
        return (
            pa.Table.from_batches([batch.data for batch in batches], self.schema.arrow),
            pa.chunked_array([batch.rows for batch in batches], pa.int64()),
            [row for batch in batches for row in batch.rejected],
        )

    def _convert_cells(self, cells: Cells) -> tuple[pa.RecordBatch, pa.Array, list[Rejected]]:
        converted: dict[str, pa.Array] = {}
        row_errors: dict[int, tuple[str, str]] = {}
        for index, (name, converter) in enumerate(self._converters.items()):
            converted[name], column_errors = converter.convert(cells.columns[index], cells.typed.get(index))
            if check := self._checks.get(name):
                check(converted[name], column_errors)
            for row, reason in column_errors.reasons.items():
                row_errors.setdefault(row, (name, reason))
        rows = cells.rows
        columns = [
            converted[column.name] if column.name in converted else pa.nulls(len(rows), column.arrow_type)
            for column in self.schema
        ]
        data = pa.record_batch(columns, self.schema.names)
        rejected = [
            Rejected(number, self._map_fields_to_columns(fields), reason, fields=fields)
            for number, fields, reason in cells.malformed
        ]
        if row_errors:
            rejected = sorted([*rejected, *self._iter_rejected(cells, row_errors)], key=lambda row: row.row)
            valid_indexes = np.delete(np.arange(len(rows)), list(row_errors))
            data, rows = data.take(valid_indexes), rows.take(valid_indexes)
        return data, rows, rejected

    def _iter_rejected(self, cells: Cells, row_errors: dict[int, tuple[str, str]]) -> Iterator[Rejected]:
        indices, absent = pa.array(list(row_errors)), dict.fromkeys(self.schema.names)
        texts = [to_plain_text(column.take(indices)).to_pylist() for column in cells.columns]
        row_texts = zip(*texts, strict=True)
        numbers = cells.rows.take(indices).to_pylist()
        for number, values, (column, reason) in zip(numbers, row_texts, row_errors.values(), strict=True):
            yield Rejected(number, absent | dict(zip(self._positions, values, strict=True)), reason, column)

    def _map_fields_to_columns(self, fields: list[str]) -> dict[str, str | None]:
        texts = {name: fields[index] for name, index in self._positions.items() if index < len(fields)}
        return {name: texts.get(name) or None for name in self.schema.names}
