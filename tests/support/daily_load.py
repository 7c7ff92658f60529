"""A small shop for daily-load: a POS, a members file, a Logistics API and a day's orders."""

import os
from contextlib import contextmanager
from decimal import Decimal

from tests.support.customer_shop import Shop
from tests.support.logistics_api import MockApi

DAY = "2027-01-05"
MEMBERS = "customer_id,full_name,email,phone\nC001,an,an@x.vn,0912345678\nC002,bich,bich@x.vn,0987654321\n"
ORDERS = """invoice_id,customer_id,amount,purchase_date
A1,C001,100.10,2027-01-05
A2, c001 ,0.20,2027-01-05
A3,C002,50,2027-01-05
A4,C002,-20,2027-01-05
A5,X9,7,2027-01-05
"""
DATAMART = [("BRONZE", 1, 1, Decimal(50)), ("GOLD", 1, 2, Decimal("100.30")), ("NONE", 1, 1, Decimal(7))]


def write_stable_file(path, text):
    """Write a file with an old modification time, so that no step waits for it to stop growing."""
    path.write_text(text)
    os.utime(path, (1e9, 1e9))


class DailyLoadShop(Shop):
    @property
    def orders_path(self):
        return self.directory / "orders_20270105.csv"

    @property
    def keys(self):
        return super().keys | {"orders_dir": self.directory}

    def read_datamart(self):
        rows = self.warehouse.run_sql(
            "SELECT tier, customers, orders, revenue FROM daily_sales_by_tier ORDER BY 1"
        )
        return [(*row[:3], Decimal(row[3])) for row in rows]

    def read_steps(self, kind):
        """Return daily-load's steps and its child job, where they have an event of `kind`."""
        events = self.warehouse.run_sql(
            f"SELECT coalesce(step_name, job_name) FROM etl_events WHERE kind = '{kind}' AND "
            "(step_name IS NULL AND parent_id IS NOT NULL OR step_name IS NOT NULL AND parent_id IS NULL) "
            "ORDER BY event_id"
        )
        return [name for (name,) in events]


@contextmanager
def create_daily_load_shop(directory, pos, warehouse):
    pos.run_sql(
        "CREATE TABLE transactions (invoice_id VARCHAR(20) PRIMARY KEY, customer_id VARCHAR(10),"
        " amount DECIMAL(15,2), purchase_date DATE)",
        "INSERT INTO transactions VALUES ('1', 'C001', 12700000, '2027-01-01')",
        "INSERT INTO transactions VALUES ('2', 'C002', 41, '2027-01-01')",
    )
    with MockApi(token="api-token-0451").serve_in_thread() as api:
        chain = DailyLoadShop(pos, warehouse, api, directory)
        write_stable_file(directory / "members.csv", MEMBERS)
        write_stable_file(chain.orders_path, ORDERS)
        yield chain
