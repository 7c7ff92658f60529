"""`subjob show`: a file as Subjob reads it."""

import re
import shlex
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from subjob.cli.options import ContextName, Flag, Overrides, use_file_stores
from subjob.errors import Code, InputError, UsageError

if TYPE_CHECKING:
    import pyarrow as pa

    from subjob.files import Reader

MAX_LISTED_REJECTS = 20
CELL_WIDTH = 60


@Parameter(name="*", group="How to read the file")
@dataclass(frozen=True, kw_only=True)
class FileFlags:
    """
    Args:
        format: csv, positional, excel, json, jsonl, xml or parquet. Default: by the file's suffix.
        encoding: The encoding of a text file that isn't UTF-8 and has no BOM, such as cp1252.
        delimiter: One character, or tab. Default: the one that fits of comma, semicolon, tab and bar.
        quote: The character around quoted fields, or none if quotes are plain text. Default: a double quote.
        escape: The character that makes the next one plain text, such as a backslash. Default: none.
        rename: A new name for a header, as OLD=NEW. Repeat it, or give JSON such as {"mail": "email"}.
        sheet: A sheet, a declared table, or a range such as Sales!A:D. Default: the only table.
        header_row: The header's row, or 0 if there is none. Default: the first below any titles.
        footer_rows: How many rows to skip at the end, such as a total. With 0, a total row is data.
        totals: skip or keep the rows that hold subtotals or totals. Default: stop at one.
        fill_merged: The columns whose merged numbers apply to each row, with commas between them, or none.
        record: The XML element, or the JSON key, that holds the records; $ if a JSON document is one.
        decimal: The decimal mark, a point or a comma.
        date_pattern: How dates are written, such as dd/MM/yyyy.
        timezone: The time zone of timestamptz values that have no UTC offset.
    """

    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    quote: str | None = None
    escape: str | None = None
    rename: Annotated[tuple[str, ...], Parameter(negative="", json_list=False)] = ()
    sheet: str | None = None
    header_row: int | None = None
    footer_rows: int | None = None
    totals: str | None = None
    fill_merged: str | None = None
    record: str | None = None
    decimal: str | None = None
    date_pattern: str | None = None
    timezone: str | None = None

    def read(self, file: Path, schema: Path | None = None) -> Reader:
        from subjob.files import read
        from subjob.schemas import Schema

        options = asdict(self) | {"rename": _parse_rename(self.rename), "format_hint": _format_flag_hint}
        return read(file, Schema.from_yaml(schema) if schema else None, **options)


NO_FLAGS = FileFlags()


def _parse_rename(values: tuple[str, ...]) -> dict[str, str]:
    rename: dict[str, str] = {}
    for value in values:
        from pydantic import TypeAdapter  # it is slow to import, and most calls rename nothing

        try:
            if value.lstrip().startswith("{"):
                rename |= TypeAdapter(dict[str, str]).validate_json(value)
            else:
                old_name, new_name = value.rsplit("=", 1)
                rename[old_name] = new_name
        except ValueError:
            raise UsageError(
                f"{value} is not a valid --rename.",
                _format_flag_hint("rename", "OLD=NEW"),
                id="parameter.invalid",
                parameter="rename",
            ) from None
    return rename


def _format_flag_hint(key: str, example: str) -> str:
    if key.startswith("column."):
        key, example = "rename", f"{example}={key.removeprefix('column.')}"
    return f"Add `--{key.replace('_', '-')} {shlex.quote(example)}`."


def show(
    file: Path,
    /,
    *,
    json: Flag = False,
    rows: int = 10,
    schema: Path | None = None,
    context: ContextName = None,
    context_param: Overrides = None,
    flags: FileFlags = NO_FLAGS,
) -> int:
    """Print a file's first rows, its columns and their types.

    Args:
        file: Delimited or positional text, a workbook, JSON, JSON Lines, XML or Parquet. It may be remote.
        json: Print all the rows as a JSON array.
        rows: How many rows to print.
        schema: A YAML schema to read the file with. Default: discovered from the file.
    """
    from subjob.files.formats.json_output import encode_json_array

    counts: Counter[str] = Counter()
    with use_file_stores([file, schema], context, context_param):
        reader = flags.read(file, schema)
        if (reader.header_row or 0) > 1:
            _print_to_stderr(f"The header is in row {reader.header_row}; use --header-row to choose another.")
        batches = _iter_reporting_rejects(reader, None if json else MAX_LISTED_REJECTS, counts)
        if json:
            sys.stdout.buffer.writelines(encode_json_array(batches))
            sys.stdout.buffer.flush()
        else:
            _print_table(reader, batches, rows)
    if counts["rejected"] and not counts["accepted"]:
        raise InputError(
            f"{reader.place} has no valid row: all {counts['rejected']:,} were rejected.",
            "See the reasons above, and check the schema and the flags for reading the file.",
            id="file.all_rows_rejected",
            count=counts["rejected"],
        )
    return Code.REJECTS if counts["rejected"] else Code.SUCCESS


def _iter_reporting_rejects(
    reader: Reader, limit: int | None, counts: Counter[str]
) -> Iterator[pa.RecordBatch]:
    for batch in reader:
        for row in batch.rejected:
            counts["rejected"] += 1
            if limit is None or counts["rejected"] <= limit:
                value = "" if row.value is None else f": {row.value[:CELL_WIDTH]!r}"
                _print_to_stderr(f"Rejected: {reader.place}, {row}{value}")
        counts["accepted"] += len(batch.rows)
        yield batch.data
    if limit is not None and counts["rejected"] > limit:
        _print_to_stderr(f"{counts['rejected']:,} rows were rejected in all; --json lists each.")


def _print_table(reader: Reader, batches: Iterator[pa.RecordBatch], row_limit: int) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from subjob.schemas.text import to_plain_text

    table, count = Table(box=None, pad_edge=False), 0
    for column in reader.schema:
        table.add_column(Text.assemble(_format_cell(column.name), "\n", (column.type_name, "dim not bold")))
    for batch in batches:
        shown_rows = batch.slice(0, max(row_limit - count, 0))
        for values in zip(*(to_plain_text(column).to_pylist() for column in shown_rows), strict=True):
            table.add_row(*(Text(_format_cell(value or "")) for value in values))
        count += batch.num_rows
    # Use the full width. At the terminal's width, a wide file's columns would be unreadable.
    console = Console(width=(CELL_WIDTH + 2) * (len(reader.schema) + 1), highlight=False, markup=False)
    console.print(table)
    console.print(f"\n{reader.place}: {count:,} row(s), {len(reader.schema)} column(s)", soft_wrap=True)


def _format_cell(text: str) -> str:
    """Shorten the text to one line, and escape its control characters."""
    text = re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda control: repr(control[0])[1:-1], text[: CELL_WIDTH + 1])
    return text if len(text) <= CELL_WIDTH else f"{text[: CELL_WIDTH - 1]}…"


def _print_to_stderr(text: str) -> None:
    print(text, file=sys.stderr)
