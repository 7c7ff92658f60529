"""Rows that a step collects in one loop and reads in the next, and several inputs read as one."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

from subjob.rows.collection import Rows
from subjob.rows.inferred_schema import merge_schemas
from subjob.rows.operations.spill import RowSpill, estimate_row_bytes
from subjob.rows.outputs import parse_schema_argument
from subjob.rows.row import Row, derive_row, get_values
from subjob.rows.step import find_current_step
from subjob.schemas import Schema

_MEMORY_BYTES = 1 << 20


class Buffer(Rows):
    """`Rows` that you write yourself. They go to a temporary file. `schema` is as for `from_values`."""

    def __init__(self, schema: Schema | str | None = None) -> None:
        super().__init__(self._read, "a buffer", parse_schema_argument(schema))
        self._spill, self._size = RowSpill(), 0
        self._parts: list[Callable[[], Iterator[Row]]] = []
        self._pending: list[Row] = []

    def write(self, row: Row | Mapping[str, Any] | None = None, /, **values: Any) -> None:
        """Add a copy of a row or a dictionary, keyword values, or both."""
        origin = (
            row
            if isinstance(row, Row) and row.__source_name__
            else (step := find_current_step()) and step.current_row
        )
        self._pending.append(derive_row(origin or Row(), get_values(row or {}) | values))
        self._size += estimate_row_bytes(self._pending[-1])
        if self._size > _MEMORY_BYTES:
            self._flush()

    def _flush(self) -> None:
        if self._pending:
            self._parts.append(self._spill.store(self._pending))
            self._pending, self._size = [], 0

    def _read(self) -> Iterator[Row]:
        self._flush()
        return chain.from_iterable(part() for part in list(self._parts))


def concat(*parts: Rows) -> Rows:
    """The rows of the first, then those of the second, and so on. A column that a part lacks is null."""
    schema = merge_schemas([part.schema for part in parts])
    nulls = dict.fromkeys(schema.names if schema else ())

    def read_part(part: Rows) -> Iterable[Row]:
        if not nulls or (part.schema and part.schema.names == list(nulls)):
            return part.read()
        return (derive_row(row, nulls | row.__dict__) for row in part.read())

    return Rows(lambda: chain.from_iterable(map(read_part, parts)), "several inputs", schema)
