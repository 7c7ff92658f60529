"""Files as a source: one file, or all the files that go to one table."""

import re
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self, override

import pyarrow.compute as pc

from subjob.errors import InputError
from subjob.files.batches import FileTable
from subjob.files.conversion import parse_booleans
from subjob.files.headers import describe_headers, make_unique_names, normalize_name
from subjob.files.inference.discovery import discover_schema
from subjob.files.inference.notation import ColumnNotations
from subjob.files.options import FileOptions
from subjob.files.reader import Reader, open_table
from subjob.schemas import Column, Schema, Type
from subjob.schemas.physical import PhysicalColumn, PhysicalTable, PhysicalType, build_table
from subjob.schemas.text import match_regex, to_plain_text, trim_to_null
from subjob.sources.base import Checks, Source, SourceBatch
from subjob.sources.measuring import has_size_limit, widen_to_values
from subjob.sources.sparse import FILE_ORIGIN_PREFIX, has_sparse_records, merge_case_variants, select_columns

_ANY_NUMBER = Column("number", Type.DECIMAL, precision=65, scale=30)


class TabularSource(Source):
    """Without a schema, the headers name the columns, and the values or the target table give their types."""

    def __init__(self, name: str, schema: Schema | None, options: FileOptions | None) -> None:
        self.name, self.declares_types = name, schema is not None
        self._declared_schema, self._options = schema, options or FileOptions()
        self._target = PhysicalTable("", ())
        self._get_stored_name: Callable[[str], str] = str

    @abstractmethod
    def _open(self, schema: Schema | None, options: FileOptions) -> list[FileTable]:
        """Open the tables of text. `schema` has the expected columns, if there are any."""

    @override
    def bind_to_table(self, table: PhysicalTable, get_stored_name: Callable[[str], str]) -> Self:
        source = copy(self)
        vars(source).pop("_parts_and_schema", None)
        source._target, source._get_stored_name = table, get_stored_name
        return source

    @property
    @override
    def table(self) -> PhysicalTable:
        return build_table("", self._parts_and_schema[1])

    @property
    @override
    def is_sparse(self) -> bool:
        return not self.declares_types and all(has_sparse_records(part._file) for part in self.get_parts())

    @override
    def infer_table(self, names: Sequence[str]) -> PhysicalTable:
        schema = self._infer_columns([self._select(part._file, names) for part in self.get_parts()], ())
        return build_table("", self._match_target_names(schema))

    @override
    def get_parts(self) -> list[FilePart]:
        return self._parts_and_schema[0]

    @override
    def batches(self) -> Iterator[SourceBatch]:
        return self.read({})

    @override
    def read(self, checks: Checks) -> Iterator[SourceBatch]:
        return (batch for part in self.get_parts() for batch in part.read(checks))

    @override
    def measure_columns(self, columns: PhysicalTable) -> PhysicalTable:
        if self.declares_types:
            return self.table
        names = [field.name for field in columns.fields if has_size_limit(field)]
        parts = (part.select_unbounded(names) for part in self.get_parts())
        batches = (batch.data for part in parts if part.schema for batch in part.batches())
        return widen_to_values(columns, batches)

    @cached_property
    def _parts_and_schema(self) -> tuple[list[FilePart], Schema]:
        options = self._options
        if self._declared_schema:
            files = self._open_merged(self._declared_schema, options)
            schema = self._match_target_names(self._declared_schema)
        else:
            files, schema = self._discover()
            options = replace(options, leading_zeros=False)  # a code among numbers is rejected, not changed
        if not schema:
            raise InputError(
                f"{files[0].location} has no columns to create a table from.",
                "Set schema_file.",
                id="file.no_columns",
                path=files[0].location,
            )
        notations = ColumnNotations(files)
        is_declared = bool(self._declared_schema)
        schemas = (schema if is_declared else _select_present_columns(file, schema) for file in files)
        return [FilePart(*pair, options, notations) for pair in zip(files, schemas, strict=True)], schema

    def _open_merged(self, schema: Schema | None, options: FileOptions) -> list[FileTable]:
        expected_names = schema.names if schema else []
        return [merge_case_variants(file, expected_names) for file in self._open(schema, options)]

    def _match_target_name(self, header: str, file: FileTable | None = None) -> str:
        """Return the target's name for a header that differs from it only in case or spacing."""
        similar = [name for name in self._target.names if normalize_name(name) == normalize_name(header)]
        # Records may gain the field user.id beside user_id.
        is_in_use = file and similar and has_sparse_records(file) and similar[0] in file.headers
        return similar[0] if len(similar) == 1 and not is_in_use else header

    def _match_target_names(self, schema: Schema) -> Schema:
        return Schema(replace(column, name=self._match_target_name(column.name)) for column in schema)

    def _select(self, file: FileTable, names: Collection[str], *, invert: bool = False) -> FileTable:
        """Select the file's columns that have these `names` in the target, or with `invert` the others."""
        headers = make_unique_names(file.headers)
        selected = {name for name in headers if (self._match_target_name(name, file) in names) != invert}
        return select_columns(file, selected)

    def _discover(self) -> tuple[list[FileTable], Schema]:
        stored = self._target.schema
        options = replace(self._options, optional=stored.names)
        files = self._open_merged(stored or None, options)
        known: dict[str, Column] = {}
        for file in files if stored else ():
            matched = dict(self._iter_target_columns(file))
            if not matched:
                raise InputError(
                    f"{file.location} has none of the columns of "
                    f"{self._target.name}. {describe_headers(file)}",
                    f"Check the file. If it has no header: {options.format_hint('header_row', '0')}",
                    id="file.no_matching_columns",
                    path=file.location,
                    table=self._target.name,
                )
            known |= matched
        if known and all(map(has_sparse_records, files)):
            new_columns = self._infer_columns([self._select(file, known, invert=True) for file in files], ())
        else:
            new_columns = self._infer_columns(files, known)
        return files, Schema([*known.values(), *new_columns])

    def _infer_columns(self, files: list[FileTable], known: Collection[str]) -> Schema:
        return discover_schema(files, self._options, known)

    def _iter_target_columns(self, file: FileTable) -> Iterator[tuple[str, Column]]:
        """Yield the file's columns that the target has, with the target's types."""
        stored = self._target.schema
        for index, header in enumerate(make_unique_names(file.headers)):
            name = self._match_target_name(header, file)
            if (stored_name := self._get_stored_name(name)) in stored.names:
                column = replace(stored[stored_name], name=name, key=False)
                is_boolean = _has_boolean_values(file, index, self._target[stored_name])
                yield name, replace(column, type=Type.BOOLEAN) if is_boolean else column


class FileSource(TabularSource):
    def __init__(
        self, paths: Sequence[Path], schema: Schema | None = None, options: FileOptions | None = None
    ) -> None:
        super().__init__(str(paths[0]), schema, options)
        self.paths = paths

    @property
    @override
    def origin(self) -> str:
        """Files whose names differ in more than numbers may hold different columns, so they have none."""
        origins = {re.sub(r"\d+", "#", f"{path.absolute().parent.name}/{path.name}") for path in self.paths}
        return FILE_ORIGIN_PREFIX + origins.pop() if len(origins) == 1 and self.is_sparse else ""

    @override
    def _open(self, schema: Schema | None, options: FileOptions) -> list[FileTable]:
        return [open_table(path, schema, options) for path in self.paths]


class FilePart(Source):
    def __init__(
        self, file: FileTable, schema: Schema, options: FileOptions, notations: ColumnNotations
    ) -> None:
        self.name, self.header_row = file.location, file.header_row
        self._file, self._schema, self._options, self._notations = file, schema, options, notations
        self._create_reader({})  # fails now if a column is missing

    @property
    @override
    def table(self) -> PhysicalTable:
        return build_table("", self._schema)

    @override
    def batches(self) -> Iterator[SourceBatch]:
        return self.read({})

    @override
    def read(self, checks: Checks) -> Iterator[SourceBatch]:
        # The reader runs the checks, so that a rejected row keeps its values as they were typed.
        for batch in self._create_reader(checks):
            yield SourceBatch(batch.data, self.name, batch.rows, [(self.name, row) for row in batch.rejected])

    def select_unbounded(self, names: Sequence[str]) -> FilePart:
        """Return a part with only the columns `names`, as numbers and texts of any size."""
        part = copy(self)
        part._schema = Schema(
            Column(column.name) if column.type is Type.TEXT else replace(_ANY_NUMBER, name=column.name)
            for column in self._schema
            if column.name in names
        )
        return part

    def _create_reader(self, checks: Checks) -> Reader:
        return Reader(self._file, self._schema, self._options, checks, self._notations)


def _select_present_columns(file: FileTable, schema: Schema) -> Schema:
    """The table's columns that `file` lacks are left unchanged."""
    present = set(map(normalize_name, make_unique_names(file.headers)))
    return Schema(column for column in schema if normalize_name(column.name) in present)


def _has_boolean_values(file: FileTable, index: int, field: PhysicalColumn) -> bool:
    """A one-byte integer may be an engine's boolean, and only the file can tell."""
    if field.kind is not PhysicalType.INTEGER or field.size != 8:
        return False
    for cells in file.scan([index]):
        if len(text := trim_to_null(to_plain_text(cells.columns[0])).drop_null()):
            is_number, is_boolean = match_regex(text, r"-?\d+"), parse_booleans(text).is_valid()
            has_other_numbers = pc.and_not(is_number, is_boolean).true_count
            return bool(is_boolean.true_count > is_number.true_count and not has_other_numbers)
    return False
