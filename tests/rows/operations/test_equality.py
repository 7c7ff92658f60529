"""Operations on NaN, repeated local times, reordered columns and empty inputs, compared with PostgreSQL."""

from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import psycopg
import pytest
import sqlalchemy as sa
from hypothesis import example, given, settings
from hypothesis import strategies as st

from subjob import rows

PARIS = ZoneInfo("Europe/Paris")
# 02:30 occurs twice in Paris on this day: at 00:30 UTC and at 01:30 UTC.
INSTANTS = [
    datetime(2025, 10, 26, 2, 30, tzinfo=PARIS),
    datetime(2025, 10, 26, 2, 30, tzinfo=PARIS, fold=1),
    datetime(2025, 10, 26, 2, 45, tzinfo=PARIS),
    datetime(2025, 10, 26, 1, 30, tzinfo=UTC),
]
SCHEMA = "ratio float, amount decimal(8,2), instant timestamptz"
NAMES = ["ratio", "amount", "instant"]
# `map` makes a new object for each NaN, as reading does.
RECORD = st.fixed_dictionaries(
    {
        "ratio": st.none() | st.sampled_from(["nan", "inf", "-1.5", "2"]).map(float),
        "amount": st.none() | st.sampled_from(["NaN", "1.50", "-2.00"]).map(Decimal),
        "instant": st.none() | st.sampled_from(INSTANTS),
    }
)
REORDERED_RECORD = RECORD.flatmap(lambda record: st.permutations(list(record.items())).map(dict))
RECORDS = st.lists(REORDERED_RECORD, max_size=8)
KEYS = st.lists(st.sampled_from(NAMES), min_size=1, max_size=2, unique=True)


@pytest.fixture
def query(new_database):
    url = sa.make_url(new_database("postgresql").url).set(drivername="postgresql")
    with psycopg.connect(url.render_as_string(hide_password=False)) as connection:

        def query(sql, **tables):
            with connection.transaction(force_rollback=True), connection.cursor() as cursor:
                for name, records in tables.items():
                    cursor.execute(f"CREATE TEMP TABLE {name} ({SCHEMA}, id serial)")
                    cursor.executemany(
                        f"INSERT INTO {name} VALUES (%(ratio)s, %(amount)s, %(instant)s)", records
                    )
                return [tuple(map(format_value, values)) for values in cursor.execute(sql)]

        yield query


def format_value(value):
    return str(value.astimezone(UTC) if isinstance(value, datetime) else value)


def format_rows(result, names=None):
    return [tuple(format_value(row[name]) for name in names or result.schema.names) for row in result]


def from_records(records):
    return rows.from_values(records, SCHEMA)


@settings(max_examples=40)
@given(RECORDS, st.sampled_from(NAMES), st.booleans(), st.sampled_from(["first", "last"]))
def test_sort(query, records, name, is_descending, nulls):
    result = from_records(records).sort(f"-{name}" if is_descending else name, nulls=nulls)
    order = f"{name} {'DESC' if is_descending else 'ASC'} NULLS {nulls}, id"
    assert format_rows(result) == query(f"SELECT {', '.join(NAMES)} FROM t ORDER BY {order}", t=records)


@settings(max_examples=60)
@given(RECORDS, st.just([]) | KEYS)
@example([], [])
def test_aggregate(query, records, by):
    aggregates = {
        "sum(ratio)": rows.sum_of("ratio"),
        "sum(amount)": rows.sum_of("amount"),
        "round(avg(amount), 2)": rows.average_of("amount", 2),
    }
    for name in NAMES:
        aggregates[f"min({name})"], aggregates[f"max({name})"] = rows.min_of(name), rows.max_of(name)
        aggregates[f"count(DISTINCT {name})"] = rows.distinct_count_of(name)
    grouping = f"GROUP BY {', '.join(by)} ORDER BY {', '.join(by)}" if by else ""
    expected = query(f"SELECT {', '.join([*by, *aggregates])} FROM t {grouping}", t=records)
    assert format_rows(from_records(records).aggregate(*by, **aggregates)) == expected


@settings(max_examples=40)
@given(RECORDS, RECORDS, st.just([]) | KEYS)
def test_concat_and_unique(query, first, second, key):
    parts = [rows.from_values(records, None if records else SCHEMA) for records in (first, second, first)]
    columns = ", ".join(key or NAMES)
    expected = query(f"SELECT {columns} FROM a UNION SELECT {columns} FROM b", a=first, b=second)
    assert Counter(format_rows(rows.concat(*parts).unique(*key), key or NAMES)) == Counter(expected)


@settings(max_examples=60)
@given(RECORDS, RECORDS, KEYS, st.sampled_from(["inner", "left", "right", "full"]))
def test_join_to_an_aggregate(query, left, right, key, how):
    groups = from_records(right).aggregate(*key, row_count=rows.count_of())
    columns = ", ".join(key)
    expected = query(
        f"SELECT {', '.join(NAMES)}, row_count FROM l {how} JOIN "
        f"(SELECT {columns}, count(*) AS row_count FROM r GROUP BY {columns}) g USING ({columns})",
        l=left,
        r=right,
    )
    assert Counter(format_rows(from_records(left).join(groups, key, how=how))) == Counter(expected)


@settings(max_examples=40)
@given(RECORD, REORDERED_RECORD)
def test_compare(query, old, new):
    [difference] = rows.from_values([new | {"id": 1}]).compare(rows.from_values([old | {"id": 1}]), "id")
    conditions = ", ".join(f"a.{name} IS DISTINCT FROM b.{name}" for name in NAMES)
    assert [tuple(str(name in difference.columns) for name in NAMES)] == query(
        f"SELECT {conditions} FROM a, b", a=[old], b=[new]
    )
