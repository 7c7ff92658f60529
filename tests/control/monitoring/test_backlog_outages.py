"""Prefect, the journal or the mail server is down, and the run is still reported, and reported rightly."""

import os
import signal
import subprocess
import sys
from functools import partial
from urllib.parse import urlsplit

import httpx
import pytest
from prefect import get_client
from prefect.client.schemas import StateType
from prefect.flow_engine import run_flow
from prefect.settings import temporary_settings
from prefect.states import Cancelled, Crashed, Running

from subjob import SubjobError, abort, job, note_change, return_code, step
from subjob.blocks.context_writer import delete_context, save_context
from subjob.control import is_resumed
from subjob.control.flow_runs import iter_run_tree, list_task_runs
from subjob.control.monitoring.orphans import report_killed_runs
from subjob.control.recording.effects import claim_effects
from subjob.prefect_internals import drain_queues, run_flow_in_process
from subjob.server import connection
from subjob.server.home import get_home_path
from tests.support.commands import run_subjob
from tests.support.errors import raises_error
from tests.support.relay import start_relay
from tests.support.runs import get_mail_body, read_artifacts, read_journal_events, read_last_run
from tests.support.servers import create_plain_engine, reserve_port

pytestmark = pytest.mark.usefixtures("isolated_runs")


@pytest.fixture
def relay(prefect_server, monkeypatch):
    """The jobs of this test reach Prefect through it, and don't wait long for it."""
    reconnect_timeout = connection.RECONNECT_TIMEOUT_SECONDS

    def set_reconnect_timeout(mode):
        """A server that is up may still drop a connection, and the request must then be sent again."""
        monkeypatch.setattr(connection, "RECONNECT_TIMEOUT_SECONDS", reconnect_timeout if mode == "up" else 0)

    monkeypatch.setattr(connection, "RECHECK_SECONDS", 0)
    drain_queues(60)  # Prefect's queue of events keeps the address that it started with
    with start_relay(urlsplit(prefect_server).port, set_reconnect_timeout) as relay:
        relay.url = f"http://127.0.0.1:{relay.port}/api"
        with temporary_settings({"api.url": relay.url}):
            yield relay
        relay.mode = "up"
        drain_queues(60)


@job
def quiet():
    pass


def list_subjects(mailbox):
    return [mail["Subject"] for mail in mailbox.messages]


@pytest.mark.parametrize(
    ("statuses", "headers"),
    [([503, 503, 200], {}), ([503] * 5, {}), ([503], {"Retry-After": "9"}), ([502], {})],
)
def test_a_busy_server_is_asked_again_a_few_times(statuses, headers, monkeypatch):
    monkeypatch.setattr(connection, "sleep", lambda seconds: None)
    replies = (httpx.Response(status, headers=headers) for status in statuses)
    reply = connection._ServerCircuitBreaker().send(
        lambda request: next(replies), httpx.Request("GET", "http://127.0.0.1/")
    )
    assert (reply.status_code, list(replies)) == (statuses[-1], [])


def test_a_command_that_cannot_reach_prefect_alerts_and_journals(new_database, set_keys, mailbox):
    warehouse = new_database("sqlite")
    set_keys(mailbox.keys | {"connection.warehouse": warehouse.url})
    closed = {"PREFECT_API_URL": f"http://127.0.0.1:{reserve_port()}/api"}
    run_subjob("run", "cdc-status", "-p", "source=pos", env=closed, code=13)
    assert list_subjects(mailbox) == ["[Subjob none] cdc-status failed (code 13)"]
    assert "Error id: server.unreachable" in get_mail_body(mailbox.messages[0])
    assert "It did not start, so no data was changed." in get_mail_body(mailbox.messages[0])
    assert warehouse.run_sql("SELECT kind, code FROM etl_events ORDER BY event_id") == [
        ("error", 13),
        ("end", 13),
    ]
    assert warehouse.run_sql("SELECT job_name, status FROM etl_logs") == [("cdc-status", "FAILED")]


def test_the_alert_uses_a_context_that_is_stored_on_the_server_that_is_down(relay, mailbox, tmp_path):
    save_context("outage", mailbox.keys | {"smtp_password": "mail-secret"})
    try:
        quiet(context="outage")
        relay.mode = "down"
        with raises_error(SubjobError, "server.unreachable") as raised:
            quiet(context="outage")
    finally:
        relay.mode = "up"
        delete_context("outage")
    assert (raised.value.code, list_subjects(mailbox)) == (13, ["[Subjob outage] quiet failed (code 13)"])
    assert read_journal_events(tmp_path / "output")[-1]["code"] == 13
    assert not [path for path in get_home_path().iterdir() if b"mail-secret" in path.read_bytes()]


def test_a_socks_proxy_gets_a_message_and_an_alert(set_keys, mailbox, monkeypatch):
    set_keys(mailbox.keys)
    monkeypatch.delenv("NO_PROXY", raising=False)
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.setattr(os, "isatty", lambda descriptor: False)
    with (
        monkeypatch.context() as proxied,
        raises_error(SubjobError, "proxy.unsupported", parameter="ALL_PROXY"),
    ):
        proxied.setenv("ALL_PROXY", f"socks5://127.0.0.1:{reserve_port()}")
        quiet()
    assert list_subjects(mailbox) == ["[Subjob none] quiet failed (code 11)"]


@pytest.mark.parametrize(("mode", "by_worker"), [("down", False), ("frozen", False), ("down", True)])
def test_work_that_commits_while_prefect_is_gone_gives_code_three(
    mode, by_worker, relay, set_keys, mailbox, tmp_path, monkeypatch
):
    @step(checkpoint=True)
    def load():
        monkeypatch.setattr(connection, "REQUEST_TIMEOUT_SECONDS", 0.1)
        monkeypatch.setattr(connection, "RECHECK_SECONDS", 600)
        relay.mode = mode
        note_change("sales: 3 rows")
        return 3

    @job
    def child():
        return load()

    hook_states = []

    @job(on_completion=[lambda flow, flow_run, state: hook_states.append(state.name)])
    def nightly():
        return child()

    set_keys(mailbox.keys)
    if by_worker:  # it calls the engine, and not the job
        state = run_flow(nightly, get_client(sync_client=True).create_flow_run(nightly), return_type="state")
    else:
        state = nightly(return_state=True)
    assert (return_code(state), state.result(), hook_states) == (3, 3, ["Warning"])
    assert list_subjects(mailbox) == ["[Subjob none] nightly succeeded with warnings (code 3)"]
    assert "Data was changed:\n  sales: 3 rows" in get_mail_body(mailbox.messages[0])
    assert [
        event["code"] for event in read_journal_events(tmp_path / "output") if event["kind"] == "end"
    ] == [0, 0, 3]

    monkeypatch.setattr(connection, "REQUEST_TIMEOUT_SECONDS", 30)
    relay.mode = "up"
    assert read_last_run("nightly").state_name == "Running"
    quiet()
    run = read_last_run("nightly")
    assert [member.state_name for member in iter_run_tree(run)] == ["Completed", "Warning"]
    assert (return_code(run.state), len(read_artifacts(run.id))) == (3, 1)
    assert (len(mailbox.messages), list(get_home_path().glob("*.running"))) == (1, [])


def test_a_run_that_failed_during_an_outage_resumes_after_its_last_checkpoint(relay, set_keys, mailbox):
    calls = []

    @step(checkpoint=True)
    def load():
        calls.append("load")
        relay.mode = "down"
        note_change("sales: 3 rows")

    @job
    def publish():
        calls.append("publish")

    @job
    def chain():
        load()
        publish()

    set_keys(mailbox.keys)
    assert return_code(chain(return_state=True)) == 13
    assert "Data was changed:\n  sales: 3 rows" in get_mail_body(mailbox.messages[0])

    relay.mode = "up"
    report_killed_runs()
    assert read_last_run("chain").state_name == "Failed"
    assert run_flow_in_process(chain, read_last_run("chain"), {}).is_completed()
    assert (calls, len(mailbox.messages)) == (["load", "publish"], 1)


def test_an_append_is_not_committed_unless_the_server_knows_of_it(relay):
    @job
    def appends():
        relay.mode = "down"
        claim_effects("append", ["sales"])

    assert return_code(appends(return_state=True)) == 13


def test_an_outage_that_ends_before_the_run_leaves_no_trace(relay):
    @step(checkpoint=True)
    def load():
        assert not is_resumed()
        relay.mode = "down"

    @job(retries=1)
    def survives():
        load()
        relay.mode = "up"
        if not is_resumed():
            abort("Not yet.")

    assert return_code(survives(return_state=True)) == 0
    assert not list(get_home_path().glob("*.running"))


COMMITS = """
import os, signal
from prefect.logging import get_run_logger
from subjob import job, note_change, step
from subjob.server import connection

@step(checkpoint=True)
def load(die):
    note_change("sales: 3 rows")
    if die:
        os.kill(os.getpid(), signal.SIGKILL)
    connection.RECONNECT_TIMEOUT_SECONDS = 0
    print("Committed", flush=True)
    input()

@step
def tidy():
    get_run_logger().info("Tidied up.")

@job
def commits(die: bool = False):
    load(die)
    for _ in range(20):
        tidy()

if __name__ == "__main__":
    commits(die=True)
"""


def test_a_command_ends_soon_after_prefect_is_gone(relay, set_keys, mailbox, tmp_path):
    """Prefect would retry each of its 60 queued events for 8 seconds, which is past the test's time limit."""
    (tmp_path / "commits.py").write_text(COMMITS)
    set_keys(mailbox.keys)
    command = [sys.executable, "-m", "subjob", "run", tmp_path / "commits.py", "--strict"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=os.environ | {"PREFECT_API_URL": relay.url}, **pipes) as process:
        next(line for line in process.stdout if line == "Committed\n")
        relay.mode = "down"
        output, _ = process.communicate("\n")
    assert (process.returncode, "Traceback" in output) == (3, False), output
    assert "sales: 3 rows" in get_mail_body(mailbox.messages[0])


def test_a_killed_runs_alert_stays_pending_until_its_password_is_known(
    set_keys, mailbox, tmp_path, monkeypatch
):
    keys = mailbox.keys | {"smtp_password": "mail-secret"}
    (tmp_path / "commits.py").write_text(COMMITS)
    environment = os.environ | {f"SUBJOB_{key.upper()}": value for key, value in keys.items()}
    assert (
        subprocess.run([sys.executable, tmp_path / "commits.py"], env=environment).returncode
        == -signal.SIGKILL
    )

    assert return_code(quiet(return_state=True)) == 0
    assert (read_last_run("commits").state_name, mailbox.messages) == ("Crashed", [])
    assert not [path for path in get_home_path().iterdir() if b"mail-secret" in path.read_bytes()]

    set_keys(keys | {"smtp_port": reserve_port()})  # that password is for another server
    quiet()
    assert mailbox.messages == []

    set_keys(keys)
    quiet(), quiet()
    assert list_subjects(mailbox) == ["[Subjob none] commits failed (code 17)"]
    assert all(
        text in get_mail_body(mailbox.messages[0]) for text in ("sales: 3 rows", "-p die=true --resume")
    )


def test_a_worker_reports_a_cancellation_whatever_its_message(set_keys, mailbox):
    set_keys(mailbox.keys)
    run = get_client(sync_client=True).create_flow_run(quiet, state=Running())
    quiet.on_cancellation_hooks[0](quiet, run, Cancelled(message="Stopped by an automation."))
    assert list_subjects(mailbox) == ["[Subjob none] quiet was cancelled (code 17)"]
    assert "Error id: run.cancelled" in get_mail_body(mailbox.messages[0])


def test_a_worker_reports_a_run_that_crashed_elsewhere_once(set_keys, mailbox):
    set_keys(mailbox.keys)
    run = get_client(sync_client=True).create_flow_run(quiet, state=Running())
    for _ in range(2):
        quiet.on_crashed_hooks[0](quiet, run, Crashed(message="Its process exited with -9."))
    assert list_subjects(mailbox) == ["[Subjob none] quiet failed (code 17)"]
    assert "exited with -9.\n  Error id: run.killed" in get_mail_body(mailbox.messages[0])


@pytest.mark.parametrize("fails", [True, False])
def test_a_locked_journal_blocks_neither_the_alert_nor_the_end(
    fails, new_database, set_keys, mailbox, tmp_path, monkeypatch
):
    warehouse = new_database("postgresql")
    set_keys(mailbox.keys | {"connection.warehouse": warehouse.url})
    quiet()

    @job
    def locked_out():
        if fails:
            abort("It broke.")

    with create_plain_engine(warehouse.url).connect() as holder:
        holder.exec_driver_sql("BEGIN; LOCK TABLE etl_events")
        if fails:  # only the alert frees the table
            mailbox.on_message = partial(holder.exec_driver_sql, "ROLLBACK")
            monkeypatch.setattr("subjob.control.monitoring.job_end._WAIT_BEFORE_ALERT_SECONDS", 0)
        else:
            monkeypatch.setattr("subjob.control.monitoring.journal.FLUSH_SECONDS", 2)
        assert return_code(locked_out(return_state=True)) == (14 if fails else 3)

    assert len(mailbox.messages) == 1
    in_table = [
        kind for (kind,) in warehouse.run_sql("SELECT kind FROM etl_events WHERE job_name = 'locked-out'")
    ]
    in_file = [event["kind"] for event in read_journal_events(tmp_path / "output")]
    assert (in_table, in_file) == (
        (["start", "resume", "error", "end"], []) if fails else ([], ["start", "resume", "end", "warning"])
    )


def test_steps_and_child_jobs_are_found_past_the_servers_page_size(monkeypatch):
    @job
    def parent():
        for _ in range(3):
            quiet()

    parent()
    client, run = get_client(sync_client=True), read_last_run("parent")
    for name in ("read_flow_runs", "read_task_runs"):
        read = getattr(type(client), name)
        monkeypatch.setattr(
            type(client), name, lambda *args, read=read, **query: read(*args, **query, limit=2)
        )
    assert len(list(iter_run_tree(run))) == 4
    assert len(list_task_runs(run, StateType.COMPLETED)) == 3
    assert list_task_runs(run, StateType.RUNNING) == []
