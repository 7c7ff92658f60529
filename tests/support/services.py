"""Fixtures for the tests that call a web service."""

import pytest

from tests.support.web import run_web_server


@pytest.fixture
def server():
    with run_web_server() as server:
        yield server


@pytest.fixture
def crm_sandbox(sandbox, server):
    """A sandbox with the server as the service `crm`, and an empty `warehouse`."""
    sandbox.add_connection("warehouse")
    sandbox.set_keys({"service.crm.url": server.url, "service.crm.token": "crm-s3cret"})
    return sandbox
