"""Values that are longer than the columns of the customers' table."""

import pytest

from subjob.cli.explain import explain
from subjob.cli.forget import forget
from tests.support.customer_shop import MEMBERS, create_transactions_table, insert_sales

pytestmark = pytest.mark.in_memory

LONG_ID, LONG_NAME = "CARD-0000012345", "Ệ" * 230


def add_long_values(shop):
    shop.pos.run_sql("ALTER TABLE transactions RENAME TO earlier")
    create_transactions_table(shop.pos, id_type="TEXT")
    shop.pos.run_sql("INSERT INTO transactions SELECT * FROM earlier")
    insert_sales(shop.pos, (LONG_ID, 5), ("X" * 256, 5))
    shop.write_members(*MEMBERS, f"{LONG_ID},{LONG_NAME},long@x.vn,,", f"{'X' * 256},x,x@x.vn,,")


@pytest.mark.parametrize(
    ("engine", "table_exists"),
    [("firebird", False), ("postgresql", True), ("mysql", True), ("sqlite", True)],
)
def test_the_table_that_subjob_creates_is_widened(new_shop, capsys, engine, table_exists):
    shop = new_shop("sqlite", engine)
    if table_exists:
        shop.run()
    add_long_values(shop)
    shop.run()
    assert dict(shop.warehouse.run_sql("SELECT customer_id, full_name FROM customer_360")) == {
        "C001": "NGUYEN VAN AN",
        "C002": "TRAN THI BICH",
        LONG_ID: LONG_NAME,
    }
    assert shop.read_report()[-1]["customer_id"] == LONG_ID
    assert shop.read_csv("rejected_customers")[-1]["error_msg"].startswith(
        "customer_id is over 255 characters."
    )
    explain(LONG_ID)
    assert "is SILVER" in capsys.readouterr().out
    forget(LONG_ID, yes=True)
    assert shop.read_tiers().keys() == {"C001", "C002"}


def test_another_tools_table_is_not_widened(new_shop):
    shop = new_shop("sqlite", "postgresql")
    shop.run()
    shop.warehouse.run_sql("COMMENT ON TABLE customer_360 IS NULL")
    add_long_values(shop)
    remedy = "Shorten the value, or widen that column of the customers' table with ALTER TABLE."
    assert f"Rejected as too_long: 2. {remedy}" in shop.run()
    assert (
        shop.read_csv("rejected_customers")[-2]["error_msg"] == f"customer_id is over 10 characters. {remedy}"
    )


def test_a_view_that_prevents_widening_is_reported_with_the_statement(new_shop):
    shop = new_shop("sqlite", "postgresql")
    shop.run()
    shop.warehouse.run_sql("CREATE VIEW gold AS SELECT customer_id FROM customer_360")
    add_long_values(shop)
    assert "ALTER COLUMN" in shop.expect_failure(12, "value.unfit").remedy
    assert shop.read_tiers().keys() == {"C001", "C002"}


def test_a_users_changes_to_the_managed_table_survive_widening_and_new_columns(new_shop):
    shop = new_shop("sqlite", "postgresql")
    shop.run()
    shop.warehouse.run_sql(
        "ALTER TABLE customer_360 ADD note TEXT, ALTER email SET NOT NULL, ALTER tier TYPE VARCHAR(6)",
        "CREATE INDEX by_name ON customer_360 (full_name)",
        "UPDATE customer_360 SET note = 'vip'",
    )
    add_long_values(shop)
    shop.run({"members.keep": "referral_code"})
    assert shop.warehouse.run_sql("SELECT note FROM customer_360 ORDER BY 1") == [("vip",), ("vip",), (None,)]
    assert shop.warehouse.run_sql("SELECT tablename FROM pg_indexes WHERE indexname = 'by_name'")
    assert shop.warehouse.run_sql(
        "SELECT column_name, character_maximum_length, is_nullable FROM information_schema.columns "
        "WHERE table_name = 'customer_360' AND column_name IN ('email', 'full_name', 'tier') ORDER BY 1"
    ) == [("email", 200, "NO"), ("full_name", 255, "YES"), ("tier", 6, "YES")]

    error = shop.expect_failure(12, "value.unfit", {"members.keep": "referral_code"}, on_invalid_email="keep")
    assert "customer_id=C003" in error.cause


def test_an_unrelated_history_table_gets_no_columns(new_shop):
    shop = new_shop("sqlite", "sqlite")
    shop.warehouse.run_sql("CREATE TABLE customer_360_history (customer_id TEXT, note TEXT)")
    assert shop.expect_failure(12, "column.not_found").fields["table"] == "customer_360_history"
