"""What an incremental copy does besides writing the changed rows, in the same transaction.

It compares the next slice of the table with the target, which finds a row that committed too late for the
cursor. It also removes the rows that no longer match the copy's filter.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import pyarrow as pa

from subjob.databases.base import Batches
from subjob.databases.operations.merge import MatchCounts
from subjob.schemas.physical import Default, PhysicalTable
from subjob.sources.base import number_rows
from subjob.sources.tables import TableSource
from subjob.streams.spool import Spool
from subjob.tables.copying import find_target_only_columns
from subjob.tables.slices import ALL_ROWS, KeySlice, add_filter
from subjob.writing.cursors import CheckState, Cursor, reset_cursors
from subjob.writing.table_writer import TableWriter
from subjob.writing.versioning.version_writer import VersionWriter


@dataclass(eq=False, repr=False)
class Reconciliation:
    """The `Load.reconcile` of one table."""

    _source: TableSource  # all the rows that match the filter
    _cursor: Cursor
    _change_predicate: str  # SQL for the rows that this load reads, or "" if it reads them all
    _other_cursors: Sequence[Cursor]  # the active cursors of other loads into the same table
    _passed_predicate: str  # SQL for the rows that those loads have passed, or "" if that is unknown

    def __post_init__(self) -> None:
        self._retired_cursors: Sequence[Cursor] = ()
        # A new load may have replaced the others. Each one that still runs becomes active again.
        if self._cursor.check is None:
            self._retired_cursors, self._other_cursors = self._other_cursors, ()
        self._is_clock_filter = Default("expression", self._source.original_where).reads_clock

    @contextmanager
    def __call__(self, writer: TableWriter) -> Iterator[None]:
        """The block writes the changed rows."""
        self._writer = writer  # a new one for each attempt
        plan, table = writer.plan, self._source.table
        key_types = tuple(f"{name} {table[name].kind}" for name in table.key)
        state = self._cursor.check
        is_complete = state is None or state.has_unmatched_rows or not self._change_predicate
        if state is None or state.key_types != key_types:
            state = CheckState(key_types)
        self._has_unmatched_rows, self._deleted_count = False, 0
        row_count = self._count_rows_if_only_writer()
        self._is_only_writer = row_count is not None
        reset_cursors(writer.db, self._retired_cursors)
        is_comparable = (
            not plan.is_new
            and plan.mode in ("upsert", "history")
            and {plan.columns[name] for name in table.key} == set(plan.key)
        )
        if is_comparable and not self._other_cursors:
            self._remove_unmatched(ALL_ROWS if is_complete else self._change_predicate)
        yield
        if is_comparable and self._change_predicate:
            key_slice = KeySlice(self._source.db, table, state.after, state.last)
            has_differences = self._has_differences(key_slice)
            if self._other_cursors and self._passed_predicate:
                self._remove_unmatched(f"{key_slice.condition} AND {self._passed_predicate}")
            elif not (self._other_cursors or is_complete or self._has_unmatched_rows):
                self._remove_unmatched(ALL_ROWS if has_differences else key_slice.condition)
            if has_differences:
                self._repair()
            state = replace(state, after=key_slice.after, last=key_slice.last)
        if row_count is not None:
            row_count += writer.counts.inserted - self._deleted_count
        elif is_complete and self._source.where and self._has_only_matching_rows():
            row_count = writer.db.count_rows(plan.name)
        state = replace(
            state,
            has_unmatched_rows=self._has_unmatched_rows,
            where=self._source.original_where,
            row_count=row_count,
        )
        plan.load = replace(plan.load, cursor=replace(self._cursor, check=state))

    def _count_rows_if_only_writer(self) -> int | None:
        """Count the target's rows before the load. Return None if another writer may have inserted some."""
        plan = self._writer.plan
        if not self._source.where:  # no row is ever removed
            return None
        if plan.is_new or not self._writer.db.has_rows(plan.name):
            return 0
        identity = self._cursor.source, self._source.original_where
        for cursor in (self._cursor, *self._retired_cursors):  # a new source column starts a new cursor
            state = cursor.check
            if state and (cursor.source, state.where) == identity and state.row_count is not None:
                row_count = self._writer.db.count_rows(plan.name)
                return row_count if row_count <= state.row_count else None
        return None

    def _has_only_matching_rows(self) -> bool:
        """After the load, the target has all the rows that match. Return whether it has no others."""
        source, writer = self._source, self._writer
        is_current = VersionWriter(writer).build_current_predicate() if writer.plan.mode == "history" else ""
        matching_count = source.db.count_rows(source.table.name, source.where)
        return writer.db.count_rows(writer.plan.name, is_current) == matching_count

    # Rows that the cursor has missed

    def _has_differences(self, key_slice: KeySlice) -> bool:
        """Whether the target lacks a row of the slice, or has other values in it."""
        source, writer, plan = self._source, self._writer, self._writer.plan
        # Another source or a trigger may have given a row other values on purpose.
        compares_values = not (writer.force and plan.may_change_values) and all(
            cursor.source == self._cursor.source for cursor in self._other_cursors
        )
        columns = source.table if compares_values else source.table.select_columns(source.table.key)
        rows = Spool(key_slice.read_rows(lambda keys: self._read_matching(columns, keys)))
        if plan.mode == "history" and compares_values:
            return self._rewrite_rows(rows) > 0
        return writer.has_difference(rows)

    def _repair(self) -> None:
        self._rewrite_rows(self._read_matching(self._source.table, ALL_ROWS))
        self._writer.counts.warnings.append(
            f"Table {self._writer.plan.name} differed from its source in rows that the cursor had passed, so "
            f"the whole table was copied again. A transaction lasted longer than overlap_minutes, a row "
            f"changed without a new {self._cursor.column}, or the target was changed."
        )

    def _rewrite_rows(self, rows: Batches) -> int:
        """Write rows that the target may already have. Return the number of changes."""
        total = self._writer.counts
        writer = TableWriter(self._writer.db, self._writer.plan, self._writer.force)
        (VersionWriter(writer).write if writer.plan.mode == "history" else writer.upsert)(rows)
        total.inserted += writer.counts.inserted
        total.updated += writer.counts.updated
        total.closed += writer.counts.closed
        total.warnings += writer.counts.warnings
        return writer.counts.inserted + writer.counts.updated

    def _read_matching(self, columns: PhysicalTable, condition: str) -> Iterator[pa.RecordBatch]:
        return self._source.db.read_rows(columns, add_filter(condition, self._source.where))

    # Rows that no longer match the filter

    def _remove_unmatched(self, condition: str) -> None:
        """Remove the target's rows that meet `condition` in the source, but not the filter. Or else warn."""
        writer, plan = self._writer, self._writer.plan
        if not self._source.where:
            return
        since = plan.columns[self._cursor.column]
        names = list(dict.fromkeys([*plan.key, since]))
        if not (rows := Spool(self._read_unmatched(condition))).row_count:
            return
        if plan.mode == "history":
            counts = VersionWriter(writer).count_matches(rows, names)
        else:
            merge = writer.build_merge(plan.key)
            with merge.stage_batches(names, writer.rename_columns(rows)):
                counts = merge.count_matches(names)
        # Rows that haven't changed are expected with these: they are another load's, or have aged out.
        is_accumulating = bool(self._other_cursors) or self._is_clock_filter
        if not (row_count := counts.different if is_accumulating else sum(counts)):
            return
        if reason := self._explain_unsafe_removal(counts):
            self._has_unmatched_rows = not self._other_cursors
            remedy = (
                "End their current versions."
                if plan.mode == "history"
                else "Delete them, or copy once with if_exists=replace."
            )
            writer.counts.warnings.append(
                f"Table {plan.name} has {row_count:,} row(s) that don't match the condition in the source. "
                f"They were kept, because {reason}. {remedy}"
            )
        elif plan.mode == "history":
            VersionWriter(writer).close_keys(rows, names)
        else:
            writer.delete(rows)
            self._deleted_count += row_count

    def _read_unmatched(self, condition: str) -> Iterator[pa.RecordBatch]:
        """Yield the keys and the `since` values, without those that the target can't hold."""
        source = self._source
        columns = source.table.select_columns([*source.table.key, self._cursor.column])
        checks = {
            name: check for name, check in self._writer.build_checks().items() if not source.table[name].loose
        }
        where = f"({condition}) AND CASE WHEN ({source.where}\n) THEN 0 ELSE 1 END = 1"
        with source.db.use_utc(source.table.fields):  # as when the matching rows are read
            for batch in number_rows(source.db.read_rows(columns, where), source.name):
                yield batch.apply_checks(checks).data

    def _explain_unsafe_removal(self, counts: MatchCounts) -> str:
        """Return why a removal might lose data that the user meant to keep, or "" if it can't."""
        plan = self._writer.plan
        if self._other_cursors:
            return "other loads write to the table too"
        if self._is_clock_filter:
            return "the condition depends on the time"
        if counts.equal:
            return f"some have the same {self._cursor.column} as before, so another load may have copied them"
        if not (plan.is_managed or plan.mode == "history"):
            return "Subjob didn't create the table"
        if not self._is_only_writer:
            return "the table may have rows that this copy did not insert"
        if plan.mode == "history":  # closing a version loses nothing
            return ""
        if children := [key.table for key in plan.related_keys if key.parent == plan.name]:
            return f"{children[0]} has a foreign key to the table"
        if extra := find_target_only_columns(plan):
            return f"the column {extra[0]} is not from the source"
        return ""
