"""Refund rates over several days, the comparison with the table, and the guards."""

from datetime import timedelta
from decimal import Decimal

import pytest

from subjob.customer360.model import Policy
from subjob.customer360.planning import guards
from subjob.customer360.reports import lists
from subjob.errors import ServiceError
from tests.support.customer_rules import NOW, build_member, build_plan, get_unpublished_outcomes, index_column
from tests.support.errors import raises_error

AB = ["A", "B"], {"A": 1, "B": 1}


def add_days(days):
    return NOW + timedelta(days=days)


def test_answers_are_cached_for_the_day():
    first = build_plan(*AB, {"A": "0.375", "B": "unknown"})
    for options, expected in [
        ({"now": NOW.replace(hour=23)}, []),
        ({"refresh_rates": True}, ["A", "B"]),
        ({"now": add_days(1).replace(hour=0)}, ["A", "B"]),
    ]:
        requested_ids = []
        plan = build_plan(*AB, {"A": "0.375"}, after=first, requested_ids=requested_ids, **options)
        assert requested_ids == expected
        assert index_column(plan.customers, "tier") == {"A": "BRONZE", "B": "SILVER"}


@pytest.mark.parametrize("answer", ["failed", "unknown"])
def test_a_failed_lookup_uses_the_last_rate_for_seven_days(answer):
    plan = build_plan(*AB, {"A": "0.375"})
    for day in (1, 7):
        plan = build_plan(*AB, {"A": answer}, after=plan, now=add_days(day))
        assert index_column(plan.customers, "tier")["A"] == "BRONZE"
        assert index_column(lists.list_warnings(plan), "warning") == {"A": "old_refund_rate"}
    plan = build_plan(*AB, {"A": answer}, after=plan, now=add_days(8))
    assert get_unpublished_outcomes(plan) == {2: "api_unavailable"}
    assert index_column(plan.unmatched_rows, "reason") == {"A": "api_unavailable"}


def test_an_assumed_rate_is_never_cached():
    plan = build_plan(*AB, {"A": "failed"}, on_api_error="assume_zero")
    assert index_column(plan.customers, "refund_rate")["A"] == 0
    assert plan.rates.read()["customer_id"].to_pylist() == ["B"]
    assert index_column(lists.list_warnings(plan), "warning") == {"A": "assumed_refund_rate"}


def test_an_api_that_knows_nobody():
    guards.check_api_knows_customers(build_plan(*AB, {"A": "unknown"}).counts)
    guards.check_api_knows_customers(
        build_plan(*AB, {"B": "unknown"}, after=build_plan(["A"], {"A": 1})).counts
    )
    for after in (None, build_plan(*AB)):
        plan = build_plan(*AB, dict.fromkeys("AB", "unknown"), after=after, now=add_days(1))
        with raises_error(ServiceError, "rates.all_unknown", count=2):
            guards.check_api_knows_customers(plan.counts)


def generate_customer_ids(count):
    return [f"C{number}" for number in range(count)]


@pytest.mark.parametrize(
    ("total", "failed", "stops"),
    [(2, 2, True), (40, 20, False), (39, 20, True), (420, 21, False), (419, 21, True)],
)
def test_too_many_without_a_rate(total, failed, stops):
    plan = build_plan(
        generate_customer_ids(total),
        dict.fromkeys(generate_customer_ids(total), 1),
        dict.fromkeys(generate_customer_ids(failed), "failed"),
    )
    if stops:
        with raises_error(ServiceError, "rates.unavailable", count=failed) as raised:
            guards.check_missing_rates(plan, Policy(NOW))
        assert "HTTP 500" in raised.value.cause
    else:
        guards.check_missing_rates(plan, Policy(NOW))


def test_only_what_changed_gets_a_new_time():
    first = build_plan(["A", "B", "C"], {"A": 1, "B": 1, "C": 1})
    members = ["A", build_member("B", phone=None), "C", "D"]
    plan = build_plan(members, {"A": 1, "B": 1, "C": 10**8, "D": 1}, after=first, now=add_days(1))
    assert index_column(plan.customers, "updated_at") == {"A": NOW} | dict.fromkeys("BCD", add_days(1))
    assert [plan.counts[kind] for kind in ("new", "changed", "up", "down")] == [1, 2, 1, 0]
    assert index_column(lists.list_movers(plan), "new_tier") == {"C": "GOLD"}
    assert [tuple(row.values()) for row in lists.list_differences(plan).to_pylist()][:5] == [
        ("B", "phone", "+84912345678", None),
        ("C", "ltv", "1.00", "100000000.00"),
        ("C", "loyalty_score", "100", "200"),
        ("C", "tier", "SILVER", "GOLD"),
        ("D", "customer_id", None, "D"),
    ]


def test_delete_removes_only_those_who_are_no_longer_members():
    first = build_plan(list("ABCDEF"), dict.fromkeys("ABCDEF", 1))
    members = ["A", build_member("B", email="bad"), "c", build_member("D", read_error="has 6 fields")]
    plan = build_plan(members, dict.fromkeys("ABDE", 1), after=first, on_missing_member="delete")
    assert index_column(plan.unmatched_rows, "is_deleted") == {
        "B": False,
        "C": False,
        "D": False,
        "E": True,
        "F": True,
    }
    assert index_column(plan.previous_rows, "ltv") == dict.fromkeys("EF", Decimal(1))


def test_members_who_share_an_email_or_a_phone():
    members = [
        build_member("A", email="One@x.vn", phone=None),
        build_member("B", email="one@x.vn", phone="0987654321"),
        build_member("C", email="c@x.vn", phone="+84 987 654 321"),
        *[build_member("D", email="d@x.vn", phone=None)] * 2,
    ]
    shared = lists.list_shared_contacts(build_plan(members, dict.fromkeys("ABD", 1))).to_pylist()
    expected = [("email", "A"), ("email", "B"), ("phone", "B"), ("phone", "C")]
    assert [(row["shared"], row["customer_id"]) for row in shared] == expected


@pytest.mark.parametrize("parts", [1, 7])
def test_delete_keeps_an_id_that_is_anywhere_in_a_malformed_row(parts):
    first = build_plan(list("ABCD"), dict.fromkeys("ABCD", 1))
    members = [
        "A",
        build_member(" Van An", email="B", read_error="shifted"),
        build_member("c;an;c@x.vn", read_error="joined"),
    ]
    plan = build_plan(members, dict.fromkeys("ABD", 1), after=first, on_missing_member="delete", parts=parts)
    assert index_column(plan.unmatched_rows, "reason") == dict.fromkeys("BC", "malformed_row") | {
        "D": "not_a_member"
    }
    assert index_column(plan.unmatched_rows, "is_deleted") == {"B": False, "C": False, "D": True}


def test_a_rate_that_another_job_stored_shows_that_there_were_orders():
    other_job_plan = build_plan(list("ABC"), dict.fromkeys("ABC", 1), {"B": "0.375"})
    other_job_plan.rates.drop()
    plan = build_plan(
        list("ABC"), dict.fromkeys("ABC", 1), dict.fromkeys("BC", "unknown"), after=other_job_plan
    )
    assert get_unpublished_outcomes(plan) == {3: "api_unavailable"}
    assert index_column(plan.rates, "refund_rate") == {"A": "0", "C": None}
