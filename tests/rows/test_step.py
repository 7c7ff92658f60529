"""Rows inside a step: outputs, rejects, counts, checks and dimensions."""

from contextlib import suppress
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import openpyxl
import pytest

from subjob import abort, checks, job, return_code, rows, step
from subjob.rows.readers import database as queries
from tests.support.errors import assert_error

ORDERS = "id,product_id,quantity\n1,10,2\n2,99,1\n3,10,many\n4,11,3\n"
ORDER = "id integer, product_id integer, quantity integer"


@pytest.fixture
def sqlite(new_database):
    return new_database("sqlite")


def test_a_lookup_rejects_and_an_upsert(run, database):
    database.run_sql("CREATE TABLE products (id INT PRIMARY KEY, price DECIMAL(6,2))")
    database.run_sql("INSERT INTO products VALUES (10, 1.25), (11, 0.10)")
    Path("orders.csv").write_text(ORDERS)

    def price():
        products = rows.from_table("shop", "products").lookup("id")
        with rows.to_table("shop", "priced", if_exists="upsert", key="id") as priced:
            for order in rows.from_file("orders.csv", ORDER):
                if product := products.get(order.product_id):
                    priced.write(id=order.id, total=product.price * order.quantity)
                else:
                    rows.reject(order, "unknown product", "product_id")

    result = run(price, shop=database)
    assert (result.code, result.counts) == (1, {"input": 4, "lookup": 2, "output": 2, "rejected": 2})
    assert sorted((row["source_row"], row["error_value"]) for row in result.rejects) == [
        ("3", "99"),
        ("4", "many"),
    ]
    assert [str(total) for _, total in database.run_sql("SELECT * FROM priced ORDER BY id")] == [
        "2.50",
        "0.30",
    ]
    database.run_sql("DELETE FROM priced")
    result = run(price, max_rejects=1, shop=database)
    assert (result.code, len(result.rejects), database.run_sql("SELECT * FROM priced")) == (12, 2, [])


@pytest.mark.parametrize("failure", ["step", "table", "other database", "file"])
def test_nothing_is_written_if_any_part_fails(run, new_database, sqlite, failure):
    other = new_database("postgresql")
    for database in (sqlite, other):
        database.run_sql("CREATE TABLE a (id INT PRIMARY KEY)", "CREATE TABLE b (id INT PRIMARY KEY)")
    Path("old.csv").write_text("old")
    good, bad = rows.from_values([{"id": 1}]), rows.from_values([{"id": 1}, {"id": 1}])

    def write():
        good.to_file("old.csv")
        good.to_table("one", "a", if_exists="append")
        good.to_table("one", "new")
        (bad if failure == "table" else good).to_table("one", "b", if_exists="append")
        (bad if failure == "other database" else good).to_table("two", "a", if_exists="append")
        good.to_file("old.csv/below_a_file.csv" if failure == "file" else "new.json")
        if failure == "step":
            abort("No.")

    assert run(write, one=sqlite, two=other).code > 10
    assert (sqlite.list_tables(), sqlite.run_sql("SELECT * FROM a"), other.run_sql("SELECT * FROM a")) == (
        ["a", "b"],
        [],
        [],
    )
    assert [path.name for path in Path().iterdir() if path.suffix in (".json", ".partial")] == []
    assert Path("old.csv").read_text() == "old"


@pytest.mark.parametrize("schema", [None, "id integer, total decimal(6,2)"])
def test_a_value_that_does_not_fit_names_its_source_row(run, new_database, schema):
    shop = new_database("postgresql")
    shop.run_sql("CREATE TABLE t (id INT, total DECIMAL(6,2))")
    Path("in.csv").write_text("id,price\n1,1.00\n2,1.25\n3,2.00\n")

    def write():
        with rows.to_table("shop", "t", schema, if_exists="append") as output:
            for row in rows.from_file("in.csv"):
                output.write(id=row.id, total=row.price * Decimal("1.1"))

    result = run(write, shop=shop)
    assert_error(result.error, "row.unfit_value" if schema else "rejects.count_exceeded")
    assert "in.csv, row 3" in result.message and shop.run_sql("SELECT * FROM t") == []
    result = run(write, max_rejects=1, shop=shop)
    assert (result.code, [row["error_value"] for row in result.rejects]) == (1, ["1.375"])
    assert shop.run_sql("SELECT total FROM t ORDER BY id") == [(Decimal("1.10"),), (Decimal("2.20"),)]


@pytest.mark.parametrize(
    ("process_row", "error_id", "detail"),
    [
        (lambda row, output: row.quantty, "column.not_found", "quantity?"),
        (lambda row, output: row.id / (row.id - 2), None, "orders.csv, row 3"),
        (lambda row, output: output.write(row, idd=1), "column.not_found", " id?"),
        (lambda row, output: output.write(), "row.value_missing", "column id"),
    ],
)
def test_a_mistake_in_the_step_is_explained(run, process_row, error_id, detail):
    Path("orders.csv").write_text(ORDERS)

    def write():
        with rows.to_file("out.csv", "id integer") as output:
            for row in rows.from_file("orders.csv", ORDER):
                process_row(row, output)

    result = run(write)
    assert (result.code, getattr(result.error, "id", None)) == (11 if error_id else 10, error_id)
    assert detail in result.message and not Path("out.csv").exists()


@pytest.mark.parametrize(
    "read",
    [
        lambda: rows.from_file("*.csv"),
        lambda: rows.from_table("shop", "T"),
        lambda: rows.from_query("shop", "SELECT id FROM t"),
    ],
)
def test_a_read_of_a_closed_output_commits_it_first(run, sqlite, read):
    ids = []

    def write_and_read():
        rows.from_values([{"id": 1}]).to_file("out.csv")
        rows.from_values([{"id": 1}]).to_table("shop", "t", if_exists="append")
        ids.extend(row.id for row in read())

    assert (run(write_and_read, shop=sqlite).code, ids, sqlite.run_sql("SELECT * FROM t")) == (0, [1], [(1,)])


def test_an_output_whose_block_failed_is_left_out(run):
    def write():
        with suppress(ZeroDivisionError), rows.to_file("half.csv") as output:
            output.write(v=1)
            output.write(v=1 / 0)

    assert run(write).code == 0 and not Path("half.csv").exists()


def test_no_rows_and_no_schema(run, sqlite):
    sqlite.run_sql("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1)")
    nothing = rows.from_values([])
    Path("out.csv").write_text("v\nold\n")

    def write():
        nothing.to_table("shop", "t", if_exists="upsert")
        nothing.to_table("shop", "missing")
        for name in ("out.csv", "out.json", "out.xlsx", "out.parquet"):
            nothing.to_file(name)

    assert (run(write, shop=sqlite).code, sqlite.list_tables()) == (0, ["t"])
    assert (Path("out.csv").read_text().strip(), Path("out.json").read_text().replace("\n", "")) == ("", "[]")
    assert run(lambda: nothing.to_table("shop", "t", if_exists="replace"), shop=sqlite).code == 14


def test_a_dry_run_writes_nothing(run, sqlite):
    def write():
        rows.from_values([{"id": 1}]).to_table("shop", "t")
        rows.from_values([{"id": 1}]).to_file("out.csv")

    assert (run(write, dry_run=True, shop=sqlite).code, sqlite.list_tables(), Path("out.csv").exists()) == (
        0,
        [],
        False,
    )


def test_outputs_to_one_workbook_are_its_sheets(run):
    def write():
        rows.from_values([{"note": "=A1"}]).to_file("out.xlsx", sheet="Notes")
        rows.from_values([{"total": Decimal("1.5")}]).to_file("out.xlsx", sheet="Totals")

    assert run(write).code == 0
    sheets = {sheet.title: list(sheet.values) for sheet in openpyxl.load_workbook("out.xlsx")}
    assert sheets == {"Notes": [("note",), ("=A1",)], "Totals": [("total",), (1.5,)]}


def test_a_lookup_in_the_database_matches_like_one_in_memory(run, database, monkeypatch):
    monkeypatch.setattr(queries, "LOOKUP_BATCH_ROWS", 2)
    database.run_sql("CREATE TABLE p (code VARCHAR(9), size INT, name VARCHAR(9))")
    database.run_sql("INSERT INTO p VALUES ('a', 1, 'a1'), ('a', 2, 'a2'), ('b', 2, 'b2'), ('o''k', 1, 'ok')")
    keys = [("a", 1), ("b", 2), ("A", 1), (None, 1), ("o'k", 1), ("b", 1), ("a", 1)]
    lines, matches = rows.from_values([{"c": code, "s": size} for code, size in keys]), []

    def look_up():
        pairs = lines.lookup_in_table("shop", "p", {"c": "code", "s": "size"}, columns=["name"])
        matches.extend(match and match.name for _, match in pairs)
        matches.extend(
            row.name for row in rows.from_query("shop", "SELECT name FROM p WHERE code = :c", {"c": "o'k"})
        )

    assert run(look_up, shop=database).code == 0
    assert matches == ["a1", "b2", None, None, "ok", None, "a1", "ok"]


def test_checks_report_every_failure_and_list_the_rows(run):
    today = date.today()
    values = [
        (1, "a", 5, today),
        (1, "z", -1, None),
        (None, None, None, today - timedelta(9)),
        (3, "a", 0, None),
    ]
    orders = rows.from_values(
        [dict(zip(["id", "kind", "amount", "day"], order, strict=True)) for order in values]
    )

    def check_and_write(warn):
        orders.check(
            checks.not_null("id", warn=warn),
            checks.unique("id", warn=warn),
            checks.accepted_values("kind", ["a"], warn=warn),
            checks.in_range("amount", 0, 5, warn=warn),
            checks.parent_exists("id", rows.from_values([{"key": 1}]), "key", warn=warn),
            checks.row_count(1, 4),
            checks.fresh("day", timedelta(days=2)),
        ).to_file("out.csv")

    result = run(lambda: check_and_write(False))
    assert (result.code, Path("out.csv").exists()) == (14, False)
    assert [(row["error_msg"], row["source_row"]) for row in result.failed_checks] == [
        ("id: not null", "3"),
        ("id: unique", "1"),
        ("id: unique", "2"),
        ("kind: accepted values", "2"),
        ("amount: from 0 up to 5", "2"),
        ("id: parent exists", "4"),
    ]
    assert (run(lambda: check_and_write(True)).code, Path("out.csv").exists()) == (2, True)
    stale = rows.from_values([{"day": datetime(2020, 1, 1)}])
    result = run(lambda: stale.check(checks.fresh("day", timedelta(1)), checks.row_count(2)))
    assert "2020-01-01" in result.message and "1 row(s)" in result.message


def test_surrogate_keys_as_of_a_date(run, database):
    def load(day, city):
        customers = rows.from_values([{"id": 7, "city": city}])
        options = {"if_exists": "history", "key": "id", "history": rows.History(effective=day)}
        assert run(lambda: customers.to_table("dwh", "dim", **options), dwh=database).code == 0

    def find():
        keys = rows.SurrogateKeys("dwh", "dim", "id", unknown=-1)
        rows.SurrogateKeys("dwh", "dim", "id", unknown=-1)  # in a second role
        rows.from_query("dwh", "SELECT id FROM dim")
        days = [date(2020, 1, 1), date(2026, 1, 31), datetime(2026, 2, 1), date(2026, 2, 1), None]
        matches[:] = [*(keys.as_of(7, day) for day in days), keys.current(7), keys.current(8)]

    load(date(2026, 1, 1), "Hue")
    load(date(2026, 2, 1), "Vinh")
    matches = []
    for _ in range(2):
        assert run(find, dwh=database).counts["unknown_members"] == 2
    cities = dict(database.run_sql("SELECT surrogate_key, city FROM dim"))
    assert len(cities) == 3
    assert [cities[key] for key in matches] == ["Hue", "Hue", "Vinh", "Vinh", None, "Vinh", None]


def test_parallel_steps_append_once_even_if_the_job_is_retried(set_keys, new_database):
    shop, attempts = new_database("postgresql"), []
    set_keys({"connection.shop": shop.url})

    @step
    def append(part):
        rows.from_values({"part": part, "n": n} for n in range(500)).to_table("shop", "t", if_exists="append")

    @job(retries=1)
    def parts():
        append.map([1, 2, 3, 3]).result()
        attempts.append(1)
        if len(attempts) == 1:
            abort("Not yet.")

    assert return_code(parts(return_state=True)) == 0
    assert shop.run_sql("SELECT part, count(*) FROM t GROUP BY 1 ORDER BY 1") == [
        (1, 500),
        (2, 500),
        (3, 1000),
    ]


@pytest.mark.parametrize("modes", [("delete", "append"), ("append", "delete")])
def test_a_delete_spares_the_rows_of_an_output_that_is_open_with_it(run, sqlite, modes):
    sqlite.run_sql("CREATE TABLE t (day INT, n INT)", "INSERT INTO t VALUES (1, 1), (2, 1)")

    def load_a_day_again():
        outputs = {mode: rows.to_table("shop", "t", if_exists=mode, key="day") for mode in modes}
        with outputs[modes[0]], outputs[modes[1]]:
            outputs["delete"].write(day=2)
            outputs["append"].write(day=2, n=2)

    assert run(load_a_day_again, shop=sqlite).code == 0
    assert sqlite.run_sql("SELECT * FROM t ORDER BY day") == [(1, 1), (2, 2)]


def test_sheets_are_in_the_order_in_which_they_were_opened(run):
    def write():
        with rows.to_file("a.xlsx", sheet="one") as one, rows.to_file("a.xlsx", sheet="two") as two:
            one.write(n=1)
            two.write(n=2)

    assert run(write).code == 0
    assert openpyxl.load_workbook("a.xlsx").sheetnames == ["one", "two"]
