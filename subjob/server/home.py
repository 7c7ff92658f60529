"""Subjob's state directory, beside Prefect's database."""

import os
from pathlib import Path

from filelock import FileLock, Timeout
from prefect.settings import get_current_settings

SERVE_LOCK, SERVE_ADDRESS = "serve.lock", "serve.json"


def get_home_path(name: str = "") -> Path:
    directory = get_current_settings().home / "subjob"
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return directory / name


def write_private_file(path: Path, text: str) -> None:
    """Write atomically, with read access for this user only."""
    temporary_path = path.with_name(f"{path.name}.{os.getpid()}.partial")
    temporary_path.touch(mode=0o600)
    temporary_path.write_text(text)
    temporary_path.replace(path)


def is_lock_held(lock: Path) -> bool:
    """Unlike a process id, a lock is never reused, so it shows whether its process is alive."""
    try:
        with FileLock(lock, blocking=False):
            return False
    except Timeout:
        return True
