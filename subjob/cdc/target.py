"""Checks before a sync writes: that the target is the subscriber's, and that its tables fit the source."""

from dataclasses import replace
from hashlib import sha256
from typing import Literal

from subjob.cdc.feed import FIRST_COPY, ChangeSet
from subjob.cdc.registry import Subscription, SubscriptionState
from subjob.databases import Database
from subjob.errors import InputError, UsageError
from subjob.schemas.names import match_names
from subjob.schemas.physical import PhysicalType
from subjob.writing import Plan

SyncIfExists = Literal["fail", "replace"]
_RECOPY_REMEDY = "Drop that table there, and the next sync copies it again."


def claim_target(
    source: Database,
    target: Database,
    subscriptions: list[Subscription],
    names: dict[str, str],
    if_exists: SyncIfExists,
) -> list[Subscription]:
    """Return the subscriptions bound to `target`, with the state reset for tables and columns it lost.

    `names` has the target's name for each delivered table.
    """
    address = sha256(target.sync_operations.get_address().encode()).hexdigest()
    delivered = [subscription for subscription in subscriptions if subscription.is_delivered]
    unclaimed = [subscription for subscription in delivered if subscription.target != address]
    states: dict[str, SubscriptionState] = {}
    for subscription in delivered:
        if target.has_table(name := names[subscription.table]):
            is_claimed, state = subscription.target == address, subscription.state
            _refuse_partial_copy(source, target, subscription, name, is_claimed)
            if is_claimed:
                states[subscription.table] = _remove_lost_columns(state, target.describe_table(name).names)
    if if_exists == "fail":
        _refuse_takeover(target, unclaimed, names)
    return [
        replace(item, target=address, state=states.get(item.table, SubscriptionState()))
        if item.is_delivered
        else item
        for item in subscriptions
    ]


def _remove_lost_columns(state: SubscriptionState, target_columns: list[str]) -> SubscriptionState:
    matches = match_names(state.kinds, target_columns)
    kinds = {name: kind for name, kind in state.kinds.items() if matches[name] in target_columns}
    return state if kinds == state.kinds else replace(state, identity="", kinds=kinds)


def _refuse_partial_copy(
    source: Database, target: Database, subscription: Subscription, name: str, is_claimed: bool
) -> None:
    """A sync must not add the columns or rows that a copy omitted on purpose."""
    omitted = " and ".join(sorted(target.alter_operations.read_omissions(name) - subscription.rule.omissions))
    cause = omitted and f"{name} in {target.name} was copied with only some of its {omitted}"
    if is_claimed and subscription.state.kinds and not subscription.state.identity:
        cause = ""  # the subscriber has synced this table, and its new tables file asks for more
    if not is_claimed and source.has_table(subscription.table) and target.has_rows(name):
        stored = target.describe_table(name).names
        delivered = subscription.rule.select_columns(source.describe_table(subscription.table))
        matches = match_names(delivered.names, stored)
        if missing := [column for column, match in matches.items() if match not in stored]:
            cause = f"{name} in {target.name} was copied without {', '.join(missing)}"
    if cause:
        raise UsageError(
            f"{cause}, and a sync would add the omitted data.",
            "Nothing was written. Run cdc-setup with a tables_file that has the same columns and filter. "
            "To get all columns and rows instead, drop it in the target.",
            id="cdc.partial_copy",
            table=name,
        )


def is_possibly_partial(changes: ChangeSet, target: Database, plan: Plan) -> bool:
    """Whether a sync takes over rows that may be a filtered copy with no record, as version 0.1.0 made."""
    is_unknown = changes.reload == FIRST_COPY and not (plan.is_managed or changes.subscription.rule.where)
    return is_unknown and target.has_rows(plan.name)


def _refuse_takeover(target: Database, unclaimed: list[Subscription], names: dict[str, str]) -> None:
    if any(subscription.target for subscription in unclaimed):
        raise UsageError(
            f"The subscriber {unclaimed[0].subscriber} has a target at another address than {target.name}.",
            "Set up a subscriber for each target. To move this one, set if_exists to replace.",
            id="subscriber.other_target",
            connection=target.name,
        )
    if any(subscription.state.kinds for subscription in unclaimed):
        raise UsageError(
            f"A job reads the changes of the subscriber {unclaimed[0].subscriber}, and would miss some.",
            "Set up another subscriber. To take this one over, set if_exists to replace.",
            id="subscriber.used_by_job",
        )
    present = filter(target.has_table, (names[subscription.table] for subscription in unclaimed))
    if populated := list(filter(target.has_rows, present)):
        raise UsageError(
            f"{target.name} already has rows in {', '.join(populated)}.",
            "Nothing was written. To replace them with the source's rows, set if_exists to replace.",
            id="cdc.target_not_empty",
            table=populated[0],
        )


def check_plan(changes: ChangeSet, target: Database, plan: Plan) -> None:
    """Refuse the changes of structure that a sync could follow only by guessing."""
    location = f"{plan.name} in {target.name}"
    old_kinds, new_kinds = changes.subscription.state.kinds, changes.state.kinds
    if set(plan.table.key) != {plan.columns[name] for name in changes.table.key}:
        raise InputError(
            f"The primary key of {location} is not the source's ({', '.join(changes.table.key)}).",
            _RECOPY_REMEDY,
            id="cdc.primary_key_mismatch",
            table=plan.name,
        )
    for name in changes.table.key:
        if changes.table[name].kind in (PhysicalType.TEXT, PhysicalType.OTHER):
            collation = target.sync_operations.find_inexact_collation(plan.name, plan.columns[name])
            if collation and collation != changes.db.sync_operations.find_inexact_collation(
                changes.name, name
            ):
                raise InputError(  # a new row `A` would overwrite the row `a`
                    f"The key column {name} of {location} is {collation}, "
                    "and may treat two distinct source keys as equal.",
                    _RECOPY_REMEDY,
                    id="cdc.inexact_key_collation",
                    table=plan.name,
                    column=name,
                )
    for name, column in match_names(old_kinds, plan.table.names).items():
        if column not in plan.columns.values():
            raise InputError(
                f"The source has dropped or renamed the column {name}, or it is now excluded. "
                f"The table {location} still has it.",
                "Drop or rename it there too, and the next sync continues.",
                id="cdc.column_removed",
                table=plan.name,
                column=name,
            )
        if name in new_kinds and new_kinds[name] not in (old_kinds[name], plan.table[column].kind):
            raise InputError(
                f"The source's column {name} was {old_kinds[name]} and is now {new_kinds[name]}, "
                f"unlike that of {location}.",
                "Alter it there too. Or drop it there, and the next sync adds it again.",
                id="cdc.column_type_changed",
                table=plan.name,
                column=name,
            )
