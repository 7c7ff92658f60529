"""Reporting the runs that could not report themselves: they were killed, or failed before they started."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any
from uuid import UUID, uuid4

from filelock import FileLock
from prefect import State, get_client
from prefect.client.schemas import FlowRun, StateType
from prefect.client.schemas.filters import LogFilter, LogFilterFlowRunId, LogFilterTimestamp
from prefect.logging import get_logger
from prefect.states import Crashed

from subjob.configuration.keys import overlay_keys
from subjob.configuration.masking import mask_keys
from subjob.control.alerting.fallback_context import build_fallback_context
from subjob.control.alerting.outbox import apply_mail_keys, get_mail_keys, has_channels
from subjob.control.execution.launch import Launch, read_stored_parameters
from subjob.control.flow_runs import list_task_runs
from subjob.control.history.runs import KILLED_MESSAGE
from subjob.control.monitoring.backlog import ServerUpdate, UpdateBacklog
from subjob.control.monitoring.job_end import close_job, finish_run
from subjob.control.monitoring.run_files import RunFile, iter_abandoned_files
from subjob.control.outcomes import Notice, build_final_state, describe_error, parse_failure
from subjob.control.parameters import parse_overrides
from subjob.control.run import Run
from subjob.control.scopes import CallScope, create_root_scope
from subjob.errors import ServiceError, UsageError
from subjob.prefect_internals import LOAD_FAILURE_LINE
from subjob.server.connection import REQUEST_ERRORS, translate_prefect_error, try_server_connection
from subjob.server.home import get_home_path

_EXCEPTION_LINE = re.compile(r"^(?!Traceback )[\w.]+(?::.*)?$", re.MULTILINE)


def write_run_description(job: CallScope) -> None:
    """Write what another process needs to report this run, even without Prefect or this environment."""
    settings = job.context.settings
    job.run.file.append(
        "run",
        {
            "name": job.name,
            "flow_run": job.run.flow_run.model_dump(mode="json", exclude={"state"}),
            "context": job.context.reference,
            "mail_keys": get_mail_keys(settings),
            "keys": {"output_dir": str(settings.output_dir.absolute()), "timezone": settings.timezone},
        },
    )


def report_killed_runs(
    overrides: Mapping[str, str] | None = None, states: Mapping[UUID, State[Any]] | None = None
) -> None:
    """Report this machine's killed runs, and send the Prefect server what it has missed.

    The caller may know one killed run's overrides, with their secrets, or the state that a worker gave it.
    """
    if not any(get_home_path().glob("*.running")):
        return
    with FileLock(get_home_path("orphans.lock")), try_server_connection():  # a resume waits for this lock
        for file in iter_abandoned_files():
            is_done = False
            try:
                is_done = _complete_report(file, overrides or {}, states or {})
            except Exception:  # a failure to report an old run must not stop the run that is starting
                get_logger("engine").exception("A killed run could not be reported.")
            finally:
                file.close(keep=not is_done and not file.is_expired)


def report_from_server(
    name: str, flow_run: FlowRun, state: State[Any], overrides: Mapping[str, str], *, has_started: bool = True
) -> CallScope:
    with suppress(*REQUEST_ERRORS):
        flow_run.parameters = read_stored_parameters(flow_run)
    job = _build_orphan_scope(name, flow_run, flow_run.parameters.get("context"), overrides)
    job.run.has_started = has_started
    with suppress(*REQUEST_ERRORS):
        job.run.load_changes()
    _report_failure(job, _find_failure(job, state))
    return job


@contextmanager
def report_start_failures(name: str, launch: Launch) -> Iterator[None]:
    """Journal and alert an error that comes before Prefect has a flow run, such as Prefect being down."""
    try:
        yield
    except Exception as error:
        if launch.scope is None:
            with try_server_connection():
                _report_failed_start(name, launch, translate_prefect_error(error) or error)
        raise


def _report_failed_start(name: str, launch: Launch, error: Exception) -> None:
    flow_run = FlowRun(flow_id=uuid4(), name=name, parameters={"dry_run": launch.parameters.get("dry_run")})
    job = _build_orphan_scope(name, flow_run, launch.parameters.get("context"), launch.overrides)
    job.run.has_started = False
    # Someone who mistypes a command sees the error. Under cron, nobody does.
    if isinstance(error, ServiceError) or (has_channels(job.context.settings) and not os.isatty(0)):
        _report_failure(job, describe_error(error, name))


def _complete_report(file: RunFile, overrides: Mapping[str, str], states: Mapping[UUID, State[Any]]) -> bool:
    """Finish the report of the file's run. False if the Prefect server still lacks a part of it."""
    entries = file.read()
    if not entries["run"]:
        return True
    description = entries["run"][-1]
    flow_run = FlowRun.model_validate(description["flow_run"])
    state = states.get(flow_run.id) or Crashed(message=KILLED_MESSAGE)
    backlog = UpdateBacklog(flow_run.id, file)
    backlog.pending = [ServerUpdate.model_validate(update) for update in entries["update"]]
    backlog.send_pending()
    if not entries["reported"] and not _has_completed(flow_run):
        context_name = description["context"]
        settings = build_fallback_context(context_name, overrides, datetime.now(UTC)).settings
        if mask_keys(overrides, settings) != (flow_run.parameters.get("context_params") or {}):
            overrides = {}  # they belong to another run
        job = _build_orphan_scope(description["name"], flow_run, context_name, overrides)
        settings = apply_mail_keys(job.context.settings, description["mail_keys"])
        job.context.settings = overlay_keys(settings, description["keys"], {})
        job.run.file, job.run.backlog, job.run.changes = file, backlog, entries["change"]
        _report_failure(job, _find_failure(job, state))
    if not any(update.state for update in backlog.pending):
        backlog.set_orphan_state(flow_run, state)
    return not backlog.pending


def _has_completed(flow_run: FlowRun) -> bool:
    """The process may have been killed just after it had set its final state."""
    with suppress(*REQUEST_ERRORS):
        latest = get_client(sync_client=True).read_flow_run(flow_run.id)
        return latest.run_count == flow_run.run_count and latest.state_type is StateType.COMPLETED
    return False


def _build_orphan_scope(
    name: str, flow_run: FlowRun, context_name: str | None, overrides: Mapping[str, str]
) -> CallScope:
    with suppress(UsageError, AttributeError):  # the run may have failed because they can't be read
        overrides = parse_overrides(flow_run.parameters.get("context_params")) | dict(overrides)
    started_at = flow_run.start_time or datetime.now(UTC)
    context = build_fallback_context(str(context_name) if context_name else None, overrides, started_at)
    job = create_root_scope(Run(flow_run, context, is_dry=bool(flow_run.parameters.get("dry_run"))), name)
    job.started_at = context.started_at
    return job


def _find_failure(job: CallScope, state: State[Any]) -> Notice:
    where = job.name
    with suppress(*REQUEST_ERRORS):
        if steps := list_task_runs(job.run.flow_run, StateType.RUNNING, StateType.CRASHED):
            where = max(steps, key=lambda step: step.start_time or job.started_at).name
    if state.is_crashed():
        job.run.journal.add(job, "killed", message=where)
    return parse_failure(state, where)


def _report_failure(job: CallScope, failure: Notice) -> None:
    job.failure, run = failure, job.run
    if run.claim_action("close"):
        run.journal.add_error(job, failure)
        run.journal.add_end(job)
        close_job(job)
    finish_run(job)


def find_load_failure(flow_run: FlowRun, job_name: str) -> State[Any] | None:
    """Return a state with code 11 if the latest attempt could not import the job. Prefect reports a crash."""
    client = get_client(sync_client=True)
    states = client.read_flow_run_states(flow_run.id)
    submissions = [state.timestamp for state in states if state.is_pending()]
    log_filter = LogFilter(
        flow_run_id=LogFilterFlowRunId(any_=[flow_run.id]),
        timestamp=LogFilterTimestamp(after_=max(submissions, default=None)),
    )
    for log in client.read_logs(log_filter):
        if log.message.startswith(LOAD_FAILURE_LINE):
            # Prefect wraps the job's exception in one of its own, so the first one is the cause.
            cause = next(iter(_EXCEPTION_LINE.findall(log.message)), "")
            error = UsageError(
                f"The job {job_name} can't be imported. {cause}".strip(),
                "The run's log has the traceback. Correct the job's code or install what it imports.",
                id="job.import_failed",
            )
            return build_final_state(describe_error(error, job_name), None)
    return None
