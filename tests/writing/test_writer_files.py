import csv
from datetime import date
from decimal import Decimal

import pytest

from subjob.databases import connect, statements
from subjob.errors import AbortError, InputError, UsageError
from subjob.files import write
from subjob.files.options import FileOptions
from subjob.schemas import Column, Schema, Type
from subjob.sources.file_patterns import group_files_by_table
from subjob.sources.files import FileSource
from subjob.writing import Load, RejectFile, Writer
from tests.support.errors import raises_error
from tests.support.files import write_file

SPECIAL_NAMES = ["order", "Số điện thoại", 'a"b', "50%", "x:y"]


@pytest.fixture
def db(database):
    with connect(database.url, "shop", writable=True) as db:
        yield db


@pytest.fixture
def load_files(db, tmp_path):
    def load_files(pattern, table=None, if_exists="fail", key=None, schema=None, **options):
        files = group_files_by_table(str(tmp_path / pattern), table)
        sources = {name: FileSource(paths, schema, FileOptions(**options)) for name, paths in files.items()}
        return Writer(db).write(
            [Load(source, name, if_exists, key or ()) for name, source in sources.items()]
        )

    return load_files


def read_rows(db, table):
    return [
        tuple(row)
        for row in db.execute(statements.select(db, table, order_by=db.read_schema(table).names[:1]))
    ]


def test_each_file_goes_to_the_table_of_its_name_with_its_values_as_written(db, load_files, tmp_path):
    write_file(tmp_path, "id,name\n", "a_empty.csv")
    write_file(tmp_path, "n,code,price,day\n1,007,2.50,2026-03-04\n2,NA,,\n", "b [1].csv")
    write_file(tmp_path, "Excel's lock", "~$b.csv")
    load_files("*.csv")
    assert (db.list_tables(), db.read_schema("a_empty").names) == (["a_empty", "b [1]"], ["id", "name"])
    load_files("b [1].csv", if_exists="replace")
    assert read_rows(db, "b [1]") == [(1, "007", Decimal("2.50"), date(2026, 3, 4)), (2, "NA", None, None)]


def test_all_the_files_of_a_table_decide_its_columns(db, load_files, tmp_path):
    write_file(tmp_path, "id,Zip Code\n", "0.csv")
    write_file(tmp_path, "id,Zip Code\n1,75001\n", "1.csv")
    write_file(tmp_path, "zip_code;ID;city\n01000;2;Bourg\n", "2.csv")
    load_files("*.csv", "t")
    assert db.read_schema("t").names == ["id", "Zip Code", "city"]
    assert read_rows(db, "t") == [(1, "75001", None), (2, "01000", "Bourg")]


def test_one_bad_file_leaves_every_table_as_it_was(database, db, load_files, tmp_path):
    database.run_sql("CREATE TABLE a (id int)", "INSERT INTO a VALUES (9)")
    write_file(tmp_path, "id,more\n1,x\n", "a.csv")
    write_file(tmp_path, "id\n1\n", "b.csv")
    write_file(tmp_path, "id,name\n1,a\n2,b,c\n3,d\n", "c.csv")
    with raises_error(InputError, "rejects.count_exceeded") as raised:
        load_files("*.csv", if_exists="replace")
    assert "c.csv, row 3" in raised.value.cause
    assert (database.list_tables(), database.run_sql("SELECT * FROM a")) == (["a"], [(9,)])


def test_an_upsert_keeps_the_columns_that_a_file_lacks_and_later_files_win(
    database, db, load_files, tmp_path
):
    database.run_sql(
        "CREATE TABLE t (id int PRIMARY KEY, a text, b text)", "INSERT INTO t VALUES (1, 'old', 'kept')"
    )
    write_file(tmp_path, "Monday\n\nID,A\n1,x\n2,y\n", "1.csv")
    write_file(tmp_path, "id,a,b\n2,z,new\n", "2.csv")
    [loaded] = load_files("*.csv", "t", "upsert")
    assert (loaded.inserted, loaded.updated) == (1, 2)
    assert read_rows(db, "t") == [(1, "x", "kept"), (2, "z", "new")]


def test_the_tables_types_read_a_regional_export(database, db, load_files, tmp_path):
    database.run_sql("CREATE TABLE t (id int, montant decimal(9, 2), jour date, actif boolean)")
    write_file(
        tmp_path,
        "\ufeffVentes\r\n\r\nid;montant;jour;actif\r\n1;2\u202f500,5;28/02/2026;TRUE\r\n;;;\r\n",
        "t.csv",
    )
    load_files("t.csv", if_exists="append")
    assert read_rows(db, "t") == [(1, Decimal("2500.50"), date(2026, 2, 28), True)]


def test_a_boolean_column_takes_any_usual_word_on_every_engine(database, db, load_files, tmp_path):
    database.run_sql("CREATE TABLE t (id int, active boolean)")
    load_files(write_file(tmp_path, "id,active\n1,1\n2,non\n3,Yes\n", "t.csv").name, if_exists="append")
    assert read_rows(db, "t") == [(1, True), (2, False), (3, True)]


def test_a_schema_picks_the_columns_and_makes_the_table(db, load_files, tmp_path):
    write_file(tmp_path, "ID,skipped,day\n007,x,03/04/2026\n", "t.csv")
    schema = Schema([Column("id", Type.BIGINT, key=True), Column("day", Type.DATE, pattern="MM/dd/yyyy")])
    load_files("t.csv", schema=schema)
    assert (read_rows(db, "t"), db.read_schema("t").key) == ([(7, date(2026, 3, 4))], ["id"])


@pytest.mark.parametrize(
    ("content", "if_exists", "error_id", "location"),
    [
        ("id,name\n01000,a\n", "append", "rejects.count_exceeded", "row 2, column id"),
        ("id,name\n2,abcdef\n", "append", "rejects.count_exceeded", "row 2, column name"),
        ("id,name\n,a\n", "upsert", "rejects.count_exceeded", "row 2, column id"),
        ("id,name\n2,a\n\n1,b\n", "append", "value.unfit", "t.csv, row 4"),
        ("id,name\n2,a\n2,b\n", "upsert", "key.duplicate", "id=2"),
        ("name\na\n", "upsert", "column.not_found", "column id"),
        ("sku,price\na,1\n", "replace", "file.no_matching_columns", "sku, price"),
        ("", "replace", "file.empty", "t.csv"),
    ],
)
def test_a_file_that_does_not_fit_changes_nothing(
    database, load_files, tmp_path, content, if_exists, error_id, location
):
    database.run_sql(
        "CREATE TABLE t (id int PRIMARY KEY, name varchar(5))", "INSERT INTO t VALUES (1, 'old')"
    )
    with raises_error(InputError, error_id) as raised:
        load_files(write_file(tmp_path, content, "t.csv").name, if_exists=if_exists)
    assert location in str(raised.value)
    assert database.run_sql("SELECT * FROM t") == [(1, "old")]


@pytest.mark.parametrize(
    ("engine", "declared", "good", "bad"),
    [
        ("mysql", "smallint", ["-32768", "32767"], ["32768", "-32769", "32768"]),
        ("mysql", "bigint unsigned", ["18446744073709551615"], ["-1", "18446744073709551616"]),
        ("mysql", "enum('S', 'M')", ["S", "M"], ["XL", "s", "1"]),
        ("mysql", "datetime", ["2026-01-01 10:00:00"], ["2026-01-01 10:00:00.5"]),
        ("postgresql", "smallint", ["1"], ["40000"]),
        ("postgresql", "size", ["S"], ["XL"]),
        ("postgresql", "uuid", ["A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"], ["a0eebc99"]),
        ("postgresql", "jsonb", ["[1]"], ["[1", "NaN"]),
        ("postgresql", "numeric", ["1.5"], ["n/a"]),
        ("postgresql", "real", ["0.1"], ["16777217"]),
        ("postgresql", "text", ["a"], ["a\0b"]),
        ("mysql", "double", ["0.1"], ["NaN", "-Infinity"]),
        ("sqlite", "real", ["0.1", "Infinity"], ["NaN"]),
    ],
)
def test_a_value_that_the_column_cannot_hold_is_a_reject(new_database, tmp_path, engine, declared, good, bad):
    database = new_database(engine)
    enum = ["CREATE TYPE size AS ENUM ('S')"] if declared == "size" else []
    database.run_sql(*enum, f"CREATE TABLE t (id int, v {declared})")
    values = [good[0], *bad, *good[1:], ""]
    path = write_file(tmp_path, "id;v\n" + "".join(f"{n};{value}\n" for n, value in enumerate(values)))
    with connect(database.url, "shop", writable=True) as db:
        rejects = RejectFile(tmp_path / "rejects.csv")
        writer = Writer(db, max_rejects=len(bad), get_reject_file=lambda table: rejects)
        writer.write([Load(FileSource([path]), "t", "append")])
        rejects.write()
    assert database.run_sql("SELECT count(*), count(v) FROM t") == [(len(good) + 1, len(good))]
    listed = csv.DictReader((tmp_path / "rejects.csv").read_text("utf-8-sig").splitlines())
    assert [(row["source_row"], row["error_column"], row["v"].lstrip("'")) for row in listed] == [
        (str(number), "v", value) for number, value in enumerate(bad, 3)
    ]


def test_a_failed_load_makes_no_table(database, load_files, tmp_path):
    with raises_error(InputError, "value.unfit", table="t") as raised:
        load_files(write_file(tmp_path, "id\n1\n1\n", "t.csv").name, key=["id"])
    assert "t.csv, row 3" in raised.value.cause
    assert database.list_tables() == []


def test_replace_neither_cascades_nor_takes_an_empty_file(database, load_files, tmp_path):
    database.run_sql(
        "CREATE TABLE t (id int PRIMARY KEY)",
        "CREATE TABLE child (id int, FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE)",
        "INSERT INTO t VALUES (1)",
        "INSERT INTO child VALUES (1)",
    )
    load_files(write_file(tmp_path, "id\n1\n2\n", "t.csv").name, if_exists="replace")
    with raises_error(InputError, "foreign_key.orphan_row"):
        load_files(write_file(tmp_path, "id\n2\n", "t.csv").name, if_exists="replace")
    with raises_error(AbortError, "table.would_be_emptied", count=0):
        load_files(write_file(tmp_path, "", "t.jsonl").name, if_exists="replace")
    assert (database.run_sql("SELECT * FROM child"), len(database.run_sql("SELECT * FROM t"))) == ([(1,)], 2)


def test_an_upsert_needs_a_key_and_a_pattern_needs_a_file(load_files, tmp_path):
    with raises_error(UsageError, "table.key_required"):
        load_files(write_file(tmp_path, "a\n1\n").name, if_exists="upsert")
    with raises_error(InputError, "file.not_found"):
        load_files("*.json")


@pytest.mark.parametrize("table", SPECIAL_NAMES)
def test_any_name_goes_from_a_file_to_a_table_and_back(db, load_files, tmp_path, table):
    write_file(tmp_path, f"{','.join(SPECIAL_NAMES)}\n1,2,3,4,5\n")
    load_files("file.csv", table, key=[table])
    for suffix in ["csv", "pos", "xlsx", "json", "jsonl", "xml", "parquet"]:
        write(tmp_path / f"again.{suffix}", db.read(statements.select(db, table)))
        [loaded] = load_files(f"again.{suffix}", table, "upsert")
        assert (loaded.read, loaded.inserted, loaded.updated) == (1, 0, 0)
    assert db.read_schema(table).names == SPECIAL_NAMES
