"""A warehouse that Subjob 0.1.0 wrote still opens, and runs go on from it."""

import sqlite3
from contextlib import closing
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest
import sqlalchemy as sa

from subjob.cli.explain import explain
from subjob.cli.forget import forget
from subjob.flows.daily_load import daily_load
from tests.support.customer_shop import MEMBERS, SALES, create_transactions_table, insert_sales
from tests.support.daily_load import DailyLoadShop, write_stable_file
from tests.support.logistics_api import MockApi

pytestmark = pytest.mark.in_memory


def test_explain_a_new_run_and_forget(new_database, set_keys, tmp_path, capsys):
    pos, warehouse = new_database("sqlite"), new_database("sqlite")
    with closing(sqlite3.connect(sa.make_url(warehouse.url).database)) as file:
        file.executescript(Path(__file__).with_name("warehouse.sql").read_text())
    create_transactions_table(pos)
    insert_sales(pos, *SALES, ("C005", 1000), ("C006", 2000), ("C002", 6_000_000))
    with MockApi(token="api-s3cret").serve_in_thread() as api:
        shop = DailyLoadShop(pos, warehouse, api, tmp_path)
        set_keys(shop.keys)
        for who, expected in [
            ("C002", "is BRONZE with 50 points"),
            ("C006", "from an earlier run, as SILVER"),
            ("cuong.le@badmail", "invalid_email"),
            ("0912000005", "has been forgotten"),
        ]:
            explain(who)
            assert expected in capsys.readouterr().out

        unchanged = "SELECT * FROM customer_360 WHERE customer_id <> 'C002'"
        before = warehouse.run_sql(unchanged)
        shop.write_members(*MEMBERS, "C005,vo thi em,em.vo@email.com,0912000005,")
        write_stable_file(
            shop.orders_path, "invoice_id,customer_id,amount,purchase_date\nB1,C005,7,2027-01-05\n"
        )
        daily_load(date(2027, 1, 5))

    assert shop.read_tiers() == {"C001": "GOLD", "C002": "GOLD", "C006": "SILVER"}
    assert warehouse.run_sql(unchanged) == before
    assert warehouse.run_sql("SELECT old_tier, new_tier FROM customer_360_history")[3:] == [
        ("BRONZE", "GOLD")
    ]
    assert [(row[0], row[3]) for row in shop.read_datamart()] == [
        ("GOLD", Decimal("100.10")),
        ("NONE", 7),
        ("SILVER", 50),
    ]
    forget("C001", yes=True)
    assert warehouse.run_sql("SELECT customer_id FROM orders") == [(None,)] * 3
