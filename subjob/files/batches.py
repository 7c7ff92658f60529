"""The data that a format gives to the reader, and the batches that the reader returns."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, override

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from subjob.schemas import Schema


class TextRow(NamedTuple):
    number: int
    fields: list[str]


class MalformedRow(NamedTuple):
    """A row that can't be split into the file's columns. With no fields, it has only uncomputed formulas."""

    number: int
    fields: list[str]
    reason: str


@dataclass(frozen=True)
class Cells:
    """Consecutive rows of a file, before conversion."""

    columns: list[pa.Array]  # text, unless the format has types of its own
    rows: pa.Array
    malformed: list[MalformedRow] = field(default_factory=list)
    # For each column, which cells the file stores as numbers, dates or booleans. Their text is unambiguous.
    typed: dict[int, pa.Array] = field(default_factory=dict)

    def slice_rows(self, start: int, stop: int | None) -> Cells:
        """Slice as Python does. The result has no malformed rows."""
        return self._map_arrays(lambda values: values[start:stop], [])

    def filter_rows(self, mask: pa.Array | np.ndarray) -> Cells:
        mask = pa.array(mask, pa.bool_())
        return self._map_arrays(lambda values: values.filter(mask), self.malformed)

    def drop_rows(self, numbers: Collection[int]) -> Cells:
        if not numbers:
            return self
        cells = self.filter_rows(pc.invert(pc.is_in(self.rows, pa.array(numbers, pa.int64()))))
        return replace(cells, malformed=[row for row in self.malformed if row.number not in numbers])

    def select_columns(self, positions: Sequence[int]) -> Cells:
        """Return these columns. A position past the last column gives a column of nulls."""
        columns = [
            self.columns[position] if position < len(self.columns) else pa.nulls(len(self.rows), pa.string())
            for position in positions
        ]
        typed = {
            index: self.typed[position] for index, position in enumerate(positions) if position in self.typed
        }
        return replace(self, columns=columns, typed=typed)

    def _map_arrays(self, function: Callable[[pa.Array], pa.Array], malformed: list[MalformedRow]) -> Cells:
        typed = {index: function(flags) for index, flags in self.typed.items()}
        return Cells(list(map(function, self.columns)), function(self.rows), malformed, typed)


def format_location(path: Path | str, sheet_name: str | None) -> str:
    return f"{path}, sheet {sheet_name}" if sheet_name else str(path)


def _accept_cells(rows: Sequence[int] | pa.Array, positions: Sequence[int]) -> None:
    """The default of `FileTable.check_cells`."""


@dataclass(frozen=True)
class FileTable:
    path: str  # or the name of a service
    headers: list[str]
    scan: Callable[[Sequence[int]], Iterator[Cells]]  # reads the columns at these positions, from the top
    header_row: int | None = 0  # 0 if it has none; None if each record names its fields
    schema: Schema | None = None  # if the file declares one
    has_typed_strings: bool = False  # the format has numbers of its own, so a string is never a number
    # The rest applies to workbooks.
    sheet_name: str | None = None
    first_column: int = 0  # the index in the sheet of the table's first column
    total_rows: Collection[int] = ()  # the numbers of the rows that are declared as totals
    merged_rows: Collection[int] = ()  # the numbers of the rows in which a cell spans several columns
    # Raises InputError if a cell in these rows and columns has no stored value, or an ambiguous merged one.
    check_cells: Callable[[Sequence[int] | pa.Array, Sequence[int]], None] = _accept_cells

    @property
    def location(self) -> str:
        return format_location(self.path, self.sheet_name)


@dataclass(frozen=True)
class Rejected:
    """A row that was not read. `reason` quotes no value, so it is safe to log."""

    row: int
    values: dict[str, str | None]  # as the file has them, by column
    reason: str
    column: str | None = None  # None if the whole row is malformed
    fields: Sequence[str] = ()  # all the fields of a malformed row, including the extra ones

    @property
    def value(self) -> str | None:
        return None if self.column is None else self.values[self.column]

    @override
    def __str__(self) -> str:
        column = "" if self.column is None else f", column {self.column}"
        return f"row {self.row}{column}: {self.reason}"


def _ignore_access() -> None:
    """A default that can be pickled, unlike a lambda."""


class Batch:
    """Converted rows and rejected rows. The callbacks record which of the two the caller has accessed."""

    def __init__(
        self,
        data: pa.RecordBatch,
        rows: pa.Array,
        rejected: list[Rejected],
        on_data: Callable[[], None] = _ignore_access,
        on_rejected: Callable[[], None] = _ignore_access,
    ) -> None:
        self.rows = rows  # where each row of `data` starts: its line, its sheet row, or its record number
        self._data, self._rejected, self._on_data, self._on_rejected = data, rejected, on_data, on_rejected

    @property
    def data(self) -> pa.RecordBatch:
        self._on_data()
        return self._data

    @property
    def rejected(self) -> list[Rejected]:
        self._on_rejected()
        return self._rejected
