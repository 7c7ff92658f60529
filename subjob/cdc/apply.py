"""Applies the source's snapshot to one target table: either the changed rows or all rows."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, groupby
from operator import itemgetter
from typing import NamedTuple, override

import pyarrow as pa

from subjob.cdc.cascades import TextKey, build_key_conditions, iter_keys
from subjob.cdc.feed import ChangeSet
from subjob.databases import Database
from subjob.databases.base import Batches
from subjob.errors import InputError, UsageError
from subjob.schemas.physical import PhysicalTable
from subjob.sources.tables import TableSource
from subjob.streams.read_ahead import read_ahead
from subjob.tables.copying import find_target_only_columns
from subjob.tables.slices import NO_ROWS
from subjob.writing import Plan, WriteCounts
from subjob.writing.guards import check_not_emptied
from subjob.writing.loads import RestartError
from subjob.writing.table_writer import TableWriter
from subjob.writing.writer import OnRows

CHANGES_PER_PART = 50_000  # the source reads the next part of a backlog while the target merges one
_PREFETCH_BATCHES = 4
_MAX_PARTS = 50  # each part has temporary tables, and PostgreSQL keeps their locks until the commit


@dataclass
class TableSyncResult:
    table: str
    changes: int = 0  # that were pending
    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    reload: str | None = None  # why all rows were read
    is_repair: bool = False  # the target was wrong, not just behind
    widened: list[str] = field(default_factory=list)  # columns
    zero_dates: Counter[str] = field(default_factory=Counter)

    @property
    def written_count(self) -> int:
        return self.inserted + self.updated + self.deleted

    def add_counts(self, other: WriteCounts | TableSyncResult) -> None:
        self.inserted += other.inserted
        self.updated += other.updated
        self.deleted += other.deleted


class ChangedRowsSource(TableSource):
    """A plan's source. Profiling may scan the table, so without a reload it waits for an unfit value."""

    def __init__(self, changes: ChangeSet) -> None:
        where = changes.add_subscriber_filter() if changes.reload else NO_ROWS
        super().__init__(changes.db, changes.table, where)
        self._changes = changes

    @override
    def measure_columns(self, columns: PhysicalTable) -> PhysicalTable:
        changes, copying = self._changes, self.db.copy_operations
        where = changes.add_subscriber_filter() if changes.reload else changes.changed_rows_predicate
        return copying.profile_columns(copying.make_zero_dates_nullable(changes.table, where), where)


class _Operation(NamedTuple):
    """A selection of source rows, and the method that writes them to the target."""

    write: Callable[[Batches], None]
    table: PhysicalTable
    where: str


class Applier:
    """Selects the rows for a `TableWriter`. Applying the same changes again changes nothing."""

    _writer: TableWriter  # a new one for each attempt
    target: Database

    def __init__(self, changes: ChangeSet, plan: Plan, cascaded_keys: set[TextKey], on_rows: OnRows) -> None:
        """`cascaded_keys` are those of the rows that a cascade may have changed."""
        self.changes, self.plan, self.cascaded_keys, self.on_rows = changes, plan, cascaded_keys, on_rows
        self.source, self.name, self.table = changes.db, changes.name, changes.table
        self.keys = self.table.select_columns(self.table.key)
        self.result = TableSyncResult(self.name)
        self.is_guarded = False  # whether to stop if few or none of the target's rows would remain
        self.is_possibly_partial = False  # whether the target's missing rows may have been omitted on purpose
        self._has_unique_values = any(index.unique for index in plan.table.indexes)
        self._must_reinsert = False

    @property
    def has_work(self) -> bool:
        return bool(self.changes.reload or self.changes.counts.total or self.cascaded_keys)

    def request_reload(self, reason: str) -> None:
        self.changes.reload, self._must_reinsert = self.changes.reload or reason, False

    def apply(self, writer: TableWriter) -> None:
        """Make one attempt, inside `OutputTransaction.write_tables`."""
        counts, reload = self.changes.counts, self.changes.reload
        self._writer, self.target = writer, writer.db
        self.result = TableSyncResult(self.name, counts.total, reload=reload, widened=writer.counts.widened)
        try:
            with writer.widen_on_error(), self.source.triggers.apply_filter_settings(self.table):
                if reload:
                    self._apply_all()
                else:
                    self._apply_changes()
        except InputError as error:
            if self._must_reinsert or not self._has_unique_values:
                raise
            raise RestartError(partial(self._enable_reinsert, error)) from None
        self.result.add_counts(writer.counts)
        # An update inserts a row only if the row has started to match the filter. Any other row was lost.
        expected_count = counts.inserts + (counts.updates if self.changes.where else 0)
        self.result.is_repair = not reload and self.result.inserted > expected_count

    def update_plan(self) -> None:
        """Call it after the commit, so that a repair doesn't add or widen the columns again."""
        self.plan.stored_table = self.plan.table = replace(self.plan.table, fields=self._writer.table.fields)

    def _enable_reinsert(self, error: InputError) -> None:
        """If rows swap a unique value, no order of updates works. So they are deleted and inserted again."""
        at_risk = [f"its column {name}" for name in find_target_only_columns(self.plan)]
        at_risk += (
            f"rows of {name}" for name in self.target.sync_operations.list_cascade_targets(self.plan.name)
        )
        if at_risk:
            raise InputError(
                f"{error.cause} Deleting the rows of {self.plan.name} and inserting them again "
                f"would lose {', '.join(at_risk)}.",
                f"Drop the unique index in {self.target.name}, or change those rows there manually.",
                id="cdc.reinsert_would_lose_data",
                table=self.plan.name,
            )
        self._must_reinsert = True

    # Selecting the rows

    def _apply_changes(self) -> None:
        for db in (self.source, self.target):
            db.sync_operations.plan_joins(by_key=True)
        cascaded = list(build_key_conditions(self.source, self.keys, self.cascaded_keys))
        present = {key for where in cascaded for key in iter_keys(self.changes.read_rows(self.keys, where))}
        if deleted_keys := self.cascaded_keys - present:
            columns = list(map(pa.array, zip(*deleted_keys, strict=True)))
            self._writer.delete([pa.record_batch(columns, self.keys.names)])
        self._run_operations(self._plan_operations(cascaded, self._read_highest_key()))

    def _is_integer(self, column: str) -> bool:
        original, stored = self.table[column], self._writer.table[self.plan.columns[column]]
        return self.source.is_compared_as_integer(original) and self.target.is_compared_as_integer(stored)

    def _read_highest_key(self) -> int | None:
        """Rows with a higher key are new to the target, so neither side has to look them up."""
        source_name, target_name = self.table.key[0], self.plan.table.key[0]
        if self.plan.columns[source_name] != target_name or not self._is_integer(source_name):
            return None
        column, from_clause = self.target.quote(target_name), self.target.build_from_clause(self.plan.name)
        highest = self.target.execute(f"SELECT max({column}) FROM {from_clause}").scalar()
        return highest if isinstance(highest, int) else None

    def _plan_operations(self, cascaded: list[str], highest: int | None) -> list[_Operation]:
        writer, table, column = self._writer, self.table, self.source.quote(self.keys.names[0])
        changes = self.changes if highest is None else self.changes.restrict(f"{column} <= {highest}")
        part_count = min(changes.counts.total // CHANGES_PER_PART + 1, _MAX_PARTS)
        # With unique values there is one part, because a later part might free a value that is needed.
        id_ranges = changes.change_ids.iter_id_ranges(1 if self._has_unique_values else part_count)
        parts = list(map(changes.restrict, id_ranges))  # a row may be in several
        deletes = [
            _Operation(writer.delete, part.change_table, part.deleted_keys_predicate) for part in parts
        ]
        upserts = [_Operation(writer.upsert, table, part.changed_rows_predicate) for part in parts]
        if all(map(self._is_integer, self.keys.names)):  # alternating keeps both sides busy
            operations = list(chain.from_iterable(zip(deletes, upserts, strict=True)))
        else:  # the target may treat a deleted key as equal to a new one, so the deletes come first
            operations = deletes + upserts
        add_filter = changes.add_subscriber_filter
        operations += (_Operation(writer.upsert, table, add_filter(where)) for where in cascaded)
        if highest is not None:
            operations.append(_Operation(writer.insert, table, add_filter(f"{column} > {highest}")))
        return operations

    def _apply_all(self) -> None:
        self.target.sync_operations.plan_joins(by_key=False)
        rows_before = self.target.count_rows(self.plan.name) if self.is_guarded else 0
        rows_after = self._writer.delete_all_except(self.changes.read_rows(self.keys))
        check_not_emptied(self.plan.name, rows_before, rows_after)
        upsert = _Operation(self._writer.upsert, self.table, self.changes.add_subscriber_filter())
        self._run_operations([upsert])
        if self.is_possibly_partial and (added := self.result.inserted + self._writer.counts.inserted) > 0:
            raise UsageError(
                f"{self.plan.name} in {self.target.name} lacks {added:,} of the source's rows. It may have "
                "been copied with where, and a sync would add the omitted rows.",
                "The table was not changed. Run cdc-setup with a tables_file that has the same filter. "
                "To get all the rows instead, set force to true.",
                id="cdc.partial_copy",
                table=self.plan.name,
                count=added,
            )

    # Writing the rows

    def _run_operations(self, operations: list[_Operation]) -> None:
        if self._must_reinsert:
            filters = [operation.where for operation in operations if operation.write == self._writer.upsert]
            deletes = [_Operation(self._delete_to_reinsert, self.keys, where) for where in filters]
            operations = deletes + operations
        rows = self._read_batches(operations)
        prefetch = nullcontext(rows) if self.target.runs_in_process else read_ahead(rows, _PREFETCH_BATCHES)
        with prefetch as prefetched_rows:
            for operation, pairs in groupby(prefetched_rows, itemgetter(0)):
                batches = (batch for _, batch in pairs)
                operation.write(self._report_progress(batches) if operation.table is self.table else batches)

    def _read_batches(self, operations: list[_Operation]) -> Iterator[tuple[_Operation, pa.RecordBatch]]:
        for operation in operations:
            source = TableSource(self.source, operation.table, operation.where)
            yield from ((operation, batch) for batch in source.read_text_batches())
            if operation.table is self.table:
                self.result.zero_dates.update(source.zero_dates)

    def _delete_to_reinsert(self, keys: Batches) -> None:
        """Together with the insert that follows, this counts as an update."""
        writer = TableWriter(self.target, self.plan)
        writer.delete(keys)
        self.result.inserted -= writer.counts.deleted
        self.result.updated += writer.counts.deleted

    def _report_progress(self, batches: Batches) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            yield batch
            self.on_rows(len(batch))
