"""The settings of one run. Each value is validated when it is used, so a bad one fails only its users."""

import re
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr
from sqlalchemy import URL
from tzlocal import get_localzone_name

from subjob.configuration.levels import validate_log_level
from subjob.configuration.sections import (
    CommaSeparated,
    InvalidValueError,
    SettingsSection,
    iter_job_sections,
    parse_section,
)
from subjob.configuration.services import (
    KEY_ALIASES,
    Service,
    ServiceSettings,
    build_service_key,
    get_service_name,
)
from subjob.configuration.variables import Variables, VariableType
from subjob.errors import UsageError, suggest_name

NO_CONTEXT = "none"  # the name that runs with no context, even where there is a default
CONTEXT_ERROR_KEY = "context"  # in `problems`, the key of one that fails every run
RUNS_DIRECTORY = "runs"  # in output_dir: it has a subdirectory for each run that keeps its own reports
MAX_NAME_LENGTH = 50  # of a context's name, in the journal


def _validate_timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except KeyError, ValueError, OSError:
        raise ValueError(f"{name} is not a time zone. {suggest_name(name, available_timezones())}") from None
    return name


def _validate_mail_address(text: str) -> str:
    if not re.fullmatch(r"[^@\r\n]+@[^@\s]+", text):
        raise ValueError(f"{text!r} is not a mail address")
    return text


def _refuse_dry_run(parameter: str) -> str:
    if parameter == "dry_run":
        raise ValueError("a dry run can't be the default. Set dry_run for each run")
    return parameter


MailAddress = Annotated[str, AfterValidator(_validate_mail_address)]


class MailSettings(SettingsSection):
    """The mail server, and who is alerted when a run fails."""

    alert_email: Annotated[list[MailAddress], CommaSeparated] = Field([], description="Who gets the alerts.")
    alert_blocks: Annotated[list[str], CommaSeparated] = Field(
        [], description="Notification blocks that get them too, such as slack-webhook/data-team."
    )
    alert_on: int = Field(2, ge=0, le=100, description="The lowest return code that alerts.")
    alert_after_minutes: float | None = Field(
        None,
        ge=0,
        le=525_600,
        description='When to send the "still running" alert; 0 for never. Default: from the job\'s history.',
    )
    smtp_host: str = Field("localhost", description="The mail server.")
    smtp_port: int | None = Field(None, ge=1, le=65_535, description="Default: 587, 465 (ssl) or 25 (none).")
    smtp_user: str | None = Field(None, description="The login, if the server wants one.")
    smtp_password: SecretStr | None = Field(None, description="The login's password.")
    smtp_security: Literal["starttls", "ssl", "none"] = Field("starttls", description="How TLS starts.")
    mail_from: MailAddress | None = Field(None, description="The sender. Default: the first recipient.")


class RunSettings(SettingsSection):
    """What every job needs."""

    output_dir: Path = Field(Path("output"), description="Where reports and reject files go.")
    timezone: Annotated[str, AfterValidator(_validate_timezone)] = Field(
        default_factory=get_localzone_name, description="For dates, file names and updated_at."
    )
    log_level: Annotated[str, AfterValidator(validate_log_level)] = Field(
        "INFO", description="A level of Log4j or Hop, such as INFO, WARN or ERROR."
    )
    dask_address: str | None = Field(
        None, description="A Dask scheduler that runs `step.map` and partitions."
    )
    defaults: dict[Annotated[str, AfterValidator(_refuse_dry_run)], str] = Field(
        {}, description="Values for the parameters that a run leaves out."
    )
    var: dict[str, str] = Field({}, title="Variables", description="Variables for your own jobs.", repr=False)
    var_type: dict[str, VariableType] = Field(
        {},
        title="Variable Types",
        description='For variables that are not text, such as {"rate": "decimal"}.',
    )


class CommonSettings(RunSettings, MailSettings):
    """The keys that belong to no single job."""


class Settings(CommonSettings):
    """A context's keys, then the environment's, then a run's overrides.

    The common keys are fields. A bad value among them is left at its default and listed in `problems`, so
    that the journal and the alert work whatever is wrong. Call `check` before you rely on one. A job's own
    keys stay text until it asks for its `section`.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True)

    keys: dict[str, str] = Field({}, repr=False)  # as text, except the connections
    connection: dict[str, URL] = Field({})
    problems: dict[str, UsageError] = Field({})  # by the key that can't be used
    origins: dict[str, str] = Field({}, repr=False)  # where each key was set
    secret_keys: frozenset[str] = frozenset()  # marked as secret, whatever their names
    substituted_secrets: dict[str, list[str]] = Field({}, repr=False)  # what ${NAME} put into each key

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone)

    @property
    def variables(self) -> Variables:
        return Variables(self.var, self.var_type, self.problems)

    def get_problems(self, *keys: str) -> list[UsageError]:
        return [self.problems[key] for key in keys if key in self.problems]

    def check(self, *keys: str) -> None:
        """Raise the error of the first of these keys that can't be used."""
        for problem in self.get_problems(*keys):
            raise copy(problem)  # a copy has no traceback of an earlier use

    def section[M: BaseModel](self, model: type[M], prefix: str = "") -> M:
        """Validate and return the keys that the model declares, which follow the prefix."""
        self.check(*(prefix + name for name in model.model_fields))
        return parse_section(model, self.keys, self.origins, prefix)

    @property
    def service_names(self) -> list[str]:
        return sorted({name for key in (*self.keys, *self.problems) if (name := get_service_name(key))})

    def parse_service_settings(self, name: str) -> ServiceSettings:
        """Unlike `service`, accept a service that has no URL."""
        self.check(f"service.{name}", build_service_key(name, "url"))
        keys = {key: self.keys[alias] for key, alias in KEY_ALIASES.items() if alias in self.keys}
        origins = {key: self.origins[alias] for key, alias in KEY_ALIASES.items() if alias in self.origins}
        try:
            return parse_section(
                ServiceSettings, self.keys | keys, self.origins | origins, f"service.{name}."
            )
        except InvalidValueError as error:
            if alias := KEY_ALIASES.get(key := error.fields["parameter"]):
                error.cause, error.fields["parameter"] = error.cause.replace(key, alias), alias
            raise

    def service(self, name: str) -> Service:
        name, known = name.strip().lower(), self.service_names
        if "://" in name:
            cause = "A service is given by its name, not its URL."
            raise UsageError(cause, format_setting_hint("service.NAME.url", "URL"), id="service.url_as_name")
        if name not in known and build_service_key(name, "url").startswith("service."):
            hint = f"{suggest_name(name, known)} " if known else ""
            remedy = hint + format_setting_hint(f"service.{name}.url", "URL")
            raise UsageError(f"There is no service {name}.", remedy, id="service.not_found", service=name)
        settings = self.parse_service_settings(name)
        require_key(settings.url, build_service_key(name, "url"))
        return Service(name=name, **dict(settings))

    if not TYPE_CHECKING:  # type checkers should ask for `section`

        def __getattr__(self, name):
            """A job's key is an attribute too, such as `settings.rules.gold_from`."""
            for model in () if name.startswith("_") else iter_job_sections():
                if name in model.model_fields:
                    self.check(name)
                    keys = {key: text for key, text in self.keys.items() if key.partition(".")[0] == name}
                    return getattr(parse_section(model, keys, self.origins), name)
            return super().__getattr__(name)


def require_key[T](value: T | None, key: str) -> T:
    if value is None:
        raise UsageError(
            f"The key {key} is not set.", format_setting_hint(key), id="context.key_missing", parameter=key
        )
    return value


def format_setting_hint(key: str, example: str = "VALUE") -> str:
    command = f"subjob context save NAME --set {key}={example}"
    return f"Set it in the context: in its file, under Blocks in the UI, or with `{command}`."
