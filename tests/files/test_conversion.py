from datetime import UTC, date, datetime, time
from decimal import Decimal
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from subjob.errors import InputError
from subjob.files import disk, read
from subjob.schemas import Column, Schema, Type
from subjob.schemas.text import to_plain_text
from tests.support.errors import raises_error
from tests.support.files import write_file

MONEY = Column("v", Type.DECIMAL, precision=12, scale=2)
RATE = Column("v", Type.DECIMAL, precision=12, scale=4)
INTEGER, BIGINT, FLOAT = Column("v", Type.INTEGER), Column("v", Type.BIGINT), Column("v", Type.FLOAT)
DATE, TIME = Column("v", Type.DATE), Column("v", Type.TIME)
TIMESTAMP, TIMESTAMPTZ = Column("v", Type.TIMESTAMP), Column("v", Type.TIMESTAMPTZ)


@pytest.fixture
def read_column(tmp_path):
    def read_column(values, column=None, **options):
        path = write_file(tmp_path, "n|v\n" + "".join(f"x|{value}\n" for value in values))
        table, _, rejected = read(path, column and Schema([column]), **options).read_all()
        return table["v"].combine_chunks(), rejected

    return read_column


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (["1", "", "-20", "0", "9223372036854775807"], "int64"),
        (["1.50", "-0.25"], "decimal128(18, 2)"),
        (["1.500", "0.125"], "decimal128(18, 3)"),
        (["2026-02-28", ""], "date32[day]"),
        *(
            (["1", outlier], "string")
            for outlier in [
                "007",
                "0987654321",
                "9" * 20,
                "NA",
                "NULL",
                "0x10",
                "+1",
                "-0",
                "1e3",
                " 1",
                "1.0",
                "１",
            ]
        ),
        *(
            (["1.50", outlier], "string")
            for outlier in ["1.5", "2", "-0.00", ".50", "01.50", "9" * 37 + ".00"]
        ),
        *(
            (["2026-01-01", outlier], "string")
            for outlier in ["2026-02-30", "2026-1-1", "0000-01-01", "2026-01-01 10:00"]
        ),
        (["150.000", "20.000"], "string"),
        (["07/08/2026"], "string"),
        (["true", "false"], "string"),
    ],
)
def test_text_takes_a_type_only_if_every_value_is_written_back_unchanged(read_column, values, kind):
    column, _ = read_column(values)
    assert str(column.type) == kind
    assert to_plain_text(column).to_pylist() == [value or None for value in values]


@given(st.lists(st.text("0019-.", min_size=1, max_size=5), min_size=1, max_size=3))
def test_discovery_never_changes_a_value(read_column, values):
    assert to_plain_text(read_column(values)[0]).to_pylist() == values


def test_a_given_mark_or_pattern_says_how_values_print(read_column):
    assert read_column(["2,50", "-1,25"], decimal=",")[0].to_pylist() == [Decimal("2.5"), Decimal("-1.25")]
    assert read_column(["03/04/2026"], date_pattern="dd/MM/yyyy")[0].to_pylist() == [date(2026, 4, 3)]
    for outlier in ["3/4/2026", "03/04/2026 10:00", "31/02/2026"]:
        assert read_column(["03/04/2026", outlier], date_pattern="dd/MM/yyyy")[0][1].as_py() == outlier


def test_an_offset_is_less_than_a_day(read_column):
    _, [rejected] = read_column(["2026-01-01 10:00+14", "2026-01-01 10:00+99"], TIMESTAMPTZ)
    assert rejected.row == 3


def test_the_whole_file_decides(read_column, monkeypatch):
    monkeypatch.setattr(disk, "CHUNK_BYTES", 64)
    assert read_column([*range(100), "007"])[0].to_pylist()[-2:] == ["99", "007"]
    assert read_column(["1.500"] * 100 + ["2,5"] * 6, RATE)[0].to_pylist()[0] == 1500
    assert read_column(["07/08/2026"] * 100 + ["07/13/2026"] * 6, DATE)[0].to_pylist()[0] == date(2026, 7, 8)


@pytest.mark.parametrize(
    ("column", "values", "expected"),
    [
        (MONEY, ["2\u202f500,75", "3,00", "-0,5", " 12 "], ["2500.75", "3.00", "-0.50", "12.00"]),
        (
            MONEY,
            ["1,234.5", "1,500", "(7)", "8-", "−9", "+.5"],
            ["1234.50", "1500.00", "-7.00", "-8.00", "-9.00", "0.50"],
        ),
        (MONEY, ["1.500.000", "1.500"], ["1500000.00", "1500.00"]),
        (MONEY, ["1'234.50", "12,34,567.00", "0.1000"], ["1234.50", "1234567.00", "0.10"]),
        (RATE, ["1.500", "2.5", "1E-04", "1.25E+01"], ["1.5000", "2.5000", "0.0001", "12.5000"]),
        (INTEGER, ["007", "3.0", "1 000", "-2147483648"], ["7", "3", "1000", "-2147483648"]),
        (FLOAT, ["1e300", "0.1", "-inf", "NaN", "+2"], ["1e+300", "0.1", "-inf", "nan", "2"]),
        (Column("v", Type.BOOLEAN), ["TRUE", "no", "1", "Faux"], ["true", "false", "true", "false"]),
    ],
)
def test_numbers_are_read_as_people_write_them(read_column, column, values, expected):
    converted, rejected = read_column(values, column)
    assert (to_plain_text(converted).to_pylist(), rejected) == (expected, [])


@pytest.mark.parametrize(
    ("column", "values", "expected"),
    [
        (DATE, ["3/4/2026", "25.12.2026"], date(2026, 4, 3)),
        (DATE, ["03/04/2026", "12-25-2026"], date(2026, 3, 4)),
        (DATE, ["05/05/2026"], date(2026, 5, 5)),
        *(
            (DATE, [text], date(2026, 9, 3))
            for text in [
                "2026/9/3",
                "20260903",
                "3 Sept 2026",
                "03-SEP-2026",
                "September 3, 2026",
                "2026-09-03 00:00",
            ]
        ),
        (Column("v", Type.DATE, pattern="dd/MM/yy"), ["03/04/26"], date(2026, 4, 3)),
        (Column("v", Type.DATE, pattern="%m%d%Y"), ["03042026"], date(2026, 3, 4)),
        (
            Column("v", Type.DATE, pattern="'ngày' d 'tháng' M, yyyy"),
            ["ngày 3 tháng 4, 2026"],
            date(2026, 4, 3),
        ),
        (TIMESTAMP, ["1/31/2026 12:05 AM"], datetime(2026, 1, 31, 0, 5)),
        (TIMESTAMP, ["31/01/2026 1:05:09,25 pm"], datetime(2026, 1, 31, 13, 5, 9, 250_000)),
        (TIMESTAMPTZ, ["2026-01-31T07:00:00+07:00"], datetime(2026, 1, 31, tzinfo=UTC)),
        (TIMESTAMPTZ, ["30/01/2026 20:30 -0330"], datetime(2026, 1, 31, tzinfo=UTC)),
        (TIME, ["9:30 PM"], time(21, 30)),
    ],
)
def test_dates_are_read_as_people_write_them(read_column, column, values, expected):
    converted, rejected = read_column(values, column)
    assert (converted[0].as_py(), rejected) == (expected, [])


@pytest.mark.parametrize(
    ("column", "values", "example", "setting", "expected"),
    [
        (MONEY, ["7", "1.500"], "1.500 in row 3", {"decimal": ","}, 1500),
        (RATE, ["1.500"], "1.500 in row 2", {"decimal": "."}, Decimal("1.5")),
        (BIGINT, ["2,000"], "2,000 in row 2", {"decimal": "."}, 2000),
        (FLOAT, ["1.500"], "1.500 in row 2", {"decimal": "."}, 1.5),
        (MONEY, ["1.5", "2,5"], "1.5 in row 2 and 2,5 in row 3", {"decimal": ","}, Decimal("2.5")),
        (
            DATE,
            ["07/08/2026"],
            "07/08/2026 in row 2",
            {"date_pattern": "dd/MM/yyyy"},
            date(2026, 8, 7),
        ),
        (
            DATE,
            ["13/01/2026", "01/14/2026"],
            "01/14/2026 in row 3",
            {"date_pattern": "%m/%d/%Y"},
            date(2026, 1, 14),
        ),
        (DATE, ["31/01/26"], "31/01/26 in row 2", {"date_pattern": "dd/MM/yy"}, date(2026, 1, 31)),
    ],
)
def test_two_readings_stop_the_run_and_name_the_setting(
    read_column, column, values, example, setting, expected
):
    with raises_error(
        InputError, "column.ambiguous_notation", column="v", parameter=next(iter(setting))
    ) as raised:
        read_column(values, column)
    raised.match(example)
    assert read_column(values, column, **setting)[0][-1].as_py() == expected


@pytest.mark.parametrize(
    ("column", "value", "reason"),
    [
        (MONEY, "0.125", "has more than 2 decimal places"),
        (MONEY, "12345678901", "is out of range"),
        (MONEY, "9" * 90, "is out of range"),
        (MONEY, "12 đ", "is not a number"),
        (MONEY, "NaN", "is not a number"),
        (MONEY, "1 2", "is not a number"),
        (MONEY, "--1", "is not a number"),
        (BIGINT, "0x10", "is not a number"),
        (BIGINT, "1.23457E+11", "is in scientific notation, so may have lost digits"),
        (BIGINT, "9223372036854775808", "is out of range"),
        (INTEGER, "2147483648", "is out of range"),
        (INTEGER, "2.5", "is not a whole number"),
        (FLOAT, "1e999", "is out of range"),
        (DATE, "2026-02-29", "is not a date"),
        (DATE, "0000-01-01", "is not a date"),
        (DATE, "45000", "is not a date"),
        (DATE, "2026-02-01 10:00", "has a time of day"),
        (TIMESTAMP, "2026-02-01 24:00", "is not a date and time"),
        (TIMESTAMP, "2026-02-01 10:00:00.1234567", "is not a date and time"),
        (TIMESTAMP, "2026-02-01 10:00Z", "has a UTC offset, which this column doesn't keep"),
        (TIMESTAMPTZ, "2026-02-01 10:00", "has no UTC offset"),
        (Column("v", Type.BOOLEAN), "2", "is neither true nor false"),
        (Column("v", length=3), "Huếế", "is longer than 3 characters"),
        (Column("v", nullable=False), "", "is empty"),
        (Column("v", Type.INTEGER, key=True), " ", "is empty"),
    ],
)
def test_a_value_that_would_change_rejects_its_row(read_column, column, value, reason):
    converted, [rejected] = read_column([value], column)
    assert len(converted) == 0
    assert (rejected.row, rejected.column, rejected.value, rejected.reason) == (2, "v", value or None, reason)


def test_a_time_zone_resolves_local_times_except_ambiguous_ones(read_column):
    converted, [rejected] = read_column(
        ["2026-07-01 12:00", "2026-10-25 02:30"], TIMESTAMPTZ, timezone="Europe/Paris"
    )
    assert converted.to_pylist() == [datetime(2026, 7, 1, 10, tzinfo=UTC)]
    assert "the clocks change" in rejected.reason


@pytest.mark.parametrize(
    ("column", "usual", "outlier", "setting"),
    [(DATE, "03/04/2026", "04/22/2026", "date_pattern"), (RATE, "1.500", "2,5", "decimal")],
)
def test_fewer_than_one_value_in_twenty_do_not_decide_a_notation(
    read_column, column, usual, outlier, setting
):
    assert len(read_column([usual] * 19 + [outlier], column)[0]) == 20
    with raises_error(InputError, "column.ambiguous_notation", parameter=setting) as raised:
        read_column([usual] * 39 + [outlier] * 2, column)
    raised.match(f"2 of 41 .*{outlier} in row 41, {outlier} in row 42")


def test_unambiguous_values_are_counted_across_batches(read_column, monkeypatch):
    monkeypatch.setattr(disk, "CHUNK_BYTES", 64)
    assert len(read_column(["0.5"] * 20 + ["1.500"] * 380, RATE)[0]) == 400
    with raises_error(InputError, "column.ambiguous_notation") as raised:
        read_column(["0.5"] * 20 + ["1.500"] * 381, RATE)
    raised.match("20 of 401")


def test_one_outlier_does_not_turn_thousands_into_a_discovered_decimal(read_column):
    assert read_column(["150.000"] * 30 + ["0.500"])[0][0].as_py() == "150.000"


def test_a_two_digit_year_is_within_80_years_before_today_and_20_after(read_column, monkeypatch):
    monkeypatch.setattr("subjob.files.values.dates.date", SimpleNamespace(today=lambda: date(2026, 6, 15)))
    values, _ = read_column(["25/03/65", "14/06/46", "15/06/46", "01/01/00"], DATE, date_pattern="dd/MM/yy")
    assert [day.year for day in values.to_pylist()] == [1965, 2046, 1946, 2000]
