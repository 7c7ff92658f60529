"""The outcome of each member row and each buyer."""

from decimal import Decimal
from unittest.mock import patch

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from subjob.customer360 import split_table
from subjob.customer360.identity.tombstones import build_tombstones
from subjob.customer360.reports import lists
from subjob.customer360.rules import Rules
from subjob.customer360.sales.buyers import merge_id_variants
from tests.support.customer_rules import (
    build_buyers,
    build_member,
    build_plan,
    get_unpublished_outcomes,
    index_column,
)


def test_each_reason_and_the_first_that_applies():
    members = [
        "A",
        build_member("B", read_error="has 6 fields", email="bad"),
        build_member(" ", email="bad"),
        build_member("C", email="bad"),
        build_member("C"),
        build_member("D", email="bad", full_name="x" * 201),
        build_member("E", full_name="ệ" * 201),
        build_member("F", full_name="ệ" * 200),
        build_member("G", email="bad"),
        "ELEVEN-LONG",
        "H",
    ]
    spent = dict.fromkeys(["A", "B", "C", "D", "E", "F", "ELEVEN-LONG", "Z", None], 1) | {"H": 10**13}
    plan = build_plan(members, spent)
    assert plan.customers.read()["customer_id"].to_pylist() == ["A", "F"]
    assert get_unpublished_outcomes(plan) == {
        3: "malformed_row",
        4: "missing_id",
        5: "duplicate_id",
        6: "duplicate_id",
        7: "invalid_email",
        8: "too_long",
        10: "no_purchase",
        11: "too_long",
        12: "too_long",
        "Z": "not_a_member",
        None: "missing_id",
    }
    assert index_column(lists.list_rejected(plan), "error_msg", "source_row")[5] == (
        "This id is also in row 6, and its rows disagree."
    )


def test_of_rows_that_agree_the_first_is_published():
    plan = build_plan(["A", build_member("a ", full_name=" AN", phone="+84912345678"), "A"], {"A": 1})
    assert len(plan.customers) == 1
    assert index_column(lists.list_rejected(plan), "error_msg", "source_row") == dict.fromkeys(
        [3, 4], "This row repeats row 2."
    )
    assert lists.list_rejected(plan)["customer_id"].to_pylist() == ["a ", "A"]


def test_a_bad_phone_or_a_kept_bad_email_is_null_and_listed():
    members = [
        build_member("A", phone="123"),
        build_member("B", email="b@badmail"),
        build_member("C", phone=" "),
    ]
    plan = build_plan(members, dict.fromkeys("ABC", 1), on_invalid_email="keep")
    assert index_column(plan.customers, "phone") == {"A": None, "B": "+84912345678", "C": None}
    assert index_column(plan.customers, "email")["B"] is None
    assert index_column(lists.list_warnings(plan), "value") == {"A": "123", "B": "b@badmail"}


@pytest.mark.parametrize(
    ("ltv", "rate", "score", "promoted", "tier"),
    [
        ("10000000", "0.2", 100, 120, "SILVER"),
        ("10000000.0001", "2e-1", 200, 240, "GOLD"),
        ("10000001", "0.20004", 150, 180, "GOLD"),
        ("1", "0.2000000000000000000000000000000001", 50, 60, "BRONZE"),
    ],
)
def test_thresholds_are_compared_before_rounding(ltv, rate, score, promoted, tier):
    for is_promotion, expected in ((False, score), (True, promoted)):
        (row,) = (
            build_plan(["A"], {"A": ltv}, {"A": rate}, is_promotion=is_promotion).customers.read().to_pylist()
        )
        assert (row["loyalty_score"], row["tier"], row["refund_rate"]) == (expected, tier, Decimal("0.2"))


def test_other_numbers():
    rules = Rules(promotion_factor="1.15", ltv_threshold="5.00005", gold_from=230, silver_from=115)
    plan = build_plan(
        ["A", "B"], {"A": "5.0000", "B": "5.0001"}, {"A": "0.00005"}, rules=rules, is_promotion=True
    )
    assert index_column(plan.customers, "loyalty_score") == {"A": 115, "B": 230}
    assert index_column(plan.customers, "tier") == {"A": "SILVER", "B": "GOLD"}
    assert index_column(plan.customers, "refund_rate")["A"] == Decimal("0.0001")


def merge_groups(groups):
    variant_keys = pa.Table.from_pylist(
        [{"variant": s, "key": key} for key, group in enumerate(groups) for s in group]
    )
    return merge_id_variants(
        build_buyers(dict.fromkeys(variant_keys["variant"].to_pylist(), 1)), variant_keys, ignores_case=True
    )


@pytest.mark.parametrize("parts", [1, 7])
def test_id_variants_that_the_pos_treats_as_one(parts):
    groups = [["c001", "C001"], ["HÀ01", "HA01", "hà01"]]
    plan = build_plan(["c001", "Hà01"], merge_groups(groups), parts=parts)
    assert index_column(plan.customers, "tx_count") == {"C001": 2, "HA01": 3}

    earlier = build_plan(["c001", "HÀ01"], {"c001": 1, "HÀ01": 1})
    plan = build_plan(["C001", "HA01"], merge_groups(groups), after=earlier, parts=parts)
    assert index_column(plan.customers, "tx_count") == {"c001": 2, "HÀ01": 3}
    assert len(plan.unmatched_rows) == 0


def test_a_pos_that_tells_cases_apart():
    plan = build_plan(["ab", "Ab", "cd"], {"ab": 1, "AB": 2, "CD": 3})
    assert index_column(plan.customers, "ltv") == {"CD": 3, "ab": 1}
    assert get_unpublished_outcomes(plan) == {3: "no_purchase", "AB": "not_a_member"}


def test_the_forgotten_are_counted_and_appear_nowhere():
    earlier = build_plan(["A", "B"], {"A": 1, "B": 1})
    tombstones = build_tombstones(["a", "n", "z", "gone@x.vn"], any_case=True)
    members = ["A", "B", "N", build_member(None, email="Gone@x.vn")]
    plan = build_plan(members, dict.fromkeys("ABZ", 1), after=earlier, forgotten=tombstones)
    assert plan.counts["forgotten"] == 4
    assert (
        list(index_column(plan.customers, "tier")) == list(index_column(plan.rates, "refund_rate")) == ["B"]
    )
    assert index_column(plan.unmatched_rows, "is_deleted") == {"A": True}
    assert (
        len(plan.exception_rows) == len(lists.list_warnings(plan)) == len(lists.list_differences(plan)) == 0
    )


IDS = st.sampled_from(["a", "A", "b", "B", " b", "c1", "C1", "d", "é", "É", "", None])
ROWS = st.builds(
    build_member, IDS, email=st.sampled_from(["a@x.vn", "bad"]), read_error=st.sampled_from([None, None, "x"])
)
SPENT = st.dictionaries(st.sampled_from(["a", "A", "b", "C1", "é", "z", None]), st.sampled_from([1, 10**8]))


@settings(max_examples=15)
@given(st.lists(ROWS, max_size=10), SPENT, SPENT)
def test_partitions_and_temporary_files_change_nothing(members, spent, spent_before):
    earlier = build_plan([id_ for id_ in spent_before if id_], spent_before)
    unpartitioned = build_plan(members, spent, after=earlier)
    with patch.object(split_table, "MEMORY_BYTES", -1):
        partitioned = build_plan(members, spent, after=earlier, parts=3)
    assert unpartitioned.customers.read() == partitioned.customers.read()
    for name in ("exception_rows", "unmatched_rows", "counts"):
        assert getattr(unpartitioned, name) == getattr(partitioned, name)
