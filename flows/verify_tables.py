"""verify-tables: every value of one database against another's."""

from pathlib import Path

from subjob import current_context, job
from subjob.tables.copying import resolve_copy_names
from subjob.tables.selection import open_snapshot
from subjob.tasks.tables import find_journal_tables, open_tables_file
from subjob.tasks.tables_verify import report_comparisons, verify_table


@job
def verify_tables(
    source: str,
    target: str,
    tables: list[str] | None = None,
    columns: list[str] | None = None,
    where: str | None = None,
    target_schema: str | None = None,
    tables_file: Path | None = None,
    context: str | None = None,
) -> None:
    """Compare every value of the source's tables with the target's, and name the keys that differ.

    Args:
        source: The connection that holds the original.
        target: The connection that holds the copy.
        tables: Names and patterns. Default: all of the source's.
        columns: Compare only these columns of a single table.
        where: The condition that the copy of a single table was made with.
        target_schema: The schema that the copy was written to.
        tables_file: A YAML file that lists the tables, each with its columns, its filter and its new name.
        context: The context that holds the connections.
    """
    connect, journal = current_context().connect, find_journal_tables(source, target)
    with (
        connect(source) as source_db,
        connect(target) as target_db,
        open_snapshot(source_db, tables, columns, where, journal, open_tables_file(tables_file)) as selected,
    ):
        names = resolve_copy_names(selected, target_db, target_schema)
        sources = selected.sources
        with target_db.snapshot(filter(target_db.has_table, names.values())):
            results = [verify_table(sources[table], target_db, name) for table, name in names.items()]
    report_comparisons(results)
