"""Reads a table in slices of bounded size, in the source's key order."""

from collections.abc import Callable, Iterator

import pyarrow as pa
import sqlalchemy as sa

from subjob.databases import Database, statements
from subjob.databases.operations.triggers import KeyComparison, KeyValues, Triggers
from subjob.schemas.physical import PhysicalTable
from subjob.schemas.text import to_text

ALL_ROWS, NO_ROWS = "1 = 1", "1 = 0"
SLICE_ROWS = 10_000
SLICE_BYTES = 16 << 20
_FIRST_ROWS = 100  # their size shows how many more fit in the slice


def add_filter(condition: str, where: str) -> str:
    """Return SQL for the rows that meet `condition` and a user's filter, which may end in a comment."""
    return f"({condition}) AND ({where}\n)" if where else condition


class KeySlice:
    """The rows that follow the key `after`. A round of slices ends at the key `last`.

    When `read_rows` has ended, both keys are those of the next slice. They are empty at the end of a round.
    """

    def __init__(self, db: Database, table: PhysicalTable, after: KeyValues, last: KeyValues) -> None:
        self._keys: Triggers | _PortableKeyOrder = db.triggers if db.triggers_class else _PortableKeyOrder(db)
        self._table, self.after, self.last = table, after, last
        self.condition = ALL_ROWS  # selects the rows that have been read

    def read_rows(self, read: Callable[[str], Iterator[pa.RecordBatch]]) -> Iterator[pa.RecordBatch]:
        """`read` takes the SQL condition for a range of keys."""
        start, row_count, byte_count, step_rows = self.after, 0, 1, min(_FIRST_ROWS, SLICE_ROWS)
        while step_rows > 0:
            remaining = self._build_range(self.after, self.last)
            ends = self._keys.read_keys(self._table, remaining, count=2, offset=step_rows - 1)
            if len(ends) < 2:
                yield from read(remaining)
                self.condition, self.after, self.last = self._build_range(start, self.last), (), ()
                return
            for batch in read(self._build_range(self.after, ends[0])):
                byte_count += batch.nbytes
                yield batch
            self.after, row_count = ends[0], row_count + step_rows
            # At most ten times as many as so far, in case the later rows are larger.
            fitting_rows = (SLICE_BYTES - byte_count) * row_count // byte_count
            step_rows = min(SLICE_ROWS - row_count, fitting_rows, 10 * row_count)
        self.condition, self.last = self._build_range(start, self.after), self.last or self.read_last_key()

    def read_last_key(self) -> KeyValues:
        return next(iter(self._keys.read_keys(self._table, ALL_ROWS, descending=True)), ())

    def _build_range(self, after: KeyValues, last: KeyValues) -> str:
        start = self._keys.build_key_comparison(self._table, ">", after) if after else ALL_ROWS
        end = self._keys.build_key_comparison(self._table, "<=", last) if last else ALL_ROWS
        return f"{start} AND {end}"


class _PortableKeyOrder:
    """For any dialect. Its keys hold the values' text."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def read_keys(
        self, table: PhysicalTable, where: str, count: int = 1, offset: int = 0, descending: bool = False
    ) -> list[KeyValues]:
        order = [f"-{name}" if descending else name for name in table.key]
        query = statements.select(self._db, table.name, table.key, order_by=order, limit=count)
        query = query.where(sa.literal_column(f"({where})")).offset(offset)
        return [
            key
            for batch in self._db.read(query, table.select_columns(table.key).schema)
            for key in zip(*(to_text(column).to_pylist() for column in batch.columns), strict=True)
        ]

    def build_key_comparison(self, table: PhysicalTable, comparison: KeyComparison, key: KeyValues) -> str:
        texts = (value.hex() if isinstance(value, bytes) else str(value) for value in key)
        ddl = self._db.ddl
        values = (ddl.build_value(table[name], text) for name, text in zip(table.key, texts, strict=True))
        *leading, (column, value) = zip(map(self._db.quote, table.key), values, strict=True)
        condition = f"{column} {comparison} {value}"
        for column, value in reversed(leading):  # not every dialect compares whole rows
            condition = f"({column} {comparison[0]} {value} OR {column} = {value} AND {condition})"
        return condition
