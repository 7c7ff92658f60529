"""The loyalty score, the tier, and the moves between the tiers of two runs.

The runs may differ in their rules and in their promotion. A move is above 0 for up, and below 0 for down.
"""

import json
from collections.abc import Mapping
from decimal import ROUND_FLOOR, ROUND_UP, Context, Decimal
from numbers import Integral

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from subjob.customer360.custom_functions import Customer, ScoreFunction, get_function_name
from subjob.customer360.frames import (
    AnyColumn,
    is_true,
    map_distinct,
    scatter_rows,
    to_array,
    to_series,
    to_table,
)
from subjob.customer360.model import CONTACT_COLUMNS, Policy, get_extra_field
from subjob.customer360.rules import Rules
from subjob.errors import UsageError

_POINTS = pd.ArrowDtype(pa.int32())
_MAX_POINTS = 10_000_000  # times the highest promotion factor, this still fits the column
_BATCH_ROWS = 10_000
_RESULTS = pa.schema([("sum", pa.int32()), ("json", pa.string())])


def score_rows(rows: pd.DataFrame, policy: Policy) -> pd.DataFrame:
    """Return the score and the tier of each row that has a `rate`, by the rules or the custom function.

    `reasons` is the function's result as JSON. `bonus` and `penalty` are the points that the rules gave.
    """
    if policy.score_function is None:
        scores = score_by_rules(rows["ltv"], rows["rate"], policy.rules, policy.is_promotion)
        return scores.assign(reasons=to_series(pa.nulls(len(rows), pa.string())))
    is_scored = is_true(rows["rate"].notna() & rows["ltv"].notna() & rows["tx_count"].notna())
    extra_fields = {name: get_extra_field(name) for name in policy.extra_columns}
    names = ["customer_id", *CONTACT_COLUMNS, "ltv", "tx_count", "rate", *extra_fields.values()]
    sums, reasons = [], []
    for batch in to_table(rows[names]).filter(is_scored).to_batches(_BATCH_ROWS):
        for row in batch.to_pylist():
            extra_values = {name: row.pop(field) for name, field in extra_fields.items()}
            customer = Customer(refund_rate=Decimal(row.pop("rate")), kept=extra_values, **row)
            points = _call_score_function(policy.score_function, customer)
            sums.append(sum(points.values()))
            reasons.append(json.dumps(points, ensure_ascii=False))
    results = scatter_rows(pa.table([sums, reasons], schema=_RESULTS), is_scored)
    null_points = to_series(pa.nulls(len(rows), pa.int32()))
    scores = finalize_scores(results["sum"], policy.rules, policy.is_promotion)
    return scores.assign(bonus=null_points, penalty=null_points, reasons=results["json"])


def score_by_rules(ltv: pd.Series, refund_rate: pd.Series, rules: Rules, is_promotion: bool) -> pd.DataFrame:
    """Return each rule's points, the score and the tier, from the unrounded values."""
    bonus = _is_amount_above(ltv, rules.ltv_threshold).astype(_POINTS) * rules.ltv_bonus
    penalty = _is_rate_above(refund_rate, rules.refund_threshold).astype(_POINTS) * rules.refund_penalty
    scores = finalize_scores(rules.base_score + bonus - penalty, rules, is_promotion)
    return scores.assign(bonus=bonus.astype(_POINTS), penalty=penalty.astype(_POINTS))


def finalize_scores(points: pd.Series, rules: Rules, is_promotion: bool) -> pd.DataFrame:
    scores = (_multiply_points(points, rules.promotion_factor) if is_promotion else points).astype(_POINTS)
    return pd.DataFrame({"loyalty_score": scores, "tier": to_series(assign_tiers(scores, rules))})


def assign_tiers(scores: AnyColumn, rules: Rules) -> pa.Array:
    (*higher_tiers, lowest_tier), lowest_scores = rules.tiers, rules.lowest_scores
    return map_distinct(
        to_array(scores),
        lambda score: next((tier for tier in higher_tiers if score >= lowest_scores[tier]), lowest_tier),
    )


def rank_tiers(tiers: AnyColumn, rules: Rules) -> pa.Array:
    """Return 0 for the best tier, and null for a name that is not a tier."""
    return pc.index_in(to_array(tiers), pa.array(rules.tiers))


def _call_score_function(function: ScoreFunction, customer: Customer) -> dict[str, int]:
    points = function(customer)
    is_valid = isinstance(points, Mapping) and all(isinstance(value, Integral) for value in points.values())
    if is_valid and abs(sum(points.values())) <= _MAX_POINTS:
        return {str(reason): int(value) for reason, value in points.items()}
    raise UsageError(
        f"The score function {get_function_name(function)} must return the points for each reason, "
        f"as whole numbers that add up to at most {_MAX_POINTS:,}.",
        'Return a dict such as {"everyone starts with these": 100, "a frequent buyer": 20}.',
        id="score_function.invalid_result",
    )


def _is_amount_above(amounts: pd.Series, threshold: Decimal) -> pd.Series:
    # Arrow compares decimals of one type. No amount lies between the threshold and its floor in that type.
    values = to_array(amounts)
    quantum = Decimal(1).scaleb(-values.type.scale)
    floor = threshold.quantize(quantum, ROUND_FLOOR, Context(prec=values.type.precision))
    return to_series(pc.greater(values, pa.scalar(floor, values.type)))


def _is_rate_above(rates: pd.Series, threshold: Decimal) -> pd.Series:
    """A rate is the text that the API sent, so no digit of it is lost."""
    return to_series(map_distinct(to_array(rates), lambda rate: Decimal(rate) > threshold, pa.bool_()))


def _multiply_points(points: pd.Series, factor: Decimal) -> pd.Series:
    """Multiply as decimals and truncate. In floating point, 100 × 1.15 would give 114."""
    return to_series(map_distinct(to_array(points), lambda value: int(value * factor), pa.int32()))


def compute_moves(
    old_tiers: AnyColumn, old_scores: AnyColumn, new_tiers: AnyColumn, policy: Policy
) -> pa.Array:
    """Return each customer's move. It is 0 for a new customer, and for one whose tier was only renamed."""

    def subtract_ranks(tiers: AnyColumn, rules: Rules) -> pa.Array:
        return pc.subtract(rank_tiers(tiers, rules), rank_tiers(new_tiers, rules))

    moves = subtract_ranks(old_tiers, policy.rules)
    if policy.last_rules and policy.rules_changed:
        # The old tier may be removed. If the new tier is also new, the old score stands for the old tier.
        by_score = subtract_ranks(assign_tiers(old_scores, policy.rules), policy.rules)
        moves = pc.coalesce(moves, subtract_ranks(old_tiers, policy.last_rules), by_score)
    return moves.fill_null(0).cast(pa.int8())


def compute_guarded_moves(new: pd.DataFrame, old: pd.DataFrame, policy: Policy) -> tuple[pa.Array, pa.Array]:
    """Return the moves that the data or the rules cause, and the tier that each move starts from.

    Both runs are compared without a promotion, so that one can neither cause nor hide a move. On a promotion
    day, the published tiers are compared too, which finds a mistyped `promotion_factor`.
    """
    moves, old_tiers, last_rules = to_array(new["move"]), to_array(old["tier"]), policy.last_rules
    if not last_rules or not (policy.is_promotion or policy.was_promotion):
        return moves, old_tiers
    old_points = _remove_promotion(to_array(old["loyalty_score"]), last_rules, policy.was_promotion)
    new_points = _remove_promotion(to_array(new["loyalty_score"]), policy.rules, policy.is_promotion)
    base_tiers = pc.coalesce(assign_tiers(old_points, last_rules), old_tiers)
    base_moves = compute_moves(base_tiers, old_points, assign_tiers(new_points, policy.rules), policy)
    if not policy.is_promotion:
        return base_moves, base_tiers
    expected = finalize_scores(to_series(old_points), last_rules, is_promotion=True)
    unexpected_moves = compute_moves(expected["tier"], expected["loyalty_score"], new["tier"], policy)
    is_due_to_promotion = pc.and_(pc.greater(moves, 0), pc.less_equal(unexpected_moves, 0))
    is_base_upgrade = pc.and_(pc.greater(base_moves, 0), pc.greater_equal(moves, 0))
    uses_base = is_true(pc.or_(pc.less(base_moves, 0), is_base_upgrade))
    moves = pc.if_else(is_due_to_promotion, pa.scalar(0, pa.int8()), moves)
    return pc.if_else(uses_base, base_moves, moves), pc.if_else(uses_base, base_tiers, old_tiers)


def count_factor_upgrades(new: pd.DataFrame, policy: Policy) -> int:
    """Count the published customers whom a changed `promotion_factor` will move up on a promotion day.

    By that day the factor is in `last_rules`, so only the first run after the change can notice it.
    """
    last_factor = (policy.last_rules or policy.rules).promotion_factor
    if policy.is_promotion or last_factor == policy.rules.promotion_factor:
        return 0
    points = new["loyalty_score"][~new["is_new"]]
    before, after = (
        rank_tiers(finalize_scores(points, rules, is_promotion=True)["tier"], rules)
        for rules in (policy.rules.model_copy(update={"promotion_factor": last_factor}), policy.rules)
    )
    return int(pc.less(after, before).true_count)


def _remove_promotion(scores: pa.Array, rules: Rules, is_promotion: bool) -> pa.Array:
    """Return the points before the promotion. For a factor >= 1, only one value truncates to each score."""
    if not is_promotion:
        return scores
    factor = rules.promotion_factor
    return map_distinct(scores, lambda score: int((score / factor).to_integral_value(ROUND_UP)), pa.int64())
