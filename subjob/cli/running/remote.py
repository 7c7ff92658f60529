"""`--runconfig remote`: a worker runs the flow's deployment, and this process follows its log."""

import time
from datetime import datetime, timedelta
from functools import partial
from uuid import UUID

from prefect import Flow, get_client
from prefect.client.schemas import FlowRun
from prefect.client.schemas.filters import (
    FlowFilter,
    FlowFilterName,
    LogFilter,
    LogFilterFlowRunId,
    LogFilterTimestamp,
)
from prefect.deployments import run_deployment
from prefect.logging import get_logger
from prefect.states import Scheduled
from prefect.utilities.urls import url_for

from subjob.cli.printing import print_line
from subjob.cli.running.request import RunRequest
from subjob.control import return_code
from subjob.control.flow_runs import iter_run_tree
from subjob.control.monitoring.orphans import find_load_failure
from subjob.control.parameters import refuse_secret_parameters
from subjob.control.recovery.origin import DATES_LABEL, active_backfill
from subjob.errors import CancelError, UsageError
from subjob.projects.discovery import find_project_directory
from subjob.server.connection import iter_all_results
from subjob.server.selection import is_temporary_server

POLL_SECONDS = 1.0
LOG_DELAY_SECONDS = 3.0  # a run sends its log in batches, the last one after its final state
LOG_LOOKBACK = timedelta(minutes=1)


def run_on_worker(request: RunRequest) -> int:
    if (request.launch.parameters.get("context_params") or {}) != request.launch.overrides:
        cause = "A secret given with --context_param stays in this process, so no worker can have it."
        remedy = "Save it in the context, or set it as SUBJOB_<KEY> in the worker's environment."
        raise UsageError(cause, remedy, id="secret.in_parameter", parameter="context_params")
    refuse_secret_parameters(request.launch.parameters)
    flow_run = _schedule_run(request)
    print_line(f"Waiting for a worker to run {url_for(flow_run) or flow_run.id}")
    try:
        flow_run = _stream_logs(flow_run.id, since=request.context.started_at)
    except KeyboardInterrupt:
        raise CancelError(
            "Log streaming stopped, but the run continues.", "Cancel it in the UI.", id="run.detached"
        ) from None
    state = flow_run.state
    assert state
    if state.is_crashed():
        state = find_load_failure(flow_run, request.job.name) or state
    print_line(f"{request.job.name} ended as {state.name}. {state.message or ''}".strip())
    return return_code(state)


def _schedule_run(request: RunRequest) -> FlowRun:
    client, name = get_client(sync_client=True), request.job.name
    # The job's own method would mask a value that only resembles a secret, and the worker needs it whole.
    parameters = Flow.serialize_parameters(request.job, request.launch.parameters)
    if request.resumed:
        if not request.resumed.deployment_id:
            cause = f"{request.resumed.name} ran locally."
            raise UsageError(cause, "Resume it without --runconfig remote.", id="resume.not_remote")
        client.update_flow_run(request.resumed.id, parameters=parameters)
        client.set_flow_run_state(request.resumed.id, Scheduled(name="AwaitingRetry"), force=True)
        return request.resumed
    deployments = client.read_deployments(flow_filter=FlowFilter(name=FlowFilterName(any_=[name])))
    if is_temporary_server() or not deployments:
        remedy = "Start `subjob serve`, or set PREFECT_API_URL and run `prefect deploy --all`."
        raise UsageError(f"No running server has a deployment of {name}.", remedy, id="deployment.not_found")
    candidates = [deployment for deployment in deployments if deployment.name == name] or deployments
    if len(candidates) > 1:
        raise UsageError(
            f"{name} has several deployments.", f"Name one of them {name}.", id="deployment.ambiguous"
        )
    if (file := request.context.file) and (project := find_project_directory(file.parent)):
        # A worker has its own copy of the project.
        parameters["context"] = file.relative_to(project).as_posix()
    flow_run = run_deployment(candidates[0].id, parameters=parameters, timeout=0)
    assert isinstance(flow_run, FlowRun)
    if backfill := active_backfill.get():
        client.update_flow_run_labels(flow_run.id, {DATES_LABEL: backfill.dates})
    return flow_run


def _stream_logs(run_id: UUID, since: datetime) -> FlowRun:
    """Show the log of the run and its child jobs until it ends."""
    client = get_client(sync_client=True)
    printed_ids: set[UUID] = set()
    while True:
        flow_run = client.read_flow_run(run_id)
        has_ended = flow_run.state is not None and flow_run.state.is_final()
        time.sleep(LOG_DELAY_SECONDS if has_ended else POLL_SECONDS)
        log_filter = LogFilter(
            flow_run_id=LogFilterFlowRunId(any_=[run.id for run in iter_run_tree(flow_run)]),
            timestamp=LogFilterTimestamp(after_=since),
        )
        for log in iter_all_results(partial(client.read_logs, log_filter)):
            if log.id not in printed_ids:
                printed_ids.add(log.id)
                get_logger("engine").log(log.level, "%s", log.message)
                since = max(since, log.timestamp - LOG_LOOKBACK)
        if has_ended:
            return flow_run
