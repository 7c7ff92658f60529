"""copy-tables: from one database to another, with no files between."""

from pathlib import Path

from subjob import current_context, job
from subjob.control.writing import parse_history_options
from subjob.tables.selection import open_snapshot
from subjob.tasks.tables import (
    CopyRequest,
    find_journal_tables,
    open_tables_file,
    show_plan,
    warn_of_tables_without_snapshot,
    write_tables,
)
from subjob.writing import IfExists
from subjob.writing.cursors import OVERLAP_MINUTES


@job
def copy_tables(
    source: str,
    target: str,
    tables: list[str] | None = None,
    if_exists: IfExists = "fail",
    columns: list[str] | None = None,
    where: str | None = None,
    dry_run: bool = False,
    target_schema: str | None = None,
    force: bool = False,
    effective_date: str | None = None,
    overwrite_columns: list[str] | None = None,
    close_missing: bool = False,
    history_columns: dict[str, str] | None = None,
    tables_file: Path | None = None,
    since: str | None = None,
    overlap_minutes: float = OVERLAP_MINUTES,
    context: str | None = None,
) -> None:
    """Copy tables, with their keys and indexes, from one database to another.

    Args:
        source: The connection to read.
        target: The connection to write.
        tables: Names and patterns, such as orders or mart.*. Default: all.
        if_exists: What to do with a table that exists: fail; append the rows; replace all its rows;
            upsert, which adds new keys and updates changed rows; or history, which keeps every version.
        columns: Copy only these columns of a single table.
        where: Copy only the rows of a single table that meet this condition, in the source's SQL.
        dry_run: Print the plan and the DDL, and write nothing.
        target_schema: The schema to write to. Default: the one in the table's name, or else the connection's.
        force: Continue if a guard would stop the run: replace leaves few or no rows, a column seems
            renamed, or a trigger changes a value.
        effective_date: For history: when the changes took effect, or a column with that date. Default: now.
        overwrite_columns: For history: the columns that change in all versions, and never start a new one.
        close_missing: For history: close the current version of each key that the source no longer has.
        history_columns: For history: other names for its columns, such as {"valid_from": "start_date"}.
        tables_file: A YAML file that lists the tables, each with its columns, its filter and its new name.
        since: Copy only the rows that have changed since the last copy, by this column, such as updated_at.
        overlap_minutes: For since: how late a change may commit and still be found.
        context: The context that holds the connections.
    """
    history = parse_history_options(
        if_exists, effective_date, overwrite_columns, close_missing, history_columns
    )
    request = CopyRequest(target, target_schema, if_exists, force, history, overlap_minutes)
    journal, rules = find_journal_tables(target), open_tables_file(tables_file)
    with (
        current_context().connect(source) as db,
        open_snapshot(db, tables, columns, where, journal, rules, since) as selected,
    ):
        warn_of_tables_without_snapshot(selected)
        if dry_run:
            show_plan(selected, request)
        else:
            write_tables(selected, request)
