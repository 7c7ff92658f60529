"""Formats in which each record names its own fields: JSON, JSON Lines and XML."""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import batched, chain
from json.encoder import encode_basestring
from pathlib import Path
from typing import Any, Unpack
from weakref import WeakValueDictionary

import pyarrow as pa

from subjob.errors import ErrorFields, InputError
from subjob.files.batches import Cells, FileTable, MalformedRow
from subjob.files.headers import ReadRequest
from subjob.files.limits import MAX_NESTING, build_nesting_error, check_column_count
from subjob.files.options import FileOptions
from subjob.streams.spool import ObjectSpool

BATCH_RECORDS = 4_096

Record = tuple[int, dict[str, Any]] | MalformedRow


class JsonNumber(str):
    """A JSON number, kept as it was written so that no digit is lost."""


_TYPED = {JsonNumber, bool}  # the values that JSON stores with a type


class DuplicateKeyObject(dict[str, Any]):
    """An object that gives a key twice. Keeping either value would lose the other."""

    pairs: list[tuple[str, Any]]


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) == len(pairs):
        return fields
    repeated = DuplicateKeyObject(pairs)
    repeated.pairs = pairs
    return repeated


JSON_DECODER = json.JSONDecoder(
    parse_int=JsonNumber, parse_float=JsonNumber, parse_constant=JsonNumber, object_pairs_hook=_build_object
)


def build_json_record(number: int, value: Any, path: Path) -> Record:
    if type(value) is dict:
        return number, value
    reason = "gives a key twice" if isinstance(value, dict) else "is not an object"
    return MalformedRow(number, [format_json(value, f"{path}, row {number},")], reason)


class CellFile:
    """Parsed records, as columns in a temporary file.

    The last record may bring a new column, and discovering the types takes a pass of its own. So the cells
    are needed several times, and loading them again is much faster than parsing them again.
    """

    def __init__(self) -> None:
        self._spool: ObjectSpool[tuple[Sequence[str], Cells]] = ObjectSpool()

    def store(self, names: Sequence[str], cells: Cells) -> int:
        return self._spool.add((names, cells))

    def load(self, index: int, requested_names: Sequence[str]) -> Cells:
        """Return the requested columns of a stored batch. A column that its records lack is null."""
        names, cells = self._spool[index]
        positions = {name: position for position, name in enumerate(names)}
        return cells.select_columns([positions.get(name, len(names)) for name in requested_names])


_cell_files: WeakValueDictionary[int, CellFile] = WeakValueDictionary()  # by process


def _get_shared_cell_file() -> CellFile:
    """All open tables share one, so that a pattern of many files needs only one file descriptor."""
    return _cell_files.get(os.getpid()) or _cell_files.setdefault(os.getpid(), CellFile())


class ParsedRecords:
    def __init__(self, path: Path) -> None:
        self._path, self._file = path, _get_shared_cell_file()
        self._names: dict[str, None] = {}
        self._batch_indexes: list[int] = []
        self._errors: dict[str, InputError] = {}  # by column; they matter only if it is read

    def add(self, records: Iterable[Record]) -> None:
        for batch in batched(records, BATCH_RECORDS, strict=False):
            fields = (record[1] for record in batch if not isinstance(record, MalformedRow))
            names = list(dict.fromkeys(chain.from_iterable(fields)))
            check_column_count(len(names), self._path)
            self.add_cells(names, build_cells(self._path, batch, names, self._errors))

    def add_cells(self, names: list[str], cells: Cells) -> None:
        self._names |= dict.fromkeys(names)
        check_column_count(len(self._names), self._path)
        self._batch_indexes.append(self._file.store(names, cells))

    def build_table(self, request: ReadRequest, has_typed_strings: bool) -> FileTable:
        check_names(self._names, self._path)
        headers = list(self._names) or (request.schema.names if request.schema else [])

        def scan(positions: Sequence[int]) -> Iterator[Cells]:
            names = [headers[position] for position in positions]
            for name in filter(self._errors.__contains__, names):
                raise self._errors[name]
            return (self._file.load(index, names) for index in self._batch_indexes)

        return FileTable(str(self._path), headers, scan, header_row=None, has_typed_strings=has_typed_strings)


def check_names(names: Collection[str], source_name: Path | str) -> None:
    check_column_count(len(names), source_name)
    if re.search("[\ud800-\udfff]", "".join(names)):
        raise _build_surrogate_error(f"A name in {source_name}")


def build_cells(
    path: Path | str, batch: Sequence[Record], names: list[str], errors: dict[str, InputError] | None = None
) -> Cells:
    """With `errors`, a column that can't be read is null, and its first error is put there."""
    records = [record for record in batch if not isinstance(record, MalformedRow)]
    numbers, columns, typed = [number for number, _ in records], [], {}
    for index, name in enumerate(names):
        values = [fields.get(name) for _, fields in records]
        value_types = set(map(type, values))
        if value_types & _TYPED:
            typed[index] = pa.array(map(_TYPED.__contains__, map(type, values)), pa.bool_(), size=len(values))
        try:
            if bool in value_types and value_types <= {bool, type(None)}:
                values = [None if value is None else "true" if value else "false" for value in values]
            elif not value_types <= {str, JsonNumber, type(None)}:
                values = [
                    value
                    if value is None or isinstance(value, str)
                    else format_json(value, f"{path}, row {number},")
                    for value, number in zip(values, numbers, strict=True)
                ]
            try:
                columns.append(pa.array(values, pa.string()))
            except UnicodeEncodeError as error:
                row = numbers[values.index(error.object)]
                location = f"{path}, row {row}, column {name},"
                raise _build_surrogate_error(location, row=row, column=name) from None
        except InputError as error:
            if errors is None:
                raise
            errors.setdefault(name, error)
            columns.append(pa.nulls(len(records), pa.string()))
    rows = pa.array(numbers, pa.int64())
    return Cells(columns, rows, [record for record in batch if isinstance(record, MalformedRow)], typed)


def _build_surrogate_error(location: str, **fields: Unpack[ErrorFields]) -> InputError:
    return InputError(
        f"{location} holds half of a surrogate pair.",
        "Correct or remove that escape.",
        id="json.lone_surrogate",
        **fields,
    )


def format_json(value: Any, location: str, depth: int = 1) -> str:
    if depth > MAX_NESTING:
        raise build_nesting_error(location)
    if isinstance(value, str):
        return value if isinstance(value, JsonNumber) else encode_basestring(value)
    if isinstance(value, list):
        return f"[{', '.join([format_json(item, location, depth + 1) for item in value])}]"
    if isinstance(value, dict):
        pairs = value.pairs if isinstance(value, DuplicateKeyObject) else value.items()
        members = [
            f"{encode_basestring(key)}: {format_json(item, location, depth + 1)}" for key, item in pairs
        ]
        return f"{{{', '.join(members)}}}"
    return json.dumps(value)


def matches_record_option(record_path: str, options: FileOptions) -> bool:
    return options.record is None or f".{record_path}".endswith(f".{options.record}")


def choose_record_path(path: Path | str, record_paths: list[str], options: FileOptions) -> str:
    """Return the dotted path that the option `record` names, or else the only one."""
    name = options.record
    matches = [record_path for record_path in record_paths if matches_record_option(record_path, options)]
    if len(matches) == 1:
        return matches[0]
    problem = "has records at several paths" if matches else f"has no {name}. It has"
    raise InputError(
        f"{path} {problem}: {', '.join((matches or record_paths)[:20]) or 'no records'}.",
        f"Choose one. {options.format_hint('record', (matches or record_paths or ['NAME'])[-1])}",
        id="records.ambiguous" if matches else "records.not_found",
        path=path,
    )
