"""Changes that fire no trigger, and changes of the schema."""

import pytest

from subjob.cdc import cascades
from subjob.databases.operations.triggers import UNRECORDED_ROWS
from tests.support.cdc import ITEMS, THREE_ITEMS, get_change_counts
from tests.support.errors import assert_error
from tests.support.servers import wait_until
from tests.support.tables import find_differences

OTHERS = ("CREATE TABLE others (id int PRIMARY KEY)", "INSERT INTO others VALUES (1)")
PARTS = (
    "CREATE TABLE parts (id int PRIMARY KEY, item int, "
    "FOREIGN KEY (item) REFERENCES items (id) ON DELETE {})",
    "INSERT INTO parts VALUES (1, 1), (2, 2)",
)


@pytest.fixture
def from_mysql(new_mirror):
    return new_mirror("mysql", "postgresql")


def with_parts(mirror, action="CASCADE", **options):
    return mirror.start(ITEMS, THREE_ITEMS, PARTS[0].format(action), PARTS[1], **options)


@pytest.mark.parametrize("refill", [[], ["INSERT INTO items VALUES (1, 'a'), (4, 'd'), (5, 'e'), (6, 'f')"]])
def test_truncate(mirror, refill):
    mirror.start(ITEMS, THREE_ITEMS)
    mirror.sync_and_verify(
        "DELETE FROM items" if mirror.source.engine == "sqlite" else "TRUNCATE items", *refill
    )
    assert mirror.sync_and_verify() == {}


def test_more_inserts_than_rows_are_not_detected_as_a_truncate(from_mysql):
    churn = ["INSERT INTO items VALUES (4, 'd'), (5, 'e')", "DELETE FROM items WHERE id > 3"] * 2
    assert get_change_counts(from_mysql.start(ITEMS, THREE_ITEMS).sync_and_verify(*churn)["items"]) == (
        0,
        0,
        0,
    )


@pytest.mark.parametrize("action", ["TRUNCATE", "DROP"])
def test_a_partition_of_mysql(from_mysql, action):
    ranges = (
        "PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (2), PARTITION high VALUES LESS THAN (9))"
    )
    from_mysql.start(f"{ITEMS} {ranges}", THREE_ITEMS)
    assert from_mysql.sync_and_verify(f"ALTER TABLE items {action} PARTITION low")["items"].deleted == 1


def test_a_partition_of_mysql_loaded_and_emptied_by_exchange(from_mysql):
    from_mysql.start(f"{ITEMS} PARTITION BY HASH (id) PARTITIONS 2", "INSERT INTO items VALUES (1, 'a')")
    from_mysql.source.run_sql(ITEMS.replace("items", "loaded"), "INSERT INTO loaded VALUES (2, 'b')")
    exchange = "ALTER TABLE items EXCHANGE PARTITION p0 WITH TABLE loaded"
    assert from_mysql.sync_and_verify(exchange, tables=["items"])["items"].inserted == 1
    assert from_mysql.sync_and_verify(exchange, tables=["items"])["items"].deleted == 1


def test_an_alter_that_rounds_values_is_noticed_however_soon_it_comes(from_mysql):
    from_mysql.start("CREATE TABLE t (id int PRIMARY KEY, n decimal(5, 2))", "INSERT INTO t VALUES (1, 1.26)")
    assert from_mysql.sync_and_verify("ALTER TABLE t MODIFY n decimal(5, 1)")["t"].updated == 1


@pytest.mark.parametrize(
    ("engine", "statement", "error_id"),
    [
        ("mysql", "ALTER TABLE items ENGINE=MyISAM", "table.not_transactional"),
        ("postgresql", "ALTER TABLE items SET UNLOGGED", "cdc.unlogged_table"),
        ("sqlite", "PRAGMA journal_mode = DELETE", "cdc.wal_mode_required"),
    ],
)
def test_what_set_up_would_refuse_stops_a_table_later_too(new_mirror, engine, statement, error_id):
    mirror = new_mirror(engine, "sqlite").start(ITEMS, THREE_ITEMS)
    mirror.source.run_sql(statement)
    assert_error(mirror.sync().errors["items"], error_id)


@pytest.mark.parametrize(
    "removal", ["TRUNCATE low", "DROP TABLE low", "ALTER TABLE items DETACH PARTITION low"]
)
def test_a_partition_of_postgresql(new_mirror, removal):
    mirror = new_mirror("postgresql", "sqlite").start(
        f"{ITEMS} PARTITION BY RANGE (id)",
        "CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (3)",
        "CREATE TABLE high PARTITION OF items DEFAULT",
        THREE_ITEMS,
    )
    assert get_change_counts(
        mirror.sync_and_verify("UPDATE items SET id = 9 WHERE id = 1", "DELETE FROM high WHERE id = 3")[
            "items"
        ]
    ) == (1, 0, 2)
    assert mirror.sync_and_verify(removal, tables=["items"])["items"].deleted == 1


def test_a_new_partition_of_postgresql_causes_a_full_read_only_if_it_came_with_rows(new_mirror):
    mirror = new_mirror("postgresql", "sqlite").start(
        f"{ITEMS} PARTITION BY RANGE (id)",
        "CREATE TABLE p0 PARTITION OF items FOR VALUES FROM (0) TO (10)",
        THREE_ITEMS,
    )
    assert mirror.sync_and_verify("CREATE TABLE p1 PARTITION OF items FOR VALUES FROM (10) TO (20)") == {}
    used_at_once = [
        "CREATE TABLE p2 PARTITION OF items DEFAULT",
        "INSERT INTO items VALUES (10, 'j'), (99, 'z')",
    ]
    assert get_change_counts(mirror.sync_and_verify(*used_at_once)["items"]) == (2, 0, 0)
    attached = mirror.sync_and_verify(
        ITEMS.replace("items", "p3"),
        "INSERT INTO p3 VALUES (30, 'x')",
        "ALTER TABLE items ATTACH PARTITION p3 FOR VALUES FROM (30) TO (40)",
    )
    assert (attached["items"].reload, attached["items"].inserted) == (UNRECORDED_ROWS, 1)


def test_a_new_partition_of_mysql_causes_no_full_read(from_mysql):
    from_mysql.start(f"{ITEMS} PARTITION BY RANGE (id) (PARTITION p0 VALUES LESS THAN (10))", THREE_ITEMS)
    [(second,)] = from_mysql.source.run_sql("SELECT NOW()")
    wait_until(
        lambda: from_mysql.source.run_sql("SELECT NOW()") != [(second,)]
    )  # so that the ALTER has a new time
    add = "ALTER TABLE items ADD PARTITION (PARTITION p{0} VALUES LESS THAN ({0}0))".format
    assert from_mysql.sync_and_verify(add(2)) == {}
    assert get_change_counts(
        from_mysql.sync_and_verify(add(3), "INSERT INTO items VALUES (25, 'y')")["items"]
    ) == (1, 0, 0)


@pytest.mark.parametrize(
    "statements",
    [
        [
            "ALTER TABLE t DISABLE TRIGGER ALL",
            "DELETE FROM t WHERE id = 1",
            "ALTER TABLE t ENABLE TRIGGER ALL",
        ],
        ["SET session_replication_role = replica", "DELETE FROM t WHERE id = 1"],
        ["ALTER TABLE t ALTER n TYPE int USING n + 1"],
        ["ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'"],
    ],
)
def test_postgresql_changes_that_bypass_a_trigger(new_mirror, statements):
    mirror = new_mirror("postgresql", "sqlite").start(
        "CREATE TYPE mood AS ENUM ('sad', 'glad')",
        "CREATE TABLE t (id int PRIMARY KEY, n int, m mood)",
        "INSERT INTO t VALUES (1, 1, 'sad'), (2, 2, 'glad')",
    )
    outcome = mirror.sync_and_verify(*statements)["t"]
    assert outcome.updated + outcome.deleted


@pytest.mark.parametrize(
    "statements",
    [
        ["REPLACE INTO t VALUES ('c', 1)"],
        ["UPDATE OR REPLACE t SET n = 1 WHERE k = 'b'"],
        ["REPLACE INTO t VALUES ('A', 7)"],
        ["REPLACE INTO t VALUES ('c', 1)", "DELETE FROM t WHERE k = 'c'"],
    ],
)
def test_sqlites_replace(new_mirror, statements):
    mirror = new_mirror("sqlite", "postgresql").start(
        "CREATE TABLE t (k text COLLATE NOCASE PRIMARY KEY, n int UNIQUE)",
        "INSERT INTO t VALUES ('a', 1), ('b', 2)",
    )
    assert mirror.sync_and_verify(*statements)["t"].deleted == 1
    assert get_change_counts(mirror.sync_and_verify("INSERT INTO t VALUES ('z', 26)")["t"]) == (1, 0, 0)


def test_a_null_key_in_sqlite_is_not_skipped(new_mirror):
    mirror = new_mirror("sqlite", "postgresql").start(ITEMS, THREE_ITEMS)
    mirror.source.run_sql("INSERT INTO items VALUES (NULL, 'lost')")
    assert_error(mirror.sync().errors["items"], "value.unfit", table="items", column="id")
    mirror.sync_and_verify("DELETE FROM items WHERE id IS NULL")


@pytest.mark.parametrize("removal", ["DROP TABLE items", "ALTER TABLE items RENAME TO old_items"])
def test_a_recreated_table_is_copied_and_captured_again(mirror, removal):
    mirror.start(ITEMS, THREE_ITEMS).source.run_sql(removal)
    assert_error(mirror.sync().errors["items"], "table.not_found", table="items")
    mirror.source.run_sql(ITEMS, "INSERT INTO items VALUES (8, 'h')")
    assert "triggers of items" in mirror.read_backlogs()["items"].error_text
    assert mirror.sync_and_verify(tables=["items"])["items"].deleted == 3
    assert get_change_counts(
        mirror.sync_and_verify("INSERT INTO items VALUES (9, 'i')", tables=["items"])["items"]
    ) == (1, 0, 0)


def test_a_table_restored_with_its_triggers(new_mirror):
    mirror = new_mirror("sqlite", "sqlite").start(ITEMS, THREE_ITEMS)
    triggers = [
        text for [text] in mirror.source.run_sql("SELECT sql FROM sqlite_master WHERE type = 'trigger'")
    ]
    assert mirror.sync_and_verify(
        "DROP TABLE items", ITEMS, "INSERT INTO items VALUES (1, 'old')", *triggers
    )["items"].reload


def test_set_null_is_followed_without_a_copy(from_mysql):
    assert get_change_counts(
        with_parts(from_mysql, "SET NULL").sync_and_verify("DELETE FROM items WHERE id = 1")["parts"]
    ) == (
        0,
        1,
        0,
    )


def test_children_that_outlive_their_parents_reload_stay(from_mysql):
    outcome = with_parts(from_mysql).sync_and_verify(
        "SET foreign_key_checks = 0", "REPLACE INTO items VALUES (1, 'z')"
    )
    assert get_change_counts(outcome["parts"]) == (0, 0, 0)


def test_a_tree_in_one_table(from_mysql):
    from_mysql.start(
        "CREATE TABLE t (id int PRIMARY KEY, up int, FOREIGN KEY (up) REFERENCES t (id) ON DELETE CASCADE)",
        "INSERT INTO t VALUES (1, NULL), (2, 1), (3, 2), (4, 3), (5, 1)",
    )
    assert get_change_counts(from_mysql.sync_and_verify("DELETE FROM t WHERE id = 2")["t"]) == (0, 0, 3)


def test_a_cascade_by_text_or_by_another_column_copies_the_child_again(new_mirror):
    mirror = new_mirror("mysql", "sqlite").start(
        "CREATE TABLE p (code varchar(5) PRIMARY KEY, n int UNIQUE)",
        "CREATE TABLE by_code (id int PRIMARY KEY, code varchar(5), "
        "FOREIGN KEY (code) REFERENCES p (code) ON DELETE CASCADE)",
        "CREATE TABLE by_n (id int PRIMARY KEY, n int, FOREIGN KEY (n) REFERENCES p (n) ON UPDATE CASCADE)",
        "INSERT INTO p VALUES ('a', 1), ('b', 2)",
        "INSERT INTO by_code VALUES (1, 'A')",
        "INSERT INTO by_n VALUES (1, 2)",
    )
    outcomes = mirror.sync_and_verify("DELETE FROM p WHERE n = 1", "UPDATE p SET n = 3")
    assert (outcomes["by_code"].deleted, outcomes["by_n"].updated) == (1, 1)


def test_a_cascade_too_large_to_list_copies_the_child_again(from_mysql, monkeypatch):
    monkeypatch.setattr(cascades, "MAX_KEYS", 1)
    assert with_parts(from_mysql).sync_and_verify("DELETE FROM items WHERE id < 3")["parts"].reload


def test_a_parent_outside_the_subscription_is_watched(from_mysql):
    with_parts(from_mysql, tables=["parts"])
    assert from_mysql.sync_and_verify("UPDATE items SET name = 'x'", tables=["parts"]) == {}
    assert (
        from_mysql.sync_and_verify("DELETE FROM items WHERE id = 1", tables=["parts"])["parts"].deleted == 1
    )
    assert (from_mysql.target.list_tables(), from_mysql.count_stored_changes()) == (
        ["etl_cdc_syncs", "parts"],
        0,
    )


def test_a_cascade_added_later_stops_the_child_until_its_parent_is_watched(from_mysql):
    with_parts(from_mysql, "RESTRICT", tables=["parts"]).source.run_sql(
        "ALTER TABLE parts DROP FOREIGN KEY parts_ibfk_1",
        "ALTER TABLE parts ADD FOREIGN KEY (item) REFERENCES items (id) ON DELETE CASCADE",
        "DELETE FROM items WHERE id = 1",
    )
    assert_error(from_mysql.sync().errors["parts"], "cdc.unwatched_cascade", table="parts")
    from_mysql.set_up()
    assert from_mysql.sync_and_verify(tables=["parts"])["parts"].deleted == 1


def test_a_child_that_was_stopped_still_gets_its_cascade(new_mirror):
    mirror = with_parts(new_mirror("mysql", "sqlite"), tables=["parts"])
    mirror.target.run_sql("CREATE TRIGGER no BEFORE DELETE ON parts BEGIN SELECT RAISE(ABORT, 'no'); END")
    mirror.source.run_sql("DELETE FROM items WHERE id = 1")
    assert list(mirror.sync().errors) == ["parts"]
    mirror.target.run_sql("DROP TRIGGER no")
    assert mirror.sync_and_verify(tables=["parts"])["parts"].deleted == 1


def test_a_job_is_told_to_reload_after_a_cascade(from_mysql):
    from_mysql.start_job(ITEMS, THREE_ITEMS, PARTS[0].format("CASCADE"), PARTS[1])
    from_mysql.source.run_sql("DELETE FROM items WHERE id = 1")
    assert {changes.table: changes.reload for changes in from_mysql.take()} == {
        "items": None,
        "parts": cascades.BY_CASCADE,
    }


def test_a_new_column_is_added_and_filled(mirror):
    outcome = mirror.start(ITEMS, THREE_ITEMS).sync_and_verify(
        "ALTER TABLE items ADD COLUMN n int NOT NULL DEFAULT 7"
    )
    assert outcome["items"].reload == "new column n"
    assert mirror.target.run_sql("SELECT DISTINCT n FROM items") == [(7,)]


@pytest.mark.parametrize("change", ["DROP COLUMN name", "RENAME COLUMN name TO title"])
def test_a_lost_column_stops_only_its_table_until_the_target_follows(mirror, change):
    mirror.start(ITEMS, THREE_ITEMS, *OTHERS).source.run_sql(
        f"ALTER TABLE items {change}", "INSERT INTO items (id) VALUES (4)", "INSERT INTO others VALUES (2)"
    )
    [(table, error)] = mirror.sync().errors.items()
    assert table == "items"
    assert_error(error, "cdc.column_removed", table="items", column="name")
    assert find_differences(mirror.source, mirror.target, patterns=["others"]) == []
    mirror.target.run_sql(f"ALTER TABLE items {change}")
    assert mirror.sync_and_verify()["items"].inserted == 1


def test_a_new_type_stops_the_table_rather_than_convert_its_values(from_mysql):
    from_mysql.start("CREATE TABLE t (id int PRIMARY KEY, code int)", "INSERT INTO t VALUES (1, 7)")
    from_mysql.source.run_sql("ALTER TABLE t MODIFY code varchar(9)", "UPDATE t SET code = '007'")
    assert_error(from_mysql.sync().errors["t"], "cdc.column_type_changed", table="t", column="code")
    from_mysql.target.run_sql("ALTER TABLE t DROP COLUMN code")
    from_mysql.sync_and_verify()


def test_a_new_key_stops_the_table_until_it_is_set_up_again(mirror):
    mirror.start(ITEMS, THREE_ITEMS).source.run_sql(
        "DROP TABLE items", "CREATE TABLE items (id int, name varchar(20) PRIMARY KEY)", THREE_ITEMS
    )
    assert_error(mirror.sync().errors["items"], "cdc.primary_key_changed", table="items")
    mirror.set_up()
    assert_error(mirror.sync().errors["items"], "cdc.primary_key_mismatch", table="items")
    mirror.target.run_sql("DROP TABLE items")
    mirror.sync_and_verify()


@pytest.mark.parametrize("is_first", [True, False])
def test_a_value_that_does_not_fit_stops_its_table_and_not_the_next(new_mirror, is_first):
    mirror = new_mirror("postgresql", "mysql")
    mirror.source.run_sql(
        "CREATE TABLE a (k float8 PRIMARY KEY, pad text)", "INSERT INTO a VALUES (0, '')", *OTHERS
    )
    mirror.set_up() if is_first else mirror.start()
    mirror.source.run_sql(
        "INSERT INTO a VALUES ('Infinity', '')",
        "INSERT INTO a SELECT n, repeat('x', 100000) FROM generate_series(1, 300) AS n",  # a long read
        "INSERT INTO others VALUES (2)",
    )
    [(table, error)] = mirror.sync().errors.items()
    assert table == "a"
    assert_error(error, "value.unfit", table="a", column="k")
    assert find_differences(mirror.source, mirror.target, patterns=["others"]) == []
    mirror.sync_and_verify("DELETE FROM a WHERE k > 0")
