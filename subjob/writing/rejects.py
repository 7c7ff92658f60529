"""A reject file: the rejected rows as they were typed, each with its source and the reason."""

import csv
from collections.abc import Iterable, Iterator
from io import StringIO
from itertools import batched, chain, count
from pathlib import Path

import pyarrow as pa

from subjob.files import Rejected, write
from subjob.files.disk import translate_write_errors
from subjob.files.headers import make_unique_names
from subjob.streams.spool import ObjectSpool

_BATCH_ROWS = 1024
_ERROR_COLUMNS = ["source_file", "source_row", "error_column", "error_value", "error_msg"]


class RejectFile:
    """Collects rows with any columns for a CSV file. Without a path, it only counts them."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path  # gets a number if another file has this name
        self.count = self.written_count = 0
        self.first_reject_text = ""  # the first row's location and reason, with no value
        self._names: dict[str, None] = {}
        self._spool = ObjectSpool[list[tuple[str, Rejected]]]()

    def add(self, rows: Iterable[tuple[str, Rejected]]) -> None:
        """Each row comes with the name of its source, such as its file."""
        if not (rows := list(rows)):
            return
        if self.path:
            self._spool.add(rows)
            self._names |= {name: None for _, row in rows for name in row.values}
            if not self.count:
                self.path = _reserve_path(self.path)
        self.count += len(rows)
        self.first_reject_text = self.first_reject_text or f"{rows[0][0]}, {rows[0][1]}"

    def write(self) -> None:
        """Write all the rows so far, unless the file has them already."""
        if self.path and self.count > self.written_count:
            write(self.path, self._iter_batches(), for_people=True)
            self.written_count = self.count

    def _iter_batches(self) -> Iterator[pa.RecordBatch]:
        schema = pa.schema((name, pa.string()) for name in make_unique_names([*self._names, *_ERROR_COLUMNS]))
        rows = (
            [*map(row.values.get, self._names), source, *_format_error(row)]
            for source, row in chain.from_iterable(self._spool)
        )
        for batch in batched(rows, _BATCH_ROWS, strict=False):
            yield pa.record_batch(list(zip(*batch, strict=True)), schema=schema)


def _reserve_path(requested_path: Path) -> Path:
    """Create an empty file with an unused name, so that no other step or run takes it."""
    path, numbers = requested_path, count(2)
    with translate_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        while True:
            try:
                path.touch(exist_ok=False)
            except FileExistsError:
                path = requested_path.with_stem(f"{requested_path.stem}_{next(numbers)}")
            else:
                return path


def _format_error(row: Rejected) -> tuple[str | None, ...]:
    """Return the error columns after `source_file`. The value of a malformed row is all of that row."""
    value = row.fields[0] if row.fields else row.value
    if len(row.fields) > 1:
        csv.writer(line := StringIO(), lineterminator="").writerow(row.fields)
        value = line.getvalue()
    return str(row.row), row.column, value, row.reason
