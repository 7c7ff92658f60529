"""Each subscriber's backlog, from the source alone."""

from dataclasses import dataclass

from subjob.cdc import registry
from subjob.cdc.feed import ChangeBatch, open_batch, read_subscriptions
from subjob.cdc.registry import Subscription
from subjob.databases import Database
from subjob.databases.operations.triggers import OPERATION, REKEY, TIMESTAMP


@dataclass(frozen=True)
class TableBacklog:
    subscription: Subscription
    change_count: int = 0
    age_seconds: int = 0  # of the oldest change
    seconds_since_sync: int | None = None
    reload: str | None = None  # why the next sync will read all rows
    error_text: str | None = None  # why the subscriber doesn't get the changes


def read_backlogs(db: Database, subscriber: str | None = None) -> list[TableBacklog]:
    """Pass a read-only connection, so that no trigger is created again."""
    names = [subscriber] if subscriber else [item.subscriber for item in registry.read_all_subscriptions(db)]
    results: list[TableBacklog] = []
    for name in dict.fromkeys(names):
        with open_batch(db, read_subscriptions(db, name), limit=1) as batch:
            results += (_read_backlog(batch, subscription) for subscription in batch.subscriptions)
    return results


def _read_backlog(batch: ChangeBatch, subscription: Subscription) -> TableBacklog:
    if error := batch.errors.get(subscription.table):
        return TableBacklog(subscription, error_text=f"{error.cause} {error.remedy}")
    changes, previous = batch.tables[subscription.table], subscription.state
    now = changes.state.acknowledged_at
    [(count, oldest)] = batch.db.fetch_all(
        f"SELECT count(*), min({TIMESTAMP}) FROM {changes.change_table.name} "
        f"WHERE {subscription.pending_predicate} AND {OPERATION} <> {REKEY}"  # each rekey has its insert
    )
    return TableBacklog(
        subscription,
        count,
        max(0, now - oldest) if count else 0,
        max(0, now - previous.acknowledged_at) if previous.acknowledged_at else None,
        changes.reload,
        "The last sync failed for this table, and its run says why." if previous.is_stopped else None,
    )
