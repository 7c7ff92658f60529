"""`if_exists=history`: a slowly changing dimension of type 2."""

import random
from datetime import date

import pytest

from subjob.errors import AbortError, InputError, UsageError
from subjob.writing import History
from tests.support.databases import ENGINES
from tests.support.errors import raises_error

JANUARY, FEBRUARY, MARCH = (date(2026, month, 1) for month in (1, 2, 3))


@pytest.fixture(params=[*ENGINES, "generic-postgresql"])
def database(request, new_database):
    return new_database(request.param)


@pytest.fixture
def load(write):
    def load(content, effective, max_rejects=0, **options):
        return write(
            content, "history", ["id"], History(effective=effective, **options), max_rejects=max_rejects
        )

    return load


def read_versions(database, columns="id, city", start="valid_from", end="valid_to"):
    """Each row's columns, and the months in which it starts and ends."""
    rows = database.run_sql(
        f"SELECT {columns}, {start}, {end} FROM t WHERE id IS NOT NULL ORDER BY id, {start}"
    )
    return [(*row[:-2], *(timestamp and int(str(timestamp)[5:7]) for timestamp in row[-2:])) for row in rows]


def test_a_change_starts_a_version_and_the_same_rows_change_nothing(database, load):
    load("id,city,phone\n1,Huế,a\n2,,b\n", JANUARY)
    second = "id,city,phone\n1,huế,c\n2,,d\n3,Metz,\n"
    written = load(second, FEBRUARY, overwrite=["Phone"])
    assert (written.inserted, written.closed, written.updated) == (2, 1, 2)
    before = database.run_sql("SELECT * FROM t")
    written = load(second, None)
    assert (written.inserted, written.closed, written.updated, database.run_sql("SELECT * FROM t")) == (
        0,
        0,
        0,
        before,
    )
    assert read_versions(database, "id, city, phone") == [
        (1, "Huế", "c", 1, 2),
        (1, "huế", "c", 2, None),
        (2, None, "d", 1, None),
        (3, "Metz", None, 2, None),
    ]


def test_a_new_version_keeps_the_values_that_the_source_lacks(database, load):
    load("id,city,phone,born\n1,a,x,2000-01-31\n2,b,y,\n3,c,z,\n", JANUARY)
    database.run_sql("ALTER TABLE t ADD note varchar(9) DEFAULT 'new'")
    database.run_sql("UPDATE t SET note = NULL")
    load("id,phone\n1,w\n", FEBRUARY)
    load("id,city\n1,d\n2,b\n4,e\n", MARCH)
    assert read_versions(database, "id, city, phone, note") == [
        (1, "a", "x", None, 1, 2),
        (1, "a", "w", None, 2, 3),
        (1, "d", "w", None, 3, None),
        (2, "b", "y", None, 1, None),
        (3, "c", "z", None, 1, None),
        (4, "e", None, "new", 3, None),
    ]
    assert database.run_sql("SELECT COUNT(*) FROM t WHERE born = '2000-01-31'") == [(3,)]


def test_a_new_version_gets_its_own_time_of_loading(database, load):
    load("id,city\n", JANUARY)
    clocks = {"mysql": "utc_timestamp()", "sqlite": "datetime('now')"}
    clock = clocks.get(database.engine, "now() AT TIME ZONE 'UTC'")
    database.run_sql(f"ALTER TABLE t ADD loaded varchar(30) DEFAULT ({clock})")
    load("id,city\n1,a\n", JANUARY)
    database.run_sql("UPDATE t SET loaded = '1999'")
    load("id,city\n1,b\n", FEBRUARY)
    assert [loaded[:2] for loaded, _, _ in read_versions(database, "loaded")] == ["19", "20"]
    with raises_error(InputError, "key.duplicate") as failure:
        load("id,city\n1,c\n1,d\n", MARCH)
    assert "id=1" in failure.value.cause


def test_missing_keys_are_closed_but_not_the_unknown_member(database, load):
    load("id,city\n1,a\n2,b\n", JANUARY)
    database.run_sql("INSERT INTO t (surrogate_key) VALUES (-1)")
    with raises_error(AbortError, "table.would_be_emptied", count=0):
        load("id,city\n", FEBRUARY, close_missing=True)
    assert load("id,city\n1,a\n2,b,c\n", FEBRUARY, max_rejects=1, close_missing=True).closed == 0
    load("id,city\n1,a\n", FEBRUARY, close_missing=True)
    load("id,city\n1,a\n2,b\n", MARCH, close_missing=True)
    assert read_versions(database) == [(1, "a", 1, None), (2, "b", 1, 2), (2, "b", 3, None)]
    assert database.run_sql("SELECT valid_to FROM t WHERE surrogate_key = -1") == [(None,)]


@pytest.mark.parametrize("column", ["changed", "valid_from"])
def test_a_column_can_give_the_effective_date(database, load, column):
    load(f"id,city,{column}\n1,a,2026-01-01\n2,b,2026-02-01\n", column)
    load(f"id,city,{column}\n1,c,2026-03-01\n2,b,2026-03-01\n", column)
    with raises_error(InputError, "rejects.count_exceeded", count=1) as failure:
        load(f"id,city,{column}\n1,d,\n", column)
    assert f"column {column}" in failure.value.cause
    assert read_versions(database) == [(1, "a", 1, 3), (1, "c", 3, None), (2, "b", 2, None)]


def test_an_existing_table_keeps_its_own_columns_and_numbers(database, load):
    database.run_sql(
        "CREATE TABLE t (sk bigint PRIMARY KEY, id int, city text,"
        " since date NOT NULL, until date, live boolean)",
        "INSERT INTO t VALUES (40, 1, 'a', '2026-01-01', NULL, true)",
    )
    with raises_error(UsageError, "history.column_missing", column="valid_from"):
        load("id,city\n1,b\n", FEBRUARY)
    load(
        "id,city\n1,b\n2,c\n",
        FEBRUARY,
        columns={"valid_from": "since", "valid_to": "until", "is_current": "live"},
    )
    assert read_versions(database, "sk, city, live", "since", "until") == [
        (40, "a", False, 1, 2),
        (41, "b", True, 2, None),
        (42, "c", True, 2, None),
    ]


def test_a_wrong_load_changes_nothing(database, load, write):
    load("id,city\n1,a\n", FEBRUARY)
    with raises_error(InputError, "history.overlapping_versions") as failure:
        load("id,city\n1,b\n", JANUARY)
    assert "id=1" in failure.value.cause
    with raises_error(InputError, "key.duplicate"):
        load("id,city\n1,b\n1,c\n", MARCH)
    with raises_error(UsageError, "table.key_required"):
        write("id,city\n1,b\n", "history")
    assert read_versions(database) == [(1, "a", 2, None)]
    write("id,city\n1,a\n", key=["id"], table="plain")
    with raises_error(UsageError, "history.unique_business_key"):
        write("id,city\n1,b\n", "history", ["id"], table="plain")


def test_each_days_rows_can_be_read_back_from_the_versions(database, write):
    chance, days = random.Random(2), {}
    for day in (date(2026, 1, number) for number in range(1, 7)):
        days[day] = {key: chance.choice(["a", "A", "a ", None]) for key in chance.sample(range(12), 9)}
        columns = {"id": list(days[day]), "city": list(days[day].values())}
        write(columns, "history", ["id"], History(effective=day, close_missing=True))
    for day, expected in days.items():
        noon = f"'{day} 12:00:00'"
        valid_rows = database.run_sql(
            f"SELECT id, city FROM t WHERE valid_from <= {noon} AND (valid_to IS NULL OR {noon} < valid_to)"
        )
        assert sorted(valid_rows) == sorted(expected.items())


def test_no_other_mode_damages_the_versions_and_force_allows_no_overlap(database, load, write):
    load("id,city\n1,Hue\n", JANUARY)
    load("id,city\n1,Metz\n", MARCH)
    before = read_versions(database)
    for mode in ("append", "replace", "upsert"):
        with raises_error(InputError, "history.wrong_mode"):
            write("id,city\n1,Vinh\n", mode, ["id"])
    with raises_error(InputError, "history.overlapping_versions"):
        write("id,city\n1,Vinh\n", "history", ["id"], History(effective=FEBRUARY), force=True)
    assert read_versions(database) == before
