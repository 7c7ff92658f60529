"""Tables in other schemas, names with dots, and names that differ only in case."""

import json
import secrets

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from subjob.databases import connect, statements
from subjob.errors import InputError, LockedError, ServiceError, UsageError
from subjob.schemas import Column, Schema, Type
from subjob.schemas.names import TableName, match_name
from subjob.tables import manifest
from tests.support.errors import raises_error
from tests.support.tables import dump, load

ITEMS = Schema([Column("id", Type.INTEGER, key=True), Column("name", length=9)])


def build_items(*names):
    return [pa.record_batch({"id": list(range(len(names))), "name": names})]


def build_search_path_url(database, path):
    return f"{database.url}?options=-csearch_path%3D{path}"


@pytest.fixture(params=["mysql", "postgresql"])
def server(request, new_database):
    return new_database(request.param)


@pytest.fixture
def mart(server):
    name = f"Mart_{secrets.token_hex(3)}"
    with connect(server.url, "a", True) as db:
        db.execute(f"CREATE SCHEMA {db.quote(name)}")
    return name


@given(st.text('a."é '), st.text('a."é ', min_size=1))
def test_any_name_survives_as_text(schema, name):
    assert TableName.parse(str(TableName(schema, name))) == (schema, name)


@pytest.mark.parametrize("text", ["a.b.c", "a.", ".a", '"a', '"a"b'])
def test_a_malformed_name_is_rejected(text):
    with raises_error(UsageError, "table.invalid_name"):
        TableName.parse(text)


def test_case_is_ignored_only_where_one_name_can_match():
    assert match_name("ID", ["id", "name"]) == "id"
    assert match_name("ID", ["id", "ID"]) == "ID"
    assert match_name("ID", ["id", "Id"]) is None


def test_a_table_in_another_schema_is_written_and_read(server, mart):
    table = f"{mart}.items"
    with connect(server.url, "a", True) as db:
        db.create_table("items", ITEMS)
        db.check_privileges(write=[table])
        with db.create_table_atomically(table, ITEMS) as name:
            db.insert(name, build_items("a"))
        assert db.upsert(table, build_items("b", "c"), ["id"]) == (1, 1)
        assert (db.count_rows(table), db.has_rows(table), db.has_rows(table, "id > 1")) == (2, True, False)
        db.add_column(table, Column("note"))
        assert (db.list_tables(), db.list_tables(mart.lower())) == (["items"], [table])
        assert db.resolve_table(table.upper()) == table
        with db.snapshot([table]):
            query = statements.select(db, table.lower(), ["NAME"], order_by=["ID"])
            assert db.execute(query).all() == [("b",), ("c",)]
    assert server.run_sql("SELECT * FROM items") == []


def test_foreign_keys_cross_schemas(server, mart):
    with connect(server.url, "a", True) as db:
        parent, child = f"{mart}.parent", f"{mart}.child"
        db.create_table(parent, ITEMS)
        db.insert(parent, build_items("a", "b"))
        for table in ("child", child):
            key = f"FOREIGN KEY (id) REFERENCES {db.quote_table(parent)} (id) ON DELETE CASCADE"
            db.execute(f"CREATE TABLE {db.quote_table(table)} (id int, {key})")
            assert [(key.table, key.parent) for key in db.describe_structure(table).foreign_keys] == [
                (table, parent)
            ]
        db.execute("INSERT INTO child VALUES (1)")
        with raises_error(InputError, "foreign_key.orphan_row", table="child"):
            db.replace(parent, build_items("a"))
        db.replace(parent, build_items("c", "d"))
    assert server.run_sql("SELECT * FROM child") == [(1,)]


def test_a_table_has_one_lock_under_all_its_names(server, mart):
    with connect(server.url, "a", True) as db, connect(server.url, "b", True) as other:
        db.lock("items")
        other.lock(f"{mart}.items")
        with pytest.raises(LockedError):
            other.lock(f"{db.default_schema}.ITEMS")
        assert db.copy_operations.has_common_table(other, ["items"], [f"{db.default_schema}.items"])
        assert not db.copy_operations.has_common_table(other, ["items"], [f"{mart}.items"])


def test_a_missing_schema_is_named(server):
    with connect(server.url, "a", True) as db, raises_error(InputError, "schema.not_found") as raised:
        db.check_privileges(write=["gone.items"])
    assert "gone" in raised.value.cause


def test_the_grants_name_the_schema(server, mart):
    with connect(server.url, "a", True) as db:
        db.create_table(f"{mart}.items", ITEMS)
        grants = [f"GRANT SELECT ON {db.quote_table(f'{mart}.items')} TO {{user}}"]
        grants += ["GRANT SELECT ON * TO {user}"] * (server.engine == "mysql")
    with connect(server.create_user(*grants).url, "a", True) as db, pytest.raises(ServiceError) as raised:
        db.check_privileges(append=[f"{mart}.items"])
    assert f"INSERT ON {mart}.items" in raised.value.remedy.replace('"', "").replace("`", "")


def test_a_name_with_a_dot_stands_in_quotes(database):
    with connect(database.url, "a", True) as db:
        db.create_table('"a.b"', ITEMS)
        db.upsert('"a.b"', build_items("x"), ["id"])
        assert db.upsert('"a.b"', build_items("y"), ["id"]) == (0, 1)
        assert db.list_tables() == [db.describe_structure('"a.b"').name] == ['"a.b"']
    assert database.list_tables() == ["a.b"]


def test_sqlite_has_no_schemas(new_database):
    with (
        connect(new_database("sqlite").url, "a") as db,
        raises_error(UsageError, "database.schemas_unsupported", connection="a", table="a.b") as raised,
    ):
        db.resolve_table("a.b")
    assert '"a.b"' in raised.value.remedy


def test_only_reads_follow_the_search_path(new_database):
    database = new_database("postgresql")
    database.run_sql("CREATE SCHEMA staging", "CREATE TABLE items AS SELECT 7 AS id")
    with connect(build_search_path_url(database, "staging,public"), "a", True) as db:
        assert (db.has_table("items"), db.find_table("items")) == (False, "public.items")
        db.drop_table("items")
        db.create_table("items", ITEMS)
        db.replace("items", build_items("a"))
        db.upsert("items", build_items("b"), ["id"])
    with (
        connect(build_search_path_url(database, "gone,public"), "a", True) as db,
        raises_error(InputError, "schema.not_found") as raised,
    ):
        db.create_table("items", ITEMS)
    assert "gone" in raised.value.cause
    assert database.run_sql("SELECT * FROM public.items, staging.items") == [(7, 0, "b")]


@pytest.mark.parametrize("stored_name", ["a.b", '"a.b"'], ids=["version 1", "version 2"])
def test_a_dump_keeps_a_name_with_a_dot(new_database, tmp_path, stored_name):
    source, target = new_database("sqlite"), new_database("sqlite")
    source.run_sql('CREATE TABLE "a.b" (id int)', 'INSERT INTO "a.b" VALUES (1)')
    dump(source, tmp_path / "dump")
    path = tmp_path / "dump" / manifest.NAME
    content = json.loads(path.read_text())
    assert content["format_version"] == 2
    del content["sha256"]
    content["format_version"] = 1 if stored_name == "a.b" else 2
    content["tables"][0]["structure"]["name"] = stored_name
    path.write_text(json.dumps(content | {"sha256": manifest._compute_digest(content)}))
    load(tmp_path / "dump", target)
    assert target.run_sql('SELECT * FROM "a.b"') == [(1,)]
