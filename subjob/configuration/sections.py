"""Sections: typed models that are filled from context keys. A key is a path in one, as `members.sheet` is."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic.fields import FieldInfo

from subjob.configuration.error_locations import add_origin
from subjob.errors import UsageError

ANY_NAME = "NAME"  # in a list of keys, the part that the user chooses

# The settings of jobs, by name only. One is imported when its keys are set or used, and not for other flows.
_JOB_SECTIONS = ("subjob.customer360.settings:Customer360Settings",)


class SettingsSection(BaseModel):
    """Settings that are validated together."""

    model_config = ConfigDict(frozen=True, hide_input_in_errors=True)


@dataclass(frozen=True)
class KeySuffix:
    """Marks a dict field whose entries have keys such as `NAME_from`, in place of `field.NAME`."""

    text: str


class InvalidValueError(UsageError):
    """The value of the key `fields["parameter"]` is invalid."""

    item_index: int | None = None  # of the invalid item, in a list


def split_list(value: Any) -> Any:
    """Split text at commas and semicolons, except inside quotes."""
    if isinstance(value, str):
        return [part.strip() for part in re.findall(r'(?:"[^"]*"|[^,;])+', value) if part.strip()]
    return value


def _validate_boolean(value: Any) -> Any:
    if isinstance(value, str) and value.lower() not in ("true", "false"):
        raise ValueError(f"it must be true or false, not {value!r}")
    return value


CommaSeparated = BeforeValidator(split_list)
Boolean = Annotated[bool, BeforeValidator(_validate_boolean)]


def iter_job_sections() -> Iterator[type[SettingsSection]]:
    return map(resolve_name, _JOB_SECTIONS)


def iter_keys(model: type[BaseModel]) -> Iterator[str]:
    """A part of a key that the user chooses is given as NAME."""
    for name, field in model.model_fields.items():
        if inner := _get_model_class(field.annotation):
            yield from (f"{name}.{key}" for key in iter_keys(inner))
        elif suffix := _get_key_suffix(field):
            yield ANY_NAME + suffix
        elif get_origin(field.annotation) is dict:
            names = get_args(field.annotation)[0]
            choices = get_args(names) if get_origin(names) is Literal else [ANY_NAME]
            yield from (f"{name}.{choice}" for choice in choices)
        else:
            yield name


def has_key(model: type[BaseModel], key: str) -> bool:
    return any(re.fullmatch(re.escape(known).replace(ANY_NAME, ".+"), key) for known in iter_keys(model))


def parse_section[M: BaseModel](
    model: type[M], keys: Mapping[str, str], origins: Mapping[str, str], prefix: str = ""
) -> M:
    """Fill the model from its keys, which follow the prefix. Other keys are ignored.

    `origins` says where each key was set, for the error message.
    """
    try:
        return model.model_validate(_nest_keys(model, keys, prefix))
    except ValidationError as error:
        details = error.errors()[0]
    path = details["loc"]
    field_names = [part for part in path if isinstance(part, str) and part != "[key]"]
    key = (prefix + _get_key_at_path(model, field_names)).rstrip(".")
    reason = details["msg"].removeprefix("Value error, ").rstrip(".")
    if details["type"] in ("int_parsing", "decimal_parsing"):
        reason += ". Write a number with no thousands separators, such as 8000000"
    cause = f"The key {key} is invalid: {reason}."
    invalid = InvalidValueError(cause, id="context.invalid_value", parameter=key)
    invalid.item_index = next((part for part in path if isinstance(part, int)), None)
    origin = next((origins[name] for name in origins if f"{name}.".startswith(f"{key}.")), None)
    raise add_origin(invalid, origin)


def _nest_keys(model: type[BaseModel], keys: Mapping[str, str], prefix: str) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, field in model.model_fields.items():
        group = f"{prefix}{name}."
        if inner := _get_model_class(field.annotation):
            values[name] = _nest_keys(inner, keys, group)
        elif suffix := _get_key_suffix(field):
            local_keys = {key.removeprefix(prefix): keys[key] for key in keys if key.startswith(prefix)}
            others = (key for key in local_keys if key.endswith(suffix) and key not in model.model_fields)
            values[name] = {key.removesuffix(suffix): local_keys[key] for key in others}
        elif get_origin(field.annotation) is dict:
            values[name] = {key.removeprefix(group): keys[key] for key in keys if key.startswith(group)}
        elif prefix + name in keys:
            values[name] = keys[prefix + name]
    return values


def _get_key_at_path(model: type[BaseModel], path: list[str]) -> str:
    if len(path) > 1 and (field := model.model_fields.get(path[0])):
        if suffix := _get_key_suffix(field):
            return path[1] + suffix
        if inner := _get_model_class(field.annotation):
            return f"{path[0]}.{_get_key_at_path(inner, path[1:])}"
    return ".".join(path)


def _get_key_suffix(field: FieldInfo) -> str:
    return next((marker.text for marker in field.metadata if isinstance(marker, KeySuffix)), "")


def _get_model_class(annotation: Any) -> type[BaseModel] | None:
    return annotation if isinstance(annotation, type) and issubclass(annotation, BaseModel) else None
