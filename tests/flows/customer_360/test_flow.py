"""The whole flow, on real databases and HTTP."""

import os
import time
from datetime import date, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from openpyxl import Workbook, load_workbook

from subjob.customer360.demo.logistics import TUTORIAL_STATS, SampleReply
from subjob.errors import InputError, TransientError
from subjob.writing import OutputTransaction
from tests.support.commands import run_subjob
from tests.support.customer_shop import HEADER, MEMBERS, insert_sales
from tests.support.growing_file import append_while_waiting
from tests.support.runs import read_artifacts

TUTORIAL_TABLE = """CREATE TABLE customer_360 (
    customer_id VARCHAR(10) PRIMARY KEY, full_name VARCHAR(200), email VARCHAR(200), phone VARCHAR(20),
    ltv DECIMAL(15,2), tx_count INTEGER, refund_rate DECIMAL(5,4), loyalty_score INTEGER, tier VARCHAR(10),
    updated_at TIMESTAMP DEFAULT CURRENT_TIMESTAMP)"""
TIERS = {"C001": "GOLD", "C002": "BRONZE"}
BACKDATE_SQL = "UPDATE customer_360 SET updated_at = '2024-04-08 14:30:00'"


@pytest.mark.parametrize("engines", [("mysql", "postgresql"), ("sqlite", "sqlite"), ("postgresql", "mysql")])
def test_the_tutorial_over_two_days(new_shop, engines):
    shop = new_shop(*engines)
    shop.run({"timezone": "Pacific/Kiritimati"}, business_date=date(2024, 4, 8))
    first, second = shop.read_report()
    written = datetime.fromisoformat(first.pop("updated_at")).replace(tzinfo=ZoneInfo("Pacific/Kiritimati"))
    assert abs(written.timestamp() - time.time()) < 600
    assert first == {
        "customer_id": "C001",
        "full_name": "NGUYEN VAN AN",
        "email": "an.nguyen@email.com",
        "phone": "+84912345678",
        "ltv": 12700000,
        "tx_count": 2,
        "refund_rate": Decimal("0.083"),
        "loyalty_score": 200,
        "tier": "GOLD",
    }
    assert (second["ltv"], second["loyalty_score"]) == (4100000, 50)
    assert shop.read_tiers() == TIERS
    assert sorted(path.name for path in shop.output_directory.iterdir()) == [
        f"Customer_Report_20240408_{written:%H%M}.json",
        "rejected_customers_20240408.csv",
        "rejected_no_tx_20240408.csv",
        "runs",
        "warnings_20240408.csv",
    ]
    assert [row["customer_id"] for row in shop.read_csv("rejected_no_tx")] == ["C004"]
    (reject,) = shop.read_csv("rejected_customers")
    assert (reject["email"], reject["source_row"], reject["reason"]) == (
        "cuong.le@badmail",
        "4",
        "invalid_email",
    )
    assert shop.api.calls == {"GET": 2}

    shop.warehouse.run_sql(BACKDATE_SQL)
    insert_sales(shop.pos, ("C002", 6000000))
    shop.run(on_invalid_email="keep")
    assert shop.read_tiers() == {"C001": "GOLD", "C002": "GOLD", "C003": "SILVER"}
    assert shop.api.calls == {"GET": 3}
    times = {
        id_: str(at) for id_, at in shop.warehouse.run_sql("SELECT customer_id, updated_at FROM customer_360")
    }
    assert {row["customer_id"]: row["updated_at"] for row in shop.read_report()} == times
    assert times["C001"] == "2024-04-08 14:30:00" != times["C002"]
    history = "SELECT old_tier, new_tier FROM customer_360_history WHERE customer_id = 'C002'"
    assert set(shop.warehouse.run_sql(history)) == {(None, "BRONZE"), ("BRONZE", "GOLD")}
    assert [(row["move"], row["customer_id"]) for row in shop.read_csv("movers")] == [("up", "C002")]
    logs = "SELECT nb_lines_input, nb_lines_output, nb_lines_rejected, nb_lines_updated FROM etl_logs"
    assert shop.warehouse.run_sql(f"{logs} ORDER BY log_id") == [(4, 2, 1, 0), (4, 3, 0, 1)]


def test_an_existing_table_keeps_its_shape_its_other_columns_and_its_other_rows(shop):
    shop.warehouse.run_sql(
        TUTORIAL_TABLE.replace("customer_id VARCHAR(10)", "note TEXT, customer_id VARCHAR(30)"),
        "INSERT INTO customer_360 (customer_id, note, tier) VALUES ('c001', 'vip', ''), ('OLD', '', 'GOLD')",
    )
    insert_sales(shop.pos, ("C004", 1))
    shop.run()
    assert shop.warehouse.run_sql("SELECT note, tier FROM customer_360 WHERE customer_id = 'c001'") == [
        ("vip", "GOLD")
    ]
    assert [(row["customer_id"], row["warning"]) for row in shop.read_csv("warnings")] == [
        ("OLD", "not_refreshed")
    ]
    shop.write_members(*MEMBERS[:3])
    shop.run(on_missing_member="delete")
    assert shop.read_tiers() == {"c001": "GOLD", "C002": "BRONZE"}


def test_a_hand_edited_members_file(shop):
    lines = [
        "",
        "Email ;Mã KH;Notes;PHONE;Full Name",
        "an@x.vn;c001 ;;912345678;=an",
        ";;;;",
        "a;C002;;;b;c;d",
    ]
    shop.write_members(*lines, "c@x.vn;C003;;;-c\0", header="Members, March", encoding="utf-8-sig")
    error = shop.expect_failure(12, "column.not_found")
    assert "Mã KH" in str(error)
    assert "--set members.column.customer_id=" in error.remedy
    shop.run({"members.column.customer_id": "Mã KH"})
    assert [(row["full_name"], row["phone"]) for row in shop.read_report()] == [("=AN", "+84912345678")]
    rejects = [
        (row["source_row"], row["reason"], row["full_name"]) for row in shop.read_csv("rejected_customers")
    ]
    assert rejects == [("6", "malformed_row", "b"), ("7", "malformed_row", "'-c\ufffd")]


def test_a_workbook_in_and_a_workbook_out(shop):
    source = Workbook()
    sheet = source.create_sheet("Members")
    for row in [HEADER.split(","), *(line.split(",") for line in MEMBERS)]:
        sheet.append(row)
    sheet["B2"], sheet["D2"], sheet["D5"] = "+an", 912345678, "0912345678"
    source.save(path := shop.directory / "members.xlsx")
    os.utime(path, (0, 0))
    shop.run({"input_file_path": str(path)}, workbook=True)
    report = load_workbook(next(shop.output_directory.glob("*.xlsx")))
    lists = ["GOLD", "SILVER", "BRONZE", "Movers", "Rejects to fix", "Warnings", "Shared contacts"]
    assert report.sheetnames == ["Summary", *lists]
    assert len(report["Summary"]._charts) == 1
    assert ("Published", 2) in [row[:2] for row in report["Summary"].values]
    *values, changed = list(report["GOLD"].values)[1]
    assert values == ["C001", "+AN", "an.nguyen@email.com", "+84912345678", 12700000, 2, 0.083, 200, "GOLD"]
    assert isinstance(changed, datetime)
    assert (report["GOLD"].freeze_panes, report["GOLD"].auto_filter.ref) == ("A2", "A1:J2")
    assert [row[2] for row in report["Shared contacts"].values] == ["Customer id", "C001", "C004"]


def test_a_file_that_is_still_being_written_is_waited_for(shop, monkeypatch):
    path = shop.directory / "members.csv"
    path.write_text(f"{HEADER}\n{MEMBERS[0]}\n")
    append_while_waiting(monkeypatch, path, ["\n", "\n", f"{MEMBERS[1]}\n"])
    shop.run()
    assert shop.read_tiers() == TIERS


def test_when_the_api_fails(shop, mailbox):
    shop.api.hook = lambda request: SampleReply(500)
    assert shop.expect_failure(13, "rates.unavailable", mailbox.keys).fields == {"count": 2}
    assert "customer_360" not in shop.warehouse.list_tables()
    assert list(shop.output_directory.iterdir()) == []
    assert len(mailbox.messages) == 1
    shop.run(code=2, on_api_error="assume_zero")
    assert shop.read_tiers()["C002"] == "SILVER"

    shop.api.hook = None
    shop.run()
    shop.api.hook = lambda request: SampleReply(body="<html>")
    shop.warehouse.run_sql("UPDATE etl_customer_360_rates SET fetched_at = fetched_at - interval '7 days'")
    shop.run(code=2)
    assert shop.read_tiers() == TIERS
    assert {row["warning"] for row in shop.read_csv("warnings")} == {"old_refund_rate"}


def test_a_wrong_address_publishes_and_caches_nothing(shop):
    error = shop.expect_failure(13, "rates.all_unknown", {"api_base_url": f"{shop.api.url}/v2"})
    assert "api_base_url" in error.remedy
    shop.run()
    assert shop.read_tiers() == TIERS


def test_a_bad_feed_is_stopped_once(shop):
    member_lines = shop.add_members(600)
    shop.run()
    assert shop.api.calls == {"POST": 1}
    published = shop.read_tiers()
    shop.write_members(*MEMBERS, *member_lines[:400])
    assert "would stop" in shop.run(dry_run=True, on_missing_member="delete")
    assert "delete 200" in shop.expect_failure(14, "feed.suspect", on_missing_member="delete").cause
    assert shop.read_tiers() == published
    shop.run(force=True)
    shop.run()
    assert len(shop.read_csv("warnings")) == 200


def test_the_guard_knows_the_rules_and_the_promotion_of_the_last_run(new_shop, set_keys):
    shop = new_shop("sqlite", "sqlite")
    shop.add_members(200)
    set_keys({"rules.ltv_threshold": "1500", "rules.promotion_factor": "3"})
    shop.run()
    promotion = {"is_promotion_day": "true"}
    shop.run(promotion)
    assert set(shop.read_tiers().values()) == {"GOLD"}
    shop.run()
    set_keys({"rules.base_score": "10"})
    assert "rules" in shop.expect_failure(14, "feed.suspect", promotion).remedy


def test_a_dry_run_changes_nothing(shop, mailbox):
    shop.run(code=0, dry_run=True)
    assert shop.warehouse.list_tables() == []
    shop.run()
    before = shop.dump_warehouse()
    keys = mailbox.keys | {"alert_on": "0", "rules.ltv_threshold": "4000000"}
    shop.run(keys, code=0, dry_run=True, refresh_rates=True)
    assert [tuple(row.values()) for row in shop.read_csv("differences")] == [
        ("C002", "loyalty_score", "50", "150"),
        ("C002", "tier", "BRONZE", "GOLD"),
    ]
    assert (shop.dump_warehouse(), mailbox.messages) == (before, [])


def test_a_promotion_is_that_of_the_day_of_the_run(shop, set_clock):
    set_clock("2025-06-15T12:00Z")
    shop.run({"promotion_days": "2024-04-08"}, business_date=date(2024, 4, 8))
    assert [row["loyalty_score"] for row in shop.read_report()] == [200, 50]
    shop.run({"promotion_days": "2025-06-01..2025-06-30"}, business_date=date(2024, 4, 8))
    assert [row["loyalty_score"] for row in shop.read_report()] == [240, 60]


def test_empty_sources_fail(shop):
    shop.write_members()
    shop.expect_failure(12, "members.empty")
    shop.write_members(*MEMBERS)
    shop.pos.run_sql("DELETE FROM transactions WHERE amount > 0")
    shop.expect_failure(12, "sales.empty")


def test_privileges_and_the_output_directory_are_checked_first(shop):
    reader = shop.pos.create_user("GRANT SELECT ON transactions TO {user}")
    keys = {"connection.warehouse": shop.warehouse.create_user().url}
    assert "GRANT" in shop.expect_failure(13, "database.privileges_missing", keys).remedy
    path = str(shop.directory / "members.csv" / "out")
    assert shop.expect_failure(12, "file.unwritable", {"output_dir": path}).fields["path"] == path
    assert shop.api.calls == {}
    shop.run({"connection.pos": reader.url})


def test_a_newer_format_is_refused(shop):
    shop.run()
    shop.warehouse.run_sql("UPDATE etl_customer_360_last_run SET format_version = 2")
    shop.expect_failure(12, "customers.newer_format")


def test_the_table_and_the_files_are_committed_atomically(shop, monkeypatch):
    shop.warehouse.run_sql(TUTORIAL_TABLE, "ALTER TABLE customer_360 ADD CHECK (tier <> 'BRONZE')")
    shop.run(code=12)
    assert (shop.read_tiers(), list(shop.output_directory.iterdir())) == ({}, [])

    def raise_disk_full(plan):
        raise InputError("No space left on device.", id="file.unwritable")

    shop.warehouse.run_sql("DROP TABLE customer_360")
    monkeypatch.setattr("subjob.customer360.reports.lists.list_warnings", raise_disk_full)
    shop.expect_failure(12, "file.unwritable")
    assert "customer_360" not in shop.warehouse.list_tables()
    assert list(shop.output_directory.iterdir()) == []


def test_a_report_path_that_is_a_directory_prevents_the_commit(new_shop):
    shop = new_shop("sqlite", "sqlite")
    (path := shop.output_directory / "warnings_20240408.csv").mkdir(parents=True)
    shop.expect_failure(12, "file.unwritable", business_date=date(2024, 4, 8))
    assert "customer_360" not in shop.warehouse.list_tables()
    assert list(shop.output_directory.glob("[!.]*")) == [path]
    path.rmdir()
    shop.run(business_date=date(2024, 4, 8))
    assert list(shop.output_directory.glob(".*")) == []


def test_a_commit_whose_reply_was_lost_is_not_repeated(shop, monkeypatch):
    commit = OutputTransaction._commit_database

    def commit_and_lose_reply(transaction, database):
        commit(transaction, database)
        if any(plan.name == "customer_360" for plan in database.counts):
            raise TransientError("The connection was lost.")

    monkeypatch.setattr(OutputTransaction, "_commit_database", commit_and_lose_reply)
    shop.run()
    assert len(shop.warehouse.run_sql("SELECT * FROM customer_360_history")) == len(shop.read_report()) == 2


def test_the_artifacts_show_the_summary_and_no_person(shop):
    shop.run()
    (run_id,) = shop.warehouse.run_sql("SELECT DISTINCT root_id FROM etl_events")[0]
    artifacts = {artifact.key: artifact.data for artifact in read_artifacts(run_id)}
    assert artifacts["customers-by-tier"].startswith("![Customers by tier](data:image/svg+xml;base64,")
    for expected in ("| Published | 2 |", "| GOLD | 1 |", "invalid", "| Customer\\_Report\\_"):
        assert expected in artifacts["customer-360"]
    assert not any(word in artifacts["customer-360"].lower() for word in ("nguyen", "badmail", "0905"))


def test_people_are_logged_at_rowlevel_only(shop):
    output = run_subjob("run", "customer-360", "--level", "all")
    assert not any(private in output.lower() for private in ("nguyen", "badmail", "s3cret"))
    output = run_subjob("run", "customer-360", "--level", "rowlevel")
    assert "C002 | TRAN THI BICH | ltv 4100000.00 | refund rate 0.3750 | score 50 | BRONZE" in output


def test_a_wrong_address_is_found_although_the_others_rates_are_cached(new_shop):
    shop = new_shop("sqlite", "sqlite")
    shop.run()
    insert_sales(shop.pos, ("C004", 1))
    shop.api.hook = lambda request: SampleReply(404)
    shop.expect_failure(13, "rates.all_unknown")
    assert "C004" not in str(shop.warehouse.run_sql("SELECT * FROM etl_customer_360_rates"))
    shop.api.hook, shop.api.stats = lambda request: None, TUTORIAL_STATS.get  # which has no C004
    shop.run()
    assert shop.read_tiers() == TIERS | {"C004": "SILVER"}


def test_delete_keeps_a_member_whose_id_is_in_the_wrong_column(new_shop):
    shop = new_shop("sqlite", "sqlite")
    shop.run()
    rows = "an,an@x.vn,,C001", "tran, bich,bich@x.vn,,C002"
    shop.write_members(*rows, header="full_name,email,phone,customer_id")
    shop.run(on_missing_member="delete")
    assert shop.read_tiers() == TIERS


def test_the_customers_are_not_hashed_to_recognise_a_step(shop, monkeypatch):
    hashed = []
    monkeypatch.setattr(
        "subjob.control.recording.arguments._compute_arrow_digest",
        lambda rows: hashed.append(len(rows)) or b"",
    )
    shop.run()
    assert not any(hashed)
