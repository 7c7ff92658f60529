import json
import sys
from contextlib import ExitStack
from dataclasses import asdict
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from subjob.cli.options import ContextName, Flag, Overrides, open_context
from subjob.configuration.masking import mask
from subjob.errors import SubjobError, UsageError

if TYPE_CHECKING:
    from subjob.control import Context
    from subjob.control.history.events import JournalReader


def runs(
    run: str | None = None,
    /,
    *,
    flow: str | None = None,
    failed: Flag = False,
    trend: Flag = False,
    table: str | None = None,
    limit: int = 20,
    as_json: Annotated[Flag, Parameter(name="--json")] = False,
    context: ContextName = None,
    context_param: Overrides = None,
) -> None:
    """List the recent runs from the journal, or show one run's steps.

    Args:
        run: A run's name or id. A job's name stands for its latest run.
        flow: Only this job's runs, also those as a child job.
        failed: Only the runs that failed, or were cancelled or killed.
        trend: Show each job's durations and row counts over time, and mark the unusual runs.
        table: Say which jobs read or write this table.
        limit: How many runs to list; with --trend, of each job.
        as_json: Print a JSON list of objects.
    """
    if sum(map(bool, (run, trend, table, failed))) > 1 or (run and flow):
        cause = "These options can't be used together."
        raise UsageError(cause, "Give one of RUN, --failed, --trend and --table.", id="parameter.conflict")
    if limit < 1:
        raise UsageError(f"--limit must be >= 1, got {limit}.", id="parameter.invalid", parameter="--limit")
    run_context = open_context(context, context_param)

    from subjob.cli.history import printing, queries
    from subjob.control.history.runs import iter_past_runs
    from subjob.control.history.table_uses import find_table_uses

    with ExitStack() as stack:
        journal = _open_journal(run_context, stack)
        flow = flow and queries.resolve_job_name(journal, flow)
        records: list[Any]
        if run:
            records = [queries.read_run_details(journal, run)]
        elif table:
            records = [use for use in find_table_uses(journal, table) if flow in (None, use.flow)]
        elif trend:
            records = queries.read_trend(journal, flow, limit)
        else:
            matches = (past for past in iter_past_runs(journal, flow) if past.has_failed or not failed)
            records = sorted(islice(matches, limit), key=lambda past: past.started, reverse=True)
    if as_json:
        print(json.dumps(list(map(asdict, records)), indent=2, default=lambda value: value.isoformat()))
    elif records:
        printing.print_records(records)
    else:
        subject = f"job that used the table {table}" if table else "failed run" if failed else "run"
        subject += f" of {flow}" if flow else ""
        print(f"The journal of the context {run_context.name} has no {subject}.")


def _open_journal(context: Context, stack: ExitStack) -> JournalReader:
    """If the warehouse is down, the files are still worth reading: they hold the runs since then."""
    from subjob.control.history.events import open_journal

    directory = context.settings.output_dir
    file_journal = open_journal(directory, None)
    try:
        context.settings.check("connection.warehouse")
        if "warehouse" in context.settings.connection:
            return open_journal(directory, stack.enter_context(context.connect("warehouse")))
    except SubjobError as error:
        if not file_journal.list_files():
            raise
        print(mask(f"Warning: only the runs in the files of {directory} are shown. {error}"), file=sys.stderr)
    return file_journal
