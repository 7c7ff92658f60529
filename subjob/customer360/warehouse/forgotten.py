"""Erasing a customer, and excluding them from later runs."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from subjob.customer360.frames import conform_rows
from subjob.customer360.identity.phones import clean_phones
from subjob.customer360.identity.tombstones import match_tombstones
from subjob.customer360.model import TOMBSTONES
from subjob.customer360.orders import ORDERS, ORDERS_TABLE
from subjob.customer360.warehouse.loads import build_load, write_loads
from subjob.customer360.warehouse.people import Person, has_managed_orders
from subjob.customer360.warehouse.tables import (
    FORGOTTEN,
    FORGOTTEN_TABLE,
    FORMAT_VERSION,
    OUTCOMES,
    CustomerTables,
    check_format,
    count_rows,
    read_table,
)
from subjob.databases import Database
from subjob.writing import OutputTransaction

_VALUES_PER_STATEMENT = 1_000  # the longest IN list that every engine takes


def read_tombstones(db: Database) -> pa.Table:
    return read_table(db, _find_forgotten_table(db), FORGOTTEN.reduce(*TOMBSTONES.names))


def _find_forgotten_table(db: Database) -> str:
    """It may be later in the search path. A new, empty table would readmit the forgotten customers."""
    name = db.find_table(FORGOTTEN_TABLE)
    check_format(db, name)
    return name


def match_forgotten_ids(db: Database, ids: pa.Array) -> pa.Array:
    return match_tombstones(ids, read_tombstones(db))


def is_forgotten(db: Database, identifier: str, phone_region: str) -> bool:
    """`identifier` is an id, an email or a phone in any notation."""
    values = pa.array([identifier])
    notations = pa.concat_arrays([values, clean_phones(values, phone_region)])
    return bool(match_forgotten_ids(db, notations).true_count)


def forget_person(db: Database, tables: CustomerTables, person: Person, now: datetime) -> dict[str, int]:
    """Erase the person and store their tombstones in one transaction. Return each table's row count."""
    forgotten_table = _find_forgotten_table(db)
    # On MySQL, a table that the Writer creates would appear only after the erasure has committed.
    db.create_table(forgotten_table, FORGOTTEN)
    rows = conform_rows(person.tombstones, FORGOTTEN.arrow, forgotten_at=now, format_version=FORMAT_VERSION)
    existing_tables = [name for name in tables.names if name != tables.last_run and db.has_table(name)]
    for name in set(existing_tables) - {tables.customers}:
        db.allow_deletes(name)
    with OutputTransaction() as transaction:
        write_loads(transaction, db, [build_load(db, forgotten_table, "append", FORGOTTEN, rows.to_batches)])
        row_counts = {name: erase_rows(db, name, person.id_variants) for name in existing_tables}
        if tables.outcomes in existing_tables:
            row_counts[tables.outcomes] += erase_rows(db, tables.outcomes, person.source_rows, "source_row")
        if has_managed_orders(db):
            row_counts[ORDERS_TABLE] = anonymize_orders(db, person.id_variants)
    return row_counts


def anonymize_orders(db: Database, ids: Sequence[str]) -> int:
    orders = db.table(ORDERS_TABLE, ORDERS)
    return _execute_for_values(db, orders.update().values(customer_id=None), orders.c.customer_id, ids)


def erase_rows(db: Database, name: str, values: Sequence[object], column: str = "customer_id") -> int:
    table = db.table(name, OUTCOMES.reduce(column))
    return _execute_for_values(db, table.delete(), table.c[column], values)


def _execute_for_values(
    db: Database, statement: sa.Update | sa.Delete, column: sa.Column[Any], values: Sequence[object]
) -> int:
    """Apply `statement` to the rows that have one of `values`. Count them, which not every driver does."""
    total = 0
    for start in range(0, len(values), _VALUES_PER_STATEMENT):
        condition = column.in_(values[start : start + _VALUES_PER_STATEMENT])
        if row_count := count_rows(db, column.table, condition):
            db.execute(statement.where(condition))
        total += row_count
    return total
