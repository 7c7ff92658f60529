from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from subjob.schemas import Column
from subjob.schemas.python_values import to_column
from subjob.schemas.text import format_as_text, to_plain_text


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (True, "true"),
        (False, "false"),
        (Decimal("1E-8"), "0.00000001"),
        (date(2026, 3, 4), "2026-03-04"),
        (datetime(2026, 3, 4, 5, 6), "2026-03-04 05:06:00"),
    ],
)
def test_a_value_has_one_text_in_reject_files_exports_and_text_columns(value, expected):
    assert format_as_text(value) == expected
    assert to_plain_text(pa.array([value])).to_pylist() == [expected]
    assert to_column([value], Column("value")).to_pylist() == [expected]


@pytest.mark.parametrize("arrow_type", [pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(2)])
def test_every_binary_type_is_hexadecimal(arrow_type):
    assert to_plain_text(pa.array([b"a\xff", None], arrow_type)).to_pylist() == ["\\x61ff", None]
