"""Writing XML records."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from xml.parsers import expat

import pyarrow as pa
import pyarrow.compute as pc

from subjob.files.disk import write_chunks
from subjob.files.options import FileOptions
from subjob.files.values.formatting import format_batch
from subjob.files.values.validation_errors import refuse_values
from subjob.schemas import Schema
from subjob.schemas.text import concatenate_to_bytes

_ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"}
_NOT_IN_XML = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x{fffe}\x{ffff}]"


def write(path: Path, batches: Iterable[pa.RecordBatch], schema: Schema, options: FileOptions) -> None:
    write_chunks(path, _iter_chunks(path, batches, schema, options), options)


def _iter_chunks(
    path: Path, batches: Iterable[pa.RecordBatch], schema: Schema, options: FileOptions
) -> Iterator[bytes | memoryview]:
    record, *tags = map(_escape_tag_name, [options.record or "row", *schema.names])
    row_count = 0
    yield f'<?xml version="1.0" encoding="{options.encoding or "UTF-8"}"?>\n<rows>\n'.encode()
    for batch in batches:
        parts: list[pa.Array | str] = []
        for text, name, tag in zip(format_batch(batch, schema, options), schema.names, tags, strict=True):
            illegal = pc.match_substring_regex(text, _NOT_IN_XML)
            refuse_values(illegal, path, row_count, name, "holds a control character, which XML can't carry")
            for character, escape in _ESCAPES.items():
                text = pc.replace_substring(text, character, escape)
            parts += [f"<{tag}>", text, f"</{tag}>"]
        yield concatenate_to_bytes(f"  <{record}>", *parts, f"</{record}>\n")
        row_count += batch.num_rows
    yield b"</rows>\n"


def _escape_tag_name(name: str) -> str:
    """As in SQL/XML, a character that a tag can't hold becomes an escape such as `_x0020_`."""
    return "".join(
        character
        if _is_valid_tag(f"{'a' * bool(index)}{character}a") and name[index : index + 2] != "_x"
        else f"_x{ord(character):04X}_"
        for index, character in enumerate(name)
    )


def _is_valid_tag(text: str) -> bool:
    try:
        expat.ParserCreate(namespace_separator="}").Parse(f"<{text}/>", True)
    except expat.ExpatError:
        return False
    return True
