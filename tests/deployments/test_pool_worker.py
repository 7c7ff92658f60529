"""A server, `prefect deploy --all` and a worker."""

import os
import subprocess
import sys
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path

import pytest
from prefect import get_client
from prefect.deployments import run_deployment
from prefect.states import Scheduled

from subjob import return_code
from subjob.blocks.context_writer import delete_context
from subjob.control.context import resolve_context
from subjob.deployments.automations import (
    build_failed_start_automation,
    build_heartbeat_automation,
    build_no_success_automation,
)
from subjob.flows import list_flow_names
from subjob.projects.scaffold import create_example_project
from tests.support.commands import run_subjob
from tests.support.daily_load import DATAMART, DAY, create_daily_load_shop
from tests.support.runs import read_last_run
from tests.support.servers import run_process, wait_until

ROOT = Path(__file__).parents[2]
PREFECT = [sys.executable, "-m", "prefect"]
IMPORT_ON_WORKER = "import os\nif 'PREFECT__FLOW_RUN_ID' in os.environ: import removed_package"
KILLED_JOB = """
import os, time
import httpx
from prefect.runtime import flow_run
from subjob import job

@job
def lost():
    url = os.environ["PREFECT_API_URL"] + "/events/filter"
    heartbeats = {
        "event": {"name": ["prefect.flow-run.heartbeat"]},
        "resource": {"id": [f"prefect.flow-run.{flow_run.id}"]},
    }
    while not httpx.post(url, json={"filter": heartbeats}, timeout=60).json()["events"]:
        time.sleep(0.2)
    os.kill(os.getpid(), 9)

lost()
"""


def test_the_deployments_run_on_a_worker_retry_from_their_checkpoints_and_are_watched(
    prefect_server, new_database, mailbox, tmp_path, stack
):
    client = get_client(sync_client=True)
    chain = stack.enter_context(
        create_daily_load_shop(tmp_path, new_database("mysql"), new_database("postgresql"))
    )
    keys = chain.keys | mailbox.keys
    run_subjob("context", "save", "prod", *(f"--set={key}={value}" for key, value in keys.items()))
    stack.callback(delete_deployed_objects, client)
    run_subjob("prepare", "--context", "prod")
    subprocess.run([*PREFECT, "--no-prompt", "deploy", "--all"], cwd=ROOT, check=True)

    deployments = {deployment.name: deployment for deployment in client.read_deployments()}
    assert sorted(deployments) == list_flow_names()
    [nightly], [chained] = deployments["customer-360"].schedules, deployments["daily-load"].schedules
    assert (nightly.active, nightly.schedule.timezone, chained.active) == (True, "Asia/Ho_Chi_Minh", False)
    assert deployments["customer-360"].global_concurrency_limit.limit == 1
    assert "customer-360 has had no success for 26 hours" in run_subjob("prepare", "--context", "prod")
    client.update_deployment_schedule(deployments["customer-360"].id, nightly.id, active=False)

    worker = [*PREFECT, "worker", "start", "--pool", "subjob"]
    environment = os.environ | {"PREFECT_WORKER_QUERY_SECONDS": "0.5"}
    stack.enter_context(
        run_process(worker, tmp_path / "worker.log", lambda: True, env=environment, cwd=tmp_path)
    )

    chain.warehouse.run_sql("CREATE TABLE daily_sales_by_tier (other INT)")
    remote = ("run", "daily-load", "-e", "prod", "-p", f"business_date={DAY}", "-r", "remote", "-l", "INFO")
    assert "| ERROR" in run_subjob(*remote, code=12)
    assert chain.warehouse.run_sql("SELECT tier FROM customer_360 ORDER BY customer_id") == [
        ("GOLD",),
        ("BRONZE",),
    ]
    wait_until(lambda: mailbox.messages)  # the alert comes after the final state
    assert [mail["Subject"] for mail in mailbox.messages] == ["[Subjob prod] daily-load failed (code 12)"]

    chain.warehouse.run_sql("DROP TABLE daily_sales_by_tier")
    client.set_flow_run_state(
        read_last_run("daily-load").id, Scheduled(name="AwaitingRetry")
    )  # as the UI's Retry
    leaky = run_deployment(
        "customer-360/customer-360", parameters={"context_params": {"api_token": "hidden"}}, timeout=0
    )
    wait_until(lambda: read_last_run("daily-load").state_name == "Completed")
    assert chain.read_steps("skip") == ["wait-for-orders", "load-orders", "customer-360"]
    assert chain.read_datamart() == DATAMART

    wait_until(lambda: client.read_flow_run(leaky.id).state.is_final())
    leaky = client.read_flow_run(leaky.id)
    assert (return_code(leaky.state), leaky.parameters["context_params"]) == (11, {"api_token": "***"})

    # A team's own job reaches the worker in the same way, with its shared module and its context file.
    project = tmp_path / "project"
    create_example_project(project)
    subprocess.run([*PREFECT, "--no-prompt", "deploy", "--all"], cwd=project, check=True)
    project_run = run_deployment("load-orders/load-orders", poll_interval=0.5)
    assert (project_run.state_name, project_run.parameters) == ("Completed", {"context": "contexts/dev.yaml"})
    assert (project / "warehouse.db").exists()

    context, soon = resolve_context("prod", {}), timedelta(seconds=10)
    client.create_automation(build_no_success_automation(context, deployments["copy-tables"], soon))
    client.create_automation(build_heartbeat_automation(context, ["lost"], soon))
    client.create_automation(build_failed_start_automation(context, ["load-orders"]))
    source = project / "jobs/load_orders.py"
    source.write_text(source.read_text() + IMPORT_ON_WORKER)
    output = run_subjob("run", "load-orders", "-e", "contexts/dev.yaml", "-r", "remote", cwd=project, code=11)
    assert "can't be imported. ModuleNotFoundError: No module named 'removed_package'" in output
    (tmp_path / "lost.py").write_text(KILLED_JOB)
    subprocess.run([sys.executable, tmp_path / "lost.py"], env=environment | {"PREFECT_HOME": str(tmp_path)})
    for subject in ("copy-tables has had no success", "lost has gone silent", "load-orders could not start"):
        wait_until(lambda subject=subject: any(subject in mail["Subject"] for mail in mailbox.messages))
    wait_until(lambda: read_last_run("lost").state_name == "Crashed")


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def delete_deployed_objects(client):
    for automation in client.read_automations():
        client.delete_automation(automation.id)
    for deployment in client.read_deployments():
        client.delete_deployment(deployment.id)
    delete_context("prod")
