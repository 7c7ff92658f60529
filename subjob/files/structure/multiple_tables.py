"""Detecting a second table below or beside the first one."""

from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from subjob.errors import InputError
from subjob.files.batches import Cells, FileTable, TextRow
from subjob.files.headers import build_stacked_tables_error, format_column_letters, normalize_name
from subjob.files.inference.header_row import count_filled, is_number_or_date, is_second_header
from subjob.files.inference.header_words import is_identifier_name
from subjob.files.options import FileOptions
from subjob.files.structure.sample import extract_rows

_MAX_GAPS = 50  # that are examined in one batch
_CONTEXT_ROWS = 20  # above and below a gap
_MAX_TITLE_ROWS = 2  # above the second table


def check_stacked_tables(cells: Cells, previous_row: int, table: FileTable, options: FileOptions) -> None:
    """Raise InputError if a header follows an empty line. `previous_row` ends the previous batch."""
    if not len(cells.rows) or cells.rows[-1].as_py() - previous_row == len(cells.rows):
        return
    numbers = cells.rows.to_numpy()
    gaps = np.flatnonzero(np.diff(numbers, prepend=previous_row) > 1)
    gaps = gaps[(gaps > 0) & ~np.isin(numbers[gaps] - 1, [row.number for row in cells.malformed])]
    for text in cells.columns:  # a quoted value of several lines also leaves a gap in the numbers
        if len(gaps):
            gaps = gaps[~np.asarray(pc.fill_null(pc.match_substring(text.take(gaps - 1), "\n"), False))]
    gaps = gaps[~np.isin(gaps + 1, gaps) | ~np.isin(gaps + 2, gaps)]  # except in double-spaced rows
    for gap in gaps[:_MAX_GAPS].tolist():
        rows = extract_rows(cells.slice_rows(gap, gap + _MAX_TITLE_ROWS + 1))
        offset = next((offset for offset, row in enumerate(rows) if count_filled(row.fields) > 1), None)
        if offset is None or is_number_or_date(next(filter(str.strip, rows[offset].fields))):
            continue
        above = extract_rows(cells.slice_rows(max(gap - _CONTEXT_ROWS, 0), gap))
        header, *below = extract_rows(cells.slice_rows(gap + offset, gap + offset + _CONTEXT_ROWS))
        if is_second_header(header, table.headers, above, below):
            first = TextRow(table.header_row or int(numbers[0]), [""] * table.first_column + table.headers)
            raise build_stacked_tables_error(table.path, table.sheet_name, first, header.number, options)


def split_column_blocks(headers: Sequence[str]) -> list[range]:
    """Return the runs of at least two named columns."""
    runs = groupby(range(len(headers)), lambda position: bool(headers[position].strip()))
    blocks = [list(positions) for is_named, positions in runs if is_named]
    return [range(block[0], block[-1] + 1) for block in blocks if len(block) > 1]


def find_adjacent_tables(headers: Sequence[str], batches: Iterable[Cells]) -> list[range]:
    """Return the columns of each table, if an empty column separates blocks whose rows are unrelated."""
    blocks = split_column_blocks(headers)
    row_counts, heights, height = [0] * len(blocks), [0] * len(blocks), 0
    separators = [left.stop for left, _ in pairwise(blocks)]
    first_names = [headers[block.start] for block in blocks[1:]]
    # A bare `Number` is often a count, beside `Percent`.
    has_second_key = any(
        is_identifier_name(name) and normalize_name(name) not in ("num", "number") for name in first_names
    )
    for cells in batches:
        if any(cells.columns[position].null_count < len(cells.rows) for position in separators):
            return []
        if not height:  # a spacer in one table precedes more figures; a second table starts with its labels
            has_second_key |= any(_has_labels(cells.columns[block.start]) for block in blocks[1:])
        for index, block in enumerate(blocks):
            columns = cells.select_columns(block).columns
            filled_counts = np.sum([np.asarray(text.is_valid()) for text in columns], axis=0)
            if len(filled_rows := np.flatnonzero(filled_counts > 1)):  # one cell alone may be a note
                row_counts[index] += len(filled_rows)
                heights[index] = height + int(filled_rows[-1]) + 1
        height += len(cells.rows)
    # A block of optional columns also ends early, but it has empty rows above its end too.
    ends_early = any(0 < count == end < max(heights) for count, end in zip(row_counts, heights, strict=True))
    repeats_key = normalize_name(headers[blocks[0].start]) in map(normalize_name, first_names)
    return blocks if ends_early or repeats_key or has_second_key else []


def _has_labels(text: pa.Array) -> bool:
    values = text[:_CONTEXT_ROWS].to_pylist()
    return 1 < len(set(values)) == len(values) and all(values) and not any(map(is_number_or_date, values))


def build_adjacent_tables_error(
    table: FileTable, blocks: Sequence[range], options: FileOptions
) -> InputError:
    ranges = [
        ":".join(format_column_letters(table.first_column + position) for position in (block[0], block[-1]))
        for block in blocks
    ]
    remedy = "Give a schema with the columns of one table."
    if table.sheet_name:
        hint = options.format_hint("sheet", f"{table.sheet_name}!{ranges[0]}")
        remedy = f"Choose one by its columns. {hint}"
    return InputError(
        f"{table.location} has {'two' if len(blocks) == 2 else len(blocks)} tables side by side, "
        f"in columns {' and '.join(ranges)}.",
        f"{remedy} If it is one table, set footer_rows to 0.",
        id="file.adjacent_tables",
        path=table.path,
        count=len(blocks),
    )
