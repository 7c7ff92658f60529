"""Python rows in a spool, because there may be too many for memory."""

import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import starmap
from typing import Any

from subjob.rows.row import Row, create_row
from subjob.streams.spool import ObjectSpool

_CHUNK_BYTES = 256 << 10  # a reader holds one chunk in memory


def estimate_row_bytes(row: Row) -> int:
    """Return the approximate bytes that the row takes in memory, with its sort key."""
    values = row.__dict__
    return 300 + sys.getsizeof(values) + sum(map(sys.getsizeof, values.values()))


class RowSpill:
    def __init__(self) -> None:
        self._chunks: ObjectSpool[list[tuple[dict[str, Any], str, int]]] = ObjectSpool()

    def store(self, rows: Iterable[Row]) -> Callable[[], Iterator[Row]]:
        """Write the rows now, and return a function that reads them back."""
        indexes, chunk, size = [], [], 0
        for row in rows:
            chunk.append((row.__dict__.copy(), row.__source_name__, row.__row_number__))
            if (size := size + estimate_row_bytes(row)) > _CHUNK_BYTES:
                indexes.append(self._chunks.add(chunk))
                chunk, size = [], 0
        indexes.append(self._chunks.add(chunk))

        def read() -> Iterator[Row]:
            for index in indexes:
                yield from starmap(create_row, self._chunks[index])

        return read

    def read_values(self) -> Iterator[list[dict[str, Any]]]:
        """Yield the values of the stored rows, one chunk at a time."""
        return ([values for values, *_ in chunk] for chunk in self._chunks)
