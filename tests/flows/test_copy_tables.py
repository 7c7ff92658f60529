"""The four flows, as users run them."""

import signal

import pytest

from subjob.control import writing
from subjob.databases import connect
from subjob.errors import DifferenceError, LockedError, TransientError, UsageError
from subjob.flows.copy_tables import copy_tables
from subjob.flows.dump_tables import dump_tables
from subjob.flows.load_tables import load_tables
from subjob.flows.verify_tables import verify_tables
from tests.support.commands import run_subjob, start_subjob
from tests.support.errors import assert_error, raises_error
from tests.support.runs import read_last_run
from tests.support.servers import create_plain_engine, wait_until
from tests.support.tables import execute_ansi_sql, find_differences, read_structure

SHOP = [
    "CREATE TABLE a (id int PRIMARY KEY, seen date NOT NULL)",
    "CREATE TABLE b (id int PRIMARY KEY, a int, note text, FOREIGN KEY (a) REFERENCES a (id))",
    "CREATE VIEW v AS SELECT id FROM a",
    "INSERT INTO a VALUES (1, '2026-01-31'), (2, 0), (3, 0)",
    "INSERT INTO b VALUES (1, 1, 'x')",
]
BOTH = ["-p", "source=from", "-p", "target=to"]


@pytest.fixture
def mysql(new_database):
    return new_database("mysql")


@pytest.fixture
def postgresql(new_database):
    return new_database("postgresql")


@pytest.fixture
def sqlite(new_database):
    return new_database("sqlite")


@pytest.fixture
def shop(mysql, postgresql, set_keys):
    execute_ansi_sql(mysql, *SHOP)
    set_keys({"connection.from": mysql.url, "connection.to": postgresql.url})


def test_a_database_goes_through_every_engine(shop, mysql, sqlite, set_keys, tmp_path):
    set_keys({"connection.file": sqlite.url})
    copy_tables("from", "to")
    copy_tables("from", "to", if_exists="upsert")
    dump_tables("to", tmp_path / "dump", format="parquet")
    load_tables(tmp_path / "dump", "file", dry_run=True)
    assert sqlite.list_tables() == []
    load_tables(tmp_path / "dump", "file")
    verify_tables("from", "file")
    sqlite.run_sql("UPDATE b SET note = 'y'")
    with raises_error(DifferenceError, "verify.tables_differ", table="b", count=1) as raised:
        verify_tables("from", "file")
    assert "key id=1 differs in note" in str(raised.value)


def test_a_dry_run_prints_the_plan_and_the_ddl(shop, postgresql):
    output = run_subjob("run", "copy-tables", *BOTH, "--dry-run")
    assert all(
        text in output
        for text in ('CREATE TABLE "a"', "ADD PRIMARY KEY", 'REFERENCES "a"', "view v", "create")
    )
    assert postgresql.list_tables() == []


def test_a_copy_onto_itself_or_into_a_locked_table_is_refused(shop, mysql, postgresql, set_keys):
    set_keys({"connection.again": mysql.url.replace("127.0.0.1", "localhost")})
    with raises_error(UsageError, "copy.same_database"):
        copy_tables("from", "again", if_exists="replace")
    with connect(postgresql.url, "other", writable=True) as other, pytest.raises(LockedError):
        other.lock("b")
        copy_tables("from", "to")
    assert postgresql.list_tables() == []


def test_the_warehouses_own_journal_is_no_difference(shop, mysql, postgresql, set_keys):
    mysql.run_sql("CREATE TABLE etl_logs (n int)")
    mysql.run_sql("DELETE FROM a WHERE id > 1")  # a zero date that only the target holds is a difference
    set_keys({"connection.warehouse": postgresql.url})
    copy_tables("from", "warehouse")
    verify_tables("warehouse", "from")
    assert "n" not in read_structure(postgresql, "etl_logs").names


def test_resume_continues_with_the_remaining_tables(shop, mysql, postgresql):
    mysql.run_sql(
        "SET sql_mode = ''",  # or MySQL 8 refuses to rebuild a table that holds a zero date
        "UPDATE b SET note = CHAR(0)",
        "ALTER TABLE a ADD up int, ADD FOREIGN KEY (up) REFERENCES a (id)",
    )
    output = run_subjob("run", "copy-tables", *BOTH, code=12)
    assert "Error id: value.unfit" in output
    assert "column note, key id=1" in output
    assert "zero dates became NULL: 2 in seen" in output
    assert "foreign keys only when the run is resumed: a" in output
    assert postgresql.list_tables() == ["a"]
    mysql.run_sql("UPDATE b SET note = 'fixed'", "INSERT INTO a VALUES (4, '2026-02-01', 1)")
    output = run_subjob("run", "copy-tables", *BOTH, "--resume")
    assert "later snapshot: b" in output
    assert len(read_structure(postgresql, "b").foreign_keys) == 1
    assert "a: key id=4 is only in the source" in run_subjob("run", "verify-tables", *BOTH, code=15)


@pytest.mark.parametrize("is_committed", [True, False])
def test_an_interrupted_append_is_never_repeated(sqlite, postgresql, set_keys, monkeypatch, is_committed):
    for database in (sqlite, postgresql):
        database.run_sql("CREATE TABLE a (n int)", "CREATE TABLE b (n int)")
    sqlite.run_sql("INSERT INTO a VALUES (1)", "INSERT INTO b VALUES (2)")
    set_keys({"connection.from": sqlite.url, "connection.to": postgresql.url})

    def fail_once(*_):
        monkeypatch.setattr(writing, name, original)
        raise TransientError("cut off")

    name = "note_change" if is_committed else "claim_table_writes"
    original = getattr(writing, name)
    monkeypatch.setattr(writing, name, fail_once)
    state = copy_tables.with_options(retries=1)("from", "to", if_exists="append", return_state=True)
    assert state.is_failed() == is_committed
    if is_committed:
        assert_error(state.result(raise_on_failure=False), "resume.effect_in_doubt")
    assert postgresql.run_sql("SELECT * FROM a UNION ALL SELECT * FROM b") == [(1,), (2,)]


@pytest.mark.parametrize(
    ("engine", "blocked_query"),
    [
        (
            "postgresql",
            "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()",
        ),
        (
            "mysql",
            "SELECT 1 FROM information_schema.processlist WHERE info LIKE 'DELETE FROM `b`' AND db ="
            " DATABASE()",
        ),
    ],
)
def test_a_killed_replace_leaves_the_old_rows(sqlite, new_database, set_keys, engine, blocked_query):
    target = new_database(engine)
    for database, day in ((sqlite, "2026-02-02"), (target, "2026-01-01")):
        database.run_sql(*SHOP[:2], f"INSERT INTO a VALUES (1, '{day}')", SHOP[-1])
    set_keys({"connection.from": sqlite.url, "connection.to": target.url})
    if engine == "postgresql":  # or the run would wait before it has changed `a`
        target.run_sql(
            "ALTER TABLE b DROP CONSTRAINT b_a_fkey",
            "ALTER TABLE a ADD FOREIGN KEY (id) REFERENCES a",
            "CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM"
            " pg_advisory_xact_lock(1); RETURN NULL; END'",
            "CREATE TRIGGER hold AFTER INSERT ON a EXECUTE FUNCTION hold()",
        )
    with create_plain_engine(target.url).connect() as holder:
        holder.exec_driver_sql("BEGIN")
        holder.exec_driver_sql(
            "SELECT * FROM b FOR UPDATE" if engine == "mysql" else "SELECT pg_advisory_xact_lock(1)"
        )
        run = start_subjob("run", "copy-tables", *BOTH, "-p", "if_exists=replace")
        wait_until(lambda: target.run_sql(blocked_query) or run.poll() is not None)
        run.kill()
        assert run.wait() == -signal.SIGKILL, run.stdout.read()
        run.stdout.close()
        holder.exec_driver_sql("ROLLBACK")
    # Or the next test's command may find the killed run first, and report it to its own journal and mailbox.
    wait_until(lambda: read_last_run("copy-tables").state_name == "Crashed")
    assert find_differences(sqlite, target) == ["a: key id=1 differs in seen"]
    assert len(read_structure(target, "a" if engine == "postgresql" else "b").foreign_keys) == 1
