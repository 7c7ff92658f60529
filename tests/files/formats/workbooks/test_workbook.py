import zipfile
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pytest
import xlwt
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from subjob.errors import InputError, UsageError
from subjob.files import read, write
from subjob.files.formats.workbooks import sheets, workbook_output
from subjob.files.formats.workbooks import workbook as workbook_format
from subjob.flows.export_query import export_query
from subjob.schemas import Column, Schema, Type
from tests.support.errors import raises_error
from tests.support.files import (
    build_text_schema,
    patch_workbook_xml,
    read_valid_rows,
    write_file,
    write_workbook,
)


def test_cells_are_text_as_they_were_typed(tmp_path):
    cells = [
        912345678,
        "0912345678",
        "NA",
        0.1 + 0.2,
        1e-7,
        True,
        date(2026, 3, 4),
        timedelta(hours=30, seconds=5),
    ]
    path = write_workbook(tmp_path, {"S": [["v"], *([cell] for cell in cells)]})
    expected = ["912345678", "0912345678", "NA", "0.3", "0.0000001", "true", "2026-03-04", "30:00:05"]
    assert read_valid_rows(path, build_text_schema("v")) == [(text,) for text in expected]


def test_the_cells_own_types_are_discovered(tmp_path):
    rows = [
        (1, Decimal("1.234"), date(2026, 3, 4), datetime(2026, 3, 4), time(9, 30), True, "007"),
        (2, Decimal(7), date(2026, 3, 5), datetime(2026, 3, 4, 10, 30), time(10), False, "8"),
    ]
    assert read_valid_rows(write_workbook(tmp_path, {"S": [list("abcdefg"), *rows]})) == rows


def test_numbers_and_dates_that_the_sheet_holds_have_one_reading_beside_typed_text(tmp_path):
    path = write_workbook(tmp_path, {"S": [["n", "d"], [1.234, date(2026, 3, 4)], ["2,5", "25/12/2026"]]})
    schema = Schema([Column("n", Type.DECIMAL, scale=3), Column("d", Type.DATE)])
    assert read_valid_rows(path, schema) == [
        (Decimal("1.234"), date(2026, 3, 4)),
        (Decimal("2.5"), date(2026, 12, 25)),
    ]


def test_the_table_is_found_on_a_later_sheet_below_titles_and_beside_a_margin(tmp_path):
    members = [[], [None, "Members"], [], [None, "Name", "ID"], [None, "Mai", 1], [], [None, "Lan", 2]]
    path = write_workbook(tmp_path, {"Notes": [["Read me"], ["first"]], "Empty": [], "List": members})
    table, rows, _ = read(path, build_text_schema("id", "name")).read_all()
    assert (table.to_pydict(), rows.to_pylist()) == ({"id": ["1", "2"], "name": ["Mai", "Lan"]}, [5, 7])
    assert read_valid_rows(path) == [("Mai", 1), ("Lan", 2)]


def test_two_sheets_that_fit_need_a_choice(tmp_path):
    path = write_workbook(tmp_path, {"North": [["id", "n"], [1, 2]], "South": [["id", "n"], [3, 4]]})
    with raises_error(InputError, "workbook.ambiguous_table") as raised:
        read(path, build_text_schema("id"))
    raised.match("(?s)North, South.*sheet='North'")
    assert read_valid_rows(path, sheet="south") == [(3, 4)]
    with raises_error(InputError, "workbook.sheet_not_found") as raised:
        read(path, sheet="West")
    raised.match("North, South")


def test_1904_dates(tmp_path):
    book = openpyxl.Workbook()
    book.epoch = CALENDAR_MAC_1904
    book.active.append(["day"])
    book.active.append([date(2026, 3, 4)])
    book.save(tmp_path / "mac.xlsx")
    assert read_valid_rows(tmp_path / "mac.xlsx") == [(date(2026, 3, 4),)]


def test_a_wrong_declared_size_hides_no_cell(tmp_path):
    path = patch_workbook_xml(
        write_workbook(tmp_path, {"S": [["a", "b"], [1, 2]]}), 'ref="A1:B2"', 'ref="A1"'
    )
    assert read_valid_rows(path) == [(1, 2)]


def test_an_error_cell_is_never_read_as_empty(tmp_path):
    path = write_workbook(tmp_path, {"S": [["id", "n"], [1, 5], [2, "#DIV/0!"]]})
    assert read_valid_rows(path) == [(1, "5"), (2, "#DIV/0!")]
    _, _, [rejected] = read(path, Schema([Column("n", Type.INTEGER)])).read_all()
    assert (rejected.row, rejected.value, rejected.reason) == (3, "#DIV/0!", "is not a number")


def test_a_formula_gives_its_stored_value_or_names_its_cell(tmp_path):
    path = write_workbook(tmp_path, {"S": [["id", "n"], [1, "=A2*2"]]})
    with raises_error(InputError, "workbook.uncomputed_formula", row=2, column="B") as raised:
        read_valid_rows(path)
    raised.match("sheet S")
    assert read_valid_rows(path, build_text_schema("id")) == [("1",)]
    assert read_valid_rows(patch_workbook_xml(path, "</f><v ?/?>(</v>)?", "</f><v>2</v>")) == [(1, 2)]
    assert read_valid_rows(
        patch_workbook_xml(path, '<c r="B2".*?</c>', '<c r="B2" t="str"><f>""</f><v></v></c>')
    ) == [(1, None)]


def test_xls(tmp_path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("S")
    for row, cells in enumerate([["id", "name"], [1, "Huế"], [2]]):
        for column, cell in enumerate(cells):
            sheet.write(row, column, cell)
    sheet.row(2).set_cell_error(1, 0x2A)
    book.save(tmp_path / "old.xls")
    assert read_valid_rows(tmp_path / "old.xls") == [(1, "Huế"), (2, "#N/A")]


def test_ods(tmp_path):
    def build_row(*cells):
        elements = "".join(f"<table:table-cell {cell}</table:table-cell>" for cell in cells)
        return f"<table:table-row>{elements}</table:table-row>"

    text = 'office:value-type="string"><text:p>{}</text:p>'.format
    error = (
        'office:value-type="string" office:string-value="" calcext:value-type="error"><text:p>#N/A</text:p>'
    )
    oasis = "urn:oasis:names:tc:opendocument:xmlns"
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content xmlns:office="{oasis}:office:1.0" xmlns:table="{oasis}:table:1.0" '
            f'xmlns:text="{oasis}:text:1.0" '
            'xmlns:calcext="urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0">'
            '<office:body><office:spreadsheet><table:table table:name="S">'
            + build_row(text("id"), text("name"))
            + build_row('office:value-type="float" office:value="1">', text("Huế"))
            + build_row('table:number-rows-spanned="2" office:value-type="float" office:value="2">', error)
            + build_row(">", text("Vinh"))
            + "</table:table></office:spreadsheet></office:body></office:document-content>",
        )
    assert read_valid_rows(tmp_path / "a.ods") == [(1, "Huế"), (2, "#N/A"), (2, "Vinh")]
    far = (
        '<table:table-row table:number-rows-repeated="1000000"><table:table-cell/></table:table-row>'
        + build_row('table:number-columns-repeated="1000">', text("stray"))
    )
    with raises_error(InputError, "workbook.too_sparse"):
        read(patch_workbook_xml(tmp_path / "a.ods", "(?=</table:table>)", far, "content.xml"))


def test_a_sheet_with_no_header_loses_no_column_to_a_narrower_schema(tmp_path):
    path = write_workbook(tmp_path, {"S": [[1, 2, 3]]})
    assert read_valid_rows(path, build_text_schema("a", "b", "c", "d"), header_row=0) == [
        ("1", "2", "3", None)
    ]
    with raises_error(InputError, "workbook.extra_columns"):
        read_valid_rows(path, build_text_schema("a", "b"), header_row=0)


def test_an_oversized_or_invalid_workbook_is_refused(tmp_path, monkeypatch):
    path = write_workbook(tmp_path, {"S": [["a"], [1]]})
    with raises_error(InputError, "workbook.invalid"):
        read(write_file(tmp_path, path.read_bytes()[:-99], "cut.xlsx"))
    with raises_error(InputError, "workbook.invalid") as raised:
        read(write_file(tmp_path, "a,b\n", "text.xls"))
    raised.match(r"\.csv")
    with raises_error(InputError, "workbook.too_sparse"):
        read(patch_workbook_xml(path, '<row r="2"><c r="A2"', '<row r="1000000"><c r="XFD1000000"'))
    monkeypatch.setattr(sheets, "MAX_UNPACKED_BYTES", 1000)
    with raises_error(InputError, "workbook.too_large"):
        read(path)


def test_written_text_is_never_a_formula_and_no_digit_is_lost(tmp_path):
    table = pa.table({"=head": ["=1+1", "#N/A"], "n": [12345678901234567, 5]})
    write(tmp_path / "a.xlsx", table)
    cells = [
        (cell.value, cell.data_type)
        for row in openpyxl.load_workbook(tmp_path / "a.xlsx").active
        for cell in row
    ]
    assert cells == [
        ("=head", "s"),
        ("n", "s"),
        ("=1+1", "s"),
        ("12345678901234567", "s"),
        ("#N/A", "s"),
        ("5", "s"),
    ]


def test_output_continues_in_a_new_sheet_and_is_read_as_one_table(tmp_path, monkeypatch):
    assert workbook_output.MAX_SHEET_ROWS == 1_048_576
    monkeypatch.setattr(workbook_output, "MAX_SHEET_ROWS", 4)
    monkeypatch.setattr(workbook_format, "MAX_SHEET_ROWS", 4)
    write(tmp_path / "a.xlsx", pa.table({"n": range(7)}))
    book = openpyxl.load_workbook(tmp_path / "a.xlsx")
    assert [[row[0] for row in sheet.values] for sheet in book] == [["n", 0, 1, 2], ["n", 3, 4, 5], ["n", 6]]
    assert read_valid_rows(tmp_path / "a.xlsx") == [(n,) for n in range(7)]
    assert read_valid_rows(tmp_path / "a.xlsx", sheet="Sheet") == [(n,) for n in range(7)]


def test_what_excel_cannot_hold_is_an_error_and_leaves_no_file(tmp_path):
    with raises_error(InputError, "workbook.value_too_long", row=3, column="t"):
        write(tmp_path / "a.xlsx", pa.table({"t": ["a", "b" * 40_000]}))
    with raises_error(UsageError, "file.unsupported_suffix"):
        write(tmp_path / "a.xls", pa.table({"t": ["a"]}))
    assert list(tmp_path.iterdir()) == []


def test_a_zero_that_stands_for_an_uncomputed_formula_is_refused(tmp_path):
    path = patch_workbook_xml(
        write_workbook(tmp_path, {"S": [["a", "b"], [0, "=A2*2"]]}), "</f><v ?/?>(</v>)?", "</f><v>0</v>"
    )
    with raises_error(InputError, "workbook.uncomputed_formula", row=2, column="B"):
        read_valid_rows(path)
    assert read_valid_rows(patch_workbook_xml(path, ' fullCalcOnLoad="1"', "", "xl/workbook.xml")) == [(0, 0)]


@pytest.mark.parametrize("cell", ["CU1000000", "Z1000000"])
def test_a_small_workbook_with_a_far_cell_is_refused(tmp_path, cell):
    path = write_workbook(tmp_path, {"S": [["a", "b"], [1, 2], [3]]})
    with raises_error(InputError, "workbook.too_sparse"):
        read(patch_workbook_xml(path, '<row r="3"><c r="A3"', f'<row r="1000000"><c r="{cell}"'))


def test_a_written_column_has_one_cell_type_and_warns_if_that_is_text(tmp_path):
    columns = {
        "mean": [Decimal("2.5000000000000000"), None, Decimal("3.3333333333333333")],
        "rounded": [Decimal("2.5000000000000000"), None, Decimal("3.33")],
        "born": [date(1990, 1, 2), None, date(1850, 1, 2)],
    }
    messages = []
    write(tmp_path / "a.xlsx", pa.table(columns).to_batches(1), warn=messages.append)
    assert list(openpyxl.load_workbook(tmp_path / "a.xlsx").active.values)[1:] == [
        ("2.5000000000000000", 2.5, "1990-01-02"),
        (None, None, None),
        ("3.3333333333333333", 3.33, "1850-01-02"),
    ]
    assert [message.split()[2] for message in messages] == ["mean", "born"]


def test_an_exported_average_that_becomes_text_raises_the_exit_code(sandbox, tmp_path, new_database):
    database = new_database("postgresql")
    sandbox.set_keys({"connection.shop": database.url})
    query = "SELECT avg(n) AS mean FROM (VALUES (1, 1), (1, 1), (1, 2), (2, 4)) v(g, n) GROUP BY g"
    result = sandbox.run(export_query, source="shop", query=query, file=tmp_path / "a.xlsx")
    assert result.code == 2
    assert {cell.data_type for [cell] in openpyxl.load_workbook(tmp_path / "a.xlsx").active} == {"s"}


def test_a_sheet_yields_its_raw_values_from_cell_a1(tmp_path):
    path = write_workbook(
        tmp_path, {"A": [["x"]], "B": [[], [None, "id", "day"], [None, 1.5, date(2026, 3, 4)]]}
    )
    book = sheets.Workbook(path)
    assert book.sheet_names == ["A", "B"]
    assert list(book.read_sheet("B").iter_rows()) == [
        ["", "", ""],
        ["", "id", "day"],
        ["", 1.5, date(2026, 3, 4)],
    ]


@pytest.mark.parametrize("target", ["worksheets/sheet1.xml", "/xl/Worksheets/sheet1.xml"])
def test_a_sheet_is_found_by_each_form_of_relationship_target(tmp_path, target):
    path = write_workbook(tmp_path, {"S": [["id", "n"], [1, "#N/A"]]})
    patch_workbook_xml(path, "/xl/worksheets/sheet1.xml", target, "xl/_rels/workbook.xml.rels")
    assert read_valid_rows(path) == [(1, "#N/A")]
