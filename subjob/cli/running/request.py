"""A run that the command line requests: validating it, and running it in this process."""

import signal
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from prefect import Flow, get_client
from prefect.client.schemas import FlowRun
from prefect.exceptions import Abort, TerminationSignal

from subjob.cli.printing import print_summary
from subjob.cli.running.watchdog import run_watchdog
from subjob.configuration.masking import list_secrets
from subjob.control import Context, Job
from subjob.control.context import resolve_context
from subjob.control.execution.launch import Launch, refuse_pasted_secrets
from subjob.control.monitoring.lifecycle import launch_root_job
from subjob.control.monitoring.orphans import report_killed_runs
from subjob.control.parameters import (
    REMOVED_SECRET,
    list_secret_parameters,
    read_context_defaults,
    require_parameters,
    trim_arguments,
)
from subjob.control.recovery.origin import build_origin
from subjob.control.recovery.resume import find_unfinished_run
from subjob.errors import Code, UsageError
from subjob.prefect_internals import run_flow_in_process


@dataclass(frozen=True)
class RunRequest:
    job: Job[..., Any]
    context: Context
    launch: Launch
    resumed: FlowRun | None


def build_run_request(
    job: Job[..., Any],
    parameters: Mapping[str, Any],
    context_name: str | None,
    overrides: Mapping[str, str],
    *,
    resume: bool,
) -> RunRequest:
    context = resolve_context(context_name, overrides)
    refuse_pasted_secrets(parameters, context.settings)
    arguments = trim_arguments(parameters)
    # A worker reads null as "not given", so a parameter that was emptied on purpose also drops its default.
    null_keys = [f"defaults.{name.lower()}" for name, value in arguments.items() if value is None]
    overrides = {key: "" for key in null_keys if key in context.settings.keys} | dict(overrides)
    try:
        arguments |= read_context_defaults(job.fn, context.settings, passed_names=parameters)
    except UsageError:
        if resume:  # otherwise the run fails on the bad default itself, with a journal entry and an alert
            raise
    else:
        require_parameters(job.fn, arguments)
    report_killed_runs()

    arguments["context"] = context.reference
    if overrides:
        arguments["context_params"] = overrides
    # The run reads a default that holds a secret from the context, so that it is never a stored parameter.
    secret_keys = list_secrets(context.settings)
    run_parameters = {
        name: value
        for name, value in arguments.items()
        if name in parameters or f"defaults.{name.lower()}" not in secret_keys
    }
    if not resume:
        return RunRequest(job, context, Launch(run_parameters, settings=context.settings), None)

    identity = build_origin(job, context.reference, arguments).identity
    resumed = find_unfinished_run(job, identity, context, overrides)
    if start_at := resumed.parameters.get("start_at"):  # skip the same steps again
        run_parameters.setdefault("start_at", start_at)
    launch = Launch(run_parameters, settings=context.settings)
    resumed.parameters = _serialize_for_resume(job, resumed, launch.parameters)
    get_client(sync_client=True).update_flow_run(resumed.id, parameters=resumed.parameters)
    assert resumed.expected_start_time
    due = resumed.expected_start_time.astimezone(context.settings.zone)
    print(f"Resuming {resumed.name} of {due:%Y-%m-%d %H:%M}.", flush=True)
    return RunRequest(job, context, launch, resumed)


def _serialize_for_resume(
    job: Job[..., Any], flow_run: FlowRun, parameters: Mapping[str, Any]
) -> dict[str, Any]:
    """A worker may retry a deployment's run, and would use a partly masked value such as /data/***/a.csv."""
    if not flow_run.deployment_id:
        return job.serialize_parameters(dict(parameters))
    serialized = Flow.serialize_parameters(job, dict(parameters))
    return serialized | dict.fromkeys(list_secret_parameters(serialized), REMOVED_SECRET)


def run_locally(request: RunRequest) -> int:
    """Return the job's code. Its errors are logged and shown in the summary, not raised."""
    launch = request.launch
    # After recording the crash, Prefect sends SIGTERM again to the handler that was set before its own.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        run_watchdog(launch.overrides),
        launch_root_job(request.job.name, launch),
        suppress(KeyboardInterrupt, SystemExit, TerminationSignal, Abort),
    ):
        run_flow_in_process(request.job, request.resumed, launch.parameters)
    if not launch.scope:  # it was stopped before it started
        return Code.CANCELLED
    with suppress(OSError, SystemExit):  # a closed pipe, for which Rich exits, must not replace the code
        print_summary(launch.scope)
    return launch.scope.code
