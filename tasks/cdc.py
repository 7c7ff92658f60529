"""The steps of change data capture. A job's author uses `take_changes` and `acknowledge_changes`."""

from datetime import timedelta
from pathlib import Path

from subjob import current_context, step, warn
from subjob.cdc import setup
from subjob.cdc.apply import TableSyncResult
from subjob.cdc.feed import ChangeSet, acknowledge
from subjob.cdc.registry import get_target_names, read_subscriber
from subjob.cdc.rows import PendingChanges, read_pending_changes
from subjob.cdc.status import TableBacklog, read_backlogs
from subjob.cdc.sync import preview_sync, sync
from subjob.cdc.target import SyncIfExists
from subjob.control import note_change, progress, report, report_text
from subjob.control.monitoring.lineage import lock_without_writing, record_tables_read, record_tables_written
from subjob.control.writing import count_rows, warn_of_zero_dates
from subjob.databases import Database, connect_for_dry_run
from subjob.errors import Code, SubjobError
from subjob.tables.tables_file import read_tables_file
from subjob.tasks.tables import find_journal_tables, report_ddl, warn_of_unsupported
from subjob.writing import Plan, WriteCounts

_SETUP_CAUTION = (
    "Run cdc-remove before you alter a primary key of these tables, or drop the user who set them up.\n"
    "Otherwise every write to them will fail. Other columns may change freely."
)
_STATUS_CAVEAT = (
    "These figures come from the source alone, so they don't show whether a target's rows are right.\n"
    "Each cdc-sync checks a part of them, and verify-tables checks them all."
)


@step(retry=True)
def take_changes(source: str, subscriber: str, limit: int = 10_000) -> PendingChanges:
    """Read about `limit` changes of each table. They are delivered again until they are acknowledged."""
    with current_context().connect(source, writable=True) as db:
        record_tables_read(source, *get_target_names(read_subscriber(db, subscriber)))
        return read_pending_changes(db, subscriber, limit)


@step(retry=True)
def acknowledge_changes(taken: PendingChanges) -> None:
    """Call it after your own work on the changes is committed."""
    with current_context().connect(taken.source, writable=True) as db:
        acknowledge(db, taken.batch)


@step
def show_setup(source: str, subscriber: str, tables: list[str] | None, tables_file: Path | None) -> None:
    rules = read_tables_file(tables_file) if tables_file else None
    with current_context().connect(source) as db:
        plan = setup.plan_setup(db, subscriber, tables, find_journal_tables(source), rules)
        report_text("SQL", setup.build_script(db, plan))
    report_text("Caution", _SETUP_CAUTION)


@step(retry=True)
def add_subscriber(
    source: str, subscriber: str, tables: list[str] | None, tables_file: Path | None, wait_seconds: float
) -> None:
    rules = read_tables_file(tables_file) if tables_file else None
    with current_context().connect(source, writable=True) as db:
        result = setup.set_up(db, subscriber, tables, find_journal_tables(source), wait_seconds, rules)
    if result.registry_statements or result.install_statements or result.removed:
        note_change(f"{source}: change data capture set up for {subscriber}")
    labels = {table.name: f"go to {subscriber}" for table in result.delivered}
    labels |= {table.name: "are watched, because they cascade" for table in result.watched}
    labels |= {subscription.table: f"no longer go to {subscriber}" for subscription in result.removed}
    report("Captured", [{"table": table, "changes": label} for table, label in labels.items()])
    report_text("Caution", _SETUP_CAUTION)


@step(retry=True)
def remove_subscriber(source: str, subscriber: str, wait_seconds: float) -> None:
    with current_context().connect(source, writable=True) as db:
        tables = setup.remove(db, subscriber, wait_seconds)
    note_change(f"{source}: the subscriber {subscriber} removed")
    report_text("No longer captured", ", ".join(tables) or "None: the tables have other subscribers.")


@step
def show_sync(source: str, target: str, subscriber: str, if_exists: SyncIfExists, force: bool) -> None:
    context = current_context()
    with context.connect(source) as db, connect_for_dry_run(context.url(target), target) as target_db:
        plan = preview_sync(db, target_db, subscriber, if_exists, force)
    report("Plan", (_build_plan_row(*pair) for pair in plan.tables))
    report_ddl(plan.statements)
    if plan.errors:
        raise _combine_errors(plan.errors, "Would not be synced", "Nothing was written.")


def _build_plan_row(changes: ChangeSet, plan: Plan) -> dict[str, object]:
    action = "apply the changes, and compare a slice" if changes.counts.total else "compare a slice"
    if changes.reload:
        action = "create" if plan.is_new else f"reload: {changes.reload}"
    return {
        "table": changes.name,
        "in the target": plan.name,
        "changes": changes.counts.total,
        "action": action,
        "filter": changes.subscription.rule.where,
    }


@step(retry=True)
def sync_subscriber(source: str, target: str, subscriber: str, if_exists: SyncIfExists, force: bool) -> None:
    context = current_context()
    with context.connect(source, writable=True) as db, progress("rows", None) as advance:
        names = get_target_names(read_subscriber(db, subscriber))
        record_tables_read(source, *names)
        with lock_without_writing():  # most syncs change few of the tables
            target_db = context.writer(target, *names.values())
        sync_result = sync(db, target_db, subscriber, if_exists, advance, force)
        _warn_of_publications(db)
    for result in sync_result.table_results:
        _record_result(result)
    changed = {result.table for result in sync_result.table_results if result.written_count}
    record_tables_written(target, *(name for table, name in names.items() if changed & {table, name}))
    if sync_result.table_results:
        report("Tables", map(_build_result_row, sync_result.table_results))
    elif not sync_result.errors:
        report_text("Tables", "Nothing has changed.")
    warn_of_unsupported(sync_result.unsupported)
    if sync_result.errors:
        remedy = "Their changes are kept, and any other tables are up to date."
        raise _combine_errors(sync_result.errors, "Not synced", remedy)


def _warn_of_publications(db: Database) -> None:
    if risk := setup.describe_publication_risk(db):
        warn(f"{risk} {setup.PUBLICATION_REMEDY}.", Code.FALLBACK)


def _record_result(result: TableSyncResult) -> None:
    if result.written_count:
        note_change(f"{result.table}: {result.written_count:,} rows")
    if result.is_repair:
        counts = f"{result.inserted:,} inserted, {result.updated:,} updated, {result.deleted:,} deleted"
        warn(f"The copy of {result.table} was repaired, because {result.reload}: {counts}.", Code.FALLBACK)
    count_rows(WriteCounts(result.changes, result.inserted, result.updated, result.deleted))
    warn_of_zero_dates(result.table, result.zero_dates)


def _build_result_row(result: TableSyncResult) -> dict[str, object]:
    numbers = {name: getattr(result, name) for name in ("changes", "inserted", "updated", "deleted")}
    notes = {"reload": result.reload or "", "widened": ", ".join(result.widened)}
    return {"table": result.table, **numbers, **notes}


def _combine_errors(table_errors: dict[str, SubjobError], heading: str, remedy: str) -> SubjobError:
    errors = list(dict.fromkeys(table_errors.values()))  # tables that foreign keys link share one
    lines = (
        f"{heading}: {', '.join(name for name in table_errors if table_errors[name] is error)}. {error}"
        for error in errors
    )
    return type(errors[0])("\n".join(lines), remedy, id=errors[0].id, **errors[0].fields)


@step(retry=True)
def check_backlogs(source: str, subscriber: str | None, max_changes: int, max_minutes: float) -> None:
    with current_context().connect(source) as db:
        if not (results := read_backlogs(db, subscriber)):
            warn(f"{source} has no subscribers.")
            return
        _warn_of_publications(db)
    report("Backlog", map(_build_backlog_row, results))
    report_text("Not checked", _STATUS_CAVEAT)
    for name in dict.fromkeys(backlog.subscription.subscriber for backlog in results):
        subscribed = [backlog for backlog in results if backlog.subscription.subscriber == name]
        changes = sum(backlog.change_count for backlog in subscribed)
        age = max(backlog.age_seconds for backlog in subscribed)
        if changes > max_changes or age > max_minutes * 60:
            behind = f"{name} is {changes:,} changes behind, the oldest from {timedelta(seconds=age)} ago."
            warn(f"{behind} Run cdc-sync, or cdc-remove if it is no longer used.", Code.FALLBACK)
        for backlog in subscribed:
            table = backlog.subscription.table
            if backlog.error_text:
                warn(f"{name} doesn't get the changes of {table}. {backlog.error_text}", Code.FALLBACK)
            elif backlog.reload and (backlog.seconds_since_sync or 0) > max_minutes * 60:
                warn(f"{name} must reload {table}: {backlog.reload}. Run cdc-sync.", Code.FALLBACK)


def _build_backlog_row(backlog: TableBacklog) -> dict[str, object]:
    subscription, since_sync = backlog.subscription, backlog.seconds_since_sync
    reload = f"reload pending: {backlog.reload}" if backlog.reload else ""
    return {
        "subscriber": subscription.subscriber,
        "table": subscription.table,
        "changes": backlog.change_count,
        "oldest": str(timedelta(seconds=backlog.age_seconds)) if backlog.change_count else "",
        "last sync": "" if since_sync is None else f"{timedelta(seconds=since_sync)} ago",
        "note": "stopped" if backlog.error_text else reload if subscription.is_delivered else "only watched",
    }
