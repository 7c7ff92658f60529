"""One list of tables for copy, dump, verify and change data capture."""

import random
from dataclasses import replace

import pytest

from subjob.cdc.sync import preview_sync
from subjob.databases import connect
from subjob.databases.engines.mysql import session_settings
from subjob.errors import InputError, UsageError
from subjob.tables.dump import create_dump
from subjob.tables.tables_file import read_tables_file
from tests.support.cdc import Mirror, execute_with_foreign_keys, get_change_counts, prepare_source
from tests.support.errors import assert_error, raises_error
from tests.support.tables import copy, find_differences, load, open_source_snapshot, read_structure

SHOP = (
    "CREATE TABLE staff (id int PRIMARY KEY, name varchar(9), password varchar(9) NOT NULL)",
    "CREATE TABLE payment (id int PRIMARY KEY, staff int, amount int, "
    "FOREIGN KEY (staff) REFERENCES staff (id) ON DELETE CASCADE)",
    "CREATE TABLE orders (id int PRIMARY KEY, total int, note varchar(9))",
    "CREATE TABLE film (id int PRIMARY KEY)",
    "CREATE TABLE film_text (words varchar(9))",
    "INSERT INTO staff VALUES (1, 'a', 's3cret'), (2, 'b', 's3cret')",
    "INSERT INTO payment VALUES (1, 1, 5), (2, 1, 0), (3, 2, 7)",
    "INSERT INTO orders VALUES (1, 10, 'x')",
)
FILE = """
tables:
  "*": {}
  film_text: {skip: true}
  staff: {exclude: [password], name: people}
  payment: {where: "payment.amount > 0 -- paid", name: payments}
  orders: {columns: [ID, total]}
"""
PAIRS = [("mysql", "postgresql"), ("postgresql", "sqlite"), ("sqlite", "mysql")]


@pytest.fixture
def tables_file(tmp_path):
    def read(text=FILE):
        (tmp_path / "tables.yaml").write_text(text)
        return read_tables_file(tmp_path / "tables.yaml")

    return read


@pytest.fixture
def new_shop(new_database, tables_file):
    def make(source="sqlite", target="sqlite"):
        shop = Mirror(prepare_source(new_database(source)), new_database(target), tables_file=tables_file())
        execute_with_foreign_keys(shop.source, *SHOP)
        return shop

    return make


def assert_as_listed(target):
    assert [name for name in target.list_tables() if "etl_" not in name] == [
        "film",
        "orders",
        "payments",
        "people",
    ]
    assert target.run_sql("SELECT * FROM people ORDER BY id") == [(1, "a"), (2, "b")]
    assert target.run_sql("SELECT * FROM payments ORDER BY id") == [(1, 1, 5), (3, 2, 7)]
    assert target.run_sql("SELECT * FROM orders") == [(1, 10)]
    assert [key.parent for key in read_structure(target, "payments").foreign_keys] == ["people"]


def test_copy_and_verify(new_shop):
    shop = new_shop("mysql", "postgresql")
    assert copy(shop.source, shop.target, tables_file=shop.tables_file) == []
    assert_as_listed(shop.target)
    shop.target.run_sql("DELETE FROM payments WHERE id = 3")
    findings = find_differences(shop.source, shop.target, tables_file=shop.tables_file)
    assert findings == ["payment: key id=3 is only in the source"]
    assert find_differences(shop.source, shop.target, tables_file=shop.tables_file, patterns=["s*"]) == []


def test_a_dump_holds_what_a_copy_would_write(new_shop, tmp_path):
    shop, directory = new_shop(), tmp_path / "dump"
    with (
        open_source_snapshot(shop.source, tables_file=shop.tables_file) as tables,
        create_dump(tables, directory, "csv") as dump,
    ):
        for table in tables.sources:
            dump.write(table, lambda rows: None)
    assert not any("s3cret" in path.read_text() for path in directory.iterdir())
    load(directory, shop.target)
    assert_as_listed(shop.target)
    with connect(shop.target.url, "target") as db:
        assert db.alter_operations.read_omissions("payments") == {"rows"}


@pytest.mark.parametrize(
    ("entries", "expected_tables"),
    [
        ('{"*": {skip: true}, "film*": {}, "film_*": {skip: true}, Orders: }', ["film", "orders"]),
        ("{staff: {}}", ["staff"]),
    ],
)
def test_the_most_specific_entry_applies(new_shop, tables_file, entries, expected_tables):
    with open_source_snapshot(new_shop().source, tables_file=tables_file(f"tables: {entries}")) as tables:
        assert list(tables.sources) == expected_tables


@pytest.mark.parametrize(
    ("text", "error_id", "detail"),
    [
        ("", "tables_file.no_tables", "tables:"),
        ("tables: [staff]", "tables_file.no_tables", "tables:"),
        ("tables:\n  *: {}", "yaml.invalid", "line 2"),
        ("table: {staff: {}}", "tables_file.unknown_key", "mean tables"),
        ("tables: {staff: {exlude: [password]}}", "tables_file.unknown_key", "mean exclude"),
        ("tables: {staff: {exclude: [pasword]}}", "column.not_found", "mean password"),
        ('tables: {"*": {exclude: [pasword]}}', "column.not_found", "mean password"),
        ("tables: {staff: {exclude: password}, staff: {}}", "yaml.duplicate_key", "staff twice"),
        ('tables: {"*": {}, staf: {exclude: password}}', "table.no_match", "mean staff"),
        ('tables: {"*": {exclude: password}, staff: {}}', "tables_file.exclusion_overridden", "password"),
        ("tables: {staff: {columns: []}}", "tables_file.invalid_value", "columns of staff"),
        ("tables: {staff: {skip: maybe}}", "tables_file.invalid_value", "true or false"),
        ("tables: {staff: {skip: true}}", "tables_file.all_skipped", '"*": {}'),
        ("tables: {film: {exclude: [id]}}", "tables_file.all_columns_excluded", "film"),
        ("tables: {staff: {where: nme = 1}}", "database.invalid_statement", "staff"),
        ("tables: {staff: {name: film}, film: {}}", "table.duplicate_name", "film"),
        ('tables: {"film*": {name: films}}', "tables_file.invalid_value", "film*"),
        ('tables: {"f*": {}, "*m": {skip: true}}', "tables_file.ambiguous_entries", "film"),
    ],
)
def test_an_invalid_file_is_refused_before_any_write(new_shop, tables_file, text, error_id, detail):
    shop = new_shop()
    with raises_error(UsageError, error_id) as raised:
        copy(shop.source, shop.target, tables_file=tables_file(text))
    assert detail in str(raised.value)
    assert shop.target.list_tables() == []


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_a_subscription_remembers_the_file(new_shop, source, target):
    shop = new_shop(source, target).start()
    assert_as_listed(shop.target)
    replace(shop, tables_file=None).set_up()
    assert get_change_counts(
        shop.sync_and_verify("UPDATE payment SET amount = 5 - amount WHERE id < 3")["payment"]
    ) == (1, 0, 1)
    assert get_change_counts(
        shop.sync_and_verify("INSERT INTO payment VALUES (4, 1, 0), (5, 1, 1)")["payment"]
    ) == (1, 0, 0)
    assert shop.sync_and_verify("DELETE FROM staff WHERE id = 2")["payment"].deleted == 1
    shop.sync_and_verify("ALTER TABLE staff ADD COLUMN age int", "ALTER TABLE orders ADD COLUMN extra int")
    assert read_structure(shop.target, "people").names == ["id", "name", "age"]
    assert read_structure(shop.target, "orders").names == ["id", "total"]


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_random_changes_move_rows_in_and_out_of_a_filter(new_shop, source, target):
    shop, rng = new_shop(source, target).start(), random.Random(14)
    statements = [
        "DELETE FROM payment WHERE id = {a}; INSERT INTO payment VALUES ({a}, 1, {n})",
        "UPDATE payment SET amount = {n} WHERE id <= {a}",
        "DELETE FROM payment WHERE id = {b}; UPDATE payment SET id = {b}, amount = {n} WHERE id = {a}",
    ]
    for _ in range(4):
        script = (
            rng.choice(statements).format(a=rng.randrange(9), b=rng.randrange(9), n=rng.randrange(2))
            for _ in range(8)
        )
        assert shop.sync_and_verify(*"; ".join(script).split("; "))["payment"].changes


def test_an_excluded_column_reaches_neither_a_job_nor_a_target_under_a_new_name(new_shop):
    shop = new_shop().start()
    job = replace(shop, subscriber="job").start_job()
    shop.source.run_sql("UPDATE staff SET password = 'new' WHERE id = 1")
    assert [changes.rows.to_pylist() for changes in job.take()] == [[{"id": 1, "name": "a"}]]
    shop.source.run_sql("ALTER TABLE staff RENAME COLUMN password TO secret")
    assert_error(shop.sync().errors["staff"], "column.not_found", column="password")
    with raises_error(InputError, "column.not_found", column="password"):
        job.take()


def test_a_glob_excludes_a_column_that_a_table_gets_later(new_shop, tables_file):
    shop = replace(
        new_shop(), tables_file=tables_file('tables: {"*": {exclude: password}, film_text: {skip: true}}')
    )
    shop.start().sync_and_verify("ALTER TABLE orders ADD COLUMN password text")
    assert read_structure(shop.target, "orders").names == ["id", "total", "note"]


def test_a_new_file_changes_the_subscription(new_shop, tables_file):
    shop = new_shop().start()
    shop.tables_file = tables_file("tables: {payment: {name: payments}, orders: {columns: [id]}}")
    assert [subscription.table for subscription in shop.set_up().removed] == ["film", "staff"]
    assert_error(shop.sync().errors["orders"], "cdc.column_removed", column="total")
    shop.target.run_sql("ALTER TABLE orders DROP COLUMN total")
    shop.sync_and_verify()
    assert len(shop.target.run_sql("SELECT * FROM payments")) == 3
    assert shop.remove() == ["orders", "payment"]


def test_a_filter_on_a_mysql_timestamp_has_one_time_zone(new_shop, tables_file, monkeypatch):
    monkeypatch.setitem(
        session_settings._EXACT_SETTINGS, "time_zone", "'+07:00'"
    )  # as if it were the server's
    shop = new_shop("mysql")
    shop.tables_file = tables_file("tables: {t: {where: seen < '2027-01-01 12:00'}}")
    utc = "SET time_zone = '+00:00'"
    shop.start(
        utc,
        "CREATE TABLE t (id int PRIMARY KEY, seen timestamp)",
        "INSERT INTO t VALUES (1, '2027-01-01 10:00')",
    )
    assert shop.sync_and_verify() == {}
    assert get_change_counts(shop.sync_and_verify(utc, "UPDATE t SET seen = '2027-01-01 11:00'")["t"]) == (
        0,
        1,
        0,
    )


def test_a_subscription_needs_the_primary_key(new_shop, tables_file):
    with raises_error(UsageError, "cdc.key_column_excluded", table="staff"):
        replace(new_shop(), tables_file=tables_file("tables: {staff: {columns: [name]}}")).set_up()


def test_a_filtered_parent_has_no_foreign_key(new_shop, tables_file):
    shop = replace(
        new_shop(target="postgresql"),
        tables_file=tables_file("tables: {staff: {where: name < 'c'}, payment: }"),
    )
    shop.set_up()
    assert "its parent staff is filtered" in " ".join(shop.sync().unsupported)
    assert get_change_counts(shop.sync_and_verify("UPDATE staff SET name = 'z' WHERE id = 1")["staff"]) == (
        0,
        0,
        1,
    )


@pytest.mark.parametrize(
    ("selection", "entry"),
    [({"columns": ["id", "name"]}, "{exclude: password}"), ({"where": "id = 1"}, "{where: id = 1}")],
    ids=["columns", "where"],
)
def test_a_sync_adds_nothing_to_a_partial_copy(new_shop, tables_file, database, selection, entry):
    shop = replace(new_shop(), target=database, tables_file=None)
    copy(shop.source, shop.target, patterns=["staff"], **selection)
    copied = shop.target.run_sql("SELECT * FROM staff")
    shop.set_up(["staff"])
    for if_exists in ("fail", "replace"):
        with raises_error(UsageError, "cdc.partial_copy") as raised:
            shop.sync(if_exists)
        assert "tables_file" in str(raised.value)
    replace(shop, tables_file=tables_file(f"tables: {{staff: {entry}}}")).set_up()
    assert shop.sync("replace").errors == {}
    assert shop.target.run_sql("SELECT * FROM staff") == copied


def test_a_complete_copy_clears_the_omissions_and_missing_columns_count_as_partial(new_shop, database):
    shop = replace(new_shop(), target=database, tables_file=None)
    copy(shop.source, shop.target, patterns=["staff"], where="id = 1")
    copy(shop.source, shop.target, "upsert", patterns=["staff"])
    shop.set_up(["staff"])
    with connect(shop.source.url, "source") as source, connect(shop.target.url, "target") as target:
        assert preview_sync(source, target, shop.subscriber, "replace").errors == {}
    shop.target.run_sql("ALTER TABLE staff DROP COLUMN password")
    with raises_error(UsageError, "cdc.partial_copy") as raised:
        shop.sync("replace")
    assert "password" in str(raised.value)


def test_a_filtered_copy_that_has_no_record_gains_rows_only_if_forced(new_shop):
    shop = replace(new_shop(), tables_file=None)
    shop.target.run_sql(SHOP[0], "INSERT INTO staff VALUES (1, 'a', 's3cret')")
    shop.set_up(["staff"])
    for if_exists in ("replace", "fail"):
        assert_error(shop.sync(if_exists).errors["staff"], "cdc.partial_copy", table="staff", count=1)
    assert shop.target.run_sql("SELECT id FROM staff") == [(1,)]
    assert [result.inserted for result in shop.sync(force=True).table_results] == [1]


def test_what_a_subscriber_left_out_does_not_come_back_without_its_file(new_shop, tables_file, database):
    shop = replace(new_shop(), target=database, tables_file=tables_file("tables: {staff: {where: id = 1}}"))
    plain = replace(shop.start(), tables_file=None)
    with raises_error(UsageError, "subscriber.needs_tables_file"):
        plain.set_up(["*"])
    shop.remove()
    plain.set_up(["staff"])
    with raises_error(UsageError, "cdc.partial_copy"):
        plain.sync("replace")
