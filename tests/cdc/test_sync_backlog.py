"""A large backlog is applied in parts and purged early. Here a few changes count as large."""

import random
from contextlib import suppress
from dataclasses import replace

import pytest
import sqlalchemy as sa

from subjob.cdc import apply, change_ids, sync
from subjob.cdc.change_ids import ChangeIdSet
from subjob.databases.operations.triggers import build_change_table_name
from tests.support.cdc import ITEMS, THREE_ITEMS, get_change_counts, open_session, raise_interrupt
from tests.support.servers import wait_until

SERVERS = ["mysql", "postgresql"]
CHANGES = (
    "DELETE FROM items WHERE id = 1",
    *(f"INSERT INTO items VALUES ({n}, 'new')" for n in (-2, -1, 4, 5)),
    "UPDATE items SET name = 'z'",
)


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(apply, "CHANGES_PER_PART", 2)
    monkeypatch.setattr(change_ids, "_IDS_PER_STATEMENT", 1)
    monkeypatch.setattr(sync, "EARLY_PURGE_THRESHOLD", 2)


def is_being_purged(source):
    return not source.run_sql(f"SELECT 1 FROM {build_change_table_name('items')} FOR UPDATE SKIP LOCKED")


def test_a_backlog_is_applied_atomically(mirror):
    mirror.start(ITEMS, THREE_ITEMS).source.run_sql(*CHANGES)
    with pytest.raises(KeyboardInterrupt):
        part_indexes = iter(range(3))
        mirror.sync("fail", lambda rows: next(part_indexes) == 2 and raise_interrupt())
    assert mirror.count_stored_changes() == 11
    assert get_change_counts(mirror.sync_and_verify()["items"]) == (4, 2, 1)
    assert mirror.count_stored_changes() == 0


@pytest.mark.parametrize("keys", [range(9), ["'a'", "'A'", "'b'", "'B'", "'c'"]], ids=["numbers", "letters"])
def test_random_changes_of_few_keys(any_mirror, keys):
    collation = " COLLATE NOCASE" * (any_mirror.source.engine == "sqlite")  # MySQL's default folds too
    kind = "int" if isinstance(keys, range) else f"varchar(9){collation}"
    any_mirror.start(f"CREATE TABLE t (k {kind} PRIMARY KEY, n int)", f"INSERT INTO t VALUES ({keys[0]}, 0)")
    rng = random.Random(6)
    statements = [
        "INSERT INTO t VALUES ({a}, {n})",
        "INSERT INTO t VALUES ({b}, {n})",
        "UPDATE t SET n = {n} WHERE k = {a}",
        "UPDATE t SET k = {b} WHERE k = {a}",
        "DELETE FROM t WHERE k = {a}",
    ]
    with open_session(any_mirror.source) as run:
        for _ in range(3):
            for n in range(25):
                with suppress(sa.exc.IntegrityError):
                    run(rng.choice(statements).format(a=rng.choice(keys), b=rng.choice(keys), n=n))
            assert any_mirror.sync_and_verify()["t"].changes > 4
    assert any_mirror.count_stored_changes("t") == 0


def test_a_delete_with_a_later_id_keeps_an_inserted_key_that_compares_equal(new_mirror):
    mirror = new_mirror("postgresql", "postgresql")
    mirror.target.run_sql("CREATE EXTENSION citext")
    mirror.start(
        "CREATE EXTENSION citext", "CREATE TABLE t (k citext PRIMARY KEY)", "INSERT INTO t VALUES ('a')"
    )
    with open_session(mirror.source) as early:
        early("BEGIN")
        early("INSERT INTO t VALUES ('b'), ('c')")
        mirror.source.run_sql("INSERT INTO t VALUES ('d'), ('e')", "DELETE FROM t WHERE k = 'a'")
        early("INSERT INTO t VALUES ('A')")
        early("COMMIT")
    mirror.sync_and_verify()
    assert sorted(mirror.target.run_sql("SELECT k FROM t")) == [("A",), ("b",), ("c",), ("d",), ("e",)]


def test_a_later_part_does_not_delete_a_key_whose_text_has_changed(new_mirror):
    mirror = new_mirror("sqlite", "postgresql").start(
        "CREATE TABLE t (k datetime PRIMARY KEY, n int)", "INSERT INTO t VALUES ('2020-01-01T00:00:00', 0)"
    )
    mirror.sync_and_verify(
        *(f"INSERT INTO t VALUES ('202{n}-01-01 00:00:00', 1)" for n in range(8)), "DELETE FROM t WHERE n = 0"
    )
    assert mirror.target.run_sql("SELECT count(*), sum(n) FROM t") == [(8, 8)]


@pytest.mark.parametrize("engine", SERVERS)
def test_the_purge_neither_blocks_writers_nor_deletes_their_changes(new_mirror, monkeypatch, engine):
    mirror = new_mirror(engine, "sqlite").start(ITEMS, THREE_ITEMS)
    mirror.source.run_sql(*CHANGES)
    written = []

    def write_once(rows):
        if not written:
            wait_until(lambda: is_being_purged(mirror.source))
            written.append(mirror.source.run_sql("INSERT INTO items VALUES (9, 'meanwhile')"))
            assert mirror.count_stored_changes() == 12

    with monkeypatch.context() as patch:
        patch.setattr(ChangeIdSet, "acknowledge", raise_interrupt)  # nothing is left for it to do
        mirror.sync("fail", write_once)
    assert mirror.count_stored_changes() == 1
    assert get_change_counts(mirror.sync_and_verify()["items"]) == (1, 0, 0)


@pytest.mark.parametrize("engine", SERVERS)
def test_the_changes_of_a_table_that_stops_are_kept(new_mirror, engine):
    mirror = new_mirror(engine, "postgresql").start(ITEMS, THREE_ITEMS)
    mirror.source.run_sql(*CHANGES)
    mirror.target.run_sql("ALTER TABLE items ADD CONSTRAINT picky CHECK (id < 5)")
    assert list(mirror.sync().errors) == ["items"]
    assert mirror.count_stored_changes() == 11
    mirror.target.run_sql("ALTER TABLE items DROP CONSTRAINT picky")
    assert get_change_counts(mirror.sync_and_verify()["items"]) == (4, 2, 1)


@pytest.mark.parametrize("engine", SERVERS)
def test_a_subscriber_that_comes_meanwhile_keeps_the_changes(new_mirror, new_database, engine):
    mirror = new_mirror(engine, "sqlite").start(ITEMS, THREE_ITEMS)
    other = replace(mirror, target=new_database("sqlite"), subscriber="other")
    mirror.source.run_sql(*CHANGES)
    mirror.sync("fail", lambda rows: other.set_up())
    assert (mirror.count_stored_changes(), mirror.read_backlogs()["items"].change_count) == (11, 0)
    other.sync_and_verify()
    assert mirror.count_stored_changes() == 0


def test_a_user_who_may_have_one_connection_purges_afterwards(new_mirror):
    mirror = new_mirror("mysql", "sqlite").start(ITEMS, THREE_ITEMS)
    database = sa.make_url(mirror.source.url).database
    user = mirror.source.create_user(
        f"GRANT ALL ON {database}.* TO {{user}}", "ALTER USER {user} WITH MAX_USER_CONNECTIONS 1"
    )
    mirror.source.run_sql(*CHANGES)
    [outcome] = replace(mirror, source=user).sync().table_results
    assert (get_change_counts(outcome), mirror.count_stored_changes()) == ((4, 2, 1), 0)


def test_a_postgresql_target_leaves_room_for_updates(new_mirror):
    mirror = new_mirror("mysql", "postgresql").start(ITEMS, THREE_ITEMS)
    assert mirror.target.run_sql("SELECT reloptions FROM pg_class WHERE relname = 'items'") == [
        (["fillfactor=80"],)
    ]


def test_a_mysql_target_knows_the_size_of_a_table_that_was_just_copied(new_mirror):
    """Taking it for empty, the server would scan it once for each changed row."""
    mirror = new_mirror("sqlite", "mysql").start(ITEMS, THREE_ITEMS)
    of_items = "database_name = DATABASE() AND table_name = 'items'"
    assert mirror.target.run_sql(f"SELECT n_rows FROM mysql.innodb_table_stats WHERE {of_items}") == [(3,)]
