"""Opening, decompressing and decoding files, and writing them atomically."""

import codecs
import errno
import gzip
import os
import secrets
import shutil
import stat
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import IO, NamedTuple, cast

import webencodings
from filelock import FileLock

from subjob.errors import InputError, UsageError
from subjob.files.limits import MEBIBYTE
from subjob.files.options import FileOptions
from subjob.files.zip_members import find_data_member, is_zip, open_archive, open_member
from subjob.paths import RemotePath, as_path
from subjob.stores.session import get_store_session

type _Chunk = bytes | memoryview | str

CHUNK_BYTES = 2 * MEBIBYTE
SCHEMA_SUFFIX = ".schema.yaml"

written_file_states: dict[Path, tuple[int, int]] = {}  # the mtime and size of each file of this process

_staged_files: ContextVar[StagedFiles | None] = ContextVar("staged_files", default=None)
_TEMPORARY_FILE_PATTERN = f".*.{'[0-9a-f]' * 8}.partial"
_LARGE_DIRECTORY_SIZE = 200
_next_scan_times: dict[Path, float] = {}  # for abandoned files, in each large directory


def is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def strip_compression_suffix(path: Path) -> Path:
    return path.with_suffix("") if is_gzip(path) or is_zip(path) else path


def read_content_suffix(path: Path) -> str:
    """Return the lowercase suffix of the content that `open_decompressed` yields."""
    if not is_zip(path):
        return strip_compression_suffix(path).suffix.lower()
    with translate_read_errors(path), path.open("rb") as file, open_archive(file, path) as archive:
        return Path(find_data_member(archive, path).filename).suffix.lower()


def get_schema_path(path: Path) -> Path:
    """Return the path of a positional file's layout."""
    return path.with_name(path.name + SCHEMA_SUFFIX)


@contextmanager
def open_decompressed(path: Path) -> Iterator[IO[bytes]]:
    """Yield the file's bytes, decompressed if it ends in .gz. For a .zip, those of its one data file."""
    with translate_read_errors(path), path.open("rb") as file:
        if is_zip(path):
            with (
                open_archive(file, path) as archive,
                open_member(archive, find_data_member(archive, path)) as member,
            ):
                yield member
        else:
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if is_gzip(path) else file


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise InputError(
            f"There is no file {path}.",
            f"It was looked for at {path.absolute()}.",
            id="file.not_found",
            path=path,
        ) from None
    except gzip.BadGzipFile, EOFError, zlib.error:
        raise InputError(
            f"{path} is truncated, or is not gzip.",
            "Copy or compress it again.",
            id="gzip.invalid",
            path=path,
        ) from None
    except OSError as error:
        raise InputError(
            f"{path} can't be read: {error.strerror or error}.",
            "Check the path.",
            id="file.unreadable",
            path=path,
        ) from None


def iter_text_chunks(path: Path, options: FileOptions, scale: int = 1) -> Iterator[str]:
    """Yield the file's text, decoded by its BOM, or else by `options.encoding`, or else as UTF-8."""
    encoding, line = lookup_encoding(options), 1
    with open_decompressed(path) as file:
        try:
            chunks = iter(partial(file.read, CHUNK_BYTES * scale), b"")
            for text in webencodings.iter_decode(chunks, encoding, errors="strict")[0]:
                yield text
                line += text.count("\n")
        except UnicodeDecodeError as error:
            line += error.object.count(b"\n", 0, error.start)
            raise InputError(
                f"{path}, line {line}, is not {options.encoding or 'UTF-8'} text.",
                "Save the file as UTF-8, or name its encoding (Western: cp1252, Vietnamese: cp1258). "
                + options.format_hint("encoding", "cp1252"),
                id="file.undecodable",
                path=path,
                line=line,
            ) from None


def lookup_encoding(options: FileOptions) -> webencodings.Encoding:
    name = options.encoding or "utf-8"
    try:
        "".encode(name)  # this also refuses codecs that aren't for text
    except LookupError:
        raise UsageError(
            f"{name} is not an encoding.",
            options.format_hint("encoding", "cp1252"),
            id="parameter.invalid",
            parameter="encoding",
        ) from None
    return webencodings.Encoding(name, codecs.lookup(name))


class _StagedFile(NamedTuple):
    path: Path
    temporary_path: Path
    check_rename: Callable[[], None]
    rename: Callable[[], None]


class StagedFiles:
    """Complete temporary files that have not replaced their paths yet."""

    def __init__(self) -> None:
        self._files: list[_StagedFile] = []
        self._cleanup = ExitStack()

    @contextmanager
    def collect(self) -> Iterator[None]:
        """Take the files that `write_atomically` completes in this block, and defer their renames."""
        token = _staged_files.set(self)
        try:
            yield
        finally:
            _staged_files.reset(token)

    def add(self, file: _StagedFile, cleanup: ExitStack) -> None:
        self._files.append(file)
        self._cleanup.push(cleanup)

    def share_lock(self, temporary_path: Path) -> bool:
        """Try to lock it by a hard link to the previous file's lock, which needs no file descriptor."""
        with suppress(OSError, IndexError):  # it is the first file, or on another file system
            previous_lock_path = self._files[-1].temporary_path.with_suffix(".lock")
            temporary_path.with_suffix(".lock").hardlink_to(previous_lock_path)
            return True
        return False

    def check_renames(self) -> None:
        for file in self._files:
            with translate_write_errors(file.path):
                file.check_rename()

    def rename_all(self) -> None:
        with self._cleanup:
            for file in self._files:
                with translate_write_errors(file.path):
                    file.rename()

    def discard(self) -> None:
        self._cleanup.close()


@contextmanager
def write_atomically(path: str | Path, overwrite: bool = True) -> Iterator[Path]:
    """Yield a temporary path to write to. It replaces `path` only if the block ends without an error."""
    path = as_path(path).resolve()
    stage = _stage_upload if isinstance(path, RemotePath) else _stage_local_file
    with translate_write_errors(path), ExitStack() as cleanup:
        file = stage(path, overwrite, cleanup)
        yield file.temporary_path
        if not isinstance(path, RemotePath):
            with file.temporary_path.open("rb+") as stream:
                os.fsync(stream.fileno())
        if staged_files := _staged_files.get():
            staged_files.add(file, cleanup.pop_all())
        else:
            file.rename()


def _stage_local_file(path: Path, overwrite: bool, cleanup: ExitStack) -> _StagedFile:
    temporary_path = path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned_files(path.parent)
    staged_files = _staged_files.get()
    is_locked = bool(staged_files and staged_files.share_lock(temporary_path))
    cleanup.enter_context(_lock_temporary_file(temporary_path, is_locked))
    temporary_path.touch()
    if path.is_file():
        shutil.copymode(path, temporary_path)

    def rename() -> None:
        status = temporary_path.stat()
        rename_file(temporary_path, path, overwrite)
        written_file_states[path] = status.st_mtime_ns, status.st_size

    return _StagedFile(path, temporary_path, partial(_check_replaceable, path, overwrite), rename)


def _check_replaceable(path: Path, overwrite: bool) -> None:
    """Raise the OSError that a rename to `path` would raise."""
    try:
        status, parent_status = path.lstat(), path.parent.stat()  # this also refuses a name that is too long
    except FileNotFoundError:
        return
    is_sticky = parent_status.st_mode & stat.S_ISVTX  # as in /tmp, where only an owner may replace a file
    for code, has_failed in [
        (errno.EISDIR, stat.S_ISDIR(status.st_mode)),
        (errno.EEXIST, not overwrite),
        (errno.EPERM, is_sticky and os.geteuid() not in (0, status.st_uid, parent_status.st_uid)),
    ]:
        if has_failed:
            raise OSError(code, os.strerror(code))


def _stage_upload(path: Path, overwrite: bool, cleanup: ExitStack) -> _StagedFile:
    session = get_store_session()
    session.call(str(path), lambda store, key: None)  # a login that fails is reported before the work
    temporary_path = Path(cleanup.enter_context(TemporaryDirectory(prefix="subjob-upload-")), "partial")
    temporary_path.touch()

    def upload() -> None:
        session.call(str(path), lambda store, key: store.upload(temporary_path, key, overwrite))
        session.record_write(str(path))

    # A login may have no other privilege than to upload, so only the upload itself can tell.
    return _StagedFile(path, temporary_path, lambda: None, upload)


def rename_file(path: Path, target: Path, overwrite: bool) -> None:
    """Rename `path` within one local file system."""
    if overwrite:
        path.replace(target)
        return
    try:
        target.hardlink_to(path)  # unlike a rename, this can't replace a file that has just appeared
    except OSError:  # or the file system has no hard links
        if os.path.lexists(target):
            raise FileExistsError(errno.EEXIST, "File exists") from None
        path.rename(target)
        return
    try:
        path.unlink()
    except OSError:
        if path.exists():  # its directory is read-only, so it stays the only copy
            target.unlink()
        raise


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{path} can't be written: {error.strerror or error}.",
            "Check the directory's permissions and free space, and that no program holds the file open.",
            id="file.unwritable",
            path=path,
        ) from None


@contextmanager
def _lock_temporary_file(temporary_path: Path, is_locked: bool = False) -> Iterator[None]:
    """Lock a temporary file, or fail if it is locked, and remove it at the end. A kill releases the lock."""
    lock_path = temporary_path.with_suffix(".lock")
    with nullcontext() if is_locked else FileLock(lock_path, timeout=0):
        try:
            yield
        finally:
            with suppress(OSError):
                temporary_path.unlink(missing_ok=True)
                lock_path.unlink()


def _remove_abandoned_files(directory: Path) -> None:
    """Remove the temporary files that killed runs left. They may hold personal data."""
    if monotonic() < _next_scan_times.get(directory, 0):
        return
    for path in (paths := list(directory.glob("*"))):
        if fnmatchcase(path.name, _TEMPORARY_FILE_PATTERN):
            with suppress(OSError), _lock_temporary_file(path):  # a lock's timeout is an OSError too
                pass
    if len(paths) > _LARGE_DIRECTORY_SIZE:  # otherwise filling it would take quadratic time
        _next_scan_times[directory] = monotonic() + 60


def write_chunks(path: Path, chunks: Iterable[_Chunk], options: FileOptions, *, append: bool = False) -> None:
    """Write text atomically, in `options.encoding`, and compressed if the name ends in .gz.

    A chunk is UTF-8, or a string if an encoding is given. Even `append` replaces the whole file.
    """
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        if append and path.exists():
            with path.open("rb") as old_file:
                shutil.copyfileobj(old_file, file)
        if options.encoding:
            chunks = _encode_chunks(chunks, path, options, has_bom=not file.tell())
        with gzip.GzipFile(path.stem, "wb", 6, file) if is_gzip(path) else nullcontext(file) as stream:
            stream.writelines(cast(Iterable[bytes], chunks))


def _encode_chunks(
    chunks: Iterable[_Chunk], path: Path, options: FileOptions, has_bom: bool
) -> Iterator[bytes]:
    encoder = lookup_encoding(options).codec_info.incrementalencoder()
    if not has_bom:
        encoder.encode("")  # consumes the BOM, if the encoding has one
    try:
        for chunk in chunks:
            yield encoder.encode(chunk if isinstance(chunk, str) else str(chunk, "utf-8"))
        yield encoder.encode("", final=True)
    except UnicodeEncodeError as error:
        character = ord(error.object[error.start])
        raise InputError(
            f"{path} can't be written in {options.encoding}, which lacks the character U+{character:04X}.",
            options.format_hint("encoding", "utf-8"),
            id="file.unencodable_character",
            path=path,
        ) from None
