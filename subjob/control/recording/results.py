"""A call's result as JSON, for a resumed run that skips the call."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from subjob.configuration.masking import contains_secret
from subjob.control.signatures import resolve_signature

MAX_RESULT_BYTES = 64 * 1024


def serialize_result(function: Callable[..., Any], result: Any) -> str | None:
    """Return None if the result is too large, holds a secret or would not be restored unchanged."""
    if result is None:
        return "null"
    if hasattr(result, "__next__"):  # serializing an iterator would consume it
        return None
    if isinstance(result, list | dict) and len(result) > MAX_RESULT_BYTES:
        return None
    try:
        adapter = _build_adapter(function)
        text = adapter.dump_json(result, warnings=False).decode()
        is_unchanged = len(text) <= MAX_RESULT_BYTES and adapter.validate_json(text) == result
    except NameError, TypeError, ValueError, RuntimeError:  # pydantic raises any of these for other values
        return None
    return text if is_unchanged and not contains_secret(text) else None


def deserialize_result(function: Callable[..., Any], text: str) -> Any:
    return None if text == "null" else _build_adapter(function).validate_json(text)


def is_non_text_result(result: Any) -> bool:
    """Return whether it has only numbers, dates and paths. Text and rows may be personal data."""
    if is_dataclass(result):
        result = {field.name: getattr(result, field.name) for field in fields(result)}
    if isinstance(result, dict):  # such as counts, whose keys are identifiers
        return _has_field_names(result) and all(map(_is_non_text_value, result.values()))
    return _is_non_text_value(result)


def _has_field_names(values: dict[Any, Any]) -> bool:
    return all(isinstance(key, str) and key.isidentifier() and key.islower() for key in values)


def _is_non_text_value(value: Any) -> bool:
    if isinstance(value, dict):  # a procedure's OUT parameters
        return all(isinstance(item, int) for item in value.values()) and _has_field_names(value)
    items = value if isinstance(value, list | tuple) and len(value) < MAX_RESULT_BYTES else [value]
    return all(item is None or isinstance(item, int | float | Decimal | date | Path) for item in items)


def _build_adapter(function: Callable[..., Any]) -> TypeAdapter[Any]:
    signature = resolve_signature(function)
    return TypeAdapter(Any if signature.return_annotation is signature.empty else signature.return_annotation)
