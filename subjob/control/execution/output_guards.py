"""Refuses what would lose the rows of an output that can't be committed first."""

from collections.abc import Iterable
from pathlib import Path

from subjob.control.execution.calls import active_call
from subjob.control.recording.step_record import (
    Resource,
    SelectedFile,
    describe_resource,
    find_overlapping,
    get_database_id,
)
from subjob.control.scopes import CallScope
from subjob.errors import UsageError
from subjob.files.listing import matches_pattern


def check_committed(scope: CallScope, resource: Resource) -> None:
    """An error handler doesn't commit its caller's outputs, so it would see their old content."""
    uncommitted = active_call.get().uncommitted_outputs
    outputs = find_overlapping(resource, uncommitted)
    if isinstance(resource, Path):  # it may be a pattern or a directory
        paths = (output for output in uncommitted if isinstance(output, Path))
        outputs = (path for path in paths if matches_pattern(path, resource.resolve()))
    for output in outputs:
        raise UsageError(
            f"{scope.name} uses {describe_resource(output)} in an error handler, which doesn't commit "
            "its caller's outputs.",
            "Call it after the `except` or `finally` block.",
            id="output.uncommitted",
            step=scope.name,
        )


def check_visible(scope: CallScope, connection: str) -> None:
    """`rows` reads on a new connection, which would miss or wait for the outputs in an open transaction."""
    databases = {write.table.database for write in scope.record.table_writes}
    if scope.open_transactions and get_database_id(scope.context.url(connection)) in databases:
        raise UsageError(
            f"{scope.name} reads from {connection}, but its outputs are in a transaction that is still open.",
            "Read after the `transaction()` block, or on the writer's connection.",
            id="output.uncommitted",
            connection=connection,
        )


def check_removal(scope: CallScope, files: Iterable[SelectedFile]) -> None:
    """A file may be an input, which must stay until its rows are committed.

    It may go if only an earlier call has read it, and has committed. An error handler may still move it.
    """
    if not (call := active_call.get()).has_unwritten_rows:
        return
    records = (node.record for node in scope.root.walk() if node.record.status == "completed")
    loaded = {path for record in records if record.writes for path in record.files_read}
    for caller in scope.iter_callers():
        loaded -= caller.record.files_read.keys() - caller.path_arguments
    for file in files:
        if file.path.absolute() not in loaded and (file.is_deleted or not call.is_handler):
            raise UsageError(
                f"{scope.name} would remove {file.path}, but its caller has an output that is not committed.",
                "Call it after the output's `with` block has ended, and not in `except` or `finally`.",
                id="output.still_open",
                step=scope.name,
                path=file.path,
            )


def check_replacement(scope: CallScope, resource: Resource) -> None:
    """If concurrent calls of one step replaced a table or a file, only the last one's rows would stay."""
    levels = zip(active_call.get().replacers, scope.record.map_calls.values(), strict=False)
    if any(replacers.setdefault(resource, key) != key for replacers, key in levels):
        raise UsageError(
            f"Several mapped or submitted calls of {scope.name} replace {describe_resource(resource)}.",
            "Give each call its own table or file. Or empty it before the map, and let each call append.",
            id="output.replaced_twice",
            step=scope.name,
        )
