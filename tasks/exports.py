"""The step of export-query."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from subjob.control import count, current_context, note_file, progress, step, warn
from subjob.control.monitoring.lineage import record_sql_tables, record_tables_read
from subjob.databases import statements
from subjob.databases.sql_text import Query
from subjob.errors import Code
from subjob.files import write
from subjob.files.disk import get_schema_path
from subjob.schemas import Schema
from subjob.schemas.names import match_name
from subjob.tasks.parameters import format_parameter_hint


@step(retry=True)
def export_rows(
    source: str,
    table: str | None,
    query: str | None,
    columns: Path | list[str] | None,
    file: Path,
    values: Mapping[str, Any] | None = None,
    **options: Any,
) -> int:
    """Write a table or a query to a file. `columns` are names or a YAML schema; options are `write`'s."""
    declared_schema = Schema.from_yaml(columns) if isinstance(columns, Path) else None
    names = declared_schema.names if declared_schema else columns if isinstance(columns, list) else None
    timezone = current_context().settings.timezone
    options |= {"format_hint": format_parameter_hint, "warn": partial(warn, code=Code.FALLBACK)}
    with current_context().connect(source) as db, ExitStack() as stack:
        table = table and db.find_table(table)
        stack.enter_context(db.snapshot([table] if table else []))
        if table:
            record_tables_read(db.name, table)
            select: Query = statements.select(db, table, names, order_by=db.describe_table(table).key)
            result_schema = statements.read_selected_schema(db, table, names)
        else:
            select = query or ""
            record_sql_tables(db, select)
            if values is not None:
                select = statements.inline_parameters(db, select, values)
            result_schema = db.read_result_schema(select)
        if isinstance(columns, list):
            names = [match_name(name, result_schema.names) or name for name in columns]
        selected_schema = result_schema.reduce(*names or result_schema.names)
        output_schema = declared_schema or selected_schema
        read_schema = Schema(
            output_schema[column.name] if column.name in output_schema.names else column
            for column in result_schema
        )
        with progress("Rows written") as advance:
            batches = _report_progress(db.read(select, read_schema), advance)
            row_count = write(file, batches, output_schema, timezone=timezone, **options)
    count(input=row_count, output=row_count)
    note_file(file)
    if get_schema_path(file).exists():
        note_file(get_schema_path(file))
    for column, zero_date_count in db.zero_date_counts.items():
        warn(f"Column {column}: {zero_date_count:,} zero date(s) were written as empty.", Code.FALLBACK)
    return row_count


def _report_progress(
    batches: Iterable[pa.RecordBatch], advance: Callable[[int], None]
) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        yield batch
        advance(batch.num_rows)
