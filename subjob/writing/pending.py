"""Closed outputs, whose rows stay in a spool until their transaction commits."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from subjob.databases import Database
from subjob.errors import UsageError
from subjob.files import write
from subjob.files.disk import write_chunks
from subjob.files.formats.workbooks.workbook_output import OutputSheet, write_sheets
from subjob.files.options import FileOptions
from subjob.schemas.names import TableName
from subjob.sources import Source
from subjob.streams.spool import TextSpool
from subjob.writing.loads import Load


@dataclass(eq=False)
class PendingTable:
    connection: str
    load: Load
    # Evaluated just before the write, while no other step can use the connection.
    is_redundant: Callable[[Database], bool] | None = None

    @property
    def name(self) -> str:
        return self.load.table

    @property
    def row_count(self) -> int:
        return self.load.source.estimate_row_count() or 0

    def has_name(self, table: str) -> bool:
        """Return whether it may be `table`, under any spelling of its name."""
        return TableName.parse(self.name).name.lower() == TableName.parse(table).name.lower()

    def is_same_table(self, other: PendingOutput) -> bool:
        is_same_connection = isinstance(other, PendingTable) and other.connection == self.connection
        return is_same_connection and self.has_name(other.name)


@dataclass(eq=False)
class PendingFile:
    path: Path
    source: Source
    options: dict[str, Any]
    append = False

    @property
    def name(self) -> str:
        return str(self.path)

    @property
    def row_count(self) -> int:
        return self.source.estimate_row_count() or 0

    def iter_batches(self) -> Iterator[pa.RecordBatch]:
        return (batch.data for batch in self.source.batches())


@dataclass(eq=False)
class PendingText:
    path: Path
    encoding: str
    append: bool
    text: TextSpool = field(default_factory=TextSpool)
    row_count: int = 0

    @property
    def name(self) -> str:
        return str(self.path)


type PendingOutput = PendingTable | PendingFile | PendingText


def group_files(outputs: Sequence[PendingOutput]) -> dict[Path, list[PendingFile | PendingText]]:
    files: dict[Path, list[PendingFile | PendingText]] = {}
    for output in outputs:
        if not isinstance(output, PendingTable):
            files.setdefault(output.path.resolve(), []).append(output)
    return files


def write_file(outputs: Sequence[PendingFile | PendingText], warn: Callable[[str], None]) -> None:
    """Write the outputs that have one path: the sheets of a workbook, or texts that are appended."""
    path = outputs[0].path
    texts = [output for output in outputs if isinstance(output, PendingText)]
    files = [output for output in outputs if isinstance(output, PendingFile)]
    if not files and all(text.append for text in texts[1:]):
        chunks = chain.from_iterable(output.text for output in texts)
        write_chunks(path, chunks, FileOptions(encoding=texts[0].encoding), append=texts[0].append)
    elif len(outputs) == 1:
        write(path, files[0].iter_batches(), files[0].source.schema, warn=warn, **files[0].options)
    elif path.suffix.lower() == ".xlsx" and not texts:
        sheets = [
            OutputSheet(file.options.get("sheet"), file.source.schema, file.iter_batches()) for file in files
        ]
        write_sheets(path, sheets, warn)
    else:
        raise UsageError(
            f"The step writes {path} twice.",
            "Open it once, and write all the rows to it. For text, you can also set append=True.",
            id="output.written_twice",
            path=path,
        )
