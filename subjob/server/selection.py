"""Selecting the Prefect server that a command uses."""

import atexit
import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from prefect.settings import get_current_settings, temporary_settings

from subjob.prefect_internals import drain_queues, hide_queue_progress
from subjob.server.home import SERVE_ADDRESS, SERVE_LOCK, get_home_path, is_lock_held
from subjob.server.local import UI_PATH, LocalServer, ServerAddress
from subjob.server.shared import SharedServer, get_idle_seconds


def find_served_address() -> ServerAddress | None:
    """Return the address of `subjob serve`, if it runs on this machine."""
    if get_home_path(SERVE_ADDRESS).exists() and is_lock_held(get_home_path(SERVE_LOCK)):
        return ServerAddress(**json.loads(get_home_path(SERVE_ADDRESS).read_text()))
    return None


def is_temporary_server() -> bool:
    """A temporary server has no UI to link to."""
    return _get_temporary_server.cache_info().currsize > 0


def prepare_server() -> None:
    """Start the temporary server, if one will be needed, so that it starts while the flows are imported."""
    if not get_current_settings().api.url and not find_served_address():
        _get_temporary_server()


@contextmanager
def use_prefect_server() -> Iterator[None]:
    """Use the server that Prefect is configured for, else that of `subjob serve`, else a temporary one."""
    hide_queue_progress()
    if get_current_settings().api.url:
        yield
        return
    address = None if is_temporary_server() else find_served_address()
    with use_server_address(address or _get_temporary_server().address):
        yield


@contextmanager
def use_server_address(address: ServerAddress) -> Iterator[None]:
    updates: dict[Any, str] = {
        "api.url": f"{address.url}/api",
        "api.auth_string": address.login,
        "ui_url": address.url + UI_PATH,
    }
    with temporary_settings(updates):
        yield


@cache
def _get_temporary_server() -> LocalServer | SharedServer:
    if get_idle_seconds():
        return SharedServer()
    server = LocalServer()
    atexit.register(server.stop)
    # This runs first. Logs and task states are sent in the background, and would be lost with the server.
    atexit.register(drain_queues, timeout=10)
    return server
