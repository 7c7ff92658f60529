"""The fast path for JSON objects whose values are not nested: a block at a time, with no Python loop.

Arrow's own JSON reader would turn decimals into floats. Here, one regular expression proves that the block
holds only flat objects. After that, the offsets of the quotes are enough to slice out every key and value.
"""

import json
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from subjob.files.batches import Cells
from subjob.schemas.text import has_any_character

_STRING = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"'
_NUMBER = r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?"
_MEMBER = rf"{_STRING}: ?(?:{_STRING}|{_NUMBER}|true|false|null)"
_SPACE = r"[ \t\r\n]*"
_LINES = rf"\A(?:\{{ *{_MEMBER} *(?:, *{_MEMBER} *)*\}} *\r?\n)+\z"
_ITEMS = rf"\A(?:\{{{_SPACE}{_MEMBER}{_SPACE}(?:,{_SPACE}{_MEMBER}{_SPACE})*\}}{_SPACE},{_SPACE})+\z"
_VALUE_TERMINATORS = " \t\r\n,{}"
_CELLS_PER_VALUE = 50  # if records share fewer of their keys, a table of the whole block would be too large


class FlatRecords(NamedTuple):
    names: list[str]
    columns: list[pa.Array]
    typed: dict[int, pa.Array]

    @property
    def record_count(self) -> int:
        return len(self.columns[0])

    def to_cells(self, first_row: int) -> Cells:
        return Cells(self.columns, pa.arange(first_row, first_row + self.record_count), typed=self.typed)


def parse_flat_lines(block: bytes) -> FlatRecords | None:
    """Parse one object on each line. Return None if any line needs the general parser."""
    return _parse_flat_records(block if block.endswith(b"\n") else block + b"\n", _LINES)


def parse_flat_items(block: bytes) -> FlatRecords | None:
    """Parse objects that are each followed by a comma. Return None if any needs the general parser."""
    return _parse_flat_records(block, _ITEMS)


def _parse_flat_records(block: bytes, regex: str) -> FlatRecords | None:
    if not pc.match_substring_regex(_slice_text(block, [0, len(block)]).view(pa.binary()), regex).true_count:
        return None
    has_escapes = b"\\" in block
    plain = block.replace(b"\\\\", b"__").replace(b'\\"', b"__") if has_escapes else block
    bounds, records, is_string, is_null = _locate_members(np.frombuffer(plain, np.uint8))
    slices = _slice_text(block, bounds.ravel())  # for each member: its key, a gap, its value and a gap
    keys = slices.take(np.arange(0, len(slices), 4)).dictionary_encode()
    shape = len(keys.dictionary), int(records[-1]) + 1
    if shape[0] * shape[1] > _CELLS_PER_VALUE * len(keys):
        return None
    members = np.full(shape, -1, np.int32)
    members[keys.indices.to_numpy(), records] = np.arange(len(keys))
    try:
        names = _unescape_strings(keys.dictionary).to_pylist()
        if (members >= 0).sum() < len(keys) or len(set(names)) < len(names):  # a key is given twice
            return None
        columns, typed = [], {}
        for index, member in enumerate(members):
            is_missing = (member < 0) | is_null[member]
            values = slices.take(pa.array(member * 4 + 2, mask=is_missing))
            if (is_typed := ~(is_missing | is_string[member])).any():
                typed[index], trimmed = pa.array(is_typed), pc.ascii_rtrim(values, _VALUE_TERMINATORS)
                values = trimmed if is_typed.all() else pc.if_else(typed[index], trimmed, values)
            columns.append(_unescape_strings(values) if has_escapes else values)
    except UnicodeEncodeError:  # half of a surrogate pair
        return None
    return FlatRecords(names, columns, typed)


def _locate_members(data: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """For each member: where its key and its value start and end, its object, and if it is a string, or null.

    A value that is not a string is taken to end where the next key starts.
    """
    quotes = np.flatnonzero(data == ord('"')).astype(np.int32)
    keys = np.flatnonzero(data[quotes[1::2] + 1] == ord(":")) * 2  # the numbers of their opening quotes
    openings, closings = quotes[keys], quotes[keys + 1]
    starts = closings + 2
    starts += data[starts] == ord(" ")
    first = data[starts]
    is_string = first == ord('"')
    ends = np.append(quotes, np.int32(len(data)))[keys + 2 + is_string]

    quotes_before = np.searchsorted(quotes, np.flatnonzero(data == ord("{")).astype(np.int32))
    first_members = np.searchsorted(keys, quotes_before[quotes_before % 2 == 0])  # the others are in strings
    records = np.repeat(np.arange(len(first_members)), np.diff(first_members, append=len(keys)))
    bounds = np.stack([openings + 1, closings, starts + is_string, ends], axis=1)
    return bounds, records, is_string, first == ord("n")


def _slice_text(block: bytes, offsets: list[int] | np.ndarray) -> pa.Array:
    """Return the text between each offset and the next, without a copy."""
    buffers = [None, pa.py_buffer(np.asarray(offsets, np.int32)), pa.py_buffer(block)]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


def _unescape_strings(text: pa.Array) -> pa.Array:
    if not has_any_character(text, "\\"):
        return text
    distinct = text.dictionary_encode()
    values = json.loads('["' + '","'.join(distinct.dictionary.to_pylist()) + '"]')
    return pa.array(values, pa.string()).take(distinct.indices)
