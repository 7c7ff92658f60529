"""Recording the tables and files that a call uses, in its step record and in the journal.

A table that a step locks counts as written once the step commits.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from subjob.control.recording.reads import record_table_dependency
from subjob.control.recording.step_record import DataKind, LineageEntry
from subjob.control.scopes import CallScope, active_scope, get_current_scope
from subjob.databases import Database
from subjob.databases.table_names import find_table_references
from subjob.errors import SubjobError
from subjob.files.file_state import read_file_version
from subjob.paths import as_path


def record_tables_read(connection: str, *tables: str) -> None:
    if scope := active_scope.get():
        for table in tables:
            scope.run.journal.add_lineage(scope, LineageEntry("read_table", table, connection.lower()))
            record_table_dependency(scope, connection, table)


def record_file_lineage(path: Path) -> None:
    """Unlike `note_read`, this does not make a resume check the file."""
    scope = get_current_scope()
    scope.run.journal.add_lineage(scope, LineageEntry("read_file", str(as_path(path).absolute())))


def record_tables_written(connection: str, *tables: str) -> None:
    """For committed tables that the step did not lock by name, such as those that its caller locked."""
    if scope := active_scope.get():
        scope.pending_table_writes.update((connection.lower(), table) for table in tables)
        record_pending_writes(scope)


def record_sql_tables(db: Database, sql: str, *, has_written: bool = False) -> None:
    tables = find_table_references(sql, db.sql_rules)
    record_tables_read(db.name, *tables.read)
    if has_written:
        record_tables_written(db.name, *tables.written)


@contextmanager
def lock_without_writing() -> Iterator[None]:
    """The tables that are locked in this block are written later, by another step."""
    try:
        yield
    finally:
        get_current_scope().pending_table_writes.clear()


def record_pending_writes(scope: CallScope) -> None:
    """Call this when the step has committed."""
    writes, scope.pending_table_writes = scope.pending_table_writes, set()
    for connection, table in sorted(writes):
        scope.run.journal.add_lineage(scope, LineageEntry("write_table", table, connection))


def record_written_file(scope: CallScope, path: Path, *, is_report: bool, alias: Path | None = None) -> None:
    """The digest of a report lets clean-up tell it from any other file at `path` or `alias`."""
    output_dir, version = scope.context.settings.output_dir.absolute(), None
    with suppress(SubjobError, OSError):
        version = read_file_version(path) if is_report else None
    for file in (as_path(name).absolute() for name in (path, alias) if name):
        scope.run.journal.add_lineage(scope, LineageEntry("write_file", str(file)))
        if version:
            name = file.relative_to(output_dir).as_posix() if file.is_relative_to(output_dir) else file.name
            scope.run.journal.add_lineage(scope, LineageEntry("report", f"{version.digest} {name}"))


def record_path_arguments(scope: CallScope) -> None:
    """Journal the `Path` arguments that neither the completed call nor a call in it has named."""
    if not scope.path_arguments:
        return
    journalled = {entry.name for node in scope.walk() for entry in list(node.record.lineage)}
    for path in sorted(scope.path_arguments):
        if str(path) not in journalled and path.is_file():
            kind: DataKind = "write_file" if path in scope.record.files_written else "read_file"
            scope.run.journal.add_lineage(scope, LineageEntry(kind, str(path)))
