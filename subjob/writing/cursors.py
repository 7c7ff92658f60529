"""The cursors of incremental loads. They are stored in the target, in the same transaction as the rows.

The highest value that a load has seen is not a safe starting point: a transaction that is still open may
commit a lower one, and local time repeats an hour when clocks change. So a value becomes the starting point
only after a later load, which began at least `overlap` after the value was seen, has read past it again.
"""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, date, datetime, timedelta, tzinfo
from decimal import Decimal
from hashlib import sha256
from heapq import nlargest
from itertools import pairwise
from typing import Any

import sqlalchemy as sa

from subjob.databases import Database
from subjob.databases.operations.table_copy import CURSORS_TABLE
from subjob.databases.operations.triggers import KeyValues, encode_key_bytes, parse_key
from subjob.errors import SubjobError, TransientError, UsageError
from subjob.schemas import Column, Schema

CursorValue = Decimal | datetime | date

HISTORY_SOURCE = "(history)"  # marks a row of `history_records`
FIELDS_SOURCE = "(fields)"  # marks a row of `sparse_columns`
OVERLAP_MINUTES = 180
MAX_OUTLIERS = 1_000  # rows
_FIRST_OVERLAP_OF_NUMBERS = 10_000

_SCHEMA = Schema(
    [
        Column("id", length=32, key=True),
        Column("table_name", length=512),
        Column("source_name", length=512),
        Column("column_name", length=512),
        Column("read_from", length=100),
        Column("highest", length=100),
        Column("highest_seen_at", length=100),
        Column("fields"),
    ]
)


@dataclass(frozen=True)
class CheckState:
    """How far the comparison of a copy with its source has come. See `tables/reconciliation.py`."""

    key_types: tuple[str, ...]  # the name and the kind of each column of the two keys below
    after: KeyValues = ()  # the next slice starts after this key
    last: KeyValues = ()  # this round of slices ends at this key
    has_unmatched_rows: bool = False  # the last load kept rows that don't match its filter
    where: str = ""  # the copy's filter
    row_count: int | None = None  # of the target after the last load, if this copy inserted all its rows


@dataclass(frozen=True)
class Cursor:
    """How far one source has been loaded into one table."""

    id: str
    table: str
    source: str
    column: str
    read_from: CursorValue | None = None  # the next load reads this value and higher ones; None: everything
    highest: CursorValue | None = None  # the value that will become `read_from`
    highest_seen_at: datetime | None = None
    fields: tuple[str, ...] = ()  # those that an API has given so far
    is_stored: bool = False
    check: CheckState | None = None
    before_advance: Cursor | None = field(default=None, compare=False, repr=False)  # not stored

    def reset(self) -> Cursor:
        return replace(self, read_from=None, highest=None, highest_seen_at=None, before_advance=None)

    def undo_advance(self) -> Cursor:
        """Return the cursor at the position that this load read from, so that the next load repeats it."""
        start = self.before_advance or self
        return replace(
            self, read_from=start.read_from, highest=start.highest, highest_seen_at=start.highest_seen_at
        )

    def is_ahead_of_clock(self, zone: tzinfo) -> bool:
        """Whether `highest` was in the future when it was seen. It may have been stored in another zone."""
        if self.highest is None or self.highest_seen_at is None:
            return False
        present = _convert_like(self.highest, self.highest_seen_at.astimezone(zone))
        return present is not None and is_lower(present, self.highest)

    def advance(
        self, highest: CursorValue | None, started_at: datetime, seen_at: datetime, overlap: timedelta
    ) -> Cursor:
        """Return the cursor after a load that began at `started_at`, and saw `highest` at `seen_at`."""
        advanced_cursor = replace(self, highest_seen_at=seen_at, before_advance=self)
        if self.highest is None or self.highest_seen_at is None or not is_comparable(highest, self.highest):
            read_from = None if highest is None else _subtract_overlap(highest, overlap)
            return replace(advanced_cursor, read_from=read_from, highest=highest)
        if started_at < self.highest_seen_at + overlap:
            return self
        if highest is None or is_lower(highest, self.highest):
            highest = self.highest
        return replace(advanced_cursor, read_from=self.highest, highest=highest)


def parse_overlap(minutes: float) -> timedelta:
    if not 0 <= minutes <= 525_600:
        raise UsageError(
            "overlap_minutes must be from 0 to 525600 (one year).",
            id="parameter.invalid",
            parameter="overlap_minutes",
        )
    return timedelta(minutes=minutes)


def parse_value(text: str) -> CursorValue:
    """Parse a number, or a date or a timestamp in ISO format. Anything else raises a `ValueError`."""
    if text.lstrip("-").replace(".", "", 1).isdecimal():
        return Decimal(text)
    return date.fromisoformat(text) if len(text) == len("YYYY-MM-DD") else datetime.fromisoformat(text)


def is_comparable(value: CursorValue | None, other: CursorValue) -> bool:
    has_zone = bool(getattr(value, "tzinfo", None)) == bool(getattr(other, "tzinfo", None))
    return value is None or (type(value) is type(other) and has_zone)


def is_lower(value: CursorValue, other: CursorValue) -> bool:
    return bool(value < other)  # type: ignore[operator]


def get_upper_bound(sample: CursorValue, zone: tzinfo, now: datetime | None = None) -> CursorValue | None:
    """Return the present, in the type of `sample`. A future row must not move the cursor past the others."""
    local = (now or datetime.now(UTC)).astimezone(zone)
    if not getattr(sample, "tzinfo", None):
        # In the first pass of a repeated hour, later rows will get values up to that hour lower.
        local -= local.replace(fold=1).astimezone(UTC) - local.astimezone(UTC)
    return _convert_like(sample, local)


def _convert_like(sample: CursorValue, local: datetime) -> CursorValue | None:
    """Convert a timestamp in the context's zone to the type of `sample`. Return None for a number."""
    if isinstance(sample, datetime):
        return local.astimezone(UTC) if sample.tzinfo else local.replace(tzinfo=None)
    return local.date() if isinstance(sample, date) else None


def find_highest_non_outlier(numbers: Iterable[Decimal]) -> Decimal | None:
    """Return the highest number, ignoring a few outliers far above the rest.

    One row with 999999999, or with milliseconds among seconds, must not move the cursor past all later rows.
    If such numbers are ordinary after all, the only cost is that their rows are read again.
    """
    highest = sorted(nlargest(MAX_OUTLIERS + 1, numbers))
    for lower, higher in pairwise(highest):
        if higher - lower > max(Decimal(_FIRST_OVERLAP_OF_NUMBERS), abs(lower) / 100):
            return lower
    return highest[-1] if highest else None


def _subtract_overlap(value: CursorValue, overlap: timedelta) -> CursorValue:
    """Return where the second load starts, when no earlier value is known."""
    if isinstance(value, Decimal):
        # For a time since 1970, in any unit, a 100,000th of the value is about five hours.
        margin = max(_FIRST_OVERLAP_OF_NUMBERS, abs(int(value)) // 100_000)
        return value - margin if overlap else value
    days = timedelta(days=-(-overlap // timedelta(days=1)))
    try:
        return value - (overlap if isinstance(value, datetime) else days)
    except OverflowError:  # the year 1 stands for "never" in some systems
        return value


def build_cursor(table: str, source: str, column: str, *identity: object) -> Cursor:
    """Return a new cursor. Another `identity`, such as another filter, gives another id."""
    digest = sha256(json.dumps([table, source, column, *identity], default=str).encode()).hexdigest()[:32]
    return Cursor(digest, table, source[:512], column)


def find_cursor(db: Database, table: str, source: str, column: str, *identity: object) -> Cursor:
    """Return the stored cursor, or a new one."""
    new_cursor = build_cursor(table, source, column, *identity)
    for cursor in read_cursors(db, table):
        if cursor.id == new_cursor.id:  # someone may have dropped or emptied the table
            return cursor if db.has_table(table) and db.has_rows(table) else cursor.reset()
    return new_cursor


def read_cursors(db: Database, table: str | None = None) -> list[Cursor]:
    if not db.has_table(CURSORS_TABLE):
        return []
    stored = db.table(CURSORS_TABLE, _SCHEMA)
    query = sa.select(stored).order_by(stored.c.table_name, stored.c.id)
    if table is not None:
        query = query.where(stored.c.table_name == table)
    rows: Sequence[Any] = db.execute(query).all()
    return [_parse_cursor(*row) for row in rows if table in (None, row.table_name)]


def can_read_cursors(db: Database) -> bool:
    """A user who runs no incremental load may have no privilege to read the cursors."""
    query = sa.select(db.table(CURSORS_TABLE, _SCHEMA).c.id).limit(1)
    return db.has_table(CURSORS_TABLE) and db.try_execute(query)


def _parse_cursor(
    digest: str, table: str, source: str, column: str, read_from: str, highest: str, seen_at: str, fields: str
) -> Cursor:
    try:
        low, high = (parse_value(text) if text else None for text in (read_from, highest))
        seen_timestamp = datetime.fromisoformat(seen_at) if seen_at else None
        names, check = _parse_details(fields)
        return Cursor(digest, table, source, column, low, high, seen_timestamp, names, True, check)
    except ValueError, TypeError, KeyError:  # it was edited wrongly; reading everything is always right
        return Cursor(digest, table, source, column, is_stored=True)


def _parse_details(text: str) -> tuple[tuple[str, ...], CheckState | None]:
    """The column `fields` has a list of an API's fields, or an object with a copy's `CheckState`."""
    details = json.loads(text)
    if isinstance(details, list):
        return tuple(details), None
    keys = {name: parse_key(details[name]) for name in ("after", "last")}
    return (), CheckState(**details | keys | {"key_types": tuple(details["key_types"])})


def create_cursors_table(db: Database) -> None:
    db.create_table(CURSORS_TABLE, _SCHEMA)


def create_cursors_table_if_permitted(db: Database) -> None:
    """A load that is not incremental needs no privilege for the cursors table."""
    if not db.in_transaction and not db.has_table(CURSORS_TABLE):
        with suppress(SubjobError):
            create_cursors_table(db)
            db.sync_operations.exclude_from_publications(CURSORS_TABLE)


def store_cursor_if_permitted(db: Database, cursor: Cursor) -> bool:
    """Return False if the user may only read the cursors."""
    try:
        with db.transaction():
            store_cursor(db, cursor)
    except TransientError:
        raise
    except SubjobError:
        return False
    return True


def store_cursor(db: Database, cursor: Cursor) -> None:
    """The caller holds the lock of the cursor's table, so nobody else writes this row."""
    stored = db.table(CURSORS_TABLE, _SCHEMA)
    texts = map(format_cursor_value, (cursor.read_from, cursor.highest, cursor.highest_seen_at))
    details = json.dumps(asdict(cursor.check) if cursor.check else cursor.fields, default=encode_key_bytes)
    values = (cursor.id, cursor.table, cursor.source, cursor.column, *texts, details)
    row, has_id = dict(zip(_SCHEMA.names, values, strict=True)), stored.c.id == cursor.id
    if db.execute(sa.select(stored.c.id).where(has_id)).all():
        db.execute(stored.update().where(has_id).values({name: row[name] for name in _SCHEMA.names[1:]}))
    else:
        db.execute(stored.insert().values(row))


def reset_cursors(db: Database, cursors: Iterable[Cursor]) -> None:
    """Make the next load of each cursor's table read everything again."""
    for cursor in cursors:
        store_cursor(db, cursor.reset())


def format_cursor_value(value: CursorValue | None) -> str | None:
    return None if value is None else f"{value:f}" if isinstance(value, Decimal) else value.isoformat()
