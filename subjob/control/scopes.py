"""The scope of the job or step that is running: its node in the run's tree, and the run itself."""

import sys
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import date
from typing import Any
from uuid import UUID

from prefect.futures import PrefectFuture

from subjob.control.recording.step_record import Effect, StepRecord
from subjob.control.run import Run
from subjob.control.tree import CallNode
from subjob.errors import SubjobError, UsageError


@dataclass
class CustomSqlState:
    """The connections on which user code writes, through `writer` or `connect(writable=True)`."""

    tables: dict[str, set[str]] = field(default_factory=dict)  # by connection
    effects: dict[str, list[Effect]] = field(default_factory=dict)
    has_committed: bool = False
    uncommitted: set[object] = field(default_factory=set)  # the connections with writes in a transaction
    is_suspended: bool = False  # while Subjob takes a connection on the step's behalf


@dataclass(eq=False, kw_only=True)
class CallScope(CallNode):
    run: Run
    # The steps that it submitted and whose result it has not read, and those whose failure it has seen.
    unread_futures: dict[UUID, PrefectFuture[Any]] = field(default_factory=dict)
    handled_task_ids: set[UUID] = field(default_factory=set)
    # The step that it is submitting repeatedly without waiting, and which call has replaced each output.
    concurrent_replacers: dict[str, dict[Any, str]] = field(default_factory=dict)
    reject_arguments: dict[str, Any] = field(default_factory=dict)  # such as max_rejects; see reject_limits
    business_date: date | None = None  # of a job, if it has one
    initial_exception: BaseException | None = field(default_factory=sys.exception)  # the error at its start
    includes_late_files: bool = False  # in `repeat_until`, after the first try
    refusal: SubjobError | None = None  # why a resumed run can neither skip nor run it
    # The connection and the name of each table that it has locked. They enter its record at its commit.
    pending_table_writes: set[tuple[str, str]] = field(default_factory=set)
    last_connection: str = ""  # the name whose URL it last asked for
    # Of a handler or a step with retries. They become effects only if it fails after a commit.
    unclaimed_updates: list[Effect] = field(default_factory=list)
    custom_sql: CustomSqlState = field(default_factory=CustomSqlState)
    exit_stack: ExitStack = field(default_factory=ExitStack)  # closed when it and its steps have ended


active_scope: ContextVar[CallScope | None] = ContextVar("active_scope", default=None)


def create_root_scope(run: Run, name: str) -> CallScope:
    record = StepRecord(name=name, attempt=run.attempt)
    return CallScope(
        name, run.flow_run.id, run.context, is_job=True, record=record, run=run, is_dry=run.is_dry
    )


def get_current_scope() -> CallScope:
    if scope := active_scope.get():
        return scope
    raise UsageError(
        "No job is running here.",
        "Call this from a function marked @job, or one of its steps.",
        id="job.not_running",
    )
