"""A cursor never passes the context's clock, or a rejected row."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from subjob.databases import connect
from subjob.writing import History, Load, Writer
from subjob.writing.cursors import create_cursors_table, find_cursor, get_upper_bound, store_cursor
from subjob.writing.increments import Increment
from tests.support.sources import build_arrow_source

LOS_ANGELES, SYDNEY = ZoneInfo("America/Los_Angeles"), ZoneInfo("Australia/Sydney")
OVERLAP = timedelta(hours=3)


@pytest.mark.parametrize(
    ("zone", "now", "expected"),
    [
        (LOS_ANGELES, "2020-01-02 03:00Z", "2020-01-01 19:00"),
        (SYDNEY, "2020-01-01 20:00Z", "2020-01-02 07:00"),
        (LOS_ANGELES, "2020-11-01 08:50Z", "2020-11-01 00:50"),  # 01:00 to 02:00 will repeat
        (LOS_ANGELES, "2020-11-01 09:10Z", "2020-11-01 01:10"),
        (SYDNEY, "2020-04-04 15:50Z", "2020-04-05 01:50"),  # 02:00 to 03:00 will repeat
        (SYDNEY, "2020-10-03 16:10Z", "2020-10-04 03:10"),  # 02:00 to 03:00 was skipped
    ],
)
def test_the_upper_bound_is_the_contexts_clock(zone, now, expected):
    now, expected = datetime.fromisoformat(now), datetime.fromisoformat(expected)
    assert get_upper_bound(datetime.min, zone, now) == expected
    assert get_upper_bound(date.min, zone, now) == expected.date()
    assert get_upper_bound(datetime.min.replace(tzinfo=UTC), zone, now) == now


@pytest.fixture
def target(new_database):
    with connect(new_database("sqlite").url, "target", writable=True) as db:
        db.execute("CREATE TABLE t (id integer PRIMARY KEY, name varchar(3))")
        db.execute("INSERT INTO t VALUES (1, 'a')")
        create_cursors_table(db)
        yield db


@pytest.mark.parametrize(("zone", "expected"), [(LOS_ANGELES, None), (SYDNEY, datetime(2020, 1, 1, 8))])
def test_a_stored_cursor_that_was_ahead_of_the_clock_restarts(target, zone, expected):
    seen_at = datetime(2020, 1, 1, 12, tzinfo=UTC)
    cursor = find_cursor(target, "t", "shop.t", "changed")
    store_cursor(target, cursor.advance(datetime(2020, 1, 1, 11), seen_at, seen_at, OVERLAP))
    increment = Increment("upsert", History(), datetime(2020, 2, 1, tzinfo=zone), OVERLAP)
    assert increment.start(target, "t", "shop.t", "changed")[0].read_from == expected


def test_the_cursor_advances_only_when_no_row_is_rejected(target):
    def load(name, day):
        now = datetime(2020, 1, day, tzinfo=UTC)
        cursor = find_cursor(target, "t", "shop.t", "changed").advance(now.date(), now, now, OVERLAP)
        source = build_arrow_source({"id": [1, 2], "name": ["a", name]})
        Writer(target, max_rejects=1).write([Load(source, "t", "upsert", cursor=cursor)])
        return find_cursor(target, "t", "shop.t", "changed").read_from

    days = [load(name, day).day for name, day in [("b", 5), ("long", 10), ("long", 15), ("c", 20)]]
    assert days == [4, 4, 4, 5]
