"""Deciding, before any step runs, which calls a resumed run skips, or that it must refuse."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from subjob.configuration.settings import Settings
from subjob.control.recording.step_record import Resource, StepRecord, describe_resource, has_overlap
from subjob.control.recovery.changes import ChangeDetector, Conflict, find_changed_setting
from subjob.errors import InputError, SubjobError, UsageError
from subjob.paths import resolve_moved_path

RESTART_REMEDY = "Check what this run has written, and start a new run, so that all steps see the same data."


def build_refusal(step: str, change: Conflict, error_class: type[SubjobError] = InputError) -> SubjobError:
    cause = f"The run can't be resumed: since {step} passed, {change.description}."
    return error_class(cause, RESTART_REMEDY, id=change.error_id, **change.fields | {"step": step})


@dataclass
class ResumePlan:
    required: set[str] = field(default_factory=set)  # the keys of the calls that must not run again
    skipped: set[str] = field(default_factory=set)  # those, and the others that need not


def plan_skips(records: Collection[StepRecord], stale_keys: Collection[str] = ()) -> ResumePlan:
    """A call is also skipped if running it again would conflict with a later call that is skipped."""
    required = _add_predecessors(records, lambda call: call.is_skipped_by_default and not call.can_repeat)
    current = [record for record in records if record.key not in stale_keys]
    overwritten = _find_overwritten_readers(records)
    skipped = _add_predecessors(current, lambda record: record.key in required or record.key in overwritten)
    return ResumePlan(required, skipped | {record.key for record in current if record.is_skipped_by_default})


def plan_resume(records: Collection[StepRecord], detector: ChangeDetector, settings: Settings) -> ResumePlan:
    """Raise an error if a call that must not run again has worked on data that has changed since."""
    plan, stale_keys = plan_skips(records), set()
    deletions = _find_handler_deletions(records)
    for record in sorted(records, key=lambda record: record.started_at):
        if record.key not in plan.skipped:
            continue
        is_required = record.key in plan.required
        setting_change = find_changed_setting(record, settings)
        input_change = setting_change or detector.find_changed_file(
            record, [*record.files_read, *record.files_referenced.keys() - record.files_written.keys()]
        )
        change = (
            input_change
            or detector.find_changed_file(record, record.files_written)
            or detector.find_changed_table(record)
            or _find_deleted_rows(record, deletions)
        )
        # What a checkpoint wrote from other inputs would stay, even if it can be repeated.
        if change and (is_required or (input_change and record.is_checkpoint)):
            error_class = UsageError if setting_change else InputError
            raise build_refusal(record.name, change, error_class)
        if change:
            stale_keys.add(record.key)
    plan = plan_skips(records, stale_keys)
    removed = {path for record in records for path in (*record.files_removed, *record.files_moved)}
    for record in records:  # as on another machine; the readers of its files compare their content
        paths = record.files_written.keys() - removed if record.can_repeat else ()
        if record.key in plan.skipped and not all(resolve_moved_path(path).exists() for path in paths):
            plan.skipped.discard(record.key)
            plan.required.discard(record.key)
    return plan


def find_undone_calls(records: Collection[StepRecord]) -> set[str]:
    """Return the keys of the calls that only wrote tables which a failure handler has dropped or emptied."""
    deletions = _find_handler_deletions(records, modes=("replace",))
    return {
        record.key
        for record in records
        if not record.is_handler
        and record.writes
        and all(effect.kind in ("append", "update", "sql") for effect in record.effects)
        and all(deletions.get(resource, record.updated_at) > record.updated_at for resource in record.writes)
    }


def _find_handler_deletions(
    records: Iterable[StepRecord], modes: Collection[str] = ("delete", "replace")
) -> dict[Resource, datetime]:
    deletions: dict[Resource, datetime] = {}
    for record in sorted(records, key=lambda record: record.updated_at):
        if record.is_handler:
            deletions |= {table: record.updated_at for table, mode in record.table_writes if mode in modes}
    return deletions


def _find_deleted_rows(record: StepRecord, deletions: Mapping[Resource, datetime]) -> Conflict | None:
    for table, mode in record.table_writes:
        if mode != "delete" and deletions.get(table, record.updated_at) > record.updated_at:
            description = f"a failure handler has deleted rows of {describe_resource(table)}"
            return Conflict.from_resource(table, description)
    return None


def _sort_newest_first(records: Iterable[StepRecord]) -> list[StepRecord]:
    regular_calls = (record for record in records if not record.is_handler)
    return sorted(regular_calls, key=lambda record: record.updated_at, reverse=True)


def _find_overwritten_readers(records: Iterable[StepRecord]) -> set[str]:
    """Return the keys of the calls that would read a later call's writes if they ran again.

    The steps of the built-in flows are written to expect that.
    """
    later_writes: dict[Resource, bool] = {}
    keys = set()
    for record in _sort_newest_first(records):
        if record.kind != "flow_step" and has_overlap(record.reads, later_writes):
            keys.add(record.key)
        later_writes |= record.writes
    return keys


def _add_predecessors(records: Collection[StepRecord], is_seed: Callable[[StepRecord], bool]) -> set[str]:
    """Return the keys of the seeds, and of each earlier call whose reads or writes conflict with theirs."""
    keys = {record.key for record in records if record.can_skip and is_seed(record)}
    used: dict[Resource, object] = {}
    written: dict[Resource, object] = {}
    for record in _sort_newest_first(records):
        outputs: list[Resource] = [*record.writes, *record.files_referenced]
        is_read_later = has_overlap(outputs, used)
        is_overwritten = record.kind != "flow_step" and has_overlap(record.reads, written)
        if record.can_skip and (record.key in keys or is_read_later or is_overwritten):
            keys.add(record.key)
            used |= dict.fromkeys([*record.reads, *record.writes])
            written |= record.writes
        used |= dict.fromkeys(record.files_moved)  # an output that was delivered must not be made again
    return keys
