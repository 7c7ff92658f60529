"""Storing a run's step records on the Prefect server, and reading those of its earlier attempts."""

import threading
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from uuid import UUID

from pydantic import BaseModel

from subjob.control.flow_runs import add_record, read_records
from subjob.control.recording.step_record import StepRecord
from subjob.errors import UsageError

FORMAT_VERSION = 2
_PREFIX = "checkpoint-"


class _Batch(BaseModel):
    records: list[StepRecord]


class RecordStore:
    """Records that only a later record needs are buffered, and sent with it in one request."""

    def __init__(self, run_id: UUID, send_record: Callable[[str, str], None]) -> None:
        self._run_id, self._send_record = run_id, send_record
        self.latest: dict[str, StepRecord] = {}  # by key, from all attempts
        self._buffer: dict[str, StepRecord] = {}
        self._lock = threading.RLock()

    def load(self, format_version: int) -> None:
        if format_version > FORMAT_VERSION:
            raise UsageError(
                "This run was started by a newer Subjob.",
                "Upgrade Subjob here too.",
                id="resume.newer_format",
            )
        if format_version < FORMAT_VERSION:
            raise UsageError(
                "The run can't be resumed: an older Subjob started it, without recording all effects.",
                "Resume it with that version, or check what it has written and start a new run.",
                id="resume.older_format",
            )
        batches = read_records(self._run_id, _PREFIX).values()
        records = [record for batch in batches for record in _Batch.model_validate_json(batch).records]
        self.latest = {record.key: record for record in sorted(records, key=lambda record: record.revision)}

    def add_to_buffer(self, record: StepRecord) -> None:
        with self._lock:
            previous = self.latest.get(record.key)
            record.revision = previous.revision + 1 if previous else 0
            if record.status != "completed":
                record.updated_at = datetime.now(UTC)
            self.latest[record.key] = self._buffer[record.key] = record.take_snapshot()

    def save(self, record: StepRecord, callers: Iterable[StepRecord], *, is_exclusive: bool = False) -> bool:
        """Send the record, the buffered ones, and the new listings of its `callers`.

        With `is_exclusive`, the server must be up, and False means that another process has saved this call.
        """
        with self._lock:
            for caller in callers:
                stored = self.latest.get(caller.key)
                if caller.listings != (stored.listings if stored else {}):
                    self.add_to_buffer(caller)
            self.add_to_buffer(record)
            key = f"{_PREFIX}{record.key or 'root'}-{record.revision}"
            batch = _Batch(records=list(self._buffer.values()))
            text = batch.model_dump_json(exclude_defaults=True)
            if not is_exclusive:
                self._send_record(key, text)
            elif not add_record(self._run_id, key, text):
                return False
            self._buffer.clear()
            return True

    def discard_buffer(self) -> None:
        with self._lock:
            self._buffer.clear()
