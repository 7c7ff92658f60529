"""Finding the run that `--resume` continues. It is then retried, as the same Prefect flow run."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext, suppress
from datetime import date
from itertools import islice
from typing import Any

from prefect import Flow
from prefect.client.schemas import FlowRun, StateType
from prefect.client.schemas.filters import FlowFilter, FlowFilterName
from prefect.client.schemas.sorting import FlowRunSort

from subjob.configuration.masking import MASK, mask_keys
from subjob.control.context import Context
from subjob.control.flow_runs import iter_root_runs
from subjob.control.outcomes import return_code
from subjob.control.parameters import parse_overrides
from subjob.control.recovery.origin import read_origin
from subjob.errors import Code, LockedError, UsageError

MAX_RUNS_SEARCHED = 2_000


def find_unfinished_run(
    job: Flow[..., Any], identity: str, context: Context, overrides: Mapping[str, str]
) -> FlowRun:
    """The last run with this context and these parameters that no later run of the same day has replaced.

    The overrides may change. But they may also be all that tells two runs apart, so among the runs of one
    day, one with the same overrides comes first.
    """
    runs = list(iter_job_runs(job))
    requested_overrides = _drop_log_level(mask_keys(overrides, context.settings))
    candidates = []
    with suppress(UsageError):
        matching_runs = (run for run in runs if _parse_run_overrides(run) == requested_overrides)
        candidates.append(_find_last_unfinished(job, matching_runs, identity, context))
    with suppress(UsageError, LockedError) if candidates else nullcontext():
        candidates.append(_find_last_unfinished(job, runs, identity, context))
    return max(candidates, key=lambda run: _get_scheduled_date(run, context))


def _get_scheduled_date(flow_run: FlowRun, context: Context) -> date:
    assert flow_run.expected_start_time
    return flow_run.expected_start_time.astimezone(context.settings.zone).date()


def _parse_run_overrides(flow_run: FlowRun) -> dict[str, str] | None:
    try:
        return _drop_log_level(parse_overrides(flow_run.parameters.get("context_params")))
    except UsageError:
        return None


def _drop_log_level(overrides: Mapping[str, str]) -> dict[str, str]:
    return {key.lower(): value for key, value in overrides.items() if key != "log_level"}


def _find_last_unfinished(
    job: Flow[..., Any], runs: Iterable[FlowRun], identity: str, context: Context
) -> FlowRun:
    completed_dates, locked_run, other_commands = set(), None, []
    for flow_run in runs:
        origin = read_origin(flow_run)
        if not origin or not flow_run.state or not flow_run.expected_start_time:
            continue
        day = _get_scheduled_date(flow_run, context)
        if origin.identity != identity:
            if not flow_run.state.is_completed():
                other_commands.append(origin.resume_command)
        elif flow_run.state.is_completed():
            completed_dates.add(day)
        elif day in completed_dates:
            continue
        elif flow_run.run_count == 1 and return_code(flow_run.state) == Code.LOCKED:
            locked_run = locked_run or flow_run  # the run that held the lock comes first
        elif flow_run.state.is_final():
            return flow_run
        elif flow_run.state_type is StateType.RUNNING:
            remedy = "Wait for it. If its machine is gone, cancel it in the Prefect UI, then resume."
            raise LockedError(
                f"The run {flow_run.name} of {job.name} is still running.", remedy, id="resume.still_running"
            )
    if locked_run and not completed_dates:
        return locked_run
    cause = f"No run of {job.name} with this context and these parameters is unfinished."
    raise UsageError(cause, _format_resume_remedy(other_commands), id="resume.run_not_found")


def _format_resume_remedy(commands: list[str]) -> str:
    if not commands:
        return "Run it without --resume."
    remedy = f"To resume the last unfinished one: {commands[0]}"
    return f"{remedy}\nReplace each {MASK} by the value that the run had." if MASK in remedy else remedy


def iter_job_runs(job: Flow[..., Any]) -> Iterator[FlowRun]:
    """Yield the job's runs that have started and have no parent, newest first."""
    flow_filter = FlowFilter(name=FlowFilterName(any_=[job.name]))
    return islice(iter_root_runs(FlowRunSort.START_TIME_DESC, flow_filter), MAX_RUNS_SEARCHED)
