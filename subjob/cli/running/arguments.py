"""Turning `-p NAME=VALUE` into a flow's arguments."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from subjob.cli.options import parse_key_values
from subjob.configuration.keys import is_key
from subjob.configuration.masking import contains_password
from subjob.control import Job
from subjob.control.parameters import get_declared_parameters, parse_value
from subjob.control.recovery.start_at import find_step
from subjob.errors import UsageError, suggest_name
from subjob.paths.passwords import refuse_passwords


def parse_arguments(
    job: Job[..., Any], texts: Iterable[str], *, dry_run: bool, start_at: str | None
) -> dict[str, Any]:
    parameters = {name.lower(): parameter for name, parameter in get_declared_parameters(job.fn).items()}
    arguments: dict[str, Any] = {}
    for requested, text in parse_key_values(_split_hop_parameters(texts, parameters), "-p").items():
        name = requested.lower().replace("-", "_")
        if name not in parameters:
            cause = f"{job.name} has no parameter {requested}."
            remedy = _suggest_parameter(name, parameters)
            raise UsageError(cause, remedy, id="parameter.unknown", parameter=requested)
        for part in (text, *text.split(",")):
            refuse_passwords({f"The parameter {name}": part})
        if contains_password(text):
            cause = f"The parameter {name} holds a password, and Prefect stores parameters in clear."
            remedy = f"Name a connection instead: --context_param connection.NAME=URL -p {name}=NAME"
            raise UsageError(cause, remedy, id="secret.in_parameter", parameter=name)
        arguments[parameters[name].name] = parse_value(parameters[name], text, name)
    if dry_run:
        if "dry_run" not in parameters:
            raise UsageError(
                f"{job.name} has no dry run.", "Leave out --dry-run to run it for real.", id="job.no_dry_run"
            )
        arguments["dry_run"] = True
    if start_at:
        arguments["start_at"] = find_step(job.fn, start_at)
    return arguments


def _split_hop_parameters(texts: Iterable[str], names: Iterable[str]) -> Iterator[str]:
    """Hop joins parameters with commas. Text with a space in it, such as SQL, is never split."""
    next_name = re.compile(rf",(?=(?:{'|'.join(names)})=)", re.IGNORECASE)
    for text in texts:
        yield from [text] if re.search(r"\s", text) else next_name.split(text)


def _suggest_parameter(name: str, names: Iterable[str]) -> str:
    if is_key(name):
        return f"It is a context key: use --context_param {name}=VALUE."
    if name in ("context", "start_at"):
        return f"Use --{name.replace('_', '-')}."
    return suggest_name(name, names)
