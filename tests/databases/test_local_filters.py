"""A naive timestamp or a date in a filter is in the context's time zone, whatever zone the server has."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from subjob import rows
from subjob.databases import connect
from subjob.databases.local_filters import localize_filter
from subjob.errors import UsageError
from subjob.flows.cdc_setup import cdc_setup
from subjob.flows.cdc_sync import cdc_sync
from subjob.flows.copy_tables import copy_tables
from subjob.flows.verify_tables import verify_tables
from subjob.schemas.clock import to_utc
from subjob.tables.selection import open_snapshot
from subjob.tasks.sql import select_rows
from subjob.writing import Load, Writer
from tests.support.errors import raises_error
from tests.support.servers import create_plain_engine
from tests.support.sources import build_arrow_source

# Each zone's days with a skipped hour and with a repeated one
DAYS = {
    "Europe/Berlin": (date(2020, 3, 29), date(2020, 10, 25)),
    "America/Los_Angeles": (date(2020, 3, 8), date(2020, 11, 1)),
}
INSTANTS = [
    datetime(day.year, day.month, day.day, tzinfo=UTC) + timedelta(minutes=30 * step)
    for days in DAYS.values()
    for day in days
    for step in range(-12, 72)
]


def create_events(database):
    """Return the database with the table `events`, and on MySQL with a session zone of its own."""
    if database.engine == "mysql":
        database.run_sql(
            "CREATE TABLE events (id int PRIMARY KEY, at timestamp NULL, stand_in datetime(6) NULL "
            "COMMENT 'subjob: timestamptz', INDEX (at))"
        )
    with connect(database.url, "shop", writable=True) as db:
        columns = {"id": range(len(INSTANTS)), "at": INSTANTS, "stand_in": INSTANTS}
        Writer(db).write([Load(build_arrow_source(columns), "events", "upsert", ["id"])])
    return database


@pytest.fixture
def server_at_plus_five(mysql_server):
    [(original,)] = mysql_server.run_sql("SELECT @@global.time_zone")
    mysql_server.run_sql("SET GLOBAL time_zone = '+05:00'")
    yield
    mysql_server.run_sql(f"SET GLOBAL time_zone = '{original}'")


def read_ids(db, condition, columns=None):
    with open_snapshot(db, ["events"], columns, condition) as tables:
        batches = tables.sources["events"].read_text_batches()
        return sorted(int(id) for batch in batches for id in batch["id"].to_pylist())


def filter_ids(zone, predicate):
    local_times = (instant.astimezone(ZoneInfo(zone)).replace(tzinfo=None) for instant in INSTANTS)
    return [index for index, local in enumerate(local_times) if predicate(local)]


@pytest.mark.usefixtures("server_at_plus_five")
@pytest.mark.parametrize("engine", ["mysql", "postgresql", "sqlite", "duckdb"])
def test_a_condition_selects_the_contexts_day(new_database, engine):
    database = create_events(new_database(engine))
    for zone, days in DAYS.items():
        with connect(database.url, "shop") as db:
            db.use_client_zone(ZoneInfo(zone))
            for day in days:
                conditions = [
                    f"\"at\" >= '{day}' AND \"at\" < '{day + timedelta(days=1)}' -- one day",
                    f"(events.stand_in BETWEEN '{day} 00:00:00' AND '{day} 23:59:59')",
                    f"stand_in >= '{to_utc(day, ZoneInfo(zone)).astimezone(ZoneInfo('Asia/Tokyo'))}' "
                    f"AND DATE(stand_in) <= '{day}'",
                    f"DATE(\"at\") = '{day}' AND 'stand_in > NOW()' <> ''",
                ]
                if engine == "mysql":
                    conditions += [
                        f"UNIX_TIMESTAMP(at) >= UNIX_TIMESTAMP('{day}') AND UNIX_TIMESTAMP(stand_in) < "
                        f"UNIX_TIMESTAMP('{day}' + INTERVAL 1 DAY)",
                        f"at >= DATE '{day}' AND at < '{day}' + INTERVAL 1 DAY",
                        f"DATE_FORMAT(at, '%Y-%m-%d') = '{day}' AND DAY(stand_in) = {day.day}",
                        f"id IN (SELECT id FROM events e WHERE CAST(e.at AS DATE) IN ('{day}'))",
                    ]
                expected = filter_ids(zone, lambda local, day=day: local.date() == day)
                for condition in conditions:
                    for columns in (None, ["id"]):
                        where = condition.replace('"at"', db.quote("at"))
                        assert read_ids(db, where, columns) == expected, (zone, where)


@pytest.mark.usefixtures("server_at_plus_five")
@pytest.mark.parametrize("zone", DAYS)
def test_mysqls_clock_functions_agree_with_its_columns(new_database, zone):
    database = new_database("mysql")
    database.run_sql(
        "CREATE TABLE t (id int, at timestamp NULL, now text)",
        "INSERT IGNORE INTO t VALUES (1, NOW(), ''), (2, NOW() - INTERVAL 4 HOUR, ''), "
        "(3, 0, ''), (4, NULL, '')",
    )
    expected_ids = {
        "at > NOW() - INTERVAL 2 HOUR AND now = ''": [1],
        "TIMESTAMPDIFF(HOUR, at, CURRENT_TIMESTAMP(3)) BETWEEN 3 AND 5": [2],
        "at = '0000-00-00' OR at IS NULL": [3, 4],
        "at + 0 = 0": [3],
    }
    with connect(database.url, "shop") as db:
        db.use_client_zone(ZoneInfo(zone))
        for condition, expected in expected_ids.items():
            query = f"SELECT id FROM t WHERE {localize_filter(db, 't', condition)} ORDER BY id"
            assert [id for (id,) in db.fetch_all(query)] == expected, condition


MYSQL_CONDITIONS = r"""
at BETWEEN '2020-03-08' AND '9999-12-31 23:59:59'
at BETWEEN '0000-00-00' AND '2020-03-08' OR at < '1960-01-01'
NOT at >= '2020-03-08' /* at */ AND at NOT BETWEEN '2020-03-07 20:00' AND '2020-03-07 22:00'
CASE WHEN at < '2020-03-08' THEN id % 2 WHEN id BETWEEN 5 AND 200 AND '2020-03-08 10:00' > at THEN 1 END = 1
at >= '2020-03-08' AND at < UTC_TIMESTAMP() # it's NOW() or at
at >= '2020-03-08' AND UNIX_TIMESTAMP(at) < UNIX_TIMESTAMP()
id * 1800 + 1583500000 >= unix_timestamp('2020-03-09' - INTERVAL 1 DAY)
UNIX_TIMESTAMP(DATE(at)) = UNIX_TIMESTAMP('2020-03-08')
DATE(FROM_UNIXTIME(id * 1800 + 1583600000)) = '2020-03-08'
FROM_UNIXTIME(UNIX_TIMESTAMP(at), '%d, %H') LIKE '08, 1%'
LENGTH("a\" at NOW() ?") = 13 AND "at" = 'at' AND LENGTH('it''s at > \' -- :x') = 17 AND HOUR(`at`) = 3
at >= DATE_SUB('2020-03-09', INTERVAL 1 DAY) AND at <> '2020-03-08 01:00:00'
at = (SELECT MAX(at) FROM events WHERE at < '2020-03-08') OR at IN ('2020-03-08', "2020-03-29")
id IN (SELECT a.id FROM events a JOIN events b USING (at) WHERE b.at > a.at - INTERVAL DAY(a.at) - 8 DAY)
id IN (SELECT id FROM events GROUP BY id HAVING MAX(at) < '2020-03-08') XOR COALESCE(at, 0) < '2020-03-29'
TIMESTAMPDIFF(HOUR, FROM_UNIXTIME(UNIX_TIMESTAMP(CURDATE())), CURRENT_DATE) = 0 AND DATE(at) > '2020-03-08'
"""


@pytest.mark.usefixtures("server_at_plus_five")
@pytest.mark.parametrize(("zone", "offset"), [("Etc/GMT+8", "-08:00"), ("Etc/GMT-9", "+09:00")])
def test_a_condition_selects_the_same_rows_as_in_a_mysql_session_of_that_zone(new_database, zone, offset):
    database = create_events(new_database("mysql"))
    refuses_zero_dates = "NO_ZERO_DATE" in database.run_sql("SELECT @@sql_mode")[0][0]  # MySQL 8's default
    earliest = "'2020-01-01'" if refuses_zero_dates else "0"
    database.run_sql(f"INSERT INTO events (id, at) VALUES (-1, NULL), (-2, {earliest})")
    with connect(database.url, "shop") as db, create_plain_engine(database.url).connect() as oracle:
        db.use_client_zone(ZoneInfo(zone))
        oracle.exec_driver_sql(f"SET time_zone = '{offset}'")
        for condition in MYSQL_CONDITIONS.strip().splitlines():
            query = f"SELECT id FROM events WHERE {condition}"
            expected = (
                oracle.exec_driver_sql(query, execution_options={"no_parameters": True}).scalars().all()
            )
            assert 0 < len(expected) <= len(INSTANTS), condition
            assert read_ids(db, condition) == sorted(expected), condition
        with raises_error(
            UsageError, "filter.time_zone_unsupported"
        ):  # the outer query would read its own `at`
            read_ids(db, "id IN (SELECT id FROM (SELECT id, at FROM events) AS d WHERE HOUR(at) = 3)")


@pytest.mark.parametrize("engine", ["sqlite", "duckdb"])
def test_a_condition_that_cannot_be_converted_is_rejected(new_database, engine):
    zone = "America/Los_Angeles"
    with connect(create_events(new_database(engine)).url, "shop") as db:
        db.use_client_zone(ZoneInfo(zone))
        for condition in (
            "'2020-03-08' <= stand_in",
            "COALESCE(stand_in, events.at) >= '2020-03-08'",
            "CAST(stand_in AS text) LIKE '2020-03-08%'",
            "stand_in NOT BETWEEN '2020-03-08' AND '2020-03-09'",
        ):
            with raises_error(UsageError, "filter.time_zone_unsupported", column="stand_in"):
                read_ids(db, condition)
        expected = filter_ids(zone, lambda local: local >= datetime(2020, 3, 8))
        for condition in (
            "stand_in BETWEEN '2020-03-08' AND '9999-12-31' /* no limit */",
            "CASE WHEN stand_in >= '2020-03-08' THEN 1 END = 1 AND stand_in IS NOT NULL",
            "stand_in > '2020-03-08 07:59:00+00:00' AND stand_in = events.at",
            "stand_in < CURRENT_TIMESTAMP AND DATE(stand_in) BETWEEN '2020-03-08' AND CURRENT_DATE",
            "stand_in >= '2020-03-08' OR stand_in = (SELECT MAX(stand_in) FROM events)",
        ):
            assert read_ids(db, condition) == expected, condition


@pytest.mark.parametrize(
    "today",
    ["CURRENT_DATE", "date('now')", "strftime('%Y-%m-%d', 'now')", "date(datetime('now', 'start of day'))"],
)
def test_the_current_date_of_sqlite_is_the_contexts(new_database, today):
    with connect(new_database("sqlite").url, "shop") as db:
        query = db.sql_rules.localize_clock(f"SELECT {today}, 'CURRENT_DATE'", datetime(2020, 3, 7, 23))
        assert db.fetch_all(query) == [("2020-03-07", "CURRENT_DATE")]


@pytest.mark.usefixtures("server_at_plus_five")
@pytest.mark.parametrize("zone", DAYS)
def test_steps_and_flows_select_the_same_day(sandbox, database, zone):
    sandbox.set_keys({"timezone": zone})
    sandbox.add_connection("shop", create_events(database).url)
    sandbox.add_connection("reports")
    day = DAYS[zone][1]
    next_day = day + timedelta(days=1)
    filters = [("at", ">=", day), ("at", "<", f"{next_day} 00:00")]
    expected = filter_ids(zone, lambda local: local.date() == day)
    assert len(expected) == 50  # 25 hours

    def read_in_steps():
        selected = select_rows("shop", "events", ["id", "at"], filters, ["id"])
        for row in selected:  # each value finds its own row again, also in the repeated hour
            assert row["at"].replace(tzinfo=row["at"].tzinfo or ZoneInfo(zone)).timestamp() == (
                INSTANTS[row["id"]].timestamp()
            )
        return [
            [row["id"] for row in selected],
            [row.id for row in rows.from_table("shop", "events", where=filters)],
            [row.id for row in rows.from_table("shop", "events", columns=["id"], where=filters)],
        ]

    assert sandbox.run(read_in_steps).value == [expected] * 3
    rule = f"where: \"events.at >= '{day}' AND events.at < '{next_day}'\""
    tables_file = sandbox.add_file("tables.yaml", f"tables: {{events: {{{rule}}}}}")
    sandbox.add_connection("replica")
    results = [
        sandbox.run(copy_tables, "shop", "reports", tables_file=tables_file),
        sandbox.run(verify_tables, "shop", "reports", tables_file=tables_file),
    ]
    if database.engine == "mysql":
        results.append(sandbox.run(cdc_setup, "shop", "replica", tables_file=tables_file))
        results.append(sandbox.run(cdc_sync, "shop", "replica", "replica"))
        assert [row["id"] for row in sandbox.table("replica", "events")] == expected
    assert {result.code for result in results} == {0}
    assert [row["id"] for row in sandbox.table("reports", "events")] == expected


def test_an_instant_is_compared_with_a_naive_column_in_the_contexts_zone(sandbox):
    sandbox.set_keys({"timezone": "America/Los_Angeles"})
    sandbox.add_table("shop", "t", [{"id": 1, "at": datetime(2020, 1, 1, 4)}])
    result = sandbox.run(select_rows, "shop", "t", ["id"], {"at": datetime(2020, 1, 1, 12, tzinfo=UTC)})
    assert result.value == [{"id": 1}]
