"""Finding rows by their key. As in SQL, a null key matches nothing."""

import gc
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal
from numbers import Integral
from operator import attrgetter
from typing import Any, Literal, NamedTuple

from subjob.errors import InputError, UsageError
from subjob.rows.operations.equality import NORMALIZED_TYPES, normalize_key
from subjob.rows.row import Columns, Row, build_column_getter, is_attribute, list_column_names, source_of
from subjob.schemas import Type

Keep = Literal["only", "first", "last", "all"]


def classify_type(kind: Type) -> str:
    return "number" if kind in (Type.INTEGER, Type.BIGINT, Type.DECIMAL, Type.BOOLEAN) else kind.value


def classify_value(value: Any) -> str:
    """Values of different kinds are never equal, or only by chance, as a float and a `Decimal` are."""
    if isinstance(value, str):
        return "text"
    if isinstance(value, Integral | Decimal):
        return "number"
    if isinstance(value, datetime):
        return "timestamptz" if value.tzinfo else "timestamp"
    return "binary" if isinstance(value, bytes) else type(value).__name__


class KeyTypes(NamedTuple):
    """The types of the keys on one side of a match. The text "12" would never find the number 12."""

    names: list[str]
    kinds: list[set[str]]  # for each name
    source_name: str

    @classmethod
    def from_keys(cls, names: list[str], keys: Collection[Any], source_name: str) -> KeyTypes:
        columns = [keys] if len(names) == 1 else [[key[index] for key in keys] for index in range(len(names))]
        examples = ({type(value): value for value in column if value is not None} for column in columns)
        return cls(names, [set(map(classify_value, by_type.values())) for by_type in examples], source_name)

    def check(self, key: Any) -> None:
        """Raise an error if `key`, which was not found, has a type that can never match."""
        parts = key if isinstance(key, tuple) else (key,)
        if len(parts) != len(self.names):
            raise UsageError(
                f"The key of {self.source_name} is {', '.join(self.names)}, "
                f"but the lookup gives {len(parts)}.",
                "Give one value for each column of the key, as a tuple if there are several.",
                id="key.wrong_length",
            )
        for name, kinds, value in zip(self.names, self.kinds, parts, strict=True):
            if value is not None and kinds and classify_value(value) not in kinds:
                raise UsageError(
                    f"Column {name} of {self.source_name} is of type {' or '.join(sorted(kinds))}, "
                    f"so a value of type {classify_value(value)} can't be found in it.",
                    "Give both sides the same type: read a file with a schema, or convert the value.",
                    id="key.type_mismatch",
                    column=name,
                )


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Many new objects that stay would make the collector visit every object, which takes 0.2 seconds."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Lookup[Match: (Row, list[Row])]:
    """Rows in memory, by key. A key of several columns is a tuple."""

    @_pause_garbage_collection()
    def __init__(
        self, rows: Iterable[Row], key: Columns, keep: Keep, match_nulls: bool, source_name: str
    ) -> None:
        if keep not in ("only", "first", "last", "all"):
            raise UsageError(
                f"keep={keep!r} is not valid for a lookup.",
                'Use keep="first", "last" or "all".',
                id="parameter.invalid",
                parameter="keep",
            )
        self._matches: dict[Any, Any] = {}
        self._keeps_all, self._source_name = keep == "all", source_name
        names, get_key, matches = list_column_names(key), build_column_getter(key), self._matches
        # Reading `row[name]` gives the row a dictionary, which takes memory and slows each later match.
        get_attributes = attrgetter(*names) if all(map(is_attribute, names)) else get_key
        for row in rows:
            try:
                value = get_attributes(row)
            except AttributeError:
                value = get_key(row)  # its error names the row and the columns
            if type(value) not in NORMALIZED_TYPES:
                value = normalize_key(value)
            if not match_nulls and has_null(value):
                continue
            if keep == "all":
                matches.setdefault(value, []).append(row)
            elif keep == "last" or value not in matches:
                matches[value] = row
            elif keep == "only":
                raise build_duplicate_key_error(
                    matches[value], row, names, 'choose keep="first", "last" or "all"'
                )
        self._types = KeyTypes.from_keys(names, matches, source_name)

    def get(self, key: Any) -> Match | None:
        """Return the matching row, or None. With `keep="all"`, return a list, which may be empty."""
        match: Match | None = self._matches.get(key)
        if match is None and key is not None:
            if type(key) not in NORMALIZED_TYPES:
                match = self._matches.get(normalize_key(key))
            if match is None:
                self._types.check(key)
        return [] if match is None and self._keeps_all else match  # type: ignore[return-value]

    def __getitem__(self, key: Any) -> Match:
        if (match := self.get(key)) is None:
            raise InputError(
                f"A key was not found in {self._source_name}.",
                "Add the missing row, or use `get` and handle a row that has no match.",
                id="key.not_found",
            )
        return match

    def __contains__(self, key: Any) -> bool:
        return bool(self.get(key))

    def __len__(self) -> int:
        return len(self._matches)


def has_null(key: Any) -> bool:
    return key is None or (type(key) is tuple and None in key)


def build_duplicate_key_error(first: Row, second: Row, names: list[str], alternative: str) -> InputError:
    return InputError(
        f"Two rows have the same {', '.join(names)}: {source_of(first)}, and {source_of(second)}.",
        f"Remove one of them, or {alternative}.",
        id="key.duplicate",
        row=second.__row_number__,
    )
