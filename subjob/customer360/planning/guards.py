"""Checks on the whole run, which can stop it before it publishes."""

from collections import Counter
from collections.abc import Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from subjob.configuration.settings import format_setting_hint
from subjob.customer360.model import (
    CONTACT_COLUMNS,
    REJECT_OUTCOMES,
    TOO_LONG_REMEDY,
    Loss,
    Policy,
    RateSource,
    RowOutcome,
    RunState,
)
from subjob.customer360.planning.plan import RunPlan
from subjob.customer360.planning.rates import get_failure_reason
from subjob.errors import AbortError, InputError, ServiceError, SubjobError
from subjob.writing.reject_limit import RejectLimit

TOLERATED_PERCENT = 5
TOLERATED_CHANGED_PERCENT = 20
TOLERATED_WITHOUT_RATE = 20
TOLERATED_CUSTOMERS = 100  # unless they are the majority
ALWAYS_TOLERATED_CUSTOMERS = 5
_REASONS_LISTED = 3


def check_counts(plan: RunPlan, member_count: int, buyer_count: int) -> None:
    """Every member row and every buyer that was read must have exactly one outcome."""
    counts = plan.counts
    exception_count = len(plan.exception_rows.filter(pc.field("outcome") != RowOutcome.PUBLISHED.value))
    reported_count = len(plan.customers) + exception_count + counts[RowOutcome.FORGOTTEN]
    outcome_count = sum(counts[outcome] for outcome in RowOutcome)
    if (counts["members"], counts["buyers"], reported_count) != (member_count, buyer_count, outcome_count):
        raise SubjobError(
            f"The counts are inconsistent: {counts['members']:,} of {member_count:,} member rows and "
            f"{counts['buyers']:,} of {buyer_count:,} buyers have an outcome, "
            f"and {reported_count:,} of {outcome_count:,} outcomes are in a report.",
            "Nothing was published. This is a bug in Subjob: please report it.",
            id="customers.count_mismatch",
        )


def check_api_knows_customers(counts: Counter[str]) -> None:
    if counts["unknown_to_api"] and not counts["known_to_api"]:
        raise ServiceError(
            f"The Logistics API knows none of the {counts['unknown_to_api']:,} customers it answered for, "
            "so nothing was published.",
            "Check api_base_url, because a wrong address answers 404 to everything. "
            "If the rates come from your own function, check that it returns them.",
            id="rates.all_unknown",
            count=counts["unknown_to_api"],
        )


def check_rule_overrides(overrides: Mapping[str, str], policy: Policy) -> None:
    """Stop a real run with overridden rules. Overrides that repeat the last run's rules change nothing."""
    rule_overrides = [f"{key}={value}" for key, value in overrides.items() if key.startswith("rules.")]
    if rule_overrides and not policy.force and (policy.rules_changed or not policy.last_rules):
        raise AbortError(
            f"This run overrides the context's rules with {', '.join(rule_overrides)}, "
            "and dry_run is not set. Nothing was published.",
            "To preview the result, set dry_run to true. To keep the rules, save them in the context. "
            "To publish them once, set force to true: the next run returns to the context's rules, "
            "and needs force too if that moves many customers.",
            id="rules.overridden",
        )


def check_missing_rates(plan: RunPlan, policy: Policy) -> None:
    missing_count = plan.counts[RowOutcome.API_UNAVAILABLE]
    total = missing_count + plan.counts[RowOutcome.PUBLISHED]
    is_excessive = missing_count == total or _exceeds_limit(missing_count, total, TOLERATED_WITHOUT_RATE)
    if missing_count and is_excessive:
        failures = describe_rate_failures(plan, policy, RowOutcome.API_UNAVAILABLE)
        raise ServiceError(
            f"{missing_count:,} of {total:,} customers have no refund rate, so nothing was published. "
            + failures,
            "Retry when the Logistics API answers. "
            "To publish now, set on_api_error to assume_zero. That may put customers in too high a tier.",
            id="rates.unavailable",
            count=missing_count,
        )


def describe_rate_failures(plan: RunPlan, policy: Policy, kind: RowOutcome | RateSource) -> str:
    """Name the source of the rates, and its most frequent errors for the rows of this `kind`."""
    column = pc.field("outcome" if isinstance(kind, RowOutcome) else "rate_source")
    messages = pc.value_counts(plan.exception_rows.filter(column == kind.value)["error_msg"]).to_pylist()
    counts = Counter({get_failure_reason(message["values"]): message["counts"] for message in messages})
    reasons = "; ".join(f"{reason} ({count:,})" for reason, count in counts.most_common(_REASONS_LISTED))
    return f"Lookups from {policy.rules.rates_source} failed: {reasons}."


def check_rejects(plan: RunPlan, policy: Policy) -> None:
    """Stop if most of the rows that could be published are rejected.

    A shop may sell mostly to non-members, so they count only on the first run, where they reveal ids that
    don't match. After that, the feed guard notices published customers who leave the members file.
    """
    counts = plan.counts
    rejected_count = counts["rejected_members" if policy.last_run_id else "rejected"]
    total = rejected_count + counts[RowOutcome.PUBLISHED]
    if RejectLimit().is_percent_exceeded(rejected_count, total) and not policy.force:
        reasons = ", ".join(f"{counts[reason]:,} {reason}" for reason in REJECT_OUTCOMES if counts[reason])
        email_hint = " To publish members with no valid email, set on_invalid_email to keep."
        raise InputError(
            f"{rejected_count:,} of {total:,} rows are rejected ({reasons}), so nothing was published.",
            "Check the members file, and that its ids are those of the POS."
            f"{email_hint if counts[RowOutcome.INVALID_EMAIL] else ''}"
            f"{format_too_long_hint(plan)} "
            "To publish the other rows, set force to true.",
            id="customers.mostly_rejected",
            count=rejected_count,
        )


def format_too_long_hint(plan: RunPlan) -> str:
    row_count = plan.counts[RowOutcome.TOO_LONG]
    return f" Rejected as too_long: {row_count:,}. {TOO_LONG_REMEDY}" if row_count else ""


def build_run_state(plan: RunPlan, policy: Policy) -> RunState:
    """Return what the next run's checks need to know about this one, if it publishes."""
    region = policy.phone_region if _is_majority(*_count_invalid_phones(plan)) else None
    return RunState(kept_columns=plan.extra_columns, accepted_phone_region=region)


def _count_invalid_phones(plan: RunPlan) -> tuple[int, int]:
    """Return the count of invalid numbers, and of all numbers. A placeholder such as n/a is no number."""
    is_published = pc.field("outcome") == RowOutcome.PUBLISHED.value
    dropped = plan.exception_rows.filter(is_published & pc.field("lost_phone"))
    invalid_count = pc.sum(pc.match_substring_regex(dropped["raw_phone"], "[1-9]"), min_count=0).as_py()
    return invalid_count, invalid_count + plan.counts["valid_phones"]


def check_phones(plan: RunPlan, policy: Policy) -> None:
    """Stop if most phone numbers are invalid in `phone_region`, unless `force` has accepted that.

    Requiring `force` in every run would disable the feed guard, which notices the loss of valid numbers.
    """
    if policy.force or policy.last_state.accepted_phone_region == policy.phone_region:
        return
    invalid_count, total = _count_invalid_phones(plan)
    if _is_majority(invalid_count, total):
        raise InputError(
            f"{invalid_count:,} of {total:,} phone numbers are not valid with "
            f"phone_region={policy.phone_region}, so nothing was published.",
            f"phone_region is the members' country. {format_setting_hint('phone_region', 'FR')} "
            "To publish those members with no phone from now on, run once with force set to true.",
            id="phones.mostly_invalid",
            count=invalid_count,
        )


def check_feed(plan: RunPlan, policy: Policy) -> None:
    """Stop if the sources or the rules change so many customers that they are probably wrong."""
    if policy.force:
        return
    counts, anomalies = plan.counts, list(_describe_mass_changes(plan, policy))
    if len(plan.losses.filter(pc.field("lost_at") == policy.now)):  # earlier losses alone stop no run
        anomalies = [*_describe_losses(plan, policy), *_describe_emptied_columns(plan), *anomalies]
    if anomalies:
        rules_hint = "the rules, which have changed, " if policy.rules_changed else ""
        raise AbortError(
            f"This looks like a bad feed. {' '.join(anomalies)} "
            f"The run read {counts['members']:,} member rows and {counts['buyers']:,} buyers.",
            f"Nothing was published. Check {rules_hint}the members file and the POS. "
            "A dry run lists every difference. "
            "If the change is real, run once with force set to true. The guard then counts from that run.",
            id="feed.suspect",
        )


# The checks that `force` skips. The more specific message comes first.
FORCEABLE_CHECKS = (check_phones, check_feed, check_rejects)


def _describe_losses(plan: RunPlan, policy: Policy) -> Iterator[str]:
    """The usual cause is a truncated file, or a partly loaded POS."""
    losses = plan.losses.filter(pc.field("loss") != Loss.EMPTIED.value)
    total = plan.counts["last_published"] + plan.counts["dropped_earlier"]
    if not _exceeds_limit(_count_customers(losses), total, _get_tolerated_moves(policy)):
        return
    kinds = Loss.DEMOTED, Loss.DELETED, Loss.NOT_REFRESHED
    demoted, deleted, unrefreshed = (losses.filter(pc.field("loss") == kind.value) for kind in kinds)
    reasons = pc.value_counts(pa.concat_tables([deleted, unrefreshed])["detail"]).to_pylist()
    reason_text = ", ".join(f"{reason['counts']:,} {reason['values']}" for reason in reasons)
    since = pc.min(losses["lost_at"]).as_py()
    runs = f"this run and those since {since:%Y-%m-%d %H:%M}" if since < policy.now else "this run"
    yield (
        f"Of {total:,} published customers, {runs} would demote {_count_customers(demoted):,}, "
        f"delete {len(deleted):,} and stop refreshing {len(unrefreshed):,}"
        f"{f' ({reason_text})' if reason_text else ''}. That is more than {TOLERATED_PERCENT}%."
    )


def _describe_emptied_columns(plan: RunPlan) -> Iterator[str]:
    emptied = plan.losses.filter(pc.field("loss") == Loss.EMPTIED.value)
    total = plan.counts["last_published"]
    for column in pc.value_counts(emptied["detail"]).to_pylist():
        name, lost_count = column["values"], column["counts"]
        is_most_of_the_column = _is_majority(lost_count, lost_count + plan.counts[f"filled {name}"])
        if is_most_of_the_column or _exceeds_limit(lost_count, total, TOLERATED_CUSTOMERS):
            yield f"Of {total:,} published customers, {lost_count:,} would have lost their {name}."


def _describe_mass_changes(plan: RunPlan, policy: Policy) -> Iterator[str]:
    """The usual causes are duplicated sales, a mistyped rule, and a column that was sorted alone."""
    total = plan.counts["last_published"]
    moves = {
        "promoted": "move up a tier",
        "promoted_by_factor": "get a higher tier on a promotion day, "
        f"because rules.promotion_factor is now {policy.rules.promotion_factor}",
    }
    changes = moves | {f"replaced {name}": f"get a different {name}" for name in CONTACT_COLUMNS}
    for kind, change in changes.items():
        tolerated_count = _get_tolerated_moves(policy) if kind in moves else TOLERATED_CUSTOMERS
        if _exceeds_limit(plan.counts[kind], total, tolerated_count, TOLERATED_CHANGED_PERCENT):
            yield (
                f"Of {total:,} published customers, {plan.counts[kind]:,} would {change}. "
                f"That is more than {TOLERATED_CHANGED_PERCENT}%."
            )


def _count_customers(losses: pa.Table) -> int:
    return int(pc.count_distinct(losses["customer_id"]).as_py())


def _exceeds_limit(count: int, total: int, tolerated_count: int, percent: int = TOLERATED_PERCENT) -> bool:
    return _is_majority(count, total) or (count > tolerated_count and count * 100 > total * percent)


def _is_majority(count: int, total: int) -> bool:
    return count > ALWAYS_TOLERATED_CUSTOMERS and count * 2 > total


def _get_tolerated_moves(policy: Policy) -> int:
    """A small shop's tiers vary at random, but a change of the rules is systematic."""
    return ALWAYS_TOLERATED_CUSTOMERS if policy.rules_changed else TOLERATED_CUSTOMERS
