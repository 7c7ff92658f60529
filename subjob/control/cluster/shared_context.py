"""A run's context as it is sent to a worker: without its secrets, which the worker has to find itself."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Literal

import sqlalchemy as sa

from subjob.blocks.context_reader import load_context
from subjob.configuration.context_files import load_context_file
from subjob.configuration.keys import (
    ENVIRONMENT_PREFIX,
    list_keys,
    overlay_environment,
    overlay_keys,
    render_url,
)
from subjob.configuration.masking import MASK, list_secrets, mask_settings
from subjob.configuration.settings import NO_CONTEXT, Settings
from subjob.control.context import Context
from subjob.databases import make_path_absolute
from subjob.errors import SubjobError, UsageError
from subjob.server.connection import open_server_connection

SecretSource = Literal["context", "environment", "override"]


@dataclass(frozen=True)
class SharedContext:
    name: str
    file: Path | None
    keys: tuple[tuple[str, str], ...]  # as the run has them, with the secrets masked
    secrets: tuple[tuple[str, SecretSource], ...]  # where the run got each secret from
    problems: tuple[tuple[str, UsageError], ...] = field(compare=False)  # by key
    started_at: datetime  # so that a worker's cache never serves another run
    scheduled_at: datetime


def build_shared_context(context: Context) -> SharedContext:
    settings = context.settings
    urls = {name: make_path_absolute(url) for name, url in settings.connection.items()}
    resolved_keys = {"output_dir": str(settings.output_dir.absolute()), "timezone": settings.timezone}
    absolute = settings.model_copy(update={"connection": urls})
    masked = mask_settings(absolute) | resolved_keys
    secret_keys = [key for key in list_secrets(absolute) if MASK in masked[key]]
    saved = _load_stored_settings(context.name, context.file) if secret_keys else Settings()

    def find_source(key: str) -> SecretSource:
        value = _get_secret(settings, key, masked[key])
        if _get_secret(saved, key, masked[key]) == value:
            return "context"
        is_in_environment = _get_secret(overlay_environment(saved), key, masked[key]) == value
        return "environment" if is_in_environment else "override"

    return SharedContext(
        context.name,
        context.file,
        tuple(masked.items()),
        tuple((key, find_source(key)) for key in secret_keys),
        tuple(  # copies, because the exception that caused an error may hold a secret
            (key, UsageError(error.cause, error.remedy, id=error.id, **error.fields))
            for key, error in settings.problems.items()
        ),
        context.started_at,
        context.scheduled_at,
    )


@lru_cache(maxsize=16)
def build_worker_settings(shared: SharedContext) -> Settings:
    """The run's settings. A secret that this worker can't find fails only the steps that use it."""
    sources = {"environment": overlay_environment(Settings()), "override": Settings()}
    if any(source == "context" for _, source in shared.secrets):
        sources["context"] = _load_worker_settings(shared)
        mask_settings(sources["context"])  # only it knows which part of a value is the secret
    keys = dict(shared.keys)
    problems = dict(shared.problems)
    for key, source in shared.secrets:
        masked = keys.pop(key)
        if (secret := _get_secret(sources[source], key, masked)) is None:
            problems[key] = _build_missing_secret_error(key, source)
            keys |= {key: ""} if key.startswith("var.") else {}  # so that `variables.get` fails too
        elif _has_only_password(key, masked):
            keys[key] = render_url(sa.make_url(masked).set(password=secret))
        else:
            keys[key] = secret
    secret_keys = frozenset(key for key, _ in shared.secrets if not _is_url(key))
    settings = overlay_keys(Settings(secret_keys=secret_keys), keys, {})
    settings.problems.update(problems)
    mask_settings(settings)  # from now on, this process masks them too
    return settings


def _load_stored_settings(name: str, file: Path | None) -> Settings:
    if file:
        return load_context_file(file, partial=True)
    if name == NO_CONTEXT:
        return Settings()
    with open_server_connection():
        return load_context(name)


def _load_worker_settings(shared: SharedContext) -> Settings:
    try:
        return _load_stored_settings(shared.name, shared.file)
    except SubjobError as error:
        raise type(error)(
            f"A Dask worker can't load the context {shared.name}. {error.cause}",
            "Put the file at the same path on the workers."
            if shared.file
            else "Start the workers with the run's PREFECT_API_URL, and its login if it has one.",
            id=error.id,
            **error.fields,
        ) from None


def _is_url(key: str) -> bool:
    return key.startswith("connection.")


def _has_only_password(key: str, masked: str) -> bool:
    return _is_url(key) and masked.count(MASK) == 1 and sa.make_url(masked).password == MASK


def _get_secret(settings: Settings, key: str, masked: str) -> str | None:
    """Of most connections, only the password is secret. So a run may override its other parts."""
    text = list_keys(settings).get(key)
    return sa.make_url(text).password if text and _has_only_password(key, masked) else text


def _build_missing_secret_error(key: str, source: SecretSource) -> UsageError:
    variable = ENVIRONMENT_PREFIX + key.upper().replace(".", "__")
    reasons = {
        "context": "is in the run's context, but not in the worker's copy",
        "environment": "is in the run's environment, but not in the worker's",
        "override": "was given as an override",
    }
    return UsageError(
        f"A Dask worker lacks the secret of {key}. It {reasons[source]}, and no secret is sent to a worker.",
        f"Save it in the context, or set {variable} both for the run and for the workers. "
        "For a context file, give the workers the environment variables that it names.",
        id="cluster.secret_missing",
        parameter=key,
    )
