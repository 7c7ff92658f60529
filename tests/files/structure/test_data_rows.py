"""A total row never becomes data, and a row of data is never taken for a total."""

import random

import pytest

from subjob.errors import InputError
from subjob.files import disk, read
from tests.support.errors import raises_error
from tests.support.files import build_text_schema, read_valid_rows, write_file, write_workbook

SALES = "city;units;amount\nHuế;1;1.000,50\nMetz;2;2,25\nGraz;4;3\n"


@pytest.mark.parametrize(
    "total", ["Total;7;1.005,75", ";7;1005,75", "Tổng cộng:;2;1.005,75", "Grand total;7;"]
)
def test_a_total_row_stops_the_run_until_footer_rows_is_set(tmp_path, total):
    path = write_file(tmp_path, f"{SALES}{total}\n\n")
    for schema in (
        None,
        build_text_schema("city", "units"),
        build_text_schema("units"),
        build_text_schema("units", "city"),
    ):
        with raises_error(InputError, "file.total_row", row=5):
            read_valid_rows(path, schema)
    assert [row[:2] for row in read_valid_rows(path, footer_rows=1)] == [("Huế", 1), ("Metz", 2), ("Graz", 4)]
    assert len(read_valid_rows(path, footer_rows=0)) == 4


def test_a_total_above_a_note_is_not_loaded_when_only_the_note_is_skipped(tmp_path):
    path = write_file(tmp_path, f"{SALES}Total;7;1.005,75\nSource: our shops\n")
    for skipped in (None, 1):
        with raises_error(InputError, "file.total_row", row=5) as raised:
            read_valid_rows(path, footer_rows=skipped)
        raised.match("footer_rows='2'")
    assert len(read_valid_rows(path, footer_rows=2)) == 3


def test_a_workbooks_total_row_is_noticed(tmp_path):
    path = write_workbook(
        tmp_path, {"S": [["city", "amount"], ["a", 0.1], ["b", 0.2], ["c", 4], [None, 4.3]]}
    )
    with raises_error(InputError, "file.total_row", row=5):
        read_valid_rows(path)
    assert len(read_valid_rows(path, footer_rows=1)) == 3


@pytest.mark.parametrize("last", ["Lyon;7;1.005,75", "Total;8;9", ";7;9", "Totalcar;7;9"])
def test_a_last_row_that_only_resembles_a_total_is_data(tmp_path, last):
    assert len(read_valid_rows(write_file(tmp_path, f"{SALES}{last}\n"))) == 4


@pytest.mark.parametrize("skipped", [1, 2, 299_999, 300_001, 400_000])
def test_a_footer_may_be_malformed_and_longer_than_a_batch(tmp_path, skipped):
    path = write_file(
        tmp_path, "id,name\n" + "".join(f"{n},{'x' * 30}\n" for n in range(300_000)) + "The end\n"
    )
    table, _, rejected = read(path, build_text_schema("id"), footer_rows=skipped).read_all()
    assert (len(table), rejected) == (max(0, 300_001 - skipped), [])


@pytest.mark.parametrize(
    "notes",
    [
        [[], ["Figures are provisional"]],
        [["Checked by the audit team"]],
        [[], ["Average", "all", 7]],
        [[None, "Source:", "ledger"], ["x"]],
    ],
)
@pytest.mark.parametrize("schema", [None, build_text_schema("town")])
def test_notes_below_the_table_stop_the_run_until_footer_rows_is_set(write_table, notes, schema):
    path = write_table([["n", "town", "units"], [1, "Huế", 5], [2, "Graz", 6], [3, "Metz", 9], *notes])
    note_count = sum(map(bool, notes))
    with raises_error(InputError, "file.note_row", count=note_count) as raised:
        read_valid_rows(path, schema)
    raised.match(f"footer_rows='{note_count}'")
    assert read_valid_rows(path, footer_rows=note_count) == [(1, "Huế", 5), (2, "Graz", 6), (3, "Metz", 9)]


def test_a_sparse_last_row_is_data(write_table):
    path = write_table([["name", "town", "age"], ["Mai", "Huế", 5], ["Lan", "Vinh", 6], ["Hoa"]])
    assert read_valid_rows(path)[-1] == ("Hoa", None, None)


GROUPS = {"East": [12, 30], "West": [7], "South": [5, 41, 9]}
DATA_ROWS = [(area, f"shop {units}", units) for area, group in GROUPS.items() for units in group]


@pytest.mark.parametrize(
    "labels", [("Subtotal", None), ("{} Total", None), ("{}", "Zwischensumme"), ("{}", None), (None, None)]
)
@pytest.mark.parametrize("is_above", [False, True])
def test_subtotals_stop_the_run_until_totals_is_set(write_table, labels, is_above):
    rows, total_rows = [("area", "shop", "units")], []
    for area, group in GROUPS.items():
        subtotal = (labels[0] and labels[0].format(area), labels[1], sum(group))
        members = [row for row in DATA_ROWS if row[0] == area]
        rows += [subtotal, *members] if is_above else [*members, subtotal]
        total_rows.append(rows.index(subtotal) + 1)
    path = write_table([*rows, ("Grand total", None, 104)])
    with raises_error(InputError, "file.subtotal_rows"):
        read_valid_rows(path, build_text_schema("units"))
    assert read_valid_rows(path, totals="skip") == DATA_ROWS
    assert len(read_valid_rows(path, totals="keep")) == len(rows)
    with raises_error(InputError, "file.subtotal_rows", count=3) as raised:
        read_valid_rows(write_table(rows))
    raised.match(rf"(?s){', '.join(map(str, total_rows))}, .*totals='skip'")


def test_nested_subtotals_are_found_across_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "CHUNK_BYTES", 5000)
    group = "".join(f"item {number};{number},25\n" for number in range(1200)) + "Subtotal;719700,00\n"
    path = write_file(tmp_path, "item;amount\n" + (group * 2 + "Total;1439400,00\n") * 2)
    with raises_error(InputError, "file.subtotal_rows", row=1202, count=6) as raised:
        read_valid_rows(path)
    raised.match("1202, 2403, 2404, 3605, 4806, 4807,")
    assert len(read_valid_rows(path, totals="skip")) == 4800


def test_totals_skip_keeps_a_product_whose_name_has_total(tmp_path):
    path = write_file(
        tmp_path, "brand,units\na,1\nb,2\nTotal,3\nTotal Care,0\nc,4\nColgate Total,5\nTotal,9\n"
    )
    assert [row[0] for row in read_valid_rows(path, totals="skip")] == [
        "a",
        "b",
        "Total Care",
        "c",
        "Colgate Total",
    ]


@pytest.mark.parametrize(
    ("lines", "row_number"),
    [
        ("a,101 b,22 Total,123 c,44 d,502 Total,546 e,6 f,1 Total,8", 10),
        ("Shell,10 Esso,20 Total,30 BP,10", 4),
        ("a,1 b,2 Total-Care,3", 4),
        ("a,11 b,20 East-Total,31 Total-Care,0 c,4 d,5 West-Total,9", 5),
    ],
)
def test_totals_skip_stops_at_a_row_that_may_be_data(tmp_path, lines, row_number):
    path = write_file(tmp_path, "\n".join(["brand,units", *lines.split()]))
    with raises_error(InputError, "file.unverified_total", row=row_number):
        read_valid_rows(path, totals="skip")


@pytest.mark.parametrize("totals", [None, "skip"])
@pytest.mark.parametrize(
    "lines",
    [
        "a,2,7 b,3,1 Total-Care,5,4 c,1,1",
        "a,2,7 b,3,1 Total-Care,5,4",
        "Dim-Sum,5,4 a,2,7 b,3,1",
        "Shell,10,1 Esso,20,2 Total,30,3 BP,10,1 Total,50,5 Esso,20,2",
        "a,1,2 b,2,2 ,3,1 c,2,5 d,2,1 ,4,4 e,1,1",
    ],
)
def test_small_numbers_that_add_up_by_coincidence_are_data(tmp_path, lines, totals):
    path = write_file(tmp_path, "\n".join(["brand,units,price", *lines.split()]))
    assert len(read_valid_rows(path, totals=totals)) == len(lines.split())


@pytest.mark.parametrize("totals", [None, "skip"])
def test_random_order_lines_are_never_totals(tmp_path, totals):
    generator, products = random.Random(1), ["Tea", "Rice", "Salt", "Oil", "Jam", "Total Care", "Dim Sum", ""]
    for _ in range(60):
        lines = [
            f"{number},{generator.choice(products)},{generator.randint(0, 5)},{generator.randint(1, 9)}"
            for number in range(100, 100 + generator.randint(5, 15))
        ]
        path = write_file(tmp_path, "\n".join(["id,product,units,price", *lines]))
        assert len(read_valid_rows(path, build_text_schema("id"), totals=totals)) == len(lines)


@pytest.mark.parametrize(
    ("statistics", "error_id"),
    [
        ([["Average", 6.67, 2]], "file.statistic_row"),
        ([["Average", 7, None]], "file.note_row"),
        ([["Median", None, 2]], "file.note_row"),
        ([["Min", 5, 1], ["Mean", 6.7, 2], ["Max", 9, 3]], "file.statistic_row"),
    ],
)
def test_statistics_directly_below_the_data_stop_the_run(write_table, statistics, error_id):
    data_rows = [("Huế", 5, 1), ("Graz", 6, 2), ("Metz", 9, 3)]
    path = write_table([["town", "units", "boxes"], *data_rows, *statistics])
    with raises_error(InputError, error_id, row=5) as raised:
        read_valid_rows(path)
    raised.match(f"footer_rows='{len(statistics)}'")
    assert read_valid_rows(path, footer_rows=len(statistics)) == data_rows


@pytest.mark.parametrize("last_row", [("Average", 40, 7), ("Max", 9, 3)])
def test_a_last_row_that_is_named_like_a_statistic_is_data(write_table, last_row):
    path = write_table([("name", "votes", "rank"), ("Poor", 5, 1), ("Good", 9, 3), last_row])
    assert read_valid_rows(path)[-1] == last_row


@pytest.mark.parametrize(
    ("label", "error_id"), [("Total", "file.note_row"), (None, "workbook.uncomputed_formula")]
)
def test_an_uncomputed_formula_in_the_footer_is_skipped_with_it(tmp_path, label, error_id):
    path = write_workbook(
        tmp_path, {"S": [["town", "units"], ["Huế", 5], ["Graz", 6], [label, "=SUM(B2:B3)"]]}
    )
    with raises_error(InputError, error_id, row=4) as raised:
        read_valid_rows(path)
    raised.match("footer_rows")
    assert read_valid_rows(path, footer_rows=1) == [("Huế", 5), ("Graz", 6)]
