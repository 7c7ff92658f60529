"""Each wait has a timeout, and the timeouts that a user has set stay in effect."""

import socket
import sqlite3
import threading
from contextlib import closing

import pytest
import sqlalchemy as sa

from subjob.databases import connect
from subjob.errors import ServiceError, TransientError, UsageError
from tests.support import servers
from tests.support.errors import raises_error

SERVERS = ["mysql", "postgresql"]
SESSION_ID_QUERIES = {"mysql": "SELECT CONNECTION_ID()", "postgresql": "SELECT pg_backend_pid()"}


@pytest.mark.parametrize("engine", SERVERS)
def test_a_server_that_sends_no_greeting_times_out(engine):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"{engine}://user:secret@127.0.0.1:{silent.getsockname()[1]}/db?connect_timeout=1"
        with raises_error(TransientError, "database.unreachable"):
            connect(url, "test")


def test_connect_timeout_does_not_limit_a_mysql_statement(new_database):
    url, initial_threads = new_database("mysql").url, set(threading.enumerate())
    with connect(f"{url}?connect_timeout=600", "test") as db:
        assert db.fetch_all("SELECT 1") == [(1,)]
        assert db.driver._sock.gettimeout() is None
        new_threads = set(threading.enumerate()) - initial_threads
        assert not any(isinstance(thread, threading.Timer) for thread in new_threads)


@pytest.mark.parametrize(
    ("engine", "query", "expected"),
    [("mysql", "SELECT @@lock_wait_timeout", 60), ("postgresql", "SHOW lock_timeout", "1min")],
)
def test_a_wait_for_a_lock_is_limited_by_default(new_database, engine, query, expected):
    with connect(new_database(engine).url, "test") as db:
        assert db.fetch_all(query) == [(expected,)]


@pytest.mark.parametrize(
    ("engine", "locking"),
    [
        ("mysql", "LOCK TABLES t WRITE"),
        ("mysql", "UPDATE t SET n = 2"),
        ("postgresql", "LOCK TABLE t"),
        ("postgresql", "UPDATE t SET n = 2"),
    ],
)
def test_a_wait_for_a_lock_ends_and_names_the_holder(new_database, engine, locking):
    database = new_database(engine)
    database.run_sql("CREATE TABLE t (n int)", "CREATE TABLE u (n int)", "INSERT INTO t VALUES (1)")
    plain_engine = servers.create_plain_engine(database.url)
    with plain_engine.connect() as other_session, plain_engine.connect() as holder:
        for statement in ("BEGIN", "SELECT * FROM u"):
            other_session.exec_driver_sql(statement)
        identifier = holder.exec_driver_sql(SESSION_ID_QUERIES[engine]).scalar()
        for statement in ("BEGIN", locking):
            holder.exec_driver_sql(statement)
        with connect(f"{database.url}?lock_wait_timeout=0.1", "test", writable=True) as db:
            with raises_error(TransientError, "database.lock_timeout") as error:
                db.replace("t", [])
            assert f"session {identifier} (user admin" in error.value.cause
            assert db.is_alive()
    assert "lock_wait_timeout=" in error.value.remedy
    assert engine == "mysql" or f"is held by session {identifier} " in error.value.cause


def test_a_wait_for_a_sqlite_file_ends(new_database):
    database = new_database("sqlite")
    database.run_sql("CREATE TABLE t (n int)")
    with closing(sqlite3.connect(sa.make_url(database.url).database, isolation_level=None)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        with connect(f"{database.url}?lock_wait_timeout=0.05", "test", writable=True) as db:
            assert db.fetch_all("PRAGMA busy_timeout") == [(50,)]
            with raises_error(TransientError, "database.lock_timeout"):
                db.replace("t", [])


@pytest.mark.parametrize("scope", ["options", "url", "role", "database"])
def test_postgresql_keeps_the_users_timeouts(new_database, scope):
    database = new_database("postgresql").create_user()
    admin, url = new_database("postgresql"), sa.make_url(database.url)
    owner = {"role": f"ROLE {url.username}", "database": f"DATABASE {url.database}"}.get(scope)
    if owner:
        admin.run_sql(f"ALTER {owner} SET statement_timeout = '9s'", f"ALTER {owner} SET lock_timeout = '7s'")
    query = {
        "options": {"options": "-cstatement_timeout=9s -clock_timeout=7s"},
        "url": {"max_statement_time": "9", "lock_wait_timeout": "7"},
    }
    with connect(url.set(query=query.get(scope, {})), "test") as db:
        assert db.fetch_all("SHOW statement_timeout") + db.fetch_all("SHOW lock_timeout") == [
            ("9s",),
            ("7s",),
        ]


def test_server_wide_timeouts_are_disabled_except_lock_timeout():
    limits = ["--statement_timeout=9s", "--idle_in_transaction_session_timeout=9s", "--lock_timeout=7s"]
    with servers.start_postgresql("--fsync=off", *limits) as url, connect(url, "test") as db:
        shown = [db.fetch_all(f"SHOW {limit[2:-3]}")[0][0] for limit in limits]
    assert shown == ["0", "0", "7s"]


def test_mysql_keeps_the_users_statement_timeout(new_database):
    admin = new_database("mysql")
    with connect(f"{admin.url}?max_statement_time=9", "test") as db:
        is_mariadb = db.product == "MariaDB"
        limit = "SELECT @@max_statement_time" if is_mariadb else "SELECT @@max_execution_time / 1000"
        assert db.fetch_all(limit) == [(9,)]
    if is_mariadb:  # MySQL has no such limit for one user
        user = admin.create_user("GRANT SELECT ON * TO {user} WITH MAX_STATEMENT_TIME 7")
        with connect(user.url, "test") as db:
            assert db.fetch_all(limit) == [(7,)]


@pytest.mark.parametrize(
    ("engine", "slow"),
    [("mysql", "SELECT SLEEP(60) FROM t"), ("postgresql", "SELECT pg_sleep(60)::text FROM t")],
)
def test_a_statement_that_takes_too_long_is_not_retried(new_database, engine, slow):
    database = new_database(engine)
    database.run_sql("CREATE TABLE t (n int)", "INSERT INTO t VALUES (1), (2)")
    with connect(database.url, "test") as db:
        limit = {"MariaDB": "max_statement_time = 0.2", "MySQL": "max_execution_time = 200"}
        db.execute(f"SET {limit.get(db.product, 'statement_timeout = 200')}")
        with raises_error(ServiceError, "database.statement_timeout") as error:
            db.execute(slow)
        assert "max_statement_time=SECONDS" in error.value.remedy
    assert not isinstance(error.value, TransientError)


@pytest.mark.parametrize("value", ["0", "-1", "soon", "nan", "1e12"])
def test_an_invalid_timeout_is_rejected(database, value):
    with raises_error(UsageError, "connection.invalid_option", parameter="lock_wait_timeout"):
        connect(f"{database.url}?lock_wait_timeout={value}", "test")


@pytest.mark.parametrize("engine", SERVERS)
def test_tcp_keepalive_is_enabled(new_database, engine):
    with connect(new_database(engine).url, "test") as db:
        identifier = db.driver._sock.fileno() if engine == "mysql" else db.driver.fileno()
        with socket.fromfd(identifier, socket.AF_INET, socket.SOCK_STREAM) as sock:
            assert sock.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
            options = (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT)
            assert [sock.getsockopt(socket.IPPROTO_TCP, option) for option in options] == [60, 10, 6]


@pytest.mark.parametrize("engine", ["mysql", "sqlite"])
def test_an_unknown_option_is_rejected_with_a_suggestion(new_database, engine):
    with raises_error(UsageError, "connection.unknown_option", parameter="lock_wait_timeot") as raised:
        connect(f"{new_database(engine).url}?lock_wait_timeot=1", "test")
    assert "lock_wait_timeout" in raised.value.remedy
