"""What every file store can do."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple, Protocol

from subjob.errors import TransientError

TIMEOUT_SECONDS = 120.0  # to connect, and for each response


def build_changed_error(path: Path | str) -> TransientError:
    return TransientError(
        f"{path} changed while it was read.", "Retry when the file is complete.", id="file.changed", path=path
    )


@dataclass(frozen=True)
class StoreLogin:
    """A service's keys. For those that are not set, the standard SSH or AWS settings apply."""

    name: str = "NAME"
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    key_file: str | None = None
    host_key: str | None = None
    endpoint: str | None = None
    region: str | None = None
    timeout: float | None = None

    def format_key(self, setting: str) -> str:
        """Return the context key of `setting`, for a message."""
        return f"service.{self.name}.{setting}"


class FileEntry(NamedTuple):
    """A remote file or directory. The fields that `os.stat` has too keep its names."""

    st_size: int = 0
    st_mtime: int = 0
    is_directory: bool = False
    version: str = ""  # tells apart two contents of one size that were written in the same second
    is_link: bool = False  # to a directory

    @property
    def st_mtime_ns(self) -> int:
        return self.st_mtime * 10**9


class Store(Protocol):
    """One connection. A key is the part of an address after the host or the bucket, with no slash before it.

    A problem with one file is an `OSError`. A problem with the store is a `ServiceError`, or a
    `TransientError` if a new connection may solve it.
    """

    shows_partial_files: bool  # whether a file is visible while it is being uploaded

    def stat(self, key: str) -> FileEntry: ...

    def list_entries(self, key: str) -> dict[str, FileEntry]:
        """Return the directory's entries by name."""

    def download(self, key: str, file: IO[bytes]) -> None: ...

    def upload(self, path: Path, key: str, overwrite: bool) -> None:
        """Upload atomically. Missing directories are created."""

    def rename(self, key: str, new_key: str, overwrite: bool) -> None: ...

    def delete(self, key: str) -> None: ...

    def delete_empty_directory(self, key: str) -> None: ...

    def close(self) -> None: ...
