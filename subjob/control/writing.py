"""Writing inside a run: the Writer's connection and locks, and a transaction that is recorded."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import date, datetime
from functools import partial
from typing import Any, override

from subjob.control.execution.output_guards import check_replacement
from subjob.control.monitoring.lineage import record_tables_written
from subjob.control.monitoring.progress_meter import progress
from subjob.control.recording.custom_sql import suspend_custom_sql
from subjob.control.recording.effects import claim_file_writes, claim_table_writes, record_table_writes
from subjob.control.recording.step_record import Effect, TableId, WriteMode, get_database_id
from subjob.control.reject_limits import get_reject_limit
from subjob.control.reporting import count, current_context, note_change, note_file, report, warn
from subjob.control.scopes import CallScope, get_current_scope
from subjob.databases import Database
from subjob.errors import Code, UsageError
from subjob.sources.tables import TextSource
from subjob.writing import History, Mode, OutputTransaction, Plan, RejectFile, WriteCounts, Writer
from subjob.writing.pending import PendingTable, group_files
from subjob.writing.structure.columns import truncate_identifier
from subjob.writing.table_writer import TableWriter
from subjob.writing.transaction import DatabaseTransaction

_WRITE_MODES: dict[Mode, WriteMode] = {"append": "append", "replace": "replace", "delete": "delete"}


def parse_history_options(
    if_exists: Mode,
    effective_date: str | None,
    overwrite_columns: Sequence[str] | None,
    close_missing: bool,
    history_columns: Mapping[str, str] | None,
) -> History:
    """Return the options of `if_exists=history` from a flow's parameters."""
    if if_exists != "history" and (effective_date or overwrite_columns or close_missing or history_columns):
        raise UsageError(
            "effective_date, overwrite_columns, close_missing and history_columns are options of history.",
            "Set if_exists to history, or leave them out.",
            id="parameter.conflict",
            parameter="if_exists",
        )
    effective: date | str | None = effective_date or None
    if effective_date and re.match(r"\d{4}-|\d\d?[./-]", effective_date):  # anything else names a column
        try:
            effective = datetime.fromisoformat(effective_date)
        except ValueError:
            raise UsageError(
                f"effective_date {effective_date} is not a date.",
                "Write 2026-03-31, or 2026-03-31 18:00.",
                id="parameter.invalid",
                parameter="effective_date",
            ) from None
    history = History(overwrite_columns or (), effective, close_missing, history_columns or {})
    return add_run_dates(history, get_current_scope())


def add_run_dates(history: History, scope: CallScope) -> History:
    """Return the options with the run's start, and the business date of the nearest job that has one."""
    business_date = next(filter(None, (node.business_date for node in (scope, *scope.iter_callers()))), None)
    return replace(history, now=scope.context.started_at, business_date=business_date)


def create_reject_file(name: str, prefix: str = "rejected") -> RejectFile:
    """Return the reject file of a table or a step. It appears in `output_dir` with its first row."""
    context = current_context()
    safe_name = re.sub(r"[^\w.-]", lambda match: f"%{ord(match[0]):02X}", name)
    file_name = f"{prefix}_{safe_name}_{context.started_at:%Y%m%d_%H%M%S}.csv"
    return RejectFile(context.settings.output_dir / file_name)


def open_writer(
    target: str,
    tables: Iterable[str],
    *,
    force: bool = False,
    max_rejects: int = 0,
    get_reject_file: Callable[[str], RejectFile] = create_reject_file,
) -> Writer:
    """Return a Writer on the run's connection, which holds the locks of `tables` until the run ends."""
    with suspend_custom_sql():
        db = current_context().writer(target, *tables)
    return Writer(
        db,
        force=force,
        max_rejects=max_rejects,
        max_reject_percent=get_reject_limit(get_current_scope()).max_reject_percent,
        get_reject_file=get_reject_file,
        progress=progress,
    )


def open_transaction(rejects: RejectFile | None = None, *, is_reported: bool = True) -> OutputTransaction:
    """Open a transaction for the running step. Its commits are recorded for resume and lineage.

    Args:
        rejects: The reject file for the pending tables.
        is_reported: Whether the tables' counts, change notes and warnings go to the run.
    """
    return _StepTransaction(get_current_scope(), rejects or RejectFile(), is_reported)


class _StepTransaction(OutputTransaction):
    def __init__(self, scope: CallScope, rejects: RejectFile, is_reported: bool) -> None:
        super().__init__(self._write_pending_tables, partial(warn, code=Code.FALLBACK))
        self._scope, self._rejects, self._is_reported = scope, self.add_reject_file(rejects), is_reported
        self._claims: dict[ExitStack, list[Effect]] = {}  # by the stack of each database transaction

    @override
    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        try:
            super().__exit__(error_type, error, traceback)
        finally:
            if error and (self.committed_tables or self._scope.record.files_written):
                self._scope.record.effects += self._scope.unclaimed_updates
            for rejects in self._reject_files:
                if rejects.count:
                    count(rejected=rejects.count)
                if rejects.written_count and rejects.path:
                    note_file(rejects.path, is_report=True)

    @override
    def begin(self, db: Database) -> None:
        if not self._databases:  # a StatementWriter calls this for each row
            self._lock_connections()
        super().begin(db)

    @override
    def write_tables(
        self, db: Database, plans: Sequence[Plan], fill: Callable[[list[TableWriter]], object]
    ) -> list[WriteCounts]:
        self._lock_connections()
        for plan in plans:
            if plan.mode == "replace":  # the id keeps the schema, unlike those of the step's record
                check_replacement(self._scope, TableId(get_database_id(db.url), plan.name))
        return super().write_tables(db, plans, fill)

    def _lock_connections(self) -> None:
        """Steps that run at the same time share the run's connections."""
        self._locks.enter_context(self._scope.context.writers.lock)
        self._locks.enter_context(suspend_custom_sql())

    @override
    def _write_pending(self) -> None:
        if not self._scope.is_dry:
            for path, (first, *_) in group_files(self.pending).items():
                if not first.append:
                    check_replacement(self._scope, path)
            super()._write_pending()
        elif self.pending:
            rows = [{"output": output.name, "rows": output.row_count} for output in self.pending]
            report(f"Dry run: what {self._scope.name} would write", rows)
            self.pending = []

    def _write_pending_tables(self, connection: str, outputs: list[PendingTable]) -> None:
        self._lock_connections()
        rejects, max_rejects = self._rejects, get_reject_limit(self._scope).max_rejects
        if max_rejects is None:  # by default, a value that doesn't fit its table is an error
            max_rejects = rejects.count
        tables = [output.name for output in outputs]
        writer = open_writer(
            connection, tables, max_rejects=max_rejects, get_reject_file=lambda table: rejects
        )
        loads = []
        for output in outputs:
            load = output.load
            # With no schema and no row, nothing says which columns a new table should have.
            has_columns = load.source.schema or writer.db.has_table(load.table)
            if has_columns and not (output.is_redundant and output.is_redundant(writer.db)):
                # The key of a rejected row is not missing from the source.
                close_missing = load.history.close_missing and not rejects.count
                history = add_run_dates(replace(load.history, close_missing=close_missing), self._scope)
                loads.append(replace(load, history=history))
        plans = writer.plan(loads)
        results = zip(plans, writer.write_plans(self, plans), strict=True)
        if rows := [build_summary_row(writer, plan, written) for plan, written in results]:
            self.after_commit(partial(report, f"Written by {self._scope.name}", rows))

    @override
    def _prepare(self) -> None:
        """The effects are claimed last, so that a failure before the commit doesn't prevent a resume."""
        super()._prepare()
        self._claims = {
            transaction.stack: claim_table_writes(
                transaction.db.name,
                _get_write_modes(plan for plan in transaction.counts if not plan.load.is_repeatable),
            )
            for transaction in self._databases
        }
        files = group_files(self.pending)
        if files:
            claim_file_writes(files, [first.path.absolute() for first, *_ in files.values() if first.append])
        for path, outputs in files.items():
            self.after_commit(partial(note_file, path))
            self.after_commit(partial(count, output=sum(output.row_count for output in outputs)))
        if self.pending:
            self.after_commit(partial(self._scope.run.recorder.record_commit, self._scope))

    @override
    def _commit_database(self, transaction: DatabaseTransaction) -> None:
        super()._commit_database(transaction)
        db, counts = transaction.db, transaction.counts
        record_table_writes(db.name, db, _get_write_modes(counts), self._claims[transaction.stack])
        record_tables_written(db.name, *(plan.name for plan in counts))
        for plan, written in counts.items() if self._is_reported else ():
            # The step has counted the input of its pending tables itself.
            report_written(plan, replace(written, read=0, rejected=0) if self.pending else written)


def _get_write_modes(plans: Iterable[Plan]) -> dict[str, WriteMode]:
    """An append counts even if another plan deletes from its table, unless it is repeatable."""
    appends_last = sorted(plans, key=lambda plan: plan.mode == "append")
    return {
        plan.name: "update" if plan.load.is_repeatable else _WRITE_MODES.get(plan.mode, "update")
        for plan in appends_last
    }


def write_plans(writer: Writer, plans: Sequence[Plan]) -> list[WriteCounts]:
    """Write in one transaction, with one reject file for each table."""
    with open_transaction() as transaction:
        results = writer.write_plans(transaction, plans)
    for table, rejects in writer.rejects.items():
        warn(f"{rejects.count:,} row(s) for {table} were rejected. They are in {rejects.path}.")
    return results


def report_written(plan: Plan, written: WriteCounts) -> None:
    changed = written.inserted + written.updated + written.closed
    deleted_text = f", {written.deleted:,} deleted" if written.deleted else ""
    note_change(f"{plan.name}: {changed:,} rows{deleted_text}")
    count_rows(written)
    for message in written.warnings:
        warn(message, Code.FALLBACK)
    if isinstance(plan.source, TextSource):
        warn_of_zero_dates(plan.name, plan.source.zero_dates)


def count_rows(written: WriteCounts) -> None:
    counts = {
        "input": written.read + written.rejected,
        "output": written.inserted + written.updated,
        "updated": written.updated + written.closed,
        "deleted": written.deleted,
    }
    count(**{name: rows for name, rows in counts.items() if rows})


def warn_of_zero_dates(table: str, zero_dates: Mapping[str, int]) -> None:
    if zero_dates:
        columns = ", ".join(f"{number:,} in {column}" for column, number in zero_dates.items())
        warn(f"Table {table}: zero dates became NULL: {columns}.", Code.FALLBACK)


def format_column_changes(writer: Writer, plan: Plan, written: WriteCounts) -> str:
    long_names = (name for name in plan.columns if truncate_identifier(writer.db, name) != name)
    changes = {
        "added": [field.name for field in plan.new_columns],
        "widened": written.widened,
        "shortened": [f"{name} to {plan.columns[name]}" for name in long_names],
    }
    return "; ".join(f"{action} {', '.join(names)}" for action, names in changes.items() if names)


def build_summary_row(writer: Writer, plan: Plan, written: WriteCounts) -> dict[str, Any]:
    return {
        "table": f"{plan.name} (new)" if plan.is_new else plan.name,
        "inserted": written.inserted,
        "updated": written.updated,
        "unchanged": max(0, written.read - written.inserted - written.updated),
        **({"closed": written.closed} if plan.mode == "history" else {"deleted": written.deleted}),
        "rejected": written.rejected,
        "columns": format_column_changes(writer, plan, written),
    }
