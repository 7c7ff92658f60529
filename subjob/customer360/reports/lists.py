"""The lists of the reports, all derived from the plan."""

from itertools import starmap

import pyarrow as pa
import pyarrow.compute as pc

from subjob.customer360.frames import conform_rows, is_distinct, to_array
from subjob.customer360.identity.ids import find_indices
from subjob.customer360.model import (
    MEMBER_FIELDS,
    REJECT_OUTCOMES,
    RateSource,
    RowOutcome,
    get_extra_field,
)
from subjob.customer360.planning.plan import RunPlan, list_compared_columns
from subjob.schemas.text import to_plain_text

_OUTCOME = pc.field("outcome")
_IS_DELETED_MEMBER = pc.field("is_deleted") & (pc.field("reason") != RowOutcome.FORGOTTEN.value)
_WARNINGS = pa.schema(
    (name, pa.int32() if name == "source_row" else pa.string())
    for name in ("customer_id", "source_row", "warning", "value", "message")
)


def list_without_purchase(plan: RunPlan) -> pa.Table:
    rows = plan.exception_rows.filter(RowOutcome.NO_PURCHASE.value == _OUTCOME)
    return _select_raw_values(rows, plan.extra_columns)


def list_rejected(plan: RunPlan) -> pa.Table:
    rows = plan.exception_rows.filter(_OUTCOME.isin(REJECT_OUTCOMES))
    return _select_raw_values(rows, plan.extra_columns, reason=rows["outcome"], error_msg=rows["error_msg"])


def list_warnings(plan: RunPlan) -> pa.Table:
    """List the customers published with a warning, and the stored rows that this run didn't produce."""
    rows = plan.exception_rows.filter(RowOutcome.PUBLISHED.value == _OUTCOME)
    emails = rows.filter(pc.field("email").is_null())
    phones = rows.filter(pc.field("lost_phone"))
    cached = rows.filter(pc.field("rate_source") == RateSource.LAST_KNOWN.value)
    assumed = rows.filter(pc.field("rate_source") == RateSource.ASSUMED.value)
    stale = plan.unmatched_rows.filter(~pc.field("is_deleted"))
    deleted = plan.unmatched_rows.filter(_IS_DELETED_MEMBER)
    fetch_times = to_plain_text(to_array(cached["fetched_at"]))
    cases = [
        (phones, "invalid_phone", "raw_phone", "Not a valid number: published without a phone."),
        (emails, "invalid_email", "raw_email", "Not a valid address: published without an email."),
        (cached, "old_refund_rate", "rate", cached["error_msg"], " Used the rate of ", fetch_times, "."),
        (assumed, "assumed_refund_rate", "rate", assumed["error_msg"], " Assumed 0."),
        (stale, "not_refreshed", "tier", "Stays in the table as it was: ", stale["reason"], "."),
        (deleted, "deleted", "tier", "Deleted from the table: no longer a member."),
    ]
    return pa.concat_tables(starmap(_build_warnings, cases))


def list_movers(plan: RunPlan) -> pa.Table:
    """List the customers who moved up, then those who moved down."""
    rows = plan.customers.filter(pc.field("move") != 0)
    directions = pc.if_else(pc.greater(rows["move"], 0), "up", "down")
    columns = ["customer_id", "full_name", "email", "phone", "old_tier", "tier", "ltv", "refund_rate"]
    moves = rows.select([*columns, *plan.extra_columns]).add_column(0, "move", directions)
    return moves.rename_columns({"tier": "new_tier"}).sort_by([("move", "descending")])


def list_differences(plan: RunPlan) -> pa.Table:
    """List each value that would differ from the stored one. A new or deleted row differs in all."""
    after = plan.customers.filter(pc.field("is_changed"))
    deleted = plan.unmatched_rows.filter(_IS_DELETED_MEMBER)
    ids = pa.concat_arrays([to_array(after["customer_id"]), to_array(deleted["customer_id"])])
    before = plan.previous_rows.read()
    old_indices = find_indices(ids, before["customer_id"])
    new_indices = find_indices(ids, after["customer_id"])
    parts = []
    for name in ["customer_id", *list_compared_columns(plan.extra_columns)]:
        old, new = to_array(before[name]).take(old_indices), to_array(after[name]).take(new_indices)
        values = [ids, pa.repeat(name, len(ids)), to_plain_text(old), to_plain_text(new)]
        parts.append(pa.table(values, ["customer_id", "column", "old", "new"]).filter(is_distinct(old, new)))
    return pa.concat_tables(parts).sort_by("customer_id")


def list_shared_contacts(plan: RunPlan) -> pa.Table:
    """List the members with different ids and the same email or phone: often one person with two cards."""
    columns = ["customer_id", "full_name", "tier", "email", "phone"]
    is_unpublished = (RowOutcome.PUBLISHED.value != _OUTCOME) & pc.field("customer_id").is_valid()
    unpublished = plan.exception_rows.filter(is_unpublished)
    members = pa.concat_tables([plan.customers.read().select(columns), unpublished.select(columns)])
    parts = []
    for contact in ("email", "phone"):
        rows = members.select(columns[:3]).add_column(0, "value", pc.utf8_lower(members[contact]))
        id_counts = rows.group_by("value").aggregate([("customer_id", "count_distinct")]).drop_null()
        shared = id_counts.filter(pc.field("customer_id_count_distinct") > 1)["value"]
        rows = rows.filter(pc.is_in(rows["value"], to_array(shared)))
        rows = rows.sort_by([("value", "ascending"), ("customer_id", "ascending")])
        parts.append(rows.add_column(0, "shared", pa.repeat(contact, len(rows))))
    return pa.concat_tables(parts)


def _select_raw_values(rows: pa.Table, extra_columns: list[str], **details: pa.ChunkedArray) -> pa.Table:
    columns = {name: rows[f"raw_{name}"] for name in MEMBER_FIELDS} | {"source_row": rows["source_row"]}
    return pa.table(columns | details | {name: rows[get_extra_field(name)] for name in extra_columns})


def _build_warnings(rows: pa.Table, warning: str, value_column: str, *message: str | pa.Array) -> pa.Table:
    messages = pc.binary_join_element_wise(*message, pa.repeat("", len(rows)), "")
    return conform_rows(rows, _WARNINGS, warning=warning, value=rows[value_column], message=messages)
