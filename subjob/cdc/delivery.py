"""Writes one batch of changes to all the tables of a target, and repairs those that differ."""

from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

from subjob.cdc.apply import Applier, ChangedRowsSource, TableSyncResult
from subjob.cdc.cascades import find_cascaded_keys
from subjob.cdc.feed import FIRST_COPY, ChangeBatch, ChangeSet
from subjob.cdc.reconciliation import has_differences
from subjob.cdc.sync_ids import SyncIds
from subjob.cdc.target import check_plan, is_possibly_partial
from subjob.databases import Database
from subjob.databases.value_errors import UnfitValueError
from subjob.errors import InputError, SubjobError
from subjob.schemas.physical import PhysicalTable
from subjob.sources.tables import TableSource
from subjob.tables.copying import build_ddl, group_by_feature, record_omissions
from subjob.writing import Load, OutputTransaction, Plan, Writer
from subjob.writing.planning import check_not_views, check_privileges, plan_existing_table
from subjob.writing.structure.foreign_keys import finish_tables, group_linked_plans
from subjob.writing.table_writer import TableWriter
from subjob.writing.writer import OnRows

RESTORED = "the source or the target was restored to an earlier state"
DIFFERENT = "the target's rows differed from the source's"
REFUSED = "the target refused the changed rows"


@dataclass(frozen=True)
class SyncResult:
    errors: dict[str, SubjobError]
    table_results: list[TableSyncResult]  # of the tables that had anything to do
    unsupported: list[str]  # in the structure of the tables that were created


@dataclass(frozen=True)
class SyncPreview:
    errors: dict[str, SubjobError]
    tables: list[tuple[ChangeSet, Plan]]
    statements: list[str]


class BatchDelivery:
    def __init__(
        self,
        batch: ChangeBatch,
        target: Database,
        names: dict[str, str],
        ids: SyncIds,
        force: bool,
        on_rows: OnRows,
    ) -> None:
        """`names` has the target's name for each table of the source."""
        self.source, self.batch, self.target, self.names, self.ids = batch.db, batch, target, names, ids
        self.force, self.on_rows = force, on_rows
        self.writer = Writer(target, force=force, progress=lambda table, total: nullcontext(on_rows))
        delivered = (changes.name for changes in batch.delivered_tables)
        self.new_tables = [name for name in delivered if not target.has_table(names[name])]
        self._results: dict[str, TableSyncResult] = {}

    def run(self) -> SyncResult:
        self._update_tables(self._plan_existing_tables())
        unsupported = self._create_tables(self._plan_new_tables())
        for changes in self.batch.delivered_tables:
            if changes.reload:
                omissions = changes.subscription.rule.omissions
                record_omissions(self.target, self.names[changes.name], omissions, has_older_rows=False)
        return SyncResult(self.batch.errors, list(self._results.values()), unsupported)

    def preview(self) -> SyncPreview:
        plans = self._plan_existing_tables()
        find_cascaded_keys(self.batch, self.target, plans)
        plans |= {name: plan for name, plan in self._plan_new_tables().items() if name in self.new_tables}
        tables = [(changes, plans[changes.name]) for changes in self.batch.delivered_tables]
        return SyncPreview(self.batch.errors, tables, build_ddl(self.target, [plan for _, plan in tables]))

    # Existing tables

    def _plan_existing_tables(self) -> dict[str, Plan]:
        existing = [changes for changes in self.batch.delivered_tables if changes.name not in self.new_tables]
        names = [self.names[changes.name] for changes in existing]
        check_not_views(self.target, names)
        links = self.target.copy_operations.list_related_foreign_keys(names) if names else []
        plans = {}
        for changes in existing:
            with self.batch.isolate_errors(changes.name):
                plan = plans[changes.name] = self._plan_existing_table(changes)
                plan.related_keys = [key for key in links if plan.name in (key.table, key.parent)]
        return plans

    def _plan_existing_table(self, changes: ChangeSet) -> Plan:
        is_first, name = changes.reload == FIRST_COPY, self.names[changes.name]
        load = Load(ChangedRowsSource(changes), name, "upsert", changes.table.key, force=self.force)
        # After the first copy, planning need not guess whether a column was renamed: `check_plan` knows.
        plan = plan_existing_table(self.target, load if is_first else replace(load, force=True))
        plan.load = load
        check_plan(changes, self.target, plan)
        if is_first:
            check_privileges(self.target, [plan])
        elif not self.ids.matches(changes):
            changes.reload = RESTORED
        elif plan.new_columns:
            changes.reload = f"new column {', '.join(field.name for field in plan.new_columns)}"
        return plan

    def _update_tables(self, plans: dict[str, Plan]) -> None:
        keys = find_cascaded_keys(self.batch, self.target, plans)
        appliers = {}
        for name, plan in plans.items():
            changes = self.batch.tables[name]
            applier = appliers[plan] = Applier(changes, plan, keys[name], self.on_rows)
            if not self.force:  # a TRUNCATE of the source is an ordinary change, but these may be mistakes
                applier.is_guarded = changes.reload in (FIRST_COPY, RESTORED)
                applier.is_possibly_partial = is_possibly_partial(changes, self.target, plan)
        self.target.sync_operations.defer_foreign_keys([plan.name for plan in appliers])
        for group in group_linked_plans(list(appliers)):
            linked = [appliers[plan] for plan in group]
            self._commit_or_reload(linked, [applier for applier in linked if applier.has_work])
            self._commit_or_reload(linked, list(filter(self._check_for_repair, linked)))

    def _check_for_repair(self, applier: Applier) -> bool:
        """Compare a slice of an updated table. If it differs, request a reload and return True."""
        if applier.changes.reload or applier.name in self.batch.errors:
            return False
        with self.batch.isolate_errors(applier.name), self.target.transaction():
            if applier.result.is_repair or has_differences(applier.changes, self.target, applier.plan):
                applier.request_reload(DIFFERENT)
        return bool(applier.changes.reload)

    def _commit_or_reload(self, linked: Sequence[Applier], active: Sequence[Applier]) -> None:
        """Commit the `active` tables. If the target refuses them, try a reload of all `linked` tables."""
        if not active:
            return
        linked = [applier for applier in linked if applier.name not in self.batch.errors]
        incremental = [applier.changes for applier in linked if not applier.changes.reload]
        with self.batch.isolate_errors(*(applier.name for applier in active)):
            try:
                self._commit_tables(active)
            except InputError as error:
                if not (incremental and _can_reload_help(active, error)):
                    raise
                for applier in linked:
                    applier.request_reload(REFUSED)
                try:
                    self._commit_tables(linked)
                except InputError:
                    for changes in incremental:
                        changes.reload = None
                    raise error from None

    def _commit_tables(self, appliers: Sequence[Applier]) -> None:
        plans = [applier.plan for applier in appliers]
        with OutputTransaction() as transaction:
            transaction.write_tables(self.target, plans, partial(self._apply_changes, appliers))
        for applier in appliers:
            applier.update_plan()
            self._add_result(applier.result)

    def _apply_changes(self, appliers: Sequence[Applier], writers: list[TableWriter]) -> None:
        # The source's savepoint keeps its snapshot open after an error.
        with self.source.transaction(), self.target.sync_operations.allow_any_write_order():
            for applier, writer in zip(appliers, writers, strict=True):
                applier.apply(writer)
            # Tables that only the target has may refer to deleted rows. Not every engine checks that here.
            for key in (
                key for applier in appliers if applier.result.deleted for key in applier.plan.related_keys
            ):
                if key.table not in self.names.values():
                    self.target.copy_operations.check_orphans(key)

    def _add_result(self, result: TableSyncResult) -> None:
        if result.reload == REFUSED:  # the counts include the changes
            result.is_repair = result.written_count > result.changes
        elif result.reload in (RESTORED, DIFFERENT):
            result.is_repair = result.written_count > 0
        if previous := self._results.get(result.table):
            result.add_counts(previous)
            result.is_repair |= previous.is_repair
        self._results[result.table] = result

    # New tables

    def _plan_new_tables(self) -> dict[str, Plan]:
        # A first sync that was killed may have left complete tables without their foreign keys.
        selected = {
            changes.name: changes
            for changes in self.batch.delivered_tables
            if changes.reload == FIRST_COPY or changes.name in self.new_tables
        }
        loads = {}
        for name, changes in selected.items():
            with self.batch.isolate_errors(name):
                table = self._build_target_structure(changes, selected)
                loads[name] = Load(TableSource(self.source, table, changes.where), self.names[name])
        if loads:
            with self.batch.isolate_errors(*loads):
                plans = self.writer.plan(list(loads.values()), [self.names[name] for name in loads])
                return dict(zip(loads, plans, strict=True))
        return {}

    def _build_target_structure(self, changes: ChangeSet, planned: dict[str, ChangeSet]) -> PhysicalTable:
        """Return the table without cascades and triggers, because their effects arrive as changes."""
        table = changes.subscription.rule.select_columns(self.source.describe_structure(changes.name))
        # A row of a filtered parent can leave the target while its children stay.
        filtered = {changes.table for changes in self.batch.subscriptions if changes.rule.where}
        keys, unsupported = [], list(table.unsupported)
        for key in table.foreign_keys:
            if key.parent in filtered:
                unsupported.append(f"foreign key {key.name} (its parent {key.parent} is filtered)")
                continue
            parent = key.parent if key.parent in planned else self.names.get(key.parent, key.parent)
            keys.append(
                replace(key, parent=parent, on_delete="NO ACTION", on_update="NO ACTION", deferred=True)
            )
        return replace(
            table, foreign_keys=tuple(keys), unsupported=tuple(unsupported), triggers=(), often_updated=True
        )

    def _create_tables(self, plans: dict[str, Plan]) -> list[str]:
        """Return the source's schema features that the new tables can't have."""
        for name, plan in plans.items():
            if name in self.new_tables:
                with self.batch.isolate_errors(name), self.writer.write_in_transaction([plan]) as [written]:
                    assert isinstance(plan.source, TableSource)
                    result = TableSyncResult(name, self.batch.tables[name].counts.total, written.inserted)
                    result.reload, result.zero_dates = FIRST_COPY, Counter(plan.source.zero_dates)
                if name not in self.batch.errors:
                    self._add_result(result)
        created = [plan for name, plan in plans.items() if name not in self.batch.errors]
        unsupported = group_by_feature({plan.name: plan.table.unsupported for plan in created})
        return [*unsupported, *finish_tables(self.target, created)]


def _can_reload_help(appliers: Sequence[Applier], error: InputError) -> bool:
    """Whether the cause may be a wrong row in the target, or a deleted key that never fitted into it."""
    if isinstance(error, UnfitValueError) and error.column:
        return any(error.column in applier.plan.key and not applier.changes.reload for applier in appliers)
    # A reload is slow, so it is not repeated for tables whose previous sync failed.
    return not all(applier.changes.subscription.state.is_stopped for applier in appliers)
