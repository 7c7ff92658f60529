"""The help of `subjob run FLOW --help`."""

import inspect
from typing import Any, Literal, get_args, get_origin

from subjob.cli.printing import print_line, print_table
from subjob.configuration.keys import format_key_value
from subjob.control import Job
from subjob.control.parameters import get_declared_default, get_declared_parameters, list_union_members
from subjob.control.recovery.start_at import list_step_names

_TYPE_LABELS = {
    "bool": "true, false",
    "date": "YYYY-MM-DD",
    "dict": "JSON",
    "int": "number",
    "list": "a,b,…",
    "str": "text",
}


def print_parameters(job: Job[..., Any]) -> None:
    print_line(f"{job.name}: {job.description or ''}")
    parameters = get_declared_parameters(job.fn)
    rows = [
        {
            "Name": name,
            "Type": _format_type(parameter),
            "Default": _format_default(parameter),
            "Description": " ".join(job.parameters.properties.get(name, {}).get("description", "").split()),
        }
        for name, parameter in parameters.items()
        if name != "dry_run"
    ]
    if rows:
        print_table("Parameters, each given as -p NAME=VALUE", rows)
    print_line(f"\nSteps: {', '.join(list_step_names(job.fn)) or 'none'}")
    print_line(
        f"It has {'a' if 'dry_run' in parameters else 'no'} dry run. subjob run --help gives the options."
    )


def _format_type(parameter: inspect.Parameter) -> str:
    annotation = list_union_members(parameter.annotation)[0]
    if get_origin(annotation) is Literal:
        return ", ".join(map(str, get_args(annotation)))
    name = getattr(get_origin(annotation) or annotation, "__name__", "text")
    return "text" if annotation is parameter.empty else _TYPE_LABELS.get(name, name.lower())


def _format_default(parameter: inspect.Parameter) -> str:
    default = get_declared_default(parameter)
    return "(required)" if default is parameter.empty else format_key_value(default)
