"""One snapshot of the source, and no table left half-loaded."""

import pytest

from subjob.databases import connect
from subjob.errors import AbortError, InputError, ServiceError, UsageError
from subjob.sources.tables import TableSource
from subjob.tables.copying import TableCopy
from subjob.writing import Load, Writer
from tests.support.databases import ScratchDatabase
from tests.support.errors import raises_error
from tests.support.tables import copy, find_differences, open_source_snapshot

LINKED_TABLES = [
    "CREATE TABLE parent (id int PRIMARY KEY, name varchar(9))",
    "CREATE TABLE child (id int PRIMARY KEY, parent int,"
    " FOREIGN KEY (parent) REFERENCES parent (id) ON DELETE CASCADE)",
    "INSERT INTO parent VALUES (1, 'old'), (2, 'old')",
    "INSERT INTO child VALUES (1, 1)",
]
READ_ONLY = {
    "mysql": "GRANT SELECT ON * TO {user}",
    "postgresql": "GRANT SELECT ON ALL TABLES IN SCHEMA public TO {user}",
}


def read_linked_tables(database):
    return database.run_sql("SELECT * FROM parent ORDER BY id"), database.run_sql(
        "SELECT * FROM child ORDER BY id"
    )


def test_all_tables_come_from_one_snapshot_while_the_source_is_written(source, new_database, monkeypatch):
    source.run_sql(
        *["PRAGMA journal_mode = WAL"] * (source.engine == "sqlite"),
        *(f"CREATE TABLE {name} (n int)" for name in "abc"),
    )
    reader = source.create_user(READ_ONLY[source.engine]) if source.engine in READ_ONLY else source
    inserts = [f"INSERT INTO {name} VALUES (1)" for name in "abc"]
    text_batches, target = TableSource.read_text_batches, new_database("sqlite")

    def insert_then_read(self):
        source.run_sql(*inserts)
        return text_batches(self)

    source.run_sql(*inserts)
    monkeypatch.setattr(TableSource, "read_text_batches", insert_then_read)
    copy(reader, target)
    assert [len(target.run_sql(f"SELECT * FROM {name}")) for name in "abc"] == [1, 1, 1]
    assert [len(source.run_sql(f"SELECT * FROM {name}")) for name in "abc"] == [4, 4, 4]


@pytest.mark.parametrize(
    ("engine", "set_timeout"),
    [("mysql", "SET lock_wait_timeout = 1"), ("postgresql", "SET lock_timeout = 50")],
)
def test_a_table_cannot_be_truncated_under_the_snapshot(new_database, engine, set_timeout):
    source = new_database(engine)
    source.run_sql("CREATE TABLE t (n int)")
    with (
        connect(source.url, "source") as db,
        db.snapshot(["t"]),
        pytest.raises(Exception, match=r"(?i)lock.*timeout"),
    ):
        source.run_sql(set_timeout, "TRUNCATE t")


def test_row_security_is_an_error_not_fewer_rows(postgresql, sqlite):
    postgresql.run_sql(
        *LINKED_TABLES,
        "ALTER TABLE parent ENABLE ROW LEVEL SECURITY",
        "CREATE POLICY one ON parent USING (id = 1)",
    )
    with raises_error(ServiceError, "database.permission_denied") as raised:
        copy(postgresql.create_user(READ_ONLY["postgresql"]), sqlite)
    assert "row-level security" in str(raised.value)


def test_fail_looks_at_all_tables_before_any_write(sqlite, target):
    sqlite.run_sql(*LINKED_TABLES)
    target.run_sql("CREATE TABLE parent (id int)")
    with raises_error(UsageError, "table.exists", table="parent"):
        copy(sqlite, target)
    assert target.list_tables() == ["parent"]


@pytest.mark.parametrize("if_exists", ["replace", "append", "upsert"])
@pytest.mark.parametrize("bad_child", ["(9, 'text')", "(9, 77)"])
def test_a_failure_leaves_all_linked_tables_as_they_were(sqlite, target, if_exists, bad_child):
    target.run_sql(*LINKED_TABLES)
    before = read_linked_tables(target)
    sqlite.run_sql(
        *LINKED_TABLES[:2],
        "INSERT INTO parent VALUES (5, 'new')",
        f"INSERT INTO child VALUES (8, 5), {bad_child}",
    )
    with pytest.raises(InputError) as raised:
        copy(sqlite, target, if_exists)
    assert raised.value.id in ("value.unfit", "foreign_key.orphan_row", "database.invalid_value")
    assert "child" in raised.value.cause
    assert read_linked_tables(target) == before


def test_replace_keeps_views_grants_and_other_tables_rows(sqlite, target):
    target.run_sql(
        *LINKED_TABLES,
        "ALTER TABLE parent ADD extra int DEFAULT 7",
        "CREATE VIEW names AS SELECT name, extra FROM parent",
    )
    reader = target if target.engine == "sqlite" else target.create_user("GRANT SELECT ON parent TO {user}")
    sqlite.run_sql(LINKED_TABLES[0], "INSERT INTO parent VALUES (1, 'new')")
    copy(sqlite, target, "replace")
    assert (
        target.run_sql("SELECT * FROM names")
        == reader.run_sql("SELECT name, extra FROM parent")
        == [("new", 7)]
    )
    sqlite.run_sql("UPDATE parent SET id = 3")
    with raises_error(InputError, "foreign_key.orphan_row", connection="target", table="child") as raised:
        copy(sqlite, target, "replace")
    assert "parent=1" in str(raised.value)
    assert read_linked_tables(target) == ([(1, "new", 7)], [(1, 1)])
    assert (
        target.run_sql(
            *["PRAGMA foreign_keys = ON"] * (target.engine == "sqlite"),
            "DELETE FROM parent",
            "SELECT * FROM child",
        )
        == []
    )


@pytest.mark.parametrize("engine", ["mysql", "postgresql"])
def test_replace_checks_children_in_other_schemas(sqlite, new_database, engine):
    target = new_database(engine)
    name = target.url.rpartition("/")[2]
    parent = f"{name}.parent" if engine == "mysql" else "parent"
    target.run_sql(
        LINKED_TABLES[0],
        LINKED_TABLES[2],
        f"CREATE SCHEMA {name}_far",
        f"CREATE TABLE {name}_far.child (n int, FOREIGN KEY (n) REFERENCES {parent} (id) ON DELETE CASCADE)",
        f"INSERT INTO {name}_far.child VALUES (2)",
    )
    sqlite.run_sql(LINKED_TABLES[0], "INSERT INTO parent VALUES (1, 'new')")
    with raises_error(InputError, "foreign_key.orphan_row") as raised:
        copy(sqlite, target, "replace")
    assert "n=2" in str(raised.value)
    assert target.run_sql(f"SELECT n FROM {name}_far.child") == [(2,)]


def test_replace_does_not_cascade_into_a_table_that_the_user_cannot_see(sqlite, mysql):
    mysql.run_sql(*LINKED_TABLES)
    sqlite.run_sql(LINKED_TABLES[0], "INSERT INTO parent VALUES (1, 'new')")
    writer = mysql.create_user("GRANT SELECT, INSERT, DELETE, TRIGGER ON parent TO {user}")
    rows_before = read_linked_tables(mysql)
    with raises_error(AbortError, "foreign_key.hidden") as raised:
        copy(sqlite, writer, "replace")
    assert "id=2" in str(raised.value)
    assert read_linked_tables(mysql) == rows_before
    copy(sqlite, writer, "replace", force=True)
    assert read_linked_tables(mysql) == ([(1, "new")], [(1, 1)])
    mysql.run_sql(
        "CREATE TABLE other (n int, FOREIGN KEY (n) REFERENCES parent (id))", "INSERT INTO other VALUES (1)"
    )
    with raises_error(InputError, "database.invalid_value"):
        copy(sqlite, writer, "replace", force=True, patterns=["parent"], where="id = 2")
    assert read_linked_tables(mysql) == ([(1, "new")], [(1, 1)])


def test_replace_checks_the_children_of_a_table_named_in_another_case(sqlite, new_database):
    target = new_database("sqlite")
    target.run_sql(*LINKED_TABLES)
    sqlite.run_sql(LINKED_TABLES[0].replace("parent", "Parent"))
    with raises_error(InputError, "foreign_key.orphan_row") as raised:
        copy(sqlite, target, "replace", force=True)
    assert "parent=1" in str(raised.value)


def test_no_table_is_replaced_through_a_view(sqlite, target):
    target.run_sql(*LINKED_TABLES, "CREATE VIEW people AS SELECT * FROM parent")
    before = read_linked_tables(target)
    sqlite.run_sql(LINKED_TABLES[0].replace("parent", "people"))
    with raises_error(UsageError, "table.is_view", connection="target", table="people"):
        copy(sqlite, target, "replace")
    assert read_linked_tables(target) == before


def test_no_table_is_replaced_further_down_the_search_path(sqlite, postgresql):
    postgresql.run_sql(LINKED_TABLES[0], LINKED_TABLES[2], "CREATE SCHEMA staging")
    sqlite.run_sql(LINKED_TABLES[0])
    copy(sqlite, ScratchDatabase(f"{postgresql.url}?options=-csearch_path=staging,public"), "replace")
    assert postgresql.run_sql("SELECT * FROM staging.parent") == []
    assert len(postgresql.run_sql("SELECT * FROM parent")) == 2


def test_a_column_that_the_target_computes_must_come_out_the_same(sqlite, target):
    columns = "(id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED)"
    target.run_sql(f"CREATE TABLE t {columns}", f"CREATE TABLE keyless {columns.replace(' PRIMARY KEY', '')}")
    sqlite.run_sql(
        "CREATE TABLE t (id int, twice int)",
        "INSERT INTO t VALUES (1, 2), (2, 5)",
        "CREATE TABLE keyless (id int, twice int)",
    )
    sqlite.run_sql("INSERT INTO keyless VALUES (1, 2), (2, 5)")
    copy(sqlite, target, "append", patterns=["keyless"], where="id = 1")
    with raises_error(InputError, "value.differs_from_computed", table="keyless"):
        copy(sqlite, target, "append", patterns=["keyless"])
    with raises_error(InputError, "value.differs_from_computed", column="twice") as raised:
        copy(sqlite, target, "append", patterns=["t"])
    assert "key id=2" in str(raised.value)
    assert target.run_sql("SELECT * FROM t") == []


def test_append_and_upsert_keep_the_other_rows(sqlite, target):
    target.run_sql(*LINKED_TABLES)
    sqlite.run_sql(
        *LINKED_TABLES[:2], "INSERT INTO parent VALUES (3, 'new')", "INSERT INTO child VALUES (3, 3)"
    )
    copy(sqlite, target, "append")
    with raises_error(InputError, "value.unfit", connection="target", table="parent") as raised:
        copy(sqlite, target, "append")
    assert "key id=3" in str(raised.value)
    sqlite.run_sql("INSERT INTO parent VALUES (1, 'new')")
    copy(sqlite, target, "upsert")
    assert read_linked_tables(target) == ([(1, "new"), (2, "old"), (3, "new")], [(1, 1), (3, 3)])


def test_upsert_leaves_the_rows_of_an_inheriting_table_alone(sqlite, postgresql):
    postgresql.run_sql(
        LINKED_TABLES[0],
        LINKED_TABLES[2],
        "CREATE TABLE heir () INHERITS (parent)",
        "INSERT INTO heir VALUES (3, 'own')",
    )
    sqlite.run_sql(LINKED_TABLES[0], "INSERT INTO parent VALUES (1, 'new'), (2, 'old'), (3, 'new')")
    copy(sqlite, postgresql, "upsert")
    assert find_differences(sqlite, postgresql) == []
    assert postgresql.run_sql("SELECT * FROM heir") == [(3, "own")]


def test_a_table_without_transactions_is_not_written(sqlite, mysql):
    sqlite.run_sql(LINKED_TABLES[0])
    mysql.run_sql(f"{LINKED_TABLES[0]} ENGINE=MyISAM", LINKED_TABLES[2])
    with raises_error(UsageError, "table.not_transactional") as raised:
        copy(sqlite, mysql, "replace")
    assert "ENGINE=InnoDB" in str(raised.value)
    assert len(mysql.run_sql("SELECT * FROM parent")) == 2


def test_the_same_database_is_detected_under_another_address(source, new_database, tmp_path):
    source.run_sql(LINKED_TABLES[0])
    alias = source.url.replace("127.0.0.1", "localhost")
    if source.engine == "sqlite":
        (tmp_path / "link.db").hardlink_to(source.url.removeprefix("sqlite:///"))
        alias = f"sqlite:///{tmp_path}/link.db"
    with (
        connect(source.url, "a") as db,
        connect(alias, "b") as same,
        connect(new_database(source.engine).url, "c") as other,
    ):
        assert same.copy_operations.has_common_table(db, ["parent"])
        assert not other.copy_operations.has_common_table(db, ["parent"])


def test_tables_are_selected_by_names_and_globs(sqlite, new_database):
    sqlite.run_sql(*(f'CREATE TABLE "{name}" (n int)' for name in ("a1", "a2", "b", "c[1]", "etl_logs")))
    target = new_database("sqlite")
    with raises_error(UsageError, "table.no_match", table="a11") as raised:
        copy(sqlite, target, patterns=["b", "a11"])
    assert "mean a1?" in str(raised.value)
    with raises_error(UsageError, "parameter.conflict"):
        copy(sqlite, target, patterns=["a*"], where="n = 1")
    copy(sqlite, target, patterns=["a*", "c[1]", "e*"], unless_named=["etl_logs"])
    assert target.list_tables() == ["a1", "a2", "c[1]"]


def test_one_table_can_be_copied_with_columns_and_where(source, new_database):
    source.run_sql(*LINKED_TABLES, "UPDATE parent SET name = '5% :x' WHERE id = 2")
    target, selection = (
        new_database("sqlite"),
        {"patterns": ["parent"], "columns": ["name"], "where": "name LIKE '5% :x' -- why"},
    )
    copy(source, target, **selection)
    assert target.run_sql("SELECT * FROM parent") == [("5% :x",)]
    assert find_differences(source, target, **selection) == []
    with raises_error(UsageError, "column.not_found") as raised:
        copy(source, target, patterns=["parent"], columns=["nam"])
    assert "mean name?" in str(raised.value)


@pytest.mark.parametrize("if_exists", ["replace", "append", "upsert"])
def test_a_trigger_that_changes_a_value_fails_the_copy(sqlite, target, if_exists):
    trigger = {
        "mysql": ["CREATE TRIGGER shout BEFORE INSERT ON parent FOR EACH ROW SET NEW.name = upper(NEW.name)"],
        "postgresql": [
            "CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql"
            " AS 'BEGIN NEW.name = upper(NEW.name); RETURN NEW; END'",
            "CREATE TRIGGER shout BEFORE INSERT ON parent FOR EACH ROW EXECUTE FUNCTION shout()",
        ],
        "sqlite": [
            "CREATE TRIGGER shout AFTER INSERT ON parent BEGIN UPDATE parent SET name = upper(name); END"
        ],
    }
    target.run_sql(LINKED_TABLES[0], *trigger[target.engine])
    sqlite.run_sql(LINKED_TABLES[0], "INSERT INTO parent VALUES (1, 'LOUD'), (2, 'quiet')")
    with raises_error(InputError, "value.changed_by_trigger", column="name") as raised:
        copy(sqlite, target, if_exists)
    assert "key id=2" in str(raised.value)
    assert target.run_sql("SELECT * FROM parent") == []
    copy(sqlite, target, if_exists, patterns=["parent"], where="id = 1")
    assert target.run_sql("SELECT * FROM parent") == [(1, "LOUD")]


def test_a_resumed_copy_detects_a_table_that_it_finished_but_did_not_record(sqlite, target):
    sqlite.run_sql(LINKED_TABLES[0], LINKED_TABLES[2])
    copy(sqlite, target)
    with open_source_snapshot(sqlite) as tables, connect(target.url, "target", writable=True) as db:
        resumed = TableCopy(Writer(db), [Load(tables.sources["parent"], "parent")], new=["parent"])
        assert resumed.find_completed_write(*resumed.plans).read == 2
        target.run_sql("DELETE FROM parent")
        with raises_error(UsageError, "copy.table_appeared"):
            resumed.find_completed_write(*resumed.plans)
