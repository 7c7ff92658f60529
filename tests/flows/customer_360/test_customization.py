"""Customer 360 on a shop that differs from the tutorial's."""

import re
import shlex
from datetime import date

import pytest
from openpyxl import load_workbook

from subjob.blocks.context_writer import delete_context, save_context
from subjob.cli.explain import explain
from subjob.cli.forget import forget
from subjob.errors import UsageError
from subjob.flows.daily_load import daily_load
from tests.support.customer_shop import HEADER, MEMBERS, insert_sales
from tests.support.daily_load import DailyLoadShop, write_stable_file
from tests.support.errors import raises_error
from tests.support.manual import DOCS, run_page

PAGE = "how-to/customer-360-on-your-shop.md"
WITH_CITIES = [
    f"{line},{city},1990-01-0{n}"
    for n, (line, city) in enumerate(zip(MEMBERS, [" Hue ", "", "Vinh", "Vinh"], strict=True), 1)
]


@pytest.fixture
def shop(new_shop):
    shop = new_shop("sqlite", "sqlite")
    shop.pos.run_sql(
        "ALTER TABLE transactions ADD status TEXT DEFAULT 'paid'",
        "INSERT INTO transactions VALUES ('C002', 90000000, 'void')",
    )
    shop.write_members(*WITH_CITIES, header=f"{HEADER},City,Birth Date")
    return shop


def test_the_how_to_page(shop):
    shop.pos.run_sql(
        "CREATE TABLE refund_rates (customer_id TEXT, rate REAL)",
        "INSERT INTO refund_rates VALUES ('C001', 0.1), ('C002', 0.3)",
    )
    commands = "".join(re.findall(r"```sh\n(.*?)```", (DOCS / PAGE).read_text(), re.DOTALL))
    save_context("prod", dict(word.split("=", 1) for word in shlex.split(commands) if "=" in word))
    try:
        run_page(PAGE, shop.directory)
    finally:
        delete_context("prod")
    assert (shop.read_tiers(), shop.api.calls) == ({"C001": "PLATINUM", "C002": "BASIC"}, {})
    assert [(row["ltv"], row["city"]) for row in shop.read_report()] == [
        (12_700_000, "Hue"),
        (4_100_000, None),
    ]
    workbook = load_workbook(next(shop.output_directory.glob("*.xlsx")))
    assert workbook.sheetnames[:5] == ["Summary", "PLATINUM", "GOLD", "SILVER", "BASIC"]
    assert [row[-2:] for row in workbook["PLATINUM"].values] == [
        ("City", "Birth date"),
        ("Hue", "1990-01-01"),
    ]
    forget("C001", yes=True)
    assert not re.search("Hue|new store", str(shop.dump_warehouse()))


def test_columns_and_tiers_are_added_to_a_table_that_exists(shop, capsys):
    shop.run()
    assert "members.keep" in shop.expect_failure(12, "column.not_found", {"members.keep": "town"}).remedy
    keys = {"members.keep": "city,referral_code", "rules.platinum_from": "200"}
    shop.run(keys, code=0, dry_run=True)
    assert {"customer_id": "C001", "column": "city", "old": "", "new": "Hue"} in shop.read_csv("differences")
    shop.run(keys, force=True)
    assert shop.warehouse.run_sql("SELECT city, referral_code FROM customer_360")[0] == (
        "Hue",
        "REF-2024-001",
    )
    assert [(row["move"], row["new_tier"], row["city"]) for row in shop.read_csv("movers")] == [
        ("up", "PLATINUM", "Hue")
    ]
    assert [row["city"] for row in shop.read_csv("rejected_customers")] == ["Vinh"]
    explain("C002")
    assert "PLATINUM is 50 points away" in capsys.readouterr().out


@pytest.mark.parametrize("uses_suggested_statement", [True, False])
def test_a_column_removed_from_members_keep_does_not_go_stale(shop, uses_suggested_statement):
    shop.run({"members.keep": "city"})
    assert "A real run would stop" in shop.run(dry_run=True)
    error = shop.expect_failure(12, "customers.stale_column", force=True)
    assert error.fields == {"table": "customer_360", "column": "city"}
    suggested_statement = re.search(r"ALTER TABLE [^;]+", error.remedy)[0]
    shop.warehouse.run_sql(
        suggested_statement if uses_suggested_statement else "UPDATE customer_360 SET city = NULL"
    )
    shop.run()


def test_the_guard_watches_kept_columns(shop):
    ids = [f"M{number}" for number in range(101)]
    insert_sales(shop.pos, *((id_, "1, 'paid'") for id_ in ids))
    keys, header = {"members.keep": "city"}, f"{HEADER},city"
    shop.write_members(*(f"{id_},an,an@x.vn,,,Hue" for id_ in ids), header=header)
    shop.run(keys)
    shop.write_members(*(f"{id_},an,an@x.vn,,," for id_ in ids), header=header)
    assert "101 would have lost their city" in shop.expect_failure(14, "feed.suspect", keys).cause


def test_the_daily_chain_filters_its_orders(shop, set_keys):
    chain = DailyLoadShop(shop.pos, shop.warehouse, shop.api, shop.directory)
    set_keys(chain.keys | {"pos.where": "state = 'paid'", "rules.platinum_from": "200"})
    assert shop.expect_failure(11, "filter.invalid").fields["parameter"] == "pos.where"
    set_keys({"pos.where": "status = 'paid' -- as Finance counts them"})
    header = "invoice_id,customer_id,amount,purchase_date"
    write_stable_file(chain.orders_path, f"{header}\nA1,C001,5,2027-01-05\n")
    with raises_error(UsageError, "filter.invalid", parameter="pos.where") as raised:
        daily_load(date(2027, 1, 5))
    assert "status" in raised.value.cause
    rows = "A1,C001,,2027-01-05,void\nA1,C001,5,2027-01-05,paid\nA2,C002,7,2027-01-05,PAID\n"
    write_stable_file(chain.orders_path, f"{header},Status\n{rows}A3,C002,3,2027-01-05,void\nTotal,,15,,\n")
    daily_load(date(2027, 1, 5))
    assert chain.read_datamart() == [("BRONZE", 1, 1, 7), ("PLATINUM", 1, 1, 5)]
