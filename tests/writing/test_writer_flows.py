"""The Writer's rules, through every flow that writes. The other files here test each rule on each engine."""

import csv

import pytest

from subjob.errors import AbortError, InputError, SubjobError
from subjob.flows.cdc_sync import cdc_sync
from subjob.flows.copy_tables import copy_tables
from subjob.flows.load_file import load_file
from subjob.flows.load_tables import load_tables
from subjob.tables.tables_file import read_tables_file
from tests.support.cdc import Mirror, prepare_source
from tests.support.errors import raises_error
from tests.support.tables import dump

pytestmark = pytest.mark.in_memory

SHOUT = [
    "CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql"
    " AS 'BEGIN NEW.email = upper(NEW.email); RETURN NEW; END'",
    "CREATE TRIGGER shout BEFORE INSERT ON people FOR EACH ROW EXECUTE FUNCTION shout()",
]
PEOPLE = ["CREATE TABLE people (id int PRIMARY KEY, email text)", "INSERT INTO people VALUES (1, 'old')"]
LOADING_FLOWS = ["load-file", "copy-tables", "load-tables"]


@pytest.fixture
def target(new_database):
    return new_database("postgresql")


@pytest.fixture(params=[*LOADING_FLOWS, "cdc-sync"])
def write(request, new_database, target, set_keys, tmp_path):
    """Runs the flow on a source table `people` with these columns and rows. The first column is its key."""
    source = new_database("sqlite")
    set_keys({"connection.from": source.url, "connection.to": target.url})

    def write(columns, rows, schema=None, **parameters):
        source.run_sql("DROP TABLE IF EXISTS people", f"CREATE TABLE people ({columns})")
        source.run_sql("SELECT 1", *(f"INSERT INTO people VALUES {row}" for row in rows))
        if request.param == "cdc-sync":
            (tmp_path / "tables.yaml").write_text(f"target_schema: {schema or ''}\ntables: {{people: }}")
            Mirror(
                prepare_source(source), target, tables_file=read_tables_file(tmp_path / "tables.yaml")
            ).set_up()
            return cdc_sync("from", "to", "mirror", "replace", force=parameters.get("force", False))
        if request.param == "copy-tables":
            return copy_tables("from", "to", target_schema=schema, **parameters)
        if request.param == "load-tables":
            dump(source, tmp_path / "dump", overwrite=True)
            return load_tables(tmp_path / "dump", "to", target_schema=schema, **parameters)
        names = [column.split()[0] for column in columns.split(", ")]
        with (tmp_path / "people.csv").open("w", newline="") as file:
            csv.writer(file).writerows([names, *rows])
        table = f"{schema}.people" if schema else None
        return load_file(tmp_path / "people.csv", "to", table, key=names[:1], **parameters)

    return write


def test_a_table_in_a_schema_is_created_and_then_follows_its_source(write, target):
    target.run_sql("CREATE SCHEMA mart")
    write("id int PRIMARY KEY, n int", [(1, 3)], "mart")
    write(
        "id int PRIMARY KEY, n decimal(5,1), city text",
        [(1, 3, "Hà Nội"), (2, 3.7, "Huế")],
        "mart",
        if_exists="upsert",
    )
    assert target.run_sql("SELECT id, n::text, city FROM mart.people ORDER BY id") == [
        (1, "3.0", "Hà Nội"),
        (2, "3.7", "Huế"),
    ]
    assert target.list_tables() == []


def test_replace_does_not_empty_a_table_unless_it_is_forced(write, target):
    target.run_sql(*PEOPLE)
    with raises_error(AbortError, "table.would_be_emptied", count=0):
        write("id int PRIMARY KEY, email text", [], if_exists="replace")
    assert target.run_sql("SELECT * FROM people") == [(1, "old")]
    write("id int PRIMARY KEY, email text", [], if_exists="replace", force=True)
    assert target.run_sql("SELECT * FROM people") == []


def test_a_column_that_seems_renamed_stops_the_run(write, target):
    target.run_sql(*PEOPLE)
    # A sync stops even earlier, because it never adds a column to rows that it didn't write.
    with pytest.raises(SubjobError) as failure:
        write("id int PRIMARY KEY, mail text", [(1, "new")], if_exists="replace")
    assert failure.value.id in ("column.probably_renamed", "cdc.partial_copy")
    assert target.run_sql("SELECT * FROM people") == [(1, "old")]


def test_names_match_in_any_case_and_a_trigger_may_not_change_a_value(write, target):
    target.run_sql(*PEOPLE, *SHOUT)
    with raises_error(InputError, "value.changed_by_trigger", column="email") as failure:
        write("ID int PRIMARY KEY, EMAIL text", [(2, "quiet")], if_exists="append")
    assert "id=2" in failure.value.cause
    assert target.run_sql("SELECT * FROM people") == [(1, "old")]


@pytest.mark.parametrize("write", LOADING_FLOWS, indirect=True)
def test_history_keeps_each_version(write, target):
    for day, email in (("2026-01-01", "old"), ("2026-02-01", "new")):
        write("id int PRIMARY KEY, email text", [(1, email)], if_exists="history", effective_date=day)
    assert target.run_sql(
        "SELECT surrogate_key, email, valid_from::date::text, valid_to::date::text FROM people ORDER BY 1"
    ) == [
        (1, "old", "2026-01-01", "2026-02-01"),
        (2, "new", "2026-02-01", None),
    ]
