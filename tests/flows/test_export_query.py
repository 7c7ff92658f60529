import json
from datetime import date
from decimal import Decimal

import pytest

from subjob.errors import InputError, UsageError
from subjob.flows.export_query import export_query
from subjob.flows.load_file import load_file
from subjob.schemas import Schema
from tests.support.errors import raises_error
from tests.support.files import read_valid_rows, write_file

pytestmark = pytest.mark.in_memory


@pytest.fixture
def shop(database, set_keys):
    set_keys({"connection.shop": database.url})
    return database


def test_a_table_is_exported_in_the_order_of_its_key_and_with_its_layout(shop, tmp_path):
    shop.run_sql(
        "CREATE TABLE t (code varchar(3) PRIMARY KEY, price decimal(5, 2), day date, note text)",
        "INSERT INTO t VALUES ('b', -1.5, NULL, 'Huế'), ('007', 20, '2026-03-04', NULL)",
    )
    assert export_query("shop", tmp_path / "t.pos", table="t") == 2
    assert (tmp_path / "t.pos").read_text() == "007  20.002026-03-04   \nb    -1.50          Huế\n"
    assert [column.length for column in Schema.from_yaml(tmp_path / "t.pos.schema.yaml")] == [3, 7, 10, 3]
    assert read_valid_rows(tmp_path / "t.pos")[0] == ("007", 20, date(2026, 3, 4), None)

    export_query("shop", tmp_path / "q.json", query="SELECT price, note FROM t WHERE note LIKE 'H%';")
    assert json.loads((tmp_path / "q.json").read_text(), parse_float=str) == [
        {"price": "-1.50", "note": "Huế"}
    ]


def test_an_export_of_part_of_a_key_has_no_key(new_database, set_keys, tmp_path):
    database = new_database("sqlite")
    set_keys({"connection.shop": database.url})
    database.run_sql(
        "CREATE TABLE t (a int, b int, PRIMARY KEY (a, b))", "INSERT INTO t VALUES (1, 1), (1, 2)"
    )
    for columns, key in ((["a"], []), (["a", "b"], ["a", "b"])):
        export_query("shop", tmp_path / "t.pos", table="t", columns=columns)
        assert Schema.from_yaml(tmp_path / "t.pos.schema.yaml").key == key


def test_a_query_cannot_write_and_a_failed_export_leaves_no_file(shop, tmp_path):
    shop.run_sql("CREATE TABLE t (n int)", "INSERT INTO t VALUES (1)")
    with pytest.raises(UsageError):
        export_query("shop", tmp_path / "a.csv", query="DELETE FROM t RETURNING n")
    assert (shop.run_sql("SELECT n FROM t"), (tmp_path / "a.csv").exists()) == ([(1,)], False)


def test_a_schema_reduces_an_export_and_formats_its_values(new_database, set_keys, tmp_path):
    database = new_database("postgresql")
    set_keys({"connection.shop": database.url})
    database.run_sql(
        "CREATE TABLE t (a point, day date, n numeric)", "INSERT INTO t VALUES (NULL, '2026-03-04', 1.5)"
    )
    schema = write_file(tmp_path, "columns: [{name: day, type: date, pattern: dd/MM/yyyy}]", "t.yaml")
    export_query("shop", tmp_path / "a.csv", table="t", schema_file=schema)
    export_query("shop", tmp_path / "a.parquet", table="t", columns=["n"])
    assert (tmp_path / "a.csv").read_text() == "day\n04/03/2026\n"
    assert read_valid_rows(tmp_path / "a.parquet") == [(Decimal("1.5"),)]


def test_an_export_asks_about_a_formula_and_keeps_its_instants_through_a_pattern(
    new_database, set_keys, tmp_path
):
    database = new_database("postgresql")
    set_keys({"connection.shop": database.url, "timezone": "Asia/Ho_Chi_Minh"})
    database.run_sql(
        "CREATE TABLE t (at timestamptz, a text)", "INSERT INTO t VALUES ('2026-03-04 20:00Z', '=A1')"
    )
    path, pattern = tmp_path / "t.csv", "dd/MM/yyyy HH:mm"
    with raises_error(InputError, "csv.formula") as raised:
        export_query("shop", path, table="t")
    assert "parameter for_people" in raised.value.remedy
    export_query("shop", path, table="t", date_pattern=pattern, for_people=False)
    assert path.read_text() == "at,a\n05/03/2026 03:00,=A1\n"
    load_file(path, "shop", if_exists="append", date_pattern=pattern)
    assert database.run_sql("SELECT count(*), count(DISTINCT at) FROM t") == [(2, 1)]
