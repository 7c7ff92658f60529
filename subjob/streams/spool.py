"""Temporary storage for data that is read again later and may be too large for memory."""

import pickle
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from io import SEEK_END, FileIO, StringIO
from tempfile import TemporaryFile
from typing import Any, cast, override

import numpy as np
import pyarrow as pa

from subjob.errors import InputError

MAX_MEMORY_BYTES = 4 << 20  # for each spool; later items go to its file
TEXT_CHUNK_LENGTH = 256 << 10


class ObjectSpool[Item]:
    """A thread-safe, append-only list of pickled items. Each read returns a copy.

    Its file has no name, so it is removed even if the process is killed. If `add` fails, the earlier items
    stay readable.
    """

    def __init__(self, items: Iterable[Item] = ()) -> None:
        self._entries: list[bytes | pa.Buffer | range] = []  # each item's bytes, or their offsets in the file
        self._total_bytes = 0
        self._lock = threading.Lock()
        for item in items:
            self.add(item)

    def add(self, item: Item) -> int:
        """Store `item`, and return its index."""
        data = self._serialize(item)
        with self._lock:
            self._total_bytes += len(data)
            self._entries.append(data if self._total_bytes <= MAX_MEMORY_BYTES else self._write(data))
            return len(self._entries) - 1

    def __getitem__(self, index: int) -> Item:
        entry = self._entries[index]
        return self._deserialize(self._read(entry) if isinstance(entry, range) else entry)

    def __iter__(self) -> Iterator[Item]:
        return map(self.__getitem__, range(len(self._entries)))

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (list(self),)

    def _serialize(self, item: Item) -> bytes | pa.Buffer:
        return pickle.dumps(item, pickle.HIGHEST_PROTOCOL)

    def _deserialize(self, data: bytes | pa.Buffer) -> Item:
        return cast(Item, pickle.loads(data))

    @cached_property
    def _file(self) -> FileIO:
        # Unbuffered, because a buffer that failed to flush would also fail each later seek and the close.
        file = TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def _write(self, data: bytes | pa.Buffer) -> range:
        try:
            offset = self._file.seek(0, SEEK_END)
            _transfer_all(self._file.write, data)
        except OSError as error:
            raise InputError(
                f"Rows can't be written to a temporary file: {error.strerror}.",
                "Free some space, or set the environment variable TMPDIR to a larger disk.",
                id="temporary_file.write_failed",
            ) from None
        return range(offset, offset + len(data))

    def _read(self, offsets: range) -> pa.Buffer:
        data = pa.allocate_buffer(len(offsets))
        with self._lock:
            self._file.seek(offsets.start)
            _transfer_all(self._file.readinto, data)
        return data


def _transfer_all(transfer: Callable[[memoryview], int], data: bytes | pa.Buffer) -> None:
    """An unbuffered read or write may transfer only a part of `data`."""
    remaining = memoryview(data)
    while remaining:
        remaining = remaining[transfer(remaining) :]


class Spool(ObjectSpool[pa.RecordBatch]):
    """Arrow batches, in the IPC format: unlike pickle, it stores only a slice's own rows."""

    row_count = 0

    @override
    def add(self, item: pa.RecordBatch) -> int:
        index = super().add(item)
        with self._lock:
            self.row_count += len(item)
        return index

    @override
    def _serialize(self, item: pa.RecordBatch) -> pa.Buffer:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, item.schema) as stream:
            stream.write_batch(item)
        return sink.getvalue()

    @override
    def _deserialize(self, data: bytes | pa.Buffer) -> pa.RecordBatch:
        return pa.ipc.open_stream(data).read_next_batch()

    def filter_rows(self, mask: Any) -> Iterator[pa.RecordBatch]:
        """Yield the rows at which the boolean array `mask` is true."""
        start = 0
        for batch in self:
            if (batch_mask := mask[start : start + len(batch)]).any():
                yield batch.filter(batch_mask)
            start += len(batch)

    def get_row(self, index: int) -> pa.RecordBatch:
        return next(self.filter_rows(np.arange(self.row_count) == index))


class TextSpool:
    """Text that is written in small strings, and is read back in chunks that don't split any of them."""

    def __init__(self) -> None:
        self._chunks, self._buffer = ObjectSpool[str](), StringIO(newline="")

    def write(self, text: str) -> None:
        self._buffer.write(text)
        if self._buffer.tell() > TEXT_CHUNK_LENGTH:
            self._chunks.add(self._buffer.getvalue())
            self._buffer = StringIO(newline="")

    def __iter__(self) -> Iterator[str]:
        yield from self._chunks
        yield self._buffer.getvalue()
