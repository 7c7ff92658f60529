"""Set-up and removal, and what the source's writers notice of them."""

import re
from dataclasses import replace

import pytest
import tenacity

from subjob.cdc import setup
from subjob.databases import connect
from subjob.errors import LockedError, ServiceError, UsageError
from tests.support.cdc import ITEMS, THREE_ITEMS, Mirror, get_change_counts, open_session, run_script
from tests.support.errors import raises_error
from tests.support.tables import copy

SERVERS = ["mysql", "postgresql"]
OBJECTS = {
    "mysql": "SELECT trigger_name FROM information_schema.triggers WHERE trigger_schema = DATABASE() "
    "UNION SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE()",
    "postgresql": "SELECT tgname FROM pg_trigger UNION SELECT proname FROM pg_proc "
    "UNION SELECT relname FROM pg_class",
    "sqlite": "SELECT name FROM sqlite_master WHERE name NOT LIKE 'sqlite%'",
}


def list_objects(database):
    return {name for [name] in database.run_sql(OBJECTS[database.engine]) if not name.startswith("pg_toast")}


def build_script(mirror):
    with connect(mirror.source.url, "source") as db:
        return setup.build_script(db, setup.plan_setup(db, mirror.subscriber, None))


def test_setup_is_idempotent_and_removal_drops_all_objects(mirror, tmp_path):
    mirror.source.run_sql(ITEMS, THREE_ITEMS)
    before = list_objects(mirror.source)
    mirror.start()
    assert all(name.startswith("etl_cdc_") for name in list_objects(mirror.source) - before)
    mirror.source.run_sql("DELETE FROM items WHERE id = 1")
    again = mirror.set_up()
    assert again.registry_statements == again.install_statements == []
    other = replace(mirror, subscriber="Mirror")
    other.set_up()
    assert other.remove() == []
    assert get_change_counts(mirror.sync_and_verify()["items"]) == (0, 0, 1)
    assert mirror.remove() == ["items"]
    assert list_objects(mirror.source) == before
    assert [path.name for path in tmp_path.iterdir() if path.suffix != ".db"] == []
    with raises_error(UsageError, "subscriber.not_found"):
        mirror.remove()


def test_a_table_can_be_added_later(mirror):
    mirror.start(ITEMS, THREE_ITEMS).source.run_sql("CREATE TABLE more (id int PRIMARY KEY)")
    assert [table.name for table in mirror.set_up().tables] == ["items"]
    mirror.set_up(["m*"])
    assert mirror.sync_and_verify("INSERT INTO more VALUES (1)")["more"].inserted == 1


def test_tables_with_no_key_are_refused_by_name_before_any_change(mirror):
    mirror.source.run_sql(ITEMS, "CREATE TABLE log (n int)", "CREATE TABLE notes (n int)")
    with raises_error(UsageError, "cdc.primary_key_missing", table="log") as raised:
        mirror.set_up()
    assert "log, notes" in str(raised.value)
    assert mirror.source.list_tables() == ["items", "log", "notes"]


@pytest.mark.parametrize(
    ("engine", "statements", "error_id"),
    [
        ("mysql", [f"{ITEMS} ENGINE=MyISAM"], "table.not_transactional"),
        ("postgresql", [ITEMS, "CREATE TABLE heir () INHERITS (items)"], "cdc.inherited_table"),
        ("sqlite", [ITEMS], "cdc.wal_mode_required"),
    ],
)
def test_what_triggers_cannot_follow_is_refused(new_database, engine, statements, error_id):
    source = new_database(engine)
    source.run_sql(*statements)
    with raises_error(UsageError, error_id):
        Mirror(source, None).set_up(["items"])


def test_a_newer_format_is_refused(mirror):
    mirror.start(ITEMS).source.run_sql("UPDATE etl_cdc_subscriptions SET format_version = 2")
    with raises_error(UsageError, "cdc.newer_format"):
        mirror.sync()


def test_copy_leaves_the_change_tables_out(mirror, new_database):
    mirror.start(ITEMS, THREE_ITEMS)
    target = new_database("sqlite")
    assert copy(mirror.source, target) == []
    assert target.list_tables() == ["items"]


def test_an_administrator_can_run_the_script_and_grant_what_it_lists(mirror):
    mirror.source.run_sql(ITEMS, THREE_ITEMS)
    text = build_script(mirror)
    assert mirror.source.list_tables() == ["items"]
    run_script(mirror.source, text)
    assert "in place already" in build_script(mirror)
    grants = re.findall("^-- (GRANT .*) TO sync_user;", text, re.MULTILINE)
    user = (
        mirror.source.create_user(*(f"{grant} TO {{user}}" for grant in grants)) if grants else mirror.source
    )
    limited = replace(mirror, source=user)
    limited.sync_and_verify()
    mirror.source.run_sql("UPDATE items SET id = 9 WHERE id = 1")
    assert get_change_counts(limited.sync_and_verify()["items"]) == (1, 0, 1)


@pytest.mark.parametrize("engine", SERVERS)
def test_writers_need_no_new_privileges(new_mirror, engine):
    mirror = new_mirror(engine, "sqlite").start(ITEMS, THREE_ITEMS)
    writer = mirror.source.create_user("GRANT SELECT, INSERT, UPDATE, DELETE ON items TO {user}")
    writer.run_sql(
        "INSERT INTO items VALUES (4, 'd')",
        "UPDATE items SET name = 'x' WHERE id = 1",
        "DELETE FROM items WHERE id = 2",
    )
    assert get_change_counts(mirror.sync_and_verify()["items"]) == (1, 1, 1)


def test_a_user_whose_triggers_would_fail_the_writers_cannot_make_them(new_mirror):
    mirror = new_mirror("mysql", "sqlite").start(ITEMS)
    mirror.source.run_sql("DROP TABLE items", ITEMS)
    user = mirror.source.create_user("GRANT SELECT, UPDATE, DELETE, TRIGGER ON * TO {user}")
    error = replace(mirror, source=user).sync().errors["items"]
    assert isinstance(error, ServiceError)
    assert mirror.sync_and_verify(THREE_ITEMS)["items"].inserted == 3


@pytest.mark.parametrize(
    ("engine", "grants"),
    [
        (
            "mysql",
            [
                "GRANT SELECT, INSERT, UPDATE, DELETE, CREATE, DROP ON * TO {user}",
                "GRANT TRIGGER ON a TO {user}",
            ],
        ),
        (
            "postgresql",
            [
                "GRANT CREATE ON SCHEMA public TO {user}",
                "ALTER TABLE a OWNER TO {user}",
                "GRANT SELECT ON items TO {user}",
            ],
        ),
    ],
)
def test_a_set_up_that_fails_at_its_second_table_leaves_nothing(new_database, engine, grants):
    source = new_database(engine)
    source.run_sql("CREATE TABLE a (id int PRIMARY KEY)", ITEMS)
    before = list_objects(source)
    with pytest.raises(ServiceError):
        Mirror(source.create_user(*grants), None).set_up()
    assert list_objects(source) == before


def test_a_writer_still_learns_its_own_last_id(mirror):
    key, last = {
        "mysql": ("int AUTO_INCREMENT", "LAST_INSERT_ID()"),
        "postgresql": ("serial", "lastval()"),
        "sqlite": ("integer", "last_insert_rowid()"),
    }[mirror.source.engine]
    mirror.start(f"CREATE TABLE t (id {key} PRIMARY KEY, n int)", "INSERT INTO t (n) VALUES (1), (2), (3)")
    assert mirror.source.run_sql("INSERT INTO t (n) VALUES (4)", f"SELECT {last}") == [(4,)]


def test_existing_triggers_stay(mirror):
    audit = "INSERT INTO audit VALUES (NEW.id);"
    prefix = "CREATE TRIGGER own AFTER INSERT ON items FOR EACH ROW"
    trigger = [f"{prefix} BEGIN {audit} END"]
    if mirror.source.engine == "postgresql":
        function = f"CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {audit} RETURN NULL; END'"
        trigger = [function, f"{prefix} EXECUTE FUNCTION f()"]
    mirror.start(ITEMS, "CREATE TABLE audit (id int PRIMARY KEY)", *trigger)
    assert mirror.sync_and_verify(THREE_ITEMS)["audit"].inserted == 3
    mirror.remove()
    assert mirror.source.run_sql("INSERT INTO items VALUES (4, 'd')", "SELECT count(*) FROM audit") == [(4,)]


@pytest.mark.parametrize("engine", SERVERS)
def test_setup_does_not_block_writers_while_it_retries(new_mirror, engine, monkeypatch):
    mirror = new_mirror(engine, "sqlite")
    mirror.source.run_sql(ITEMS)
    with open_session(mirror.source) as long, open_session(mirror.source) as short:

        def write_between_attempts(state):
            short(f"INSERT INTO items VALUES ({state.attempt_number}, 'short')")
            if state.attempt_number == 2:
                long("COMMIT")
            return 0

        long("BEGIN")
        long("INSERT INTO items VALUES (0, 'long')")
        with raises_error(LockedError, "table.busy", table="items", connection="source"):
            mirror.set_up(wait_seconds=0)
        monkeypatch.setattr(tenacity, "wait_random", lambda *_: write_between_attempts)
        mirror.set_up(wait_seconds=200)
    assert mirror.sync_and_verify()["items"].inserted == 3
