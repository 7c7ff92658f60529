"""Databases that have no fast path: each value is stored exactly, or rejected."""

import re
import sys
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest
import sqlalchemy as sa
from hypothesis import given, settings
from hypothesis import strategies as st
from psycopg.adapt import Loader

from subjob.databases import connect, connect_for_dry_run, statements
from subjob.databases.generic import rows as generic_rows
from subjob.databases.scripts import ScriptRun
from subjob.errors import InputError, LockedError, ServiceError, SubjobError, TransientError, UsageError
from subjob.schemas import Column, Schema, Type
from subjob.schemas.physical import ForeignKey
from tests.support.databases import GENERIC_ENGINES
from tests.support.errors import raises_error
from tests.support.servers import reserve_port

ALL_TYPES = Schema(
    [
        Column("id", Type.INTEGER, key=True),
        Column("order", length=20),
        Column("Long text 50% :x"),
        Column("big", Type.BIGINT),
        Column("price", Type.DECIMAL, precision=18, scale=4),
        Column("ratio", Type.FLOAT),
        Column("flag", Type.BOOLEAN),
        Column("day", Type.DATE),
        Column("clock", Type.TIME),
        Column("moment", Type.TIMESTAMP),
        Column("instant", Type.TIMESTAMPTZ),
        Column("data", Type.BINARY),
    ]
)
LAST = datetime(9999, 12, 31, 23, 59, 59)
VALUES = [
    (1, "", "it's \\ 100% :x\n😀 ", -(2**63), Decimal("99999999999999.9999"), 0.1 + 0.2, True, date.min),
    (2, "Hà Nội ", "x" * 40_000, 2**63 - 1, Decimal("-0.0001"), -1e-300, False, date.max),
]
MORE_VALUES = [
    (time(0), LAST, datetime(2026, 3, 29, 1, 30, tzinfo=UTC), b"\0\xff'"),
    (time(23, 59, 59), datetime(1899, 12, 30), datetime(1969, 12, 31, 23, tzinfo=UTC), b""),
]
ROWS = [*(a + b for a, b in zip(VALUES, MORE_VALUES, strict=True)), (3, *[None] * 11)]
ITEMS = Schema([Column("id", Type.INTEGER, key=True), Column("name", length=9)])


def build_batches(schema, rows):
    return [pa.record_batch(list(map(list, zip(*rows, strict=True))), schema=schema.arrow)]


def read_tuples(db, query, schema=None):
    return [tuple(row.values()) for item in db.read(query, schema) for row in item.to_pylist()]


def read_table(db, table):
    return read_tuples(
        db, statements.select(db, table, order_by=db.read_schema(table).names[:1]), db.read_schema(table)
    )


@pytest.fixture(params=GENERIC_ENGINES)
def database(request, new_database):
    return new_database(request.param)


@pytest.fixture
def db(database):
    with connect(database.url, "shop", writable=True) as db:
        yield db


def test_every_type_round_trips(db, database):
    with db.create_table_atomically("t", ALL_TYPES) as name:
        assert db.insert(name, build_batches(ALL_TYPES, ROWS)) == 3
    assert read_tuples(db, statements.select(db, "t", order_by=["id"]), ALL_TYPES) == ROWS
    assert db.read_schema("t")["instant"].type is Type.TIMESTAMPTZ
    assert database.run_sql("SELECT price, big FROM t WHERE id = 1") == [(ROWS[0][4], ROWS[0][3])]
    assert db.upsert("t", build_batches(ALL_TYPES, ROWS), ["id"]) == (0, 0)
    swapped = [(number, *row[1:]) for number, row in zip((3, 1, 2), ROWS, strict=True)]
    assert db.upsert("t", build_batches(ALL_TYPES, swapped), ["id"]) == (0, 3)
    assert read_tuples(db, statements.select(db, "t", where={"order": "Hà Nội "}, columns=["id"])) == [(1,)]


@pytest.mark.parametrize("max_lookup_rows", [0, 100])
def test_upsert_and_delete(db, monkeypatch, max_lookup_rows):
    monkeypatch.setattr(generic_rows, "_MAX_LOOKUP_ROWS", max_lookup_rows)
    pairs = Schema([Column("a", key=True), Column("b", Type.INTEGER, key=True), Column("name", length=9)])
    db.create_table("t", pairs)
    assert db.upsert("t", build_batches(pairs, [("x", 1, "a"), ("x", 2, "b")]), ["a", "b"]) == (2, 0)
    assert db.upsert(
        "t", build_batches(pairs, [("x", 1, "a"), ("x", 2, None), ("y", 1, "c")]), ["a", "b"]
    ) == (1, 1)
    with raises_error(InputError, "key.duplicate") as raised:
        db.upsert("t", build_batches(pairs, [("z", 1, "a"), ("z", 1, "b")]), ["a", "b"])
    assert "a=z, b=1" in raised.value.cause
    assert db.delete("t", build_batches(pairs.reduce("a", "b"), [("x", 1), ("y", 2)])) == 1
    assert read_table(db, "t") == [("x", 2, None), ("y", 1, "c")]


def test_a_key_that_equals_a_stored_one_by_collation_updates_its_row(new_database):
    database = new_database("generic-mysql")
    database.run_sql("CREATE TABLE t (code varchar(9), n int)", "INSERT INTO t VALUES ('A', 1)")
    with connect(database.url, "shop", True) as db:
        assert db.upsert("t", [pa.record_batch({"code": ["a", "b"], "n": [2, 3]})], ["code"]) == (1, 1)
        assert db.compute_collation_keys("t", db.describe_table("t")["code"], ["HÀ01", "ha01", "ha02"]) == [
            "ha01",
            "ha01",
            "ha02",
        ]
    assert database.run_sql("SELECT * FROM t") == [("a", 2), ("b", 3)]


@pytest.mark.parametrize("engine", ["firebird", "generic-mysql"])
@pytest.mark.parametrize("has_key", [True, False])
def test_a_truncated_fraction_of_a_second_is_detected(new_database, engine, has_key):
    schema = Schema([Column("id", Type.INTEGER, key=has_key), Column("at", Type.TIMESTAMP)])
    exact_second, fractional = datetime(2026, 1, 1), datetime(2026, 1, 1, 0, 0, 0, 123456)
    with connect(new_database(engine).url, "shop", True) as db:
        db.create_table("t", schema)
        db.insert("t", build_batches(schema, [(1, exact_second)]))
        with raises_error(InputError, "value.unfit", column="at", row=2):
            db.insert("t", build_batches(schema, [(2, exact_second), (3, fractional)]))
        with raises_error(InputError, "value.unfit", column="at", row=1) as raised:
            db.upsert("t", build_batches(schema, [(1, fractional)]), ["id"])
        assert "key id=1" in raised.value.cause
        assert read_table(db, "t") == [(1, exact_second)]


def test_empty_text_that_becomes_null_is_detected(new_database):
    database = new_database("firebird")
    database.run_sql(
        "CREATE TABLE t (id int PRIMARY KEY, name varchar(9))",
        "CREATE TRIGGER like_oracle FOR t BEFORE INSERT AS BEGIN new.name = NULLIF(new.name, ''); END",
    )
    with (
        connect(database.url, "shop", True) as db,
        raises_error(InputError, "value.unfit", column="name", row=2) as raised,
    ):
        db.insert("t", build_batches(ITEMS, [(1, "a"), (2, "")]))
    assert "key id=2" in raised.value.cause
    assert database.run_sql("SELECT * FROM t") == []


@pytest.mark.parametrize(
    ("engine", "declared", "value", "reason"),
    [
        ("duckdb", "timestamp_ns", "'2026-01-01 00:00:00.123456789'", "truncates the fraction"),
        ("duckdb", "date", "'infinity'", "no exact form"),
        ("duckdb", "int[]", "[1]", "can't be copied|as a list"),
        ("duckdb", "interval", "'1 month'", "can't be copied|no exact form"),
        ("generic-postgresql", "interval", "'1 month'", "can't be copied|no exact form"),
        ("generic-mysql", "time", "'838:59:59'", "not a time of day|can't be read"),
        ("generic-mysql", "date", "'0000-00-00'", "as a str|can't be read"),
    ],
)
def test_a_value_that_the_driver_would_change_is_rejected(new_database, engine, declared, value, reason):
    database = new_database(engine)
    allow_zero_dates = ["SET sql_mode = ''"] if engine == "generic-mysql" else []
    database.run_sql(*allow_zero_dates, f"CREATE TABLE t (v {declared})", f"INSERT INTO t VALUES ({value})")
    with connect(database.url, "shop") as db:
        for batches in (
            db.read_rows(db.describe_table("t")),
            db.read("SELECT v FROM t", db.read_schema("t")),
        ):
            with raises_error(InputError, "value.unfit", column="v") as raised:
                list(batches)
            assert re.search(reason, raised.value.cause)


@pytest.mark.parametrize(
    ("declared", "value", "convert", "reason"),
    [
        ("numeric(20,2)", "123456789012345678.91", float, "rounds the number"),
        ("timestamptz", "'2026-01-01 12:00+00'", lambda text: datetime.fromisoformat(text[:19]), "time zone"),
    ],
)
def test_a_driver_that_loses_digits_or_zones_is_detected(new_database, declared, value, convert, reason):
    class Lossy(Loader):
        def load(self, data):
            return convert(bytes(data).decode())

    database = new_database("generic-postgresql")
    database.run_sql(f"CREATE TABLE t AS SELECT {value}::{declared} AS v")
    with connect(database.url, "shop") as db:
        db.driver.adapters.register_loader(declared.partition("(")[0], Lossy)
        with raises_error(InputError, "value.unfit", column="v") as raised:
            read_tuples(db, "SELECT v FROM t")
        assert reason in raised.value.cause
        with raises_error(InputError, "value.unfit", column="v"):
            list(db.read_rows(db.describe_table("t")))


def test_a_float_of_32_bits_keeps_its_digits(new_database):
    database = new_database("generic-mysql")
    database.run_sql("CREATE TABLE t (v float)", "INSERT INTO t VALUES (16777216)")
    with connect(database.url, "shop") as db:
        assert read_table(db, "t") == [(16777216.0,)]
        with raises_error(InputError, "value.unfit", column="v"):
            read_tuples(db, "SELECT v FROM t")


def test_a_querys_types_come_from_its_values(db):
    db.create_table("t", ALL_TYPES)
    db.insert("t", build_batches(ALL_TYPES, ROWS))
    query = f"SELECT MAX(price), MIN(ratio) AS r, COUNT(*) AS n, MAX({db.quote('moment')}) AS m FROM t"
    assert read_tuples(db, query) == [(ROWS[0][4], -1e-300, 3, LAST)]
    assert read_tuples(db, f"WITH w AS (SELECT {db.quote('day')} FROM t WHERE id = 1) SELECT * FROM w") == [
        (date.min,)
    ]


def test_a_failed_load_leaves_no_table(db, database):
    with pytest.raises(InputError) as raised, db.create_table_atomically("t", ITEMS) as name:
        db.insert(name, build_batches(ITEMS, [(7654321, "secret"), (7654321, "secret")]))
    assert "secret" not in str(raised.value)
    assert database.list_tables() == []


def test_a_failed_part_fails_a_transaction_without_savepoints(db):
    db.create_table("t", ITEMS)

    def write():
        with db.transaction():
            db.insert("t", build_batches(ITEMS, [(1, "a")]))
            with pytest.raises(InputError):
                db.insert(
                    "t",
                    build_batches(ITEMS, [(2, "b")]) + build_batches(ITEMS, [(1, "c")]),
                )

    if db.has_savepoints:
        write()
    else:
        with raises_error(ServiceError, "transaction.aborted"):
            write()
    assert read_table(db, "t") == [(1, "a")] * db.has_savepoints


def test_replacing_a_parent_does_not_cascade(new_database):
    database = new_database("firebird")
    database.run_sql(
        "CREATE TABLE parent (id int PRIMARY KEY, name varchar(9))",
        "CREATE TABLE child (id int REFERENCES parent ON DELETE CASCADE)",
        "INSERT INTO parent VALUES (1, 'a')",
        "INSERT INTO child VALUES (1)",
    )
    with (
        connect(database.url, "shop", True) as db,
        raises_error(UsageError, "table.referenced", table="parent") as raised,
    ):
        db.replace("parent", build_batches(ITEMS, [(1, "b")]))
    assert "child" in raised.value.cause
    assert database.run_sql("SELECT * FROM child") == [(1,)]


def test_a_lock_lasts_until_its_connection_ends(database):
    with connect(database.url, "second", True) as second:
        with connect(database.url, "first", True) as first:
            first.lock("t")
            second.lock("u")
            assert not second.try_lock("T")
        second.lock("t")
        assert second.list_tables() == []


def test_a_commit_that_fails_leaves_the_connection_usable(new_database):
    database = new_database("firebird")
    database.run_sql("CREATE TABLE t (id int)", *["INSERT INTO t VALUES (1)"] * 2)
    with connect(database.url, "run", True) as db:
        with pytest.raises(InputError):
            db.execute("CREATE UNIQUE INDEX one ON t (id)")  # Firebird builds it at the commit
        assert db.count_rows("t") == 2


def test_a_second_run_gets_a_lock_error(new_database):
    url = new_database("duckdb").url
    with connect(url, "first", True) as first, connect(url, "second", True) as second:
        first.lock("t")
        with pytest.raises(LockedError):
            second.lock("main.t")


def test_a_snapshot_does_not_see_later_rows(db, database):
    db.create_table("t", ITEMS)
    with connect(database.url, "reader") as reader:
        with reader.snapshot(["t"]):
            assert reader.count_rows("t") == 0
            db.insert("t", build_batches(ITEMS, [(1, "a")]))
            assert reader.count_rows("t") == 0
        assert reader.count_rows("t") == 1
        with raises_error(UsageError, "connection.read_only"):
            reader.execute("DROP TABLE t")


def test_a_script_runs_in_a_transaction(db):
    script = "CREATE TABLE t (id int); INSERT INTO t VALUES (:n); SELECT id FROM t WHERE id IN :some"
    outcomes = ScriptRun(db, {"n": 7, "some": [7, 8]}).run(script)
    assert [(item.row_count, item.first_rows) for item in outcomes] == [(None, ()), (1, ()), (1, ((7,),))]
    with pytest.raises(SubjobError) as raised:
        ScriptRun(db).run("DELETE FROM t;\nSELECT * FROM gone")
    assert raised.value.fields["line"] == 2
    assert "Nothing was committed" in raised.value.remedy
    assert read_table(db, "t") == [(7,)]


def test_a_table_numbers_its_rows(db):
    db.create_table("t", ITEMS, serial="id")
    db.execute(db.table("t", ITEMS.reduce("name")).insert(), [{"name": "a"}, {"name": "b"}])
    db.insert("t", [pa.record_batch({"name": ["c"]})])
    db.upsert("t", build_batches(ITEMS, [(3, "d"), (9, "e")]), ["id"])
    assert read_table(db, "t") == [(1, "a"), (2, "b"), (3, "d"), (9, "e")]


def test_names_on_an_engine_that_stores_them_in_capitals(new_database):
    database = new_database("firebird")
    database.run_sql('CREATE TABLE "low" ("id" int PRIMARY KEY, "Name" varchar(9))')
    with connect(database.url, "shop", True) as db:
        db.create_table("ITEMS", Schema([Column("ID", Type.INTEGER), Column("name")]))
        for table in ("ITEMS", "low"):
            db.insert(table, build_batches(ITEMS, [(1, "a")]))
            assert db.upsert(table, build_batches(ITEMS, [(1, "b")]), ["id"]) == (0, 1)
            assert read_table(db, table) == [(1, "b")]
        assert sorted(db.list_tables()) == ["items", "low"]
        with raises_error(UsageError, "identifier.invalid") as raised:
            db.create_table("é" * 16, ITEMS)
        assert "31 bytes" in raised.value.cause
        with raises_error(UsageError, "database.schemas_unsupported"):
            db.create_table("mart.items", ITEMS)
    assert database.run_sql("SELECT id, name FROM items") == [(1, "b")]


@pytest.mark.parametrize("engine", ["duckdb", "generic-postgresql"])
def test_a_table_in_another_schema(new_database, engine):
    database = new_database(engine)
    database.run_sql("CREATE SCHEMA mart")
    with connect(database.url, "shop", True) as db:
        db.create_table("mart.items", ITEMS)
        db.replace(db.resolve_table("MART.Items"), build_batches(ITEMS, [(1, "a")]))
        assert (db.list_tables(), db.list_tables("mart")) == ([], ["mart.items"])
    assert database.run_sql("SELECT * FROM mart.items") == [(1, "a")]


def test_a_wrong_password_is_not_retried_and_a_closed_port_is(new_database):
    database = new_database("firebird")
    with raises_error(ServiceError, "database.login_failed") as raised:
        connect(database._replace_url_parts(password="not-this-one").url, "shop")
    assert not isinstance(raised.value, TransientError)
    with raises_error(TransientError, "database.unreachable"):
        connect(database._replace_url_parts(port=reserve_port()).url, "shop")


@pytest.mark.parametrize(("engine", "module"), [("oracle", "oracledb"), ("mssql", "pymssql")])
def test_a_missing_driver_names_its_extra(monkeypatch, engine, module):
    monkeypatch.setitem(sys.modules, module, None)
    with raises_error(UsageError, "connection.driver_missing") as raised:
        connect(f"{engine}://user:secret@127.0.0.1:{reserve_port()}/shop", "shop")
    assert f".[{engine}]" in raised.value.remedy


def test_a_dry_run_creates_no_file(tmp_path):
    with connect_for_dry_run(sa.make_url(f"duckdb:///{tmp_path}/new.duckdb"), "shop") as db:
        assert db.list_tables() == []
    assert list(tmp_path.iterdir()) == []


@settings(max_examples=10)
@given(
    st.lists(
        st.tuples(
            st.none() | st.text(),
            st.none() | st.decimals(-(10**13), 10**13, places=4),
            st.none() | st.floats(allow_nan=False),
            st.none() | st.datetimes(),
            st.none() | st.binary(),
        ),
        min_size=1,
    )
)
def test_arbitrary_values_round_trip(new_database, rows):
    schema = ALL_TYPES.reduce("id", "Long text 50% :x", "price", "ratio", "moment", "data")
    rows = [(number, *row) for number, row in enumerate(rows)]
    with connect(new_database("duckdb").url, "shop", True) as db:
        db.create_table("t", schema)
        db.insert("t", build_batches(schema, rows))
        assert read_table(db, "t") == rows
        assert db.upsert("t", build_batches(schema, rows), ["id"]) == (0, 0)


def test_a_row_without_a_parent_is_found(db):
    for table in ("parent", "child"):
        db.create_table(table, ITEMS)
        db.insert(table, build_batches(ITEMS, [(1, "a")]))
    key = ForeignKey("child_parent", "child", ("id",), "parent", ("id",))
    db.copy_operations.check_orphans(key)
    db.insert("child", build_batches(ITEMS, [(2, "b")]))
    with raises_error(InputError, "foreign_key.orphan_row", table="child") as raised:
        db.copy_operations.check_orphans(key)
    assert "id=2" in raised.value.cause
