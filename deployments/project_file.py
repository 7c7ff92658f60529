"""The deployments in a project's prefect.yaml, as `subjob serve` runs them.

Prefect's own code reads the file, so it means the same here as to `prefect deploy`. The parts that are about
workers (work_pool, build, push and pull) are ignored.
"""

import os
import re
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

import dateutil.parser
from prefect import Flow
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.objects import ConcurrencyLimitConfig
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ParameterTypeError
from prefect.flows import load_flow_from_entrypoint
from pydantic import ValidationError

from subjob.configuration.context_files import is_secret_variable
from subjob.configuration.error_locations import locate_errors
from subjob.configuration.masking import mask_keys
from subjob.configuration.yaml_files import TypedLoader, parse_yaml, read_content
from subjob.control import Job
from subjob.control.context import resolve_context
from subjob.control.execution.launch import refuse_pasted_secrets
from subjob.control.parameters import parse_overrides, refuse_secret_parameters
from subjob.deployments.serving import TAG, require_scheduled_parameters
from subjob.errors import UsageError, suggest_name
from subjob.paths.passwords import refuse_passwords
from subjob.prefect_internals import get_deployment_fields, parse_deployment, render_templates
from subjob.projects.catalogue import find_job, is_file_target, translate_import_errors
from subjob.projects.discovery import PROJECT_FILE, find_project_directory

_FORWARDED_FIELDS = ("description", "version", "triggers", "enforce_parameter_schema")
_PLACEHOLDER = re.compile(r"\{\{\s*(?:\$(\w+)|(prefect\.blocks\.secret\.[\w.-]+))\s*}}")


class _TextTimestampLoader(TypedLoader):
    """An unquoted date stays text, because Prefect's templates accept no date object."""


_TextTimestampLoader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


@dataclass
class DeploymentEntry:
    name: str
    flow: Flow[..., Any]
    parameters: dict[str, Any]
    schedules: list[DeploymentScheduleCreate]
    settings: dict[str, Any]  # all its fields in the file

    @property
    def context_names(self) -> list[str]:
        parameters = [self.parameters, *(schedule.parameters for schedule in self.schedules)]
        return [str(values["context"]) for values in parameters if values.get("context")]

    def use_context(self, context: str) -> None:
        if isinstance(self.flow, Job):
            self.parameters["context"] = context
            for schedule in self.schedules:
                schedule.parameters.pop("context", None)


def find_served_directory() -> Path | None:
    """Return the directory of the prefect.yaml to serve. Subjob's own is only for `prefect deploy`."""
    if Path(PROJECT_FILE).is_file():
        return None if Path("subjob/__init__.py").exists() else Path.cwd()
    return find_project_directory()


def read_entries() -> list[DeploymentEntry]:
    """Read the working directory's file. It may refer to variables and blocks, so this needs the server."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # for an entrypoint that names a module
    entries = [_parse_entry(number, settings) for number, settings in enumerate(_read_deployments(), 1)]
    for (_, name), count in Counter((entry.flow.name, entry.name) for entry in entries).items():
        if count > 1:
            cause = f"{PROJECT_FILE} has the deployment {name} twice."
            raise UsageError(cause, "Rename one of them.", id="deployment.duplicate_name", path=PROJECT_FILE)
    return entries


def build_entry_deployment(entry: DeploymentEntry) -> RunnerDeployment:
    settings = entry.settings
    with _locate_deployment_errors(entry.name):
        _check_parameters(entry.flow, entry.parameters, is_scheduled=False)
        for schedule in entry.schedules:
            _check_parameters(
                entry.flow, entry.parameters | schedule.parameters, is_scheduled=schedule.active
            )
        limit, tags = settings.get("concurrency_limit"), settings.get("tags") or []
        deployment = RunnerDeployment.from_flow(
            entry.flow,
            name=entry.name,
            schedules=entry.schedules,
            parameters=entry.parameters,
            concurrency_limit=ConcurrencyLimitConfig(**limit) if isinstance(limit, dict) else limit,
            tags=sorted({TAG, *([tags] if isinstance(tags, str) else tags)}),
            paused=bool(settings.get("paused")),
            **{name: settings[name] for name in _FORWARDED_FIELDS if settings.get(name) is not None},
        )
    deployment.entrypoint = settings["entrypoint"]
    return deployment


def check_anchor_dates() -> None:
    """Refuse each anchor_date that `prefect deploy` would misread. The server stores no sign of that."""
    directory = Path.cwd() if Path(PROJECT_FILE).is_file() else find_project_directory()
    corrections = []
    for deployment in _read_deployments(directory, TypedLoader) if directory else ():
        name = deployment.get("name")
        for schedule in _list_schedules(deployment):
            if not (anchor := schedule.get("anchor_date")):
                continue
            with _locate_deployment_errors(str(name)):
                fields = {"anchor_date": str(anchor), "timezone": schedule.get("timezone")}
                fields = render_templates(fields, os.environ)
                correction = _localize_anchor(fields) or (isinstance(anchor, date) and anchor.isoformat())
            if correction:
                corrections.append(f'In the deployment {name}, write anchor_date: "{correction}"')
    if corrections:
        raise UsageError(
            f"In {PROJECT_FILE}, an anchor_date needs quotes and an offset. `prefect deploy` refuses it "
            "without quotes, and reads it as UTC without an offset, whatever the schedule's timezone is.",
            "\n".join([*corrections, "Then run `prefect deploy --all`."]),
            id="deployment.ambiguous_anchor_date",
            path=PROJECT_FILE,
        )


def _read_deployments(
    directory: Path = Path(), loader: type[TypedLoader] = _TextTimestampLoader
) -> list[dict[str, Any]]:
    path, remedy = directory / PROJECT_FILE, "`subjob init` writes an example."
    document = parse_yaml(read_content(path), path, remedy, loader)
    entries = (document.get("deployments") or []) if isinstance(document, dict) else None
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise UsageError(f"{path} has no list deployments.", remedy, id="deployment.list_missing", path=path)
    # `prefect init` writes a deployment with nothing filled in.
    return [entry for entry in entries if entry.get("name") or entry.get("entrypoint")]


def _parse_entry(number: int, definition: dict[str, Any]) -> DeploymentEntry:
    with _locate_deployment_errors(definition.get("name") or f"number {number}"):
        known_fields = get_deployment_fields()
        for field in definition.keys() - known_fields:  # Prefect would ignore a mistyped `schedules`
            cause = f"{field} is not a setting of a deployment."
            remedy = suggest_name(str(field), known_fields)
            raise UsageError(cause, remedy, id="deployment.unknown_key", parameter=str(field))
        _check_placeholders(definition)
        deployment = render_templates(definition, os.environ)
        for schedule in _list_schedules(deployment):
            if anchor := _localize_anchor(schedule):
                schedule["anchor_date"] = anchor
        settings = parse_deployment(deployment)
        if not settings.get("name") or not settings.get("entrypoint"):
            cause = "name and entrypoint are required."
            raise UsageError(cause, "An entrypoint is jobs/FILE.py:FUNCTION.", id="deployment.incomplete")
        schedules = [DeploymentScheduleCreate(**fields) for fields in settings["schedules"]]
        flow, parameters = _load_flow(settings["entrypoint"]), dict(settings.get("parameters") or {})
        return DeploymentEntry(settings["name"], flow, parameters, schedules, settings)


def _list_schedules(deployment: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the schedules as they are written. Prefect reports those that have another shape."""
    schedules = deployment.get("schedules")
    candidates = [deployment.get("schedule"), *(schedules if isinstance(schedules, list) else [])]
    return [schedule for schedule in candidates if isinstance(schedule, dict)]


def _check_placeholders(deployment: dict[str, Any]) -> None:
    """Check the placeholders in the parameters, whose values Prefect would store."""
    parameters = [holder.get("parameters") for holder in (deployment, *_list_schedules(deployment))]
    for variable, block in _PLACEHOLDER.findall(str(parameters)):
        if block or is_secret_variable(variable):
            raise UsageError(
                f"A parameter holds the secret {block or variable}, and Prefect stores parameters in clear.",
                "Put it in the context: as a service's login, a secret variable or defaults.PARAMETER.",
                id="secret.in_parameter",
            )
        if not os.environ.get(variable):
            cause = f"The environment variable {variable} is empty or not set."
            raise UsageError(cause, id="environment.variable_missing", parameter=variable)


def _localize_anchor(schedule: dict[str, Any]) -> str | None:
    """Return anchor_date with the offset of the schedule's timezone, if Prefect would wrongly assume UTC."""
    if not schedule.get("anchor_date") or str(schedule.get("timezone")) not in available_timezones():
        return None
    anchor = dateutil.parser.parse(str(schedule["anchor_date"]))  # as Prefect does
    localized = anchor.replace(tzinfo=ZoneInfo(schedule["timezone"]))
    return localized.isoformat() if anchor.tzinfo is None and localized.utcoffset() else None


def _load_flow(entrypoint: str) -> Flow[..., Any]:
    with translate_import_errors(entrypoint):
        if is_file_target(entrypoint) and not Path(entrypoint.rpartition(":")[0]).is_file():
            find_job(entrypoint)  # raises the error for a missing file
        return load_flow_from_entrypoint(entrypoint, use_placeholder_flow=False)


def _check_parameters(flow: Flow[..., Any], parameters: dict[str, Any], *, is_scheduled: bool) -> None:
    """Report an invalid parameter at start-up instead of at the scheduled time."""
    known_names = flow.parameters.properties.keys()
    for name in map(str, parameters.keys() - known_names):
        cause = f"{flow.name} has no parameter {name}."
        raise UsageError(cause, suggest_name(name, known_names), id="parameter.unknown", parameter=name)
    if not isinstance(flow, Job):
        return
    refuse_passwords(parameters)
    refuse_secret_parameters(parameters)
    overrides = parse_overrides(parameters.get("context_params"))
    if mask_keys(overrides) != overrides:
        cause = "context_params holds a secret, and Prefect stores parameters in clear."
        remedy = "Put it in the context."
        raise UsageError(cause, remedy, id="secret.in_parameter", parameter="context_params")
    try:
        flow.validate_parameters(parameters)
    except ParameterTypeError as error:
        raise UsageError(" ".join(str(error).split()), id="parameter.invalid") from None
    if is_scheduled:
        context = resolve_context(parameters.get("context"), overrides)
        refuse_pasted_secrets(parameters, context.settings)
        require_scheduled_parameters(flow, parameters, context)


@contextmanager
def _locate_deployment_errors(deployment: str) -> Iterator[None]:
    with locate_errors(f"{PROJECT_FILE}, deployment {deployment}", path=PROJECT_FILE):
        try:
            yield
        except ValidationError as error:
            details = error.errors()[0]
            parts = map(str, details["loc"])
            field = ".".join(part for part in parts if part.isidentifier() and part.islower())
            cause = f"{field} is invalid. {details['msg'].removeprefix('Value error, ')}"
            raise UsageError(cause, id="deployment.invalid_value", parameter=field) from None
        except ValueError as error:
            raise UsageError(str(error), id="deployment.invalid_value") from None
