"""How a run was started. It is kept in the flow run's labels, for `--resume` and for alerts."""

import hashlib
import inspect
import json
import re
import shlex
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prefect import Flow, get_client
from prefect.client.schemas import FlowRun
from pydantic_core import to_jsonable_python

from subjob.configuration.keys import format_key_value
from subjob.configuration.masking import mask, mask_value
from subjob.control.execution.launch import get_passed_parameter_names
from subjob.control.parameters import can_change_on_resume, get_declared_parameters, parse_overrides
from subjob.control.recording.record_store import FORMAT_VERSION
from subjob.control.recovery.job_code import is_built_in_flow

_IDENTITY, _COMMAND, _FORMAT = "subjob.identity", "subjob.resume", "subjob.record_format"
DATES_LABEL = "subjob.dates"


@dataclass(frozen=True)
class RunOrigin:
    identity: str  # the same for runs with the same context and parameters
    resume_command: str
    dates: str | None = None  # FIRST..LAST, if it is one of the runs of `--dates`

    @property
    def context(self) -> str:
        """The context's name, or the path of its file."""
        match = re.search(r" --context ('(?:[^']|'\"'\"')*'|\S+) ", self.resume_command)
        return shlex.split(match[1])[0] if match else ""


@dataclass(frozen=True)
class Backfill:
    dates: str
    parameters: frozenset[str]  # those that `--dates` sets


active_backfill: ContextVar[Backfill | None] = ContextVar("active_backfill", default=None)


def build_origin(job: Flow[..., Any], context_name: str, arguments: Mapping[str, Any]) -> RunOrigin:
    """The arguments include the context's defaults. Secrets among the overrides are masked."""
    parameters = get_declared_parameters(job.fn)
    values = {name: _to_json_value(arguments[name]) for name in parameters if name in arguments}
    changed = {name for name in values if values[name] != _to_json_value(parameters[name].default)}
    fixed = {name: values[name] for name in changed if not can_change_on_resume(name)}
    identity = hashlib.sha256(json.dumps([context_name, fixed], sort_keys=True).encode()).hexdigest()[:16]

    command = ["subjob", "run", _format_job_reference(job), "--context", context_name]
    for key, value in parse_overrides(arguments.get("context_params")).items():
        command += ["--context_param", f"{key}={value}"]
    passed_names = get_passed_parameter_names()
    repeated = changed | passed_names  # a built-in default may have been chosen over the context's
    if backfill := active_backfill.get():
        command += ["--dates", backfill.dates]
        repeated -= backfill.parameters
    for name, value in values.items():
        # A default that holds a secret would be masked. The resumed run reads it from the context again.
        if name in repeated and (name in passed_names or mask_value(name, value) == value):
            command += ["-p", f"{name}={format_key_value(value)}"]
    return RunOrigin(identity, mask(shlex.join([*command, "--resume"])), backfill.dates if backfill else None)


def store_origin(flow_run: FlowRun, origin: RunOrigin) -> None:
    labels = {_IDENTITY: origin.identity, _COMMAND: origin.resume_command, _FORMAT: str(FORMAT_VERSION)}
    labels |= {DATES_LABEL: origin.dates} if origin.dates else {}
    get_client(sync_client=True).update_flow_run_labels(flow_run.id, dict(labels))
    flow_run.labels = dict(flow_run.labels or {}) | labels


def read_origin(flow_run: FlowRun) -> RunOrigin | None:
    labels = flow_run.labels or {}
    if _IDENTITY not in labels:
        return None
    return RunOrigin(str(labels[_IDENTITY]), str(labels[_COMMAND]), str(labels.get(DATES_LABEL, "")) or None)


def get_identity(flow_run: FlowRun) -> str | None:
    return origin.identity if (origin := read_origin(flow_run)) else None


def get_record_format(flow_run: FlowRun) -> int:
    """Return the format of the step records that the run's earlier attempts stored."""
    labels = flow_run.labels or {}
    return int(labels.get(_FORMAT, 1)) if _IDENTITY in labels else FORMAT_VERSION


def _to_json_value(value: Any) -> Any:
    return to_jsonable_python(value, fallback=lambda other: type(other).__name__)


def _format_job_reference(job: Flow[..., Any]) -> str:
    function = inspect.unwrap(job.fn)
    if is_built_in_flow(function):
        return job.name
    return f"{Path(function.__code__.co_filename).absolute()}:{function.__name__}"
