"""Reads and writes rows with COPY: as CSV for Arrow to parse, and as text, which the server parses faster."""

import re
from collections.abc import Callable, Generator, Iterator, Sequence
from selectors import EVENT_READ, DefaultSelector
from typing import Any

import psycopg
import pyarrow as pa
import pyarrow.compute as pc

from subjob.databases.access import TableAccess
from subjob.databases.csv_text import from_csv
from subjob.databases.engines.postgresql.errors import redact_message
from subjob.schemas.names import TableName
from subjob.schemas.physical import PhysicalColumn, PhysicalType
from subjob.schemas.text import (
    ValueConversionError,
    build_text_schema,
    concatenate,
    escape_bytes,
    get_offsets_and_bytes,
    raise_if_any,
    to_hex,
)

_BATCH_BYTES = 4 << 20
_ESCAPES = {b"\\": b"\\\\", b"\t": b"\\t", b"\n": b"\\n", b"\r": b"\\r"}


def iter_batches(db: TableAccess, sql: str, fields: Sequence[PhysicalColumn]) -> Generator[pa.RecordBatch]:
    schema = build_text_schema(fields)
    statement = f"COPY ({sql}\n) TO STDOUT (FORMAT csv)".encode()
    with db.driver.cursor().copy(statement), DefaultSelector() as selector:
        selector.register(db.driver.pgconn.socket, EVENT_READ)
        for lines in _iter_chunks(db.driver, selector):
            yield from_csv(lines, schema)


def _iter_chunks(driver: psycopg.Connection[Any], selector: DefaultSelector) -> Iterator[bytearray]:
    """Yield COPY's output in complete lines. psycopg's loop is slower per line than the server."""
    connection = driver.pgconn
    next_line = connection.get_copy_data
    lines = bytearray()
    while True:
        size, line = next_line(1)
        if size > 0:
            lines += line
        elif size < 0:
            break
        elif len(lines) >= _BATCH_BYTES:
            yield lines
            lines = bytearray()
        else:
            selector.select(0.05)  # not for long: TLS may hold bytes that the socket no longer shows
            connection.consume_input()
    results = list(iter(connection.get_result, None))
    if results[0].status != psycopg.pq.ExecStatus.COMMAND_OK:
        raise psycopg.errors.error_from_result(results[0])
    if lines:
        yield lines


def encode_copy(
    db: TableAccess, table: str, fields: Sequence[PhysicalColumn], columns: list[pa.Array]
) -> Callable[[], None]:
    names = [field.name for field in fields]
    *first, last = map(_to_copy_text, fields, columns, strict=True)
    lines = pc.binary_join_element_wise(*first, concatenate(last, "\n"), "\t")
    statement = f"COPY {db.quote_table(table)} ({db.quote_all(names)}) FROM STDIN".encode()

    def send() -> None:
        try:
            with db.driver.cursor().copy(statement) as copy:
                copy.write(get_offsets_and_bytes(lines)[1])
        except (psycopg.DataError, psycopg.IntegrityError) as error:
            raise _locate_error(error, TableName.parse(table).name, names, columns) from None

    return send


def _to_copy_text(field: PhysicalColumn, values: pa.Array) -> pa.Array:
    if field.kind is PhysicalType.BINARY:
        values = concatenate("\\\\x", to_hex(values))
    elif field.kind is PhysicalType.TIMESTAMPTZ:
        values = pc.if_else(pc.ends_with(values, "infinity"), values, concatenate(values, " +00"))
    else:
        values = escape_bytes(values, _ESCAPES)
    return values.fill_null("\\N") if values.null_count else values


def _locate_error(
    error: psycopg.Error, table: str, names: list[str], columns: list[pa.Array]
) -> ValueConversionError:
    for name, values in zip(names, columns, strict=True):
        if values.type == pa.string():
            has_nul = pc.match_substring(values, "\0")
            raise_if_any(has_nul, "PostgreSQL's text can't hold a NUL character", name)
    location = re.search(rf"COPY {re.escape(table)}, \w+ (\d+)(?:, \w+ (.*))?", error.diag.context or "")
    if not location:
        return ValueConversionError(redact_message(error))
    candidates = [name for name in names if (location[2] or "").startswith(f"{name}:")]
    column = max(candidates, key=len, default=None)
    return ValueConversionError(redact_message(error), int(location[1]) - 1, column)
