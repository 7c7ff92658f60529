"""Merged cells, declared tables, and several tables in one sheet or file."""

import openpyxl
import pytest
import xlwt
from openpyxl.worksheet.table import Table

from subjob.errors import InputError, UsageError
from subjob.files import read
from subjob.flows.load_file import load_file
from tests.support.errors import raises_error
from tests.support.files import build_text_schema, read_valid_rows, write_file, write_workbook

STAFF = [("clerk", "town", "age"), ("Mai", "Huế", 31), ("Lan", "Vinh", 45), ("Zoé", "Metz", 28)]
FEES = [("grade", "fee"), ("low", 5), ("high", 8)]
SIDE_BY_SIDE = [(*staff, None, *fee) for staff, fee in zip(STAFF, [*FEES, ()], strict=True)]
STACKED = [*STAFF, (), ("Fees",), *FEES]


def write_sheet(directory, rows, merged_ranges=(), tables=()):
    book = openpyxl.load_workbook(path := write_workbook(directory, {"S": rows}))
    for cell_range in merged_ranges:
        book.active.merge_cells(cell_range)
    for table in tables:
        book.active.add_table(table)
    book.save(path)
    return path


def test_a_merged_cell_gives_its_value_to_each_row_that_it_spans(tmp_path):
    rows = [
        ("depot", "bin", "units"),
        (7, "a", 1),
        (None, "b", 2),
        (8, "c", 3),
        (),
        (None, "d", 4),
        (9, "e", 5),
    ]
    path = write_sheet(tmp_path, [("Stock",), *((None, *row) for row in rows)], ["A1:D1", "B3:B4", "B5:B6"])
    assert read_valid_rows(path) == [(7, "a", 1), (7, "b", 2), (8, "c", 3), (None, "d", 4), (9, "e", 5)]


def test_a_merged_amount_counts_once_and_a_merged_identifier_repeats(tmp_path):
    rows = [
        ("item", "Order No.", "year", "Shipping fee"),
        ("tea", 71, 2026, 12),
        ("cup",),
        ("jam", 72, 2025, 5),
    ]
    path = write_sheet(tmp_path, rows, ["B2:B3", "C2:C3", "D2:D3"])
    assert read_valid_rows(path) == [("tea", 71, 2026, 12), ("cup", 71, 2026, None), ("jam", 72, 2025, 5)]


@pytest.mark.parametrize("rent", [2000, "$2,000"])
def test_an_ambiguous_merged_number_stops_the_run_until_fill_merged_is_set(tmp_path, rent):
    path = write_sheet(tmp_path, [("clerk", "floor", "rent"), ("Mai", 3, rent), ("Lan",)], ["B2:B3", "C2:C3"])
    with raises_error(InputError, "workbook.ambiguous_merged_number", row=3, column="floor") as raised:
        read_valid_rows(path)
    raised.match("(?s)floor, rent.*fill_merged")
    assert read_valid_rows(path, build_text_schema("clerk")) == [("Mai",), ("Lan",)]
    assert read_valid_rows(path, fill_merged="Floor") == [("Mai", 3, rent), ("Lan", 3, None)]
    assert read_valid_rows(path, fill_merged="none") == [("Mai", 3, rent), ("Lan", None, None)]
    with raises_error(UsageError, "column.not_found", column="flor"):
        read(path, fill_merged="flor")


@pytest.mark.parametrize(
    ("headings", "items", "gap"),
    [
        (("Fruit", "Drinks"), (1, 2, 3), []),
        (("Fruit", "Drinks"), ("A-1", "A-2", "B-1"), []),
        (("FRUIT", "DRINKS"), ("Pear", "Plum", "Tea"), []),
        (("Fruit", "Drinks"), ("Pear", "Plum", "Tea"), [()]),
    ],
)
def test_section_headings_stop_the_run_until_totals_is_keep(write_table, headings, items, gap):
    first, second, third = ((item, 4, 7) for item in items)
    path = write_table([("item", "units", "price"), headings[:1], first, second, *gap, headings[1:], third])
    with raises_error(InputError, "file.heading_row", row=2, count=2) as raised:
        read_valid_rows(path)
    raised.match(rf"(?s)2, {5 + len(gap)},.*'keep'")
    assert len(read_valid_rows(path, totals="keep")) == 5


def test_a_row_with_only_a_name_is_a_heading_only_if_it_is_merged(tmp_path):
    rows = [("item", "units", "price"), ("Fruit",), ("Pear", 4, 7), ("Drinks",), ("Tea", 5, 8)]
    assert len(read_valid_rows(write_sheet(tmp_path, rows))) == 4
    with raises_error(InputError, "file.heading_row", row=2, count=2):
        read_valid_rows(write_sheet(tmp_path, rows, ["A2:C2", "A4:C4"]))


def test_merged_cells_in_xls(tmp_path):
    sheet = (book := xlwt.Workbook()).add_sheet("S")
    for row, column, value in [(0, 0, "depot"), (0, 1, "units"), (1, 1, 4), (2, 1, 5)]:
        sheet.write(row, column, value)
    sheet.write_merge(1, 2, 0, 0, "Graz")
    book.save(tmp_path / "a.xls")
    assert read_valid_rows(tmp_path / "a.xls") == [("Graz", 4), ("Graz", 5)]


@pytest.mark.parametrize("total", [34.7, "=SUBTOTAL(101,[age])"])
def test_a_declared_table_excludes_its_totals_row_and_the_text_around_it(tmp_path, total):
    rows = [("Branch", "Graz", "draft"), *STAFF, ("Mean", None, total), (), ("Checked in May",)]
    path = write_sheet(tmp_path, rows, tables=[Table(displayName="Staff", ref="A2:C6", totalsRowCount=1)])
    assert read_valid_rows(path) == STAFF[1:]
    assert read_valid_rows(path, footer_rows=1) == read_valid_rows(path, footer_rows=2) == STAFF[1:]


def test_rows_appended_below_a_declared_table_are_not_lost(tmp_path):
    tables = [Table(displayName="Staff", ref="A1:C2")]
    assert read_valid_rows(write_sheet(tmp_path, STAFF, tables=tables), sheet="Staff") == STAFF[1:]
    path = write_sheet(tmp_path, [*STAFF[:2], ("Hoa",)], tables=tables)
    with raises_error(InputError, "workbook.adjoining_rows", row=3) as raised:
        read(path)
    raised.match("(?s)Staff.*footer_rows='1'")
    assert read_valid_rows(path, footer_rows=0)[-1] == ("Hoa", None, None)


def test_several_declared_tables_are_chosen_by_name_or_by_schema(tmp_path):
    tables = [Table(displayName="Staff", ref="A1:C4"), Table(displayName="Fees", ref="E1:F3")]
    path = write_sheet(tmp_path, SIDE_BY_SIDE, tables=tables)
    with raises_error(InputError, "workbook.ambiguous_table") as raised:
        read(path)
    raised.match("(?s)Staff, Fees.*sheet='Staff'")
    assert read_valid_rows(path, sheet="fees") == FEES[1:]
    assert read_valid_rows(path, build_text_schema("grade")) == [("low",), ("high",)]


@pytest.mark.parametrize(
    ("rows", "cell_range", "error_id"),
    [
        (SIDE_BY_SIDE, "E1:F3", "file.adjacent_tables"),
        (STACKED, "A7:B9", "file.stacked_tables"),
        (STACKED, "A1:C4", "file.stacked_tables"),
    ],
)
def test_a_declared_table_does_not_hide_an_undeclared_one(tmp_path, rows, cell_range, error_id):
    with raises_error(InputError, error_id):
        read_valid_rows(write_sheet(tmp_path, rows, tables=[Table(displayName="T", ref=cell_range)]))


def test_tables_side_by_side_are_not_joined(write_table):
    path = write_table(SIDE_BY_SIDE)
    with raises_error(InputError, "file.adjacent_tables") as raised:
        read_valid_rows(path)
    raised.match("A:C and E:F")
    assert read_valid_rows(path, build_text_schema("grade")) == [("low",), ("high",)]
    assert (
        len(read_valid_rows(path, build_text_schema("clerk", "grade")))
        == len(read_valid_rows(path, footer_rows=0))
        == 3
    )


def test_tables_of_equal_height_are_not_joined(write_table):
    with raises_error(InputError, "file.adjacent_tables"):
        read_valid_rows(write_table(SIDE_BY_SIDE[:3]))


@pytest.mark.parametrize("name", ["id", "itemCode", "SKU", "Order ref"])
def test_a_block_that_starts_with_an_identifier_is_another_table(write_table, name):
    rows = [("town", "low", None, name, "high"), ("Huế", 1, None, 2, 3), ("Graz", 4, None, 5, 6)]
    with raises_error(InputError, "file.adjacent_tables", count=2):
        read_valid_rows(write_table(rows))


@pytest.mark.parametrize("name", ["mean", "Number", "year"])
def test_an_empty_column_inside_one_table_is_ignored(write_table, name):
    rows = [("town", "low", None, name, "high"), ("Huế", 1, None, 2, 3), ("Graz", 4, None, 5, 6)]
    assert read_valid_rows(write_table(rows)) == [("Huế", 1, 2, 3), ("Graz", 4, 5, 6)]


@pytest.mark.parametrize("row_count", [3, 300])
@pytest.mark.parametrize("second", [FEES, [("Product", "Supplier"), ("rice", "Roy"), ("salt", "Blanc")]])
@pytest.mark.parametrize("schema", [None, build_text_schema("clerk", "town")])
def test_stacked_tables_are_not_concatenated(write_table, row_count, second, schema):
    path = write_table([STAFF[0], *STAFF[1:] * (row_count // 3), (), *second])
    with raises_error(InputError, "file.stacked_tables", row=row_count + 3):
        read_valid_rows(path, schema)
    assert read_valid_rows(path, header_row=row_count + 3) == second[1:]


def test_empty_lines_and_multiline_values_do_not_start_a_table(tmp_path):
    path = write_file(tmp_path, 'name,score\nMai,5\n\nLan,6\n"Hoa\nThu",7\nZoé,absent\nLéa,8\n')
    assert len(read_valid_rows(path, build_text_schema("name", "score"))) == 5


@pytest.mark.parametrize(
    ("rows", "sheet", "expected"),
    [
        (SIDE_BY_SIDE, "S!E:F", FEES),
        (SIDE_BY_SIDE, "s!e1", FEES),
        (STACKED, "S!A1", STAFF),
        (STACKED, "'S'!A7:B9", FEES),
        (STACKED, "S!1:4", STAFF),
    ],
)
def test_the_option_sheet_takes_a_range(tmp_path, rows, sheet, expected):
    path = write_workbook(tmp_path, {"S": rows})
    assert [tuple(read(path, sheet=sheet).schema.names), *read_valid_rows(path, sheet=sheet)] == expected


def test_a_bad_range_is_refused(tmp_path):
    path = write_workbook(tmp_path, {"S": STAFF})
    with raises_error(UsageError, "workbook.invalid_range"):
        read(path, sheet="S!left")
    for empty_range in ("S!K9", "S!K:L", "S!C9:A1"):
        with raises_error(InputError, "file.empty"):
            read(path, sheet=empty_range)


@pytest.mark.in_memory
def test_load_file_writes_nothing_until_the_structure_is_settled(tmp_path, new_database, set_keys):
    database = new_database("sqlite")
    database.run_sql("CREATE TABLE staff (clerk text, town text, age int)")
    set_keys({"connection.shop": database.url})
    rows = [*SIDE_BY_SIDE, ("Total", None, 104)]
    arguments = write_workbook(tmp_path, {"S": rows}), "shop", "staff", "append"
    with raises_error(InputError, "file.adjacent_tables"):
        load_file(*arguments, totals="skip")
    with raises_error(InputError, "file.total_row", row=5):
        load_file(*arguments, sheet="S!A:C")
    load_file(*arguments, sheet="S!A:C", totals="skip")
    assert database.run_sql("SELECT * FROM staff") == STAFF[1:]
