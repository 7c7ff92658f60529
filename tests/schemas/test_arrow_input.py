from datetime import datetime
from decimal import Decimal

import duckdb
import pandas as pd
import pyarrow as pa
import pytest

from subjob import rows
from subjob.databases import connect
from subjob.errors import InputError
from subjob.files import write
from subjob.schemas import Schema
from tests.support.errors import raises_error


def test_frames_go_in_and_out():
    frame = pd.DataFrame(
        {"id": [1, 2, 3], "at": pd.to_datetime(["2026-01-01", None, None]), "x": [0.5, None, 1]}
    )
    actual = list(rows.from_values(frame[frame.id != 3].iloc[[1, 0]]))
    assert actual == [{"id": 2, "at": None, "x": None}, {"id": 1, "at": datetime(2026, 1, 1), "x": 0.5}]
    prices = rows.from_values([{"price": Decimal("1.25")}, {"price": None}])
    assert prices.to_pandas().price[0] == Decimal("1.25")
    assert list(rows.from_values(duckdb.sql("SELECT sum(price) AS total FROM prices"))) == [
        {"total": Decimal("1.25")}
    ]


def test_nanoseconds_are_not_dropped():
    with raises_error(InputError, "value.unfit", column="at", row=1):
        rows.from_values(pd.DataFrame({"at": [pd.Timestamp("2026-01-01 00:00:00.000000001")]}))


@pytest.mark.parametrize("form", [list, pd.DataFrame, pa.Table.from_pylist, rows.from_values])
def test_write_insert_and_upsert_take_the_same_data(form, new_database, tmp_path):
    records, database = [{"id": 1, "name": "An"}], new_database("sqlite")
    assert write(tmp_path / "a.csv", form(records)) == 1
    assert (tmp_path / "a.csv").read_text() == "id,name\n1,An\n"
    with connect(database.url, "shop", writable=True) as db:
        db.create_table("t", Schema.parse("id integer key, name"))
        assert db.insert("t", form(records)) == 1
        assert db.upsert("t", form([{"id": 1, "name": "Bình"}]), ["id"]).updated == 1
    assert database.run_sql("SELECT * FROM t") == [(1, "Bình")]
