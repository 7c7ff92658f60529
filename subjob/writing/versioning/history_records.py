"""What a target records of each history table, in a row of its cursors table.

The row has the table's names for the columns of versions, and the latest effective date that was loaded.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import permutations

from subjob.databases import Database
from subjob.errors import InputError
from subjob.schemas.physical import DATE_TYPES, PhysicalColumn, PhysicalTable
from subjob.writing.cursors import (
    HISTORY_SOURCE,
    Cursor,
    can_read_cursors,
    find_cursor,
    store_cursor_if_permitted,
)

_DEFAULT_NAMES = ("surrogate_key", "valid_from", "valid_to")


def find_history_record(db: Database, table: str) -> Cursor | None:
    """Return the stored record or a new one, or None if the user can't read the cursors."""
    return find_cursor(db, table, HISTORY_SOURCE, "effective_date") if can_read_cursors(db) else None


def store_history_record(
    db: Database, record: Cursor, columns: Sequence[str], start: datetime | None
) -> None:
    """`columns` are the surrogate key, `valid_from` and `valid_to`. `start` is the load's effective date."""
    starts = [value for value in (record.highest, start) if isinstance(value, datetime)]
    store_cursor_if_permitted(db, replace(record, fields=tuple(columns), highest=max(starts, default=None)))


def check_versions_preserved(
    db: Database, table: PhysicalTable, mode: str, key: Sequence[str], written: Collection[str]
) -> None:
    """Rows that know nothing of versions would overwrite the past, or give a key two current versions."""
    if mode not in ("append", "replace", "upsert", "update"):
        return
    dates = [field for field in table.fields if field.kind in DATE_TYPES and field.name not in written]
    if not any(field.nullable for field in dates):
        return  # it has no `valid_to`, or the rows have their own
    record = find_history_record(db, table.name)
    name_sets = [_DEFAULT_NAMES, record.fields] if record and record.fields else [_DEFAULT_NAMES]
    has_version_columns = any(
        {surrogate_key or valid_to, valid_from, valid_to} <= set(table.names)
        and {surrogate_key, valid_to}.isdisjoint(written)
        for surrogate_key, valid_from, valid_to in name_sets
    )
    if has_version_columns or _has_consecutive_versions(db, table, key, dates):
        raise InputError(
            f"The table {table.name} keeps history, and {mode} would damage its versions.",
            f"Set if_exists to history. If you do mean {mode}, set force to true.",
            id="history.wrong_mode",
            table=table.name,
        )


def _has_consecutive_versions(
    db: Database, table: PhysicalTable, key: Sequence[str], dates: list[PhysicalColumn]
) -> bool:
    """Whether a key has a row that starts where another one ends. This finds tables that have no record."""
    unique_keys = [table.key, *(index.columns for index in table.indexes if index.unique)]
    if not key or any(columns and set(columns) <= set(key) for columns in unique_keys):
        return False
    terms = [
        f"(COUNT({end}) = COUNT(*) - 1 AND MAX({end}) = MAX({start}) AND MIN({start}) < MIN({end}))"
        for first, second in permutations(dates, 2)
        if second.nullable and first.kind is second.kind
        for start, end in [(db.quote(first.name), db.quote(second.name))]
    ]
    if not terms or not set(key) <= set(table.names):
        return False
    groups = f"{db.build_from_clause(table.name)} GROUP BY {db.quote_all(key)} HAVING {' OR '.join(terms)}"
    return db.fetch_first(db.quote_all(key), groups) is not None
