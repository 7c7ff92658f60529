"""JSON: an array of objects, at the top or under a key. It is read an object at a time."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from json import JSONDecodeError
from pathlib import Path
from typing import Any

import pyarrow as pa

from subjob.errors import InputError
from subjob.files import limits
from subjob.files.batches import FileTable
from subjob.files.disk import iter_text_chunks, write_chunks
from subjob.files.formats.flat_json import FlatRecords, parse_flat_items
from subjob.files.formats.json_output import encode_json_array
from subjob.files.formats.records import (
    BATCH_RECORDS,
    JSON_DECODER,
    ParsedRecords,
    build_json_record,
    choose_record_path,
    matches_record_option,
)
from subjob.files.headers import ReadRequest
from subjob.files.options import FileOptions
from subjob.schemas import Schema

_DOCUMENT = "$"  # as in JSONPath: the document is itself the one record
_SCALAR_COLUMN = "value"  # the column of an array of strings, numbers or booleans
_SPACE = re.compile(r"[ \t\r\n]*")
_OBJECTS = re.compile(r"(?s:.*)\},\s*(?=\{)")  # up to what seems to be the start of the last one
_OPEN_STRING = re.compile(r'(?s)"(?:[^"\\]++|\\.)*+\\?\Z')
_LOOK_AHEAD = 16  # characters: a value this near the end of the text read so far may continue


def open_table(path: Path, request: ReadRequest) -> FileTable:
    """One pass stores every array that may hold the records. The choice is made at the end."""
    options, cursor = request.options, _JsonCursor(path, request.options)
    tables: defaultdict[str, _ArrayItems] = defaultdict(lambda: _ArrayItems(path))
    first_items: dict[str, Any] = {}
    key = _DOCUMENT
    if options.record != _DOCUMENT:
        is_array = cursor.peek_character() == "["
        if is_array and options.record:
            choose_record_path(path, [], options)
        for array_key, items in cursor.iter_arrays():
            first = list(islice(items, 1))
            first_items[array_key] = first[0] if first else None
            if matches_record_option(array_key, options):
                tables[array_key].add(chain(first, items))
        cursor.consume_character("")
        key = "" if is_array else _choose_records_key(path, request, first_items, cursor.scalar_keys)
    if key == _DOCUMENT:  # it is one record, so it is small
        cursor = _JsonCursor(path, options)
        tables[key] = _ArrayItems(path)
        tables[key].add([cursor.read_value()])
        cursor.consume_character("")
    return tables[key].build_table(request)


class _ArrayItems:
    """The items of one array. An error in them is raised only if they turn out to be the records."""

    def __init__(self, path: Path) -> None:
        self._path, self._parsed, self._count = path, ParsedRecords(path), 0
        self._error: InputError | None = None
        self._holds_scalars = False

    def add(self, items: Iterable[Any]) -> None:
        batch = []
        for item in items:
            if type(item) is not FlatRecords:
                batch.append(item)
            if type(item) is FlatRecords or len(batch) == BATCH_RECORDS:
                self._store_batch(batch, item if type(item) is FlatRecords else None)
                batch = []
        self._store_batch(batch, None)

    def _store_batch(self, items: list[Any], flat: FlatRecords | None) -> None:
        if self._error:
            return
        if not self._count:
            self._holds_scalars = not flat and not any(isinstance(item, dict | list) for item in items)
        if self._holds_scalars:
            items = [item if isinstance(item, dict) else {_SCALAR_COLUMN: item} for item in items]
        try:
            numbered = enumerate(items, self._count + 1)
            self._parsed.add(build_json_record(number, item, self._path) for number, item in numbered)
            self._count += len(items)
            if flat:
                self._parsed.add_cells(flat.names, flat.to_cells(self._count + 1))
                self._count += flat.record_count
        except InputError as error:
            self._error = error

    def build_table(self, request: ReadRequest) -> FileTable:
        if self._error:
            raise self._error
        return self._parsed.build_table(request, has_typed_strings=True)


def _choose_records_key(
    path: Path, request: ReadRequest, first_items: dict[str, Any], scalar_keys: list[str]
) -> str:
    """Return the dotted key of the array that holds the records, or `_DOCUMENT`."""
    options = request.options
    if options.record:
        return choose_record_path(path, list(first_items), options)
    keys = [key for key, first in first_items.items() if isinstance(first, dict)]
    best = max((request.count_matches(list(first_items[key] or ())) for key in keys), default=0)
    # Values next to an array may describe the array, or they may be a record that contains a list.
    is_record = request.count_matches(scalar_keys) > best if request.schema else scalar_keys and not keys
    # An empty array means "no records" only if no other array has any.
    if not keys and None in first_items.values():
        keys = [key for key, first in first_items.items() if first is None or isinstance(first, list)]
    return choose_record_path(path, [*keys, _DOCUMENT] if is_record or not keys else keys, options)


class _JsonCursor:
    """An offset in a JSON document, of which only a window is in memory."""

    def __init__(self, path: Path, options: FileOptions) -> None:
        self._path, self._chunks = path, iter_text_chunks(path, options)
        self._text, self._offset, self._lines_before = "", 0, 0
        self._searched_window = ""  # each window is searched for flat objects only once
        self.scalar_keys: list[str] = []  # the top-level keys of plain values that were read so far

    def iter_arrays(self, keys: tuple[str, ...] = ()) -> Iterator[tuple[str, Iterator[Any]]]:
        """Yield the key and the items of each array that is not inside another array."""
        if len(keys) > limits.MAX_NESTING:
            raise limits.build_nesting_error(self._path, self._get_line(self._offset))
        if self.peek_character() == "[":
            items = self._iter_items()
            yield ".".join(keys), items
            for _ in items:
                pass
        elif self.peek_character() == "{":
            for _ in self._iter_members("{", "}"):
                key = str(self.read_value())
                self.consume_character(":")
                yield from self.iter_arrays((*keys, key))
        else:
            self.read_value()
            if len(keys) == 1 and len(self.scalar_keys) < limits.MAX_COLUMNS:
                self.scalar_keys += keys

    def _iter_items(self) -> Iterator[Any]:
        """The first item comes alone. After it, many flat objects may come at once, as `FlatRecords`."""
        for number, _ in enumerate(self._iter_members("[", "]")):
            if number and self.peek_character() == "{" and self._searched_window is not self._text:
                self._searched_window, objects = self._text, _OBJECTS.match(self._text, self._offset)
                if objects and (flat := parse_flat_items(objects[0].encode())):
                    self._offset = objects.end()
                    yield flat
            yield self.read_value()

    def _iter_members(self, opening: str, closing: str) -> Iterator[None]:
        """Yield before each member, which the caller then reads."""
        self.consume_character(opening)
        if self.peek_character() != closing:
            yield
            while self.peek_character() == ",":
                self._offset += 1
                yield
        self.consume_character(closing)

    def peek_character(self) -> str:
        while True:
            if (character := self._text[self._offset : self._offset + 1]) > " ":
                return character
            if space := _SPACE.match(self._text, self._offset):
                self._offset = space.end()
            if self._offset < len(self._text) or not self._read_more():
                return self._text[self._offset : self._offset + 1]

    def consume_character(self, character: str) -> None:
        if self.peek_character() != character:
            raise self._build_syntax_error(self._offset, f"Expecting {character or 'the end of the file'}")
        self._offset += 1

    def read_value(self) -> Any:
        self.peek_character()
        while True:
            try:
                value, end = JSON_DECODER.raw_decode(self._text, self._offset)
            except JSONDecodeError as error:
                is_near_end = error.pos > len(self._text) - _LOOK_AHEAD
                may_be_truncated = is_near_end or _OPEN_STRING.match(self._text, error.pos)
                if not (may_be_truncated and self._read_more()):
                    raise self._build_syntax_error(error.pos, error.msg.removesuffix(" at")) from None
            except RecursionError:
                raise limits.build_nesting_error(self._path, self._get_line(self._offset)) from None
            else:
                if end < len(self._text) - _LOOK_AHEAD or not self._read_more():
                    self._offset = end
                    return value

    def _read_more(self) -> bool:
        if len(self._text) - self._offset > limits.MAX_ROW_BYTES:
            raise limits.build_row_size_error(self._path, self._get_line(self._offset))
        if chunk := next(self._chunks, ""):
            self._lines_before += self._text.count("\n", 0, self._offset)
            self._text, self._offset = self._text[self._offset :] + chunk, 0
        return bool(chunk)

    def _get_line(self, offset: int) -> int:
        return self._lines_before + self._text.count("\n", 0, offset) + 1

    def _build_syntax_error(self, offset: int, problem: str) -> InputError:
        return InputError(
            f"{self._path}, line {self._get_line(offset)}, is not JSON: {problem}.",
            "Correct it there. If the file has one object on each line, name it .jsonl.",
            id="json.invalid",
            path=self._path,
            line=self._get_line(offset),
        )


def write(path: Path, batches: Iterable[pa.RecordBatch], schema: Schema, options: FileOptions) -> None:
    write_chunks(path, encode_json_array(batches), options)
