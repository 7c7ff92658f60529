"""The step of clean-up."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress
from datetime import datetime, timedelta
from pathlib import Path

from prefect.client.schemas import FlowRun

from subjob.configuration.settings import RUNS_DIRECTORY
from subjob.control import count, current_context, note_change, progress, report, report_text, step, warn
from subjob.control.history import old_flow_runs, old_journal
from subjob.control.history.events import JournalReader, open_journal
from subjob.control.history.old_journal import RunSpan
from subjob.control.monitoring.journal_tables import EVENTS_TABLE, LOGS_TABLE
from subjob.control.monitoring.lineage import record_tables_written
from subjob.control.recovery.origin import read_origin
from subjob.errors import Code

_MAX_LISTED_FILES = 100


@step
def remove_old(days: int, dry_run: bool) -> None:
    """The journal goes last, because it says which files are Subjob's."""
    context = current_context()
    cutoff = context.started_at - timedelta(days=days)
    naive_cutoff = cutoff.replace(tzinfo=None)  # as the journal stores its timestamps
    flow_runs = old_flow_runs.list_root_runs()
    unfinished = old_flow_runs.find_unfinished_runs(flow_runs, context.settings.zone)
    has_warehouse = "warehouse" in context.settings.connection
    with context.connect("warehouse", writable=not dry_run) if has_warehouse else nullcontext() as db:
        journal = open_journal(context.settings.output_dir.absolute(), db)
        spans = {
            run_id: span
            for run_id, span in old_journal.read_run_spans(journal).items()
            if span.context == context.name and span.first < naive_cutoff
        }
        finished = {run_id: span for run_id, span in spans.items() if run_id not in unfinished}
        old_spans = {run_id: span for run_id, span in finished.items() if span.last < naive_cutoff}
        old_reports = old_journal.iter_old_reports(journal, old_spans)
        files, failure_count = _remove_reports(old_reports, dry_run)
        ended = [run for run in flow_runs if _is_old(run, cutoff, is_in_journal=str(run.id) in spans)]
        reasons = old_flow_runs.find_referenced_runs(flow_runs, unfinished) | unfinished
        removed = {
            "Report and reject files": files,
            "Prefect runs": _remove_flow_runs([run for run in ended if str(run.id) not in reasons], dry_run),
        }
        if not failure_count:  # otherwise the next clean-up would no longer know them
            retained_spans = [span for run_id, span in spans.items() if run_id not in old_spans]
            removed |= _remove_journal(journal, old_spans, retained_spans, naive_cutoff, dry_run)

    title = f"{'Would be removed' if dry_run else 'Removed'}: older than {cutoff:%Y-%m-%d %H:%M}"
    report(title, ({"What": category, "Number": number} for category, number in removed.items()))
    retained_runs = Counter(reasons[str(run.id)] for run in ended if str(run.id) in reasons)
    rows = ({"The run": reason, "Number": run_count} for reason, run_count in retained_runs.items())
    report("Old Prefect runs that are kept", rows)


def _is_old(run: FlowRun, cutoff: datetime, *, is_in_journal: bool) -> bool:
    """Runs of other contexts, and flows that are not Subjob's, are never old."""
    origin = read_origin(run)
    is_same_context = origin.context == current_context().reference if origin else is_in_journal
    return is_same_context and run.state is not None and run.state.timestamp < cutoff


def _remove_reports(paths: Iterable[Path], dry_run: bool) -> tuple[int, int]:
    """Return how many files were removed, and how many could not be."""
    output_directory = current_context().settings.output_dir.absolute()
    names, failures = [], []
    for path in sorted(paths):
        try:
            if not dry_run:
                path.unlink(missing_ok=True)
                if path.parent.parent == output_directory / RUNS_DIRECTORY:  # a run's own directory
                    with suppress(OSError):  # it is not empty yet
                        path.parent.rmdir()
            names.append(str(path.relative_to(output_directory)))
        except OSError as error:
            failures.append(f"{path}: {error.strerror}")
    more = [f"and {len(names) - _MAX_LISTED_FILES:,} more"] if len(names) > _MAX_LISTED_FILES else []
    report_text("Files", "\n".join(names[:_MAX_LISTED_FILES] + more))
    if names and not dry_run:
        note_change(f"{len(names):,} old file(s) removed")
    if failures:
        problem = f"{len(failures):,} file(s) can't be removed, so the journal is kept too. {failures[0]}."
        warn(f"{problem} Check the permissions of output_dir.", Code.FALLBACK)
    return len(names), len(failures)


def _remove_flow_runs(runs: Sequence[FlowRun], dry_run: bool) -> int:
    if runs and not dry_run:
        note_change(f"up to {len(runs):,} old Prefect run(s) removed")
        with progress("Prefect runs removed", len(runs)) as advance:
            for run in reversed(runs):  # oldest first, so that no failure outlives the run that replaced it
                old_flow_runs.delete_flow_run(run)
                advance(1)
    return len(runs)


def _remove_journal(
    journal: JournalReader,
    old_spans: dict[str, RunSpan],
    retained_spans: Sequence[RunSpan],
    cutoff: datetime,
    dry_run: bool,
) -> dict[str, int]:
    context, removed = current_context(), {}
    if db := journal.warehouse:
        log_ids = old_journal.find_old_log_ids(db, context.name, cutoff, retained_spans)
        events = sum(span.row_count for span in old_spans.values())
        removed = {f"Rows of {EVENTS_TABLE}": events, f"Rows of {LOGS_TABLE}": len(log_ids)}
        if (events or log_ids) and not dry_run:
            old_journal.delete_logs(db, log_ids)
            old_journal.delete_events(db, old_spans)
            record_tables_written("warehouse", EVENTS_TABLE, LOGS_TABLE)
            note_change(f"{EVENTS_TABLE} and {LOGS_TABLE}: {events + len(log_ids):,} old rows removed")
            count(deleted=events + len(log_ids))
    current_name = f"{EVENTS_TABLE}_{context.started_at:%Y%m%d}"  # other runs may be adding to today's file
    closed = [path for path in journal.list_files() if path.stem < current_name]
    lines = sum(old_journal.remove_lines(path, old_spans, dry_run=dry_run) for path in closed)
    return removed | {"Events in journal files": lines}
