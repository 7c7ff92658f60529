"""Finding the records in a reply, and the envelope's values."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any

from subjob.errors import InputError, ServiceError, UsageError
from subjob.files.formats.records import choose_record_path
from subjob.files.limits import MAX_NESTING, build_nesting_error
from subjob.files.options import FileOptions
from subjob.services.api.documents import ReplyDocument, parse_reply
from subjob.services.api.pagination_hints import Envelope, KeyPath, PaginationHints, read_pagination_hints
from subjob.services.api.request import ApiRequest
from subjob.services.http import HttpReply
from subjob.services.http.calls import find_reported_error

_ROOT_PATH = "$"  # as in JSONPath: the reply is itself the one record
_RECORD_KEYS = ("data", "results", "items", "records", "value", "values")
_PLAIN_PREFIX = re.compile(r"""\$(?:\.[^\W\d][\w-]*|\['[^']*'\]|\["[^"]*"\])*""")


@dataclass(frozen=True)
class Page:
    reply: HttpReply
    items: Sequence[Any]  # what the API counts as this page
    records: Sequence[Any]  # the same, unless a JSONPath chooses among the items or inside them
    envelope: Envelope
    hints: PaginationHints
    has_typed_strings: bool  # the format has numbers of its own

    def find_values(self, field: str) -> list[Any]:
        """Return the envelope's values whose dotted path ends with `field`."""
        return [value for path, value in self.envelope.items() if f".{'.'.join(path)}".endswith(f".{field}")]


class PageReader:
    """The first page that has records decides where they are in all the others."""

    def __init__(self, request: ApiRequest, options: FileOptions) -> None:
        self._request, self._options = request, options
        self._record_path: KeyPath | None = None
        self._first_keys: set[str] = set()

    def read_page(self, reply: HttpReply, name: str) -> Page:
        """`name` identifies the page in messages."""
        document = parse_reply(reply, self._request.format, self._options, name)
        root, record = document.root, self._request.record or ""
        if message := find_reported_error(root):
            cause = f"{name} reports an error: {message}."
            remedy = "Nothing was written. Check path and body, and the login's privileges."
            raise ServiceError(cause, remedy, id="api.reported_error", status=reply.status)
        if not root or (record == _ROOT_PATH and isinstance(root, dict) and not document.element_paths):
            items = records = [root] if root else []
            envelope: Envelope = {}
        elif record.startswith("$") and record != _ROOT_PATH:
            items, records = self._select_by_json_path(document, record, name)
            envelope = _build_envelope(root, items, name)
        else:
            items = records = self._select_by_name(document, name)
            envelope = _build_envelope(root, items, name)
        hints = read_pagination_hints(envelope, reply.headers)
        return Page(reply, items, records, envelope, hints, document.has_typed_strings)

    def _select_by_name(self, document: ReplyDocument, name: str) -> list[Any]:
        root = document.root
        is_unnamed = self._request.record in (None, _ROOT_PATH) and self._record_path is None
        if isinstance(root, list) and is_unnamed:
            return root
        if not isinstance(root, dict):
            cause = f"{name} is not an object with records in it."
            raise InputError(cause, "Check path and record.", id="api.invalid_reply")
        if self._record_path is None:
            self._record_path, self._first_keys = self._choose_record_path(document, name), set(root)
            if self._record_path is None:
                return []
        items = _get_values_at(root, self._record_path)
        if not items and dict(_walk_values(root, name)).get(self._record_path) != []:
            self._check_reply_without_records(root, ".".join(self._record_path), name)
        return items

    def _choose_record_path(self, document: ReplyDocument, name: str) -> KeyPath | None:
        """Return None if this reply has no records."""
        record, values = self._request.record, dict(_walk_values(document.root, name))
        lists = [path for path in values if _is_object_list(values[path]) and not _get_links(values[path])]
        total = read_pagination_hints(_build_envelope(document.root, [], name), {}).total
        is_empty_xml = document.element_paths and not any(document.root.values())
        if not lists and (is_empty_xml or (total and not total.number)):
            return None
        if record == _ROOT_PATH:
            return document.element_paths[0]
        if record:
            paths = document.element_paths or [
                path for path in values if not isinstance(values[path], str | bool)
            ]
            paths = [path for path in paths if ".".join(path) == record] or paths
        elif document.element_paths:  # the root's own values only describe the page
            paths = [path for path in document.candidate_paths if len(path) > 1 and path[-1] != "link"]
        else:
            empty = [path for path in values if values[path] in ([], None) and path[-1] in _RECORD_KEYS]
            if not lists and (empty or [] in values.values()):
                return None
            paths = lists + empty
        if not paths and not record:
            cause = f"{name} has no list of records. It has: {', '.join(map('.'.join, list(values)[:20]))}."
            remedy = "Check path. If the reply is itself the one record, set record to $."
            raise InputError(cause, remedy, id="records.not_found")
        by_name = {".".join(path): path for path in paths}
        return by_name[choose_record_path(name, list(by_name), self._options)]

    def _select_by_json_path(
        self, document: ReplyDocument, path: str, name: str
    ) -> tuple[list[Any], list[Any]]:
        import jsonpath

        # A filter must compare real numbers. The values are then taken from the exact document.
        plain = document.root if document.text is None else json.loads(document.text)
        prefix = next(_PLAIN_PREFIX.finditer(path))[0]
        try:
            matches, containers = (
                [reduce(getitem, match.parts, document.root) for match in jsonpath.finditer(query, plain)]
                for query in (path, prefix)
            )
        except jsonpath.JSONPathError as error:
            cause = f"record is not a valid JSONPath: {error.args[0]}."
            raise UsageError(
                cause, "Write it like $.data.orders[*].", id="parameter.invalid", parameter="record"
            ) from None
        records = [item for match in matches if match is not None for item in _ensure_list(match)]
        if isinstance(document.root, dict):
            self._first_keys = self._first_keys or (set(document.root) if containers else set())
            if not containers:
                self._check_reply_without_records(document.root, prefix, name)
        return containers[0] if containers and isinstance(containers[0], list) else records, records

    def _check_reply_without_records(self, root: dict[str, Any], path: str, name: str) -> None:
        """A last page may leave its records out. A reply of another shape may be an error with status 200."""
        hints = read_pagination_hints(_build_envelope(root, [], name), {})
        is_end = hints.is_last or hints.done or (hints.total and not hints.total.number)
        if not (root.keys() <= self._first_keys or is_end):
            cause = f"{name} has no {path}. It has: {', '.join(list(root)[:20])}."
            remedy = "Nothing was written. Check record, and that the service is working."
            raise InputError(cause, remedy, id="records.not_found")


def _walk_values(
    values: dict[str, Any], name: str, path: KeyPath = (), skip: Any = ()
) -> Iterator[tuple[KeyPath, Any]]:
    """Yield every value that is not inside a list, or inside an object whose id is in `skip`."""
    if len(path) > MAX_NESTING:
        raise build_nesting_error(name)
    for key, value in values.items():
        yield (*path, key), value
        if isinstance(value, dict) and id(value) not in skip:
            yield from _walk_values(value, name, (*path, key), skip)


def _build_envelope(root: Any, items: Sequence[Any], name: str) -> Envelope:
    envelope: dict[KeyPath, Any] = {}
    for path, value in _walk_values(root, name, skip=set(map(id, items))) if isinstance(root, dict) else ():
        if links := _get_links(value):
            envelope |= {(*path, relation): url for relation, url in links.items()}
        elif not _is_object_list(value) and not isinstance(value, dict):
            envelope[path] = value
    return envelope


def _get_links(value: Any) -> dict[str, Any]:
    """Return the URLs in a list such as [{"rel": "next", "href": "…"}], by relation."""
    links = {}
    for link in _ensure_list(value):
        relation = isinstance(link, dict) and (link.get("rel") or link.get("relation"))
        if not isinstance(relation, str) or not (url := link.get("href") or link.get("url")):
            return {}
        links[relation] = url
    return links


def _get_values_at(root: Any, path: KeyPath) -> list[Any]:
    values = [root]
    for key in path:
        children = (value.get(key) for value in values if isinstance(value, dict))
        values = [item for value in children if value not in (None, {}) for item in _ensure_list(value)]
    return values


def _ensure_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_object_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)
