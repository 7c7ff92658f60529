"""An SMTP server on loopback that keeps what it receives."""

from contextlib import contextmanager
from email import message_from_bytes, policy

from aiosmtpd.controller import Controller

from tests.support.servers import reserve_port


class Mailbox:
    def __init__(self):
        self.port = reserve_port()
        self.messages = []
        self.recipients = []  # of each message
        self.answers = {}  # what to say before accepting, by address or for "DATA"
        self.on_message = lambda: None

    @property
    def keys(self):
        """The context keys that send alerts here."""
        return {
            "alert_email": "data-team@example.com",
            "smtp_host": "127.0.0.1",
            "smtp_port": str(self.port),
            "smtp_security": "none",
        }

    async def handle_RCPT(self, server, session, envelope, address, options):  # noqa: N802 (aiosmtpd's name)
        if self.answers.get(address):
            return self.answers[address].pop(0)
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        if self.answers.get("DATA"):
            return self.answers["DATA"].pop(0)
        self.recipients.append(envelope.rcpt_tos)
        self.messages.append(message_from_bytes(envelope.content, policy=policy.default))
        self.on_message()
        return "250 OK"


@contextmanager
def run_smtp_server(**options):
    mailbox = Mailbox()
    controller = Controller(mailbox, "127.0.0.1", mailbox.port, ready_timeout=60, **options)
    controller.start()
    try:
        yield mailbox
    finally:
        controller.stop()
