"""The text of a run's alerts: what happened, what was changed, and what to do next."""

from textwrap import indent

from prefect.utilities.urls import url_for

from subjob.control.monitoring.summary import format_outcome
from subjob.control.recovery.origin import read_origin
from subjob.control.scopes import CallScope
from subjob.errors import Code
from subjob.server.selection import is_temporary_server

MAX_LIST_LINES = 20


def format_end_alert(job: CallScope) -> str:
    parts = [_format_heading(job, format_outcome(job))]
    if not job.run.has_started:
        assert job.failure
        parts += [job.failure.format_with_id(), "It did not start, so no data was changed.\n"]
        return "\n\n".join(parts)
    if job.failure:
        parts.append(f"Failed step: {job.failure.where}\n{indent(job.failure.format_with_id(), '  ')}")
    warnings = sorted(job.collect_warnings(), key=lambda warning: -warning.code)
    lines = [f"{warning.where} (code {warning.code}): {warning.message}" for warning in warnings]
    files = list(dict.fromkeys(map(str, job.run.files_written)))
    parts += [_format_list("Warnings:", lines), _format_changes(job), _format_list("Files written:", files)]
    if job.failure and (origin := read_origin(job.run.flow_run)):
        parts.append(f"To resume:\n  {origin.resume_command}")
    return "\n\n".join(filter(None, [*parts, _format_link(job)]))


def format_overdue_alert(job: CallScope, subject: str, reason: str) -> str:
    steps = [scope for scope in job.walk() if scope.is_running and scope is not job]
    lines = [f"{step.name}, for {format_duration(step.elapsed_seconds)}" for step in steps]
    parts = [
        _format_heading(job, subject),
        reason,
        _format_list("Running now:", lines),
        _format_list("Data changed so far:", job.run.changes),
        "It was not stopped. If it is stuck, end its process and resume it. This alert is sent once.",
    ]
    return "\n\n".join(filter(None, [*parts, _format_link(job)]))


def format_duration(seconds: float) -> str:
    for unit, size in (("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"


def _format_heading(job: CallScope, subject: str) -> str:
    return f"{subject}.\nContext {job.context.name}, started {job.context.started_at:%Y-%m-%d %H:%M %Z}."


def _format_changes(job: CallScope) -> str:
    was_interrupted = job.code == Code.CANCELLED
    if job.run.changes:
        text = _format_list("Data was changed:", job.run.changes)
    elif job.run.is_built_in_flow and not was_interrupted:
        text = "No data was changed."
    else:
        text = "No step reported a change of data."
    return f"{text}\nThe last step may have committed just before the end." if was_interrupted else text


def _format_link(job: CallScope) -> str:
    link = None if is_temporary_server() else url_for(job.run.flow_run)
    return f"The run: {link}\n" if link else f"The run: {job.id} (`subjob serve` shows it)\n"


def _format_list(title: str, lines: list[str]) -> str:
    if len(lines) > MAX_LIST_LINES:
        lines = [*lines[:MAX_LIST_LINES], f"and {len(lines) - MAX_LIST_LINES:,} more"]
    return "\n".join([title, *(indent(line, "  ") for line in lines)]) if lines else ""
