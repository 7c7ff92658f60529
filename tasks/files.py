"""Steps that list, copy, move, archive, delete, zip and unzip files, which may be local or remote.

`files` is a file, a directory, a pattern, or a list of those. `to` is created if it is missing.
No step moves or deletes an input whose content the run has not loaded.
"""

import re
import time
from collections.abc import Callable, Collection, Mapping
from datetime import timedelta
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from weakref import finalize

from subjob.control import current_context, note_change, note_file, note_read, report, step
from subjob.control.recording.step_record import SelectedFile
from subjob.control.recovery.input_files import is_moved
from subjob.control.scopes import get_current_scope
from subjob.errors import InputError, UsageError
from subjob.files import zips
from subjob.files.file_state import read_file_state, wait_until_file_stable
from subjob.files.transfers import (
    copy_file,
    have_same_content,
    is_same_file,
    move_file,
    prune_directory,
    translate_os_errors,
)
from subjob.files.zip_members import MAX_GIGABYTES
from subjob.paths import RemotePath, resolve_moved_path
from subjob.tasks.file_choice import (
    Files,
    PathArgument,
    RemovalGuard,
    choose_files,
    choose_once,
    find_files_with_names,
    get_previous_result,
    parse_path,
    parse_paths,
    record_states,
)

_MAX_REPORTED_FILES = 100
_OTHER_TARGET_REMEDY = "Choose another directory or name."


@step
def list_files(files: Files, older_than: timedelta | None = None) -> list[Path]:
    """Return the files, sorted by name; there may be none. A resumed run gets the same list."""

    def choose() -> list[SelectedFile]:
        cutoff = time.time() - older_than.total_seconds() if older_than else None
        paths = find_files_with_names(files, missing_ok=True, is_listing=not older_than)
        old_paths = (path for path in paths if cutoff is None or path.stat().st_mtime < cutoff)
        return [SelectedFile(path=path, state=read_file_state(path)) for path in old_paths]

    choice = choose_once(choose)
    choice.is_by_age = bool(older_than)
    return [file.path for file in choice.files]


@step
def copy_files(
    files: Files, to: PathArgument, name: str | None = None, overwrite: bool = False
) -> list[Path]:
    """Copy files into the directory `to`, and return the copies. `name` renames a single file."""
    targets = _plan_targets(choose_files(files), parse_path(to), name)
    if (previous_result := get_previous_result(targets)) is not None:
        return previous_result
    pending = _exclude_identical(targets)
    _check_targets(pending, overwrite)
    if _report_if_dry_run("copy", pending):
        return list(targets)  # later steps can read the originals
    states = {source: wait_until_file_stable(resolve_moved_path(source)) for source in targets}
    for source, target in pending.items():
        copy_file(resolve_moved_path(source), target, overwrite=overwrite, is_complete=True)
    record_states(states)
    if isinstance(parse_path(to), RemotePath) and targets:  # the receiver may take them before a resume
        get_current_scope().record.has_idempotent_effect = True
        for source in targets:
            note_read(source)
    return _record_outputs("Copied", len(pending), to, targets.values())


@step
def move_files(
    files: Files, to: PathArgument, name: str | None = None, overwrite: bool = False
) -> list[Path]:
    """Move files into the directory `to`, and return their new paths. `name` renames a single file."""
    guard = RemovalGuard("move")
    return _move_planned_files(
        guard, lambda: _plan_targets(guard.find_removable(files), parse_path(to), name), to, overwrite
    )


@step
def archive_files(files: Files, to: PathArgument) -> list[Path]:
    """Move files into a new directory such as `to`/20270131_060000, and return their new paths."""
    guard, archive = RemovalGuard("archive"), parse_path(to).absolute()

    def plan_targets() -> dict[Path, Path]:
        source_names = guard.find_removable(files, is_excluded=lambda path: _is_archived(path, archive))
        timestamp = f"{current_context().started_at:%Y%m%d_%H%M%S}"
        names = (timestamp if number == 1 else f"{timestamp}_{number}" for number in count(1))
        choices = (_plan_targets(source_names, parse_path(to) / name) for name in names)
        return next(choice for choice in choices if not any(path.exists() for path in choice.values()))

    return _move_planned_files(guard, plan_targets, to, overwrite=False)


@step(checkpoint=True)
def delete_files(files: Files, folders: bool = False) -> int:
    """Delete files, and return their number. A missing file is no error. A directory needs `folders=True`."""
    directories = [path for path in parse_paths(files) if path.is_dir()]
    if directories and not folders:
        raise UsageError(
            f"{directories[0]} is a directory.",
            "To delete it recursively, set folders=True.",
            id="file.is_directory",
            path=directories[0],
        )
    for directory in directories:
        _check_not_protected(directory)
    links = [path for path in directories if path.is_symlink()]  # a link is deleted, not followed
    patterns = [pattern for pattern in parse_paths(files) if pattern not in links]
    guard = RemovalGuard("delete")

    def choose() -> list[SelectedFile]:
        paths = guard.find_removable(patterns, missing_ok=True)
        return [SelectedFile(path=path, state=guard.states[path], is_deleted=True) for path in paths]

    planned_files = choose_once(choose).files
    if get_current_scope().is_dry:
        _report_files("Dry run: what would be deleted", [{"file": str(file.path)} for file in planned_files])
        return len(planned_files)
    deleted_count = 0
    for file in filter(guard.can_remove, planned_files):
        with translate_os_errors(file.path, "deleted"):
            file.path.unlink(missing_ok=True)
        deleted_count += 1
    deleted_count += sum(map(prune_directory, directories))
    get_current_scope().run.recorder.input_files.release_late_files(file.path for file in planned_files)
    guard.report_retained_files()
    if deleted_count:
        note_change(f"Deleted {deleted_count:,} file(s)")
    return deleted_count


@step(checkpoint=True)
def zip_files(files: Files, archive: PathArgument, overwrite: bool = False) -> Path:
    """Pack files into a zip archive, and return its path. The files stay."""
    archive = parse_path(archive)
    selected = choose_files(files)
    source_names = {path: name for path, name in selected.items() if not is_same_file(path, archive)}
    if not source_names and not get_current_scope().is_dry:
        raise InputError(
            f"There is no file to pack into {archive}.", "Check the pattern.", id="zip.no_files", path=archive
        )
    names = _plan_targets(source_names, Path())
    _check_target_available(archive, overwrite)
    if not _report_if_dry_run("pack", dict.fromkeys(names, archive)):
        for path in names:
            wait_until_file_stable(resolve_moved_path(path))
            note_read(path)
        members = {name.as_posix(): resolve_moved_path(path) for path, name in names.items()}
        zips.pack_archive(members, archive, overwrite)
        note_file(archive)
    return archive


@step
def unzip_files(
    files: Files, to: PathArgument, overwrite: bool = False, max_gigabytes: float = MAX_GIGABYTES
) -> list[Path]:
    """Unpack zip archives into the directory `to`, and return the files. A bad archive unpacks nothing."""
    archives = choose_files(files)
    if (previous_result := get_previous_result(archives)) is not None:
        return previous_result
    directory, temporary_directory = parse_path(to), TemporaryDirectory(prefix="subjob-unzip-")
    finalize(get_current_scope().run, temporary_directory.cleanup)
    unpacked: dict[Path, str] = {}
    current_paths = {archive: resolve_moved_path(archive) for archive in archives}
    record_states({old: wait_until_file_stable(new) for old, new in current_paths.items() if new.exists()})
    for number, archive in enumerate(current_paths.values()):
        if not get_current_scope().is_dry or archive.exists():
            unpack_directory = Path(temporary_directory.name, str(number))
            names = zips.unpack_archive(archive, unpack_directory, max_gigabytes)
            unpacked |= {unpack_directory / name: str(name) for name in names}
    targets = _plan_targets(unpacked, directory, describe=lambda path: f"{unpacked[path]} in an archive")
    for target in targets.values():
        if not target.resolve().is_relative_to(directory.resolve()):
            raise InputError(
                f"{target} leads out of {directory} through a link.",
                "Nothing was unpacked.",
                id="zip.unsafe_target",
                path=target,
            )
    pending = _exclude_identical(targets)
    _check_targets(pending, overwrite)
    if get_current_scope().is_dry:  # later steps can read the temporary files
        _report_files("Dry run: what would be unpacked", [{"file": str(path)} for path in pending.values()])
        return list(targets)
    with temporary_directory:
        for source, target in pending.items():
            move_file(source, target, overwrite=overwrite, is_complete=True)
    return _record_outputs("Unpacked", len(pending), to, targets.values())


def _is_archived(path: Path, archive: Path) -> bool:
    """The archive may be inside the directory whose files go to it."""
    parents = path.absolute().parents
    return any(parent.parent == archive and re.match(r"\d{8}_\d{6}", parent.name) for parent in parents)


def _move_planned_files(
    guard: RemovalGuard, plan: Callable[[], dict[Path, Path]], to: PathArgument, overwrite: bool
) -> list[Path]:
    """The plan is recorded before the first move, so a resumed run finishes it, and moves no newer file."""

    def choose() -> list[SelectedFile]:
        _check_targets(targets := plan(), overwrite)
        return [
            SelectedFile(path=path, moves_to=target, state=guard.states[path])
            for path, target in targets.items()
        ]

    choice, scope = choose_once(choose), get_current_scope()
    scope.run.recorder.input_files.release_moved_files(scope.key)
    targets = {file.path: file.moves_to for file in choice.files if file.moves_to}
    if _report_if_dry_run("move", targets):
        return list(targets)  # where they still are
    moved_count = 0
    for file in choice.files:
        if is_moved(file, is_finished=choice.is_finished):
            continue
        if not guard.can_remove(file):
            del targets[file.path]
            continue
        # An earlier attempt may have ended between the copy and the deletion.
        is_copied = targets[file.path].exists() and have_same_content(file.path, targets[file.path])
        move_file(file.path, targets[file.path], overwrite=overwrite or is_copied, is_complete=True)
        moved_count += 1
    choice.files, choice.is_finished = [file for file in choice.files if file.path in targets], True
    scope.run.recorder.input_files.release_late_files(targets)
    guard.report_retained_files()
    _record_change("Moved", moved_count, to)
    return list(targets.values())


def _record_outputs(verb: str, file_count: int, to: PathArgument, result: Collection[Path]) -> list[Path]:
    _record_change(verb, file_count, to)
    if choice := get_current_scope().record.file_choice:
        choice.outputs = list(result)
    return list(result)


def _plan_targets(
    source_names: Mapping[Path, str],
    directory: Path,
    name: str | None = None,
    describe: Callable[[Path], str] = str,
) -> dict[Path, Path]:
    if name and len(source_names) > 1:
        raise UsageError(
            f"{len(source_names):,} files can't all be named {name}.",
            "Leave `name` out.",
            id="parameter.conflict",
            parameter="name",
            count=len(source_names),
        )
    sources: dict[Path, Path] = {}
    for path, source_name in source_names.items():
        if (other := sources.setdefault(target := directory / (name or source_name), path)) != path:
            raise InputError(
                f"{describe(other)} and {describe(path)} would both become {target}.",
                "Nothing was changed. Use different target directories.",
                id="file.target_collision",
                path=target,
            )
    return {path: target for target, path in sources.items()}


def _exclude_identical(targets: Mapping[Path, Path]) -> dict[Path, Path]:
    """Exclude the files whose target already has their content, as after an earlier attempt."""
    current_paths = (
        (source, resolve_moved_path(source), resolve_moved_path(target)) for source, target in targets.items()
    )
    return {
        source: targets[source]
        for source, source_path, target_path in current_paths
        if not (target_path.exists() and source_path.exists() and have_same_content(source_path, target_path))
    }


def _check_targets(targets: Mapping[Path, Path], overwrite: bool) -> None:
    sources = {path.resolve() for path in targets}
    for source, target in targets.items():
        if target.resolve() in sources or is_same_file(source, target):
            raise UsageError(
                f"{source} would replace {target}, which is also a source file.",
                _OTHER_TARGET_REMEDY,
                id="file.target_is_source",
                path=target,
            )
        _check_target_available(target, overwrite)


def _check_target_available(target: Path, overwrite: bool) -> None:
    if target.is_dir():
        raise UsageError(
            f"{target} is a directory.", _OTHER_TARGET_REMEDY, id="file.is_directory", path=target
        )
    if not overwrite and target.exists():
        raise InputError(
            f"{target} already exists.",
            "Nothing was changed. To replace it, set overwrite=True.",
            id="file.exists",
            path=target,
        )


def _check_not_protected(directory: Path) -> None:
    """An empty variable in a path such as f"{base}/" must not delete everything."""
    if isinstance(directory, RemotePath):
        is_protected = directory.parts[2:] in ((), ("~",)) or ".." in directory.parts
    else:
        is_protected = any(
            path.resolve().is_relative_to(directory.resolve()) for path in (Path.cwd(), Path.home())
        )
    if is_protected:
        raise UsageError(
            f"{directory} is or contains the working directory, a home directory or a store's root.",
            "Nothing was deleted. Pass one of its subdirectories.",
            id="directory.protected",
            path=directory,
        )


def _report_if_dry_run(verb: str, targets: Mapping[Path, Path]) -> bool:
    if get_current_scope().is_dry:
        rows = [{"file": str(source), "to": str(target)} for source, target in targets.items()]
        _report_files(f"Dry run: what {get_current_scope().name} would {verb}", rows)
    return get_current_scope().is_dry


def _report_files(title: str, rows: list[dict[str, str]]) -> None:
    if len(rows) > _MAX_REPORTED_FILES:
        title += f" (the first {_MAX_REPORTED_FILES} of {len(rows):,})"
    report(title, rows[:_MAX_REPORTED_FILES])


def _record_change(verb: str, file_count: int, to: PathArgument) -> None:
    if file_count:
        note_change(f"{verb} {file_count:,} file(s) to {parse_path(to)}")
