"""Positional files whose fields were padded by bytes."""

import pytest

from subjob.files import read
from subjob.schemas import Column, Schema, Type
from tests.support.files import read_valid_rows, to_tuples, write_file

LAYOUT = Schema([Column("city", length=9), Column("units", Type.INTEGER, length=4), Column("tag", length=3)])


def write_by_bytes(directory, rows, encoding="utf-8", trim=False):
    lines = [
        city.encode(encoding).ljust(9) + b"%4d" % units + tag.encode().ljust(3) for city, units, tag in rows
    ]
    return write_file(directory, b"\n".join(line.rstrip() if trim else line for line in lines), "a.pos")


@pytest.mark.parametrize("encoding", ["utf-8", "shift_jis"])
@pytest.mark.parametrize("tag", ["x", "xyz"])
def test_fields_padded_by_bytes_are_read_at_their_byte_offsets(tmp_path, encoding, tag):
    rows = [("Graz", 5, tag), ("東京", 4500, tag), ("津", 3100, tag), ("奈良", 7, tag), ("堺", 1000, tag)]
    assert read_valid_rows(write_by_bytes(tmp_path, rows, encoding), LAYOUT, encoding=encoding) == rows


@pytest.mark.parametrize(("tag", "trim"), [(" x", True), (" yz", False)])
def test_a_line_with_uncertain_offsets_is_rejected(tmp_path, tag, trim):
    path = write_by_bytes(tmp_path, [("Graz", 5, "abc"), ("Nîmes", 4500, tag)], trim=trim)
    table, _, [rejected] = read(path, LAYOUT).read_all()
    assert (to_tuples(table), rejected.row, "bytes" in rejected.reason) == ([("Graz", 5, "abc")], 2, True)


def test_trimmed_lines_padded_by_characters_are_unaffected(tmp_path):
    path = write_file(tmp_path, "Graz        5x\nNîmes    4500xy\nHuế      12  x\n", "a.pos")
    assert read_valid_rows(path, LAYOUT) == [("Graz", 5, "x"), ("Nîmes", 4500, "xy"), ("Huế", 12, "x")]
