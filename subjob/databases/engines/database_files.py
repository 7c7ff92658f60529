"""Path resolution and table locks for file databases."""

import sqlite3
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import sqlalchemy as sa

from subjob.databases.driver_errors import build_url_error
from subjob.errors import InputError, ServiceError

_LOCK_ATTEMPTS = 5  # another run may be deleting its lock files concurrently


def resolve_database_path(url: sa.URL, name: str, writable: bool) -> Path:
    """Only a writable connection may create the file, and only in an existing directory."""
    if not url.database or url.database == ":memory:" or url.host:
        engine = url.get_backend_name()
        remedy = f"Write {engine}:///relative.db or {engine}:////absolute.db."
        raise build_url_error(name, "does not name a file", remedy)
    path = Path(url.database).expanduser().resolve()
    if not (required_path := path.parent if writable else path).exists():
        raise InputError(
            f"{name}: {required_path} does not exist.",
            "Check the connection's URL.",
            id="database.file_not_found",
            connection=name,
            path=required_path,
        )
    return path


class FileLocks:
    """Each locked table has an empty SQLite file, in a directory beside the database."""

    def __init__(self, database: Path) -> None:
        self._directory = database.with_name(f"{database.name}-locks")
        self._connections: dict[Path, sqlite3.Connection] = {}

    def try_lock(self, table: str) -> bool:
        path = self._directory / sha256(table.lower().encode()).hexdigest()[:16]
        for remaining_attempts in reversed(range(_LOCK_ATTEMPTS)):
            try:
                return path in self._connections or self._acquire(path)
            except (OSError, sqlite3.Error) as error:
                if not remaining_attempts:
                    raise ServiceError(
                        f"Can't acquire a table lock in {self._directory}: {error}.",
                        id="database.lock_file_failed",
                        path=self._directory,
                    ) from None
        return False

    def _acquire(self, path: Path) -> bool:
        self._directory.mkdir(exist_ok=True)
        lock = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
        try:
            initial_stat = path.stat()
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
            if path.stat().st_ino != initial_stat.st_ino:
                raise FileNotFoundError(path)
        except (OSError, sqlite3.Error) as error:
            lock.close()
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                return False
            raise
        self._connections[path] = lock
        return True

    def release(self) -> None:
        while self._connections:
            path, lock = self._connections.popitem()
            with suppress(OSError):  # the directory is removed with its last file
                path.unlink()
                self._directory.rmdir()
            lock.close()
