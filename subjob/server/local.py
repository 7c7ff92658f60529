"""Subjob's own Prefect server. It is on loopback and has a password, because it gives out secrets."""

import os
import secrets
import subprocess
import sys
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from prefect.settings import get_current_settings

from subjob.errors import ServiceError
from subjob.server.home import get_home_path

UI_PATH = "/v2"  # where Prefect mounts its UI


@dataclass(frozen=True)
class ServerAddress:
    url: str
    login: str = field(repr=False)  # user:password


class LocalServer:
    """It starts in the background, and `address` waits for it. With port 0 it has no UI and no schedules.

    It ends with this process. If it is given `shared_directory`, it ends when idle instead.
    The default `login` has a random password.
    """

    def __init__(self, login: str = "", port: int = 0, shared_directory: Path | None = None) -> None:
        self._login = login = login or f"subjob:{secrets.token_urlsafe()}"
        self._log = get_home_path("serve.log" if port else "temporary-server.log")
        environment = os.environ | get_current_settings().to_environment_variables(exclude_unset=True)
        environment |= {
            "PREFECT_SERVER_API_AUTH_STRING": login,
            "PREFECT_API_AUTH_STRING": login,
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
            "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": f"http://127.0.0.1:{port}",
            "PREFECT_SERVER_UI_API_URL": "/api",
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        }
        if port:
            environment["PREFECT_API_URL"] = f"http://127.0.0.1:{port}/api"
            environment["PREFECT_UI_URL"] = f"http://127.0.0.1:{port}{UI_PATH}"  # for links in alerts
        command = [sys.executable, "-P", "-m", "subjob.server", str(port)]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*command, shared_directory] if shared_directory else command,
                stdin=subprocess.DEVNULL if shared_directory else subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=environment,
                start_new_session=True,
            )

    @cached_property
    def address(self) -> ServerAddress:
        assert self.process.stdout
        port = self.process.stdout.readline().strip()
        if not port.isdigit():
            cause = "Prefect's server did not start."
            remedy = f"See its log: {self._log}"
            raise ServiceError(cause, remedy, id="server.start_failed", path=self._log)
        return ServerAddress(f"http://127.0.0.1:{int(port)}", self._login)

    def stop(self) -> None:
        if "address" not in vars(self):  # never used, so there is nothing to record
            self.process.terminate()
        try:
            self.process.communicate(timeout=30)  # closes its stdin
        except subprocess.TimeoutExpired:
            self.process.kill()
