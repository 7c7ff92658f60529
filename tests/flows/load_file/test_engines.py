"""load-file on each engine."""

import csv
from datetime import date

import pytest

from subjob.errors import InputError, UsageError
from subjob.flows.load_file import load_file
from tests.support.errors import raises_error
from tests.support.files import write_file

pytestmark = pytest.mark.in_memory


@pytest.fixture
def shop(database, set_keys):
    set_keys({"connection.shop": database.url})
    return database


def test_a_table_gains_the_column_that_its_file_gained(shop, tmp_path):
    path = write_file(tmp_path, "id;nom\n1;Roy\n2;Blanc\n", "clients.csv")
    assert load_file(path, "shop") == 2
    with raises_error(UsageError, "table.exists"):
        load_file(path, "shop")
    write_file(tmp_path, "id;nom;ville\n2;Blanc;Nîmes\n3;Petit;Metz\n", "clients.csv")
    load_file(path, "shop", if_exists="upsert", key=["id"])
    expected = [(1, "Roy", None), (2, "Blanc", "Nîmes"), (3, "Petit", "Metz")]
    assert shop.run_sql("SELECT id, nom, ville FROM clients ORDER BY id") == expected


def test_an_append_that_is_cut_off_after_its_commit_is_not_made_again(shop, tmp_path, monkeypatch):
    monkeypatch.setattr("subjob.control.writing.note_change", lambda what: 1 / 0)
    with raises_error(UsageError, "resume.effect_in_doubt"):
        load_file.with_options(retries=1)(write_file(tmp_path, "id\n1\n"), "shop", "t", "append")
    assert shop.run_sql("SELECT * FROM t") == [(1,)]


def test_rejects_fail_the_load_unless_allowed_and_are_listed_either_way(shop, tmp_path):
    shop.run_sql("CREATE TABLE t (id int, name varchar(5))")
    path = write_file(tmp_path, "id,name\n1,Mai\n=2,Lan\n3,Lý, Hoa\n")
    with raises_error(InputError, "rejects.count_exceeded", count=2) as raised:
        load_file(path, "shop", "t", "append", max_rejects=1)
    assert "row 3, column id" in raised.value.cause
    assert shop.run_sql("SELECT * FROM t") == []
    state = load_file(path, "shop", "t", "append", max_rejects=2, return_state=True)
    assert (state.name, shop.run_sql("SELECT * FROM t")) == ("Warning", [(1, "Mai")])
    first, second = (file.read_text("utf-8-sig") for file in (tmp_path / "output").glob("rejected_t_*.csv"))
    assert first == second
    assert list(csv.reader(first.splitlines())) == [
        ["id", "name", "source_file", "source_row", "error_column", "error_value", "error_msg"],
        ["'=2", "Lan", str(path), "3", "id", "'=2", "is not a number"],
        ["3", "Lý", str(path), "4", "", "3,Lý, Hoa", "has 3 fields where the header has 2"],
    ]


def test_a_schema_file_drives_a_load(new_database, set_keys, tmp_path):
    database = new_database("postgresql")
    set_keys({"connection.shop": database.url})
    schema = write_file(tmp_path, "columns: [{name: day, type: date}]", "t.yaml")
    path = write_file(tmp_path, "n,Day\n1,03/04/2026\n", "t.csv")
    with raises_error(InputError, "column.ambiguous_notation", parameter="date_pattern"):
        load_file(path, "shop", schema_file=schema)
    load_file(path, "shop", schema_file=schema, date_pattern="dd/MM/yyyy")
    assert database.run_sql("SELECT * FROM t") == [(date(2026, 4, 3),)]
