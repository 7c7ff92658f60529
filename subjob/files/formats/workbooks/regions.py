"""The part of a sheet that holds one table: a declared table, or a range that the option `sheet` names."""

from dataclasses import dataclass, replace
from itertools import islice, takewhile
from typing import Any

from subjob.errors import InputError
from subjob.files.formats.workbooks.sheet_metadata import DeclaredTable
from subjob.files.formats.workbooks.sheets import Sheet
from subjob.files.options import FileOptions
from subjob.files.structure.footer import format_footer_remedy

_MIN_TABLE_ROWS = 3  # of a table that is not declared, above one that is


@dataclass(frozen=True)
class Region:
    """Indexes start at 0, and the stops are exclusive. None is the edge of the sheet."""

    row_start: int = 0
    row_stop: int | None = None
    column_start: int = 0
    column_stop: int | None = None
    table: DeclaredTable | None = None

    @property
    def header_row(self) -> int | None:
        """The header's number, from 1, if the workbook declares it."""
        return self.table.row_start + 1 if self.table and self.table.has_header else None


def _count_values(cells: list[Any]) -> int:
    return sum(1 for cell in cells if not isinstance(cell, str) or cell.strip())


def parse_region(reference: str, sheet: Sheet) -> Region:
    """Parse `A1:C9`, `A:C`, `2:9`, or one cell, which starts a table. Raise ValueError for other text."""
    from openpyxl.utils import range_boundaries

    left, top, right, bottom = range_boundaries(reference.upper())
    if ":" in reference:
        return Region((top or 1) - 1, bottom, (left or 1) - 1, right)
    if not left or not top:
        raise ValueError(reference)
    header = next(islice(sheet.iter_rows(), top - 1, None), [])
    width = sum(1 for _ in takewhile(lambda cell: _count_values([cell]), header[left - 1 :]))
    return _extend_to_empty_row(Region(top - 1, top, left - 1, left - 1 + width), sheet)


def get_table_region(table: DeclaredTable, sheet: Sheet) -> Region:
    """A program that appends rows often leaves the declared range unchanged, so adjoining rows count too."""
    region = Region(table.row_start, table.row_stop, table.column_start, table.column_stop, table)
    return _extend_to_empty_row(region, sheet)


def _extend_to_empty_row(region: Region, sheet: Sheet) -> Region:
    row_stop, columns = region.row_stop or 0, slice(region.column_start, region.column_stop)
    if row_stop >= sheet.height:
        return region
    next_tables = [
        table.row_start
        for table in sheet.tables
        if table.row_start >= row_stop
        and table.column_start < columns.stop
        and table.column_stop > columns.start
    ]
    below = islice(sheet.iter_rows(), row_stop, min(next_tables, default=None))
    row_count = sum(1 for _ in takewhile(lambda cells: _count_values(cells[columns]), below))
    return replace(region, row_stop=row_stop + row_count)


def check_adjoining_rows(sheet: Sheet, region: Region, options: FileOptions) -> None:
    """Raise InputError for sparse rows directly below a declared table, which may be notes or data."""
    table = region.table
    if not table or options.footer_rows is not None or (region.row_stop or sheet.height) <= table.row_stop:
        return
    below = islice(sheet.iter_rows(), table.row_stop, region.row_stop)
    value_counts = [_count_values(cells[table.column_start : table.column_stop]) for cells in below]
    adjoining_counts = list(takewhile(bool, value_counts))
    if adjoining_counts and 2 * max(adjoining_counts) <= table.column_stop - table.column_start:
        below = islice(sheet.iter_rows(), table.row_stop, region.row_stop if region.column_stop else None)
        columns = slice(region.column_start, region.column_stop)
        row_count = sum(1 for cells in below if _count_values(cells[columns]))
        raise InputError(
            f"{sheet.location}, row {table.row_stop + 1}, is outside the declared table {table.name}, "
            "but adjoins it.",
            format_footer_remedy(row_count, options),
            id="workbook.adjoining_rows",
            path=sheet.path,
            row=table.row_stop + 1,
        )


def find_regions(sheet: Sheet, options: FileOptions) -> list[Region]:
    """Return the regions that may hold the table, when the option `sheet` names none."""
    tables = [table for table in sheet.tables if options.header_row in (None, table.row_start + 1)]
    if len(sheet.tables) > 1 and tables:
        return [get_table_region(table, sheet) for table in tables]
    if not tables or not tables[0].has_header:
        return [Region()]
    # A lone declared table only excludes titles and notes, so that no other data is dropped silently.
    [table] = tables
    width = table.column_stop - table.column_start
    above = islice(sheet.iter_rows(), table.row_start)
    if sum(_count_values(cells) >= min(width, 3) for cells in above) >= _MIN_TABLE_ROWS:
        return [Region()]
    row_stop = _extend_to_empty_row(Region(row_stop=table.row_stop), sheet).row_stop or 0
    below = islice(sheet.iter_rows(), row_stop, None) if row_stop < sheet.height else ()
    # Notes have one cell in each row, except perhaps for one label with a value.
    has_only_notes = sum(max(_count_values(cells) - 1, 0) for cells in below) <= (width > 2)
    # footer_rows counts from the end of the sheet.
    is_bounded = has_only_notes and options.footer_rows is None
    return [Region(table.row_start, row_stop if is_bounded else None, table=table)]
