"""Rows as JSON objects, built a column at a time."""

import json
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from subjob.schemas.text import concatenate, concatenate_to_bytes, has_any_character, map_where, to_plain_text

_CONTROL_CHARACTERS = "".join(map(chr, range(32)))


def encode_json_lines(batches: Iterable[pa.RecordBatch]) -> Iterator[bytes | memoryview]:
    for batch in batches:
        yield concatenate_to_bytes(*_build_object_parts(batch.schema.names, batch.columns), "\n")


def encode_json_array(batches: Iterable[pa.RecordBatch]) -> Iterator[bytes | memoryview]:
    yield b"["
    is_first = True
    for batch in batches:
        if batch.num_rows:
            objects = concatenate_to_bytes(",\n  ", *_build_object_parts(batch.schema.names, batch.columns))
            yield objects[1:] if is_first else objects
            is_first = False
    yield b"]\n" if is_first else b"\n]\n"


def encode_json_values(values: pa.Array) -> pa.Array:
    arrow_type = values.type
    if pa.types.is_struct(arrow_type):
        objects = concatenate(*_build_object_parts(arrow_type.names, values.flatten()))
        return pc.if_else(values.is_valid(), objects, None)
    if pa.types.is_map(arrow_type):
        entry_type = pa.struct([arrow_type.key_field, arrow_type.item_field])
        return encode_json_values(values.cast(pa.list_(entry_type)))
    if pa.types.is_nested(arrow_type):
        lists = values.cast(pa.list_(arrow_type.value_type))
        items = pa.ListArray.from_arrays(lists.offsets, encode_json_values(lists.values).fill_null("null"))
        arrays = concatenate("[", pc.binary_join(items, ", "), "]")
        return pc.if_else(values.is_valid(), arrays, None)
    text = to_plain_text(values)
    if pa.types.is_floating(arrow_type):  # JSON has no number for NaN or infinity
        return map_where(text, pc.invert(pc.is_finite(values)), json.dumps)
    if pa.types.is_integer(arrow_type) or pa.types.is_decimal(arrow_type) or pa.types.is_boolean(arrow_type):
        return text
    if pa.types.is_timestamp(arrow_type):
        text = pc.replace_substring(text, " ", "T")
    return _encode_strings(text)


def _build_object_parts(names: list[str], columns: list[pa.Array]) -> list[pa.Array | str]:
    parts: list[pa.Array | str] = []
    for name, values in zip(names, columns, strict=True):
        key = json.dumps(name, ensure_ascii=False)
        parts += [f"{', ' if parts else '{'}{key}: ", pc.fill_null(encode_json_values(values), "null")]
    return [*parts, "}"]


def _encode_strings(text: pa.Array) -> pa.Array:
    quoted = concatenate('"', text, '"')
    if not has_any_character(text, '"\\' + _CONTROL_CHARACTERS):
        return quoted
    needs_escapes = pc.match_substring_regex(text, r'["\\\x00-\x1f]')
    return map_where(quoted, needs_escapes, json.JSONEncoder(ensure_ascii=False).encode, text)
