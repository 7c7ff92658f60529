"""Subjob works through a real PgBouncer, and the pool's other clients never notice."""

import signal
import subprocess
import sys
from datetime import date
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest
import sqlalchemy as sa

from subjob.databases import connect
from subjob.databases.scripts import ScriptRun
from subjob.databases.statements import read_last_inserted_id
from subjob.errors import InputError, LockedError, ServiceError, TransientError, UsageError
from subjob.flows.cdc_remove import cdc_remove
from subjob.flows.cdc_setup import cdc_setup
from subjob.flows.cdc_status import cdc_status
from subjob.flows.cdc_sync import cdc_sync
from subjob.flows.copy_tables import copy_tables
from subjob.flows.dump_tables import dump_tables
from subjob.flows.export_query import export_query
from subjob.flows.load_file import load_file
from subjob.flows.load_tables import load_tables
from subjob.flows.run_sql import run_sql
from subjob.flows.verify_tables import verify_tables
from tests.support import servers
from tests.support.customer_shop import MEMBERS, SALES, Shop, create_transactions_table, insert_sales
from tests.support.databases import ScratchDatabase
from tests.support.errors import raises_error
from tests.support.logistics_api import MockApi
from tests.support.tables import copy, find_differences

SESSION_STATE = """
    SELECT ARRAY(SELECT name || '=' || setting FROM pg_settings WHERE source = 'session'
            AND name NOT IN ('application_name', 'client_encoding', 'DateStyle', 'TimeZone',
                'standard_conforming_strings')),
        (SELECT count(*) FROM pg_locks JOIN pg_database AS d ON d.oid = database
            WHERE locktype = 'advisory' AND datname = current_database()),
        (SELECT count(*) FROM pg_class WHERE relpersistence = 't'),
        (SELECT count(*) FROM pg_prepared_statements)"""  # PgBouncer restores those five for each client
CLEAN = [([], 0, 0, 0)]


@pytest.fixture(scope="module")
def poolers(postgresql_server):
    """PgBouncer's port for each kind of pool."""
    url = postgresql_server.url
    with (
        servers.start_pgbouncer(url, pool_mode="transaction") as transaction,
        servers.start_pgbouncer(url, pool_mode="transaction", default_pool_size=1) as single,
        servers.start_pgbouncer(url, pool_mode="session") as session,
        servers.start_pgbouncer(url, pool_mode="statement") as statement,
    ):
        yield {"transaction": transaction, "single": single, "session": session, "statement": statement}


@pytest.fixture
def direct(new_database):
    database = new_database("postgresql")
    database.run_sql(
        "CREATE TABLE t (id serial PRIMARY KEY, day date)", "INSERT INTO t (day) VALUES ('2026-01-31')"
    )
    return database


@pytest.fixture
def route_via_pool(poolers, direct):
    def route_via_pool(pool, database=direct):
        url = sa.make_url(database.url).set(port=poolers[pool])
        return ScratchDatabase(url.render_as_string(hide_password=False))

    return route_via_pool


def assert_clean(pooled):
    """A closed session's locks go a moment after its client does."""
    servers.wait_until(lambda: pooled.run_sql(SESSION_STATE) == CLEAN, 20, "the pool to be clean")


def test_a_reader_shares_one_session_with_other_clients_and_leaves_nothing(direct, route_via_pool):
    direct.run_sql(f"ALTER DATABASE {sa.make_url(direct.url).database} SET DateStyle = 'SQL, DMY'")
    pooled = route_via_pool("single")
    with connect(pooled.url, "test") as db:
        query = "SELECT day, set_config('work_mem', '9MB', false) FROM t"
        assert next(db.read(query))[0].to_pylist() == [date(2026, 1, 31)]
        with db.snapshot(["t"]):
            assert [batch["day"][0].as_py() for batch in db.read_rows(db.describe_table("t"))] == [
                "2026-01-31"
            ]
        assert db.fetch_all("SHOW lock_timeout") == [("1min",)]
        with raises_error(UsageError, "connection.read_only"):
            db.execute("DELETE FROM t")
        assert pooled.run_sql("INSERT INTO t DEFAULT VALUES", SESSION_STATE) == CLEAN


@pytest.mark.parametrize("pool", ["transaction", "session"])
def test_a_writer_keeps_its_locks_and_settings_to_itself(direct, route_via_pool, pool):
    pooled = route_via_pool(pool)
    direct.run_sql("CREATE TABLE child (id int REFERENCES t DEFERRABLE INITIALLY DEFERRED)")
    with connect(pooled.url, "test", writable=True) as db:
        db.lock("t")
        ScriptRun(db).run("SET work_mem = '9MB'; CREATE TEMP TABLE mine (n int); PREPARE p AS SELECT 1")
        ScriptRun(db).run("BEGIN; INSERT INTO t DEFAULT VALUES; COMMIT; BEGIN; DELETE FROM t; ROLLBACK")
        assert read_last_inserted_id(db) == 2
        assert db.upsert("t", [pa.record_batch({"id": [2, 3]})], ["id"]) == (1, 0)
        with pytest.raises(InputError):  # at the commit
            db.execute("INSERT INTO child VALUES (99)")
        with pytest.raises(InputError):
            db.insert("t", [pa.record_batch({"id": [3]})])
        assert direct.run_sql("SELECT count(*) FROM t") == [(3,)]
        assert db.fetch_all("SHOW work_mem") == [("9MB",)]
        assert pooled.run_sql(SESSION_STATE) == [([], 1, 1, 0)]  # the catalogue shows the lock and the table
        holds_back_vacuum = "SELECT backend_xmin, backend_xid FROM pg_stat_activity WHERE pid = {}"
        assert direct.run_sql(holds_back_vacuum.format(db.driver.server_pid)) == [(None, None)]
        with connect(pooled.url, "other", writable=True) as other, pytest.raises(LockedError):
            other.lock("t")
    assert_clean(pooled)


@pytest.mark.parametrize("writable", [False, True])
def test_a_clients_time_zone_is_not_left_in_the_pool(route_via_pool, writable):
    pooled = route_via_pool("single")
    with connect(pooled.url, "test", writable=writable) as db:
        if writable:
            db.lock("t")
        db.use_client_zone(ZoneInfo("Asia/Tokyo"))
        assert db.fetch_all("SHOW TIME ZONE") == [("Asia/Tokyo",)]
    assert pooled.run_sql("SHOW TIME ZONE") != [("Asia/Tokyo",)]


def test_a_killed_writer_leaves_nothing(route_via_pool):
    pooled = route_via_pool("single")
    program = (
        "import os, sys; from subjob.databases import connect\n"
        "db = connect(sys.argv[1], 'test', writable=True); db.lock('t'); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", program, pooled.url]).returncode == -signal.SIGKILL
    assert_clean(pooled)


@pytest.mark.parametrize("pool", ["single", "session"])
def test_statements_that_cannot_run_in_a_transaction(direct, route_via_pool, pool):
    direct.run_sql(
        "CREATE PROCEDURE add_row() LANGUAGE plpgsql AS $$ BEGIN INSERT INTO t DEFAULT VALUES; COMMIT; END $$"
    )
    pooled = route_via_pool(pool)
    with connect(pooled.url, "test", writable=True) as db:
        ScriptRun(db, transaction=False).run("SELECT 1; VACUUM t; CREATE INDEX CONCURRENTLY ON t (day)")
        db.sql_rules.call_procedure("add_row", [])
        assert pooled.run_sql(SESSION_STATE) == CLEAN
        db.lock("t")
        with raises_error(UsageError, "pooler.session_in_use") as raised:
            db.sql_rules.call_procedure("add_row", [])
        assert "pool_mode=session" in raised.value.remedy
    assert direct.run_sql("SELECT count(*) FROM t") == [(2,)]
    assert_clean(pooled)


def test_a_url_can_say_that_the_pooler_is_in_session_mode(route_via_pool):
    with connect(f"{route_via_pool('session').url}?pool_mode=session", "test", writable=True) as db:
        db.lock("t")
        db.execute("VACUUM t")
        assert db.driver.pooled is None


def test_tables_are_copied_and_verified_between_two_pools(route_via_pool, new_database):
    source, target = route_via_pool("single"), route_via_pool("single", new_database("postgresql"))
    copy(source, target)
    source.run_sql("INSERT INTO t DEFAULT VALUES")
    copy(source, target, "upsert")
    assert find_differences(source, target) == []
    assert target.run_sql("SELECT count(*) FROM t") == [(2,)]
    assert_clean(source)
    assert_clean(target)


def test_a_copy_onto_itself_is_detected_through_the_pooler(direct, route_via_pool):
    pooled = route_via_pool("single")
    with connect(pooled.url, "source") as source, connect(direct.url, "target", writable=True) as target:
        assert source.copy_operations.has_common_table(target, ["t"])
        assert pooled.run_sql(SESSION_STATE) == CLEAN


def test_a_full_pool_times_out(route_via_pool):
    with connect(route_via_pool("single").url, "test", writable=True) as db:
        db.lock("t")
        with raises_error(TransientError, "database.no_response"):
            connect(f"{route_via_pool('single').url}?connect_timeout=2", "test")


def test_what_the_pooler_cannot_do_is_rejected_when_connecting(route_via_pool):
    for url in (
        route_via_pool("statement").url,
        f"{route_via_pool('transaction').url}?options=-csearch_path%3Dsales",
    ):
        with raises_error(ServiceError, "pooler.unsupported_configuration") as error:
            connect(url, "test", writable=True)
        assert not isinstance(error.value, TransientError)


def test_the_flows_work_in_transaction_mode(route_via_pool, new_database, set_keys, tmp_path):
    """With one server connection for the source, so that whatever is left there can be seen."""
    source, target = route_via_pool("single"), route_via_pool("transaction", new_database("postgresql"))
    set_keys({"connection.source": source.url, "connection.target": target.url})
    export_query("source", tmp_path / "exported.csv", table="t")
    assert source.run_sql(SESSION_STATE) == CLEAN
    load_file(tmp_path / "exported.csv", "target")
    run_sql("target", "SET work_mem = '9MB'; DELETE FROM exported WHERE day IS NULL")
    dump_tables("source", tmp_path / "dump")
    load_tables(tmp_path / "dump", "target")
    copy_tables("source", "target", if_exists="upsert")
    verify_tables("source", "target")
    assert (
        target.run_sql("SELECT * FROM exported")
        == target.run_sql("SELECT * FROM t")
        == [(1, date(2026, 1, 31))]
    )

    target.run_sql("DROP TABLE t")
    set_keys({"connection.source": route_via_pool("transaction").url})
    cdc_setup("source", "mirror")
    cdc_sync("source", "target", "mirror")
    source.run_sql("INSERT INTO t DEFAULT VALUES", "UPDATE t SET id = 7 WHERE id = 1")
    cdc_status("source")
    cdc_sync("source", "target", "mirror")
    cdc_remove("source", "mirror")
    assert target.run_sql("SELECT id FROM t ORDER BY id") == [(2,), (7,)]
    assert_clean(source)
    assert_clean(target)


def test_customer_360_works_in_transaction_mode(route_via_pool, new_database, set_keys, tmp_path):
    with MockApi(token="api-s3cret").serve_in_thread() as api:
        shop = Shop(
            route_via_pool("single"),
            route_via_pool("transaction", new_database("postgresql")),
            api,
            tmp_path,
        )
        create_transactions_table(shop.pos)
        insert_sales(shop.pos, *SALES)
        shop.write_members(*MEMBERS)
        set_keys(shop.keys)
        shop.run()
    assert shop.read_tiers()["C001"] == "GOLD"
    assert shop.warehouse.run_sql("SELECT count(*) > 0 FROM etl_events") == [(True,)]
    assert_clean(shop.pos)
    assert_clean(shop.warehouse)
