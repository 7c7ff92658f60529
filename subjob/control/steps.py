"""`@step`: a Prefect task that reports to its job."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Iterable
from functools import wraps
from typing import TYPE_CHECKING, Any, overload

from prefect import State, Task
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext, TaskRunContext
from prefect.futures import PrefectFuture
from prefect.task_runners import ThreadPoolTaskRunner

from subjob.control.execution.attempts import (
    complete_call,
    open_scope,
    run_attempt,
    skip_if_possible,
    track_rows,
)
from subjob.control.execution.calls import active_call, call_in_run_process, prepare_call
from subjob.control.outcomes import is_transient
from subjob.control.recording.results import MAX_RESULT_BYTES
from subjob.control.recording.step_record import StepKind
from subjob.control.scopes import active_scope
from subjob.control.signatures import resolve_signature, set_signature
from subjob.errors import UsageError
from subjob.prefect_internals import rename_running_task, restore_subclass, wrap_result

RETRY_DELAYS = [1, 3]
_UTILITY_MODULES = {f"subjob.tasks.{name}" for name in ("files", "guards", "mail", "sql")}


class Step[**P, R](Task[P, R]):
    """A task that tells its job about each submitted run, so that no failure goes unnoticed."""

    if not TYPE_CHECKING:  # type checkers keep Task's own overloads

        def __call__(self, *args, **kwargs):
            if forward := call_in_run_process.get():
                return forward(self, *args, **kwargs)
            with prepare_call(self.name):
                return super().__call__(*args, **kwargs)

        def submit(self, *args, **kwargs):
            _check_submission(self.name, "submit")
            _record_dependencies(args, kwargs)
            with prepare_call(self.name, [*args, *kwargs.values()], is_submitted=True):
                future = super().submit(*args, **kwargs)
            _track_future(future)
            return future

        def map(self, *args, **kwargs):
            _check_submission(self.name, "map")
            _record_dependencies(args, kwargs)
            dispatcher = None if self.fn.is_local else _get_cluster_dispatcher()
            with prepare_call(self.name, [*args, *kwargs.values()], dispatcher, is_submitted=True):
                futures = super().map(*args, **kwargs)
            for future in futures:
                _track_future(future)
            _track_result_calls(futures, futures)
            return futures

        def with_options(self, **options):
            return restore_subclass(super().with_options(**options), Step)


def _get_cluster_dispatcher() -> Callable[..., Any] | None:
    scope = active_scope.get()
    if not scope or not (address := scope.context.settings.dask_address) or active_call.get().is_from_cluster:
        return None
    from subjob.control.cluster.dispatcher import get_dispatcher  # Dask is an extra

    return get_dispatcher(scope, address)


def _check_submission(name: str, method: str) -> None:
    if call_in_run_process.get():
        raise UsageError(
            f"A step on the Dask cluster can't use {name}.{method}.",
            "Call that step directly, or keep this one off the cluster with @step(local=True).",
            id="cluster.nested_submit",
        )
    flow_context = FlowRunContext.get()
    if active_scope.get() and flow_context and not isinstance(flow_context.task_runner, ThreadPoolTaskRunner):
        raise UsageError(
            f"The step {name} can't run under a {type(flow_context.task_runner).__name__}: "
            "it would have no context, and its warnings and counts would be lost.",
            "Remove the job's task_runner. To run a step's map in other processes, set dask_address.",
            id="job.unsupported_task_runner",
            step=name,
        )


def _record_dependencies(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """A call that waits for futures may follow the earlier calls of its step, and replace their outputs."""
    has_futures = any(isinstance(argument, PrefectFuture) for argument in (*args, *kwargs.values()))
    if (scope := active_scope.get()) and (has_futures or kwargs.get("wait_for")):
        scope.concurrent_replacers = {}


def _track_future(future: Any) -> None:
    if (scope := active_scope.get()) and isinstance(future, PrefectFuture):
        scope.unread_futures[future.task_run_id] = future
        _track_result_calls(future, [future])


def _track_result_calls(holder: Any, futures: Iterable[Any]) -> None:
    """Once `holder.result()` is called, user code has to handle these futures' failures."""
    scope = active_scope.get()
    if not scope or not hasattr(holder, "result"):
        return

    def result(read_result: Callable[..., Any], timeout: float | None, raise_on_failure: bool) -> Any:
        scope.concurrent_replacers = {}
        try:
            value = read_result(timeout, raise_on_failure)
        except Exception as error:
            # A list raises its first failure while the other steps still run. Catching it handles them all.
            timed_out = timeout is not None and isinstance(error, TimeoutError)
            scope.handled_task_ids.update(
                future.task_run_id for future in futures if not timed_out or future.state.is_final()
            )
            raise
        for future in futures:
            scope.unread_futures.pop(future.task_run_id, None)
        return value

    wrap_result(holder, result)


@overload
def step[**P, R](function: Callable[P, R], /) -> Step[P, R]: ...
@overload
def step[**P, R](
    *, checkpoint: bool = False, retry: bool = False, local: bool = False, **options: Any
) -> Callable[[Callable[P, R]], Step[P, R]]: ...
def step[**P, R](
    function: Callable[P, R] | None = None,
    /,
    *,
    checkpoint: bool = False,
    retry: bool = False,
    local: bool = False,
    **options: Any,
) -> Any:
    """Make a function a step. Other options go to Prefect's task.

    Args:
        checkpoint: Keep its result, which must be small JSON, so that a resumed run skips it.
        retry: It can safely run again, so retry it twice after a transient error.
        local: Its `.map` stays in the run's process, even if the context has a dask_address.
    """

    def decorate(function: Callable[P, R]) -> Step[P, R]:
        refuse_async_or_generator(function)
        defaults: dict[str, Any] = {
            "name": function.__name__.strip("_").replace("_", "-"),
            "cache_policy": NO_CACHE,  # a step that writes must run each time it is called
        }
        defaults["task_run_name"] = options.get("name", defaults["name"])
        if retry:
            defaults |= {
                "retries": len(RETRY_DELAYS),
                "retry_delay_seconds": RETRY_DELAYS,
                "retry_condition_fn": _should_retry,
            }

        @wraps(function)
        def wrapper(*args: P.args, **kwargs: P.kwargs) -> Any:
            return _run_step(function, checkpoint, args, kwargs)  # separate, so that Dask can pickle this

        set_signature(wrapper, resolve_signature(wrapper))
        vars(wrapper)["is_local"] = local or function.__module__.startswith("subjob.")
        return Step(wrapper, **defaults | options)

    return decorate(function) if function else decorate


def refuse_async_or_generator(function: Callable[..., Any]) -> None:
    lazy_kinds = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    if any(is_kind(function) for is_kind in lazy_kinds):
        raise UsageError(
            f"{function.__name__} is async or a generator, so its work would be done after it has ended.",
            "Make it a plain function; it may call asyncio.run or return a list.",
            id="step.async_or_generator",
            step=function.__name__,
        )


def _should_retry(task: Any, task_run: Any, state: State[Any]) -> bool:
    return is_transient(state.data)


def _run_step(
    function: Callable[..., Any], checkpoint: bool, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    parent, task_context = active_scope.get(), TaskRunContext.get()
    if not parent or not task_context or call_in_run_process.get():  # outside a job it is a plain task
        return function(*args, **kwargs)
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    arguments, kind = signature.bind(*args, **kwargs).arguments, _get_kind(function)
    task = task_context.task
    scope = open_scope(parent, task.name, task_context.task_run.id, arguments, kind, is_checkpoint=checkpoint)
    scope.has_retries = bool(task.retries)
    is_skipped, result = skip_if_possible(scope, function)
    if is_skipped:
        rename_running_task(" (skipped)")
        return result
    with run_attempt(scope, arguments):
        with track_rows(scope, arguments):
            dispatcher = active_call.get().dispatcher
            result = dispatcher(function, *args, **kwargs) if dispatcher else function(*args, **kwargs)
        complete_call(scope, function, result)
        if scope.record.is_checkpoint and scope.record.result is None:
            raise UsageError(
                f"The checkpoint {scope.name} returned a {type(result).__name__}, which can't be saved.",
                f"Return at most {MAX_RESULT_BYTES // 1024} KB of JSON with no secret in it. "
                "For a date, a path or a dataclass, annotate the return type.",
                id="checkpoint.result_not_storable",
                step=scope.name,
            )
    return result


def _get_kind(function: Callable[..., Any]) -> StepKind:
    if function.__module__ in _UTILITY_MODULES:
        return "utility_step"
    return "flow_step" if function.__module__.startswith("subjob.tasks.") else "user_step"
