"""Cursors and a history table that version 0.2.0 stored in Los Angeles, at noon on 2020-01-10, continue."""

from datetime import UTC, datetime
from pathlib import Path

import pytest

from subjob import rows, step
from subjob.flows.copy_tables import copy_tables

STATEMENTS = (Path(__file__).parent / "incremental_sqlite.sql").read_text("utf-8").split(";\n")[:-1]


@pytest.fixture(autouse=True)
def target(sandbox, monkeypatch):
    monkeypatch.setattr(
        "subjob.databases.engines.sqlite.triggers.SqliteSyncOperations.get_address", lambda self: "shop"
    )
    sandbox.set_keys({"timezone": "America/Los_Angeles"})
    sandbox.execute("reports", *STATEMENTS)


@pytest.mark.parametrize(
    ("table", "newest", "expected_read_count"),
    [("orders", "11:00:00", 2), ("visits", "19:00:00", 3)],  # the cursor of visits had passed the present
)
def test_a_cursor_continues_without_a_gap(sandbox, table, newest, expected_read_count):
    sandbox.execute(
        "shop",
        f"CREATE TABLE {table} (id INTEGER PRIMARY KEY, changed TIMESTAMP)",
        f"INSERT INTO {table} VALUES "
        f"(1, '2020-01-01 00:00:00'), (2, '2020-01-10 {newest}'), (3, '2020-01-10 12:30:00')",
    )
    result = sandbox.run(copy_tables, "shop", "reports", since="changed")
    assert (result.code, result.counts["input"]) == (0, expected_read_count)
    assert sandbox.table("reports", table) == sandbox.table("shop", table)


def test_a_history_table_with_versions_in_utc_is_converted(sandbox):
    @step
    def load_city(city, changed):
        options = {"if_exists": "history", "key": "id", "history": rows.History(effective="changed")}
        rows.from_values([{"id": 7, "city": city, "changed": changed}]).to_table("reports", "dim", **options)

    assert sandbox.run(load_city, "Metz", datetime(2020, 1, 10, 18, tzinfo=UTC)).code == 2
    assert sandbox.run(load_city, "Vinh", datetime(2020, 2, 1, 18, tzinfo=UTC)).code == 0
    assert [(row["city"], row["valid_from"], row["valid_to"]) for row in sandbox.table("reports", "dim")] == [
        ("Hue", datetime(2020, 1, 1, 10), datetime(2020, 1, 10, 10)),
        ("Metz", datetime(2020, 1, 10, 10), datetime(2020, 2, 1, 10)),
        ("Vinh", datetime(2020, 2, 1, 10), None),
    ]
