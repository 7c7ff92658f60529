"""The journal's old runs, and the report and reject files that they wrote."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import batched
from pathlib import Path

import sqlalchemy as sa

from subjob.control.history.events import JournalReader, parse_event
from subjob.control.monitoring.journal_tables import EVENTS, EVENTS_TABLE, LOGS, LOGS_TABLE
from subjob.databases import Database
from subjob.files import write_atomically
from subjob.files.file_state import compute_file_digest

_DELETE_BATCH_SIZE = 500  # runs or rows in one DELETE, so that no lock is held for long
_LOG_TOLERANCE = timedelta(seconds=2)  # a row of etl_logs is dated just before its job's first event


@dataclass
class RunSpan:
    """When a run and its child jobs wrote their events."""

    first: datetime
    last: datetime
    context: str | None = None  # the top job's
    row_count: int = 0  # in etl_events
    event_id_range: tuple[int, int] = (0, 0)  # the first and the last of them


def read_run_spans(journal: JournalReader) -> dict[str, RunSpan]:
    """By the id of the top job's run."""
    spans: dict[str, RunSpan] = {}
    if db := journal.warehouse:
        column, low, high = db.table(EVENTS_TABLE, EVENTS).c, sa.func.min, sa.func.max
        context = high(sa.case((column.parent_id.is_(None), column.context_name)))
        bounds = low(column.moment), high(column.moment), low(column.event_id), high(column.event_id)
        query = sa.select(column.root_id, context, sa.func.count(), *bounds).group_by(column.root_id)
        for root_id, name, row_count, first, last, first_id, last_id in map(tuple, db.execute(query)):
            spans[root_id] = RunSpan(first, last, name, row_count, (first_id, last_id))
    for path in journal.list_files():
        for event in filter(None, map(parse_event, path.read_bytes().splitlines())):
            span = spans.setdefault(event.root_id, RunSpan(event.moment, event.moment))
            span.first, span.last = min(span.first, event.moment), max(span.last, event.moment)
            span.context = span.context if event.parent_id else event.context_name
    return spans


def iter_old_reports(journal: JournalReader, old_run_ids: Collection[str]) -> Iterator[Path]:
    """Yield the unmodified files whose last writer is one of `old_run_ids`."""
    seen = set()
    for event in journal.iter_events({"kind": "report"}, {"kind": "write_file"}, {"kind": "read_file"}):
        if event.kind == "report":
            digest, _, name = (event.message or "").partition(" ")
            path = journal.directory / name
            is_old = path not in seen and event.root_id in old_run_ids
            if is_old and _is_file_below(path, journal.directory) and compute_file_digest(path) == digest:
                yield path
            seen.add(path)
        elif event.root_id not in old_run_ids:
            seen.add(Path(event.message or ""))  # a run that is kept has used it since


def _is_file_below(path: Path, directory: Path) -> bool:
    """Whether `path` is a regular file that no symbolic link or `..` takes out of `directory`."""
    return path.is_file() and not path.is_symlink() and path.resolve().is_relative_to(directory.resolve())


def find_old_log_ids(
    db: Database, context: str, before: datetime, retained_spans: Collection[RunSpan]
) -> list[int]:
    """Other tools may write to etl_logs too, so a row counts only if etl_events knows its job."""
    if not db.has_table(LOGS_TABLE):
        return []
    logs, events = db.table(LOGS_TABLE, LOGS).c, db.table(EVENTS_TABLE, EVENTS).c
    jobs = set(db.execute(sa.select(events.job_name).distinct()).scalars())
    query = sa.select(logs.log_id, logs.job_name, logs.run_date).where(
        logs.context_name == context, logs.run_date < before
    )
    return [
        log_id
        for log_id, job, run_date in map(tuple, db.execute(query))
        if job in jobs
        and not any(span.first - _LOG_TOLERANCE <= run_date <= span.last for span in retained_spans)
    ]


def delete_logs(db: Database, log_ids: Sequence[int]) -> None:
    for batch in batched(log_ids, _DELETE_BATCH_SIZE, strict=False):
        table = db.table(LOGS_TABLE, LOGS)
        db.execute(table.delete().where(table.c.log_id.in_(batch)))


def delete_events(db: Database, old_spans: dict[str, RunSpan]) -> None:
    table = db.table(EVENTS_TABLE, EVENTS)
    id_ranges = {root_id: span.event_id_range for root_id, span in old_spans.items() if span.row_count}
    root_ids = sorted(id_ranges, key=lambda root_id: id_ranges[root_id])
    for batch in batched(root_ids, _DELETE_BATCH_SIZE, strict=False):
        first, last = id_ranges[batch[0]][0], max(id_ranges[root_id][1] for root_id in batch)
        db.execute(table.delete().where(table.c.event_id.between(first, last), table.c.root_id.in_(batch)))


def remove_lines(path: Path, old_run_ids: Collection[str], *, dry_run: bool) -> int:
    """Remove the events of `old_run_ids` and return their count. An empty file is deleted."""
    lines = path.read_bytes().splitlines(keepends=True)
    remaining_lines = [
        line for line in lines if not (event := parse_event(line)) or event.root_id not in old_run_ids
    ]
    if len(remaining_lines) < len(lines) and not dry_run:
        if remaining_lines:
            with write_atomically(path) as partial:
                partial.write_bytes(b"".join(remaining_lines))
        else:
            path.unlink()
    return len(lines) - len(remaining_lines)
