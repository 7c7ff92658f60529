"""Past runs in the terminal. Long texts go below the tables, so that those fit a narrow window."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from subjob.cli.history.queries import RunDetails, TrendPoint
from subjob.cli.printing import print_line
from subjob.configuration.display import format_cell, is_number
from subjob.control.history.runs import PastRun
from subjob.control.history.steps import PastStep
from subjob.control.history.table_uses import TableUse

_BAR_WIDTH = 12


def print_records(records: Sequence[Any]) -> None:
    """The records are all of one type."""
    match records[0]:
        case RunDetails():
            print_details(records)
        case TrendPoint():
            print_trend(records)
        case TableUse():
            print_uses(records)
        case _:
            print_runs(records)


def print_runs(runs: Sequence[PastRun]) -> None:
    has_several_contexts = len({run.context for run in runs}) > 1
    rows = [
        {"Run": run.name, "Context": run.context if has_several_contexts else None, **_build_run_cells(run)}
        for run in runs
    ]
    _print_rows(rows, [[_format_cause(run).partition("\n")[0]] if run.cause else [] for run in runs])
    print_line("\nsubjob runs RUN shows a run's steps, and the command that resumes it.")


def print_details(runs: Sequence[RunDetails]) -> None:
    [run] = runs
    code = "" if run.code is None else f" (code {run.code})"
    print_line(f"{run.name}: {_format_status(run)}{code}", "bold")
    day = f", business date {run.business_date}" if run.business_date else ""
    print_line(f"Context {run.context}{day}, started {run.started:%Y-%m-%d %H:%M:%S}, id {run.run_id}")
    for attempt, group in groupby(run.steps, key=lambda step: step.attempt):
        steps = list(group)
        print_line(f"\nAttempt {attempt}" if run.steps[-1].attempt > 1 else "", "bold")
        rows = [_build_step_cells(step, run) for step in steps]
        _print_rows(rows, [_list_step_notes(step) for step in steps])
    if run.cause:
        print_line(f"\n{_format_cause(run)}", "red")
    if run.error_id:
        print_line(f"Error id: {run.error_id}")
    if run.resume_command:
        print_line(f"To resume: {run.resume_command}")
    elif run.has_failed and not run.dry_run:
        print_line("To continue, give the same command again. If any step has passed, add --resume.")


def print_trend(points: Sequence[TrendPoint]) -> None:
    for (flow, context), group in groupby(points, key=lambda point: (point.flow, point.context)):
        runs = list(group)
        max_seconds = max(run.seconds or 0 for run in runs) or 1
        print_line(f"\n{flow} in {context}", "bold")
        rows = [{"Run": run.name, **_build_run_cells(run)} for run in runs]
        for row, run in zip(rows, runs, strict=True):
            row["Time"] = "#" * round(_BAR_WIDTH * (run.seconds or 0) / max_seconds)
        _print_rows(rows, [[f"Unusual: {'; '.join(run.unusual)}"] if run.unusual else [] for run in runs])


def print_uses(uses: Sequence[TableUse]) -> None:
    rows = [
        {
            "Job": use.flow,
            "Step": use.step,
            "Use": use.use,
            "Table": f"{use.connection}: {use.table}",
            "Times": use.times,
            "Last": f"{use.last_used:%Y-%m-%d %H:%M}",
        }
        for use in uses
    ]
    _print_rows(rows, [[]] * len(rows))


def _build_run_cells(run: PastRun) -> dict[str, Any]:
    return {
        "Started": f"{run.started:%Y-%m-%d %H:%M}",
        "Date": run.business_date,
        "Status": _format_status(run),
        "Code": run.code,
        **_build_metric_cells(run),
    }


def _build_metric_cells(record: PastRun | PastStep) -> dict[str, Any]:
    counts = {name.title(): record.counts.get(name) for name in ("input", "output", "rejected")}
    return {"Seconds": None if record.seconds is None else round(record.seconds, 1), **counts}


def _format_status(run: PastRun) -> str:
    return run.status + (", dry run" if run.dry_run else "") + (", resumed" if run.attempt > 1 else "")


def _format_cause(run: PastRun) -> str:
    return f"In {run.failed_step}: {run.cause}" if run.failed_step else run.cause or ""


def _build_step_cells(step: PastStep, run: PastRun) -> dict[str, Any]:
    if step.step is None:
        name = f"{step.job} (job)"
    else:
        name = step.step if step.job == run.flow else f"{step.job}/{step.step}"
    return {"Step": name, "Status": step.status, "Code": step.code, **_build_metric_cells(step)}


def _list_step_notes(step: PastStep) -> list[str]:
    reads, writes = (f"read {name}" for name in step.read), (f"wrote {name}" for name in step.wrote)
    return [*reads, *writes, *step.messages]


def _print_rows(rows: Sequence[Mapping[str, Any]], notes: Sequence[Sequence[str]]) -> None:
    """A table with notes under its rows. No cell is wrapped, so a name can be copied."""
    names = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    formats = []
    for name in names:
        width = max(len(name), *(len(format_cell(row[name])) for row in rows))
        formats.append(f"{'>' if any(is_number(row[name]) for row in rows) else '<'}{width}")
    print_line("  ".join(map(format, names, formats, strict=True)).rstrip(), "bold")
    for row, lines in zip(rows, notes, strict=True):
        cells = (format_cell(row[name]) for name in names)
        print_line("  ".join(map(format, cells, formats, strict=True)).rstrip())
        for line in "\n".join(lines).splitlines():
            print_line(f"    {line}")
