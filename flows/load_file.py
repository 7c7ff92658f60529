"""load-file: files into tables.

files ─ plan: columns, types and key ─ load, in one transaction ─┬─ tables
                                                                 └─ reject files
"""

from pathlib import Path
from typing import Literal

from subjob import job
from subjob.control.writing import parse_history_options
from subjob.files.formats import FormatName
from subjob.tasks.loads import load_rows, plan_loads
from subjob.writing import IfExists


@job
def load_file(
    file: str | Path,
    target: str,
    table: str | None = None,
    if_exists: IfExists = "fail",
    key: list[str] | None = None,
    max_rejects: int = 0,
    schema_file: Path | None = None,
    format: FormatName | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: Literal[".", ","] | None = None,
    date_pattern: str | None = None,
    sheet: str | None = None,
    header_row: int | None = None,
    record: str | None = None,
    force: bool = False,
    quote: str | None = None,
    escape: str | None = None,
    rename: dict[str, str] | None = None,
    effective_date: str | None = None,
    overwrite_columns: list[str] | None = None,
    close_missing: bool = False,
    history_columns: dict[str, str] | None = None,
    max_reject_percent: int | None = None,
    context: str | None = None,
    footer_rows: int | None = None,
    totals: Literal["skip", "keep"] | None = None,
    fill_merged: str | None = None,
) -> int:
    """Load a file, or the files that match a pattern, into tables.

    Args:
        file: A file, or a pattern such as in/*.csv.
        target: The connection's name.
        table: TABLE or SCHEMA.TABLE. Default: each file goes to the table of its name.
        if_exists: What to do with a table that exists: fail; append the rows; replace all its rows;
            upsert, which adds new keys and updates changed rows; or history, which keeps every version.
        key: The columns that identify a row. Default: the schema's key, or the table's.
        max_rejects: How many rows may be rejected before the load fails.
        schema_file: A YAML schema of the columns to load. Default: the file's, with the table's types.
        format: The format, if the file's suffix doesn't show it.
        encoding: The file's encoding, such as cp1252, if it is not UTF-8 and has no BOM.
        delimiter: One character, or tab. Default: comma, semicolon, tab or pipe is detected.
        decimal: The decimal mark, if the values are ambiguous.
        date_pattern: Such as dd/MM/yyyy, if the values are ambiguous.
        sheet: A sheet, a declared table, or a range such as Sales!A:D. Default: the only table.
        header_row: The header's row, or 0 if there is none. Default: the first below any titles.
        footer_rows: How many rows to skip at the end, such as a total. With 0, a total row is data.
        totals: Whether to skip or keep the rows that hold subtotals or totals. Default: stop at one.
        fill_merged: The columns whose merged numbers apply to each row, with commas between them, or none.
        record: The XML element, or the JSON key, that holds the records; $ if a JSON document is one.
        quote: The character around quoted fields, or none if quotes are plain text. Default: a double quote.
        escape: The character that makes the next one plain text, such as a backslash. Default: none.
        rename: New names for the file's headers, such as {"mail": "email"}.
        force: Continue if a guard would stop the run: replace leaves few or no rows, a column seems
            renamed, or a trigger changes a value.
        effective_date: For history: when the changes took effect, or a column with that date. Default: now.
        overwrite_columns: For history: the columns that change in all versions, and never start a new one.
        close_missing: For history: close the current version of each key that the source no longer has.
        history_columns: For history: other names for its columns, such as {"valid_from": "start_date"}.
        max_reject_percent: The share of the rows that may be rejected, whatever max_rejects is. Default: 50.
        context: The context to run in. Default: the default context.
    """
    history = parse_history_options(
        if_exists, effective_date, overwrite_columns, close_missing, history_columns
    )
    plans = plan_loads(
        str(file),
        target,
        table,
        if_exists,
        key,
        schema_file,
        force,
        history,
        format=format,
        encoding=encoding,
        delimiter=delimiter,
        decimal=decimal,
        date_pattern=date_pattern,
        sheet=sheet,
        header_row=header_row,
        footer_rows=footer_rows,
        totals=totals,
        fill_merged=fill_merged,
        record=record,
        quote=quote,
        escape=escape,
        rename=rename,
    )
    return load_rows(target, plans, max_rejects, force)
