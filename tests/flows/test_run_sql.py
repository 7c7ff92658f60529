import pytest

from subjob.errors import InputError
from subjob.flows.export_query import export_query
from subjob.flows.run_sql import run_sql
from tests.support.errors import raises_error
from tests.support.files import write_file

pytestmark = pytest.mark.in_memory


@pytest.fixture
def shop(database, set_keys):
    set_keys({"connection.shop": database.url})
    return database


def test_a_script_runs_from_a_file_or_a_statement(shop, tmp_path):
    script = "CREATE TABLE t (a text);\r\nINSERT INTO t VALUES ('Huế; 50% :x');\r\n"
    run_sql("shop", file=write_file(tmp_path, script.encode("utf-16"), "a.sql"))
    with raises_error(InputError, "table.not_found", line=1):
        run_sql("shop", statement="DELETE FROM t; DELETE FROM absent")
    assert shop.run_sql("SELECT a FROM t") == [("Huế; 50% :x",)]


def test_values_are_bound_and_a_select_shows_its_first_rows(new_database, set_keys, tmp_path, monkeypatch):
    set_keys({"connection.shop": new_database("sqlite").url})
    reports = {}
    monkeypatch.setattr(
        "subjob.tasks.scripts.report", lambda title, rows: reports.update({title: list(rows)})
    )
    numbers = "WITH RECURSIVE n(id) AS (SELECT 1 UNION SELECT id + 1 FROM n WHERE id < :last) SELECT * FROM n"
    script = f"CREATE TABLE t AS {numbers};\nSELECT id, NULL AS id, :name AS name FROM t"
    run_sql("shop", statement=script, values={"last": 30, "name": "O'Neil"})
    shown = reports["The first 20 of 30 rows of line 2"]
    assert (len(shown), shown[0]) == (20, {"id (1)": "1", "id (2)": "NULL", "name": "O'Neil"})
    export_query("shop", tmp_path / "t.csv", query="SELECT id FROM t WHERE id > :id", values={"id": 28})
    assert (tmp_path / "t.csv").read_text() == "id\n29\n30\n"
