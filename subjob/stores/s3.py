"""Files in an S3 bucket. The service's keys come before the standard AWS settings."""

import errno
import os
import shutil
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import IO, Any, override
from urllib.parse import SplitResult, urlsplit

from aiobotocore.httpsession import AIOHTTPSession  # type: ignore[import-untyped]
from botocore import exceptions
from s3fs import S3FileSystem
from s3fs.utils import FileExpired

from subjob.configuration.tls import create_tls_context
from subjob.errors import InputError, ServiceError, TransientError, UsageError
from subjob.stores.base import TIMEOUT_SECONDS, FileEntry, StoreLogin

_BLOCK_BYTES = 16 * 2**20
_CONNECTION_ERRORS = (exceptions.ConnectionError, exceptions.HTTPClientError, TimeoutError, ConnectionError)


class _HttpSession(AIOHTTPSession):  # type: ignore[misc]
    @override
    def _get_ssl_context(self) -> ssl.SSLContext:
        """botocore ignores SSL_CERT_FILE. It adds its own CAs, or AWS_CA_BUNDLE, to this context."""
        return create_tls_context()


class S3Store:
    shows_partial_files = False

    def __init__(self, address: SplitResult, login: StoreLogin) -> None:
        self._bucket, self._login, timeout = address.netloc, login, login.timeout or TIMEOUT_SECONDS
        if bool(login.user) != bool(login.password):  # otherwise other credentials would be used silently
            raise UsageError(
                f"The service {login.name} has only half of an access key.",
                f"Set {login.format_key('user')} to the key's id, and "
                f"{login.format_key('password')} to its secret.",
                id="service.incomplete_login",
                service=login.name,
            )
        self._s3 = S3FileSystem(
            key=login.user,
            secret=login.password,
            token=login.token,
            endpoint_url=login.endpoint,
            client_kwargs={"region_name": login.region} if login.region else {},
            config_kwargs={
                "retries": {"total_max_attempts": 1},
                "http_session_cls": _HttpSession,
                **_get_checksum_options(login),
            },
            use_listings_cache=False,
            skip_instance_cache=True,
        )
        self._s3.connect_timeout = self._s3.read_timeout = timeout
        self._has_conditional_writes = True
        self._s3.retries = 1  # the caller retries, in the same way for every store

    def stat(self, key: str) -> FileEntry:
        with self._translate_errors():
            return _build_entry(self._s3.info(self._build_path(key)))

    def list_entries(self, key: str) -> dict[str, FileEntry]:
        prefix = f"{self._build_path(key)}/"
        with self._translate_errors():
            infos = [info for info in self._s3.ls(prefix, detail=True) if info["name"].startswith(prefix)]
        # A console represents an empty directory by an object whose name ends in a slash.
        entries = {info["name"][len(prefix) :].strip("/"): info for info in infos}
        return {name: _build_entry(info) for name, info in entries.items() if name}

    def download(self, key: str, file: IO[bytes]) -> None:
        with self._translate_errors(), self._s3.open(self._build_path(key), cache_type="none") as remote:
            shutil.copyfileobj(remote, file, _BLOCK_BYTES)

    def upload(self, path: Path, key: str, overwrite: bool) -> None:
        with self._translate_errors():
            if overwrite or not self._create_conditionally(path, key):
                self._s3.put_file(str(path), self._build_path(key))

    def _create_conditionally(self, path: Path, key: str) -> bool:
        """Upload with If-None-Match. Return False if the key is free and the store rejects that header."""
        self._refuse_existing(key)  # some stores ignore the header
        if not self._has_conditional_writes:
            return False
        try:
            self._s3.put_file(str(path), self._build_path(key), mode="create")
        except OSError as error:
            status = _get_http_status(error)
            if status == HTTPStatus.PRECONDITION_FAILED:  # s3fs recognizes only Amazon's form of it
                raise FileExistsError from None
            if status != HTTPStatus.NOT_IMPLEMENTED and error.errno != errno.ENOSYS:
                raise
            self._has_conditional_writes = False
            self._refuse_existing(key)
        return self._has_conditional_writes

    def _refuse_existing(self, key: str) -> None:
        if self._s3.exists(self._build_path(key)):
            raise FileExistsError

    def rename(self, key: str, new_key: str, overwrite: bool) -> None:
        """S3 can only copy and delete."""
        with self._translate_errors():
            if not overwrite:
                self._refuse_existing(new_key)
            copied = self.stat(key)
            self._s3.cp_file(self._build_path(key), self._build_path(new_key))
            if self.stat(key) != copied:
                raise InputError(
                    f"s3://{self._build_path(key)} changed while it was moved.",
                    "The source and the copy were both kept.",
                    id="file.changed",
                    path=f"s3://{self._build_path(key)}",
                )
            self._s3.rm_file(self._build_path(key))

    def delete(self, key: str) -> None:
        with self._translate_errors():
            self._s3.rm_file(self._build_path(key))

    def delete_empty_directory(self, key: str) -> None:
        """A directory is only a key prefix, so it disappears with its last file."""

    def close(self) -> None:
        """s3fs closes its connections when it is no longer used."""

    def _build_path(self, key: str) -> str:
        return f"{self._bucket}/{key}".rstrip("/")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        name, key = f"s3://{self._bucket}", self._login.format_key
        try:
            yield
        except FileNotFoundError:
            raise FileNotFoundError(errno.ENOENT, "No such file or bucket") from None
        except FileExistsError:
            raise FileExistsError(errno.EEXIST, "File exists") from None
        except (PermissionError, exceptions.NoCredentialsError) as error:
            raise ServiceError(
                f"{name} refuses access: {error}.",
                f"Check the key's permissions. Set {key('url')} to {name}, {key('user')} to an access key's "
                f"id and {key('password')} to its secret, or use the standard AWS settings.",
                id="service.access_denied",
                service=name,
            ) from None
        except _CONNECTION_ERRORS as error:
            raise TransientError(
                f"{name} can't be reached: {error}.",
                f"Check the network, and {key('endpoint')} if it is set.",
                id="service.unreachable",
                service=name,
            ) from None
        except (OSError, exceptions.BotoCoreError, exceptions.ClientError) as error:
            if _is_transient(error):
                raise TransientError(
                    f"{name} failed: {error}.", "Try again later.", id="service.unavailable", service=name
                ) from None
            if isinstance(error, OSError) and not error.__cause__:  # from the local disk
                raise
            raise ServiceError(
                f"{name} refuses: {error}.",
                f"Check the address, {key('region')} and {key('endpoint')}.",
                id="service.request_refused",
                service=name,
            ) from None


def _get_checksum_options(login: StoreLogin) -> dict[str, str]:
    """Many other stores reject the CRC32 headers that botocore adds. Amazon's Object Lock requires them."""
    endpoint = login.endpoint or os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if not endpoint or (urlsplit(endpoint).hostname or "").endswith((".amazonaws.com", ".amazonaws.com.cn")):
        return {}
    options = ("request_checksum_calculation", "response_checksum_validation")
    return {option: "when_required" for option in options if f"AWS_{option.upper()}" not in os.environ}


def _get_http_status(error: Exception) -> int:
    response = getattr(error.__cause__ or error, "response", None) or {}
    return int(response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))


def _is_transient(error: Exception) -> bool:
    status = _get_http_status(error)
    is_truncated = isinstance(error, exceptions.IncompleteReadError | FileExpired)
    return is_truncated or status in (408, 429) or (status >= 500 and status != HTTPStatus.NOT_IMPLEMENTED)


def _build_entry(info: dict[str, Any]) -> FileEntry:
    if info["type"] == "directory":
        return FileEntry(is_directory=True)
    return FileEntry(info["size"], int(info["LastModified"].timestamp()), version=info.get("ETag", ""))
