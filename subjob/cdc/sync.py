"""A sync: bring the target to one snapshot of the source, and only then acknowledge the changes."""

from contextlib import closing

from subjob.cdc.change_ids import ChangeIdSet
from subjob.cdc.delivery import BatchDelivery, SyncPreview, SyncResult
from subjob.cdc.early_purge import EarlyPurge
from subjob.cdc.feed import ChangeBatch, acknowledge, open_batch, read_subscriptions
from subjob.cdc.registry import build_update, get_target_names
from subjob.cdc.sync_ids import SyncIds
from subjob.cdc.target import SyncIfExists, claim_target
from subjob.databases import Database
from subjob.tables.copying import resolve_names
from subjob.writing.writer import OnRows

EARLY_PURGE_THRESHOLD = 50_000  # with more changes in one table, a second connection purges them meanwhile


def sync(
    source: Database,
    target: Database,
    subscriber: str,
    if_exists: SyncIfExists = "fail",
    on_rows: OnRows = lambda rows: None,
    force: bool = False,
) -> SyncResult:
    """The caller holds the locks of the target's tables. `force` is the Writer's."""
    stored = read_subscriptions(source, subscriber)
    names = resolve_names(get_target_names(stored), target, source)
    subscriptions = claim_target(source, target, stored, names, if_exists)
    # Before the target is written, so that a killed sync leaves a record of what the target lost.
    for old, new in zip(stored, subscriptions, strict=True):
        if new != old:
            source.execute(build_update(source, old, new))
    ids = SyncIds(target, names)
    with closing(EarlyPurge()) as purge:
        with open_batch(source, subscriptions) as batch:
            purge.begin(source, _select_purgeable(batch))
            sync_result = BatchDelivery(batch, target, names, ids, force, on_rows).run()
        written = {result.table for result in sync_result.table_results}
        ids.renew(changes for changes in batch.delivered_tables if changes.name in written)
        acknowledge(source, batch, purge)
    ids.confirm(batch.delivered_tables)
    return sync_result


def preview_sync(
    source: Database, target: Database, subscriber: str, if_exists: SyncIfExists = "fail", force: bool = False
) -> SyncPreview:
    """Return what a sync would do. Pass read-only connections."""
    stored = read_subscriptions(source, subscriber)
    names = resolve_names(get_target_names(stored), target, source)
    with open_batch(source, claim_target(source, target, stored, names, if_exists)) as batch:
        return BatchDelivery(batch, target, names, SyncIds(target, names), force, lambda rows: None).preview()


def _select_purgeable(batch: ChangeBatch) -> dict[str, ChangeIdSet]:
    return {
        name: changes.change_ids
        for name, changes in batch.tables.items()
        if changes.counts.total > EARLY_PURGE_THRESHOLD
        and changes.change_ids.bits == changes.subscription.bit
    }
