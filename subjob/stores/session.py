"""The connections and the local copies that one run uses."""

import io
import math
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic, sleep
from typing import Any, override
from urllib.parse import SplitResult, urlsplit

from subjob.errors import TransientError, UsageError, format_install_hint
from subjob.stores.base import FileEntry, Store, StoreLogin, build_changed_error

FindLogin = Callable[[SplitResult, str], StoreLogin]  # for a server and a key

RETRY_DELAYS: tuple[float, ...] = (1, 3)
MAX_CACHED_COPIES = 100  # each is an open file
_JUST_WRITTEN = FileEntry(-1)  # by this run, so it is complete whatever its size and time turn out to be


class LocalCopy:
    """A downloaded file. It has no name on disk, so even a killed run leaves none behind."""

    def __init__(self, entry: FileEntry) -> None:
        self.entry = entry
        self.file = tempfile.TemporaryFile()  # noqa: SIM115 (it is closed when its last reader is done)
        self.lock = threading.Lock()

    def __del__(self) -> None:
        self.file.close()


class _CopyReader(io.RawIOBase):
    """Each reader has its own offset in the shared file."""

    def __init__(self, copy: LocalCopy) -> None:
        self._copy, self._position = copy, 0

    @override
    def readable(self) -> bool:
        return True

    @override
    def seekable(self) -> bool:
        return True

    @override
    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with self._copy.lock:
            self._copy.file.seek(self._position)
            self._position = self._copy.file.seek(offset, whence)
        return self._position

    @override
    def readinto(self, buffer: Any) -> int:
        with self._copy.lock:
            self._copy.file.seek(self._position)
            count = self._copy.file.readinto(buffer)
        self._position += count
        return count


class StoreSession:
    """Its methods take an address, such as sftp://host/in/orders.csv."""

    def __init__(
        self, find_login: FindLogin = lambda origin, key: StoreLogin(), settings: object = None
    ) -> None:
        self._find_login, self.settings = find_login, settings
        self._stores: dict[tuple[str, str], Store] = {}
        self._copies: dict[str, LocalCopy] = {}
        self._first_seen: dict[str, tuple[FileEntry, float]] = {}
        self._lock = threading.RLock()

    def call[T](self, address: str, action: Callable[[Store, str], T]) -> T:
        """Call the action with the store and the key. After a transient failure, reconnect and retry."""
        origin, key = split_address(address)
        login = self._find_login(origin, key)
        name, delays = (origin.geturl(), login.name), iter(RETRY_DELAYS)
        while True:
            with self._lock:
                try:
                    if name not in self._stores:
                        self._stores[name] = _open_store(origin, login)
                    return action(self._stores[name], key)
                except TransientError:
                    if failed_store := self._stores.pop(name, None):
                        failed_store.close()
                    if (delay := next(delays, None)) is None:
                        raise
            sleep(delay)

    def stat(self, address: str) -> FileEntry:
        return self._record_entry(address, self.call(address, lambda store, key: store.stat(key)))

    def list_entries(self, address: str) -> dict[str, FileEntry]:
        entries = self.call(address, lambda store, key: store.list_entries(key))
        return {name: self._record_entry(f"{address}/{name}", entry) for name, entry in entries.items()}

    def open(self, address: str) -> io.BufferedReader:
        """Read a local copy. The file is downloaded again only if it has changed."""

        def download(store: Store, key: str) -> LocalCopy:
            entry, copy = store.stat(key), self._copies.pop(address, None)
            if entry.is_directory:
                raise IsADirectoryError("Is a directory")
            if not copy or copy.entry != entry:
                copy = LocalCopy(entry)
                store.download(key, copy.file)
                if copy.file.tell() != entry.st_size or store.stat(key) != entry:
                    raise build_changed_error(address)
            self._copies[address] = copy
            if len(self._copies) > MAX_CACHED_COPIES:
                del self._copies[next(iter(self._copies))]
            return copy

        return io.BufferedReader(_CopyReader(self.call(address, download)))

    def get_unchanged_seconds(self, address: str) -> float:
        """Measured by this run's observations, because the server's clock may be wrong."""
        if not self.call(address, lambda store, _: store.shows_partial_files):
            return math.inf
        return monotonic() - self._first_seen[address][1]

    def is_same_store(self, address: str, other: str) -> bool:
        (origin, key), (other_origin, other_key) = split_address(address), split_address(other)
        return origin == other_origin and self._find_login(origin, key) == self._find_login(origin, other_key)

    def record_write(self, address: str) -> None:
        self._copies.pop(address, None)
        self._first_seen[address] = _JUST_WRITTEN, -math.inf

    def close(self) -> None:
        with self._lock:
            self._copies.clear()
            while self._stores:
                self._stores.popitem()[1].close()

    def _record_entry(self, address: str, entry: FileEntry) -> FileEntry:
        earlier, since = self._first_seen.get(address, (None, 0))
        is_as_expected = earlier in (entry, _JUST_WRITTEN)
        self._first_seen[address] = entry, since if is_as_expected else monotonic()
        return entry


def split_address(address: str) -> tuple[SplitResult, str]:
    """Return the server and the key. In a key, ?, # and % are ordinary characters."""
    scheme, _, rest = address.partition("://")
    netloc, _, key = rest.partition("/")
    try:
        origin = urlsplit(f"{scheme}://{netloc}")
        if origin.hostname and origin.port != 0 and origin.netloc == netloc:
            return origin, key
    except ValueError:
        pass
    raise UsageError(
        f"{address} does not name a host or a bucket.",
        "Write sftp://HOST/PATH or s3://BUCKET/PATH.",
        id="path.invalid_address",
        path=address,
    )


def _open_store(origin: SplitResult, login: StoreLogin) -> Store:
    try:
        if origin.scheme == "sftp":
            from subjob.stores.sftp import SftpStore

            return SftpStore(origin, login)
        from subjob.stores.s3 import S3Store

        return S3Store(origin, login)
    except ModuleNotFoundError as error:
        raise UsageError(
            f"{origin.scheme}:// needs the package {error.name}.",
            format_install_hint(origin.scheme),
            id="extra.not_installed",
        ) from None


_session: ContextVar[StoreSession] = ContextVar("file_stores", default=StoreSession())  # noqa: B039 (shared on purpose)


def get_store_session() -> StoreSession:
    return _session.get()


@contextmanager
def use_store_session(settings: object, find_login: FindLogin) -> Iterator[None]:
    """Blocks inside this one share its connections, if their logins come from the same settings."""
    if get_store_session().settings is settings:
        yield
        return
    token = _session.set(session := StoreSession(find_login, settings))
    try:
        yield
    finally:
        _session.reset(token)
        session.close()
