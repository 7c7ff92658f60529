"""Starting a job: the top job gets a new run, and a child job joins its parent's."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from prefect.client.schemas import FlowRun

from subjob.configuration.keys import normalize_key
from subjob.configuration.masking import find_pasted_secrets, is_secret, mask_keys
from subjob.configuration.settings import MailSettings, Settings
from subjob.control.context import Context, apply_overrides, resolve_context
from subjob.control.execution.attempts import open_scope
from subjob.control.execution.launch import active_launch, get_passed_parameter_names, refuse_pasted_secrets
from subjob.control.flow_runs import update_parameters
from subjob.control.monitoring.lifecycle import monitor_attempt
from subjob.control.monitoring.logs import set_log_level
from subjob.control.parameters import (
    REMOVED_SECRET,
    apply_defaults,
    list_secret_parameters,
    parse_overrides,
    refuse_secret_parameters,
    trim_arguments,
)
from subjob.control.recording.custom_sql import claim_custom_sql, commit_before_sql, guard_custom_write
from subjob.control.recording.step_record import get_database_id
from subjob.control.reporting import warn
from subjob.control.run import Run
from subjob.control.scopes import CallScope, active_scope, create_root_scope
from subjob.errors import Code, UsageError
from subjob.paths import as_path, moved_files
from subjob.paths.passwords import contains_secret, refuse_passwords
from subjob.services.file_stores import use_stores


@contextmanager
def start_job(name: str, flow_run: FlowRun, arguments: Mapping[str, Any]) -> Iterator[CallScope]:
    launch = active_launch.get()
    overrides = launch.overrides if launch else _read_stored_overrides(flow_run, arguments)
    if parent := active_scope.get():
        scope = open_scope(parent, name, flow_run.id, arguments, "job", is_checkpoint=True)
        scope.context = _build_child_context(parent.context, arguments.get("context"), overrides)
        with _enable_file_access(scope):
            yield scope
        return

    context = resolve_context(arguments.get("context"), overrides, flow_run.expected_start_time)
    context.on_connect, context.on_write = _record_connection, _record_table_locks
    context.guard_write, context.before_sql = guard_custom_write, commit_before_sql
    context.overrides = _mask_overrides(context.settings, overrides, launch.context_keys if launch else ())
    scope = create_root_scope(Run(flow_run, context, is_dry=bool(arguments.get("dry_run"))), name)
    with set_log_level(context.settings.log_level), monitor_attempt(scope), _enable_file_access(scope):
        if launch:
            launch.scope = scope
        yield scope


def validate_job_arguments(
    scope: CallScope, function: Callable[..., Any], arguments: Mapping[str, Any]
) -> dict[str, Any]:
    """Check the context, and return the arguments to run with. An error here is journalled and alerted."""
    settings = scope.context.settings
    if not scope.parent:
        stored, launch = scope.run.flow_run.parameters, active_launch.get()
        _redact_parameters(scope.run.flow_run, find_pasted_secrets(stored, settings))
        _redact_overrides(scope.run.flow_run, settings)
        refuse_pasted_secrets(launch.parameters if launch else stored, settings)
        # A retry must use this context even if the default changes. A context file may be fetched again.
        if not launch and not (scope.context.file and arguments.get("context")):
            update_parameters(scope.run.flow_run, {"context": scope.context.reference})
        arguments = trim_arguments(arguments)
        # The journal and the alert ignore an invalid setting, so the run must report it.
        for problem in settings.get_problems("connection.warehouse", *MailSettings.model_fields):
            warn(f"The journal or the alerts may not arrive. {problem}", Code.UNDELIVERED)
    scope.context.validate()
    resolved_arguments = apply_defaults(function, arguments, settings, get_passed_parameter_names())
    if scope.is_dry:  # a child job's too
        resolved_arguments["dry_run"] = True
    return {name: _restore_remote_paths(value) for name, value in resolved_arguments.items()}


def _restore_remote_paths(value: Any) -> Any:
    """Prefect makes an ordinary `Path` of an address such as sftp://host/a.csv."""
    if type(value) is list and any(isinstance(item, Path) for item in value):
        return [as_path(item) if isinstance(item, Path) else item for item in value]
    return as_path(value) if isinstance(value, Path) else value


@contextmanager
def _enable_file_access(job: CallScope) -> Iterator[None]:
    with moved_files.set(job.run.recorder.input_files.moved_paths), use_stores(job.context.settings):
        yield


def _record_connection(name: str, url: sa.URL) -> None:
    if scope := active_scope.get():
        scope.last_connection = name
        if url == scope.run.context.settings.connection.get(name):
            scope.record.connections[name] = get_database_id(url)


def _record_table_locks(url: sa.URL, tables: Iterable[str]) -> None:
    if scope := active_scope.get():
        tables = list(tables)
        scope.tables_locked |= scope.run.write_labels.record_locks(url, tables, scope.root.name)
        connection = scope.last_connection  # several names may have this URL
        scope.pending_table_writes.update((connection, table) for table in tables)
        if not scope.is_job:  # a job may only open a transaction for its steps, so it claims when it writes
            claim_custom_sql(scope, connection, tables)


def _build_child_context(inherited: Context, name: str | None, overrides: Mapping[str, str]) -> Context:
    if name in (None, inherited.name, inherited.reference):
        if not overrides:
            return inherited
        child = replace(inherited, settings=apply_overrides(inherited.settings, overrides))
    else:
        other = resolve_context(name, overrides)
        if other.reference == inherited.reference:  # the same name, in another spelling
            return _build_child_context(inherited, None, overrides)
        child = replace(inherited, name=other.name, file=other.file, settings=other.settings, overrides={})
    return replace(
        child,
        started_at=child.started_at.astimezone(child.settings.zone),
        scheduled_at=child.scheduled_at.astimezone(child.settings.zone),
        overrides=child.overrides | _mask_overrides(child.settings, overrides),
    )


def _mask_overrides(
    settings: Settings, overrides: Mapping[str, str], excluded_keys: Collection[str] = ()
) -> dict[str, str]:
    """Return the overrides by their stored keys, in the form that a summary may show."""
    masked = mask_keys(overrides, settings)
    return {normalize_key(key): value for key, value in masked.items() if key not in excluded_keys}


def _redact_parameters(flow_run: FlowRun, names: Collection[str]) -> None:
    update_parameters(flow_run, dict.fromkeys(names, REMOVED_SECRET))


def _redact_overrides(flow_run: FlowRun, settings: Settings) -> None:
    """Mask the secrets in the stored overrides. A worker's run fails, because its retry would lack them."""
    overrides = parse_overrides(flow_run.parameters.get("context_params"))
    if (masked := mask_keys(overrides, settings)) != overrides:
        update_parameters(flow_run, {"context_params": masked})
        if not active_launch.get():
            raise UsageError(
                "context_params holds a secret, and Prefect stores parameters in clear.",
                "Save it in the context, or set it as SUBJOB_<KEY> in the worker's environment.",
                id="secret.in_parameter",
                parameter="context_params",
            )


def _read_stored_overrides(flow_run: FlowRun, arguments: Mapping[str, Any]) -> dict[str, str]:
    """The overrides of a run that a worker was given. A secret parameter is removed from the server."""
    stored, context_params = flow_run.parameters, arguments.get("context_params")
    logins = [name for name, value in stored.items() if contains_secret(value)]
    _redact_parameters(flow_run, [*logins, *list_secret_parameters(stored)])
    try:
        overrides = parse_overrides(context_params)
        mask_keys(overrides)  # it refuses a malformed connection URL
    except UsageError:
        if is_secret(str(context_params), str(context_params)):
            _redact_parameters(flow_run, ["context_params"])
        raise
    if "context_params" not in logins:
        _redact_overrides(flow_run, Settings())
    refuse_passwords(stored)
    refuse_secret_parameters(stored)
    return overrides
