"""Flattens records: an object becomes columns, and a list becomes JSON text or a child table's rows."""

from array import array
from collections.abc import Collection, Sequence
from typing import Any

from subjob.errors import InputError
from subjob.files.batches import MalformedRow
from subjob.files.formats.records import JsonNumber, format_json
from subjob.files.limits import MAX_NESTING, build_nesting_error
from subjob.services.api.pagination_hints import Envelope, parse_count, read_pagination_hints
from subjob.sources.records import RecordSpool

POSITION = "_position"  # of a child's row in its list, from 1
_OFFSET_FIELDS = ("startAt", "startIndex", "start_at", "start", "offset", "skip")


def format_parent_column(key: str) -> str:
    return f"_parent_{key}"


class _RepeatedFieldError(Exception):
    """Two values would go into one column."""


class Flattener:
    """Splits records between the spool of their own table, and one spool for each list in `children`."""

    def __init__(
        self,
        source_name: str,
        children: Collection[str] = (),
        key: Sequence[str] = (),
        keep_json: Collection[str] = (),
        cursor_field: str | None = None,
    ) -> None:
        self.records = RecordSpool(source_name)
        self.children = {field: RecordSpool(f"{field} in {source_name}") for field in children}
        self.parents = RecordSpool(source_name)  # each record's key, under the child tables' column names
        self._cursor_field = cursor_field
        self.seen_children: set[str] = set()
        self._offset_fields = {
            field: {field[: field.rfind(".") + 1] + name for name in _OFFSET_FIELDS} for field in children
        }
        self.key, self._json_names = key, {*children, *keep_json}
        # For each of those spools, the number of the record that each of its rows came from.
        self.parent_row_numbers = {spool: array("q") for spool in (self.parents, *self.children.values())}

    @property
    def spools(self) -> list[RecordSpool]:
        return [self.records, self.parents, *self.children.values()]

    def flush(self) -> None:
        for spool in self.spools:
            spool.flush()

    def add(self, record: Any) -> None:
        if (fields := self._flatten(record, self.records, self._json_names)) is None:
            return
        if self._cursor_field and fields.get(self._cursor_field) == "":
            fields[self._cursor_field] = None
        if self.children:
            self.parents.add(parent := {format_parent_column(name): fields.get(name) for name in self.key})
            for field in self.children.keys() & fields.keys():
                self._add_children(field, fields, parent)
            for spool, row_numbers in self.parent_row_numbers.items():
                row_numbers.extend([self.records.record_count + 1] * (spool.record_count - len(row_numbers)))
        self.records.add(fields)

    def _add_children(self, field: str, fields: dict[str, Any], parent: dict[str, Any]) -> None:
        self.seen_children.add(field)
        items, spool = fields.pop(field), self.children[field]
        if not isinstance(items, list):  # XML has no list of one
            items = [] if items is None else [items]
        self._check_list_complete(field, fields, len(items))
        for position, item in enumerate(items, 1):
            item = item if isinstance(item, dict) else {"value": item}
            if (row := self._flatten(item, spool, ())) is not None:
                spool.add(parent | {POSITION: JsonNumber(position)} | row)

    def _check_list_complete(self, field: str, fields: dict[str, Any], size: int) -> None:
        """An API may embed only the first page of a list in a record, with pagination hints beside it."""
        container = field[: field.rfind(".") + 1]
        prefixes = (f"{field}@", container) if container else f"{field}@"
        names = (name for name in fields if name.startswith(prefixes))
        metadata = {tuple(name.replace("@", ".").split(".")): fields[name] for name in names}
        offsets = (fields[name] for name in fields.keys() & self._offset_fields[field])
        has_offset = any(parse_count(offset) is not None for offset in offsets)
        if not (metadata or has_offset):
            return
        hints = read_pagination_hints(metadata, {})
        counts = [total.number for total in hints.totals if not total.name.endswith(".total")]  # or an amount
        siblings: Envelope = {
            (name.removeprefix(container),): value
            for name, value in fields.items()
            if name.startswith(container) and "." not in name.removeprefix(container)
        }
        paging = read_pagination_hints(siblings, {})
        # Beside paging fields, `total` is a count. At the record's top level, that takes two of them.
        is_page = (any if container else all)((has_offset, paging.page_size))
        if is_page and paging.total:
            counts.append(paging.total.number)
        is_full = has_offset and not paging.total and paging.page_size and 0 < paging.page_size.number <= size
        has_next_page = hints.more_flag or hints.next_url or (is_full and not paging.is_last)
        if has_next_page or max(counts, default=0) > size:
            raise InputError(
                f"Record {self.records.record_count + 1:,} of "
                f"{self.records.source_name} has only a part of its {field}.",
                "Nothing was written. Load that list from its own path in the API.",
                id="api.incomplete_list",
                column=field,
                row=self.records.record_count + 1,
            )

    def _flatten(self, record: Any, spool: RecordSpool, json_names: Collection[str]) -> dict[str, Any] | None:
        if isinstance(record, MalformedRow):
            spool.reject(record.fields, record.reason)
            return None
        reason = "is not an object"
        if isinstance(record, dict):
            fields: dict[str, Any] = {}
            try:
                self._add_fields(fields, record, "", json_names, 1)
                return fields
            except _RepeatedFieldError:
                reason = "gives a key twice"
        spool.reject([format_json(record, spool.source_name)], reason)
        return None

    def _add_fields(
        self, fields: dict[str, Any], values: Any, prefix: str, json_names: Collection[str], depth: int
    ) -> None:
        if depth > MAX_NESTING:
            raise build_nesting_error(f"A record of {self.records.source_name}")
        if type(values) is not dict:
            raise _RepeatedFieldError
        for key, value in values.items():
            name = prefix + key if key else prefix[:-1]  # the text of an XML element that has attributes
            if isinstance(value, dict) and name not in json_names:
                if value:
                    self._add_fields(fields, value, f"{name}.", json_names, depth + 1)
                    continue
                value = None
            if name in fields:
                raise _RepeatedFieldError
            fields[name] = value
