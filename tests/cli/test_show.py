"""`subjob show` and `subjob schema`."""

import json

from subjob.cli.show import FileFlags, show
from subjob.errors import InputError
from subjob.schemas import Column, Schema, Type
from tests.support.commands import run_subjob
from tests.support.errors import raises_error
from tests.support.files import write_file

PRICES = "code;price;day\n007;2.50;2026-03-04\n[b]\x1b;3.00;\n"


def test_show_prints_the_first_rows_and_the_types(tmp_path, capsys):
    path = write_file(tmp_path, PRICES + "x;1.00;\n")
    show(path, rows=2)
    assert [line.split() for line in capsys.readouterr().out.splitlines() if line] == [
        ["code", "price", "day"],
        ["text", "decimal(18,2)", "date"],
        ["007", "2.50", "2026-03-04"],
        [r"[b]\x1b", "3.00"],
        [f"{path}:", "3", "row(s),", "3", "column(s)"],
    ]


def test_show_json_prints_every_row_and_lists_rejects_apart(tmp_path, capsys):
    path = write_file(tmp_path, "n\n" + "1,5\n" * 30 + "one\n")
    schema = write_file(tmp_path, "columns: [{name: n, type: decimal, scale: 1}]", "a.yaml")
    assert show(path, json=True, schema=schema, flags=FileFlags(delimiter=";")) == 1
    printed = capsys.readouterr()
    assert json.loads(printed.out) == [{"n": 1.5}] * 30
    assert printed.err == f"Rejected: {path}, row 32, column n: is not a number: 'one'\n"


def test_an_error_names_the_flag_that_fixes_it(tmp_path):
    path = write_file(tmp_path, "ville\nNîmes\n".encode("cp1252"))
    assert "--encoding cp1252" in run_subjob("show", path, code=12)
    assert json.loads(run_subjob("show", path, "--json", "--encoding", "cp1252")) == [{"ville": "Nîmes"}]


def test_neither_command_imports_prefect_for_a_file(tmp_path):
    for command in ("show", "schema"):
        output = run_subjob(command, write_file(tmp_path, PRICES), env={"PYTHONPROFILEIMPORTTIME": "1"})
        modules = {line.rpartition("|")[2].strip() for line in output.splitlines()}
        assert "pyarrow" in modules
        assert "prefect" not in modules


def test_schema_prints_yaml_for_a_file_and_for_a_table(tmp_path, new_database, prefect_server):
    of_file = Schema.from_yaml(
        write_file(tmp_path, run_subjob("schema", write_file(tmp_path, PRICES)), "a.yaml")
    )
    assert [column.type_name for column in of_file] == ["text", "decimal(18,2)", "date"]

    database = new_database("postgresql")
    database.run_sql('CREATE TABLE "a.b" (id int PRIMARY KEY, name varchar(9))')
    printed = run_subjob("schema", 'shop."a.b"', keys={"connection.shop": database.url})
    assert Schema.from_yaml(write_file(tmp_path, printed, "b.yaml")) == Schema(
        [Column("id", Type.INTEGER, nullable=False, key=True), Column("name", length=9)]
    )


def test_show_takes_quote_escape_and_rename(tmp_path):
    path = write_file(tmp_path, 'a,b,c\n1,"x" y,z\\,z\n')
    flags = ["--quote", "none", "--escape", "\\", "--rename", "a=n", "--rename", '{"b": "t"}']
    assert json.loads(run_subjob("show", path, "--json", *flags)) == [{"n": 1, "t": '"x" y', "c": "z,z"}]


def test_show_fails_if_every_row_is_rejected(tmp_path):
    with raises_error(InputError, "file.all_rows_rejected", count=2):
        show(write_file(tmp_path, "[[1, 2], [3, 4]]", "a.json"))
