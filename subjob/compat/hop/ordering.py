"""Sorting, and the operations that compare a row with its neighbours."""

import heapq
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import total_ordering
from itertools import chain, groupby, islice, pairwise, zip_longest
from typing import Any

from subjob.compat.hop.values import rank
from subjob.rows import Row, Rows
from subjob.rows.operations.sorting import sort_rows


@dataclass(frozen=True)
class By:
    """A key column with options. In Hop, a sort's options also apply to the comparisons after it."""

    name: str
    descending: bool = False
    ignore_case: bool = False


Key = Sequence[str | By]


@total_ordering
@dataclass(frozen=True)
class _Reversed:
    value: tuple[Any, ...]

    def __lt__(self, other: _Reversed) -> bool:
        return other.value < self.value


def names_in(key: Key) -> list[str]:
    return [each if isinstance(each, str) else each.name for each in key]


def key_function(key: Key) -> Callable[[Row], tuple[Any, ...]]:
    columns = [By(each) if isinstance(each, str) else each for each in key]

    def key_of(row: Row) -> tuple[Any, ...]:
        ranks = ((rank(row[by.name], by.ignore_case), by.descending) for by in columns)
        return tuple([_Reversed(value) if is_descending else value for value, is_descending in ranks])

    return key_of


def neighbours(source: Rows, key: Key) -> Iterator[Iterator[Row]]:
    """Each run of rows that have the same key."""
    return (group for _, group in groupby(source.read(), key_function(key)))


def sort(source: Rows, *key: str | By) -> Rows:
    return Rows(lambda: sort_rows(source.read(), key_function(key)), source.source_name)


def unique(source: Rows, *key: str | By, count: str = "") -> Rows:
    """The first of each run of equal rows. `count` names a column for the run's length."""

    def read() -> Iterator[Row]:
        whole_row = lambda row: list(map(rank, vars(row).values()))  # noqa: E731
        for _, group in groupby(source.read(), key_function(key) if key else whole_row):
            first, size = _first_and_count(group)
            yield first | {count: size} if count else first

    return Rows(read, source.source_name)


def _first_and_count(group: Iterator[Row]) -> tuple[Row, int]:
    return next(group), 1 + sum(1 for _ in group)


def lead_and_lag(source: Rows, key: Key, columns: Mapping[str, tuple[str, int]]) -> Rows:
    """Each new column has a column's value from some rows later in the group. Below 0 means earlier."""
    reach = max((abs(offset) for _, offset in columns.values()), default=0)

    def shifted(group: Iterable[Row]) -> Iterator[Row]:
        window: deque[Row | None] = deque([None] * (2 * reach + 1), 2 * reach + 1)
        for part in (group, [None] * reach):
            for row in part:
                window.append(row)
                if middle := window[reach]:
                    others = ((new, window[reach + offset], old) for new, (old, offset) in columns.items())
                    yield middle | {new: other and other[old] for new, other, old in others}

    return Rows(
        lambda: (row for group in neighbours(source, key) for row in shifted(group)), source.source_name
    )


def if_empty(source: Rows, columns: Sequence[str]) -> Rows:
    """One row of nulls if the source has no rows, and otherwise none."""
    return Rows(
        lambda: [] if sum(1 for _ in source.read()) else [Row(dict.fromkeys(columns))], source.source_name
    )


def counter(start: int = 1, step: int = 1, end: int | None = None) -> Iterator[int]:
    """After `end`, it starts again."""
    value = start
    while True:
        yield value
        value += step
        if end is not None and (start < end < value if step > 0 else value < end < start):
            value = start


def with_last_flag(source: Rows, column: str) -> Rows:
    def read() -> Iterator[Row]:
        pairs = pairwise(chain(source.read(), [None]))
        return (row | {column: following is None} for row, following in pairs if row)

    return Rows(read, source.source_name)


def last_row(source: Rows) -> Rows:
    return Rows(lambda: deque(source.read(), 1), source.source_name)


def merge_sorted(sources: Sequence[Rows], key: Key) -> Rows:
    return Rows(lambda: heapq.merge(*(each.read() for each in sources), key=key_function(key)), "a merge")


def flatten(source: Rows, column: str, targets: Sequence[str]) -> Rows:
    """Each few rows become their last one, with a new column for each value of `column`."""

    def read() -> Iterator[Row]:
        rest = iter(source.read())
        while batch := list(islice(rest, len(targets))):
            row = batch[-1] | dict(zip_longest(targets, [each[column] for each in batch]))
            if column not in targets:
                del row[column]
            yield row

    return Rows(read, source.source_name)
