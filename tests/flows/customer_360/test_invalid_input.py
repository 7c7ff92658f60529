"""Runs that must not publish: mostly invalid rows or phones, and overridden rules."""

import pytest

from subjob.cli.explain import explain
from subjob.cli.forget import forget
from subjob.customer360.demo.logistics import SampleReply
from subjob.flows.customer_360 import customer_360, run_customer_360
from subjob.testing import Sandbox
from tests.support.customer_shop import insert_sales

pytestmark = pytest.mark.in_memory

IDS = [f"F{number:02}" for number in range(12)]


@pytest.fixture
def shop(new_shop):
    shop = new_shop("sqlite", "sqlite")
    insert_sales(shop.pos, *((customer_id, 100) for customer_id in IDS))
    return shop


def read_latest_files(shop):
    return {path.name: path.read_bytes() for path in shop.output_directory.glob("*.*")}


def test_french_phones_stop_the_run_until_phone_region_is_set(shop, set_keys, capsys):
    shop.pos.run_sql("DELETE FROM transactions WHERE customer_id LIKE 'C%'")
    shop.write_members(*(f"{id_},luc,{id_}@x.fr,06 12 34 56 {id_[1:]}," for id_ in IDS))
    assert "phone_region=VN" in shop.run(dry_run=True)
    assert shop.expect_failure(12, "phones.mostly_invalid").fields == {"count": 12}
    assert "customer_360" not in shop.warehouse.list_tables()
    set_keys({"phone_region": "France"})
    assert "ISO 3166" in shop.expect_failure(11, "context.invalid_value").cause

    set_keys({"phone_region": "fr"})
    shop.run(code=0)
    assert [row["phone"] for row in shop.read_report()] == [f"+336123456{id_[1:]}" for id_ in IDS]
    forget("06 12 34 56 03", yes=True)
    assert "F03" not in shop.read_tiers()
    explain("0612345603")
    assert "has been forgotten" in capsys.readouterr().out


def test_force_accepts_invalid_phones_for_later_runs_until_they_are_valid(shop):
    def write_phones(pattern):
        shop.write_members(*(f"{id_},luc,{id_}@x.fr,{pattern.format(id_[1:])}," for id_ in IDS))

    write_phones("06 12 34 56 {}")
    shop.expect_failure(12, "phones.mostly_invalid")
    shop.run(force=True)
    shop.run()
    assert [row["warning"] for row in shop.read_csv("warnings")] == ["invalid_phone"] * 12
    assert "phone_region=US" in shop.expect_failure(12, "phones.mostly_invalid", {"phone_region": "US"}).cause
    write_phones("+33 6 12 34 56 {}")
    shop.run()
    write_phones("06 12 34 56 {}")
    shop.expect_failure(12, "phones.mostly_invalid")


def test_a_run_that_rejects_most_members_replaces_no_output(shop):
    shop.run(force=True)
    published, files = shop.read_tiers(), read_latest_files(shop)
    shop.write_members(*(f"{id_},an,no email,," for id_ in IDS), "C001,an,an@x.vn,,")
    assert "12 of 13" in shop.expect_failure(12, "customers.mostly_rejected").cause
    assert (shop.read_tiers(), read_latest_files(shop)) == (published, files)
    reject_lists = [
        path.read_text() for path in shop.output_directory.glob("runs/*/rejected_customers_*.csv")
    ]
    assert sorted(text.count("no email") for text in reject_lists) == [0, 12]
    shop.run(on_invalid_email="keep")
    assert shop.read_tiers().keys() == {"C001", "C002", *IDS}


def test_overridden_rules_need_force(new_shop):
    shop = new_shop("sqlite", "sqlite")
    shop.run()
    overrides = {"rules.ltv_threshold": "4000000"}
    assert "rules.ltv_threshold=4000000" in shop.expect_failure(14, "rules.overridden", overrides).cause
    shop.run(overrides, code=0, dry_run=True)
    assert shop.read_tiers()["C002"] == "BRONZE"
    shop.run(overrides, force=True)
    assert shop.read_tiers()["C002"] == "GOLD"
    shop.run(overrides)  # a schedule may always have this override


def test_the_keys_of_a_sandbox_are_not_overrides(new_shop):
    shop = new_shop("sqlite", "sqlite")
    with Sandbox() as sandbox:
        sandbox.set_keys(shop.keys | {"rules.gold_from": 170})
        assert sandbox.run(customer_360).code == 1
        assert sandbox.run(customer_360, context_params={"rules.gold_from": 180}).code == 14


def test_a_fallback_rate_names_its_source_and_the_error(new_shop):
    shop = new_shop("sqlite", "sqlite")
    shop.run()
    shop.api.hook = lambda request: SampleReply(500, body=f"invalid session {shop.api.token}")
    message = shop.run(code=2, refresh_rates=True)
    assert "earlier refund rate: 2. Lookups from the Logistics API failed: HTTP 500 (2)." in message

    def read_rates(ids):
        raise ConnectionError(f"no route for {shop.api.token}")

    def run_with_rates():
        run_customer_360(rates=read_rates, refresh_rates=True)

    with Sandbox() as sandbox:
        sandbox.set_keys(shop.keys)
        message = sandbox.run(run_with_rates).message
    assert "Lookups from the function read_rates failed: read_rates raised ConnectionError" in message
    files = "".join(path.read_text() for path in shop.output_directory.rglob("*.*"))
    assert shop.api.token not in message + files + str(shop.dump_warehouse())


def test_a_dry_run_and_a_real_run_in_one_job_share_its_directory(new_shop):
    shop = new_shop("sqlite", "sqlite")

    def run_dry_then_publish():
        run_customer_360(dry_run=True)
        run_customer_360()

    with Sandbox() as sandbox:
        sandbox.set_keys(shop.keys)
        assert sandbox.run(run_dry_then_publish).code == 1
    [run_directory] = shop.list_run_directories()
    prefixes = sorted(path.name.split("_")[0] for path in run_directory.iterdir())
    assert prefixes == ["Customer", "differences", "rejected", "rejected", "warnings"]
