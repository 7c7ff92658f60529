"""Watching a run from its start until it is reported, however it ends."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from uuid import UUID

from prefect import Flow, State, get_client
from prefect.client.schemas import FlowRun
from prefect.exceptions import Pause

from subjob.control.alerting.outbox import load_blocks
from subjob.control.alerting.overdue import alert_when_overdue
from subjob.control.execution.launch import Launch, activate_launch, active_launch
from subjob.control.monitoring.job_end import finish_run
from subjob.control.monitoring.orphans import (
    report_from_server,
    report_killed_runs,
    report_start_failures,
    write_run_description,
)
from subjob.control.outcomes import build_final_state
from subjob.control.scopes import CallScope, active_scope
from subjob.errors import Code, LockedError

_open_runs: dict[UUID, CallScope] = {}  # the root jobs of this process that have no final state yet


@contextmanager
def launch_root_job(name: str, launch: Launch) -> Iterator[None]:
    """Start a root job from this process. It is reported even if Prefect never starts it or calls no hook."""
    with report_start_failures(name, launch), activate_launch(launch):
        try:
            yield
        finally:
            if launch.scope:
                _release_run(launch.scope)


@contextmanager
def monitor_attempt(job: CallScope) -> Iterator[None]:
    """One attempt at a root job. It is reported later, by the state hook, because Prefect may retry it."""
    run = job.run
    if earlier := _open_runs.get(job.id):
        _release_without_alert(earlier)
    report_killed_runs()
    if not run.file.open(timeout=2):  # a process that looks for killed runs takes the lock for a moment
        raise LockedError(
            "Another process is resuming this run.", "Wait for it to end.", id="resume.still_running"
        )
    _open_runs[job.id] = job
    write_run_description(job)
    run.notification_blocks = load_blocks(job.context.settings)
    try:
        with alert_when_overdue(job):
            yield
    except Pause:
        _release_without_alert(job)
        raise
    finally:
        if job.code == Code.CANCELLED:  # it won't be retried, and this process may get no hook
            finish_run(job)


def report_end(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    """The state hook of every job. The root job alerts for its whole tree."""
    if job := _open_runs.get(flow_run.id):
        try:
            _finish_with_state(job, state)
        finally:
            _release_run(job)
    elif not active_scope.get() and not state.is_completed():
        report_killed_runs(states={flow_run.id: state})  # its file knows more than the server
        launch = active_launch.get()
        orphan_scope = report_from_server(flow.name, flow_run, state, launch.overrides if launch else {})
        if launch:
            launch.scope = orphan_scope


def _release_run(job: CallScope) -> None:
    """Report the run, if Prefect called no hook, and close its file."""
    if _open_runs.get(job.id) is job:
        del _open_runs[job.id]
        try:
            finish_run(job)
        finally:
            job.run.file.close(keep=bool(job.run.backlog.pending) or not job.run.is_reported)


def _release_without_alert(job: CallScope) -> None:
    """For a run that continues in another attempt."""
    job.run.mark_reported()
    job.run.journal.flush()
    job.run.backlog.send_pending()
    _release_run(job)


def _finish_with_state(job: CallScope, state: State[Any]) -> None:
    code = job.code
    finish_run(job)
    # The code may have risen to 3. Or Prefect refused the final state of a run that was cancelled too late.
    if job.code != code or state.is_cancelling():
        final = build_final_state(job.get_worst_notice(), None, is_dry=job.run.is_dry)
        state.type, state.name, state.message = final.type, final.name, final.message
        get_client(sync_client=True).set_flow_run_state(job.id, final, force=True)
