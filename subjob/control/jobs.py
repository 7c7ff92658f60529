"""`@job`: a Prefect flow with a context, a return code, a journal, alerts and checkpoints."""

import inspect
from collections.abc import Callable, Iterable
from functools import wraps
from typing import TYPE_CHECKING, Any, overload
from uuid import uuid4

import httpx
from prefect import Flow, State, get_client, get_run_logger
from prefect.context import FlowRunContext
from prefect.states import Completed

from subjob.control.execution.attempts import (
    complete_call,
    open_scope,
    run_attempt,
    skip_if_possible,
    track_rows,
)
from subjob.control.execution.calls import call_in_run_process, prepare_call
from subjob.control.execution.job_start import start_job, validate_job_arguments
from subjob.control.execution.launch import Launch, activate_launch, resolve_arguments
from subjob.control.form import build_form_signature
from subjob.control.monitoring.job_end import check_server, close_job
from subjob.control.monitoring.journal_tables import MAX_MESSAGE_LENGTH
from subjob.control.monitoring.lifecycle import launch_root_job, report_end
from subjob.control.monitoring.logs import filter_job_logs
from subjob.control.monitoring.orphans import write_run_description
from subjob.control.outcomes import build_final_state, describe_error
from subjob.control.parameters import add_control_parameters, call_with_declared_arguments, mask_parameters
from subjob.control.recording.results import deserialize_result
from subjob.control.recovery.job_code import is_built_in_flow
from subjob.control.recovery.origin import build_origin, get_record_format, store_origin
from subjob.control.recovery.start_at import refuse_skipped_results
from subjob.control.reporting import note_business_date, warn
from subjob.control.scopes import CallScope, active_scope
from subjob.control.steps import refuse_async_or_generator
from subjob.errors import SubjobError, UsageError
from subjob.prefect_internals import restore_subclass
from subjob.server.connection import install_circuit_breaker, translate_prefect_error
from subjob.streams.unchecked_rejects import report_unchecked_rejects

_HOOKS = ("on_completion", "on_failure", "on_crashed", "on_cancellation")


class Job[**P, R](Flow[P, R]):
    """A flow that keeps secrets out of its parameters, and finds a Prefect server when it is called."""

    if not TYPE_CHECKING:  # type checkers keep Flow's own overloads

        def __init__(self, *args, **options):
            super().__init__(*args, **options)
            self.__signature__ = build_form_signature(self.fn)

        def __call__(self, *args, return_state=False, wait_for=None, **kwargs):
            if forward := call_in_run_process.get():
                return forward(self, *args, return_state=return_state, wait_for=wait_for, **kwargs)
            bound = inspect.signature(self.fn).bind(*args, **kwargs)
            parent = active_scope.get()
            launch = Launch(bound.arguments, settings=parent.context.settings if parent else None)
            with (
                prepare_call(self.name) as call,
                activate_launch(launch) if parent else launch_root_job(self.name, launch),
            ):
                if call.start_at:  # skip it before Prefect validates arguments that are skipped results
                    scope = open_scope(parent, self.name, uuid4(), bound.arguments, "job", is_checkpoint=True)
                    _, result = skip_if_possible(scope, self.fn)
                    return Completed(data=result) if return_state else result
                if parent and parent.run.has_skipped_results:
                    refuse_skipped_results(bound.arguments)
                if parent:  # Prefect starts it with a client of its own, which could wait for minutes
                    get_client(sync_client=True).hello()
                bound.arguments.update(launch.parameters)
                options = {"return_state": return_state, "wait_for": wait_for}
                return super().__call__(*bound.args, **bound.kwargs, **options)

        def serialize_parameters(self, parameters):
            return mask_parameters(super().serialize_parameters(parameters))

        def with_options(self, **options):
            options |= _build_hooks(options, options.keys() & _HOOKS)
            copy = restore_subclass(super().with_options(**options), Job)
            copy.__signature__ = self.__signature__
            return copy


@overload
def job[**P, R](function: Callable[P, R], /) -> Job[P, R]: ...
@overload
def job[**P, R](**options: Any) -> Callable[[Callable[P, R]], Job[P, R]]: ...
def job[**P, R](function: Callable[P, R] | None = None, /, **options: Any) -> Any:
    """Make a function a job. The options go to Prefect's flow."""

    def decorate(function: Callable[P, R]) -> Job[P, R]:
        refuse_async_or_generator(function)
        defaults: dict[str, Any] = {
            "description": (inspect.getdoc(function) or "").partition("Args:")[0].strip() or None,
            "flow_run_name": _build_run_name,
            "result_serializer": "json",  # Prefect's default is pickle
            "persist_result": False,
        }
        return Job(_wrap_job(function), **defaults | options | _build_hooks(options, _HOOKS))

    return decorate(function) if function else decorate


def _build_run_name() -> str:
    """Prefect's own names, such as mini-leech, don't say which job it is.

    A run that someone started from a deployment keeps its name, because they may have typed it.
    """
    flow_context = FlowRunContext.get()
    assert flow_context and flow_context.flow and flow_context.flow_run
    run = flow_context.flow_run
    if run.deployment_id and not run.auto_scheduled:
        return run.name
    return f"{flow_context.flow.name}-{str(run.id)[-6:]}"


def _build_hooks(options: dict[str, Any], events: Iterable[str]) -> dict[str, Any]:
    return {event: [report_end, *(options.get(event) or [])] for event in events}


def _wrap_job[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> Any:
        flow_context = FlowRunContext.get()
        flow, flow_run = (flow_context.flow, flow_context.flow_run) if flow_context else (None, None)
        if not flow or flow.fn is not wrapper or not flow_run:
            message = f"{function.__name__} is a job: call it, not its .fn."
            raise UsageError(message, id="job.called_as_function")
        filter_job_logs(flow_run.id)
        arguments = inspect.signature(wrapper).bind(*args, **kwargs).arguments
        install_circuit_breaker(get_client(sync_client=True))
        try:
            arguments = resolve_arguments(flow, flow_run, arguments)
            with start_job(flow.name, flow_run, arguments) as scope:
                scope.run.backlog.intercept_final_state(flow_run)
                return _run_job(scope, flow, function, arguments)
        except (SubjobError, httpx.HTTPError) as error:  # it could not start, and the state hook reports that
            state = build_final_state(describe_error(error, flow.name), error)
            if translate_prefect_error(error):  # without its server, Prefect calls no hook
                report_end(flow, flow_run, state)
            return state

    add_control_parameters(wrapper)
    return wrapper


def _run_job(
    scope: CallScope, flow: Flow[..., Any], function: Callable[..., Any], arguments: dict[str, Any]
) -> State[Any]:
    if not scope.parent and (state := _restore_completed_run(scope, function)):
        return state
    is_skipped, result = skip_if_possible(scope, function)
    if is_skipped:
        return build_final_state(scope.get_worst_notice(), result).model_copy(update={"name": "Skipped"})
    scope.custom_sql.is_suspended = is_built_in_flow(function)  # it records its own writes
    try:
        with run_attempt(scope, arguments), report_unchecked_rejects(warn):
            if scope.refusal:
                raise scope.refusal
            arguments = validate_job_arguments(scope, function, arguments)
            if not scope.parent:
                origin = build_origin(flow, scope.context.reference, arguments)
                store_origin(scope.run.flow_run, origin)
                if len(origin.resume_command) <= MAX_MESSAGE_LENGTH:  # a truncated command would be wrong
                    scope.run.journal.add(scope, "resume", message=origin.resume_command)
                scope.run.prepare(scope, flow, arguments)
                write_run_description(scope)  # again, now with the command that resumes
            if day := arguments.get("business_date"):
                note_business_date(day)
            with track_rows(scope, arguments):
                result = call_with_declared_arguments(function, arguments)
                if isinstance(result, State):
                    result = result.result()
            complete_call(scope, function, result)
            if not scope.parent:
                scope.run.check_completion()
                scope.run.recorder.complete_run(scope, function, result)
                check_server(scope)
    except Exception as error:
        result = error
    finally:
        if not scope.parent:
            scope.run.write_labels.publish_commit_times()
        close_job(scope)
    return build_final_state(scope.get_worst_notice(), result, is_dry=scope.is_dry)


def _restore_completed_run(root: CallScope, function: Callable[..., Any]) -> State[Any] | None:
    """A retry of a run that has succeeded gives the same state, and keeps its summary and its journal."""
    try:
        record = root.run.recorder.find_completed_run(get_record_format(root.run.flow_run))
    except SubjobError as error:
        root.refusal = error
        return None
    if not record:
        return None
    get_run_logger().info(
        "This run has already succeeded, so nothing was done. To repeat it, start a new run."
    )
    root.warnings += record.warnings
    root.run.mark_reported()
    result = deserialize_result(function, record.result) if record.result else None
    return build_final_state(root.get_worst_notice(), result, is_dry=root.is_dry)
