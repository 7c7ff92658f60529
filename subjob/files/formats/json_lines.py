"""JSON Lines: one object on each line."""

from collections.abc import Iterable, Iterator
from json import JSONDecodeError
from pathlib import Path

import pyarrow as pa

from subjob.files.batches import FileTable, MalformedRow
from subjob.files.disk import write_chunks
from subjob.files.formats.flat_json import parse_flat_lines
from subjob.files.formats.json_output import encode_json_lines
from subjob.files.formats.records import JSON_DECODER, ParsedRecords, Record, build_json_record
from subjob.files.headers import ReadRequest
from subjob.files.limits import build_nesting_error
from subjob.files.lines import iter_line_blocks
from subjob.files.options import FileOptions
from subjob.schemas import Schema


def open_table(path: Path, request: ReadRequest) -> FileTable:
    parsed, line = ParsedRecords(path), 1
    for block in iter_line_blocks(path, request.options):
        if flat := parse_flat_lines(block):
            parsed.add_cells(flat.names, flat.to_cells(line))
            line += flat.record_count
        else:
            lines = block.splitlines(keepends=True)
            parsed.add(_parse_lines(path, lines, line))
            line += len(lines)
    return parsed.build_table(request, has_typed_strings=True)


def _parse_lines(path: Path, lines: list[bytes], first_line: int) -> Iterator[Record]:
    for number, line in enumerate(map(bytes.decode, lines), first_line):
        if not line.isspace():
            try:
                yield build_json_record(number, JSON_DECODER.decode(line), path)
            except JSONDecodeError as error:
                yield MalformedRow(number, [line.rstrip("\r\n")], f"is not JSON at character {error.pos + 1}")
            except RecursionError:
                raise build_nesting_error(path, number) from None


def write(path: Path, batches: Iterable[pa.RecordBatch], schema: Schema, options: FileOptions) -> None:
    write_chunks(path, encode_json_lines(batches), options)
