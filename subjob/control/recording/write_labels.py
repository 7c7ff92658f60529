"""When each run last wrote each table.

Every run lists its tables in labels on the Prefect server, so one query tells a resumed run what the others
have written since.
"""

import hashlib
import threading
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import NamedTuple
from uuid import UUID

import sqlalchemy as sa
from prefect.client.schemas import FlowRun
from prefect.client.schemas.filters import FlowRunFilterEndTime
from prefect.client.schemas.sorting import FlowRunSort

from subjob.control.flow_runs import iter_flow_runs
from subjob.control.recording.step_record import ANY_TABLE, TableId, TableWrite, get_database_id

_LABEL = "subjob.wrote."
_DELETED_ROWS = ":deleted"  # the suffix of the short id of a table that lost rows


class OtherWrite(NamedTuple):
    written_at: datetime
    run_name: str


class WriteLabels:
    """A table is published when it is locked, which survives a kill, and again with its last commit."""

    def __init__(self, attempt: int, add_labels: Callable[[dict[str, str]], None]) -> None:
        self._attempt, self._add_labels = attempt, add_labels
        self._locked: set[TableId] = set()
        self._published: set[str] = set()
        self._commit_times: dict[str, datetime] = {}
        self._lock = threading.Lock()

    def record_locks(self, url: sa.URL, names: Iterable[str], job_name: str) -> set[TableId]:
        """Return the tables that a connection for writing may write.

        Without `names`, these are all that the run has locked there. If it has locked none, `job_name` stands
        for the job's tables, because another run of it writes the same ones.
        """
        with self._lock:
            tables = (
                {TableId.from_name(url, name) for name in names}
                or {table for table in self._locked if table.database == get_database_id(url)}
                or {TableId.from_name(url, f"the tables of {job_name}")}
            )
            self._locked |= tables
            self._publish_new({short_id for table in tables for short_id in _list_ids(table)})
            return tables

    def record_commit(self, write: TableWrite) -> None:
        short_ids = _list_ids(write.table, has_deleted=write.mode in ("delete", "replace"))
        with self._lock:
            if not self._publish_new(short_ids):
                self._commit_times |= dict.fromkeys(short_ids, datetime.now(UTC))

    def publish_commit_times(self) -> None:
        """Another run may have read a table between its lock and its commit."""
        with self._lock:
            labels = {
                f"{_LABEL}{self._attempt}.{short_id}": f"{committed_at.isoformat()} {short_id}"
                for short_id, committed_at in self._commit_times.items()
            }
        if labels:
            self._add_labels(labels)

    def _publish_new(self, ids: Iterable[str]) -> bool:
        short_ids = sorted(set(ids))
        if self._published.issuperset(short_ids):
            return False
        self._published.update(short_ids)
        digest = hashlib.sha256(" ".join(short_ids).encode()).hexdigest()[:8]
        value = " ".join([datetime.now(UTC).isoformat(), *short_ids])
        self._add_labels({f"{_LABEL}{self._attempt}.{digest}": value})
        return True


class OtherRunWrites:
    """The last write to each table by any other run since `since`."""

    def __init__(self, run_id: UUID, since: datetime) -> None:
        self._writes: dict[str, OtherWrite] = {}
        for flow_run in _read_runs_since(since):
            for short_id, written_at in iter_table_writes(flow_run) if flow_run.id != run_id else ():
                write = OtherWrite(written_at, flow_run.name)
                self._writes[short_id] = max(write, self._writes.get(short_id, write))

    def find_writer(self, table: TableId, after: datetime, *, only_deletes: bool = False) -> str | None:
        write = self._writes.get(table.short_id + (_DELETED_ROWS if only_deletes else ""))
        return write.run_name if write and write.written_at > after else None


def iter_table_writes(flow_run: FlowRun) -> Iterator[tuple[str, datetime]]:
    """Yield the short id and the timestamp of each table write."""
    for label, value in (flow_run.labels or {}).items():
        if label.startswith(_LABEL):
            timestamp, *short_ids = str(value).split()
            yield from ((short_id, datetime.fromisoformat(timestamp)) for short_id in short_ids)


def _list_ids(table: TableId, *, has_deleted: bool = False) -> list[str]:
    short_ids = [table.short_id, TableId(table.database, ANY_TABLE).short_id]
    return [*short_ids, table.short_id + _DELETED_ROWS] if has_deleted else short_ids


def _read_runs_since(since: datetime) -> Iterator[FlowRun]:
    """Yield the runs that have not ended, and then those that ended after `since`."""
    for end_time in (FlowRunFilterEndTime(is_null_=True), FlowRunFilterEndTime(after_=since)):
        yield from iter_flow_runs(FlowRunSort.START_TIME_ASC, end_time=end_time)
