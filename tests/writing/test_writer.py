"""The Writer's modes, transactions, names and guards."""

import csv
from decimal import Decimal

import pyarrow as pa
import pytest

from subjob.databases import connect
from subjob.errors import AbortError, InputError, LockedError, UsageError
from subjob.schemas import Column, Schema, Type
from subjob.schemas.physical import build_table
from subjob.sources import Source, SourceBatch
from subjob.sources.arrow import ArrowSource
from subjob.sources.files import FileSource
from subjob.writing import Load, RejectFile, Writer
from tests.support.errors import raises_error
from tests.support.files import write_file
from tests.support.sources import build_arrow_source
from tests.support.tables import copy, find_differences, read_structure

TABLE = ["CREATE TABLE t (id int PRIMARY KEY, name varchar(5))", "INSERT INTO t VALUES (1, 'a'), (2, 'b')"]
SHOUT = {
    "mysql": ["CREATE TRIGGER shout BEFORE INSERT ON t FOR EACH ROW SET NEW.name = upper(NEW.name)"],
    "postgresql": [
        "CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql"
        " AS 'BEGIN NEW.name = upper(NEW.name); RETURN NEW; END'",
        "CREATE TRIGGER shout BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION shout()",
    ],
    "sqlite": ["CREATE TRIGGER shout AFTER INSERT ON t BEGIN UPDATE t SET name = upper(name); END"],
}


def test_update_and_delete_touch_only_the_keys_that_exist(database, write):
    database.run_sql(*TABLE)
    assert write({"id": [2, 3], "name": ["B", "C"]}, "update").updated == 1
    assert write({"id": [1, 4], "other": ["ignored", "too"]}, "delete").deleted == 1
    assert database.run_sql("SELECT * FROM t") == [(2, "B")]
    with raises_error(InputError, "table.not_found", table="absent"):
        write({"id": [1]}, "delete", key=["id"], table="absent")


def test_several_tables_and_the_callers_statements_commit_together(database, db):
    database.run_sql(
        *TABLE, "CREATE TABLE child (t int, FOREIGN KEY (t) REFERENCES t (id))", "CREATE TABLE mark (n int)"
    )
    loads = [
        Load(build_arrow_source({"t": [3]}), "child", "append"),
        Load(build_arrow_source({"id": [1]}), "t", "delete"),
        Load(build_arrow_source({"id": [3], "name": ["c"], "more": [1]}), "t", "upsert"),
        Load(build_arrow_source({"n": [1]}), "fresh", "append"),
        Load(build_arrow_source({"n": [Decimal("2.5")]}), "fresh", "append"),
    ]
    writer = Writer(db)
    with pytest.raises(ZeroDivisionError), writer.write_in_transaction(writer.plan(loads)):
        db.execute("INSERT INTO mark VALUES (1)")
        raise ZeroDivisionError
    assert (database.list_tables(), database.run_sql("SELECT * FROM t")) == (
        ["child", "mark", "t"],
        [(1, "a"), (2, "b")],
    )
    with writer.write_in_transaction(writer.plan(loads)):
        db.execute("INSERT INTO mark VALUES (2)")
    assert database.run_sql("SELECT * FROM t, child, mark ORDER BY id") == [
        (2, "b", None, 3, 2),
        (3, "c", 1, 3, 2),
    ]
    assert sorted(Decimal(n) for (n,) in database.run_sql("SELECT n FROM fresh")) == [1, Decimal("2.5")]


class Orders(Source):
    """Rows from two places."""

    name, table = "orders", build_table("", Schema([Column("id", Type.BIGINT), Column("name")]))

    def __init__(self, names):
        self.names = names

    def batches(self):
        yield SourceBatch(
            pa.record_batch({"id": [7, 8, 7], "name": self.names}), pa.array("abb"), pa.array([5, 2, 9])
        )


def test_rejects_and_errors_name_the_source_of_each_row(database, db, tmp_path):
    database.run_sql(*TABLE)
    with raises_error(InputError, "value.unfit", table="t") as failure:
        Writer(db, max_rejects=1).write([Load(Orders(["x", "too long", "z"]), "t", "append")])
    assert failure.value.cause.startswith("b, row 9")
    first, second = RejectFile(tmp_path / "r.csv"), RejectFile(tmp_path / "r.csv")
    for rejects, mode in ((first, "append"), (second, "upsert")):
        Writer(db, max_rejects=1, get_reject_file={"t": rejects}.get).write(
            [Load(Orders(["too long", "y", "z"]), "t", mode)]
        )
    first.write()
    second.write()
    assert second.path.name == "r_2.csv"
    assert list(csv.reader(first.path.read_text("utf-8-sig").splitlines()))[1][:5] == [
        "7",
        "too long",
        "a",
        "5",
        "name",
    ]


def test_rows_can_be_appended_to_a_partition_but_not_replace_it(new_database):
    database = new_database("postgresql")
    database.run_sql(
        "CREATE TABLE t (n int) PARTITION BY LIST (n)", "CREATE TABLE one PARTITION OF t FOR VALUES IN (1)"
    )
    with connect(database.url, "shop", writable=True) as db:
        Writer(db).write([Load(build_arrow_source({"n": [1]}), "one", "append")])
        with raises_error(UsageError, "table.is_view"):
            Writer(db).write([Load(build_arrow_source({"n": [1]}), "one", "replace")])
    assert database.run_sql("SELECT * FROM t") == [(1,)]


def test_a_query_can_be_written_to_its_own_database(database, db):
    database.run_sql(*TABLE)
    query = "SELECT name FROM t WHERE id = 2"
    Writer(db).write([Load(ArrowSource("The query", db.read_result_schema(query), db.read(query)), "names")])
    assert database.run_sql("SELECT * FROM names") == [("b",)]


def test_a_text_batch_that_was_rebuilt_is_checked(database, db):
    database.run_sql("CREATE TABLE t (n decimal(5, 2))", "INSERT INTO t VALUES (1.5)")
    (batch,) = db.read_rows(db.describe_table("t"))
    rebuilt = pa.record_batch([pa.array(["1.239"])], schema=batch.schema)
    if database.engine == "sqlite":  # its own decimals have no fixed scale
        database.run_sql("DROP TABLE t", "CREATE TABLE t (n DECIMAL_TEXT(5, 2))")
    with raises_error(InputError, "value.unfit", column="n"):
        db.insert("t", [rebuilt])
    with raises_error(InputError, "rejects.count_exceeded", count=1):
        Writer(db).write([Load(build_arrow_source(rebuilt), "t", "append")])


@pytest.mark.parametrize(("before", "after", "stops"), [(100, 1, False), (101, 10, True), (101, 11, False)])
def test_replace_must_leave_a_tenth_of_a_large_table(database, write, before, after, stops):
    write({"id": range(before)})
    try:
        write({"id": range(after)}, "replace")
    except AbortError as error:
        assert error.code == 14
    assert database.run_sql("SELECT count(*) FROM t") == [(before if stops else after,)]


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl"])
def test_only_a_source_that_both_lacks_and_adds_a_column_seems_renamed(database, db, write, tmp_path, name):
    database.run_sql(*TABLE)
    content = "id,nom\n3,c\n" if name == "t.csv" else '{"id": 3, "nom": "c"}\n'
    load = Load(FileSource([write_file(tmp_path, content, name)]), "t", "append")
    with raises_error(InputError, "column.probably_renamed", column="name") as failure:
        Writer(db).write([load])
    assert '{"nom": "name"}' in failure.value.remedy
    write({"id": [4]})
    Writer(db, force=True).write([load])
    assert database.run_sql("SELECT * FROM t WHERE id > 2 ORDER BY id") == [(3, None, "c"), (4, None, None)]


def test_files_for_a_new_table_must_agree_on_their_headers(db, tmp_path):
    paths = [
        write_file(tmp_path, "id,email\n1,a\n", "1.csv"),
        write_file(tmp_path, "id,mail\n2,b\n", "2.csv"),
    ]
    with raises_error(InputError, "column.probably_renamed", column="email") as failure:
        Writer(db).write([Load(FileSource(paths), "t")])
    assert "2.csv" in failure.value.cause


def test_a_trigger_is_noticed_in_a_table_without_a_key(database, write):
    database.run_sql("CREATE TABLE t (id int, name varchar(5))", *SHOUT[database.engine])
    write({"id": [1, None], "name": ["LOUD", None]})
    with raises_error(InputError, "value.changed_by_trigger"):
        write({"id": [1, 2], "name": ["LOUD", "quiet"]})
    write({"id": [2], "name": ["quiet"]}, force=True)
    assert database.run_sql("SELECT name FROM t WHERE id > 0 ORDER BY id") == [("LOUD",), ("QUIET",)]


def test_a_trigger_is_detected_without_the_privilege_to_see_it(new_database):
    mysql = new_database("mysql")
    mysql.run_sql(*TABLE, *SHOUT["mysql"])
    user = mysql.create_user("GRANT SELECT, INSERT, CREATE TEMPORARY TABLES ON * TO {user}")
    with connect(user.url, "shop", writable=True) as db, raises_error(InputError, "value.changed_by_trigger"):
        Writer(db).write([Load(build_arrow_source({"id": [3], "name": ["c"]}), "t", "append")])


def test_a_long_header_is_shortened_and_found_again(database, write):
    first, second = (f"{'Số lượng hàng đã giao trong tháng ' * 2}{n}" for n in (1, 2))
    write(f"id,{first},{second}\n1,2,3\n", key=["id"])
    write(f"id,{second},{first}\n1,5,4\n", "upsert")
    assert database.run_sql("SELECT * FROM t") == [(1, 4, 5)]
    assert read_structure(database, "t").names[1].startswith("Số lượng hàng")


def test_another_run_cannot_write_the_same_table(database, write):
    write({"id": [1]})
    with connect(database.url, "other", writable=True) as other, raises_error(LockedError, "table.locked"):
        Writer(other).write([Load(build_arrow_source({"id": [2]}), "T", "append")])


def test_names_match_in_any_case_only_where_one_can(new_database):
    source, target = new_database("postgresql"), new_database("postgresql")
    source.run_sql(
        'CREATE TABLE "PEOPLE" ("ID" int PRIMARY KEY)',
        'CREATE TABLE "PETS" (owner int REFERENCES "PEOPLE")',
        'CREATE TABLE "T" AS SELECT 1 AS n',
        'CREATE TABLE t AS SELECT 2 AS n, 3 AS "N"',
        'INSERT INTO "PEOPLE" VALUES (1)',
    )
    target.run_sql("CREATE TABLE people (id int PRIMARY KEY)", "CREATE TABLE t (n int)")
    assert copy(source, target, "append") == []
    assert target.list_tables() == ["PETS", "T", "people", "t"]
    assert target.run_sql("SELECT * FROM people, t") == [(1, 2, 3)]
    assert [key.parent for key in read_structure(target, "PETS").foreign_keys] == ["people"]
    assert find_differences(source, target) == []


@pytest.mark.parametrize("engine", ["mysql", "postgresql"])
def test_tables_are_copied_to_another_schema_of_their_own_database(new_database, engine):
    database = new_database(engine)
    schema = database.url.rpartition("/")[2] + "_old"
    database.run_sql(
        *TABLE, "CREATE TABLE child (t int, FOREIGN KEY (t) REFERENCES t (id))", f"CREATE SCHEMA {schema}"
    )
    assert copy(database, database, target_schema=schema) == []
    assert [key.parent for key in read_structure(database, f"{schema}.child").foreign_keys] == [f"{schema}.t"]
    assert find_differences(database, database, target_schema=schema) == []
    sqlite = new_database("sqlite")
    copy(database, sqlite, target_schema="main", patterns=[f"{schema}.*"])
    assert sqlite.list_tables() == ["child", "t"]
    with raises_error(UsageError, "copy.same_database"):
        copy(database, database, "replace", patterns=[f"{schema}.t"])
    with raises_error(InputError, "schema.not_found"):
        copy(database, database, target_schema="absent")
