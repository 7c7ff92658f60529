"""Finding what has changed, outside the run, among the things that a step read or wrote."""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

from subjob.configuration.masking import is_secret
from subjob.configuration.settings import Settings
from subjob.control.recording.step_record import (
    ANY_TABLE,
    Resource,
    StepRecord,
    TableId,
    describe_resource,
    get_database_id,
)
from subjob.control.recording.write_labels import OtherRunWrites
from subjob.databases import Database, connect
from subjob.errors import ErrorFields, SubjobError
from subjob.files.file_state import FileVersion
from subjob.paths import resolve_moved_path
from subjob.schemas.names import TableName

MAX_DIGEST_ROWS = 100_000  # the failure's alert waits for the digests

type TableDigests = dict[str, dict[str, str]]  # by connection, and then by table


def list_compared_tables(record: StepRecord) -> list[tuple[str, str]]:
    """Return the connection and the name of each table whose content decides whether the call is skipped.

    A call with an effect has none. It can't be repeated, so a live source would forbid every resume.
    """
    if record.effects or record.has_nested_effects:
        return []
    return sorted(record.table_names_read) if record.is_checkpoint and record.can_skip else []


def compute_table_digests(records: Iterable[StepRecord], settings: Settings) -> TableDigests:
    """Digests let a resumed run notice another program's change. Only a failed attempt pays for them.

    A view, a table above `MAX_DIGEST_ROWS` and one that can't be read get no digest.
    """
    tables = {table for record in records for table in list_compared_tables(record)}
    digests: TableDigests = {}
    for connection in {connection for connection, _ in tables} & settings.connection.keys():
        with suppress(SubjobError), connect(settings.connection[connection], connection) as db:
            for name in sorted(name for owner, name in tables if owner == connection):
                with suppress(SubjobError):
                    if digest := _compute_digest(db, db.find_table(name)):
                        digests.setdefault(connection, {})[name] = digest
    return digests


def _compute_digest(db: Database, table: str) -> str | None:
    if table not in db.list_tables(TableName.parse(table).schema):
        return None
    limited_rows = db.build_limited_select("1 AS one", db.quote_table(table), MAX_DIGEST_ROWS + 1)
    if db.fetch_all(f"SELECT COUNT(*) FROM ({limited_rows}) limited_rows")[0][0] > MAX_DIGEST_ROWS:
        return None
    with db.translate_errors():  # a sum does not depend on the order of the rows
        table_rows = db.execute(f"SELECT * FROM {db.quote_table(table)}")
        total = sum(int.from_bytes(hashlib.sha256(repr(tuple(row)).encode()).digest()) for row in table_rows)
    return f"{total:x}"


class Conflict(NamedTuple):
    """Why a resumed run can't rely on a call of an earlier attempt."""

    error_id: str
    description: str
    fields: ErrorFields

    @classmethod
    def from_resource(cls, resource: Resource, description: str) -> Conflict:
        error_id = "resume.file_changed" if isinstance(resource, Path) else "resume.table_changed"
        return cls(error_id, description, get_resource_fields(resource))


def get_resource_fields(resource: Resource) -> ErrorFields:
    if isinstance(resource, Path):
        return {"path": resource}
    return {} if resource.name == ANY_TABLE else {"table": resource.name}


def compute_variable_digest(settings: Settings, name: str) -> str:
    """All secrets have one digest: none may be stored, and a new password changes no result."""
    text, kind = settings.var.get(name), settings.var_type.get(name, "text")
    if kind == "secret" or f"var.{name}" in settings.secret_keys or is_secret(name, text or ""):
        return "secret"
    return hashlib.sha256(repr((text, kind)).encode()).hexdigest()[:16]


def find_changed_variable(digests: Mapping[str, str], settings: Settings) -> Conflict | None:
    for name, digest in digests.items():
        if compute_variable_digest(settings, name) != digest:
            description = f"the variable {name} has changed"
            return Conflict("resume.variable_changed", description, {"parameter": f"var.{name}"})
    return None


def find_changed_setting(record: StepRecord, settings: Settings) -> Conflict | None:
    for name, database in record.connections.items():
        if name in settings.connection and get_database_id(settings.connection[name]) != database:
            description = f"the connection {name} has changed from {database}"
            return Conflict("resume.connection_changed", description, {"connection": name})
    return find_changed_variable(record.variables, settings)


def get_file_version(record: StepRecord, path: Path) -> FileVersion | None:
    """Return the version that the file had when the call ended. None stands for any version."""
    if path in record.files_removed or path in record.files_appended:
        return None
    if path in record.files_referenced:
        return record.files_referenced[path]
    if path in record.files_written:
        return FileVersion(state) if (state := record.files_written[path]) else None
    return record.files_read[path]


def has_file_changed(path: Path, version: FileVersion | None) -> bool:
    """A missing file is taken to be archived."""
    path = resolve_moved_path(path)
    return version is not None and path.is_file() and not version.matches(path)


def mark_views(records: Collection[StepRecord], settings: Settings) -> None:
    """Make each record that read a view depend on all the tables of that database."""
    databases = {table.database for record in records for table in record.tables_read}
    views: set[TableId] = set()
    for name, url in settings.connection.items():
        if get_database_id(url) in databases:
            databases.remove(get_database_id(url))
            with suppress(SubjobError), connect(url, name) as db:  # a skipped step's source may be down
                for schema in ["", *db.list_schemas()]:
                    with suppress(SubjobError):
                        names = set(db.list_tables(schema, views=True)) - set(db.list_tables(schema))
                        views.update(TableId.from_name(url, view) for view in names)
    for record in records:
        record.views_read = {TableId(view.database, ANY_TABLE) for view in record.tables_read & views}


class ChangeDetector:
    """Compares each file and table with the run's last observation of it.

    An uninterrupted run would also have missed a change between two of its steps, so that is no reason to
    refuse.
    """

    def __init__(self, run_id: UUID, records: Iterable[StepRecord], settings: Settings) -> None:
        self._run_id, self._settings = run_id, settings
        self._records = sorted(records, key=lambda record: record.updated_at)
        self._last_observers: dict[tuple[Path, int], StepRecord] = {}  # by path and attempt
        self._last_writers: dict[Path, StepRecord] = {}
        self._last_uses: dict[tuple[TableId, int], datetime] = {}
        self._appended: set[TableId] = set()
        for record in self._records:
            changed_paths = [*record.files_written, *record.files_removed]
            for path in (*record.files_read, *record.files_referenced, *changed_paths):
                self._last_observers[path, record.attempt] = record
            self._last_writers |= dict.fromkeys(changed_paths, record)
            for table in (*record.tables_read, *record.views_read):
                self._last_uses[table, record.attempt] = record.started_at
            for table in (*record.tables_locked, *(write.table for write in record.table_writes)):
                self._last_uses[table, record.attempt] = record.updated_at
            self._appended.update(table for table, mode in record.table_writes if mode == "append")

    def find_changed_file(self, record: StepRecord, paths: Iterable[Path]) -> Conflict | None:
        for path in paths:
            last_observer = self._last_observers.get((path, record.attempt), record)
            last_writer = self._last_writers.get(path, last_observer)
            last = max(last_observer, last_writer, key=lambda observer: observer.updated_at)
            if has_file_changed(path, get_file_version(last, path)):
                current_path = resolve_moved_path(path)
                return Conflict.from_resource(current_path, f"the file {current_path} has changed")
        return None

    def find_changed_table(self, record: StepRecord) -> Conflict | None:
        """Appended rows are still there after another run's append or upsert."""
        tables_read = {table for table in record.tables_read if table.name != ANY_TABLE} | record.views_read
        tables_written = {write.table for write in record.table_writes if write.table.name != ANY_TABLE}
        for table in sorted(tables_read | tables_written | record.tables_locked):
            only_deletes = table in self._appended and table not in tables_read
            last_use = self._last_uses[table, record.attempt]
            if run_name := self._other_runs.find_writer(table, last_use, only_deletes=only_deletes):
                description = f"the run {run_name} has written {describe_resource(table)}"
                return Conflict.from_resource(table, description)
        for connection, name in list_compared_tables(record):
            digest = self._earlier_digests.get(connection, {}).get(name)
            if digest and self._current_digests.get(connection, {}).get(name, digest) != digest:
                description = f"the rows of {name} in the connection {connection} have changed"
                return Conflict(
                    "resume.table_changed", description, {"connection": connection, "table": name}
                )
        return None

    @cached_property
    def _earlier_digests(self) -> TableDigests:
        return next((record.table_digests for record in self._records if not record.key), {})

    @cached_property
    def _current_digests(self) -> TableDigests:
        return compute_table_digests(self._records, self._settings)

    @cached_property
    def _other_runs(self) -> OtherRunWrites:
        return OtherRunWrites(self._run_id, min(record.started_at for record in self._records))
