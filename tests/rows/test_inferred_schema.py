"""Every operation carries its schema, so an input with no rows gives the same columns and types."""

from datetime import date
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest

from subjob import rows
from subjob.errors import InputError, UsageError
from tests.support.errors import assert_error, raises_error

SALE = "shop integer key, day date, amount decimal(8,2) not null"
SALES = [{"shop": 1, "day": date(2026, 1, 31), "amount": Decimal("2.50")}]
SHOPS = [{"shop": 1, "city": "Hue"}, {"shop": 2, "city": "Vinh"}]


def aggregate_sales(sales):
    return sales.aggregate(
        "shop",
        total=rows.sum_of("amount"),
        mean=rows.average_of("amount", 3),
        last_day=rows.max_of("day"),
        sale_count=rows.count_of(),
    )


OPERATIONS = {
    "aggregate": aggregate_sales,
    "join": lambda sales: sales.join(sales, "shop", suffix="_right"),
    "concat": lambda sales: rows.concat(sales, rows.from_values([], "note, shop bigint")),
    "pivot": lambda sales: sales.pivot("shop", "day", "amount", names=[date(2026, 1, 31), date(2026, 2, 1)]),
    "unpivot": lambda sales: sales.unpivot(["amount"]),
    "chain": lambda sales: aggregate_sales(sales.unique()).sort("total").cache(),
}


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
def test_empty_input_gives_the_same_columns_and_types(operation):
    empty, full = (operation(rows.from_values(records, SALE)) for records in ([], SALES))
    assert empty.schema.names == list(next(iter(full)))
    assert pa.table(empty).schema == pa.table(full).schema


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
def test_a_left_join_to_an_empty_result_gives_nulls(operation):
    right = operation(rows.from_values([], SALE))
    joined = rows.from_values(SHOPS).join(right, "shop", how="left")
    assert [dict(row) for row in joined] == [dict.fromkeys(right.schema.names) | shop for shop in SHOPS]


def test_an_upsert_after_an_empty_aggregate_clears_the_old_values(run, database):
    def load(records):
        totals = rows.from_values(records, SALE).aggregate("shop", total=rows.sum_of("amount"))
        joined = rows.from_values(SHOPS).join(totals, "shop", how="left")
        joined.to_table("dwh", "totals", if_exists="upsert", key="shop")

    # The first load creates the table, so the type of `total` comes from the schema alone.
    for records, expected_total in [([], None), (SALES, 5), ([], None)]:
        assert run(lambda records=records: load(records), dwh=database).code == 0
        assert database.run_sql("SELECT total * 2 FROM totals ORDER BY shop") == [(expected_total,), (None,)]


def test_a_column_of_unknown_type_takes_the_type_of_its_first_values(run, new_database):
    warehouse = new_database("postgresql")

    def load(records):
        totals = rows.from_values(records, SALE).aggregate("shop", total=rows.sum_of(lambda row: row.amount))
        joined = rows.from_values(SHOPS).join(totals, "shop", how="left")
        joined.to_table("dwh", "totals", if_exists="upsert", key="shop")

    assert [run(lambda records=records: load(records), dwh=warehouse).code for records in ([], SALES)] == [
        0,
        0,
    ]
    assert warehouse.run_sql("SELECT total FROM totals ORDER BY shop") == [(Decimal("2.50"),), (None,)]


@pytest.mark.parametrize(("is_joined", "expected"), [(False, (2, 3)), (True, (0, None))])
def test_an_upsert_clears_or_reports_a_field_that_no_record_has(run, new_database, is_joined, expected):
    """A file by itself may be a partial update, so its old values stay, with a warning."""
    warehouse = new_database("postgresql")

    def load():
        contacts = rows.from_file("contacts.json")
        result = rows.from_values(SHOPS).join(contacts, "shop") if is_joined else contacts
        result.to_table("dwh", "contacts", if_exists="upsert", key="shop")

    for content, (code, expected_floor) in [
        ('[{"shop": 1, "floor": 3}]', (0, 3)),
        ('[{"shop": 1}]', expected),
    ]:
        Path("contacts.json").write_text(content)
        assert run(load, dwh=warehouse).code == code
        assert warehouse.run_sql("SELECT floor FROM contacts") == [(expected_floor,)]


def test_outputs_with_no_rows_have_the_columns(run, new_database):
    warehouse = new_database("postgresql")

    def write():
        totals = aggregate_sales(rows.from_values([], SALE))
        totals.to_file("totals.csv")
        totals.to_table("dwh", "totals")

    assert run(write, dwh=warehouse).code == 0
    assert Path("totals.csv").read_text() == "shop,total,mean,last_day,sale_count\n"
    assert warehouse.run_sql(
        "SELECT data_type, numeric_scale FROM information_schema.columns "
        "WHERE table_name = 'totals' ORDER BY ordinal_position"
    ) == [("bigint", 0), ("numeric", 2), ("numeric", 3), ("date", None), ("bigint", 0)]


def test_a_file_with_only_a_header_does_not_create_text_columns(run, new_database):
    warehouse = new_database("postgresql")

    def load():
        sales = rows.from_file("sales.csv")
        sales.to_table("dwh", "sales", if_exists="append")
        sales.to_file("copy.csv")

    for content in ("shop,amount\n", "shop,amount\n1,2.50\n", "shop,amount\n"):
        Path("sales.csv").write_text(content)
        assert (run(load, dwh=warehouse).code, Path("copy.csv").read_text()) == (0, content)
    assert warehouse.run_sql("SELECT * FROM sales") == [(1, Decimal("2.50"))]


def test_a_derived_schema_has_no_key_or_constraint(run, new_database):
    warehouse, sales = new_database("sqlite"), rows.from_values(SALES, SALE)
    joined = rows.from_values(SHOPS).join(rows.concat(sales, sales), "shop", how="left")
    assert run(lambda: joined.to_table("dwh", "sales"), dwh=warehouse).code == 0
    assert warehouse.run_sql("SELECT shop, amount IS NULL FROM sales") == [(1, 0), (1, 0), (2, 1)]


def test_a_join_has_the_columns_of_every_right_row():
    right = rows.from_values(iter([{"shop": 1}, {"shop": 2, "phone": "09"}]))
    assert [row.phone for row in rows.from_values(SHOPS).join(right, "shop")] == [None, "09"]


@pytest.mark.parametrize(
    "empty", [rows.from_values([]), rows.Buffer(), rows.from_values([], SALE).pivot("shop", "day", "amount")]
)
def test_an_outer_join_refuses_a_side_whose_columns_are_unknown(empty):
    shops = rows.from_values(SHOPS)
    assert list(shops.join(empty, "shop")) == []
    with raises_error(UsageError, "join.unknown_columns") as raised:
        list(shops.join(empty, "shop", how="left"))
    assert "right side" in raised.value.cause
    with raises_error(UsageError, "join.unknown_columns") as raised:
        list(empty.join(shops, "shop", how="full"))
    assert "left side" in raised.value.cause


def test_a_pivot_refuses_a_value_that_is_not_in_names():
    with raises_error(InputError, "pivot.unexpected_name", column="city", row=2):
        list(rows.from_values(SHOPS).pivot("shop", "city", rows.count_of(), names=["Hue"]))


def test_a_column_may_be_named_keys():
    [row] = rows.from_values(pa.table({"id": [1], "keys": [3]}))
    row.keys = row["keys"] + 1
    assert dict(row) == {**row} == {"id": 1, "keys": 4}
    with raises_error(UsageError, "column.hidden_by_method", column="keys"):
        bool(row.keys)


@pytest.mark.parametrize("form", ["direct", "loop", "join"])
def test_an_upsert_of_a_pivot_keeps_no_stale_column(run, sandbox, form):
    sandbox.add_connection("shop")

    def load(amounts, names=None):
        cells = rows.from_values([{"id": 1, "kind": kind, "amount": amounts[kind]} for kind in amounts])
        pivoted = cells.pivot("id", "kind", "amount", names=names)
        if form == "join":
            pivoted = rows.from_values([{"id": 1}]).join(pivoted, "id", how="left")
        if form == "loop":
            with rows.to_table("shop", "t", if_exists="upsert", key="id") as output:
                for row in pivoted:
                    output.write(row)
        else:
            pivoted.to_table("shop", "t", if_exists="upsert", key="id")

    assert run(lambda: load({"cash": 1, "card": 2})).code == 0
    assert run(lambda: load({"cash": 3, "card": 4})).code == 0
    result = run(lambda: load({"cash": 5}))
    assert (result.code, sandbox.table("shop", "t")) == (12, [{"id": 1, "cash": 3, "card": 4}])
    assert_error(result.error, "pivot.column_missing", table="t")
    assert "card" in result.error.cause
    assert run(lambda: load({"cash": 5}, ["cash", "card"])).code == 0
    assert sandbox.table("shop", "t") == [{"id": 1, "cash": 5, "card": None}]
