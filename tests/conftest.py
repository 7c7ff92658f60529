"""Fixtures for all tests. Each server starts when a test first asks for it."""

import os
import secrets
import sys
import tempfile
from contextlib import nullcontext

import pytest
import trustme
from hypothesis import HealthCheck, is_hypothesis_test, settings

from tests.support import servers
from tests.support.databases import ENGINES, ScratchDatabase
from tests.support.mail import run_smtp_server

# Prefect reads its settings on import, so these come before any test module.
PREFECT_HOME = tempfile.TemporaryDirectory(prefix="subjob-")
PREFECT_PORT = servers.reserve_port()
for name in [name for name in os.environ if name.startswith(("PREFECT_", "SUBJOB_"))]:
    del os.environ[name]
# Each Prefect client and MySQL connection reads all trusted certificates, which is slow, so tests trust one.
ONE_CERTIFICATE = f"{PREFECT_HOME.name}/trusted.pem"
SYSTEM_CERTIFICATES = os.environ.get("SSL_CERT_FILE")
trustme.CA().cert_pem.write_to_path(ONE_CERTIFICATE)
os.environ |= servers.NO_TELEMETRY | {
    "SSL_CERT_FILE": ONE_CERTIFICATE,
    "PREFECT_HOME": PREFECT_HOME.name,
    "PREFECT_API_URL": f"http://127.0.0.1:{PREFECT_PORT}/api",
    "SUBJOB_SERVER_IDLE_SECONDS": "0",  # so that no command leaves a server running
}

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _drain_event_workers(request):
    """An earlier job's event connection pings with `random`, for which Hypothesis blames the strategies."""
    if is_hypothesis_test(request.function) and (events := sys.modules.get("prefect.events.worker")):
        events.EventsWorker.drain_all(timeout=60)


@pytest.fixture(autouse=True)
def _disable_file_stability_wait(monkeypatch):
    """Tests finish writing a file before they read it, so the reader need not wait for it to grow."""
    monkeypatch.setattr("subjob.files.file_state.STABLE_SECONDS", 0)


@pytest.fixture
def system_certificates(monkeypatch):
    """For a test that installs packages."""
    monkeypatch.delenv("SSL_CERT_FILE")
    if SYSTEM_CERTIFICATES:
        monkeypatch.setenv("SSL_CERT_FILE", SYSTEM_CERTIFICATES)


def _use_server(variable, start):
    """The server that an environment variable points at, or a private one."""
    return nullcontext(os.environ[variable]) if variable in os.environ else start


@pytest.fixture(scope="session")
def mysql_server():
    with _use_server("TEST_MYSQL_URL", servers.start_mariadb("--innodb-flush-log-at-trx-commit=0")) as url:
        yield ScratchDatabase(url)


@pytest.fixture(scope="session")
def postgresql_server():
    with _use_server("TEST_POSTGRESQL_URL", servers.start_postgresql("--fsync=off")) as url:
        yield ScratchDatabase(url)


@pytest.fixture(scope="session")
def firebird_server():
    with servers.start_firebird() as url:
        yield ScratchDatabase(url)


@pytest.fixture(scope="session")
def prefect_server():
    with servers.start_prefect_server(PREFECT_PORT) as api_url:
        yield api_url


@pytest.fixture
def new_database(request, tmp_path):
    """Makes empty databases: `new_database("postgresql")`."""

    def create(engine):
        if engine.startswith("generic-"):
            return create(engine.removeprefix("generic-")).with_fast_paths_off()
        if engine in ("sqlite", "duckdb"):
            database = ScratchDatabase(f"{engine}:///{tmp_path}/{secrets.token_hex(4)}.db")
            database.run_sql("VACUUM")  # writes the file
            return database
        return request.getfixturevalue(f"{engine}_server").create_database()

    return create


@pytest.fixture(params=ENGINES)
def database(request, new_database):
    """An empty database on each engine in turn."""
    return new_database(request.param)


@pytest.fixture
def mailbox():
    with run_smtp_server() as mailbox:
        yield mailbox


@pytest.fixture
def set_keys(request, monkeypatch, tmp_path):
    """Sets context keys for the jobs that this test calls or starts: `set_keys({"connection.a": url})`."""

    def set_keys(keys):
        for key, value in keys.items():
            monkeypatch.setenv(f"SUBJOB_{key.upper().replace('.', '__')}", str(value))

    set_keys({"output_dir": tmp_path / "output"})
    if request.node.get_closest_marker("in_memory") and "prefect_server" not in request.fixturenames:
        from subjob.testing.memory_api import use_in_memory_prefect

        with use_in_memory_prefect(request.getfixturevalue("tmp_path_factory").mktemp("home")):
            yield set_keys
    else:
        request.getfixturevalue("prefect_server")
        yield set_keys
