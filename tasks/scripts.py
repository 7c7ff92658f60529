"""The step of run-sql."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from subjob.control import current_context, report, step
from subjob.control.monitoring.lineage import record_sql_tables
from subjob.control.recording.sql_effects import guard_script
from subjob.databases.scripts import ScriptRun, StatementResult
from subjob.errors import UsageError
from subjob.files.disk import iter_text_chunks
from subjob.files.options import FileOptions
from subjob.schemas.text import format_for_display
from subjob.tasks.parameters import format_parameter_hint
from subjob.tasks.sql import record_commits

MAX_LISTED_STATEMENTS = 50
MAX_PREVIEWS = 5
MAX_VALUE_LENGTH = 100


@step
def run_script(
    target: str,
    script: str | Path,
    encoding: str | None,
    transaction: bool,
    values: Mapping[str, Any] | None = None,
) -> None:
    name = "The statement"
    if isinstance(script, Path):
        options = FileOptions(encoding=encoding, format_hint=format_parameter_hint)
        name, script = str(script), "".join(iter_text_chunks(script, options))
    if not script.strip():
        raise UsageError(
            f"{name} is empty.", "Check the text or the program that wrote it.", id="sql.empty_script"
        )
    # A separate connection, so that the script's SET and USE don't affect later steps.
    with current_context().connect(target, writable=True) as db:
        run = ScriptRun(db, values, transaction)
        with guard_script(target, db, script, run):
            try:
                results = run.run(script, name)
            finally:
                record_commits(target, run)
                record_sql_tables(db, script, has_written=bool(run.committed_writes))
    listed = results[:MAX_LISTED_STATEMENTS]
    rows = ({"line": result.line, "statement": result.verb, "rows": result.row_count} for result in listed)
    report(_format_title("statements", len(listed), len(results)), rows)
    for result in [result for result in results if result.first_rows][:MAX_PREVIEWS]:
        _report_rows(result)


def _report_rows(result: StatementResult) -> None:
    title = _format_title("rows", len(result.first_rows), result.row_count)
    names = [
        name if result.columns.count(name) == 1 else f"{name} ({number})"
        for number, name in enumerate(result.columns, 1)
    ]
    rows = (dict(zip(names, map(_format_value, row), strict=True)) for row in result.first_rows)
    report(f"{title} of line {result.line}", rows)


def _format_title(noun: str, listed_count: int, total: int | None) -> str:
    return noun.capitalize() if listed_count == total else f"The first {listed_count} of {total:,} {noun}"


def _format_value(value: Any) -> str:
    text = format_for_display(value)
    return text if len(text) <= MAX_VALUE_LENGTH else f"{text[:MAX_VALUE_LENGTH]}…"
