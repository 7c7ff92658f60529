"""What a run tells the Prefect server after its work is done: its checkpoints, summary and final state.

If the server is down, the run must not fail for that. The updates wait in the run's file, and are sent by
the run itself when the server is back, or else by the next run on this machine.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from uuid import UUID
from weakref import WeakValueDictionary

from prefect import State, get_client
from prefect.client.schemas import FlowRun, StateType
from prefect.client.schemas.actions import ArtifactCreate
from prefect.states import Completed, Crashed
from pydantic import BaseModel

from subjob.control.flow_runs import add_record, iter_run_tree, list_task_runs
from subjob.control.monitoring.run_files import RunFile
from subjob.prefect_internals import intercept_states, send_state
from subjob.server.connection import REQUEST_ERRORS

_MISSED_END_MESSAGE = "The server did not see it end. The journal has what is known."


class FinalState(BaseModel):
    run_count: int
    type: StateType
    name: str | None
    message: str | None
    is_from_the_run: bool  # if not, its process was killed, and a final state on the server is kept

    @classmethod
    def from_state(cls, state: State[Any], run_count: int, *, is_from_the_run: bool) -> FinalState:
        fields: dict[str, Any] = {"type": state.type, "name": state.name, "message": state.message}
        return cls(run_count=run_count, is_from_the_run=is_from_the_run, **fields)


class ServerUpdate(BaseModel):
    run_id: UUID
    record: tuple[str, str] | None = None
    labels: dict[str, str] | None = None
    artifact: ArtifactCreate | None = None
    state: FinalState | None = None


_backlogs: WeakValueDictionary[UUID, UpdateBacklog] = WeakValueDictionary()  # by flow run, in this process


class UpdateBacklog:
    def __init__(self, run_id: UUID, file: RunFile) -> None:
        self.pending: list[ServerUpdate] = []
        self._run_id = run_id
        self._file = file
        self._run_counts: dict[UUID, int] = {}
        self._lock = threading.RLock()

    def add_record(self, key: str, value: str) -> None:
        self._deliver(ServerUpdate(run_id=self._run_id, record=(key, value)))

    def add_labels(self, labels: dict[str, str]) -> None:
        self._deliver(ServerUpdate(run_id=self._run_id, labels=labels))

    def add_artifact(self, artifact: ArtifactCreate) -> None:
        self._deliver(ServerUpdate(run_id=self._run_id, artifact=artifact))

    def set_orphan_state(self, flow_run: FlowRun, state: State[Any]) -> None:
        final = FinalState.from_state(state, flow_run.run_count, is_from_the_run=False)
        self._deliver(ServerUpdate(run_id=flow_run.id, state=final))

    def intercept_final_state(self, flow_run: FlowRun) -> None:
        """Let this job end, and its state hooks run, even if the server does not get its final state."""
        self._run_counts[flow_run.id], _backlogs[flow_run.id] = flow_run.run_count, self
        intercept_states(get_client(sync_client=True), _set_state)

    def send_pending(self) -> bool:
        """Return whether all the pending updates were sent."""
        with self._lock:
            self.pending = [update for update in self.pending if not _try_to_send(update)]
            return not self.pending

    def set_final_state(self, run_id: UUID, state: State[Any], send: Callable[[], Any]) -> Any:
        """Return the server's response, or None if the state was queued."""
        self.send_pending()
        if not any(update.state and update.run_id == run_id for update in self.pending):
            with suppress(*REQUEST_ERRORS):
                return send()
        final = FinalState.from_state(state, self._run_counts[run_id], is_from_the_run=True)
        self._enqueue(ServerUpdate(run_id=run_id, state=final))
        return None

    def _deliver(self, update: ServerUpdate) -> None:
        if not _try_to_send(update):
            self._enqueue(update)

    def _enqueue(self, update: ServerUpdate) -> None:
        with self._lock:
            self.pending.append(update)
            self._file.append("update", update.model_dump(mode="json"))


def _set_state(run_id: UUID, state: State[Any], send: Callable[[], Any]) -> Any:
    backlog = _backlogs.get(run_id)
    return backlog.set_final_state(run_id, state, send) if backlog and state.is_final() else send()


def _try_to_send(update: ServerUpdate) -> bool:
    try:
        if update.record:
            add_record(update.run_id, *update.record)
        if update.labels:
            get_client(sync_client=True).update_flow_run_labels(update.run_id, dict(update.labels))
        if update.artifact:
            get_client(sync_client=True).create_artifact(update.artifact)
        if update.state:
            _send_late_state(update.run_id, update.state)
    except REQUEST_ERRORS:
        return False
    return True


def _send_late_state(run_id: UUID, final: FinalState) -> None:
    """End the run on the server, with the steps and child jobs that it still shows as running."""
    client = get_client(sync_client=True)
    flow_run = client.read_flow_run(run_id)
    is_queued = flow_run.state_type in (StateType.SCHEDULED, StateType.PENDING)
    if is_queued or flow_run.run_count != final.run_count:
        return  # someone has retried it since
    state_factory = Completed if final.type is StateType.COMPLETED else Crashed
    for member in iter_run_tree(flow_run):
        for step in list_task_runs(member, StateType.RUNNING):
            client.set_task_run_state(step.id, state_factory(message=_MISSED_END_MESSAGE), force=True)
        if member is not flow_run and member.state and not member.state.is_final():
            send_state(client, member.id, Crashed(message=_MISSED_END_MESSAGE), force=True)
    if final.is_from_the_run or not (flow_run.state and flow_run.state.is_final()):
        send_state(client, run_id, State(type=final.type, name=final.name, message=final.message), force=True)
