"""Queries for flow runs and their task runs, artifacts and inputs on the Prefect server."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.schemas import FlowRun, StateType, TaskRun, filters
from prefect.client.schemas.sorting import FlowRunSort, TaskRunSort
from prefect.exceptions import ObjectNotFound

from subjob.server.connection import iter_all_results

_RECORD_PAGE_SIZE = 100


def iter_flow_runs(
    sort: FlowRunSort, flow_filter: filters.FlowFilter | None = None, **conditions: Any
) -> Iterator[FlowRun]:
    """Yield the runs that have started and meet `conditions`, which are fields of `FlowRunFilter`."""
    is_started = filters.FlowRunFilterStartTime(is_null_=False)
    run_filter = filters.FlowRunFilter(start_time=is_started, **conditions)
    query = get_client(sync_client=True).read_flow_runs
    return iter_all_results(partial(query, flow_filter=flow_filter, flow_run_filter=run_filter, sort=sort))


def iter_root_runs(
    sort: FlowRunSort, flow_filter: filters.FlowFilter | None = None, **conditions: Any
) -> Iterator[FlowRun]:
    has_no_parent = filters.FlowRunFilterParentTaskRunId(is_null_=True)
    return iter_flow_runs(sort, flow_filter, parent_task_run_id=has_no_parent, **conditions)


def iter_run_tree(flow_run: FlowRun) -> Iterator[FlowRun]:
    """Yield the child jobs that ran in this run's process, at any depth, and then the run itself."""
    parent_filter = filters.FlowRunFilterParentFlowRunId(any_=[flow_run.id])
    run_filter = filters.FlowRunFilter(parent_flow_run_id=parent_filter)
    query = get_client(sync_client=True).read_flow_runs
    for child in iter_all_results(partial(query, flow_run_filter=run_filter, sort=FlowRunSort.ID_DESC)):
        if not child.deployment_id:
            yield from iter_run_tree(child)
    yield flow_run


def list_task_runs(flow_run: FlowRun, *states: StateType) -> list[TaskRun]:
    state_filter = filters.TaskRunFilterState(type=filters.TaskRunFilterStateType(any_=list(states)))
    query = partial(
        get_client(sync_client=True).read_task_runs,
        flow_run_filter=filters.FlowRunFilter(id=filters.FlowRunFilterId(any_=[flow_run.id])),
        task_run_filter=filters.TaskRunFilter(state=state_filter),
        sort=TaskRunSort.ID_DESC,
    )
    return list(iter_all_results(query))


def update_parameters(flow_run: FlowRun, changes: Mapping[str, Any]) -> None:
    if changes:
        flow_run.parameters = {**flow_run.parameters, **changes}
        get_client(sync_client=True).update_flow_run(flow_run.id, parameters=flow_run.parameters)


def delete_artifacts(run_ids: list[UUID], key: str | None = None) -> None:
    client = get_client(sync_client=True)
    artifact_filter = filters.ArtifactFilter(
        flow_run_id=filters.ArtifactFilterFlowRunId(any_=run_ids),
        key=None if key is None else filters.ArtifactFilterKey(any_=[key]),
    )
    for artifact in list(iter_all_results(partial(client.read_artifacts, artifact_filter=artifact_filter))):
        with suppress(ObjectNotFound):
            client.delete_artifact(artifact.id)


def add_record(run_id: UUID, key: str, value: str) -> bool:
    """Store JSON as a flow run input. Return False if `key` exists: of two processes, only one succeeds."""
    try:
        get_client(sync_client=True).create_flow_run_input(run_id, key, value)
    except httpx.HTTPStatusError as error:
        if error.response.status_code == httpx.codes.CONFLICT:
            return False
        raise
    return True


def read_records(run_id: UUID, prefix: str) -> dict[str, str]:
    client = get_client(sync_client=True)
    records: dict[str, str] = {}
    while page := client.filter_flow_run_input(run_id, prefix, _RECORD_PAGE_SIZE, exclude_keys=set(records)):
        records |= {record.key: record.value for record in page}
    return records
