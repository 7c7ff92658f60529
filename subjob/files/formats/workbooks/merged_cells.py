"""Cells merged down a column. A label applies to each row, but a repeated amount would inflate its sum."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

import numpy as np

from subjob.errors import InputError, UsageError
from subjob.files.formats.workbooks.sheets import Sheet
from subjob.files.headers import format_column_letters, normalize_name
from subjob.files.inference.header_row import find_first_filled, is_number
from subjob.files.inference.header_words import is_amount_name, is_key_name
from subjob.files.options import FileOptions


class MergedCells:
    def __init__(
        self, sheet: Sheet, row_start: int, column_start: int, names: Sequence[str], options: FileOptions
    ):
        """`row_start` and `column_start` index the first data cell, and `names` are the headers."""
        self._sheet, self._row_start, self._options = sheet, row_start, options
        self._names = dict(enumerate(names, column_start))
        self._first_column = column_start + find_first_filled(names)
        self._requested_names = _parse_requested_names(options, names)
        self._spans: dict[int, list[tuple[int, int]]] = defaultdict(list)  # column and last row, by first row
        for (top, column), (bottom, _) in sheet.merged_ranges:
            if row_start <= top < bottom and column in self._names:
                self._spans[top].append((column, bottom))
        self._ambiguous_rows: dict[int, set[int]] = defaultdict(set)  # by column; found by `fill_rows`

    def fill_rows(self, rows: Iterator[list[Any]]) -> Iterator[list[Any]]:
        """`rows` are the sheet's rows from `row_start` on."""
        return self._fill_spans(rows) if self._spans else rows

    def _fill_spans(self, rows: Iterator[list[Any]]) -> Iterator[list[Any]]:
        open_spans: list[tuple[int, int, Any, bool | None]] = []
        for index, cells in enumerate(rows, self._row_start):
            open_spans = [span for span in open_spans if span[1] >= index]
            # A row with no value of its own only makes the row above it taller.
            if open_spans and any(cell != "" for cell in cells):
                for column, _, value, is_repeated in open_spans:
                    if cells[column] == "" and is_repeated:
                        cells[column] = value
                    elif cells[column] == "" and is_repeated is None:
                        self._ambiguous_rows[column].add(index)
            open_spans += [
                (column, bottom, cells[column], self._should_repeat(column, cells[column]))
                for column, bottom in self._spans.get(index, ())
                if column < len(cells)
            ]
            yield cells

    def _should_repeat(self, column: int, value: Any) -> bool | None:
        """Return None if the value could be an identifier or an amount."""
        text, name = str(value).strip(), self._names[column]
        if not (isinstance(value, timedelta) or is_number(text)) or re.match(r"0\d", text):
            return True
        if is_key_name(name) or normalize_name(name) in (self._requested_names or ()):
            return True
        if is_amount_name(name):
            return False
        if column == self._first_column and re.fullmatch(r"\d+(?:\.0)?", text):  # tables start with their key
            return True
        return None if self._requested_names is None else False

    def check_cells(self, row_indexes: np.ndarray, column_indexes: Sequence[int]) -> None:
        """Raise InputError if a cell in these rows and columns continues an ambiguous merged number."""
        cells = [
            (column, int(row))
            for column in column_indexes
            if column in self._ambiguous_rows
            for row in np.intersect1d(row_indexes, list(self._ambiguous_rows[column]))[:1]
        ]
        if cells:
            (column, row), names = cells[0], ", ".join(self._names[column] for column, _ in cells)
            raise InputError(
                f"{self._sheet.location}, cell {format_column_letters(column)}{row + 1}, is merged with the "
                f"number above it. The merged numbers in {names} could be identifiers or amounts.",
                "Name the columns whose merged numbers apply to each row, or none if all count once. "
                + self._options.format_hint("fill_merged", "NAME, NAME"),
                id="workbook.ambiguous_merged_number",
                path=self._sheet.path,
                row=row + 1,
                column=self._names[column],
            )


def _parse_requested_names(options: FileOptions, names: Sequence[str]) -> set[str] | None:
    if options.fill_merged is None:
        return None
    requested = [] if options.fill_merged.lower() == "none" else options.fill_merged.split(",")
    for name in requested:
        if normalize_name(name) not in map(normalize_name, names):
            raise UsageError(
                f"fill_merged names {name.strip()!r}, which is not a column.",
                f"Use none, or some of: {', '.join(filter(str.strip, names))}.",
                id="column.not_found",
                parameter="fill_merged",
                column=name.strip(),
            )
    return set(map(normalize_name, requested))
