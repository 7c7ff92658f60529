"""A run whose rows exceed the memory limit, which is lowered for the test."""

import os

import pytest

from subjob.customer360 import partitions, split_table
from subjob.customer360.demo import data
from subjob.databases import connect
from subjob.files import write
from subjob.streams import spool
from subjob.tasks.customer360 import planning
from tests.support.customer_shop import insert_sales

pytestmark = pytest.mark.in_memory


def use_temporary_files(monkeypatch):
    monkeypatch.setattr(split_table, "MEMORY_BYTES", -1)
    monkeypatch.setattr(spool, "MAX_MEMORY_BYTES", 0)


def test_two_days_give_the_same_output_through_temporary_files(new_shop, monkeypatch):
    def run_two_days():
        shop = new_shop("sqlite", "sqlite")
        with connect(shop.pos.url, "pos", writable=True) as pos:
            pos.insert("transactions", data.generate_sales(0, 2_000, 400).select(["customer_id", "amount"]))
        write(shop.directory / "members.csv", data.generate_members(0, 400))
        os.utime(shop.directory / "members.csv", (0, 0))
        shop.run()
        insert_sales(shop.pos, *((f"C{number}", 10**8) for number in range(1_000, 1_020)))
        shop.run(refresh_rates=True)
        return [
            [row | {"updated_at": None} for row in shop.read_report()],
            *map(shop.read_csv, ("rejected_customers", "rejected_no_tx", "warnings", "movers")),
            sorted(shop.warehouse.run_sql("SELECT customer_id, new_tier FROM customer_360_history")),
            sorted(shop.warehouse.run_sql("SELECT customer_id, refund_rate FROM etl_customer_360_rates")),
        ]

    in_memory = run_two_days()
    use_temporary_files(monkeypatch)
    monkeypatch.setattr(planning, "PARTITION_ROWS", 150)
    monkeypatch.setattr(partitions, "_BYTES_TO_SPLIT", 1)
    assert all(in_memory) and run_two_days() == in_memory
