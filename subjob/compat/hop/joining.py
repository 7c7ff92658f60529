"""Joins and lookups. As in Hop, null keys match, and a merge expects sorted rows."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from subjob.compat.hop.ordering import By, Key, key_function, names_in
from subjob.compat.hop.values import compare, like, plain_text, rank
from subjob.rows import Row, Rows
from subjob.rows.row import derive_row


def free_name(name: str, taken: Collection[str]) -> str:
    """Hop calls a second `id` column `id_1`."""
    lower, found, number = {each.lower() for each in taken}, name, 0
    while found.lower() in lower:
        found = f"{name}_{(number := number + 1)}"
    return found


def joined(left: Row, right: Row) -> Row:
    values = vars(left).copy()
    for name, value in vars(right).items():
        values[free_name(name, values)] = value
    return derive_row(left, values)


def renamed(row: Row, names: Mapping[str, str]) -> Row:
    return derive_row(row, {names.get(name, name): value for name, value in vars(row).items()})


class Lookup:
    """The last row of each key. A value to look up is converted to the type of the keys."""

    def __init__(self, source: Rows, *key: str) -> None:
        self._rows: dict[tuple[Any, ...], Row] = {}
        self._models: list[Any] = [None] * len(key)
        for row in source.read():
            values = [row[name] for name in key]
            self._rows[tuple(map(rank, values))] = row
            self._models = [
                old if new is None else new for old, new in zip(self._models, values, strict=True)
            ]

    def get(self, *values: Any) -> Row | None:
        pairs = zip(self._models, values, strict=True)
        key = (plain_text(value) if isinstance(model, str) else like(model, value) for model, value in pairs)
        return self._rows.get(tuple(map(rank, key)))


def _merge(
    left: Iterable[tuple[Any, Any]], right: Iterable[tuple[Any, Any]]
) -> Iterator[tuple[Any | None, Any | None]]:
    """Pairs of items from two lists of keys and items, in the order of the keys."""
    lefts, rights = iter(left), iter(right)
    one, two = next(lefts, None), next(rights, None)
    while one or two:
        takes_left = one is not None and (two is None or not two[0] < one[0])
        takes_right = two is not None and (one is None or not one[0] < two[0])
        yield (one[1] if one and takes_left else None), (two[1] if two and takes_right else None)
        one, two = next(lefts, None) if takes_left else one, next(rights, None) if takes_right else two


def _null_row(source: Rows, names: Sequence[str] | None) -> Row:
    names = names or (source.schema.names if source.schema else list(next(iter(source.read()), ())))
    return Row(dict.fromkeys(names))


def merge_join(
    left: Rows,
    right: Rows,
    left_key: Key,
    right_key: Sequence[str],
    how: str = "inner",
    left_columns: Sequence[str] | None = None,
    right_columns: Sequence[str] | None = None,
) -> Rows:
    """`how` is inner, left, right or full. The columns of a side are needed if it may have no rows."""
    same_options = zip(left_key, right_key, strict=True)
    other_key = [replace(each, name=name) if isinstance(each, By) else name for each, name in same_options]

    def read() -> Iterator[Row]:
        no_left = [_null_row(left, left_columns)] if how in ("right", "full") else []
        no_right = [_null_row(right, right_columns)] if how in ("left", "full") else []
        sides = groupby(left.read(), key_function(left_key)), groupby(right.read(), key_function(other_key))
        for ones, twos in _merge(*sides):
            matches = no_right if twos is None else list(twos)
            yield from (joined(one, two) for one in (no_left if ones is None else ones) for two in matches)

    return Rows(read, left.source_name)


def cross_join(first: Rows, *others: Rows) -> Rows:
    def read(left: Callable[[], Iterable[Row]], right: Rows) -> Iterator[Row]:
        saved = right.cache()
        return (joined(one, two) for one in left() for two in saved.read())

    if not others:
        return first
    return cross_join(Rows(lambda: read(first.read, others[0]), first.source_name), *others[1:])


def differences(old: Rows, new: Rows, key: Key, columns: Key) -> Iterator[tuple[str, Row | None, Row | None]]:
    """For each row: new, deleted, changed or identical, with its old and its new version."""
    key_of = key_function(key)
    compared = [
        (name, isinstance(each, By) and each.ignore_case) for each in columns for name in names_in([each])
    ]
    for one, two in _merge(
        ((key_of(row), row) for row in old.read()), ((key_of(row), row) for row in new.read())
    ):
        if one is None or two is None:
            yield "new" if one is None else "deleted", one, two
        else:
            is_changed = any(compare(one[name], two[name], ignore_case) for name, ignore_case in compared)
            yield "changed" if is_changed else "identical", one, two


def with_columns(source: Rows, names: Sequence[str]) -> Rows:
    """The rows, with a null for each of these columns that they lack."""
    return Rows(
        lambda: (derive_row(row, dict.fromkeys(names) | vars(row)) for row in source.read()),
        source.source_name,
    )
