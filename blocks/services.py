"""The blocks that a context refers to. Each is a part of the settings, editable in Prefect's UI."""

import asyncio
from typing import override

from prefect.blocks.abstract import NotificationBlock
from prefect.blocks.core import Block
from prefect.blocks.fields import SecretDict
from prefect.blocks.system import Secret
from prefect.blocks.webhook import Webhook
from pydantic import ConfigDict, Field, HttpUrl

from subjob.configuration.services import ServiceSettings
from subjob.configuration.settings import MailSettings
from subjob.customer360.rules import Rules
from subjob.customer360.settings import ApiSettings
from subjob.services.mail import send_message

MUTABLE_CONFIG = ConfigDict(frozen=False)

# A block's icon must be a web address, and the UI shows a broken picture for none. These are Prefect's own.
SETTINGS_ICON, SERVICE_ICON = Secret._logo_url, HttpUrl(Webhook._logo_url)


class SubjobService(Block, ServiceSettings):
    """A web service, a directory or a file store, and how to log in to it."""

    _block_type_name = "Subjob Service"
    _logo_url = SERVICE_ICON
    model_config = MUTABLE_CONFIG

    # Prefect hides the values of a dictionary only if it has this type.
    header: SecretDict = Field(  # type: ignore[assignment]
        default_factory=lambda: SecretDict({}),
        description='Headers for every request, such as {"X-Api-Key": "…"}.',
    )


class LogisticsApi(Block, ApiSettings):
    """The Logistics API that gives Customer 360 its refund rates."""

    _block_type_name = "Subjob Logistics API"
    _logo_url = SERVICE_ICON
    model_config = MUTABLE_CONFIG


class MailServer(NotificationBlock, MailSettings):
    """The mail server that Subjob sends through, and who is alerted when a run fails."""

    _block_type_name = "Subjob Mail"
    _logo_url = SERVICE_ICON
    model_config = MUTABLE_CONFIG

    @override
    async def notify(self, body: str, subject: str | None = None) -> None:
        """Mail alert_email. Automations call this on the server, so it works when no worker does."""
        await asyncio.to_thread(send_message, self, self.alert_email, subject or "Subjob", body)


class LoyaltyRules(Block, Rules):
    """How a customer's spending and refunds become a score and a tier."""

    _block_type_name = "Subjob Loyalty Rules"
    _logo_url = SETTINGS_ICON
    model_config = MUTABLE_CONFIG
