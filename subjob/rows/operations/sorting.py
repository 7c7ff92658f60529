"""Sorting any number of rows in bounded memory: sorted runs go to a temporary file, and are merged."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, Literal, override

from subjob.errors import InputError
from subjob.rows.operations.equality import NORMALIZED_TYPES, normalize_key
from subjob.rows.operations.spill import RowSpill, estimate_row_bytes
from subjob.rows.row import Row

MAX_RUN_BYTES = 300 << 20  # for the rows of one run

SortKey = Callable[[Row], Any]
Nulls = Literal["first", "last"]


class _Descending:
    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    @override
    def __eq__(self, other: Any) -> bool:
        return bool(self.value == other.value)

    def __lt__(self, other: _Descending) -> bool:
        return bool(other.value < self.value)


def build_sort_key(
    columns: Sequence[str | SortKey], nulls: Nulls = "last", allow_descending: bool = False
) -> SortKey:
    """Order rows by these columns or functions. With `allow_descending`, "-name" is descending.

    Null and NaN can't be compared with a value, so each value has a rank before it. As in PostgreSQL, NaN is
    greater than every number.
    """
    null_rank = -2 if nulls == "first" else 2
    parts = [
        (column[1:], True)
        if allow_descending and isinstance(column, str) and column.startswith("-")
        else (column, False)
        for column in columns
    ]

    def get_key(row: Row) -> tuple[Any, ...]:
        ranked: tuple[Any, ...] = ()
        values: dict[Any, Any] = row.__dict__  # `row[column]` costs a call of a Python function
        for column, is_descending in parts:
            if column in values:
                value = values[column]
            else:
                value = row[column] if isinstance(column, str) else column(row)
            if value is None:
                ranked += (null_rank, None)
                continue
            if type(value) not in NORMALIZED_TYPES:
                if value != value:
                    ranked += (-1 if is_descending else 1, None)
                    continue
                if isinstance(value, (datetime, tuple)):
                    value = normalize_key(value)
            ranked += (0, _Descending(value) if is_descending else value)
        return ranked

    return get_key


def sort_rows(rows: Iterable[Row], key: SortKey) -> Iterator[Row]:
    """The sort is stable."""
    spill, runs, run, size = RowSpill(), list[Iterable[Row]](), list[Row](), 0
    for row in rows:
        run.append(row)
        if (size := size + estimate_row_bytes(row)) > MAX_RUN_BYTES:
            runs.append(spill.store(_sort_run(run, key))())
            run, size = [], 0
    last_run = _sort_run(run, key)
    try:
        yield from heapq.merge(*runs, last_run, key=key) if runs else last_run
    except TypeError as error:
        raise _build_comparison_error(error) from None


def _sort_run(run: list[Row], key: SortKey) -> list[Row]:
    keys = list(map(key, run))  # apart, so that a fault in an author's key function is shown as it is
    try:
        return [run[index] for index in sorted(range(len(run)), key=keys.__getitem__)]
    except TypeError as error:
        raise _build_comparison_error(error) from None


def _build_comparison_error(error: TypeError) -> InputError:
    return InputError(
        f"The rows can't be sorted: {error}.",
        "Give all the values of a key column the same type.",
        id="sort.mixed_types",
    )
