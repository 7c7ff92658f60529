"""The options `quote` and `escape`, and quotes that were not meant as such."""

import csv
import gzip
import io
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from subjob.errors import InputError, UsageError
from subjob.files import disk, read
from subjob.files.formats.csv_dialect import CsvDialect, split_rows
from tests.support.errors import raises_error
from tests.support.files import build_text_schema, read_valid_rows, write_file


@pytest.mark.parametrize(
    ("content", "closing_line"),
    [
        ('n\tmaker\tqty\n1\tBic\t4\n2\t"\t5\n3\t"\t6\n', 4),
        ('n,size,qty\n1,Bic,4\n2,"big,5\n3,small,6\n4,12",7\n', 5),
        ('who,says\nMai,yes\nLan,"no\nHoa,maybe"\n', 4),
    ],
)
def test_two_stray_quotes_do_not_join_rows(tmp_path, content, closing_line):
    path = write_file(tmp_path, content)
    with raises_error(InputError, "csv.joined_rows", line=3) as raised:
        read_valid_rows(path)
    raised.match(rf"(?s)line {closing_line}.*quote='none'")
    assert len(read_valid_rows(path, quote="none")) == closing_line - 1
    assert len(read_valid_rows(path, quote='"')) == 2


@pytest.mark.parametrize(
    "value", ["4 Rue Haute\nLyon,France", "Dear Mai,\nthanks\nbye", "Flat B\n12, Elm Road"]
)
def test_a_value_of_several_lines_may_hold_the_delimiter(tmp_path, value):
    assert read_valid_rows(write_file(tmp_path, f'n,text\n1,"{value}"\n')) == [(1, value)]


def test_quotes_can_be_plain_text_or_another_character(tmp_path):
    path = write_file(tmp_path, 'n|title\n1|"Red" cup\n2|"Jug"\n')
    assert read_valid_rows(path, quote="none") == [(1, '"Red" cup'), (2, '"Jug"')]
    path = write_file(tmp_path, "'n','title'\n1,'cup, red'\n2,'it''s\n\"big'\n")
    assert read_valid_rows(path, build_text_schema("title"), quote="'") == [("cup, red",), ("it's\n\"big",)]


def test_an_escape_character_makes_special_characters_plain(tmp_path):
    lines = [r'1,"a \"big\" cup"', r"2,red\, blue", r"3,\N", r"4,\\N", r"5,C:\temp\New", "6,two\\", "lines"]
    values = ['a "big" cup', "red, blue", None, r"\N", r"C:\temp\New", "two\nlines"]
    path = write_file(tmp_path, "\n".join(["n,text", *lines]))
    assert read_valid_rows(path, escape="\\") == list(enumerate(values, 1))


@given(
    rows=st.lists(st.tuples(*[st.text("aN,'\"\\\n", min_size=1, max_size=5)] * 2), max_size=6),
    quote=st.sampled_from(["'", '"', "none"]),
    chunk_bytes=st.integers(3, 40),
)
def test_what_python_writes_with_escapes_is_read_back(tmp_path, monkeypatch, rows, quote, chunk_bytes):
    monkeypatch.setattr(disk, "CHUNK_BYTES", chunk_bytes)
    rows, content = [row for row in rows if "".join(row).strip()], io.StringIO()
    quoting = {"quotechar": None, "quoting": csv.QUOTE_NONE} if quote == "none" else {"quotechar": quote}
    writer = csv.writer(content, escapechar="\\", doublequote=False, lineterminator="\n", **quoting)
    writer.writerows([("left", "right"), *rows])
    assert (
        read_valid_rows(
            write_file(tmp_path, content.getvalue()),
            build_text_schema("left", "right"),
            quote=quote,
            escape="\\",
        )
        == rows
    )


@pytest.mark.parametrize("options", [{"quote": "ab"}, {"escape": "x"}, {"quote": ";", "delimiter": ";"}])
def test_a_wrong_quote_or_escape_is_refused(tmp_path, options):
    with raises_error(UsageError, "parameter.invalid", parameter=next(iter(options))):
        read(write_file(tmp_path, "a\n"), **options)


@pytest.mark.parametrize("start", ["", "1", '"a\nb"'])
def test_a_row_of_millions_of_fields_is_refused_without_splitting_it(tmp_path, start):
    content = f"n,town\n1,Huế\n{start}{',' * 3_000_000}\n".encode()
    path = write_file(tmp_path, gzip.compress(content, 1), "a.csv.gz")
    tracemalloc.start()
    try:
        with raises_error(InputError, "file.too_many_columns", line=3):
            read_valid_rows(path)
        assert tracemalloc.get_traced_memory()[1] < 12 * len(content)
    finally:
        tracemalloc.stop()


def test_a_quoted_value_may_hold_any_number_of_delimiters(tmp_path):
    value = "1," * 20_000 + "\n" + "x," * 20_000
    assert read_valid_rows(write_file(tmp_path, f'n,text\n1,"{value}"\n')) == [(1, value)]


@pytest.mark.parametrize("delimiter", [";", "|~|"])
def test_split_rows_yields_each_row_with_its_lines_and_infers_nothing(delimiter):
    text = 'a;b\r\n\n1;"x;y\nz";3\n2;"p"q\n3;"open\nend'.replace(";", delimiter)
    rows = split_rows(text.splitlines(keepends=True), CsvDialect(delimiter, '"', None), strict=True)
    assert list(rows) == [
        (1, 1, ["a", "b"], False),
        (2, 1, [], False),
        (3, 2, ["1", f"x{delimiter}y\nz", "3"], False),
        (5, 1, None, False),
        (6, 2, None, True),
    ]
