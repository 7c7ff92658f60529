"""Delivering alerts. An alert is saved on this machine until every channel has accepted it."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any
from uuid import uuid4

from filelock import FileLock
from prefect.blocks.core import Block
from pydantic import BaseModel, ValidationError

from subjob.configuration.keys import overlay_keys
from subjob.configuration.masking import MASK, mask
from subjob.configuration.settings import NO_CONTEXT, MailSettings, Settings
from subjob.control.alerting.fallback_context import build_fallback_context
from subjob.control.context import Context
from subjob.control.monitoring.run_files import RETENTION_SECONDS
from subjob.errors import SubjobError, UsageError
from subjob.prefect_internals import resolve_result
from subjob.server.home import get_home_path, write_private_file
from subjob.services.mail import RecipientsError, send_message

_LOGIN_KEYS = ("smtp_host", "smtp_port", "smtp_user")


class Alert(BaseModel):
    subject: str
    body: str
    context_name: str
    mail_keys: dict[str, str]
    recipients: list[str]  # these two hold the channels that have not accepted it yet
    blocks: list[str]
    created_at: datetime


def has_channels(settings: Settings) -> bool:
    return bool(settings.alert_email or settings.alert_blocks)


def get_mail_keys(settings: Settings) -> dict[str, str]:
    """Return the mail settings with the password masked, so that a file can store them."""
    keys = {key: settings.keys[key] for key in MailSettings.model_fields if key in settings.keys}
    return keys | {"smtp_password": MASK} if "smtp_password" in keys else keys


def apply_mail_keys(settings: Settings, saved: Mapping[str, str]) -> Settings:
    """The settings with the saved mail keys. Their password is kept only for the same server and user."""
    keys = {key: saved.get(key) for key in MailSettings.model_fields}
    if keys["smtp_password"] and all(keys[key] == settings.keys.get(key) for key in _LOGIN_KEYS):
        keys["smtp_password"] = settings.keys.get("smtp_password", MASK)
    return overlay_keys(settings, keys, {})


def load_notification_block(slug: str) -> Any:
    try:
        block = resolve_result(Block.load(slug))
    except ValueError:
        block = None
    if not hasattr(block, "notify"):
        cause = f"There is no notification block {slug}."
        remedy = "In alert_blocks, name one as TYPE/NAME, such as slack-webhook/data-team."
        raise UsageError(cause, remedy, id="alert.block_not_found", parameter="alert_blocks")
    return block


def load_blocks(settings: Settings) -> dict[str, Any]:
    """Load the notification blocks at the start, because Prefect may be down when they are needed."""
    blocks = {}
    for slug in settings.alert_blocks:
        with suppress(Exception):  # it is tried again, and reported, when there is an alert
            blocks[slug] = load_notification_block(slug)
    return blocks


def send_alert(
    context: Context, subject: str, body: str, blocks: Mapping[str, Any], claim_alert: Callable[[], bool]
) -> list[str]:
    """Try every channel, and return the failures. `claim_alert` is called once the alert is saved."""
    settings = context.settings
    alert = Alert(
        subject=mask(f"[Subjob {context.name}] {subject}"),
        body=mask(body).encode(errors="replace").decode(),
        context_name=context.reference,
        mail_keys=get_mail_keys(settings),
        recipients=settings.alert_email,
        blocks=settings.alert_blocks,
        created_at=datetime.now(settings.zone),
    )
    with ExitStack() as stack:
        path = None
        with suppress(OSError):  # a full disk must not stop the alert that reports it
            path = get_home_path(f"{time.time_ns()}-{uuid4().hex[:8]}.alert")
            stack.enter_context(_lock_alert(path))
        _save_alert(alert, path)
        if not claim_alert():
            alert.recipients, alert.blocks = [], []
        failures = _send_mail(alert, alert.body, settings) + _notify_blocks(alert, alert.body, blocks)
        _save_alert(alert, path)
    return failures


def send_pending_alerts(current: Context) -> None:
    """Send the alerts that earlier runs on this machine could not send, oldest first."""
    failed_servers: set[str] = set()  # each server that is down is waited for only once

    @cache
    def load_settings(name: str) -> Settings:
        if name == current.reference:
            return current.settings
        return build_fallback_context(name, {}, current.started_at).settings

    for path in sorted(get_home_path().glob("*.alert")):
        with suppress(OSError, ValidationError), _lock_alert(path):  # another process may be sending it
            alert = Alert.model_validate_json(path.read_bytes())
            _send_late_alert(alert, load_settings(alert.context_name), failed_servers)
            if time.time() - alert.created_at.timestamp() > RETENTION_SECONDS:
                alert.recipients, alert.blocks = [], []
            _save_alert(alert, path)


def _send_late_alert(alert: Alert, current: Settings, failed_servers: set[str]) -> None:
    note = f"This alert is late. It could not be sent at {alert.created_at:%Y-%m-%d %H:%M %z}."
    body = f"{note}\n\n{alert.body}"
    servers = [apply_mail_keys(current, alert.mail_keys)]
    if current.alert_email and alert.context_name != NO_CONTEXT:  # its mail settings may have been corrected
        servers.append(current)
    for settings in servers:
        server = repr([settings.keys.get(key) for key in MailSettings.model_fields])
        if server not in failed_servers and _send_mail(alert, body, settings):
            failed_servers.add(server)
    if (blocks := repr(alert.blocks)) not in failed_servers and _notify_blocks(alert, body, {}):
        failed_servers.add(blocks)


def _send_mail(alert: Alert, body: str, settings: Settings) -> list[str]:
    if not alert.recipients:
        return []
    try:
        if settings.keys.get("smtp_password") == MASK:
            raise UsageError(
                "smtp_password is not known to this process.",
                id="context.key_missing",
                parameter="smtp_password",
            )
        send_message(settings, alert.recipients, alert.subject, body)
    except Exception as error:  # it must not replace the run's own outcome
        if isinstance(error, RecipientsError):
            alert.recipients = list(error.deferred)
        return [_format_delivery_failure("mail", error)]
    alert.recipients = []
    return []


def _notify_blocks(alert: Alert, body: str, loaded: Mapping[str, Any]) -> list[str]:
    failures = {}
    for slug in alert.blocks:
        try:
            block = loaded.get(slug) or load_notification_block(slug)
            with block.raise_on_failure():
                resolve_result(block.notify(body, alert.subject))
        except Exception as error:
            failures[slug] = _format_delivery_failure(slug, error)
    alert.blocks = list(failures)
    return list(failures.values())


def _format_delivery_failure(channel: str, error: Exception) -> str:
    # Other libraries' errors may quote a webhook's address, which is its secret.
    reason = error if isinstance(error, SubjobError) else type(error).__name__
    return mask(f"The alert was not delivered by {channel}: {reason}")


@contextmanager
def _lock_alert(path: Path) -> Iterator[None]:
    lock = path.with_suffix(".lock")
    with FileLock(lock, blocking=False):
        try:
            yield
        finally:
            if not path.exists():
                lock.unlink(missing_ok=True)


def _save_alert(alert: Alert, path: Path | None) -> None:
    with suppress(OSError):
        if path and (alert.recipients or alert.blocks):
            write_private_file(path, alert.model_dump_json(ensure_ascii=True))
        elif path:
            path.unlink(missing_ok=True)
