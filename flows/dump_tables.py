"""dump-tables: a database into a directory."""

from pathlib import Path

from subjob import current_context, job
from subjob.control import note_file
from subjob.tables import manifest
from subjob.tables.copying import group_by_feature
from subjob.tables.dump import create_dump
from subjob.tables.dump_files import Format
from subjob.tables.selection import open_snapshot
from subjob.tasks.tables import (
    dump_table,
    open_tables_file,
    report_tables,
    warn_of_tables_without_snapshot,
    warn_of_unsupported,
)


@job
def dump_tables(
    source: str,
    directory: Path,
    tables: list[str] | None = None,
    format: Format = "csv",
    overwrite: bool = False,
    tables_file: Path | None = None,
    context: str | None = None,
) -> None:
    """Dump tables into a directory: a file for each, and a manifest.

    Args:
        source: The connection to read.
        directory: The directory to write.
        tables: Names and patterns. Default: all.
        format: The files' format.
        overwrite: Replace an earlier dump in the directory, once this one is complete.
        tables_file: A YAML file that lists the tables, each with its columns, its filter and its new name.
        context: The context that holds the connection.
    """
    rules = open_tables_file(tables_file)
    with current_context().connect(source) as db, open_snapshot(db, tables, tables_file=rules) as selected:
        warn_of_tables_without_snapshot(selected)
        with create_dump(selected, directory, format, overwrite) as dump:
            outcomes = [dump_table(dump, table) for table in selected.sources]
    for name in (*dump.file_names.values(), manifest.NAME):
        note_file(directory / name)
    report_tables(outcomes)
    features = {name: item.table.uncopied_features for name, item in selected.sources.items()}
    warn_of_unsupported([*selected.unsupported, *group_by_feature(features)])
