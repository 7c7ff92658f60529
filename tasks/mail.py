"""The step that sends a mail."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from subjob.configuration.settings import MailSettings
from subjob.control import current_context, note_read, step
from subjob.control.recording.effects import claim_effects, release_effects
from subjob.control.scopes import get_current_scope
from subjob.errors import SubjobError
from subjob.paths import as_path, resolve_moved_path
from subjob.services.mail import RecipientsError, send_message


@step
def send_mail(
    subject: str,
    body: str = "",
    to: str | Sequence[str] = (),
    attachments: Path | str | Sequence[Path | str] = (),
    *,
    cc: str | Sequence[str] = (),
    bcc: str | Sequence[str] = (),
    html: str | None = None,
) -> None:
    """Mail `to`, or else the context's alert_email. A dry run sends nothing.

    With both `body` and `html`, the reader's program shows one of them.
    """
    if get_current_scope().is_dry:
        return
    settings = current_context().settings.section(MailSettings)
    recipients = [to] if isinstance(to, str) else list(to) or settings.alert_email
    files = [attachments] if isinstance(attachments, Path | str) else attachments
    paths = [resolve_moved_path(as_path(file)) for file in files]
    for path in paths:
        note_read(path)
    cc, bcc = _list_addresses(cc), _list_addresses(bcc)
    # Addresses are personal data, which the Prefect server must not store.
    digest = hashlib.sha256(" ".join(recipients).encode()).hexdigest()[:8]
    effects = claim_effects("mail", [f"the recipients {digest}"])
    try:
        send_message(settings, recipients, subject, body, paths, cc=cc, bcc=bcc, html=html)
    except SubjobError as error:
        if not (isinstance(error, RecipientsError) and error.is_partly_delivered):
            release_effects(effects)
        raise


def _list_addresses(addresses: str | Sequence[str]) -> list[str]:
    return [text for text in ([addresses] if isinstance(addresses, str) else addresses) if text.strip()]
