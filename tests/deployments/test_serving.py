import asyncio
import signal
from datetime import UTC, datetime, timedelta

import httpx
import yaml
from prefect import get_client
from prefect.client.schemas.filters import LogFilter, LogFilterFlowRunId
from prefect.flow_engine import run_flow
from prefect.states import Cancelling, Scheduled

from subjob import job, warn
from subjob.control.context import resolve_context
from subjob.deployments.runner import OldestFirstRunner
from subjob.deployments.serving import build_job_deployment
from subjob.errors import UsageError
from subjob.flows.cdc_sync import cdc_sync
from subjob.flows.daily_load import daily_load
from subjob.server.local import ServerAddress
from subjob.server.selection import use_server_address
from tests.support.commands import run_subjob, start_subjob
from tests.support.errors import raises_error
from tests.support.runs import get_mail_body, read_last_run
from tests.support.servers import reserve_port, wait_until

USER_JOB = """
from pathlib import Path
from subjob import job, warn

@job
def touch(name: str = "scheduled"):
    Path(__file__).with_name(name).touch()
    warn("Touched.", 6)
"""
IMPORT_IN_SERVED_RUN = "import os\nif 'PREFECT__FLOW_RUN_ID' in os.environ: import removed_package"
BLOCKED_CHILD_JOB = """
import signal
from pathlib import Path
from subjob import job, step

@step
def block():
    Path(__file__).with_name("blocked").touch()
    signal.pause()

@job
def blocked_child():
    block()

@job
def cancelled_parent():
    blocked_child(return_state=True)
    Path(__file__).with_name("continued").touch()
"""


def test_serve_is_behind_a_password_runs_a_users_job_and_other_commands_find_it(tmp_path, mailbox):
    (tmp_path / "jobs.py").write_text(USER_JOB)
    options = {"env": {"PREFECT_API_URL": "", "PREFECT_HOME": str(tmp_path / "home")}, "cwd": tmp_path}
    port = reserve_port()
    serving = start_subjob("serve", "jobs.py", "--schedule", "touch=0 5 1 1 *", "--port", port, **options)
    try:
        banner = serving.stdout.readline() + serving.stdout.readline()
        assert f"http://127.0.0.1:{port}" in banner, banner
        login_file = tmp_path / "home" / "subjob" / "serve.login"
        assert login_file.stat().st_mode & 0o077 == 0
        assert login_file.read_text() not in banner

        url = f"http://127.0.0.1:{port}/api/deployments/filter"
        assert httpx.post(url).status_code == 401
        response = httpx.post(
            url, auth=tuple(login_file.read_text().split(":")), headers={"Origin": "http://a.test"}
        )
        assert "access-control-allow-origin" not in response.headers
        schedules = {item["name"]: item["schedules"] for item in response.json()}
        assert [item["schedule"]["cron"] for item in schedules["touch"]] == ["0 5 1 1 *"]
        assert [item["active"] for item in schedules["daily-load"]] == [False]

        output = run_subjob(
            "run", "jobs.py:touch", "-p", "name=asked", "-r", "remote", "--strict", code=6, **options
        )
        assert "| WARNING" in output
        assert (tmp_path / "asked").exists()

        # Only the served process fails to import it.
        (tmp_path / "jobs.py").write_text(f"{IMPORT_IN_SERVED_RUN}\n{USER_JOB}")
        output = run_subjob("run", "jobs.py:touch", "-r", "remote", keys=mailbox.keys, code=11, **options)
        cause = "can't be imported. ModuleNotFoundError: No module named 'removed_package'"
        assert f"touch ended as Failed. Code 11 in touch: The job touch {cause}" in output
        [mail] = wait_until(lambda: mailbox.messages)
        assert mail["Subject"] == "[Subjob none] touch failed (code 11)"
        assert cause in get_mail_body(mail)
    finally:
        serving.send_signal(signal.SIGTERM)
        serving.communicate()
    assert serving.returncode == 0
    assert not (tmp_path / "home" / "subjob" / "serve.json").exists()


def test_cancelling_a_served_run_cancels_its_child_job_and_alerts_once(mailbox, tmp_path):
    (tmp_path / "jobs.py").write_text(BLOCKED_CHILD_JOB)
    (tmp_path / "test.yaml").write_text(yaml.safe_dump(mailbox.keys))
    options = {"env": {"PREFECT_API_URL": "", "PREFECT_HOME": str(tmp_path / "home")}, "cwd": tmp_path}
    port = reserve_port()
    serving = start_subjob("serve", "jobs.py", "--context", "test.yaml", "--port", port, **options)
    try:
        assert any("Serving" in line for line in serving.stdout)
        with use_server_address(
            ServerAddress(f"http://127.0.0.1:{port}", (tmp_path / "home/subjob/serve.login").read_text())
        ):
            client = get_client(sync_client=True)
            deployment = client.read_deployment_by_name("cancelled-parent/cancelled-parent")
            parent = client.create_flow_run_from_deployment(deployment.id)
            wait_until((tmp_path / "blocked").exists)
            client.set_flow_run_state(parent.id, Cancelling())
            wait_until(lambda: client.read_flow_run(parent.id).state.is_final())
            states = [read_last_run(name).state_name for name in ("cancelled-parent", "blocked-child")]
    finally:
        serving.send_signal(signal.SIGTERM)
        serving.communicate()
    assert states == ["Cancelled", "Cancelled"]
    subjects = [mail["Subject"].partition("] ")[2] for mail in mailbox.messages]
    assert subjects == ["cancelled-parent was cancelled (code 17)"]
    assert not (tmp_path / "continued").exists()


def test_a_deployments_log_is_on_the_server_when_its_run_ends(set_keys):
    client, messages = get_client(sync_client=True), []

    def read_log(flow, flow_run, state):
        of_run = LogFilter(flow_run_id=LogFilterFlowRunId(any_=[flow_run.id]))
        messages.extend(log.message for log in client.read_logs(of_run))

    @job(on_completion=[read_log])
    def followed():
        warn("Last words.")

    deployment = client.create_deployment(client.create_flow(followed), "followed")
    try:
        run_flow(followed, client.create_flow_run_from_deployment(deployment))
    finally:
        client.delete_deployment(deployment)
    assert any("Last words." in message for message in messages)


def test_a_schedule_that_was_switched_on_in_the_ui_outlasts_a_restart(prefect_server):
    client, context = get_client(sync_client=True), resolve_context("none", {})

    def serve(cron=None):
        return client.read_deployment(build_job_deployment(daily_load, context, cron).apply())

    first = serve()
    try:
        client.update_deployment_schedule(first.id, first.schedules[0].id, active=True)
        assert [item.active for item in serve().schedules] == [True]
        assert [item.active for item in serve("off").schedules] == [False]
    finally:
        client.delete_deployment(first.id)


def test_a_schedule_needs_the_required_parameters_from_the_context_or_from_the_ui(prefect_server):
    client = get_client(sync_client=True)
    context = resolve_context("none", {"defaults.source": "a", "defaults.target": "b"})
    with raises_error(UsageError, "parameter.missing", parameter="subscriber"):
        build_job_deployment(cdc_sync, context, "* * * * *")
    saved = build_job_deployment(cdc_sync, context, None)
    saved.parameters["subscriber"] = "typed-in-the-ui"
    deployment_id = saved.apply()
    try:
        assert (
            build_job_deployment(cdc_sync, context, "* * * * *").parameters["subscriber"] == "typed-in-the-ui"
        )
    finally:
        client.delete_deployment(deployment_id)


def test_overdue_runs_are_started_oldest_first_and_one_at_a_time(prefect_server):
    client, now = get_client(sync_client=True), datetime.now(UTC)
    runner = OldestFirstRunner([build_job_deployment(daily_load, resolve_context("none", {}), "off")])
    deployment = client.read_deployment_by_name("daily-load/daily-load").id
    for days in (2, 3, 1):
        due = Scheduled(scheduled_time=now - timedelta(days=days))
        run = client.create_flow_run_from_deployment(deployment, state=due, name=f"{days} days late")
        if days == 3:  # it found no free slot, so the server now lists it last
            client.set_flow_run_state(run.id, Scheduled(name="AwaitingConcurrencySlot"), force=True)

    async def poll():
        polls = []
        async with runner:
            poller = runner._scheduled_run_poller
            while runs := await poller._get_scheduled_flow_runs():
                polls.append([run.name for run in runs])
                poller._submitting_flow_run_ids.add(runs[0].id)  # as the poller does while the run goes on
                await runner._client.delete_flow_run(runs[0].id)
                assert await poller._get_scheduled_flow_runs() == []
                poller._submitting_flow_run_ids.clear()
        return polls

    try:
        assert asyncio.run(poll()) == [["3 days late"], ["2 days late"], ["1 days late"]]
    finally:
        client.delete_deployment(deployment)
