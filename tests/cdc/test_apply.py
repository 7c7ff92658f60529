"""A sync follows the Writer's rules."""

from datetime import date
from decimal import Decimal

import pytest

from subjob.errors import UsageError
from tests.support.cdc import ITEMS, THREE_ITEMS, get_change_counts
from tests.support.errors import assert_error, raises_error
from tests.support.tables import copy

UPPER_CASE = "CREATE TRIGGER upper AFTER INSERT ON items BEGIN UPDATE items SET name = upper(name); END"


@pytest.mark.parametrize("target", ["postgresql", "mysql", "sqlite"])
def test_columns_follow_the_source_when_they_get_wider(new_mirror, target):
    mirror = new_mirror("mysql", target).start(
        "CREATE TABLE t (id int PRIMARY KEY, name varchar(2), n int NOT NULL, "
        "mood enum('sad'), day date NOT NULL)",
        "INSERT INTO t VALUES (1, 'a', 1, 'sad', '2027-01-01')",
    )
    mirror.sync_and_verify(
        "ALTER TABLE t MODIFY name varchar(9), MODIFY n decimal(12, 2), MODIFY mood enum('sad', 'glad')",
        "INSERT INTO t VALUES (2, 'longer', 1.25, 'glad', '2027-01-02'), (3, 'c', NULL, 'sad', '2027-01-03')",
    )
    outcome = mirror.sync_and_verify("UPDATE t SET day = '0000-00-00' WHERE id = 1")["t"]
    assert (get_change_counts(outcome), outcome.widened, outcome.zero_dates) == (
        (0, 1, 0),
        ["day"],
        {"day": 1},
    )


def test_a_column_follows_a_longer_value_from_sqlite(new_mirror):
    mirror = new_mirror("sqlite", "postgresql").start(ITEMS, THREE_ITEMS)
    assert mirror.sync_and_verify("UPDATE items SET name = hex(zeroblob(30)) WHERE id = 1")[
        "items"
    ].widened == ["name"]


def test_a_table_that_subjob_did_not_create_gets_the_alter_as_a_remedy(new_mirror):
    mirror = new_mirror("sqlite", "postgresql")
    mirror.target.run_sql(ITEMS)
    mirror.start(ITEMS, THREE_ITEMS).source.run_sql("UPDATE items SET name = hex(zeroblob(30)) WHERE id = 1")
    mirror.target.run_sql(mirror.sync().errors["items"].remedy.splitlines()[-1])
    assert get_change_counts(mirror.sync_and_verify()["items"]) == (0, 1, 0)


def test_names_match_in_another_case(new_mirror):
    mirror = new_mirror("mysql", "postgresql")
    mirror.target.run_sql(
        "CREATE TABLE people (id int PRIMARY KEY)",
        "CREATE TABLE orders (id int PRIMARY KEY, person int REFERENCES people)",
    )
    mirror.start(
        "CREATE TABLE PEOPLE (ID int PRIMARY KEY)",
        "CREATE TABLE Orders (ID int PRIMARY KEY, Person int, "
        "FOREIGN KEY (Person) REFERENCES PEOPLE (ID) ON DELETE CASCADE)",
        "INSERT INTO PEOPLE VALUES (1), (2)",
        "INSERT INTO Orders VALUES (1, 1), (2, 2)",
    )
    assert get_change_counts(mirror.sync_and_verify("DELETE FROM PEOPLE WHERE ID = 1")["Orders"]) == (0, 0, 1)
    assert mirror.target.list_tables() == ["etl_cdc_syncs", "orders", "people"]


def test_a_trigger_that_changes_a_value_stops_the_table_unless_forced(new_mirror):
    mirror = new_mirror("sqlite", "sqlite").start(ITEMS)
    mirror.target.run_sql(UPPER_CASE)
    mirror.source.run_sql(THREE_ITEMS)
    assert_error(mirror.sync().errors["items"], "value.changed_by_trigger", column="name")
    assert [get_change_counts(result) for result in mirror.sync(force=True).table_results] == [(3, 0, 0)]
    assert mirror.sync(force=True).table_results == []


def test_replace_does_not_empty_a_table_unless_forced(mirror):
    mirror.source.run_sql(ITEMS, THREE_ITEMS)
    copy(mirror.source, mirror.target)
    mirror.source.run_sql("DELETE FROM items")
    mirror.set_up()
    for if_exists in ("replace", "fail"):
        assert_error(mirror.sync(if_exists).errors["items"], "table.would_be_emptied", table="items")
    assert len(mirror.target.run_sql("SELECT * FROM items")) == 3
    assert [result.deleted for result in mirror.sync(force=True).table_results] == [3]


@pytest.mark.parametrize(("engine", "other"), [("mysql", "postgresql"), ("postgresql", "mysql")])
def test_tables_of_another_schema(new_mirror, engine, other):
    mirror = new_mirror(engine, other)
    schema = f"{mirror.source.url.rpartition('/')[2]}_{other}"
    for database in (mirror.source, mirror.target):
        database.run_sql(f"CREATE SCHEMA {schema}")
    table = f"{schema}.items"
    mirror.start(
        ITEMS, ITEMS.replace("items", table), THREE_ITEMS.replace("items", table), tables=["*", f"{schema}.*"]
    )
    outcomes = mirror.sync_and_verify(
        f"UPDATE {table} SET id = 9 WHERE id = 1", THREE_ITEMS, tables=["items", table]
    )
    assert {name: get_change_counts(result) for name, result in outcomes.items()} == {
        "items": (3, 0, 0),
        table: (1, 0, 1),
    }
    assert mirror.remove() == [table, "items"]
    mirror.source.run_sql(f"DELETE FROM {table}")
    for database in (mirror.source, mirror.target):
        database.run_sql(f"DROP SCHEMA {schema}" + " CASCADE" * (database.engine == "postgresql"))


def test_a_mysql_cascade_from_another_database_is_followed(new_mirror, new_database):
    other, mirror = new_database("mysql"), new_mirror("mysql", "sqlite")
    other.run_sql(ITEMS, THREE_ITEMS)
    parent = f"{other.url.rpartition('/')[2]}.items"
    mirror.start(
        f"CREATE TABLE parts (id int PRIMARY KEY, "
        f"FOREIGN KEY (id) REFERENCES {parent} (id) ON DELETE CASCADE)",
        "INSERT INTO parts VALUES (1), (2)",
    )
    assert mirror.sync_and_verify(f"DELETE FROM {parent} WHERE id = 1")["parts"].deleted == 1
    assert mirror.remove() == [parent, "parts"]
    mirror.source.run_sql("DROP TABLE parts")


def test_duckdb_as_a_target(new_mirror):
    mirror = new_mirror("postgresql", "duckdb").start(
        ITEMS.replace("(20)", "(20) UNIQUE"),
        THREE_ITEMS,
        "CREATE TABLE parts (id int PRIMARY KEY, item int REFERENCES items ON DELETE CASCADE)",
        "INSERT INTO parts VALUES (1, 1), (2, 2)",
    )
    outcomes = mirror.sync_and_verify("DELETE FROM items WHERE id = 1", "INSERT INTO items VALUES (4, 'a')")
    assert (get_change_counts(outcomes["items"]), get_change_counts(outcomes["parts"])) == (
        (1, 0, 1),
        (0, 0, 1),
    )
    swap = [f"UPDATE items SET name = '{name}' WHERE id = {key}" for name, key in ("x2", "b3", "c2")]
    assert get_change_counts(mirror.sync_and_verify(*swap)["items"]) == (0, 2, 0)
    assert mirror.sync_and_verify("ALTER TABLE parts ADD n int DEFAULT 7")["parts"].updated == 1
    mirror.target.run_sql("UPDATE parts SET n = 0", "INSERT INTO items VALUES (9, 'z')")
    assert [outcome.is_repair for outcome in mirror.repair().values()] == [True, True]
    assert mirror.sync_and_verify() == {}


def test_duckdb_is_refused_as_a_source(new_mirror):
    mirror = new_mirror("duckdb", "sqlite")
    mirror.source.run_sql(ITEMS)
    for attempt in (mirror.set_up, mirror.sync, mirror.take, mirror.read_backlogs, mirror.remove):
        with raises_error(UsageError, "cdc.unsupported_engine") as raised:
            attempt()
        assert "copy-tables" in str(raised.value)
    assert mirror.source.list_tables() == ["items"]


def test_a_job_gets_typed_values(mirror):
    mirror.start_job(
        "CREATE TABLE t (day date PRIMARY KEY, price decimal(5, 2))", "INSERT INTO t VALUES ('2027-01-01', 1)"
    )
    mirror.source.run_sql("UPDATE t SET day = '2027-01-02', price = 1.25")
    [changes] = mirror.take()
    assert changes.rows.to_pylist() == [{"day": date(2027, 1, 2), "price": Decimal("1.25")}]
    assert changes.deleted.to_pylist() == [{"day": date(2027, 1, 1)}]
