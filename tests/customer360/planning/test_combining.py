from random import Random

import pyarrow as pa
import pytest

from subjob.customer360.model import ALIASES, Sales
from tests.support.customer_rules import build_buyers, build_member, build_plan, index_column


def test_the_customers_are_in_the_byte_order_of_their_ids():
    random = Random(1)
    ids = list({"".join(random.choices("09azé\uff21\U0001f600", k=random.randint(1, 4))) for _ in range(300)})
    plan = build_plan(sorted(ids, reverse=True), dict.fromkeys(ids, 1), parts=5)
    assert list(index_column(plan.customers, "tier")) == sorted(ids, key=str.encode)


@pytest.mark.parametrize("ids", [("HA01", "HÀ01"), ("HÀ01", "HA01")])
def test_the_first_row_of_a_customer_with_two_ids_explains_why_they_are_left_out(ids):
    def build_sales():
        return Sales(build_buyers({"HA01": 1}), pa.table([["HÀ01"], ["HA01"]], schema=ALIASES))

    members = [build_member(id_, email="bad") for id_ in ids]
    plan = build_plan(members, build_sales(), after=build_plan(["HA01"], build_sales()), parts=3)
    assert index_column(plan.unmatched_rows, "reason") == {"HA01": "invalid_email"}
