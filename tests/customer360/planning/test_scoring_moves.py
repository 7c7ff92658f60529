from subjob.customer360.reports import lists
from subjob.customer360.rules import Rules
from tests.support.customer_rules import build_plan, index_column


def test_a_renamed_tier_moves_nobody():
    shop = ["A", "B"], {"A": 10**8, "B": 1}
    rules = Rules(gold_from="none", other_tiers={"vip": 150})
    plan = build_plan(
        shop[0], dict.fromkeys("AB", 10**8), after=build_plan(*shop), rules=rules, last_rules=Rules()
    )
    assert index_column(plan.customers, "tier") == {"A": "VIP", "B": "VIP"}
    assert index_column(lists.list_movers(plan), "move") == {"B": "up"}


def test_the_customers_of_a_removed_tier_move_down():
    members, spent = ["A", "B"], {"A": 10**8, "B": 1}
    rules = Rules(gold_from="none", other_tiers={"vip": 1_500})
    plan = build_plan(members, spent, after=build_plan(members, spent), rules=rules, last_rules=Rules())
    assert index_column(lists.list_movers(plan), "move") == {"A": "down"}
