"""Finding a column's decimal mark, or its order of day and month, from all its values."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from subjob.errors import InputError
from subjob.files.batches import FileTable
from subjob.files.headers import make_unique_names, normalize_name
from subjob.files.options import FileOptions
from subjob.files.values import dates, numbers
from subjob.schemas.text import match_regex, trim_to_null

VALUES_PER_EVIDENCE = 20  # one value in this many must prove the notation; fewer may be typing errors

_MAX_EXAMPLES = 5

Parser = Callable[[pa.Array], pa.Array]  # gives null for text that it can't read


class ColumnNotations:
    """The notation of each column of some files. A column has the same one in all of them."""

    def __init__(self, tables: Sequence[FileTable]) -> None:
        self._tables = list(tables)
        self._by_header: dict[str, ColumnNotation] = {}

    def get_notation(self, name: str, options: FileOptions) -> ColumnNotation:
        if (key := normalize_name(name)) not in self._by_header:
            self._by_header[key] = ColumnNotation(name, self._tables, options)
        return self._by_header[key]


class _TextBatch(NamedTuple):
    location: str
    values: pa.Array
    rows: pa.Array


@dataclass
class _Matches:
    """The number of values of one kind, and the first few of them."""

    count: int = 0
    examples: list[tuple[str, str]] = field(default_factory=list)  # each with its file

    def add(self, mask: pa.Array, texts: _TextBatch) -> None:
        self.count += mask.true_count
        if mask.true_count:
            for index in pc.indices_nonzero(mask)[: _MAX_EXAMPLES - len(self.examples)].to_pylist():
                value = texts.values[index].as_py()[:40]
                self.examples.append((texts.location, f"{value} in row {texts.rows[index]}"))

    @property
    def first_location(self) -> str:
        return self.examples[0][0]

    def describe(self, location: str, limit: int = 1) -> str:
        return ", ".join(
            text if example_location == location else f"{text} of {example_location}"
            for example_location, text in self.examples[:limit]
        )


class ColumnNotation:
    """Scans one column on first use, and raises InputError unless its values clearly agree."""

    def __init__(self, name: str, tables: Sequence[FileTable], options: FileOptions) -> None:
        self._name, self._tables, self._options = name, tables, options

    @cached_property
    def decimal_mark(self) -> str:
        point, comma = numbers.MARKS
        parsers: dict[str, Parser] = {
            point: lambda text: text if numbers.is_plain(text) else numbers.normalize(text, point),
            comma: lambda text: numbers.normalize(text, comma),
        }
        return self._choose_notation(parsers, self._iter_texts, "decimal", "the decimal mark")

    @cached_property
    def date_order(self) -> str:
        """The regular expression for the dates that end in their year."""
        orders, texts = dates.DAY_MONTH_ORDERS, self._iter_full_year_texts
        parsers = {name: partial(_parse_local_dates, regex) for name, regex in orders.items()}
        return orders[self._choose_notation(parsers, texts, "date_pattern", "the order of day and month")]

    def _iter_columns(self) -> Iterator[tuple[FileTable, int]]:
        for table in self._tables:
            for position, name in enumerate(make_unique_names(table.headers)):
                declared = table.schema.columns[position] if table.schema else None
                has_notation = declared and (declared.decimal or declared.pattern)
                if normalize_name(name) == normalize_name(self._name) and not has_notation:
                    yield table, position

    def _iter_texts(self) -> Iterator[_TextBatch]:
        """Yield the cells that the files store as text."""
        for table, position in self._iter_columns():
            for cells in table.scan([position]):
                if cells.columns[0].type != pa.string():
                    break
                text = trim_to_null(cells.columns[0])
                text = pc.if_else(cells.typed[0], None, text) if cells.typed else text
                yield _TextBatch(table.location, text, cells.rows)

    def _iter_full_year_texts(self) -> Iterator[_TextBatch]:
        for texts in self._iter_texts():
            short = _Matches()
            short.add(match_regex(texts.values, dates.SHORT_YEAR), texts)
            if short.count:
                problem = f"{short.describe(texts.location)} has a two-digit year"
                raise self._build_error(texts.location, problem, "date_pattern", ["dd/MM/yy", "MM/dd/yy"])
            yield texts

    def _choose_notation(
        self,
        parsers: Mapping[str, Parser],
        iter_texts: Callable[[], Iterator[_TextBatch]],
        key: str,
        description: str,
        may_skip: bool = True,
    ) -> str:
        (first, parse_first), (second, parse_second) = parsers.items()
        only_first, only_second, ambiguous, total = _Matches(), _Matches(), _Matches(), 0
        has_skipped = False
        for texts in iter_texts():
            as_first = parse_first(texts.values)
            total += len(texts.values) - texts.values.null_count
            is_proven = only_first.count * VALUES_PER_EVIDENCE >= total
            if may_skip and is_proven and as_first.null_count == texts.values.null_count:
                has_skipped = True  # no value here can prove the second notation
                continue
            as_second = parse_second(texts.values)
            only_first.add(pc.and_(as_first.is_valid(), as_second.is_null()), texts)
            only_second.add(pc.and_(as_second.is_valid(), as_first.is_null()), texts)
            ambiguous.add(pc.not_equal(as_first, as_second), texts)
            if only_first.count and only_second.count:
                location = only_first.first_location
                examples = f"{only_first.describe(location)} and {only_second.describe(location)}"
                problem = f"{examples} disagree on {description}"
                raise self._build_error(location, problem, key, [first, second])
        choice, evidence = (second, only_second) if only_second.count else (first, only_first)
        if evidence.count * VALUES_PER_EVIDENCE >= total or not (ambiguous.count or has_skipped):
            return choice
        if has_skipped:  # the skipped values may hold enough evidence
            return self._choose_notation(parsers, iter_texts, key, description, may_skip=False)
        location = ambiguous.first_location
        problem = f"{ambiguous.describe(location)} is ambiguous, and "
        if evidence.count:
            problem += f"only {evidence.count:,} of {total:,} values can decide {description}: "
            problem += evidence.describe(location, _MAX_EXAMPLES)
        else:
            problem += f"no value decides {description}"
        raise self._build_error(location, problem, key, [first, second])

    def _build_error(self, location: str, problem: str, key: str, choices: list[str]) -> InputError:
        return InputError(
            f"{location}, column {self._name}: {problem}.",
            f"Choose {' or '.join(map(repr, choices))}. " + self._options.format_hint(key, choices[0]),
            id="column.ambiguous_notation",
            column=self._name,
            parameter=key,
        )


def _parse_local_dates(regex: str, text: pa.Array) -> pa.Array:
    return dates.parse_dates(text, [regex]).local
