"""Delimited and fixed-width files, read by position and written byte for byte as Hop does."""

import codecs
import io
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any, Self

from subjob import rows
from subjob.compat.hop.file_io.files import add_result_files, file_rows
from subjob.compat.hop.values import Field
from subjob.errors import InputError
from subjob.files.disk import open_decompressed
from subjob.rows import Row, Rows, TextOutput

_MOST_RECORD_LINES = 10_000


class _Splitter:
    def __init__(self, delimiter: str, quote: str, escape: str) -> None:
        self.delimiter, self.quote, self.escape = delimiter, quote, escape
        d, q, e = map(re.escape, (delimiter, quote, escape))
        escaped = f"{e}(?:{e}|{q or d}|{d})|" if e else ""
        quoted = f"{q}(?P<quoted>(?:{escaped}{q}{q}|(?!{q}).)*+){q}|(?!{q})" if q else "(?P<quoted>(?!))|"
        self._field = re.compile(f"(?:{quoted}(?P<plain>(?:{escaped}(?!{d}).)*+))(?P<end>{d}|\\Z)", re.DOTALL)
        self._escaped = re.compile(f"{e}({e}|{q or d}|{d})" if e else f"{q}({q})")

    def split(self, line: str) -> list[str] | None:
        """None if a quote is not closed where its field ends."""
        if not ((self.quote and self.quote in line) or (self.escape and self.escape in line)):
            return line.split(self.delimiter)
        parts, position = [], 0
        while found := self._field.match(line, position):
            text = found["plain"] if found["quoted"] is None else found["quoted"]
            parts.append(self._escaped.sub(r"\1", text) if self.escape or found["quoted"] else text)
            if not found["end"]:
                return parts
            position = found.end()
        return None


def _lines(file: Path, encoding: str) -> Iterator[tuple[int, str]]:
    encoding = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    with open_decompressed(file) as data:
        try:
            yield from enumerate(io.TextIOWrapper(data, encoding, newline=""), 1)
        except UnicodeDecodeError:
            raise InputError(f"{file} is not {encoding} text.", "Name its encoding in the job.") from None


def _records(
    file: Path, lines: Iterator[tuple[int, str]], splitter: _Splitter
) -> Iterator[tuple[int, list[str]]]:
    for number, line in lines:
        more = islice(lines, _MOST_RECORD_LINES)
        while (parts := splitter.split(line.rstrip("\r\n"))) is None:
            for _, following in more:
                line += following
                if splitter.quote in following:
                    break
            else:
                raise InputError(f"{file}, line {number}, has a quote that is not closed at its field's end.")
        yield number, parts


def _without_last(items: Iterable[Any], count: int) -> Iterator[Any]:
    waiting: deque[Any] = deque()
    for item in items:
        waiting.append(item)
        if len(waiting) > count:
            yield waiting.popleft()


def read_text(
    files: Path | Iterable[Path],
    fields: Sequence[Field],
    delimiter: str | None,
    *,
    quote: str = '"',
    escape: str = "",
    header_lines: int = 1,
    footer_lines: int = 0,
    encoding: str = "utf-8",
    keep_empty_lines: bool = False,
    keep_spaces: bool = False,
    more: Mapping[str, str] | None = None,
    limit: int = 0,
) -> Rows:
    """With no delimiter, the fields have fixed positions. Without `keep_spaces`, mere spaces are empty."""
    readers = [(field.name, field.read_exactly if keep_spaces else field.read) for field in fields]

    def read_file(file: Path) -> Iterator[tuple[int, dict[str, Any]]]:
        lines = _lines(file, encoding)
        if delimiter:
            records = _records(file, lines, _Splitter(delimiter, quote, escape))
        else:
            records = ((number, [line.rstrip("\r\n")]) for number, line in lines)
        filled = (record for record in records if keep_empty_lines or record[1] != [""])
        for number, parts in _without_last(islice(filled, header_lines, None), footer_lines):
            if not delimiter:
                parts = [parts[0][field.start : field.start + field.length] for field in fields]
            try:
                texts = zip(readers, chain(parts, repeat(None)), strict=False)
                yield number, {name: read(text or None) for (name, read), text in texts}
            except InputError as error:
                raise InputError(f"{file}, line {number}. {error.cause}", error.remedy) from None

    return file_rows(files, fields, read_file, more, limit)


@dataclass
class TextFile:
    """An output. With no `file`, each `write` names one. With no `fields`, the rows name the columns."""

    file: Path | None
    fields: Sequence[Field] = ()
    delimiter: str = ";"
    quote: str = '"'
    quoting: str = "needed"  # or "always", for every text; or "never"
    header: bool = True
    footer: bool = False  # the header again
    newline: str = "\n"
    last_line: str = ""
    encoding: str = "utf-8"
    append: bool = False
    create_empty: bool = True
    is_result: bool = False  # whether it is one of the pipeline's result files

    def __enter__(self) -> Self:
        self._outputs: dict[Path, TextOutput] = {}
        self._closing = ExitStack()
        return self

    def __exit__(self, *error: Any) -> None:
        if error[0] is None and self.file and not self._outputs and (self.create_empty or self.last_line):
            self._open(self.file)
        for output in self._outputs.values():
            output.write((self._header() if self.footer else "") + self.last_line, rows=0)
        self._closing.__exit__(*error)

    def write(self, row: Row, file: Path | None = None) -> None:
        self.fields = self.fields or [Field(name, "unknown") for name in row]
        file = file or self.file
        assert file
        texts = [
            self._quoted(
                field.write(row[field.name]), isinstance(row[field.name], str) or field.type == "text"
            )
            for field in self.fields
        ]
        (self._outputs.get(file) or self._open(file)).write(self.delimiter.join(texts) + self.newline)

    def _open(self, file: Path) -> TextOutput:
        output = self._closing.enter_context(rows.to_text(file, encoding=self.encoding, append=self.append))
        if self.header and self.fields and not (self.append and file.exists() and file.stat().st_size):
            output.write(self._header(), rows=0)
        add_result_files([file] * self.is_result)
        return self._outputs.setdefault(file, output)

    def _header(self) -> str:
        names = (self._quoted(field.name, field.type in ("text", "unknown")) for field in self.fields)
        return self.delimiter.join(names) + self.newline

    def _quoted(self, text: str, is_text: bool) -> str:
        if not (text and is_text and self.quote) or self.quoting == "never":
            return text
        if self.quoting == "always" or self.quote in text or (self.delimiter and self.delimiter in text):
            return self.quote + text.replace(self.quote, self.quote * 2) + self.quote
        return text
