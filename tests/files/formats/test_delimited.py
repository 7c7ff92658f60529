import csv
import gzip
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from subjob.errors import InputError, UsageError
from subjob.files import disk, limits, read
from tests.support.errors import raises_error
from tests.support.files import build_text_schema, read_valid_rows, to_tuples, write_file

CLEAN = "id,name,city\n1,Mai,Đà Lạt\n2,Tuấn,Cần Thơ\n"
ROWS = [(1, "Mai", "Đà Lạt"), (2, "Tuấn", "Cần Thơ")]
CONTENT_BY_VARIANT = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "CR LF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "CR CR LF": CLEAN.replace("\n", "\r\r\n"),
    "no last ending": CLEAN.rstrip(),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "DOS end mark": CLEAN + "\x1a",
    "Excel's hint": "sep=:\n" + CLEAN.replace(",", ":"),
    "title": "Clients\n" + CLEAN,
    "padded titles": "Clients,,\nPrinted,2026-05-01,\n,,\n" + CLEAN,
    "title with a comma": "Clients, by city\n\n" + CLEAN.replace(",", ";"),
    "title with a date": "Clients,,2026-05-01\n" + CLEAN,
    "two quoted files joined": '"id","name","city"\n1,Mai,Đà Lạt\n\ufeff"id","name","city"\n2,Tuấn,Cần Thơ\n',
    "empty rows": "\n\n" + CLEAN.replace("\n", "\n,,\n \n\n"),
    "rows end in a delimiter": "id,name,city\n1,Mai,Đà Lạt,\n2,Tuấn,Cần Thơ,\n",
    "all lines end in a delimiter": CLEAN.replace("\n", ",\n"),
    "the header ends in a delimiter": CLEAN.replace("city", "city,"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "spaces before quotes": 'id, name, city\n1, "Mai", "Đà Lạt"\n2, "Tuấn", "Cần Thơ"\n',
    "spaces after delimiters": CLEAN.replace(",", ", "),
    "two files joined": "id,name,city\n1,Mai,Đà Lạt\n\ufeffid,name,city\n2,Tuấn,Cần Thơ\n",
}


@pytest.mark.parametrize("variant", CONTENT_BY_VARIANT)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, variant):
    path = write_file(tmp_path, CONTENT_BY_VARIANT[variant])
    assert read(path).schema.names == ["id", "name", "city"]
    assert read_valid_rows(path) == ROWS
    assert read_valid_rows(path, build_text_schema("city", "id")) == [("Đà Lạt", "1"), ("Cần Thơ", "2")]


@pytest.mark.parametrize(
    ("content", "names", "rows"),
    [
        ("id;price\n1;2,50\n2;3,75\n", ["id", "price"], [(1, "2,50"), (2, "3,75")]),
        ("id;last, first\n1;Roy, Léa\n", ["id", "last, first"], [(1, "Roy, Léa")]),
        ("id,tags\n1,a;b;c\n2,d;e;f\n", ["id", "tags"], [(1, "a;b;c"), (2, "d;e;f")]),
        ("tags\na;b\nc\nd\n", ["tags"], [("a;b",), ("c",), ("d",)]),
        ("Sales\n\ncity,2025,2026\nVinh,1,2\n", ["city", "2025", "2026"], [("Vinh", 1, 2)]),
        ("a,A,,a\n1,2,3,4\n", ["a", "A_2", "column_3", "a_4"], [(1, 2, 3, 4)]),
        (",name\n0,Mai\n1,Lan\n", ["column_1", "name"], [(0, "Mai"), (1, "Lan")]),
        (",name\nx,Mai\ny,Lan\n", ["column_1", "name"], [("x", "Mai"), ("y", "Lan")]),
        ("net, €;tax, €\n2,5;0,5\n", ["net, €", "tax, €"], [("2,5", "0,5")]),
        ("last, first, title|n\nRoy, Léa, Dr|1\n", ["last, first, title", "n"], [("Roy, Léa, Dr", 1)]),
        ('n\n1\n""\n\n3\n', ["n"], [(1,), (None,), (3,)]),
        ("Clients\n\nname,city\nMai,Huế\n", ["name", "city"], [("Mai", "Huế")]),
        ("id,name\n", ["id", "name"], []),
        ("sep=\r\n1\r\n", ["sep="], [(1,)]),
        ('id,size\n1,5" pipe\n2,7" pipe\n', ["id", "size"], [(1, '5" pipe'), (2, '7" pipe')]),
    ],
)
def test_the_header_and_the_delimiter_are_found(tmp_path, content, names, rows):
    path = write_file(tmp_path, content)
    assert (read(path).schema.names, read_valid_rows(path)) == (names, rows)


@pytest.mark.parametrize(
    ("content", "other_row"),
    [
        ("name\nRoy, Léa\nBlanc, Zoé\n", 2),
        ("tags\nred\nblue\na;b\nc;d\ne;f\ng;h\n", 4),
        ("Sales, January\n\nid,name\n1,Mai\n", 3),
        ("Clients,,,\nid,name,city,note\n1,,,\n2,,,\n", 2),
        ("Clients,2026-05-01\nid,name\n1,Mai\n", 2),
        ("Sales,Confidential\nid,amount\n1,2.50\n2,3.00\n", 2),
        ("Sales,Confidential\nsku,price\nA1,$2.50\nA2,$3.00\n", 2),
    ],
)
def test_a_first_row_that_may_be_a_title_or_the_header_is_not_guessed(tmp_path, content, other_row):
    path = write_file(tmp_path, content)
    with raises_error(InputError, "header.ambiguous", row=other_row) as raised:
        read(path)
    raised.match("header_row")
    assert read(path, header_row=other_row).header_row == other_row


@pytest.mark.parametrize("first", ["Mai,NA,NA", "Mai,,NA", "Mai,none,7", "Mai,N/A,unknown", "Mai,-,null"])
def test_words_for_missing_numbers_do_not_make_the_first_row_a_header(tmp_path, first):
    assert read(write_file(tmp_path, f"name,age,score\n{first}\nLan,30,5\nHoa,41,6\n")).header_row == 1


@pytest.mark.parametrize(
    "content",
    [
        "user,host\nroot,localhost\nuser1,web01\nuser2,web02\n",
        "name,street,unit\nAnn,High Street,Ground\nBob,12 Elm Rd,Flat 2\nCy,3 Oak Rd,Flat 9\n",
        "item,2026-01-31\nApples,NA\nPears,3\nPlums,4\n",
    ],
)
def test_a_first_record_without_digits_is_not_taken_for_a_header(tmp_path, content):
    assert read(write_file(tmp_path, content)).header_row == 1


def test_a_value_or_a_title_equal_to_a_requested_column_is_not_the_header(tmp_path):
    assert read_valid_rows(write_file(tmp_path, "Name\nid,name\n1,Mai\n"), build_text_schema("name")) == [
        ("Mai",)
    ]
    with raises_error(InputError, "column.not_found", column="name"):
        read(write_file(tmp_path, "id,field\n1,city\n2,name\n3,zip\n"), build_text_schema("name"))


@pytest.mark.parametrize("row", [2, 9])
def test_an_empty_header_row_does_not_make_the_next_row_the_header(tmp_path, row):
    with raises_error(InputError, "header.empty_row", row=row):
        read(write_file(tmp_path, "a,b\n\nx,y\nz,w\n"), header_row=row)


def test_the_header_row_can_be_given(tmp_path):
    path = write_file(tmp_path, "x,y\na,b\n1,2\n")
    assert read_valid_rows(path, build_text_schema("b"), header_row=2) == [("2",)]
    assert read(path, header_row=0).schema.names == ["column_1", "column_2"]
    assert read_valid_rows(path, build_text_schema("p", "q"), header_row=0) == [
        ("x", "y"),
        ("a", "b"),
        ("1", "2"),
    ]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("2,Lý, Hoa,Vinh", "has 4 fields where the header has 3"),
        ("2,Lý, Hoa,", "has 4 fields where the header has 3"),
        ("2,Vinh", "has 2 fields where the header has 3"),
        ('2,"Bé" Hoa,Vinh', "has text after a closing quote"),
    ],
)
def test_a_malformed_row_is_rejected_with_its_line_and_its_fields(tmp_path, line, reason):
    path = write_file(tmp_path, f'id,name,city\n1,"two\r\nlines",Huế\n\n{line}\n3,Lan,Huế\n')
    table, rows, [rejected] = read(path).read_all()
    assert to_tuples(table) == [(1, "two\r\nlines", "Huế"), (3, "Lan", "Huế")]
    assert rows.to_pylist() == [2, 6]
    assert (rejected.row, rejected.reason, rejected.fields) == (5, reason, line.split(","))
    assert rejected.values["id"] == "2"


def test_a_value_beyond_the_header_is_not_dropped_where_rows_end_in_a_delimiter(tmp_path):
    table, _, [rejected] = read(write_file(tmp_path, "id,name\n1,a,\n2,b,c\n3,d,\n4,e\n5,f,\n")).read_all()
    assert to_tuples(table) == [(1, "a"), (3, "d"), (4, "e"), (5, "f")]
    assert rejected.fields == ["2", "b", "c"]


@pytest.mark.parametrize("after", ["3,Lan\n", '3,"Lan"\n4,Hoa\n'])
def test_an_unclosed_quote_names_its_line(tmp_path, after):
    with raises_error(InputError, "csv.unclosed_quote", line=3):
        read_valid_rows(write_file(tmp_path, f'id,name\n1,Mai\n2,"Tuấn\n{after}'))


@pytest.mark.parametrize("content", ['id,"name\n1,Mai\n', '"Clients\nid,name\n1,"Mai"\n'])
def test_an_unclosed_quote_in_the_header_or_a_title_swallows_no_row(tmp_path, content):
    with raises_error(InputError, "csv.unclosed_quote", line=1):
        read_valid_rows(write_file(tmp_path, content))


def test_two_stray_quotes_do_not_make_one_reject_of_many_rows(tmp_path):
    with raises_error(InputError, "csv.unclosed_quote", line=2):
        read_valid_rows(write_file(tmp_path, 'id,name,size\n1,"Mai,S\n2,Lan,M\n3,Hoa,5"\n'))


def test_undecodable_bytes_name_the_line_and_the_callers_setting(tmp_path):
    path = write_file(tmp_path, "id;ville\r\n1;Paris\r\n2;Orléans\r\n".encode("cp1252"))
    with raises_error(InputError, "file.undecodable", line=3) as raised:
        read_valid_rows(path, format_hint=lambda key, example: f"members.{key}={example}")
    raised.match("members.encoding=cp1252")
    assert read_valid_rows(path, encoding="cp1252") == [(1, "Paris"), (2, "Orléans")]
    with raises_error(UsageError, "parameter.invalid", parameter="encoding"):
        read(path, encoding="klingon")


def test_headers_match_in_any_order_case_or_spacing_or_by_another_name(tmp_path):
    path = write_file(tmp_path, "Danh sách;2026\n E-Mail ;extra;MÃ  KH;FullName\nm@x.vn;?;007;Mai\n")
    schema = build_text_schema("customer_id", "full_name", "email", "referral_code")
    options = {"headers": {"customer_id": "Mã KH"}, "optional": ["referral_code"]}
    assert read_valid_rows(path, schema, **options) == [("007", "Mai", "m@x.vn", None)]


def test_a_missing_column_lists_the_headers_found(tmp_path):
    with raises_error(InputError, "column.not_found", column="id") as raised:
        read(write_file(tmp_path, "Members\nMã KH,email\n1,a@x.vn\n"), build_text_schema("id", "email"))
    raised.match("(?s)row 2.*Mã KH, email.*column.id='HEADER'")


def test_a_mistyped_mapping_never_falls_back_to_the_columns_own_name(tmp_path):
    with raises_error(InputError, "column.not_found", column="email") as raised:
        read(
            write_file(tmp_path, "id,email\n1,a\n"),
            build_text_schema("id", "email"),
            headers={"email": "Thư"},
            optional=["email"],
        )
    raised.match("Thư")


def test_a_first_row_of_personal_data_is_not_quoted_as_headers(tmp_path):
    with raises_error(InputError, "column.not_found") as raised:
        read(write_file(tmp_path, "C1,Mai,mai@x.vn\n"), build_text_schema("id", "email"))
    assert "Mai" not in str(raised.value)


def test_a_duplicate_requested_column_must_be_chosen_by_number(tmp_path):
    path = write_file(tmp_path, "id,phone,Phone\n1,a,b\n")
    with raises_error(InputError, "column.duplicate", column="phone") as raised:
        read(path, build_text_schema("id", "phone"))
    raised.match("2 and 3")
    assert read_valid_rows(path, build_text_schema("phone"), headers={"phone": "column_3"}) == [("b",)]
    assert read_valid_rows(path, build_text_schema("phone"), headers={"phone": "column_2"}) == [("a",)]


@pytest.mark.parametrize(
    ("name", "content", "error_id"),
    [
        ("a.csv", "", "file.empty"),
        ("a.csv", "1,Mai\n2,Lan\n", "header.looks_like_data"),
        ("a.csv", "C1,mai@x.vn\nC2,lan@x.vn\n", "header.looks_like_data"),
        ("a.csv", CLEAN.encode("utf-16-le")[:26], "file.not_text"),
        ("a.csv.gz", gzip.compress(CLEAN.encode())[:-9], "gzip.invalid"),
        ("a.csv", "a," * (limits.MAX_COLUMNS + 1), "file.too_many_columns"),
    ],
    ids=["empty", "numbers", "addresses", "binary", "cut", "wide"],
)
def test_a_file_without_a_valid_table_is_refused(tmp_path, name, content, error_id):
    with raises_error(InputError, error_id):
        read_valid_rows(write_file(tmp_path, content, name))


def test_a_large_cell_is_read_and_an_endless_one_refused(tmp_path, monkeypatch):
    cell = "é\n" * 1_000_000
    path = write_file(tmp_path, f'id,text\n1,"{cell}"\n')
    assert read_valid_rows(path) == [(1, cell)]
    monkeypatch.setattr(limits, "MAX_ROW_BYTES", limits.MEBIBYTE)
    with raises_error(InputError, "file.row_too_long", line=2):
        read_valid_rows(path)


@given(
    rows=st.lists(st.tuples(*[st.text('aé ,;"\r\n\ufeff', max_size=5)] * 2), max_size=12),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    chunk_bytes=st.integers(3, 60),
)
def test_rows_and_lines_agree_with_pythons_reader_wherever_the_blocks_end(
    tmp_path, monkeypatch, rows, ending, chunk_bytes
):
    monkeypatch.setattr(disk, "CHUNK_BYTES", chunk_bytes)
    content, expected, starts = f"left,right{ending}", [], []
    for row in rows:
        line = io.StringIO()
        csv.writer(line).writerow(row)
        if "".join(row).strip():
            starts.append(len(content.encode().splitlines()) + 1)
            expected.append(tuple(value or None for value in row))
        content += line.getvalue()[:-2] + ending
    table, numbers, rejected = read(
        write_file(tmp_path, content), build_text_schema("left", "right"), quote='"', footer_rows=0
    ).read_all()
    assert (to_tuples(table), numbers.to_pylist(), rejected) == (expected, starts, [])
