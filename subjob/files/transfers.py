"""Copying, moving and deleting files, within a disk or a file store and between any two."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from subjob.errors import InputError
from subjob.files.disk import CHUNK_BYTES, rename_file, write_atomically
from subjob.files.file_state import check_unchanged, compute_file_digest, wait_until_file_stable
from subjob.files.listing import list_matches, walk_directory
from subjob.paths import RemotePath
from subjob.stores.session import get_store_session, split_address


def copy_file(source: Path, target: Path, *, overwrite: bool = False, is_complete: bool = False) -> None:
    """Copy atomically. Unless `is_complete`, first wait until `source` has stopped growing."""
    state = wait_until_file_stable(source, 0 if is_complete else None)
    with (
        translate_os_errors(source, "read"),
        source.open("rb") as file,
        write_atomically(target, overwrite) as partial_path,
    ):
        if not isinstance(source, RemotePath):
            shutil.copymode(source, partial_path)  # first, so that a private file is never readable
            partial_path.chmod(partial_path.stat().st_mode | 0o600)
        with partial_path.open("wb") as copy:
            shutil.copyfileobj(file, copy, CHUNK_BYTES)
        check_unchanged(source, state)


def move_file(source: Path, target: Path, *, overwrite: bool = False, is_complete: bool = False) -> None:
    """Rename the file if possible. Otherwise delete it only when its copy is complete."""
    state = wait_until_file_stable(source, 0 if is_complete else None)
    with translate_os_errors(source, f"moved to {target}"):
        if not _try_rename(source, target, overwrite):
            copy_file(source, target, overwrite=overwrite, is_complete=True)
            check_unchanged(source, state)  # this also notices a target that is the source by another name
            source.unlink(missing_ok=True)


def _try_rename(source: Path, target: Path, overwrite: bool) -> bool:
    if isinstance(source, RemotePath) and isinstance(target, RemotePath):
        session, new_key = get_store_session(), split_address(str(target))[1]
        if not session.is_same_store(str(source), str(target)):
            return False
        session.call(str(source), lambda store, key: store.rename(key, new_key, overwrite))
        session.record_write(str(target))
        return True
    if isinstance(source, RemotePath) or isinstance(target, RemotePath) or source.is_symlink():
        return False
    target.parent.mkdir(parents=True, exist_ok=True)
    with suppress(OSError):  # as between two file systems. If the cause is another, the copy reports it
        rename_file(source, target, overwrite)
        return True
    return False


def delete_directory(directory: Path) -> None:
    with translate_os_errors(directory, "deleted"):
        for path in [] if directory.is_symlink() else list_matches(directory):
            path.unlink(missing_ok=True)
    prune_directory(directory)


def prune_directory(directory: Path) -> int:
    """Delete the directory, except for its regular files and their parents. Return how many links it had."""
    with translate_os_errors(directory, "deleted"):
        if directory.is_symlink():
            directory.unlink()
            return 1
        nonempty_directories: set[Path] = set()
        link_count = 0
        for path, is_directory in [*walk_directory(directory), (directory, True)]:
            if path in nonempty_directories or (not is_directory and path.is_file()):
                nonempty_directories.add(path.parent)
            elif is_directory:
                path.rmdir()
            else:
                path.unlink(missing_ok=True)
                link_count += 1
    return link_count


def have_same_content(first: Path, second: Path) -> bool:
    with translate_os_errors(first, f"compared with {second}"):
        is_same_size = second.is_file() and first.stat().st_size == second.stat().st_size
        return is_same_size and compute_file_digest(first) == compute_file_digest(second)


def is_same_file(first: Path, second: Path) -> bool:
    if isinstance(first, RemotePath) or isinstance(second, RemotePath):
        return str(first) == str(second)
    return second.exists() and first.exists() and first.samefile(second)


@contextmanager
def translate_os_errors(path: Path, action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{path} can't be {action}: {error.strerror or error}.",
            "Check the path and its permissions.",
            id="file.operation_failed",
            path=path,
        ) from None
