"""Recording what the running step reads: files, patterns, tables and variables."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from prefect import get_run_logger

from subjob.configuration.variables import variable_reads
from subjob.control.execution.output_guards import check_committed
from subjob.control.recording.recorder import list_paths
from subjob.control.recording.step_record import Listing, Resource, TableId
from subjob.control.scopes import CallScope
from subjob.files.file_state import read_file_version, wait_until_file_stable
from subjob.files.listing import input_selector, matches_pattern
from subjob.paths import resolve_moved_path


@contextmanager
def observe_reads(scope: CallScope) -> Iterator[None]:
    with variable_reads.set(scope.variables_read), input_selector.set(partial(_select_inputs, scope)):
        yield


def record_argument_files(scope: CallScope, arguments: Mapping[str, Any]) -> None:
    """Subjob's file steps record their `Path` arguments themselves."""
    for path in scope.argument_files:
        record_file_version(scope, path)
    if scope.record.kind != "utility_step":
        paths = {path for value in arguments.values() for path in list_paths(value)}
        scope.path_arguments = paths - scope.argument_files
        for path in scope.path_arguments:
            check_committed(scope, path)
            if version := read_file_version(resolve_moved_path(path)):
                scope.record.files_read[path] = version
                scope.run.recorder.resources_read[path] = None


def record_file_version(scope: CallScope, path: Path) -> None:
    """A file that an earlier attempt has archived is recorded under its original path."""
    original_path = scope.run.recorder.input_files.get_original_path(path)
    _check_read(scope, original_path)
    scope.path_arguments.discard(original_path)
    if original_path in scope.run.recorder.appeared_files and scope.record.kind != "utility_step":
        scope.run.recorder.appeared_files[original_path] = True
    if version := read_file_version(resolve_moved_path(original_path)):
        scope.record.files_read[original_path] = version


def record_table_dependency(scope: CallScope, connection: str, table_name: str) -> None:
    if url := scope.context.settings.connection.get(connection.lower()):
        table = TableId.from_name(url, table_name)
        _check_read(scope, table)
        scope.record.tables_read.add(table)
        if scope.record.kind != "flow_step" and connection.lower() in scope.record.connections:
            scope.record.table_names_read.add((connection.lower(), table_name))


def select_listed_files(scope: CallScope, pattern: Path, paths: list[Path]) -> list[Path]:
    """Record the listing of `pattern`, and return it without the files that an earlier attempt missed."""
    check_committed(scope, pattern)
    pattern, previous = pattern.absolute(), scope.previous_record
    listing = scope.record.listings.get(pattern)
    if listing and previous and listing is previous.listings.get(pattern):
        listed_paths = set(listing.paths)
        late_paths = {path for path in paths if path.absolute() not in listed_paths}
        late_paths -= {path for path in paths if path.absolute() in scope.run.recorder.files_written}
    else:
        hidden = set() if scope.includes_late_files else scope.run.recorder.input_files.late_paths
        late_paths = {path for path in paths if path.absolute() in hidden}
        visible = [path.absolute() for path in paths if path not in late_paths]
        scope.record.listings[pattern] = Listing(paths=visible)
    for path in sorted(late_paths):
        get_run_logger().info("%s is left for the next run, because it arrived after this one began.", path)
    return [path for path in paths if path not in late_paths]


def _select_inputs(scope: CallScope, pattern: Path, locations: Mapping[Path, Path]) -> list[Path]:
    paths = sorted(locations)
    for removed_path in scope.run.recorder.replay.list_pending_removals():
        if matches_pattern(removed_path, pattern):
            _check_read(scope, removed_path)
    if paths != [pattern]:
        paths = select_listed_files(scope, pattern, paths)
    for path in paths:  # the recorded version must be the complete file
        wait_until_file_stable(locations[path])
    return paths


def _check_read(scope: CallScope, resource: Resource) -> None:
    check_committed(scope, resource)
    is_built_in_flow = scope.record.kind == "flow_step" and isinstance(resource, TableId)
    if not is_built_in_flow and not scope.record.is_handler:  # those expect the run's own writes
        retried_key = scope.retried_step.key if scope.retried_step else None
        scope.run.recorder.replay.check_read(scope.record, resource, retried_key)
        scope.run.recorder.resources_read[resource] = None
