"""Other engines, warehouses with schemas, a search path or a publication, and steps that run again."""

from datetime import date
from importlib import import_module

import pytest
from prefect import get_run_logger

from subjob.cli.explain import explain
from subjob.cli.forget import forget
from subjob.customer360.planning import stages
from subjob.customer360.reports.directories import RunDirectories
from subjob.errors import InputError, TransientError
from subjob.flows.daily_load import daily_load
from subjob.tasks.customer360 import planning
from tests.support.customer_shop import HEADER, MEMBERS, insert_sales
from tests.support.daily_load import ORDERS, DailyLoadShop, write_stable_file

pytestmark = pytest.mark.in_memory

TIERS = {"C001": "GOLD", "C002": "BRONZE"}
COMPANIONS = ["etl_{}_last_run", "etl_{}_losses", "etl_{}_outcomes", "etl_{}_rates"]


def list_tables(database, schema):
    query = f"SELECT tablename FROM pg_tables WHERE schemaname = '{schema}' ORDER BY 1"
    return [name for (name,) in database.run_sql(query)]


@pytest.mark.parametrize("engine", ["duckdb", "firebird"])
def test_any_database_can_be_the_pos_and_the_warehouse(new_shop, set_keys, set_clock, capsys, engine):
    shop = new_shop(engine, engine)
    chain = DailyLoadShop(shop.pos, shop.warehouse, shop.api, shop.directory)
    write_stable_file(chain.orders_path, ORDERS)
    set_keys(chain.keys | {"pos.where": "amount <> 0", "timezone": "UTC"})
    set_clock("2027-01-06T02:00Z")  # the datamart has the tiers of the day after its date
    daily_load(date(2027, 1, 5))
    insert_sales(shop.pos, ("C002", 6_000_000))
    set_keys({"members.keep": "referral_code"})
    set_clock("2027-01-06T09:00Z")
    daily_load(date(2027, 1, 5), refresh_rates=True)
    explain("098 765 4321")
    assert "BRONZE -> GOLD" in capsys.readouterr().out
    forget("C001", yes=True)
    assert "    2  orders" in capsys.readouterr().out
    assert shop.warehouse.run_sql("SELECT customer_id, ltv, tier, referral_code FROM customer_360") == [
        ("C002", 10_100_000, "GOLD", "REF-2024-002")
    ]
    deleted_counts = "SELECT nb_lines_deleted FROM etl_logs WHERE job_name = 'daily-load' ORDER BY log_id"
    assert shop.warehouse.run_sql(deleted_counts) == [(0,), (5,)]
    assert [(tier, count) for tier, _, count, _ in chain.read_datamart()] == [("GOLD", 3), ("NONE", 1)]


def test_tables_in_schemas(new_shop, set_keys, capsys):
    shop = new_shop("postgresql", "postgresql")
    shop.pos.run_sql("CREATE SCHEMA till", "ALTER TABLE transactions SET SCHEMA till")
    set_keys({"pos.table": "till.transactions", "warehouse.table": "mart.best"})
    assert "mart" in shop.expect_failure(12, "schema.not_found").cause
    shop.warehouse.run_sql("CREATE SCHEMA mart")
    shop.run()
    assert list_tables(shop.warehouse, "mart") == [
        "best",
        "best_history",
        *(n.format("best") for n in COMPANIONS),
    ]
    explain("C002")
    assert "is BRONZE" in capsys.readouterr().out
    forget("C002", yes=True)
    shop.run()
    assert shop.warehouse.run_sql("SELECT customer_id FROM mart.best_history") == [("C001",)]
    assert list_tables(shop.warehouse, "public") == ["etl_events", "etl_forgotten", "etl_logs"]


def test_tables_further_down_the_search_path_are_left_alone(new_shop):
    shop = new_shop("sqlite", "postgresql")
    shop.run()
    forget("C001", yes=True)
    shop.warehouse.run_sql("CREATE SCHEMA staging")
    insert_sales(shop.pos, ("C002", 10**8))
    shop.run({"connection.warehouse": f"{shop.warehouse.url}?options=-csearch_path%3Dstaging,public"})
    assert shop.read_tiers() == {"C002": "BRONZE"}
    assert shop.warehouse.run_sql("SELECT customer_id, tier FROM staging.customer_360") == [("C002", "GOLD")]


def test_a_publication_of_all_tables(new_shop):
    shop = new_shop("sqlite", "postgresql")
    shop.warehouse.run_sql("CREATE PUBLICATION everything FOR ALL TABLES")
    shop.run()
    as_in_0_1_0 = [f"ALTER TABLE {name} REPLICA IDENTITY DEFAULT" for name in shop.warehouse.list_tables()]
    shop.warehouse.run_sql(*as_in_0_1_0)
    shop.run(refresh_rates=True)
    shop.warehouse.run_sql(*as_in_0_1_0)
    forget("C001", yes=True)
    assert shop.read_tiers() == {"C002": "BRONZE"}


def test_the_next_run_delivers_the_files_of_a_run_that_stopped_after_its_commit(
    new_shop, set_keys, set_clock, monkeypatch
):
    shop = new_shop("sqlite", "sqlite")
    set_keys({"timezone": "UTC"})
    set_clock("2027-01-06T01:00Z")
    shop.run()
    insert_sales(shop.pos, ("C002", 10**8))
    deliver = RunDirectories.deliver

    def fail_delivery(directories):
        if directories.staging.exists():
            for path in shop.output_directory.glob("*_0200.*"):  # as if the commit's renames had not run
                path.unlink()
            raise InputError("The run stops here.")
        return deliver(directories)

    set_clock("2027-01-06T02:00Z")
    with monkeypatch.context() as patch:
        patch.setattr(RunDirectories, "deliver", fail_delivery)
        shop.run(code=12)
    set_clock("2027-01-06T03:00Z")
    shop.run()
    assert [row["customer_id"] for row in shop.read_csv("movers")] == ["C002"]
    assert (shop.list_run_directories()[1] / "movers_20270106_0200.csv").exists()
    assert not list(shop.output_directory.glob(".*"))


def test_steps_that_are_retried_halfway_lose_no_customer(new_shop, monkeypatch):
    shop = new_shop("sqlite", "sqlite")
    monkeypatch.setattr(planning, "PARTITION_ROWS", 1)

    def fail_once(function, at_call):
        calls = iter(range(1, 100))

        def call_or_fail(*arguments):
            if next(calls) == at_call:
                raise TransientError("Try again.")
            return function(*arguments)

        return call_or_fail

    monkeypatch.setattr(planning, "match_partition", fail_once(stages.match_partition, 3))
    monkeypatch.setattr(planning, "score_partition", fail_once(stages.score_partition, 3))
    monkeypatch.setattr(planning, "get_run_logger", fail_once(get_run_logger, 1))  # after all are scored
    flow = import_module("subjob.flows.customer_360")
    for name in ("match_customers", "score_customers"):
        monkeypatch.setattr(flow, name, getattr(flow, name).with_options(retries=2))
    shop.run()
    assert shop.read_tiers() == TIERS
    assert [row["customer_id"] for row in shop.read_csv("rejected_no_tx")] == ["C004"]


def test_tables_whose_names_differ_in_case_are_not_written(new_shop, set_keys):
    shop = DailyLoadShop(**vars(new_shop("sqlite", "postgresql")))
    set_keys(shop.keys)
    write_stable_file(shop.orders_path, ORDERS)
    shop.warehouse.run_sql('CREATE TABLE "Orders" (id INT)', 'INSERT INTO "Orders" VALUES (1)')
    daily_load(date(2027, 1, 5))
    assert shop.warehouse.run_sql('SELECT * FROM "Orders"') == [(1,)]
    assert shop.warehouse.run_sql("SELECT count(*) FROM orders") == [(5,)]


def test_an_extra_column_is_written_only_under_its_exact_name(new_shop):
    shop = new_shop("sqlite", "postgresql")
    shop.run()
    shop.warehouse.run_sql("""ALTER TABLE customer_360 ADD "Referral_Code" TEXT DEFAULT 'custom'""")
    shop.expect_failure(11, "column.name_mismatch", {"members.keep": "referral_code"})
    assert shop.warehouse.run_sql('SELECT DISTINCT "Referral_Code" FROM customer_360') == [("custom",)]

    long_name = "a" * 64
    shop.write_members(*MEMBERS, header=HEADER.replace("referral_code", long_name))
    shop.expect_failure(11, "column.name_mismatch", {"members.keep": long_name})


def test_a_deletion_follows_the_rule_of_a_self_referencing_foreign_key(new_shop):
    shop = new_shop("sqlite", "postgresql")
    shop.run()
    shop.warehouse.run_sql(
        "ALTER TABLE customer_360 ADD referrer TEXT REFERENCES customer_360 ON DELETE SET NULL",
        "UPDATE customer_360 SET referrer = 'C001'",
    )
    shop.write_members(*MEMBERS[1:])
    shop.run(on_missing_member="delete", force=True)
    assert shop.warehouse.run_sql("SELECT customer_id, referrer FROM customer_360") == [("C002", None)]
