"""The file that a run keeps on its machine, so that a later run can finish its report.

It is removed when the run has been reported. It stays if the process is killed, or if the Prefect server
has missed something. Its lock shows whether the process is alive.
"""

import json
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from subjob.server.home import get_home_path

RETENTION_SECONDS = 30 * 24 * 3600  # how long an alert or an update is kept if it can't be delivered

EntryKind = Literal["run", "change", "update", "reported"]


class RunFile:
    """JSON Lines, named RUN_ID.ATTEMPT.running. Nothing is written unless it is open."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._lock: FileLock | None = None

    @property
    def is_expired(self) -> bool:
        return time.time() - get_home_path(self._name).stat().st_mtime > RETENTION_SECONDS

    def open(self, timeout: float = 0) -> bool:
        """Take the lock, which all attempts at a run share. False if another process has it."""
        lock = FileLock(get_home_path(f"{self._name.partition('.')[0]}.lock"), thread_local=False)
        try:
            lock.acquire(timeout)
        except Timeout:
            return False
        self._lock = lock
        return True

    def append(self, kind: EntryKind, value: Any) -> None:
        if self._lock:
            # A full disk must not fail a step.
            with suppress(OSError), get_home_path(self._name).open("a") as file:
                file.write(f"\n{json.dumps([kind, value])}")

    def read(self) -> dict[EntryKind, list[Any]]:
        entries: dict[EntryKind, list[Any]] = defaultdict(list)
        for line in get_home_path(self._name).read_text().splitlines():
            with suppress(ValueError):  # the process was killed as it wrote this line
                kind, value = json.loads(line)
                entries[kind].append(value)
        return entries

    def close(self, *, keep: bool) -> None:
        if lock := self._lock:
            self._lock = None
            if not keep:
                get_home_path(self._name).unlink(missing_ok=True)
            Path(lock.lock_file).unlink(missing_ok=True)
            lock.release()


def iter_abandoned_files() -> Iterator[RunFile]:
    """Yield the files whose process has died. Each is open, and the caller closes it."""
    for path in sorted(get_home_path().glob("*.running")):
        if (file := RunFile(path.name)).open():
            if path.exists():
                yield file
            else:  # its run has just ended
                file.close(keep=False)
