"""The POS's totals, on each engine."""

from decimal import Decimal

import pytest

from subjob.customer360.sales import totals
from subjob.databases import connect
from subjob.errors import InputError
from tests.support.customer_shop import create_transactions_table, insert_sales
from tests.support.errors import raises_error

ICU = "CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false)"


def read_totals(database, table="transactions", **columns):
    with connect(database.url, "pos") as db:
        return totals.read_sales(db, totals.resolve_sales_table(db, table, columns), lambda rows: None)


def index_totals(sales):
    return {row["customer_id"]: (row["ltv"], row["tx_count"]) for row in sales.buyers.to_pylist()}


def test_sums_are_exact_and_leave_out_refunds(database, monkeypatch):
    monkeypatch.setattr(totals, "_MIN_ROWS_TO_SUM", 2)
    create_transactions_table(database)
    insert_sales(database, *[("A", "100000.10")] * 99, ("A", "99990.10"), ("A", -5), ("B", 0), ("B", "NULL"))
    insert_sales(database, (None, 1), ("", 2), (" ", 3))
    assert index_totals(read_totals(database)) == {"A": (Decimal(10_000_000), 100), None: (6, 3)}


@pytest.mark.parametrize(
    ("engine", "setup", "id_type", "expected"),
    [
        ("mysql", None, "VARCHAR(10) COLLATE utf8mb4_unicode_ci", {"C001": 4, "HA01": 2}),
        ("mysql", None, "VARCHAR(10) CHARACTER SET latin1", {"C001": 4, "HA01": 2}),
        ("mysql", None, "VARCHAR(10) COLLATE utf8mb4_bin", {"C001": 3, "c001": 1, "HA01": 1, "HÀ01": 1}),
        ("postgresql", None, "CHAR(10)", {"C001": 3, "c001": 1, "HA01": 1, "HÀ01": 1}),
        ("postgresql", "CREATE EXTENSION citext", "citext", {"C001": 4, "HA01": 1, "HÀ01": 1}),
        ("postgresql", ICU, "VARCHAR(10) COLLATE loose", {"C001": 4, "HA01": 2}),
        ("sqlite", None, "TEXT", {"C001": 3, "c001": 1, "HA01": 1, "HÀ01": 1}),
        ("sqlite", None, "TEXT COLLATE NOCASE", {"C001": 4, "HA01": 1, "HÀ01": 1}),
    ],
)
def test_the_pos_decides_who_is_one_customer(new_database, engine, setup, id_type, expected):
    pos = new_database(engine)
    if setup:
        pos.run_sql(setup)
    create_transactions_table(pos, id_type)
    insert_sales(pos, ("c001", 1), ("C001", 1), ("C001 ", 1), (" C001", 1))
    assert index_totals(read_totals(pos))["C001"][1] == expected["C001"]
    insert_sales(pos, ("HÀ01", 1), ("HA01", 1))
    sales = read_totals(pos)
    assert index_totals(sales) == {id_: (count, count) for id_, count in expected.items()}
    assert sales.ignores_case == ("c001" not in expected)


def test_other_names_and_types(database):
    database.run_sql(
        "CREATE TABLE sales (Card INTEGER, total FLOAT8)", "INSERT INTO sales VALUES (7, 0.1), (7, 0.2)"
    )
    assert index_totals(read_totals(database, "sales", customer_id="CARD", amount="total")) == {
        "7": (Decimal("0.3"), 2)
    }
    with raises_error(InputError, "column.not_found", column="amount") as raised:
        read_totals(database, "sales", customer_id="card")
    assert "pos.column.amount" in raised.value.remedy
    with raises_error(InputError, "table.not_found", parameter="pos.table"):
        read_totals(database)
