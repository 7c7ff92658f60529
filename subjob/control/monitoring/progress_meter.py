"""The progress of a long step, in the terminal and in the UI. A quick step shows none."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from uuid import UUID

from prefect import get_run_logger
from prefect.artifacts import create_progress_artifact, update_progress_artifact

from subjob.control.monitoring.summary import escape_markdown
from subjob.server.connection import REQUEST_ERRORS

INTERVAL_SECONDS = 3.0


class _ProgressMeter:
    def __init__(self, label: str, total: int | None) -> None:
        self.label = label
        self.total = total
        self.done = 0
        self.ended = threading.Event()
        self._lock = threading.Lock()
        self._artifact: UUID | None = None

    def advance(self, amount: int) -> None:
        with self._lock:
            self.done += amount

    def show_until_ended(self) -> None:
        while not self.ended.wait(INTERVAL_SECONDS):
            line = f"{self.label}: {self.done:,}"
            if self.total:
                percent = min(99, self.done * 100 // self.total)  # a total may be an estimate
                line += f" of {self.total:,} ({percent}%)"
                self.publish(percent)
            if sys.stderr.isatty():  # someone is watching, whatever the log level
                print(line, file=sys.stderr)
            else:
                get_run_logger().info("%s", line)

    def publish(self, percent: int) -> None:
        with suppress(*REQUEST_ERRORS):  # a progress bar must not fail a step
            if self._artifact:
                update_progress_artifact(self._artifact, percent)
            elif percent < 100:
                artifact_id = create_progress_artifact(percent, description=escape_markdown(self.label))
                self._artifact = artifact_id if isinstance(artifact_id, UUID) else None


@contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yield a function that adds to the amount done. Any thread may call it."""
    meter = _ProgressMeter(label, total)
    display_thread = threading.Thread(target=copy_context().run, args=[meter.show_until_ended], daemon=True)
    display_thread.start()
    try:
        yield meter.advance
    finally:
        meter.ended.set()
        display_thread.join()
    meter.publish(100)
