"""Helpers that write a test file and read it back."""

import re
import zipfile

import openpyxl

from subjob.files import read
from subjob.schemas import Column, Schema


def write_file(directory, content, name="file.csv"):
    path = directory / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def build_text_schema(*names):
    return Schema(map(Column, names))


def to_tuples(table):
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def read_valid_rows(path, schema=None, **options):
    """Return the file's rows, and assert that none is rejected."""
    table, _, rejected = read(path, schema, **options).read_all()
    assert rejected == []
    return to_tuples(table)


def write_workbook(directory, sheets, name="book.xlsx"):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(directory / name)
    return directory / name


def patch_workbook_xml(path, pattern, replacement, sheet="xl/worksheets/sheet1.xml"):
    """Change the first sheet's XML, to get what openpyxl doesn't write."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    parts[sheet], changes = re.subn(pattern.encode(), replacement.encode(), parts[sheet])
    assert changes
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return path
