import pytest

from tests.support import services
from tests.support.directory import run_slapd

server = services.server


@pytest.fixture(scope="session")
def _directory(tmp_path_factory):
    with run_slapd(tmp_path_factory.mktemp("slapd")) as directory:
        yield directory


@pytest.fixture
def directory(_directory, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(_directory.authority))
    return _directory
