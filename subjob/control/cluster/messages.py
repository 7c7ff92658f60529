"""What the run's process and a worker send each other."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from prefect.client.schemas import FlowRun, TaskRun
from prefect.client.schemas.actions import ArtifactCreate

from subjob.control.cluster.shared_context import SharedContext
from subjob.control.outcomes import Notice
from subjob.control.recording.step_record import StepRecord
from subjob.control.tree import SummarySection
from subjob.files import Rejected
from subjob.rows.reject_counts import RejectCounts
from subjob.writing.pending import PendingOutput


@dataclass(frozen=True)
class RemoteCall:
    name: str
    code: bytes  # the function and its arguments
    context: SharedContext
    flow_run: FlowRun
    task_run: TaskRun
    is_dry: bool
    reject_arguments: dict[str, Any]
    working_directory: Path
    moved_files: dict[Path, Path]  # by an earlier attempt of the run
    late_files: set[Path]


@dataclass(frozen=True)
class WorkerRequest:
    """An operation that only the run's process can perform, such as taking a lock or calling a step."""

    index: int  # counted from 0 again if the call starts again on another worker
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    has_unwritten_rows: bool


@dataclass
class CallOutcome:
    value: Any = None
    error: Exception | None = None


@dataclass
class WorkerReport(CallOutcome):
    """All that a call produced. It counts only once it has reached the run's process."""

    failed_request: int | None = None  # if the error came from a request and was not caught
    outputs: list[PendingOutput] = field(default_factory=list)
    rejects: list[tuple[str, Rejected]] = field(default_factory=list)
    reject_counts: RejectCounts = field(default_factory=RejectCounts)
    row_counts: Counter[str] = field(default_factory=Counter)  # those of `subjob.rows`
    counts: Counter[str] = field(default_factory=Counter)
    warnings: list[Notice] = field(default_factory=list)
    sections: list[SummarySection] = field(default_factory=list)
    artifacts: list[ArtifactCreate] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)
    connections: list[str] = field(default_factory=list)
    record: StepRecord = field(default_factory=StepRecord)  # its files, listings and lineage
    variables_read: set[str] = field(default_factory=set)
    files_written: list[Path] = field(default_factory=list)
    logs: list[tuple[int, str]] = field(default_factory=list)  # the level and the text
