"""Workbooks: finding the sheet that holds the table, and reading its cells as text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from subjob.errors import InputError, UsageError, suggest_name
from subjob.files.batches import Cells, FileTable, MalformedRow, TextRow
from subjob.files.formats.workbooks.merged_cells import MergedCells
from subjob.files.formats.workbooks.regions import (
    Region,
    check_adjoining_rows,
    find_regions,
    get_table_region,
    parse_region,
)
from subjob.files.formats.workbooks.sheets import Sheet, Workbook
from subjob.files.formats.workbooks.workbook_output import MAX_SHEET_ROWS, write
from subjob.files.headers import SAMPLE_ROWS, ReadRequest, apply_rename, build_data_row_mask, normalize_name
from subjob.files.inference.header_row import count_filled, find_first_filled
from subjob.schemas.text import format_duration, replace_empty_with_null

__all__ = ["open_table", "write"]

BATCH_ROWS = 16_384


@dataclass(frozen=True)
class _TableCandidate:
    sheet: Sheet
    region: Region
    header: TextRow
    sample_rows: list[TextRow]
    names: list[str]  # the header, after `rename`

    @property
    def name(self) -> str:
        """The value of the option `sheet` that selects it."""
        return self.region.table.name if self.region.table and self.region.column_stop else self.sheet.name

    @property
    def row_start(self) -> int:
        return max(self.header.number, self.region.row_start)

    @property
    def has_rows(self) -> bool:
        return any(row.number > self.header.number for row in self.sample_rows)

    def is_continued_by(self, other: _TableCandidate) -> bool:
        return self.sheet.height == MAX_SHEET_ROWS and other.header == self.header


def open_table(path: Path, request: ReadRequest) -> FileTable:
    workbook = Workbook(path)
    candidates = [_build_candidate(*selection, request) for selection in _select_regions(workbook, request)]
    parts = _choose_candidates(path, candidates, request)
    first = parts[0]
    check_adjoining_rows(first.sheet, first.region, request.options)
    if first.region.header_row is None:
        request.check_header(first.header, first.sample_rows, path, first.sheet.name)
    if request.options.sheet and first.sheet.height == MAX_SHEET_ROWS:
        for name in workbook.sheet_names[workbook.sheet_names.index(parts[-1].sheet.name) + 1 :]:
            following = _build_candidate(workbook.read_sheet(name), first.region, request)
            if not parts[-1].is_continued_by(following):
                break
            parts.append(following)

    merged_cells = [
        MergedCells(part.sheet, part.row_start, part.region.column_start, part.names, request.options)
        for part in parts
    ]

    def scan(positions: Sequence[int]) -> Iterator[Cells]:
        for index, part in enumerate(parts):
            yield from _scan_candidate(part, merged_cells[index], positions, index * MAX_SHEET_ROWS)

    def check_cells(rows: Sequence[int] | pa.Array, positions: Sequence[int]) -> None:
        for index, part in enumerate(parts):
            row_indexes = np.asarray(rows) - index * MAX_SHEET_ROWS - 1
            columns = [part.region.column_start + position for position in positions]
            merged_cells[index].check_cells(row_indexes, columns)
            part.sheet.check_formulas(row_indexes, columns)

    return FileTable(
        str(path),
        first.header.fields,
        scan,
        first.header.number,
        sheet_name=first.sheet.name,
        first_column=first.region.column_start,
        total_rows=_get_declared_total_rows(first),
        merged_rows={row + 1 for (row, left), (_, right) in first.sheet.merged_ranges if left < right},
        check_cells=check_cells,
    )


def _get_declared_total_rows(candidate: _TableCandidate) -> list[int]:
    """A table beside the candidate's first column may have its totals in a row that is data here."""
    column = candidate.region.column_start + find_first_filled(candidate.header.fields)
    tables = (table for table in candidate.sheet.tables if table.column_start <= column < table.column_stop)
    return [number for table in tables for number in table.total_rows]


def _select_regions(workbook: Workbook, request: ReadRequest) -> list[tuple[Sheet, Region]]:
    """Resolve the option `sheet`: a sheet's name, a declared table's name, or SHEET!RANGE."""
    options, selector = request.options, request.options.sheet
    if names := workbook.sheet_names if selector is None else _match_sheet_names(workbook, selector):
        sheets = map(workbook.read_sheet, names)
        return [(sheet, region) for sheet in sheets for region in find_regions(sheet, options)]
    selector = selector or ""
    tables = [(name, table) for name in workbook.sheet_names for table in workbook.read_tables(name)]
    for name, table in tables:
        if table.name.casefold() == selector.casefold():
            return [(sheet := workbook.read_sheet(name), get_table_region(table, sheet))]
    sheet_name, _, reference = selector.rpartition("!")
    for name in _match_sheet_names(workbook, sheet_name.strip("'")):
        try:
            return [(sheet := workbook.read_sheet(name), parse_region(reference, sheet))]
        except ValueError:
            raise UsageError(
                f"In sheet={selector!r}, {reference!r} is not a range.",
                "Write columns as A:D, a rectangle as A3:D20, or a table's first cell as A3.",
                id="workbook.invalid_range",
                parameter="sheet",
            ) from None
    table_names = [table.name for _, table in tables]
    raise InputError(
        f"{workbook.path} has no sheet {selector}. Its sheets are: {', '.join(workbook.sheet_names)}."
        + (f" Its tables are: {', '.join(table_names)}." if tables else ""),
        f"{suggest_name(selector, workbook.sheet_names + table_names)} "
        f"{options.format_hint('sheet', 'NAME')}",
        id="workbook.sheet_not_found",
        path=workbook.path,
    )


def _match_sheet_names(workbook: Workbook, name: str) -> list[str]:
    if name in workbook.sheet_names:
        return [name]
    return [other for other in workbook.sheet_names if normalize_name(other) == normalize_name(name)]


def _build_candidate(sheet: Sheet, region: Region, request: ReadRequest) -> _TableCandidate:
    numbered = enumerate(islice(sheet.iter_rows(), region.row_start, region.row_stop), region.row_start + 1)
    columns = slice(region.column_start, region.column_stop)
    rows = (TextRow(number, list(map(_format_cell, cells[columns]))) for number, cells in numbered)
    options, filled_rows = request.options, (row for row in rows if count_filled(row.fields))
    sample_rows = list(islice(filled_rows, (options.header_row or 0) + SAMPLE_ROWS))
    is_declared = options.header_row is None and sample_rows and sample_rows[0].number == region.header_row
    header = sample_rows[0] if is_declared else request.choose_header(sample_rows)
    return _TableCandidate(sheet, region, header, sample_rows, apply_rename(header.fields, options.rename))


def _choose_candidates(
    path: Path, candidates: list[_TableCandidate], request: ReadRequest
) -> list[_TableCandidate]:
    """Return the sheet that holds the table, and those in which it continues after the row limit."""

    def score_candidate(candidate: _TableCandidate) -> tuple[int, ...]:
        headers = candidate.header.fields
        missing_count = len(request.find_missing_columns(candidate.names))
        return (
            -missing_count,
            request.count_matches(headers) > 0,
            candidate.sheet.is_visible,
            candidate.has_rows,
            min(count_filled(headers), 2),
        )

    highest = max(map(score_candidate, candidates))
    first, *others = best = [candidate for candidate in candidates if score_candidate(candidate) == highest]
    if request.find_missing_columns(first.names) or not first.has_rows:
        return [first]
    if all(map(_TableCandidate.is_continued_by, best, others, strict=False)):
        return best
    names = ", ".join(candidate.name for candidate in best)
    if all(candidate.sheet is first.sheet for candidate in others):
        cause = f"{first.sheet.location} has {'two' if len(best) == 2 else len(best)} tables: {names}."
    else:
        cause = f"{path} has a table in several sheets: {names}."
    raise InputError(
        cause,
        f"Choose one. {request.options.format_hint('sheet', first.name)}",
        id="workbook.ambiguous_table",
        path=path,
        count=len(best),
    )


def _scan_candidate(
    candidate: _TableCandidate, merged_cells: MergedCells, positions: Sequence[int], rows_before: int
) -> Iterator[Cells]:
    sheet, region, header = candidate.sheet, candidate.region, candidate.header
    row_start = candidate.row_start
    row_stop = region.row_stop and max(region.row_stop, row_start)
    rows = merged_cells.fill_rows(islice(sheet.iter_rows(), row_start, row_stop))
    if region.column_start or region.column_stop:
        rows = (cells[region.column_start : region.column_stop] for cells in rows)
    formula_rows = pa.array(np.unique(sheet.uncomputed_cells[:, 0]) + rows_before + 1)
    number = rows_before + row_start + 1
    while batch := list(islice(rows, BATCH_ROWS)):
        numbers = pa.arange(number, number + len(batch))
        table = _build_cells(batch, numbers)
        if not table.columns:
            return
        if any(text.null_count < len(text) for text in table.columns[len(header.fields) :]):
            raise InputError(
                f"{sheet.location} has no header, and more than the {len(header.fields)} columns expected.",
                "Give a schema that names them all.",
                id="workbook.extra_columns",
                path=sheet.path,
            )
        is_data_row = build_data_row_mask(table.columns, header.fields)
        # A row of only uncomputed formulas has no value, but footer_rows must count it.
        empty_rows = numbers.filter(pc.and_not(pc.is_in(numbers, formula_rows), is_data_row)).to_pylist()
        malformed = [MalformedRow(row, [], "has only formulas with no stored value") for row in empty_rows]
        yield replace(table.select_columns(positions).filter_rows(is_data_row), malformed=malformed)
        number += len(batch)


def _build_cells(rows: list[list[Any]], numbers: pa.Array) -> Cells:
    columns, typed = [], {}
    for index, values in enumerate(zip(*rows, strict=True)):
        if set(map(type, values)) != {str}:
            typed[index] = pa.array([type(value) is not str for value in values], pa.bool_())
        texts = list(map(_format_cell, values)) if index in typed else values
        columns.append(replace_empty_with_null(pa.array(texts, pa.string())))
    return Cells(columns, numbers, typed=typed)


def _format_cell(cell: Any) -> str:
    """Return the cell's value as text, whatever its display format."""
    if type(cell) is str:
        return cell
    if type(cell) is float:
        if cell.is_integer() and abs(cell) <= 2**53:
            return str(int(cell))
        return f"{Decimal(f'{cell:.15g}'):f}"  # a spreadsheet's 15 digits: 0.1 + 0.2 is 0.3
    if isinstance(cell, bool):
        return "true" if cell else "false"
    if isinstance(cell, timedelta):
        return format_duration(6, cell // timedelta(microseconds=1))
    return str(cell)
