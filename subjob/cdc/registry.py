"""The source's table etl_cdc_subscriptions, which stores each subscriber's tables."""

import json
import re
import secrets
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from subjob.databases import Database
from subjob.databases.operations.table_copy import CDC_PREFIX
from subjob.databases.operations.triggers import SEEN, AuditCounters, KeyValues, encode_key_bytes, parse_key
from subjob.errors import UsageError, suggest_name
from subjob.schemas.logical import Column, Schema, Type
from subjob.schemas.names import TableName
from subjob.schemas.physical import build_table
from subjob.tables.tables_file import TableRule

REGISTRY = f"{CDC_PREFIX}subscriptions"
FORMAT_VERSION = 1  # of the registry, the change tables and the triggers together
MAX_SUBSCRIBERS = 63  # of one table, because each has one bit of a signed 64-bit number
MAX_NAME_LENGTH = 100
_WITH_SCHEMA = re.compile(r'"(?:[^"]|"")+"\."(?:[^"]|"")+"')

_SCHEMA = Schema(
    [
        Column("subscriber", length=MAX_NAME_LENGTH, key=True),
        Column("table_name", length=500, key=True),
        Column("slot", Type.INTEGER, nullable=False),
        Column("is_delivered", Type.INTEGER, nullable=False),
        Column("token", length=32, nullable=False),
        Column("target", length=64),
        Column("state"),
        Column("format_version", Type.INTEGER, nullable=False),
    ]
)


@dataclass(frozen=True)
class CheckPosition:
    """How far the comparison of a large table with its target has come. See `reconciliation`."""

    after: KeyValues = ()  # the next slice starts after this key
    last: KeyValues = ()  # this round ends at this key, however many rows are added after it
    recent: tuple[KeyValues, ...] = ()  # some of the keys that changed last
    is_large: bool = False  # too large to count before the round ends


@dataclass(frozen=True)
class SubscriptionState:
    """The table as it was when the subscriber last acknowledged its changes."""

    identity: str = ""  # if it is empty, the subscriber needs all the rows
    kinds: dict[str, str] = field(default_factory=dict)  # by column
    census: AuditCounters = field(default_factory=dict)
    sync_id: int = 0  # of the last sync that wrote the table; the target has it too
    position: CheckPosition = CheckPosition()
    acknowledged_at: int = 0  # in seconds since 1970, by the source's clock
    is_stopped: bool = False  # the last sync failed for this table


@dataclass(frozen=True)
class Subscription:
    subscriber: str
    table: str
    slot: int
    is_delivered: bool  # if not, it is only watched, because its changes cascade into a delivered table
    token: str  # distinguishes this subscription from an earlier one of the same name
    target: str | None = None  # a hash of the target's address
    state: SubscriptionState = field(default_factory=SubscriptionState)
    rule: TableRule = field(default_factory=TableRule)

    @property
    def bit(self) -> int:
        return 1 << self.slot

    @property
    def pending_predicate(self) -> str:
        """SQL that selects this subscriber's backlog from the change table."""
        return f"({SEEN} & {self.bit}) = 0"


def read_all_subscriptions(db: Database) -> list[Subscription]:
    if not db.has_table(REGISTRY):
        db.triggers.check_server([])  # the cause may be that this database can't be a source
        return []
    rows = db.execute(f"SELECT * FROM {REGISTRY} ORDER BY subscriber, table_name").all()
    if any(row.format_version > FORMAT_VERSION for row in rows):
        cause = f"A newer Subjob set up change data capture in {db.name}."
        raise UsageError(cause, "Upgrade Subjob.", id="cdc.newer_format", connection=db.name)
    return list(map(_parse_row, rows))


def lock(db: Database) -> None:
    """Block other setups and removals until the connection closes."""
    read_all_subscriptions(db)  # refuses a database that can't be a source, where a lock might create a table
    db.lock(REGISTRY)


def read_subscriber(db: Database, subscriber: str) -> list[Subscription]:
    registered = read_all_subscriptions(db)
    if subscriptions := [item for item in registered if item.subscriber == subscriber]:
        return subscriptions
    hint = f"{suggest_name(subscriber, (item.subscriber for item in registered))} " if registered else ""
    raise UsageError(
        f"{db.name} has no subscriber {subscriber}.",
        f"{hint}Run cdc-setup to add one.",
        id="subscriber.not_found",
        connection=db.name,
    )


def get_target_names(subscriptions: list[Subscription]) -> dict[str, str]:
    return {item.table: item.rule.name or item.table for item in subscriptions if item.is_delivered}


def combine_bits(subscriptions: list[Subscription], table: str) -> int:
    return sum(subscription.bit for subscription in subscriptions if subscription.table == table)


def build_create_statements(db: Database) -> list[str]:
    return [] if db.has_table(REGISTRY) else db.ddl.build_create_statements(build_table(REGISTRY, _SCHEMA))


def create_subscription(
    others: list[Subscription], subscriber: str, table: str, is_delivered: bool, rule: TableRule
) -> Subscription:
    used_bits = combine_bits(others, table)
    if not (free_slots := [slot for slot in range(MAX_SUBSCRIBERS) if not used_bits & (1 << slot)]):
        raise UsageError(
            f"A table can have up to {MAX_SUBSCRIBERS} subscribers, and {table} has that many.",
            "Run cdc-remove for a subscriber that is no longer needed.",
            id="subscriber.limit_reached",
            table=table,
        )
    return Subscription(subscriber, table, free_slots[0], is_delivered, secrets.token_hex(8), rule=rule)


def change_subscription(subscription: Subscription, is_delivered: bool, rule: TableRule) -> Subscription:
    """Return the subscription with another rule. Its next sync reloads the table."""
    is_same_table = is_delivered and subscription.is_delivered and rule.name == subscription.rule.name
    return replace(
        subscription,
        is_delivered=is_delivered,
        token=secrets.token_hex(8),  # a sync that is running with the old rule must not store its state
        target=subscription.target if is_same_table else None,
        state=replace(subscription.state, identity="") if is_same_table else SubscriptionState(),
        rule=rule,
    )


def build_insert(db: Database, subscription: Subscription) -> str:
    row = _serialize_key(subscription) | _serialize_values(subscription) | {"format_version": FORMAT_VERSION}
    values = ", ".join(map(db.build_literal, row.values()))
    return f"INSERT INTO {REGISTRY} ({', '.join(row)}) VALUES ({values})"


def build_update(db: Database, old: Subscription, new: Subscription) -> str:
    assignments = ", ".join(_build_equalities(db, _serialize_values(new)))
    return f"UPDATE {REGISTRY} SET {assignments} WHERE {_build_where(db, old)}"


def build_delete(db: Database, subscription: Subscription) -> str:
    return f"DELETE FROM {REGISTRY} WHERE {_build_where(db, subscription)}"


def _build_where(db: Database, subscription: Subscription) -> str:
    return " AND ".join(_build_equalities(db, _serialize_key(subscription) | {"token": subscription.token}))


def _build_equalities(db: Database, values: dict[str, Any]) -> list[str]:
    return [f"{name} = {db.build_literal(value)}" for name, value in values.items()]


# The stored form


def _serialize_key(subscription: Subscription) -> dict[str, Any]:
    return {"subscriber": subscription.subscriber, "table_name": _serialize_name(subscription.table)}


def _serialize_values(subscription: Subscription) -> dict[str, Any]:
    state = asdict(subscription.state) | {"rule": asdict(subscription.rule)}
    return {
        "slot": subscription.slot,
        "is_delivered": int(subscription.is_delivered),
        "token": subscription.token,
        "target": subscription.target,
        "state": json.dumps(state, default=encode_key_bytes),
    }


def _serialize_name(table: str) -> str:
    """A table of the default schema is stored by its plain name, even with a dot. Others as `"a"."b"`."""
    parts = TableName.parse(table)
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts) if parts.schema else parts.name


def _parse_name(stored: str) -> str:
    return str(TableName.parse(stored) if _WITH_SCHEMA.fullmatch(stored) else TableName("", stored))


def _parse_row(row: Any) -> Subscription:
    state = json.loads(row.state or "{}")
    rule: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in state.pop("rule", {}).items()
    }
    if stored := state.get("position"):
        recent = tuple(map(parse_key, stored["recent"]))
        state["position"] = CheckPosition(
            parse_key(stored["after"]), parse_key(stored["last"]), recent, stored.get("is_large", False)
        )
    return Subscription(
        row.subscriber,
        _parse_name(row.table_name),
        row.slot,
        bool(row.is_delivered),
        row.token,
        row.target,
        SubscriptionState(**state),
        TableRule(**rule),
    )
