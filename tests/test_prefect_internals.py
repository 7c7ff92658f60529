"""What subjob/prefect_internals.py assumes of Prefect. After an upgrade of Prefect, these fail first."""

import ast
import asyncio
import inspect
import logging
import time
from concurrent.futures import Future
from datetime import timedelta
from pathlib import Path
from uuid import uuid4

import httpx
import prefect
import pytest
from prefect import Flow, Task, flow, get_client, get_run_logger, task
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import StateType
from prefect.context import SyncClientContext
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.runner import Runner
from prefect.states import Failed

from subjob import prefect_internals as internals
from subjob.control.flow_runs import list_task_runs
from subjob.deployments.automations import HEARTBEAT_TIMEOUT
from tests.support.runs import read_last_run
from tests.support.servers import wait_until

ROOT = Path(__file__).parents[1]
PRIVATE_MODULES = (
    "prefect._",
    "prefect.events.worker",
    "prefect.flow_engine",
    "prefect.server",
    "prefect.task_engine",
    "prefect.utilities.asyncutils",
    "prefect.utilities.callables",
)

pytestmark = pytest.mark.usefixtures("prefect_server")


def read_prefect_source(*modules):
    return "".join((Path(prefect.__file__).parent / f"{name}.py").read_text() for name in modules)


def test_no_other_module_imports_prefects_private_modules():
    directories = ("subjob", "blocks", "deployments", "flows", "tasks")
    importers = {
        path.name
        for directory in directories
        for path in (ROOT / directory).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith(PRIVATE_MODULES)
    }
    assert importers == {"prefect_internals.py"}


def test_the_engine_has_these_loggers_and_lines():
    source = read_prefect_source("flow_engine", "task_engine", "task_runners", "logging/loggers")
    for name in internals.RUN_LOGGERS:
        assert f'"{name}' in source or f'"prefect.{name}"' in source, name
    for line in (*internals.STATE_LINES, internals.LINK_LINE):
        assert line.replace("'report_end'", "{hook_name!r}") in source


def test_a_failed_flow_run_can_be_run_again():
    @flow
    def twice(passing_attempt: int, unused: str = ""):
        return None if prefect.runtime.flow_run.run_count == passing_attempt else Failed()

    assert internals.run_flow_in_process(twice, None, {"passing_attempt": 2}).is_failed()
    assert internals.run_flow_in_process(twice, read_last_run("twice"), {"passing_attempt": 2}).is_completed()


def test_descriptions_come_from_the_docstring():
    def described(day):
        """Load a day.

        Args:
            day: Which one.
        """

    assert internals.parse_parameter_descriptions(described) == {"day": "Which one."}


def test_with_options_drops_the_subclass():
    for base in (Flow, Task):
        subclass = type("Subclass", (base,), {})
        copy = subclass(lambda: None).with_options(retries=1)
        assert type(copy) is base
        assert (type(internals.restore_subclass(copy, subclass)), copy.retries) == (subclass, 1)


def test_a_running_task_can_be_renamed():
    renames = task(task_run_name="load")(lambda: internals.rename_running_task(" (skipped)"))
    flow(name="renames")(lambda: renames())()
    [renamed] = wait_until(lambda: list_task_runs(read_last_run("renames"), StateType.COMPLETED))
    assert renamed.name == "load (skipped)"


def test_a_timeout_interrupts_the_code():
    seen = []

    @task(timeout_seconds=0.05)
    def slow():
        try:
            while True:
                time.sleep(0.01)
        except BaseException as error:
            seen.append(error)
            raise

    while not seen:  # on a busy machine, the timeout may expire before the function starts
        flow(lambda: slow(return_state=True))(return_state=True)
    assert [internals.is_interruption(error) for error in [*seen, KeyboardInterrupt()]] == [True, False]


def test_the_result_of_a_coroutine_or_of_a_plain_call():
    async def return_one():
        return 1

    assert (internals.resolve_result(return_one()), internals.resolve_result(1)) == (1, 1)


def test_each_try_goes_through_the_wrapper_which_can_end_the_retries():
    answers = [httpx.TransportError("Enough."), httpx.Response(503, headers={"Retry-After": "0"})]

    def respond(request):
        raise AssertionError("The wrapper was bypassed.")

    def wrapper(send, request, **options):
        if isinstance(answer := answers.pop(), Exception):
            raise answer
        return answer

    client = SyncPrefectClient(
        "http://api.invalid", httpx_settings={"transport": httpx.MockTransport(respond)}
    )
    internals.wrap_requests(client, wrapper)
    with pytest.raises(httpx.TransportError, match="Enough"):
        client.hello()


def test_the_engine_accepts_an_intercepted_state_and_calls_the_hooks():
    hooked = []

    @flow(on_completion=[lambda flow, flow_run, state: hooked.append(state.name)])
    def intercepted():
        internals.intercept_states(get_client(sync_client=True), lambda run_id, state, send: None)
        return 7

    with SyncClientContext() as shared:
        assert (intercepted(), hooked, read_last_run("intercepted").state_name) == (
            7,
            ["Completed"],
            "Running",
        )
        internals.send_state(shared.client, read_last_run("intercepted").id, Failed(), force=True)
    assert read_last_run("intercepted").state_name == "Failed"


def test_the_queues_can_be_drained():
    flow(name="logs")(lambda: task(lambda: get_run_logger().info("A line"))())()
    senders = [APILogWorker.instance(), EventsWorker.instance()]
    internals.drain_queues(60)
    assert all(sender._done_event.is_set() and sender._queue.empty() for sender in senders)


def test_the_wait_for_a_stuck_queue_is_limited(monkeypatch):
    is_released = Future()
    for sender in (APILogWorker, EventsWorker):
        monkeypatch.setattr(sender, "_drain", sender._drain)  # restored after the test
    monkeypatch.setattr(APILogWorker, "_handle_batch", lambda self, items: asyncio.wrap_future(is_released))
    internals.limit_draining(lambda: 0)
    stuck = APILogWorker.instance("of this test only")
    stuck.send(b"{}")
    stuck._at_exit()
    is_released.set_result(None)
    assert stuck._stopped


def test_the_queue_of_events_logs_its_progress_under_this_name():
    internals.hide_queue_progress()
    assert "Still processing" in read_prefect_source("_internal/concurrency/services")
    assert not EventsWorker.instance()._logger.isEnabledFor(logging.WARNING)


def test_a_runner_polls_with_the_query_that_it_is_given():
    polls = []

    async def query():
        polls.append(await internals.get_runner_client(runner).api_healthcheck())
        return []

    async def poll():
        async with runner:
            internals.replace_poll(runner, query)
            await runner._scheduled_run_poller.run_once()
            return internals.is_submitting(runner, uuid4())

    runner = Runner()
    assert (asyncio.run(poll()), polls) == (False, [None])


def test_the_servers_application_takes_these_options():
    [create_app] = [
        node
        for node in ast.parse(read_prefect_source("server/api/server")).body
        if isinstance(node, ast.FunctionDef) and node.name == "create_app"
    ]
    assert {"ephemeral", "final"} <= {argument.arg for argument in create_app.args.args}


def test_a_futures_result_can_be_replaced_and_takes_these_arguments():
    @flow
    def submits():
        nothing = task(lambda number: None)
        for holder in (nothing.submit(1), nothing.map([1])):
            assert list(inspect.signature(holder.result).parameters) == ["timeout", "raise_on_failure"]
            internals.wrap_result(holder, lambda read, timeout, raise_on_failure: ("wrapped", read()))
            assert holder.result()[0] == "wrapped"

    submits()


def test_the_server_releases_the_events_that_it_holds_back_before_a_run_counts_as_silent():
    from prefect.server.events.ordering import PRECEDING_EVENT_LOOKBACK

    assert PRECEDING_EVENT_LOOKBACK + timedelta(minutes=3) < HEARTBEAT_TIMEOUT
