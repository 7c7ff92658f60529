"""The record of one call of a step or a job: what it read and what it did.

Resume, archiving and the journal's lineage events all use these records.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

import sqlalchemy as sa
from pydantic import AfterValidator, BaseModel, Field

from subjob.control.outcomes import Notice
from subjob.files.file_state import FileState, FileVersion
from subjob.paths import as_path
from subjob.rows.reject_counts import RejectSummary

ANY_TABLE = "*"  # for a procedure, a view or the job's own SQL, whose tables are unknown

AnyPath = Annotated[Path, AfterValidator(as_path)]
EffectKind = Literal["append", "update", "sql", "mail", "api"]
DataKind = Literal["read_table", "write_table", "read_file", "write_file", "report"]
WriteMode = Literal["append", "update", "delete", "replace"]
# A utility step is one of Subjob's steps for job authors. A flow step belongs to a built-in flow.
StepKind = Literal["job", "user_step", "utility_step", "flow_step"]


def get_database_id(url: sa.URL) -> str:
    """Return the URL without its login and options."""
    return str(sa.URL.create(url.get_backend_name(), host=url.host, port=url.port, database=url.database))


class TableId(NamedTuple):
    database: str
    name: str  # in lower case and without a schema, so that every spelling gives the same id

    @classmethod
    def from_name(cls, url: sa.URL, name: str) -> Self:
        return cls(get_database_id(url), name.rpartition(".")[2].lower())

    @property
    def short_id(self) -> str:
        return hashlib.sha256(f"{self.database} {self.name}".encode()).hexdigest()[:10]


type Resource = TableId | Path


class TableWrite(NamedTuple):
    table: TableId
    mode: WriteMode


class Effect(NamedTuple):
    """An action that must not be repeated."""

    kind: EffectKind
    target: str  # a table, a file, a connection or a service


class LineageEntry(NamedTuple):
    """A table or a file that a call has used, under the name that the journal shows."""

    kind: DataKind
    name: str
    connection: str = ""  # of a table


class Listing(BaseModel):
    """The files that a pattern or a directory had."""

    paths: list[AnyPath]
    listed_at: datetime = Field(default_factory=lambda: datetime.now(UTC))


class SelectedFile(BaseModel):
    path: AnyPath
    name: str = ""  # relative to the directory in which it was found
    state: FileState | None = None  # when it was chosen
    moves_to: AnyPath | None = None
    is_deleted: bool = False


class FileSelection(BaseModel):
    """The files that a file step works on. A resumed run gives it the same ones."""

    files: list[SelectedFile]
    chosen_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    outputs: list[AnyPath] | None = None  # the copies or the unpacked files, once they are complete
    is_finished: bool = False  # all its moves were made
    is_by_age: bool = False  # of `list_files` with `older_than`

    @property
    def removes_files(self) -> bool:
        return any(file.moves_to or file.is_deleted for file in self.files)


class StepRecord(BaseModel):
    """A completed record also has the reads and the writes of the calls that it made."""

    key: str = ""  # from the caller, the name and the arguments; the same in every attempt
    name: str = ""
    kind: StepKind = "job"
    callers: list[str] = []  # their keys, nearest first
    map_calls: dict[str, str] = {}  # for each `.map` that it runs in, the key of its own call there
    attempt: int = 1
    revision: int = 0
    status: Literal["running", "failed", "completed"] = "running"
    started_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    updated_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    is_checkpoint: bool = False
    is_handler: bool = False  # it was called in `except` or `finally`, after a failure
    can_repeat: bool = True

    files_read: dict[AnyPath, FileVersion] = {}
    files_not_loaded: set[AnyPath] = set()  # their last reader failed, or was a dry run
    files_referenced: dict[AnyPath, FileVersion] = {}  # returned, or modified while they were arguments
    listings: dict[AnyPath, Listing] = {}
    tables_read: set[TableId] = set()
    table_names_read: set[tuple[str, str]] = set()  # the connection and the name, as the author gave them
    views_read: set[TableId] = Field(set(), exclude=True)  # as ANY_TABLE; a resumed run looks them up
    variables: dict[str, str] = {}  # the digest of each value
    child_variables: dict[str, str] = {}  # those whose value is not the top job's
    connections: dict[str, str] = {}  # the database of each

    effects: list[Effect] = []  # its own; each is stored before it starts
    has_nested_effects: bool = False
    has_idempotent_effect: bool = False
    table_writes: set[TableWrite] = set()
    tables_locked: set[TableId] = set()  # by it or its callers; its own code may have written them
    files_written: dict[AnyPath, FileState | None] = {}
    files_appended: set[AnyPath] = set()
    files_removed: set[AnyPath] = set()  # deleted or renamed, so that a resumed run can't read them
    file_choice: FileSelection | None = None
    late_files: set[AnyPath] = set()  # of the top job: those that a resumed run leaves for the next run
    table_digests: dict[str, dict[str, str]] = {}  # of the top job: by connection and table, at its failure

    lineage: set[LineageEntry] = Field(set(), exclude=True)  # its own; the journal stores them

    result: str | None = None  # JSON; None if it can't be stored
    inserted_id: int | None = None  # of a SQL step, once `last_inserted_id` has asked for it
    warnings: list[Notice] = []
    reject_summary: RejectSummary | None = None
    counts: dict[str, int] = {}
    tree_counts: dict[str, int] = {}  # with those of the jobs that it called

    @property
    def reads(self) -> set[Resource]:
        return {*self.files_read, *self.tables_read, *self.views_read}

    @property
    def writes(self) -> dict[Resource, bool]:
        """For each table and file that it changed, whether it only appended."""
        paths = (*self.files_written, *self.files_removed)
        writes: dict[Resource, bool] = {path: path in self.files_appended for path in paths}
        for table, mode in self.table_writes:
            writes[table] = writes.get(table, True) and mode == "append"
        return writes

    @property
    def files_moved(self) -> list[Path]:
        files = self.file_choice.files if self.file_choice else ()
        return [file.path.absolute() for file in files if file.moves_to]

    @property
    def removes_files(self) -> bool:
        return self.file_choice is not None and self.file_choice.removes_files

    @property
    def can_skip(self) -> bool:
        return self.status == "completed" and self.result is not None

    @property
    def is_skipped_by_default(self) -> bool:
        if self.is_handler:  # it reacts to each failure anew, but it must not append the same rows twice
            return self.can_skip and bool(self.effects)
        return self.can_skip and (self.is_checkpoint or self.has_idempotent_effect or bool(self.effects))

    def merge_child(self, child: StepRecord, *, has_loaded: bool) -> None:
        self.merge_file_reads(child, has_loaded=has_loaded)
        if has_loaded:
            self.files_referenced |= child.files_referenced
            self.tables_read |= child.tables_read
            self.table_names_read |= child.table_names_read
        self.listings |= child.listings
        self.variables |= child.variables
        self.connections |= child.connections
        self.has_nested_effects |= child.has_nested_effects or bool(child.effects)
        self.table_writes |= child.table_writes
        self.tables_locked |= child.tables_locked
        self.files_written |= child.files_written
        self.files_appended |= child.files_appended
        self.files_removed |= child.files_removed

    def merge_file_reads(self, child: StepRecord, *, has_loaded: bool) -> None:
        if has_loaded:
            self.files_read.update(child.files_read)
            if child.kind != "utility_step":  # mailing or packing a file does not make up for a failed load
                self.files_not_loaded.difference_update(child.files_read)
        else:
            self.files_not_loaded.update(child.files_read)
        self.files_not_loaded.update(child.files_not_loaded)

    def take_snapshot(self) -> Self:
        """Return a copy that later changes don't affect. Resume ignores the reads of an incomplete call."""
        fields = {name: copy(value) for name, value in self}
        if self.status != "completed":
            fields |= {"files_read": {}, "tables_read": set()}
        return self.model_copy(update=fields)


def are_concurrent(map_calls: Mapping[str, str], other_map_calls: Mapping[str, str]) -> bool:
    """Return whether they are different calls of one `.map`, which have no order."""
    return any(other_map_calls.get(group, key) != key for group, key in map_calls.items())


def find_overlapping(resource: Resource, resources: Mapping[Resource, object]) -> Iterator[Resource]:
    """Yield those of `resources` that are, or may include, `resource`."""
    if isinstance(resource, Path):
        candidates: list[Resource] = [resource]
    elif resource.name == ANY_TABLE:
        tables = (table for table in list(resources) if isinstance(table, TableId))
        candidates = [table for table in tables if table.database == resource.database]
    else:
        candidates = [resource, TableId(resource.database, ANY_TABLE)]
    return (candidate for candidate in candidates if candidate in resources)


def has_overlap(resources: Iterable[Resource], others: Mapping[Resource, object]) -> bool:
    return any(next(find_overlapping(resource, others), None) for resource in resources)


def describe_resource(resource: Resource) -> str:
    if isinstance(resource, Path):
        return f"the file {resource}"
    return f"{'a table' if resource.name == ANY_TABLE else resource.name} in {resource.database}"
