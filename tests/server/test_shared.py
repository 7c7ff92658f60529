"""The temporary server that commands share."""

import json
import threading

import httpx
import pytest
from filelock import FileLock

from subjob.server import shared
from subjob.server.home import is_lock_held
from subjob.server.local import ServerAddress
from tests.support.commands import run_subjob, start_subjob
from tests.support.runs import read_journal_events
from tests.support.servers import wait_until

GREET = """
from subjob import job

@job
def greet(name: str):
    print("Hello", name)
"""


def test_with_no_server_commands_share_one_that_has_a_password_and_ends_by_itself(tmp_path):
    environment = {
        "PREFECT_API_URL": "",
        "PREFECT_HOME": str(tmp_path / "home"),
        "SUBJOB_SERVER_IDLE_SECONDS": "120",
    }
    options = {"env": environment, "cwd": tmp_path}
    (tmp_path / "own.py").write_text(GREET)
    (tmp_path / "dev.properties").write_text("city=Hue\ndb_password=enc\\:system.encryption.key.v1\\:QQ\n")
    listing = start_subjob("context", "list", **options)
    saved = run_subjob(
        "context", "save", "dev", "--from=dev.properties", "--set=defaults.name=Hue", "--default", **options
    )
    assert "var.city" in saved
    assert "--set db_password=" in saved
    assert "Error" not in listing.communicate()[0]

    [address_file] = tmp_path.glob("home/subjob/server-*/address.json")
    record = json.loads(address_file.read_text())
    try:
        assert "Hello Hue" in run_subjob("run", "own.py", **options)
        assert {event["context_name"] for event in read_journal_events(tmp_path / "output")} == {"dev"}
        assert [path.name for path in address_file.parent.glob("*.server")] == [record["lock"]]
        assert address_file.stat().st_mode & 0o077 == 0
        url = f"{record['url']}/api/block_documents/filter"
        assert httpx.post(url).status_code == 401
        assert httpx.post(url, auth=tuple(record["login"].split(":"))).status_code == 200
    finally:
        address_file.unlink()  # as if a newer server had replaced it
        wait_until(lambda: not address_file.with_name(record["lock"]).exists())


@pytest.fixture
def registration(tmp_path, monkeypatch):
    monkeypatch.setattr(shared, "_POLL_SECONDS", 0.01)
    return shared.ServerRegistration(tmp_path, ServerAddress("http://127.0.0.1:1", "a:b"))


def test_an_idle_server_ends_but_never_while_a_command_uses_it(registration, tmp_path):
    thread = threading.Thread(target=registration.wait_until_idle)  # the tests' idle time is 0
    (tmp_path / "killed.command").touch()
    with FileLock(tmp_path / "running.command"):
        thread.start()
        wait_until(lambda: not (tmp_path / "killed.command").exists())
        assert thread.is_alive()
        assert shared._find_running_server(tmp_path) == ServerAddress("http://127.0.0.1:1", "a:b")
    thread.join()
    assert shared._find_running_server(tmp_path) is None


def test_a_server_that_was_killed_or_lost_its_database_is_not_used(registration, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shared, "_get_database_inode", lambda: "another file")
        assert shared._find_running_server(tmp_path) is None
    [lock] = tmp_path.glob("*.server")
    assert is_lock_held(lock)
    registration._liveness_lock.release()
    assert shared._find_running_server(tmp_path) is None


def test_an_upgrade_starts_a_new_server(tmp_path, monkeypatch):
    before = shared._compute_fingerprint()
    assert shared._compute_fingerprint() == before
    (tmp_path / "shared.py").touch()
    monkeypatch.setattr(shared, "__file__", str(tmp_path / "shared.py"))
    assert shared._compute_fingerprint() != before
