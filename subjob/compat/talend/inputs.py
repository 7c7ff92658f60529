"""Reading files as Talend does: columns by position, and nothing is guessed."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO
from xml.etree.ElementTree import Element

from defusedxml.ElementTree import iterparse

from subjob.compat import java
from subjob.compat.talend.files import local_path
from subjob.compat.talend.records import Fields, Record, Records, counted
from subjob.compat.talend.schemas import Column, Schema
from subjob.errors import Code, InputError
from subjob.rows.row import create_row
from subjob.rows.step import get_current_step

ENCODING = "ISO-8859-15"
Numbered = Iterable[tuple[int, Sequence[Any]]]


def _records(
    name: str,
    schema: Schema,
    read: Callable[[Path], Numbered],
    missing: Any,
    *,
    limit: int = -1,
    die_on_error: bool = False,
    **options: Any,
) -> Records:
    path, fields = local_path(name), Fields(**options)

    def records() -> Iterator[Record]:
        host = get_current_step().host
        if not path.is_file():
            if die_on_error:
                raise InputError(f"There is no file {path}.")
            host.warn(f"There is no file {path}, so it gave no rows.", Code.FALLBACK)
            return
        host.note_read(path)
        for number, texts in islice(read(path), limit if limit >= 0 else None):
            yield fields.parse(texts, schema.columns, create_row({}, str(path), number), missing)

    return Records(lambda: counted(records()), str(path), die_on_error)


def _trimmed(records: Numbered, header: int, footer: int, skip_empty: bool) -> Numbered:
    waiting: deque[tuple[int, Sequence[Any]]] = deque()
    for record in islice(records, max(header, 0), None):
        if not skip_empty or list(record[1]) not in ([], [""]):
            waiting.append(record)
            if len(waiting) > footer:
                yield waiting.popleft()


def _lines(file: TextIO, separator: str) -> Iterator[str]:
    pattern, rest = re.compile(r"\r?\n" if separator == "\n" else re.escape(separator)), ""
    while chunk := file.read(max(1 << 16, len(rest))):
        *whole, rest = pattern.split(rest + chunk)
        yield from whole
    yield from [rest] if rest else []


def _csv_records(file: TextIO, separator: str, quote: str, escape: str) -> Numbered:
    """An escape counts only in quotes, before a quote or itself. Text after a closing quote is lost."""
    mark, before, between = map(re.escape, (quote, escape, separator))
    escaped = re.compile(f"{before}([{mark}{before}])")
    inside = f"(?:{before}[{mark}{before}]|[^{mark}])*+"
    field = re.compile(rf"(?:{mark}({inside}){mark}|(?!{mark}))([^{between}\r\n]*)({between}?)")
    continues = re.compile(inside)
    lines = enumerate(file, 1)
    for number, text in lines:
        fields, position, has_more = [], 0, True
        while has_more:
            while not (found := field.match(text, position)):  # its quote closes on a later line
                more = []
                for _, line in lines:
                    more.append(line)
                    if not continues.fullmatch(line):
                        break
                else:
                    raise InputError(f"{file.name}, line {number}: a quote is not closed.", "Fix that line.")
                text += "".join(more)
            fields.append(found[2] if found[1] is None else escaped.sub(r"\1", found[1]))
            position, has_more = found.end(), bool(found[3])
        yield number, fields


def read_delimited(
    path: str,
    schema: Schema,
    *,
    separator: str | None = ";",
    row_separator: str = "\n",
    quote: str | None = None,
    escape: str | None = None,
    header: int = 0,
    footer: int = 0,
    skip_empty: bool = True,
    encoding: str = ENCODING,
    **options: Any,
) -> Records:
    """With no separator, each line is one field. The other options are limit, die_on_error and `Fields`."""

    def read(path: Path) -> Numbered:
        with path.open(encoding=encoding, errors="replace", newline="") as file:
            if quote and separator:
                records = _csv_records(file, separator[:1], quote, escape or quote)
            else:
                lines = _lines(file, row_separator)
                records = enumerate((line.split(separator) if separator else [line] for line in lines), 1)
            yield from _trimmed(records, header, footer, skip_empty)

    return _records(path, schema, read, None if quote else "", **options)


def read_text(text: str, schema: Schema, *, separator: str = ";", row_separator: str = "\n") -> Records:
    """Delimited rows that are written in the job itself. Unlike in a file, an empty text is null."""

    def records() -> Iterator[Record]:
        for number, line in enumerate(filter(None, text.split(row_separator)), 1):
            fields = [each or None for each in line.split(separator)]
            yield Fields().parse(fields, schema.columns, create_row({}, "the job's own rows", number), None)

    return Records(records, "the job's own rows", die_on_error=True)


def count_lines(
    path: str, *, row_separator: str = "\n", skip_empty: bool = False, encoding: str = ENCODING
) -> int:
    with local_path(path).open(encoding=encoding, errors="replace", newline="") as file:
        return sum(1 for line in _lines(file, row_separator) if line or not skip_empty)


def read_excel(
    path: str,
    schema: Schema,
    *,
    sheets: Sequence[str | int] | None = None,
    header: int = 0,
    footer: int = 0,
    each_sheet: bool = False,
    first_column: int = 1,
    last_column: int | None = None,
    **options: Any,
) -> Records:
    """The sheets one after the other. With `each_sheet`, each has the header and the footer."""

    def read(path: Path) -> Numbered:
        book = _workbook(path)
        names = [list(book)[each] if isinstance(each, int) else each for each in sheets or book]
        if unknown := [name for name in names if name not in book]:
            raise InputError(f"{path} has no sheet {unknown[0]}.")
        parts = [list(enumerate(book[name], 1)) for name in names]
        for part in parts if each_sheet else [list(chain.from_iterable(parts))]:
            for number, cells in _trimmed(part, header, footer, False):
                yield number, list(map(_cell, cells[first_column - 1 : last_column], schema, strict=False))

    return _records(path, schema, read, "", **options)


def _workbook(path: Path) -> dict[str, list[Sequence[Any]]]:
    import openpyxl
    import xlrd

    if xlrd.inspect_format(str(path)) != "xls":
        with path.open("rb") as file:
            return {sheet.title: list(sheet.values) for sheet in openpyxl.load_workbook(file, data_only=True)}
    book = xlrd.open_workbook(path)

    def value(cell: Any) -> Any:
        if cell.ctype == xlrd.XL_CELL_DATE:
            return xlrd.xldate_as_datetime(cell.value, book.datemode)
        return bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value

    return {sheet.name: [list(map(value, row)) for row in sheet.get_rows()] for sheet in book}


def _cell(value: Any, column: Column) -> Any:
    if isinstance(value, datetime) and column.type == "Date":
        return value
    if isinstance(value, float):
        return f"{Decimal(repr(value)).normalize():f}"
    return "" if value is None else java.text(value)


XPATH = re.compile(r"(?:(?:\.\.?|\*|[\w-][\w.-]*(?:\[\d+\])?)(?:/|$))*(?:@[\w.-]+|text\(\))?")


def read_xml(path: str, schema: Schema, loop: str, queries: Sequence[str], **options: Any) -> Records:
    """A row for each element at the path `loop`. A query is a plain relative path, such as `../@id`."""

    def read(path: Path) -> Numbered:
        document = Element("document")
        with path.open("rb") as file:
            parsing: Any = iterparse(file, ["start-ns"])
            defaults = {f"{{{uri}" for _, (prefix, uri) in parsing if not prefix}
        document.append(parsing.root)
        for element in document.iter():  # in Talend, a path with no prefix finds a default namespace
            namespace, _, name = element.tag.rpartition("}")
            element.tag = name if namespace in defaults else element.tag
        parents = {child: parent for parent in document.iter() for child in parent}
        for number, element in enumerate(document.iterfind(f".{loop}"), 1):
            yield number, [_xml_text(element, query, parents) for query in queries]

    return _records(path, schema, read, None, **options)


def _xml_text(element: Element, query: str, parents: dict[Element, Element]) -> str | None:
    found = [element]
    for part in query.split("/"):
        if part.startswith("@"):
            return next((each.attrib[part[1:]] for each in found if part[1:] in each.attrib), None)
        if part == "text()":
            return next((each.text for each in found if each.text), None)
        if part == "..":
            found = [parents[each] for each in found if each in parents]
        else:
            found = [child for each in found for child in each.findall(part)] if part else []
    return "".join(found[0].itertext()) if found else None
