"""The "still running" alert. A thread of its own sends it, so a step that hangs can't block it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import copy_context
from itertools import islice
from statistics import median
from threading import Event, Thread

from prefect.client.schemas import FlowRun, StateType, filters
from prefect.client.schemas.sorting import FlowRunSort
from prefect.logging.loggers import flow_run_logger

from subjob.control.alerting.messages import format_duration, format_overdue_alert
from subjob.control.alerting.outbox import send_alert
from subjob.control.flow_runs import iter_root_runs
from subjob.control.recovery.origin import get_identity
from subjob.control.scopes import CallScope
from subjob.errors import Code
from subjob.server.connection import REQUEST_ERRORS

OVERDUE_FACTOR = 3
MIN_SECONDS = 10 * 60.0
NO_HISTORY_SECONDS = 60 * 60.0
MAX_RUNS_READ, MAX_RUNS_COMPARED = 100, 10


@contextmanager
def alert_when_overdue(job: CallScope) -> Iterator[None]:
    has_ended = Event()
    if not job.run.is_dry and job.context.settings.alert_after_minutes != 0:
        Thread(target=copy_context().run, args=[_wait_until_overdue, job, has_ended], daemon=True).start()
    try:
        yield
    finally:
        has_ended.set()


def compute_overdue_threshold(flow_run: FlowRun) -> tuple[float, str]:
    """Return the seconds after which the run is overdue, and the reason for the alert."""
    runs, identity = _list_successful_runs(flow_run), get_identity(flow_run)
    if not runs:
        return NO_HISTORY_SECONDS, "There is no successful run to compare it with."
    matching_runs = [run for run in runs if identity and get_identity(run) == identity]
    compared_runs = (matching_runs or runs)[:MAX_RUNS_COMPARED]
    seconds = median(run.total_run_time.total_seconds() for run in compared_runs)
    if matching_runs:
        return max(MIN_SECONDS, OVERDUE_FACTOR * seconds), f"It usually takes {format_duration(seconds)}."
    reason = f"With another context or other parameters, it usually takes {format_duration(seconds)}."
    return max(NO_HISTORY_SECONDS, OVERDUE_FACTOR * seconds), reason


def _list_successful_runs(flow_run: FlowRun) -> list[FlowRun]:
    flow_filter = filters.FlowFilter(id=filters.FlowFilterId(any_=[flow_run.flow_id]))
    state = filters.FlowRunFilterState(type=filters.FlowRunFilterStateType(any_=[StateType.COMPLETED]))
    runs = iter_root_runs(FlowRunSort.START_TIME_DESC, flow_filter, state=state)
    try:
        return list(islice(runs, MAX_RUNS_READ))
    except REQUEST_ERRORS:
        return []


def _wait_until_overdue(job: CallScope, has_ended: Event) -> None:
    if minutes := job.context.settings.alert_after_minutes:
        limit, reason = minutes * 60, f"alert_after_minutes is {minutes:g}."
    elif has_ended.wait(MIN_SECONDS):  # most runs end sooner, and never need their history
        return
    else:
        limit, reason = compute_overdue_threshold(job.run.flow_run)
    while (seconds_left := limit + job.run.wait_seconds - job.elapsed_seconds) > 0:
        if has_ended.wait(max(seconds_left, limit / 100)):
            return
    if not has_ended.is_set():
        _send_overdue_alert(job, reason)


def _send_overdue_alert(job: CallScope, reason: str) -> None:
    run, subject = job.run, f"{job.name} is still running after {format_duration(job.elapsed_seconds)}"
    run.journal.add(job, "overdue", message=f"{subject}. {reason}")
    problems = []
    if job.context.settings.alert_on <= Code.CANCELLED:
        body = format_overdue_alert(job, subject, reason)
        problems = send_alert(job.context, subject, body, run.notification_blocks, lambda: True)
    for line in (f"{subject}. {reason}", *problems):
        flow_run_logger(run.flow_run).warning("%s", line)
