from subjob.customer360.rules import Rules
from subjob.errors import UsageError
from tests.support.customer_rules import build_plan, index_column
from tests.support.errors import raises_error


def test_a_score_function_under_a_promotion_and_one_that_returns_something_else():
    plan = build_plan(
        ["A", "B"], {"A": 130}, score_function=lambda c: {"spent": int(c.ltv)}, is_promotion=True
    )
    assert (index_column(plan.customers, "loyalty_score"), index_column(plan.customers, "tier")) == (
        {"A": 156},
        {"A": "GOLD"},
    )
    edited = {"score_function": lambda customer: {"a point": 1}, "last_rules": Rules()}
    plan = build_plan(["A"], {"A": 130}, after=plan, **edited)
    assert (plan.counts["down"], len(plan.losses)) == (1, 1)
    for result in (None, 100, {"a": 1.5}, {"a": 10**12}):
        with raises_error(UsageError, "score_function.invalid_result"):
            build_plan(["A"], {"A": 1}, score_function=lambda customer, result=result: result)
