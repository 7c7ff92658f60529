"""Equality of values as in PostgreSQL, where Python's `==` differs."""

import math
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import cache
from operator import itemgetter
from typing import Any

from subjob.rows.inferred_schema import ColumnTypes
from subjob.rows.row import Row, build_column_getter
from subjob.schemas import Type

NORMALIZED_TYPES = frozenset({str, int, bool, bytes, date, type(None)})  # `normalize_key` never changes these

_NORMALIZED_COLUMNS = frozenset({Type.TEXT, Type.INTEGER, Type.BIGINT, Type.BOOLEAN, Type.DATE})
_DECIMAL_NAN = Decimal("NaN")


def normalize_key(key: Any) -> Any:
    """Return a value, or a tuple of values, in the form to use in a set or as a dictionary key.

    Every NaN becomes the same object, which containers match by identity. An aware datetime is converted to
    UTC, because Python compares datetimes of one zone by local time, which repeats when the clocks go back.
    """
    if type(key) in NORMALIZED_TYPES:
        return key
    if type(key) is tuple:
        return key if NORMALIZED_TYPES.issuperset(map(type, key)) else tuple(map(normalize_key, key))
    if isinstance(key, datetime):
        return _convert_to_utc(key)
    if key != key:
        return _DECIMAL_NAN if isinstance(key, Decimal) else math.nan
    return key


def _convert_to_utc(value: datetime) -> datetime:
    try:
        return value if value.tzinfo is None else value.astimezone(UTC)
    except OverflowError:  # datetime.min or datetime.max with an offset
        return value


def are_equal(first: Any, second: Any) -> bool:
    first, second = normalize_key(first), normalize_key(second)
    return first is second or bool(first == second)


def build_key_getter(names: Sequence[str], types: ColumnTypes) -> Callable[[Row], Any]:
    """Return a getter of the normalized key. With no `names`, it has all values, matched by name."""
    plain_names = {name for name, column in types.items() if column and column.type in _NORMALIZED_COLUMNS}
    if names:
        get_key = build_column_getter(names)
        return get_key if plain_names.issuperset(names) else normalize_getter(get_key)

    @cache
    def build_row_getter(row_names: tuple[str, ...]) -> Callable[[dict[str, Any]], Any]:
        sorted_names = tuple(sorted(row_names))
        get_plain = build_values_getter([name for name in sorted_names if name in plain_names])
        get_other = build_values_getter([name for name in sorted_names if name not in plain_names])
        return lambda values: (sorted_names, *get_plain(values), *map(normalize_key, get_other(values)))

    return lambda row: build_row_getter(tuple(values := row.__dict__))(values)


def build_values_getter(names: Sequence[str]) -> Callable[[dict[str, Any]], Sequence[Any]]:
    return itemgetter(*names) if len(names) > 1 else lambda values: [values[name] for name in names]


def normalize_getter(get_key: Callable[[Row], Any]) -> Callable[[Row], Any]:
    return lambda row: normalize_key(get_key(row))
