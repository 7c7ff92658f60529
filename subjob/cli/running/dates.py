"""`--dates FIRST..LAST`: one run for each business date, oldest first."""

from collections.abc import Callable, Mapping
from datetime import date, timedelta
from typing import Any

from subjob.cli.printing import print_line
from subjob.control import Context, Job
from subjob.control.monitoring.orphans import report_killed_runs
from subjob.control.parameters import (
    get_declared_parameters,
    parse_value,
    read_context_defaults,
    trim_arguments,
)
from subjob.control.recovery.origin import Backfill, active_backfill, build_origin, read_origin
from subjob.control.recovery.resume import iter_job_runs
from subjob.errors import FIRST_ERROR_CODE, Code, UsageError

MAX_DATES = 10_000
# Work that doesn't depend on the date is done for the first date only. This parameter switches it off.
_FIRST_DATE_ONLY = {"daily-load": "refresh_customers"}

Arguments = dict[str, Any]


def plan_dates(job: Job[..., Any], arguments: Mapping[str, Any], text: str) -> dict[date, Arguments]:
    parameters = get_declared_parameters(job.fn)
    if "business_date" not in parameters:
        cause = f"{job.name} has no parameter business_date."
        raise UsageError(cause, "Run it without --dates.", id="parameter.unknown", parameter="business_date")
    if "business_date" in arguments:
        cause = "--dates sets business_date, which is also given."
        raise UsageError(cause, "Leave out one of them.", id="parameter.conflict", parameter="--dates")
    switch_name = _FIRST_DATE_ONLY.get(job.name, "")
    later_arguments = {switch_name: False} if switch_name in parameters else {}
    return {
        day: {
            **arguments,
            **(later_arguments if index else {}),
            "business_date": parse_value(parameters["business_date"], str(day), "business_date"),
        }
        for index, day in enumerate(_parse_dates(text))
    }


def run_dates(
    job: Job[..., Any],
    plan: Mapping[date, Arguments],
    run_date: Callable[[Arguments, bool], int],
    resume_context: Context | None,
) -> int:
    """Stop at the first failure, and return the highest code. `run_date` is told whether to resume."""
    days, highest_code = list(plan), int(Code.SUCCESS)
    dates = f"{days[0]}..{days[-1]}"
    completed_count, is_unfinished = (
        _find_resume_position(job, plan, dates, resume_context) if resume_context else (0, False)
    )
    for index, day in enumerate(days[completed_count:], completed_count):
        print_line(f"\n{day}: date {index + 1:,} of {len(days):,}", "bold")
        changed = {name for name, value in plan[day].items() if value != plan[days[0]].get(name, ...)}
        with active_backfill.set(Backfill(dates, frozenset({"business_date", *changed}))):
            code = run_date(plan[day], is_unfinished and index == completed_count)
        if code >= FIRST_ERROR_CODE:
            print_line(
                f"Stopped at {day}, with {index:,} of {len(days):,} dates done. "
                "To continue, repeat the same command with --resume."
            )
            return code
        highest_code = max(highest_code, code)
    print_line(f"\nAll {len(days):,} dates are done.", "bold")
    return highest_code


def _parse_dates(text: str) -> list[date]:
    try:
        first, last = (date.fromisoformat(part.strip()) for part in text.split(".."))
    except ValueError:
        cause = f"{text} is not a range of dates."
        raise UsageError(cause, "Write it as 2027-01-01..2027-01-07.", id="dates.invalid_range") from None
    if first > last:
        raise UsageError(
            f"The range {text} ends before it starts.", f"Write {last}..{first}.", id="dates.reversed_range"
        )
    if (date_count := (last - first).days + 1) > MAX_DATES:
        remedy = f"Give at most {MAX_DATES:,} at a time."
        raise UsageError(f"{text} has {date_count:,} dates.", remedy, id="dates.too_many", count=date_count)
    return [first + timedelta(days) for days in range(date_count)]


def _find_resume_position(
    job: Job[..., Any], plan: Mapping[date, Arguments], dates: str, context: Context
) -> tuple[int, bool]:
    """How many dates the last such command finished, and whether it left a run of the next one unfinished.

    Only its own runs count: a date that succeeded before the command was given must still run again.
    """
    report_killed_runs()
    indexes = {}
    for index, parameters in enumerate(plan.values()):
        arguments = trim_arguments(parameters) | read_context_defaults(job.fn, context.settings, parameters)
        indexes[build_origin(job, context.reference, arguments).identity] = index
    succeeded = set()  # a date that failed may have been run again by itself
    for flow_run in iter_job_runs(job):
        if not (origin := read_origin(flow_run)) or origin.identity not in indexes:
            continue
        if flow_run.state and flow_run.state.is_completed():
            succeeded.add(origin.identity)
        if origin.dates == dates:
            is_done = origin.identity in succeeded
            return indexes[origin.identity] + is_done, not is_done
    cause = f"{job.name} has not been run for {dates} with this context and these parameters."
    raise UsageError(cause, "Run it without --resume.", id="resume.run_not_found")
