"""since: only the changes are read, and none is missed."""

from datetime import datetime, timedelta
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from subjob.databases import connect
from subjob.errors import TransientError
from subjob.flows.copy_tables import copy_tables
from subjob.tables import incremental
from subjob.writing.cursors import Cursor
from tests.support.errors import assert_error
from tests.support.servers import create_plain_engine

OVERLAP = timedelta(hours=3)
ORDERS = "SELECT id, note FROM orders ORDER BY id"


@given(
    st.lists(st.tuples(st.integers(0, 2_000), st.integers(0, 119)), min_size=1, max_size=30),
    st.lists(st.integers(0, 2_200), max_size=15),
    st.integers(0, 2_000),
    st.booleans(),
)
def test_no_row_is_missed_that_commits_within_the_overlap(writes, loads, clocks_go_back_at, by_number):
    """Each row gets its value at one minute, and commits up to two hours later. One hour happens twice."""
    start = datetime(2020, 1, 1)

    def get_cursor_value(minute):
        local = start + timedelta(minutes=minute - 60 * (minute >= clocks_go_back_at))
        return Decimal(minute) if by_number else local

    cursor, copied = Cursor("id", "orders", "shop", "at"), set()
    for minute in [*sorted(loads), 2_200]:
        visible = {
            row: get_cursor_value(at) for row, (at, delay) in enumerate(writes) if at + delay <= minute
        }
        copied |= {row for row in visible if cursor.read_from is None or visible[row] >= cursor.read_from}
        now = start + timedelta(minutes=minute)
        cursor = cursor.advance(max(visible.values(), default=None), now, now, OVERLAP)
    assert len(copied) == len(writes)


@pytest.fixture
def create_databases(sandbox, new_database):
    def make(source_engine, target_engine, kind="timestamp"):
        source, target = new_database(source_engine), new_database(target_engine)
        source.run_sql(f"CREATE TABLE orders (id bigint PRIMARY KEY, note varchar(20), changed {kind})")
        sandbox.add_connection("shop", source.url)
        sandbox.add_connection("reports", target.url)
        return source, target

    return make


def copy_incrementally(sandbox, code=0, **options):
    """Return the input row count, or the error of a run that must fail."""
    result = sandbox.run(copy_tables, "shop", "reports", **{"since": "changed"} | options)
    assert result.code == code, result.message
    return result.error if code else result.counts.get("input", 0)


def insert_orders(database, *rows):
    values = ", ".join(f"({number}, 'new', {'NULL' if at is None else repr(at)})" for number, at in rows)
    database.run_sql(f"INSERT INTO orders VALUES {values}")


@pytest.mark.parametrize(
    "engines",
    [
        ("mysql", "postgresql", "timestamp NULL"),
        ("postgresql", "mysql", "timestamptz"),
        ("sqlite", "duckdb", "timestamp"),
        ("duckdb", "firebird", "timestamp"),
    ],
)
def test_late_equal_null_and_future_values(sandbox, create_databases, engines):
    source, target = create_databases(*engines)
    noon, future = "2020-06-01 12:00:00", "2037-01-01 00:00:00"
    insert_orders(source, (1, "2020-01-01 00:00:00"), (2, noon), (3, None), (4, future))
    assert copy_incrementally(sandbox) == 4
    insert_orders(source, (5, noon), (6, "2020-06-01 10:30:00"), (7, None), (8, "2020-06-02 00:00:00"))
    source.run_sql("UPDATE orders SET note = 'changed' WHERE id = 3")
    assert copy_incrementally(sandbox) == 7  # all but the first
    assert target.run_sql(ORDERS) == source.run_sql(ORDERS)
    copy_incrementally(sandbox, overlap_minutes=0)  # as if hours had passed
    copy_incrementally(sandbox, overlap_minutes=0)
    assert copy_incrementally(sandbox) == 4  # the newest row, the NULLs and the one from the future


def test_a_number_that_commits_late_is_found(sandbox, create_databases):
    source, target = create_databases("postgresql", "sqlite")
    with create_plain_engine(source.url).connect() as slow:
        slow.exec_driver_sql("BEGIN")
        slow.exec_driver_sql("INSERT INTO orders VALUES (50000, 'slow')")
        insert_orders(source, (49_999, None), (50_001, None))
        assert copy_incrementally(sandbox, since="id") == 2
        slow.exec_driver_sql("COMMIT")
    assert copy_incrementally(sandbox, since="id") == 3
    assert target.run_sql(ORDERS) == source.run_sql(ORDERS)


@pytest.mark.parametrize("engine", ["postgresql", "mysql"])
def test_the_cursor_waits_for_a_transaction_that_outlasts_the_overlap(
    sandbox, create_databases, engine, monkeypatch
):
    source, target = create_databases(engine, "sqlite")
    insert_orders(source, (1, "2020-01-01 00:00:00"))
    copy_incrementally(sandbox)
    with create_plain_engine(source.url).connect() as slow:
        slow.exec_driver_sql("BEGIN")
        slow.exec_driver_sql("INSERT INTO orders VALUES (2, 'slow', '2020-01-02')")
        insert_orders(source, (3, "2020-01-03 00:00:00"))
        for _ in range(2):
            copy_incrementally(sandbox, overlap_minutes=0)
        with monkeypatch.context() as patch:  # it commits when the snapshot has been taken
            highest = incremental._read_highest
            patch.setattr(
                incremental,
                "_read_highest",
                lambda *arguments: (highest(*arguments), slow.exec_driver_sql("COMMIT"))[0],
            )
            copy_incrementally(sandbox, overlap_minutes=0)
    copy_incrementally(sandbox)
    assert target.run_sql(ORDERS) == source.run_sql(ORDERS)


@pytest.mark.parametrize("stale_read_count", [1, 100])
def test_a_stale_list_of_mysql_transactions_is_not_trusted(new_database, monkeypatch, stale_read_count):
    database = new_database("mysql")
    database.run_sql("CREATE TABLE t (id int)")
    with connect(database.url, "shop") as db, create_plain_engine(database.url).connect() as writer:
        # This result stands for InnoDB's cache: another session's query, and no transaction that writes.
        writer.exec_driver_sql("BEGIN")
        writer.exec_driver_sql("INSERT INTO t VALUES (1)")
        stale_list = "(SELECT 'SELECT 1' AS trx_query, 0 AS trx_rows_modified, NOW() AS trx_started) AS cache"
        read_rows, replacements = db.fetch_all, iter([stale_list] * stale_read_count)

        def read_stale_rows(query, *parameters):
            table = "information_schema.innodb_trx"
            if table in query:
                query = query.replace(table, next(replacements, table))
            return read_rows(query, *parameters)

        monkeypatch.setattr(db, "fetch_all", read_stale_rows)
        monkeypatch.setattr("subjob.databases.engines.mysql.triggers.sleep", lambda seconds: None)
        assert db.sync_operations.read_oldest_transaction_age() >= timedelta(seconds=1)


@pytest.mark.parametrize("engine", ["sqlite", "mysql", "firebird"])
def test_a_number_far_above_the_rest_does_not_move_the_cursor(sandbox, create_databases, engine):
    source, target = create_databases(engine, "sqlite", "bigint")
    now = 1_800_000_000
    for row in (1, now), (2, 2_147_483_647), (3, now * 1_000), (4, None):
        insert_orders(source, row)
    copy_incrementally(sandbox)
    copy_incrementally(sandbox, overlap_minutes=0)
    insert_orders(source, (5, now + 60))
    copy_incrementally(sandbox)
    assert target.run_sql(ORDERS) == source.run_sql(ORDERS)


@pytest.mark.parametrize("kind", ["timestamptz", "text"])
def test_sqlite_text_with_other_offsets(sandbox, create_databases, kind):
    source, target = create_databases("sqlite", "sqlite", kind)
    insert_orders(source, (1, "2020-01-01T00:00:00Z"), (2, "2020-06-02T05:00:00Z"))
    copy_incrementally(sandbox)
    insert_orders(source, (3, "2020-06-01 22:00:00-08:00"))
    assert copy_incrementally(sandbox) == 2
    assert target.run_sql(ORDERS) == source.run_sql(ORDERS)


def test_the_cursor_commits_with_the_rows(sandbox, create_databases, monkeypatch):
    source, target = create_databases("sqlite", "postgresql")
    insert_orders(source, (1, "2020-01-01 00:00:00"))
    copy_incrementally(sandbox)
    before = target.run_sql("SELECT * FROM etl_cursors")
    insert_orders(source, (2, "2020-02-01 00:00:00"))

    def raise_connection_lost(*_):
        raise TransientError("Lost.")

    with monkeypatch.context() as patch:
        patch.setattr("subjob.writing.writer.store_cursor", raise_connection_lost)
        copy_incrementally(sandbox, 13, overlap_minutes=0)
    assert (target.run_sql(ORDERS), target.run_sql("SELECT * FROM etl_cursors")) == ([(1, "new")], before)


def test_everything_is_read_again_when_the_cursor_no_longer_holds(sandbox, create_databases):
    source, target = create_databases("sqlite", "sqlite")
    insert_orders(source, (1, "2020-01-01 00:00:00"), (2, "2020-02-01 00:00:00"), (3, "2020-03-01 00:00:00"))
    assert [copy_incrementally(sandbox), copy_incrementally(sandbox)] == [3, 1]
    copy_incrementally(sandbox, 2, where="id > 1", if_exists="upsert")  # the first row stays
    target.run_sql("DELETE FROM orders")
    assert copy_incrementally(sandbox) == 3
    copy_incrementally(sandbox, since=None, where="id = 1", if_exists="replace")
    assert copy_incrementally(sandbox) == 3
    source.run_sql("ALTER TABLE orders ADD COLUMN extra integer")
    assert copy_incrementally(sandbox, if_exists="upsert") == 3
    source.run_sql("DELETE FROM orders WHERE id = 3")  # as when a backup is restored
    assert copy_incrementally(sandbox) == 2


def test_a_tables_file_and_what_is_refused(sandbox, create_databases):
    source, _ = create_databases("sqlite", "sqlite")
    source.run_sql("CREATE TABLE notes (id integer PRIMARY KEY)", "INSERT INTO notes VALUES (1)")
    insert_orders(source, (1, "2020-01-01 00:00:00"), (2, "2020-02-01 00:00:00"))
    assert_error(
        copy_incrementally(sandbox, 11), "column.not_found", column="changed"
    )  # notes has no such column
    assert_error(
        copy_incrementally(sandbox, 11, tables=["orders"], since="note"), "cursor.unsupported_column"
    )
    assert_error(copy_incrementally(sandbox, 11, tables=["orders"], if_exists="append"), "parameter.conflict")
    path = sandbox.add_file("tables.yaml", 'tables: {"*": {}, orders: {since: changed, name: sales}}')
    options = {"since": None, "tables_file": path, "if_exists": "upsert"}
    assert [
        copy_incrementally(sandbox, **options),
        copy_incrementally(sandbox, dry_run=True, **options),
        copy_incrementally(sandbox, **options),
    ] == [
        3,
        0,
        2,
    ]
