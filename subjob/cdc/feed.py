"""The change feed: read a subscriber's changes, and acknowledge them once they are stored elsewhere."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import pyarrow as pa

from subjob.cdc import registry
from subjob.cdc.capture import has_same_key, install_triggers
from subjob.cdc.change_ids import ChangeCounts, ChangeIdSet
from subjob.cdc.early_purge import EarlyPurge
from subjob.cdc.registry import CheckPosition, Subscription, SubscriptionState
from subjob.databases import Database
from subjob.databases.local_filters import localize_filter
from subjob.databases.operations.triggers import ID, INSERT, OPERATION, UPDATE, is_cascading
from subjob.errors import InputError, SubjobError, TransientError, UsageError
from subjob.schemas.physical import ForeignKey, PhysicalTable
from subjob.sources.tables import TableSource
from subjob.tables.slices import ALL_ROWS, add_filter
from subjob.tables.tables_file import TableRule

FIRST_COPY = "first copy"
_SETUP_REMEDY = "Run cdc-setup again."


@dataclass
class ChangeSet:
    """One table's changes in a batch. Its rows can be read while the batch's snapshot is open."""

    db: Database
    subscription: Subscription
    table: PhysicalTable  # without the columns that the subscriber doesn't get
    cascades: list[ForeignKey]  # the keys through which its rows can change without firing a trigger
    change_predicate: str  # SQL that selects the changes from the change table
    state: SubscriptionState  # to be stored when the changes are acknowledged
    change_ids: ChangeIdSet
    reload: str | None  # why all rows must be read, if the changes may be incomplete
    where: str  # the subscriber's filter, rewritten for the time zone

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def counts(self) -> ChangeCounts:
        return self.change_ids.counts

    @property
    def change_table(self) -> PhysicalTable:
        """The change table, described as a table of keys."""
        keys = tuple(self.table[name] for name in self.table.key)
        name = self.db.triggers.get_change_table(self.name)
        return PhysicalTable(name, keys, self.table.key, product=self.table.product)

    def restrict(self, condition: str) -> Self:
        """Return the changes that meet `condition`. `counts` still covers all of them."""
        return replace(self, change_predicate=f"{self.change_predicate} AND {condition}")

    def add_subscriber_filter(self, condition: str = ALL_ROWS) -> str:
        return add_filter(condition, self.where)

    def read_rows(self, columns: PhysicalTable, condition: str = ALL_ROWS) -> Iterator[pa.RecordBatch]:
        """Read `columns` of the subscriber's rows that meet `condition`, as text."""
        return TableSource(self.db, columns, self.add_subscriber_filter(condition)).read_text_batches()

    @property
    def changed_rows_predicate(self) -> str:
        """SQL that selects the table's changed rows. Keys are compared by the source's collation."""
        key = self.db.quote_all(self.table.key)
        changed_keys = f"SELECT {key} FROM {self.change_table.name} WHERE {self.change_predicate}"
        return self.add_subscriber_filter(f"({key}) IN ({changed_keys})")

    @property
    def deleted_keys_predicate(self) -> str:
        """SQL that selects the changes whose exact key is no longer among the subscriber's rows."""
        table, changes = self.db.quote_table(self.name), self.change_table.name
        equal = (f"{table}.{name} = {changes}.{name}" for name in map(self.db.quote, self.table.key))
        same_key = " AND ".join([*equal, self.db.triggers.build_key_equality(self.table, table, changes)])
        # A TRUNCATE may have followed an insert. An update matters only with a cascade or a filter.
        can_update_remove = self.cascades or self.subscription.rule.where
        candidates = self if can_update_remove else self.restrict(f"{OPERATION} <> {UPDATE}")
        matching_row = f"SELECT 1 FROM {table} WHERE {self.add_subscriber_filter(same_key)}"
        return f"{candidates.change_predicate} AND NOT EXISTS ({matching_row})"


@dataclass
class ChangeBatch:
    """A subscriber's changes in all its tables, as of one snapshot."""

    db: Database
    subscriptions: list[Subscription]
    tables: dict[str, ChangeSet] = field(default_factory=dict)
    errors: dict[str, SubjobError] = field(default_factory=dict)
    fired_cascades: dict[str, list[ForeignKey]] = field(default_factory=dict)  # those that may have fired

    @contextmanager
    def isolate_errors(self, *tables: str) -> Iterator[None]:
        """Record a permanent error for `tables`, and suppress it so that the other tables continue."""
        try:
            # Without a savepoint, a read that fails or is not finished would end PostgreSQL's snapshot.
            with self.db.transaction() if self.db.in_transaction else nullcontext():
                yield
        except TransientError:
            raise
        except SubjobError as error:
            self.errors |= dict.fromkeys(tables, error)

    @property
    def delivered_tables(self) -> list[ChangeSet]:
        without_errors = (changes for name, changes in self.tables.items() if name not in self.errors)
        return [changes for changes in without_errors if changes.subscription.is_delivered]


class _TableInspection(NamedTuple):
    table: PhysicalTable
    identity: str
    cascades: list[ForeignKey]


def read_subscriptions(db: Database, subscriber: str) -> list[Subscription]:
    """Return a subscriber's tables, after checking that this server can capture their changes."""
    subscriptions = registry.read_subscriber(db, subscriber)
    db.triggers.check_server([subscription.table for subscription in subscriptions])
    return subscriptions


@contextmanager
def open_batch(
    db: Database, subscriptions: list[Subscription], limit: int | None = None
) -> Iterator[ChangeBatch]:
    """Open a snapshot of the source with a subscriber's backlog: all of it, or `limit` changes per table.

    If the connection is writable, missing triggers are created again.
    """
    batch = ChangeBatch(db, subscriptions)
    watched = {subscription.table for subscription in batch.subscriptions}
    # This comes before the snapshot, so that any later DDL shows as a new identity next time.
    inspections = {}
    for subscription in batch.subscriptions:
        with batch.isolate_errors(subscription.table):
            inspections[subscription.table] = _inspect_table(db, subscription, watched)
    with db.snapshot(inspections):
        registered = registry.read_all_subscriptions(db)
        now = int(db.execute(f"SELECT {db.triggers.now_sql}").scalar_one())
        for subscription in batch.subscriptions:
            if inspection := inspections.get(name := subscription.table):
                bits = registry.combine_bits(registered, name) | subscription.bit
                changes = batch.tables[name] = _read_changes(db, subscription, inspection, bits, limit)
                changes.state = replace(changes.state, acknowledged_at=now)
        batch.fired_cascades = _find_cascades(batch)
        yield batch


def select_delivered_columns(table: PhysicalTable, rule: TableRule) -> PhysicalTable:
    reduced = rule.select_columns(table)
    if not reduced.key:
        raise UsageError(
            f"A sync finds rows by their primary key, so {table.name} must keep {', '.join(table.key)}.",
            "Change its columns in the tables file.",
            id="cdc.key_column_excluded",
            table=table.name,
        )
    return reduced


def _inspect_table(db: Database, subscription: Subscription, watched: set[str]) -> _TableInspection:
    name = subscription.table
    if not db.has_table(name):
        raise InputError(
            f"The table {name} is no longer in {db.name}, or its user lacks SELECT on it.",
            "If it was dropped on purpose, run cdc-setup with a tables_file that skips it.",
            id="table.not_found",
            table=name,
            connection=db.name,
        )
    identity, table = db.triggers.read_fingerprint(name), db.describe_table(name)
    db.triggers.check_table(table)  # it may have been altered since its setup
    if not has_same_key(db, table):
        raise InputError(
            f"The primary key of {name} has changed, or cdc-setup did not complete.",
            _SETUP_REMEDY,
            id="cdc.primary_key_changed",
            table=name,
        )
    cascades = db.triggers.list_unrecorded_cascades(name)
    if unwatched := {key.parent for key in cascades} - watched:
        raise InputError(
            f"Changes of {', '.join(sorted(unwatched))} now cascade into {name}.",
            _SETUP_REMEDY,
            id="cdc.unwatched_cascade",
            table=name,
        )
    try:
        delivered = select_delivered_columns(table, subscription.rule)
    except UsageError as error:
        remedy = "Update the tables file, and run cdc-setup with it again."
        raise InputError(error.cause, remedy, id=error.id, **error.fields) from None
    return _TableInspection(delivered, identity or _restore_triggers(db, table), cascades)


def _restore_triggers(db: Database, table: PhysicalTable) -> str:
    cause = f"The triggers of {table.name} are missing"
    if db.writable:
        try:
            registry.lock(db)
            if registry.combine_bits(registry.read_all_subscriptions(db), table.name):  # not being removed
                install_triggers(db, table)
        except TransientError:
            raise
        except SubjobError as error:
            error.cause, error.remedy = f"{cause}, and can't be created again. {error.cause}", _SETUP_REMEDY
            raise
        if identity := db.triggers.read_fingerprint(table.name):
            return identity
    remedy = _SETUP_REMEDY if db.writable else "The next sync tries to create them again."
    raise InputError(f"{cause}.", remedy, id="cdc.triggers_missing", table=table.name)


def _read_changes(
    db: Database, subscription: Subscription, inspection: _TableInspection, bits: int, limit: int | None
) -> ChangeSet:
    table, pending, previous = inspection.table, subscription.pending_predicate, subscription.state
    backlog = f"FROM {db.triggers.get_change_table(table.name)} WHERE {pending}"
    last = limit and db.execute(f"SELECT {ID} {backlog} ORDER BY {ID} LIMIT 1 OFFSET {limit - 1}").scalar()
    predicate = pending if last is None else f"{pending} AND {ID} <= {last}"
    change_ids = ChangeIdSet(db, table.name, bits, predicate)
    inserts = change_ids.counts.inserts
    if last is not None:
        inserts = db.execute(f"SELECT count(*) {backlog} AND {OPERATION} = {INSERT}").scalar_one()
    kinds = {column.name: column.kind.value for column in table.fields}
    is_same = (inspection.identity, kinds) == (previous.identity, previous.kinds)
    reload, counters = db.triggers.audit_table(table, pending, inserts, previous.census if is_same else {})
    if not is_same:
        reload = "it may have been altered, emptied or created again" if previous.kinds else FIRST_COPY
    position = previous.position if is_same else CheckPosition()  # the key may have another type now
    state = SubscriptionState(inspection.identity, kinds, counters, previous.sync_id, position)
    where, cascades = localize_filter(db, table.name, subscription.rule.where), inspection.cascades
    return ChangeSet(db, subscription, table, cascades, predicate, state, change_ids, reload, where)


def _find_cascades(batch: ChangeBatch) -> dict[str, list[ForeignKey]]:
    cascaded: dict[str, list[ForeignKey]] = {}

    def can_have_fired(key: ForeignKey) -> bool:
        parent = batch.tables.get(key.parent)
        if parent is None or parent.reload or key.parent in cascaded:
            return True
        is_by_key = set(key.parent_columns) <= set(parent.table.key)
        updates = parent.counts.rekeys + (0 if is_by_key else parent.counts.updates)
        has_deleted = is_cascading(key.on_delete) and parent.counts.deletes
        return bool(has_deleted or (is_cascading(key.on_update) and updates))

    while True:
        fired = {name: list(filter(can_have_fired, item.cascades)) for name, item in batch.tables.items()}
        if (current := {name: keys for name, keys in fired.items() if keys}) == cascaded:
            return cascaded
        cascaded = current


def acknowledge(db: Database, batch: ChangeBatch, purge: EarlyPurge | None = None) -> None:
    """Record that the subscriber has the batch, except for the tables that failed.

    A change is deleted once all subscribers have it.
    """
    # Read now and not earlier, or a new subscriber would lose the changes since its first copy.
    registered = registry.read_all_subscriptions(db)
    tokens = {subscription.token for subscription in registered}
    if any(subscription.token not in tokens for subscription in batch.subscriptions):
        raise UsageError(
            f"The subscriber {batch.subscriptions[0].subscriber} was changed or removed concurrently.",
            "Run again: nothing was acknowledged.",
            id="subscriber.changed",
        )
    with db.transaction():
        for subscription in batch.subscriptions:
            if (state := _build_next_state(batch, subscription)) != subscription.state:
                db.execute(registry.build_update(db, subscription, replace(subscription, state=state)))
    tables = {name: changes for name, changes in batch.tables.items() if name not in batch.errors}
    bits = {name: registry.combine_bits(registered, name) for name in tables}
    purged = purge.finish(bits) if purge else ()
    for name, changes in tables.items():
        if name not in purged:
            changes.change_ids.acknowledge(db, changes.subscription.bit, bits[name])


def _build_next_state(batch: ChangeBatch, subscription: Subscription) -> SubscriptionState:
    name = subscription.table
    if name not in batch.errors:
        return batch.tables[name].state
    # Its parents' changes are acknowledged now, and they were the only evidence of their cascades.
    may_miss_rows = name in batch.fired_cascades or name not in batch.tables
    state = replace(subscription.state, is_stopped=True)
    return replace(state, identity="") if may_miss_rows else state
