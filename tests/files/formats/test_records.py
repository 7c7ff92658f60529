"""JSON, JSON Lines, XML and Parquet."""

import json
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from subjob.errors import InputError
from subjob.files import disk, limits, read
from subjob.schemas import Column, Schema, Type
from tests.support.errors import raises_error
from tests.support.files import build_text_schema, read_valid_rows, to_tuples, write_file

RECORDS = '[{"id": 1, "name": "Mai"}, {"name": "Lan", "id": 2}]'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", RECORDS),
        ("a.json", json.dumps(json.loads(RECORDS), indent=2).replace("\n", "\r\n").encode("utf-16")),
        ("a.json", f'{{"count": 2, "tags": ["x"], "errors": [], "data": {{"items": {RECORDS}}}}}'),
        ("a.jsonl", '\ufeff{"id": 1, "name": "Mai"}\r\n\r\n{"id": 2, "name": "Lan"}'),
        ("a.xml", "<a><b><id>1</id><name>Mai</name></b>\n<b><name><![CDATA[Lan]]></name><id>2</id></b></a>"),
        (
            "a.xml",
            '<a xmlns="urn:x"><at>9</at><l><b id="1" name="Mai"/><b id="2" name="Lan"/></l></a>',
        ),
    ],
)
@pytest.mark.parametrize("chunk_bytes", [5, 1000])
def test_records_are_found(tmp_path, monkeypatch, name, content, chunk_bytes):
    monkeypatch.setattr(disk, "CHUNK_BYTES", chunk_bytes)
    assert read_valid_rows(write_file(tmp_path, content, name)) == [(1, "Mai"), (2, "Lan")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", '{"id": 1, "name": "Mai"}'),
        ("a.json", '{"id": 1, "name": "Mai", "tags": ["x"]}'),
        ("a.xml", "<a><b><id>1</id><name>Mai</name></b></a>"),
        ("a.xml", "<a><b><id>1</id><name>Mai</name><home><city>Huế</city></home></b></a>"),
        ("a.xml", '<a><list><b id="1" name="Mai"/></list></a>'),
    ],
)
def test_a_single_record(tmp_path, name, content):
    assert read_valid_rows(write_file(tmp_path, content, name), build_text_schema("id", "name")) == [
        ("1", "Mai")
    ]


@pytest.mark.parametrize(
    ("name", "content"), [("a.json", "[]"), ("a.json", '{"rows": []}'), ("a.xml", "<a/>"), ("a.jsonl", "")]
)
def test_no_records(tmp_path, name, content):
    assert read_valid_rows(write_file(tmp_path, content, name), build_text_schema("id")) == []


def test_json_keeps_digits_strings_late_keys_and_nested_values(tmp_path):
    content = """[{"n": 0.10000000000000000001, "code": "12", "day": "2026-03-04", "ok": true},
                  {"n": 2, "code": "13", "more": {"a": [1.10, "é", null]}}]"""
    assert read_valid_rows(write_file(tmp_path, content, "a.json")) == [
        (Decimal("0.10000000000000000001"), "12", date(2026, 3, 4), True, None),
        (2, "13", None, None, '{"a": [1.10, "é", null]}'),
    ]


def test_a_bad_json_line_is_rejected_by_number(tmp_path):
    path = write_file(tmp_path, '{"a": 1}\n{"a": \n[2]\n{"a": 3, "a": 4}\n{"a": 5}\n', "a.jsonl")
    table, _, rejected = read(path).read_all()
    assert to_tuples(table) == [(1,), (5,)]
    assert [(row.row, row.fields) for row in rejected] == [
        (2, ['{"a": ']),
        (3, ["[2]"]),
        (4, ['{"a": 3, "a": 4}']),
    ]


def test_xml_flattens_what_is_nested_and_keeps_what_repeats(tmp_path):
    record = '<b><home><city>Huế</city></home><pay unit="đ">5</pay><tag>x</tag><tag>y</tag></b>'
    table, _, _ = read(write_file(tmp_path, f"<a>{record * 2}</a>", "a.xml")).read_all()
    assert table.to_pylist()[0] == {"home.city": "Huế", "pay.unit": "đ", "pay": 5, "tag": '["x", "y"]'}


def test_an_xml_child_that_repeats_is_a_list_even_where_it_is_alone(tmp_path):
    path = write_file(tmp_path, '<a><b><l n="1"/></b><b><l n="2"/><l n="3"/></b></a>', "a.xml")
    assert read_valid_rows(path) == [('[{"n": "1"}]',), ('[{"n": "2"}, {"n": "3"}]',)]
    with raises_error(InputError, "column.not_found", column="l.n"):
        read(path, build_text_schema("l.n"))


def test_xml_values_that_come_to_one_name_are_all_kept(tmp_path):
    record = '<b x:id="1" y:id="2"><c.d>3</c.d><c><d>4</d></c></b>'
    path = write_file(tmp_path, f'<a xmlns:x="urn:x" xmlns:y="urn:y">{record * 2}</a>', "a.xml")
    assert read_valid_rows(path)[0] == (1, 2, '["3", "4"]')


@pytest.mark.parametrize(
    ("name", "content", "record"),
    [
        ("a.json", '{"id": 7, "tags": []}', "$"),
        ("a.xml", "<client><id>7</id><home><city>Huế</city></home></client>", "client"),
        ("a.xml", '<a><export by="x"/><id>7</id><id>7</id></a>', "id"),
    ],
)
@pytest.mark.parametrize("schema", [None, build_text_schema("id")])
def test_a_documents_own_values_are_not_passed_over_for_a_part_of_it(tmp_path, name, content, record, schema):
    path = write_file(tmp_path, content, name)
    with raises_error(InputError, "records.ambiguous"):
        read(path, schema)
    assert read_valid_rows(path, build_text_schema("id"), record=record)[0] == ("7",)


def test_an_empty_json_array_means_no_records_only_if_no_other_may_hold_them(tmp_path):
    assert (
        read_valid_rows(write_file(tmp_path, '{"count": 0, "data": []}', "a.json"), build_text_schema("id"))
        == []
    )
    with raises_error(InputError, "records.ambiguous") as raised:
        read(write_file(tmp_path, '{"data": [[1], [2]], "errors": []}', "a.json"), build_text_schema("id"))
    raised.match("data, errors")


def test_json_numbers_become_floats_only_if_they_lose_no_digit(tmp_path):
    path = write_file(
        tmp_path, '[{"a": 1e-07, "b": 1e2}, {"a": 0.30000000000000004, "b": 9007199254740993}]', "a.json"
    )
    assert read_valid_rows(path) == [(1e-07, "1e2"), (0.30000000000000004, "9007199254740993")]


def test_an_xml_record_is_limited_like_any_row(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROW_BYTES", limits.MEBIBYTE)
    path = write_file(tmp_path, f"<a><b>{('<c>' + 'x' * 100_000 + '</c>') * 40}</b><b/></a>", "a.xml")
    with raises_error(InputError, "file.row_too_long"):
        read(path)
    assert len(read_valid_rows(path, record="c")) == 40


def test_a_parquet_duration_keeps_its_unit(tmp_path):
    pq.write_table(pa.table({"d": pa.array([90_000_000, -1_500], pa.duration("ms"))}), tmp_path / "a.parquet")
    assert read_valid_rows(tmp_path / "a.parquet") == [("25:00:00",), ("-00:00:01.500",)]


def test_xml_is_decoded_as_it_declares_or_as_told(tmp_path):
    body = "<a><b><c>Orléans</c></b></a>".encode("cp1252")
    declared = write_file(tmp_path, b'<?xml version="1.0" encoding="windows-1252"?>' + body, "a.xml")
    assert (
        read_valid_rows(declared)
        == read_valid_rows(write_file(tmp_path, body, "b.xml"), encoding="cp1252")
        == [("Orléans",)]
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", '{"x": [{"id": 1}], "y": [{"id": 2}]}'),
        ("a.xml", '<a><x id="1"><y id="2"/></x></a>'),
        ("a.xml", '<a><x id="1"/><x id="3"/><y id="2"/></a>'),
        ("a.xml", '<a><x><id>1</id><z id="3"/><z id="4"/></x><y id="2"/></a>'),
    ],
)
def test_records_at_two_paths_need_the_option_record(tmp_path, name, content):
    path = write_file(tmp_path, content, name)
    with raises_error(InputError, "records.ambiguous") as raised:
        read(path)
    raised.match("record=")
    assert read_valid_rows(path, build_text_schema("id"), record="y") == [("2",)]


@pytest.mark.parametrize(
    ("name", "content", "error_id", "fields"),
    [
        ("a.json", '[{"a": 1},\n{"a": 2}', "json.invalid", {"line": 2}),
        ("a.json", '{"a": 1}\n{"a": 2}', "json.invalid", {"line": 2}),
        ("a.json", "", "json.invalid", {"line": 1}),
        ("a.json", "[" * 100_000, "file.nested_too_deep", {}),
        ("a.json", '{"a":' * 5_000, "file.nested_too_deep", {}),
        ("a.jsonl", '{"a":' + "[" * 150 + "]" * 150 + "}", "file.nested_too_deep", {}),
        ("a.jsonl", r'{"a": "\ud800"}', "json.lone_surrogate", {"row": 1, "column": "a"}),
        ("a.jsonl", r'{"\ud800": 1}', "json.lone_surrogate", {"row": None}),
        ("a.xml", "<a>" * 100_000, "file.nested_too_deep", {}),
        ("a.xml", "<a>\n<b></a>", "xml.invalid", {"line": 2}),
        ("a.xml", '<!DOCTYPE a [<!ENTITY e "x">]><a><b>&e;</b></a>', "xml.entity_declared", {}),
        (
            "a.xml",
            '<!DOCTYPE a [<!ENTITY e SYSTEM "other.txt">]><a><b>&e;</b></a>',
            "xml.entity_declared",
            {},
        ),
        (
            "a.xml",
            '<!DOCTYPE a SYSTEM "a.dtd">\n<a><b c="L&eacute;a"/></a>',
            "xml.entity_undeclared",
            {"line": 2},
        ),
        ("a.xml", '<!DOCTYPE a SYSTEM "a.dtd"><a><b>L&eacute;a</b></a>', "xml.invalid", {"line": 1}),
        ("a.parquet", "PAR1", "parquet.invalid", {}),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_invalid_file_raises_an_error_with_its_location(tmp_path, name, content, error_id, fields):
    with raises_error(InputError, error_id, **fields):
        read_valid_rows(write_file(tmp_path, content, name))


def test_parquet_keeps_its_types_and_converts_to_a_schemas(tmp_path):
    columns = {
        "small": pa.array([1, 2], pa.int8()),
        "huge": pa.array([2**64 - 1, 0], pa.uint64()),
        "kind": pa.array(["a", "b"]).dictionary_encode(),
        "list": pa.array([[{"x": 1}], None]),
        "rate": pa.array([1.125, 1e-7]),
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    assert read_valid_rows(tmp_path / "a.parquet") == [
        (1, 2**64 - 1, "a", '[{"x": 1}]', 1.125),
        (2, 0, "b", None, 1e-7),
    ]
    table, _, [rejected] = read(
        tmp_path / "a.parquet", Schema([Column("Rate", Type.DECIMAL, scale=3)])
    ).read_all()
    assert to_tuples(table) == [(Decimal("1.125"),)]
    assert str(rejected) == "row 2, column Rate: has more than 3 decimal places"


@pytest.mark.parametrize("encoding", [None, "utf-8"])
def test_an_external_dtd_is_ignored(tmp_path, encoding):
    path = tmp_path / "a.xml"
    path.write_text(
        '<!DOCTYPE a SYSTEM "a.dtd"><a><!-- &x; --><b c="&amp;&#233;"><d><![CDATA[&y;]]></d></b></a>'
    )
    assert read(path, encoding=encoding).read_all()[0].to_pylist() == [{"c": "&é", "d": "&y;"}]


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [('["rye", null, "oat"]', {}, ["rye", None, "oat"]), ('{"ids": [4, 5]}', {"record": "ids"}, [4, 5])],
)
def test_an_array_of_scalars_is_one_column(tmp_path, content, options, expected):
    assert read(write_file(tmp_path, content, "a.json"), **options).read_all()[0].to_pydict() == {
        "value": expected
    }


def test_json_lines_under_the_suffix_json_suggest_the_suffix_jsonl(tmp_path):
    with raises_error(InputError, "json.invalid") as raised:
        read(write_file(tmp_path, '{"a": 1}\n{"a": 2}', "a.json"))
    assert ".jsonl" in raised.value.remedy
