"""JSON and XML are parsed once, and the fast path for flat JSON Lines gives what the general parser gives."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from subjob.errors import InputError
from subjob.files import disk, read
from subjob.files.batches import MalformedRow
from subjob.files.formats import json_lines, xml_records
from subjob.files.formats.flat_json import parse_flat_items, parse_flat_lines
from subjob.files.formats.records import build_cells
from tests.support.errors import raises_error
from tests.support.files import build_text_schema, read_valid_rows, write_file

STRING_FRAGMENTS = [
    "a",
    "é",
    " ",
    ":",
    ",",
    "}",
    "{",
    "null",
    r"\"",
    r"\\",
    r"\n",
    r"\u0061",
    r"\ud83d\ude00",
    r"\":",
]
STRINGS = st.lists(st.sampled_from(STRING_FRAGMENTS), max_size=3).map(lambda pieces: f'"{"".join(pieces)}"')
VALUES = STRINGS | st.sampled_from(
    ["0", "-1.50", "1E+400", "12345678901234567890.10", "true", "false", "null"]
)
MEMBERS = st.tuples(STRINGS, st.sampled_from([":", ": "]), VALUES).map("".join)
LINES = st.builds(
    lambda members, comma, end: f"{{{comma.join(members)}}}{end}",
    st.lists(MEMBERS, min_size=1, max_size=4),
    st.sampled_from([",", ", ", " ,  "]),
    st.sampled_from(["\n", "\r\n"]),
)


def describe_cells(cells):
    typed = {index: flags.to_pylist() for index, flags in cells.typed.items()}
    return [column.to_pylist() for column in cells.columns], cells.rows.to_pylist(), typed


@settings(max_examples=200)
@given(st.lists(LINES, min_size=1, max_size=4))
def test_the_fast_path_agrees_with_the_general_parser(lines):
    block = "".join(lines).encode()
    records = list(json_lines._parse_lines(Path(), block.splitlines(keepends=True), 7))
    if any(isinstance(record, MalformedRow) for record in records):
        assert parse_flat_lines(block) is None
        return
    for flat in (parse_flat_lines(block), parse_flat_items(block.replace(b"\n", b",\n\t"))):
        assert flat.names == list(dict.fromkeys(name for _, fields in records for name in fields))
        assert describe_cells(flat.to_cells(7)) == describe_cells(build_cells("", records, flat.names))


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("chunk_bytes", [97, 10**6])
def test_an_array_of_flat_and_other_items_keeps_its_order_and_numbers(
    tmp_path, monkeypatch, indent, chunk_bytes
):
    monkeypatch.setattr(disk, "CHUNK_BYTES", chunk_bytes)
    items = [{"id": number, "text": "}, {" if number % 7 == 0 else None} for number in range(1, 100)]
    document = {"data": [*items[:49], "not an object", *items[50:]], "others": items}
    path = write_file(tmp_path, json.dumps(document, indent=indent), "a.json")
    table, numbers, [rejected] = read(path, record="data").read_all()
    assert (table.to_pylist(), rejected.row) == (items[:49] + items[50:], 50)
    assert numbers.to_pylist() == table["id"].to_pylist()


@pytest.mark.parametrize(
    "line",
    [
        '{"a": 01}',
        '{"a": 1,}',
        '{"a": [1]}',
        '{"a": "\t"}',
        r'{"a": "\ud83d"}',
        r'{"a": "\x"}',
        "{}",
        "",
        '{"a": 1',
    ],
)
def test_other_lines_are_left_to_the_general_parser(line):
    assert parse_flat_lines(f'{{"a": 1}}\n{line}\n'.encode()) is None


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", '{"id": 1}\n{"id": 2}\n'),
        ("a.json", '{"tags": ["x"], "data": [{"id": 1}, {"id": 2}]}'),
        ("a.xml", "<a><b><id>1</id></b><b><id>2</id></b></a>"),
    ],
)
def test_the_file_is_not_read_again(tmp_path, name, content):
    reader = read(path := write_file(tmp_path, content, name))
    path.unlink()
    assert reader.read_all()[0].to_pydict() == {"id": [1, 2]}


def test_an_error_in_an_unread_array_or_column_is_ignored(tmp_path):
    deep = "[" * 200 + "]" * 200
    path = write_file(tmp_path, f'{{"other": [{deep}], "data": [{{"id": "1", "deep": {deep}}}]}}', "a.json")
    assert read_valid_rows(path, build_text_schema("id")) == [("1",)]
    with raises_error(InputError, "file.nested_too_deep"):
        read(path)


def test_the_end_of_an_xml_file_can_overrule_its_start(tmp_path, monkeypatch):
    monkeypatch.setattr(xml_records, "_CHUNK_BYTES", 60)
    one, two = '<b><c n="1"/></b>' * 5, '<b><c n="2"/><c n="3"/></b>'
    actual_rows = read_valid_rows(write_file(tmp_path, f"<a>{one}{two}</a>", "a.xml"))
    assert actual_rows == [('[{"n": "1"}]',)] * 5 + [('[{"n": "2"}, {"n": "3"}]',)]
    with raises_error(InputError, "records.ambiguous"):
        read(write_file(tmp_path, f'<a>{one}<d n="1"/><d n="2"/></a>', "b.xml"))
