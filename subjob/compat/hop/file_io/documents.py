"""Rows from JSON, XML, workbooks and Parquet, by Hop's rules."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from lxml import etree
from python_calamine import CalamineError, CalamineWorkbook

from subjob.compat import java
from subjob.compat.hop.file_io.files import file_rows, path, repeater
from subjob.compat.hop.tables import from_database
from subjob.compat.hop.values import Field
from subjob.errors import InputError
from subjob.files.disk import open_decompressed, translate_read_errors
from subjob.rows import Row, Rows

_JSON_STEP = re.compile(
    r"\.?\[(?:(?P<index>-?\d+)|(?P<all>\*)|'(?P<quoted>[^',]*)')\]|(?P<deep>\.)?\.(?P<name>[^.\[\]() ]+)"
)


def _content(source: Path | str) -> bytes:
    if isinstance(source, str):
        return source.encode()
    with open_decompressed(source) as file:
        return file.read()


def read_documents(
    files: Iterable[Path],
    read: Callable[..., Iterable[Row]],
    fields: Sequence[Field],
    more: Mapping[str, str] | None = None,
    limit: int = 0,
    skip_empty: bool = False,
    **options: Any,
) -> Rows:
    """The rows that `json_rows`, `xml_rows` or `sheet_rows` finds in each file."""
    files = [file for file in files if not skip_empty or file.stat().st_size]
    return file_rows(
        files, (), lambda file: enumerate(map(vars, read(file, fields, **options)), 1), more, limit
    )


@lru_cache(maxsize=1024)
def json_steps(path: str) -> list[re.Match[str]]:
    """The parts of a JSON path. It raises ValueError for filters, slices and functions."""
    path = path.strip()
    path = path[1:] if path.startswith("$") else f".{path}"
    steps = list(_JSON_STEP.finditer(path))
    if "".join(step[0] for step in steps) != path:
        raise ValueError(path)
    return steps


def _children(value: Any) -> list[Any]:
    return list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else []


def _descendants(value: Any) -> Iterator[Any]:
    yield value
    for child in _children(value):
        yield from _descendants(child)


def _select(document: Any, path: str, missing_is_null: bool) -> list[Any]:
    found, steps = [document], json_steps(path)
    for step in steps:
        name = step["name"] or step["quoted"]
        if step["deep"]:
            found = [each for value in found for each in _descendants(value)]
        if step["all"] or step["name"] == "*":
            found = [child for value in found for child in _children(value)]
        elif name is None:
            index = int(step["index"])
            found = [
                each[index] for each in found if isinstance(each, list) and -len(each) <= index < len(each)
            ]
        else:
            is_optional = missing_is_null and step is steps[-1] and not step["deep"]
            found = [
                each.get(name) for each in found if isinstance(each, dict) and (is_optional or name in each)
            ]
    return found


def _json_text(value: Any) -> str | None:
    if isinstance(value, dict | list):
        text = json.dumps(value, separators=(",", ":"), ensure_ascii=False, default=float)
        return text.replace("/", "\\/")
    if isinstance(value, Decimal):
        return str(value) if len(str(value)) > 18 else java.double_text(float(value))
    return None if value is None else java.text(value)


def json_rows(
    source: Path | str | None, fields: Sequence[Field], missing_is_null: bool = True, required: bool = False
) -> Iterator[Row]:
    """Each field's path gives a list of values, and these lists are the columns."""
    place = source if isinstance(source, Path) else "A value"
    try:
        document = json.loads(_content(source or "{}"), parse_float=Decimal, strict=False)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{place} is not valid JSON: {error}.") from None
    columns = [_select(document, field.path, missing_is_null) for field in fields]
    if len(sizes := {len(column) for column in columns if column}) > 1:
        raise InputError(f"{place} gives different numbers of values for the JSON paths.")
    for field, column in zip(fields, columns, strict=True):
        if required and all(value is None for value in column):
            raise InputError(f"{place} has nothing at {field.path}.")
    fill = repeater(fields)
    for index in range(max(sizes, default=1)):
        values = [
            (field, column[index] if column else None) for field, column in zip(fields, columns, strict=True)
        ]
        yield Row(fill({field.name: _json_value(field, value) for field, value in values}))


def _json_value(field: Field, value: Any) -> Any:
    if type(value) in (int, Decimal) and field.type in ("integer", "float", "decimal"):
        return field.convert(value)
    return field.read(_json_text(value))


def xml_rows(source: Path | str | None, fields: Sequence[Field], loop: str) -> Iterator[Row]:
    """A row for each node of the XPath `loop`. The paths of the fields start at that node."""
    encoding = None if isinstance(source, Path) else "utf-8"
    parser = etree.XMLParser(resolve_entities="internal", no_network=True, encoding=encoding)
    try:
        document = etree.fromstring(_content(source or ""), parser).getroottree()
    except etree.XMLSyntaxError as error:
        place = source if isinstance(source, Path) else "A value"
        raise InputError(f"{place} is not valid XML at line {error.lineno}.") from None
    paths, fill = (
        [etree.XPath(f"string({field.path})", smart_strings=False) for field in fields],
        repeater(fields),
    )
    for node in document.xpath(loop if loop.startswith(("/", "(")) else f"/{loop}"):
        pairs = zip(fields, paths, strict=True)
        yield Row(fill({field.name: field.read_exactly(find(node)) for field, find in pairs}))


def sheet_rows(
    file: Path,
    fields: Sequence[Field],
    sheets: Mapping[str, tuple[int, int]] | None = None,
    start: tuple[int, int] = (0, 0),
    header: bool = True,
    empty_rows: str = "skip",
    sheet_column: str = "",
    row_column: str = "",
) -> Iterator[Row]:
    """`sheets` has the first row and column of each sheet, from 0. Without it, all are read from `start`."""
    try:
        with open_decompressed(file) as data:
            workbook = CalamineWorkbook.from_filelike(data)
    except CalamineError as error:
        raise InputError(f"{file} can't be read as a workbook: {error}.") from None
    names = {name.lower(): name for name in workbook.sheet_names}
    for wanted, (top, left) in (sheets or dict.fromkeys(workbook.sheet_names, start)).items():
        if not (name := names.get(wanted.lower())):
            continue
        lines, fill = (
            workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False),
            repeater(fields),
        )
        for number, cells in islice(enumerate(lines, 1), top + header, None):
            is_empty = all(cell == "" for cell in cells)
            if not is_empty or empty_rows == "keep":
                cells = [*cells[left:], *[""] * len(fields)]
                values = fill(
                    {field.name: _cell_value(field, cell) for field, cell in zip(fields, cells, strict=False)}
                )
                yield Row(values | {key: x for key, x in ((sheet_column, name), (row_column, number)) if key})
            elif empty_rows == "stop":
                break


def _cell_value(field: Field, cell: Any) -> Any:
    if type(cell) in (int, float):
        cell = float(cell)
    elif isinstance(cell, time):
        cell = datetime.combine(date(1899, 12, 31), cell)
    return None if cell == "" else field.read_exactly(from_database(cell))


def parquet_rows(name: str | None, fields: Sequence[Field]) -> Iterator[Row]:
    """With no name there are no rows."""
    if not name:
        return
    with open_decompressed(path(name)) as data:
        for batch in pq.ParquetFile(data).iter_batches(columns=[field.path for field in fields] or None):
            for values in batch.to_pylist():
                values = {name: from_database(value) for name, value in values.items()}
                yield Row({field.name: field.convert(values[field.path]) for field in fields} or values)


def content_rows(file: Path, fields: Sequence[Field], encoding: str = "utf-8") -> Iterator[Row]:
    """One row, whose fields hold the whole file, or its size if their path says so."""
    with translate_read_errors(file):
        data = file.read_bytes()
    values = {"size": len(data), "bytes": data, "text": data.decode(encoding, errors="replace")}
    kinds = [field.path or ("bytes" if field.type == "bytes" else "text") for field in fields]
    yield Row({x.name: x.read_exactly(values[kind]) for x, kind in zip(fields, kinds, strict=True)})
