"""export-query: a table or a query to a file."""

from pathlib import Path
from typing import Any, Literal

from subjob import job
from subjob.files.formats import FormatName
from subjob.tasks.exports import export_rows
from subjob.tasks.parameters import build_conflict_error


@job
def export_query(
    source: str,
    file: Path,
    table: str | None = None,
    query: str | None = None,
    columns: list[str] | None = None,
    schema_file: Path | None = None,
    format: FormatName | None = None,
    for_people: bool | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: Literal[".", ","] | None = None,
    date_pattern: str | None = None,
    sheet: str | None = None,
    record: str | None = None,
    context: str | None = None,
    values: dict[str, Any] | None = None,
) -> int:
    """Write a table or a query's rows to a file of any format.

    Args:
        source: The connection's name.
        file: A .csv, .tsv, .pos, .xlsx, .json, .jsonl, .xml or .parquet file. Add .gz to compress text.
        table: A table or a view, written in the order of its key.
        query: A SELECT, instead of a table.
        columns: Only these columns, in this order.
        schema_file: A YAML schema, instead of columns: it also sets types, widths and date patterns.
        format: The format, if the file's suffix doesn't show it.
        for_people: True writes a CSV for Excel: a BOM, and an apostrophe before text that starts like a
            formula. False writes every text as it is. Default: as it is, but a formula stops the run.
        encoding: Default: UTF-8.
        delimiter: One character, or tab. Default: a comma.
        decimal: The decimal mark. Default: a point.
        date_pattern: Such as dd/MM/yyyy. Default: ISO 8601.
        sheet: The name of a workbook's sheet.
        record: The name of an XML file's element for a row.
        context: The context to run in. Default: the default context.
        values: A JSON object with a value for each :name in the query. Prefect stores it, so never a secret.
    """
    if bool(table) == bool(query):
        raise build_conflict_error("query", "export-query takes either a table or a query.")
    if values and table:
        cause = "values is for a query, not for a table."
        raise build_conflict_error("values", cause, "Set query to a SELECT with :name in it.")
    if columns and schema_file:
        cause = "export-query takes columns or schema_file, not both."
        raise build_conflict_error("schema_file", cause, "The schema names the columns.")
    return export_rows(
        source,
        table,
        query,
        schema_file or columns,
        file,
        values,
        format=format,
        for_people=for_people,
        encoding=encoding,
        delimiter=delimiter,
        decimal=decimal,
        date_pattern=date_pattern,
        sheet=sheet,
        record=record,
    )
