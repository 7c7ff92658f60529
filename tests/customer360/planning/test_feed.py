"""The feed guard, over several runs on one warehouse."""

from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta

import pytest

from subjob.customer360.model import CUSTOMERS, Policy
from subjob.customer360.planning.guards import check_feed
from subjob.customer360.rules import Rules
from subjob.customer360.warehouse.publishing import read_warehouse_state
from subjob.errors import AbortError
from tests.support.customer_rules import NOW, TABLES, build_member, build_plan, publish
from tests.support.errors import raises_error

IDS = [f"C{number:04}" for number in range(3_000)]
HIGH_SPENDING = 10**8
SPENT = dict.fromkeys(IDS[:1_000], HIGH_SPENDING) | dict.fromkeys(IDS[1_000:], 1)  # a third is GOLD


@pytest.fixture
def run(db):
    """Runs on the next day, or some days later. The first run has published all of IDS."""
    last_policy = Policy(NOW)

    def run(members=IDS, spent=SPENT, days=1, rates=None, **options):
        nonlocal last_policy
        now = last_policy.now + timedelta(days=days)
        options |= {"last_rules": last_policy.rules, "was_promotion": last_policy.is_promotion}
        stored = read_warehouse_state(db, TABLES, CUSTOMERS)
        plan = build_plan(members, spent, rates, stored=stored, now=now, parts=2, **options)
        policy = Policy(now, **options)
        try:
            check_feed(plan, policy)
        except AbortError:
            last_policy = replace(last_policy, now=now)
            raise
        publish(db, plan, policy)
        last_policy = policy
        return plan

    run()
    return run


@contextmanager
def expect_suspect_feed(pattern):
    """`pattern` matches the anomaly and its counts, which the user needs to decide on `force`."""
    with raises_error(AbortError, "feed.suspect") as raised:
        yield
    raised.match(pattern)


def change_members(count, **values):
    return [build_member(id_, **values) for id_ in IDS[:count]] + IDS[count:]


def change_spending(ids, amount):
    return SPENT | dict.fromkeys(ids, amount)


def test_demoted_and_dropped_customers_add_up(run):
    with expect_suspect_feed(r"demote 75, delete 0 and stop refreshing 76 \(76 not_a_member\)"):
        run(IDS[:-76], change_spending(IDS[:75], 1))
    run(IDS[:-75], change_spending(IDS[:75], 1))


@pytest.mark.parametrize("column", ["full_name", "email", "phone"])
def test_an_emptied_column(run, column):
    with expect_suspect_feed(f"151 would have lost their {column}"):
        run(change_members(151, **{column: " "}), on_invalid_email="keep")
    run(change_members(150, **{column: None}), on_invalid_email="keep")


def test_a_column_that_few_have_is_emptied(run):
    run(change_members(2_880, phone=None), force=True)
    with expect_suspect_feed("120 would have lost their phone"):
        run(change_members(3_000, phone=None))


def test_many_move_up_or_get_other_values(run):
    with expect_suspect_feed("601 would move up"):
        run(spent=change_spending(IDS[-601:], HIGH_SPENDING))
    with expect_suspect_feed("601 would get a different email"):
        run(change_members(601, email="none@x.vn"))
    run(change_members(600, email="new@x.vn"), change_spending(IDS[-600:], HIGH_SPENDING))


@pytest.mark.parametrize(
    "loss",
    [
        lambda count: {"members": IDS[count:]},
        lambda count: {"members": IDS[count:], "on_missing_member": "delete"},
        lambda count: {"members": change_members(count, phone=None)},
        lambda count: {"spent": change_spending(IDS[:count], 1)},
    ],
    ids=["not refreshed", "deleted", "emptied", "demoted"],
)
def test_losses_add_up_over_runs_until_they_are_accepted(run, loss):
    run(**loss(60))
    run(**loss(120))
    with expect_suspect_feed("180"):
        run(**loss(180))
    run(**loss(180), force=True)
    run(**loss(300))
    with expect_suspect_feed("240"):
        run(**loss(420))


def test_losses_that_are_undone_or_old_do_not_count(run):
    for first in (0, 300):
        lost = IDS[first : first + 120]
        members = [
            build_member(id_, phone=None) if id_ in lost[60:] else id_ for id_ in IDS if id_ not in lost[:60]
        ]
        assert len(run(members, change_spending(lost[60:], 1)).losses) == 180
    with expect_suspect_feed("this run and those since"):
        run(members[60:], change_spending(lost[60:], 1), days=29)
    run(members[60:], change_spending(lost[60:], 1))


def test_a_table_that_was_emptied_is_loaded_again(run, db):
    run(IDS[150:])
    db.execute("DELETE FROM customer_360")
    assert run(IDS[150:]).counts["new"] == 2_850


def test_growth_passes(run):
    new_ids = [f"N{number}" for number in range(4_000)]
    run(IDS + new_ids, change_spending(IDS[-500:] + new_ids, HIGH_SPENDING))
    assert run(IDS + new_ids, change_spending(IDS[-1_000:] + new_ids, HIGH_SPENDING)).counts["up"] == 500


DOUBLING_RULES = Rules(promotion_factor=2)


def test_a_promotion_passes_but_does_not_hide_a_bad_feed(run):
    run(rules=DOUBLING_RULES, force=True)
    with expect_suspect_feed("demote 200,"):  # they would stay GOLD until the promotion ends
        run(spent=change_spending(IDS[:200], 1), rules=DOUBLING_RULES, is_promotion=True)
    with expect_suspect_feed("2,000 would move up"):
        run(spent=change_spending(IDS, HIGH_SPENDING), rules=DOUBLING_RULES, is_promotion=True)
    assert run(rules=DOUBLING_RULES, is_promotion=True).counts["up"] == 2_000
    with expect_suspect_feed("demote 200,"):
        run(spent=change_spending(IDS[:200], 1), rules=DOUBLING_RULES)
    plan = run(rules=DOUBLING_RULES)
    assert (plan.counts["down"], len(plan.losses)) == (2_000, 0)


@pytest.mark.parametrize("was_promotion", [False, True])
@pytest.mark.parametrize("is_promotion", [False, True])
def test_mistyped_rules_need_force_whatever_the_promotion(run, was_promotion, is_promotion):
    run(is_promotion=was_promotion)
    for rules, expected in [
        (Rules(ltv_threshold=HIGH_SPENDING), "demote 1,000"),
        (Rules(gold_from=1_500), "demote 1,000"),
        (Rules(ltv_bonus=40), "demote 1,000"),  # 140 points, which a promotion lifts to GOLD
        (Rules(gold_from="none", other_tiers={"vip": 1_500}), "demote 1,000"),
        (Rules(ltv_threshold=0), "2,000 would move up"),
    ]:
        with expect_suspect_feed(expected):
            run(rules=rules, is_promotion=is_promotion)
    assert run(rules=Rules(gold_from="none", other_tiers={"vip": 150}), is_promotion=is_promotion)
    assert run(rules=Rules(ltv_threshold=HIGH_SPENDING), force=True).counts["SILVER"] == 3_000


@pytest.mark.parametrize(("factor", "expected"), [("0.12", "demote 3,000"), ("12", "2,000 would move up")])
def test_a_mistyped_promotion_factor_needs_force(run, factor, expected):
    with expect_suspect_feed(expected):
        run(rules=Rules(promotion_factor=factor), is_promotion=True)


def test_a_mistyped_promotion_factor_needs_force_before_the_promotion(run):
    with expect_suspect_feed(r"2,000 would get a higher tier .*promotion_factor is now 12\b"):
        run(rules=Rules(promotion_factor=12))
    for is_promotion in (False, True, False):  # this factor moves nobody
        run(rules=Rules(promotion_factor="1.3"), is_promotion=is_promotion)
    run(rules=DOUBLING_RULES, force=True)
    run()  # a return to the lower factor


def test_rates_that_are_assumed_may_move_customers_up_and_back(run):
    run(rates=dict.fromkeys(IDS, "0.5"), force=True)
    assert run(rates=dict.fromkeys(IDS, "failed"), on_api_error="assume_zero").counts["up"] == 2_000
    assert run(rates=dict.fromkeys(IDS, "0.5")).counts["down"] == 2_000


def test_a_minority_of_a_hundred_customers_does_not_stop_a_run():
    first = build_plan(IDS[:300], dict.fromkeys(IDS[:300], 1))
    spent = dict.fromkeys(IDS[:100], HIGH_SPENDING) | dict.fromkeys(IDS[100:300], 1)
    check_feed(build_plan(change_members(100, phone=None)[:200], spent, after=first), Policy(NOW))


def test_a_small_shop_is_guarded_against_a_majority_and_against_changed_rules():
    members, spent = IDS[:40], dict.fromkeys(IDS[:40], 1) | dict.fromkeys(IDS[:6], HIGH_SPENDING)
    first = build_plan(members, spent)
    check_feed(build_plan(members[20:], spent, after=first), Policy(NOW))
    with expect_suspect_feed("stop refreshing 21"):
        check_feed(build_plan(members[21:], spent, after=first), Policy(NOW))
    options = {"rules": Rules(ltv_threshold=HIGH_SPENDING), "last_rules": Rules()}
    with expect_suspect_feed("demote 6,"):
        check_feed(build_plan(members, spent, after=first, **options), Policy(NOW, **options))
