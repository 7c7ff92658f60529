"""What a whole tree of jobs shares: one context, one journal, one set of step records."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Any
from uuid import uuid4

from prefect import Flow, get_client
from prefect.client.schemas import FlowRun, StateType

from subjob.control.context import Context
from subjob.control.flow_runs import add_record, read_records
from subjob.control.monitoring.backlog import UpdateBacklog
from subjob.control.monitoring.journal import Journal
from subjob.control.monitoring.run_files import RunFile
from subjob.control.recording.recorder import Recorder
from subjob.control.recording.write_labels import WriteLabels
from subjob.control.recovery.job_code import is_built_in_flow
from subjob.control.recovery.start_at import find_step, format_step_list
from subjob.control.tree import CallNode
from subjob.errors import CancelError, UsageError
from subjob.server.connection import REQUEST_ERRORS

MAX_STORED_CHANGES = 20  # on the server, where they survive a kill
CANCEL_CHECK_SECONDS = 2.0
_CANCELLED = "The run was cancelled."


class Run:
    def __init__(self, flow_run: FlowRun, context: Context, *, is_dry: bool) -> None:
        self.flow_run = flow_run
        self.attempt = flow_run.run_count
        self.is_dry = is_dry
        self.has_started = True  # False if it failed before Prefect had a flow run for it
        self.is_reported = False
        self.is_built_in_flow = False  # any other job may write without calling `note_change`
        self.wait_seconds = 0.0  # spent in `wait`, which does not make the run overdue
        self.notification_blocks: dict[str, Any] = {}  # by their names in alert_blocks
        self.file = RunFile(f"{flow_run.id}.{flow_run.run_count}.running")
        self.backlog = UpdateBacklog(flow_run.id, self.file)
        self.journal = Journal(context, flow_run.id, use_warehouse=not is_dry)
        self.recorder = Recorder(flow_run.id, self.attempt, self.backlog.add_record)
        self.write_labels = WriteLabels(self.attempt, self.backlog.add_labels)
        self.temporary_tables: dict[str, set[str]] = {}  # that `execute` has created, by connection
        self.start_at: str | None = None  # until that step is reached
        self.has_skipped_results = False
        self.has_skipped_steps = False  # because of `start_at`
        self.job_function: Callable[..., Any] | None = None
        self.files_written: list[Path] = []
        self.changes: list[str] = []
        self.context = context
        self._token = json.dumps(uuid4().hex)
        self.is_cancelled = False
        self._cancel_checked = monotonic()

    def prepare(self, root: CallNode, job: Flow[..., Any], arguments: Mapping[str, Any]) -> None:
        """Load the earlier attempts' state, and decide which calls to skip."""
        self.job_function = job.fn
        self.is_built_in_flow = is_built_in_flow(job.fn)
        if self.attempt > 1:
            self.load_changes()
        self.recorder.start_run(root, is_built_in_flow=self.is_built_in_flow)
        if step := arguments.get("start_at"):
            self.start_at, self.has_skipped_results = find_step(job.fn, step), True

    def check_completion(self) -> None:
        """Raise an error if the run has not succeeded, although the job's function has returned."""
        self.check_cancelled()  # a handler may have caught the cancellation
        if self.recorder.replay.refusal:
            raise self.recorder.replay.refusal
        if self.start_at and self.job_function:
            raise UsageError(
                f"The job never reached {self.start_at}, so it did nothing.",
                f"Start it at another step. {format_step_list(self.job_function)}",
                id="start_at.step_not_reached",
                step=self.start_at,
            )

    def record_change(self, description: str) -> None:
        self.changes.append(description)
        self.file.append("change", description)
        if len(self.changes) <= MAX_STORED_CHANGES:
            key = f"change-{self.attempt:04}-{len(self.changes):04}"
            self.backlog.add_record(key, json.dumps(description))

    def load_changes(self) -> None:
        """Load the changes that earlier attempts, or a killed process, committed."""
        records = read_records(self.flow_run.id, "change-")
        self.changes = [json.loads(records[key]) for key in sorted(records)]
        for description in self.changes:
            self.file.append("change", description)

    def mark_reported(self) -> None:
        self.is_reported = True
        self.file.append("reported", True)

    def claim_action(self, action: str) -> bool:
        """Return True in only one of the processes that may report this attempt's end."""
        if not self.has_started:
            return True
        run_id, key = self.flow_run.id, f"{action}-{self.attempt}"
        try:  # the record may be our own, from a request whose answer was lost
            return add_record(run_id, key, self._token) or read_records(run_id, key).get(key) == self._token
        except REQUEST_ERRORS:  # two alerts are better than none
            self.backlog.add_record(key, self._token)
            return True

    def cancel(self) -> None:
        """Roll back what any step is writing, and let no step write from now on."""
        self.is_cancelled = True
        self.context.writers.close()

    def check_cancelled(self) -> None:
        if self.is_cancelled:
            raise CancelError(_CANCELLED, id="run.cancelled")

    def poll_cancellation(self) -> None:
        """Prefect can't stop a local run that is cancelled in the UI, so each step checks first."""
        if self.is_cancelled or monotonic() - self._cancel_checked < CANCEL_CHECK_SECONDS:
            return  # after a cancellation, only handlers and `finally` start steps
        self._cancel_checked = monotonic()
        with suppress(*REQUEST_ERRORS):
            state = get_client(sync_client=True).read_flow_run(self.flow_run.id).state_type
            if state in (StateType.CANCELLING, StateType.CANCELLED):
                raise CancelError(_CANCELLED, id="run.cancelled")
