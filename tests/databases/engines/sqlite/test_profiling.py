"""SQLite's profiler and reader have fast paths for common values. All other values must stay exact."""

import re
import sqlite3
from contextlib import closing
from datetime import datetime
from decimal import Decimal
from random import Random

import pytest

from subjob.databases import connect
from subjob.schemas.physical import PhysicalType


def create_database(path, columns, rows):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(f"CREATE TABLE t ({', '.join(columns)})")
        connection.executemany(f"INSERT INTO t VALUES ({', '.join('?' * len(columns))})", rows)
    return connect(f"sqlite:///{path}", "test")


def is_timestamp(text, scale):
    if not re.fullmatch(rf"\d{{4}}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.(?=\d)\d{{0,{scale}}}0*)?", text):
        return False
    try:
        return bool(datetime.strptime(f"{text[:10]} {text[11:19]}", "%Y-%m-%d %H:%M:%S"))  # refuses 24:00
    except ValueError:
        return False


@pytest.mark.parametrize("scale", [0, 3, 6])
def test_a_column_stays_a_timestamp_only_if_its_value_is_one(tmp_path, scale):
    random = Random(scale)
    parts = [
        ["2024-02-29", "2026-12-31", "2026-01-01", "2026-02-29", "2026-13-01", "2026-1-01"],
        [" ", " ", " ", "T", "T", "_"],
        ["23:59:59", "00:00:00", "12:30:01", "24:00:00", "10:60:00", "10:00"],
        ["", "", ".", ".5", ".123", ".999999", ".1230000", ".1234567", ".12x", ".123Z", "Z", "+01:00", " "],
    ]
    texts = ["".join(map(random.choice, parts)) for _ in range(500)]
    columns = [f"c{n} DATETIME({scale})" for n in range(len(texts))]
    with create_database(tmp_path / "t.db", columns, [texts, [None] * len(texts)]) as db:
        kinds = [field.kind for field in db.copy_operations.profile_columns(db.describe_table("t")).fields]
    assert kinds == [
        PhysicalType.TIMESTAMP if is_timestamp(text, scale) else PhysicalType.TEXT for text in texts
    ]
    assert kinds.count(PhysicalType.TIMESTAMP) > 10


def test_integers_among_the_floats_of_a_decimal_column_keep_their_digits(tmp_path):
    random = Random(0)
    integers = [0, -7, 10**10 - 1, 10**10, -(10**15), 2**53 + 1, -(2**63)]
    integers += [random.randrange(10 ** random.randint(1, 18)) for _ in range(100)]
    floats = [random.choice([0.1, -1e-7, random.random() * 10 ** random.randint(-9, 11)]) for _ in integers]
    columns = [f"c{n} NUMERIC" for n in range(len(integers))]
    with create_database(tmp_path / "t.db", columns, [integers, floats, [None] * len(floats)]) as db:
        (batch,) = db.read_rows(db.copy_operations.profile_columns(db.describe_table("t")))
    integer_texts, fractions, nulls = (list(row.values()) for row in batch.to_pylist())
    assert integer_texts == list(map(str, integers))
    assert list(map(Decimal, fractions)) == [Decimal(repr(number)) for number in floats]
    assert set(nulls) == {None}
