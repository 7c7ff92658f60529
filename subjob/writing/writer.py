"""The Writer: it puts sources into the tables of one database, all of them or none."""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial

import pyarrow as pa

from subjob.databases import Database
from subjob.errors import InputError
from subjob.sources import Source
from subjob.writing.cursors import (
    can_read_cursors,
    create_cursors_table,
    create_cursors_table_if_permitted,
    read_cursors,
    reset_cursors,
    store_cursor,
)
from subjob.writing.guards import check_not_emptied
from subjob.writing.loads import Load, Plan, RestartError, WriteCounts
from subjob.writing.planning import check_privileges, normalize_table_names, plan_loads, resolve_table_names
from subjob.writing.reject_limit import DEFAULT_MAX_REJECT_PERCENT, RejectLimit
from subjob.writing.rejects import RejectFile
from subjob.writing.structure.foreign_keys import list_keys_to_suspend, sort_by_dependency
from subjob.writing.structure.sparse_columns import needs_source_fields, store_source_fields
from subjob.writing.structure.widening import format_widening_remedy, widen_plan
from subjob.writing.table_writer import TableWriter
from subjob.writing.transaction import OutputTransaction
from subjob.writing.versioning.version_writer import VersionWriter

OnRows = Callable[[int], None]
Progress = Callable[[str, int | None], AbstractContextManager[OnRows]]  # takes a table and its expected rows


def _ignore_progress(table: str, total: int | None) -> AbstractContextManager[OnRows]:
    return nullcontext(lambda rows: None)


class Writer:
    """`plan` decides and checks, and `write_plans` executes the plans. `write` does both, and commits.

    Args:
        force: Skip the safety checks of every load, such as for an emptied table or a changed value.
        max_rejects: How many rows may be rejected, over all tables.
        max_reject_percent: The share of each load's rows, and of all rows, that may be rejected.
        get_reject_file: Returns the reject file of a table.
    """

    def __init__(
        self,
        db: Database,
        *,
        force: bool = False,
        max_rejects: int = 0,
        max_reject_percent: int = DEFAULT_MAX_REJECT_PERCENT,
        get_reject_file: Callable[[str], RejectFile] = lambda table: RejectFile(),
        progress: Progress = _ignore_progress,
    ) -> None:
        self.db, self.force, self._reject_limit = db, force, RejectLimit(max_rejects, max_reject_percent)
        self.rejects: dict[str, RejectFile] = {}  # by table, for those that have any
        self._get_reject_file, self._progress = get_reject_file, progress
        self._finished_plans: set[Plan] = set()  # their rejects are listed already

    def write(self, loads: Sequence[Load]) -> list[WriteCounts]:
        with self.write_in_transaction(self.plan(loads)) as written:
            return written

    def plan(
        self, loads: Sequence[Load], new_tables: Collection[str] = (), *, match_case: bool = False
    ) -> list[Plan]:
        """Lock the tables, and plan each load. For a resumed run, `new_tables` count as absent."""
        resolve_names = normalize_table_names if match_case else resolve_table_names
        names = resolve_names(self.db, [load.table for load in loads])
        for name in sorted(set(names)) if self.db.writable else ():
            self.db.lock(name)
        loads = [
            replace(load, table=name, force=load.force or self.force)
            for load, name in zip(loads, names, strict=True)
        ]
        plans = plan_loads(self.db, loads, new_tables)
        check_privileges(self.db, plans)
        return plans

    @contextmanager
    def write_in_transaction(self, plans: Sequence[Plan]) -> Iterator[list[WriteCounts]]:
        """Write all the rows, and yield each plan's counts. The transaction commits when the block ends.

        The block can run its own statements in that transaction. If it raises, nothing is written.
        """
        with OutputTransaction() as transaction:
            yield self.write_plans(transaction, plans)

    def write_plans(self, transaction: OutputTransaction, plans: Sequence[Plan]) -> list[WriteCounts]:
        """Write all the rows in `transaction`, and return each plan's counts."""
        if not plans:
            return []
        if any(plan.load.cursor for plan in plans):
            create_cursors_table(self.db)
        elif any(plan.mode == "history" or needs_source_fields(plan) for plan in plans):
            create_cursors_table_if_permitted(self.db)
        try:
            return transaction.write_tables(self.db, plans, self._write_rows_and_cursors)
        finally:
            self._finished_plans.clear()
            for rejects in self.rejects.values():
                transaction.add_reject_file(rejects)

    def _write_rows_and_cursors(self, writers: list[TableWriter]) -> None:
        writers_by_plan = {writer.plan: writer for writer in writers}
        plans = list(writers_by_plan)
        self._reset_earlier_cursors(plans)
        self._write_rows([writers_by_plan[plan] for plan in sort_by_dependency(plans)])
        has_rejects = any(writer.counts.rejected for writer in writers)  # the next load must read them again
        for cursor in filter(None, (plan.load.cursor for plan in plans)):
            store_cursor(self.db, cursor.undo_advance() if has_rejects else cursor)
        for writer in writers:
            store_source_fields(self.db, writer.plan, writer.counts)

    def _reset_earlier_cursors(self, plans: Sequence[Plan]) -> None:
        """A new or replaced table may lack the rows that its earlier cursors have passed."""
        tables = {plan.name for plan in plans if plan.is_new or plan.mode == "replace"}
        if tables and can_read_cursors(self.db):
            reset_cursors(self.db, [cursor for cursor in read_cursors(self.db) if cursor.table in tables])

    def _write_rows(self, writers: list[TableWriter]) -> None:
        plans = [writer.plan for writer in writers]
        tables = list(dict.fromkeys(plan.name for plan in plans))
        emptied = [writer for writer in writers if writer.plan.mode == "replace" and not writer.plan.is_new]
        with self.db.copy_operations.suspend_foreign_keys(list_keys_to_suspend(self.db, plans), tables):
            deleted = self.db.copy_operations.clear_tables(
                {writer.plan.name: writer.read_source_rows for writer in reversed(emptied)},
                forced_tables=[writer.plan.name for writer in emptied if writer.force],
            )
            for writer in emptied:
                writer.counts.deleted = deleted.pop(writer.plan.name, 0)
            for writer in writers:
                with self._progress(writer.plan.name, writer.plan.source.estimate_row_count()) as on_rows:
                    source = writer.plan.source  # history must see all the rows at once
                    for part in [source] if writer.plan.mode == "history" else source.get_parts():
                        self._write_part(writer, part, on_rows)
                self._finished_plans.add(writer.plan)
            self._check_reject_limits(writers)
            for writer in (other for other in emptied if not other.force):
                rows = sum(other.counts.inserted for other in writers if other.plan.name == writer.plan.name)
                check_not_emptied(writer.plan.name, writer.counts.deleted, rows)

    def _write_part(self, writer: TableWriter, part: Source, on_rows: OnRows) -> None:
        by_key = {"upsert": writer.upsert, "update": writer.update, "delete": writer.delete}
        mode = writer.plan.mode
        write = VersionWriter(writer).write if mode == "history" else by_key.get(mode, writer.insert)
        with writer.widen_on_error(part):
            if self._has_too_many_rejects():  # only list the rejects
                deque(self._iter_accepted_rows(writer, part, on_rows), 0)
            else:
                with reconcile(writer) if (reconcile := writer.plan.load.reconcile) else nullcontext():
                    write(self._iter_accepted_rows(writer, part, on_rows))

    def _iter_accepted_rows(
        self, writer: TableWriter, part: Source, on_rows: OnRows
    ) -> Iterator[pa.RecordBatch]:
        plan = writer.plan
        for batch in part.read(writer.build_checks()):
            if batch.rejected:
                if widen_plan(self.db, plan):
                    raise RestartError
                writer.counts.rejected += len(batch.rejected)
                if plan.name not in self.rejects:
                    self.rejects[plan.name] = self._get_reject_file(plan.name)
                if plan not in self._finished_plans:
                    self.rejects[plan.name].add(batch.rejected)
            writer.counts.read += len(batch.data)
            if not self._has_too_many_rejects():  # a load that fails reads on, so that it lists every reject
                yield batch.data
            on_rows(len(batch.data))

    def _has_too_many_rejects(self) -> bool:
        reject_count = sum(rejects.count for rejects in set(self.rejects.values()))
        return self._reject_limit.is_count_exceeded(reject_count)

    def _check_reject_limits(self, writers: list[TableWriter]) -> None:
        limit = self._reject_limit
        if self._has_too_many_rejects():
            raise RestartError(partial(self._raise_rejects, limit.build_count_error, writers))
        for group in [*([writer] for writer in writers), writers]:
            reject_count = sum(writer.counts.rejected for writer in group)
            row_count = reject_count + sum(writer.counts.read for writer in group)
            if limit.is_percent_exceeded(reject_count, row_count):
                scope_text = f"for {group[0].plan.name}" if len(group) == 1 else "of the load"
                build_error = partial(limit.build_percent_error, reject_count, row_count, scope_text)
                raise RestartError(partial(self._raise_rejects, build_error, group))

    def _raise_rejects(
        self, build_error: Callable[[Collection[RejectFile], str], InputError], writers: list[TableWriter]
    ) -> None:
        plans = (writer.plan for writer in writers if writer.counts.rejected)
        remedies = filter(None, (format_widening_remedy(self.db, plan) for plan in plans))
        raise build_error(dict.fromkeys(self.rejects.values()), "\n".join(remedies))
