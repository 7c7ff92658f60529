"""A day's sales by the tiers that the customers had on that day."""

from datetime import date, datetime, time, timedelta

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from subjob.customer360.identity.ids import fold_ids, match_ids
from subjob.customer360.model import CUSTOMERS
from subjob.customer360.orders import BUSINESS_DATE
from subjob.customer360.warehouse.tables import HISTORY, CustomerTables, read_table
from subjob.databases import Database
from subjob.schemas import Column, Schema, Type

NO_TIER = "NONE"
DATAMART_TABLE = "daily_sales_by_tier"
DATAMART = Schema(
    [
        BUSINESS_DATE,
        Column("tier", length=10, nullable=False, key=True),
        Column("customers", Type.INTEGER, nullable=False),
        Column("orders", Type.INTEGER, nullable=False),
        Column("revenue", Type.DECIMAL, precision=20, scale=2, nullable=False),
    ]
)


def aggregate_sales_by_tier(day: date, orders: pa.Table, customers: pa.Table) -> pa.Table:
    """Every sale counts once: a buyer with no tier goes under NONE, so revenue equals the file's."""
    sales = orders.filter(pc.greater(orders["amount"], 0))
    customer_ids = customers["customer_id"].combine_chunks()
    indices = match_ids(sales["customer_id"], customer_ids)
    tiers = customers["tier"].take(indices).fill_null(NO_TIER)
    buyers = pc.coalesce(customer_ids.take(indices), fold_ids(sales["customer_id"]))
    sums = (
        pa.table({"tier": tiers, "buyer": buyers, "amount": sales["amount"]})
        .group_by("tier")
        .aggregate([("buyer", "count_distinct"), ("amount", "count"), ("amount", "sum")])
        .sort_by("tier")
        .select(["tier", "buyer_count_distinct", "amount_count", "amount_sum"])
    )
    return pa.table([pa.repeat(day, len(sums)), *sums.columns], DATAMART.names).cast(DATAMART.arrow)


def read_tiers_as_of(db: Database, tables: CustomerTables, day: date) -> pa.Table:
    """Return the tiers as they were at the end of the next day, which is when a day's orders are loaded.

    If Customer 360 did not run on that day, the customers that its next run added have their first tier.
    """
    current_tiers = read_table(db, tables.customers, CUSTOMERS.reduce("customer_id", "tier"))
    if not db.has_table(tables.history):
        return current_tiers
    schema = HISTORY.reduce("customer_id", "old_tier", "changed_at")
    history = db.table(tables.history, schema)
    next_day, times = datetime.combine(day + timedelta(days=1), time()), history.alias().c.changed_at
    next_run = sa.select(sa.func.min(times)).where(times >= next_day).scalar_subquery()
    is_later = sa.and_(
        history.c.changed_at >= next_day + timedelta(days=1),
        sa.or_(history.c.old_tier.is_not(None), history.c.changed_at > next_run),
    )
    later_changes = pa.Table.from_batches(db.read(sa.select(history).where(is_later), schema), schema.arrow)
    changes = later_changes.sort_by("changed_at")
    ids = pc.unique(changes["customer_id"])
    old_tiers = changes["old_tier"].take(pc.index_in(ids, changes["customer_id"]))  # of the first change
    unchanged = current_tiers.filter(pc.invert(pc.is_in(current_tiers["customer_id"], ids)))
    changed = pa.table([ids, old_tiers], current_tiers.column_names)
    return pa.concat_tables([unchanged, changed], promote_options="default")
