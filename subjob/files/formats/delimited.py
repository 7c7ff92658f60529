"""Delimited text: finding a file's delimiter and header, and writing one."""

import codecs
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from subjob.errors import InputError
from subjob.files.batches import FileTable, TextRow
from subjob.files.disk import strip_compression_suffix, write_chunks
from subjob.files.formats.csv_dialect import CsvDialect, split_rows
from subjob.files.formats.delimited_rows import DelimitedLayout, build_unclosed_quote_error, scan_rows
from subjob.files.headers import SAMPLE_ROWS, ReadRequest
from subjob.files.inference import row_width
from subjob.files.inference.header_row import count_filled
from subjob.files.limits import MEBIBYTE, check_column_count
from subjob.files.lines import iter_line_blocks
from subjob.files.options import FileOptions
from subjob.files.values.formatting import format_batch
from subjob.schemas import Schema, Type
from subjob.schemas.text import concatenate_to_bytes, has_any_character

DELIMITERS = "\t;|,"  # if two fit equally well, the first is less likely to be part of a value

_DELIMITERS_BY_SUFFIX = {".tsv": "\t", ".tab": "\t", ".psv": "|"}
_EXCEL_HINT = re.compile(r'"?sep=([\t -!#-/:-@|~^])"?\s*')
_FORMULA_START = r"^(\s*[=+\-@＝＋－＠]|[\t\r])"
# Text that would really compute, call a function or start a program, unlike a phone number or an @name.
_EXECUTABLE_FORMULA = r"(?s)^\s*(?:[=＝].|[+\-@＋－＠].*(?:[A-Za-z]\w*\(|[A-Za-z]\w*\||\|.*!))"


def open_table(path: Path, request: ReadRequest) -> FileTable:
    options = request.options
    head = _read_head_lines(path, options)
    special = (options.quote_character, options.escape_character)
    delimiters = options.delimiter or "".join(mark for mark in DELIMITERS if mark not in special)
    if head and (hint := _EXCEL_HINT.fullmatch(head[0])):
        head[0], delimiters = "", options.delimiter or hint[1]
    dialects = [CsvDialect(delimiter, *special) for delimiter in delimiters]
    samples = {dialect: _sample_rows(head, dialect, options) for dialect in dialects}
    dialect = max(samples, key=lambda dialect: _score_dialect(samples[dialect], request))
    header = request.choose_header(samples[dialect])
    if len(header.fields) == 1:  # in a file of one column, a tab or a semicolon is plain text
        dialect = dialects[-1]
        header = request.choose_header(samples[dialect])
    rows = samples[dialect]
    check_column_count(len(header.fields), path)
    first_line = _find_first_data_line(header, head, dialect, path, options)
    below = [row for row in rows if row.number > header.number]
    if header.number and header.fields and row_width.has_extra_column(header.fields, below):
        is_quoted = all(head[row.number - 1][0] == dialect.quote for row in (header, *below))
        has_row_names = row_width.has_row_names(header.fields, below, dialect.delimiter, is_quoted)
        header = _add_unnamed_column(header, rows, has_row_names, path, request)
        rows = [header if row.number == header.number else row for row in rows]
    request.check_header(header, rows, path)
    width, is_spaced = _detect_width(header, below, head, dialect.delimiter, options)
    layout = DelimitedLayout(dialect, header.fields, width, first_line, is_spaced)
    return FileTable(str(path), header.fields, partial(scan_rows, path, options, layout), header.number)


def _read_head_lines(path: Path, options: FileOptions) -> list[str]:
    """Return enough lines to find the header in, but fewer if they are long."""
    head, size, title_count = [], 0, options.header_row or 0
    lines = (line for block in iter_line_blocks(path, options) for line in block.splitlines(keepends=True))
    for line in map(bytes.decode, islice(lines, title_count + 10 + 5 * SAMPLE_ROWS)):
        head.append(line)
        size += len(line)
        if len(head) >= title_count + (2 if size > 16 * MEBIBYTE else 10) and size > MEBIBYTE:
            break
    return head


def _sample_rows(head: list[str], dialect: CsvDialect, options: FileOptions) -> list[TextRow]:
    """Return the first non-empty rows. Invalid quoting is reported later, when the rows are read."""
    rows = []
    for line, _, fields, _ in split_rows(head, dialect, strict=False, skip_spaces=dialect.delimiter != " "):
        if fields is None:
            break
        if count_filled(fields):
            rows.append(TextRow(line, fields))
    return rows[: (options.header_row or 0) + SAMPLE_ROWS]


def _score_dialect(rows: list[TextRow], request: ReadRequest) -> tuple[int, bool, int, bool]:
    """Rank by the requested columns that it finds, and then by the rows that are as wide as the header."""
    header = request.choose_header(rows)
    width = len(header.fields)
    full_row_count = sum(len(row.fields) in (width, width + 1) for row in rows if row.number >= header.number)
    return request.count_matches(header.fields), width > 1, full_row_count, count_filled(header.fields) > 1


def _find_first_data_line(
    header: TextRow, head: list[str], dialect: CsvDialect, path: Path, options: FileOptions
) -> int:
    """An unclosed quote in a title or in the header raises InputError, because it would hide rows."""
    last = max(header.number, 1 if head[:1] == [""] else 0)  # Excel's hint is not a row either
    for row in split_rows(head, dialect, strict=True, skip_spaces=True):
        if row.line > last:
            return row.line
        if row.fields is None and (row.line_count > 1 or row.is_truncated):
            raise build_unclosed_quote_error(path, row.line, options)
    return len(head) + 1


def _add_unnamed_column(
    header: TextRow, rows: list[TextRow], has_row_names: bool, path: Path, request: ReadRequest
) -> TextRow:
    """Add a blank name to `header`, for a file whose rows all have one more field."""
    options, width = request.options, len(header.fields) + 1
    requested_names = {*(options.rename or ()), *options.headers.values()}
    if f"column_{width}" in requested_names:
        return TextRow(header.number, [*header.fields, ""])
    if "column_1" in requested_names or has_row_names:
        return TextRow(header.number, ["", *header.fields])
    request.check_header(header, rows, path)
    raise InputError(
        f"{path} has {width - 1} field(s) in its header (row {header.number}), but {width} in every row.",
        "If values contain the delimiter, put them in quotes. If the first or the last column has no header, "
        f"give column_1 or column_{width} a name. " + options.format_hint("rename", '{"column_1": "row"}'),
        id="csv.unnamed_column",
        path=path,
        row=header.number,
    )


def _detect_width(
    header: TextRow, below: list[TextRow], head: list[str], delimiter: str, options: FileOptions
) -> tuple[int, bool]:
    """Return the width of most rows, and whether a space follows each delimiter."""
    width, is_spaced = row_width.find_usual_width(header.fields, below), False
    if header.number and header.fields and below:
        line, spaced = head[header.number - 1], f"{delimiter} "
        is_header_spaced = 0 < line.count(delimiter) == line.count(spaced)
        is_spaced = is_header_spaced and spaced in head[below[0].number - 1]
        # `Sales, by city, 2026` above narrower rows may be a title.
        if options.header_row or is_spaced or not is_header_spaced:
            width = row_width.find_short_width(header.fields, below) or width
    return width, is_spaced


def write(path: Path, batches: Iterable[pa.RecordBatch], schema: Schema, options: FileOptions) -> None:
    write_chunks(path, _iter_chunks(path, batches, schema, options), options)


def _iter_chunks(
    path: Path, batches: Iterable[pa.RecordBatch], schema: Schema, options: FileOptions
) -> Iterator[bytes | memoryview]:
    suffix = strip_compression_suffix(path).suffix.lower()
    delimiter = options.delimiter or _DELIMITERS_BY_SUFFIX.get(suffix, ",")
    ending = "\r\n" if options.for_people else "\n"

    def format_text_field(text: pa.Array) -> pa.Array:
        # Other delimiters are quoted too: Excel splits at the one of its region.
        return _quote_fields(_escape_formulas(text) if options.for_people else text, delimiter + DELIMITERS)

    def join_rows(fields: list[pa.Array]) -> memoryview:
        if len(fields) == 1:
            fields = [pc.fill_null(fields[0], '""')]  # an empty line would not count as a row
        rows = pc.binary_join_element_wise(*fields, delimiter, null_handling="replace")
        return concatenate_to_bytes(rows, ending)

    if options.for_people and codecs.lookup(options.encoding or "utf-8").name == "utf-8":
        yield "\ufeff".encode()  # without it, Excel reads UTF-8 as the machine's code page
    if options.header_row != 0 and schema:
        if options.for_people is None:
            _refuse_formulas(pa.array(schema.names), path, options)
        yield join_rows([format_text_field(pa.array([name])) for name in schema.names])
    row_count = 0
    for batch in batches:
        fields = []
        for text, column in zip(format_batch(batch, schema, options), schema, strict=True):
            is_text = column.type is Type.TEXT
            if is_text and options.for_people is None:
                _refuse_formulas(text, path, options, column.name, row_count)
            fields.append(format_text_field(text) if is_text else _quote_fields(text, delimiter))
        row_count += batch.num_rows
        yield join_rows(fields)


def _refuse_formulas(
    text: pa.Array, path: Path, options: FileOptions, column: str | None = None, rows_before: int = 0
) -> None:
    """Check the values of `column`, or else the header. A program needs such text, but Excel would run it."""
    if (is_formula := pc.match_substring_regex(text, _EXECUTABLE_FORMULA)).true_count:
        number = rows_before + pc.index(is_formula, True).as_py() + 1
        location = f"row {number}, column {column}," if column else f"the header of column {number}"
        raise InputError(
            f"{path} was not written: {location} holds text that a spreadsheet would run as a formula.",
            "Choose the mode: true puts an apostrophe before such text, for people; "
            f"false leaves it, for programs. {options.format_hint('for_people', 'true')}",
            id="csv.formula",
            path=path,
            row=number if column else None,
            column=column,
        )


def _escape_formulas(text: pa.Array) -> pa.Array:
    is_formula = pc.match_substring_regex(text, _FORMULA_START)
    if not is_formula.true_count:
        return text
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)


def _quote_fields(text: pa.Array, delimiters: str) -> pa.Array:
    special = delimiters + '"\r\n'
    if not has_any_character(text, special):
        return text
    needs_quotes = pc.match_substring_regex(text, f"[{re.escape(special)}]")
    quoted_text = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(needs_quotes, quoted_text, text)
