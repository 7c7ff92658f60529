"""The steps of load-file."""

from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from prefect import get_run_logger

from subjob.control import current_context, note_read, report, step
from subjob.control.monitoring.lineage import lock_without_writing
from subjob.control.writing import build_summary_row, open_writer, write_plans
from subjob.errors import InputError
from subjob.files.options import FileOptions
from subjob.schemas import Schema
from subjob.sources.file_patterns import group_files_by_table
from subjob.sources.files import FilePart, FileSource
from subjob.tasks.parameters import format_parameter_hint
from subjob.writing import History, IfExists, Load, Plan


@step(retry=True)
def plan_loads(
    pattern: str,
    target: str,
    table: str | None,
    if_exists: IfExists,
    key: list[str] | None,
    schema: Path | None,
    force: bool,
    history: History,
    **options: Any,
) -> list[Plan]:
    """Lock the tables, and decide what each file's columns become. The options are those of `read`."""
    files = group_files_by_table(pattern, table)
    declared_schema = Schema.from_yaml(schema) if schema else None
    key = key or (declared_schema.key if declared_schema else [])
    settings = FileOptions(
        **options, timezone=current_context().settings.timezone, format_hint=format_parameter_hint
    )
    loads = [
        Load(FileSource(paths, declared_schema, settings), name, if_exists, key, history)
        for name, paths in files.items()
    ]
    with lock_without_writing():
        plans = open_writer(target, files, force=force).plan(loads)
    for path in chain.from_iterable(files.values()):
        note_read(path)
        if if_exists == "replace" and not force and path.stat().st_size == 0:
            raise InputError(
                f"{path} is empty, as a failed export leaves it.",
                "If it should be empty, set force to true.",
                id="file.empty",
                path=path,
            )
    for part in (part for plan in plans for part in plan.source.get_parts()):
        if isinstance(part, FilePart) and (part.header_row or 0) > 1:
            get_run_logger().info("%s: the header is in row %s.", part.name, part.header_row)
    return plans


@step
def load_rows(target: str, plans: list[Plan], max_rejects: int, force: bool) -> int:
    """Execute the plans in one transaction, and return the number of rows loaded."""
    writer = open_writer(target, [plan.name for plan in plans], force=force, max_rejects=max_rejects)
    results = write_plans(writer, plans)
    report("Loaded", map(partial(build_summary_row, writer), plans, results, strict=True))
    return sum(written.read for written in results)
