"""verify-tables finds each difference, and names it."""

import pyarrow.compute as pc
import pytest

from subjob.databases.engines.mysql.driver import wire
from tests.support.tables import compare_databases, copy, execute_ansi_sql, find_differences


def test_keys_and_columns_that_differ_are_named(source, target):
    source.run_sql(
        "CREATE TABLE t (a varchar(5), b int, name varchar(9), price decimal(5,2), PRIMARY KEY (a, b))",
        "INSERT INTO t VALUES ('x', 1, 'An', 1.5), ('x', 2, 'Bo', 2), ('Y', 1, '', 3), ('é', 1, 'Cy', 4)",
    )
    copy(source, target)
    target.run_sql(
        "UPDATE t SET name = 'an', price = 1.51 WHERE a = 'x' AND b = 1",
        "UPDATE t SET name = NULL WHERE a = 'Y'",
        "UPDATE t SET b = 3 WHERE b = 2",
    )
    (result,) = compare_databases(source, target)
    assert sorted(result.findings) == [
        "key a=Y, b=1 differs in name",
        "key a=x, b=1 differs in name, price",
        "key a=x, b=2 is only in the source",
        "key a=x, b=3 is only in the target",
    ]
    assert (result.changed_count, result.missing_count, result.extra_count, result.columns) == (
        2,
        1,
        1,
        {"name": 2, "price": 1},
    )


@pytest.mark.parametrize(
    ("mysql_type", "value", "postgresql_type", "same", "near"),
    [
        ("varchar(5)", "'a'", "text", "'a'", "'a '"),
        ("varchar(5)", "NULL", "text", "NULL", "'None'"),
        ("varchar(5)", "'007'", "text", "'007'", "'7'"),
        ("decimal(65,30)", "100", "numeric", "100.0", "100." + "0" * 29 + "1"),
        ("bigint", "9007199254740992", "float8", "9007199254740992", "9007199254740994"),
        ("bigint", "9007199254740993", "numeric", "9007199254740993", "9007199254740992"),
        ("double", "9007199254740992", "bigint", "9007199254740992", "9007199254740993"),
        ("double", "2.209193566310236e17", "float8", "2.209193566310236e17", "2.209193566310237e17"),
        ("float", "0.1", "float8", "0.1::real", "0.1"),
        ("datetime(6)", "'2026-01-10'", "timestamp", "'2026-01-10'", "'2026-01-10 00:00:00.000001'"),
        ("date", "'2026-01-10'", "timestamp", "'2026-01-10'", "'2026-01-01'"),
        ("date", "'2026-01-10'", "date", "'2026-01-10'", "'2026-01-10 BC'"),
        ("decimal(5,2) zerofill", "0.5", "numeric(9,2)", "0.5", "0.05"),
        ("decimal(2,2)", "-0.5", "numeric(9,2)", "-0.5", "0.5"),
        ("int", "-1", "bigint", "-1", "-2"),
        ("time", "'-24:30:00'", "interval", "'-1 day -30 minutes'", "'24:30:00'"),
        ("blob", "X'00'", "bytea", "'\\x00'", "''"),
        ("json", """'{"b": 1.0, "a": 2}'""", "jsonb", """'{"a":2,"b":1}'""", """'{"a":2,"b":"1"}'"""),
        ("bit(3)", "1", "bit(3)", "'001'", "'100'"),
    ],
)
def test_the_smallest_difference_counts_but_the_text_form_does_not(
    mysql, postgresql, mysql_type, value, postgresql_type, same, near
):
    mysql.run_sql(
        f"CREATE TABLE t (id int PRIMARY KEY, v {mysql_type})",
        f"INSERT INTO t VALUES (1, {value}), (2, {value})",
    )
    postgresql.run_sql(
        f"CREATE TABLE t (v {postgresql_type}, id bigint)", f"INSERT INTO t VALUES ({near}, 2), ({same}, 1)"
    )
    assert (
        find_differences(mysql, postgresql)
        == find_differences(postgresql, mysql)
        == ["t: key id=2 differs in v"]
    )


def test_tables_without_a_key_are_compared_by_whole_rows(sqlite, target):
    sqlite.run_sql("CREATE TABLE t (a int, b text)", "INSERT INTO t VALUES (1, 'x'), (1, 'x'), (2, 'y')")
    target.run_sql("CREATE TABLE t (a int, b text)", "INSERT INTO t VALUES (2, 'y'), (1, 'x'), (1, 'secret')")
    assert find_differences(sqlite, target) == [
        "t: 1 rows are only in the source, and 1 only in the target; they differ in b"
    ]
    target.run_sql("UPDATE t SET b = 'x' WHERE a = 1")
    assert find_differences(sqlite, target) == []
    target.run_sql("INSERT INTO t VALUES (2, 'y'), (2, 'y')")
    assert find_differences(sqlite, target) == ["t: 0 rows are only in the source, and 2 only in the target"]


def test_a_large_integer_among_sqlites_floats_is_compared_exactly(sqlite, new_database):
    other = new_database("sqlite")
    for database, number in ((sqlite, 2**53), (other, 2**53 + 1)):
        database.run_sql(
            "CREATE TABLE t (id int PRIMARY KEY, v)", f"INSERT INTO t VALUES (1, 0.5), (2, {number})"
        )
    assert find_differences(sqlite, other) == ["t: key id=2 differs in v"]


def test_a_missing_table_or_column_is_a_difference(sqlite, postgresql):
    sqlite.run_sql("CREATE TABLE a (n int)", "CREATE TABLE b (n int, m int)")
    postgresql.run_sql("CREATE TABLE b (n int, added int)")
    assert find_differences(sqlite, postgresql) == [
        "a: the target has no such table",
        "b: the target has no column m",
    ]


def test_all_differences_are_counted_and_a_few_listed(postgresql, sqlite):
    postgresql.run_sql(
        "CREATE TABLE t AS SELECT n, n AS m FROM generate_series(1, 9000) n",
        "ALTER TABLE t ADD PRIMARY KEY (n)",
    )
    copy(postgresql, sqlite)
    sqlite.run_sql("UPDATE t SET m = 0 WHERE n % 3 = 0")
    (result,) = compare_databases(postgresql, sqlite)
    assert (result.source_row_count, result.changed_count, len(result.findings)) == (9000, 3000, 10)


def test_a_fault_in_the_copys_fast_path_is_caught(mysql, sqlite, monkeypatch):
    columns = wire._split_columns
    monkeypatch.setattr(
        wire,
        "_split_columns",
        lambda *arguments: [pc.replace_substring(column, "\\", "") for column in columns(*arguments)],
    )
    mysql.run_sql("CREATE TABLE t (id int PRIMARY KEY, v text)", r"INSERT INTO t VALUES (1, 'a\\b')")
    copy(mysql, sqlite)
    assert find_differences(mysql, sqlite) == ["t: key id=1 differs in v"]


def test_times_inside_ranges_and_arrays_are_equal_in_any_time_zone(new_database):
    source, target = new_database("postgresql"), new_database("postgresql")
    for database, zone in ((source, "Asia/Ho_Chi_Minh"), (target, "America/St_Johns")):
        database.run_sql(
            f"ALTER DATABASE {database.url.rpartition('/')[2]} SET TimeZone = '{zone}'",
            "CREATE TYPE visit AS (at timestamptz, note text)",
        )
    source.run_sql(
        "CREATE TABLE t (id int PRIMARY KEY, span tstzrange, times timestamptz[], visit visit, notes text[])",
        """INSERT INTO t VALUES (1, '[2026-01-01 00:00:00.5+00,infinity)',
            '{"0001-01-01 00:00+00", "0044-03-15 00:00+00 BC", "12000-02-29 23:00+00"}',
            ('1900-01-01 00:00+00', 'a'), '{"2026-01-01 07:00:00+07"}')""",
    )
    copy(source, target)
    assert find_differences(source, target) == []
    target.run_sql(
        """UPDATE t SET span = '[2026-01-01 00:00:00.6+00,infinity)', notes = '{"2026-01-01 00:00:00+00"}'"""
    )
    assert find_differences(source, target) == ["t: key id=1 differs in span, notes"]


def create_values(database, declared, values):
    rows = ", ".join(f"({row_id}, {value})" for row_id, value in enumerate(values))
    execute_ansi_sql(
        database, f"CREATE TABLE t (id int PRIMARY KEY, v {declared})", f"INSERT INTO t VALUES {rows}"
    )


def list_different_ids(source, target):
    return sorted(int(finding.split("=")[1].split()[0]) for finding in find_differences(source, target))


def test_text_equals_a_float_only_in_a_notation_that_engines_print(source, postgresql):
    equal = {"1000": 1e3, "1000.0": 1e3, "-0.25": -0.25, "1e+22": 1e22, "1.5e22": 1.5e22, "1e-07": 1e-7}
    codes = {"01000": 1e3, "1e3": 1e3, "+1000": 1e3, " 1000": 1e3, "1_000": 1e3, "١": 1.0}
    create_values(source, "varchar(9)", [f"'{text}'" for text in equal | codes])
    create_values(postgresql, "float8", (equal | codes).values())
    expected = list(range(len(equal), len(equal) + len(codes)))
    assert list_different_ids(source, postgresql) == list_different_ids(postgresql, source) == expected


def test_numeric_text_that_was_copied_into_a_float_column_is_the_same(source, postgresql):
    create_values(source, "varchar(9)", ["'1.50'", "'10.00'", "'1.5E10'"])
    postgresql.run_sql("CREATE TABLE t (id int PRIMARY KEY, v float8)")
    copy(source, postgresql, "append")
    assert find_differences(source, postgresql) == []


def test_floats_that_were_copied_into_a_text_column_are_the_same(source, target):
    create_values(source, "double precision", [1e3, -0.1, 1e-7, 1.5e-300, 1e15, 1e22, 2**0.5, 123456789012.0])
    target.run_sql("CREATE TABLE t (id int PRIMARY KEY, v text)")
    copy(source, target, "append")
    assert find_differences(source, target) == []


@pytest.mark.parametrize("declared", ["date", "timestamp"])
def test_the_text_of_a_zero_date_is_not_null(source, postgresql, declared):
    create_values(source, "varchar(19)", ["'0000-00-00'", "'0000-00-00 00:00:00'", "NULL", "'2026-03-01'"])
    create_values(postgresql, declared, ["NULL", "NULL", "NULL", "'2026-03-01'"])
    assert list_different_ids(source, postgresql) == list_different_ids(postgresql, source) == [0, 1]


@pytest.mark.parametrize("declared", ["date", "datetime(3)"])
def test_a_zero_date_in_the_target_equals_only_a_zero_date(mysql, postgresql, new_database, declared):
    target = new_database("mysql")
    create_values(mysql, declared, ["'0000-00-00'", "NULL", "NULL"])
    create_values(target, declared, ["'0000-00-00'", "'0000-00-00'", "NULL"])
    create_values(postgresql, "date", ["NULL", "NULL", "NULL"])
    assert list_different_ids(mysql, target) == [1]
    assert list_different_ids(postgresql, target) == [0, 1]
    assert list_different_ids(target, postgresql) == []


def test_an_invalid_enum_value_is_not_the_declared_empty_label(mysql, target):
    create_values(mysql, "enum('', 'a')", ["''", "'unknown'", "'a'"])
    assert copy(mysql, target) == ["t: the difference between invalid values and the label '' in v"]
    assert list_different_ids(mysql, target) == list_different_ids(target, mysql) == [1]


def test_an_invalid_enum_value_in_the_target_equals_only_an_invalid_value(mysql, new_database):
    valid_source, invalid_source = new_database("mysql"), new_database("mysql")
    create_values(mysql, "enum('a')", ["'a'", "'unknown'"])
    create_values(valid_source, "enum('a', '')", ["'a'", "''"])
    create_values(invalid_source, "enum('a')", ["'a'", "'other'"])
    assert list_different_ids(valid_source, mysql) == [1]
    assert list_different_ids(invalid_source, mysql) == []
