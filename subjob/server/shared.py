"""The temporary server that commands share. It stays for a few idle minutes, so that they start quickly.

They share a private directory. The server writes its address there, and the server and each command hold a
lock file while they run. A coordination lock serializes every check and decision. So two commands never
both start a server, and the server never exits just as a command connects.
"""

import hashlib
import json
import os
import socket
import sys
import time
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from dataclasses import asdict
from pathlib import Path
from threading import Thread
from uuid import uuid4

import prefect
from filelock import FileLock
from prefect.settings import get_current_settings

from subjob.configuration.keys import IDLE_VARIABLE
from subjob.errors import UsageError
from subjob.server.home import SERVE_LOCK, get_home_path, is_lock_held, write_private_file
from subjob.server.local import LocalServer, ServerAddress

IDLE_SECONDS = 300
_POLL_SECONDS = 1.0
_ADDRESS_FILE, _COORDINATION_LOCK = "address.json", "gate.lock"


def get_idle_seconds() -> int:
    text = os.environ.get(IDLE_VARIABLE, "").strip() or str(IDLE_SECONDS)
    if not text.isdecimal():
        cause = f"{IDLE_VARIABLE} must be an integer >= 0, got {text!r}."
        remedy = "Give a number of seconds, or 0."
        raise UsageError(cause, remedy, id="parameter.invalid", parameter=IDLE_VARIABLE)
    return int(text)


class SharedServer:
    """This process's use of the server. It is found or started in the background, and `address` waits."""

    def __init__(self) -> None:
        self._directory = get_home_path(f"server-{_compute_fingerprint()}")
        self._client_lock = FileLock(self._directory / f"{uuid4().hex}.command", thread_local=False)
        self._address: Future[ServerAddress] = Future()
        Thread(target=copy_context().run, args=[self._find_or_start], daemon=True).start()

    @property
    def address(self) -> ServerAddress:
        return self._address.result()

    def _find_or_start(self) -> None:
        try:
            self._directory.mkdir(mode=0o700, exist_ok=True)
            with FileLock(self._directory / _COORDINATION_LOCK):
                self._client_lock.acquire()  # until this process ends
                address = _find_running_server(self._directory)
                if not address:
                    self._started = LocalServer(shared_directory=self._directory)
                    address = self._started.address
            self._address.set_result(address)
        except Exception as error:
            self._address.set_exception(error)


class ServerRegistration:
    """The server's side: it publishes the address, and detects when no command uses the server."""

    def __init__(self, directory: Path, address: ServerAddress) -> None:
        self._directory, self._name = directory, f"{uuid4().hex}.server"
        self._liveness_lock = FileLock(directory / self._name, thread_local=False)
        self._liveness_lock.acquire()
        record = asdict(address) | {"lock": self._name, "database": _get_database_inode()}
        write_private_file(directory / _ADDRESS_FILE, json.dumps(record))

    def wait_until_idle(self) -> None:
        last_used = time.monotonic()
        while self._directory.exists():
            with FileLock(self._directory / _COORDINATION_LOCK):
                commands = list(self._directory.glob("*.command"))
                for stale_lock in (lock for lock in commands if not is_lock_held(lock)):
                    stale_lock.unlink(missing_ok=True)
                if commands:
                    last_used = time.monotonic()
                elif time.monotonic() - last_used >= get_idle_seconds() or self._is_replaced():
                    self.unregister()
                    return
            time.sleep(_POLL_SECONDS)

    def unregister(self) -> None:
        if _read_registration(self._directory).get("lock") == self._name:
            (self._directory / _ADDRESS_FILE).unlink(missing_ok=True)
        (self._directory / self._name).unlink(missing_ok=True)

    def _is_replaced(self) -> bool:
        """Beside `subjob serve`, it would evaluate the same automations again."""
        registered_name = _read_registration(self._directory).get("lock")
        return registered_name != self._name or is_lock_held(get_home_path(SERVE_LOCK))


def _find_running_server(directory: Path) -> ServerAddress | None:
    record = _read_registration(directory)
    if record and record["database"] == _get_database_inode() and is_lock_held(directory / record["lock"]):
        return ServerAddress(record["url"], record["login"])
    return None


def _read_registration(directory: Path) -> dict[str, str]:
    try:
        return dict(json.loads((directory / _ADDRESS_FILE).read_text()))
    except OSError, ValueError:
        return {}


def _get_database_inode() -> str:
    """This changes if someone deletes or replaces Prefect's database, which needs a new server."""
    with suppress(OSError):
        return str((get_current_settings().home / "prefect.db").stat().st_ino)
    return ""


def _compute_fingerprint() -> str:
    """Commands share a server only if each would start the same one. So an upgrade starts a new one."""
    code = [(path, Path(path).stat().st_mtime_ns) for path in (__file__, prefect.__file__)]
    settings = get_current_settings().to_environment_variables(exclude_unset=True)
    prefixes = ("PREFECT_SERVER_", "PREFECT_API_")
    server_settings = sorted(item for item in settings.items() if item[0].startswith(prefixes))
    cgroup = ""
    with suppress(OSError):  # when a service or a container stops, every process that it started is killed
        cgroup = Path("/proc/self/cgroup").read_text()
    components = [sys.prefix, code, server_settings, socket.gethostname(), cgroup]
    return hashlib.sha256(json.dumps(components).encode()).hexdigest()[:16]
