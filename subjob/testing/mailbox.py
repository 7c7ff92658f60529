"""Capturing mail. The message is built and handed to smtplib as usual, but no connection is made."""

import email
import email.policy
import smtplib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from email.message import EmailMessage
from typing import Any
from unittest.mock import patch


@dataclass(frozen=True)
class Mail:
    to: list[str]  # every recipient, including those in Cc
    subject: str
    body: str
    attachments: dict[str, bytes]  # by file name
    message: EmailMessage


@contextmanager
def capture_mail(mails: list[Mail]) -> Iterator[None]:
    """Add every mail that this process sends in the block to the list, even if a job uses smtplib itself."""

    def record_mail(
        server: Any, sender: str, to: str | Sequence[str], text: str | bytes, *_: Any
    ) -> dict[str, Any]:
        mails.append(_parse_mail(text.encode() if isinstance(text, str) else text, to))
        return {}

    def accept(*args: Any, **kwargs: Any) -> tuple[int, bytes]:
        return 221, b""

    methods: dict[str, Any] = {
        **dict.fromkeys(["connect", "docmd", "ehlo", "helo", "starttls", "login"], accept),
        "__init__": lambda *args, **kwargs: None,
        "ehlo_or_helo_if_needed": lambda server: None,
        "has_extn": lambda server, name: True,
        "sendmail": record_mail,
    }
    with patch.multiple(smtplib.SMTP, **methods):
        yield


def _parse_mail(text: bytes, to: str | Sequence[str]) -> Mail:
    message = email.message_from_bytes(text, policy=email.policy.default)
    body = message.get_body(("plain", "html"))
    return Mail(
        to=[to] if isinstance(to, str) else list(to),
        subject=str(message["Subject"] or ""),
        body=body.get_content().replace("\r\n", "\n") if body else "",
        attachments={
            part.get_filename(""): content
            for part in message.iter_attachments()
            if isinstance(content := part.get_payload(decode=True), bytes)
        },
        message=message,
    )
