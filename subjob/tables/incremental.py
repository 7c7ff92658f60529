"""Copying only the rows of a table that are at or above its cursor."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

from subjob.databases import Database
from subjob.databases.session import build_where_clause
from subjob.errors import UsageError
from subjob.schemas import Column, Schema, Type
from subjob.schemas.physical import PhysicalType
from subjob.sources.tables import TableSource
from subjob.tables.reconciliation import Reconciliation
from subjob.tables.slices import add_filter
from subjob.writing import Load
from subjob.writing.cursors import (
    MAX_OUTLIERS,
    Cursor,
    CursorValue,
    find_highest_non_outlier,
    get_upper_bound,
    is_comparable,
    is_lower,
    read_cursors,
)
from subjob.writing.increments import Increment

_SAMPLE_VALUES: dict[Type, CursorValue] = {
    **dict.fromkeys((Type.INTEGER, Type.BIGINT, Type.DECIMAL, Type.FLOAT), Decimal(0)),
    Type.DATE: date.min,
    Type.TIMESTAMP: datetime.min,
    Type.TIMESTAMPTZ: datetime.min.replace(tzinfo=UTC),
    Type.TEXT: date.min,  # timestamps in ISO format, of which only the day can be compared as text
}


def make_incremental(loads: Sequence[Load], target: Database, increment: Increment) -> list[Load]:
    """Return loads for just the new rows, with the cursors to store. Call it inside the source's snapshot."""
    if not any(isinstance(load.source, TableSource) and load.source.since for load in loads):
        return list(loads)
    return [_make_load_incremental(load, target, increment) for load in loads]


def _make_load_incremental(load: Load, target: Database, increment: Increment) -> Load:
    source = load.source
    assert isinstance(source, TableSource)
    db, table = source.db, source.table
    source_name, identity = (
        f"{db.name}.{table.name}",
        (db.sync_operations.get_address(), source.original_where),
    )
    column = _find_cursor_column(source) if source.since else None
    has_key = table.key or (
        target.has_table(load.table) and target.describe_table(load.table).drop_row_id().key
    )
    if not (column and has_key):
        # Each run reads all rows. The cursor only records that this copy manages the table.
        cursor, mode = increment.start(target, load.table, source_name, "", *identity)
        if mode == "upsert" and not has_key and (cursor.is_stored or not target.has_table(load.table)):
            mode = "replace"
        return replace(load, if_exists=mode, cursor=cursor)
    # With a new column, there is a new cursor, so that all rows are read to fill it.
    cursor, mode = increment.start(target, load.table, source_name, column.name, *identity, table.names)
    highest, start = _read_highest(source, column, increment), cursor.read_from
    # The source was restored, or its numbers have started again.
    if (
        start is not None
        and highest is not None
        and (not is_comparable(highest, start) or is_lower(highest, start))
    ):
        cursor = cursor.reset()
    changed_rows, change_predicate = source, ""
    if cursor.read_from is not None:
        lower_bound = _build_lower_bound(source, column, cursor.read_from)
        change_predicate = f"({lower_bound} OR {_build_missing_predicate(source, column)})"
        changed_rows = copy(source)
        changed_rows.where = add_filter(change_predicate, source.where)
    # A transaction that is still open may commit values from as long ago as its start.
    overlap = increment.overlap + source.oldest_transaction_age
    cursor = cursor.advance(highest, increment.started_at, datetime.now(UTC), overlap)
    cursors = read_cursors(target, load.table)
    others = [other for other in cursors if other.id != cursor.id and other.highest_seen_at]
    passed_predicate = "" if highest is None else _build_passed_predicate(source, column, highest, others)
    reconcile = Reconciliation(source, cursor, change_predicate, others, passed_predicate)
    return replace(load, source=changed_rows, if_exists=mode, cursor=cursor, reconcile=reconcile)


def _build_passed_predicate(
    source: TableSource, column: Column, highest: CursorValue, cursors: Sequence[Cursor]
) -> str:
    """Return SQL for the rows that all these cursors have passed, or "" if that can't be told."""
    predicates = []
    for cursor in cursors:
        start = cursor.read_from
        if start is None or cursor.column != column.name or not is_comparable(highest, start):
            return ""
        predicates.append(f"NOT ({_build_lower_bound(source, column, start)})")
    return " AND ".join(predicates)


def _build_missing_predicate(source: TableSource, column: Column) -> str:
    return source.db.sql_rules.build_missing_test(source.db.quote(column.name), source.table[column.name])


def _find_cursor_column(source: TableSource) -> Column:
    field = source.table[source.since]
    column = source.table.schema[field.name]
    if column.type is Type.TEXT and field.kind is PhysicalType.DECIMAL:  # it has no declared digits
        return replace(column, type=Type.FLOAT)
    is_other_type = column.type is Type.TEXT and field.kind is not PhysicalType.TEXT
    if column.type not in _SAMPLE_VALUES or is_other_type:
        raise _build_column_error(source, column)
    return column


def _read_highest(source: TableSource, column: Column, increment: Increment) -> CursorValue | None:
    db, name = source.db, source.db.quote(column.name)
    if not (latest := get_upper_bound(_SAMPLE_VALUES[column.type], increment.started_at.tzinfo or UTC)):
        return _read_highest_number(source, column)
    has_value = f"NOT ({_build_missing_predicate(source, column)})"
    if column.type is Type.TEXT:
        is_past = db.sql_rules.build_comparison(name, column.type, "<", _format_day(latest, 1))
    else:
        is_past = _build_comparison(source, column, "<=", latest)
    where = build_where_clause(add_filter(f"{is_past} AND {has_value}", source.where))
    query = f"SELECT MAX({name}) AS highest FROM {db.build_from_clause(source.table.name)}{where}"
    [value] = (cell for batch in db.read(query, Schema([column])) for cell in batch.column(0).to_pylist())
    if value is None and column.type is Type.TEXT and db.has_rows(source.table.name, has_value):
        raise _build_column_error(source, column)
    if isinstance(value, str):
        try:
            return datetime.strptime(value[:10], "%Y-%m-%d").date()
        except ValueError:
            raise _build_column_error(source, column) from None
    return value if isinstance(value, date) else None


def _read_highest_number(source: TableSource, column: Column) -> Decimal | None:
    db, name = source.db, source.db.quote(column.name)
    where = build_where_clause(add_filter(f"{name} IS NOT NULL", source.where))
    rows = f"{db.build_from_clause(source.table.name)}{where} ORDER BY {name} DESC"
    query = db.build_limited_select(name, rows, MAX_OUTLIERS + 1)
    values = (value for batch in db.read(query, Schema([column])) for value in batch.column(0).to_pylist())
    return find_highest_non_outlier(Decimal(str(value)) for value in values)


def _build_lower_bound(source: TableSource, column: Column, value: CursorValue) -> str:
    bound: object = value
    if isinstance(value, Decimal) and value == int(value):
        bound = int(value)
    elif column.type is Type.TEXT:
        bound = _format_day(value, -1)  # the values may have different offsets from UTC
    return _build_comparison(source, column, ">=", bound)


def _build_comparison(source: TableSource, column: Column, operator: str, value: object) -> str:
    rules, name = source.db.sql_rules, source.db.quote(column.name)
    if isinstance(value, datetime) and value.tzinfo:
        field = source.table[column.name]
        return rules.build_instant_comparison(name, field, operator, value.astimezone(UTC))
    return rules.build_comparison(name, column.type, operator, value)


def _format_day(day: CursorValue, offset_days: int) -> str:
    assert isinstance(day, date)
    return (day + timedelta(days=offset_days)).isoformat()


def _build_column_error(source: TableSource, column: Column) -> UsageError:
    return UsageError(
        f"{source.name}: the column {column.name} holds no numbers, dates or timestamps.",
        "Set since to a column whose value grows whenever a row changes, such as updated_at.",
        id="cursor.unsupported_column",
        table=source.table.name,
        column=column.name,
    )
