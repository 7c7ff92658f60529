"""Running a function on a Dask cluster, as one Prefect task for each call."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.context import TaskRunContext

from subjob.control.cluster.connection import WORKER_TIMEOUT_SECONDS, translate_cluster_errors

# isort: split
from prefect_dask.task_runners import (
    DaskTaskRunner,  # second, because the import above explains a missing Dask
)


@task(name="partition", cache_policy=NO_CACHE, persist_result=False, task_run_name="{name}")
def _call_function(name: str, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    return function(*arguments)


def map_on_cluster[R](
    address: str, function: Callable[..., R], calls: Iterable[tuple[Any, ...]], total: int
) -> Iterator[R]:
    """Yield the results in order. Dask may call the function again if a worker is lost."""
    label = function.__name__.replace("_", "-")
    with translate_cluster_errors(address), DaskTaskRunner(address=address) as runner:
        futures = []
        for number, arguments in enumerate(calls, 1):
            parameters = {"name": f"{label} {number}/{total}", "function": function, "arguments": arguments}
            with _hide_step_arguments():
                futures.append(runner.submit(_call_function, parameters))
        while futures:
            yield _wait_for_result(runner, futures.pop(0))


def _hide_step_arguments() -> TaskRunContext:
    """Prefect sends the running step's arguments with each call, and they hold every partition."""
    task_context = TaskRunContext.get()
    assert task_context
    return task_context.model_copy(update={"parameters": {}})


def _wait_for_result(runner: DaskTaskRunner, future: Any) -> Any:
    """Wait only while there is a worker. Dask itself would wait for one forever."""
    while True:
        runner.client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)
        with suppress(TimeoutError):
            return future.result(timeout=WORKER_TIMEOUT_SECONDS)
