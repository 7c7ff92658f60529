"""Sparse sources: each record names its own fields, and may omit those that have no value."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import override

import pyarrow as pa
import pyarrow.compute as pc

from subjob.files.batches import Cells, FileTable
from subjob.files.headers import make_unique_names
from subjob.schemas import Column, Schema
from subjob.schemas.physical import PhysicalColumn, PhysicalTable, to_logical_column
from subjob.sources.base import Checks, Source, SourceBatch, SourceWrapper

FILE_ORIGIN_PREFIX = "file:"
PIVOT_ORIGIN_PREFIX = "pivot:"  # for a pivot without `names`


def is_file_origin(origin: str) -> bool:
    """A file that lacks a column may be a partial update, so only other origins set that column to NULL."""
    return origin.startswith(FILE_ORIGIN_PREFIX)


class SparseSchema(Schema):
    """The columns that one read of a sparse source found. Rows carry it to the table that they go to."""

    def __init__(self, columns: Iterable[Column], origin: str) -> None:
        super().__init__(columns)
        self.origin = origin

    def derive_origin(self, names: Collection[str]) -> str:
        """Return the origin of rows that have `names`. A job that adds or removes columns has its own."""
        changed_names = sorted(set(self.names).symmetric_difference(names))
        return " ".join([self.origin, *changed_names])


def has_sparse_records(table: FileTable) -> bool:
    return table.header_row is None and table.schema is None


def select_columns(table: FileTable, names: Collection[str]) -> FileTable:
    indexes = {name: index for index, name in enumerate(make_unique_names(table.headers)) if name in names}
    selected = list(indexes.values())

    def scan(positions: Sequence[int]) -> Iterator[Cells]:
        return table.scan([selected[position] for position in positions])

    return replace(table, headers=list(indexes), scan=scan)


def merge_case_variants(table: FileTable, expected_names: Collection[str]) -> FileTable:
    """Merge fields whose names differ only in letter case, unless a record has values in two of them."""
    if not has_sparse_records(table):
        return table
    variants: dict[str, list[int]] = {}
    for index, header in enumerate(table.headers):
        variants.setdefault(header.casefold(), []).append(index)
    names, groups = make_unique_names(table.headers), list[list[int]]()
    for group in variants.values():
        has_separate_column = any(names[index] in expected_names for index in group[1:])
        is_merged = len(group) == 1 or not (has_separate_column or _has_common_rows(table, group))
        groups += [group] if is_merged else ([index] for index in group)
    if len(groups) == len(table.headers):
        return table
    groups.sort()

    def scan(indexes: Sequence[int]) -> Iterator[Cells]:
        for cells in table.scan([member for index in indexes for member in groups[index]]):
            columns: list[pa.Array] = []
            typed, start = {}, 0
            for index in indexes:
                members = range(start, start := start + len(groups[index]))
                if masks := [cells.typed[member] for member in members if member in cells.typed]:
                    typed[len(columns)] = reduce(pc.or_, masks)
                columns.append(pc.coalesce(*(cells.columns[member] for member in members)))
            yield replace(cells, columns=columns, typed=typed)

    return replace(table, headers=[table.headers[group[0]] for group in groups], scan=scan)


def _has_common_rows(table: FileTable, group: Sequence[int]) -> bool:
    return any(
        sum(len(column) - column.null_count for column in cells.columns)
        > pc.coalesce(*cells.columns).is_valid().true_count
        for cells in table.scan(group)
    )


class NullFilledSource(SourceWrapper):
    """A source in which every part has all of `fields`. Those that the part omits are NULL."""

    def __init__(self, source: Source, fields: Sequence[PhysicalColumn]) -> None:
        super().__init__(source)
        self._fields = fields

    @override
    def wrap(self, source: Source) -> NullFilledSource:
        return NullFilledSource(source, self._fields)

    @property
    @override
    def table(self) -> PhysicalTable:
        table = self.source.table
        return replace(table, fields=(*table.fields, *self._get_omitted_fields()))

    @override
    def bind_to_table(self, table: PhysicalTable, get_stored_name: Callable[[str], str]) -> Source:
        source = self.source.bind_to_table(table, get_stored_name)
        current = {field.name: field for field in source.table.fields}  # the table may have been widened
        return NullFilledSource(source, [current.get(field.name, field) for field in self._fields])

    @override
    def read(self, checks: Checks) -> Iterator[SourceBatch]:
        names = self.table.names
        for part in self.source.get_parts():
            omitted = [to_logical_column(field) for field in self.wrap(part)._get_omitted_fields()]
            omitted_checks = {column.name: checks[column.name] for column in omitted if column.name in checks}
            for batch in part.read(checks):
                data = batch.data
                for column in omitted:
                    data = data.append_column(column.name, pa.nulls(len(data), column.arrow_type))
                yield replace(batch, data=data.select(names)).apply_checks(omitted_checks)

    def _get_omitted_fields(self) -> list[PhysicalColumn]:
        present_names = set(self.source.table.names)
        return [field for field in self._fields if field.name not in present_names]
