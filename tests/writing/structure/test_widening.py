"""A table that Subjob created follows its source. For any other table, the error gives the ALTER."""

import random
from decimal import Decimal

import pytest

from subjob.errors import InputError
from subjob.schemas import Column, Schema, Type
from subjob.schemas.physical import PhysicalColumn, PhysicalType
from subjob.schemas.widening import get_integer_range, widen_column
from tests.support.errors import raises_error
from tests.support.tables import copy, find_differences, read_structure

NARROW = (
    "CREATE TABLE t (id int PRIMARY KEY, state enum('new', 'paid'), name varchar(5), note varchar(5) NOT NULL"
    " DEFAULT 'x', price decimal(5, 2), n int, at datetime NOT NULL)"
)
WIDEN = (
    "ALTER TABLE t MODIFY state enum('new', 'it''s', 'paid'), MODIFY name varchar(50),"
    " MODIFY note varchar(5), MODIFY price decimal(12, 4), MODIFY n bigint, MODIFY at datetime(3) NOT NULL"
)
FIRST = "INSERT INTO t VALUES (1, 'new', 'a', 'b', 1.5, 1, '2026-01-01')"
SECOND = "INSERT INTO t VALUES (2, 'it''s', 'over five', NULL, 1234.5678, 5e9, '2026-01-01 00:00:00.5')"


@pytest.fixture
def mysql(new_database):
    return new_database("mysql")


def test_a_copy_follows_its_source(mysql, database):
    mysql.run_sql(NARROW, FIRST, "CREATE INDEX by_name ON t (name)")
    copy(mysql, database)
    mysql.run_sql(WIDEN, SECOND)
    copy(mysql, database, "upsert")
    assert find_differences(mysql, database) == []
    mysql.run_sql("SET sql_mode = ''", "INSERT INTO t (id, at) VALUES (3, 0)")
    copy(mysql, database, "replace")
    assert database.run_sql("SELECT id FROM t WHERE at IS NULL") == [(3,)]
    copied = read_structure(database, "t")
    assert (copied.key, [index.name for index in copied.indexes], copied.unsupported) == (
        ("id",),
        ["by_name"],
        (),
    )


def test_a_postgresql_enum_gains_a_label_at_its_index(new_database):
    source, target = new_database("postgresql"), new_database("postgresql")
    source.run_sql("CREATE TYPE size AS ENUM ('S', 'L')", "CREATE TABLE t (size size)")
    copy(source, target)
    source.run_sql("ALTER TYPE size ADD VALUE 'M' BEFORE 'L'", "INSERT INTO t VALUES ('L'), ('M')")
    copy(source, target, "append")
    assert target.run_sql("SELECT size::text FROM t ORDER BY t.size") == [("M",), ("L",)]


def test_a_number_in_a_file_widens_its_column_but_never_to_text(database, write):
    write("id,n\n1,3\n", key=["id"])
    database.run_sql(*["CREATE VIEW v AS SELECT id FROM t", "CREATE INDEX by_n ON t (n)"])
    with raises_error(InputError, "rejects.count_exceeded", count=1) as failure:
        write("id,n\n2,3.7\n3,many\n")
    assert "row 3, column n" in failure.value.cause
    assert read_structure(database, "t")["n"].kind is PhysicalType.INTEGER
    written = write("id,n\n1,3\n2,3.7\n3,many\n", "upsert", max_rejects=1)
    assert (written.inserted, written.updated, written.rejected, written.widened) == (1, 0, 1, ["n"])
    assert [str(n) for (n,) in database.run_sql("SELECT n FROM t JOIN v USING (id) ORDER BY id")] == [
        "3.0",
        "3.7",
    ]
    assert write("id,n\n4,0.25\n").widened == ["n"]


def test_typed_values_widen_a_column_only_when_they_need_to(database, write):
    write({"name": ["a"], "n": [1]}, schema=Schema([Column("name", length=2), Column("n", Type.INTEGER)]))
    assert write({"name": ["bb"], "n": [2]}).widened == []
    assert write({"name": ["cccc"], "n": [Decimal("1.239")]}).widened == ["name", "n"]
    assert [str(n) for (n,) in database.run_sql("SELECT n FROM t WHERE name = 'cccc'")] == ["1.239"]


def test_the_error_for_an_unmanaged_table_gives_the_statements_that_widen_it(database, write):
    database.run_sql("CREATE TABLE t (id int PRIMARY KEY, n int DEFAULT -1, name varchar(2) NOT NULL)")
    with raises_error(InputError, "rejects.count_exceeded") as failure:
        write("id,n,name\n1,3.7,long\n")
    assert read_structure(database, "t")["n"].kind is PhysicalType.INTEGER
    script = failure.value.remedy.partition("run:")[2]
    database.run_sql(*filter(str.strip, f"{script}\n".split(";\n")))
    assert write("id,n,name\n1,3.7,long\n").inserted == 1
    assert not read_structure(database, "t")["name"].nullable


def test_a_column_that_cannot_be_widened_fails_only_for_a_value_that_needs_it(mysql, new_database):
    target = new_database("postgresql")
    mysql.run_sql(NARROW, FIRST)
    copy(mysql, target)
    target.run_sql("CREATE VIEW v AS SELECT * FROM t")
    mysql.run_sql(WIDEN)
    copy(mysql, target, "replace")
    mysql.run_sql(SECOND)
    with raises_error(InputError, "value.unfit", row=2) as failure:
        copy(mysql, target, "replace")
    assert "id=2" in failure.value.cause
    assert 'ALTER COLUMN "n" SET DATA TYPE bigint' in failure.value.remedy


def test_the_wider_number_holds_the_extremes_of_both():
    def get_extremes(field):
        if field.kind is PhysicalType.INTEGER:
            return *get_integer_range(field), 0
        limit = 10 ** (field.size - field.scale) - 1
        return -limit, limit, field.scale

    def number():
        if chance.random() < 0.5:
            return PhysicalColumn(
                "n", PhysicalType.INTEGER, chance.choice([8, 16, 24, 32, 64]), unsigned=chance.random() < 0.5
            )
        scale = chance.randrange(10)
        return PhysicalColumn("n", PhysicalType.DECIMAL, scale + chance.randrange(1, 25), scale)

    chance = random.Random(1)
    for _ in range(2000):
        fields = number(), number()
        both = widen_column(*fields)
        low, high, scale = get_extremes(both)
        for field in fields:
            assert (
                low <= get_extremes(field)[0]
                and get_extremes(field)[1] <= high
                and get_extremes(field)[2] <= scale
            )
        assert widen_column(both, fields[1]) == both


def test_mysql_text_and_blob_follow_their_source_to_a_larger_size(mysql, new_database):
    target = new_database("mysql")
    mysql.run_sql("CREATE TABLE t (id int PRIMARY KEY, note tinytext, photo blob, other longtext)")
    copy(mysql, target)
    mysql.run_sql(
        "ALTER TABLE t MODIFY note text, MODIFY photo longblob, MODIFY other text",
        "INSERT INTO t VALUES (1, repeat('a', 300), repeat('b', 70000), '')",
    )
    copy(mysql, target, "upsert")
    assert find_differences(mysql, target) == []
    assert [field.native for field in read_structure(target, "t").fields[1:]] == [
        "text",
        "longblob",
        "longtext",
    ]


@pytest.mark.parametrize("database", ["duckdb"], indirect=True)
def test_duckdb_widens_a_table_that_has_an_index_and_explains_a_key_that_it_cannot(db, write):
    write("id,n\n1,3\n", key=["id"])
    db.execute("CREATE INDEX by_id ON t (id)")
    assert write("id,n\n2,3.7\n").widened == ["n"]
    with raises_error(InputError, "rejects.count_exceeded") as failure:
        write("id,n\n2.5,1\n")
    assert "ALTER" in failure.value.remedy
    assert db.execute("SELECT sum(n) FROM t").scalar() == Decimal("6.7")
    assert db.execute("SELECT index_name FROM duckdb_indexes()").all() == [("by_id",)]
