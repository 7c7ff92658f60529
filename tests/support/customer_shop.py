"""The tutorial's shop on real servers, for the tests of the customer-360 flow."""

import csv
import json
import os
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

from subjob.control import return_code
from subjob.flows.customer_360 import customer_360
from tests.support.databases import ScratchDatabase
from tests.support.errors import assert_error
from tests.support.logistics_api import MockApi

# Rates are cached by the day and files are named by it, so the shop is where it is noon as the tests begin.
NOON_TIMEZONE = f"Etc/GMT{datetime.now(UTC).hour - 12:+}"
HEADER = "customer_id,full_name,email,phone,referral_code"
MEMBERS = [
    "C001,nguyen van an,an.nguyen@email.com,0912345678,REF-2024-001",
    "C002,tran thi bich,bich.tran@email.com,+84987654321,REF-2024-002",
    "C003,le minh cuong,cuong.le@badmail,0905111222,REF-2024-003",
    "C004,pham thu dung,dung.pham@email.com,0971234567,REF-2024-004",
]
SALES = [("C001", 5500000), ("C001", 7200000), ("C002", -500000), ("C003", 3000000), ("C002", 4100000)]


def create_transactions_table(pos, id_type="VARCHAR(10)", amount_type="DECIMAL(15,2)"):
    pos.run_sql(f"CREATE TABLE transactions (customer_id {id_type}, amount {amount_type})")


def insert_sales(pos, *sales):
    rows = (f"({'NULL' if id_ is None else repr(id_)}, {amount})" for id_, amount in sales)
    values = rows if pos.engine == "firebird" else [", ".join(rows)]  # it takes one row in a statement
    pos.run_sql(*(f"INSERT INTO transactions VALUES {row_sql}" for row_sql in values))


@dataclass
class Shop:
    pos: ScratchDatabase
    warehouse: ScratchDatabase
    api: MockApi
    directory: Path

    @property
    def output_directory(self):
        return self.directory / "output"

    @property
    def keys(self):
        return {
            "connection.pos": self.pos.url,
            "connection.warehouse": self.warehouse.url,
            "api_base_url": self.api.url,
            "api_token": self.api.token,
            "input_file_path": self.directory / "members.csv",
            "output_dir": self.output_directory,
            "timezone": NOON_TIMEZONE,
        }

    def write_members(self, *lines, header=HEADER, encoding="utf-8"):
        path = self.directory / "members.csv"
        path.write_text("\n".join([header, *lines, ""]), encoding)
        os.utime(path, (0, 0))  # long complete, so the flow doesn't wait

    def add_members(self, count):
        """Add members who each bought once, and return their lines."""
        ids = [f"M{number:04}" for number in range(count)]
        insert_sales(self.pos, *((id_, 1000) for id_ in ids))
        lines = [f"{id_},member,{id_}@x.vn,," for id_ in ids]
        self.write_members(*MEMBERS, *lines)
        return lines

    def run(self, keys=None, code=1, **parameters):
        """Run the flow, check its return code, and return its final message."""
        state = customer_360(context_params=keys or {}, return_state=True, **parameters)
        assert return_code(state) == code, state.message
        return state.message

    def expect_failure(self, code, error_id, keys=None, **parameters):
        """Run the flow, check its return code and its error's id, and return the error."""
        state = customer_360(context_params=keys or {}, return_state=True, **parameters)
        assert return_code(state) == code, state.message
        assert_error(error := state.result(raise_on_failure=False), error_id)
        return error

    def read_tiers(self):
        return dict(self.warehouse.run_sql("SELECT customer_id, tier FROM customer_360"))

    def read_report(self):
        return json.loads(
            max(self.output_directory.glob("Customer_Report_*.json")).read_text(), parse_float=Decimal
        )

    def read_csv(self, name):
        with max(self.output_directory.glob(f"{name}_*.csv")).open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    def list_run_directories(self):
        return sorted(self.output_directory.glob("runs/*"))

    def dump_warehouse(self):
        return {
            table: self.warehouse.run_sql(f"SELECT * FROM {table}") for table in self.warehouse.list_tables()
        }
