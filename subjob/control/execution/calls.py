"""Decisions that are made when a step or a child job is called, because a submitted step starts later."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from subjob.control.recording.arguments import index_iterators
from subjob.control.recording.step_record import Resource, TableId
from subjob.control.recovery.start_at import normalize_step_name
from subjob.control.scopes import CallScope, active_scope
from subjob.rows.step import get_active_step
from subjob.writing.pending import PendingTable


@dataclass(frozen=True)
class CallOptions:
    start_at: str | None = None  # the later step that the run starts at
    is_handler: bool = False  # it handles a failure, in `except` or `finally`
    is_poll: bool = False  # it is a try of `repeat_until`
    includes_late_files: bool = False  # it is a later try, which waits for something to arrive
    is_submitted: bool = False  # it may run at the same time as others
    dispatcher: Callable[..., Any] | None = None  # takes the step's function and its arguments
    is_from_cluster: bool = False  # a worker waits for it, so it must not wait for a worker
    has_unwritten_rows: bool = False  # a caller's output is open, uncommitted, or has failed to commit
    uncommitted_outputs: Mapping[Resource, None] = field(default_factory=dict)  # of a failing caller
    replacers: tuple[dict[Resource, str], ...] = ()  # for each `.map` that it runs in: the replacing calls


active_call: ContextVar[CallOptions] = ContextVar("active_call", default=CallOptions())  # noqa: B039 (it is frozen)

# Set on a Dask worker. It takes a step or a job and its arguments, and calls it in the run's own process.
call_in_run_process: ContextVar[Callable[..., Any] | None] = ContextVar("call_in_run_process", default=None)


@contextmanager
def prepare_call(
    name: str,
    arguments: Iterable[Any] = (),
    dispatcher: Callable[..., Any] | None = None,
    *,
    is_submitted: bool = False,
) -> Iterator[CallOptions]:
    call = active_call.get()
    if caller := active_scope.get():
        is_handler = sys.exception() not in (None, caller.initial_exception)
        call = _commit_outputs(caller, call, is_handler=is_handler)
        if caller.run.start_at and normalize_step_name(caller.run.start_at) == normalize_step_name(name):
            caller.run.start_at = None
        if is_submitted:
            index_iterators(caller, arguments)
        replacers = caller.concurrent_replacers.get(name, {})
        caller.concurrent_replacers = {name: replacers} if is_submitted else {}
        call = replace(
            call,
            start_at=caller.run.start_at,
            is_handler=call.is_handler or is_handler,
            is_submitted=is_submitted,
            dispatcher=dispatcher,
            replacers=(*call.replacers, replacers) if is_submitted else call.replacers,
        )
    with active_call.set(call):
        yield call


def _commit_outputs(caller: CallScope, call: CallOptions, *, is_handler: bool) -> CallOptions:
    """Commit the caller's closed outputs, which the call may depend on. Return it with those that remain."""
    if not (step := get_active_step()):
        return call
    if not is_handler:  # a failing step must not commit a part of its outputs to report the failure
        step.commit()
    resources = (
        TableId.from_name(caller.context.url(output.connection), output.name)
        if isinstance(output, PendingTable)
        else output.path.resolve()
        for output in step.transaction.pending
    )
    return replace(
        call,
        has_unwritten_rows=call.has_unwritten_rows or step.has_unwritten_rows,
        uncommitted_outputs={**call.uncommitted_outputs, **dict.fromkeys(resources)},
    )


def mark_as_poll(*, is_first_try: bool) -> AbstractContextManager[object]:
    """The calls in this block are not checkpoints, so that a resumed run polls again."""
    return update_active_call(is_poll=True, includes_late_files=not is_first_try)


def update_active_call(**options: Any) -> AbstractContextManager[object]:
    return active_call.set(replace(active_call.get(), **options))
