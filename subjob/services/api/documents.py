"""A reply's body as lists and dictionaries, by the readers of files. Numbers stay as they were written."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit

from subjob.errors import InputError
from subjob.files.formats import delimited, xml_records
from subjob.files.formats.records import JSON_DECODER
from subjob.files.headers import ReadRequest, make_unique_names
from subjob.files.limits import build_nesting_error
from subjob.files.options import FileOptions
from subjob.services.api.pagination_hints import KeyPath
from subjob.services.http import HttpReply

# For each format, a pattern that matches its media types and suffixes.
_FORMATS = {"jsonl": "ndjson|jsonl", "json": "json", "xml": "(?<!xhtml.)xml", "csv": "csv|tsv|tab-separated"}


@dataclass(frozen=True)
class ReplyDocument:
    root: Any
    has_typed_strings: bool = True
    text: str | None = None  # of JSON
    element_paths: Sequence[KeyPath] = ()  # of all the elements of XML
    candidate_paths: Sequence[KeyPath] = ()  # of those that may be the records


def parse_reply(reply: HttpReply, reply_format: str | None, options: FileOptions, name: str) -> ReplyDocument:
    media_type = reply.headers.get("content-type", "").lower()
    is_web_page = reply.status == 200 and "html" in media_type  # a script that crashes leaves a blank one
    if not reply.body.strip() and not is_web_page:
        return ReplyDocument(None)
    charset = re.search(r"charset=\"?([\w-]+)", media_type)
    options = replace(options, encoding=options.encoding or (charset[1] if charset else None))
    match reply_format or _detect_format(media_type.partition(";")[0], reply.url):
        case "xml":
            with _write_temporary_file(reply.body, name) as path:
                root, paths, candidates = xml_records.read_document(path, options)
            return ReplyDocument(root, False, None, paths, candidates)
        case "csv":
            with _write_temporary_file(reply.body, name) as path:
                return ReplyDocument(list(_iter_csv_records(path, options)), False)
        case "jsonl":
            lines = _decode_body(reply.body, options, name).split("\n")
            return ReplyDocument([_parse_json(line, media_type, name) for line in lines if line.strip()])
        case _:
            text = _decode_body(reply.body, options, name)
            return ReplyDocument(_parse_json(text, media_type, name), True, text)


def _detect_format(media_type: str, url: str) -> str:
    hints = media_type, Path(urlsplit(url).path).suffix.lower()
    return next((name for hint in hints for name in _FORMATS if re.search(_FORMATS[name], hint)), "json")


def _decode_body(body: bytes, options: FileOptions, name: str) -> str:
    try:
        return body.decode(options.encoding or "utf-8").removeprefix("\ufeff")
    except LookupError, UnicodeError:
        cause = f"{name} is not text in {options.encoding or 'UTF-8'}."
        raise InputError(cause, "Set encoding, such as cp1252.", id="api.invalid_encoding") from None


def _parse_json(text: str, media_type: str, name: str) -> Any:
    try:
        return JSON_DECODER.decode(text)
    except ValueError as error:
        cause = f"{name} is not JSON: {error}. Its type is {media_type[:50] or 'not stated'}."
        remedy = "Check the path and the login. If the reply is in another format, set format."
        raise InputError(cause, remedy, id="json.invalid") from None
    except RecursionError:
        raise build_nesting_error(name) from None


def _iter_csv_records(path: Path, options: FileOptions) -> Iterator[Any]:
    table = delimited.open_table(path, ReadRequest(None, replace(options, header_row=1)))
    names = make_unique_names(table.headers)
    for cells in table.scan(range(len(names))):
        rows = zip(*(column.to_pylist() for column in cells.columns), strict=True)
        yield from (dict(zip(names, row, strict=True)) for row in rows)
        yield from cells.malformed


@contextmanager
def _write_temporary_file(body: bytes, name: str) -> Iterator[Path]:
    with TemporaryDirectory() as directory:
        (path := Path(directory, "reply")).write_bytes(body)
        try:
            yield path
        except InputError as error:
            error.cause = error.cause.replace(str(path), name)
            raise
