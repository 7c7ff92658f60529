"""What a run does to the customers who are already published. The feed guard decides from this."""

from collections import Counter
from datetime import timedelta
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from subjob.customer360.frames import conform_rows, is_distinct, is_true, to_array
from subjob.customer360.identity.ids import find_indices
from subjob.customer360.identity.tombstones import match_tombstones
from subjob.customer360.model import (
    CONTACT_COLUMNS,
    LOSSES,
    Loss,
    Policy,
    RateSource,
    RowOutcome,
    WarehouseState,
)
from subjob.customer360.planning.scoring import compute_guarded_moves, count_factor_upgrades, rank_tiers

LOSS_DAYS = 30  # older losses are the shop's normal turnover
_IS_DROPPED = pc.field("loss").isin([Loss.DELETED, Loss.NOT_REFRESHED])


def assess_feed(
    new: pd.DataFrame,
    old: pd.DataFrame,
    rate_sources: pa.Array,
    unmatched_rows: pd.DataFrame,
    stored: WarehouseState,
    policy: Policy,
) -> tuple[pa.Table, Counter[str]]:
    """Return the losses that remain after this run, and the guard's counts.

    `new` has the rows to publish. `old` and `rate_sources` have a row for each of them.
    """
    ids, unrefreshed = to_array(new["customer_id"]), stored.unrefreshed["customer_id"]
    # A row that was not refreshed, or a rate that the user chose to assume, says nothing about the feed.
    not_comparable = pa.concat_tables([stored.unrefreshed, stored.assumed])["customer_id"]
    is_assumed = pc.equal(rate_sources, RateSource.ASSUMED.value)
    is_comparable = pc.and_not(find_indices(ids, not_comparable).is_null(), is_assumed)
    moves, old_tiers = compute_guarded_moves(new, old, policy)
    moves = pc.if_else(is_comparable, moves, pa.scalar(0, pa.int8()))
    is_dropped = unmatched_rows["was_refreshed"] & (unmatched_rows["reason"] != RowOutcome.FORGOTTEN)
    earlier_losses = _filter_earlier_losses(stored.losses, new, policy)

    def build_losses(loss: Loss, rows: pd.DataFrame, detail: pa.Array, mask: Any) -> pa.Table:
        details = pa.table({"customer_id": to_array(rows["customer_id"]), "detail": detail})
        return conform_rows(details.filter(is_true(mask)), LOSSES.arrow, loss=loss.value, lost_at=policy.now)

    reasons, is_deleted = to_array(unmatched_rows["reason"]), unmatched_rows["is_deleted"]
    losses = [
        earlier_losses,
        build_losses(Loss.DEMOTED, new, old_tiers, pc.less(moves, 0)),
        build_losses(Loss.DELETED, unmatched_rows, reasons, is_dropped & is_deleted),
        build_losses(Loss.NOT_REFRESHED, unmatched_rows, reasons, is_dropped & ~is_deleted),
    ]
    counts = Counter[str]()
    counts["last_published"] = find_indices(stored.customers["customer_id"], unrefreshed).null_count
    counts["dropped_earlier"] = len(earlier_losses.filter(_IS_DROPPED))
    has_last_run = policy.last_run_id is not None  # another job may have other rules and other cleaning
    if has_last_run:
        counts["promoted"] = is_true(pc.greater(moves, 0)).true_count
        counts["promoted_by_factor"] = count_factor_upgrades(new, policy)
    for name in [*CONTACT_COLUMNS, *policy.extra_columns]:
        before, after = to_array(old[name]), to_array(new[name])
        had_value = is_true(pc.not_equal(before, ""))
        counts[f"filled {name}"] = len(after) - after.null_count
        if has_last_run and name in CONTACT_COLUMNS:
            is_replaced = pc.and_(pc.and_(had_value, after.is_valid()), is_distinct(before, after))
            counts[f"replaced {name}"] = is_replaced.true_count
        if (is_emptied := pc.and_(had_value, after.is_null())).true_count:
            losses.append(build_losses(Loss.EMPTIED, new, pa.repeat(name, len(new)), is_emptied))
    return LOSSES.arrow.empty_table() if policy.force else pa.concat_tables(losses), counts


def _filter_earlier_losses(losses: pa.Table, new: pd.DataFrame, policy: Policy) -> pa.Table:
    """Return the recent losses that this run doesn't reverse."""
    losses = losses.filter(pc.field("lost_at") > policy.now - timedelta(days=LOSS_DAYS))
    if not len(losses):
        return losses
    losses = losses.filter(pc.invert(match_tombstones(losses["customer_id"], policy.forgotten)))
    indices = find_indices(losses["customer_id"], new["customer_id"])
    current_ranks = rank_tiers(to_array(new["tier"]).take(indices), policy.rules)
    is_lower = pc.greater(current_ranks, rank_tiers(losses["detail"], policy.rules))
    remaining = [
        losses.filter(indices.is_null()).filter(_IS_DROPPED),
        losses.filter(is_true(is_lower)).filter(pc.field("loss") == Loss.DEMOTED.value),
    ]
    for name in [*CONTACT_COLUMNS, *policy.extra_columns]:
        is_emptied = (pc.field("loss") == Loss.EMPTIED.value) & (pc.field("detail") == name)
        remaining.append(losses.filter(to_array(new[name]).take(indices).is_null()).filter(is_emptied))
    return pa.concat_tables(remaining)
