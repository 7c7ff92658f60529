"""Ensuring that a file is complete: waiting while it grows, and detecting a change while it is read."""

import hashlib
import math
import time
from collections.abc import Hashable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from subjob.errors import InputError
from subjob.files.disk import translate_read_errors, written_file_states
from subjob.paths import RemotePath, as_path
from subjob.stores.base import build_changed_error
from subjob.stores.session import get_store_session

STABLE_SECONDS = 2.0  # a file that changed more recently than this may still be growing
_GROWING_FACTOR = 3  # once a file is seen to grow, it must stay unchanged this many times longer


class FileState(NamedTuple):
    modified_ns: int
    size: int


class FileVersion(NamedTuple):
    """A file's content, by its SHA-256. Without one, its time and size stand for the content."""

    state: FileState
    digest: str | None = None

    def matches(self, path: Path) -> bool:
        state = read_file_state(path)
        if self.digest is None or state is None or state.size != self.state.size:
            return state == self.state
        version = read_file_version(path)
        return version is not None and version.digest == self.digest


def read_file_version(path: Path) -> FileVersion | None:
    """Return None unless `path` is a regular file. An unchanged file is hashed only once."""
    if not path.is_file():
        return None
    with translate_read_errors(path):
        status = path.stat()
        identity = status if isinstance(path, RemotePath) else (status.st_ino, status.st_ctime_ns)
        state = FileState(status.st_mtime_ns, status.st_size)
        return FileVersion(state, _compute_cached_digest(path.absolute(), state, identity))


@lru_cache(maxsize=100_000)
def _compute_cached_digest(path: Path, state: FileState, identity: Hashable) -> str:
    return compute_file_digest(path)


def get_arrival_time(path: Path) -> float:
    """A move keeps a file's st_mtime, but a remote file has no other time."""
    with translate_read_errors(path):
        return path.stat().st_mtime if isinstance(path, RemotePath) else path.stat().st_ctime


def wait_until_file_stable(path: str | Path, seconds: float | None = None, timeout: float = 600) -> FileState:
    """Wait until the file has not changed for `seconds`. A file that this process wrote needs no wait."""
    path, deadline = as_path(path), time.monotonic() + timeout
    seconds = STABLE_SECONDS if seconds is None else seconds
    with translate_read_errors(path):
        status = path.stat()
    state = FileState(status.st_mtime_ns, status.st_size)
    pause = seconds - _get_unchanged_seconds(path, state)
    while pause > 0:
        time.sleep(pause)
        before, state = state, wait_until_file_stable(path, 0)
        pause = 0 if state == before else seconds * _GROWING_FACTOR
        if pause and time.monotonic() > deadline:
            raise InputError(
                f"{path} is still being written after {timeout:g} seconds.",
                "Retry when the file is complete.",
                id="file.still_growing",
                path=path,
            )
    return state


def _get_unchanged_seconds(path: Path, state: FileState) -> float:
    if isinstance(path, RemotePath):
        return get_store_session().get_unchanged_seconds(str(path))
    if written_file_states.get(path.resolve()) == state:
        return math.inf
    return max(0, time.time() - state.modified_ns / 1e9)


def read_file_state(path: Path) -> FileState | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return FileState(status.st_mtime_ns, status.st_size)


def compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_unchanged(path: Path, state: FileState) -> None:
    if read_file_state(path) not in (state, None):  # it may have been moved away after it was read
        raise build_changed_error(path)
