"""A MySQL read returns exact values or an error, and cancelling it affects no other session."""

import threading
from random import Random

import pyarrow as pa
import pytest

from subjob.databases import connect
from subjob.databases.engines.mysql.driver import wire
from subjob.errors import InputError, SubjobError
from tests.support import servers
from tests.support.errors import raises_error
from tests.support.tables import copy, find_differences


@pytest.fixture
def mysql(new_database):
    database = new_database("mysql")
    database.run_sql("CREATE TABLE t (n int)", f"INSERT INTO t VALUES {', '.join(['(1)'] * 100)}")
    return database


def test_a_long_group_concat_is_not_truncated(mysql):
    query = "SELECT GROUP_CONCAT(REPEAT('x', 20000) SEPARATOR '') AS joined FROM t"
    with connect(mysql.url, "test") as db:
        assert len(next(db.read(query))[0][0].as_py()) == len(db.fetch_all(query)[0][0]) == 2_000_000


@pytest.mark.parametrize(
    "value",
    [
        "(SELECT GROUP_CONCAT(REPEAT('x', 20)) FROM t)",
        "REPEAT('x', @@max_allowed_packet + 1)",
        "CAST(1234.5 AS DECIMAL(3, 1))",
    ],
)
def test_a_value_that_the_server_truncates_with_a_warning_is_an_error(mysql, value):
    harmless = "SELECT count(*) FROM t WHERE CONCAT(n, 'x') + 0 = 1"  # 100 warnings
    query = f"SELECT ({harmless}) AS n, {value} AS v"
    with connect(mysql.url, "test") as db:
        db.execute("SET group_concat_max_len = 1024")
        for read in (db.read, db.fetch_all):
            with raises_error(InputError, "database.truncated_result"):
                list(read(query))
        assert next(db.read(harmless))[0].to_pylist() == [100]


def test_a_recursive_query_is_never_truncated(mysql):
    query = "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 5000) SELECT n FROM r"
    with connect(mysql.url, "test") as db, pytest.raises(SubjobError) as raised:
        list(db.read(query))
    # MariaDB truncates the result with a warning, and MySQL refuses the query.
    assert raised.value.id == "database.truncated_result" or raised.value.fields["status"] == 3636


def test_stopping_a_read_does_not_stop_a_query_on_another_server(mysql, monkeypatch):
    """A load balancer may send the connection that cancels to a server where the number is someone else's."""
    with (
        servers.start_mariadb() as other_url,
        servers.create_plain_engine(other_url).connect() as other_session,
        connect(mysql.url, "test") as db,
    ):
        results, blocking_query = [], "SELECT GET_LOCK('gate', 100)"
        thread = threading.Thread(
            target=lambda: results.append(other_session.exec_driver_sql(blocking_query).scalar())
        )
        with connect(other_url, "far") as other:
            other.execute("SELECT GET_LOCK('gate', 0)")
            thread.start()
            session_query = (
                "SELECT id FROM information_schema.processlist WHERE "
                f"info = {other.build_literal(blocking_query)}"
            )
            [(session_id,)] = servers.wait_until(lambda: other.fetch_all(session_query))
            monkeypatch.setattr(db.driver, "thread_id", lambda: session_id)
            monkeypatch.setattr(db, "_open", other._open)
            next(db.read("SELECT REPEAT('x', 3000) FROM t a, t b"))
            assert db.is_alive()
        thread.join()
    assert results == [1]


def test_the_fast_reader_supports_this_version_of_pymysql(mysql):
    with connect(mysql.url, "test") as db:
        assert db._reads_from_socket


def test_another_reader_takes_over_if_pymysqls_internals_change(mysql, new_database, monkeypatch):
    monkeypatch.setattr(wire, "_DRIVER_INTERNALS", (*wire._DRIVER_INTERNALS, "_renamed"))
    monkeypatch.delattr(wire, "describe_query")
    monkeypatch.delattr(wire, "read_columns")
    mysql.run_sql(
        "SET sql_mode = ''",
        "CREATE TABLE u (id bigint unsigned, f float, b bit(3), day date, t time(6), name text, data blob)",
        f"INSERT INTO u VALUES ({2**64 - 1}, 16777215, 5, 0, '-838:00:00.000001', 'Huế', X'00ff')",
        "INSERT INTO u (id, day) VALUES (1, '2026-01-31')",
    )
    target = new_database("postgresql")
    copy(mysql, target)
    assert find_differences(mysql, target) == []
    with connect(mysql.url, "test") as db:
        read = pa.Table.from_batches(db.read("SELECT id, name, data FROM u ORDER BY id DESC"))
        assert read.to_pylist()[0] == {"id": 2**64 - 1, "name": "Huế", "data": b"\0\xff"}
        with raises_error(InputError, "value.unfit"):
            list(db.read("SELECT f FROM u"))
        with raises_error(InputError, "database.truncated_result"):
            list(db.read("SELECT CAST(1234.5 AS DECIMAL(3, 1)) AS v"))


def test_values_that_look_like_the_start_of_a_packet(new_database):
    random = Random(1)
    pieces = [b"", b"\0", b"\0\0", b"\1\0\0", b"\5\0\0\1", b"x" * 250, b"plain"]
    weights = [1, 1, 1, 1, 1, 1, 100]
    rows = [(n, *(b"".join(random.choices(pieces, weights, k=2)) for _ in "ab")) for n in range(3_000)]
    database = new_database("mysql")
    values = ", ".join(f"({n}, X'{a.hex()}', X'{b.hex()}')" for n, a, b in rows)
    database.run_sql("CREATE TABLE t (n int PRIMARY KEY, a blob, b blob)", f"INSERT INTO t VALUES {values}")
    with connect(database.url, "test") as db:
        for first in range(0, len(rows), 300):
            read = pa.Table.from_batches(db.read(f"SELECT * FROM t WHERE n >= {first} ORDER BY n"))
            assert [tuple(row.values()) for row in read.to_pylist()] == rows[first:]
