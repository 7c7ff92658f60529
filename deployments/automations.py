"""Server-side automations. A run that never starts, or whose machine fails, can't send its own alert."""

import re
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from datetime import timedelta
from functools import partial
from typing import Any
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.base import ServerType
from prefect.client.schemas import StateType
from prefect.client.schemas.objects import BlockDocument
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule
from prefect.client.schemas.sorting import AutomationSort, FlowSort
from prefect.events.actions import ChangeFlowRunState, SendNotification
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture
from prefect.events.schemas.events import ResourceSpecification
from prefect.logging import get_logger

from subjob.blocks import storage
from subjob.blocks.context_reader import LINKED_BLOCKS, get_linked_block_names, read_context_block
from subjob.blocks.services import MailServer
from subjob.configuration.settings import NO_CONTEXT, MailSettings
from subjob.control import Context
from subjob.control.alerting.outbox import load_notification_block
from subjob.control.context import resolve_context
from subjob.deployments.serving import TAG, TAG_FILTER, iter_tagged_deployments
from subjob.errors import SubjobError
from subjob.server.connection import iter_all_results

SUCCESS_TIMEOUT = timedelta(hours=26)
# Prefect's heartbeat comes every three minutes. But if a run starts soon after the scheduler has created it,
# the server holds back its state events for 15 minutes, so a shorter limit would take its end for silence.
HEARTBEAT_TIMEOUT = timedelta(minutes=20)
REFRESH_SECONDS = 60
_MAIL_TYPE = LINKED_BLOCKS["mail_block"][0]
# How Prefect's runner and workers describe a run that ended before any of its state hooks could be loaded.
_FAILED_START_MESSAGES = [
    "Process exited with status code: 1.*",
    "Flow run infrastructure exited with non-zero status code 1.*",
    "Flow run could not *",
    "Failed to submit *",
]


def create_automations(context: Context, flows: Iterable[str]) -> list[str]:
    """Make Subjob's automations match the current schedules, and return their names.

    One that is unchanged is kept, because recreating it would restart its timeout.
    """
    client = get_client(sync_client=True)
    read_flows = partial(client.read_flows, deployment_filter=TAG_FILTER, sort=FlowSort.NAME_ASC)
    flows = sorted({*flows, *(flow.name for flow in iter_all_results(read_flows))})
    expected = [build_heartbeat_automation(context, flows)]
    if _resolve_notification_blocks(context):
        expected.append(build_failed_start_automation(context, flows))
        daily_deployments = filter(_has_daily_schedule, iter_tagged_deployments())
        expected += [build_no_success_automation(context, deployment) for deployment in daily_deployments]

    existing = iter_all_results(partial(client.read_automations, sort=AutomationSort.CREATED_DESC))
    outdated = {saved.id: _dump_definition(saved) for saved in existing if TAG in saved.tags}
    for automation in expected:  # these come first, so that a failure leaves the old ones in place
        definition = _dump_definition(automation)
        if matching_id := next((key for key in outdated if outdated[key] == definition), None):
            del outdated[matching_id]
        else:
            client.create_automation(automation)
    for key in outdated:
        client.delete_automation(key)
    return [automation.name for automation in expected]


@contextmanager
def keep_automations_updated(context_name: str, flows: Collection[str]) -> Iterator[None]:
    """In this block, periodically apply the UI's changes to schedules and alert settings."""
    stopped = threading.Event()

    def refresh_periodically() -> None:
        while not stopped.wait(REFRESH_SECONDS):
            try:
                create_automations(resolve_context(context_name, {}), flows)
            except (SubjobError, httpx.HTTPError) as error:
                get_logger("runner").warning("The automations were not updated: %s", error)

    threading.Thread(target=copy_context().run, args=[refresh_periodically], daemon=True).start()
    try:
        yield
    finally:
        stopped.set()


def list_alert_warnings(context: Context) -> list[str]:
    """Return a warning for each reason that the automations' alerts will not be delivered."""
    warnings = []
    if _is_cloud() and context.settings.alert_email:
        warnings.append(
            "Prefect Cloud can't load Subjob's mail block, so the automations don't mail alert_email. "
            "They use alert_blocks, where you can name an email block of Prefect Cloud."
        )
    if not _resolve_notification_blocks(context):
        keys = "alert_blocks" if _is_cloud() else "alert_email or alert_blocks"
        warnings.append(f"The automations alert nobody. Save {keys} in the context, then run this again.")
    return warnings


def build_no_success_automation(
    context: Context, deployment: DeploymentResponse, within: timedelta = SUCCESS_TIMEOUT
) -> AutomationCore:
    summary = f"{deployment.name} has had no success for {within / timedelta(hours=1):.0f} hours"
    remedy = "Check that its schedule is on and that a worker is running, then look at its last run."
    trigger = EventTrigger(
        match_related=ResourceSpecification({"prefect.resource.id": f"prefect.deployment.{deployment.id}"}),
        expect={"prefect.flow-run.Completed", "prefect.flow-run.Warning"},
        posture=Posture.Proactive,
        within=within,
    )
    notifications = _build_notifications(context, summary, f"{summary}. {remedy}")
    return AutomationCore(name=summary, tags=[TAG], trigger=trigger, actions=[*notifications])


def build_heartbeat_automation(
    context: Context, flows: Iterable[str], within: timedelta = HEARTBEAT_TIMEOUT
) -> AutomationCore:
    reason = f"It has sent no heartbeat for {within / timedelta(minutes=1):.0f} minutes."
    body = f"The run {{{{ flow_run.name }}}} was marked as crashed. {reason}\n{{{{ flow_run|ui_url }}}}"
    trigger = EventTrigger(
        match=ResourceSpecification({"prefect.resource.id": "prefect.flow-run.*"}),
        match_related=_build_flow_filter(flows),
        after={"prefect.flow-run.heartbeat"},
        expect={"prefect.flow-run.*"},
        for_each={"prefect.resource.id"},
        posture=Posture.Proactive,
        within=within,
    )
    crash = ChangeFlowRunState(state=StateType.CRASHED, message=reason)
    notifications = _build_notifications(context, "{{ flow.name }} has gone silent (code 17)", body)
    return AutomationCore(
        name="A run has gone silent", tags=[TAG], trigger=trigger, actions=[crash, *notifications]
    )


def build_failed_start_automation(context: Context, flows: Iterable[str]) -> AutomationCore:
    body = (
        "The run {{ flow_run.name }} did not start. Usually its job can't be imported, or its project can't "
        "be fetched. Its log says why.\n{{ flow_run|ui_url }}"
    )
    return AutomationCore(
        name="A run could not start",
        tags=[TAG],
        trigger=EventTrigger(
            match=ResourceSpecification(
                {"prefect.resource.id": "prefect.flow-run.*", "prefect.state-message": _FAILED_START_MESSAGES}
            ),
            match_related=_build_flow_filter(flows),
            expect={"prefect.flow-run.Crashed"},
            for_each={"prefect.resource.id"},
        ),
        actions=[*_build_notifications(context, "{{ flow.name }} could not start", body)],
    )


def _build_flow_filter(flows: Iterable[str]) -> ResourceSpecification:
    return ResourceSpecification({"prefect.resource.role": "flow", "prefect.resource.name": list(flows)})


def _dump_definition(automation: AutomationCore) -> dict[str, Any]:
    return automation.model_dump(include={"name", "trigger", "actions"})


def _has_daily_schedule(deployment: DeploymentResponse) -> bool:
    """A weekly or monthly flow is meant to go 26 hours without a run."""
    return not deployment.paused and any(
        entry.active and _is_daily(entry.schedule) for entry in deployment.schedules
    )


def _is_daily(schedule: object) -> bool:
    if isinstance(schedule, CronSchedule):
        return schedule.cron.split()[2:5] == ["*"] * 3 or schedule.cron in ("@daily", "@midnight", "@hourly")
    return isinstance(schedule, IntervalSchedule) and schedule.interval <= timedelta(days=1)


def _is_cloud() -> bool:
    return get_client(sync_client=True).server_type is ServerType.CLOUD


def _resolve_notification_blocks(context: Context) -> list[UUID]:
    """The server sends these alerts, so it can use only what is saved in blocks."""
    blocks = []
    for slug in context.settings.alert_blocks:
        load_notification_block(slug)  # raises if there is none
        blocks.append(storage.find_block(*slug.split("/", 1)))
    if context.file and not _is_cloud():
        blocks.append(_save_file_mail_block(context))
    elif context.name != NO_CONTEXT and not _is_cloud():
        mail_name = get_linked_block_names(read_context_block(context.name)).get("mail_block", "")
        if (mail := storage.find_block(_MAIL_TYPE, mail_name)) and mail.data.get("alert_email"):
            blocks.append(mail)
    return [block.id for block in blocks if block]


def _save_file_mail_block(context: Context) -> BlockDocument | None:
    """The server can't read a context file, so the file's mail settings are copied to a block."""
    name = re.sub(r"[^a-z0-9]+", "-", context.name.lower()) + "--from-file"
    if not context.settings.alert_email:
        storage.delete_block(_MAIL_TYPE, name)
        return None
    mail = MailServer(**{key: getattr(context.settings, key) for key in MailSettings.model_fields})
    return storage.find_block(_MAIL_TYPE, storage.save_block(mail, name))


def _build_notifications(context: Context, subject: str, body: str) -> list[SendNotification]:
    subject = f"[Subjob {context.name}] {subject}"
    blocks = _resolve_notification_blocks(context)
    return [SendNotification(block_document_id=block, subject=subject, body=body) for block in blocks]
