"""The old runs on the Prefect server, and which of them are still needed."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime
from uuid import UUID
from zoneinfo import ZoneInfo

from prefect import get_client
from prefect.client.schemas import FlowRun
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectNotFound

from subjob.control.alerting.overdue import MAX_RUNS_COMPARED, MAX_RUNS_READ
from subjob.control.flow_runs import delete_artifacts, iter_root_runs, iter_run_tree
from subjob.control.outcomes import return_code
from subjob.control.recording.write_labels import iter_table_writes
from subjob.control.recovery.origin import get_identity
from subjob.errors import Code
from subjob.server.home import get_home_path


def list_root_runs() -> list[FlowRun]:
    """Return the runs that have started and have no parent, newest first."""
    # Oldest first, so that a run which starts meanwhile doesn't shift the pages.
    return list(iter_root_runs(FlowRunSort.START_TIME_ASC))[::-1]


def find_unfinished_runs(runs: Sequence[FlowRun], zone: ZoneInfo) -> dict[str, str]:
    """Return the id of each run that must be kept with its journal, and the reason."""
    run_ids = (path.name.partition(".")[0] for path in get_home_path().glob("*.running"))
    reasons = dict.fromkeys(run_ids, "is not fully reported")
    completed_dates: dict[Hashable, set[date]] = defaultdict(set)
    resumable: dict[Hashable, str] = {}
    for run in runs:
        if not run.state or not run.state.is_final():
            reasons[str(run.id)] = "has not ended"
        elif get_identity(run) and run.expected_start_time:
            identity, day = (run.flow_id, get_identity(run)), run.expected_start_time.astimezone(zone).date()
            if run.state.is_completed():
                completed_dates[identity].add(day)
            elif day not in completed_dates[identity]:
                # A run that was refused a lock is resumed only if there is no other, so one of each stays.
                resumable.setdefault((identity, return_code(run.state) == Code.LOCKED), str(run.id))
    return reasons | dict.fromkeys(resumable.values(), "can be resumed")


def find_referenced_runs(runs: Sequence[FlowRun], unfinished: Collection[str]) -> dict[str, str]:
    """Return the id of each finished run that a later run will read, and the reason."""
    reasons = dict.fromkeys(_iter_recent_successes(runs), 'is used by the "still running" alert')
    unfinished_runs = (run for run in runs if str(run.id) in unfinished)
    resumable_tables = {table for run in unfinished_runs for table, _ in iter_table_writes(run)}
    last_writes: dict[str, tuple[datetime, str]] = {}
    for run in (run for run in runs if str(run.id) not in unfinished):
        for table, written_at in iter_table_writes(run):
            if table in resumable_tables and (table not in last_writes or written_at > last_writes[table][0]):
                last_writes[table] = written_at, str(run.id)
    return reasons | {run_id: "tells a resume that a table has changed" for _, run_id in last_writes.values()}


def delete_flow_run(run: FlowRun) -> None:
    """Also delete its child jobs and artifacts, which Prefect would leave behind."""
    client, run_tree = get_client(sync_client=True), list(iter_run_tree(run))
    delete_artifacts([member.id for member in run_tree])
    for member in run_tree:  # children first: one whose parent is gone would look like a top job
        with suppress(ObjectNotFound):
            client.delete_flow_run(member.id)


def _iter_recent_successes(runs: Sequence[FlowRun]) -> Iterator[str]:
    count_by_flow: Counter[UUID] = Counter()
    count_by_identity: Counter[tuple[UUID, str | None]] = Counter()
    for run in (run for run in runs if run.state and run.state.is_completed()):
        key = run.flow_id, get_identity(run)
        count_by_flow[run.flow_id] += 1
        count_by_identity[key] += 1
        if count_by_flow[run.flow_id] <= MAX_RUNS_READ and count_by_identity[key] <= MAX_RUNS_COMPARED:
            yield str(run.id)
