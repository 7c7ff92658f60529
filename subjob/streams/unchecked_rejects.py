"""Detecting code that uses a file's valid rows but never reads its rejected rows."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

REMEDY = "Read `batch.rejected` for every batch. Report those rows, or correct the file."


class RejectTracker:
    """Records the batches whose data was accessed, and those whose rejected rows were."""

    def __init__(self) -> None:
        self._used: dict[Hashable, str] = {}  # a description of each batch's rejected rows
        self._checked: set[Hashable] = set()

    def mark_used(self, batch: Hashable, description: str) -> None:
        self._used[batch] = description

    def mark_checked(self, batch: Hashable) -> None:
        self._checked.add(batch)

    def find_unchecked(self) -> dict[Hashable, str]:
        return {key: text for key, text in self._used.copy().items() if key not in self._checked}


_job_tracker: ContextVar[RejectTracker | None] = ContextVar("reject_tracker", default=None)


def get_reject_tracker() -> RejectTracker:
    return _job_tracker.get() or RejectTracker()


@contextmanager
def report_unchecked_rejects(report: Callable[[str], None]) -> Iterator[None]:
    """For a job that keeps batches for later, or stops reading early, so that the reader can't tell."""
    token = _job_tracker.set(tracker := RejectTracker())
    try:
        yield
    finally:
        _job_tracker.reset(token)
    if description := next(iter(tracker.find_unchecked().values()), None):
        report(f"{description} {REMEDY}")
