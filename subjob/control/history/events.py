"""The journal's events, newest first, from the warehouse and from the JSON Lines files alike."""

import heapq
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from subjob.control.monitoring.journal_tables import EVENTS, EVENTS_TABLE
from subjob.databases import Database

# etl_events has no index but its key, so it is read backwards in growing ranges of the key.
_FIRST_RANGE, _LARGEST_RANGE = 5_000, 200_000
_FILE_NAME = re.compile(rf"{EVENTS_TABLE}_\d{{8}}\.jsonl")


class Event(NamedTuple):
    moment: datetime
    run_id: str
    parent_id: str | None
    root_id: str
    job_name: str
    step_name: str | None
    context_name: str
    kind: str
    code: int | None
    duration_ms: int | None
    row_count: int | None
    message: str | None
    format_version: int

    @property
    def details(self) -> dict[str, Any]:
        """The JSON object in its message, if there is one."""
        try:
            details = json.loads(self.message or "{}")
        except ValueError:
            return {}
        return details if isinstance(details, dict) else {}


class Substring(str):
    """In an `EventFilter`, it matches any text that contains it, in any letter case."""


EventFilter = Mapping[str, str | int | None]  # the values that an event's columns must have


@dataclass(frozen=True)
class JournalReader:
    directory: Path
    warehouse: Database | None  # None if there is no table to read

    def iter_events(self, *filters: EventFilter) -> Iterator[Event]:
        """Lazily yield the events that match any of `filters`."""
        streams = self._iter_table_events(filters), self._iter_file_events(filters)
        return heapq.merge(*streams, key=lambda event: event.moment, reverse=True)

    def list_files(self) -> list[Path]:
        paths = self.directory.glob(f"{EVENTS_TABLE}_*.jsonl")
        return sorted((path for path in paths if _FILE_NAME.fullmatch(path.name)), reverse=True)

    def _iter_table_events(self, filters: Sequence[EventFilter]) -> Iterator[Event]:
        if not (db := self.warehouse):
            return
        table = db.table(EVENTS_TABLE, EVENTS)
        condition = sa.or_(*(sa.and_(*_build_conditions(table, values)) for values in filters))
        query = sa.select(*(table.c[name] for name in Event._fields)).where(condition)
        first = db.execute(sa.select(sa.func.min(table.c.event_id))).scalar()
        last = db.execute(sa.select(sa.func.max(table.c.event_id))).scalar()
        size = _FIRST_RANGE
        while last is not None and last >= first:
            in_range = table.c.event_id.between(last - size + 1, last)
            yield from map(Event._make, db.execute(query.where(in_range).order_by(table.c.event_id.desc())))
            last, size = last - size, min(size * 2, _LARGEST_RANGE)

    def _iter_file_events(self, filters: Sequence[EventFilter]) -> Iterator[Event]:
        # Looking for a value in the line is much faster than parsing the line.
        hints = (next((value for value in values.values() if type(value) is str), None) for values in filters)
        patterns = ("" if hint is None else json.dumps(hint, ensure_ascii=False) for hint in hints)
        search_hints = re.compile("|".join(map(re.escape, patterns)).encode()).search
        for path in self.list_files():
            for event in map(parse_event, filter(search_hints, reversed(path.read_bytes().splitlines()))):
                if event and any(_is_match(event, event_filter) for event_filter in filters):
                    yield event


def open_journal(directory: Path, warehouse: Database | None) -> JournalReader:
    return JournalReader(directory, warehouse if warehouse and warehouse.has_table(EVENTS_TABLE) else None)


def parse_event(line: bytes) -> Event | None:
    """Return None if the line is not an event, as when a full disk has truncated it."""
    try:
        values = json.loads(line)
        values["moment"] = datetime.fromisoformat(values["moment"])
        return Event._make(values[name] for name in Event._fields)
    except ValueError, KeyError, TypeError:
        return None


def _build_conditions(table: sa.FromClause, values: EventFilter) -> Iterator[sa.ColumnElement[bool]]:
    for name, value in values.items():
        if isinstance(value, Substring):
            yield table.c[name].icontains(str(value), autoescape=True)
        else:
            yield table.c[name] == value  # None gives IS NULL


def _is_match(event: Event, event_filter: EventFilter) -> bool:
    return all(
        value.lower() in (getattr(event, name) or "").lower()
        if isinstance(value, Substring)
        else getattr(event, name) == value
        for name, value in event_filter.items()
    )
