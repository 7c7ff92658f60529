"""Outputs: a table or a file that a step writes rows to. The rows arrive when the step succeeds."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Self, override

from subjob.errors import UsageError, suggest_name
from subjob.files.disk import lookup_encoding
from subjob.files.options import FileOptions
from subjob.paths import as_path
from subjob.rows.reject_counts import OutputSpan, RejectShare
from subjob.rows.row import Columns, Row, list_column_names
from subjob.rows.row_spool import RowSpool
from subjob.rows.step import get_current_step
from subjob.schemas import Schema
from subjob.writing import History, Load, Mode
from subjob.writing.pending import PendingFile, PendingOutput, PendingTable, PendingText


def parse_schema_argument(schema: Schema | str | None) -> Schema | None:
    return Schema.parse(schema) if isinstance(schema, str) else schema


class _OutputBlock[Pending: PendingOutput]:
    """Use it in a `with` block. If the block fails, its rows are not written, even if the step goes on."""

    def __init__(self, pending: Pending) -> None:
        self._step, self._pending = get_current_step(), pending
        self._is_open = self._was_opened = False

    def __enter__(self) -> Self:
        if self._was_opened:
            raise UsageError(
                f"The output {self._pending.name} is opened twice.",
                "Make a new output.",
                id="output.reopened",
            )
        self._is_open = self._was_opened = True
        self._step.open_outputs.append(self._pending)
        self._outputs = self._step.transaction.pending  # each commit starts a new list
        self._earlier_count = len(self._outputs)
        self._span_start = self._step.reject_counts.explicit_count
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self._is_open = False
        self._step.open_outputs.remove(self._pending)
        if error_type is None:
            with self._step.lock:
                self._close()
            output, counts = self._pending, self._step.reject_counts
            span = OutputSpan(output.name, self._span_start, counts.explicit_count, not output.row_count)
            counts.output_spans.append(span)

    def _close(self) -> None:
        self._step.transaction.pending.append(self._pending)

    def _build_not_open_error(self) -> UsageError:
        return UsageError(
            f"The output {self._pending.name} is not open.",
            "Write to it inside `with rows.to_…(…) as output:`.",
            id="output.not_open",
        )


class TextOutput(_OutputBlock[PendingText]):
    def write(self, text: str, rows: int = 1) -> None:
        """Add `text` as it is, so end a line yourself. It counts as `rows` rows."""
        if not self._is_open:
            raise self._build_not_open_error()
        self._pending.text.write(text)
        self._pending.row_count += rows


class Output(_OutputBlock[PendingTable | PendingFile]):
    def __init__(
        self,
        name: str,
        schema: Schema | str | None,
        build_pending: Callable[[RowSpool], PendingTable | PendingFile],
    ) -> None:
        reject_unfit = partial(get_current_step().reject_unfit, output=name)
        self._spool = RowSpool(name, parse_schema_argument(schema), reject_unfit)
        self._names = frozenset(self._spool.schema.names) if self._spool.declares_types else None
        super().__init__(build_pending(self._spool))

    @override
    def _close(self) -> None:
        """Outputs are written in the order in which they were opened, although blocks end in reverse order.

        Of those that were open together, a delete goes first, or it would remove the others' new rows.
        """
        spool, outputs = self._spool, self._step.transaction.pending
        spool.flush()
        share = RejectShare(spool.unfit_count, spool.unfit_count + spool.count, f"for {spool.name}")
        self._step.reject_counts.add_stage(share)
        start = self._earlier_count if outputs is self._outputs else 0
        indexes_after_deletes = (
            index + 1
            for index, inner in enumerate(outputs[start:], start)
            if isinstance(inner, PendingTable)
            and inner.load.if_exists == "delete"
            and inner.is_same_table(self._pending)
        )
        outputs.insert(max(indexes_after_deletes, default=start), self._pending)

    def write(self, row: Row | Mapping[str, Any] | None = None, /, **values: Any) -> None:
        """Write one row: a row, a dictionary, keyword values, or a row with keyword values added to it."""
        if not self._is_open:
            raise self._build_not_open_error()
        # With keywords alone, a mistyped name leaves a column without a value, which the spool notices.
        if self._names and (row is not None or len(values) != len(self._names)):
            self._check_column_names(values, self._names)
        if row is None:
            self._spool.add(values, self._step.current_row)
        elif isinstance(row, Row):
            values = row.__dict__ | values if values else row.__dict__
            self._spool.add(values, row if row.__source_name__ else self._step.current_row)
        elif isinstance(row, Mapping):
            self._spool.add({**row, **values}, self._step.current_row)
        else:
            raise UsageError(
                f"`write` takes one row, not a {type(row).__name__}.",
                "For many rows or a data frame, use rows.from_values(data).to_table(…) or .to_file(…).",
                id="row.invalid_type",
            )

    def _check_column_names(self, values: dict[str, Any], names: frozenset[str]) -> None:
        if not names.issuperset(values):
            unknown = min(values.keys() - names)
            raise UsageError(
                f"{self._spool.name} has no column {unknown}.",
                suggest_name(unknown, names),
                id="column.not_found",
                column=unknown,
            )


def to_table(
    connection: str,
    table: str,
    schema: Schema | str | None = None,
    *,
    if_exists: Mode = "fail",
    key: Columns = (),
    history: History | None = None,
    force: bool = False,
) -> Output:
    """An output to a table, which is created if it is missing.

    Args:
        schema: Picks and checks the columns. Without it, the rows name them, and the table's types apply.
        if_exists: As for load-file. Also "update" and "delete", which change only the rows with these keys.
        key: The columns that identify a row. Default: the primary key of the table or the schema.
        history: The options of `if_exists="history"`.
        force: Go on where a guard would stop, as when `replace` would empty the table.
    """
    get_current_step().host.lock(connection, table)

    def build_pending(rows: RowSpool) -> PendingTable:
        rows.requires_types = True
        rows.is_keyed = bool(key) or if_exists in ("upsert", "update", "history")
        load = Load(rows, table, if_exists, list_column_names(key), history or History(), force=force)
        return PendingTable(connection.lower(), load)

    return Output(table, schema, build_pending)


def to_file(path: str | Path, schema: Schema | str | None = None, **options: Any) -> Output:
    """An output to a file, in the format of its suffix. Outputs to one workbook become its sheets.

    The options are those of `subjob.files.write`.
    """
    options = {"timezone": get_current_step().host.zone.key, "for_people": None} | options
    FileOptions(**options)  # a wrong option is reported before the work
    path = as_path(path).expanduser()
    return Output(str(path), schema, lambda rows: PendingFile(path, rows, options))


def to_text(path: str | Path, *, encoding: str = "utf-8", append: bool = False) -> TextOutput:
    """An output for text of any layout. With `append`, the text goes after what the file already has."""
    lookup_encoding(FileOptions(encoding=encoding))  # a wrong name is reported before the work
    return TextOutput(PendingText(as_path(path).expanduser(), encoding, append))
