"""Talend's components that need all their rows: they sort, group or keep them in memory.

Each reads its input when it is called, so what follows may empty the table that the rows came from.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import ROUND_HALF_UP, Decimal
from functools import partial
from typing import Any

from subjob.compat import java
from subjob.compat.java.hashing import combined, hash_code, in_hash_order
from subjob.compat.talend.schemas import Column, Schema
from subjob.rows import Row, Rows
from subjob.rows.row import derive_row


def sort(rows: Iterable[Row], *by: str, as_text: Iterable[str] = ()) -> Rows:
    """ "-amount" sorts from the highest. Null is the lowest. The columns `as_text` put 10 before 9."""
    texts = set(as_text)

    def key(name: str, row: Row) -> tuple[bool, Any]:
        if (value := row[name]) is None:
            return False, 0
        return True, java.text_order(java.text(value)) if name in texts or isinstance(value, str) else value

    result = list(rows)
    for name in reversed(by):
        result.sort(key=partial(key, name.lstrip("-")), reverse=name.startswith("-"))
    return Rows(result.__iter__, "the sorted rows")


@dataclass
class _Total:
    """One function over one column of a group."""

    function: str
    count: int = 0
    value: Any = None
    values: list[Any] = field(default_factory=list)

    def add(self, value: Any) -> None:
        self.count += 1
        if self.function in ("list", "distinct"):
            self.values.append(value)
        elif self.function == "last" or (self.function == "first" and self.count == 1):
            self.value = value
        elif self.function in ("sum", "avg"):
            self.value = (self.value or Decimal(0)) + Decimal(0 if value is None else java.text(value))
        elif self.function in ("min", "max") and value is not None:
            choose = min if self.function == "min" else max
            key = java.text_order if isinstance(value, str) else None
            self.value = value if self.value is None else choose(self.value, value, key=key)

    def result(self, column: Column, separator: str) -> Any:
        if self.function == "list":
            return separator.join(map(java.text, self.values))
        value: Any = {"count": self.count, "distinct": len(set(self.values))}.get(self.function, self.value)
        if self.function == "avg" and value is not None:
            scale = column.scale if column.type == "BigDecimal" and column.scale is not None else 10
            value = java.divide_decimal(value, Decimal(self.count), scale, ROUND_HALF_UP)
        return _as_type(value, column)


def _as_type(value: Any, column: Column) -> Any:
    if value is None or not (column.is_number or column.type == "String"):
        return value
    if column.type.lower() in ("string", "float", "double", "bigdecimal"):
        return column.parse(java.text(value))
    return java.wrap(int(value), {"byte": 8, "short": 16, "long": 64}.get(column.type.lower(), 32))


def aggregate(
    rows: Iterable[Row],
    schema: Schema,
    by: Sequence[str] | Mapping[str, str],
    totals: Mapping[str, str],
    *,
    separator: str = ",",
) -> Rows:
    """One row for each group, in the order of a Java HashMap. A mapping's keys are the output's columns.

    A total is `function(column)`, and may end in ` not null` to leave nulls out. The functions are count,
    distinct, sum, avg, min, max, first, last and list.
    """
    sources = list(by.values() if isinstance(by, Mapping) else by)
    parts = [text.replace(")", "(").split("(") for text in totals.values()]

    def code(key: tuple[Any, ...]) -> int:
        return combined(
            [hash_code(value, schema[name].type == "Long") for name, value in zip(by, key, strict=True)], 1
        )

    def read() -> Iterable[Row]:
        groups: dict[tuple[Any, ...], tuple[Row, list[_Total]]] = {}
        for row in rows:
            if (key := tuple(row[name] for name in sources)) not in groups:
                groups[key] = derive_row(row, {}), [_Total(function) for function, *_ in parts]
            for total, (_, name, skips_nulls) in zip(groups[key][1], parts, strict=True):
                if not (skips_nulls and row[name] is None):
                    total.add(row[name])
        for key in in_hash_order(groups, code):
            origin, found = groups[key]
            results = {
                name: total.result(schema[name], separator) for name, total in zip(totals, found, strict=True)
            }
            values = dict(zip(by, key, strict=True)) | {
                name: v for name, v in results.items() if v is not None
            }
            yield derive_row(origin, vars(schema.empty) | values)

    return Rows(list(read()).__iter__, "the groups")


def denormalize(
    rows: Iterable[Row], separators: Mapping[str, str], *, by: Sequence[str], merge: Iterable[str] = ()
) -> Rows:
    """Join these columns' texts among the rows that agree in `by`. `merge` leaves repeats out."""
    merged = set(merge)

    def read() -> Iterable[Row]:
        groups: dict[tuple[Any, ...], list[Row]] = {}
        for row in rows:
            groups.setdefault(tuple(row[name] for name in by), []).append(row)
        for group in groups.values():
            texts = {name: [java.text(row[name]) for row in group] for name in separators}
            yield group[0] | {
                name: separator.join(dict.fromkeys(texts[name]) if name in merged else texts[name])
                for name, separator in separators.items()
            }

    return Rows(list(read()).__iter__, "the groups")
