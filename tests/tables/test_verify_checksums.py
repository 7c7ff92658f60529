"""The servers' checksums are equal only for equal tables, and verify-tables then reads no rows."""

import math
import struct
from random import Random

import pytest

from subjob.databases import connect
from subjob.sources.tables import TableSource
from subjob.tables import verify
from tests.support.random_tables import SEEDS, TYPES, create_random_tables
from tests.support.servers import create_plain_engine
from tests.support.tables import copy, execute_ansi_sql, find_differences

SERVERS = ["mysql", "postgresql"]


@pytest.fixture(params=SERVERS)
def server(request, new_database):
    return new_database(request.param)


def insert(database, rows):
    with create_plain_engine(database.url).connect() as connection:
        connection.exec_driver_sql(f"INSERT INTO t VALUES ({', '.join(['%s'] * len(rows[0]))})", rows)


def read_checksums(database, count):
    """The checksum of the rows of t for each n, without that column."""
    with connect(database.url, "test") as db, db.snapshot(["t"]):
        table = db.describe_table("t")
        return [
            db.copy_operations.compute_checksums(table.select_columns(table.names[1:]), f"n = {n}").get(0)
            for n in range(count)
        ]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("other", SERVERS)
def test_a_copy_is_the_same_both_by_checksums_and_by_rows(server, other, seed, new_database, monkeypatch):
    target = new_database(other)
    create_random_tables(server, f"checksums {other} {seed}")
    copy(server, target)
    with monkeypatch.context() as patch:
        patch.setattr(verify, "_compare_rows", lambda result, *_: result.findings.append("rows were read"))
        assert find_differences(server, target) == []
    monkeypatch.setattr(verify, "_skip_equal_slices", lambda sides, key: (0, sides))
    assert find_differences(server, target) == []


@pytest.mark.parametrize("other", SERVERS)
def test_only_the_slices_that_differ_are_read_and_the_result_is_the_same(
    server, other, new_database, monkeypatch
):
    target, rows = new_database(other), [("a", number, number) for number in range(-1_500, 1_500)]
    server.run_sql("CREATE TABLE t (shop varchar(5), id int, v int, PRIMARY KEY (shop, id))")
    target.run_sql("CREATE TABLE t (shop varchar(5), id bigint, v int)")
    insert(server, rows)
    insert(target, [*rows[1:], ("a", None, 0), ("a", 7, 7), ("a", 9_000, 0)])
    target.run_sql("UPDATE t SET v = 0 WHERE id IN (-3, 1021, 1400)")

    def compare():
        with (
            connect(server.url, "a") as source_db,
            connect(target.url, "b") as target_db,
            source_db.snapshot(["t"]),
            target_db.snapshot(["t"]),
        ):
            source, progress = TableSource(source_db, source_db.describe_table("t"), "id <> 5 -- a note"), []
            return verify.compare_table(source, target_db, "t", progress.append), sum(progress[1:])

    result, rows_read = compare()
    assert (result.source_row_count, result.missing_count, result.extra_count, result.changed_count) == (
        2_999,
        1,
        4,
        3,
    )
    assert rows_read < 50
    monkeypatch.setattr(verify, "_skip_equal_slices", lambda sides, key: (0, sides))
    assert compare() == (result, 2_999 + 3_002)


@pytest.mark.parametrize("seed", SEEDS)
def test_values_of_every_type_have_one_checksum_only_if_they_are_equal(server, seed):
    rng, types = Random(seed), TYPES[server.engine]
    server.run_sql(f"CREATE TABLE t (n int, {', '.join(f'c{n} {kind}' for n, kind in enumerate(types))})")
    insert(server, [(n, *(generate(rng) if n else None for generate in types.values())) for n in range(7)])
    with connect(server.url, "test") as db, db.snapshot(["t"]):
        table = db.describe_table("t")
        for name in table.names[1:]:
            column, wheres = table.select_columns([name]), [f"n = {n}" for n in range(7)]
            values = [
                rows[0][0] for where in wheres for rows in db.copy_operations.iter_raw_rows(column, where)
            ]
            sums = [db.copy_operations.compute_checksums(column, where) for where in wheres]
            assert list(map(sums.index, sums)) == list(map(values.index, values)), table[name].native


@pytest.mark.parametrize("seed", SEEDS)
def test_each_float_has_its_own_checksum_and_the_same_on_both_engines(mysql, postgresql, seed):
    rng = Random(seed)
    numbers = [0.0, 5e-324, 2.0**-1022, 0.1, 1.0, 2**0.5, 2.0**53, 2.209193566310236e17, 1e23, 2.0**1023]
    numbers += [struct.unpack("d", struct.pack("Q", rng.randrange(0x7FF << 52)))[0] for _ in range(15)]
    near = {math.nextafter(number, towards) for number in numbers for towards in (-1, number, math.inf)}
    numbers = sorted({sign * number for number in (*near, 1.7976931348623157e308) for sign in (1, -1)})
    results = []
    for database in (mysql, postgresql):
        database.run_sql("CREATE TABLE t (n int, v double precision)")
        insert(database, list(enumerate(numbers)))
        results.append(read_checksums(database, len(numbers)))
    assert results[0] == results[1]
    assert len(set(results[0])) == len(numbers)


def test_nan_and_the_infinities_have_their_own_checksums(postgresql):
    postgresql.run_sql("CREATE TABLE t (n int, v float8)")
    insert(postgresql, list(enumerate([math.nan, math.inf, -math.inf, 0.0, None])))
    assert len(set(read_checksums(postgresql, 5))) == 5


def test_moving_values_between_columns_or_rows_changes_the_checksum(server):
    texts = [None, "", ",", "0:", "1:,", ",0:", "a", "A", "a "]
    tables = [[(a, b, None, None)] for a in texts for b in texts]
    tables += [[(None, None, *pair)] for pair in [(1, 23), (12, 3), (23, 1), (1, None), (None, 1), (0, None)]]
    first, second, swapped = ("a", "b", 1, 2), ("c", "d", 3, 4), [("a", "d", 1, 2), ("c", "b", 3, 4)]
    tables += [[], [first], [first, first], [second, second], [first, second], swapped]
    tables += [[first, first, second], [first, second, second]]
    server.run_sql("CREATE TABLE t (n int, a text, b text, c int, d int)")
    insert(server, [(n, *row) for n, rows in enumerate(tables) for row in rows])
    assert len(set(read_checksums(server, len(tables)))) == len(tables)


def test_zero_dates_and_zeros_after_the_point_need_no_reading(mysql, postgresql, monkeypatch):
    execute_ansi_sql(
        mysql,
        "CREATE TABLE t (a date, b datetime(3), c decimal(9,4) zerofill, d time(2), e float(5,2), f point)",
        "INSERT INTO t VALUES ('0000-00-00', '0000-00-00', 100, '00:00:10', 0.001, POINT(1, 2))",
        "INSERT INTO t VALUES ('2000-10-10', '2000-10-10 10:10:10.1', 0, '10:00:00.5', 0.01, NULL)",
    )
    copy(mysql, postgresql)
    postgresql.run_sql("ALTER TABLE t ALTER c TYPE numeric(20,9)")
    monkeypatch.delattr(verify, "_compare_rows")
    assert find_differences(mysql, postgresql) == []


def test_rows_that_are_too_long_for_mysql_to_join_are_still_compared(new_database):
    source, target = new_database("mysql"), new_database("mysql")
    for database, last in ((source, "a"), (target, "b")):
        half = "REPEAT('x', @@max_allowed_packet DIV 2)"
        database.run_sql(
            "CREATE TABLE t (id int PRIMARY KEY, a longtext, b longtext) ENGINE = MyISAM",
            f"INSERT INTO t VALUES (1, {half}, CONCAT({half}, '{last}'))",
        )
    assert find_differences(source, target) == ["t: key id=1 differs in b"]
    with connect(source.url, "test") as db:
        if db.product == "MariaDB":  # on MySQL, only an administrator may set it
            db.execute("SET max_error_count = 0")  # as if other warnings had filled the list
        assert db.copy_operations.compute_checksums(db.describe_table("t"), "") is None


def test_a_checksum_that_runs_out_of_time_leaves_the_snapshot_usable(postgresql):
    postgresql.run_sql("CREATE TABLE t AS SELECT 1 AS n")
    with connect(postgresql.url, "test") as db, db.snapshot(["t"]):
        # A time limit cancels the statement in the same way.
        cancelled = "CASE WHEN pg_cancel_backend(pg_backend_pid()) THEN pg_sleep(60) IS NULL END"
        assert db.copy_operations.compute_checksums(db.describe_table("t"), cancelled) is None
        assert db.count_rows("t") == 1
