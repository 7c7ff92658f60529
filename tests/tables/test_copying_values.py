"""The values that such tools get wrong: each arrives exactly, or is refused by name."""

import struct
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from subjob.errors import InputError, UsageError
from tests.support.errors import raises_error
from tests.support.tables import copy, dump, execute_ansi_sql, find_differences, load, read_structure

FLOAT_THIRD = struct.unpack("f", struct.pack("f", 1 / 3))[0]


def create_values_table(database, declared, *values):
    rows = ", ".join(f"({n}, {value})" for n, value in enumerate(values, 1))
    execute_ansi_sql(
        database, f"CREATE TABLE t (id int PRIMARY KEY, v {declared})", f"INSERT INTO t VALUES {rows}"
    )


def read_values(database, expression="v"):
    return [value for (value,) in database.run_sql(f"SELECT {expression} FROM t ORDER BY id")]


@pytest.mark.parametrize(
    ("declared", "literals", "native", "expected"),
    [
        ("smallint unsigned", ["65535"], "integer", [65535]),
        ("bigint unsigned", ["18446744073709551615"], "numeric(20,0)", [2**64 - 1]),
        ("tinyint(1)", ["0", "1", "2", "NULL"], "smallint", [0, 1, 2, None]),
        ("time", ["'25:00:00'", "'-00:30:00'"], "interval(0)", [timedelta(hours=25), timedelta(minutes=-30)]),
        ("decimal(30,10)", ["0.0000000001"], "numeric(30,10)", [Decimal("0.0000000001")]),
        ("bit(64)", ["18446744073709551615", "1"], "bit(64)", ["1" * 64, "0" * 63 + "1"]),
        ("json", ["""'{"a": 1}'"""], "json", [{"a": 1}]),
        ("year", ["0", "1999"], "smallint", [0, 1999]),
    ],
)
def test_mysql_types_in_postgresql(mysql, postgresql, declared, literals, native, expected):
    create_values_table(mysql, declared, *literals)
    assert copy(mysql, postgresql) == []
    assert read_structure(postgresql, "t")["v"].native == native
    assert read_values(postgresql) == expected
    assert find_differences(mysql, postgresql) == []


def test_float_keeps_its_last_bit_and_bits_their_width(mysql, target):
    mysql.run_sql(
        "CREATE TABLE t (id int PRIMARY KEY, v float, b bit(9))", "INSERT INTO t VALUES (1, 1e0 / 3, 257)"
    )
    copy(mysql, target)
    assert read_values(target, "v * 1e0" if target.engine == "mysql" else "CAST(v AS float8)") == [
        FLOAT_THIRD
    ]
    assert read_values(target, "b") == [b"\x01\x01" if target.engine == "mysql" else "100000001"]


def test_timestamps_ignore_the_servers_time_zones(mysql, postgresql, new_database, monkeypatch):
    from subjob.databases.engines.mysql import session_settings

    mysql.run_sql(
        "SET time_zone = '+00:00'",
        "CREATE TABLE t (id int, v timestamp(6) NULL)",
        "INSERT INTO t VALUES (1, '2026-03-08 02:30:00.000001')",
    )
    monkeypatch.setitem(session_settings._EXACT_SETTINGS, "time_zone", "'+07:00'")
    postgresql.run_sql(
        f"ALTER DATABASE {postgresql.url.rpartition('/')[2]} SET timezone = 'America/New_York'"
    )
    again, back = new_database("mysql"), new_database("mysql")
    for source, target in [(mysql, postgresql), (mysql, again), (postgresql, back)]:
        copy(source, target)
        assert find_differences(source, target) == []
    timestamp = datetime(2026, 3, 8, 2, 30, 0, 1)
    assert read_values(postgresql) == [timestamp.replace(tzinfo=UTC)]
    assert (
        again.run_sql("SET time_zone = '+00:00'", "SELECT v FROM t")
        == back.run_sql("SELECT v FROM t")
        == [(timestamp,)]
    )


@pytest.mark.parametrize("through_files", [False, True])
def test_a_zero_date_becomes_null_in_a_nullable_column(mysql, target, through_files, tmp_path):
    execute_ansi_sql(
        mysql,
        "CREATE TABLE t (id int PRIMARY KEY, v datetime NOT NULL, d date NOT NULL, kept date NOT NULL)",
        "INSERT INTO t VALUES (1, '0000-00-00', '2026-01-01', '2026-01-01'), (2, '2026-01-01', 0,"
        " '2026-01-01')",
    )
    if through_files:
        dump(mysql, tmp_path / "dump")
        load(tmp_path / "dump", target)
    else:
        copy(mysql, target)
    assert target.run_sql("SELECT id FROM t WHERE v IS NULL") == [(1,)]
    assert [field.nullable for field in read_structure(target, "t").fields] == [False, True, True, False]
    assert find_differences(mysql, target) == []


@pytest.mark.parametrize(
    ("engine", "declared", "good", "bad", "target_engine"),
    [
        ("mysql", "text", "'a'", "CONCAT('secret', CHAR(0))", "postgresql"),
        ("mysql", "date", "'2026-01-01'", "'2026-00-15'", "postgresql"),
        ("mysql", "text CHARACTER SET cp1250", "'a?'", "X'81'", "sqlite"),
        ("postgresql", "float8", "1", "'NaN'", "mysql"),
        ("postgresql", "float8", "1", "'-Infinity'", "mysql"),
        ("postgresql", "float8", "'Infinity'", "'NaN'", "sqlite"),
        ("postgresql", "numeric", "1", "1e-31", "mysql"),
        ("postgresql", "numeric(70)", "1", "1e65", "mysql"),
        ("postgresql", "numeric(5,2)", "1", "'NaN'", "mysql"),
        ("postgresql", "date", "'2026-01-01'", "'infinity'", "mysql"),
        ("postgresql", "date", "'2026-01-01'", "'0044-03-15 BC'", "mysql"),
        ("postgresql", "timestamp", "'2026-01-01'", "'12026-01-01'", "mysql"),
        ("postgresql", "timestamptz", "'2026-01-01'", "'0044-03-15 BC'", "mysql"),
        ("postgresql", "interval", "'3 days -1 second'", "'1 month'", "mysql"),
        ("postgresql", "interval", "'838:59:59'", "'839:00:00'", "mysql"),
        ("sqlite", "TEXT", "'a'", "char(0)", "postgresql"),
        ("sqlite", "TEXT", "'a'", "CAST(X'ff' AS TEXT)", "sqlite"),
        ("mysql", "text CHARACTER SET ucs2", "'a'", "X'D800'", "sqlite"),
    ],
)
def test_a_value_that_the_target_cannot_hold_is_refused_by_name(
    new_database, engine, declared, good, bad, target_engine
):
    source, target = new_database(engine), new_database(target_engine)
    create_values_table(source, declared, good, good, bad, good)
    error_id = "column.invalid_encoding" if "cp1250" in declared else "value.unfit"
    with raises_error(InputError, error_id, table="t", column="v") as error:
        copy(source, target)
    assert "key id=3" in str(error.value)
    assert "secret" not in str(error.value)
    assert target.list_tables() == []


@pytest.mark.parametrize("file_format", [None, "csv", "parquet"])
def test_postgresql_keeps_its_own_types_and_others_get_their_text(
    postgresql, new_database, file_format, tmp_path
):
    postgresql.run_sql(
        "CREATE TYPE mood AS ENUM ('sad', 'ok')",
        "CREATE DOMAIN code AS varchar(3)",
        "CREATE TABLE t (id int PRIMARY KEY, a int[], b text[], c inet, d int4range, e jsonb,"
        " f mood DEFAULT 'ok', g code,"
        " h char(4), i money, j timetz, k varbit, l point, m xml)",
        """INSERT INTO t VALUES (1, '{{1,NULL}}', '{"a,b",NULL,"NULL"}', '10.0.0.1', '[1,5)',"""
        """ '{"n": 1.10}', 'sad', 'abc',"""
        " 'ab', 1234.5, '01:02:03+07', '001', '(1,2)', '<a/>')",
        "CREATE TABLE edges (a date, b timestamptz, c numeric(5,2), d interval, e time, f float8, g numeric)",
        "INSERT INTO edges VALUES ('infinity', '0044-03-15 BC', 'NaN', '-1 year 2 days', '24:00', 'NaN',"
        " '1e-200'),"
        " ('12026-01-01', '-infinity', 0, '0', '00:00', '-0', '-Infinity')",
    )
    same, other = new_database("postgresql"), new_database("sqlite")
    if file_format:
        dump(postgresql, tmp_path / "dump", file_format)
    assert (load(tmp_path / "dump", same) if file_format else copy(postgresql, same)) == [
        "t: the type code of g"
    ]
    for table in ("t", "edges"):
        assert same.run_sql(f"SELECT x::text FROM {table} x") == postgresql.run_sql(
            f"SELECT x::text FROM {table} x"
        )
    assert find_differences(postgresql, same) == []
    copy(postgresql, other, patterns=["t"])
    assert other.run_sql("SELECT a, c, h, i FROM t") == [("{{1,NULL}}", "10.0.0.1", "ab", "1234.50")]
    assert find_differences(postgresql, other, patterns=["t"]) == []


@pytest.mark.parametrize("file_format", [None, "csv", "parquet"])
def test_sqlite_keeps_each_values_own_type(sqlite, new_database, file_format, tmp_path):
    values = ["1", "1.0", "'1'", "X'31'", "NULL", "''", "0.1 + 0.2", "'a' || char(0)", "9e999"]
    sqlite.run_sql("CREATE TABLE t (a, b INTEGER, c TEXT, d NUMERIC, e REAL, f DATETIME, g DATETIME)")
    sqlite.run_sql(
        *(
            f"INSERT INTO t VALUES ({', '.join([value] * 6)}, '2026-01-01T10:00:00.000000')"
            for value in values
        )
    )
    target = new_database("sqlite")
    for if_exists in ("fail", "replace"):
        if file_format:
            dump(sqlite, tmp_path / if_exists, file_format)
            load(tmp_path / if_exists, target, if_exists)
        else:
            copy(sqlite, target, if_exists)
        assert repr(target.run_sql("SELECT * FROM t")) == repr(sqlite.run_sql("SELECT * FROM t"))
    assert find_differences(sqlite, target) == []


def test_a_sqlite_column_gets_the_type_of_its_values(sqlite, postgresql):
    sqlite.run_sql(
        "CREATE TABLE t (a, b DATE, c DATETIME, d VARCHAR(2), e BOOLEAN, f DATE, g)",
        "INSERT INTO t VALUES (1.5, '2026-02-30', 1767225600, 'long', 2, '2026-02-28', NULL)",
    )
    copy(sqlite, postgresql)
    natives = [field.native for field in read_structure(postgresql, "t").fields]
    assert natives == ["double precision", "text", "bigint", "text", "bigint", "date", "text"]
    assert find_differences(sqlite, postgresql) == []


def test_values_of_many_megabytes(mysql, postgresql, sqlite, new_database, tmp_path):
    mysql.run_sql(
        "CREATE TABLE t (id int PRIMARY KEY, a longtext, b longblob)",
        "INSERT INTO t VALUES (1, 'x', 'y'), (3, 'z', NULL)",
        "INSERT INTO t VALUES (2, REPEAT('é\\n', 3000000), REPEAT(X'00FF', 4500000))",
    )
    copy(mysql, postgresql)  # the row is longer than one packet of MySQL's protocol
    dump(postgresql, tmp_path / "dump")
    load(tmp_path / "dump", sqlite)
    assert sqlite.run_sql("SELECT a, b FROM t WHERE id = 2") == [("é\n" * 3_000_000, b"\0\xff" * 4_500_000)]
    assert find_differences(mysql, postgresql) == []
    limit = mysql.run_sql("SELECT @@max_allowed_packet")[0][0]
    sqlite.run_sql(f"UPDATE t SET a = '', b = zeroblob({limit // 2}) WHERE id = 2")
    copy(sqlite, mysql, "replace")
    assert mysql.run_sql("SELECT length(b) FROM t WHERE id = 2") == [(limit // 2,)]
    sqlite.run_sql(f"UPDATE t SET b = zeroblob({limit}) WHERE id = 2")
    with raises_error(InputError, "value.unfit", column="b", row=2) as raised:
        copy(sqlite, mysql, "replace")
    assert "max_allowed_packet" in str(raised.value)


def test_text_keys_stay_apart_in_mysql(postgresql, mysql):
    postgresql.run_sql(
        "CREATE TABLE t (id text PRIMARY KEY)", "INSERT INTO t VALUES ('a'), ('A'), ('á'), ('a '), ('')"
    )
    copy(postgresql, mysql)
    assert sorted(read_values(mysql, "id")) == ["", "A", "a", "a ", "á"]


def test_keys_that_an_existing_collation_merges_are_refused(postgresql, mysql):
    postgresql.run_sql("CREATE TABLE t (id text PRIMARY KEY)", "INSERT INTO t VALUES ('a'), ('b'), ('A')")
    mysql.run_sql(
        "CREATE TABLE t (id varchar(5) COLLATE utf8mb4_general_ci PRIMARY KEY)", "INSERT INTO t VALUES ('z')"
    )
    error_ids = {"replace": "value.unfit", "append": "value.unfit", "upsert": "key.duplicate"}
    for if_exists, error_id in error_ids.items():
        with raises_error(InputError, error_id, table="t") as raised:
            copy(postgresql, mysql, if_exists)
        assert "key id=a" in str(raised.value).lower()
    assert read_values(mysql, "id") == ["z"]


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        ("char(5)", "'a '"),
        ("binary(3)", "'ab'"),
        ("enum('a')", "'A'"),
        ("set('a','b')", "'b,a'"),
        ("year", "'5'"),
        ("float(5,1)", "'0.25'"),
        ("tinyint", "'128'"),
        ("varchar(5) CHARACTER SET latin1", "'ệ'"),
        ("tinytext", "repeat('é', 128)"),
        ("timestamp NULL", "'1960-01-01 00:00:00'"),
        ("int unsigned", "'-1'"),
    ],
)
def test_an_existing_mysql_column_changes_no_value(postgresql, mysql, declared, value):
    create_values_table(postgresql, "text", value)
    mysql.run_sql(f"CREATE TABLE t (id int PRIMARY KEY, v {declared})")
    with raises_error(InputError, "value.unfit", column="v", row=1):
        copy(postgresql, mysql, "append")


def test_names_that_the_target_would_merge_are_refused_before_any_write(
    mysql, postgresql, sqlite, new_database
):
    mysql.run_sql("CREATE TABLE a (n int)", f"CREATE TABLE t ({'c' * 63}1 int, {'c' * 63}2 int)")
    with raises_error(UsageError, "identifier.invalid", table="t"):
        copy(mysql, postgresql)
    postgresql.run_sql("CREATE TABLE a (n int)", 'CREATE TABLE t (n int, "N" int)')
    with raises_error(UsageError, "column.duplicate", column="N"):
        copy(postgresql, sqlite)
    postgresql.run_sql("DROP TABLE t", 'CREATE TABLE "A" (n int)')
    with raises_error(UsageError, "table.duplicate_name"):
        copy(postgresql, sqlite)
    assert sqlite.list_tables() == []


@pytest.mark.parametrize(
    ("declared", "literals", "expected"),
    [
        ("INTEGER", ["1", "'n/a'", "1.5", "NULL"], ["1", "n/a", "1.5", None]),
        ("INTEGER", [str(2**63 - 1), "1.5"], [2**63 - 1, Decimal("1.5")]),
        ("DECIMAL(10,2)", ["5", "0.1 + 0.2"], [5, Decimal("0.30000000000000004")]),
        ("DECIMAL(3,2)", ["1234", "0.07"], [1234, Decimal("0.07")]),
        ("DECIMAL(10,2)", ["5", "0.1 + 0.2 - 0.3"], [5, 0.1 + 0.2 - 0.3]),
        ("", ["X'00ff'", "'é'", "7"], [b"\0\xff", "é".encode(), b"7"]),
    ],
)
def test_a_sqlite_column_gets_a_type_that_holds_all_its_values(sqlite, target, declared, literals, expected):
    create_values_table(sqlite, declared, *literals)
    assert copy(sqlite, target) == []
    assert read_values(target) == (read_values(sqlite) if target.engine == "sqlite" else expected)
    assert find_differences(sqlite, target) == []


def test_a_sqlite_decimal_that_holds_its_values_keeps_its_digits(sqlite, postgresql):
    create_values_table(sqlite, "DECIMAL(10,2)", "0.07", "1.1", "-99999999.99", "5", "0.29", "1234567.57")
    copy(sqlite, postgresql)
    assert read_structure(postgresql, "t")["v"].native == "numeric(10,2)"


@pytest.mark.parametrize("through_dump", [False, True])
def test_an_enums_empty_value_and_emoji_are_copied(mysql, target, through_dump, tmp_path):
    create_values_table(mysql, "enum('a', '😀', 'why?')", "'a'", "'unknown'", "'😀'", "'why?'", "NULL")
    if through_dump:
        dump(mysql, tmp_path / "dump")
    assert (load(tmp_path / "dump", target) if through_dump else copy(mysql, target)) == []
    assert read_values(target) == ["a", "", "😀", "why?", None]
    assert find_differences(mysql, target) == []
