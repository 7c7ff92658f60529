"""Matching two sets of rows by key: joins and comparisons."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any, Literal

from subjob.errors import InputError, UsageError
from subjob.rows.inferred_schema import InferredSchema, combine_origins, get_column_types
from subjob.rows.operations.equality import are_equal
from subjob.rows.operations.lookups import Lookup, build_duplicate_key_error, classify_value
from subjob.rows.operations.sorting import build_sort_key, sort_rows
from subjob.rows.row import Columns, Row, build_column_getter, derive_row, list_column_names, source_of
from subjob.schemas import Schema

JoinKey = Columns | Mapping[str, str]  # the key's columns, or each left column with its right column
JoinType = Literal["inner", "left", "right", "full"]
_TYPE_MISMATCH_HINT = "Give both sides the same type: read a file with a schema, or convert the value."


def map_key_columns(on: JoinKey) -> dict[str, str]:
    return dict(on) if isinstance(on, Mapping) else {name: name for name in list_column_names(on)}


def get_join_schema(
    left: Schema | None, right: Schema | None, on: JoinKey, suffix: str | None
) -> Schema | None:
    if left is None or right is None:
        return None
    left_types, right_key = get_column_types(left), map_key_columns(on).values()
    added_types = {
        name + (suffix or "") if name in left_types else name: column
        for name, column in get_column_types(right).items()
        if name not in right_key
    }
    return InferredSchema(left_types | added_types, combine_origins(left, right))


class Join:
    """Joins rows to the right side, which is held in memory. The left side's order is kept."""

    def __init__(
        self,
        right: list[Row],
        right_schema: Schema | None,
        source_name: str,
        on: JoinKey,
        how: JoinType,
        suffix: str | None,
    ) -> None:
        if how not in ("inner", "left", "right", "full"):
            raise UsageError(
                f"how={how!r} is not a join type.",
                'Use how="inner", "left", "right" or "full".',
                id="parameter.invalid",
                parameter="how",
            )
        self._right, self._how, self._suffix = right, how, suffix
        self._pairs = map_key_columns(on)
        self._lookup: Lookup[list[Row]] = Lookup(right, list(self._pairs.values()), "all", False, source_name)
        right_names = dict.fromkeys(right_schema.names if right_schema else ())
        if right_schema is None or isinstance(right_schema, InferredSchema):
            for row in right:
                right_names.update(row.__dict__)
        self._has_right_columns = bool(right_names)
        self._added_names = [name for name in right_names if name not in self._pairs.values()]

    def iter_rows(self, left: Iterable[Row], left_schema: Schema | None) -> Iterator[Row]:
        get_key, matched = build_column_getter(list(self._pairs)), set[int]()
        names = dict.fromkeys(left_schema.names if left_schema else ())
        for row in left:
            names.update(row.__dict__)
            for match in (matches := self._lookup.get(get_key(row)) or ()):
                matched.add(id(match))
                yield self._merge_rows(row, match.__dict__)
            if not matches and self._how in ("left", "full"):
                if not self._has_right_columns:
                    raise self._build_unknown_columns_error("right")
                yield self._merge_rows(row, {})
        if self._how in ("right", "full"):
            for match in self._right:
                if id(match) not in matched:
                    if not names:
                        raise self._build_unknown_columns_error("left")
                    key = {left_name: match[right_name] for left_name, right_name in self._pairs.items()}
                    yield self._merge_rows(derive_row(match, dict.fromkeys(names) | key), match.__dict__)

    def _build_unknown_columns_error(self, side: str) -> UsageError:
        """Without that side's columns, an upsert of the result would keep their old values."""
        return UsageError(
            f"The {side} side of a {self._how} join has no rows and no schema, so its columns are unknown.",
            "Pass `schema` to its from_values, from_api or Buffer, or `names` to its pivot.",
            id="join.unknown_columns",
        )

    def _merge_rows(self, left: Row, right: Mapping[str, Any]) -> Row:
        values = left.__dict__.copy()
        for name in self._added_names:
            new_name = name + (self._suffix or "") if name in left.__dict__ else name
            if new_name in values:
                raise UsageError(
                    f"Both sides of a join have the column {new_name}.",
                    'Set suffix, as in suffix="_right".',
                    id="column.duplicate",
                    column=new_name,
                )
            values[new_name] = right.get(name)
        return derive_row(left, values)


@dataclass(frozen=True)
class Difference:
    """What happened to one key between the old rows and the new rows."""

    kind: Literal["new", "changed", "deleted", "identical"]
    old: Row | None
    new: Row | None
    columns: tuple[str, ...] = ()  # those that changed

    @property
    def row(self) -> Row:
        """The new row, or the old one if it was deleted."""
        row = self.old if self.new is None else self.new
        assert row is not None
        return row


def compare_rows(
    new: Iterable[Row], old: Iterable[Row], key: Columns, columns: Columns | None
) -> Iterator[Difference]:
    """Yield one difference for each key, in the order of the keys. Nulls are equal to each other."""
    names = list_column_names(key)
    old_side, new_side = _iter_by_unique_key(old, names), _iter_by_unique_key(new, names)
    next_new, next_old = next(new_side, None), next(old_side, None)
    while next_old or next_new:
        try:
            lowest = min(entry[0] for entry in (next_old, next_new) if entry)
        except TypeError:
            raise InputError(
                f"The old and the new rows have different types in {', '.join(names)}.",
                _TYPE_MISMATCH_HINT,
                id="key.type_mismatch",
            ) from None
        old_row = new_row = None
        if next_old and next_old[0] == lowest:
            old_row, next_old = next_old[1], next(old_side, None)
        if next_new and next_new[0] == lowest:
            new_row, next_new = next_new[1], next(new_side, None)
        yield _build_difference(old_row, new_row, columns)


def _iter_by_unique_key(rows: Iterable[Row], names: list[str]) -> Iterator[tuple[Any, Row]]:
    get_key = build_sort_key(names)
    for key, group in groupby(sort_rows(rows, get_key), get_key):
        first, *others = islice(group, 2)
        if others:
            raise build_duplicate_key_error(first, others[0], names, "add a column to the key")
        yield key, first


def _build_difference(old: Row | None, new: Row | None, columns: Columns | None) -> Difference:
    if old is None or new is None:
        return Difference("new" if old is None else "deleted", old, new)
    names = old.__dict__ | new.__dict__ if columns is None else list_column_names(columns)
    changed = tuple(name for name in names if not are_equal(old[name], new[name]))
    for name in changed:  # "12" and 12 would differ in every row
        old_kind, new_kind = classify_value(old[name]), classify_value(new[name])
        if old_kind != new_kind and old[name] is not None and new[name] is not None:
            raise InputError(
                f"Column {name} is of type {old_kind} in {source_of(old)}, "
                f"and of type {new_kind} in {source_of(new)}.",
                _TYPE_MISMATCH_HINT,
                id="column.type_mismatch",
                column=name,
                row=new.__row_number__,
            )
    return Difference("changed" if changed else "identical", old, new, changed)
