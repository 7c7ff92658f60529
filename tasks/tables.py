"""The steps of copy-tables, dump-tables and load-tables."""

from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from subjob import count, current_context, step, warn
from subjob.control import is_resumed, note_read, progress, report, report_text
from subjob.control.monitoring.journal_tables import EVENTS_TABLE, LOGS_TABLE
from subjob.control.monitoring.lineage import (
    lock_without_writing,
    record_file_lineage,
    record_tables_read,
    record_tables_written,
)
from subjob.control.recording.step_record import Effect, get_database_id
from subjob.control.recovery.replay import InDoubtError
from subjob.control.writing import (
    format_column_changes,
    open_writer,
    report_written,
    warn_of_zero_dates,
    write_plans,
)
from subjob.databases import Database, connect_for_dry_run
from subjob.errors import Code
from subjob.sources.base import Source
from subjob.sources.tables import TableSet, TableSource, TextSource
from subjob.tables import manifest
from subjob.tables.copying import TableCopy, build_ddl, list_missing_tables, resolve_copy_names
from subjob.tables.dump import DumpWriter
from subjob.tables.dump_source import DumpSource, open_dump
from subjob.tables.incremental import make_incremental
from subjob.tables.tables_file import TablesFile, read_tables_file
from subjob.writing import History, IfExists, Load, Plan, WriteCounts, Writer
from subjob.writing.cursors import OVERLAP_MINUTES, parse_overlap
from subjob.writing.increments import Increment

JOURNAL_TABLES = [EVENTS_TABLE, LOGS_TABLE]
MAX_LISTED_ITEMS = 50  # in a warning; the run's summary has them all
_ACTION_LABELS = {
    "fail": "created",
    "replace": "replaced",
    "append": "appended",
    "upsert": "upserted",
    "history": "versioned",
}


@dataclass(frozen=True)
class CopyRequest:
    """Where and how the tables are to be written."""

    target: str
    target_schema: str | None
    if_exists: IfExists
    force: bool
    history: History
    overlap_minutes: float = OVERLAP_MINUTES

    def build_loads(self, tables: TableSet[TextSource], names: dict[str, str], db: Database) -> list[Load]:
        started_at = current_context().started_at
        increment = Increment(self.if_exists, self.history, started_at, parse_overlap(self.overlap_minutes))
        loads = [
            Load(source, names[name], self.if_exists, history=self.history)
            for name, source in tables.sources.items()
        ]
        return make_incremental(loads, db, increment)


@dataclass(frozen=True)
class TableReport:
    table: str
    rows: int
    seconds: float
    outcome: str
    is_later: bool = False  # a resumed run read it, in a later snapshot


def find_journal_tables(*connections: str) -> list[str]:
    """Return the tables that this run itself writes to, if one of `connections` is the warehouse."""
    context = current_context()
    warehouse = context.settings.connection.get("warehouse")
    database_ids = (get_database_id(context.url(name)) for name in connections)
    if warehouse is None or get_database_id(warehouse) not in database_ids:
        return []
    report_text(
        "Left out unless named", f"{' and '.join(JOURNAL_TABLES)}: every run writes to them in the warehouse."
    )
    return JOURNAL_TABLES


def open_tables_file(path: Path | None) -> TablesFile | None:
    if path is None:
        return None
    tables_file = read_tables_file(path)
    pin_tables_file(path)
    return tables_file


@step(checkpoint=True)
def pin_tables_file(path: Path) -> None:
    """A resumed run is refused if the file has changed by then."""


def write_tables(tables: TableSet[TextSource], request: CopyRequest) -> None:
    names = resolve_copy_names(tables, current_context().writer(request.target), request.target_schema)
    with lock_without_writing():
        writer = open_writer(request.target, names.values(), force=request.force)
    loads = request.build_loads(tables, names, writer.db)
    new_tables = find_missing_tables(request.target, list(names.values()), _list_required_new_tables(loads))
    copy = TableCopy(writer, loads, new_tables)
    triggers = [f"{name} on {plan.name}" for plan in copy.plans for name in plan.triggers]
    _warn_about(triggers, "The target's triggers fire for the rows deleted and written")
    _warn_about(
        copy.find_excluded_values(),
        "These columns are excluded, but the target still has values in them",
        "Drop them there, or set them to NULL.",
    )
    reports: list[TableReport] = []
    in_doubt: list[str] = []
    try:
        for group in copy.groups:
            group_names = tuple(plan.name for plan in group)
            try:
                reports += write_group(copy, group_names)
            except InDoubtError:  # no later attempt can write these, so finish the others
                in_doubt += group_names
                reports += (TableReport(name, 0, 0, "in doubt") for name in group_names)
    except Exception:
        _warn_of_missing_keys(copy, reports)
        raise
    finally:
        finished_names = {outcome.table for outcome in reports}
        remaining_names = [name for name in names.values() if name not in finished_names]
        report_tables([*reports, *(TableReport(name, 0, 0, "not written") for name in remaining_names)])
    warn_of_unsupported([*tables.unsupported, *copy.unsupported, *add_foreign_keys(copy)])
    if in_doubt:
        raise InDoubtError([Effect("append", name) for name in in_doubt])


@step
def show_plan(tables: TableSet[TextSource], request: CopyRequest) -> None:
    with connect_for_dry_run(current_context().url(request.target), request.target) as db:
        names = resolve_copy_names(tables, db, request.target_schema)
        loads = request.build_loads(tables, names, db)
        new = list_missing_tables(db, names.values(), _list_required_new_tables(loads))
        copy = TableCopy(Writer(db, force=request.force), loads, new)
        report("Plan", [_build_plan_row(plan) for group in copy.groups for plan in group])
        report_ddl(build_ddl(db, copy.plans))
    warn_of_unsupported([*tables.unsupported, *copy.unsupported])


def _build_plan_row(plan: Plan) -> dict[str, object]:
    action = "create" if plan.is_new else plan.mode
    return {"table": plan.name, "rows (about)": plan.source.estimate_row_count(), "action": action}


def report_ddl(statements: list[str]) -> None:
    if statements:
        report_text("DDL", "\n".join(f"{statement};" for statement in statements))


def _list_required_new_tables(loads: list[Load]) -> list[str]:
    return [load.table for load in loads if load.if_exists == "fail"]


def _warn_of_missing_keys(copy: TableCopy, reports: list[TableReport]) -> None:
    finished_names, ddl = {outcome.table for outcome in reports}, copy.writer.db.ddl
    created = [plan.table for plan in copy.plans if plan.is_new and plan.name in finished_names]
    names = [table.name for table in created if any(map(ddl.build_add_foreign_key, table.foreign_keys))]
    _warn_about(names, "These get their foreign keys only when the run is resumed")


@step(checkpoint=True)
def find_missing_tables(target: str, tables: list[str], must_be_new: list[str]) -> list[str]:
    """A checkpoint, so that a resumed run doesn't treat the tables that it created as pre-existing."""
    return list_missing_tables(current_context().writer(target), tables, must_be_new)


@step(checkpoint=True, task_run_name="write {tables[0]}")
def write_group(copy: TableCopy, tables: tuple[str, ...]) -> list[TableReport]:
    """Write one table, or the tables that foreign keys link, in one transaction."""
    group, started = next(group for group in copy.groups if group[0].name == tables[0]), monotonic()
    for plan in group:
        _record_source_read(plan.source)
    if written := copy.find_completed_write(group[0]):
        record_tables_written(copy.writer.db.name, group[0].name)
        report_written(group[0], written)
        results = [written]
    else:
        results = write_plans(copy.writer, group)
    seconds = round(monotonic() - started, 2)
    return [_build_report(copy, plan, written, seconds) for plan, written in zip(group, results, strict=True)]


def _record_source_read(source: Source) -> None:
    if isinstance(source, TableSource):
        record_tables_read(source.db.name, source.table.name)
    elif isinstance(source, DumpSource):
        record_file_lineage(Path(source.name))


@step
def add_foreign_keys(copy: TableCopy) -> list[str]:
    return copy.finish()


def _build_report(copy: TableCopy, plan: Plan, written: WriteCounts, seconds: float) -> TableReport:
    outcome = _ACTION_LABELS[plan.mode]
    if plan.mode in ("upsert", "history"):
        outcome += f": {written.inserted:,} new, {written.updated:,} changed"
        outcome += f", {written.closed:,} closed" if plan.mode == "history" else ""
        outcome += f", {written.deleted:,} removed" if written.deleted else ""
    if changes := format_column_changes(copy.writer, plan, written):
        outcome += f"; {changes}"
    if is_later := is_resumed() and isinstance(plan.source, TableSource):
        outcome += ", from a later snapshot"
    return TableReport(plan.name, written.read, seconds, outcome, is_later)


def report_tables(reports: list[TableReport]) -> None:
    columns = ("table", "rows", "seconds", "outcome")
    report("Tables", ({name: getattr(outcome, name) for name in columns} for outcome in reports))
    later_names = [outcome.table for outcome in reports if outcome.is_later]
    if len(later_names) < len(reports):
        _warn_about(later_names, "The resumed run read these tables in a later snapshot")


def warn_of_unsupported(unsupported: list[str]) -> None:
    _warn_about(unsupported, "Not carried")
    if len(unsupported) > MAX_LISTED_ITEMS:
        report("Not carried", [{"what": item} for item in unsupported])


def warn_of_tables_without_snapshot(tables: TableSet[TextSource]) -> None:
    names = [name for name, source in tables.sources.items() if not source.table.transactional]
    _warn_about(names, "These have no transactions, so their rows may be newer than the snapshot")


def _warn_about(items: list[str], heading: str, remedy: str = "") -> None:
    if items:
        suffix = f"; and {len(items) - MAX_LISTED_ITEMS:,} more" if len(items) > MAX_LISTED_ITEMS else ""
        warn(f"{heading}: {'; '.join(items[:MAX_LISTED_ITEMS])}{suffix}. {remedy}".rstrip(), Code.FALLBACK)


@step(task_run_name="dump {table}")
def dump_table(dump: DumpWriter, table: str) -> TableReport:
    source, started = dump.tables.sources[table], monotonic()
    _record_source_read(source)
    with progress(table, source.estimate_row_count()) as advance:
        dumped = dump.write(table, advance)
    count(input=dumped.rows, output=dumped.rows)
    warn_of_zero_dates(table, source.zero_dates)
    return TableReport(table, dumped.rows, round(monotonic() - started, 2), f"dumped to {dumped.file}")


@step
def check_dump(directory: Path, tables: list[str] | None, target: str) -> TableSet[TextSource]:
    dump = open_dump(directory, tables, find_journal_tables(target))
    pin_dump(directory)
    return dump


@step(checkpoint=True)
def pin_dump(directory: Path) -> None:
    """A resumed run is refused if the directory holds another dump by then."""
    note_read(directory / manifest.NAME)
