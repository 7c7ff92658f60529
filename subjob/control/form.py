"""The form that the Prefect UI shows for a job's parameters.

The UI sends every default that a form states, as if someone had chosen it. That would override the context's
defaults and the deployment's parameters. So this form states no default, and sends only what was filled in.
"""

import inspect
from collections.abc import Callable
from datetime import date
from inspect import Parameter, Signature
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import Field
from pydantic.fields import FieldInfo
from pydantic_core import MISSING

from subjob.configuration.keys import format_key_value
from subjob.control.parameters import (
    CONTROL_PARAMETERS,
    get_declared_default,
    get_declared_parameters,
    is_variadic,
)
from subjob.prefect_internals import parse_parameter_descriptions


def build_form_signature(function: Callable[..., Any]) -> Signature:
    """Prefect builds a deployment's form from the flow's signature, and runs its function by another."""
    signature, declared = inspect.signature(function), get_declared_parameters(function)
    descriptions = parse_parameter_descriptions(function)
    fields = [
        _build_field(declared[name], descriptions.get(name, ""))
        if name in declared
        else _build_control_field(parameter)
        for name, parameter in signature.parameters.items()
    ]
    return signature.replace(parameters=fields)


def _build_control_field(parameter: Parameter) -> Parameter:
    kind, description = CONTROL_PARAMETERS[parameter.name]
    annotation = Annotated[_strip_none(kind), Field(description=description)]  # type: ignore[valid-type]
    return parameter.replace(annotation=annotation, default=MISSING)


def _strip_none(annotation: Any) -> Any:
    """The UI shows `X | None` as two tabs, and for a dict it shows no input box in them.

    The server still accepts null for a field that has one type and no list of choices.
    """
    members = [member for member in get_args(annotation) if member is not NoneType]
    if get_origin(annotation) in (Union, UnionType) and len(members) == 1:
        is_plain = (get_origin(members[0]) or members[0]) in (str, int, float, date, Path, list, dict)
        return members[0] if is_plain else annotation
    return annotation


def _build_field(parameter: Parameter, description: str) -> Parameter:
    if is_variadic(parameter):
        return parameter
    kind = Any if parameter.annotation is Parameter.empty else _strip_none(parameter.annotation)
    if kind is bool:
        kind = Literal[True, False]  # a list of choices can be left empty, but a switch always shows a value
    metadata = (parameter.default, *getattr(kind, "__metadata__", ()))
    descriptions = (item.description for item in metadata if isinstance(item, FieldInfo))
    description = next(filter(None, descriptions), description)
    description_field = Field(description=f"{description} {_describe_default(parameter)}".strip())
    return parameter.replace(annotation=Annotated[kind, description_field], default=MISSING)


def _describe_default(parameter: Parameter) -> str:
    default = get_declared_default(parameter)
    if default is Parameter.empty:
        return "Required, unless the context has a default for it."
    if not format_key_value(default) or parameter.name == "dry_run":  # a context has no default for a dry run
        return ""
    return f"If empty: the context's default, or else {format_key_value(default)}."
