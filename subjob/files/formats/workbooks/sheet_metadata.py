"""What calamine doesn't report about a sheet: error cells, uncomputed formulas, its extent and its tables."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from io import StringIO
from typing import NamedTuple
from xml.etree.ElementTree import Element
from zipfile import ZipFile

import pyarrow as pa
import pyarrow.compute as pc
from defusedxml import ElementTree

from subjob.files.limits import MEBIBYTE

CellPosition = tuple[int, int]  # row and column, from 0


@dataclass
class SheetMetadata:
    errors: dict[CellPosition, str] = field(default_factory=dict)
    uncomputed: list[CellPosition] = field(default_factory=list)
    area: int = 0  # cells in the rectangle around its values; it may be too low if that is small
    has_merged_cells: bool = False  # that calamine can list, at the cost of parsing an .xlsx sheet again
    merged_ranges: list[tuple[CellPosition, CellPosition]] = field(default_factory=list)  # of an .ods sheet


_CELL = re.compile(
    rb"<(?:\w+:)?c(?P<attributes>(?:\s[^<>]*)?)(?<!/)>(?P<content>.*?)</(?:\w+:)?c>", re.DOTALL
)
_REFERENCE = re.compile(rb"""\sr=["']([A-Z]+)(\d+)""")
_TYPE = re.compile(rb"""\st=["'](\w+)""")
_VALUE = re.compile(rb"<(?:\w+:)?v(?:\s[^<>]*)?>([^<]+)")
_FORMULA = re.compile(rb"<(?:\w+:)?f[\s/>]")
_COLUMN_OF_VALUE = re.compile(rb"""\sr=["']([A-Z]+)\d[^<>]*(?<!/)>(?!</)""")
_USUAL_WIDTH = 78  # up to column BZ
_ROW_END = re.compile(rb".*</(?:\w+:)?row>", re.DOTALL)
_LAST_VALUE = re.compile(rb""".*<(?:\w+:)?c\s[^<>]*?\br=["'][A-Z]+(\d+)[^<>]*(?<!/)>""", re.DOTALL)
# An error, a formula that no value follows, or a cell beyond column BZ. Most sheets have none.
_UNUSUAL_CELL = (
    r"""\st=["']e["']|(?:</(?:\w+:)?f>|<(?:\w+:)?f(?:\s[^<>]*)?/>)\s*(?:</|<(?:\w+:)?v\s*(?:/>|></))"""
    r"""|\sr=["'](?:[C-Z][A-Z]|[A-Z]{3})\d"""
)
_ZERO_RESULT = r"""(?:</(?:\w+:)?f>|<(?:\w+:)?f(?:\s[^<>]*)?/>)\s*<(?:\w+:)?v>0<"""


def read_xlsx_metadata(archive: ZipFile, sheet: str, max_area: int) -> SheetMetadata:
    metadata, height, width, part = SheetMetadata(), 0, 0, _find_sheet_part(archive, sheet)
    # XlsxWriter stores 0 for every formula, and asks the spreadsheet to compute them on opening.
    zero_is_unknown = bool(re.search(rb"""fullCalcOnLoad=["'](?:1|true)""", archive.read("xl/workbook.xml")))
    unusual = f"{_UNUSUAL_CELL}|{_ZERO_RESULT}" if zero_is_unknown else _UNUSUAL_CELL
    for rows in _iter_row_blocks(archive, part):
        metadata.has_merged_cells = metadata.has_merged_cells or b"mergeCell " in rows
        if last := _LAST_VALUE.match(rows):
            height = max(height, int(last[1]))
        if pc.match_substring_regex(pa.array([rows], pa.binary()), unusual)[0].as_py():
            width = max(width, _scan_xlsx_cells(rows, metadata, zero_is_unknown))
    if height * _USUAL_WIDTH > max_area:  # only then is the exact width worth a second pass
        blocks = _iter_row_blocks(archive, part)
        columns = {letters for rows in blocks for letters in _COLUMN_OF_VALUE.findall(rows)}
        width = max(map(_parse_column_letters, columns), default=0)
    metadata.area = height * width
    return metadata


class DeclaredTable(NamedTuple):
    """Indexes start at 0, and the stops are exclusive. The range includes the header and the totals."""

    name: str
    row_start: int
    row_stop: int
    column_start: int
    column_stop: int
    has_header: bool
    total_rows: range  # their numbers, from 1


def read_declared_tables(archive: ZipFile, sheet_name: str) -> list[DeclaredTable]:
    """calamine gives a table's range only with a copy of its cells, and omits its totals row."""
    parts = _read_related_parts(archive, _find_sheet_part(archive, sheet_name), "/table")
    tables = [_parse_table(archive.read(part)) for part in parts.values()]
    return sorted(tables, key=lambda table: (table.row_start, table.column_start))


def _parse_table(content: bytes) -> DeclaredTable:
    from openpyxl.utils import range_boundaries

    attributes = ElementTree.fromstring(content).attrib
    left, top, right, bottom = (bound or 1 for bound in range_boundaries(attributes["ref"]))
    total_rows = range(bottom + 1 - int(attributes.get("totalsRowCount", 0)), bottom + 1)
    name, has_header = attributes.get("displayName", ""), attributes.get("headerRowCount") != "0"
    return DeclaredTable(name, top - 1, bottom, left - 1, right, has_header, total_rows)


def _find_sheet_part(archive: ZipFile, sheet: str) -> str:
    elements = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    attributes = next(element.attrib for element in elements if element.get("name") == sheet)
    relationship_id = next(value for key, value in attributes.items() if key.endswith("}id"))
    return _read_related_parts(archive, "xl/workbook.xml")[relationship_id]


def _read_related_parts(archive: ZipFile, part: str, type_suffix: str = "") -> dict[str, str]:
    """Return the archive's names of the parts that `part` refers to, by relationship id."""
    names = {name.lower().replace("\\", "/"): name for name in archive.namelist()}
    directory, file_name = posixpath.split(part.lower().replace("\\", "/"))
    related_parts = {}
    if relationships := names.get(f"{directory}/_rels/{file_name}.rels"):
        for element in ElementTree.fromstring(archive.read(relationships)):
            target = posixpath.join("/", directory, element.get("Target", "").lower())
            name = names.get(posixpath.normpath(target).lstrip("/"))
            if name and element.get("Type", "").endswith(type_suffix):
                related_parts[element.get("Id", "")] = name
    return related_parts


def _iter_row_blocks(archive: ZipFile, part: str) -> Iterator[bytes]:
    rest = b""
    with archive.open(part) as file:
        while chunk := file.read(4 * MEBIBYTE):
            if rows := _ROW_END.match(chunk):
                yield rest + rows[0]
                rest = chunk[rows.end() :]
            else:
                rest += chunk
    yield rest


def _parse_column_letters(letters: bytes) -> int:
    return int(sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(letters[::-1])))


def _scan_xlsx_cells(rows: bytes, metadata: SheetMetadata, zero_is_unknown: bool) -> int:
    """Record the errors and the uncomputed formulas, and return the number of used columns."""
    width = 0
    for attributes, content in _CELL.findall(rows):
        if not content or not (reference := _REFERENCE.search(attributes)):
            continue
        column = _parse_column_letters(reference[1])
        position, width = (int(reference[2]) - 1, column - 1), max(width, column)
        cell_type, value = _TYPE.search(attributes), _VALUE.search(content)
        if cell_type and cell_type[1] == b"e" and value:
            metadata.errors[position] = value[1].decode()
        elif _FORMULA.search(content):
            is_empty = not value and not (cell_type and cell_type[1] in (b"str", b"inlineStr"))
            is_zero = value and value[1] == b"0" and (not cell_type or cell_type[1] == b"n")
            if is_empty or (is_zero and zero_is_unknown):
                metadata.uncomputed.append(position)
    return width


_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_CALC = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}"


def read_ods_metadata(archive: ZipFile) -> dict[str, SheetMetadata]:
    """All sheets are in one XML file."""
    metadata_by_sheet, metadata, row, width = {}, SheetMetadata(), 0, 0
    with archive.open("content.xml") as file:
        for event, element in ElementTree.iterparse(file, ("start", "end")):
            if event == "start" and element.tag == f"{_TABLE}table":
                metadata, row, width = SheetMetadata(), 0, 0
                metadata_by_sheet[element.get(f"{_TABLE}name")] = metadata
            elif event == "end" and element.tag == f"{_TABLE}table-row":
                row_width = _scan_ods_row(element, row, metadata)
                row += int(element.get(f"{_TABLE}number-rows-repeated", 1))
                if row_width:
                    width = max(width, row_width)
                    metadata.area = row * width
                element.clear()
    return metadata_by_sheet


def _scan_ods_row(cells: Element, row: int, metadata: SheetMetadata) -> int:
    """Record the errors and the uncomputed formulas, and return the number of used columns."""
    column = width = 0
    for cell in cells:
        has_value = len(cell) or cell.get(f"{_OFFICE}value-type")
        if cell.get(f"{_CALC}value-type") == "error":
            metadata.errors[row, column] = "".join(cell.itertext()).strip()
        elif cell.get(f"{_TABLE}formula") and not has_value:
            metadata.uncomputed.append((row, column))
        if (row_span := int(cell.get(f"{_TABLE}number-rows-spanned", 1))) > 1:
            metadata.merged_ranges.append(((row, column), (row + row_span - 1, column)))
        column += int(cell.get(f"{_TABLE}number-columns-repeated", 1))
        if has_value:
            width = column
    return width


def read_xls_metadata(content: bytes, sheet: str) -> SheetMetadata:
    import xlrd

    with xlrd.open_workbook(file_contents=content, on_demand=True, logfile=StringIO()) as book:
        cells = book.sheet_by_name(sheet)
        errors = {
            (row, column): xlrd.error_text_from_code.get(cells.cell_value(row, column), "#N/A")
            for row in range(cells.nrows)
            for column, cell_type in enumerate(cells.row_types(row))
            if cell_type == xlrd.XL_CELL_ERROR
        }
    return SheetMetadata(errors, has_merged_cells=True)
