"""The formats, by name and by suffix. Each is a module with `open_table` and `write`."""

from collections.abc import Iterable, Iterator
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any, Literal, Protocol, cast

import pyarrow as pa

from subjob.errors import UsageError, suggest_name
from subjob.files.batches import FileTable
from subjob.files.disk import get_schema_path, read_content_suffix, strip_compression_suffix
from subjob.files.headers import ReadRequest
from subjob.files.options import FileOptions, build_option_error
from subjob.files.zip_members import is_zip
from subjob.paths import as_path
from subjob.schemas import Schema
from subjob.schemas.arrow_input import TabularData, read_data

WRITE_ROWS = 32_768  # rows are formatted this many at a time, to limit memory

FormatName = Literal["csv", "positional", "excel", "json", "jsonl", "xml", "parquet"]
FORMATS = {  # each format's module, then its suffixes
    "csv": ("delimited", ".csv", ".tsv", ".tab", ".psv"),
    "positional": ("positional", ".pos", ".fwf"),
    "excel": ("workbooks.workbook", ".xlsx", ".xlsm", ".xls", ".ods"),
    "json": ("json_array", ".json"),
    "jsonl": ("json_lines", ".jsonl", ".ndjson"),
    "xml": ("xml_records", ".xml"),
    "parquet": ("parquet", ".parquet"),
}


class Format(Protocol):
    def open_table(self, path: Path, request: ReadRequest) -> FileTable: ...

    def write(
        self, path: Path, batches: Iterable[pa.RecordBatch], schema: Schema, options: FileOptions
    ) -> None: ...


def is_file_name(name: str) -> bool:
    suffix = strip_compression_suffix(Path(name)).suffix.lower()
    return "/" in name or suffix == ".txt" or any(suffix in suffixes for _, *suffixes in FORMATS.values())


def load_format(path: Path, options: FileOptions) -> Format:
    if (name := options.format) is None:
        suffix = read_content_suffix(path)
        default = "positional" if get_schema_path(path).exists() else "csv"  # for .txt, .dat and the like
        name = next((name for name, (_, *suffixes) in FORMATS.items() if suffix in suffixes), default)
    if name not in FORMATS:
        raise build_option_error("format", f"There is no format {name}.", suggest_name(name, FORMATS))
    return cast(Format, import_module(f"subjob.files.formats.{FORMATS[name][0]}"))


def write(
    path: str | Path,
    batches: TabularData,
    schema: Schema | None = None,
    **options: Any,
) -> int:
    """Write a file atomically, in the format of its suffix, and return the number of rows.

    A schema picks and orders the columns. The options are the fields of `FileOptions`.
    """
    path, file_options, row_count = as_path(path), FileOptions(**options), 0
    if is_zip(path):
        raise UsageError(
            f"{path} can't be written as a zip archive.",
            "Use the suffix .gz, or write the file and pack it with the step zip_files.",
            id="file.unsupported_suffix",
            path=path,
        )
    if not (file_options.format or is_file_name(path.name)):
        raise UsageError(
            f"The suffix of {path.name} names no format.",
            f"Change it, or choose one of {', '.join(FORMATS)}. {file_options.format_hint('format', 'csv')}",
            id="file.unknown_format",
            path=path,
        )
    if file_options.quote or file_options.escape or file_options.rename:
        raise UsageError(
            "quote, escape and rename apply only to reading.",
            "Leave them out when you write.",
            id="parameter.read_only",
        )
    source_schema, source = read_data(batches)
    schema = source_schema if schema is None else schema
    if schema is None:
        first = next(source, None)
        if first is None:
            raise UsageError(
                f"{path} would have no columns.",
                "Give a schema where there may be no rows.",
                id="file.no_columns",
                path=path,
            )
        schema, source = Schema.from_arrow(first.schema), chain([first], source)

    def iter_slices() -> Iterator[pa.RecordBatch]:
        nonlocal row_count
        for batch in source:
            row_count += batch.num_rows
            for start in range(0, batch.num_rows, WRITE_ROWS):
                yield batch.select(schema.names).slice(start, WRITE_ROWS)

    load_format(path, file_options).write(path, iter_slices(), schema, file_options)
    return row_count
