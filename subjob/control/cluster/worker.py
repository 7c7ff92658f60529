"""A worker's side of a call on the cluster: it runs the step's function, and keeps all that it reports."""

import logging
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, override
from uuid import uuid4

import sqlalchemy as sa
from distributed import Queue, get_worker
from prefect.logging import get_logger

from subjob.configuration.levels import LEVELS
from subjob.configuration.masking import mask
from subjob.control import reporting
from subjob.control.cluster import requests
from subjob.control.cluster.connection import iter_poll_intervals
from subjob.control.cluster.messages import CallOutcome, RemoteCall, WorkerReport, WorkerRequest
from subjob.control.cluster.pickling import pickle_by_value
from subjob.control.cluster.shared_context import build_worker_settings
from subjob.control.context import Context, Writers
from subjob.control.execution.calls import call_in_run_process
from subjob.control.execution.step_host import StepHost
from subjob.control.monitoring.backlog import ServerUpdate, UpdateBacklog
from subjob.control.monitoring.journal import Journal
from subjob.control.outcomes import describe_error, mask_error
from subjob.control.recording.custom_sql import commit_before_sql
from subjob.control.recording.reads import observe_reads
from subjob.control.run import Run
from subjob.control.scopes import CallScope, active_scope
from subjob.databases import Database, connect
from subjob.errors import CancelError, SubjobError, UsageError
from subjob.files import Rejected
from subjob.paths import moved_files
from subjob.prefect_internals import build_task_context
from subjob.rows.step import get_active_step, get_current_step, open_step_rows
from subjob.services.file_stores import use_stores
from subjob.streams.unchecked_rejects import report_unchecked_rejects
from subjob.writing import OutputTransaction, RejectFile

_log_lines: ContextVar[list[tuple[int, str]] | None] = ContextVar("log_lines", default=None)


def execute_call(run_version: str, call: bytes) -> bytes:
    """The Dask task. It takes a pickled `RemoteCall`, and returns a pickled `WorkerReport`."""
    if run_version != version("subjob"):
        raise UsageError(
            f"The run has Subjob {run_version}, and a Dask worker has {version('subjob')}.",
            "Install the same version on both.",
            id="cluster.version_mismatch",
        )
    report, run_client = WorkerReport(), _RunClient()
    try:
        with closing(run_client):
            _run_call(pickle.loads(call), run_client, report)
    except Exception as error:
        report.error, report.failed_request = mask_error(error), run_client.errors.get(error)
    return _pickle_report(report)


def _run_call(call: RemoteCall, run_client: _RunClient, report: WorkerReport) -> None:
    with (
        _working_directory.acquire(call.working_directory),
        _open_worker_scope(call, run_client, report) as scope,
        use_stores(scope.context.settings),
        moved_files.set(call.moved_files),
        _capture_logs(call, scope, report),
        report_unchecked_rejects(reporting.warn),
        call_in_run_process.set(run_client.call_step),
    ):
        try:
            function, args, kwargs = pickle.loads(call.code)
        except ImportError as error:
            raise UsageError(
                f"A Dask worker can't load {call.name}: {error}.",
                "Install that package on the workers.",
                id="cluster.import_failed",
                step=call.name,
            ) from None
        host = _WorkerHost(scope, run_client, call.reject_arguments)
        with open_step_rows(host, finish=False) as step:
            report.row_counts, report.rejects = step.counts, host.rejects.rows
            report.reject_counts = step.reject_counts
            report.value = function(*args, **kwargs)
            report.outputs, step.transaction.pending = step.transaction.pending, []


def _pickle_report(report: WorkerReport) -> bytes:
    try:
        return pickle_by_value(report, "The step's result")
    except UsageError as error:
        report.value, report.outputs = None, []
        if report.error:  # keep the code and the text of an error that can't be pickled
            failure = describe_error(report.error, "")
            fields = getattr(report.error, "fields", {})
            report.error = SubjobError(failure.message, id=failure.error_id, **fields)
            report.error.code = failure.code
        else:
            report.error = error
        return pickle_by_value(report, "The step's report")


class _RunClient:
    """Sends requests to the run's process, and waits for each response."""

    def __init__(self) -> None:
        self.errors: dict[BaseException, int] = {}  # the index of the request that raised each
        self._worker = get_worker()
        self._key = self._worker.get_current_task()
        self._queues: list[Queue] = []
        self._request_count = 0
        self._lock = threading.Lock()

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with self._lock:
            index = self._request_count
            has_unwritten_rows = bool((step := get_active_step()) and step.has_unwritten_rows)
            request = WorkerRequest(index, function, args, kwargs, has_unwritten_rows)
            message = pickle_by_value(request, "An argument of a call in the step")
            self._queues = self._queues or [Queue(self._key), Queue(uuid4().hex)]
            self._request_count += 1
            request_queue, replies = self._queues
            request_queue.put([replies.name, message])
            outcome: CallOutcome = pickle.loads(self._wait_for_reply(replies))
        if outcome.error:
            self.errors[outcome.error] = index
            raise outcome.error
        return outcome.value

    def call_step(self, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        step = get_current_step()
        if sys.exception() is None:
            step.commit()
        elif step.transaction.pending:
            raise UsageError(
                f"On a Dask worker, an error handler can't call {callee.name} while outputs are uncommitted.",
                "Handle the error in the job, or keep the step off the cluster with @step(local=True).",
                id="output.uncommitted",
            )
        return self.call(callee, *args, **kwargs)

    def close(self) -> None:
        for queue in self._queues:
            queue.close()

    def _wait_for_reply(self, replies: Queue) -> bytes:
        intervals = iter_poll_intervals()
        while (task := self._worker.state.tasks.get(self._key)) and task.state != "cancelled":
            time.sleep(next(intervals))
            for reply in replies.get(batch=True):
                return bytes(reply)
        raise CancelError("The run has ended.", id="run.cancelled")


class _NullJournal(Journal):
    """The run's process journals the report when it arrives."""

    @override
    def add(self, *args: Any, **details: Any) -> None:
        pass


class _BufferedBacklog(UpdateBacklog):
    @override
    def _deliver(self, update: ServerUpdate) -> None:
        self.pending.append(update)


class _WorkerWriters(Writers):
    """For a step that writes by itself. The worker has its own connection, but the run holds the locks."""

    def __init__(self, run_client: _RunClient) -> None:
        super().__init__()
        self._run_client = run_client

    @override
    def open(self, name: str, url: sa.URL, tables: Iterable[str]) -> Database:
        with self.lock:
            if url not in self._databases:
                self._databases[url] = self._exit_stack.enter_context(connect(url, name, writable=True))
                vars(self._databases[url])["lock"] = partial(self._run_client.call, requests.lock_table, name)
            return self._databases[url]


@contextmanager
def _open_worker_scope(call: RemoteCall, run_client: _RunClient, report: WorkerReport) -> Iterator[CallScope]:
    shared, settings = call.context, build_worker_settings(call.context)
    context = Context(shared.name, settings, shared.started_at, shared.scheduled_at, file=shared.file)
    context.writers = _WorkerWriters(run_client)
    run = Run(call.flow_run, context, is_dry=call.is_dry)
    run.journal = _NullJournal(context, call.flow_run.id, use_warehouse=False)
    run.backlog = _BufferedBacklog(call.flow_run.id, run.file)
    context.before_sql = commit_before_sql
    context.on_connect = lambda name, url: report.connections.append(name)
    names = {url: name for name, url in context.settings.connection.items()}
    context.on_write = lambda url, tables: run_client.call(requests.authorize_write, names[url], list(tables))
    scope = CallScope(call.name, call.task_run.id, context, run=run, is_dry=call.is_dry)
    run.recorder.input_files.restore(call.moved_files, call.late_files)
    try:
        with active_scope.set(scope), observe_reads(scope):
            yield scope
    finally:
        context.writers.close()
        report.counts, report.warnings, report.sections = scope.counts, scope.warnings, scope.sections
        report.record, report.variables_read = scope.record, scope.variables_read
        report.files_written, report.changes = run.files_written, run.changes
        report.artifacts = [update.artifact for update in run.backlog.pending if update.artifact]


class _BufferedRejects(RejectFile):
    """Rows for a file that the run's process writes."""

    def __init__(self, save: Callable[[list[tuple[str, Rejected]]], Path | None] | None = None) -> None:
        super().__init__()
        self.rows: list[tuple[str, Rejected]] = []
        self._save = save

    @override
    def add(self, rows: Iterable[tuple[str, Rejected]]) -> None:
        super().add(rows := list(rows))
        self.rows += rows

    @override
    def write(self) -> None:
        if self.rows and self._save:
            self.path = self._save(self.rows)


class _WorkerTransaction(OutputTransaction):
    """The run's process commits the outputs, as it does those that the report brings at the step's end."""

    def __init__(self, run_client: _RunClient, scope: CallScope, rejects: _BufferedRejects) -> None:
        super().__init__()
        self._run_client, self._scope, self._rejects = run_client, scope, rejects

    @override
    def _write_pending(self) -> None:
        if self.pending:
            rejected_rows = self._rejects.rows.copy()
            self._rejects.rows.clear()
            self._run_client.call(requests.commit_outputs, self.pending, rejected_rows, self._scope.record)


class _WorkerHost(StepHost):
    def __init__(self, scope: CallScope, run_client: _RunClient, arguments: dict[str, Any]) -> None:
        super().__init__(scope, arguments)
        self.rejects = _BufferedRejects()
        self._run_client = run_client

    @override
    def count(self, **rows: int) -> None:
        """The report has these counts separately, because the reject limit needs them."""

    @override
    def is_same_database(self, connection: str, other: str) -> bool:
        return connection == other or self._run_client.call(requests.is_same_database, connection, other)

    @override
    def lock(self, connection: str, table: str) -> None:
        if not self.is_dry_run:
            self._run_client.call(requests.lock_table, connection, table)

    @override
    def open_transaction(self, rejects: RejectFile) -> OutputTransaction:
        return _WorkerTransaction(self._run_client, self._scope, self.rejects)

    @override
    def claim_api_write(self, service: str, *, is_idempotent: bool) -> None:
        self._run_client.call(requests.claim_api_write, service, is_idempotent)

    @override
    def release_api_write(self, service: str) -> None:
        self._run_client.call(requests.release_api_write, service)

    @override
    def create_reject_file(self, name: str, prefix: str = "rejected") -> RejectFile:
        if prefix == "rejected":
            return self.rejects
        return _BufferedRejects(lambda rows: self._run_client.call(requests.save_rows, name, prefix, rows))


@contextmanager
def _capture_logs(call: RemoteCall, scope: CallScope, report: WorkerReport) -> Iterator[None]:
    """Make `get_run_logger` work. Its lines go into the report, and not from here to the Prefect server."""
    logger = get_logger("task_runs")
    logger.setLevel(min(logger.getEffectiveLevel(), LEVELS[scope.context.settings.log_level]))
    logger.addFilter(_capture_record)
    with _log_lines.set(report.logs), build_task_context(call.name, call.task_run):
        yield


def _capture_record(record: logging.LogRecord) -> bool:
    lines = _log_lines.get()
    if lines is not None and record.pathname != reporting.__file__:  # the run's process logs the warnings
        lines.append((record.levelno, mask(logging.Formatter().format(record))))
    return lines is None


class _WorkingDirectory:
    """Relative paths must mean what they mean in the run. A process has only one working directory for
    all its threads, so calls from runs in different directories are serialized."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._call_count = 0
        self._original = self._current = Path()

    @contextmanager
    def acquire(self, directory: Path) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._call_count or self._current == directory)
            if not self._call_count:
                self._original, self._current = Path.cwd(), directory
                with suppress(OSError):  # a worker that only reads databases needs no shared directory
                    os.chdir(directory)
            self._call_count += 1
        try:
            yield
        finally:
            with self._changed:
                self._call_count -= 1
                if not self._call_count:
                    os.chdir(self._original)
                    self._changed.notify_all()


_working_directory = _WorkingDirectory()
