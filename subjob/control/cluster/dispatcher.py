"""The run's side of a call on the cluster: it sends the call, serves its requests and merges its report."""

import pickle
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing
from importlib.metadata import version
from pathlib import Path
from typing import Any
from uuid import uuid4
from weakref import WeakKeyDictionary

from distributed import Client, Queue
from prefect import get_run_logger
from prefect.context import TaskRunContext

from subjob.control import reporting
from subjob.control.cluster.connection import (
    MAX_POLL_SECONDS,
    WORKER_TIMEOUT_SECONDS,
    Cluster,
    iter_poll_intervals,
    translate_cluster_errors,
)
from subjob.control.cluster.messages import CallOutcome, RemoteCall, WorkerReport, WorkerRequest
from subjob.control.cluster.pickling import pickle_by_value
from subjob.control.cluster.requests import authorize_write, claim_api_write, commit_outputs
from subjob.control.cluster.shared_context import SharedContext, build_shared_context
from subjob.control.cluster.worker import execute_call
from subjob.control.execution.calls import update_active_call
from subjob.control.recording.arguments import encode_for_comparison
from subjob.control.recording.reads import record_table_dependency
from subjob.control.scopes import CallScope, get_current_scope
from subjob.errors import ServiceError
from subjob.rows.step import get_current_step

_dispatchers: WeakKeyDictionary[CallScope, Dispatcher] = WeakKeyDictionary()


def get_dispatcher(scope: CallScope, address: str) -> Dispatcher:
    """Each job or step that maps has one dispatcher, whose connection is closed when it ends."""
    if scope not in _dispatchers:
        _dispatchers[scope] = Dispatcher(Cluster(address))
        scope.exit_stack.callback(lambda: _dispatchers.pop(scope).cluster.close())
    return _dispatchers[scope]


class Dispatcher:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._context: SharedContext | None = None
        self._lock = threading.Lock()

    def __call__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Run `function` on a worker, as the body of the running step."""
        scope, step = get_current_scope(), get_current_step()
        client = step.exit_stack.enter_context(self.cluster.acquire_slot())  # until its outputs are committed
        scope.run.check_cancelled()
        code = pickle_by_value((function, args, kwargs), f"The step {scope.name} or an argument")
        call = self._build_call(scope, code)
        request_log = _RequestLog(scope.name, can_repeat=bool(_get_task_context().task.retries))
        with translate_cluster_errors(self.cluster.address), update_active_call(is_from_cluster=True):
            response = _execute_on_worker(client, scope, pickle.dumps(call), request_log)
        report: WorkerReport = pickle.loads(response)
        _merge_report(report, scope)
        # Raise a request's error itself and not its copy, so that the run knows which step failed.
        if report.failed_request is not None and (error := request_log.get_error(report.failed_request)):
            raise error
        if report.error:
            raise report.error
        return report.value

    def _build_call(self, scope: CallScope, code: bytes) -> RemoteCall:
        with self._lock:
            self._context = self._context or build_shared_context(scope.context)
        # The runs' parameters and states stay here.
        flow_run = scope.run.flow_run.model_copy(update={"parameters": {}, "state": None})
        task_run = _get_task_context().task_run.model_copy(update={"state": None})
        return RemoteCall(
            scope.name,
            code,
            self._context,
            flow_run,
            task_run,
            scope.is_dry,
            scope.reject_arguments,
            Path.cwd(),
            dict(scope.run.recorder.input_files.moved_paths),
            set(scope.run.recorder.input_files.late_paths),
        )


class _RequestLog:
    """The requests of one call. If it restarts on another worker, none of them is executed twice."""

    def __init__(self, step: str, *, can_repeat: bool) -> None:
        self._step, self._can_repeat = step, can_repeat
        self._handled: list[tuple[Any, CallOutcome]] = []

    def handle(self, request: WorkerRequest) -> CallOutcome:
        name = getattr(request.function, "name", None) or request.function.__name__
        is_commit = request.function is commit_outputs  # even a step with retries must not append twice
        call = None if is_commit else [name, encode_for_comparison([request.args, request.kwargs])]
        if request.index < len(self._handled):
            earlier_call, earlier = self._handled[request.index]
            if call and earlier_call == call and request.function not in (authorize_write, claim_api_write):
                return earlier
            has_committed = any(later_call is None for later_call, _ in self._handled[request.index :])
            if has_committed or not self._can_repeat:
                raise ServiceError(
                    f"A Dask worker was lost after {self._step} began to write, so a part may be committed.",
                    "It was not repeated. Write with rows.to_table and let it commit at the step's end, "
                    "which happens once. For other writes, set retry=True if they can safely run again.",
                    id="cluster.worker_lost",
                    step=self._step,
                )
            del self._handled[request.index :]
        try:
            with update_active_call(has_unwritten_rows=request.has_unwritten_rows):
                outcome = CallOutcome(request.function(*request.args, **request.kwargs))
        except Exception as error:
            outcome = CallOutcome(error=error)
        self._handled.append((call, outcome))
        return outcome

    def get_error(self, index: int) -> Exception | None:
        return self._handled[index][1].error


def _execute_on_worker(client: Client, scope: CallScope, call: bytes, request_log: _RequestLog) -> bytes:
    key = f"{scope.name}-{uuid4().hex}"
    with ExitStack() as stack:
        requests = stack.enter_context(closing(Queue(key, client)))
        task = client.submit(execute_call, version("subjob"), call, key=key)
        stack.callback(task.release)  # this cancels it, if it has not ended
        result: Future[bytes] = Future()
        threading.Thread(target=_fetch_result, args=[task, result], daemon=True).start()
        for reply_to, request in _iter_requests(client, scope, requests, result):
            outcome = request_log.handle(pickle.loads(request))
            reply = pickle_by_value(outcome, f"The result of a call in {scope.name}")
            with closing(Queue(reply_to, client)) as replies:
                replies.put(reply)
        return result.result()


def _fetch_result(task: Any, result: Future[bytes]) -> None:
    """In its own thread, because a call that is lost during the fetch starts again and sends requests."""
    try:
        result.set_result(task.result())
    except BaseException as error:
        result.set_exception(error)


def _iter_requests(client: Client, scope: CallScope, requests: Queue, result: Future[bytes]) -> Iterator[Any]:
    intervals = iter_poll_intervals()
    while not wait([result], timeout=(seconds := next(intervals))).done:
        scope.run.check_cancelled()
        if messages := requests.get(batch=True):
            yield from messages
            intervals = iter_poll_intervals()
        elif seconds == MAX_POLL_SECONDS:
            client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)


def _merge_report(report: WorkerReport, scope: CallScope) -> None:
    """Report its content as if the step had run in this process. The step's end writes the outputs."""
    for level, text in report.logs:
        get_run_logger().log(level, "%s", text)
    for warning in report.warnings:
        reporting.warn(warning.message, warning.code)
    for change in report.changes:
        reporting.note_change(change)
    for artifact in report.artifacts:
        scope.run.backlog.add_artifact(artifact.model_copy(update={"flow_run_id": scope.job.id}))
    for name in report.connections:
        scope.context.url(name)  # a checkpoint records where it leads
    reporting.count(**report.counts)
    scope.sections += report.sections
    scope.record.files_read |= report.record.files_read
    scope.record.files_written |= report.record.files_written
    scope.record.listings = report.record.listings | scope.record.listings
    scope.variables_read |= report.variables_read
    scope.run.files_written += report.files_written
    for entry in sorted(report.record.lineage):
        scope.run.journal.add_lineage(scope, entry)
        if entry.kind == "read_table":
            record_table_dependency(scope, entry.connection, entry.name)
    step = get_current_step()
    step.counts.update(report.row_counts)
    step.reject_counts.merge(report.reject_counts)
    step.reject_counts.output_spans += report.reject_counts.output_spans
    step.transaction.pending += report.outputs
    if report.rejects:
        step.rejects.add(report.rejects)


def _get_task_context() -> TaskRunContext:
    task_context = TaskRunContext.get()
    assert task_context
    return task_context
