"""Which refund rate counts for each customer: today's, an earlier one, or none. A failure is never a zero."""

from datetime import datetime, time, timedelta

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from subjob.customer360.frames import (
    evaluate_cases,
    filter_rows,
    is_true,
    scatter_rows,
    take_rows,
    to_array,
    to_series,
)
from subjob.customer360.identity.ids import find_indices, find_other_indices
from subjob.customer360.identity.tombstones import match_tombstones
from subjob.customer360.model import RATES, Policy, RateSource, RowOutcome

LAST_KNOWN_DAYS = 7
_FAILURE_PREFIX = "The refund rate's lookup failed: "


def join_cached_rates(outcomes: pd.DataFrame, cache: pa.Table, policy: Policy) -> pd.DataFrame:
    """Add each customer's last answer, and `needs_lookup`: whether the API must be asked for a new one."""
    indices = find_indices(outcomes["customer_id"], cache["customer_id"])
    cached = take_rows(cache.drop_columns("customer_id"), indices)
    is_fresh = (cached["fetched_at"] >= _get_midnight(policy)).fillna(False) & (not policy.refresh_rates)
    needs_lookup = (outcomes["outcome"] == RowOutcome.PUBLISHED) & ~is_fresh
    return outcomes.join(cached).assign(cache_row=to_series(indices), needs_lookup=needs_lookup)


def choose_rates(
    outcomes: pd.DataFrame, answers: pa.Table, published: pa.Table, policy: Policy
) -> pd.DataFrame:
    """Add the API's replies, one for each row with `needs_lookup`, and reject customers with no rate.

    `refund_rate` stays the API's last answer. `rate` is what counts today, and `rate_source` says why.
    """
    answer = scatter_rows(answers, is_true(outcomes["needs_lookup"]))
    is_answered = (answer["outcome"] == "answered").fillna(False)
    is_unknown = (answer["outcome"] == "unknown").fillna(False)
    had_refunds = _has_stored_refunds(outcomes, is_unknown, published)
    had_orders = outcomes["ever_had_orders"].fillna(False) | had_refunds
    # A customer who had orders still has them, so a 404 for that customer is a failure.
    is_renewed = is_answered | (is_unknown & ~had_orders)
    is_failed = outcomes["needs_lookup"] & ~is_renewed
    is_assumed = is_failed & (policy.on_api_error == "assume_zero")

    last_answer = outcomes["refund_rate"].mask(is_renewed, answer["refund_rate"])
    fetched_at = outcomes["fetched_at"].mask(is_renewed, policy.now)
    is_recent = (fetched_at >= _get_midnight(policy) - timedelta(days=LAST_KNOWN_DAYS)).fillna(False)
    source = evaluate_cases(
        [
            (outcomes["outcome"] != RowOutcome.PUBLISHED, None),
            (~is_failed & last_answer.notna(), RateSource.API),
            (~is_failed, RateSource.NO_ORDERS),
            (is_assumed, RateSource.ASSUMED),
            (is_recent, RateSource.LAST_KNOWN),
        ]
    )
    reasons = answer["reason"].mask(is_unknown, "the API no longer knows this customer")
    failure = _FAILURE_PREFIX + reasons.where(is_failed) + "."
    is_unavailable = is_failed & source.isna()
    return outcomes.drop(columns="needs_lookup").assign(
        refund_rate=last_answer,
        ever_had_orders=had_orders | (answer["total_orders"] > 0).fillna(False),
        fetched_at=fetched_at,
        renewed=is_renewed,
        unknown=is_unknown,
        rate=last_answer.fillna("0").mask(is_assumed, "0").where(source.notna()),
        rate_source=source,
        outcome=outcomes["outcome"].mask(is_unavailable, RowOutcome.API_UNAVAILABLE.value),
        error_msg=outcomes["error_msg"].mask(is_failed, failure),
    )


def get_failure_reason(error_message: str) -> str:
    """Return the reason, such as HTTP 500, in an `error_msg` that `choose_rates` wrote."""
    return error_message.removeprefix(_FAILURE_PREFIX).removesuffix(".")


def _has_stored_refunds(outcomes: pd.DataFrame, mask: pd.Series, published: pa.Table) -> pd.Series:
    """Whether the table shows refunds, since another job may have filled it before there was a cache."""
    if not mask.any() or not len(published):
        return mask & False
    ids, rates = to_array(outcomes["customer_id"]), published["refund_rate"]
    refunded = published["customer_id"].filter(pc.greater(rates, pa.scalar(0, rates.type)))
    refunded_ids = refunded.filter(pc.is_in(refunded, ids.filter(is_true(mask))))  # indexes only the few
    return to_series(find_indices(ids, refunded_ids).is_valid())


def update_cache(outcomes: pd.DataFrame, cache: pa.Table, policy: Policy) -> pa.Table:
    """Return the cache with today's answers, and without the forgotten customers."""
    new = filter_rows(outcomes[[*RATES.names, "cache_row"]], outcomes["renewed"])
    unchanged = cache.take(find_other_indices(to_array(new["cache_row"]), len(cache)))
    unchanged = unchanged.filter(pc.invert(match_tombstones(unchanged["customer_id"], policy.forgotten)))
    return pa.concat_tables([unchanged, new.select(RATES.names).cast(RATES.arrow)])


def _get_midnight(policy: Policy) -> datetime:
    return datetime.combine(policy.now.date(), time.min)
