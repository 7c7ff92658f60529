"""Paths that may be remote: sftp://HOST/PATH and s3://BUCKET/PATH.

`as_path` distinguishes them from local paths. Code that only reads a path needs nothing else.
"""

import io
import re
from collections.abc import Iterator, Mapping
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path, PurePath
from typing import Any, NoReturn, Self, override

from subjob.errors import InputError, UsageError
from subjob.paths.passwords import refuse_passwords
from subjob.stores.base import FileEntry
from subjob.stores.session import get_store_session

_SCHEME = re.compile(r"\A(sftp|s3):[/\\]+", re.IGNORECASE)  # `Path` turns the two slashes into one
# It also matches after a directory, as in an address that was made absolute. One letter is a Windows drive.
_ANY_SCHEME = re.compile(r"(?:\A|[/\\])([a-z][a-z0-9+.-]+):[/\\]", re.IGNORECASE)

# In a resumed run, where the files are that its earlier attempts moved away. The keys are absolute.
moved_files: ContextVar[Mapping[Path, Path]] = ContextVar("moved_files", default={})  # noqa: B039 (read only)


def as_path(path: str | PurePath) -> Path:
    """Return a local or a remote path. An address with an unsupported scheme raises `UsageError`."""
    if isinstance(path, RemotePath):
        return path
    if not _SCHEME.match(text := str(path).lstrip()):
        if scheme := _ANY_SCHEME.search(text):  # the address is not quoted: it may hold a password
            raise UsageError(
                f"A path has the scheme {scheme[1]}://, which is not supported there.",
                "Use a local path, sftp://HOST/PATH or s3://BUCKET/PATH.",
                id="path.unsupported_scheme",
            )
        return Path(path)
    refuse_passwords({"A file's address": text})
    return RemotePath(text)


def resolve_moved_path(path: Path) -> Path:
    """Return `path`, or its new path if an earlier attempt of this run has archived or moved the file."""
    return moved_files.get().get(path.absolute(), path)


class RemotePath(Path):
    """A remote file or directory. It can be examined, read and deleted like a local one.

    `write_atomically` writes it. Anything else that needs a file on this machine fails with a clear message.
    """

    @override
    def __str__(self) -> str:
        return _SCHEME.sub(lambda scheme: f"{scheme[1].lower()}://", super().__str__().replace("\\", "/"))

    @override
    def __fspath__(self) -> NoReturn:
        raise UsageError(
            f"{self} is a remote file, and this code needs a local one.",
            "Read it with rows.from_file or its own `open` method, or fetch it with copy_files. "
            "To write it, use rows.to_file or subjob.files.write_atomically.",
            id="path.not_local",
            path=str(self),
        )

    @override
    def absolute(self) -> Self:
        return self

    @override
    def expanduser(self) -> Self:
        return self

    @override
    def resolve(self, strict: bool = False) -> Self:
        return self

    @override
    def stat(self, **_: Any) -> FileEntry:  # type: ignore[override]
        return get_store_session().stat(str(self))

    @override
    def exists(self, **_: Any) -> bool:
        return self._find_entry() is not None

    @override
    def is_file(self, **_: Any) -> bool:
        return (entry := self._find_entry()) is not None and not entry.is_directory

    @override
    def is_dir(self, **_: Any) -> bool:
        return (entry := self._find_entry()) is not None and entry.is_directory

    @override
    def is_symlink(self) -> bool:
        return False

    def list_entries(self) -> dict[str, FileEntry]:
        return get_store_session().list_entries(str(self))

    @override
    def iterdir(self) -> Iterator[Self]:  # type: ignore[override]
        return (self / name for name in self.list_entries())

    @override
    def open(  # type: ignore[override]
        self,
        mode: str = "r",
        buffering: int = -1,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
    ) -> io.BufferedReader | io.TextIOWrapper:
        if mode.strip("rbt"):
            self.__fspath__()
        file = get_store_session().open(str(self))
        return file if "b" in mode else io.TextIOWrapper(file, encoding, errors, newline)

    @override
    def mkdir(self, *_: Any, **__: Any) -> None:
        """A remote directory is created when a file is written to it."""

    @override
    def rmdir(self) -> None:
        get_store_session().call(str(self), lambda store, key: store.delete_empty_directory(key))

    @override
    def unlink(self, missing_ok: bool = False) -> None:
        with suppress(FileNotFoundError) if missing_ok else nullcontext():
            get_store_session().call(str(self), lambda store, key: store.delete(key))

    def _find_entry(self) -> FileEntry | None:
        try:
            return self.stat()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise InputError(
                f"{self} can't be read: {error.strerror or error}.",
                "Check the path.",
                id="file.unreadable",
                path=str(self),
            ) from None
