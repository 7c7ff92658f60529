"""Python values, data frames and Arrow, in both directions."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from subjob import rows
from subjob.errors import InputError
from subjob.schemas import Column, Schema
from subjob.schemas.python_values import to_column, to_python
from subjob.schemas.text import ValueConversionError
from tests.support.errors import raises_error

KINDS = [
    st.text(),
    st.integers(-(10**30), 10**30),
    st.floats(allow_nan=False),
    st.decimals(-(10**20), 10**20, places=9) | st.integers(-99, 99) | st.just(Decimal("1E+3")),
    st.booleans(),
    st.binary(),
    st.dates(),
    st.times(),
    st.datetimes(),
    st.datetimes(timezones=st.just(UTC)),
]


@settings(max_examples=80)
@given(st.sampled_from(KINDS).flatmap(lambda kind: st.lists(st.none() | kind, min_size=1, max_size=40)))
def test_values_come_back_from_arrow_unchanged(values):
    table = pa.table(rows.from_values([{"v": value} for value in values]))
    assert [row.v for row in rows.from_values(table)] == values


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        ("decimal(5,2)", Decimal("1.239")),
        ("decimal(5,2)", Decimal("1000")),
        ("decimal(5,2)", Decimal("NaN")),
        ("decimal(38,2)", Decimal("1" * 45)),
        ("decimal(38,2)", Decimal("0." + "0" * 45 + "1")),
        ("decimal(5,2)", 0.1 + 0.2),
        ("integer", 2**31),
        ("integer", 1.5),
        ("bigint", Decimal("1.5")),
        ("bigint", "1,500"),
        ("float", 2**60 + 1),
        ("date", datetime(2026, 1, 1, 12)),
        ("timestamp", datetime(2026, 1, 1, tzinfo=UTC)),
        ("timestamptz", datetime(2026, 1, 1)),
        ("time", time(1, tzinfo=UTC)),
        ("boolean", 2),
        ("text(2)", "abc"),
        ("text", "\ud800"),
        ("text", timedelta(1)),
        ("text not null", None),
    ],
    ids=ascii,
)
def test_a_value_is_never_changed_to_fit(declared, value):
    with pytest.raises(ValueConversionError):
        to_column([value], Schema.parse(f"v {declared}")["v"])


@pytest.mark.parametrize(
    ("declared", "value", "stored"),
    [
        ("decimal(5,2)", Decimal("1.230"), Decimal("1.23")),
        ("decimal(5,2)", 0.1, Decimal("0.10")),
        ("integer", Decimal("12.00"), 12),
        ("float", Decimal("0.1"), 0.1),
        ("timestamp", date(2026, 1, 2), datetime(2026, 1, 2)),
        ("text", Decimal("1.50"), "1.50"),
    ],
)
def test_an_equal_value_of_another_type_fits(declared, value, stored):
    assert to_python(to_column([value], Schema.parse(f"v {declared}")["v"])) == [stored]


def test_numbers_in_a_text_column_are_written_one_by_one():
    assert to_python(to_column([Decimal("1.5"), Decimal("2.25"), 3], Column("v"))) == ["1.5", "2.25", "3"]


def test_a_later_value_of_another_type_names_its_row():
    values = rows.from_values([{"v": date(2026, 1, 1)}] * 50 + [{"v": datetime(2026, 1, 1, 12)}])
    with raises_error(InputError, "row.unfit_value", row=51, column="v"):
        pa.table(values)
