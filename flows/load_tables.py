"""load-tables: a directory that dump-tables wrote, into a database."""

from pathlib import Path

from subjob import job
from subjob.control.writing import parse_history_options
from subjob.tasks.tables import CopyRequest, check_dump, show_plan, write_tables
from subjob.writing import IfExists


@job
def load_tables(
    directory: Path,
    target: str,
    tables: list[str] | None = None,
    if_exists: IfExists = "fail",
    dry_run: bool = False,
    target_schema: str | None = None,
    force: bool = False,
    effective_date: str | None = None,
    overwrite_columns: list[str] | None = None,
    close_missing: bool = False,
    history_columns: dict[str, str] | None = None,
    context: str | None = None,
) -> None:
    """Load a dump into a database of any engine.

    Args:
        directory: The directory that dump-tables wrote.
        target: The connection to write.
        tables: Names and patterns, such as orders or mart.*. Default: all.
        if_exists: What to do with a table that exists: fail; append the rows; replace all its rows;
            upsert, which adds new keys and updates changed rows; or history, which keeps every version.
        dry_run: Check the files, print the plan and the DDL, and write nothing.
        target_schema: The schema to write to. Default: the one in the table's name, or else the connection's.
        force: Continue if a guard would stop the run: replace leaves few or no rows, a column seems
            renamed, or a trigger changes a value.
        effective_date: For history: when the changes took effect, or a column with that date. Default: now.
        overwrite_columns: For history: the columns that change in all versions, and never start a new one.
        close_missing: For history: close the current version of each key that the source no longer has.
        history_columns: For history: other names for its columns, such as {"valid_from": "start_date"}.
        context: The context that holds the connection.
    """
    history = parse_history_options(
        if_exists, effective_date, overwrite_columns, close_missing, history_columns
    )
    request = CopyRequest(target, target_schema, if_exists, force, history)
    dump = check_dump(directory, tables, target)
    if dry_run:
        show_plan(dump, request)
    else:
        write_tables(dump, request)
