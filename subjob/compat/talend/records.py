"""Text fields as typed rows, and what happens to a row that doesn't fit its schema."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, override

from subjob.compat import java
from subjob.compat.talend.schemas import Column, Schema
from subjob.errors import InputError
from subjob.rows import Row, Rows, source_of
from subjob.rows.reject_counts import SourceName
from subjob.rows.row import derive_row
from subjob.rows.step import get_current_step


@dataclass(frozen=True)
class Fault:
    reason: str  # it quotes no value
    column: str | None = None
    original: Mapping[str, Any] | None = None  # the fields as they were read, for the reject file

    @override
    def __str__(self) -> str:
        return f"Column {self.column}: {self.reason}" if self.column else self.reason


Record = tuple[Row, Fault | None]


def drop(row: Row, fault: Fault, die_on_error: bool) -> None:
    """Talend would print a line and go on. Here the row goes to the reject file."""
    if die_on_error:
        raise InputError(f"{source_of(row)}: {fault}")
    get_current_step().reject_row(
        derive_row(row, dict(fault.original or vars(row))), fault.reason.rstrip("."), fault.column
    )


def rejected_row(row: Row, fault: Fault) -> Row:
    """The row as a Reject link carries it."""
    return row | {"errorCode": None, "errorMessage": str(fault)}


class Records(Rows):
    """Rows, of which some may be faulty."""

    def __init__(self, records: Callable[[], Iterable[Record]], place: str, die_on_error: bool) -> None:
        super().__init__(self._good_rows, place)
        self._records, self._die_on_error = records, die_on_error
        self.count = 0  # of the rows read, good or not

    def _counting(self) -> Iterator[Record]:
        for number, record in enumerate(self._records(), 1):
            self.count = number
            yield record

    def _good_rows(self) -> Iterator[Row]:
        for row, fault in self._counting():
            if fault:
                drop(row, fault, self._die_on_error)
            else:
                yield row

    def with_rejects(self) -> Iterator[tuple[Row, Any]]:
        """Each row, with None, or else with the row for the Reject link."""
        for row, fault in self._counting():
            if fault and self._die_on_error:
                drop(row, fault, True)
            for each in get_current_step().track_current_row([row]):
                yield each, rejected_row(row, fault) if fault else None


def counted(records: Iterable[Record]) -> Iterator[Record]:
    """Add the records to the step's count of input rows, and to their source's, for the reject limit."""
    step, source = get_current_step(), None
    for record in records:
        record[0].__source_name__ = source = source or SourceName(record[0].__source_name__)
        step.count_source_rows(source, 1)
        step.counts[step.count_name] += 1
        yield record


@dataclass(frozen=True, kw_only=True)
class Fields:
    """How fields become values."""

    trim: bool | Collection[str] = False  # all of them, or those of these columns
    check_fields: bool = False  # a row with too many or too few fields is faulty
    check_dates: bool = False  # 32 January is faulty
    separators: tuple[str, str] | None = None  # of thousands and of decimals

    def parse(
        self, fields: Sequence[Any], columns: Sequence[Column], origin: Row, missing: Any = ""
    ) -> Record:
        values: dict[str, Any] = {}
        fault = None
        for index, column in enumerate(columns):
            try:
                values[column.name] = self._value(fields[index] if index < len(fields) else missing, column)
            except ValueError as error:
                values[column.name] = None
                fault = fault or (str(error), column.name)
        if self.check_fields and len(fields) != len(columns):
            fault = ("Column(s) missing" if len(fields) < len(columns) else "Too many columns", None)  # type: ignore[assignment]
        original = dict(zip(values, fields, strict=False)) if fault else None
        return derive_row(origin, values), Fault(*fault, original) if fault else None

    def _value(self, text: Any, column: Column) -> Any:
        if not isinstance(text, str):  # null, or a workbook's date
            return column.parse(None) if text is None else text
        if self.trim and (self.trim is True or column.name in self.trim):
            text = java.trim(text)
        if self.separators and column.is_number:
            text = text.replace(self.separators[0], "").replace(self.separators[1], ".")
        return column.parse(text, lenient=not (self.check_dates or self.check_fields))


def split_field(
    row: Row, column: str, separator: str, schema: Schema, *, die_on_error: bool = False, **options: Any
) -> Records:
    """tExtractDelimitedFields. The parts fill the schema's columns. The separator is a regex."""

    def records() -> Iterator[Record]:
        if row[column] is not None:
            parts = java.split(row[column], separator, -1)
            parsed, fault = Fields(**options).parse(parts, schema.columns, row)
            yield row | parsed, fault

    return Records(records, row.__source_name__, die_on_error)


def split_text(
    text: str | None, separator: str, *, keep_trailing: bool = False, trim: bool = False
) -> Sequence[str | None]:
    """tNormalize. Null gives one row. An empty text gives none, unless empty parts at the end are kept."""
    if text is None:
        return [None]
    parts = java.split(text, separator, -1 if keep_trailing else 0) if text or keep_trailing else []
    return list(map(java.trim, parts)) if trim else parts


def convert_row(
    row: Row, before: Schema, after: Schema, *, empty_is_null: bool = False, die_on_error: bool = False
) -> Records:
    """tConvertType: each column gets the type that it has in the second schema."""

    def converted(column: Column) -> Any:
        old, value = before[column.name], row[column.name]
        if value is None or (empty_is_null and value == ""):
            return False if old.is_text and column.type == "Boolean" else after.empty[column.name]
        if old.type == column.type or column.type == "Object":
            return value
        if column.type == "String":
            return java.format_date(value, old.pattern) if old.type == "Date" else java.text(value)
        if value == "":
            raise ValueError("The text is empty.")
        if column.type.lower() == "boolean" and java.text(value).lower() not in ("true", "false"):
            raise ValueError("The text is neither true nor false.")
        if old.is_number and column.type.lower() == "double":
            return float(value)
        is_whole = old.is_number and column.type.lower() not in ("float", "bigdecimal")
        return column.parse(str(int(value)) if is_whole else java.text(value))

    def records() -> Iterator[Record]:
        values: dict[str, Any] = {}
        fault = None
        for column in after:
            try:
                values[column.name] = converted(column)
            except ValueError as error:
                values[column.name] = None
                fault = fault or Fault(str(error), column.name, vars(row))
        yield derive_row(row, values), fault

    return Records(records, row.__source_name__, die_on_error)


def check_row(row: Row, schema: Schema, *, empty_is_null: bool = True) -> Row | None:
    """tSchemaComplianceCheck: the row for its Reject link, or None if the row fits the schema."""
    faults: list[tuple[int, str]] = []
    for column in schema:
        value = row[column.name]
        if column.required and (value is None or (empty_is_null and value == "")):
            faults.append((4, f"{column.name}:empty or null"))
        elif value is not None and column.length is not None and _is_too_long(value, column, column.length):
            faults.append((8, f"{column.name}:exceed max length"))
    if not faults:
        return None
    code = sum({code for code, _ in faults})
    return row | {"errorCode": str(code), "errorMessage": ";".join(message for _, message in faults)}


def _is_too_long(value: Any, column: Column, length: int) -> bool:
    if column.type == "BigDecimal":
        scale = column.scale or 0
        return java.scale_of(value) > scale or value.adjusted() >= length - scale
    return column.type in ("String", "int", "Integer") and java.length(str(value)) > length
