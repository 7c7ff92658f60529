"""Sorting, grouping, joining and reshaping, compared with what SQLite or plain Python gives."""

import pickle
import sqlite3
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from subjob import rows
from subjob.errors import InputError, UsageError
from subjob.rows.operations import grouping, sorting, spill
from tests.support.errors import raises_error

SMALL = st.none() | st.integers(0, 4)
RECORDS = st.lists(st.fixed_dictionaries({"a": SMALL, "b": st.none() | st.sampled_from("xyé"), "c": SMALL}))


@pytest.fixture(autouse=True)
def _limit_memory(monkeypatch):
    """So that a few rows go to disk, as millions would."""
    monkeypatch.setattr(sorting, "MAX_RUN_BYTES", 2_000)
    monkeypatch.setattr(spill, "_CHUNK_BYTES", 1_000)
    monkeypatch.setattr(grouping, "MAX_GROUPS_IN_MEMORY", 2)


def query_sqlite(query, **tables):
    db = sqlite3.connect(":memory:")
    for name, records in tables.items():
        db.execute(f"CREATE TABLE {name} (a, b, c)")
        db.executemany(f"INSERT INTO {name} VALUES (:a, :b, :c)", records)
    return db.execute(query).fetchall()


def to_tuples(records):
    return [tuple(dict(row).values()) for row in records]


def from_records(records):
    return rows.from_values(
        [{name: item[name] for name in "abc"} for item in records], "a integer, b, c integer"
    )


@settings(max_examples=40)
@given(RECORDS, st.sampled_from(["first", "last"]))
def test_sorting_is_stable_and_agrees_with_sql(records, nulls):
    expected = query_sqlite(
        f"SELECT * FROM t ORDER BY b DESC NULLS {nulls}, a NULLS {nulls}, rowid", t=records
    )
    assert to_tuples(from_records(records).sort("-b", "a", nulls=nulls)) == expected


@settings(max_examples=40)
@given(RECORDS, st.sampled_from([(), ("a",), ("b", "a")]))
def test_aggregates_agree_with_sql(records, by):
    functions = "count(*), count(c), count(DISTINCT c), sum(c), min(c), max(c)"
    grouped = by and f"GROUP BY {', '.join(by)} ORDER BY {', '.join(f'{name} NULLS LAST' for name in by)}"
    result = from_records(records).aggregate(
        *by,
        all=rows.count_of(),
        some=rows.count_of("c"),
        distinct=rows.distinct_count_of("c"),
        sum=rows.sum_of("c"),
        min=rows.min_of("c"),
        max=rows.max_of("c"),
    )
    assert to_tuples(result) == query_sqlite(
        f"SELECT {', '.join([*by, functions])} FROM t {grouped or ''}", t=records
    )


@settings(max_examples=40)
@given(RECORDS, RECORDS, st.sampled_from(["inner", "left", "right", "full"]))
def test_joins_agree_with_sql(left, right, how):
    joined = from_records(left).join(from_records(right), ["a", "b"], how=how, suffix="2")
    expected = query_sqlite(f"SELECT a, b, l.c, r.c FROM l {how} JOIN r USING (a, b)", l=left, r=right)
    assert sorted(to_tuples(joined), key=repr) == sorted(expected, key=repr)


@settings(max_examples=40)
@given(st.dictionaries(SMALL, SMALL), st.dictionaries(SMALL, SMALL))
def test_a_comparison_names_every_key_once(old, new):
    old_rows, new_rows = (
        rows.from_values([{"id": k, "v": v} for k, v in side.items()]) for side in (old, new)
    )
    expected = dict.fromkeys(old, "deleted") | dict.fromkeys(new, "new")
    expected |= {key: "identical" if old[key] == new[key] else "changed" for key in old.keys() & new.keys()}
    actual = [(item.row.id, item.kind) for item in new_rows.compare(old_rows, "id")]
    assert sorted(actual, key=repr) == sorted(expected.items(), key=repr)


def test_sums_and_averages_keep_every_digit():
    amounts = rows.from_values([{"v": Decimal("1" * 30 + ".01")}, {"v": Decimal("0.04")}])
    [row] = amounts.aggregate(sum=rows.sum_of("v"), mean=rows.average_of("v", 2))
    assert (str(row.sum), str(row.mean)) == ("1" * 30 + ".05", "5" * 29 + ".53")


def test_the_other_aggregates_follow_the_order_of_the_rows():
    names = rows.from_values([{"v": value} for value in (None, "b", "a", None)])
    [row] = names.aggregate(first=rows.first_of("v"), last=rows.last_of("v"), all=rows.text_of("v", "|"))
    assert row == {"first": "b", "last": "a", "all": "b|a"}


def test_text_is_not_added_up():
    with raises_error(InputError, "aggregate.wrong_type", row=1):
        list(rows.from_values([{"v": "1"}, {"v": "2"}]).aggregate(sum=rows.sum_of("v")))


@pytest.mark.parametrize(
    ("value", "rounded"),
    [(Decimal("2.345"), "2.35"), (Decimal("-2.345"), "-2.35"), (2.675, "2.68"), (3, "3.00")],
)
def test_a_half_is_rounded_away_from_zero(value, rounded):
    assert str(rows.round_half_up(value, 2)) == rounded


def test_nan_sorts_after_numbers():
    values = [3.0, float("nan"), None, 1.0, float("nan"), 2.0]
    ordered = rows.from_values([{"v": value} for value in values]).sort("v")
    assert [str(row.v) for row in ordered] == ["1.0", "2.0", "3.0", "nan", "nan", "None"]


def test_a_lookup_keeps_what_the_author_chooses():
    prices = rows.from_values([{"id": 1, "v": "a"}, {"id": 1, "v": "b"}, {"id": None, "v": "c"}])
    with raises_error(InputError, "key.duplicate", row=2) as raised:
        prices.lookup("id")
    assert "row 1" in raised.value.cause
    assert (prices.lookup("id", keep="first")[1].v, prices.lookup("id", keep="last")[1].v) == ("a", "b")
    all_matches = prices.lookup("id", keep="all")
    assert (
        [row.v for row in all_matches[1]],
        all_matches.get(2),
        all_matches.get(None),
        2 in all_matches,
    ) == (
        ["a", "b"],
        [],
        [],
        False,
    )
    assert prices.lookup("id", keep="last", match_nulls=True).get(None).v == "c"


@pytest.mark.parametrize(
    ("stored", "requested"),
    [(1, "1"), ("1", 1), (Decimal("0.1"), 0.1), (date(2026, 1, 1), datetime(2026, 1, 1))],
)
def test_a_key_of_another_type_is_an_error_and_not_a_miss(stored, requested):
    side = rows.from_values([{"id": stored, "n": 1}])
    with raises_error(UsageError, "key.type_mismatch"):
        side.lookup("id").get(requested)
    with raises_error(UsageError, "key.type_mismatch"):
        list(rows.from_values([{"id": requested, "n": 1}]).join(side, ["id", "n"], how="left"))


def test_a_join_does_not_overwrite_a_column():
    side = rows.from_values([{"id": 1, "name": "a"}])
    with raises_error(UsageError, "column.duplicate", column="name"):
        list(side.join(side, "id"))


def test_pivot_and_unpivot():
    sales = [("n", 2026, 1), ("s", 2025, 2), ("n", 2026, 3)]
    sales = rows.from_values([dict(zip(["region", "year", "sold"], item, strict=True)) for item in sales])
    wide = sales.pivot("region", "year", rows.sum_of("sold"))
    assert list(wide) == [{"region": "n", "2025": None, "2026": 4}, {"region": "s", "2025": 2, "2026": None}]
    assert to_tuples(wide.unpivot(["2025", "2026"]))[:2] == [("n", "2025", None), ("n", "2026", 4)]
    with raises_error(InputError, "key.duplicate", row=3):
        list(sales.pivot("region", "year", "sold"))


def test_unique_and_groups():
    records = rows.from_values([{"k": 2, "v": 1}, {"k": 1, "v": 2}, {"k": 2, "v": 3}, {"k": 2, "v": 1}])
    assert (to_tuples(records.unique("k")), len(list(records.unique()))) == ([(2, 1), (1, 2)], 3)
    assert [(key.k, [row.v for row in group]) for key, group in records.groups("k")] == [
        (1, [2]),
        (2, [1, 3, 1]),
    ]


def test_the_digest_of_stored_rows_depends_only_on_their_content():
    def read_values(values):
        stored = spill.RowSpill()
        stored.store(rows.from_values([{"v": value} for value in values]))
        return list(stored.read_values())

    assert read_values(range(50)) == read_values(range(50)) != read_values([*range(49), 0])


def test_a_generator_is_not_read_as_empty_the_second_time():
    once = rows.from_values({"v": v} for v in range(3))
    twice = once.cache()
    assert to_tuples(twice) == to_tuples(twice) == [(0,), (1,), (2,)]
    with raises_error(UsageError, "rows.already_consumed"):
        list(once)


def test_a_row_has_any_column_name_and_keeps_its_source():
    @dataclass
    class Line:
        items: int
        values: int

    [row] = rows.from_values([Line(1, 2)])
    row["Order ID"] = 3
    copy = pickle.loads(pickle.dumps(row | {"items": 4}))
    assert (row.items, dict(copy)) == (1, {"items": 4, "values": 2, "Order ID": 3})
    assert rows.source_of(copy) == "the given values, row 1"
    with raises_error(UsageError, "column.not_found", column="order id") as raised:
        row["order id"]
    assert "Order ID" in raised.value.remedy


@pytest.mark.parametrize("same", ["1.10", 1.1])
def test_values_of_two_types_are_not_reported_as_changed(same):
    old, new = (rows.from_values([{"id": 1, "price": price}]) for price in (Decimal("1.10"), same))
    with raises_error(InputError, "column.type_mismatch", column="price"):
        list(new.compare(old, "id"))
