from datetime import date

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from subjob.customer360.warehouse.datamart import aggregate_sales_by_tier

DAY = date(2027, 1, 5)


@given(st.lists(st.tuples(st.sampled_from(["a", "A", " b", "c", "d", None]), st.decimals(-9, 9, places=2))))
def test_revenue_equals_the_sum_of_the_positive_amounts(rows):
    orders = pa.table(
        {
            "customer_id": pa.array([row[0] for row in rows], pa.string()),
            "amount": pa.array([row[1] for row in rows], pa.decimal128(15, 2)),
        }
    )
    customers = pa.table({"customer_id": ["a", "b", "c"], "tier": ["GOLD", "GOLD", None]})
    tiers = aggregate_sales_by_tier(DAY, orders, customers).to_pydict()
    sales = [amount for _, amount in rows if amount > 0]
    assert (sum(tiers["revenue"]), sum(tiers["orders"])) == (sum(sales), len(sales))
