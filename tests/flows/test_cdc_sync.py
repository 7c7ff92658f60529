"""The four flows, and the steps for a job's author."""

import pytest

from subjob import job
from subjob.databases import connect
from subjob.databases.operations.triggers import build_change_table_name
from subjob.flows.cdc_remove import cdc_remove
from subjob.flows.cdc_setup import cdc_setup
from subjob.flows.cdc_status import cdc_status
from subjob.flows.cdc_sync import cdc_sync
from subjob.tasks.cdc import acknowledge_changes, take_changes
from tests.support.cdc import ITEMS, THREE_ITEMS, Mirror
from tests.support.errors import assert_error
from tests.support.manual import run_page


@pytest.fixture
def shop(new_database):
    mirror = Mirror(new_database("mysql"), new_database("postgresql"))
    mirror.source.run_sql(ITEMS, THREE_ITEMS)
    return mirror


@pytest.fixture
def run(shop, sandbox):
    """Runs a flow, checks its code, and returns its result."""
    sandbox.add_connection("shop", shop.source.url)
    sandbox.add_connection("copy", shop.target.url)

    def run(flow, *arguments, code=0, **parameters):
        result = sandbox.run(flow, *arguments, **parameters)
        assert result.code == code, result.message
        return result

    return run


def test_from_set_up_to_removal(shop, run):
    printed = str(run(cdc_setup, "shop", "mirror", dry_run=True).reports)
    assert all(
        words in printed for words in ["TRIGGER etl_cdc_items", "GRANT SELECT", "Run cdc-remove before"]
    )
    assert shop.source.list_tables() == ["items"]
    run(cdc_setup, "shop", "mirror")
    run(cdc_sync, "shop", "copy", "mirror")

    shop.source.run_sql(
        "DELETE FROM items WHERE id < 3",
        f"UPDATE {build_change_table_name('items')} SET etl_cdc_moment = etl_cdc_moment - 7230",
    )
    warnings = run(cdc_status, "shop", max_minutes=60, code=2).warnings
    assert "mirror is 2 changes behind, the oldest from 2:0" in str(warnings)
    run(cdc_sync, "shop", "copy", "mirror")
    assert shop.target.run_sql("SELECT * FROM items") == [(3, "c")]
    assert "from the source alone" in str(run(cdc_status, "shop", max_changes=0).reports)

    run(cdc_remove, "shop", "mirror")
    assert shop.source.list_tables() == ["items"]


def test_a_dry_run_changes_nothing(shop, run):
    def read_state():
        return shop.source.run_sql("SELECT * FROM etl_cdc_subscriptions"), shop.target.run_sql(
            "SELECT * FROM items"
        )

    shop.start().source.run_sql("ALTER TABLE items ADD COLUMN n int", "DELETE FROM items WHERE id = 1")
    before = read_state()
    printed = str(run(cdc_sync, "shop", "copy", "mirror", dry_run=True).reports)
    assert all(words in printed for words in ["reload: new column n", 'ADD COLUMN "n"'])
    assert (read_state(), shop.count_stored_changes()) == (before, 1)


def test_a_repair_is_a_warning(shop, run):
    shop.start().target.run_sql("DELETE FROM items")
    assert "The copy of items was repaired" in str(run(cdc_sync, "shop", "copy", "mirror", code=2).warnings)


def test_the_page_on_replicating_a_database(shop, set_keys, tmp_path):
    set_keys({"connection.shop": shop.source.url, "connection.copy": shop.target.url})
    shop.source.run_sql(
        "CREATE TABLE film_text (words text)",
        "CREATE TABLE staff (id int PRIMARY KEY, password text, picture blob)",
        "CREATE TABLE payment (id int PRIMARY KEY, staff int, amount int, "
        "FOREIGN KEY (staff) REFERENCES staff (id))",
        "INSERT INTO staff VALUES (1, 's3cret', NULL)",
        "INSERT INTO payment VALUES (1, 1, 0), (2, 1, 5)",
    )
    run_page("how-to/replicate-a-database.md", tmp_path)
    joined = "SELECT * FROM legacy.payments JOIN legacy.staff ON staff.id = payments.staff"
    assert (shop.target.run_sql(joined), shop.target.list_tables()) == ([(2, 1, 5, 1)], [])


def test_a_stopped_table_fails_the_run_and_shows_in_the_status(shop, run):
    shop.start().source.run_sql("ALTER TABLE items DROP COLUMN name")
    error = run(cdc_sync, "shop", "copy", "mirror", code=12).error
    assert_error(error, "cdc.column_removed", table="items", column="name")
    assert "Drop or rename" in str(error)
    assert "The last sync failed" in str(run(cdc_status, "shop", code=2).warnings)


def test_two_syncs_do_not_write_one_target(shop, run):
    shop.set_up()
    with connect(shop.target.url, "other run", writable=True) as other:
        other.lock("items")
        run(cdc_sync, "shop", "copy", "mirror", code=16)


def test_a_job_takes_and_acknowledges(shop, run):
    @job
    def list_changes():
        seen = []
        while pending := take_changes("shop", "mirror", limit=1):
            seen += [(changes.deleted.to_pylist(), changes.rows.to_pylist()) for changes in pending]
            acknowledge_changes(pending)
        return seen

    shop.start_job().source.run_sql(
        "UPDATE items SET name = 'z' WHERE id = 1", "DELETE FROM items WHERE id = 2"
    )
    assert run(list_changes).value == [([], [{"id": 1, "name": "z"}]), ([{"id": 2}], [])]
    assert shop.count_stored_changes() == 0
