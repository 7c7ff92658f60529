"""The entry point for reading a workbook of any format: `Workbook(path).read_sheet(name)`.

A sheet's rows are Python values. No header, type or footer is inferred here.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from io import BytesIO
from itertools import chain, repeat
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
from python_calamine import CalamineSheet, CalamineWorkbook, PasswordError, SheetTypeEnum, SheetVisibleEnum

from subjob.errors import InputError, SubjobError
from subjob.files.batches import format_location
from subjob.files.disk import open_decompressed
from subjob.files.formats.workbooks.sheet_metadata import (
    DeclaredTable,
    SheetMetadata,
    read_declared_tables,
    read_ods_metadata,
    read_xls_metadata,
    read_xlsx_metadata,
)
from subjob.files.headers import format_column_letters
from subjob.files.limits import MAX_SHEET_CELLS, MAX_SPARSE_CELLS, MAX_UNPACKED_BYTES, MEBIBYTE


class Sheet:
    def __init__(self, workbook: Workbook, cells: CalamineSheet, metadata: SheetMetadata) -> None:
        self.path, self.name, self._cells, self._metadata = workbook.path, cells.name, cells, metadata
        self.location = format_location(self.path, self.name)
        self.is_visible, self.tables = workbook.visibility[self.name], workbook.read_tables(self.name)
        # A formula that was never computed still takes a cell, and may be alone in its row or column.
        corners = [*metadata.errors, *metadata.uncomputed, *([cells.end] if cells.end else [])]
        self.height = max((row + 1 for row, _ in corners), default=0)
        self._width = max((column + 1 for _, column in corners), default=0)

    def iter_rows(self) -> Iterator[list[Any]]:
        """Yield every row from A1 on. An error cell is the text that it shows, such as #N/A."""
        cells = self._cells
        if cells.start and cells.start[1] == 0 and not (self._metadata.errors or self._metadata.uncomputed):
            return cells.iter_rows()
        return self._pad_rows(cells.iter_rows() if cells.start else iter(()))

    def _pad_rows(self, rows: Iterator[list[Any]]) -> Iterator[list[Any]]:
        margin = [""] * self._cells.start[1] if self._cells.start else []  # calamine leaves it out
        errors = defaultdict(list)
        for (row, column), text in self._metadata.errors.items():
            errors[row].append((column, text))
        for index, values in zip(range(self.height), chain(rows, repeat([])), strict=False):
            cells = margin + values + [""] * (self._width - len(margin) - len(values))
            for column, text in errors.get(index, ()):
                cells[column] = text
            yield cells

    @cached_property
    def merged_ranges(self) -> list[tuple[tuple[int, int], tuple[int, int]]]:
        """The row and column index of the first and the last cell of each range."""
        metadata = self._metadata
        return list(self._cells.merged_cell_ranges if metadata.has_merged_cells else metadata.merged_ranges)

    @cached_property
    def uncomputed_cells(self) -> np.ndarray:
        """The row and column index of each formula that has no stored value."""
        return np.array(self._metadata.uncomputed, np.int64).reshape(-1, 2)

    def check_formulas(self, row_indexes: np.ndarray, column_indexes: Sequence[int]) -> None:
        """Refuse to read a formula that has no stored value as an empty cell."""
        if not len(self.uncomputed_cells):
            return
        cells = self.uncomputed_cells[np.isin(self.uncomputed_cells[:, 1], column_indexes)]
        for row, column in cells[np.isin(cells[:, 0], row_indexes)][:1].tolist():
            raise InputError(
                f"{self.location}, cell {format_column_letters(column)}{row + 1}, "
                "has a formula with no stored value.",
                "Open the workbook in a spreadsheet and save it, which computes its formulas. "
                "If the cell is in a footer, skip it with footer_rows.",
                id="workbook.uncomputed_formula",
                path=self.path,
                row=row + 1,
                column=format_column_letters(column),
            )


class Workbook:
    def __init__(self, path: Path) -> None:
        self.path = path
        with open_decompressed(path) as file:
            self._content = file.read(MAX_UNPACKED_BYTES + 1)
        self._check_size(len(self._content))
        with self._translate_errors():
            archive = ZipFile(BytesIO(self._content)) if self._content.startswith(b"PK") else None
            size = sum(part.file_size for part in archive.infolist()) if archive else 0
            self._check_size(size)
            # calamine takes memory for every cell of the rectangle around the values, even an empty one.
            self._max_area = min(max(size, MAX_SPARSE_CELLS), MAX_SHEET_CELLS)
            is_ods = archive and "content.xml" in archive.namelist()
            self._ods_metadata = read_ods_metadata(archive) if archive and is_ods else {}
            self._xlsx = None if self._ods_metadata else archive
            # It loads all sheets of an .ods file on opening it.
            self._check_area(sum(metadata.area for metadata in self._ods_metadata.values()), None)
            self._book = CalamineWorkbook.from_filelike(BytesIO(self._content))
        sheets = [sheet for sheet in self._book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        self.visibility = {sheet.name: sheet.visible == SheetVisibleEnum.Visible for sheet in sheets}
        self.sheet_names = list(self.visibility)
        if not self.sheet_names:
            remedy = "Check that it is the right file."
            raise self._build_error("workbook.no_sheets", "has no sheet of cells", remedy)

    def read_sheet(self, name: str) -> Sheet:
        with self._translate_errors():
            metadata = self._read_metadata(name)
            self._check_area(metadata.area, name)
            cells = self._book.get_sheet_by_name(name, load_merged_cells=metadata.has_merged_cells)
            return Sheet(self, cells, metadata)

    def read_tables(self, sheet_name: str) -> list[DeclaredTable]:
        with self._translate_errors():
            return read_declared_tables(self._xlsx, sheet_name) if self._xlsx else []

    def _check_area(self, area: int, sheet_name: str | None) -> None:
        if area > self._max_area:
            location = format_location(self.path, sheet_name)
            raise InputError(
                f"{location} spreads its values over {area:,} cells, which is too many to hold in memory.",
                "Delete the stray cells far from the table (Ctrl+End finds them), or save it as CSV.",
                id="workbook.too_sparse",
                path=self.path,
                count=area,
            )

    def _check_size(self, size: int) -> None:
        if size > MAX_UNPACKED_BYTES:
            problem = f"unpacks to more than {MAX_UNPACKED_BYTES // MEBIBYTE:,} MiB"
            raise self._build_error("workbook.too_large", problem, "Save it as CSV.")

    def _build_error(self, id: str, problem: str, remedy: str) -> InputError:
        return InputError(f"{self.path} {problem}.", remedy, id=id, path=self.path)

    def _read_metadata(self, name: str) -> SheetMetadata:
        if self._xlsx:
            return read_xlsx_metadata(self._xlsx, name, self._max_area)
        return self._ods_metadata[name] if self._ods_metadata else read_xls_metadata(self._content, name)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except SubjobError:
            raise
        except PasswordError:
            remedy = "Save a copy that has none."
            raise self._build_error("workbook.encrypted", "is protected by a password", remedy) from None
        except BaseException as error:  # zipfile, zlib, expat, xlrd and calamine each fail in many ways
            # A panic in calamine is no Exception, and its class can't be imported.
            if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
                raise
            problem = f"is damaged, or is not a workbook ({type(error).__name__})"
            remedy = "Open it in a spreadsheet and save it as .xlsx. If it is delimited text, name it .csv."
            raise self._build_error("workbook.invalid", problem, remedy) from error
