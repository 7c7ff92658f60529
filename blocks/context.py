"""The block that stands for one environment."""

from prefect.blocks.core import Block
from prefect.blocks.fields import SecretDict
from pydantic import Field

from subjob.blocks.services import MUTABLE_CONFIG, SETTINGS_ICON
from subjob.configuration.settings import RunSettings
from subjob.customer360.settings import ShopSettings


class ContextSettings(RunSettings, ShopSettings):
    """The keys that are stored in the context's own block."""


class SubjobContext(Block, ContextSettings):
    """One environment, such as dev or prod: its connections, files and settings."""

    _block_type_name = "Subjob Context"
    _logo_url = SETTINGS_ICON
    model_config = MUTABLE_CONFIG

    # Blocks are referred to by name. Saving a nested block in Prefect's UI would replace it by a copy,
    # with stars in place of its passwords.
    connections: dict[str, str] = Field(
        {}, description="For pos, warehouse and any other connection: its SQLAlchemy Connector block's name."
    )
    services: dict[str, str] = Field({}, description="For each service: its Subjob Service block's name.")
    api_block: str = Field("", title="Logistics API", description="The name of a Subjob Logistics API block.")
    mail_block: str = Field("", title="Mail", description="The name of a Subjob Mail block.")
    rules_block: str = Field(
        "", title="Loyalty Rules", description="The name of a Subjob Loyalty Rules block."
    )
    secret_var: SecretDict = Field(
        default_factory=lambda: SecretDict({}),
        title="Secret Variables",
        description="Variables for your own jobs that are masked wherever they would be shown.",
    )
    secret_substitutions: SecretDict = Field(
        default_factory=lambda: SecretDict({}),
        description="Secrets inside other values, such as a token in a URL. ${NAME} there stands for one.",
    )
    format_version: int = Field(1, description="The version of this block's layout. Leave it.")
