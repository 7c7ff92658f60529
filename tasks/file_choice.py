"""Which files a file step works on. A resumed run gets the files that its first attempt chose."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from glob import has_magic
from pathlib import Path
from typing import Literal

from prefect import get_run_logger

from subjob.control import current_context, warn
from subjob.control.execution.output_guards import check_removal
from subjob.control.recording.loaded_files import LoadedFiles
from subjob.control.recording.reads import select_listed_files
from subjob.control.recording.step_record import FileSelection, SelectedFile
from subjob.control.recovery.job_code import has_load_before
from subjob.control.scopes import get_current_scope
from subjob.errors import Code, InputError, UsageError
from subjob.files.file_state import FileState, get_arrival_time, read_file_state, wait_until_file_stable
from subjob.files.listing import get_glob_root, list_matches
from subjob.files.transfers import translate_os_errors
from subjob.paths import as_path, resolve_moved_path

PathArgument = str | Path
Files = PathArgument | Sequence[PathArgument]
Removal = Literal["move", "archive", "delete"]

_RETENTION_REASONS = {
    "replaced": "they have changed since this run read them. If your own code wrote them, call note_file",
    "failed": "their load has failed or was skipped. To set such files aside, use move_files",
    "skipped": "start_at has skipped steps, which may be those that load them",
    "not_loaded": "the job has a load, which has not read them. If your own code has, call note_read. "
    "To take them anyway, use move_files, or the result of list_files with older_than",
    "unread": "this run has read only other files. "
    "To choose the files yourself, give the step a list, such as the result of list_files",
}


def parse_path(path_argument: PathArgument) -> Path:
    if not str(path_argument).strip():  # `Path` would take it for the working directory
        raise UsageError("A path is an empty string.", "Check the value that it comes from.", id="path.empty")
    return as_path(path_argument).expanduser()


def parse_paths(files: Files) -> list[Path]:
    return list(map(parse_path, [files] if isinstance(files, str | Path) else files))


def find_files_with_names(
    files: Files, missing_ok: bool = False, *, is_listing: bool = False
) -> dict[Path, str]:
    """Return each file with its name relative to the given directory, or to the pattern's root.

    With `is_listing`, the run records that it has seen all the files of each pattern.
    """
    names_by_path: dict[Path, str] = {}
    for pattern in parse_paths(files):
        with translate_os_errors(pattern, "read"):
            paths = list_matches(pattern)
            root = pattern.parent if paths == [pattern] else get_glob_root(pattern)
            directory = pattern if pattern.is_dir() else root
        if not paths and not (missing_ok or has_magic(pattern.name) or directory != pattern.parent):
            if not get_current_scope().is_dry:
                raise InputError(
                    f"There is no file {pattern}.",
                    f"It was looked for at {pattern.absolute()}.",
                    id="file.not_found",
                    path=pattern,
                )
            paths = [pattern]  # an earlier step would have written it
        if is_listing and paths != [pattern]:
            paths = select_listed_files(get_current_scope(), pattern, paths)
        names_by_path |= {path: "/".join(path.parts[len(directory.parts) :]) for path in paths}
    return names_by_path


def choose_files(files: Files) -> dict[Path, str]:
    def choose() -> list[SelectedFile]:
        names = find_files_with_names(files, is_listing=True)
        return [SelectedFile(path=path, name=name) for path, name in names.items()]

    return {file.path: file.name for file in choose_once(choose).files}


def choose_once(choose: Callable[[], list[SelectedFile]]) -> FileSelection:
    """Return the files that this call chose in an earlier attempt, or choose and record them now."""
    scope = get_current_scope()
    record = scope.record
    if record.file_choice:
        scope.run.recorder.replay.replayed_count += 1
        return record.file_choice
    choice = FileSelection(files=choose())
    if choice.removes_files:
        check_removal(scope, choice.files)
    record.file_choice = choice
    if choice.removes_files and not scope.is_dry:  # before the first removal, so that it survives a kill
        record.files_removed = {
            file.path.absolute()
            for file in choice.files
            if not file.moves_to or file.moves_to.name != file.path.name
        }
        scope.run.recorder.save(scope)
    return choice


def record_states(states: Mapping[Path, FileState | None]) -> None:
    """Record which version of each chosen file the step has copied or unpacked."""
    if choice := get_current_scope().record.file_choice:
        choice.files = [file.model_copy(update={"state": states.get(file.path)}) for file in choice.files]


class RemovalGuard:
    """Keeps a step from moving, archiving or deleting content that the run has not loaded."""

    def __init__(self, removal: Removal) -> None:
        self._removal, self._scope = removal, get_current_scope()
        self._loaded = LoadedFiles(self._scope)
        self.states: dict[Path, FileState | None] = {}  # taken before each file's content is compared
        self._retained: dict[str, list[Path]] = {}

    def find_removable(
        self, files: Files, missing_ok: bool = False, is_excluded: Callable[[Path], bool] = lambda path: False
    ) -> dict[Path, str]:
        """As `find_files_with_names`, but without the files that must be retained."""
        removable: dict[Path, str] = {}
        for pattern in parse_paths(files):
            matches = find_files_with_names(pattern, missing_ok)
            names = {path: name for path, name in matches.items() if not is_excluded(path)}
            is_named = list(names) == [pattern]
            # Deleting a working directory also takes the copies in it that no step has read.
            ignore_copies = self._removal == "delete" and pattern.is_dir()
            has_inputs = not is_named and self._loaded.has_read_inputs(pattern, ignore_copies=ignore_copies)
            for path, name in names.items():
                state = self._read_state(path)
                reason = self._find_reason_to_keep(path, is_named=is_named, has_inputs=has_inputs)
                needs_wait = not (reason or self._scope.is_dry or self._removal == "delete")
                self.states[path] = wait_until_file_stable(path) if needs_wait else state
                if self.states[path] != state:
                    reason = self._find_reason_to_keep(path, is_named=is_named, has_inputs=has_inputs)
                if reason:
                    self._retained.setdefault(reason, []).append(path)
                else:
                    removable[path] = name
        return removable

    def can_remove(self, file: SelectedFile) -> bool:
        """Call this just before the removal. The file may have been replaced since it was chosen."""
        is_unchanged = self._read_state(file.path) in (file.state, None)
        if is_unchanged or self._loaded.get_status(file.path) == "loaded":
            return True
        self._retained.setdefault("replaced", []).append(file.path)
        return False

    def report_retained_files(self) -> None:
        """A late file is normal. But one that was there from the start may be left by every run."""
        start = current_context().scheduled_at.timestamp()
        for reason, paths in self._retained.items():
            for path in paths:
                get_run_logger().info("%s stays, because this run has not loaded its content.", path)
            old_paths = [path for path in paths if reason != "unread" or get_arrival_time(path) < start]
            if old_paths and not self._scope.is_dry:  # a dry run reads originals, not their copies
                subject = f"{len(old_paths):,} file(s) stay, such as {old_paths[0]}"
                warn(f"{subject}, because {_RETENTION_REASONS[reason]}.", Code.FALLBACK)

    def _read_state(self, path: Path) -> FileState | None:
        with translate_os_errors(path, "read"):
            return read_file_state(path)

    def _find_reason_to_keep(self, path: Path, *, is_named: bool, has_inputs: bool) -> str | None:
        status = self._loaded.get_status(path)
        if status == "failed":  # a job may set such a file aside
            is_set_aside = self._removal == "move" or (
                self._removal == "archive" and is_named and self._scope.record.is_handler
            )
            status = "loaded" if is_set_aside and not self._scope.run.has_skipped_steps else "failed"
        if status in ("replaced", "failed"):
            return status
        if status == "loaded":
            return None
        if self._scope.run.has_skipped_steps:
            return "skipped"
        is_unread = has_inputs or (status == "unknown" and self._loaded.is_late(path))
        if is_unread and not is_named:
            return "unread"
        return "not_loaded" if self._is_load_pending(path.absolute(), is_named=is_named) else None

    def _is_load_pending(self, path: Path, *, is_named: bool) -> bool:
        """Return whether a file that no step has read may be the input of a load that the job skipped."""
        if self._removal == "move" or path in self._loaded.disposable:
            return False
        is_archive = self._removal == "archive"
        is_input = (is_archive and not is_named and path not in self._loaded.copied) or (
            self._loaded.is_similar_to_input(path, in_any_directory=is_archive)
        )
        return (is_input or self._loaded.may_have_skipped_load) and self._follows_load

    @cached_property
    def _follows_load(self) -> bool:
        job_function = self._scope.run.job_function
        return job_function is not None and has_load_before(job_function, self._scope.name)


def get_previous_result(sources: Iterable[Path]) -> list[Path] | None:
    """Return this call's result from an earlier attempt, if a later step has deleted its sources."""
    choice = get_current_scope().record.file_choice
    if not choice or choice.outputs is None or all(resolve_moved_path(path).exists() for path in sources):
        return None
    return list(choice.outputs)
