"""The demo's shop: a SQLite POS and warehouse and a members file, in one directory."""

import os
import shutil
import time
from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import sqlalchemy as sa

from subjob.customer360.demo import data
from subjob.databases import connect
from subjob.files import write

_MEMBER_COUNT = 2_000
_SALE_COUNT = _MEMBER_COUNT * data.SALES_PER_MEMBER

_TUTORIAL_MEMBERS = [
    ("C001", "nguyen van an", "an.nguyen@email.com", "0912345678", "REF-2024-001"),
    ("C002", "tran thi bich", "bich.tran@email.com", "+84987654321", "REF-2024-002"),
    ("C003", "le minh cuong", "cuong.le@badmail", "0905111222", "REF-2024-003"),
    ("C004", "pham thu dung", "dung.pham@email.com", "0971234567", "REF-2024-004"),
]
_TUTORIAL_SALES = [
    ("INV-001", "C001", Decimal(5_500_000), date(2024, 1, 15)),
    ("INV-002", "C001", Decimal(7_200_000), date(2024, 2, 20)),
    ("INV-003", "C002", Decimal(-500_000), date(2024, 1, 10)),
    ("INV-004", "C003", Decimal(3_000_000), date(2024, 3, 1)),
    ("INV-005", "C002", Decimal(4_100_000), date(2024, 2, 28)),
]
# NOCASE makes c001 and C001 one customer, as in a MySQL POS. TEXT keeps amounts out of floating point.
_TRANSACTIONS = """CREATE TABLE transactions (
    invoice_id TEXT PRIMARY KEY, customer_id TEXT COLLATE NOCASE, amount TEXT, purchase_date DATE)"""


def build_url(directory: Path, name: str) -> sa.URL:
    return sa.URL.create("sqlite", database=str(directory / f"{name}.db"))


def build_shop(directory: Path) -> None:
    """Create the shop's state of yesterday, with an empty warehouse."""
    shutil.rmtree(directory / "output", ignore_errors=True)
    for database in ("pos", "warehouse"):
        for suffix in ("", "-wal", "-shm", "-journal"):
            (directory / f"{database}.db{suffix}").unlink(missing_ok=True)
        (directory / f"{database}.db").touch()
    with connect(build_url(directory, "pos"), "pos", writable=True) as pos:
        pos.execute(_TRANSACTIONS)
        sales = _prepend_rows(_TUTORIAL_SALES, data.generate_sales(0, _SALE_COUNT, _MEMBER_COUNT))
        pos.insert("transactions", sales.to_batches())
    members = _prepend_rows(_TUTORIAL_MEMBERS, data.generate_members(0, _MEMBER_COUNT))
    for name, rows in (("members.csv", members), ("members_cut_short.csv", members[: _MEMBER_COUNT // 2])):
        write(directory / name, rows)
        os.utime(directory / name, (time.time() - 60,) * 2)  # or the flow would wait for it to be complete


def simulate_day(directory: Path) -> None:
    """Add sales and void a few earlier ones, so that some customers move up and some down."""
    sales = data.generate_sales(_SALE_COUNT, _SALE_COUNT // 30, _MEMBER_COUNT)
    with connect(build_url(directory, "pos"), "pos", writable=True) as pos:
        pos.insert("transactions", sales.to_batches())
        pos.execute("DELETE FROM transactions WHERE rowid % 400 = 0 AND CAST(amount AS REAL) > 1e6")


def _prepend_rows(rows: Sequence[tuple[object, ...]], table: pa.Table) -> pa.Table:
    return pa.concat_tables([pa.table(list(zip(*rows, strict=True)), schema=table.schema), table])
