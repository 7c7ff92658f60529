"""The tables of a dump as sources."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import override

import pyarrow as pa

from subjob.errors import InputError
from subjob.files.disk import translate_read_errors
from subjob.files.file_state import compute_file_digest
from subjob.sources.tables import TableSet, TextSource
from subjob.tables import dump_files
from subjob.tables.manifest import DAMAGED_DUMP_REMEDY, DumpedTable, check_digest, read_manifest
from subjob.tables.selection import match_tables


def open_dump(
    directory: Path, patterns: Sequence[str] | None = None, unless_named: Collection[str] = ()
) -> TableSet[TextSource]:
    """Return the selected tables of a dump. Each file is checked against the manifest."""
    manifest = read_manifest(directory)
    dumped = {table.structure.name: table for table in manifest.tables}
    names = match_tables(list(dumped), patterns, str(directory), unless_named)
    sources = {name: DumpSource(directory, dumped[name], manifest.format) for name in names}
    return TableSet(str(directory), sources, [] if patterns else manifest.unsupported)


class DumpSource(TextSource):
    def __init__(self, directory: Path, dumped: DumpedTable, file_format: dump_files.Format) -> None:
        path = directory / dumped.file
        super().__init__(str(path), dumped.structure)  # without zero dates, which the dump has reported
        self._path, self._dumped, self._format = path, dumped, file_format
        self.omissions = frozenset(dumped.omits)
        with translate_read_errors(path):
            if (size := path.stat().st_size) != dumped.bytes:
                cause = f"{path} has {size:,} bytes, and was dumped with {dumped.bytes:,}."
                raise InputError(cause, DAMAGED_DUMP_REMEDY, id="dump.size_mismatch", path=path)
            check_digest(path, dumped.sha256, compute_file_digest(path))

    @override
    def read_text_batches(self) -> Iterator[pa.RecordBatch]:
        if self._format == "csv":
            return dump_files.read_csv(self._path, self.table, self._dumped.parts)
        return dump_files.read_parquet(self._path, self.table)

    @override
    def count_rows(self) -> int:
        return self._dumped.rows

    @override
    def estimate_row_count(self) -> int:
        return self._dumped.rows
