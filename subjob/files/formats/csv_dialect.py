"""Delimiters, quotes and escapes. `split_rows` is the entry point for splitting delimited text."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from subjob.files import limits

csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_ROW_BYTES))

# Placeholders during parsing. Decoded text never holds these characters.
_NULL_MARK, _DELIMITER_MARK = "\ud800", "\ud801"


@dataclass(frozen=True)
class CsvDialect:
    delimiter: str
    quote: str | None
    escape: str | None

    @property
    def _regex_literals(self) -> list[str]:
        return [re.escape(character or "") for character in (self.delimiter, self.quote, self.escape)]

    @property
    def field_regex(self) -> str:
        """Matches a field that every parser reads the same way: well quoted, on one line, with no escape."""
        delimiter, quote, escape = self._regex_literals
        if not quote:
            return rf"[^\r\n{delimiter}{escape}]*"
        quoted = rf"{quote}(?:[^{quote}\r\n{escape}]|{quote}{quote})*{quote}"
        unquoted = rf" *(?:[^ {quote}\r\n{delimiter}{escape}][^\r\n{delimiter}{escape}]*)?"
        return f"(?:{quoted}|{unquoted})"

    @property
    def row_regex(self) -> str:
        return rf"{self.field_regex}(?:{re.escape(self.delimiter)}{self.field_regex})*"

    def has_quote_or_escape(self, data: bytes) -> bool:
        return any(character.encode() in data for character in (self.quote, self.escape) if character)

    def has_space_before_quote(self, line: bytes) -> bool:
        """True for `1, "Roy, Léa"`, where the space is not part of the value."""
        return bool(self.quote and self._space_before_quote_regex.match(line))

    @cached_property
    def _space_before_quote_regex(self) -> re.Pattern[bytes]:
        delimiter, quote, _ = self._regex_literals
        return re.compile(rf"(?:{self.field_regex}{delimiter}){{0,{limits.MAX_COLUMNS}}}+ +{quote}".encode())

    def prepare_line(self, line: str, inside_quotes: bool) -> str:
        if len(line) > limits.MAX_COLUMNS:
            line = self._truncate_to_column_limit(line, inside_quotes)
        if self.escape and self.escape in line:
            line = re.sub(rf"(?s){re.escape(self.escape)}(.)", self._prepare_escape, line)
        if self.escape and not line.endswith(("\r", "\n")):
            line += "\n"  # after an escaped line break, only a real one ends the row
        return line

    def _truncate_to_column_limit(self, line: str, inside_quotes: bool) -> str:
        """One field too many is enough to refuse a row, and millions of them would fill the memory."""
        opening = (self.quote or "") if inside_quotes else ""
        match = self._max_fields_regex.match(opening + line)
        return line[: match.end() - len(opening)] if match else line

    @cached_property
    def _max_fields_regex(self) -> re.Pattern[str]:
        delimiter, quote, escape = self._regex_literals
        escaped = f"|{escape}." if escape else ""
        quoted = f"(?: *+{quote}(?:[^{quote}{escape}]++|{quote}{quote}{escaped})*+)?+" if quote else ""
        field = f"{quoted}(?:[^{delimiter}{escape}]++{escaped})*+"
        return re.compile(f"(?s)(?:{field}{delimiter}){{{limits.MAX_COLUMNS}}}")

    def _prepare_escape(self, match: re.Match[str]) -> str:
        """Python drops every escape character. Keep those before ordinary characters: `C:\\temp`."""
        if match[1] in (self.delimiter, self.quote, self.escape, "\r", "\n"):
            return match[0]
        return _NULL_MARK if match[0] == "\\N" else f"{self.escape}{match[0]}"


class SplitRow(NamedTuple):
    line: int  # the number of its first line, from 1
    line_count: int
    fields: list[str] | None  # None if the parser is strict, and the quoting is invalid
    is_truncated: bool  # the text ends inside a quoted field


def split_rows(
    lines: Iterable[str], dialect: CsvDialect, *, strict: bool, skip_spaces: bool = False
) -> Iterator[SplitRow]:
    """Split `lines`, which keep their endings. No header, type or row width is inferred."""
    if len(delimiter := dialect.delimiter) > 1:  # the csv module takes only one character
        lines = (line.replace(delimiter, _DELIMITER_MARK) for line in lines)
        dialect = replace(dialect, delimiter=_DELIMITER_MARK)
    start = line_count = 0
    is_exhausted = False

    def prepare_lines() -> Iterator[str]:
        nonlocal line_count, is_exhausted
        for line in lines:
            line_count += 1
            yield dialect.prepare_line(line, inside_quotes=line_count > start + 1)
        is_exhausted = True

    reader = csv.reader(
        prepare_lines(),
        delimiter=dialect.delimiter,
        quotechar=dialect.quote,
        quoting=csv.QUOTE_MINIMAL if dialect.quote else csv.QUOTE_NONE,
        escapechar=dialect.escape,
        strict=strict,
        skipinitialspace=skip_spaces,
    )
    while True:
        start = line_count
        try:
            if (fields := next(reader, None)) is None:
                return
        except csv.Error:
            fields = None
        if fields and dialect.escape:  # MySQL and PostgreSQL write a null as \N
            fields = ["" if field == _NULL_MARK else field.replace(_NULL_MARK, "\\N") for field in fields]
        if fields and len(delimiter) > 1:
            fields = [field.replace(_DELIMITER_MARK, delimiter) for field in fields]
        yield SplitRow(start + 1, line_count - start, fields, is_exhausted)
