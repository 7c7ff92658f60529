"""Reads, inserts and upserts rows on SQLite."""

import re
import sqlite3
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from decimal import Decimal
from functools import partial
from itertools import chain, islice
from typing import Any, override

import pyarrow as pa
import pyarrow.compute as pc

from subjob.databases.engines.sqlite.catalogue import UNTYPED, get_affinity
from subjob.databases.engines.sqlite.values import pad_decimal
from subjob.databases.generic.reader import check_column_count
from subjob.databases.operations.merge import Merge
from subjob.databases.session import Session
from subjob.schemas.physical import NUMBER_TYPES, PhysicalColumn, PhysicalType
from subjob.schemas.text import (
    NOT_UNICODE,
    SourceType,
    ValueConversionError,
    build_text_schema,
    cast_values,
    map_where,
    raise_if_any,
    to_text,
)

_BATCH_BYTES = 2 << 20
_BATCH_ROWS = 16_384
_MIN_WITH_EXPONENT = 1e10  # in Arrow's text of a float
_ARROW_TYPES = {int: pa.int64(), float: pa.float64(), str: pa.string(), bytes: pa.binary()}
_TAGS = {int: "i", float: "r", str: "t", bytes: "b"}
_UNTAG: dict[str, Callable[[str], Any]] = {"i": int, "r": float, "t": str, "b": bytes.fromhex}


def iter_batches(db: Session, sql: str, fields: Sequence[PhysicalColumn]) -> Generator[pa.RecordBatch]:
    schema = build_text_schema(fields, enforced=False)
    with closing(db.driver.execute(sql)) as cursor:
        check_column_count(width := len(cursor.description or ()), len(fields))
        count, rows_read = 4, 0  # the count grows while the rows are small
        while True:
            values: list[Any] = []  # row after row. Keeping the rows' tuples would be slower
            try:
                values += chain.from_iterable(islice(cursor, count))
            except sqlite3.OperationalError as error:
                if not is_undecodable(error):
                    raise
                raise _locate_decode_error(db.driver, sql, fields, rows_read, len(values) // width) from None
            if not values:
                return
            columns = [_to_text_array(field, values[n::width]) for n, field in enumerate(fields)]
            batch = pa.RecordBatch.from_arrays(columns, schema=schema)
            count = max(1, min(count * 8, _BATCH_ROWS, len(batch) * _BATCH_BYTES // batch.nbytes))
            rows_read += len(batch)
            yield batch


def is_undecodable(error: Exception) -> bool:
    """Whether the driver read text that is not UTF-8. It gives this error no code."""
    return str(error).startswith("Could not decode")


def _locate_decode_error(
    driver: sqlite3.Connection, sql: str, fields: Sequence[PhysicalColumn], rows_read: int, row: int
) -> ValueConversionError:
    """Read the row that failed again, leniently, for its column and key."""
    driver.text_factory = partial(str, encoding="utf-8", errors="surrogateescape")
    try:
        with closing(driver.execute(sql)) as cursor:
            stored_row = next(islice(cursor, rows_read + row, None))
            values = dict(zip((field.name for field in fields), stored_row, strict=True))
    finally:
        driver.text_factory = str
    texts = ((name, value) for name, value in values.items() if isinstance(value, str))
    invalid_columns = (name for name, text in texts if re.search("[\udc80-\udcff]", text))
    error = ValueConversionError(NOT_UNICODE, row, next(invalid_columns, None))
    error.values = values
    return error


def _format_value(value: Any) -> str:
    return value.hex() if isinstance(value, bytes) else str(value)


def _to_text_array(field: PhysicalColumn, values: Sequence[Any]) -> pa.Array:
    if field.loose:
        tagged = [None if value is None else _TAGS[type(value)] + _format_value(value) for value in values]
        return pa.array(tagged, pa.string())
    types = set(map(type, values)) - {type(None)}
    is_binary, is_decimal = field.kind is PhysicalType.BINARY, field.kind is PhysicalType.DECIMAL
    if types - {bytes} if is_binary else bytes in types:
        is_invalid = (value is not None and isinstance(value, bytes) != is_binary for value in values)
        raise_if_any(pa.array(is_invalid), "the column mixes binary values with others", field.name)
    if len(types) == 1:
        text = to_text(pa.array(values, _ARROW_TYPES[types.pop()]))
    elif is_decimal and types == {int, float} and (floats := _try_convert_to_floats(values)):
        text = to_text(floats)  # such a column stores 2.00 as an integer, and 2.50 as a float
    else:
        text = pa.array([None if value is None else str(value) for value in values], pa.string())
    return text.cast(pa.binary()) if is_binary else text


def _try_convert_to_floats(numbers: Sequence[Any]) -> pa.Array | None:
    """Return None unless Arrow writes each integer among them with all its digits."""
    try:
        floats = pa.array(numbers, pa.float64())
    except pa.ArrowInvalid:  # an integer that no float holds
        return None
    return floats if pc.max(pc.abs(floats)).as_py() < _MIN_WITH_EXPONENT else None


def get_effective_column(field: PhysicalColumn, origin: SourceType | None) -> PhysicalColumn:
    """A column stores values unchanged if it has no type, or the same type as their SQLite source column."""
    if origin is None or (field.native != origin.declared and field.native != UNTYPED):
        return field
    is_number = origin.kind in NUMBER_TYPES and get_affinity(origin.declared or "") != "TEXT"
    kind, native = PhysicalType.TEXT, "TEXT"
    if is_number or origin.kind is PhysicalType.BINARY:
        kind, native = origin.kind, field.native
    return PhysicalColumn(field.name, kind, nullable=field.nullable, loose=origin.loose, native=native)


def encode_inserts(
    db: Session, table: str, fields: Sequence[PhysicalColumn], columns: list[pa.Array]
) -> Callable[[], None]:
    names = [field.name for field in fields]
    # OR ABORT overrides a table's own ON CONFLICT clause, which could drop rows.
    placeholders = ", ".join("?" * len(names))
    insert = f"INSERT OR ABORT INTO {db.quote_table(table)} ({db.quote_all(names)}) VALUES ({placeholders})"
    values = list(map(_to_stored_values, fields, columns, strict=True))

    def send() -> None:
        numbers = iter(range(len(columns[0])))
        try:
            rows = zip(*values, strict=True)
            db.driver.executemany(insert, (row for row, _ in zip(rows, numbers, strict=True)))
        except (sqlite3.IntegrityError, sqlite3.DataError) as error:
            raise ValueConversionError(str(error), next(numbers, len(columns[0])) - 1) from None

    return send


def _to_stored_values(field: PhysicalColumn, text: pa.Array) -> list[Any]:
    """Return Python values that the column stores without conversion."""
    if field.loose:
        return [None if value is None else _UNTAG[value[0]](value[1:]) for value in text.to_pylist()]
    column_affinity = get_affinity(field.native) if field.native else "TEXT"
    if field.kind is PhysicalType.FLOAT:
        text = text.cast(pa.float64())
        raise_if_any(pc.is_nan(text), "SQLite would store NaN as NULL", field.name)
    elif field.kind in (PhysicalType.INTEGER, PhysicalType.BOOLEAN) and column_affinity != "TEXT":
        text = cast_values(text, pa.int64(), "the number is beyond SQLite's 64 bits", field.name)
    elif field.kind is PhysicalType.DECIMAL and column_affinity != "TEXT":
        return [_parse_exact_number(value, row, field) for row, value in enumerate(text.to_pylist())]
    elif field.kind is PhysicalType.DECIMAL and field.scale:
        needs_padding = pc.not_equal(pc.utf8_slice_codeunits(text, -field.scale - 1, -field.scale), ".")
        text = map_where(text, needs_padding, partial(pad_decimal, scale=field.scale))
    elif field.kind in (PhysicalType.TIME, PhysicalType.TIMESTAMP, PhysicalType.TIMESTAMPTZ):
        # SQLite's own functions write no `.000000`, unlike Arrow.
        text = pc.if_else(pc.ends_with(text, ".000000"), pc.utf8_slice_codeunits(text, 0, -7), text)
    elif field.kind in (PhysicalType.TEXT, PhysicalType.OTHER) and column_affinity not in ("TEXT", "BLOB"):
        return [_parse_if_numeric(value, row, field) for row, value in enumerate(text.to_pylist())]
    return list(text.to_pylist())


def _parse_exact_number(text: str | None, row: int, field: PhysicalColumn) -> int | float | None:
    if text is None:
        return None
    number = Decimal(text)
    if number.is_finite() and number == int(number) and -(2**63) <= number < 2**63:
        return int(number)
    if Decimal(repr(float(number))) != number:
        reason = "SQLite would round the number: only a TEXT column holds all its digits"
        raise ValueConversionError(reason, row, field.name)
    return float(number)


def _parse_if_numeric(text: str | None, row: int, field: PhysicalColumn) -> Any:
    """For a column with numeric affinity, which converts text to a number wherever it can."""
    if text is None or not re.fullmatch(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*", text, re.ASCII):
        return text
    if str(number := _parse_exact_number(text, row, field)) != text:
        reason = "SQLite would store the text as a number, and write it differently"
        raise ValueConversionError(reason, row, field.name)
    return number


class SqliteMerge(Merge):
    @override
    def build_create_stage(self, fields: Sequence[PhysicalColumn]) -> str:
        unconstrained = (replace(field, nullable=True, serial=False, default=None) for field in fields)
        columns = ", ".join(self.db.ddl.build_column(field, self.table) for field in unconstrained)
        return f"CREATE TEMPORARY TABLE {self.staging_table} ({columns})"

    @override
    def build_post_staging(self) -> list[str]:
        key = self.db.quote_all(self.key)
        return [f"CREATE INDEX {self.staging_table}_key ON {self.staging_table} ({key})"]

    @override
    def build_differs(self, field: PhysicalColumn) -> str:
        column = self.db.quote(field.name)
        return f"t.{column} IS NOT s.{column} COLLATE BINARY OR typeof(t.{column}) <> typeof(s.{column})"

    @override
    def build_update(self, names: Sequence[str], predicate: str) -> str:
        # Without the IN, SQLite may scan the whole table for a few staged rows.
        key = self.build_column_list(self.key, "t")
        update = super().build_update(names, predicate).replace("UPDATE", "UPDATE OR ABORT", 1)
        return f"{update} AND ({key}) IN (SELECT {self.db.quote_all(self.key)} FROM {self.staging_table})"

    @override
    def build_insert(self, names: Sequence[str]) -> str:
        return super().build_insert(names).replace("INSERT", "INSERT OR ABORT", 1)
