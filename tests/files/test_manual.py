"""The examples of the manual's pages on files and SQL."""

import re
from decimal import Decimal
from pathlib import Path

import pytest

from tests.support.files import read_valid_rows, write_file

pytestmark = pytest.mark.in_memory

DOCS = Path(__file__).parents[2] / "docs"


def read_example(page, language):
    return re.search(rf"(?s)```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"))[1]


def test_reading_and_writing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_file(tmp_path, read_example("files.md", "yaml"), "clients.yaml")
    write_file(tmp_path, "id;name;amount\n1;Roy;1.500\nx;Blanc;2\n", "clients.csv")
    exec(read_example("files.md", "python"), {})
    assert capsys.readouterr().out == "clients.csv 3 id x is not a number\n"
    assert read_valid_rows("amounts.parquet") == [(1, Decimal(1500))]


def test_the_job(new_database, set_keys):
    shop = new_database("sqlite")
    shop.run_sql(
        "CREATE TABLE clients (id int, name text, spent int)",
        "INSERT INTO clients VALUES (1, 'Roy', 100), (2, 'Blanc', 99), (3, 'O''Neil', 500)",
        "CREATE TABLE gifts (id INTEGER PRIMARY KEY, note text)",
    )
    set_keys({"connection.shop": shop.url})
    names = {"__name__": __name__}
    exec(read_example("sql.md", "python"), names)
    names["reward"]()
    assert shop.run_sql("SELECT * FROM gifts") == [(1, "For O'Neil"), (2, "For Roy")]
