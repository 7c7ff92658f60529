"""Guards, which stop a job with code 14 unless a condition is true, and a wait with a limit."""

import time
from collections.abc import Callable
from pathlib import Path

from subjob.control import abort, current_context, step, wait
from subjob.control.execution.calls import mark_as_poll
from subjob.control.monitoring.lineage import record_tables_read
from subjob.control.reporting import build_abort_error
from subjob.control.scopes import active_scope
from subjob.errors import Code, UsageError
from subjob.paths import as_path, resolve_moved_path


def require(condition: object, message: str, code: int = Code.ABORTED) -> None:
    """Stop with this message unless the condition holds."""
    if not condition:
        abort(message, code)


@step
def require_file(path: Path | str, code: int = Code.ABORTED) -> None:
    """Stop unless the file exists."""
    if not resolve_moved_path(path := as_path(path)).is_file():
        raise build_abort_error(f"The file {path} is missing.", code, id="file.not_found", path=path)


@step(retry=True)
def require_rows(
    connection: str, table: str, at_least: int = 1, at_most: int | None = None, code: int = Code.ABORTED
) -> int:
    """Stop unless the table's number of rows is within these limits, and return that number."""
    with current_context().connect(connection) as database:
        table = database.find_table(table)
        if not database.has_table(table):
            message = f"The connection {connection} has no table {table}."
            raise build_abort_error(message, code, id="table.not_found", connection=connection, table=table)
        record_tables_read(connection, table)
        row_count = database.count_rows(table)
    if row_count < at_least or (at_most is not None and row_count > at_most):
        limit = f"fewer than {at_least:,}" if row_count < at_least else f"more than {at_most:,}"
        message = f"The table {table} has {row_count:,} rows, {limit}."
        raise build_abort_error(
            message, code, id="guard.row_count_out_of_range", table=table, count=row_count
        )
    return row_count


def repeat_until[T](
    action: Callable[[], T], *, delay: float, attempts: int | None = None, timeout: float | None = None
) -> T:
    """Call the action every `delay` seconds until it returns something true, and return that.

    It stops the job after `attempts` tries or `timeout` seconds. One of the two is required.
    """
    if attempts is None and timeout is None:
        raise UsageError(
            "repeat_until needs attempts or timeout.",
            "Pass at least one of them.",
            id="parameter.missing",
            parameter="attempts",
        )
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    attempt_count = 0
    while True:
        replayed_count = _get_replayed_count()
        with mark_as_poll(is_first_try=not attempt_count):
            if result := action():
                return result
        if _get_replayed_count() > replayed_count:  # an earlier attempt made this try, and waited after it
            continue
        attempt_count += 1
        seconds_left = deadline - time.monotonic()
        if seconds_left <= 0 or (attempts is not None and attempt_count >= attempts):
            name = getattr(action, "__name__", "<lambda>").replace("<lambda>", "The condition")
            message = f"{name} did not come true in {attempt_count:,} tries."
            raise build_abort_error(message, Code.ABORTED, id="guard.condition_not_met", count=attempt_count)
        wait(min(delay, seconds_left))


def _get_replayed_count() -> int:
    scope = active_scope.get()
    return scope.run.recorder.replay.replayed_count if scope else 0
