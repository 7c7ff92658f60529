import secrets

import pytest
from prefect import get_client
from prefect.blocks.notifications import CustomWebhookNotificationBlock
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.schedules import CronSchedule

from subjob.blocks.context_writer import delete_context, save_context
from subjob.control.context import resolve_context
from subjob.deployments.automations import create_automations, list_alert_warnings
from tests.support.servers import reserve_port

AUTOMATION_NAMES = ["A run has gone silent", "zz-yearly has had no success for 26 hours"]


@pytest.fixture
def client(prefect_server):
    client = get_client(sync_client=True)
    yield client
    for automation in client.read_automations():
        client.delete_automation(automation.id)


@pytest.fixture
def name(set_keys, mailbox):
    name = f"c{secrets.token_hex(4)}"
    save_context(name, mailbox.keys)
    yield name
    delete_context(name)


def test_other_teams_deployments_do_not_hide_ours_and_a_right_automation_is_kept(client, name):
    flow, context = client.create_flow_from_name(name), resolve_context(name, {})
    schedules = [
        DeploymentScheduleCreate(schedule=CronSchedule(cron=cron)) for cron in ("0 0 1 1 *", "0 2 * * *")
    ]
    try:
        for number in range(200):
            client.create_deployment(flow, f"other-{number}")
        client.create_deployment(flow, "zz-yearly", schedules=schedules, tags=["subjob"])
        assert set(AUTOMATION_NAMES) <= set(create_automations(context, []))
        first = {automation.id for automation in client.read_automations()}
        create_automations(context, [])
        assert {automation.id for automation in client.read_automations()} == first
    finally:
        client.delete_flow(flow)
    create_automations(context, [])
    assert AUTOMATION_NAMES[1] not in [automation.name for automation in client.read_automations()]


def test_on_prefect_cloud_the_automations_use_alert_blocks_and_not_the_mail_block(client, name, monkeypatch):
    monkeypatch.setattr("subjob.deployments.automations._is_cloud", lambda: True)
    assert "alert nobody" in list_alert_warnings(resolve_context(name, {}))[1]

    hook = CustomWebhookNotificationBlock(name=name, url=f"http://127.0.0.1:{reserve_port()}").save(name)
    context = resolve_context(name, {"alert_blocks": f"custom-webhook/{name}"})
    create_automations(context, [])
    [silent] = [
        automation for automation in client.read_automations() if automation.name == AUTOMATION_NAMES[0]
    ]
    client.delete_block_document(hook)
    assert [action.block_document_id for action in silent.actions[1:]] == [hook]
