"""Without a schema, a column of numbers or dates never reaches a job as text. Codes and words do."""

import csv
import json
import re
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from subjob import rows
from subjob.errors import InputError, UsageError
from tests.support.errors import assert_error, raises_error


def write_column(directory, values, name="value", suffix="csv"):
    """The file also has an `id`, so that its header is certain. Value 1 is in row 2 of a CSV file."""
    path, records = directory / f"in.{suffix}", [[index, value] for index, value in enumerate(values)]
    if suffix == "csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([["id", name], *records])
    elif suffix == "json":
        path.write_text(json.dumps([{"id": index, name: value} for index, value in records]))
    elif suffix == "xml":
        elements = (f"<r><id>{index}</id><{name}>{value}</{name}></r>" for index, value in records)
        path.write_text(f"<rows>{''.join(elements)}</rows>")
    else:
        workbook = openpyxl.Workbook()
        for record in [["id", name], *records]:
            workbook.active.append(record)
        workbook.save(path)
    return path


@pytest.mark.parametrize(
    ("values", "row_number"),
    [
        (["15", "N/A"], 3),
        (["N/A", "-", "NULL", "15"], 2),
        (["15.50", "7", "on request"], 4),
        (["ask", "free", *map(str, range(20))], 2),
        (["2.5"] * 150_000 + ["2,5O"], 150_002),
        ([*map(str, range(100)), "007"], 102),
        (["12.00", "1,234.50"], 3),
        (["2,50", "13,00"], 2),
        (["1.500", "150.000"], 2),
        (["$15.00", "$7.25"], 2),
        (["0.5", "1e-05"], 3),
        (["31/01/2026", "01/02/2026"], 2),
        (["1/31/26", "2/1/26"], 2),
        (["31.01.26", "01.02.26"], 2),
        (["Sat, 31 Jan 2026 10:00:00 GMT", "Sun Feb 1 10:00:00 UTC 2026"], 2),
        (["31 January 2026 10:00 PM", "01FEB2026"], 2),
        (["2026-01-31T10:00:00.123456789Z"], 2),
        (["Jan 31, 2026", "Feb 1, 2026"], 2),
        (["2026-01-31", "0000-00-00", "2026-02-01"], 3),
        (["2026-01-31 10:00:00", "never"], 3),
    ],
    ids=lambda value: str(value)[:40],
)
def test_numbers_or_dates_as_text_stop_with_the_row(tmp_path, values, row_number):
    with raises_error(InputError, "column.mistyped", column="value") as raised:
        rows.from_file(write_column(tmp_path, values))
    assert re.search(rf"in\.csv, row {row_number}\b", raised.value.cause)


@pytest.mark.parametrize(
    "values",
    [
        ["007", "008"],
        ["0912345678", "N/A", "+84912345678"],
        ["02134", *map(str, range(10_001, 10_100))],
        ["12345678901234567890", "12345678901234567891"],
        ["NA", "NULL"],
        ["S", "M", "L", "42"],
        ["A1", "12", "B7", "33"],
        ["1.2.10", "10.0.0.1"],
        ["12 Main Street", "7 Rue Neuve"],
    ],
    ids=lambda values: values[0],
)
def test_codes_and_words_stay_text(tmp_path, values):
    assert [row.value for row in rows.from_file(write_column(tmp_path, values))] == values


def test_an_outlier_among_dates_of_a_given_pattern(tmp_path):
    with raises_error(InputError, "column.mistyped", column="value") as raised:
        rows.from_file(
            write_column(tmp_path, ["31|01|2026", "N/A"]), date_pattern="dd|MM|yyyy", delimiter=","
        )
    assert "row 3" in raised.value.cause


@pytest.mark.parametrize("suffix", ["json", "xml", "xlsx"])
def test_every_format_stops(tmp_path, suffix):
    with raises_error(InputError, "column.mistyped", column="price") as raised:
        rows.from_file(write_column(tmp_path, [15, 2.5, "N/A", 4], "price", suffix))
    assert re.search(r"row \d", raised.value.cause)


def test_json_strings_of_digits_are_text_only_in_an_identifier_column(tmp_path):
    path = write_column(tmp_path, ["15", "7"], "customerId", "json")
    assert [row.customerId for row in rows.from_file(path)] == ["15", "7"]
    with raises_error(InputError, "column.mistyped", column="quantity"):
        rows.from_file(write_column(tmp_path, ["15", "7"], "quantity", "json"))


def test_files_that_declare_different_types_stop(tmp_path):
    pq.write_table(pa.table({"price": [15]}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"price": ["7"]}), tmp_path / "b.parquet")
    with raises_error(InputError, "column.mistyped", column="price") as raised:
        rows.from_file(tmp_path / "*.parquet")
    assert "b.parquet" in raised.value.cause


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["2026-01-31 09:00:00", "2026-01-31T10:00"], datetime(2026, 1, 31, 10)),
        (["2026-01-31T10:00:00+07:00", "2026-01-31T04:00:00Z"], datetime(2026, 1, 31, 4, tzinfo=UTC)),
    ],
)
def test_iso_timestamps_are_discovered(tmp_path, values, expected):
    [row] = rows.from_file(write_column(tmp_path, values)).aggregate(latest=rows.max_of("value"))
    assert row.latest == expected


def test_types_declares_some_columns(run):
    Path("in.csv").write_text(
        "id,price,day,house\n1,15,31/01/2026,12\n2,N/A,01/02/2026,14\n3,2,02/02/2026,7a\n"
    )
    types = {"price": "decimal(8,2)", "day": "date(dd/MM/yyyy)", "House": "text"}
    result = run(
        lambda: [(row.price * 2, row.day, row.house) for row in rows.from_file("in.csv", types=types)]
    )
    assert result.value == [(Decimal("30.00"), date(2026, 1, 31), "12"), (4, date(2026, 2, 2), "7a")]
    assert (result.code, [row["error_value"] for row in result.rejects]) == (1, ["N/A"])
    with raises_error(UsageError, "column.not_found") as raised:
        rows.from_file("in.csv", types=types | {"housse": "text"})
    assert "house?" in raised.value.remedy


@pytest.mark.parametrize(
    ("declared_type", "value", "outlier"),
    [("", "15", "'N/A'"), ("NUMERIC", "15", "''"), ("DATE", "'2026-01-31'", "'?'")],
)
def test_sqlite_columns_of_mixed_values(run, sandbox, declared_type, value, outlier):
    sandbox.execute("shop", f"CREATE TABLE t (v {declared_type})", f"INSERT INTO t VALUES ({value})")
    assert run(lambda: [type(row.v) for row in rows.from_table("shop", "t")]).value != [str]
    sandbox.execute("shop", f"INSERT INTO t VALUES ({outlier})")
    assert run(lambda: rows.from_table("shop", "t")).code == 12
    result = run(lambda: rows.from_query("shop", "SELECT v FROM t"))
    assert_error(result.error, "column.mistyped", column="v")
    assert run(lambda: len(list(rows.from_query("shop", "SELECT CAST(v AS TEXT) AS v FROM t")))).value == 2


def write_named_column(tmp_path, name, values):
    (path := tmp_path / "column.csv").write_text(
        "\n".join([f"row,{name}", *(f'1,"{value}"' for value in values)])
    )
    return path


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("ZIP", ["10001", "94105", "60601-1234"]),
        ("ShipPostalCode", ["10115", "1010", "SW1A 1AA"]),
        ("phone", ["5551234567", "5559876543", "555-123-4567"]),
        ("Mobile Number", ["+34 612 345 678", "699 111 222"]),
        ("fax2", ["5551234567", "N/A"]),
        ("InvoiceNo", ["536365", "536366", "C536379"]),
    ],
)
def test_postal_codes_phone_numbers_and_identifiers_are_text(tmp_path, name, values):
    assert [row[name] for row in rows.from_file(write_named_column(tmp_path, name, values))] == values


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("mobile", ["1200", "980", "N/A"]),
        ("phone", ["12045.50", "N/A"]),
        ("zip_count", ["12000", "N/A"]),
        ("status_code", ["200", "404", "N/A"]),
        ("order_id", ["99999", "100000", "N/A"]),
        ("price", ["on request", "15", "20", "25"] * 128),
    ],
)
def test_quantities_under_similar_names_still_stop(tmp_path, name, values):
    with raises_error(InputError, "column.mistyped", column=name):
        rows.from_file(write_named_column(tmp_path, name, values))


def test_a_file_without_a_schema_gives_numbers_to_calculate_with(tmp_path):
    (tmp_path / "a.csv").write_text("price,code,unsure\n2,007,1.500\n1.5,12,2.250\n20.25,1,3.000\n")
    assert list(rows.from_file(tmp_path / "a.csv", types={"unsure": "text"}))[1] == {
        "price": Decimal("1.5"),
        "code": "12",
        "unsure": "2.250",
    }
