"""Tables as sources. Their rows are passed as text, which is fast and exact, and which jobs never see."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import override

import pyarrow as pa

from subjob.databases import Database
from subjob.schemas.physical import PhysicalTable
from subjob.sources.base import Checks, Source, SourceBatch, number_rows


class TextSource(Source):
    """A table of a database or of a dump. No row of it is rejected: a value that doesn't fit is an error."""

    has_row_numbers = False
    omissions: frozenset[str] = frozenset()  # `columns` and `rows`, if only some of the table's are selected

    def __init__(self, name: str, table: PhysicalTable) -> None:
        self.name, self._table = name, table
        self.zero_dates: dict[str, int] = {}  # by column: how many the last read returned as NULL

    @property
    @override
    def table(self) -> PhysicalTable:
        return self._table

    @abstractmethod
    def read_text_batches(self) -> Iterator[pa.RecordBatch]: ...

    @abstractmethod
    def count_rows(self) -> int: ...

    @override
    def batches(self) -> Iterator[SourceBatch]:
        return number_rows(self.read_text_batches(), self.name)

    @override
    def read(self, checks: Checks) -> Iterator[SourceBatch]:
        return self.batches()


class TableSource(TextSource):
    """A table of a database, whose snapshot the caller holds."""

    original_where = ""  # as the user wrote it; `where` is rewritten for the time zone
    excluded_columns: tuple[str, ...] = ()  # by a tables file
    since = ""  # the column by which a copy reads only the changed rows
    oldest_transaction_age = timedelta()  # measured just before the snapshot

    def __init__(self, db: Database, table: PhysicalTable, where: str = "") -> None:
        super().__init__(f"Table {table.name} of {db.name}", db.copy_operations.profile_columns(table, where))
        self.db, self.where = db, where

    @override
    def read_text_batches(self) -> Iterator[pa.RecordBatch]:
        self.db.zero_date_counts.clear()
        for batch in self.db.read_rows(self.table, self.where):
            self.zero_dates = dict(+self.db.zero_date_counts)
            yield batch

    @override
    def measure_columns(self, columns: PhysicalTable) -> PhysicalTable:
        # Looking for zero dates before the copy would read every table twice, and few tables have any.
        if not self.zero_dates:
            return self.table
        return self.db.copy_operations.make_zero_dates_nullable(self.table, self.where)

    @override
    def estimate_row_count(self) -> int | None:
        return None if self.where else self.db.copy_operations.estimate_row_count(self.table.name)

    @override
    def count_rows(self) -> int:
        return self.db.count_rows(self.table.name, self.where)


@dataclass(frozen=True)
class TableSet[SourceT: TextSource]:
    """The tables that were selected from one database or dump."""

    name: str  # for messages
    sources: Mapping[str, SourceT]
    unsupported: list[str] = field(default_factory=list)  # what it has besides tables, such as views
    db: Database | None = None
    target_names: Mapping[str, str] = field(default_factory=dict)  # of the tables that a tables file renames

    def get_target_name(self, table: str) -> str:
        return self.target_names.get(table) or table
