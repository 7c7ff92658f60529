"""A run's step records: opened when a call starts, and stored when a resumed run may need them."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from uuid import UUID

from subjob.control.recording.record_store import RecordStore
from subjob.control.recording.results import is_non_text_result, serialize_result
from subjob.control.recording.step_record import Effect, Resource, StepRecord, has_overlap
from subjob.control.recovery.changes import (
    ChangeDetector,
    compute_table_digests,
    compute_variable_digest,
    mark_views,
)
from subjob.control.recovery.input_files import InputFiles
from subjob.control.recovery.replay import InDoubtError, Replay
from subjob.control.recovery.resume_plan import find_undone_calls, plan_resume, plan_skips
from subjob.control.tree import CallNode
from subjob.errors import Code, SubjobError
from subjob.files.file_state import read_file_state, read_file_version
from subjob.paths import as_path, resolve_moved_path


def list_paths(value: Any) -> list[Path]:
    values = value if isinstance(value, list | tuple) else [value]
    return [as_path(path).absolute() for path in values if isinstance(path, Path)]


class Recorder:
    def __init__(self, run_id: UUID, attempt: int, send_record: Callable[[str, str], None]) -> None:
        self._run_id, self._attempt = run_id, attempt
        self.store = RecordStore(run_id, send_record)
        self.replay = Replay()
        self.input_files = InputFiles()
        self.resources_read: dict[Resource, None] = {}  # in this attempt, by other than the built-in flows
        self.files_written: set[Path] = set()  # by the steps that have ended
        # A Path argument that appears during its step is an output, or a delivery that it waited for.
        self.appeared_files: dict[Path, bool] = {}  # True once a load has read it, which makes it an input
        self.replays_retries = True  # whether a call that is retried in one attempt skips its finished steps
        self._failed_keys: set[str] = set()  # in this attempt
        self._is_started = self._is_built_in_flow = False

    @property
    def has_skippable_calls(self) -> bool:
        return any(record.is_skipped_by_default for record in self.store.latest.values())

    def find_completed_run(self, format_version: int) -> StepRecord | None:
        """Read the earlier attempts' records. Return the top job's, if an attempt has left nothing to do."""
        if self._attempt > 1:
            self.store.load(format_version)
        root = self.store.latest.get("")
        return root if root and root.status == "completed" else None

    def start_run(self, root: CallNode, *, is_built_in_flow: bool) -> None:
        """Decide what this attempt skips. Raise an error if it can't give the result of a clean run."""
        undone_keys = find_undone_calls(self.store.latest.values())
        if records := [record for record in self.store.latest.values() if record.key not in undone_keys]:
            settings = root.context.settings
            mark_views(records, settings)
            self.input_files.load_moves(records)
            detector = ChangeDetector(self._run_id, records, settings)
            plan = plan_resume(records, detector, settings)
            self.input_files.find_late_files(records, plan.skipped)
            self.replay.add_pending_calls(records, plan, detector)
        root.record.late_files = set(self.input_files.late_paths)
        root.previous_record = self.replay.match_call(root.record)
        self.start_call(root)
        self._is_started, self._is_built_in_flow = True, is_built_in_flow

    def open_call(self, node: CallNode) -> None:
        record = node.record
        record.attempt = self._attempt
        if record.key in self._failed_keys and self.replays_retries:
            self._failed_keys.discard(record.key)
            stored = list(self.store.latest.values())
            records = [other for other in stored if record.key in (other.key, *other.callers)]
            self.replay.add_pending_calls(records, plan_skips(records))
        node.previous_record = self.replay.match_call(record)

    def skip_call(self, node: CallNode, previous: StepRecord) -> None:
        node.record = previous
        self.replay.record_skip(previous)
        self.input_files.release_moved_files(previous.key)
        self.input_files.release_late_files(previous.files_removed)

    def start_call(self, node: CallNode) -> None:
        """Raise an error if the call has had an effect before, and can't be skipped."""
        if (previous := node.previous_record) and not node.record.is_handler:
            if previous.effects and not previous.is_handler:
                raise self.replay.record_refusal(InDoubtError(previous.effects, is_job=node.is_job))
            self.input_files.inherit_files(previous, node.record)
        elif previous and previous.is_handler and previous.effects and previous.status == "failed":
            raise self.replay.record_refusal(InDoubtError(previous.effects, is_job=node.is_job))
        node.has_started = True

    def save(self, node: CallNode, *, is_exclusive: bool = False) -> bool:
        callers = [caller.record for caller in node.iter_callers() if caller.is_running]
        return self.store.save(node.record, callers, is_exclusive=is_exclusive)

    def complete_call(self, node: CallNode, function: Callable[..., Any], result: Any) -> None:
        record = node.record
        record.updated_at = datetime.now(UTC)
        self._record_variables(node)
        self._classify_path_arguments(node, result)
        has_direct_effects = bool(record.effects)
        self.replay.record_writes(record)
        self.files_written.update(record.files_written)
        self.replay.discard_descendants(record.key)
        self._merge_children(node)
        record.can_repeat = not has_direct_effects and (not record.is_checkpoint or _is_safe_to_repeat(node))
        record.warnings, record.counts = node.collect_warnings(), node.get_job_counts()
        record.tree_counts = node.get_tree_counts()
        must_store = record.is_checkpoint or record.has_idempotent_effect or has_direct_effects
        if not (must_store or record.reads or record.writes or record.listings or record.file_choice):
            must_store = bool(record.files_referenced) or record.key in self.store.latest
            if not must_store:
                record.status = "completed"
                return
        is_append = any(effect.kind == "append" for effect in record.effects)
        may_store_text = record.is_checkpoint or is_append or (must_store and record.kind == "flow_step")
        if may_store_text or is_non_text_result(result):
            record.result = serialize_result(function, result)
        record.status = "completed"
        if not node.open_transactions:
            self.store_ended_call(node)

    def record_commit(self, node: CallNode) -> None:
        """The call continues after its commit, so later calls of this attempt may depend on its writes."""
        self.replay.record_writes(node.record)
        self.files_written.update(node.record.files_written)
        if has_overlap(node.record.writes, self.resources_read):  # as in `store_ended_call`
            self.save(node)

    def store_ended_call(self, node: CallNode) -> None:
        record = node.record
        # After a kill, a resumed run must know that an earlier reader would see this call's writes.
        is_needed = has_overlap(record.writes, self.resources_read) or record.removes_files
        if is_needed or record.status == "failed" or record.is_skipped_by_default:
            self.save(node)
        elif not self._is_built_in_flow:  # it repeats all but its checkpoints; cdc-sync has endless rounds
            self.store.add_to_buffer(record)

    def complete_run(self, root: CallNode, function: Callable[..., Any], result: Any) -> None:
        """After a handled failure, a retry of the run continues it. Otherwise a retry changes nothing."""
        if not root.record.effects and any(node.failure for node in root.walk()):
            self.save(root)
            return
        text = serialize_result(function, result) if is_non_text_result(result) else None
        root.record = StepRecord(status="completed", result=text, warnings=root.collect_warnings())
        self.store.discard_buffer()
        self.save(root)

    def fail_call(self, node: CallNode) -> None:
        record = node.record
        record.status = "failed"
        self._failed_keys.add(record.key)
        if not (self._is_started and node.has_started):
            return  # it was refused, so its earlier record still holds
        if not node.parent and node.failure and node.failure.code != Code.CANCELLED:
            records = list(self.store.latest.values())
            record.table_digests = compute_table_digests(records, node.context.settings)
        # A stored failure marks its key as stable, but this may be a pending call with other arguments.
        is_stored = record.key in self.store.latest
        if is_stored or not node.parent or not self.replay.has_pending_effects():
            self.save(node)

    def _record_variables(self, node: CallNode) -> None:
        """A caller's variables count too, because they may have decided what the step does."""
        for reader in (node, *node.iter_callers()):
            for name in list(reader.variables_read):
                digest = compute_variable_digest(reader.context.settings, name)
                if digest == compute_variable_digest(node.root.context.settings, name):
                    node.record.variables[name] = digest
                elif reader.context is node.context:
                    node.record.child_variables[name] = digest

    def _classify_path_arguments(self, node: CallNode, result: Any) -> None:
        """A `Path` argument is an input, unless the call has created or written that file."""
        record = node.record
        written = {path for descendant in node.walk() for path in descendant.record.files_written}
        for path in node.path_arguments & written:
            record.files_read.pop(path, None)
        # A step that rewrites a file that it has read would give another result if it ran again.
        if record.kind == "user_step" and not node.retried_step:
            rewritten = record.files_read.keys() & record.files_written.keys()
            record.effects += [Effect("update", str(path)) for path in sorted(rewritten)]
        for path in node.path_arguments - written:
            if (version := record.files_read.get(path)) is None and path.is_file():
                record.files_written[path] = None
                self.appeared_files[path] = False
            elif version and path.is_file() and not version.matches(resolve_moved_path(path)):
                _record_reference(record, path)
        for path in list_paths(result) if record.kind != "utility_step" else ():
            if path not in written or record.is_checkpoint:
                _record_reference(record, path)
        for path in record.files_written:
            with suppress(SubjobError, OSError):  # the work is done, so a store's outage must not fail it
                record.files_written[path] = read_file_state(path)

    def _merge_children(self, node: CallNode) -> None:
        for child in list(node.children.values()):
            has_loaded = child.record.status == "completed" and child.is_dry == node.is_dry
            if child.record.status == "completed":
                node.record.merge_child(child.record, has_loaded=has_loaded)
            else:
                for descendant in child.walk():
                    node.record.merge_child(descendant.record, has_loaded=False)
            if child.context is node.context:
                node.record.child_variables |= child.record.child_variables
        if node.record.is_checkpoint:
            for owner in (*node.walk(), *node.iter_callers()):
                node.record.tables_locked |= owner.tables_locked


def _record_reference(record: StepRecord, path: Path) -> None:
    with suppress(SubjobError, OSError):
        if version := read_file_version(resolve_moved_path(path)):
            record.files_referenced[path] = version


def _is_safe_to_repeat(node: CallNode) -> bool:
    """Return whether it is a step with retries, or a job in which only such steps have written."""
    if node.record.has_nested_effects:
        return False
    if not node.is_job:
        return node.has_retries
    return not any(
        (other.tables_locked or other.record.tables_locked) and not other.has_retries
        for other in (*node.walk(), *node.iter_callers())
    )
