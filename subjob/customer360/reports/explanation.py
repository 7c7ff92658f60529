"""Why a customer has their tier, or why they are missing, in words."""

import json
from collections.abc import Iterator
from decimal import Decimal

import pandas as pd
import pyarrow as pa

from subjob.customer360.frames import to_series
from subjob.customer360.model import NOT_IN_SOURCES, RateSource, RowOutcome
from subjob.customer360.planning.scoring import finalize_scores, score_by_rules
from subjob.customer360.rules import Rules, RunRules
from subjob.customer360.warehouse.people import Person, Row
from subjob.customer360.warehouse.tables import UNREFRESHED

_RATE_SOURCES = {
    RateSource.API: "came from {source} on {when}.",
    RateSource.NO_ORDERS: "is 0 because {source} had no orders for this customer on {when}.",
    RateSource.LAST_KNOWN: "came from {source} on {when}, and is the last one known. {message}",
    RateSource.ASSUMED: "was assumed to be 0. {message}",
}
_SCORED_COLUMNS = ["ltv", "tx_count", "refund_rate"]  # null only in a row that something else wrote


def explain_person(person: Person, run: Row) -> str:
    """Explain the result of the last run that published."""
    outcomes = [row for row in person.outcomes if row["customer_id"] == person.id]
    is_stale = any(row["outcome"] == UNREFRESHED for row in outcomes)
    customer = None if is_stale else person.customer
    if customer and all(customer[name] is not None for name in _SCORED_COLUMNS):
        outcome = next((row for row in outcomes if row["outcome"] == RowOutcome.PUBLISHED), None)
        lines = list(_explain_tier(person, customer, outcome, run))
    else:
        lines = list(_explain_absence(person, run))
    lines += _describe_unpublished_rows(outcomes, run)
    if person.history:
        lines += ["", "Past tiers:", *map(_format_tier_change, person.history)]
    return "\n".join(lines)


def _explain_tier(person: Person, customer: Row, outcome: Row | None, run: Row) -> Iterator[str]:
    rules, is_promotion = RunRules.model_validate_json(run["rules"]), run["is_promotion"]
    ltv = Decimal(outcome["ltv"]) if outcome else customer["ltv"]
    rate = Decimal(outcome["rate"]) if outcome else customer["refund_rate"]
    yield (
        f"{person.id} ({customer['full_name'] or 'no name'}) is {customer['tier']} with "
        f"{customer['loyalty_score']} points, as of {run['run_at']:%Y-%m-%d %H:%M}."
    )
    yield ""
    if person.reasons:
        points = json.loads(person.reasons)
        yield from (f"  {value:>+5}  {reason}" for reason, value in points.items())
        scored = finalize_scores(to_series(pa.array([sum(points.values())])), rules, is_promotion).iloc[0]
    else:
        scored = _score_one(ltv, rate, rules, is_promotion)
        yield from _explain_points(scored, ltv, customer["tx_count"], rate, rules)
    if is_promotion:
        yield f"  {f'×{rules.promotion_factor}':>5}  a promotion day"
    if (scored.loyalty_score, scored.tier) != (customer["loyalty_score"], customer["tier"]):
        yield f"That gives {scored.tier} with {scored.loyalty_score}: something else changed the row."
    yield ""
    yield f"The refund rate {_describe_rate_source(person, outcome, run, rules)}"
    if scored.tier == rules.tiers[0]:
        yield f"{scored.tier} is the highest tier."
    else:
        next_tier = rules.tiers[rules.tiers.index(scored.tier) - 1]
        min_score = rules.lowest_scores[next_tier]
        advice = "" if person.reasons else _explain_next_tier(min_score, ltv, rate, rules, is_promotion)
        yield f"{next_tier} is {min_score - scored.loyalty_score} points away.{advice}"


def _explain_points(
    scored: pd.Series, ltv: Decimal, purchase_count: int, rate: Decimal, rules: Rules
) -> list[str]:
    noun = "purchase" if purchase_count == 1 else "purchases"
    spending = f"spent {_format_amount(ltv)} in {purchase_count:,} {noun}"
    refunds, limit = f"a refund rate of {_format_percent(rate)}", _format_percent(rules.refund_threshold)
    return [
        f"  {rules.base_score:>5}  everyone starts with these",
        f"  {scored.bonus:>+5}  {spending}; the bonus is for more than {_format_amount(rules.ltv_threshold)}",
        f"  {-scored.penalty:>+5}  {refunds}; the penalty is for more than {limit}",
    ]


def _score_one(ltv: Decimal, rate: Decimal, rules: Rules, is_promotion: bool) -> pd.Series:
    amounts = to_series(pa.array([ltv], pa.decimal128(38, 18)))
    return score_by_rules(amounts, to_series(pa.array([str(rate)])), rules, is_promotion).iloc[0]


def _describe_rate_source(person: Person, outcome: Row | None, run: Row, rules: RunRules) -> str:
    source = outcome["rate_source"] if outcome else RateSource.API
    fetched_at = outcome and outcome["fetched_at"]
    if not outcome and person.rate and person.rate["fetched_at"] <= run["run_at"]:
        fetched_at = person.rate["fetched_at"]  # a later run that was stopped may have replaced it
    fetch_time = f"{fetched_at:%Y-%m-%d at %H:%M}" if fetched_at else f"{run['run_at']:%Y-%m-%d}"
    message = outcome and outcome["message"]
    return _RATE_SOURCES[source].format(source=rules.rates_source, when=fetch_time, message=message)


def _explain_next_tier(min_score: int, ltv: Decimal, rate: Decimal, rules: Rules, is_promotion: bool) -> str:
    spend = f"spending more than {_format_amount(rules.ltv_threshold - ltv)} on top"
    refund = f"a refund rate of {_format_percent(rules.refund_threshold)} or less"
    target_ltv, target_rate = max(ltv, rules.ltv_threshold // 1 + 1), min(rate, rules.refund_threshold)

    def find_reached_tier(ltv: Decimal, rate: Decimal) -> str | None:
        scored = _score_one(ltv, rate, rules, is_promotion)
        return str(scored.tier) if scored.loyalty_score >= min_score else None

    options = [(spend, find_reached_tier(target_ltv, rate)), (refund, find_reached_tier(ltv, target_rate))]
    if not any(tier for _, tier in options):
        options = [(f"{spend}, with {refund},", find_reached_tier(target_ltv, target_rate))]
    return "".join(f" {option[0].upper()}{option[1:]} would give {tier}." for option, tier in options if tier)


def _explain_absence(person: Person, run: Row) -> Iterator[str]:
    yield f"{person.id or 'This member'} was not published by the run of {run['run_at']:%Y-%m-%d %H:%M}."
    if person.customer:
        yield f"The table still has their row from an earlier run, as {person.customer['tier']}."
    if all(row["outcome"] == UNREFRESHED and row["message"] == NOT_IN_SOURCES for row in person.outcomes):
        yield f"They are not in {run['members_file']}, and the POS has no purchase by them."


def _describe_unpublished_rows(outcomes: list[Row], run: Row) -> Iterator[str]:
    for row in outcomes:
        if row["outcome"] not in (UNREFRESHED, RowOutcome.PUBLISHED):
            location = f"Row {row['source_row']} of" if row["source_row"] else "No row in"
            yield f"{location} {run['members_file']}: {row['outcome']}. {row['message']}"
            if row["outcome"] == RowOutcome.INVALID_EMAIL and row["email"]:
                yield f"It reads: {row['email']}"


def _format_tier_change(row: Row) -> str:
    points = "" if row["loyalty_score"] is None else f" ({row['loyalty_score']} points)"
    change = f"{row['old_tier'] or 'new'} -> {row['new_tier'] or 'deleted'}"
    return f"  {row['changed_at']:%Y-%m-%d %H:%M}  {change}{points}"


def _format_amount(number: Decimal) -> str:
    return f"{number.normalize():,f}"


def _format_percent(rate: Decimal) -> str:
    return f"{(rate * 100).normalize():f}%"
