"""Writing files and the console as Talend does. A file appears when its `with` block succeeds."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from decimal import Decimal
from io import TextIOWrapper
from tempfile import TemporaryFile
from typing import Any, Literal, TextIO, override

from subjob.compat import java
from subjob.compat.talend.files import local_path
from subjob.compat.talend.inputs import ENCODING
from subjob.compat.talend.routines import escape_xml
from subjob.compat.talend.schemas import Column, Schema
from subjob.errors import InputError
from subjob.files.disk import write_atomically
from subjob.rows import Row
from subjob.rows.step import get_current_step


class Writer(ABC):
    def __init__(self, schema: Schema) -> None:
        self.schema, self.count = schema, 0

    def write(self, row: Row | None = None, /, **values: Any) -> None:
        """Write a row, or keyword values."""
        self.count += 1
        self.add(values if row is None else vars(row) | values)

    @abstractmethod
    def add(self, values: dict[str, Any]) -> None: ...


class _Fields(Writer):
    def __init__(self, schema: Schema, write: Callable[[list[Any]], object]) -> None:
        super().__init__(schema)
        self._write = write

    @override
    def add(self, values: dict[str, Any]) -> None:
        self._write([values[name] for name in self.schema.names])


@contextmanager
def _text_file(name: str, encoding: str, append: bool, is_wanted: Callable[[], object]) -> Iterator[TextIO]:
    path = local_path(name)
    with TemporaryFile() as stored, TextIOWrapper(stored, encoding, "replace", newline="") as draft:
        yield draft
        get_current_step().check_rejects()
        draft.flush()
        stored.seek(0)
        if not is_wanted():
            return None if append else path.unlink(missing_ok=True)
        if append and path.is_file():
            with path.open("ab") as file:
                file.writelines(stored)
        else:
            with write_atomically(path) as partial, partial.open("wb") as file:
                file.writelines(stored)
    get_current_step().host.note_file(path)


@contextmanager
def write_delimited(
    path: str,
    schema: Schema,
    *,
    separator: str = ";",
    row_separator: str = "\n",
    quote: str | None = None,
    escape: str | None = None,
    header: bool = False,
    append: bool = False,
    overwrite: bool = True,
    keep_empty: bool = True,
    encoding: str = ENCODING,
) -> Iterator[Writer]:
    """With `quote`, every field that is not null is quoted. Without it, none is, whatever it holds."""

    def field(text: str) -> str:
        if not quote:
            return text
        text = text.replace(escape, escape * 2) if escape and escape != quote else text
        return quote + text.replace(quote, (escape or quote) + quote) + quote

    def write(values: list[Any]) -> None:
        fields = (
            "" if value is None else field(each.format(value))
            for each, value in zip(schema, values, strict=True)
        )
        file.write(separator.join(fields) + row_separator)

    writer, target = _Fields(schema, write), local_path(path)
    if not overwrite and target.exists():
        raise InputError(
            f"The file {target} exists.", "Move it away, or remove overwrite=False from the job."
        )
    with _text_file(path, encoding, append, lambda: keep_empty or writer.count) as file:
        if header and not (append and target.is_file() and target.stat().st_size):
            file.write(separator.join(map(field, schema.names)) + row_separator)
        yield writer
    get_current_step().counts["output"] += writer.count


@contextmanager
def write_xml(
    path: str,
    schema: Schema,
    *,
    roots: Sequence[str] = ("root",),
    row_tag: str = "row",
    tags: Mapping[str, str] | None = None,
    keep_empty: bool = True,
    encoding: str = ENCODING,
) -> Iterator[Writer]:
    """`tags` gives a column another name, or makes it an attribute with `@name`."""

    def write(values: list[Any]) -> None:
        names = ((tags or {}).get(name, name) for name in schema.names)
        pairs = list(
            zip(names, map(escape_xml, map(Column.format, schema, values, strict=False)), strict=True)
        )
        attributes = "".join(f' {tag[1:]}="{text}"' for tag, text in pairs if tag[0] == "@")
        elements = "".join(f"<{tag}>{text}</{tag}>\n" for tag, text in pairs if tag[0] != "@")
        file.write(f"<{row_tag}{attributes}>\n{elements}</{row_tag}>\n")

    writer = _Fields(schema, write)
    with _text_file(path, encoding, False, lambda: keep_empty or writer.count) as file:
        file.write(f'<?xml version="1.0" encoding="{encoding}"?>\n' + "".join(f"<{tag}>\n" for tag in roots))
        yield writer
        file.write("".join(f"</{tag}>\n" for tag in reversed(roots)))
    get_current_step().counts["output"] += writer.count


@contextmanager
def write_excel(
    path: str, schema: Schema, *, sheet: str = "Sheet1", header: bool = False
) -> Iterator[Writer]:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    def cell(column: Column, value: Any) -> Any:
        made = WriteOnlyCell(page, float(java.text(value)) if isinstance(value, float) else value)
        if isinstance(value, str):
            made.data_type = "s"  # never a formula
        elif column.type == "Date":
            made.number_format = column.pattern
        return made

    book = Workbook(write_only=True)
    page = book.create_sheet(sheet)
    if header:
        page.append(schema.names)
    yield (
        writer := _Fields(schema, lambda values: page.append(list(map(cell, schema, values, strict=False))))
    )
    get_current_step().check_rejects()
    with write_atomically(target := local_path(path)) as partial:
        book.save(partial)
    get_current_step().host.note_file(target)
    get_current_step().counts["output"] += writer.count


def _shown(column: Column, value: Any) -> str:
    text = column.format(value)
    return f"{Decimal(text):f}" if isinstance(value, float) and "E" in text else text


@contextmanager
def log_rows(
    schema: Schema,
    style: Literal["lines", "table", "vertical"] = "lines",
    *,
    title: str = "",
    separator: str = "|",
    header: bool = False,
    names: bool = False,
) -> Iterator[Writer]:
    """Print the rows. A table is printed at the end. Its borders are simpler than Talend's."""
    table: list[list[str]] = []

    def write(values: list[Any]) -> None:
        texts = list(map(_shown, schema, values, strict=False))
        if style == "lines":
            labelled = (f"{name}: {text}" for name, text in zip(schema.names, texts, strict=True))
            print(separator.join(labelled if names else texts))
            return
        texts = ["null" if value is None else text for value, text in zip(values, texts, strict=True)]
        if style == "table":
            table.append(texts)
        else:
            _print_table(
                f"#{writer.count}. {title}", ["key", "value"], list(zip(schema.names, texts, strict=True))
            )

    if header:
        print("\t".join(schema.names))
    yield (writer := _Fields(schema, write))
    if style == "table":
        _print_table(title, schema.names, table)


def _print_table(title: str, names: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(names, *rows, strict=True)]
    lines = [f"|{'|'.join(map(str.ljust, row, widths, strict=False))}|" for row in (names, *rows)]
    rule = f"+{'+'.join('-' * width for width in widths)}+"
    print(os.linesep.join([title, rule, lines[0], rule, *lines[1:], rule]))
