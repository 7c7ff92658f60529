"""Files on an SFTP server.

This uses paramiko directly. fsspec's wrapper around it reports a lost connection as a missing file or an
empty directory, so a pattern could silently match too few files.
"""

import errno
import logging
import posixpath
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO
from urllib.parse import SplitResult

import paramiko

from subjob.errors import ServiceError, TransientError
from subjob.stores.base import TIMEOUT_SECONDS, FileEntry, StoreLogin
from subjob.stores.ssh import connect

logging.getLogger("paramiko.transport").setLevel(logging.CRITICAL)  # it also logs each error that it raises


class SftpStore:
    shows_partial_files = True

    def __init__(self, address: SplitResult, login: StoreLogin) -> None:
        self._name, timeout = f"sftp://{address.netloc}", login.timeout or TIMEOUT_SECONDS
        self._client = connect(address, login, timeout)
        try:
            self._sftp = _open_sftp(self._client, timeout)
        except paramiko.SSHException, OSError, EOFError:
            self.close()
            raise TransientError(
                f"{self._name} accepts the login, but does not start SFTP.",
                "Enable the server's SFTP subsystem for this user.",
                id="sftp.not_started",
                service=self._name,
            ) from None

    def stat(self, key: str) -> FileEntry:
        with self._translate_errors():
            return _build_entry(self._sftp.stat(_to_remote_path(key)))

    def list_entries(self, key: str) -> dict[str, FileEntry]:
        entries = {}
        with self._translate_errors():
            for attributes in self._sftp.listdir_attr(_to_remote_path(key)):
                with suppress(FileNotFoundError):  # a link to nothing
                    is_link = stat.S_ISLNK(attributes.st_mode or 0)
                    path = posixpath.join(_to_remote_path(key), attributes.filename)
                    target = self._sftp.stat(path) if is_link else attributes
                    entries[attributes.filename] = _build_entry(target, is_link)
        return entries

    def download(self, key: str, file: IO[bytes]) -> None:
        with self._translate_errors():
            self._sftp.getfo(_to_remote_path(key), file)

    def upload(self, path: Path, key: str, overwrite: bool) -> None:
        target = _to_remote_path(key)
        temporary_path = _build_temporary_path(target, "partial")
        with self._translate_errors():
            self._make_directories(posixpath.dirname(temporary_path))
            try:
                self._sftp.put(str(path), temporary_path)  # this checks the size too
                with suppress(OSError):  # a file that is replaced keeps its permissions
                    self._sftp.chmod(temporary_path, stat.S_IMODE(self._sftp.stat(target).st_mode or 0o600))
                self._rename(temporary_path, target, overwrite)
            except BaseException as error:
                if not isinstance(error, TimeoutError):
                    with suppress(OSError, EOFError, paramiko.SSHException):
                        self._sftp.remove(temporary_path)
                raise

    def rename(self, key: str, new_key: str, overwrite: bool) -> None:
        with self._translate_errors():
            self._make_directories(posixpath.dirname(_to_remote_path(new_key)))
            self._rename(_to_remote_path(key), _to_remote_path(new_key), overwrite)

    def delete(self, key: str) -> None:
        with self._translate_errors():
            self._sftp.remove(_to_remote_path(key))

    def delete_empty_directory(self, key: str) -> None:
        with self._translate_errors():
            self._sftp.rmdir(_to_remote_path(key))

    def close(self) -> None:
        self._client.close()

    def _rename(self, old: str, new: str, overwrite: bool) -> None:
        """The protocol's own rename never replaces a file. OpenSSH's extension does, in one step."""
        if not (existing := self._find_entry(new)):
            self._sftp.rename(old, new)
        elif existing.is_directory:
            raise IsADirectoryError(errno.EISDIR, "Is a directory")
        elif not overwrite:
            raise FileExistsError(errno.EEXIST, "File exists")
        else:
            try:
                self._sftp.posix_rename(old, new)
            except TimeoutError:
                raise
            except OSError:
                self._replace_in_two_steps(old, new)

    def _replace_in_two_steps(self, old: str, new: str) -> None:
        self._sftp.rename(new, backup_path := _build_temporary_path(new, "earlier"))
        try:
            self._sftp.rename(old, new)
        except OSError:
            self._sftp.rename(backup_path, new)
            raise
        self._sftp.remove(backup_path)

    def _find_entry(self, path: str) -> FileEntry | None:
        try:
            return _build_entry(self._sftp.stat(path))
        except FileNotFoundError:
            return None

    def _make_directories(self, path: str) -> None:
        if path.strip("/.") and not self._find_entry(path):
            self._make_directories(posixpath.dirname(path))
            try:
                self._sftp.mkdir(path)
            except OSError:
                if not self._find_entry(path):  # otherwise another run has just made it
                    raise

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """paramiko raises OSError both for a file that is refused and for a connection that is lost."""
        try:
            yield
        except (OSError, EOFError, paramiko.SSHException, paramiko.SFTPError) as error:
            is_disconnected = isinstance(error, TimeoutError | ConnectionError) or self._sftp.sock.closed
            if isinstance(error, OSError) and not is_disconnected:
                raise
            problem = "stopped answering" if isinstance(error, TimeoutError) else "closed the connection"
            raise TransientError(
                f"{self._name} {problem}.",
                f"Retry when {self._name} accepts connections.",
                id="service.connection_lost",
                service=self._name,
            ) from None
        except UnicodeDecodeError:
            raise ServiceError(
                f"{self._name} has a file whose name is not UTF-8 in that directory.",
                "Rename it on the server.",
                id="sftp.invalid_file_name",
                service=self._name,
            ) from None


def _open_sftp(client: paramiko.SSHClient, timeout: float) -> paramiko.SFTPClient:
    """Unlike `client.open_sftp`, this sets the timeout before the first request."""
    transport = client.get_transport()
    assert transport
    channel = transport.open_session(timeout=timeout)
    channel.settimeout(timeout)
    channel.invoke_subsystem("sftp")
    return paramiko.SFTPClient(channel)


def _to_remote_path(key: str) -> str:
    """As in curl, /~/ is the user's home directory."""
    return f".{key[1:]}" if key.partition("/")[0] == "~" else f"/{key}"


def _build_temporary_path(path: str, suffix: str) -> str:
    directory, name = posixpath.split(path)
    return posixpath.join(directory, f".{name[:50]}.{secrets.token_hex(4)}.{suffix}")


def _build_entry(attributes: paramiko.SFTPAttributes, is_link: bool = False) -> FileEntry:
    is_directory = stat.S_ISDIR(attributes.st_mode or 0)
    return FileEntry(
        attributes.st_size or 0, int(attributes.st_mtime or 0), is_directory, is_link=is_link and is_directory
    )
