"""Matching the calls of this attempt with the records of earlier attempts, as the job makes them."""

import threading
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NoReturn, Unpack

from subjob.configuration.settings import Settings
from subjob.control.recording.step_record import (
    Effect,
    Resource,
    StepRecord,
    are_concurrent,
    describe_resource,
    find_overlapping,
)
from subjob.control.recovery.changes import (
    ChangeDetector,
    Conflict,
    find_changed_variable,
    get_file_version,
    get_resource_fields,
    has_file_changed,
)
from subjob.control.recovery.resume_plan import RESTART_REMEDY, ResumePlan, build_refusal
from subjob.errors import ErrorFields, InputError, SubjobError, UsageError

# The attempt, whether it only appended, and the `map_calls` of a write.
type _Write = tuple[int, bool, tuple[tuple[str, str], ...]]


class InDoubtError(UsageError):
    def __init__(self, effects: Sequence[Effect], *, is_job: bool = False) -> None:
        targets = ", ".join(dict.fromkeys(effect.target for effect in effects))
        action = {
            "append": f"commit {targets}, so the rows may be there",
            "update": f"write {targets}, which the same step had read",
            "sql": f"commit SQL on {targets}",
            "mail": "send a mail, so it may have arrived",
            "api": f"write to the service {targets}",
        }[effects[0].kind]
        reason = (
            "the job's own body did that. Only a step can be skipped"
            if is_job
            else "it stopped too early or the step's result could not be saved. "
            "A result with text needs checkpoint=True"
        )
        super().__init__(
            f"An earlier attempt began to {action}. It left no checkpoint, because {reason}.",
            "That was not repeated. Check what is missing, and start a new run for that part only.",
            id="resume.effect_in_doubt",
        )


class Replay:
    """A record is pending until this attempt makes its call."""

    def __init__(self) -> None:
        self.replayed_count = 0
        self.refusal: SubjobError | None = None  # it fails the run, even if the job catches it
        self._plan = ResumePlan()
        self._detector: ChangeDetector | None = None
        self._pending: dict[str, StepRecord] = {}
        self._pending_writers: dict[Resource, dict[str, bool]] = defaultdict(dict)  # True: it only appended
        self._pending_readers: dict[Resource, set[str]] = defaultdict(set)
        self._descendants: dict[str, list[str]] = defaultdict(list)
        self._repeated_failures: dict[str, list[StepRecord]] = defaultdict(list)  # by the caller's key
        self._writes: dict[Resource, dict[_Write, str]] = defaultdict(dict)  # with the step's name
        self._lock = threading.RLock()

    def add_pending_calls(
        self, records: Collection[StepRecord], plan: ResumePlan, detector: ChangeDetector | None = None
    ) -> None:
        with self._lock:
            keys = {record.key for record in records}
            self._plan = ResumePlan(
                (self._plan.required - keys) | plan.required, (self._plan.skipped - keys) | plan.skipped
            )
            self._detector = detector or self._detector
            for record in records:
                self._pending[record.key] = record
                for caller in record.callers:
                    self._descendants[caller].append(record.key)
                if not record.is_handler:
                    for resource, is_append in record.writes.items():
                        self._pending_writers[resource][record.key] = is_append
                    for resource in record.reads:
                        self._pending_readers[resource].add(record.key)

    def match_call(self, call: StepRecord) -> StepRecord | None:
        """Return the earlier record of this call, which is then no longer pending."""
        with self._lock:
            if previous := self._pop_pending(call.key):
                if previous.status != "completed" and call.callers:
                    self._repeated_failures[call.callers[0]].append(previous)
                return previous
            # A call that runs in every attempt may have other arguments now, such as the time.
            for record in self._list_pending_siblings(call):
                if record.name == call.name and record.key not in self._plan.skipped and not record.effects:
                    self._pop_pending(record.key)
                    break
            return None

    def can_skip(self, record: StepRecord, settings: Settings) -> bool:
        """Raise an error if the call must not run again, and this attempt has changed what it worked on."""
        if record.key not in self._plan.skipped:
            return False
        change = find_changed_variable(record.child_variables, settings) or self._find_change(record)
        if change and record.key in self._plan.required:
            raise self.record_refusal(build_refusal(record.name, change))
        return not change

    def record_skip(self, record: StepRecord) -> None:
        with self._lock:
            self.replayed_count += 1
            self.discard_descendants(record.key)
            self.record_writes(record)

    def discard_descendants(self, key: str) -> None:
        with self._lock:
            for descendant_key in self._descendants.pop(key, ()):
                self._pop_pending(descendant_key)

    def record_writes(self, record: StepRecord) -> None:
        with self._lock:
            map_calls = tuple(record.map_calls.items())
            for resource, is_append in record.writes.items():
                self._writes[resource][record.attempt, is_append, map_calls] = record.name

    def check_read(self, call: StepRecord, resource: Resource, retried_key: str | None) -> None:
        """Refuse a read that would see what a later call has already written.

        `retried_key` names the caller that is safe to run again, so that its own writes don't count.
        """
        with self._lock:
            for key in self._pending_writers.get(resource, ()):
                writer = self._pending[key]
                if retried_key not in writer.callers and not are_concurrent(call.map_calls, writer.map_calls):
                    self.refuse(
                        f"{call.name} reads {describe_resource(resource)}, "
                        f"which the later step {writer.name} has already changed",
                        id="resume.read_out_of_order",
                        **get_resource_fields(resource) | {"step": call.name},
                    )

    def check_write(self, call: StepRecord, resource: Resource, *, is_append: bool) -> None:
        """Refuse a write that should have come before a call that must not run again."""
        with self._lock:
            writers = self._pending_writers.get(resource, {})
            keys = [key for key, only_appended in writers.items() if not (only_appended and is_append)]
            for key in self._plan.required.intersection([*keys, *self._pending_readers.get(resource, ())]):
                if not are_concurrent(call.map_calls, self._pending[key].map_calls):
                    self.refuse(
                        f"{call.name} would write {describe_resource(resource)}, "
                        f"which the later step {self._pending[key].name} has already used",
                        id="resume.write_out_of_order",
                        **get_resource_fields(resource) | {"step": call.name},
                    )

    def check_effect(self, calls: Sequence[StepRecord], effect: Effect) -> None:
        """Refuse an effect that a pending call may have had with other arguments, such as the time.

        `calls` has the running call and its callers, nearest first.
        """
        with self._lock:
            for record in self._pending.values():
                is_similar = record.name == calls[0].name and effect in record.effects
                if is_similar and not record.is_handler and not self._is_other_call(calls, record):
                    error = UsageError(
                        f"An earlier attempt ran {record.name} for {effect.target}, with other arguments.",
                        "It was not repeated, because it may be the same work. To make the job resumable, "
                        "take them from a checkpoint, or the time from current_context().scheduled_at.",
                        id="resume.arguments_changed",
                        step=record.name,
                    )
                    raise self.record_refusal(error)

    def record_refusal(self, error: SubjobError) -> SubjobError:
        self.refusal = self.refusal or error
        return error

    def refuse(self, cause: str, *, id: str, **fields: Unpack[ErrorFields]) -> NoReturn:
        error = InputError(f"The run can't be resumed: {cause}.", RESTART_REMEDY, id=id, **fields)
        raise self.record_refusal(error)

    def has_pending_effects(self) -> bool:
        with self._lock:
            return any(record.effects and not record.is_handler for record in self._pending.values())

    def list_pending_removals(self) -> list[Path]:
        with self._lock:
            records = [record for record in self._pending.values() if not record.is_handler]
        return [path for record in records for path in record.files_removed]

    def _is_other_call(self, calls: Sequence[StepRecord], record: StepRecord) -> bool:
        call = [call for call in calls if call.key not in record.callers][-1]  # where the two paths diverge
        failures = self._repeated_failures.get(call.callers[0], []) if call.callers else []
        # A failed call that has come again with the same key shows that this step's arguments are stable.
        if any(failure.name == call.name for failure in failures):
            return True
        # Otherwise the call may be one that the failure prevented, if the job has not caught up since.
        return any(
            failure.started_at < sibling.started_at < record.started_at
            and sibling.name != call.name
            and sibling.key not in record.callers
            for failure in failures[-1:]
            for sibling in self._list_pending_siblings(call)
        )

    def _list_pending_siblings(self, call: StepRecord) -> Iterator[StepRecord]:
        return (record for record in list(self._pending.values()) if record.callers == call.callers)

    def _pop_pending(self, key: str) -> StepRecord | None:
        if record := self._pending.pop(key, None):
            for resource in record.writes:
                self._pending_writers[resource].pop(key, None)
            for resource in record.reads:
                self._pending_readers[resource].discard(key)
        return record

    def _find_change(self, record: StepRecord) -> Conflict | None:
        reads, writes = record.reads, record.writes
        for resource in [*reads, *writes]:
            is_append = resource not in reads and writes[resource]
            if writer_name := self._find_later_writer(record, resource, is_append):
                if isinstance(resource, Path):  # the same content is no change
                    version = record.files_read.get(resource) or get_file_version(record, resource)
                    if version and not has_file_changed(resource, version):
                        continue
                description = f"{writer_name} has written {describe_resource(resource)} again"
                return Conflict.from_resource(resource, description)
            # The job's own code may have rewritten the file in this attempt.
            paths = [resource] if isinstance(resource, Path) and resource in reads else []
            if self._detector and (change := self._detector.find_changed_file(record, paths)):
                return change
        return None

    def _find_later_writer(self, record: StepRecord, resource: Resource, is_append: bool) -> str | None:
        """Return a step that comes before `record` in the job, but has written in a later attempt."""
        with self._lock:
            for written in find_overlapping(resource, self._writes):
                for (attempt, only_appended, map_calls), name in self._writes[written].items():
                    is_conflict = attempt > record.attempt and not (only_appended and is_append)
                    if is_conflict and not are_concurrent(record.map_calls, dict(map_calls)):
                        return name
        return None
