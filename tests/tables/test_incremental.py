"""A copy with `since` ends up with the source's rows, or says which ones it kept."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from subjob.flows.copy_tables import copy_tables
from tests.support.errors import assert_error
from tests.support.servers import create_plain_engine

PEOPLE = "SELECT id, name FROM people ORDER BY id"


class Shop:
    """A source with the table `people`, and its target."""

    def __init__(self, sandbox, source, target, time_type):
        self.sandbox, self.source, self.target = sandbox, source, target
        source.run_sql(
            f"CREATE TABLE people (id int PRIMARY KEY, name varchar(9), consent int, changed {time_type})"
        )
        sandbox.add_connection("shop", source.url)
        sandbox.add_connection("reports", target.url)

    def insert(self, day, *ids):
        self.source.run_sql(
            *(f"INSERT INTO people VALUES ({id}, 'a', 1, '2020-01-{day:02} 00:00:00')" for id in ids)
        )

    def update(self, day, id, assignment):
        self.source.run_sql(
            f"UPDATE people SET {assignment}, changed = '2020-01-{day:02} 00:00:00' WHERE id = {id}"
        )

    def copy(self, expected_code=0, **options):
        """Return the run's warnings as one text. Its error is kept in `error`."""
        options = {"since": "changed", "overlap_minutes": 0} | options
        result = self.sandbox.run(copy_tables, "shop", "reports", **options)
        assert result.code == expected_code, (result.message, result.warnings)
        self.error = result.error
        return str(result.warnings)

    def read_ids(self, condition="1 = 1"):
        return [id for (id,) in self.target.run_sql(f"SELECT id FROM people WHERE {condition} ORDER BY id")]


@pytest.fixture
def new_shop(sandbox, new_database):
    def create(source_engine="sqlite", target_engine="sqlite", time_type="timestamp"):
        return Shop(sandbox, new_database(source_engine), new_database(target_engine), time_type)

    return create


@pytest.fixture
def small_slices(monkeypatch):
    monkeypatch.setattr("subjob.tables.slices.SLICE_ROWS", 2)


@pytest.mark.parametrize("zone", ["America/Los_Angeles", "Asia/Tokyo"])
def test_a_row_ahead_of_the_local_clock_does_not_move_the_cursor(new_shop, zone, monkeypatch):
    monkeypatch.setattr("subjob.tables.incremental.Reconciliation", lambda *_: None)
    shop = new_shop()
    shop.sandbox.set_keys({"timezone": zone})

    def insert(id, hours):
        local = (datetime.now(UTC) + timedelta(hours=hours)).astimezone(ZoneInfo(zone))
        shop.source.run_sql(f"INSERT INTO people VALUES ({id}, 'a', 1, '{local:%Y-%m-%d %H:%M:%S}')")

    insert(1, -4)
    insert(2, 6)
    shop.copy()
    assert shop.target.run_sql("SELECT highest FROM etl_cursors") == shop.source.run_sql(
        "SELECT replace(changed, ' ', 'T') FROM people WHERE id = 1"
    )
    shop.copy()
    insert(3, 0)
    shop.copy()
    assert shop.read_ids() == [1, 2, 3]


def test_a_long_transaction_is_found_without_the_privilege_process(new_shop, small_slices):
    shop = new_shop("mysql", "postgresql", "timestamp NULL")
    shop.sandbox.add_connection("shop", shop.source.create_user("GRANT SELECT ON people TO {user}").url)
    shop.insert(1, 1, 2, 3, 4)
    shop.copy()
    with create_plain_engine(shop.source.url).connect() as slow:
        slow.exec_driver_sql("BEGIN")
        slow.exec_driver_sql(
            "INSERT INTO people VALUES (0, 'slow', 1, '2020-01-02'), (9, 'slow', 1, '2020-01-02')"
        )
        shop.insert(3, 5)
        for _ in range(2):
            shop.copy()
        slow.exec_driver_sql("COMMIT")
    shop.copy()  # the end of a round of slices
    assert "the whole table was copied again" in shop.copy(2)
    assert shop.target.run_sql(PEOPLE) == shop.source.run_sql(PEOPLE)


@pytest.mark.parametrize(
    ("source", "target", "mode"),
    [("duckdb", "sqlite", "upsert"), ("firebird", "duckdb", "history"), ("postgresql", "sqlite", "history")],
)
def test_the_slices_reach_each_row_of_a_composite_key(new_shop, small_slices, source, target, mode):
    shop = new_shop(source, target)
    shop.source.run_sql(
        "CREATE TABLE visits (site varchar(5) NOT NULL, visited date NOT NULL, total int, changed int, "
        "PRIMARY KEY (site, visited))",
        *(
            f"INSERT INTO visits VALUES ('{site}', '2020-01-0{day}', 1, {day})"
            for site in ("a:b", "c''d")
            for day in (1, 2, 3)
        ),
    )
    options = {"tables": ["visits"], "if_exists": mode}
    shop.copy(**options)
    shop.source.run_sql("UPDATE visits SET total = 2 WHERE site <> 'a:b' AND changed = 2")
    for code in (0, 0, 2):
        shop.copy(code, **options)
    current = " WHERE valid_to IS NULL" if mode == "history" else ""
    assert shop.target.run_sql(f"SELECT SUM(total) FROM visits{current}") == [(7,)]


@pytest.mark.parametrize(
    ("source", "target", "mode"),
    [
        ("mysql", "postgresql", "upsert"),
        ("postgresql", "mysql", "history"),
        ("sqlite", "duckdb", "history"),
        ("sqlite", "generic-postgresql", "upsert"),
    ],
)
def test_a_row_that_stops_matching_is_removed(new_shop, source, target, mode):
    shop = new_shop(source, target, "timestamp NULL")
    options = {"where": "consent = 1", "if_exists": mode}
    current = "valid_to IS NULL" if mode == "history" else "1 = 1"
    shop.insert(5, 1, 2, 3, 4)
    shop.update(5, 4, "consent = 0")
    shop.copy(**options)
    shop.update(6, 1, "consent = NULL")
    shop.update(2, 2, "consent = 0")  # behind the cursor, as after a long transaction
    shop.copy(**options)
    assert shop.read_ids(current) == [3]
    shop.update(7, 1, "consent = 1")
    shop.copy(**options)
    assert shop.read_ids(current) == [1, 3]


@pytest.mark.parametrize(
    ("statement", "where", "reason"),
    [
        ("ALTER TABLE people ADD note text", "consent = 1", "the column note"),
        ("CREATE TABLE pets (owner int REFERENCES people ON DELETE CASCADE)", "consent = 1", "pets has a"),
        ("SELECT 1", "consent = 1 AND changed < date('now')", "depends on the time"),
    ],
)
def test_a_row_that_cannot_be_removed_safely_stays_reported(new_shop, statement, where, reason):
    shop = new_shop()
    shop.insert(1, 1, 2)
    shop.copy(where=where)
    shop.target.run_sql(statement)
    shop.update(2, 1, "consent = 0")
    shop.insert(3, 3)
    for _ in range(3):
        assert reason in shop.copy(2, where=where)
    assert shop.read_ids() == [1, 2, 3]
    shop.target.run_sql("DELETE FROM people WHERE id = 1")
    shop.copy(where=where)


@pytest.mark.parametrize("mode", ["upsert", "history"])
@pytest.mark.parametrize("is_other_load_first", [False, True])
def test_a_row_that_a_plain_copy_inserted_is_not_removed(new_shop, mode, is_other_load_first):
    shop = new_shop()
    shop.insert(1, 1, 2)
    if not is_other_load_first:
        shop.copy(if_exists=mode, where="id = 1")
    shop.copy(if_exists=mode, where="id = 2", since=None)
    shop.update(9, 2, "name = 'c'")
    assert "this copy did not insert" in shop.copy(2, if_exists=mode, where="id = 1")
    assert shop.read_ids("valid_to IS NULL" if mode == "history" else "1 = 1") == [1, 2]


def test_rows_are_removed_after_a_plain_copy_and_a_new_source_column(new_shop):
    shop = new_shop()
    shop.insert(1, 1, 2, 3)
    shop.copy(where="consent = 1", since=None)
    shop.copy(where="consent = 1", if_exists="upsert")
    shop.source.run_sql("ALTER TABLE people ADD note text")
    for id in (1, 2):
        shop.update(1 + id, id, "consent = 0")
        shop.copy(where="consent = 1")
    assert shop.read_ids() == [3]


def test_two_filters_share_a_table_without_removing_each_others_rows(new_shop):
    shop = new_shop()
    low, high = ({"where": f"consent = 1 AND id {test}"} for test in ("< 3", ">= 3"))
    shop.insert(1, 1, 2, 3, 4)
    shop.copy(**low)
    assert "another load may have copied them" in shop.copy(2, **high)
    shop.update(2, 3, "name = 'b'")
    shop.copy(**low)
    assert shop.read_ids() == [1, 2, 3, 4]
    shop.update(3, 1, "consent = 0")
    shop.update(4, 2, "name = 'c'")
    for options in (high, low, low):  # now the cursor of `low` has passed the row that neither load takes
        shop.copy(**options)
    assert "has 1 row(s)" in shop.copy(2, **high)
    assert shop.target.run_sql(PEOPLE) == shop.source.run_sql(PEOPLE)


def test_a_column_that_is_excluded_later_is_reported(new_shop):
    shop = new_shop()
    shop.insert(1, 1)
    shop.copy(since=None)
    tables_file = shop.sandbox.add_file("tables.yaml", "tables: {people: {exclude: [Name]}}")
    options = {"since": None, "if_exists": "upsert", "tables_file": tables_file}
    assert "people.name" in shop.copy(2, **options)
    shop.target.run_sql("UPDATE people SET name = NULL")
    shop.copy(**options)


def test_a_new_source_column_is_filled_for_all_rows(new_shop):
    shop = new_shop()
    shop.insert(1, 1)
    shop.insert(2, 2)
    shop.copy()
    shop.source.run_sql("ALTER TABLE people ADD city text DEFAULT 'Hue'")
    shop.copy()
    assert shop.read_ids("city = 'Hue'") == [1, 2]


@pytest.mark.parametrize("mode", ["fail", "upsert"])
def test_tables_without_a_cursor_or_a_key_are_copied_whole(new_shop, mode):
    shop = new_shop()
    shop.source.run_sql(
        "CREATE TABLE logs (line text, changed int)",
        "CREATE TABLE tags (name text)",
        "CREATE TABLE units (id int PRIMARY KEY)",
    )
    rules = 'tables: {"*": {}, people: {since: changed}, logs: {since: changed}}'
    options = {"since": None, "if_exists": mode, "tables_file": shop.sandbox.add_file("tables.yaml", rules)}
    for day in (1, 2):
        shop.insert(day, day)
        shop.source.run_sql(
            *(f"INSERT INTO {rows}" for rows in ("logs VALUES ('a', 1)", "tags VALUES ('a')"))
        )
        shop.source.run_sql(f"INSERT INTO units VALUES ({day})")
        shop.copy(**options)
    for table in ("people", "logs", "tags", "units"):
        assert shop.target.run_sql(f"SELECT COUNT(*) FROM {table}") == [(2,)]


def test_a_keyless_table_of_another_load_is_not_replaced(new_shop):
    shop = new_shop()
    shop.source.run_sql("CREATE TABLE logs (changed int)", "INSERT INTO logs VALUES (1)")
    shop.target.run_sql("CREATE TABLE logs (changed int)", "INSERT INTO logs VALUES (2)")
    shop.copy(11, if_exists="upsert")
    assert_error(shop.error, "table.key_required", table="logs")
    assert shop.target.run_sql("SELECT * FROM logs") == [(2,)]


@pytest.mark.parametrize(
    ("engine", "time_type", "empty"), [("sqlite", "text", ""), ("mysql", "datetime", "0000-00-00")]
)
def test_a_row_with_an_empty_date_is_read_each_time(new_shop, engine, time_type, empty):
    shop = new_shop(engine, "sqlite", time_type)
    ignore = "IGNORE" if engine == "mysql" else ""  # MySQL 8 refuses a zero date by default
    shop.source.run_sql(f"INSERT {ignore} INTO people VALUES (1, 'a', 1, '{empty}')")
    code = 2 if empty else 0  # a zero date becomes NULL, with a warning
    shop.copy(code)
    shop.insert(9, 2)
    shop.copy(code)
    shop.source.run_sql("UPDATE people SET name = 'b' WHERE id = 1")
    assert "copied again" not in shop.copy(code)
    assert shop.target.run_sql(PEOPLE) == [(1, "b"), (2, "a")]


def test_a_row_that_the_target_refuses_stops_each_load_until_it_fits(new_shop):
    shop = new_shop("sqlite", "postgresql")
    shop.target.run_sql(
        "CREATE TABLE people (id int PRIMARY KEY, name varchar(2), consent int, changed timestamp)"
    )
    shop.insert(1, 1, 2)
    shop.copy(if_exists="upsert")
    shop.update(2, 1, "name = 'long'")
    for day in (3, 4):
        shop.insert(day, day)
        shop.copy(12)
        assert_error(shop.error, "value.unfit", table="people", column="name")
        assert "id=1" in shop.error.cause
    shop.target.run_sql("ALTER TABLE people ALTER name TYPE text")
    shop.copy()
    assert shop.target.run_sql(PEOPLE) == shop.source.run_sql(PEOPLE)
