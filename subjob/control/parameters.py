"""A job's parameters: those that every job has, their defaults, and values that arrive as text."""

import json
import re
import warnings
from collections.abc import Callable, Container, Mapping
from datetime import date
from inspect import Parameter
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import Field, TypeAdapter, ValidationError, WrapValidator
from pydantic.fields import FieldInfo

from subjob.configuration.keys import flatten_keys, parse_boolean
from subjob.configuration.masking import MASK, is_distinctive, mask_value, register_parameter_secrets
from subjob.configuration.secret_patterns import find_secrets
from subjob.configuration.settings import Settings
from subjob.control.signatures import resolve_signature, set_signature
from subjob.errors import UsageError

REMOVED_SECRET = f"{MASK} (secret removed)"  # unlike the mask alone, no job has a use for this value
CONTROL_PARAMETERS = {
    "context": (str | None, "A saved context, such as prod, or a context file. Default: the deployment's."),
    "context_params": (
        str | dict[str, Any] | None,
        "Context keys to change for this run only: one KEY=VALUE on each line, such as "
        "rules.ltv_threshold=8000000. Never a secret.",
    ),
    "start_at": (str | None, "The step to start at. The steps before it are skipped."),
}
_IDENTIFIER_PARAMETER = re.compile(
    r"(^|_)(source|target|connection|subscriber|table|column|key|schema|encoding|record|name|file|path|dir"
    r"|directory|folder|context|start_at)s?$"
)
# None stands for a parameter that was not given, whatever its type.
_ALLOW_NONE = WrapValidator(lambda value, validate: None if value is None else validate(value))

# Prefect validates parameters through a pydantic model, which warns about one that is named `schema`.
warnings.filterwarnings("ignore", r'Field name "\w+" in "\w+Model" shadows', UserWarning)


def build_parameter_error(name: str, cause: str, remedy: str) -> UsageError:
    return UsageError(cause, remedy, id="parameter.invalid", parameter=name)


def parse_overrides(context_params: str | Mapping[str, Any] | None) -> dict[str, str]:
    """`context_params` is a dictionary, its JSON text, or KEY=VALUE lines."""
    if not isinstance(context_params, str):
        return dict(flatten_keys(context_params or {}))
    remedy = "Write one KEY=VALUE on each line, such as rules.ltv_threshold=8000000."
    if context_params.lstrip().startswith("{"):
        try:
            return dict(flatten_keys(json.loads(context_params, parse_float=str)))
        except ValueError:
            cause = "context_params is not valid JSON."
            raise build_parameter_error("context_params", cause, remedy) from None
    overrides = {}
    for line_number, line in enumerate(context_params.splitlines(), 1):
        key, equals, value = line.partition("=")
        if equals and key.strip():
            overrides[key.strip()] = value.strip()
        elif line.strip():  # the line is not quoted, because it may be a password
            raise UsageError(
                f"Line {line_number} of context_params is not KEY=VALUE.",
                remedy,
                id="parameter.not_key_value",
                parameter="context_params",
                line=line_number,
            )
    return overrides


def mask_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return the JSON parameters of a local run as Prefect may store them. The job gets the real values."""
    register_parameter_secrets(parameters)
    return {
        name: value if name in CONTROL_PARAMETERS or _is_identifier(name, value) else mask_value(name, value)
        for name, value in parameters.items()
    }


def _is_identifier(name: str, value: object) -> bool:
    """A connection or a table may be named like a weak password, and a retry in the UI needs the name."""
    is_plain = isinstance(value, str) and not is_distinctive(value) and not find_secrets(name, value)
    return is_plain and bool(_IDENTIFIER_PARAMETER.search(name))


def list_secret_parameters(parameters: Mapping[str, Any]) -> list[str]:
    """A removed secret counts too. A single character, as in token=";", is no secret."""
    return [
        name
        for name, value in parameters.items()
        if name not in CONTROL_PARAMETERS
        and (value == REMOVED_SECRET or any(len(secret) > 1 for secret in find_secrets(name, value)))
    ]


def refuse_secret_parameters(parameters: Mapping[str, Any]) -> None:
    """A worker reads a run's parameters from the server, so they can't be masked there."""
    for name in list_secret_parameters(parameters):
        raise UsageError(
            f"The parameter {name} holds a password or a token, and Prefect stores parameters in clear.",
            f"Put the secret in the context: as a service's login, a secret variable or defaults.{name}.",
            id="secret.in_parameter",
            parameter=name,
        )


def can_change_on_resume(parameter: str) -> bool:
    return parameter == "force" or parameter.startswith("on_")


def get_declared_parameters(function: Callable[..., Any]) -> dict[str, Parameter]:
    """Return the job's parameters without the control parameters."""
    signature = getattr(function, "declared_signature", None) or resolve_signature(function)
    parameters = signature.parameters
    return {name: parameters[name] for name in parameters if name not in CONTROL_PARAMETERS}


def is_variadic(parameter: Parameter) -> bool:
    return parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def get_declared_default(parameter: Parameter) -> Any:
    """The default in the job's code, or `Parameter.empty` if the parameter is required."""
    default = parameter.default
    if isinstance(default, FieldInfo):
        return Parameter.empty if default.is_required() else default.get_default(call_default_factory=True)
    return default


def add_control_parameters(function: Callable[..., Any]) -> None:
    """Set the signature that Prefect binds and validates a run's parameters against.

    No parameter in it is required, because the context may have a default, and it is read only after that.
    """
    declared = resolve_signature(function)
    parameters = {name: _make_optional(parameter) for name, parameter in declared.parameters.items()}
    for name, (kind, description) in CONTROL_PARAMETERS.items():
        parameter = parameters.get(name, Parameter(name, Parameter.KEYWORD_ONLY, default=None))
        parameters[name] = parameter.replace(annotation=Annotated[kind, Field(description=description)])
    sorted_parameters = sorted(parameters.values(), key=lambda parameter: parameter.kind)
    vars(function)["declared_signature"] = declared
    set_signature(function, declared.replace(parameters=sorted_parameters))


def _make_optional(parameter: Parameter) -> Parameter:
    if is_variadic(parameter):
        return parameter
    if parameter.annotation is not Parameter.empty:
        parameter = parameter.replace(annotation=Annotated[parameter.annotation, _ALLOW_NONE])
    return parameter.replace(default=None) if parameter.default is Parameter.empty else parameter


def call_with_declared_arguments(function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    signature = resolve_signature(function)
    call = signature.bind_partial()
    call.arguments.update({name: arguments[name] for name in signature.parameters if name in arguments})
    return function(*call.args, **call.kwargs)


def read_context_defaults(
    function: Callable[..., Any], settings: Settings, passed_names: Container[str]
) -> dict[str, Any]:
    """Return the context's `defaults.PARAMETER` for each parameter that was not passed."""
    defaults = {}
    for name, parameter in get_declared_parameters(function).items():
        if name not in passed_names:
            key = f"defaults.{name.lower()}"
            settings.check(key)
            if key in settings.keys:
                defaults[name] = parse_value(parameter, settings.keys[key], key)
    return trim_arguments(defaults)


def apply_defaults(
    function: Callable[..., Any],
    arguments: Mapping[str, Any],
    settings: Settings,
    passed_names: Container[str],
) -> dict[str, Any]:
    """Return each argument as passed, or else the context's default, or else the declared default."""
    parameters = get_declared_parameters(function)
    passed_names = {
        name
        for name, parameter in parameters.items()
        if name in passed_names and (arguments.get(name) is not None or _is_nullable(parameter))
    }
    defaults = read_context_defaults(function, settings, passed_names)
    require_parameters(function, passed_names | defaults.keys())
    for name, parameter in parameters.items():
        if name not in passed_names and not is_variadic(parameter):
            defaults.setdefault(name, get_declared_default(parameter))
    return dict(arguments) | defaults


def _is_nullable(parameter: Parameter) -> bool:
    return any(kind in (NoneType, Any, Parameter.empty) for kind in list_union_members(parameter.annotation))


def require_parameters(function: Callable[..., Any], available: Container[str]) -> None:
    missing = [
        name
        for name, parameter in get_declared_parameters(function).items()
        if name not in available
        and get_declared_default(parameter) is Parameter.empty
        and not is_variadic(parameter)
    ]
    if missing:
        raise UsageError(
            f"{function.__name__.replace('_', '-')} needs {', '.join(missing)}.",
            f"Give each a value, or save a default in the context, such as defaults.{missing[0]}.",
            id="parameter.missing",
            parameter=missing[0],
        )


def trim_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Strip the whitespace around identifiers and paths. Other text is unchanged."""
    return {
        name: _trim_value(value) if isinstance(value, Path) or _IDENTIFIER_PARAMETER.search(name) else value
        for name, value in arguments.items()
    }


def _trim_value(value: Any) -> Any:
    if isinstance(value, list):
        return [_trim_value(item) for item in value]
    if isinstance(value, Path):
        return Path(str(value).strip())
    return value.strip() if type(value) is str else value


def parse_value(parameter: Parameter, text: str, name: str) -> Any:
    """Lists are comma-separated, and dicts are JSON."""
    register_parameter_secrets({name: text})
    annotation = parameter.annotation
    if annotation is parameter.empty:
        annotation = str if parameter.default in (parameter.empty, None) else type(parameter.default)
    kinds = {get_origin(kind) or kind for kind in list_union_members(annotation)}
    value: Any = text
    try:
        if text == "" and NoneType in kinds:
            return None
        if kinds - {NoneType} == {bool}:
            return parse_boolean(text, name)
        if date in kinds:
            value = date.fromisoformat(text)  # pydantic would read 20270105 as a count of seconds
        elif kinds & {list, tuple, set}:
            value = [part.strip() for part in text.split(",") if part.strip()]
        elif dict in kinds:
            value = json.loads(text)
        return TypeAdapter(annotation).validate_python(value)
    except ValidationError as error:
        remedy = f"{error.errors()[0]['msg']}."
    except ValueError:
        remedy = "Write a date as 2027-01-31." if date in kinds else "Write it as a JSON object."
    raise build_parameter_error(name, f"{name} can't be {mask_value(name, text)!r}.", remedy)


def list_union_members(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Annotated:
        return list_union_members(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [kind for member in get_args(annotation) for kind in list_union_members(member)]
    return [annotation]
