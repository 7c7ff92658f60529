"""What the Writer is asked to do, what it plans to do, and what it did."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Literal

from subjob.databases.operations.table_copy import CDC_PREFIX
from subjob.schemas.physical import ForeignKey, PhysicalColumn, PhysicalTable
from subjob.sources import Source
from subjob.writing.cursors import Cursor
from subjob.writing.history import History

IfExists = Literal["fail", "append", "replace", "upsert", "history"]
Mode = Literal[IfExists, "update", "delete"]  # the last two change only the rows that have the given keys


@dataclass(frozen=True)
class Load:
    """One source for one table."""

    source: Source
    table: str  # TABLE or SCHEMA.TABLE
    if_exists: Mode = "fail"
    key: Sequence[str] = ()  # default: the table's primary key, or else the source's
    history: History = field(default_factory=History)  # the options of that mode
    cursor: Cursor | None = None  # of an incremental load; it is stored in the same transaction as the rows
    force: bool = False  # skip the safety checks that would abort this load
    # Takes the load's TableWriter, and can do more with it before and after the source's rows are written.
    reconcile: Callable[[Any], AbstractContextManager[None]] | None = None
    # In an upsert, a row that differs only in these columns is not updated.
    untracked_columns: Sequence[str] = field(default=(), compare=False)
    # The step's own logic makes a second run of this load harmless, so a retry or a resume may repeat it.
    is_repeatable: bool = field(default=False, compare=False)


@dataclass(eq=False)
class Plan:
    """What a load will do, decided and checked before anything is written."""

    load: Load
    source: Source  # as it is read for this table
    stored_table: PhysicalTable | None  # the table as it is now; None if it is new
    table: PhysicalTable  # the table as it will be
    columns: dict[str, str]  # for each of the source's columns that is used, its name in the table
    key: tuple[str, ...]
    is_managed: bool = True  # Subjob created the table, so it may widen the columns
    may_hide_triggers: bool = False  # the user can't see whether the table has any
    history: History = field(default_factory=History)  # the load's, with the table's column names
    related_keys: list[ForeignKey] = field(default_factory=list)  # existing ones, from and to the table
    retyped_names: Sequence[str] = ()  # text columns that hold only NULL, and take the source's type
    is_measured = False  # the source's values have been measured, so another scan would widen nothing

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def mode(self) -> Mode:
        return self.load.if_exists

    @property
    def is_new(self) -> bool:
        return self.stored_table is None

    @property
    def new_columns(self) -> list[PhysicalColumn]:
        """Those that an existing table gains."""
        stored = self.stored_table or self.table
        return [column for column in self.table.fields if column.name not in stored.names]

    @property
    def wider_columns(self) -> list[PhysicalColumn]:
        old_fields = self.stored_table.fields if self.stored_table else ()
        return [self.table[old.name] for old in old_fields if self.table[old.name] != old]

    @property
    def triggers(self) -> list[str]:
        """The table's triggers, without those of change data capture."""
        return [name for name in self.table.triggers if not name.startswith(CDC_PREFIX)]

    @property
    def computed_columns(self) -> list[str]:
        """The columns that the source stores, and that the table computes for itself."""
        source = self.source.table
        return [
            name
            for source_name, name in self.columns.items()
            if self.table[name].generated and not source[source_name].generated
        ]

    @property
    def may_change_values(self) -> bool:
        """Whether a trigger or an expression may store other values than the source's."""
        has_triggers = self.triggers or self.may_hide_triggers
        return self.mode != "delete" and bool(has_triggers or self.computed_columns)


@dataclass
class WriteCounts:
    read: int = 0  # the rows that were not rejected
    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    closed: int = 0  # versions, in a history table
    rejected: int = 0
    widened: list[str] = field(default_factory=list)  # columns
    warnings: list[str] = field(default_factory=list)


class RestartError(Exception):
    """Rolls back an attempt at writing some plans. Then `prepare` runs, and the next attempt starts.

    `prepare` may query the database, which a failed transaction can't. To give up, it raises an error.
    """

    def __init__(self, prepare: Callable[[], object] = lambda: None) -> None:
        self.prepare = prepare
