"""A run as a tree of jobs and steps, each with what it has reported."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self
from uuid import UUID

from subjob.control.context import Context
from subjob.control.outcomes import Notice
from subjob.control.recording.step_record import StepRecord, TableId
from subjob.errors import Code


@dataclass(frozen=True)
class SummarySection:
    """A part of a job's summary: a table, or preformatted text."""

    title: str
    body: list[dict[str, Any]] | str


@dataclass(eq=False)
class CallNode:
    """One attempt at a job or a step. A retry replaces it, so nothing is counted twice."""

    name: str
    id: UUID  # of Prefect's flow run or task run
    context: Context
    parent: Self | None = None
    is_job: bool = False
    key: str = ""  # the same for this call in every attempt at the run
    children: dict[UUID, Self] = field(default_factory=dict)
    used_keys: set[str] = field(default_factory=set)  # by children that haven't failed
    iterator_indexes: dict[int, tuple[int, Any]] = field(default_factory=dict)  # for its children's keys

    warnings: list[Notice] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    sections: list[SummarySection] = field(default_factory=list)
    record: StepRecord = field(default_factory=StepRecord)  # what it has read and done
    previous_record: StepRecord | None = None  # of the same call in an earlier attempt
    is_dry: bool = False  # a child job may have a dry run inside a real one
    has_retries: bool = False
    has_started: bool = False  # False while it is skipped or refused
    # These go into its record when it ends:
    argument_files: set[Path] = field(default_factory=set)  # those of its Rows arguments
    path_arguments: set[Path] = field(default_factory=set)  # which it may read or write
    variables_read: set[str] = field(default_factory=set)
    tables_locked: set[TableId] = field(default_factory=set)
    open_transactions: int = 0  # its record is stored once those that it wrote in have committed
    failure: Notice | None = None
    error: BaseException | None = None
    is_running: bool = False
    started_at: datetime = field(default_factory=lambda: datetime.now(UTC))

    @property
    def job(self) -> Self:
        return self if self.is_job or not self.parent else self.parent.job

    @property
    def retried_step(self) -> Self | None:
        """The nearest user step, itself or a caller, that is declared safe to run again."""
        nodes = (self, *self.iter_callers())
        return next((node for node in nodes if node.has_retries and node.record.kind == "user_step"), None)

    @property
    def root(self) -> Self:
        return self.parent.root if self.parent else self

    def iter_callers(self) -> Iterator[Self]:
        """Yield its ancestors, nearest first."""
        if self.parent:
            yield self.parent
            yield from self.parent.iter_callers()

    @property
    def elapsed_seconds(self) -> float:
        return (datetime.now(UTC) - self.started_at).total_seconds()

    @property
    def elapsed_milliseconds(self) -> int:
        return int(self.elapsed_seconds * 1000)

    def walk(self, *, into_jobs: bool = True) -> Iterator[Self]:
        yield self
        for child in list(self.children.values()):
            if into_jobs or not child.is_job:
                yield from child.walk(into_jobs=into_jobs)

    def get_job_counts(self) -> dict[str, int]:
        """Return this job's counts, without those of its child jobs."""
        totals: Counter[str] = Counter()
        for node in self.walk(into_jobs=False):
            totals.update(node.counts)
        return dict(totals)

    def get_tree_counts(self) -> dict[str, int]:
        """Return its counts and those of all its steps and child jobs, also of those that were skipped."""
        totals: Counter[str] = Counter()
        for node in self.walk():
            totals.update(node.record.tree_counts if node.record is node.previous_record else node.counts)
        return dict(totals)

    def collect_warnings(self) -> list[Notice]:
        """Include those of its descendants. A failure that was handled counts as a fallback."""
        warnings = list(self.warnings)
        for child in list(self.children.values()):
            warnings += child.collect_warnings()
            if (failure := child.failure) and child.error is not self.error:
                message = f"It failed with code {failure.code}, which was handled: {failure.message}"
                if self.failure and self.failure.where == failure.where:  # as in a map
                    message = f"Another call failed too, with code {failure.code}: {failure.message}"
                warnings.append(Notice(int(Code.FALLBACK), message, failure.where))
        return list(dict.fromkeys(warnings))

    def get_worst_notice(self) -> Notice | None:
        return self.failure or max(self.collect_warnings(), key=lambda warning: warning.code, default=None)

    @property
    def code(self) -> int:
        return worst.code if (worst := self.get_worst_notice()) else int(Code.SUCCESS)
