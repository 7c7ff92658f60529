"""Arrow batches in and out of each engine."""

from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest
import sqlalchemy as sa

from subjob.databases import connect
from subjob.errors import InputError, UsageError
from subjob.schemas.logical import Column, Schema, Type
from tests.support.errors import raises_error

EVERY_TYPE = Schema(
    [
        Column("order", Type.BIGINT, key=True, nullable=False),
        Column("Số điện thoại", length=20),
        Column('a"b'),
        Column("50%", Type.DECIMAL, precision=30, scale=10),
        Column("x:y", Type.FLOAT),
        Column("a`b", Type.BOOLEAN),
        Column("day", Type.DATE),
        Column("clock", Type.TIME),
        Column("local", Type.TIMESTAMP),
        Column("moment", Type.TIMESTAMPTZ),
        Column("bytes", Type.BINARY),
    ]
)
ROWS = [
    (
        1,
        "",
        "\ufeff'\"\\N\r\n\\.\n\t,🙂",
        Decimal("1e-10"),
        0.1,
        True,
        date(1, 1, 1),
        time(0),
        datetime(2026, 1, 31),
        datetime(1960, 1, 1, tzinfo=UTC),
        b"",
    ),
    (
        2,
        "NULL ",
        "\\",
        Decimal("-" + "9" * 20),
        5e-324,
        False,
        date(9999, 12, 31),
        time(23, 59, 59, 999999),
        datetime(2026, 1, 31, 1, 2, 3, 4),
        datetime(2100, 1, 1, 0, 0, 0, 1, tzinfo=UTC),
        bytes(range(256)),
    ),
    (2**63 - 1, *[None] * 10),
]
PEOPLE = Schema([Column("id", length=5, key=True), Column("name", length=5), Column("seen", Type.INTEGER)])


def build_batches(schema, rows):
    return [
        pa.RecordBatch.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema.arrow)
    ]


def to_tuples(read):
    return [
        row for batch in read for row in zip(*(column.to_pylist() for column in batch.columns), strict=True)
    ]


@pytest.fixture
def db(database):
    with connect(database.url, "test", writable=True) as db:
        yield db


@pytest.mark.parametrize("name", ["order", "Số điện thoại", 'a"b', "50%", "x:y", "a :b %s"])
def test_every_type_round_trips_under_any_name(db, name):
    db.create_table(name, EVERY_TYPE)
    assert db.list_tables() == [name]
    assert db.read_schema(name) == EVERY_TYPE
    assert db.insert(name, build_batches(EVERY_TYPE, ROWS)) == 3
    table = db.table(name)
    assert to_tuples(db.read(table.select().order_by(table.c.order), EVERY_TYPE)) == ROWS
    assert db.upsert(name, build_batches(EVERY_TYPE, ROWS), ["order"]) == (0, 0)
    assert db.delete(name, build_batches(EVERY_TYPE.reduce("order"), [(1,), (7,)])) == 1
    assert db.replace(name, build_batches(EVERY_TYPE, ROWS[:1])) == 1
    db.lock(name)
    db.check_privileges(read=[name], write=[name, "missing"])


@pytest.mark.parametrize("column", EVERY_TYPE.names)
def test_a_value_of_each_type_finds_its_row(db, column):
    db.create_table("t", EVERY_TYPE)
    db.insert("t", build_batches(EVERY_TYPE, ROWS))
    table = db.table("t")
    for row in ROWS[:2]:
        select = sa.select(table.c.order).where(table.c[column] == row[EVERY_TYPE.names.index(column)])
        assert to_tuples(db.read(select)) == db.execute(select).all() == [row[:1]]


def test_a_querys_schema_is_inferred(db):
    db.create_table("t", EVERY_TYPE)
    db.insert("t", build_batches(EVERY_TYPE, ROWS))
    columns = f"{db.quote('50%')}, day, {db.quote('order')} - 1 AS n, '5%' AS t"
    query = f"SELECT {columns} FROM t ORDER BY 3 DESC LIMIT 2;"
    assert to_tuples(db.read(query)) == [(None, None, 2**63 - 2, "5%"), (ROWS[1][3], ROWS[1][6], 1, "5%")]


def test_upsert_writes_only_the_rows_that_differ(db, database):
    db.create_table("t", PEOPLE)
    assert db.upsert(
        "t", build_batches(PEOPLE, [("a", "An", 1), ("A", "Bo", 1), ("c", None, 1)]), ["id"]
    ) == (3, 0)
    again = [("a", "An", 2), ("A", "BO", 2), ("c", "", 2), ("a ", None, 2)]
    assert db.upsert("t", build_batches(PEOPLE, again), ["id"], untracked=["seen"]) == (1, 2)
    assert set(database.run_sql("SELECT * FROM t")) == {("a", "An", 1), *again[1:]}


@pytest.mark.parametrize("before", [[], [("z", "Zo", 1)]])
def test_upsert_rejects_a_repeated_key(db, database, before):
    db.create_table("t", PEOPLE)
    db.insert("t", build_batches(PEOPLE, before))
    with raises_error(InputError, "key.duplicate" if before else "value.unfit", table="t") as raised:
        db.upsert(
            "t",
            build_batches(
                PEOPLE, [("a", "A\nn", 1), ("b", "B\no", 1), ("c", "C\n\ny", 1), ("b", "Bi", 1), ("d", "", 1)]
            ),
            ["id"],
        )
    assert "key id=b" in raised.value.cause
    assert database.run_sql("SELECT * FROM t") == before
    assert db.upsert("t", build_batches(PEOPLE, [("a", "An", 1)]), ["id"]) == (1, 0)


def test_upsert_never_writes_through_another_unique_key(db, database):
    database.run_sql(
        "CREATE TABLE t (id varchar(5) PRIMARY KEY, name varchar(5) UNIQUE, seen int)",
        "INSERT INTO t VALUES ('a', 'Anna', 1)",
    )
    with pytest.raises(InputError) as error:
        db.upsert("t", build_batches(PEOPLE, [("b", "Anna", 2)]), ["id"])
    assert "Anna" not in str(error.value)
    assert database.run_sql("SELECT * FROM t") == [("a", "Anna", 1)]


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        ("varchar(3)", "abc "),
        ("varchar(3) NOT NULL", None),
        ("decimal(5,2)", Decimal("1.005")),
        ("decimal(5,2)", "1000"),
        ("bigint", 1.5),
        ("bigint", "9223372036854775808"),
        ("bigint", "secret"),
        ("double precision", 2**53 + 1),
        ("date", datetime(2026, 1, 1, 12)),
        ("time(0)", time(1, 2, 3, 500_000)),
        ("timestamp(3) NULL", datetime(2026, 1, 1, 0, 0, 0, 1)),
        ("text", b"\xff"),
    ],
)
def test_a_value_that_would_change_is_rejected_by_name(db, database, declared, value):
    database.run_sql(f"CREATE TABLE t (id int PRIMARY KEY, v {declared})")
    with raises_error(InputError, "value.unfit", connection="test", table="t", column="v") as error:
        db.insert("t", [pa.record_batch({"id": [7], "v": [value]})])
    assert "key id=7" in error.value.cause
    assert "secret" not in str(error.value)


def test_a_failed_write_leaves_the_old_rows(db, database):
    def iter_failing_batches():
        yield from build_batches(PEOPLE, [("b", "Bo", 1)])
        raise OSError("the file ended")

    db.create_table("t", PEOPLE)
    db.insert("t", build_batches(PEOPLE, [("a", "An", 1)]))
    for write in (db.insert, db.replace, lambda table, rows: db.upsert(table, rows, ["id"])):
        with pytest.raises(OSError, match="ended"):
            write("t", iter_failing_batches())
        assert database.run_sql("SELECT id FROM t") == [("a",)]


def test_many_rows_stream_and_a_read_can_be_abandoned(db):
    schema = Schema([Column("id", Type.BIGINT, key=True), Column("text")])
    table = pa.table(
        {"id": range(40_000), "text": [None if n % 7 == 0 else "é" * (n % 300) for n in range(40_000)]}
    )
    db.create_table("t", schema)
    db.insert("t", table.to_batches())
    read = list(db.read("SELECT * FROM t ORDER BY id", schema))
    assert len(read) > 1
    assert pa.Table.from_batches(read) == table
    abandoned = db.read("SELECT * FROM t", schema)
    next(abandoned)
    assert db.execute("SELECT COUNT(*) FROM t").scalar() == 40_000
    with pytest.raises(RuntimeError, match="before this query was read"):
        list(abandoned)


def test_a_serial_key_numbers_rows_and_a_column_can_be_added(db, database):
    db.create_table("t", Schema([Column("name")]), serial="id")
    db.insert("t", [pa.record_batch({"name": ["An", "Bo"]})])
    db.add_column("t", Column("city", length=9, nullable=False))
    assert database.run_sql("SELECT * FROM t ORDER BY id") == [(1, "An", None), (2, "Bo", None)]
    with raises_error(UsageError, "column.not_found") as raised:
        db.insert("t", [pa.record_batch({"citty": ["Huế"]})])
    assert "city" in raised.value.remedy


def test_upsert_by_a_key_without_an_index(db, database):
    db.create_table("t", Schema([Column("id"), Column("name"), Column("seen", Type.INTEGER)]))
    db.insert("t", build_batches(PEOPLE, [("a", "An", 1), ("b", "Bo", 1)]))
    assert db.upsert("t", build_batches(PEOPLE, [("b", "Bi", 2), ("c", "Cy", 2)]), ["id"]) == (1, 1)
    assert db.delete("t", build_batches(PEOPLE.reduce("id"), [("a",)])) == 1
    assert database.run_sql("SELECT name FROM t ORDER BY id") == [("Bi",), ("Cy",)]
    with raises_error(InputError, "value.unfit", column="id") as raised:
        db.upsert("t", build_batches(PEOPLE, [(None, "No", 2)]), ["id"])
    assert "key id=NULL" in raised.value.cause


def test_mysql_keeps_its_snapshot_when_a_read_is_abandoned(new_database):
    database = new_database("mysql")
    database.run_sql("CREATE TABLE t (n int)", f"INSERT INTO t VALUES {', '.join(['(1)'] * 100)}")
    with connect(database.url, "test") as db, db.snapshot(["t"]):
        database.run_sql("DELETE FROM t")
        next(db.read("SELECT repeat('x', 500) FROM t a, t b, t c, t d"))
        assert db.fetch_all("SELECT count(*) FROM t") == [(100,)]


def test_a_mysql_query_keeps_its_order_and_its_floats(new_database):
    database = new_database("mysql")
    database.run_sql(
        "CREATE TABLE t (f float, b bit(3))", "INSERT INTO t VALUES (1, 1), (16777215, 5), (2, 2)"
    )
    with connect(database.url, "test") as db:
        expected = [(16777215.0, "101"), (2.0, "010"), (1.0, "001")]
        assert to_tuples(db.read("SELECT * FROM t ORDER BY f DESC")) == expected
        assert (
            to_tuples(db.read("WITH u AS (SELECT * FROM t) SELECT * FROM u ORDER BY f DESC LIMIT 2"))
            == expected[:2]
        )
