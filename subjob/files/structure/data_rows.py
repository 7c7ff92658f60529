"""A table's data rows. Totals, notes and other tables are skipped on request, or else stop the scan."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, reduce

import pyarrow.compute as pc

from subjob.errors import InputError
from subjob.files.batches import Cells, FileTable
from subjob.files.headers import ReadRequest
from subjob.files.structure.footer import (
    find_note_rows,
    find_summary_rows,
    format_footer_remedy,
    skip_last_rows,
)
from subjob.files.structure.headings import find_heading_rows
from subjob.files.structure.multiple_tables import (
    build_adjacent_tables_error,
    check_stacked_tables,
    find_adjacent_tables,
    split_column_blocks,
)
from subjob.files.structure.sample import TableSample
from subjob.files.structure.totals import Totals, find_totals, has_average_row

_MAX_LISTED_ROWS = 10


def select_data_rows(table: FileTable, request: ReadRequest) -> FileTable:
    if table.header_row is None:  # a format of records has no layout to interpret
        return table
    return replace(table, scan=_DataRowScanner(table, request).scan)


class _DataRowScanner:
    def __init__(self, table: FileTable, request: ReadRequest) -> None:
        self._table, self._request, self._options = table, request, request.options
        self._all_positions = range(len(table.headers))
        self._is_layout_trusted = self._options.footer_rows == 0
        self._totals_mode = self._options.totals or ("keep" if self._is_layout_trusted else None)
        self._is_checked = self._is_layout_trusted  # one complete scan is enough
        self._skipped_rows: dict[range | None, set[int]] = {}  # by block of columns

    def scan(self, positions: Sequence[int]) -> Iterator[Cells]:
        block = self._choose_block(positions)
        if self._is_checked and block is None:
            batches = self._scan_body(positions)
        else:
            batches = self._scan_block(block)
            batches = batches if self._is_checked else self._check_batches(batches, block)
            batches = (cells.select_columns(positions) for cells in batches)
        self._table.check_cells([self._table.header_row or 0], positions)
        skipped_rows = self._find_skipped_rows(block)
        for cells in (cells.drop_rows(skipped_rows) for cells in batches):
            self._table.check_cells(cells.rows, positions)
            if any(not row.fields for row in cells.malformed):
                self._table.check_cells([row.number for row in cells.malformed], positions)
                cells = replace(cells, malformed=[row for row in cells.malformed if row.fields])
            yield cells

    def _scan_body(self, positions: Sequence[int]) -> Iterator[Cells]:
        batches, footer_rows = self._table.scan(positions), self._options.footer_rows
        return skip_last_rows(batches, footer_rows) if footer_rows else batches

    def _scan_block(self, block: range | None, skipped_rows: Collection[int] = ()) -> Iterator[Cells]:
        """Yield all columns. With a block, only the rows that have a value in it."""
        for cells in self._scan_body(self._all_positions):
            if block is not None:
                is_filled = reduce(pc.or_, (cells.columns[position].is_valid() for position in block))
                cells = cells.filter_rows(is_filled)
            yield cells.drop_rows(skipped_rows)

    @cached_property
    def _adjacent_tables(self) -> list[range]:
        headers = self._table.headers
        blocks = [] if self._is_layout_trusted else split_column_blocks(headers)
        match_counts = (self._request.count_matches(headers[block.start : block.stop]) for block in blocks)
        # A schema that names columns in several blocks describes one table.
        if len(blocks) < 2 or self._request.count_matches(headers) > max(match_counts):
            return []
        return find_adjacent_tables(headers, self._scan_body(self._all_positions))

    def _choose_block(self, positions: Sequence[int]) -> range | None:
        """Return the columns of the table that holds `positions`, if there are several side by side."""
        blocks = [block for block in self._adjacent_tables if not set(block).isdisjoint(positions)]
        if len(blocks) > 1:
            raise build_adjacent_tables_error(self._table, self._adjacent_tables, self._options)
        return blocks[0] if blocks else None

    def _check_batches(self, batches: Iterable[Cells], block: range | None) -> Iterator[Cells]:
        """The last batch is held back, so that the error comes before the rejects that it explains."""
        sample, pending = TableSample(len(self._all_positions)), None
        for cells in batches:
            previous_row = sample.tail.rows[-1].as_py() if sample.row_count else 0
            check_stacked_tables(cells, previous_row, self._table, self._options)
            sample.add_batch(cells)
            if pending:
                yield pending
            pending = cells
        self._check_sample(sample, block)
        self._is_checked = True
        if pending:
            yield pending

    def _check_sample(self, sample: TableSample, block: range | None) -> None:
        skipped_rows = self._find_skipped_rows(block)
        if self._totals_mode is None and (totals := self._find_totals(sample, block, skipped_rows)):
            raise self._build_totals_error(totals.rows, sample)
        keeps_totals = self._totals_mode == "keep"
        if rows := find_note_rows(sample, {*skipped_rows, *self._table.total_rows}, keeps_totals):
            raise self._build_footer_error("file.note_row", rows, "a note below the table, not data", sample)
        if keeps_totals:
            return
        summary_rows = find_summary_rows(sample.exclude_rows(skipped_rows))
        if has_average_row(summary_rows, self._scan_block(block, skipped_rows)):
            rows = [row.number for row in summary_rows]
            problem = "a statistic of the rows above, such as their average, not data"
            raise self._build_footer_error("file.statistic_row", rows, problem, sample)
        if rows := find_heading_rows(sample, self._table.merged_rows):
            hint = self._options.format_hint("totals", "keep")
            remedy = f"Move the headings into a column, or read them as rows and filter them in a job. {hint}"
            raise self._build_error("file.heading_row", rows, "a section heading, not data", remedy)

    def _find_totals(
        self, sample: TableSample, block: range | None, skipped_rows: Collection[int]
    ) -> Totals | None:
        sample = sample.exclude_rows(skipped_rows)
        note_rows = find_note_rows(sample)
        # A row such as `Total, 30` has the form of a note too, so the very last row is tried as well.
        for note_count in {len(note_rows), 0} if len(sample.tail.rows) else ():
            last_row = sample.tail.rows[-1 - note_count].as_py()
            if totals := find_totals(sample, last_row, lambda: self._scan_block(block, skipped_rows)):
                return totals
        return None

    def _find_skipped_rows(self, block: range | None) -> set[int]:
        """Return the totals that the workbook declares, and with totals=skip also the detected ones."""
        if block not in self._skipped_rows:
            rows = set() if self._totals_mode == "keep" else set(self._table.total_rows)
            if self._totals_mode == "skip":
                sample = TableSample(len(self._all_positions))
                for cells in self._scan_block(block):
                    sample.add_batch(cells)
                while totals := self._find_totals(sample, block, rows):
                    if totals.unverified_rows:
                        raise self._build_error(
                            "file.unverified_total",
                            totals.unverified_rows,
                            "in the form of a total, but not the sum of a group, or perhaps by coincidence",
                            "Skip it with footer_rows, or read all totals as data and filter them in a job. "
                            + self._options.format_hint("totals", "keep"),
                        )
                    rows |= set(totals.rows)
            self._skipped_rows[block] = rows
        return self._skipped_rows[block]

    def _build_totals_error(self, rows: list[int], sample: TableSample) -> InputError:
        if len(rows) == 1 and rows[0] == sample.tail.rows[-1 - len(find_note_rows(sample, rows))].as_py():
            problem = "the total of the rows above it, so sums would be doubled"
            return self._build_footer_error("file.total_row", rows, problem, sample)
        problem = "the subtotal or total of other rows, so sums would be doubled"
        hint = self._options.format_hint("totals", "skip")
        remedy = f"Set totals to skip, or to keep if such rows are data. {hint}"
        return self._build_error("file.subtotal_rows", rows, problem, remedy)

    def _build_error(self, id: str, rows: Sequence[int], problem: str, remedy: str) -> InputError:
        numbers = ", ".join(map(str, rows[:_MAX_LISTED_ROWS]))
        more = f" and {len(rows) - _MAX_LISTED_ROWS:,} more" if len(rows) > _MAX_LISTED_ROWS else ""
        subject = f"row {numbers}, is" if len(rows) == 1 else f"rows {numbers}{more}, are each"
        cause = f"{self._table.location}, {subject} {problem}."
        return InputError(cause, remedy, id=id, path=self._table.path, row=rows[0], count=len(rows))

    def _build_footer_error(self, id: str, rows: list[int], problem: str, sample: TableSample) -> InputError:
        count = sum(number >= rows[0] for number in (*sample.tail.rows.to_pylist(), *sample.malformed_rows))
        remedy = format_footer_remedy((self._options.footer_rows or 0) + count, self._options)
        return self._build_error(id, rows, problem, remedy)
