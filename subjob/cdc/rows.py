"""A batch of changes as Arrow tables, for a job that handles the changes itself."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import pyarrow as pa

from subjob.cdc.cascades import BY_CASCADE
from subjob.cdc.feed import ChangeBatch, ChangeSet, open_batch, read_subscriptions
from subjob.databases import Database
from subjob.errors import UsageError
from subjob.schemas.physical import PhysicalTable


@dataclass(frozen=True)
class TableChanges:
    table: str
    deleted: pa.Table  # the keys of the deleted rows; handle these first
    rows: pa.Table  # the inserted and updated rows, as they are now
    reload: str | None  # if set, why the job must read all the table's rows before it acknowledges


@dataclass(frozen=True)
class PendingChanges:
    """An iterable of the changed tables. It is false when there is nothing to acknowledge."""

    source: str
    tables: list[TableChanges] = field(repr=False)
    batch: ChangeBatch = field(repr=False)

    def __iter__(self) -> Iterator[TableChanges]:
        return iter(self.tables)

    def __bool__(self) -> bool:
        return any(changes.reload or changes.counts.total for changes in self.batch.tables.values())


def read_pending_changes(db: Database, subscriber: str, limit: int) -> PendingChanges:
    if limit < 1:
        raise UsageError(f"limit must be >= 1, got {limit}.", id="parameter.invalid", parameter="limit")
    with open_batch(db, read_subscriptions(db, subscriber), limit) as batch:
        if any(subscription.target for subscription in batch.subscriptions):
            raise UsageError(
                f"The subscriber {subscriber} has a cdc-sync target, which would miss these changes.",
                "Set up another subscriber for this job.",
                id="subscriber.used_by_sync",
            )
        for error in batch.errors.values():
            raise error
        for name in batch.fired_cascades:  # without a copy of the old rows, the changed ones can't be found
            batch.tables[name].reload = batch.tables[name].reload or BY_CASCADE
        changed = [changes for changes in batch.delivered_tables if changes.reload or changes.counts.total]
        return PendingChanges(db.name, list(map(_read_table_changes, changed)), batch)


def _read_table_changes(changes: ChangeSet) -> TableChanges:
    with changes.db.triggers.apply_filter_settings(changes.table):
        deleted_keys = _read_arrow_table(changes.db, changes.change_table, changes.deleted_keys_predicate)
    deleted = deleted_keys.group_by(deleted_keys.column_names, use_threads=False).aggregate([])
    rows = _read_arrow_table(changes.db, changes.table, changes.changed_rows_predicate)
    return TableChanges(changes.name, deleted, rows, changes.reload)


def _read_arrow_table(db: Database, table: PhysicalTable, where: str) -> pa.Table:
    schema = db.copy_operations.profile_columns(table, where).schema
    query = f"SELECT {db.quote_all(table.names)} FROM {db.quote_table(table.name)} WHERE {where}"
    return pa.Table.from_batches(db.read(query, schema), schema.arrow)
