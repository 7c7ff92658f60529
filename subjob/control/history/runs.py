"""Past runs, built from their events. A resumed run is shown as its last attempt."""

import socket
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal

from subjob.control.history.events import Event, EventFilter, JournalReader
from subjob.control.outcomes import KILLED_ERROR_ID, parse_error_id
from subjob.errors import FIRST_ERROR_CODE, Code, UsageError
from subjob.server.home import is_lock_held

Status = Literal["success", "warning", "failed", "cancelled", "killed", "running", "paused", "no end"]

# Format 1 of the journal marks a killed run only by this text, so it must not be reworded.
KILLED_MESSAGE = "Its process was killed: by SIGKILL, for lack of memory, or with its machine."
_SHORT_ID_LENGTH = 6  # a run's name ends with the last characters of its id
_CLOCK_TOLERANCE = timedelta(seconds=2)


@dataclass
class PastRun:
    name: str
    run_id: str
    root_id: str
    flow: str
    context: str
    started: datetime
    status: Status = "no end"
    code: int | None = None  # None until it has ended
    seconds: float | None = None
    business_date: str | None = None
    attempt: int = 1
    dry_run: bool = False
    counts: dict[str, int] = field(default_factory=dict)  # with those of its child jobs
    failed_step: str | None = None
    cause: str | None = None
    error_id: str | None = None

    @property
    def has_failed(self) -> bool:
        return (self.code or 0) >= FIRST_ERROR_CODE


def iter_past_runs(journal: JournalReader, flow: str | None = None) -> Iterator[PastRun]:
    """Yield the root jobs' runs, newest first. With `flow`, yield that job's runs, also as a child."""
    job_filter: EventFilter = {"job_name": flow} if flow else {"parent_id": None}
    kinds = ("start", "end", "business_date", "warning", "pause", "killed")
    job_filters: list[EventFilter] = [{"kind": kind, "step_name": None, **job_filter} for kind in kinds]
    pending: dict[str, list[Event]] = {}  # newest first
    done: set[str] = set()
    # In format 1, the end of a job does not carry its counts.
    for event in journal.iter_events(*job_filters, {"kind": "error"}, {"kind": "count", "format_version": 1}):
        if event.kind in ("error", "count"):
            for run_id in {event.run_id, event.parent_id or "", event.root_id} & pending.keys():
                pending[run_id].append(event)
        elif event.run_id not in done:
            pending.setdefault(event.run_id, []).append(event)
        if event.kind == "start":
            # A run that could not start has an end, but no start.
            never_started = [run_id for run_id in pending if _has_started_after(pending[run_id], event)]
            for run_id in dict.fromkeys([*never_started, event.run_id]):
                if run_id not in done:
                    done.add(run_id)
                    yield summarize_run(run_id, pending.pop(run_id)[::-1])
    for run_id, events in pending.items():
        yield summarize_run(run_id, events[::-1])


def read_run_events(journal: JournalReader, run: str) -> list[Event]:
    """Return the events of a run's tree, oldest first. A job's name selects its latest run."""
    root_id, events = _find_root(journal, run), []
    for event in journal.iter_events({"root_id": root_id}):
        events.append(event)
        if _is_job_event(event, root_id, "start") and event.details.get("attempt") == 1:
            break
    return events[::-1]


def summarize_run(run_id: str, events: Sequence[Event]) -> PastRun:
    """`events` must be oldest first."""
    starts = [index for index, event in enumerate(events) if _is_job_event(event, run_id, "start")]
    events = events[starts[-1] :] if starts else events
    job_events = [event for event in events if event.run_id == run_id and event.step_name is None]
    first, details = job_events[0], job_events[0].details if starts else {}
    run = PastRun(
        name=f"{first.job_name}-{run_id[-_SHORT_ID_LENGTH:]}",
        run_id=run_id,
        root_id=first.root_id,
        flow=first.job_name,
        context=first.context_name,
        started=first.moment,
        attempt=details.get("attempt", max(1, len(starts))),
        dry_run=details.get("dry_run", False),
    )
    latest = {event.kind: event for event in job_events}
    run.business_date = next((event.message for event in job_events if event.kind == "business_date"), None)
    if "pause" in latest:
        run.status = "paused"
    elif end := latest.get("end"):
        # A journal or an alert that could not be delivered raises the code after the end.
        last_events = job_events[job_events.index(end) :]
        run.code = max(event.code or 0 for event in last_events if event.kind in ("end", "warning"))
        run.seconds = (end.duration_ms or 0) / 1000
        run.counts = end.details if end.format_version > 1 else _sum_counts(events)
        run.status = get_status(run.code)
        errors = [event for event in events if event.kind == "error" and event.code == run.code]
        if run.has_failed and errors:
            run.cause, error_id = parse_error_id(errors[-1].message or "")
            run.failed_step, run.error_id = errors[-1].step_name, error_id or None
        if run.code == Code.CANCELLED and ("killed" in latest or run.cause == KILLED_MESSAGE):
            run.status = "killed"
            if "killed" in latest and latest["killed"].message != run.flow:
                run.failed_step = latest["killed"].message
    else:
        _check_process(run, details.get("host"), details.get("home"))
    return run


def get_status(code: int) -> Status:
    if code >= FIRST_ERROR_CODE:
        return "cancelled" if code == Code.CANCELLED else "failed"
    return "warning" if code else "success"


def _check_process(run: PastRun, host: str | None, home: str | None) -> None:
    """On the run's own machine, its lock shows whether it is alive."""
    run.cause = f"It is still running{f' on {host}' if host else ''}, or it was killed."
    with suppress(OSError):
        if home and host == socket.gethostname() and any(Path(home).glob(f"{run.root_id}.*.running")):
            lock = Path(home, f"{run.root_id}.lock")
            if lock.exists() and is_lock_held(lock):
                run.status, run.cause = "running", None
            else:
                run.status, run.code, run.cause = "killed", int(Code.CANCELLED), KILLED_MESSAGE
                run.error_id = KILLED_ERROR_ID


def _find_root(journal: JournalReader, run: str) -> str:
    requested_name = run.strip().lower().replace("_", "-")
    for event in journal.iter_events(*({"kind": kind, "step_name": None} for kind in ("start", "end"))):
        job, short_id = event.job_name.lower().replace("_", "-"), event.run_id[-_SHORT_ID_LENGTH:]
        if requested_name in (event.run_id, short_id, job, f"{job}-{short_id}"):
            return event.root_id
    raise UsageError(
        f"The journal has no run {run}.",
        "Give a name that subjob runs lists, a run's id, or a job's name.",
        id="run.not_found",
    )


def _is_job_event(event: Event, run_id: str, kind: str) -> bool:
    return event.kind == kind and event.run_id == run_id and event.step_name is None


def _has_started_after(events: Iterable[Event], other: Event) -> bool:
    ends = (event for event in events if event.kind == "end")
    starts = (end.moment - timedelta(milliseconds=end.duration_ms or 0) for end in ends)
    return any(start > other.moment + _CLOCK_TOLERANCE for start in starts)


def _sum_counts(events: Iterable[Event]) -> dict[str, int]:
    counts: dict[str, int] = defaultdict(int)
    for event in events:
        if event.kind == "count":
            counts[event.message or ""] += event.row_count or 0
    return dict(counts)
