"""Grouping rows, and the aggregates that summarise a group. As in SQL, they leave nulls out."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from itertools import groupby
from typing import Any

from subjob.errors import InputError
from subjob.rows.inferred_schema import ColumnTypes
from subjob.rows.operations.arithmetic import EXACT_CONTEXT, round_half_up
from subjob.rows.operations.equality import NORMALIZED_TYPES, normalize_key
from subjob.rows.operations.sorting import build_sort_key, sort_rows
from subjob.rows.row import Row, derive_row, source_of
from subjob.schemas import Column, Type

MAX_GROUPS_IN_MEMORY = 100_000

ValueSelector = str | Callable[[Row], Any]  # a column's name, or a function of the row


def _identity(value: Any) -> Any:
    return value


@dataclass(frozen=True)
class Aggregate:
    """How the values of a group become one value."""

    value: ValueSelector
    add: Callable[[Any, Any], Any]  # takes the state and the next value, and returns the new state
    start: Callable[[Any], Any] = _identity  # makes the state from the first value
    finish: Callable[[Any], Any] = _identity
    empty: Callable[[], Any] = lambda: None  # the result for a group that has only nulls
    # Takes the column of `value`, and returns the result's column. None means that the type is unknown.
    result_type: Callable[[Column | None], Column | None] = lambda column: None

    def get_result_column(self, input_types: ColumnTypes) -> Column | None:
        return self.result_type(input_types.get(self.value) if isinstance(self.value, str) else None)


def _add(total: Any, value: Any) -> Any:
    if isinstance(value, Decimal) or isinstance(total, Decimal):
        return EXACT_CONTEXT.add(total, value)
    return total + value


def _add_distinct(seen: set[Any], value: Any) -> set[Any]:
    seen.add(normalize_key(value))
    return seen


def _is_less(first: Any, second: Any) -> bool:
    """As in PostgreSQL, NaN is greater than every number."""
    if type(first) in NORMALIZED_TYPES and type(second) in NORMALIZED_TYPES:
        return bool(first < second)
    if first != first or second != second:
        return bool(first == first)
    return bool(first < second if type(first) is Decimal else normalize_key(first) < normalize_key(second))


def _get_count_column(_: Column | None) -> Column:
    return Column("", Type.BIGINT)


def _get_sum_column(column: Column | None) -> Column | None:
    if column and column.type is Type.DECIMAL:
        return replace(column, precision=max(column.precision, 38))
    if column and column.type in (Type.INTEGER, Type.BIGINT, Type.BOOLEAN):
        return Column("", Type.BIGINT)
    return column if column and column.type is Type.FLOAT else None


def count_of(value: ValueSelector = lambda row: True) -> Aggregate:
    """Return the number of rows, or of the values that are not null."""
    return Aggregate(
        value, lambda count, _: count + 1, start=lambda _: 1, empty=int, result_type=_get_count_column
    )


def distinct_count_of(value: ValueSelector) -> Aggregate:
    return Aggregate(value, _add_distinct, lambda first: {normalize_key(first)}, len, int, _get_count_column)


def sum_of(value: ValueSelector) -> Aggregate:
    # Starting from 0 makes text an error.
    return Aggregate(value, _add, start=partial(_add, 0), result_type=_get_sum_column)


def average_of(value: ValueSelector, places: int) -> Aggregate:
    """Return the mean as a `Decimal`, rounded half up to this many decimal places."""
    return Aggregate(
        value,
        lambda state, item: (_add(state[0], item), state[1] + 1),
        lambda first: (_add(0, first), 1),
        lambda state: round_half_up(EXACT_CONTEXT.divide(Decimal(str(state[0])), state[1]), places),
        result_type=lambda _: Column("", Type.DECIMAL, precision=max(places, 38), scale=max(places, 0)),
    )


def min_of(value: ValueSelector) -> Aggregate:
    return Aggregate(value, lambda low, item: item if _is_less(item, low) else low, result_type=_identity)


def max_of(value: ValueSelector) -> Aggregate:
    return Aggregate(value, lambda high, item: item if _is_less(high, item) else high, result_type=_identity)


def first_of(value: ValueSelector) -> Aggregate:
    return Aggregate(value, lambda first, _: first, result_type=_identity)


def last_of(value: ValueSelector) -> Aggregate:
    return Aggregate(value, lambda _, last: last, result_type=_identity)


def text_of(value: ValueSelector, separator: str = ", ") -> Aggregate:
    """Return the values as one text, in the order of their rows."""
    return Aggregate(
        value,
        lambda texts, item: texts.append(str(item)) or texts,
        lambda first: [str(first)],
        separator.join,
        result_type=lambda _: Column(""),
    )


class _Group:
    __slots__ = ("key_row", "states")

    def __init__(self, first: Row, by: Sequence[str]) -> None:
        self.key_row = derive_row(first, {name: first[name] for name in by})
        self.states: dict[str, Any] = {}

    def add(self, row: Row, aggregates: Mapping[str, Aggregate]) -> None:
        states = self.states
        values: dict[Any, Any] = row.__dict__  # `row[column]` costs a call of a Python function
        for name, aggregate in aggregates.items():
            if (column := aggregate.value) in values:
                value = values[column]
            else:
                value = row[column] if isinstance(column, str) else column(row)
            if value is None:
                continue
            try:
                states[name] = (
                    aggregate.add(states[name], value) if name in states else aggregate.start(value)
                )
            except TypeError:
                raise InputError(
                    f"{name} can't be calculated: {source_of(row)}, gives it a {type(value).__name__}.",
                    "Read the column as a number, with a schema, or convert its values to one type.",
                    id="aggregate.wrong_type",
                    column=name,
                    row=row.__row_number__,
                ) from None

    def build_row(self, aggregates: Mapping[str, Aggregate]) -> Row:
        return self.key_row | {
            name: aggregate.finish(self.states[name]) if name in self.states else aggregate.empty()
            for name, aggregate in aggregates.items()
        }


def aggregate_rows(
    rows: Iterable[Row], by: Sequence[str], aggregates: Mapping[str, Aggregate]
) -> Iterator[Row]:
    """Yield one row for each group, in the order of the keys.

    The first groups are added up in memory, which is quick. The rows of any further groups are sorted.
    """
    key = build_sort_key(by)
    in_memory: dict[Any, _Group] = {} if by else {(): _Group(Row(), by)}

    def iter_overflow_rows() -> Iterator[Row]:
        for row in rows:
            if (group := in_memory.get(values := key(row))) is None:
                if len(in_memory) >= MAX_GROUPS_IN_MEMORY:
                    yield row
                    continue
                group = in_memory[values] = _Group(row, by)
            group.add(row, aggregates)

    def iter_overflow_results() -> Iterator[Row]:
        for _, members in groupby(sort_rows(iter_overflow_rows(), key), key):
            group = None
            for row in members:
                group = group or _Group(row, by)
                group.add(row, aggregates)
            assert group
            yield group.build_row(aggregates)

    def iter_in_memory_results() -> Iterator[Row]:
        yield from sort_rows((group.build_row(aggregates) for group in in_memory.values()), key)

    # The merge asks the first iterator first, and that one reads all the rows.
    return iter(heapq.merge(iter_overflow_results(), iter_in_memory_results(), key=key))


def group_rows(rows: Iterable[Row], by: Sequence[str]) -> Iterator[tuple[Row, list[Row]]]:
    key = build_sort_key(by)
    for _, group in groupby(sort_rows(rows, key), key):
        members = list(group)
        yield derive_row(members[0], {name: members[0][name] for name in by}), members
