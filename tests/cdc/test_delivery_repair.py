"""A copy that is wrong is noticed and repaired: after a restore, and by comparing slices."""

import shutil
from dataclasses import replace

import pytest
import sqlalchemy as sa

from subjob.cdc import reconciliation
from subjob.cdc.delivery import DIFFERENT, RESTORED
from subjob.cdc.sync_ids import SYNCS, SyncIds
from tests.support.cdc import (
    ITEMS,
    THREE_ITEMS,
    execute_with_foreign_keys,
    get_change_counts,
    raise_interrupt,
)
from tests.support.errors import assert_error
from tests.support.tables import find_differences

TWENTY_ITEMS = f"INSERT INTO items VALUES {', '.join(f'({n}, NULL)' for n in range(20))}"
LINKED_TABLES = (
    ITEMS,
    THREE_ITEMS,
    "CREATE TABLE parts (id int PRIMARY KEY, item int, n int, FOREIGN KEY (item) REFERENCES items (id))",
    "INSERT INTO parts VALUES (1, 1, 0), (2, 2, 0)",
)


@pytest.fixture
def small_slices(monkeypatch):
    monkeypatch.setattr("subjob.tables.slices.SLICE_ROWS", 4)
    monkeypatch.setattr("subjob.tables.slices._FIRST_ROWS", 1)
    monkeypatch.setattr(reconciliation, "MAX_COUNTED_ROWS", 4)


def get_repair_counts(outcome):
    assert outcome.is_repair
    return outcome.reload, outcome.inserted, outcome.updated, outcome.deleted


def count_syncs_until_repair(mirror, limit):
    for number in range(1, limit + 1):
        if any(outcome.is_repair for outcome in mirror.sync().table_results):
            assert find_differences(mirror.source, mirror.target) == []
            return number
    return None


def create_backup(database, *tables):
    """Return a function that restores the rows of these tables."""
    rows = {table: database.run_sql(f"SELECT * FROM {table}") for table in tables}

    def restore():
        for table in tables:
            values = (f"({', '.join('NULL' if v is None else repr(v) for v in row)})" for row in rows[table])
            database.run_sql(f"DELETE FROM {table}", f"INSERT INTO {table} VALUES {', '.join(values)}")

    return restore


def test_all_rows_of_a_small_table_are_compared_in_each_sync(mirror):
    mirror.start(ITEMS, THREE_ITEMS)
    for damage, counts in {
        "DELETE FROM items WHERE id = 2": (1, 0, 0),
        "DELETE FROM items": (3, 0, 0),
        "UPDATE items SET name = 'A' WHERE id = 1": (0, 1, 0),
        "INSERT INTO items VALUES (9, 'extra')": (0, 0, 1),
        "UPDATE items SET id = 0 WHERE id = 2": (1, 0, 1),
    }.items():
        mirror.target.run_sql(damage)
        assert get_repair_counts(mirror.repair()["items"]) == (DIFFERENT, *counts)
    assert mirror.sync_and_verify() == {}


def test_a_repair_is_reported_when_a_change_makes_it_by_chance(new_mirror):
    mirror = new_mirror("sqlite", "sqlite").start(ITEMS, THREE_ITEMS)
    mirror.target.run_sql("DELETE FROM items WHERE id = 2")
    assert get_repair_counts(mirror.repair("UPDATE items SET name = 'z' WHERE id = 2")["items"]) == (
        DIFFERENT,
        1,
        0,
        0,
    )


def test_the_first_rows_of_an_empty_table_are_no_repair(new_mirror):
    outcome = new_mirror("sqlite", "sqlite").start(ITEMS).sync_and_verify(THREE_ITEMS)["items"]
    assert (get_change_counts(outcome), outcome.is_repair) == ((3, 0, 0), False)


def test_a_restored_target_is_repaired_at_the_next_sync(mirror, small_slices):
    restore = create_backup(mirror.start(ITEMS, TWENTY_ITEMS).target, "items", SYNCS)
    mirror.sync_and_verify("DELETE FROM items WHERE id = 15")
    mirror.sync_and_verify("UPDATE items SET name = 'x' WHERE id = 16")
    restore()
    assert get_repair_counts(mirror.repair()["items"]) == (RESTORED, 0, 1, 1)
    assert mirror.sync_and_verify() == {}


def test_a_table_that_is_restored_alone_is_repaired_at_the_next_sync(mirror, small_slices):
    restore = create_backup(mirror.start(ITEMS, TWENTY_ITEMS).target, "items")
    mirror.sync_and_verify("UPDATE items SET name = 'x' WHERE id = 16")
    restore()
    assert get_repair_counts(mirror.repair()["items"]) == (DIFFERENT, 0, 1, 0)


def test_an_older_source_file_is_followed_at_the_next_sync(new_mirror, small_slices, tmp_path):
    mirror = new_mirror("sqlite", "postgresql").start(ITEMS, TWENTY_ITEMS)
    path = sa.make_url(mirror.source.url).database
    shutil.copy(path, tmp_path / "backup")
    mirror.sync_and_verify("UPDATE items SET name = 'x' WHERE id = 16")
    shutil.copy(tmp_path / "backup", path)
    assert get_repair_counts(mirror.repair()["items"]) == (RESTORED, 0, 1, 0)


@pytest.mark.parametrize("step", ["renew", "confirm"])
def test_a_crash_is_not_detected_as_a_restore(new_mirror, monkeypatch, step):
    mirror = new_mirror("sqlite", "sqlite").start(ITEMS, THREE_ITEMS)
    for number in (1, 2):
        mirror.source.run_sql(f"DELETE FROM items WHERE id = {number}")
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(SyncIds, step, raise_interrupt)
            mirror.sync()
    assert get_change_counts(mirror.sync_and_verify(THREE_ITEMS.replace("3", "4"))["items"]) == (3, 0, 0)


@pytest.mark.parametrize(
    ("damage", "syncs"),
    [
        ("UPDATE items SET name = 'x' WHERE id = 9", 3),
        ("DELETE FROM items WHERE id > 17", 1),
        ("INSERT INTO items VALUES (-1, 'extra')", 5),
    ],
)
def test_a_large_table_is_compared_one_slice_per_sync(new_mirror, small_slices, damage, syncs):
    mirror = new_mirror("sqlite", "sqlite").start(ITEMS, TWENTY_ITEMS)
    mirror.target.run_sql(damage)
    assert count_syncs_until_repair(mirror, 5) == syncs


def test_a_round_ends_although_the_table_grows_faster_than_it(new_mirror, small_slices):
    mirror = new_mirror("sqlite", "sqlite").start(ITEMS, TWENTY_ITEMS)
    mirror.sync_and_verify()
    mirror.target.run_sql("UPDATE items SET name = 'x' WHERE id = 1")
    repairs = []
    for sync_number in range(1, 6):
        mirror.source.run_sql(f"INSERT INTO items SELECT id + {sync_number}00, name FROM items WHERE id < 10")
        repairs += (outcome.is_repair for outcome in mirror.sync().table_results)
    assert repairs == [False] * 4 + [True]


def test_a_slice_of_large_rows_is_shorter(new_mirror, monkeypatch):
    monkeypatch.setattr("subjob.tables.slices._FIRST_ROWS", 1)
    monkeypatch.setattr("subjob.tables.slices.SLICE_BYTES", 5_500)
    mirror = new_mirror("sqlite", "sqlite").start(
        ITEMS, TWENTY_ITEMS, "UPDATE items SET name = hex(zeroblob(500))"
    )
    mirror.target.run_sql("UPDATE items SET name = 'x' WHERE id = 12")
    assert count_syncs_until_repair(mirror, 5) == 3


WORDS = ["'a'", "'B'", "'c '", "'É'", "'_'", "'o''k'"]
TIMESTAMPS = [f"'2027-01-0{day} 0{day}:00:00.5'" for day in range(1, 7)]


@pytest.mark.parametrize(
    ("source", "target", "kind", "values"),
    [
        ("mysql", "postgresql", "varchar(5)", WORDS),
        ("mysql", "sqlite", "enum('f', 'e', 'd', 'c', 'b', 'a')", [f"'{letter}'" for letter in "abcdef"]),
        ("mysql", "sqlite", "varbinary(2)", [f"x'{digit}0'" for digit in "0279af"]),
        ("mysql", "sqlite", "timestamp(1)", TIMESTAMPS),
        ("mysql", "sqlite", "float", [f"0.{digit}" for digit in "123456"]),
        ("postgresql", "mysql", "uuid", [f"'{digit * 32}'" for digit in "0279af"]),
        ("postgresql", "sqlite", "numeric", ["-1", "2", "9.5", "10", "100", "1e20"]),
        ("postgresql", "sqlite", "timestamptz", TIMESTAMPS),
        ("postgresql", "sqlite", "inet", [f"'127.0.0.{n}'" for n in (1, 2, 9, 10, 20, 100)]),
        ("sqlite", "mysql", "varchar(5) COLLATE NOCASE", WORDS),
        ("sqlite", "sqlite", "", ["1", "1.5", "'1'", "'a'", "x'31'", "x'ff'"]),
    ],
)
def test_slices_cover_keys_that_the_engines_sort_differently(
    new_mirror, small_slices, source, target, kind, values
):
    rows = (f"({value}, {part}, {2 * n + part})" for n, value in enumerate(values) for part in (0, 1))
    mirror = new_mirror(source, target).start(
        f"CREATE TABLE t (k {kind} NOT NULL, part int, n int, PRIMARY KEY (k, part))",
        f"INSERT INTO t VALUES {', '.join(rows)}",
    )
    assert [mirror.sync().table_results for _ in range(3)] == [[], [], []]
    [(last_but_one,)] = mirror.source.run_sql("SELECT n FROM t ORDER BY k, part LIMIT 1 OFFSET 10")
    mirror.target.run_sql(f"UPDATE t SET n = -1 WHERE n = {last_but_one}")
    assert count_syncs_until_repair(mirror, 3) == 3


def test_writes_during_the_comparison_cause_no_repair(mirror, monkeypatch):
    mirror.start(ITEMS, THREE_ITEMS)
    rows = reconciliation.ComparedSlice.__iter__

    def write_first(self):
        execute_with_foreign_keys(
            mirror.source, "DELETE FROM items WHERE id = 1", "UPDATE items SET name = 'z'"
        )
        return rows(self)

    with monkeypatch.context() as patch:
        patch.setattr(reconciliation.ComparedSlice, "__iter__", write_first)
        assert mirror.sync().table_results == []
    assert get_change_counts(mirror.sync_and_verify()["items"]) == (0, 2, 1)


def test_a_lost_parent_does_not_stop_the_change_of_its_child(new_mirror):
    mirror = new_mirror("sqlite", "postgresql").start(*LINKED_TABLES)
    mirror.target.run_sql("DELETE FROM parts WHERE id = 1", "DELETE FROM items WHERE id = 1")
    assert mirror.repair("UPDATE parts SET n = 1")["items"].is_repair


def test_an_extra_row_does_not_block_a_unique_value(new_mirror):
    mirror = new_mirror("sqlite", "postgresql").start(ITEMS.replace("(20)", "(20) UNIQUE"), THREE_ITEMS)
    mirror.target.run_sql("INSERT INTO items VALUES (9, 'z')")
    outcome = mirror.repair("UPDATE items SET name = 'z' WHERE id = 1")["items"]
    assert get_repair_counts(outcome)[1:] == (0, 1, 1)


def test_a_delete_leaves_no_orphan_in_a_table_of_the_target(mirror):
    mirror.start(ITEMS.replace(" int", " bigint"), THREE_ITEMS).target.run_sql(
        "CREATE TABLE notes (item bigint, FOREIGN KEY (item) REFERENCES items (id))",
        "INSERT INTO notes VALUES (1)",
    )
    mirror.source.run_sql("DELETE FROM items WHERE id = 1")
    error, is_checked_by_server = mirror.sync().errors["items"], mirror.target.engine == "postgresql"
    assert_error(error, "database.invalid_value" if is_checked_by_server else "foreign_key.orphan_row")
    assert "notes" in error.cause
    assert mirror.read_backlogs()["items"].error_text
    mirror.target.run_sql("DELETE FROM notes")
    assert get_change_counts(mirror.sync_and_verify()["items"]) == (0, 0, 1)
    assert mirror.read_backlogs()["items"].error_text is None


def test_the_status_shows_a_truncate_and_the_last_sync(new_mirror):
    mirror = new_mirror("mysql", "sqlite").start(ITEMS, THREE_ITEMS)
    other = replace(mirror, subscriber="other")
    other.set_up()
    assert mirror.read_backlogs()["items"].reload is None
    mirror.source.run_sql("TRUNCATE items")
    synced, never_synced = mirror.read_backlogs()["items"], other.read_backlogs()["items"]
    assert synced.reload
    assert (synced.seconds_since_sync is None, never_synced.seconds_since_sync) == (False, None)
