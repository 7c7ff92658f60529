"""The error for a value that can't be read or written exactly."""

from collections.abc import Iterable, Sequence
from typing import Any

from subjob.errors import InputError
from subjob.schemas.physical import PhysicalTable
from subjob.schemas.text import ValueConversionError, format_for_display


class UnfitValueError(InputError):
    """A value can't be read or written exactly. `row` counts from 0, over all batches."""

    column: str | None = None
    row: int | None = None
    reason = ""  # the cause, without its location


def format_key(names: Sequence[str], values: Iterable[Any]) -> str:
    printable = (text if text.isprintable() else ascii(text) for text in map(format_for_display, values))
    return ", ".join(f"{name}={value[:80]}" for name, value in zip(names, printable, strict=True))


def build_unfit_value_error(
    conversion_error: ValueConversionError,
    connection: str,
    rows_before: int,
    table: PhysicalTable | None = None,
) -> UnfitValueError:
    """`table` is None for a query."""
    location = f"Table {table.name} of {connection}" if table else f"The query on {connection}"
    key = table.key if table else ()
    row_number = None if conversion_error.row is None else rows_before + conversion_error.row + 1
    if conversion_error.column:
        location += f", column {conversion_error.column}"
    if key and all(name in conversion_error.values for name in key):
        location += f", key {format_key(key, (conversion_error.values[name] for name in key))}"
    elif row_number:
        location += f", row {row_number}"
    error = UnfitValueError(
        f"{location}: {conversion_error.reason}.",
        "Nothing is rounded, cut or skipped: fix the value, or use a column that holds it.",
        id="value.unfit",
        connection=connection,
        table=table.name if table else None,
        column=conversion_error.column,
        row=row_number,
    )
    error.column, error.reason = conversion_error.column, conversion_error.reason
    error.row = row_number and row_number - 1
    return error
