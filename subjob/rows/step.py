"""The rows of one step: what it has read and rejected, and the outputs that are written when it succeeds."""

import decimal
import sys
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from subjob.errors import InputError, SubjobError, UsageError
from subjob.files import Rejected
from subjob.files.listing import matches_pattern
from subjob.files.reader import before_read
from subjob.rows.host import Host
from subjob.rows.operations.arithmetic import EXACT_CONTEXT
from subjob.rows.reject_counts import RejectCounts, RejectShare, RejectSummary, SourceName
from subjob.rows.row import Row, build_missing_column_error, source_of
from subjob.rows.row_spool import build_rejected_row
from subjob.writing.pending import PendingFile, PendingOutput, PendingTable, group_files
from subjob.writing.planning import list_views


class StepRows:
    def __init__(self, host: Host, caller: StepRows | None = None) -> None:
        self.host = host
        self.reject_counts: RejectCounts = RejectCounts(caller.reject_counts if caller else None)
        self.reject_summary: RejectSummary | None = None  # once it has ended, if its caller counts it
        self._last_called_name = ""
        self.current_row: Row | None = None  # the row that the step's loop is working on
        self.last_read_row: Row | None = None  # the row at which a loop was left early
        self.counts: Counter[str] = Counter()
        self.count_name = "input"
        self.check_results: list[dict[str, Any]] = []
        self.exit_stack = ExitStack()
        self.rejects = host.create_reject_file(host.name)
        self.transaction = host.open_transaction(self.rejects)
        self.open_outputs: list[PendingOutput] = []
        self.unknown_members: set[tuple[str, str, int]] = set()  # the connection, the table and the key
        self._committed_names: dict[str, None] = {}
        self._committed_sheets: dict[Path, set[str | None]] = {}
        self._committed_row_counts: set[int] = set()
        self._commit_error: Exception | None = None
        self.lock = threading.RLock()  # plain Prefect tasks share their caller's outputs
        self._is_committing = False

    def use_exact_arithmetic(self) -> None:
        """Raise the decimal precision, from the step's first use of rows to its end."""
        if decimal.getcontext().prec == decimal.DefaultContext.prec:
            self.exit_stack.enter_context(decimal.localcontext(prec=EXACT_CONTEXT.prec))

    @contextmanager
    def count_rows_as(self, name: str) -> Iterator[None]:
        """The rows that are read in this block are not the step's input, so they get another count."""
        previous_name, self.count_name = self.count_name, name
        try:
            yield
        finally:
            self.count_name = previous_name

    def track_current_row(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Yield `rows` and set `current_row`, so that an error or an output row can name its source row."""
        outer = self.current_row
        try:
            for self.current_row in rows:
                yield self.current_row
        except GeneratorExit:
            self.last_read_row = self.current_row
            raise
        else:
            self.last_read_row = None
        finally:
            self.current_row = outer

    def count_source_rows(self, source: SourceName, row_count: int, unreadable_count: int = 0) -> None:
        self.reject_counts.add_rows(source, row_count, self.count_name == "input", unreadable_count)

    def add_reject(self, source_name: str, rejected: Rejected) -> None:
        self.reject_counts.add_reject(source_name, rejected.row)
        self.rejects.add([(str(source_name), rejected)])

    def reject_row(self, row: Row | Mapping[str, Any], reason: str, column: str | None = None) -> None:
        origin = row if isinstance(row, Row) else self.current_row or Row()
        values = vars(row) if isinstance(row, Row) else row
        rejected = build_rejected_row(values, origin.__row_number__, reason, column)
        self.add_reject(origin.__source_name__ or self.host.name, rejected)

    def reject_unfit(self, source_name: str, rejected: Rejected, output: str) -> None:
        """A value that doesn't fit an output is usually the job's own fault, so by default it is an error."""
        if self.rejects.count >= (self.host.reject_limit.max_rejects or 0):
            raise InputError(
                f"{source_name}, row {rejected.row}, can't be written to {output}. Column {rejected.column}: "
                f"{rejected.reason}.",
                "Nothing was written. Round or fix the value, or change the column's type. "
                "To reject such rows and write the others, raise max_rejects.",
                id="row.unfit_value",
                column=rejected.column,
                row=rejected.row,
            )
        self.add_reject(source_name, rejected)

    def commit_before_table_read(self, connection: str, table: str | None) -> None:
        """`table` is None for SQL. Like a view, it may use any table of the database."""
        outputs = [
            output
            for output in self.transaction.pending
            if isinstance(output, PendingTable)
            and not output.is_redundant  # a read can do without a dimension's unknown member
            and self.host.is_same_database(output.connection, connection)
        ]
        if outputs and table and not any(output.has_name(table) for output in outputs):
            with self.host.connect(connection) as db:
                if not (db.has_table(table := db.find_table(table)) and list_views(db, [table])):
                    return
        if outputs:
            self.commit()

    def commit_before_file_read(self, pattern: Path) -> None:
        if any(matches_pattern(path, pattern.resolve()) for path in group_files(self.transaction.pending)):
            self.commit()

    @property
    def has_unwritten_rows(self) -> bool:
        return bool(self.open_outputs or self.transaction.pending or self._commit_error)

    def commit(self) -> None:
        """Commit the closed outputs, if the rejects so far are within the limits."""
        with self.lock:
            if self._commit_error:  # the step has caught it, but those outputs are lost
                raise self._commit_error
            if self._is_committing or not (outputs := self.transaction.pending):
                return
            self._is_committing = True
            try:
                self._check_limits()
                self._check_overwrites(outputs)
                self.transaction.before_commit(partial(self._check_table_rejects, self.rejects.count))
                self.transaction.commit()
            except Exception as error:
                self._commit_error = error
                self._committed_names |= dict.fromkeys(self.transaction.committed_tables)
                raise
            finally:
                self._is_committing = False
            self._committed_row_counts.update(output.row_count for output in outputs)
            if not self.host.is_dry_run:
                self._committed_names |= dict.fromkeys(output.name for output in outputs)

    def _check_overwrites(self, outputs: list[PendingOutput]) -> None:
        """Refuse to discard rows that would have been kept if both outputs had committed together."""
        for output in (output for output in self.open_outputs if isinstance(output, PendingTable)):
            if output.load.if_exists in ("delete", "replace") and any(map(output.is_same_table, outputs)):
                raise UsageError(
                    f"{self.host.name} must commit its rows for {output.name} now, but an open output with "
                    f"if_exists={output.load.if_exists} would remove them later.",
                    "End that output's `with` block before the step reads the table or calls another step.",
                    id="output.still_open",
                    table=output.name,
                )
        for path, files in group_files(outputs).items():
            sheets = {file.options.get("sheet") for file in files if isinstance(file, PendingFile)}
            if path.suffix.lower() == ".xlsx" and not sheets >= self._committed_sheets.get(path, set()):
                raise UsageError(
                    f"{self.host.name} has already committed {path} with other sheets, which would be lost.",
                    "Write all its sheets before the step reads an output or calls another step.",
                    id="output.written_twice",
                    path=path,
                )
            self._committed_sheets[path] = sheets

    def _check_limits(self) -> None:
        self.check_rejects()
        self.check_shares(*self.reject_counts.iter_empty_output_shares())

    def finish(self) -> None:
        self._check_limits()
        self.commit()
        if self.reject_count:
            self.host.warn(f"{self.reject_count:,} row(s) were rejected. They are in {self.rejects.path}.")

    @property
    def reject_count(self) -> int:
        return self.rejects.count

    def check_rejects(self) -> None:
        """Call this before any output is committed."""
        if (limit := self.host.reject_limit).is_count_exceeded(self.reject_count):
            raise limit.build_count_error([self.rejects])
        self.check_reject_percent()

    def check_reject_percent(self) -> None:
        self.check_shares(*self.reject_counts.list_shares(self._get_output_count() or 0), self._get_total())
        if self.reject_counts.child_counts:
            self.check_shares(*self.reject_counts.child_counts.list_shares())

    def check_shares(self, *shares: RejectShare) -> None:
        limit = self.host.reject_limit
        for share in shares:
            if limit.is_percent_exceeded(share.reject_count, share.row_count):
                raise limit.build_percent_error(*share, [self.rejects] if self.reject_count else [])

    def _check_table_rejects(self, earlier_count: int) -> None:
        if reject_count := self.rejects.count - earlier_count:
            table_count = sum(isinstance(output, PendingTable) for output in self.transaction.pending)
            # Several tables may have rejected the same rows.
            self.reject_counts.unattributed_count += reject_count // table_count
            self.check_shares(self._get_total())

    def _get_output_count(self) -> int | None:
        """Return the row count of the largest output, or None if there is none."""
        row_counts = (output.row_count for output in self.transaction.pending)
        return max(chain(row_counts, self._committed_row_counts), default=None)

    def _get_total(self) -> RejectShare:
        scope_text = f"in {self.host.name}"
        return self.reject_counts.get_total(scope_text, self.counts["input"], self._get_output_count())

    def check_before_call(self, name: str) -> None:
        """Stop before a later step, such as one that archives the input, if most rows have failed so far.

        The counts are incomplete inside a loop over rows and between the calls of one step. An error
        handler must be able to call its steps.
        """
        if name != self._last_called_name and self.current_row is None and sys.exception() is None:
            self.check_reject_percent()
        self._last_called_name = name  # only now, so that every call of a `map` fails

    def add_called_step(self, step: StepRows) -> None:
        """Calls with few rows each are judged together, unless they have their own limit."""
        if step.host.reject_limit.max_reject_percent == self.host.reject_limit.max_reject_percent:
            total = step._get_total()
            self.reject_counts.add_step(step.reject_counts, total, step._get_output_count() or 0)
            step.reject_summary = step.reject_counts.summarize(total)

    def add_skipped_step(self, name: str, summary: RejectSummary | None) -> None:
        self._last_called_name = name
        if summary:
            self.reject_counts.add_skipped_step(summary)

    def report_counts(self) -> None:
        if self.counts:
            self.host.count(**self.counts)
        if self.check_results:
            self.host.report(f"Checks in {self.host.name}", self.check_results)

    def add_row_context(self, error: Exception) -> Exception:
        """Return the error, with the row that the step had reached."""
        if isinstance(error, AttributeError) and isinstance(error.obj, Row):
            return build_missing_column_error(error.obj, error.name or "")
        row = self.current_row or self.last_read_row
        if row and row.__source_name__ and row.__source_name__ not in str(error):
            note = f"The last row read was {source_of(row)}."
            if isinstance(error, SubjobError):
                error.cause += f" {note}"
            else:
                error.add_note(note)
        return error

    def add_commit_note(self, error: Exception) -> None:
        note = f"Earlier, {self.host.name} committed {', '.join(self._committed_names)}, which stays."
        if self._committed_names and note not in str(error):  # a Dask worker may have added it
            if isinstance(error, SubjobError):
                error.remedy = f"{error.remedy} {note}".lstrip()
            else:
                error.add_note(note)


_active_step: ContextVar[StepRows | None] = ContextVar("step_rows", default=None)


@contextmanager
def open_step_rows(host: Host, *, finish: bool = True) -> Iterator[StepRows]:
    """Run a step's or a job's function in this block. Its outputs commit if the block succeeds.

    Without `finish`, the caller takes them to another process, which writes them.
    """
    if outer := _active_step.get():
        outer.check_before_call(host.name)
    step = StepRows(host, outer)
    with step.exit_stack:
        step.exit_stack.callback(_active_step.reset, _active_step.set(step))
        step.exit_stack.enter_context(before_read.set(step.commit_before_file_read))
        step.exit_stack.callback(step.report_counts)
        try:
            with step.transaction:
                try:
                    yield step
                except Exception as error:
                    if (explained := step.add_row_context(error)) is error:
                        raise
                    raise explained from None
                if finish:
                    step.finish()
                    if outer:
                        outer.add_called_step(step)
        except Exception as error:
            step.add_commit_note(error)
            raise


def get_active_step() -> StepRows | None:
    """Unlike `find_current_step`, this doesn't count as a use of rows."""
    return _active_step.get()


def count_skipped_step(name: str, summary: RejectSummary | None) -> None:
    if caller := _active_step.get():
        caller.add_skipped_step(name, summary)


def find_current_step() -> StepRows | None:
    if step := _active_step.get():
        step.use_exact_arithmetic()
    return step


def get_current_step() -> StepRows:
    if step := find_current_step():
        return step
    raise UsageError(
        "No step is running here.",
        "Call this from a function marked @step, and call that from a @job. In a test, use subjob.testing.",
        id="step.not_running",
    )


def reject(row: Row | Mapping[str, Any], reason: str, column: str | None = None) -> None:
    """Put the row in the step's reject file, and end the run with code 1 at least.

    The reason is shown in logs and alerts, so leave the row's values out of it.
    """
    step = get_current_step()
    step.reject_row(row, reason, column)
    step.reject_counts.explicit_count += 1
