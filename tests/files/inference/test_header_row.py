"""A row of data never becomes the header, and a header never becomes data."""

import csv

import pytest

from subjob.errors import InputError
from subjob.files import read
from tests.support.errors import raises_error
from tests.support.files import build_text_schema, read_valid_rows, write_file, write_workbook


@pytest.fixture(params=["csv", "xlsx"])
def write_content(request, tmp_path):
    def write_content(content):
        if request.param == "csv":
            return write_file(tmp_path, content)
        return write_workbook(
            tmp_path, {"S": [[cell or None for cell in row] for row in csv.reader(content.splitlines())]}
        )

    return write_content


@pytest.mark.parametrize(
    "content",
    [
        "5 Jun 2026,Florist,12.00\n6 Jun 2026,Garage,80.10\n",
        "Florist,Jun 5 2026\nGarage,Jun 6 2026\n",
        "CARD,2026-06-05,12.00\nCASH,2026-06-06,80.10\n",
        "Florist,$12.00\nGarage,$80.10\n",
        "Florist,NA,12\nGarage,3,80\n",
        "Florist,true\nGarage,false\n",
        "AB-1,Florist\nCD-22,Garage\nEF-3,Baker\n",
        "Florist,open\nGarage,closed\nBaker,open\n",
        "FR,France\nDE,Germany\nIT,Italy\nES,Spain\nVN,Vietnam\nTD,Chad\n",
        "day,The day of the trip\nfare,What the trip cost in all\nstop,Where the trip began\n",
        "Mai,1990,2012\nLan,1985,2007\n",
        "Florist,2026-06-05,12.00\n",
        "Mai Tran,Huế\nLan Pham,Vinh\nZoé Roy,Metz\n",
        "Mai Tran,4 Mill Street\nLan Pham,17 Elm Road\nZoé Roy,9 Oak Lane\n",
        "roses.png,Florist\ntyres.png,Garage\nbread.png,Baker\n",
        "Austria,Graz\nBelgium,Gent\nChad,Moundou\nDenmark,Odense\nEgypt,Giza\nFrance,Metz\n",
    ],
)
def test_a_file_with_no_header_stops_until_header_row_is_0(write_content, content):
    path = write_content(content)
    with raises_error(InputError, "header.looks_like_data") as raised:
        read(path)
    raised.match("header_row='0'")
    assert len(read_valid_rows(path, header_row=0)) == content.count("\n")


@pytest.mark.parametrize(
    ("content", "row"),
    [
        ("name,,,\nMai,Huế,red,tea\nLan,Vinh,blue,coffee\n", 1),
        ("Region,Sales,,Costs,\n,2025,2026,2025,2026\nNorth,1,2,3,4\nSouth,5,6,7,8\n", 2),
        ("Region,Sales,Sales\n,Q1,Q2\nNorth,1,2\nSouth,5,6\n", 2),
        ("Name,,Address,\nFirst,Last,Street,City\nLéa,Roy,Quai Vert,Lyon\nZoé,Blanc,Rue Haute,Nice\n", 2),
        ("Item,All,Age,,Sex,\n,,18 - 34,35 and up,Men,Women\ntea,1,2,3,4,5\nrum,6,7,8,9,0\n", 2),
        ("n,price\n,€\n1,5\n2,1\n", 2),
        ("item,weight\n,kg\nrice,5\nsalt,1\n", 2),
        ("Report,Sales\nRows,2\n\nname,amount\nMai,5\nLan,6\n", 4),
        ("Branch:,Graz\nflower,shade\nrose,red\niris,blue\n", 2),
        ("Prepared by,Mai\nProduct,Supplier\nRice,Roy\nSalt,Blanc\n", 2),
        ("Report,Sales\nAuthor,Mai\nname,amount\nMai,5\nLan,6\n", 3),
    ],
)
def test_blank_cells_tiers_and_wide_titles_are_not_guessed(write_content, content, row):
    path = write_content(content)
    with raises_error(InputError, "header.ambiguous"):
        read(path)
    assert len(read_valid_rows(path, header_row=row)) == 2


@pytest.mark.parametrize(
    ("content", "row"),
    [
        ("Source,Census\n\nTown,Code,2024,2025,2026\nVinh,VIN,1.5,2.5,3.5\nHuế,HUE,4.5,5.5,6.5\n", 3),
        ("Sales,,\ncity,2025,2026\nVinh,1,2\nHuế,3,4\n", 2),
        ("id,,,total\n1,Mai,Huế,5\n2,Lan,Vinh,6\n", 1),
        ("id,,,\n1,Mai,Huế,5\n2,Lan,Vinh,6\n", 1),
        ("item,Jan 2026,Feb 2026\nrice,5,6\nsalt,1,2\n", 1),
        ("name,city\nMai,Huế\nLan,Vinh\n", 1),
        ("Full Name,Home Town\nMai Tran,Da Nang\nLan Pham,Ha Long\n", 1),
        ("Flower,Shade\nRose,Red\nIris,Blue\n", 1),
    ],
)
def test_a_clear_header_is_found(write_content, content, row):
    path = write_content(content)
    assert (read(path).header_row, len(read_valid_rows(path))) == (row, 2)


@pytest.mark.parametrize("names", ["1,2,3,4,5", "2026"])
def test_numbers_may_name_columns_if_enough_values_differ_from_them(write_content, names):
    values = ",0.5" * len(names.split(","))
    assert len(read_valid_rows(write_content(f"team,{names}\n" + f"red{values}\n" * 5))) == 5


def test_one_remark_among_numbers_is_not_a_second_header(write_content):
    assert len(read_valid_rows(write_content("name,score\nMai,5\nLan,absent\nHoa,6\nThu,7\n"))) == 4


def test_every_row_may_lack_its_last_fields(tmp_path):
    assert read_valid_rows(write_file(tmp_path, "n,town,seen,by\n1,Huế\n2,Vinh\n")) == [
        (1, "Huế", None, None),
        (2, "Vinh", None, None),
    ]


@pytest.mark.parametrize(
    ("content", "rejected"),
    [("n,town,seen\n1,Huế\n2,Vinh\n3,Lyon,yes\n", [2, 3]), ("n,town,seen\n1;Huế;yes\n2;Vinh;no\n", [2, 3])],
)
def test_short_rows_are_rejected_beside_full_ones_or_with_another_delimiter(tmp_path, content, rejected):
    _, _, rejected_rows = read(write_file(tmp_path, content), build_text_schema("n", "town")).read_all()
    assert [row.row for row in rejected_rows] == rejected


@pytest.mark.parametrize(
    ("content", "first_row"),
    [
        ('"speed","doors"\n"Fiat",21,4\n"Kia",30,2\n', ("Fiat", 21, 4)),
        ("speed\tdoors\nFiat\t21\t4\nKia\t30\t2\n", ("Fiat", 21, 4)),
        ("make,doors\n1,Fiat,4\n2,Kia,2\n", (1, "Fiat", 4)),
    ],
)
def test_row_names_with_no_header_are_the_first_column(tmp_path, content, first_row):
    path = write_file(tmp_path, content)
    assert (read(path).schema.names[::2], read_valid_rows(path)[0]) == (["column_1", "doors"], first_row)


@pytest.mark.parametrize("content", ["id,name\n1,Mai,x\n2,Lan,y\n", "item,price\n1,2,50\n2,3,75\n"])
def test_an_extra_field_that_may_be_anywhere_needs_rename(tmp_path, content):
    path, names = write_file(tmp_path, content), content.split()[0].split(",")
    with raises_error(InputError, "csv.unnamed_column") as raised:
        read(path)
    raised.match("rename=")
    assert read(path, rename={"column_1": "x"}).schema.names == ["x", *names]
    assert read(path, rename={"column_3": "x"}).schema.names == [*names, "x"]
