"""Everything in Subjob that depends on a part of Prefect that is private or undocumented.

tests/test_prefect_internals.py checks each assumption. Run it before allowing a newer Prefect.
The imports are inside the functions, because some commands start before they need Prefect's engine.
"""

import inspect
import logging
import ssl
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, cast
from uuid import UUID

if TYPE_CHECKING:
    import httpx
    from prefect import Flow, State
    from prefect.client.orchestration import PrefectClient, SyncPrefectClient
    from prefect.client.schemas import FlowRun, TaskRun
    from prefect.runner import Runner


# The loggers of Prefect's engine, and how those of its lines start that Subjob replaces with its own.
RUN_LOGGERS = ("flow_runs", "task_runs", "engine", "task_runner")
STATE_LINES = (
    "Task run failed with",
    "Finished in state",
    "Running hook 'report_end'",
    "Hook 'report_end' finished",
    "Crash detected!",
    "Engine execution exited with unexpected exception",  # a worker's process logs this for any failed run
)
LINK_LINE = "View at "
LOAD_FAILURE_LINE = "Unexpected exception encountered when trying to load flow"  # a traceback follows

# Before it saves a block, the UI has the server validate it, but it sends the block's own data as the JSON
# schema. With this keyword in that data, the server checks each field, and the UI refuses invalid JSON.
JSON_VALIDATION_FIELD: dict[str, Any] = {"additionalProperties": {"additionalProperties": {}}}


def run_flow_in_process(flow: Flow[..., Any], flow_run: FlowRun | None, parameters: Mapping[str, Any]) -> Any:
    """Run the flow in this process and return its state. Given a flow run, this is its next attempt.

    A deployment's run keeps the id of its concurrency lease after the lease has ended, and only a worker gets
    it a new one. The engine would fail to renew the old one, and stop the run after a few seconds.
    """
    from unittest.mock import patch

    from prefect.flow_engine import run_flow
    from prefect.utilities.callables import get_call_parameters

    arguments = get_call_parameters(flow.fn, (), dict(parameters))
    no_lease = patch("prefect.flow_engine.maintain_concurrency_lease", return_value=nullcontext())
    with no_lease if flow_run else nullcontext():
        return run_flow(flow, flow_run, arguments, return_type="state")


def parse_parameter_descriptions(function: Callable[..., Any]) -> dict[str, str]:
    """The descriptions under "Args:" in the docstring, as Prefect reads them for a form."""
    from prefect.utilities.callables import parameter_docstrings

    return parameter_docstrings(inspect.getdoc(function))


def restore_subclass[T](copy: Any, subclass: type[T]) -> T:
    """`with_options` returns a plain Flow or Task, even when it is called on a subclass."""
    copy.__class__ = subclass
    return copy  # type: ignore[no-any-return]


def wrap_result(future: Any, wrapper: Callable[..., Any]) -> None:
    """Make `future.result(…)` call `wrapper(read_result, timeout, raise_on_failure)`."""
    read_result = future.result

    def result(timeout: float | None = None, raise_on_failure: bool = True) -> Any:
        return wrapper(read_result, timeout, raise_on_failure)

    future.result = result


def rename_running_task(suffix: str) -> None:
    """The engine sends its task run object, with this name, to the server with the next state."""
    from prefect.context import TaskRunContext

    if running := TaskRunContext.get():
        running.task_run.name += suffix


def build_task_context(name: str, task_run: TaskRun) -> AbstractContextManager[Any]:
    """Enough of a task's context for `get_run_logger`, in a process that has no Prefect engine."""
    from prefect.context import TaskRunContext

    fields: dict[str, Any] = {"task": SimpleNamespace(name=name), "task_run": task_run, "parameters": {}}
    return TaskRunContext.model_construct(**fields)


def is_interruption(error: BaseException) -> bool:
    """Whether Prefect raised this to stop running code, as it does when `timeout_seconds` has passed."""
    from prefect._internal.concurrency.cancellation import CancelledError

    return isinstance(error, CancelledError)


def resolve_result(call: Any) -> Any:
    """Some of Prefect's methods return a coroutine or a result, depending on the class and on the caller."""
    from prefect.utilities.asyncutils import run_coro_as_sync

    return run_coro_as_sync(call) if inspect.iscoroutine(call) else call


def wrap_requests(client: SyncPrefectClient, wrapper: Callable[..., httpx.Response]) -> None:
    """Send each try at a request through `wrapper(send, request, **options)`, in place of an earlier wrapper.

    Prefect does not try again after an error that is not one of httpx's own network errors.
    """
    http: Any = client._client

    def send_with_retry(*, send: Any, **options: Any) -> Any:
        return type(http)._send_with_retry(http, send=partial(wrapper, send), **options)

    http._send_with_retry = send_with_retry


def intercept_states(
    client: SyncPrefectClient, intercept: Callable[[UUID, State[Any], Callable[[], Any]], Any]
) -> None:
    """Call `intercept(run_id, state, send)` in place of each request to set a flow run's state.

    If it returns None, the engine goes on as if the server had accepted the state, and calls the hooks.
    """
    from prefect.client.schemas import OrchestrationResult, SetStateStatus, StateAcceptDetails

    def set_flow_run_state(flow_run_id: UUID, state: State[Any], **options: Any) -> Any:
        response = intercept(flow_run_id, state, partial(send_state, client, flow_run_id, state, **options))
        return response or OrchestrationResult.model_construct(
            state=state, status=SetStateStatus.ACCEPT, details=StateAcceptDetails()
        )

    vars(client)["set_flow_run_state"] = set_flow_run_state


def send_state(client: SyncPrefectClient, run_id: UUID, state: State[Any], **options: Any) -> Any:
    """Set a flow run's state on the server, even if `intercept_states` was called."""
    return type(client).set_flow_run_state(client, run_id, state, **options)


@contextmanager
def serve_requests_in_memory(
    api_url: str, handler: Callable[[httpx.Request], httpx.Response]
) -> Iterator[None]:
    """Clients for this address call `handler` in place of a server, and no event is sent anywhere."""
    from unittest.mock import patch

    import httpx
    from prefect.client.orchestration import PrefectClient, SyncPrefectClient

    # Given a TLS context, Prefect does not load the certificates again for each client.
    in_memory = {"transport": httpx.MockTransport(handler), "verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}

    def wrap_constructor(create: Callable[..., None]) -> Callable[..., None]:
        def create_in_memory(client: Any, api: Any, **options: Any) -> None:
            create(client, api, **options | ({"httpx_settings": in_memory} if api == api_url else {}))

        return create_in_memory

    with ExitStack() as stack:
        for kind in (PrefectClient, SyncPrefectClient):
            stack.enter_context(patch.object(kind, "__init__", wrap_constructor(kind.__init__)))
        stack.enter_context(patch("prefect.events.utilities.should_emit_events", lambda: False))
        yield


def _list_queue_workers() -> list[Any]:
    """Prefect sends logs and the states of tasks from queues, in another thread."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    return [APILogWorker, EventsWorker]


def drain_queues(timeout: float) -> None:
    for sender in _list_queue_workers():
        sender.drain_all(timeout=timeout)


def limit_draining(seconds: Callable[[], float]) -> None:
    """Limit each wait for those queues. Prefect's own wait at exit retries every item, for minutes."""
    for sender in _list_queue_workers():

        def drain(service: Any, at_exit: bool = False, sender: Any = sender) -> Any:
            future = super(sender, service)._drain(at_exit=at_exit)
            if not future.done():
                loop = service._loop
                loop.call_soon_threadsafe(loop.call_later, seconds(), service._done_event.set)
            return future

        sender._drain = drain


def hide_queue_progress() -> None:
    """The queue of events logs "Still processing items" at most exits."""
    logging.getLogger("EventsWorker").setLevel(logging.ERROR)


def replace_poll(runner: Runner, query: Callable[[], Coroutine[Any, Any, list[FlowRun]]]) -> None:
    """Make a runner that has started use this query to find the runs to start."""
    runner._scheduled_run_poller._get_scheduled_flow_runs = query  # type: ignore[method-assign]


def intercept_crashes(runner: Runner, intercept: Callable[[FlowRun], State[Any] | None]) -> None:
    """Call `intercept` in a thread when a run's process has failed. If it returns None, the run crashes."""
    import asyncio

    proposer: Any = runner._state_proposer
    propose_crashed = proposer.propose_crashed

    async def propose(flow_run: FlowRun, message: str) -> Any:
        return await asyncio.to_thread(intercept, flow_run) or await propose_crashed(flow_run, message)

    proposer.propose_crashed = propose


def is_submitting(runner: Runner, run_id: UUID | None) -> bool:
    """Whether the runner has taken this run from its query, and has not finished with it."""
    return run_id in runner._scheduled_run_poller._submitting_flow_run_ids


def get_runner_client(runner: Runner) -> PrefectClient:
    return runner._client


def create_server_app(*, with_ui_and_scheduler: bool) -> Any:
    """Prefect's server, as an ASGI application."""
    from prefect.server.api.server import create_app

    return create_app(ephemeral=not with_ui_and_scheduler, final=True)


def get_deployment_fields() -> set[str]:
    """The settings that a deployment can have in prefect.yaml."""
    from prefect.cli.deploy._models import DeploymentConfig

    return set(DeploymentConfig.model_fields)


def render_templates(deployment: dict[str, Any], environment: Mapping[str, str]) -> dict[str, Any]:
    """Replace the `{{ … }}` that name a block, a variable or an environment variable."""
    from prefect.utilities.templating import (
        apply_values,
        resolve_block_document_references,
        resolve_variables,
    )

    deployment = resolve_result(resolve_block_document_references(deployment))
    deployment = resolve_result(resolve_variables(deployment))
    return cast(dict[str, Any], apply_values(deployment, dict(environment), remove_notset=False))


def parse_deployment(deployment: dict[str, Any]) -> dict[str, Any]:
    """A deployment of prefect.yaml as `prefect deploy` reads it, with its schedules as Prefect's objects."""
    from prefect.cli.deploy._config import _handle_deprecated_schedule_fields
    from prefect.cli.deploy._models import DeploymentConfig
    from prefect.cli.deploy._schedules import _schedule_config_to_deployment_schedule

    settings = DeploymentConfig.model_validate(deployment).model_dump(exclude_unset=True, mode="json")
    schedules = _handle_deprecated_schedule_fields(settings).get("schedules") or []
    return settings | {"schedules": list(map(_schedule_config_to_deployment_schedule, schedules))}
