"""The context for reporting a run that has none: it was killed, or it failed before it could start."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from subjob.blocks.context_reader import load_context, normalize_context_name, read_default_context
from subjob.configuration.context_files import build_file_settings, is_context_file, read_context_file
from subjob.configuration.keys import apply_keys, overlay_environment, overlay_keys
from subjob.configuration.masking import MASK, mask_settings
from subjob.configuration.settings import MAX_NAME_LENGTH, NO_CONTEXT, Settings
from subjob.control.alerting.settings_cache import read_cached_context, read_cached_file_keys
from subjob.control.context import Context
from subjob.errors import SubjobError, UsageError


def build_fallback_context(name: str | None, overrides: Mapping[str, str], started_at: datetime) -> Context:
    """Like `resolve_context`, but ignore unreadable or invalid settings and raise no error."""
    file = Path(name).expanduser().resolve() if name and is_context_file(name) else None
    if file:
        name, settings = file.stem[:MAX_NAME_LENGTH], _load_file_settings(file)
    else:
        name, settings = _load_saved_settings(name)
    settings = overlay_environment(settings)
    for key, text in overrides.items():
        if MASK not in str(text):
            with suppress(UsageError):
                settings = apply_keys(settings, {key: str(text)})
    mask_settings(settings)
    started_at = datetime.fromtimestamp(started_at.timestamp(), settings.zone)
    return Context(name, settings, started_at, started_at, file=file)


def _load_file_settings(file: Path) -> Settings:
    try:
        imported = read_context_file(file, partial=True)
        settings = build_file_settings(file, imported)
    except SubjobError:  # it is missing or invalid
        return overlay_keys(Settings(), read_cached_file_keys(file), {})
    # If the variable behind alert_email is missing, the alert goes to the last known recipients.
    cached_keys = {key: text for key, text in read_cached_file_keys(file).items() if key in imported.unset}
    return overlay_keys(settings, cached_keys, {})


def _load_saved_settings(requested_name: str | None) -> tuple[str, Settings]:
    try:
        name = normalize_context_name(requested_name or read_default_context() or NO_CONTEXT)
        return name, Settings() if name == NO_CONTEXT else load_context(name)
    except Exception:  # whatever stopped the run must not stop its alert
        name, keys = read_cached_context(requested_name) or (requested_name or NO_CONTEXT, {})
        return name, overlay_keys(Settings(), keys, {})
