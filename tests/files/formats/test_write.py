import json
import os
import subprocess
import sys
import time
from datetime import UTC, date, datetime
from decimal import Decimal
from types import SimpleNamespace

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from subjob.errors import InputError, UsageError
from subjob.files import read, wait_until_file_stable, write, write_atomically
from subjob.schemas import Column, Schema, Type
from tests.support.errors import raises_error
from tests.support.files import read_valid_rows, to_tuples, write_file

NAMES = ["order", "Số điện thoại", 'a"b', "50%", "x:y", "a,b", "_x0020_", "<1>"]
ANY_TEXT = st.text(st.characters(codec="utf-8") | st.sampled_from('",;\t\r\n\\=<&_ '), min_size=1, max_size=8)
TEXT_BY_SUFFIX = {  # what each format can hold
    "xml": ANY_TEXT.filter(
        lambda text: all((c >= " " and c not in "\ufffe\uffff") or c in "\t\r\n" for c in text)
    ),
    "pos": ANY_TEXT.filter(lambda text: not text.endswith(" ") and not {"\r", "\n", "\0"} & set(text)),
}
VALUES = {
    Type.INTEGER: st.integers(-(2**31), 2**31 - 1),
    Type.BIGINT: st.integers(-(2**63), 2**63 - 1),
    Type.FLOAT: st.floats(allow_nan=False),
    Type.BOOLEAN: st.booleans(),
    Type.DATE: st.dates(),
    Type.TIME: st.times(),
    Type.TIMESTAMP: st.datetimes(),
    Type.TIMESTAMPTZ: st.datetimes(timezones=st.just(UTC)),
    Type.BINARY: st.binary(max_size=5),
}


@st.composite
def draw_table(draw, text):
    count = draw(st.integers(0, 5))
    columns, values = [Column("id", Type.INTEGER)], [list(range(count))]
    for name in draw(st.lists(st.sampled_from(NAMES), unique=True, min_size=1, max_size=5)):
        kind = draw(st.sampled_from([Type.TEXT, Type.DECIMAL, *Type]))
        if kind is Type.DECIMAL:
            precision = draw(st.integers(1, 50))
            scale = draw(st.integers(0, precision))
            digits = st.integers(1 - 10**precision, 10**precision - 1)
            columns.append(Column(name, kind, precision=precision, scale=scale))
            value = digits.map(lambda number, scale=scale: Decimal(f"{number}e-{scale}"))
        else:
            columns.append(Column(name, kind))
            value = VALUES.get(kind, text)
        values.append(draw(st.lists(st.none() | value, min_size=count, max_size=count)))
    schema = Schema(columns)
    return schema, pa.table(values, schema=schema.arrow)


@pytest.mark.parametrize("suffix", ["csv", "tsv.gz", "pos", "xlsx", "json", "jsonl.gz", "xml", "parquet"])
@settings(max_examples=60)
@given(data=st.data())
def test_every_format_reads_back_what_it_wrote(tmp_path, suffix, data):
    schema, table = data.draw(draw_table(TEXT_BY_SUFFIX.get(suffix, ANY_TEXT)))
    path = tmp_path / f"file.{suffix}"
    assert write(path, table, schema) == len(table)
    assert read_valid_rows(path, schema, decimal=".") == to_tuples(table)


@given(
    st.datetimes(datetime(1000, 1, 1)).map(lambda timestamp: timestamp.replace(microsecond=0)),
    st.sampled_from(
        ["dd/MM/yyyy", "M/d/yyyy h:mm:ss a", "%Y%m%d%H%M%S", "d MMMM yyyy", "yyyy-dd-MM'T'HH.mm.ss"]
    ),
)
def test_a_date_pattern_reads_back_what_it_wrote(tmp_path, timestamp, pattern):
    schema = Schema([Column("at", Type.TIMESTAMP, pattern=pattern)])
    write(tmp_path / "a.csv", pa.table({"at": [timestamp]}), schema)
    assert read_valid_rows(tmp_path / "a.csv", schema) == [(timestamp,)]


def test_csv_with_french_delimiter_decimal_mark_and_encoding(tmp_path):
    table = pa.table({"nom": ["Zoé"], "prix": [Decimal("2.50")], "jour": [date(2026, 3, 4)]})
    write(tmp_path / "a.csv", table, delimiter=";", decimal=",", date_pattern="dd/MM/yyyy", encoding="cp1252")
    assert (tmp_path / "a.csv").read_bytes() == "nom;prix;jour\nZoé;2,50;04/03/2026\n".encode("cp1252")


def test_a_csv_for_people_has_a_bom_and_no_formula(tmp_path):
    table = pa.table({"=h": ["=1+1", "+84", " @x", "a;=1", "Huế"], "n": [-1, 2, 3, 4, None]})
    write(tmp_path / "a.csv", table, for_people=True)
    expected = "\ufeff'=h,n\r\n'=1+1,-1\r\n'+84,2\r\n' @x,3\r\n\"a;=1\",4\r\nHuế,\r\n"
    assert (tmp_path / "a.csv").read_bytes() == expected.encode()


def test_a_csv_for_people_keeps_its_bom_where_utf_8_is_named(tmp_path):
    write(tmp_path / "a.csv", pa.table({"a": ["é"]}), for_people=True, encoding="UTF8")
    assert (tmp_path / "a.csv").read_bytes() == "a\r\né\r\n".encode("utf-8-sig")


@pytest.mark.parametrize(
    "formula", ["=1+1", ' =HYPERLINK("x")', "@SUM(A1)", "-2+3+cmd|' /C calc'!A0", "+2+app|y"]
)
def test_a_csv_for_an_unknown_reader_is_exact_and_holds_no_formula(tmp_path, formula):
    harmless = ["+84 (0)912 345 678", "- see note (2)", "@mai", "-", "="]
    write(tmp_path / "a.csv", pa.table({"t": harmless}), for_people=None)
    with raises_error(InputError, "csv.formula", row=2, column="t") as raised:
        write(tmp_path / "a.csv", pa.table({"t": ["a", formula]}), for_people=None)
    raised.match("for_people")
    assert (tmp_path / "a.csv").read_text().splitlines() == ["t", *harmless]


@pytest.mark.parametrize(("name", "text"), [("a.psv", "a|b"), ("a.TAB", "a\tb"), ("a.tsv.csv", "a,b")])
def test_the_suffix_chooses_the_delimiter(tmp_path, name, text):
    write(tmp_path / name, pa.table({"a": [1], "b": [2]}))
    assert (tmp_path / name).read_text().splitlines()[0] == text


def test_a_twelve_hour_pattern_needs_am_or_pm():
    with raises_error(UsageError, "date_pattern.invalid"):
        Column("at", Type.TIMESTAMP, pattern="yyyy-MM-dd hh:mm")


def test_json_has_exact_decimals_and_nested_values(tmp_path):
    row = {"n": Decimal("0.0000000000"), "big": Decimal("12345678901234567.89"), "in": {"tags": ['"', None]}}
    write(tmp_path / "a.json", pa.Table.from_pylist([row]))
    text = (tmp_path / "a.json").read_text()
    assert json.loads(text, parse_float=Decimal) == [row]
    assert '"n": 0.0000000000' in text


LAYOUT = Schema([Column("id", Type.INTEGER, length=3), Column("city", length=6), Column("zip", length=2)])


def test_a_positional_file_has_its_layout_beside_it(tmp_path):
    write(
        tmp_path / "a.txt", pa.table({"id": [7], "city": ["Huế"], "zip": ["49"]}), LAYOUT, format="positional"
    )
    assert (tmp_path / "a.txt").read_text() == "  7Huế   49\n"
    assert Schema.from_yaml(tmp_path / "a.txt.schema.yaml") == LAYOUT
    assert read_valid_rows(tmp_path / "a.txt") == [(7, "Huế", "49")]


def test_positional_lines_may_lack_their_last_spaces_but_not_digits(tmp_path):
    path = write_file(tmp_path, "001Vinh\r\n\r\n00\r\n003Huế   49!\r\n", "a.pos")
    table, _, rejected = read(path, LAYOUT).read_all()
    assert to_tuples(table) == [(1, "Vinh", None)]
    assert [(row.row, row.reason[:6]) for row in rejected] == [(3, "has 2 "), (4, "has 12")]
    with raises_error(UsageError, "positional.layout_missing"):
        read(path)


@pytest.mark.parametrize(
    ("name", "city", "options", "error_id", "fields"),
    [
        ("a.pos", "Hải Phòng", {}, "file.unwritable_value", {"row": 2, "column": "city"}),
        ("a.pos", "a\nb", {}, "file.unwritable_value", {"row": 2, "column": "city"}),
        ("a.xml", "\x01", {}, "file.unwritable_value", {"row": 2, "column": "city"}),
        ("a.csv", "Huế", {"encoding": "cp1252"}, "file.unencodable_character", {}),
    ],
)
def test_a_value_that_the_file_cannot_hold_leaves_the_old_file(
    tmp_path, name, city, options, error_id, fields
):
    path = write_file(tmp_path, "old", name)
    with raises_error(InputError, error_id, **fields):
        write(path, pa.table({"id": [1, 2], "city": ["Vinh", city], "zip": ["1", "2"]}), LAYOUT, **options)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_parquet_rounds_nothing_to_fit_its_schema(tmp_path):
    with raises_error(InputError, "file.unwritable_value", column="n"):
        write(tmp_path / "a.parquet", pa.table({"n": [0.125]}), Schema([Column("n", Type.DECIMAL, scale=2)]))


def test_a_suffix_that_names_no_format_is_refused(tmp_path):
    with raises_error(UsageError, "file.unknown_format"):
        write(tmp_path / "a.pdf", pa.table({"n": [1]}))


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    path = write_file(tmp_path, "old")
    path.chmod(0o600)
    with write_atomically(path) as partial:
        partial.write_text("new")
        assert path.read_text() == "old"
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)


def test_a_directory_that_cannot_be_created_is_named(tmp_path):
    with raises_error(InputError, "file.unwritable") as raised:
        write(write_file(tmp_path, "") / "a.csv", pa.table({"a": [1]}))
    raised.match(r"a\.csv")


def test_a_growing_file_is_waited_for_and_an_old_one_is_not(tmp_path, monkeypatch):
    path, chunks = write_file(tmp_path, "a"), ["b", "c"]

    def append_chunk(seconds):
        if chunks:
            path.write_text(path.read_text() + chunks.pop(0))

    # Not `time.sleep` itself, which other threads call too.
    monkeypatch.setattr(
        "subjob.files.file_state.time", SimpleNamespace(**vars(time) | {"sleep": append_chunk})
    )
    wait_until_file_stable(path, 60)
    assert path.read_text() == "abc"
    os.utime(path, (0, 0))
    chunks.append("d")
    wait_until_file_stable(path, 60)
    assert chunks == ["d"]


def test_a_write_removes_abandoned_temporary_files_but_not_one_in_progress(tmp_path):
    script = "import os, sys\nfrom subjob.files import write_atomically\n"
    script += "with write_atomically(sys.argv[1]): os._exit(9)"
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "killed.csv"]).returncode == 9
    assert len(list(tmp_path.glob(".*.partial"))) == 1
    with write_atomically(tmp_path / "slow.csv") as partial:
        partial.write_text("kept")
        write(tmp_path / "next.csv", pa.table({"n": [1]}))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["next.csv", "slow.csv"]
    assert (tmp_path / "slow.csv").read_text() == "kept"


def test_the_formula_guard_checks_the_header_and_every_arrow_text_type(tmp_path):
    with raises_error(InputError, "csv.formula", row=None) as raised:
        write(tmp_path / "a.csv", pa.table({"id": [1], "=A2": [2]}), for_people=None)
    raised.match("column 2")
    for values in (pa.array(["=A2"], pa.large_string()), pa.array(["=A2"]).dictionary_encode()):
        with raises_error(InputError, "csv.formula", row=1, column="note"):
            write(tmp_path / "a.csv", pa.table({"note": values}), for_people=None)


@pytest.mark.parametrize("zone", ["+07:00", "-03:30", "UTC"])
def test_a_pattern_with_an_offset_writes_the_same_instant(tmp_path, zone):
    instant = datetime(2026, 3, 4, 3, tzinfo=UTC)
    schema = Schema([Column("at", Type.TIMESTAMPTZ, pattern="yyyy-MM-dd'T'HH:mm:ssXXX")])
    write(tmp_path / "a.csv", pa.table({"at": pa.array([instant], pa.timestamp("us", zone))}), schema)
    assert datetime.fromisoformat((tmp_path / "a.csv").read_text().split()[1]) == instant
