from contextlib import closing
from typing import Annotated

from cyclopts import Parameter

from subjob.cli.options import ContextName, Overrides, open_context
from subjob.errors import UsageError, suggest_name


def cursors(
    connection: str,
    /,
    *,
    reset: Annotated[str | None, Parameter(metavar="TABLE")] = None,
    context: ContextName = None,
    context_param: Overrides = None,
) -> None:
    """Show how far the incremental loads into a database have read, or reset one.

    Args:
        connection: The target of the loads.
        reset: Make the next load of this table read everything again. Its rows stay.
    """
    run_context = open_context(context, context_param)

    from subjob.writing import cursors as storage

    if reset:
        with closing(run_context.writers):
            db = run_context.writer(connection, reset)
            if not (table_cursors := storage.read_cursors(db, db.resolve_table(reset))):
                table_names = (cursor.table for cursor in storage.read_cursors(db))
                cause = f"The table {reset} of {connection} has no cursor."
                remedy = suggest_name(reset, table_names)
                raise UsageError(cause, remedy, id="cursor.not_found", connection=connection, table=reset)
            storage.reset_cursors(db, table_cursors)
        print(f"The next load of {reset} reads everything again.")
        return
    with run_context.connect(connection) as db:
        lines = []
        for cursor in storage.read_cursors(db):
            if cursor.source not in (storage.HISTORY_SOURCE, storage.FIELDS_SOURCE):
                selection = "everything"
                if cursor.read_from is not None:
                    selection = f"{cursor.column} >= {storage.format_cursor_value(cursor.read_from)}"
                lines.append(f"{cursor.table}, from {cursor.source}: the next load reads {selection}")
    print("\n".join(lines) or f"{connection} has no cursors. A load stores one when since is set.")
