"""The steps of one past run, with what each of them read and wrote."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from subjob.control.history.events import Event
from subjob.control.history.runs import PastRun, get_status


@dataclass
class PastStep:
    """One try at a step, or at a job's own code."""

    job: str
    step: str | None
    attempt: int  # of the whole run
    started: datetime
    status: str = "no end"
    code: int | None = None
    seconds: float | None = None
    counts: dict[str, int] = field(default_factory=dict)
    read: list[str] = field(default_factory=list)
    wrote: list[str] = field(default_factory=list)
    messages: list[str] = field(default_factory=list)  # its warnings and its error


def list_run_steps(run: PastRun, events: Sequence[Event]) -> list[PastStep]:
    steps: list[PastStep] = []
    running: dict[tuple[str, str | None], deque[PastStep]] = defaultdict(deque)
    latest: dict[tuple[str, str | None], PastStep] = {}
    attempt = 1
    for event in events:
        key = event.run_id, event.step_name
        if event.kind == "start" and key == (run.root_id, None) and steps:
            attempt += 1
            running.clear()
        if event.kind in ("start", "skip") or key not in latest:
            latest[key] = PastStep(event.job_name, event.step_name, attempt, event.moment)
            steps.append(latest[key])
            if event.kind != "skip":
                running[key].append(latest[key])
        # Calls of one step that run at the same time can't be told apart, so they end in order.
        step = running[key].popleft() if event.kind == "end" and running[key] else latest[key]
        _apply_event(event, step)
    for step in (step for unfinished in running.values() for step in unfinished):
        step.status = run.status if run.status in ("running", "killed") else "no end"
    if run.status in ("killed", "paused"):
        latest[run.root_id, None].status = run.status
    return steps


def _apply_event(event: Event, step: PastStep) -> None:
    message = event.message or ""
    match event.kind:
        case "skip":
            step.status = "skipped"
        case "end":
            step.code, step.seconds = event.code, (event.duration_ms or 0) / 1000
            step.status = get_status(event.code or 0)
            step.counts = event.details if event.format_version > 1 else step.counts
        case "count":
            step.counts[message] = step.counts.get(message, 0) + (event.row_count or 0)
        case "warning" | "error" | "overdue":
            step.messages.append(message)
        case "read_table" | "read_file":
            step.read.append(message)
        case "write_table" | "write_file":
            step.wrote.append(message)
