"""The rows of a delimited file, each with its true line number.

Arrow's parser is fast, but it accepts bad quoting and doesn't count lines. So it gets only the lines that
hold one complete, well-quoted row. Python's strict parser reads the others.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from subjob.errors import InputError
from subjob.files import limits
from subjob.files.batches import Cells, MalformedRow, TextRow
from subjob.files.formats.csv_dialect import CsvDialect, split_rows
from subjob.files.headers import build_data_row_mask
from subjob.files.inference.header_row import count_filled, is_number_or_date
from subjob.files.lines import iter_line_blocks
from subjob.files.options import FileOptions
from subjob.schemas.text import replace_empty_with_null
from subjob.streams.read_ahead import read_ahead

_MAX_NARROW_WIDTH = 16


@dataclass(frozen=True)
class DelimitedLayout:
    dialect: CsvDialect
    header: list[str]
    width: int  # of most rows: they may all end in a delimiter, or all lack the last fields
    first_line: int
    is_spaced: bool  # a space follows each delimiter, and is not part of the value

    def describe_width_error(self, fields: list[str]) -> str | None:
        count, expected = len(fields), len(self.header)
        if count > expected:
            # A stray delimiter also leaves one empty field too many, so most rows must have it.
            fits = count == self.width and not count_filled(fields[expected:])
        else:
            fits = count == self.width or not count_filled(self.header[count:])
        return None if fits else f"has {count} field{'s' * (count != 1)} where the header has {expected}"


def scan_rows(
    path: Path, options: FileOptions, layout: DelimitedLayout, positions: Sequence[int]
) -> Iterator[Cells]:
    """Decoding, parsing and the caller's work each run in their own thread."""

    def parse_blocks(blocks: Iterator[bytes]) -> Iterator[Cells]:
        line, partial_row = 1, b""
        for block in blocks:
            if line < layout.first_line:
                skipped = block.splitlines(keepends=True)[: layout.first_line - line]
                block, line = block[sum(map(len, skipped)) :], line + len(skipped)
            if partial_row and not layout.dialect.escape and not layout.dialect.has_quote_or_escape(block):
                partial_row += block
            elif block:
                parser = _BlockParser(path, options, layout, line)
                partial_row = parser.parse(partial_row + block)
                line += parser.line_count
                yield parser.build_cells(positions)
            if len(partial_row) > limits.MAX_ROW_BYTES:
                raise limits.build_row_size_error(path, line)
        if partial_row:
            raise build_unclosed_quote_error(path, line, options)

    # Each column of a batch has a fixed cost, so a wide file is read in larger blocks.
    blocks = iter_line_blocks(path, options, scale=min(1 + layout.width // 100, 8))
    with read_ahead(blocks) as decoded, read_ahead(parse_blocks(decoded)) as cells:
        yield from cells


def build_unclosed_quote_error(path: Path, line: int, options: FileOptions) -> InputError:
    return InputError(
        f"{path}, line {line}, opens a quote that is not closed where a field ends.",
        "Close it, or set escape if the file has a character such as \\ before its quotes. "
        f"If quotes are plain text in this file, disable quoting. {options.format_hint('quote', 'none')}",
        id="csv.unclosed_quote",
        path=path,
        line=line,
    )


class _BlockParser:
    def __init__(self, path: Path, options: FileOptions, layout: DelimitedLayout, first_line: int) -> None:
        self.path, self.options, self.layout, self.first_line = path, options, layout, first_line
        self.dialect = layout.dialect
        self.line_count = 0
        self.table: pa.Table = None  # the rows that Arrow parsed
        self.numbers = np.arange(0)  # and their lines
        self.python_rows: list[TextRow] = []
        self.malformed: list[MalformedRow] = []

    def parse(self, block: bytes) -> bytes:
        """Parse the block's rows, and return the start of one that continues in the next block."""
        if self._can_use_arrow(block):
            self.table, other_widths = self._parse_with_arrow(block)
            self.line_count = len(self.table) + len(other_widths)
            numbers, partial_row = np.arange(self.line_count), b""
        else:
            lines = block.splitlines(keepends=True)
            is_complete_row = _match_texts(lines, rf"^{self.dialect.row_regex}[\r\n]*$")
            self._parse_with_python(lines, is_complete_row)
            is_complete_row &= _match_texts(lines, r"^[^\r\n]")
            # CR then LF would read as one ending once the lines between them are gone.
            self.table, other_widths = self._parse_with_arrow(
                b"".join(line.rstrip(b"\r\n") + b"\n" for line in compress(lines, is_complete_row.tolist()))
            )
            numbers, partial_row = np.flatnonzero(is_complete_row), b"".join(lines[self.line_count :])
        numbers += self.first_line
        for index, text in other_widths.items():
            [split_row] = split_rows([text], self.dialect, strict=False, skip_spaces=self.layout.is_spaced)
            if split_row.fields is None:  # a field exceeds the csv module's size limit
                raise limits.build_row_size_error(self.path, int(numbers[index]))
            self._add_row(int(numbers[index]), split_row.fields)
        self.numbers = np.delete(numbers, list(other_widths))
        return partial_row

    def _can_use_arrow(self, block: bytes) -> bool:
        """Whether Arrow can parse the whole block, correctly and in little memory."""
        # Arrow stores a value for every column of an empty line.
        width, row = self.layout.width, self.dialect.row_regex
        if width > _MAX_NARROW_WIDTH and max(block.count(b"\n"), block.count(b"\r")) * width > 2 * len(block):
            return False
        is_plain = not self.dialect.has_quote_or_escape(block)
        return is_plain or bool(_match_texts([block], rf"^(?:{row}[\r\n])*{row}$")[0])

    def _parse_with_arrow(self, data: bytes) -> tuple[pa.Table, dict[int, str]]:
        """Return the rows of the usual width, and the text of the others by their index."""
        other_widths = {}

        def skip_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
            other_widths[row.number - 1] = row.text
            return "skip"

        schema = pa.schema((str(position), pa.string()) for position in range(self.layout.width))
        if not data:
            return schema.empty_table(), {}
        if data.startswith("\ufeff".encode()):
            data = "\ufeff".encode() + data  # Arrow drops one, and this one is part of a value
        table = pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(column_names=schema.names, use_threads=False, block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(
                delimiter=self.dialect.delimiter,
                quote_char=self.dialect.quote or False,
                ignore_empty_lines=False,
                invalid_row_handler=skip_invalid_row,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=schema,
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=self.layout.width > 1,  # alone on its line, "" is a row
                check_utf8=False,
            ),
        )
        return table, other_widths

    def _parse_with_python(self, lines: list[bytes], is_complete_row: np.ndarray) -> None:
        """Parse from each line that is not a complete row, and clear the flags of the lines that it spans."""
        end, self.line_count = 0, len(lines)
        for start in np.flatnonzero(~is_complete_row).tolist():
            if start < end:
                continue
            number = self.first_line + start
            following = (lines[index].decode() for index in range(start, len(lines)))
            spaced = self.layout.is_spaced or self.dialect.has_space_before_quote(lines[start])
            row = next(split_rows(following, self.dialect, strict=True, skip_spaces=spaced))
            end = start + row.line_count
            if row.fields is not None:
                if row.line_count > 1:
                    self._check_joined_lines(number, lines[start:end], row.fields)
                self._add_row(number, row.fields)
            elif row.is_truncated:
                is_complete_row[start:], self.line_count = False, start
                return
            elif row.line_count > 1:
                raise build_unclosed_quote_error(self.path, number, self.options)
            else:
                line = lines[start].decode().rstrip("\r\n")
                fields = line.split(self.dialect.delimiter, limits.MAX_COLUMNS)
                self.malformed.append(MalformedRow(number, fields, "has text after a closing quote"))
            is_complete_row[start:end] = False

    def _check_joined_lines(self, number: int, lines: list[bytes], fields: list[str]) -> None:
        """Raise InputError if two stray quotes seem to have joined several rows."""
        delimiter, width = self.dialect.delimiter.encode(), self.layout.width
        following = [line for line in lines[1:] if line.strip()]
        full_width = [line for line in following if line.count(delimiter) + 1 == width]
        if full_width and self.layout.describe_width_error(fields):
            raise build_unclosed_quote_error(self.path, number, self.options)
        if self.options.quote is not None or width == 1 or lines[0].count(delimiter) + 1 < width:
            return
        if 2 * sum(self._is_separate_row(line, lines[0]) for line in full_width) > len(following):
            raise InputError(
                f"{self.path}, line {number}, opens a quote that closes in line {number + len(lines) - 1}, "
                "but these lines look like separate rows.",
                'If they are one row, set quote to ". If quotes are plain text here, disable quoting. '
                + self.options.format_hint("quote", "none"),
                id="csv.joined_rows",
                path=self.path,
                line=number,
            )

    def _is_separate_row(self, line: bytes, first_line: bytes) -> bool:
        """Whether a line looks like a row of its own, rather than a sentence inside a value."""
        delimiter = self.dialect.delimiter.encode()
        cells = [text.partition(delimiter)[0].decode().strip('"') for text in (line, first_line)]
        is_prose = not self.layout.is_spaced and line.count(delimiter + b" ") == line.count(delimiter)
        return is_number_or_date(cells[0]) == is_number_or_date(cells[1]) and not is_prose

    def _add_row(self, number: int, fields: list[str]) -> None:
        limits.check_column_count(len(fields), self.path, number)
        if not count_filled(fields) or fields == self.layout.header:
            return
        if problem := self.layout.describe_width_error(fields):
            self.malformed.append(MalformedRow(number, fields, problem))
        else:
            self.python_rows.append(TextRow(number, fields))

    def build_cells(self, positions: Sequence[int]) -> Cells:
        header, rows = self.layout.header, pa.array(self.numbers)
        columns = [column.combine_chunks() for column in self.table.columns]
        if self.layout.is_spaced:
            columns = [replace_empty_with_null(pc.utf8_ltrim(column, " ")) for column in columns]
        is_data_row = build_data_row_mask(columns, header)
        columns[0] = replace_empty_with_null(columns[0])
        for extra in columns[len(header) :]:
            for index in pc.indices_nonzero(pc.and_(is_data_row, extra.is_valid())).to_pylist():
                self._add_row(rows[index].as_py(), [column[index].as_py() or "" for column in columns])
            is_data_row = pc.and_(is_data_row, extra.is_null())
        cells = Cells(columns, rows).select_columns(positions)
        cells = cells.filter_rows(is_data_row) if is_data_row.false_count else cells
        columns, rows = cells.columns, cells.rows
        if self.python_rows:
            rows = pa.concat_arrays([rows, pa.array([row.number for row in self.python_rows])])
            order = pc.sort_indices(rows)
            rows = rows.take(order)
            columns = [
                pa.concat_arrays([column, self._build_python_column(position)]).take(order)
                for position, column in zip(positions, columns, strict=True)
            ]
        return Cells(columns, rows, sorted(self.malformed))

    def _build_python_column(self, position: int) -> pa.Array:
        values = (row.fields[position] if position < len(row.fields) else "" for row in self.python_rows)
        return pa.array([value or None for value in values], pa.string())


def _match_texts(texts: list[bytes], pattern: str) -> np.ndarray:
    return np.array(pc.match_substring_regex(pa.array(texts, pa.binary()), pattern))
