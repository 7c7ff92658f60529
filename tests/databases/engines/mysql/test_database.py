"""MySQL 8's behaviour, on a MariaDB with its settings or with samples of its catalogue."""

import struct
from contextlib import contextmanager

import pyarrow as pa
import pytest

from subjob.databases import connect
from subjob.databases.engines.mysql import catalogue, structure
from subjob.errors import UsageError
from subjob.schemas.physical import Default, PhysicalColumn, PhysicalTable, PhysicalType
from subjob.schemas.validation import validate_values
from subjob.writing.planning import resolve_table_names
from subjob.writing.structure.translate import translate_tables
from tests.support.errors import raises_error
from tests.support.tables import copy, find_differences


@pytest.fixture
def mysql(new_database):
    return new_database("mysql")


@contextmanager
def override_global_variable(database, name, value):
    ((previous_value,),) = database.run_sql(f"SELECT @@global.{name}")
    database.run_sql(f"SET GLOBAL {name} = {value!r}")
    try:
        yield
    finally:
        database.run_sql(f"SET GLOBAL {name} = {previous_value!r}")


def test_an_old_schema_is_copied_to_a_strict_server(mysql, new_database):
    target = new_database("mysql")
    mysql.run_sql(
        "SET sql_mode = ''",
        "CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY, boss int, seen datetime NOT NULL DEFAULT 0,"
        " FOREIGN KEY (boss) REFERENCES t (id))",
        "INSERT INTO t VALUES (1, 1, now())",
    )
    is_mariadb = mysql.run_sql("SHOW VARIABLES LIKE 'innodb_force_primary_key'")
    with (
        override_global_variable(target, "sql_mode", "STRICT_TRANS_TABLES,NO_ZERO_DATE,ONLY_FULL_GROUP_BY"),
        override_global_variable(
            target, "innodb_force_primary_key" if is_mariadb else "sql_require_primary_key", 1
        ),
    ):
        assert copy(mysql, target) == []
        mysql.run_sql(
            "INSERT INTO t VALUES (2, 1, now())", "SET sql_mode = ''", "ALTER TABLE t AUTO_INCREMENT = 9"
        )
        assert copy(mysql, target, "upsert") == []
    assert find_differences(mysql, target) == []


def test_a_server_that_ignores_the_case_of_table_names(mysql):
    with connect(mysql.url, "a") as db, connect(mysql.url, "b") as other:
        db.ddl._ignores_table_case = other.ddl._ignores_table_case = True
        assert db.try_lock("Orders") and not other.try_lock("orders")
        with raises_error(UsageError, "table.duplicate_name"):
            resolve_table_names(db, ["t", "T"])


@pytest.mark.parametrize(
    ("native", "listed", "extra", "expected"),
    [
        ("varchar(9)", "'a'", "", Default("value", "'a'")),
        ("varchar(9)", "NULL", "", Default("value", "NULL")),
        ("varbinary(9)", "0x6162", "", Default("value", "6162")),
        ("datetime(3)", "CURRENT_TIMESTAMP(3)", "DEFAULT_GENERATED", Default("now")),
        ("text", r"_utf8mb4\'it\\\'s\'", "DEFAULT_GENERATED", Default("value", "it's")),
        ("text", r"_utf8mb3\'LefÃ¨vre\'", "DEFAULT_GENERATED", Default("value", "Lefèvre")),
        ("json", "json_array()", "DEFAULT_GENERATED", Default("expression", "json_array()")),
    ],
)
def test_defaults_as_mysql_lists_them(native, listed, extra, expected):
    collation = "utf8mb4_0900_ai_ci" if native in ("varchar(9)", "text") else None
    field = catalogue._parse_column("MySQL", "c", native, collation, "YES", listed, extra, "")
    assert (field.default, field.generated) == (expected, False)


def test_a_definition_as_mysql_shows_it(mysql):
    definition = """CREATE TABLE `t` (
  `n` int DEFAULT NULL /*!80023 INVISIBLE */,
  `flag` tinyint(1) DEFAULT NULL COMMENT 'subjob: boolean',
  `COMMENT` longtext COLLATE utf8mb4_0900_bin,
  CONSTRAINT `t_chk_1` CHECK (json_valid(`COMMENT`)),
  CONSTRAINT `t_chk_2` CHECK ((`n` > 0)),
  CONSTRAINT `t_chk_3` CHECK ((`n` < 9)) /*!80016 NOT ENFORCED */
) ENGINE=InnoDB AUTO_INCREMENT=7 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci"""
    mysql.run_sql("CREATE TABLE t (n int, flag bool, `COMMENT` longtext)")
    with connect(mysql.url, "test") as db:
        table = structure.describe_structure(db, db.describe_table("t"), definition)
        bits = db.ddl.build_value(PhysicalColumn("b", PhysicalType.BITS), "01")
    assert (table["COMMENT"].kind, table.checks, table.next_serial) == (PhysicalType.JSON, ("(`n` > 0)",), 7)
    assert table.unsupported == ("invisibility of columns or indexes", "checks that are not enforced")
    assert bits == "('01')"  # a LONGTEXT's default must be an expression


def test_an_invisible_row_id_is_not_used_as_a_key(mysql, new_database):
    target = new_database("mysql")
    for database, name in ((mysql, "An"), (target, "Bo")):
        database.run_sql(
            "CREATE TABLE t (my_row_id bigint unsigned AUTO_INCREMENT INVISIBLE PRIMARY KEY, name text)",
            f"INSERT INTO t VALUES ('{name}')",
        )
    with raises_error(UsageError, "table.key_required"):
        copy(mysql, target, "upsert")
    assert copy(mysql, target, "append") == []
    assert target.run_sql("SELECT name FROM t ORDER BY name") == [("An",), ("Bo",)]
    target.run_sql("DELETE FROM t WHERE name = 'Bo'")
    assert find_differences(mysql, target) == []


def test_a_table_without_a_key_reaches_a_server_that_requires_one(mysql, new_database):
    source = new_database("postgresql")
    source.run_sql(
        "CREATE TABLE t (n int)", "INSERT INTO t VALUES (1), (1)", "CREATE TABLE u (my_row_id int)"
    )
    is_mariadb = mysql.run_sql("SHOW VARIABLES LIKE 'innodb_force_primary_key'")
    with override_global_variable(
        mysql, "innodb_force_primary_key" if is_mariadb else "sql_require_primary_key", 1
    ):
        with raises_error(UsageError, "table.primary_key_required", table="u"):
            copy(source, mysql)
        assert mysql.list_tables() == []
        assert copy(source, mysql, patterns=["t"]) == []
    assert mysql.run_sql("SELECT * FROM t") == [(1,), (1,)]
    assert find_differences(source, mysql, patterns=["t"]) == []


def test_a_vector_is_bytes_where_the_server_has_no_vectors(mysql):
    field = catalogue._parse_column("MySQL", "v", "vector(3)", None, "YES", None, "", "")
    three_floats = pa.array([struct.pack("<3f", 1, 2, 3)])
    assert validate_values(field, three_floats, None) == three_floats
    with connect(mysql.url, "test") as db:
        db.connection.dialect.server_version_info = (8, 4, 2)
        table = translate_tables([PhysicalTable("t", (field,), product=db.product)], db, {})["t"]
        assert "`v` varbinary(12)" in db.ddl.build_create_statements(table)[0]
        assert table.unsupported == ("the type vector(3) of v",)
        db.connection.dialect.server_version_info = (12, 0, 0)
        assert db.ddl.has_native_type(field)
