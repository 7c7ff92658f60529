"""A table in numbered parts, which moves to a temporary file when there are too many rows for memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from subjob.streams.spool import Spool

# While Arrow holds more than this in the whole process, new rows go to the file. A million members fit in it.
MEMORY_BYTES = 512 << 20


class SplitTable:
    """Threads may read it concurrently. Its file is unlinked, so it is removed even after a kill."""

    def __init__(self, schema: pa.Schema | None = None) -> None:
        self.schema = schema  # that of the first rows, unless it is given
        self._spool = Spool()
        # Each batch, or its index in the spool.
        self._batches: defaultdict[int, list[pa.RecordBatch | int]] = defaultdict(list)
        self._lengths: defaultdict[int, int] = defaultdict(int)

    def __len__(self) -> int:
        return sum(self._lengths.values())

    @property
    def parts(self) -> list[int]:
        return sorted(self._batches)

    def add(self, part: int, rows: pa.Table) -> None:
        self.add_all({part: rows})

    def add_all(self, rows_by_part: dict[int, pa.Table]) -> None:
        """The rows may be slices of one table, so they all stay in memory or all go to the file."""
        fits_in_memory = pa.total_allocated_bytes() <= MEMORY_BYTES
        for part, rows in rows_by_part.items():
            self.schema = self.schema or rows.schema
            if len(rows):
                self._batches[part] += [
                    batch if fits_in_memory else self._spool.add(batch) for batch in rows.to_batches()
                ]
                self._lengths[part] += len(rows)

    def drop(self, parts: Iterable[int] | None = None) -> None:
        """Remove these parts, or all of them. The file is freed with the last one."""
        for part in self.parts if parts is None else parts:
            self._batches.pop(part, None)
            self._lengths.pop(part, None)
        if not self._batches:
            self._spool = Spool()

    def iter_batches(self, parts: Iterable[int] | None = None) -> Iterator[pa.RecordBatch]:
        """Yield the rows of `parts`, or of all parts, in order."""
        for part in self.parts if parts is None else parts:
            for batch in self._batches.get(part, ()):
                yield self._spool[batch] if isinstance(batch, int) else batch

    def read(self, parts: Iterable[int] | None = None) -> pa.Table:
        return pa.Table.from_batches(self.iter_batches(parts), self.schema)

    def filter(self, condition: pc.Expression) -> pa.Table:
        """Return the rows that meet `condition`, without holding the others in memory."""
        return pa.concat_tables(self.read([part]).filter(condition) for part in self.parts or [0])
