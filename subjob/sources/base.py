"""The interface of a source of rows. A subclass needs `name`, `table` and `batches`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import override

import numpy as np
import pyarrow as pa

from subjob.files.batches import Rejected
from subjob.files.reader import ValueCheck
from subjob.files.values.validation_errors import ValidationErrors
from subjob.schemas import Schema
from subjob.schemas.physical import PhysicalTable
from subjob.schemas.text import to_plain_text
from subjob.sources.measuring import widen_to_values

Checks = Mapping[str, ValueCheck]  # by column: each finds the values that the target can't hold


@dataclass(frozen=True)
class SourceBatch:
    """A batch of rows, with the source name and row number of each."""

    data: pa.RecordBatch
    source_names: str | pa.Array  # file or table names: one for all rows, or one per row
    row_numbers: pa.Array | range  # within that file or table
    rejected: Sequence[tuple[str, Rejected]] = ()  # rows that are not in `data`, by source name

    def get_location(self, index: int) -> tuple[str, int]:
        """Return the source name and the row number of the row at `index`."""
        names, number = self.source_names, self.row_numbers[index]
        source_name = names if isinstance(names, str) else names[index].as_py()
        return source_name, number if isinstance(number, int) else number.as_py()

    def apply_checks(self, checks: Checks) -> SourceBatch:
        """Return this batch with the rows that fail a check moved to `rejected`."""
        failures: dict[int, tuple[str, str]] = {}
        for name in filter(checks.__contains__, self.data.schema.names):
            checks[name](self.data[name], errors := ValidationErrors())
            failures = {index: (reason, name) for index, reason in errors.reasons.items()} | failures
        if not failures:
            return self
        rejected_indexes, rejected = sorted(failures), list(self.rejected)
        texts = (to_plain_text(column).to_pylist() for column in self.data.take(rejected_indexes).columns)
        for index, values in zip(rejected_indexes, zip(*texts, strict=True), strict=True):
            source_name, number = self.get_location(index)
            row = dict(zip(self.data.schema.names, values, strict=True))
            rejected.append((source_name, Rejected(number, row, *failures[index])))
        indexes = np.delete(np.arange(len(self.data)), rejected_indexes)
        names = self.source_names if isinstance(self.source_names, str) else self.source_names.take(indexes)
        return SourceBatch(self.data.take(indexes), names, pa.array(self.row_numbers).take(indexes), rejected)


class Source(ABC):
    """The rows for one table. They can be read more than once, each time from the first."""

    name: str  # for messages
    # Whether its columns' types were declared, by a table or a schema. If not, they come from its values.
    declares_types = True
    has_row_numbers = True  # if not, an error names a row by its key

    @property
    @abstractmethod
    def table(self) -> PhysicalTable:
        """The columns and the key. `build_table(name, schema)` builds this from a schema."""

    @abstractmethod
    def batches(self) -> Iterator[SourceBatch]: ...

    @property
    def schema(self) -> Schema:
        return self.table.schema

    @property
    def is_sparse(self) -> bool:
        """Whether its columns come from records that may omit a field which has no value."""
        return False

    @property
    def origin(self) -> str:
        """For a sparse source, the name under which the target stores the columns that it has filled."""
        return ""

    @property
    def may_retype(self) -> bool:
        """Whether its values may give a type to a text column that has held only NULL."""
        return self.is_sparse

    def infer_table(self, names: Sequence[str]) -> PhysicalTable:
        """Return the columns `names`, with the types that their values would give them in a new table."""
        return self.table.select_columns(names)

    def read(self, checks: Checks) -> Iterator[SourceBatch]:
        """Yield the batches, with the rows that fail a check rejected."""
        return (batch.apply_checks(checks) for batch in self.batches())

    def get_parts(self) -> Sequence[Source]:
        """Return the parts that are written in sequence, such as files. Each may lack some columns."""
        return [self]

    def bind_to_table(self, table: PhysicalTable, get_stored_name: Callable[[str], str]) -> Source:
        """Return this source as it is read for an existing table. A file takes its types from `table`.

        `get_stored_name` maps a source column's name to the name that the target database stores.
        """
        return self

    def measure_columns(self, columns: PhysicalTable) -> PhysicalTable:
        """Return the target's `columns`, which have the source's names, widened to hold every value."""
        if self.declares_types:
            return self.table
        return widen_to_values(columns, (batch.data for batch in self.batches()))

    def estimate_row_count(self) -> int | None:
        return None

    def locate_row(self, index: int, checks: Checks) -> str:
        """Return the location of the accepted row at `index`. It reads the source again, to save memory."""
        for batch in self.read(checks):
            if index < len(batch.data):
                return "{}, row {}".format(*batch.get_location(index))
            index -= len(batch.data)
        return self.name


class SourceWrapper(Source):
    """A source that changes the batches of another one. A subclass overrides `wrap` and `read`."""

    def __init__(self, source: Source) -> None:
        self.source, self.name, self.declares_types = source, source.name, source.declares_types

    @abstractmethod
    def wrap(self, source: Source) -> Source:
        """Apply the same change to another source."""

    @property
    @override
    def table(self) -> PhysicalTable:
        return self.source.table

    @property
    @override
    def is_sparse(self) -> bool:
        return self.source.is_sparse

    @property
    @override
    def origin(self) -> str:
        return self.source.origin

    @override
    def infer_table(self, names: Sequence[str]) -> PhysicalTable:
        return self.source.infer_table(names)

    @override
    def batches(self) -> Iterator[SourceBatch]:
        return self.read({})

    @override
    def get_parts(self) -> Sequence[Source]:
        return [self.wrap(part) for part in self.source.get_parts()]

    @override
    def bind_to_table(self, table: PhysicalTable, get_stored_name: Callable[[str], str]) -> Source:
        return self.wrap(self.source.bind_to_table(table, get_stored_name))

    @override
    def measure_columns(self, columns: PhysicalTable) -> PhysicalTable:
        return self.source.measure_columns(columns)


def number_rows(batches: Iterator[pa.RecordBatch], source_name: str) -> Iterator[SourceBatch]:
    """Yield the batches with row numbers that start at 1."""
    start = 1
    for batch in batches:
        yield SourceBatch(batch, source_name, range(start, start + len(batch)))
        start += len(batch)
