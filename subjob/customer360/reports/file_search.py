"""Finding the files that contain a customer's identifiers. A file that can't be searched counts too."""

import bz2
import gzip
import json
import lzma
import re
import zlib
from collections.abc import Callable, Collection, Iterator
from html import escape, unescape
from io import TextIOWrapper
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

import pyarrow as pa
import pyarrow.parquet as pq

from subjob.configuration.settings import RUNS_DIRECTORY
from subjob.files.disk import get_schema_path

_CHUNK_CHARACTERS = 4_000_000
_OVERLAP = 2_000  # more than any id or email
_MAX_NESTING = 4  # archives within archives
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
# The first bytes of formats whose text can't be searched.
_UNSEARCHABLE_SIGNATURES = {
    "PDF": b"%PDF",
    "7-Zip": b"7z\xbc\xaf",
    "RAR": b"Rar!",
    "Zstandard": b"\x28\xb5\x2f\xfd",
    "LZ4": b"\x04\x22\x4d\x18",
    "Arrow": b"ARROW1",
    "Avro": b"Obj\x01",
    "ORC": b"ORC\n",
    "PostgreSQL dump": b"PGDMP",
}
_READ_ERRORS = (OSError, EOFError, RuntimeError, BadZipFile, lzma.LZMAError, zlib.error, pa.ArrowException)
_NOT_PRINTABLE_ASCII = re.compile(r"[^ -~]+")
_POSITIONAL_NAME = re.compile(r"\.(pos|fwf)\b", re.IGNORECASE)


def find_files_containing(directory: Path, texts: Collection[str]) -> list[Path]:
    """Return the files that contain one of `texts` in any letter case, and those that can't be searched."""
    matcher = _TextMatcher(texts)
    matching_paths = []
    paths = {*directory.rglob("*"), *(directory / RUNS_DIRECTORY).rglob("*")}  # runs/ may be a symbolic link
    for path in sorted(filter(Path.is_file, paths)):
        try:
            with path.open("rb") as file:
                is_positional = bool(_POSITIONAL_NAME.search(path.name)) or get_schema_path(path).exists()
                if any(matcher.matches(text, is_positional) for text in _iter_text_chunks(file)):
                    matching_paths.append(path)
        except _READ_ERRORS:
            matching_paths.append(path)
    return matching_paths


class _TextMatcher:
    def __init__(self, texts: Collection[str]) -> None:
        self._encodings = {
            encoded.lower()
            for text in texts
            for encoded in (
                text,
                escape(text, quote=False),
                json.dumps(text)[1:-1],
                json.dumps(text, ensure_ascii=False)[1:-1],
            )
        }
        alternatives = "|".join(map(re.escape, self._encodings))
        self._delimited_pattern = re.compile(rf"(?<![\w@])(?<!\w[.-])(?:{alternatives})(?![\w@]|[.-]\w)")

    def matches(self, text: str, is_positional: bool) -> bool:
        if "\0" in text or "\ufffd" in text:  # binary, or another encoding: compare only ASCII
            ascii_text = _NOT_PRINTABLE_ASCII.sub("", text)
            return any(_NOT_PRINTABLE_ASCII.sub("", encoded) in ascii_text for encoded in self._encodings)
        if not any(encoded in text for encoded in self._encodings):
            return False
        # Positional values have no delimiter.
        return is_positional or bool(self._delimited_pattern.search(text))


def _iter_text_chunks(file: IO[bytes], nesting: int = 0) -> Iterator[str]:
    """Yield the file's text in lower case, in overlapping chunks. Its signature selects the decoder."""
    header = file.read(8)
    file.seek(0)
    if nesting > _MAX_NESTING or header.startswith(tuple(_UNSEARCHABLE_SIGNATURES.values())):
        raise OSError("The file can't be searched.")
    openers = (opener for signature, opener in _DECOMPRESSORS.items() if header.startswith(signature))
    if decompress := next(openers, None):
        with decompress(file) as unpacked:
            yield from _iter_text_chunks(unpacked, nesting + 1)
    elif header.startswith(b"PK\x03\x04"):  # also a workbook
        with ZipFile(file) as archive:
            for name in archive.namelist():
                with archive.open(name) as member:
                    yield from _iter_text_chunks(member, nesting + 1)
    elif header.startswith(b"PAR1"):
        for batch in pq.ParquetFile(file).iter_batches(10_000):
            for column in batch.columns:
                yield "\n".join(map(str, column.to_pylist())).lower()
    else:
        text, tail = TextIOWrapper(file, "utf-8", errors="replace"), ""
        while chunk := text.read(_CHUNK_CHARACTERS).lower():
            yield tail + chunk
            if "&#" in chunk:  # a workbook or XML may hold À as &#192;
                yield unescape(tail + chunk).lower()
            tail = chunk[-_OVERLAP:]
        text.detach()
