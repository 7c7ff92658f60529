"""History uses the context's clock, and no load rewrites what a table holds for another time."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from subjob import job, rows, step
from subjob.databases import connect
from subjob.errors import InputError
from subjob.flows.copy_tables import copy_tables
from subjob.flows.load_file import load_file
from subjob.writing import History
from subjob.writing.cursors import create_cursors_table
from tests.support.databases import ENGINES
from tests.support.errors import assert_error, raises_error

# The instant at which each zone's repeated hour starts again, and the one at which it skips an hour
TRANSITIONS = {
    "Australia/Sydney": (datetime(2020, 4, 4, 16, tzinfo=UTC), datetime(2020, 10, 3, 16, tzinfo=UTC)),
    "America/Los_Angeles": (datetime(2020, 11, 1, 9, tzinfo=UTC), datetime(2020, 3, 8, 10, tzinfo=UTC)),
}
CUSTOM_NAMES = {"surrogate_key": "sk", "valid_from": "opened", "valid_to": "closed"}


@pytest.fixture(params=[*ENGINES, "duckdb"])
def database(request, new_database):
    return new_database(request.param)


@pytest.fixture
def load(write):
    """Loads CSV text on a day of 2020, given as (month, day)."""

    def load(content, run_day, force=False, **options):
        history = History(now=datetime(2020, *run_day, 6, tzinfo=ZoneInfo("Asia/Tokyo")), **options)
        return write(content, "history", ["id"], history, force=force)

    return load


def read_versions(database, columns="id, city", table="t"):
    query = f"SELECT {columns}, valid_from, valid_to FROM {table} ORDER BY id, surrogate_key"
    return [
        (*row[:-2], *(value and f"{datetime.fromisoformat(str(value)):%m-%d %H}" for value in row[-2:]))
        for row in database.run_sql(query)
    ]


@pytest.mark.parametrize("zone", TRANSITIONS)
@pytest.mark.parametrize(
    ("engine", "column_type", "as_text"),
    [("mysql", None, False), ("sqlite", None, True), ("postgresql", "timestamptz", False)],
)
def test_as_of_finds_each_version_around_the_changes_of_the_clock(
    sandbox, new_database, zone, engine, column_type, as_text
):
    database = new_database(engine)
    if column_type:
        columns = f"valid_from {column_type}, valid_to {column_type}"
        database.run_sql(
            f"CREATE TABLE dim (sk serial PRIMARY KEY, id int, city int, at timestamptz, {columns})"
        )
    sandbox.set_keys({"timezone": zone})
    sandbox.add_connection("dwh", database.url)
    instants = sorted(
        transition + timedelta(minutes=minutes)
        for transition in TRANSITIONS[zone]
        for minutes in (-10, 10, 55)
    )

    @step
    def load_city(city, instant):
        at = instant.astimezone(ZoneInfo("Asia/Kolkata")).isoformat() if as_text else instant
        history = rows.History(effective="at")
        rows.from_values([{"id": 7, "city": city, "at": at}]).to_table(
            "dwh", "dim", if_exists="history", key="id", history=history
        )

    def find_keys():
        for city, instant in enumerate(instants):
            load_city(city, instant)
        keys, second = rows.SurrogateKeys("dwh", "dim", "id"), timedelta(seconds=1)
        local_times = [instant.astimezone(ZoneInfo(zone)).replace(tzinfo=None) for instant in instants]
        return [[keys.as_of(7, time) for time in times] for times in (instants, local_times)] + [
            [keys.as_of(7, instant - second) for instant in instants]
        ]

    result = sandbox.run(find_keys)
    assert (result.code, result.value) == (0, [[1, 2, 3, 4, 5, 6]] * 2 + [[1, 1, 2, 3, 4, 5]])


@pytest.mark.parametrize("zone", TRANSITIONS)
def test_runs_in_the_repeated_hour_keep_their_order(database, write, zone):
    for city, minutes in enumerate((-10, 10, 70)):
        now = (TRANSITIONS[zone][0] + timedelta(minutes=minutes)).astimezone(ZoneInfo(zone))
        write({"id": [1], "city": [city]}, "history", ["id"], History(now=now))
    assert database.run_sql("SELECT city FROM t ORDER BY valid_from") == [(0,), (1,), (2,)]


@pytest.mark.parametrize(("zone", "expected"), [("Asia/Tokyo", "05-31 15"), ("America/Denver", "06-01 06")])
def test_a_naive_effective_column_is_in_the_contexts_zone(new_database, sandbox, zone, expected):
    database = new_database("postgresql")
    database.run_sql(
        "CREATE TABLE t (surrogate_key serial, id int, valid_from timestamptz, valid_to timestamptz)"
    )
    sandbox.set_keys({"timezone": zone})
    sandbox.add_connection("dwh", database.url)
    options = {"if_exists": "history", "key": ["id"], "effective_date": "day"}
    assert (
        sandbox.run(
            load_file, sandbox.add_file("t.csv", "id,day\n1,2020-06-01\n"), "dwh", "t", **options
        ).code
        == 0
    )
    assert database.run_sql("SELECT to_char(valid_from AT TIME ZONE 'UTC', 'MM-DD HH24') FROM t") == [
        (expected,)
    ]


def test_a_change_without_a_new_date_starts_at_the_runs_time(database, load):
    def load_rows(lines, run_day, **options):
        return load(f"id,city,day\n{lines}", run_day, effective="day", **options).warnings

    assert load_rows("1,a,2020-01-01\n2,a,2020-01-01\n3,a,2020-12-01\n", (1, 5)) == []
    [warning] = load_rows("1,b,2020-01-01\n3,b,2020-12-01\n", (2, 5), close_missing=True)
    assert "2 key(s)" in warning
    [warning] = load_rows("1,c,2020-01-01\n2,a,2020-01-01\n3,b,2020-12-01\n", (3, 5))
    assert "2 key(s)" in warning
    assert load_rows("1,c,2020-01-01\n2,a,2020-01-01\n", (3, 6)) == []
    assert len(load_rows("1,d,2020-03-05\n2,b,2020-03-20\n", (4, 5))) == 1
    with raises_error(InputError, "history.overlapping_versions"):
        load_rows("1,a,2020-01-01\n", (5, 5))
    assert read_versions(database) == [
        (1, "a", "01-01 00", "02-05 06"),
        (1, "b", "02-05 06", "03-05 06"),
        (1, "c", "03-05 06", "04-05 06"),
        (1, "d", "04-05 06", None),
        (2, "a", "01-01 00", "02-05 06"),
        (2, "a", "03-05 06", "03-20 00"),
        (2, "b", "03-20 00", None),
        (3, "a", "12-01 00", "12-01 00"),  # a correction of a future version
        (3, "b", "12-01 00", None),
    ]


def test_a_backdated_load_overwrites_nothing(database, load):
    def load_month(month, lines, **options):
        return load(
            f"id,city,phone\n{lines}", (6, 1), effective=date(2020, month, 1), overwrite=["phone"], **options
        )

    load_month(1, "1,a,old\n2,a,old\n")
    load_month(3, "1,a,new\n2,a,old\n")
    for lines in ("1,a,old\n2,a,old\n", "1,a,new\n2,b,old\n", "1,a,new\n"):
        with raises_error(InputError, "history.backdated"):
            load_month(2, lines, close_missing=True)
    assert read_versions(database, "phone") == [("new", "01-01 00", None), ("old", "01-01 00", None)]
    assert load_month(2, "1,a,old\n", force=True).updated == 1


def test_a_backdated_row_overwrites_nothing(database, load):
    def load_row(line):
        return load(f"id,phone,day\n{line}\n", (6, 1), effective="day", overwrite=["phone"])

    load_row("1,old,2020-01-01")
    load_row("1,new,2020-03-01")
    with raises_error(InputError, "history.backdated") as failure:
        load_row("1,older,2020-02-01")
    assert "id=1" in failure.value.cause
    assert read_versions(database, "phone") == [("new", "01-01 00", None)]


@pytest.mark.parametrize("columns", [{}, CUSTOM_NAMES])
def test_no_plain_write_changes_a_history_table(database, load, write, columns):
    load("id,city\n1,a\n", (1, 1), columns=columns)
    for mode in ("append", "replace", "upsert", "update"):
        with raises_error(InputError, "history.wrong_mode"):
            write("id,city\n1,x\n", mode, ["id"])
    load("id,city\n1,b\n", (2, 1), columns=columns)
    database.run_sql("DROP TABLE etl_cursors")  # as in a table of an earlier version, or of another tool
    for mode in ("upsert", "update"):
        with raises_error(InputError, "history.wrong_mode"):
            write("id,city\n1,x\n", mode, ["id"])
    surrogate_key = columns.get("surrogate_key", "surrogate_key")
    assert write(f"{surrogate_key},city\n1,fixed\n", "update", [surrogate_key]).updated == 1


@pytest.mark.parametrize(("zone", "hour"), [("Asia/Tokyo", "21"), ("America/Los_Angeles", "04")])
def test_versions_that_started_in_utc_are_converted_once(database, write, zone, hour):
    def load(zone, day, city):
        columns = {"id": [1], "city": [city], "at": [datetime(2020, 1, day, 12, tzinfo=UTC)]}
        return write(columns, "history", ["id"], History(effective="at", now=datetime.now(ZoneInfo(zone))))

    # This is what the last release stored in any zone.
    load("UTC", 1, "a")
    load("UTC", 2, "b")
    database.run_sql("DELETE FROM etl_cursors")
    assert "2 version(s)" in load(zone, 3, "c").warnings[0]
    assert not load(zone, 3, "c").warnings
    assert read_versions(database, "city") == [
        ("a", f"01-01 {hour}", f"01-02 {hour}"),
        ("b", f"01-02 {hour}", f"01-03 {hour}"),
        ("c", f"01-03 {hour}", None),
    ]


@pytest.mark.parametrize("engine", ["postgresql", "mysql"])
@pytest.mark.parametrize("cursors_privilege", [None, "DELETE", "SELECT"])
def test_a_history_load_needs_no_privilege_on_the_cursors(sandbox, new_database, engine, cursors_privilege):
    database = new_database(engine)
    time_type = "timestamp" if engine == "postgresql" else "datetime"
    database.run_sql(
        f"CREATE TABLE t (surrogate_key int, id int, valid_from {time_type}, valid_to {time_type})"
    )
    grants = [
        "GRANT ALL ON t TO {user}",
        *["GRANT CREATE TEMPORARY TABLES ON * TO {user}"] * (engine == "mysql"),
    ]
    if cursors_privilege:
        with connect(database.url, "dwh", writable=True) as db:
            create_cursors_table(db)
        grants.append(f"GRANT {cursors_privilege} ON etl_cursors TO {{user}}")
    sandbox.add_connection("dwh", database.create_user(*grants).url)
    path = sandbox.add_file("t.csv", "id\n1\n")
    assert sandbox.run(load_file, path, "dwh", "t", if_exists="history", key=["id"]).code == 0
    assert database.run_sql("SELECT id FROM t") == [(1,)]


@pytest.mark.parametrize("engine", ENGINES)
def test_a_copy_creates_a_history_table_on_the_sources_engine(sandbox, new_database, engine):
    source, target = new_database(engine), new_database(engine)
    source.run_sql(
        "CREATE TABLE t (id int PRIMARY KEY, city varchar(9) UNIQUE)", "INSERT INTO t VALUES (1, 'a')"
    )
    sandbox.add_connection("shop", source.url)
    sandbox.add_connection("dwh", target.url)
    for day, city in (("2020-01-01", "b"), ("2020-02-01", "a"), ("2020-03-01", "c")):
        options = {"if_exists": "history", "effective_date": day, "history_columns": {"is_current": "live"}}
        assert sandbox.run(copy_tables, "shop", "dwh", **options).code == 0
        source.run_sql(f"UPDATE t SET city = '{city}'")
    assert read_versions(target, "city") == [
        ("a", "01-01 00", "02-01 00"),
        ("b", "02-01 00", "03-01 00"),
        ("a", "03-01 00", None),
    ]


@pytest.mark.parametrize("zone", TRANSITIONS)
def test_a_version_starts_at_the_jobs_business_date(sandbox, zone):
    sandbox.set_keys({"timezone": zone})
    sandbox.add_connection("dwh")

    @step
    def write_rows(city):
        rows.from_values([{"id": 1, "city": city}]).to_table("dwh", "a", if_exists="history", key="id")

    @job
    def load_day(business_date: date, city: str):
        write_rows(city)
        load_file(
            sandbox.add_file("b.csv", f"id,city\n1,{city}\n"), "dwh", "b", if_exists="history", key=["id"]
        )

    assert sandbox.run(load_day, date(2020, 1, 1), "Hue").code == 0
    # An earlier version of Subjob started it at the time of the run.
    sandbox.execute("dwh", "UPDATE b SET valid_from = '2020-01-02 02:00:00'")
    for day, city in ((2, "Metz"), (3, "Vinh")):
        assert sandbox.run(load_day, date(2020, 1, day), city).code == 0
    starts = [[f"{row['valid_from']:%d %H}" for row in sandbox.table("dwh", table)] for table in "ab"]
    assert starts == [["01 00", "02 00", "03 00"], ["02 02", "02 02", "03 00"]]
    assert sandbox.run(load_day, date(2020, 1, 2), "Metz").code == 12


def test_the_unknown_member_is_never_a_real_one(sandbox):
    sandbox.add_connection("dwh")
    sandbox.run(load_file, sandbox.add_file("t.csv", "id\n7\n"), "dwh", "t", if_exists="history", key=["id"])

    def find_key(unknown):
        return rows.SurrogateKeys("dwh", "t", "id", unknown=unknown).current(8)

    assert_error(sandbox.run(find_key, 1).error, "dimension.unknown_key_in_use", table="t")
    assert [sandbox.run(find_key, 99).value for _ in range(2)] == [99, 99]
