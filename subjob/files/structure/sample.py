"""The first and last rows of a table, collected during a scan at a constant cost."""

from collections.abc import Collection
from copy import copy

import pyarrow as pa

from subjob.files.batches import Cells, TextRow

HEAD_ROWS = 1000
TAIL_ROWS = 40


class TableSample:
    def __init__(self, width: int) -> None:
        self.head = self.tail = Cells([pa.array([], pa.string())] * width, pa.array([], pa.int64()))
        self.row_count = 0
        self.malformed_rows: list[int] = []  # the numbers of the last ones

    @property
    def is_complete(self) -> bool:
        """Whether `head` holds every row."""
        return self.row_count <= HEAD_ROWS

    def add_batch(self, cells: Cells) -> None:
        if self.row_count < HEAD_ROWS:
            self.head = _concat_cells(self.head, cells.slice_rows(0, HEAD_ROWS - self.row_count))
        old_tail = self.tail.slice_rows(min(len(cells.rows) - TAIL_ROWS, -1), None)
        self.tail = _concat_cells(old_tail, cells.slice_rows(-TAIL_ROWS, None))
        self.row_count += len(cells.rows)
        numbers = [row.number for row in cells.malformed[-TAIL_ROWS:]]
        self.malformed_rows = [*self.malformed_rows, *numbers][-TAIL_ROWS:]

    def exclude_rows(self, numbers: Collection[int]) -> TableSample:
        sample = copy(self)
        sample.head, sample.tail = self.head.drop_rows(numbers), self.tail.drop_rows(numbers)
        return sample


def _concat_cells(first: Cells, second: Cells) -> Cells:
    """Copy the rows, so that the sample doesn't keep a whole batch in memory."""

    def get_typed(cells: Cells, index: int) -> pa.Array:
        return cells.typed[index] if index in cells.typed else pa.repeat(False, len(cells.rows))

    columns = [pa.concat_arrays(pair) for pair in zip(first.columns, second.columns, strict=True)]
    typed = {
        index: pa.concat_arrays([get_typed(first, index), get_typed(second, index)])
        for index in {*first.typed, *second.typed}
    }
    return Cells(columns, pa.concat_arrays([first.rows, second.rows]), typed=typed)


def extract_rows(cells: Cells) -> list[TextRow]:
    """Return the cells as Python strings without padding, with "" for null."""
    columns = [[(value or "").strip(" \t\xa0") for value in text.to_pylist()] for text in cells.columns]
    return [TextRow(number, fields) for number, *fields in zip(cells.rows.to_pylist(), *columns, strict=True)]


def is_after_empty_line(row: TextRow, previous: TextRow) -> bool:
    """A gap in the numbers may also come from a quoted value of several lines."""
    return row.number > previous.number + 1 + sum(field.count("\n") for field in previous.fields)
