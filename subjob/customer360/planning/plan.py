"""The plan of what a run will change in the warehouse. Every file, count and guard is based on it."""

from collections import Counter
from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Decimal
from functools import reduce

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from subjob.customer360.frames import (
    evaluate_cases,
    filter_rows,
    is_distinct,
    is_true,
    map_distinct,
    round_half_up,
    take_rows,
    to_array,
    to_frame,
    to_series,
    to_table,
)
from subjob.customer360.identity.ids import find_indices, find_other_indices, fold_ids
from subjob.customer360.identity.tombstones import match_tombstones
from subjob.customer360.model import (
    CUSTOMERS,
    NOT_IN_SOURCES,
    RARELY_CLEANED_COLUMNS,
    REJECT_OUTCOMES,
    Policy,
    RateSource,
    RowOutcome,
    WarehouseState,
    get_extra_field,
)
from subjob.customer360.planning.feed import assess_feed
from subjob.customer360.planning.rates import update_cache
from subjob.customer360.planning.scoring import compute_moves, score_by_rules
from subjob.customer360.split_table import SplitTable


def list_compared_columns(extra_columns: list[str]) -> list[str]:
    """Return the columns that show whether a row has changed: all but the id and updated_at."""
    return [*CUSTOMERS.names[1:-1], *extra_columns]


@dataclass(eq=False)  # so that no step's start spends time on hashing its tables
class BasePlan[Rows]:
    # The published rows in the order of their ids, with `is_new`, `is_changed` (new ones too), `old_tier`,
    # and `move`: above 0 is up.
    customers: Rows
    # Outcomes that the table's row can't explain: rejects, warnings, fallbacks, and rounding at a threshold.
    exception_rows: pa.Table
    # The table's rows that this run didn't produce: `reason`, `is_deleted` and `was_refreshed`.
    unmatched_rows: pa.Table
    previous_rows: Rows  # the rows that change or are deleted, as they are now
    rates: Rows  # the updated cache
    aliases: pa.Table  # the other variants of the ids in the POS
    newly_forgotten: pa.Table  # all id variants of the buyers who were forgotten before they had an id
    losses: pa.Table  # the recent losses, including this run's
    reasons: Rows  # the custom score function's result for each customer
    counts: Counter[str]  # see `_count_outcomes` and `assess_feed`
    tiers: list[str]  # best first
    extra_columns: list[str]  # the columns of members.keep


PartitionPlan = BasePlan[pa.Table]
RunPlan = BasePlan[SplitTable]  # of the whole run, whose customers may not fit in memory


def plan_partition(
    outcomes: pd.DataFrame, stored: WarehouseState, aliases: pa.Table, malformed_ids: pa.Array, policy: Policy
) -> PartitionPlan:
    is_published = outcomes["outcome"] == RowOutcome.PUBLISHED
    table_rows = _round_for_table(outcomes, policy)
    new = filter_rows(table_rows, is_published).cast(policy.columns.reduce(*table_rows.columns).arrow)
    indices = find_indices(new["customer_id"], stored.customers["customer_id"])
    old = take_rows(stored.customers, indices)
    customers = _compare_with_stored(to_frame(new), old, policy)
    unmatched = stored.customers.take(find_other_indices(indices, len(stored.customers)))
    unmatched_rows = _classify_unmatched_rows(unmatched, outcomes, stored, malformed_ids, policy)
    rate_sources = to_array(outcomes["rate_source"]).filter(is_true(is_published))
    losses, feed_counts = assess_feed(customers, old, rate_sources, unmatched_rows, stored, policy)
    del old  # to save memory
    changed_indices = indices.filter(to_array(customers["is_changed"])).drop_null()
    exception_rows = _select_exception_rows(outcomes, table_rows, policy)
    deleted = unmatched.filter(to_array(unmatched_rows["is_deleted"]))
    forgotten = filter_rows(outcomes[["customer_id", "ltv"]], outcomes["outcome"] == RowOutcome.FORGOTTEN)
    return BasePlan(
        customers=sort_by_id(to_table(customers)),
        exception_rows=exception_rows,
        unmatched_rows=to_table(unmatched_rows),
        previous_rows=pa.concat_tables([stored.customers.take(changed_indices), deleted]),
        rates=update_cache(outcomes, stored.rates, policy),
        aliases=aliases.filter(find_indices(aliases["customer_id"], forgotten["customer_id"]).is_null()),
        newly_forgotten=_find_newly_forgotten_ids(forgotten, aliases, policy),
        losses=losses,
        reasons=filter_rows(outcomes[["customer_id", "reasons"]], outcomes["reasons"].notna()),
        counts=_count_outcomes(outcomes, customers, unmatched_rows) + feed_counts,
        tiers=policy.rules.tiers,
        extra_columns=policy.extra_columns,
    )


def sort_by_id(customers: pa.Table) -> pa.Table:
    return customers.take(pc.sort_indices(to_array(customers["customer_id"])))  # one chunk sorts faster


def _find_newly_forgotten_ids(forgotten: pa.Table, aliases: pa.Table, policy: Policy) -> pa.Table:
    ids = to_array(forgotten.filter(pc.field("ltv").is_valid())["customer_id"])
    id_variants = aliases.filter(pc.is_in(aliases["customer_id"], ids))["variant"]
    ids = pa.concat_arrays([ids, to_array(id_variants)])
    return pa.table({"customer_id": ids.filter(pc.invert(match_tombstones(ids, policy.forgotten)))})


def _round_for_table(outcomes: pd.DataFrame, policy: Policy) -> pd.DataFrame:
    rate = policy.columns["refund_rate"]
    quantum = Decimal(1).scaleb(-rate.scale)
    rates = map_distinct(
        to_array(outcomes["rate"]),
        lambda text: Decimal(text).quantize(quantum, ROUND_HALF_UP),
        rate.arrow_type,
    )
    ltv = round_half_up(to_array(outcomes["ltv"]), policy.columns["ltv"].scale)
    extra_columns = {name: outcomes[get_extra_field(name)] for name in policy.extra_columns}
    rows = outcomes[CUSTOMERS.names[:-1]].assign(ltv=to_series(ltv), refund_rate=to_series(rates))
    return rows.assign(**extra_columns)


def _compare_with_stored(new: pd.DataFrame, old: pd.DataFrame, policy: Policy) -> pd.DataFrame:
    names = list_compared_columns(policy.extra_columns)
    differences = (is_distinct(to_array(new[name]), to_array(old[name])) for name in names)
    is_changed = to_series(reduce(pc.or_, differences))
    moves = compute_moves(old["tier"], old["loyalty_score"], new["tier"], policy)
    return new.assign(
        updated_at=old["updated_at"].mask(is_changed, policy.now),
        is_new=to_series(to_array(old["customer_id"]).is_null()),
        is_changed=is_changed,
        old_tier=old["tier"],
        move=to_series(moves),
    )


def _select_exception_rows(outcomes: pd.DataFrame, table_rows: pd.DataFrame, policy: Policy) -> pa.Table:
    rates = to_series(to_array(table_rows["refund_rate"]).cast(pa.string()))
    rounded = score_by_rules(table_rows["ltv"], rates, policy.rules, policy.is_promotion)
    is_borderline = (rounded["bonus"] != outcomes["bonus"]) | (rounded["penalty"] != outcomes["penalty"])
    is_ordinary = (outcomes["rate_source"] == RateSource.API).fillna(False) & outcomes["email"].notna()
    is_forgotten = outcomes["outcome"] == RowOutcome.FORGOTTEN
    is_exception = (~is_ordinary | outcomes["lost_phone"] | is_borderline) & ~is_forgotten
    dropped_columns = ["refund_rate", "ever_had_orders", "renewed", "unknown", "cache_row", "reasons"]
    rows = to_frame(filter_rows(outcomes.drop(columns=dropped_columns), is_exception))
    for name in RARELY_CLEANED_COLUMNS:
        rows[f"raw_{name}"] = rows[f"raw_{name}"].fillna(rows[name])
    return to_table(rows)


def _classify_unmatched_rows(
    rows: pa.Table, outcomes: pd.DataFrame, stored: WarehouseState, malformed_ids: pa.Array, policy: Policy
) -> pd.DataFrame:
    """Only former members can be deleted, not members who are rejected in one run."""
    ids = to_array(rows["customer_id"])
    # With no rows to look up, the empty slice avoids building a hash table.
    outcome_ids = to_array(outcomes["customer_id"])[: None if len(ids) else 0]
    indices = exact_indices = find_indices(ids, outcome_ids)
    if indices.null_count:
        indices = pc.coalesce(indices, find_indices(fold_ids(ids), fold_ids(outcome_ids)))
    outcome = to_series(to_array(outcomes["outcome"]).take(indices))
    reason = evaluate_cases(
        [
            (to_series(match_tombstones(ids, policy.forgotten)), RowOutcome.FORGOTTEN),
            (outcome != RowOutcome.PUBLISHED, outcome),
            (to_series(exact_indices.is_valid()), RowOutcome.DUPLICATE_ID),  # only in a table with no key
        ],
        NOT_IN_SOURCES,
    )
    is_nonmember = (reason == NOT_IN_SOURCES) | (reason == RowOutcome.NOT_A_MEMBER)
    is_malformed = is_nonmember & to_series(find_indices(fold_ids(ids), malformed_ids).is_valid())
    reason = reason.mask(is_malformed, RowOutcome.MALFORMED_ROW.value)
    is_nonmember &= ~is_malformed
    return to_frame(rows.select(["customer_id", "tier"])).assign(
        reason=reason,
        is_deleted=(reason == RowOutcome.FORGOTTEN) | (is_nonmember & (policy.on_missing_member == "delete")),
        was_refreshed=to_series(find_indices(ids, stored.unrefreshed["customer_id"]).is_null()),
    )


def _count_outcomes(
    outcomes: pd.DataFrame, customers: pd.DataFrame, unmatched_rows: pd.DataFrame
) -> Counter[str]:
    """Count each outcome, rate source and tier, and each of the kinds in `masks`. The counts are additive."""
    is_rejected = to_series(pc.is_in(to_array(outcomes["outcome"]), pa.array(REJECT_OUTCOMES)))
    is_published = outcomes["outcome"] == RowOutcome.PUBLISHED
    masks = {
        "members": outcomes["source_row"].notna(),
        "rejected": is_rejected,
        "without_contact": is_published & (outcomes["lost_phone"] | outcomes["email"].isna()),
        "rejected_members": is_rejected & outcomes["source_row"].notna(),
        "valid_phones": is_published & outcomes["phone"].notna(),
        "renewed": outcomes["renewed"],
        "unknown_to_api": outcomes["unknown"],
        "known_to_api": outcomes["rate_source"] == RateSource.API,
        "new": customers["is_new"],
        "changed": customers["is_changed"] & ~customers["is_new"],
        "up": customers["move"] > 0,
        "down": customers["move"] < 0,
        "deleted": unmatched_rows["is_deleted"],
        "unrefreshed": ~unmatched_rows["is_deleted"],
    }
    counts = Counter({kind: is_true(mask).true_count for kind, mask in masks.items()})
    counts["buyers"] = outcomes["customer_id"][outcomes["ltv"].notna()].nunique(dropna=False)
    for column in ("outcome", "rate_source", "tier"):
        counts.update({str(name): int(count) for name, count in outcomes[column].value_counts().items()})
    return counts
