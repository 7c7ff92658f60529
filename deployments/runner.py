"""Starting the runs of `subjob serve`, so that those which wait for each other start oldest first.

Prefect's runner offers the server all the runs that are due at once. Any of them may get the deployment's one
slot, and the others try again half a minute later, again in any order. Prefect has no option for this, so
`OldestFirstRunner` replaces the query of the runner's poller.
"""

import asyncio
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, Self, cast, override
from uuid import UUID

from prefect import State, get_client
from prefect.client.schemas import FlowRun
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import TerminationSignal
from prefect.runner import Runner

from subjob.control.monitoring.orphans import find_load_failure, report_from_server
from subjob.prefect_internals import get_runner_client, intercept_crashes, is_submitting, replace_poll
from subjob.server.connection import REQUEST_ERRORS

_PREFETCH = timedelta(seconds=10)  # how early a run's process is started, as in Prefect's runner
_MAX_SLOT_DELAY = timedelta(minutes=1)  # the server delays a run that finds no free slot by less than this


class OldestFirstRunner(Runner):
    def __init__(self, deployments: Iterable[RunnerDeployment]) -> None:
        """This saves the deployments on the server."""
        super().__init__(query_seconds=2, limit=None)
        self._last_submitted: dict[UUID, UUID | None] = {}  # for each deployment that has one run at a time
        self._deployment_ids: set[UUID] = set()
        for deployment in deployments:
            deployment_id = cast(UUID, self.add_deployment(deployment))
            self._deployment_ids.add(deployment_id)
            if deployment.concurrency_limit == 1:
                self._last_submitted[deployment_id] = None

    def serve(self) -> None:
        """Start runs as they become due, until Ctrl-C."""
        with suppress(KeyboardInterrupt, TerminationSignal):
            asyncio.run(self.start())

    @override
    async def __aenter__(self) -> Self:
        await super().__aenter__()
        replace_poll(self, self.select_due_runs)
        intercept_crashes(self, _report_load_failure)
        return self

    async def select_due_runs(self) -> list[FlowRun]:
        horizon = datetime.now(UTC) + _PREFETCH
        unlimited_ids = self._deployment_ids - self._last_submitted.keys()
        runs = await self._read_due_runs(unlimited_ids, horizon)
        for deployment, last_run_id in self._last_submitted.items():
            pending_runs = await self._read_due_runs([deployment], horizon + _MAX_SLOT_DELAY)
            if pending_runs and not is_submitting(self, last_run_id):
                oldest = min(pending_runs, key=lambda run: run.expected_start_time or horizon)
                if (oldest.next_scheduled_start_time or horizon) <= horizon:
                    self._last_submitted[deployment] = oldest.id
                    runs.append(oldest)
        return runs

    async def _read_due_runs(self, deployments: Collection[UUID], before: datetime) -> list[FlowRun]:
        if not deployments:
            return []
        client = get_runner_client(self)
        return list(await client.get_scheduled_flow_runs_for_deployments(list(deployments), before))


def _report_load_failure(flow_run: FlowRun) -> State[Any] | None:
    """If the run's job could not be imported, fail it with code 11, a journal entry and an alert."""
    client = get_client(sync_client=True)
    with suppress(*REQUEST_ERRORS):
        job_name = client.read_flow(flow_run.flow_id).name
        if state := find_load_failure(flow_run, job_name):
            client.set_flow_run_state(flow_run.id, state, force=True)
            report_from_server(job_name, flow_run, state, {}, has_started=False)
            return state
    return None
