"""What the caller of a job asked for: in this process, or in the parameters stored on the Prefect server."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from prefect import Flow, get_client
from prefect.client.schemas import FlowRun
from prefect.context import FlowRunContext
from prefect.exceptions import ObjectNotFound

from subjob.configuration.masking import find_pasted_secrets, mask_keys, register_parameter_secrets
from subjob.configuration.settings import Settings
from subjob.control.monitoring.logs import filter_all_handlers
from subjob.control.parameters import CONTROL_PARAMETERS, parse_overrides
from subjob.control.scopes import CallScope
from subjob.errors import UsageError
from subjob.paths.passwords import refuse_passwords
from subjob.server.connection import open_server_connection


class Launch:
    """One call of a job from this process. It holds the secret overrides, which the server must not store.

    A run that a worker starts has no launch.
    """

    def __init__(
        self,
        arguments: Mapping[str, Any],
        context_keys: Collection[str] = (),
        settings: Settings | None = None,
    ) -> None:
        refuse_passwords(arguments)
        self.context_keys = context_keys  # the overrides that replace a saved context, as a sandbox's keys do
        self.overrides = parse_overrides(arguments.get("context_params"))
        register_parameter_secrets(arguments)
        self.parameters = dict(arguments)  # only those that the caller gave
        if self.overrides:
            self.parameters["context_params"] = mask_keys(self.overrides, settings or Settings())
        self.scope: CallScope | None = None  # once the job has started


active_launch: ContextVar[Launch | None] = ContextVar("active_launch", default=None)


@contextmanager
def activate_launch(launch: Launch) -> Iterator[Launch]:
    filter_all_handlers()
    with active_launch.set(launch), open_server_connection():
        yield launch


def get_passed_parameter_names() -> set[str]:
    if launch := active_launch.get():
        return set(launch.parameters)
    flow_context = FlowRunContext.get()
    return set(flow_context.flow_run.parameters) if flow_context and flow_context.flow_run else set()


def read_stored_parameters(flow_run: FlowRun) -> dict[str, Any]:
    """The parameters that someone chose for this run, and the deployment's for the others.

    The UI stores null for a field that nobody filled in, as when a schedule is edited. That is not a choice.
    """
    parameters = _drop_unset(flow_run.parameters)
    if flow_run.deployment_id and len(parameters) < len(flow_run.parameters):
        with suppress(ObjectNotFound):
            deployment = get_client(sync_client=True).read_deployment(flow_run.deployment_id)
            return _drop_unset(deployment.parameters) | parameters
    return parameters


def resolve_arguments(flow: Flow[..., Any], flow_run: FlowRun, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return `arguments` with the deployment's values in place of the UI's nulls."""
    if active_launch.get() or (stored := read_stored_parameters(flow_run)) == flow_run.parameters:
        return arguments
    flow_run.parameters = stored
    validated = flow.validate_parameters(stored)
    return arguments | {name: value for name, value in validated.items() if name in stored}


def refuse_pasted_secrets(parameters: Mapping[str, Any], settings: Settings) -> None:
    for name, key in find_pasted_secrets(parameters, settings).items():
        raise UsageError(
            f"The parameter {name} holds the secret of {key}, and Prefect stores parameters in clear.",
            f"Leave it out. In load-api's body, write ${{{key}}} instead."
            if name == "body" and key.startswith(("var.", "service."))
            else "Leave it out. If a statement needs it, write a job that reads it from the context.",
            id="secret.in_parameter",
            parameter=name,
        )


def _drop_unset(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in parameters.items()
        if value is not None and (value or name not in CONTROL_PARAMETERS)
    }
