"""Which content a run has loaded, so that it archives or deletes no other."""

from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple
from weakref import WeakKeyDictionary

from subjob.control.recording.step_record import StepRecord
from subjob.control.scopes import CallScope
from subjob.control.tree import CallNode
from subjob.files.file_state import FileState, read_file_state
from subjob.files.listing import matches_pattern

FileStatus = Literal["loaded", "listed", "replaced", "failed", "unknown"]


class _SelectedPaths(NamedTuple):
    """The absolute paths of a file step. Sets keep their hashes, so that merging them is fast."""

    states: dict[Path, FileState | None]  # of the files that it listed, copied or unpacked
    targets: set[Path]  # its copies, and the new paths of the files that it moved
    copied: set[Path]  # the sources of its copies
    disposable: set[Path]  # its copies, and the files that it listed by their age
    listings: dict[Path, set[Path]]


_selected_paths: WeakKeyDictionary[CallNode, _SelectedPaths] = WeakKeyDictionary()  # of completed calls


def _get_selected_paths(node: CallNode) -> _SelectedPaths:
    if paths := _selected_paths.get(node):
        return paths
    record, selection = node.record, node.record.file_choice
    is_completed = record.status == "completed"
    listings = {pattern: set(listing.paths) for pattern, listing in list(record.listings.items())}
    paths = _SelectedPaths({}, set(), set(), set(), listings)
    if selection:
        paths.disposable.update(path.absolute() for path in selection.outputs or ())
        paths.targets.update(paths.disposable)
        paths.targets.update(file.moves_to.absolute() for file in selection.files if file.moves_to)
        if not selection.removes_files and is_completed:
            paths.states.update((file.path.absolute(), file.state) for file in selection.files)
        paths.copied.update(paths.states if selection.outputs else ())
        paths.disposable.update(paths.states if selection.is_by_age else ())
    if is_completed:
        _selected_paths[node] = paths
    return paths


class LoadedFiles:
    """What the run's records say of its files, at the time of the running call `scope`."""

    def __init__(self, scope: CallScope) -> None:
        self._active: set[CallNode] = {scope, *scope.iter_callers()}
        self._reads = self._collect_reads(scope.root)
        self._written: set[Path] = set()
        self._copies: set[Path] = set()
        self._listed: dict[Path, FileState | None] = {}
        self._listings: dict[Path, set[Path]] = {}
        self.copied: set[Path] = set()
        self.disposable: set[Path] = set()
        has_failed_before_reading = False
        has_used_files = bool(self._reads.files_read or self._reads.files_not_loaded)
        for node in scope.root.walk():
            record = node.record
            if node.failure and not has_failed_before_reading:
                has_failed_before_reading = not any(call.record.files_read for call in node.walk())
            if node.path_arguments:  # its `Path` may be an output
                has_used_files = True
            if record.files_written:
                self._written.update(record.files_written)
            if (record.file_choice or record.listings) and node is not scope:
                paths = _get_selected_paths(node)
                self._listed |= paths.states
                self._copies |= paths.targets
                self.copied |= paths.copied
                self.disposable |= paths.disposable
                for pattern, listed_paths in paths.listings.items():
                    self._listings.setdefault(pattern, set()).update(listed_paths)
        has_empty_listing = not all(self._listings.values())
        self.may_have_skipped_load = has_failed_before_reading or not (has_used_files or has_empty_listing)
        appeared_files = list(scope.run.recorder.appeared_files.items())
        self._written -= {path for path, is_input in appeared_files if is_input}

    def get_status(self, path: Path) -> FileStatus:
        """A file that the run has written counts as loaded. `listed` also means copied or unpacked."""
        path = path.absolute()
        if path in self._written:
            return "loaded"
        if path in self._reads.files_not_loaded:
            return "failed"
        if version := self._reads.files_read.get(path):
            return "loaded" if version.matches(path) else "replaced"
        if path in self._listed:
            return "listed" if self._listed[path] in (None, read_file_state(path)) else "replaced"
        is_listed = path in self._copies or any(path in paths for paths in self._listings.values())
        return "listed" if is_listed else "unknown"

    def is_late(self, path: Path) -> bool:
        """Return whether the file was missing when the run listed a pattern that matches it."""
        return any(matches_pattern(path.absolute(), pattern) for pattern in self._listings)

    def has_read_inputs(self, pattern: Path, *, ignore_copies: bool = False) -> bool:
        """Return whether the run has tried to load a file of this pattern or directory."""
        outputs: Collection[Path] = self._written | self._copies if ignore_copies else self._written
        paths = (*self._reads.files_read, *self._reads.files_not_loaded)
        return any(path not in outputs and matches_pattern(path, pattern.absolute()) for path in paths)

    def is_similar_to_input(self, path: Path, *, in_any_directory: bool) -> bool:
        """Return whether no step has used `path`, but the run has read another file with its suffix."""
        directories = self._input_directories.get(path.suffix.lower(), ())
        is_similar = bool(directories) if in_any_directory else path.parent in directories
        return is_similar and self.get_status(path) == "unknown"

    @cached_property
    def _input_directories(self) -> dict[str, set[Path]]:
        """The directories of the files that the run has read and not written, by suffix."""
        directories: dict[str, set[Path]] = {}
        for path in self._reads.files_read.keys() - self._written - self._copies:
            directories.setdefault(path.suffix.lower(), set()).add(path.parent)
        return directories

    def _collect_reads(self, node: CallNode) -> StepRecord:
        if node.record.status == "completed":  # it has the reads of its children
            return node.record
        reads = StepRecord(kind=node.record.kind)
        reads.merge_file_reads(node.record, has_loaded=True)
        for child in list(node.children.values()):
            is_completed = child.record.status == "completed"
            if is_completed and not (child.record.files_read or child.record.files_not_loaded):
                continue
            has_loaded = (is_completed or child in self._active) and child.is_dry == node.is_dry
            reads.merge_file_reads(self._collect_reads(child), has_loaded=has_loaded)
        return reads
