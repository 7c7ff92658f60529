"""A run in a few small tables and a chart, for the terminal, the UI and the workbook. No personal data."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

import pyarrow as pa

from subjob.customer360.model import REJECT_OUTCOMES, RateSource, RowOutcome
from subjob.customer360.planning.plan import RunPlan

Rows = list[dict[str, Any]]

_REJECT_DESCRIPTIONS = {
    RowOutcome.MALFORMED_ROW: "The row can't be split into the file's columns",
    RowOutcome.MISSING_ID: "The customer id is blank",
    RowOutcome.DUPLICATE_ID: "The id is in more than one row",
    RowOutcome.NOT_A_MEMBER: "A buyer who is not in the members file",
    RowOutcome.INVALID_EMAIL: "The email is blank or not valid",
    RowOutcome.TOO_LONG: "A value is longer than the table holds",
    RowOutcome.API_UNAVAILABLE: "The refund rate could not be fetched",
}
_COLOURS = {"PLATINUM": "5B7C99", "GOLD": "D4A017", "SILVER": "9AA3AD", "BRONZE": "A9673A"}
_DEFAULT_COLOUR = "3F7F6B"
_MAX_BAR_WIDTH = 340


def build_summary(plan: RunPlan) -> dict[str, Rows]:
    """Return the non-empty tables by title."""
    counts = plan.counts
    tables = {
        "Funnel": _build_count_rows(
            "Stage",
            ("Member rows read", counts["members"]),
            ("Buyers with no member row", sum(counts[outcome] for outcome in RowOutcome) - counts["members"]),
            ("No purchase", counts[RowOutcome.NO_PURCHASE]),
            ("Rejected", counts["rejected"]),
            ("Forgotten", counts[RowOutcome.FORGOTTEN]),
            ("Published", counts[RowOutcome.PUBLISHED]),
        ),
        "Tiers": list(_iter_tier_rows(plan)),
        "Changes": _build_count_rows(
            "Change",
            ("New", counts["new"]),
            ("Changed", counts["changed"]),
            ("Moved up", counts["up"]),
            ("Moved down", counts["down"]),
            ("Deleted", counts["deleted"]),
            ("Not refreshed", counts["unrefreshed"]),
        ),
        "Rejects": [
            {"Reason": reason.value, "Count": counts[reason], "Meaning": _REJECT_DESCRIPTIONS[reason]}
            for reason in REJECT_OUTCOMES
            if counts[reason]
        ],
    }
    if counts[RateSource.LAST_KNOWN] or counts[RateSource.ASSUMED]:
        tables["Refund rates"] = _build_count_rows(
            "Source",
            ("Fetched today", counts[RateSource.API] + counts[RateSource.NO_ORDERS]),
            ("Last known", counts[RateSource.LAST_KNOWN]),
            ("Assumed to be 0", counts[RateSource.ASSUMED]),
        )
    return {title: rows for title, rows in tables.items() if rows}


def _build_count_rows(heading: str, *counts: tuple[str, int]) -> Rows:
    return [{heading: label, "Count": count} for label, count in counts]


def _iter_tier_rows(plan: RunPlan) -> Iterator[dict[str, Any]]:
    spending = dict.fromkeys(plan.tiers, Decimal())
    for batch in plan.customers.iter_batches():
        for row in pa.table(batch).group_by("tier").aggregate([("ltv", "sum")]).to_pylist():
            spending[row["tier"]] += row["ltv_sum"]
    for tier in plan.tiers:
        yield {"Tier": tier, "Customers": plan.counts[tier], "Spending": round(spending[tier])}


def get_tier_colour(tier: str) -> str:
    return _COLOURS.get(tier, _DEFAULT_COLOUR)


def render_tier_chart(tiers: list[str], counts: Mapping[str, int]) -> bytes:
    sizes, height = [counts[tier] for tier in tiers], 64 + 44 * len(tiers)
    bars = []
    for index, (tier, size) in enumerate(zip(tiers, sizes, strict=True)):
        top, width = 56 + 44 * index, round(_MAX_BAR_WIDTH * size / max(*sizes, 1))
        bars.append(
            f'<text x="20" y="{top + 21}">{tier}</text>'
            f'<rect x="130" y="{top}" width="{width}" height="32" rx="3" fill="#{get_tier_colour(tier)}"/>'
            f'<text x="{138 + width}" y="{top + 21}">{size:,} ({size / max(sum(sizes), 1):.0%})</text>'
        )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="620" height="{height}" viewBox="0 0 620 {height}" '
        'font-family="sans-serif" font-size="15" fill="#222"><rect width="100%" height="100%" fill="#fff"/>'
        f'<text x="20" y="34" font-size="18" font-weight="bold">Customers by tier</text>{"".join(bars)}</svg>'
    ).encode()
