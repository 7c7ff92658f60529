"""Writes a dump: a directory with one file for each table, and a manifest."""

import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path

import pyarrow as pa

from subjob.errors import InputError, SubjobError, UsageError
from subjob.files.disk import translate_write_errors, write_atomically
from subjob.files.file_state import compute_file_digest
from subjob.files.transfers import delete_directory, move_file
from subjob.sources.tables import TableSet, TextSource
from subjob.tables import dump_files, manifest
from subjob.tables.dump_files import Format
from subjob.tables.manifest import DumpedTable, Manifest, read_manifest
from subjob.tables.tables_file import check_unique_names

_STAGING_PREFIX = ".unfinished-"


def _choose_file_names(tables: TableSet[TextSource], suffix: str) -> dict[str, str]:
    """Return file names that are valid and distinct on any file system, even one that ignores case."""
    target_names = {table: tables.get_target_name(table) for table in tables.sources}
    check_unique_names(target_names, "the dump")
    file_names, used_stems = {}, set()
    for table, name in target_names.items():
        stem = re.sub(r'[\x00-\x1f/\\:*?"<>|]|^\.', "_", name)[:60]
        if stem != name or stem.casefold() in used_stems:
            stem += "-" + sha256(name.encode()).hexdigest()[:8]
        used_stems.add(stem.casefold())
        file_names[table] = f"{stem}.{suffix}"
    return file_names


class DumpWriter:
    def __init__(self, tables: TableSet[TextSource], directory: Path, file_format: Format) -> None:
        self.tables, self.directory, self.format = tables, directory, file_format
        self.file_names = _choose_file_names(tables, file_format)
        self.dumped_tables: list[DumpedTable] = []

    def write(self, table_name: str, on_rows: Callable[[int], None]) -> DumpedTable:
        source = self.tables.sources[table_name]
        table, counts = source.table, list[int]()

        def read_batches() -> Iterator[pa.RecordBatch]:
            counts.clear()
            for batch in source.read_text_batches():
                counts.append(len(batch))
                on_rows(len(batch))
                yield batch

        with write_atomically(self.directory / self.file_names[table_name]) as path:
            parts = []
            if self.format == "csv":
                parts = dump_files.write_csv(path, table, read_batches())
            else:
                dump_files.write_parquet(path, table, read_batches)
            size, digest = path.stat().st_size, compute_file_digest(path)
        structure = table.replace_fields(replace(table[name], nullable=True) for name in source.zero_dates)
        dumped = DumpedTable(
            file=self.file_names[table_name],
            rows=sum(counts),
            bytes=size,
            sha256=digest,
            parts=parts,
            zero_dates=source.zero_dates,
            omits=sorted(source.omissions),
            structure=manifest.rename_tables(structure, self.tables.get_target_name),
        )
        self.dumped_tables.append(dumped)
        return dumped


@contextmanager
def create_dump(
    tables: TableSet[TextSource], directory: Path, file_format: Format, overwrite: bool = False
) -> Iterator[DumpWriter]:
    """Write to a hidden subdirectory, so that an earlier dump stays until this one is complete.

    `StagedFiles` would upload only after that dump was deleted, and would keep a lock open for each table.
    """
    started_at = datetime.now(UTC)
    writer = DumpWriter(tables, directory / f"{_STAGING_PREFIX}{secrets.token_hex(4)}", file_format)
    names = [*writer.file_names.values(), manifest.NAME]
    for name in reversed(names):
        if not overwrite and (path := directory / name).exists():
            remedy = "Choose another directory, or set overwrite to true."
            raise UsageError(f"{directory} already holds {name}.", remedy, id="file.exists", path=path)
    try:
        yield writer
        content = Manifest(
            format=file_format,
            dumped_at=started_at,
            unsupported=tables.unsupported,
            tables=writer.dumped_tables,
        )
        with write_atomically(writer.directory / manifest.NAME) as path:
            path.write_text(manifest.serialize_manifest(content), encoding="utf-8")
        with translate_write_errors(directory):
            _publish(names, writer.directory, directory)
    finally:
        with suppress(SubjobError):
            delete_directory(writer.directory)


def _publish(names: list[str], staging_directory: Path, directory: Path) -> None:
    old_names = [manifest.NAME]
    with suppress(InputError):
        old_names += (table.file for table in read_manifest(directory).tables)
    for name in old_names:
        (directory / name).unlink(missing_ok=True)
    for name in names:
        move_file(staging_directory / name, directory / name, overwrite=True, is_complete=True)
    for path in list(directory.iterdir()):
        if path.name.startswith(_STAGING_PREFIX):  # also of runs that were killed
            with suppress(SubjobError):
                delete_directory(path)
