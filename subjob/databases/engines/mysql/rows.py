"""Reads and writes rows on MySQL.

Rows are written as INSERTs of many rows, built a column at a time. LOAD DATA LOCAL is not used: it is off
by default on MySQL, lets the server ask for any file, and turns errors into warnings.
"""

import re
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pymysql

from subjob.databases.engines.mysql.driver import errors
from subjob.databases.session import Session
from subjob.schemas.physical import DATE_TYPES, PhysicalColumn, PhysicalType
from subjob.schemas.text import (
    ValueConversionError,
    build_text_batch,
    build_text_schema,
    escape_bytes,
    get_offsets_and_bytes,
    has_any_character,
    raise_if_any,
)

_STATEMENT_BYTES = 256 << 10
_ESCAPES = {b"\\": b"\\\\", b"'": b"\\'"}
_UNSAFE_FOR_BINARY_LOG = 1592


def iter_batches(
    results: Generator[list[pa.Array]], fields: Sequence[PhysicalColumn], zero_dates: Counter[str]
) -> Generator[pa.RecordBatch]:
    schema = build_text_schema(fields)
    date_indexes = [index for index, field in enumerate(fields) if field.kind in DATE_TYPES]
    with closing(results):
        for columns in results:
            for index in date_indexes:
                if (is_zero := pc.starts_with(columns[index], "0000-00-00")).true_count:
                    is_zero = pc.and_not(is_zero, pc.match_substring_regex(columns[index], "[1-9]"))
                    zero_dates[fields[index].name] += is_zero.true_count
                    columns[index] = pc.if_else(is_zero, None, columns[index])
            yield build_text_batch(columns, schema)


def encode_inserts(
    db: Session, table: str, fields: Sequence[PhysicalColumn], columns: list[pa.Array], packet_limit: int
) -> Callable[[], None]:
    names = [field.name for field in fields]
    head = f"INSERT INTO {db.quote_table(table)} ({db.quote_all(names)}) VALUES ".encode()
    literals = list(map(to_literals, fields, columns, strict=True))
    rows = _concatenate(b"(", pc.binary_join_element_wise(*literals, b","), b"),")
    if (row := pc.index(pc.greater(pc.binary_length(rows), packet_limit - len(head) - 2), True).as_py()) >= 0:
        longest_index = max(range(len(names)), key=lambda n: len(literals[n][row].as_py()))
        reason = f"the row is larger than the server's max_allowed_packet of {packet_limit:,} bytes"
        raise ValueConversionError(reason, row, names[longest_index])
    offsets, data = get_offsets_and_bytes(rows)

    def insert(cursor: Any, first: int, end: int) -> None:
        try:
            cursor.execute(head + data[offsets[first] : offsets[end] - 1])
        except pymysql.MySQLError as error:
            if errors.get_error_code(error) not in errors.INVALID_DATA:
                raise
            if end - first > 1:  # some messages name no row, so halve until one is left
                insert(cursor, first, (first + end) // 2)
                insert(cursor, (first + end) // 2, end)
            raise _locate_error(error.args[1], first, names) from None
        if cursor.warning_count:
            for _, code, message in db.driver.show_warnings():
                if code != _UNSAFE_FOR_BINARY_LOG:
                    raise _locate_error(message, first, names)

    def send() -> None:
        first = 0
        with db.driver.cursor() as cursor:
            while first < len(rows):
                end = max(first + 1, int(offsets.searchsorted(offsets[first] + _STATEMENT_BYTES)) - 1)
                insert(cursor, first, end)
                first = end

    return send


def _concatenate(*parts: pa.Array | bytes) -> pa.Array:
    return pc.binary_join_element_wise(*parts, b"")


def to_literals(field: PhysicalColumn, values: pa.Array) -> pa.Array:
    is_number = field.kind in (PhysicalType.FLOAT, PhysicalType.DECIMAL)
    if is_number and (has_any_character(values, "n") or has_any_character(values, "N")):
        is_invalid = pc.match_substring(values, "n", ignore_case=True)
        raise_if_any(is_invalid, "MySQL has no NaN and no infinity", field.name)
    values = escape_bytes(values.cast(pa.binary()), _ESCAPES)
    if field.native.startswith("year"):  # as text, 0 would be the year 2000
        values = pc.if_else(pc.equal(values, b"0"), b"0000", values)
    prefix = {PhysicalType.BINARY: b"_binary'", PhysicalType.BITS: b"b'"}.get(field.kind, b"'")
    return _concatenate(prefix, values, b"'").fill_null(b"NULL")


def _locate_error(message: str, first: int, names: list[str]) -> ValueConversionError:
    """Parse the row and column in the server's message. The statement started at the row `first`."""
    reason, _, location = errors.redact_message(message).partition(" for column ")
    row = re.search(r" at row (\d+)$", location)
    columns = [
        name for name in names if re.search(rf"['`.]{re.escape(name)}['`]( at row \d+)?\.?$", location)
    ]
    column = max(columns, key=len, default=None)
    return ValueConversionError(reason, first + (int(row[1]) - 1 if row else 0), column)
