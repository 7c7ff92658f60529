"""Writing .xlsx workbooks in which text stays text and no digit is lost."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from subjob.errors import InputError, UsageError
from subjob.files.disk import is_gzip, write_atomically
from subjob.files.limits import check_column_count
from subjob.files.options import FileOptions
from subjob.schemas import Schema, Type
from subjob.schemas.text import format_as_text
from subjob.streams.spool import Spool

if TYPE_CHECKING:
    from openpyxl.cell import Cell

MAX_SHEET_ROWS = 1_048_576
MAX_CELL_CHARACTERS = 32_767

_DEFAULT_TITLE = "Sheet"
_NUMBER_TYPES = (Type.BIGINT, Type.DECIMAL, Type.FLOAT)
_FIRST_SAFE_DAY = date(1900, 3, 1)  # Excel wrongly has a 29 February 1900, and has no dates before 1900
# Characters that XML can't hold, and text that looks like their escapes (ECMA-376, ST_Xstring).
_NEEDS_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")


def build_safe_cell(sheet: Any, value: Any) -> Cell:
    """Return a cell to style and append to an openpyxl sheet, write-only or not.

    Text never becomes a formula or an error, and a value that Excel would alter is written as text.
    """
    from openpyxl.cell import WriteOnlyCell

    if value is None or _is_exact_in_excel(value):
        return WriteOnlyCell(sheet, value)
    return _build_text_cell(sheet, value)


def _build_text_cell(sheet: Any, value: Any) -> Cell:
    from openpyxl.cell import WriteOnlyCell

    text = _NEEDS_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", format_as_text(value))
    if len(text) > MAX_CELL_CHARACTERS:
        raise InputError(
            f"A value is longer than the {MAX_CELL_CHARACTERS:,} characters that an Excel cell holds.",
            "Write another format, or leave that column out.",
            id="workbook.value_too_long",
        )
    cell = WriteOnlyCell(sheet, text)
    cell.data_type = "s"
    return cell


def _is_exact_in_excel(value: Any) -> bool:
    if isinstance(value, bool):
        return True
    if isinstance(value, int | float | Decimal):
        number = Decimal(str(value))
        return number.is_finite() and abs(number) < 10**15 and Decimal(f"{number:.15g}") == number
    if isinstance(value, datetime | time) and (value.tzinfo or value.microsecond):
        return False
    if isinstance(value, date):
        return value.toordinal() >= _FIRST_SAFE_DAY.toordinal()
    return isinstance(value, time)


class OutputSheet(NamedTuple):
    title: str | None
    schema: Schema
    batches: Iterable[pa.RecordBatch]


def write(path: Path, batches: Iterable[pa.RecordBatch], schema: Schema, options: FileOptions) -> None:
    write_sheets(path, [OutputSheet(options.sheet, schema, batches)], options.warn)


def write_sheets(path: Path, sheets: Sequence[OutputSheet], warn: Callable[[str], None]) -> None:
    from openpyxl import Workbook

    if is_gzip(path) or path.suffix.lower() in (".xls", ".xlsm", ".ods"):
        raise UsageError(
            f"Workbooks are written as .xlsx only, not as {path.name}.",
            "Change the file's suffix.",
            id="file.unsupported_suffix",
            path=path,
        )
    if len({(sheet.title or _DEFAULT_TITLE).lower() for sheet in sheets}) < len(sheets):
        raise UsageError(
            f"Two sheets of {path} have the same name.",
            "Give each output its own sheet.",
            id="workbook.duplicate_sheet",
            path=path,
        )
    workbook = Workbook(write_only=True)
    with write_atomically(path) as partial_path:
        try:
            for sheet in sheets:
                _add_sheet(workbook, sheet, path, warn)
        finally:
            workbook.save(partial_path)  # also removes openpyxl's temporary copy of the rows


def _add_sheet(workbook: Any, sheet: OutputSheet, path: Path, warn: Callable[[str], None]) -> None:
    check_column_count(len(sheet.schema), path)
    title = sheet.title or _DEFAULT_TITLE
    if len(title) > 31 or re.search(r"[\\/?*:\[\]]", title):
        raise UsageError(
            f"Excel refuses {title} as a sheet's name.",
            r"Use up to 31 characters, but no \/?*:[].",
            id="workbook.invalid_sheet_name",
            path=path,
        )
    spool = Spool(sheet.batches)  # the last row can change a column's cell type
    text_columns = _find_text_columns(spool, sheet.schema, path, warn)
    rows = (row for batch in spool for row in zip(*(values.to_pylist() for values in batch), strict=True))
    for number, sheet_rows in enumerate(_split_into_sheets(rows), 1):
        worksheet = workbook.create_sheet(f"{title[:26]} {number}" if number > 1 else title)
        worksheet.freeze_panes = "A2"
        for row_number, row in enumerate(chain([sheet.schema.names], sheet_rows), 1):
            worksheet.append(_build_cells(worksheet, row, text_columns, path, row_number, sheet.schema))


def _find_text_columns(spool: Spool, schema: Schema, path: Path, warn: Callable[[str], None]) -> set[int]:
    """Return the indexes of the columns that have a value which Excel would alter.

    The whole column is then text, because SUM and filters silently skip the text cells of a mixed column.
    """
    fitting_columns: set[int] = set()
    text_columns: set[int] = set()
    for batch in spool:
        for index, values in enumerate(batch.columns):
            if schema.columns[index].type is not Type.TEXT:
                fits = set(map(_is_exact_in_excel, values.drop_null().unique().to_pylist()))
                fitting_columns |= {index} if True in fits else set()
                text_columns |= {index} if False in fits else set()
    for index in sorted(text_columns):
        column = schema.columns[index]
        if column.type in _NUMBER_TYPES:
            warn(
                f"{path}: column {column.name} was written as text, because Excel holds only finite numbers "
                "of up to 15 digits. To get numbers, round the values, such as ROUND(AVG(amount), 2)."
            )
        elif index in fitting_columns:
            warn(
                f"{path}: column {column.name} was written as text, because it has a date before March 1900 "
                "or a fraction of a second, which Excel would alter. To get dates, replace or truncate those."
            )
    return text_columns


def _split_into_sheets(rows: Iterator[tuple[Any, ...]]) -> Iterator[Iterator[tuple[Any, ...]]]:
    """Each sheet leaves one row for its header."""
    yield islice(rows, MAX_SHEET_ROWS - 1)
    for first in rows:
        yield chain([first], islice(rows, MAX_SHEET_ROWS - 2))


def _build_cells(
    sheet: Any, row: Iterable[Any], text_columns: set[int], path: Path, row_number: int, schema: Schema
) -> list[Any]:
    cells: list[Any] = []
    try:
        for index, value in enumerate(row):
            is_text = isinstance(value, str) or (value is not None and index in text_columns)
            cells.append(_build_text_cell(sheet, value) if is_text else value)
    except InputError as error:
        column = schema.names[len(cells)]
        raise InputError(
            f"{path}, row {row_number}, column {column}: {error.cause}",
            error.remedy,
            id=error.id,
            path=path,
            row=row_number,
            column=column,
        ) from None
    return cells
