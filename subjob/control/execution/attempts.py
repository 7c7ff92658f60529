"""One attempt at a step or a job: what happens before and after the author's function."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any
from uuid import UUID

from prefect import get_run_logger
from prefect.exceptions import Pause

from subjob.control.execution.calls import active_call
from subjob.control.execution.step_host import StepHost
from subjob.control.monitoring.lineage import record_path_arguments, record_pending_writes
from subjob.control.outcomes import describe_error, mask_error
from subjob.control.parameters import can_change_on_resume, get_declared_parameters
from subjob.control.recording import reads
from subjob.control.recording.arguments import allocate_call_key
from subjob.control.recording.custom_sql import record_custom_sql, release_custom_sql
from subjob.control.recording.results import deserialize_result
from subjob.control.recording.step_record import StepKind, StepRecord
from subjob.control.recovery.job_code import is_built_in_flow
from subjob.control.recovery.replay import InDoubtError
from subjob.control.recovery.start_at import build_skipped_result, refuse_skipped_results
from subjob.control.scopes import CallScope, active_scope
from subjob.errors import Code, SubjobError
from subjob.rows.step import count_skipped_step, open_step_rows


def open_scope(
    parent: CallScope,
    name: str,
    run_id: UUID,
    arguments: Mapping[str, Any],
    kind: StepKind,
    *,
    is_checkpoint: bool,
) -> CallScope:
    call, is_job = active_call.get(), kind == "job"
    scope = CallScope(name, run_id, parent.context, parent, is_job, run=parent.run)
    scope.includes_late_files = call.includes_late_files
    scope.is_dry = parent.is_dry or (is_job and bool(arguments.get("dry_run")))
    key_arguments = {key: value for key, value in arguments.items() if not can_change_on_resume(key)}
    scope.key, scope.argument_files = allocate_call_key(parent, name, key_arguments)
    map_call = {f"{parent.key} {name}": scope.key} if call.is_submitted else {}
    scope.record = StepRecord(
        key=scope.key,
        name=name,
        kind=kind,
        callers=[caller.key for caller in scope.iter_callers()],
        map_calls=parent.record.map_calls | map_call,
        is_checkpoint=is_checkpoint and not call.is_handler and not call.is_poll,
        is_handler=call.is_handler,
    )
    scope.run.recorder.open_call(scope)
    parent.children[run_id] = scope
    return scope


def skip_if_possible(scope: CallScope, function: Callable[..., Any]) -> tuple[bool, Any]:
    """Return whether a checkpoint or --start-at skips this call, and its result if so."""
    run, call, previous = scope.run, active_call.get(), scope.previous_record
    if previous and previous.result is not None and _can_skip(scope, previous):
        reason, result = "it passed in an earlier attempt", deserialize_result(function, previous.result)
        scope.warnings += previous.warnings
        scope.counts.update(previous.counts)
        run.files_written += previous.files_written
        run.recorder.skip_call(scope, previous)
        count_skipped_step(scope.name, previous.reject_summary)
    elif start_at := call.start_at:
        reason, result = f"the run starts at {start_at}", build_skipped_result(function, scope.name, start_at)
        run.has_skipped_steps = True
        scope.record.files_not_loaded |= scope.argument_files
        run.recorder.replay.discard_descendants(scope.key)
    elif scope.is_dry and is_built_in_flow(function) and "dry_run" not in get_declared_parameters(function):
        # A user's job needs no such parameter, because its rows, files and mails follow the dry run.
        reason, result = "it has no dry run", None
    else:
        return False, None
    run.journal.add(scope, "skip", message=reason)
    get_run_logger().info("Skipped: %s.", reason)
    return True, result


def _can_skip(scope: CallScope, previous: StepRecord) -> bool:
    if scope.record.is_handler and not previous.is_handler:
        return False
    try:
        return scope.run.recorder.replay.can_skip(previous, scope.context.settings)
    except SubjobError as error:
        scope.refusal = error  # `run_attempt` raises it, so that it is journalled as this call's failure
        return False


@contextmanager
def run_attempt(scope: CallScope, arguments: Mapping[str, Any]) -> Iterator[None]:
    """Make the scope the active one, and journal its start, its failure and its end."""
    token = active_scope.set(scope)
    scope.is_running = True
    scope.run.journal.add_start(scope)
    try:
        scope.run.poll_cancellation()
        if scope.run.has_skipped_results:
            refuse_skipped_results(arguments)
        with reads.observe_reads(scope):
            if scope.parent:
                _start_call(scope, arguments)
            yield
    except Pause:  # Prefect suspends the run, and will resume it later
        scope.run.journal.add(scope, "pause")
        scope.run.recorder.fail_call(scope)
        raise
    except BaseException as error:
        masked_error = mask_error(error) if isinstance(error, Exception) else error
        _record_failure(scope, masked_error)
        if masked_error is not error:
            raise masked_error from None
        raise
    finally:
        scope.exit_stack.close()
        active_scope.reset(token)
        scope.is_running = False
        scope.run.journal.add_end(scope)
    get_run_logger().info("%s took %.1f s.", scope.name, scope.elapsed_seconds)


def _start_call(scope: CallScope, arguments: Mapping[str, Any]) -> None:
    if scope.refusal:
        raise scope.refusal
    # A job that catches a refusal must not continue, except with handlers or after a call that is in doubt.
    refusal = scope.run.recorder.replay.refusal
    if refusal and not scope.record.is_handler and not isinstance(refusal, InDoubtError):
        raise refusal
    scope.run.recorder.start_call(scope)
    reads.record_argument_files(scope, arguments)


@contextmanager
def track_rows(scope: CallScope, arguments: Mapping[str, Any]) -> Iterator[None]:
    """Call the function in this block. It ends after the submitted steps, so that their rejects count."""
    with open_step_rows(StepHost(scope, arguments)) as step:
        yield
        _wait_for_submitted_steps(scope)
    scope.record.reject_summary = step.reject_summary


def _wait_for_submitted_steps(scope: CallScope) -> None:
    for future in list(scope.unread_futures.values()):
        future.wait()
        # A step that is still pending depends on a step that failed, and that failure is the one to report.
        if future.task_run_id not in scope.handled_task_ids and not future.state.is_pending():
            future.result()  # nobody asked for its result, so nobody has handled its failure


def complete_call(scope: CallScope, function: Callable[..., Any], result: Any) -> None:
    refusal = scope.run.recorder.replay.refusal
    if refusal and scope.record.is_checkpoint and any(node.error is refusal for node in scope.walk()):
        raise refusal  # the call has caught it
    record_pending_writes(scope)
    if scope.parent:
        record_custom_sql(scope)
        scope.run.recorder.complete_call(scope, function, result)
        record_path_arguments(scope)


def _record_failure(scope: CallScope, error: BaseException) -> None:
    scope.error, scope.failure = error, describe_error(error, scope.name)
    if scope.parent:
        scope.parent.used_keys.discard(scope.key)
    if scope.failure.code == Code.CANCELLED:
        scope.run.cancel()
    for child in list(scope.children.values()):
        if child.error is not None and _is_same_failure(child.error, error):
            scope.failure, child.error = child.failure, error
            break
    else:
        scope.run.journal.add_error(scope, scope.failure)
        is_unexpected = isinstance(error, Exception) and not isinstance(error, SubjobError)
        exc_info = error if is_unexpected else None
        get_run_logger().error("%s", scope.failure.format_with_id(), exc_info=exc_info)
    for future in list(scope.unread_futures.values()):  # no step may keep working after the run has ended
        with suppress(CancelledError):  # it never started
            future.wait()
    release_custom_sql(scope)
    scope.run.recorder.fail_call(scope)


def _is_same_failure(inner: BaseException, outer: BaseException) -> bool:
    """Prefect raises its own TimeoutError in place of the interruption that the step saw."""
    return inner is outer or (isinstance(outer, TimeoutError) and outer.__context__ is inner)
