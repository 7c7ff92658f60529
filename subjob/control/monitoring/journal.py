"""The journal. Events go to the warehouse as they happen, or to a JSON Lines file if that is not possible."""

import json
import socket
import threading
from contextlib import ExitStack, suppress
from datetime import datetime
from time import monotonic
from typing import Any, Literal, override
from uuid import UUID

from subjob.configuration.masking import mask
from subjob.control.context import Context
from subjob.control.monitoring.journal_tables import (
    EVENTS_TABLE,
    FORMAT_VERSION,
    LOGGED_COUNTS,
    LOGS_TABLE,
    MAX_MESSAGE_LENGTH,
    SCHEMAS,
)
from subjob.control.outcomes import Notice
from subjob.control.recording.step_record import DataKind, LineageEntry
from subjob.control.tree import CallNode
from subjob.databases import Database, connect
from subjob.errors import CancelError, Code, SubjobError, TransientError
from subjob.server.home import get_home_path

EventKind = (
    Literal["start", "end", "skip", "warning", "error", "count", "change", "overdue", "pause", "killed"]
    | Literal["business_date", "resume"]
    | DataKind
)
Row = dict[str, Any]

FLUSH_SECONDS = 30.0  # the longest that the end of a run waits for the warehouse
_MAX_COUNTS = 50
_BATCH_SECONDS = 0.1
_RETRY_SECONDS = 2


class Journal:
    def __init__(self, context: Context, root_id: UUID, *, use_warehouse: bool) -> None:
        self._context = context
        self._root_id = root_id
        self.url = context.settings.connection.get("warehouse") if use_warehouse else None
        self._abandoned_tables: set[str] = set() if self.url else set(SCHEMAS)
        self._writers: dict[str, _JournalWriter] = {}
        self._problems: list[str] = []
        self.lock = threading.RLock()
        self.has_written = False  # if the warehouse was down from the start, no write is retried

    def add(self, scope: CallNode, kind: EventKind, **details: int | str) -> None:
        job = scope.job
        self._add_row(
            EVENTS_TABLE,
            moment=datetime.now(self._context.settings.zone).replace(tzinfo=None),
            run_id=str(job.id),
            parent_id=str(job.parent.job.id) if job.parent else None,
            root_id=str(self._root_id),
            job_name=job.name,
            step_name=None if scope.is_job else scope.name,
            context_name=scope.context.name,
            kind=kind,
            **details,
            format_version=FORMAT_VERSION,
        )

    def add_start(self, scope: CallNode) -> None:
        """A job's start says where it runs, so that a reader can tell whether it is still alive."""
        if scope.is_job:
            attempt = {"attempt": scope.record.attempt, "dry_run": scope.is_dry}
            machine = {"host": socket.gethostname(), "home": str(get_home_path())}
            self.add(scope, "start", message=json.dumps(attempt | machine))
        else:
            self.add(scope, "start")

    def add_end(self, scope: CallNode) -> None:
        counts = scope.get_tree_counts()
        # The usual counts come first, in case a job has more names than a message can hold.
        names = sorted(counts, key=lambda name: name not in LOGGED_COUNTS)[:_MAX_COUNTS]
        message = {"message": json.dumps({name: counts[name] for name in names})} if names else {}
        self.add(scope, "end", code=scope.code, duration_ms=scope.elapsed_milliseconds, **message)

    def add_error(self, scope: CallNode, failure: Notice) -> None:
        self.add(scope, "error", code=failure.code, message=failure.format_with_id(MAX_MESSAGE_LENGTH))

    def add_lineage(self, scope: CallNode, entry: LineageEntry) -> None:
        if entry not in scope.record.lineage:
            scope.record.lineage.add(entry)
            prefix = f"{entry.connection}: " if entry.connection else ""
            self.add(scope, entry.kind, message=mask(prefix + entry.name))

    def add_log(self, job: CallNode) -> None:
        counts = job.get_job_counts()
        failed = "CANCELLED" if job.code == Code.CANCELLED else "FAILED"
        self._add_row(
            LOGS_TABLE,
            job_name=job.name,
            run_date=job.started_at.astimezone(self._context.settings.zone).replace(tzinfo=None),
            context_name=job.context.name,
            **{f"nb_lines_{name}": counts.get(name, 0) for name in LOGGED_COUNTS},
            duration_ms=job.elapsed_milliseconds,
            status=failed if job.failure else "WARNING" if job.code else "SUCCESS",
        )

    def wait(self, seconds: float) -> list[str]:
        """Wait up to `seconds` for the writers, and return the failures that were not returned before."""
        deadline, writers = monotonic() + seconds, list(self._writers.values())
        for writer in writers:
            writer.is_flushing.set()
        for writer in writers:
            writer.join(max(0, deadline - monotonic()))
        with self.lock:
            problems, self._problems = self._problems, []
        return list(dict.fromkeys(problems))

    def flush(self) -> list[str]:
        """Like `wait`, but afterwards every event is in the warehouse or in the file."""
        problems = self.wait(FLUSH_SECONDS)
        with self.lock:
            for writer in self._writers.values():
                writer.abandon(f"it was still locked or not answering after {FLUSH_SECONDS:g} seconds.")
            self._writers.clear()
        return problems + self.wait(0)

    def _add_row(self, table: str, **values: Any) -> None:
        row = {}
        for column in SCHEMAS[table]:
            if not column.key:
                value = values.get(column.name)
                row[column.name] = _sanitize_text(value)[: column.length] if isinstance(value, str) else value
        with self.lock:
            if table in self._abandoned_tables:
                self._write_to_file(table, [row])
            elif table not in self._writers or not self._writers[table].add(row):
                self._writers[table] = _JournalWriter(self, table, row)

    def fall_back_to_file(self, table: str, rows: list[Row], reason: str) -> None:
        self._abandoned_tables.add(table)
        self._problems.append(mask(f"The journal could not be written to {table}: {reason}"))
        self._write_to_file(table, rows)

    def _write_to_file(self, table: str, rows: list[Row]) -> None:
        if table != EVENTS_TABLE:  # a row of etl_logs only sums up the events
            return
        settings = self._context.settings
        path = settings.output_dir / f"{EVENTS_TABLE}_{datetime.now(settings.zone):%Y%m%d}.jsonl"
        lines = "".join(json.dumps(row, default=str, ensure_ascii=False) + "\n" for row in rows)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab", buffering=0) as file:  # one write, so that two runs' lines don't mix
                file.write(lines.encode())
        except OSError as error:
            self._problems.append(f"The journal could not be written to {path}: {error.strerror}.")


class _JournalWriter(threading.Thread):
    """A thread with its own connection, so that a locked table blocks no step and no other table."""

    def __init__(self, journal: Journal, table: str, first_row: Row) -> None:
        super().__init__(daemon=True)
        self.is_flushing = threading.Event()
        self._journal, self._table, self._lock = journal, table, journal.lock
        self._rows = [first_row]  # each stays here until it is committed
        self._is_closed = False
        self._can_retry = True
        self._database: Database | None = None
        self._stack = ExitStack()
        self.start()

    def add(self, row: Row) -> bool:
        """False if this writer has ended. The caller holds the lock."""
        if not self._is_closed:
            self._rows.append(row)
        return not self._is_closed

    def abandon(self, reason: str) -> None:
        with self._lock:
            rows, self._rows, self._is_closed = self._rows, [], True
            if rows:
                self._journal.fall_back_to_file(self._table, rows, reason)

    @override
    def run(self) -> None:
        while not self._is_closed:
            is_flushing = self.is_flushing.wait(_BATCH_SECONDS)
            if rows := list(self._rows):
                self._write(rows)
            with self._lock:
                self._is_closed |= is_flushing and not self._rows
        self._disconnect()

    def _write(self, rows: list[Row]) -> None:
        try:
            self._insert(rows)
        except Exception as error:  # whatever it is, it must not replace the run's own outcome
            self._disconnect()
            if isinstance(error, TransientError) and self._journal.has_written and self._can_retry:
                # The connection was dropped, or a step is writing to the same SQLite file.
                self._can_retry = not self.is_flushing.wait(_RETRY_SECONDS)
            else:
                self.abandon(str(error))
        else:
            with self._lock:
                del self._rows[: len(rows)]

    def _insert(self, rows: list[Row]) -> None:
        is_new = not self._database
        if not self._database:
            assert self._journal.url
            self._database = self._stack.enter_context(connect(self._journal.url, "warehouse", writable=True))
            self._database.allow_session_sharing()
        database, table, schema = self._database, self._table, SCHEMAS[self._table]
        if is_new and not database.has_table(table):
            try:
                database.create_table(table, schema, serial=schema.key[0])
            except SubjobError:
                if not database.has_table(table):  # otherwise another run has just created it
                    raise
        with database.transaction():
            database.execute(database.table(table, schema.reduce(*rows[0])).insert(), rows)
            if self._is_closed:
                raise CancelError(
                    "The rows went to the file while this waited.", id="journal.closed", table=table
                )
        self._journal.has_written = True

    def _disconnect(self) -> None:
        self._database = None
        with suppress(SubjobError):
            self._stack.close()


def _sanitize_text(text: str) -> str:
    """No engine accepts a lone surrogate, and PostgreSQL does not accept NUL."""
    return text.encode(errors="replace").decode().replace("\0", "?")
