"""Prefect's server on loopback. It prints its port when it is ready.

A shared one stops when it has been idle. Any other stops when its stdin closes. So it outlives a Ctrl-C long
enough to record the run's end, but not a command that is killed.
"""

import gc
import os
import socket
import sys
import threading
from pathlib import Path
from typing import override

import uvicorn
from filelock import FileLock

from subjob.prefect_internals import create_server_app
from subjob.server.home import get_home_path
from subjob.server.local import ServerAddress
from subjob.server.retry_middleware import BusyRetryMiddleware
from subjob.server.shared import ServerRegistration


class _Server(uvicorn.Server):
    shared_directory: Path | None = None
    _registration: ServerRegistration | None = None

    @override
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        with FileLock(get_home_path("start.lock")):  # two first starts would both migrate the database
            await super().startup(sockets)
        gc.freeze()
        gc.enable()
        port = self.servers[0].sockets[0].getsockname()[1]
        if self.shared_directory:
            address = ServerAddress(f"http://127.0.0.1:{port}", os.environ["PREFECT_SERVER_API_AUTH_STRING"])
            self._registration = ServerRegistration(self.shared_directory, address)
        threading.Thread(target=self._stop_when_unused, daemon=True).start()
        try:
            os.write(sys.stdout.fileno(), b"%d\n" % port)
        except BrokenPipeError:  # the command has ended already, but a later one may use a shared server
            self.should_exit = not self.shared_directory
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # nobody reads stdout from here on

    @override
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if self._registration:
            self._registration.unregister()
        await super().shutdown(sockets)

    def _stop_when_unused(self) -> None:
        try:
            if self._registration:
                self._registration.wait_until_idle()
            else:
                os.read(sys.stdin.fileno(), 1)
        finally:
            self.should_exit = True


if __name__ == "__main__":
    gc.disable()  # the start makes many objects and little garbage
    port = int(sys.argv[1])
    app = BusyRetryMiddleware(create_server_app(with_ui_and_scheduler=port != 0))
    server = _Server(uvicorn.Config(app, "127.0.0.1", port, log_level="error", timeout_graceful_shutdown=5))
    server.shared_directory = Path(sys.argv[2]) if sys.argv[2:] else None
    server.run()
