"""Choosing a file's header row, renaming its headers, and finding a schema's columns in it."""

import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from subjob.errors import InputError, suggest_name
from subjob.files.batches import FileTable, TextRow, format_location
from subjob.files.inference.header_row import (
    find_alternative_header,
    find_first_filled,
    find_row_below_titles,
    is_data_like,
    is_possible_data_row,
    is_second_header,
)
from subjob.files.limits import MAX_COLUMNS
from subjob.files.options import FileOptions
from subjob.schemas import Schema

SAMPLE_ROWS = 200  # the header is looked for among this many rows that aren't empty


@lru_cache(MAX_COLUMNS)
def normalize_name(name: str) -> str:
    """Remove case, spacing and separators, so that `Customer ID` matches `customer_id`."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s_.:*\u200b\ufeff-]", "", folded) or name.strip()


def make_unique_names(headers: Sequence[str]) -> list[str]:
    """Blank and repeated headers get their position as a suffix."""
    names, used_names, header_names = [], set(), {header.strip().casefold() for header in headers}
    for position, header in enumerate(headers, 1):
        name = header.strip()
        if not name or name.casefold() in used_names:
            name = f"{name or 'column'}_{position}"
            while name.casefold() in header_names:
                name += "_"
        names.append(name)
        used_names.add(name.casefold())
    return names


def apply_rename(headers: Sequence[str], rename: Mapping[str, str] | None) -> list[str]:
    """An exact name takes precedence over one that differs in case or spacing."""
    if not rename:
        return list(headers)
    names = make_unique_names(headers)
    inexact = {normalize_name(old): new for old, new in rename.items() if old not in names}
    return [
        rename.get(name) or inexact.get(normalize_name(name), header)
        for name, header in zip(names, headers, strict=True)
    ]


def rename_headers(table: FileTable, options: FileOptions) -> FileTable:
    if not options.rename or not table.headers:
        return table
    headers = apply_rename(table.headers, options.rename)
    names, new_keys = make_unique_names(table.headers), list(map(normalize_name, headers))
    for old, new in options.rename.items():
        # In a pattern of files, some may have the new name already.
        count = new_keys.count(normalize_name(new))
        if not count or (count > 1 and normalize_name(old) not in map(normalize_name, names)):
            raise InputError(
                f"{table.location} has no column {old} to rename. {describe_headers(table)}",
                suggest_name(old, names),
                id="column.not_found",
                parameter="rename",
                column=old,
                path=table.path,
            )
        if count > 1:
            example = json.dumps({old: new, new: f"old_{new}"}, ensure_ascii=False)
            raise InputError(
                f"{table.location} would have two columns named {new}.",
                f"Rename the other one too. {options.format_hint('rename', example)}",
                id="column.duplicate",
                parameter="rename",
                column=new,
                path=table.path,
            )
    schema = table.schema and Schema(
        replace(column, name=name)
        for column, name in zip(table.schema, make_unique_names(headers), strict=True)
    )
    return replace(table, headers=headers, schema=schema)


def describe_headers(table: FileTable) -> str:
    """A row of data is not shown, because it may be personal."""
    names = [header.strip()[:60] for header in table.headers if header.strip()]
    row = f" in row {table.header_row}" if table.header_row else ""
    if not names:
        return "It has no headers."
    if is_data_like(names):
        return f"It seems to have no header: there are values{row}."
    return f"The headers found{row} are: {', '.join(names[:60])}."


def format_column_letters(index: int) -> str:
    """Return a spreadsheet's name for the column at this index: A for 0, AA for 26."""
    return (format_column_letters(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)


def build_stacked_tables_error(
    path: Path | str, sheet_name: str | None, first_header: TextRow, second: int, options: FileOptions
) -> InputError:
    """`second` is the row number of the second header."""
    first = first_header.number
    if sheet_name:
        first_cell = f"{sheet_name}!{format_column_letters(find_first_filled(first_header.fields))}{first}"
        remedy = f"To read the first, name its first cell. {options.format_hint('sheet', first_cell)}"
    else:
        remedy = f"To read the first, set header_row to {first}, and skip the rest with footer_rows."
    return InputError(
        f"{format_location(path, sheet_name)} has two tables, with headers in rows {first} and {second}.",
        f"{remedy} To read the second, give its header's row. "
        f"{options.format_hint('header_row', str(second))} If it is one table, set footer_rows to 0.",
        id="file.stacked_tables",
        path=path,
        row=second,
    )


@dataclass(frozen=True)
class ReadRequest:
    """The columns and the options with which a file is read."""

    schema: Schema | None
    options: FileOptions

    def choose_header(self, rows: Sequence[TextRow]) -> TextRow:
        """`rows` are the first non-empty rows. Row number 0 means that there is no header."""
        number = self.options.header_row
        if number == 0 or not rows:
            width = max((len(row.fields) for row in rows), default=0)
            return TextRow(0, self.schema.names if self.schema and number == 0 else [""] * width)
        if number:
            return next((row for row in rows if row.number == number), TextRow(number, []))
        likeliest = find_row_below_titles(rows)
        best = max([likeliest, *rows], key=lambda row: self.count_matches(row.fields))
        # A value such as `name` may match one column.
        is_coincidence = self.count_matches(best.fields) == 1 and is_data_like(best.fields)
        return likeliest if is_coincidence else best

    def check_header(
        self, header: TextRow, rows: Sequence[TextRow], path: Path, sheet_name: str | None = None
    ) -> None:
        """Raise InputError if the header was inferred from the values, and is not certain."""
        if self.schema or self.options.header_row is not None or not header.number:
            return

        def build_error(id: str, problem: str, row: int, example: int) -> InputError:
            hint = self.options.format_hint("header_row", str(example))
            remedy = f"Give the header's row, or 0 if there is none. {hint}"
            return InputError(problem, remedy, id=id, path=path, row=row)

        location = format_location(path, sheet_name)
        if other := find_alternative_header(header, rows):
            between = [row for row in rows if header.number < row.number < other.number]
            is_detached = len(between) > 1 and other.number > between[-1].number + 1
            if is_detached and self.options.footer_rows is None and is_second_header(header, [], [], between):
                raise build_stacked_tables_error(path, sheet_name, header, other.number, self.options)
            first, second = sorted((header.number, other.number))
            problem = f"{location} may have its header in row {first}, or below a title, in row {second}."
            raise build_error("header.ambiguous", problem, second, example=second)
        if is_possible_data_row(header, rows):
            problem = f"{location}, row {header.number}, looks like values, not a header."
            raise build_error("header.looks_like_data", problem, header.number, example=0)

    def count_matches(self, headers: Sequence[str]) -> int:
        """Return how many of the schema's columns these headers name."""
        if not self.schema:
            return 0
        folded = set(map(normalize_name, apply_rename(headers, self.options.rename)))
        return sum(normalize_name(self._get_header_name(name)) in folded for name in self.schema.names)

    def find_missing_columns(self, headers: Sequence[str]) -> list[str]:
        """An optional column is required too if it has a mapped header."""
        folded = set(map(normalize_name, [*headers, *self._find_numbered_columns(len(headers))]))
        return [
            column.name
            for column in self.schema or ()
            if (column.name not in self.options.optional or column.name in self.options.headers)
            and normalize_name(self._get_header_name(column.name)) not in folded
        ]

    def find_positions(self, table: FileTable) -> dict[str, int]:
        names = make_unique_names(table.headers)
        if missing := self.find_missing_columns(names):
            raise InputError(
                f"{table.location} has no column {', '.join(map(self._get_header_name, missing))}. "
                + describe_headers(table),
                f"Correct the header, or say which column holds {missing[0]}. "
                + self.options.format_hint(f"column.{missing[0]}", "HEADER"),
                id="column.not_found",
                path=table.path,
                column=missing[0],
            )
        numbered = self._find_numbered_columns(len(names))
        positions_by_key = {normalize_name(name): [position] for name, position in numbered.items()}
        for position, (header, name) in enumerate(zip(table.headers, names, strict=True)):
            for key in {normalize_name(header), normalize_name(name)}:
                positions_by_key[key] = sorted({*positions_by_key.get(key, ()), position})
        declared, positions = set(self.schema.names if self.schema else ()), {}
        for column in self.schema or ():
            header = self._get_header_name(column.name)
            matches = positions_by_key.get(normalize_name(header), [])
            if len(matches) > 1:  # the schema may name the other ones too
                matches = [p for p in matches if names[p] == header or names[p] not in declared] or matches
            if len(matches) > 1:
                raise self._build_duplicate_error(table, column.name, matches)
            if matches:
                positions[column.name] = matches[0]
        return positions

    def _get_header_name(self, column: str) -> str:
        return self.options.headers.get(column, column)

    def _find_numbered_columns(self, width: int) -> dict[str, int]:
        """Return the positions of the columns that the caller chose by number, as `column_3`."""
        positions = {f"column_{position + 1}": position for position in range(width)}
        return {name: positions[name] for name in self.options.headers.values() if name in positions}

    def _build_duplicate_error(self, table: FileTable, column: str, positions: list[int]) -> InputError:
        numbers = " and ".join(str(position + 1) for position in positions)
        return InputError(
            f"{table.location} has {column} more than once, in columns {numbers}.",
            "Rename one, or choose one by its number. "
            + self.options.format_hint(f"column.{column}", f"column_{positions[0] + 1}"),
            id="column.duplicate",
            path=table.path,
            column=column,
        )


def build_data_row_mask(columns: Sequence[pa.Array], header: Sequence[str]) -> pa.Array:
    """Select the rows that are neither empty nor a repeat of the header, as in concatenated files."""
    empty = repeated = pa.repeat(True, len(columns[0]))
    for column in columns:
        if empty.true_count:
            empty = pc.and_(empty, pc.fill_null(pc.utf8_is_space(column), True))
    named = [(column, name) for column, name in zip(columns, header, strict=False) if name.strip()]
    if len(named) < 2:
        return pc.invert(empty)
    for column, name in reversed(named):
        if repeated.true_count:
            if column is columns[0]:  # a joined file's BOM also hides the quotes after it from the parser
                column = pc.replace_substring_regex(column, '^\ufeff(?:"(.*)"$)?', r"\1")
            repeated = pc.and_(repeated, pc.fill_null(pc.equal(column, name), False))
    return pc.invert(pc.or_(empty, repeated))
