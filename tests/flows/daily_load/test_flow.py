from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from prefect import get_client
from prefect.flow_engine import run_flow
from prefect.states import Scheduled

from subjob import return_code
from subjob.customer360.warehouse.datamart import read_tiers_as_of
from subjob.customer360.warehouse.tables import CustomerTables
from subjob.databases import connect
from subjob.errors import AbortError, InputError
from subjob.flows.daily_load import daily_load
from subjob.tasks.customer360 import orders as orders_steps
from tests.support.commands import run_subjob
from tests.support.daily_load import DATAMART, ORDERS, write_stable_file
from tests.support.databases import ENGINES
from tests.support.errors import raises_error
from tests.support.growing_file import append_while_waiting
from tests.support.runs import get_mail_body

DAY = date(2027, 1, 5)


@pytest.mark.parametrize("warehouse_engine", ENGINES)
def test_running_a_date_again_replaces_that_date_with_the_tiers_of_that_time(chain):
    assert return_code(daily_load(DAY, return_state=True)) == 0
    assert chain.read_datamart() == DATAMART

    chain.warehouse.run_sql("UPDATE customer_360_history SET changed_at = '2020-01-01 02:00:00'")
    write_stable_file(chain.directory / "orders_20270106.csv", ORDERS)
    chain.pos.run_sql("UPDATE transactions SET amount = 5 WHERE customer_id = 'C001'")  # GOLD becomes SILVER
    daily_load(date(2027, 1, 6))
    chain.warehouse.run_sql(
        "UPDATE customer_360_history SET changed_at = '2027-01-07 02:00:00' WHERE old_tier IS NOT NULL"
    )
    write_stable_file(
        chain.orders_path, "INVOICE_ID;Customer_ID;amount;purchase_date\r\nB1;C001;9,50;2027-01-05\r\n"
    )
    daily_load(DAY, refresh_customers=False)
    tiers = "SELECT tier, revenue FROM daily_sales_by_tier WHERE business_date = '2027-01-05'"
    assert [(tier, float(revenue)) for tier, revenue in chain.warehouse.run_sql(tiers)] == [("GOLD", 9.5)]
    with connect(chain.warehouse.url, "warehouse") as db:
        for day, tier in ((date(2019, 1, 1), "GOLD"), (date(2027, 1, 6), "SILVER")):
            assert {"customer_id": "C001", "tier": tier} in read_tiers_as_of(
                db, CustomerTables("customer_360"), day
            ).to_pylist()
    assert chain.warehouse.run_sql("SELECT count(*) FROM orders GROUP BY business_date ORDER BY 1") == [
        (1,),
        (5,),
    ]


@pytest.mark.parametrize("warehouse_engine", ["sqlite"])
def test_a_file_that_was_cut_short_does_not_replace_its_day(chain):
    write_stable_file(chain.orders_path, ORDERS + "".join(f"B{n},C001,1,2027-01-05\n" for n in range(100)))
    daily_load(DAY)
    write_stable_file(chain.orders_path, ORDERS)
    with raises_error(AbortError, "table.would_be_emptied"):
        daily_load(DAY)
    assert chain.warehouse.run_sql("SELECT count(*) FROM orders") == [(105,)]
    daily_load(DAY, force=True)
    assert chain.read_datamart() == DATAMART


def test_a_missing_file_stops_everything_mails_and_changes_no_table(chain, mailbox):
    chain.orders_path.unlink()
    assert return_code(daily_load(DAY, return_state=True)) == 12
    assert chain.warehouse.list_tables() == ["etl_events", "etl_logs"]
    [mail] = mailbox.messages
    assert (
        f"Failed step: wait-for-orders\n  The orders file {chain.orders_path} is missing."
        in get_mail_body(mail)
    )
    assert "No data was changed." in get_mail_body(mail)


@pytest.mark.parametrize(
    ("text", "error_id", "fields", "detail"),
    [
        ("", "orders.not_ready", {}, "no rows"),
        (ORDERS.splitlines()[0], "orders.not_ready", {}, "no rows"),
        (ORDERS + "A6,C001,1.005,2027-01-05\n", "orders.invalid_rows", {"row": 7}, "amount"),
        (ORDERS + "A6,C001,1,2027-02-30\n", "orders.invalid_rows", {"row": 7}, "purchase_date"),
        (ORDERS + "A6, ,1,2027-01-05\n", "orders.invalid_rows", {"row": 7}, "customer_id"),
        (ORDERS + "A6,C001,1,2027-01-05,x\n", "orders.invalid_rows", {"row": 7}, "row 7"),
        (ORDERS + "A2 ,C001,1,2027-01-05\n", "orders.invalid_rows", {"row": 7}, "repeats row 3"),
        (ORDERS.replace("amount", "total"), "column.not_found", {}, "pos.column.amount"),
    ],
)
def test_a_bad_file_stops_the_chain_and_names_the_location(text, error_id, fields, detail, chain):
    write_stable_file(chain.orders_path, text)
    with raises_error(InputError, error_id, **fields) as raised:
        daily_load(DAY)
    assert detail in str(raised.value)
    assert "orders" not in chain.warehouse.list_tables()


def test_it_waits_for_a_file_that_comes_late_and_grows(chain, monkeypatch):
    chain.orders_path.unlink()
    header, *lines = ORDERS.splitlines(keepends=True)
    monkeypatch.setattr(orders_steps, "wait", lambda seconds: chain.orders_path.write_text(header))
    append_while_waiting(monkeypatch, chain.orders_path, lines)
    daily_load(DAY, wait_minutes=2)
    assert chain.read_datamart() == DATAMART


def test_the_day_is_the_one_before_the_run_was_due_in_the_contexts_zone(chain, set_keys):
    set_keys({"timezone": "Asia/Ho_Chi_Minh"})
    due = Scheduled(scheduled_time=datetime(2026, 1, 5, 19, 0, tzinfo=UTC))  # 02:00 on the 6th there
    write_stable_file(chain.directory / "orders_20260105.csv", ORDERS)
    run_flow(daily_load, get_client(sync_client=True).create_flow_run(daily_load, state=due))
    assert chain.warehouse.run_sql("SELECT DISTINCT business_date FROM orders") == [(date(2026, 1, 5),)]


def test_a_forgotten_customer_stays_out_of_orders(chain):
    daily_load(DAY)
    run_subjob("forget", "C001", "--yes")
    daily_load(DAY)
    assert chain.warehouse.run_sql("SELECT invoice_id FROM orders WHERE customer_id IS NULL ORDER BY 1") == [
        ("A1",),
        ("A2",),
    ]
    assert sum(revenue for *_, revenue in chain.read_datamart()) == Decimal("157.30")
