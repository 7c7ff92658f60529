"""Joining members and buyers. Each row gets an outcome, which a failed rate lookup may still change."""

from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from subjob.customer360.frames import (
    conform_rows,
    evaluate_cases,
    filter_rows,
    is_true,
    round_half_up,
    to_array,
    to_frame,
    to_series,
)
from subjob.customer360.identity.cleaning import clean_emails, clean_names, trim_text
from subjob.customer360.identity.ids import find_other_indices
from subjob.customer360.identity.malformed import match_tombstones_in_cells
from subjob.customer360.identity.phones import clean_phones
from subjob.customer360.identity.tombstones import match_tombstones
from subjob.customer360.model import (
    CONTACT_COLUMNS,
    MEMBER_FIELDS,
    RARELY_CLEANED_COLUMNS,
    TOO_LONG_REMEDY,
    Policy,
    RowOutcome,
    get_extra_field,
)
from subjob.customer360.partitions import Partition
from subjob.customer360.sales.buyers import IdVariants, choose_published_ids


def match_members(partition: Partition, policy: Policy) -> pd.DataFrame:
    """Return the outcomes frame: the raw and the cleaned values, the sales, the outcome and its message."""
    rows = _join_members_and_buyers(partition, policy)
    rows["full_name"] = to_series(clean_names(rows["raw_full_name"]))
    rows["email"] = to_series(clean_emails(rows["raw_email"]))
    rows["phone"] = to_series(clean_phones(rows["raw_phone"], policy.phone_region))
    rows["lost_phone"] = rows["phone"].isna() & to_series(trim_text(rows["raw_phone"]).is_valid())
    for name in map(get_extra_field, policy.extra_columns):
        rows[name] = to_series(trim_text(rows[name]))

    duplicate_messages = _describe_duplicates(rows, policy)
    length_messages = _describe_too_long_values(rows, policy)
    is_invalid_email = rows["email"].isna() & (policy.on_invalid_email == "reject")
    cases: list[tuple[RowOutcome, pd.Series, pd.Series | str | None]] = [
        (RowOutcome.FORGOTTEN, _match_forgotten(rows, policy), None),
        (RowOutcome.MALFORMED_ROW, rows["read_error"].notna(), rows["read_error"]),
        (RowOutcome.MISSING_ID, rows["customer_id"].isna(), "The customer id is blank."),
        (RowOutcome.DUPLICATE_ID, duplicate_messages.notna(), duplicate_messages),
        (RowOutcome.NOT_A_MEMBER, rows["source_row"].isna(), "This buyer is not in the members file."),
        (RowOutcome.NO_PURCHASE, rows["ltv"].isna(), "The POS has no purchase by this member."),
        (RowOutcome.INVALID_EMAIL, is_invalid_email, "The email is blank, or is not one valid address."),
        (RowOutcome.TOO_LONG, length_messages.notna(), length_messages),
    ]
    for name in RARELY_CLEANED_COLUMNS:
        rows[f"raw_{name}"] = rows[f"raw_{name}"].mask((rows[f"raw_{name}"] == rows[name]).fillna(False))
    return rows.drop(columns=["read_error", "all_cells", "buyer_is_forgotten"]).assign(
        outcome=evaluate_cases([(mask, outcome) for outcome, mask, _ in cases], RowOutcome.PUBLISHED),
        error_msg=evaluate_cases([(mask, message) for _, mask, message in cases]),
    )


def _join_members_and_buyers(partition: Partition, policy: Policy) -> pd.DataFrame:
    """A full outer join: the member rows in the file's order, then the buyers that none of them names."""
    members, sales = partition.members.sort_by("source_row"), partition.sales
    id_variants = IdVariants.from_sales(sales)
    ids = choose_published_ids(sales, id_variants, to_array(partition.stored.customers["customer_id"]))
    is_forgotten = np.zeros(len(ids), bool)
    has_tombstone = match_tombstones(id_variants.texts, policy.forgotten)
    is_forgotten[id_variants.buyer_indices.filter(has_tombstone)] = True

    buyer_indices = id_variants.find_buyers(members["customer_id"])
    nonmember_indices = find_other_indices(buyer_indices, len(ids))
    buyer_indices = pa.concat_arrays([buyer_indices, nonmember_indices])
    null_rows = conform_rows(pa.table({"buyer": nonmember_indices}), members.schema)
    members = pa.concat_tables([members, null_rows]).combine_chunks()
    customer_ids = pc.coalesce(ids.take(buyer_indices), trim_text(members["customer_id"]))
    return to_frame(
        members.rename_columns({name: f"raw_{name}" for name in MEMBER_FIELDS})
        .append_column("customer_id", customer_ids)
        .append_column("ltv", to_array(sales.buyers["ltv"]).take(buyer_indices))
        .append_column("tx_count", to_array(sales.buyers["tx_count"]).take(buyer_indices))
        .append_column("buyer_is_forgotten", pa.array(is_forgotten).take(buyer_indices))
    )


def _match_forgotten(rows: pd.DataFrame, policy: Policy) -> pd.Series:
    tombstones = policy.forgotten
    if not len(tombstones):
        return rows["buyer_is_forgotten"]
    has_forgotten_id = match_tombstones(to_array(rows["customer_id"]), tombstones)
    is_forgotten = pc.or_(is_true(rows["buyer_is_forgotten"]), has_forgotten_id)
    # A buyer is identified by id, since a phone can pass to someone else. Any other id may be mistyped.
    is_buyer = is_true(rows["ltv"].notna())
    is_nonbuyer = pc.invert(is_buyer)
    is_malformed = pc.and_(is_nonbuyer, is_true(rows["read_error"].notna()))
    contacts = rows[["raw_email", "phone"]]
    cells = rows[[*(f"raw_{name}" for name in MEMBER_FIELDS), "all_cells"]]
    match_cells = partial(match_tombstones_in_cells, phone_region=policy.phone_region)
    for mask, values, match_rows, candidates in (
        (is_buyer, contacts, _match_contact_tombstones, tombstones.filter(~pc.field("had_id"))),
        (is_nonbuyer, contacts, _match_contact_tombstones, tombstones),
        (is_malformed, cells, match_cells, tombstones),
    ):
        if mask.true_count and len(candidates):
            is_match = pc.replace_with_mask(mask, mask, match_rows(filter_rows(values, mask), candidates))
            is_forgotten = pc.or_(is_forgotten, is_match)
    return to_series(is_forgotten)


def _match_contact_tombstones(rows: pa.Table, tombstones: pa.Table) -> pa.Array:
    has_forgotten_email = match_tombstones(rows["raw_email"], tombstones)
    return pc.or_(has_forgotten_email, match_tombstones(rows["phone"], tombstones))


def _describe_duplicates(rows: pd.DataFrame, policy: Policy) -> pd.Series:
    """Rows of one customer that disagree are all rejected. If they agree, the first one is used."""
    ids = rows["customer_id"].where(rows["read_error"].isna())
    repeated = rows[ids.notna() & ids.duplicated(keep=False)]
    if repeated.empty:
        return to_series(pa.nulls(len(rows), pa.string()))
    values = pd.DataFrame(
        {
            "customer_id": repeated["customer_id"],
            "full_name": repeated["full_name"],
            "email": repeated["email"].fillna(repeated["raw_email"]),
            "phone": repeated["phone"].fillna(repeated["raw_phone"]),
            "referral_code": repeated["raw_referral_code"],
            **{name: repeated[name] for name in map(get_extra_field, policy.extra_columns)},
        }
    ).apply(lambda column: to_series(trim_text(column)).set_axis(repeated.index))
    is_conflicting = (~values.duplicated()).groupby(repeated["customer_id"]).transform("sum") > 1
    by_customer = repeated.groupby("customer_id")["source_row"]
    first, last = by_customer.transform("min"), by_customer.transform("max")
    other_row = first.where(first != repeated["source_row"], last).astype(ids.dtype)
    repeats = ("This row repeats row " + other_row + ".").where(first != repeated["source_row"])
    conflicts = "This id is also in row " + other_row + ", and its rows disagree."
    return repeats.mask(is_conflicting, conflicts).reindex(rows.index)


def _describe_too_long_values(rows: pd.DataFrame, policy: Policy) -> pd.Series:
    ltv = policy.columns["ltv"]
    ltv_limit = Decimal(10) ** min(ltv.precision - ltv.scale, 18)
    is_ltv_too_large = pc.greater_equal(round_half_up(to_array(rows["ltv"]), ltv.scale), ltv_limit)
    texts = {name: rows[name] for name in ("customer_id", *CONTACT_COLUMNS)}
    texts |= {name: rows[get_extra_field(name)] for name in policy.extra_columns}
    cases = [
        (values.str.len() > length, f"{name} is over {length} characters. {TOO_LONG_REMEDY}")
        for name, values in texts.items()
        if (length := policy.columns[name].length)
    ]
    cases.append((to_series(is_ltv_too_large), "ltv has more digits than the table holds."))
    return evaluate_cases(cases)
