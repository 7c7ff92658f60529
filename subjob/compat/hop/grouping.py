"""Hop's aggregates, and its Group by and Row denormaliser."""

import math
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from subjob.compat.hop.arithmetic import add, divide
from subjob.compat.hop.ordering import Key, key_function, names_in, neighbours
from subjob.compat.hop.values import Field, compare, is_null, plain_text, rank, to_float, to_text
from subjob.rows import Buffer, Row, Rows
from subjob.rows.row import derive_row

_KEEPS_VALUES = ("median", "percentile", "nearest_rank", "deviation", "sample_deviation", "join")
_KEEPS_DISTINCT = ("count_distinct", "join_distinct")


@dataclass(frozen=True)
class Aggregate:
    kind: str
    column: str = ""
    option: Any = None  # a separator, a percentile or a window's size
    mask: str = ""  # for values that are joined as text
    ignore_case: bool = False


class _Total:
    """One aggregate of one group. It keeps the values only if it needs them."""

    def __init__(self, aggregate: Aggregate) -> None:
        self.aggregate, self.kind = aggregate, aggregate.kind
        self.rows = self.count = 0
        self.value: Any = None
        self.values: list[Any] = []
        self.distinct: set[Any] = set()

    def add(self, value: Any) -> None:
        self.rows += 1
        self.count += not is_null(value)
        if self.kind == "last_with_null" or (self.kind == "first_with_null" and self.rows == 1):
            self.value = value
        elif self.kind == "moving_average":
            self.values = (self.values + [to_float(value)] * (value is not None))[-self.aggregate.option :]
            is_full = value is not None and len(self.values) == self.aggregate.option
            self.value = sum(self.values) / len(self.values) if is_full else None
        elif value is not None:
            self._add_value(value)

    def _add_value(self, value: Any) -> None:
        kind, before = self.kind, self.value
        if kind in ("sum", "average", "running_sum", "running_average"):
            value = to_float(value) if isinstance(value, str | bool) else value
            self.value = value if before is None else before if value is None else add(before, value)
        elif kind in _KEEPS_VALUES:
            self.values.append(value)
        elif kind in _KEEPS_DISTINCT:
            self.distinct.add(value)
        elif kind in ("min", "max") and before is not None:
            order = compare(value, before, self.aggregate.ignore_case)
            self.value = value if (order < 0 if kind == "min" else order > 0) else before
        elif kind == "last" or (before is None and kind in ("first", "min", "max")):
            self.value = value

    def result(self) -> Any:
        return _RESULTS[self.kind](self) if self.kind in _RESULTS else self.value

    def numbers(self) -> list[float]:
        return sorted(to_float(value) for value in self.values if not is_null(value))

    def joined(self, values: Iterable[Any]) -> str:
        texts = [to_text(value, self.aggregate.mask) for value in values]
        first = next((n for n, text in enumerate(texts) if text), 0) if self.kind == "join" else 0
        return str(self.aggregate.option or "").join(texts[first:])


def _percentile(numbers: list[float], percent: float) -> float:
    """The estimate of Apache Commons Math, which Hop uses."""
    position = percent / 100 * (len(numbers) + 1)
    if not numbers or not 1 <= position < len(numbers):
        return numbers[0 if position < 1 else -1] if numbers else math.nan
    lower, upper = numbers[int(position) - 1 : int(position) + 1]
    return lower + position % 1 * (upper - lower)


_RESULTS: dict[str, Callable[[_Total], Any]] = {
    "count": lambda total: total.count,
    "count_rows": lambda total: total.rows,
    "count_distinct": lambda total: len(total.distinct - {""}),
    "average": lambda total: divide(total.value, total.count),
    "running_average": lambda total: divide(
        float(total.value) if type(total.value) is int else total.value, total.count
    ),
    "median": lambda total: _percentile(total.numbers(), 50),
    "percentile": lambda total: _percentile(total.numbers(), total.aggregate.option),
    "nearest_rank": lambda total: total.numbers()[math.ceil(total.aggregate.option / 100 * total.count) - 1],
    "deviation": lambda total: statistics.pstdev(total.numbers()) if total.count else None,
    "sample_deviation": lambda total: (
        statistics.stdev(total.numbers()) if total.count > 1 else math.nan if total.count else None
    ),
    "join": lambda total: total.joined(total.values),
    "join_distinct": lambda total: total.joined(sorted(total.distinct, key=rank)),
}


class _Totals:
    def __init__(self, aggregates: Mapping[str, Aggregate]) -> None:
        self._totals = {name: _Total(aggregate) for name, aggregate in aggregates.items()}

    def add(self, row: Row) -> None:
        for total in self._totals.values():
            total.add(row[total.aggregate.column] if total.aggregate.column else None)

    def results(self) -> dict[str, Any]:
        return {name: total.result() for name, total in self._totals.items()}


def group_by(
    source: Rows, key: Key, aggregates: Mapping[str, Aggregate], in_memory: bool = False, always: bool = False
) -> Rows:
    """One row for each run of neighbours with the same key, or with `in_memory` for each key.

    With `always`, no input gives one row.
    """

    def groups() -> Iterator[tuple[Row, _Totals]]:
        key_of, found = key_function(key), dict[Any, tuple[Row, _Totals]]()
        for row in source.read():
            if (value := key_of(row)) not in found and not in_memory:
                yield from found.values()
                found.clear()
            first, totals = found.get(value) or (row, _Totals(aggregates))
            found[value] = (first if in_memory else row), totals
            totals.add(row)
        yield from found.values()

    def read() -> Iterator[Row]:
        row = None
        for row, totals in groups():
            yield derive_row(row, {name: row[name] for name in names_in(key)} | totals.results())
        if row is None and always:
            counts = {name: 0 for name, each in aggregates.items() if each.kind.startswith("count")}
            yield Row(dict.fromkeys([*names_in(key), *aggregates]) | counts)

    return Rows(read, source.source_name)


def with_totals(source: Rows, key: Key, aggregates: Mapping[str, Aggregate], number: str = "") -> Rows:
    """Every row, with the aggregates of its group. `number` names a column for its position there."""
    running = {name: each for name, each in aggregates.items() if each.kind.startswith(("running", "moving"))}

    def read() -> Iterator[Row]:
        for group in neighbours(source, key):
            totals, so_far, waiting = _Totals(aggregates), _Totals(running), Buffer()
            for row in group:
                totals.add(row)
                waiting.write(row)
            results = totals.results()
            for position, row in enumerate(waiting.read(), 1):
                so_far.add(row)
                yield row | results | so_far.results() | ({number: position} if number else {})

    return Rows(read, source.source_name)


@dataclass(frozen=True)
class Pivot:
    """A new field, which takes the values of `column` from the rows whose name column is `when`."""

    field: Field
    column: str
    when: str
    kind: str = "last_with_null"


def denormalise(source: Rows, key: Key, names_from: str, pivots: Sequence[Pivot]) -> Rows:
    """One row for each run of neighbours. Its other columns are those of the run's last row."""
    dropped = {names_from, *(pivot.column for pivot in pivots)}

    def read() -> Iterator[Row]:
        for group in neighbours(source, key):
            totals = {pivot: _Total(Aggregate(pivot.kind, option=",")) for pivot in pivots}
            for row in group:
                name = plain_text(row[names_from])
                for pivot, total in totals.items():
                    if name and pivot.when == name:
                        value = row[pivot.column]
                        total.add(value if pivot.kind == "count_rows" else pivot.field.convert(value))
            kept = {name: value for name, value in vars(row).items() if name not in dropped}
            for pivot, total in totals.items():
                has_value = total.rows or pivot.kind == "count_rows"
                kept[pivot.field.name] = pivot.field.convert(total.result()) if has_value else None
            yield derive_row(row, kept)

    return Rows(read, source.source_name)
