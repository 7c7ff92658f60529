"""Nothing is missed, crashes are harmless, and subscribers are independent."""

from dataclasses import replace

import pytest

from subjob.cdc import change_ids, delivery, sync
from subjob.cdc.change_ids import ChangeIdSet
from subjob.errors import UsageError
from tests.support.cdc import ITEMS, THREE_ITEMS, get_change_counts, open_session, raise_interrupt
from tests.support.databases import ScratchDatabase
from tests.support.errors import raises_error
from tests.support.tables import copy, find_differences, read_structure

CHANGES = (
    "INSERT INTO items VALUES (4, 'd')",
    "UPDATE items SET name = 'B' WHERE id = 2",
    "DELETE FROM items WHERE id = 3",
)


def test_first_a_copy_and_then_only_the_changes(any_mirror):
    mirror = any_mirror.start(ITEMS, THREE_ITEMS)
    assert get_change_counts(mirror.sync_and_verify(*CHANGES)["items"]) == (1, 1, 1)
    assert mirror.count_stored_changes() == 0
    assert mirror.sync_and_verify() == {}
    assert mirror.target.list_tables() == ["etl_cdc_syncs", "items"]


@pytest.mark.parametrize("engine", ["mysql", "postgresql"])  # SQLite has one writer at a time
@pytest.mark.parametrize("subscribers", [1, 2])
def test_a_transaction_that_commits_late_still_arrives(new_mirror, engine, subscribers):
    mirror = new_mirror(engine, "sqlite").start(ITEMS, THREE_ITEMS)
    if subscribers == 2:
        replace(mirror, subscriber="other").set_up()
    mirror.source.run_sql("INSERT INTO items VALUES (9, 'before')")
    with open_session(mirror.source) as early:
        early("BEGIN")
        early("INSERT INTO items VALUES (10, 'early')")
        assert get_change_counts(
            mirror.sync_and_verify("INSERT INTO items VALUES (11, 'late')")["items"]
        ) == (2, 0, 0)
        early("COMMIT")
    assert get_change_counts(mirror.sync_and_verify()["items"]) == (1, 0, 0)


@pytest.mark.parametrize("engine", ["mysql", "postgresql"])
@pytest.mark.parametrize("subscribers", [1, 2])
def test_a_range_of_ids_is_acknowledged_without_adjacent_uncommitted_ids(
    new_mirror, monkeypatch, engine, subscribers
):
    monkeypatch.setattr(change_ids, "_IDS_PER_STATEMENT", 2)
    mirror = new_mirror(engine, "sqlite").start(ITEMS, THREE_ITEMS)
    if subscribers == 2:
        replace(mirror, subscriber="other").set_up()
    with open_session(mirror.source) as early:
        early("BEGIN")
        for run in range(1, 6):
            mirror.source.run_sql(*(f"INSERT INTO items VALUES ({run}{n}, 'late')" for n in range(run)))
            early(f"INSERT INTO items VALUES (-{run}, 'early')")
        assert get_change_counts(mirror.sync_and_verify()["items"]) == (15, 0, 0)
        early("COMMIT")
    again = mirror.sync_and_verify()["items"]
    assert (again.changes, get_change_counts(again)) == (5, (5, 0, 0))


def test_a_rollback_never_arrives(mirror):
    mirror.source.run_sql(ITEMS, THREE_ITEMS)
    job = replace(mirror.start(), subscriber="job").start_job()
    with open_session(mirror.source) as writer:
        for statement in ("BEGIN", *CHANGES):
            writer(statement)
        assert mirror.read_backlogs()["items"].change_count == 0
        assert not job.take()
        writer("ROLLBACK")
    assert mirror.sync_and_verify() == {}


def test_writes_during_the_first_copy_go_on_and_follow_it(mirror):
    mirror.source.run_sql(ITEMS, THREE_ITEMS)
    mirror.set_up()
    mirror.sync("fail", lambda rows: mirror.source.run_sql(*CHANGES))
    assert mirror.target.run_sql("SELECT * FROM items ORDER BY id") == [(1, "a"), (2, "b"), (3, "c")]
    assert get_change_counts(mirror.sync_and_verify()["items"]) == (1, 1, 1)


def test_a_row_that_changes_again_during_a_sync_comes_again(mirror):
    mirror.start(ITEMS, THREE_ITEMS).source.run_sql(*CHANGES)
    mirror.sync("fail", lambda rows: mirror.source.run_sql("UPDATE items SET name = 'again' WHERE id = 2"))
    assert get_change_counts(mirror.sync_and_verify()["items"]) == (0, 1, 0)


def interrupt_sync_at(monkeypatch, mirror, owner, name):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, name, raise_interrupt)
        mirror.sync()


def test_a_crash_before_the_commit_changes_nothing(mirror):
    mirror.start(ITEMS, THREE_ITEMS).source.run_sql(*CHANGES)
    with pytest.raises(KeyboardInterrupt):
        mirror.sync("fail", raise_interrupt)
    assert get_change_counts(mirror.sync_and_verify()["items"]) == (1, 1, 1)


@pytest.mark.parametrize(
    "method", [(sync, "acknowledge"), (ChangeIdSet, "acknowledge")], ids=["state", "changes"]
)
def test_after_a_crash_past_the_commit_the_changes_come_again_and_change_nothing(mirror, monkeypatch, method):
    mirror.start(ITEMS, THREE_ITEMS).source.run_sql(*CHANGES)
    interrupt_sync_at(monkeypatch, mirror, *method)
    assert find_differences(mirror.source, mirror.target) == []
    again = mirror.sync_and_verify()["items"]
    assert (again.changes, get_change_counts(again)) == (3, (0, 0, 0))


def test_a_truncate_after_a_crash_removes_what_was_never_acknowledged(new_mirror, monkeypatch):
    mirror = new_mirror("mysql", "sqlite").start(ITEMS)
    mirror.source.run_sql(THREE_ITEMS)
    interrupt_sync_at(monkeypatch, mirror, sync, "acknowledge")
    assert mirror.sync_and_verify("TRUNCATE items")["items"].deleted == 3


def test_a_first_sync_that_crashed_is_finished_by_the_next(mirror, monkeypatch):
    mirror.source.run_sql(
        ITEMS,
        THREE_ITEMS,
        "CREATE TABLE parts (id int PRIMARY KEY, item int, FOREIGN KEY (item) REFERENCES items (id))",
    )
    mirror.set_up()
    interrupt_sync_at(monkeypatch, mirror, delivery, "finish_tables")
    mirror.sync_and_verify(*CHANGES)
    assert [key.parent for key in read_structure(mirror.target, "parts").foreign_keys] == ["items"]


def test_a_change_is_kept_until_every_subscriber_has_it(mirror, new_database):
    mirror.start(ITEMS, THREE_ITEMS)
    other = replace(mirror, target=new_database("sqlite"), subscriber="other").start()
    mirror.sync_and_verify(*CHANGES)
    assert (
        mirror.count_stored_changes(),
        mirror.read_backlogs()["items"].change_count,
        other.read_backlogs()["items"].change_count,
    ) == (
        3,
        0,
        3,
    )
    assert mirror.sync_and_verify() == {}
    assert get_change_counts(other.sync_and_verify("DELETE FROM items WHERE id = 1")["items"]) == (1, 1, 2)
    assert mirror.count_stored_changes() == 1
    other.sync_and_verify("INSERT INTO items VALUES (5, 'e')")
    mirror.remove()
    assert other.count_stored_changes() == 0


def test_a_job_takes_batches_until_none_is_left(mirror):
    mirror.source.run_sql(ITEMS, THREE_ITEMS)
    mirror.set_up()
    first = mirror.take()
    assert [(changes.table, changes.reload) for changes in first] == [("items", "first copy")]
    mirror.acknowledge(first)
    mirror.source.run_sql(*CHANGES)
    assert mirror.take().tables == mirror.take().tables  # nothing is gone until it is acknowledged
    seen = []
    while pending := mirror.take(limit=2):
        seen += [
            (changes.rows.sort_by("id").to_pylist(), changes.deleted.to_pylist(), changes.reload)
            for changes in pending
        ]
        mirror.acknowledge(pending)
    assert seen == [([{"id": 2, "name": "B"}, {"id": 4, "name": "d"}], [], None), ([], [{"id": 3}], None)]


def test_a_removed_subscribers_batch_is_not_acknowledged_for_a_new_one_of_that_name(mirror):
    mirror.start_job(ITEMS, THREE_ITEMS)
    pending = mirror.take()
    mirror.remove()
    mirror.set_up()
    with raises_error(UsageError, "subscriber.changed"):
        mirror.acknowledge(pending)


def test_rows_that_the_subscriber_did_not_write_are_replaced_only_on_request(mirror):
    mirror.source.run_sql(ITEMS, THREE_ITEMS)
    copy(mirror.source, mirror.target)
    mirror.source.run_sql(*CHANGES)
    mirror.set_up()
    with raises_error(UsageError, "cdc.target_not_empty", table="items") as raised:
        mirror.sync()
    assert "if_exists to replace" in str(raised.value)
    [outcome] = mirror.sync("replace").table_results
    assert (outcome.inserted, outcome.updated, outcome.deleted) == (1, 1, 1)


def test_a_subscriber_feeds_one_target_and_never_its_source(mirror, new_database):
    mirror.start(ITEMS, THREE_ITEMS)
    elsewhere = replace(mirror, target=new_database("sqlite"))
    with raises_error(UsageError, "subscriber.other_target"):
        elsewhere.sync()
    with raises_error(UsageError, "copy.same_database"):
        replace(mirror, target=mirror.source).sync("replace")
    elsewhere.sync("replace")
    assert elsewhere.sync_and_verify() == {}


def test_rows_of_a_table_that_inherits_from_the_targets_stay(new_mirror):
    mirror = new_mirror("sqlite", "postgresql").start(ITEMS, THREE_ITEMS)
    mirror.target.run_sql("CREATE TABLE heir () INHERITS (items)", "INSERT INTO heir VALUES (9, 'own')")
    assert mirror.sync_and_verify("VACUUM")["items"].reload
    assert mirror.target.run_sql("SELECT * FROM heir") == [(9, "own")]


def test_one_relative_url_in_two_directories_is_two_targets(new_mirror, monkeypatch, tmp_path):
    mirror = replace(new_mirror("sqlite", "sqlite"), target=ScratchDatabase("sqlite:///copy.db"))
    monkeypatch.chdir(tmp_path)
    mirror.start(ITEMS, THREE_ITEMS)
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    with raises_error(UsageError, "subscriber.other_target"):
        mirror.sync()


def test_two_users_with_their_own_schemas_are_two_targets(new_mirror):
    mirror = new_mirror("sqlite", "postgresql").start(ITEMS, THREE_ITEMS)
    user = mirror.target.create_user("CREATE SCHEMA AUTHORIZATION {user}")
    with raises_error(UsageError, "subscriber.other_target"):
        replace(mirror, target=user).sync()


def test_a_job_and_a_sync_do_not_take_each_others_changes(new_mirror):
    mirror = new_mirror("sqlite", "sqlite").start_job(ITEMS, THREE_ITEMS)
    with raises_error(UsageError, "subscriber.used_by_job"):
        mirror.sync()
    mirror.sync("replace")
    with raises_error(UsageError, "subscriber.used_by_sync"):
        mirror.take()


@pytest.mark.parametrize("loss", ["DROP TABLE items", "ALTER TABLE items DROP COLUMN name"])
def test_what_the_target_lost_is_copied_again(mirror, loss):
    mirror.start(ITEMS, THREE_ITEMS).target.run_sql(loss)
    assert mirror.sync_and_verify()["items"].reload
