"""Customer 360 and the daily chain use the context's time zone, east and west of UTC."""

from datetime import date, datetime
from zoneinfo import ZoneInfo

import pytest

from subjob.flows.daily_load import daily_load
from tests.support.customer_shop import insert_sales
from tests.support.daily_load import DailyLoadShop, write_stable_file

pytestmark = pytest.mark.in_memory


@pytest.mark.parametrize("timezone", ["Pacific/Auckland", "America/Los_Angeles"])
def test_a_day_starts_and_ends_at_local_midnight(new_shop, set_keys, set_clock, timezone):
    def set_local_time(text):
        set_clock(datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(timezone)).isoformat())

    shop = new_shop("sqlite", "postgresql")
    chain = DailyLoadShop(shop.pos, shop.warehouse, shop.api, shop.directory)
    keys = {
        "timezone": timezone,
        "promotion_days": "2027-01-06",
        "orders.where": "purchase_date < CURRENT_DATE",
    }
    set_keys(chain.keys | keys)
    rows = "A1,C002,5,2027-01-05\nA2,C002,7,2027-01-06\n"
    write_stable_file(chain.orders_path, f"invoice_id,customer_id,amount,purchase_date\n{rows}")

    set_local_time("2027-01-06 00:10")
    daily_load(date(2027, 1, 5))
    assert chain.read_datamart() == [("BRONZE", 1, 1, 5)]
    insert_sales(shop.pos, ("C002", 10**7))
    set_local_time("2027-01-06 23:50")
    daily_load(date(2027, 1, 5))
    assert (chain.read_datamart(), shop.api.calls) == ([("GOLD", 1, 1, 5)], {"GET": 2})
    assert [row["updated_at"] for row in shop.read_report()] == ["2027-01-06 00:10:00", "2027-01-06 23:50:00"]
    assert [row["loyalty_score"] for row in shop.read_report()] == [240, 180]

    shop.pos.run_sql("DELETE FROM transactions WHERE amount = 10000000")
    set_local_time("2027-01-07 00:10")
    daily_load(date(2027, 1, 5))
    assert (chain.read_datamart(), shop.api.calls) == ([("GOLD", 1, 2, 12)], {"GET": 4})
    assert shop.warehouse.run_sql("SELECT loyalty_score FROM customer_360 ORDER BY 1") == [(50,), (200,)]


@pytest.mark.parametrize(("timezone", "expected"), [("Asia/Tokyo", 111), ("America/Los_Angeles", 1)])
@pytest.mark.parametrize(
    ("engine", "column_type"), [("mysql", "TIMESTAMP NULL"), ("postgresql", "TIMESTAMPTZ")]
)
def test_pos_where_cuts_the_day_at_local_midnight(new_shop, engine, column_type, timezone, expected):
    shop = new_shop(engine, "sqlite")
    to_timestamp = {"mysql": "FROM_UNIXTIME", "postgresql": "to_timestamp"}[engine]
    shop.pos.run_sql(f"ALTER TABLE transactions ADD sold_at {column_type}")
    for amount, instant in [(1000, "05T14:00"), (100, "05T16:00"), (10, "06T07:00"), (1, "06T09:00")]:
        seconds = int(datetime.fromisoformat(f"2027-01-{instant}Z").timestamp())
        shop.pos.run_sql(f"INSERT INTO transactions VALUES ('C001', {amount}, {to_timestamp}({seconds}))")
    shop.run({"timezone": timezone, "pos.where": "sold_at >= '2027-01-06'"}, code=0)
    assert [row["ltv"] for row in shop.read_report()] == [expected]
