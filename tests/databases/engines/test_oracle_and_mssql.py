"""The SQL that is written for Oracle and SQL Server. No server runs it, so it is compared with known text."""

import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from types import SimpleNamespace

import oracledb
import pyarrow as pa
import pytest
import sqlalchemy as sa
from pymssql import _mssql
from sqlalchemy.dialects import mssql, oracle

from subjob.databases import statements
from subjob.databases.engines.mssql import Mssql
from subjob.databases.engines.oracle import Oracle
from subjob.databases.generic.rows import TableRows
from subjob.databases.generic.table_copy import find_missing_grant
from subjob.databases.loading import load_batches
from subjob.errors import InputError
from subjob.schemas import Column, Schema, Type
from subjob.schemas.physical import ForeignKey, Index, PhysicalTable, PhysicalType, build_table
from tests.support.errors import raises_error

TABLE = build_table(
    "mart.items",
    Schema(
        [
            Column("code", key=True),
            Column("order", length=20),
            Column("note"),
            Column("ratio", Type.FLOAT),
            Column("clock", Type.TIME),
            Column("moment", Type.TIMESTAMP),
            Column("instant", Type.TIMESTAMPTZ),
            Column("data", Type.BINARY),
        ]
    ),
)
KEY = ForeignKey("fk", "child", ("code",), "mart.items", ("code",), on_delete="CASCADE", on_update="RESTRICT")


def create_offline_database(database_class, url, version, schema):
    """A database whose dialect believes that it has connected, and which returns each query as its row."""
    dialect = sa.create_engine(url).dialect
    dialect.server_version_info, dialect.default_schema_name = version, schema

    class Offline(database_class):
        def _connect(self):
            return SimpleNamespace(dialect=dialect, connection=SimpleNamespace(driver_connection=None))

        def _set_up(self):
            pass

        def fetch_all(self, query):
            return [query]

    return Offline(sa.make_url(url), "erp", writable=True)


@pytest.fixture
def oracle_db():
    return create_offline_database(Oracle, "oracle+oracledb://", (19,), "app")


@pytest.fixture
def mssql_db():
    db = create_offline_database(Mssql, "mssql+pymssql://", (15,), "dbo")
    db.connection.dialect._setup_version_attributes()
    return db


def collapse_whitespace(sql):
    return " ".join(sql.split())


def build_sample_statements(db):
    return [
        db.ddl.build_add_column("items", TABLE["ratio"]),
        db.ddl.build_drop_column("items", "ratio"),
        *db.alter_operations.build_alter_columns(TABLE, [replace(TABLE["order"], size=30)]),
        *db.ddl.build_add_foreign_key(KEY),
        collapse_whitespace(db.fetch_first("code", "items", "ratio > 1")),
    ]


def test_oracles_statements(oracle_db):
    assert collapse_whitespace(oracle_db.ddl.build_create_statements(TABLE)[0]) == (
        'CREATE TABLE mart.items ( code VARCHAR2(255 CHAR) NOT NULL, "order" VARCHAR2(20 CHAR), note CLOB, '
        "ratio BINARY_DOUBLE, clock VARCHAR2(15 CHAR), moment TIMESTAMP, instant TIMESTAMP WITH TIME ZONE, "
        "data BLOB, PRIMARY KEY (code) )"
    )
    assert build_sample_statements(oracle_db) == [
        'ALTER TABLE "APP"."ITEMS" ADD ratio BINARY_DOUBLE',
        'ALTER TABLE "APP"."ITEMS" DROP COLUMN "RATIO"',
        'ALTER TABLE "MART"."ITEMS" MODIFY ("order" VARCHAR2(30 CHAR))',
        'ALTER TABLE "APP"."CHILD" ADD CONSTRAINT "FK" FOREIGN KEY ("CODE") '
        'REFERENCES "MART"."ITEMS" ("CODE") ON DELETE CASCADE',
        "SELECT code FROM items WHERE (ratio > 1 ) FETCH FIRST 1 ROWS ONLY",
    ]
    assert not oracle_db.ddl.supports_foreign_key(replace(KEY, on_update="CASCADE"))
    assert oracle_db.cast_sql(TABLE["instant"], "c") == "SYS_EXTRACT_UTC(c)"
    assert oracle_db.build_literal(b"\0\xff") == "HEXTORAW('00ff')"
    timestamp = datetime(2026, 1, 2, 7, 0, 0, 5, timezone(timedelta(hours=7)))
    assert (
        oracle_db.build_literal(timestamp)
        == "TO_TIMESTAMP('2026-01-02 00:00:00.000005', 'YYYY-MM-DD HH24:MI:SS.FF')"
    )


@pytest.mark.parametrize(("column", "empty"), [("note", ""), ("data", b"")])
def test_oracle_is_never_sent_an_empty_value(oracle_db, column, empty):
    with raises_error(InputError, "value.unfit", column=column, row=2) as raised:
        load_batches(oracle_db, TABLE, [pa.record_batch({"code": ["a", "b"], column: [None, empty]})])
    assert "key code=b" in raised.value.cause


def test_sql_servers_statements(mssql_db):
    exact = "COLLATE Latin1_General_100_BIN2"
    assert collapse_whitespace(mssql_db.ddl.build_create_statements(TABLE)[0]) == (
        f"CREATE TABLE [mart].[items] ( [code] NVARCHAR(255) {exact} NOT NULL, "
        f"[order] NVARCHAR(20) {exact} NULL, [note] NVARCHAR(max) {exact} NULL, "
        "[ratio] DOUBLE PRECISION NULL, [clock] TIME(6) NULL, [moment] DATETIME2(6) NULL, "
        "[instant] DATETIMEOFFSET(6) NULL, [data] VARBINARY(max) NULL, PRIMARY KEY ([code]) )"
    )
    assert build_sample_statements(mssql_db) == [
        "ALTER TABLE [dbo].[items] ADD [ratio] DOUBLE PRECISION NULL",
        "ALTER TABLE [dbo].[items] DROP COLUMN [ratio]",
        f"ALTER TABLE [mart].[items] ALTER COLUMN [order] NVARCHAR(30) {exact} NULL",
        "ALTER TABLE [dbo].[child] ADD CONSTRAINT [fk] FOREIGN KEY ([code]) "
        "REFERENCES [mart].[items] ([code]) ON DELETE CASCADE",
        "SELECT TOP 1 code FROM items WHERE (ratio > 1 )",
    ]
    assert [mssql_db.build_literal(value) for value in ("Hà's 5%", b"\0\xff", True)] == [
        "N'Hà''s 5%'",
        "0x00ff",
        "1",
    ]


def compile_for_driver(db, statement, parameters=None):
    """Return the SQL, the parameters and the compiled statement that SQLAlchemy gives to the driver."""
    compiled = statement.compile(dialect=db.connection.dialect, column_keys=parameters and list(parameters))
    state = compiled.construct_expanded_state(parameters)
    processors = {**compiled._bind_processors, **state.processors}
    values = {name: processors.get(name, lambda x: x)(value) for name, value in state.parameters.items()}
    return collapse_whitespace(state.statement), values, compiled


def render_for_pymssql(db, statement, parameters=None):
    sql, values, _ = compile_for_driver(db, statement, parameters)
    return _mssql.substitute_params(sql, values).decode()


def reflect_field(db, name, declared):
    return db.field_of_type(name, declared, declared.compile(db.dialect))


@pytest.mark.parametrize(
    ("declared", "template"),
    [
        (mssql.DATETIME(), "CAST(CAST({} AS DATETIME2) AS DATETIME)"),
        (mssql.SMALLDATETIME(), "CAST({} AS DATETIME2)"),
        (mssql.DATETIME2(7), "CAST({} AS DATETIME2)"),
    ],
    ids=["datetime", "smalldatetime", "datetime2"],
)
def test_sql_server_gets_timestamps_as_iso_text_in_a_cast(mssql_db, declared, template):
    table = PhysicalTable("t", (reflect_field(mssql_db, "at", declared),), ("at",))
    mssql_db.describe_table, mssql_db.find_table = lambda name: table, lambda name: name
    timestamp = datetime(2026, 1, 2, 7, 0, 0, 3000)
    expected = template.format("N'2026-01-02T07:00:00.003000'")
    rows = TableRows(mssql_db, "t", table.fields, table.key)
    assert render_for_pymssql(mssql_db, rows.table.insert(), {"at": timestamp}).endswith(
        f"VALUES ({expected})"
    )
    (condition,) = rows.iter_key_conditions(pa.record_batch({"at": [timestamp]}))
    assert render_for_pymssql(mssql_db, rows.table.delete().where(condition)).endswith(f"IN ({expected})")
    query = statements.select(mssql_db, "t", where={"at": timestamp})
    assert render_for_pymssql(mssql_db, query).endswith(f" = {expected}")
    assert mssql_db.render(query).endswith(f" = {expected}".replace("N'", "'"))


@pytest.mark.parametrize(
    ("value", "text", "type_name"),
    [
        (datetime(2026, 1, 2, 7, 0, 0, 5), "2026-01-02T07:00:00.000005", "DATETIME2"),
        (datetime(2026, 1, 2, tzinfo=UTC), "2026-01-02T00:00:00+00:00", "DATETIMEOFFSET"),
        (date(2026, 1, 2), "2026-01-02", "DATE"),
    ],
)
def test_a_users_dates_do_not_depend_on_sql_servers_dateformat(mssql_db, value, text, type_name):
    assert mssql_db.build_literal(value) == f"CAST('{text}' AS {type_name})"
    query, values = "SELECT [a:b] FROM t WHERE a = :one OR a IN :many", {"one": value, "many": [value]}
    cast = f"CAST(N'{text}' AS {type_name})"
    expected = f"SELECT [a:b] FROM t WHERE a = {cast} OR a IN ({cast})"
    assert render_for_pymssql(mssql_db, *statements.bind_parameters(mssql_db, query, values)) == expected
    assert collapse_whitespace(statements.inline_parameters(mssql_db, query, values)) == expected.replace(
        "N'", "'"
    )


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        (
            "SELECT a FROM t ORDER BY LEN(a) DESC",
            "WITH @ AS (SELECT a FROM t ORDER BY LEN(a) DESC OFFSET 0 ROWS ) #",
        ),
        ("SELECT TOP 3 a FROM t ORDER BY a", "WITH @ AS (SELECT TOP 3 a FROM t ORDER BY a ) #"),
        (
            "SELECT a FROM t ORDER BY a OFFSET 2 ROWS",
            "WITH @ AS (SELECT a FROM t ORDER BY a OFFSET 2 ROWS ) #",
        ),
        ("SELECT RANK() OVER (ORDER BY a) FROM t", "WITH @ AS (SELECT RANK() OVER (ORDER BY a) FROM t ) #"),
        (
            ";/* (a) SELECT */ with [x)] (a) AS (SELECT ')') SELECT [order] FROM t OPTION (MAXRECURSION 0);",
            "/* (a) SELECT */ with [x)] (a) AS (SELECT ')') , @ AS (SELECT [order] FROM t ) # "
            "OPTION (MAXRECURSION 0)",
        ),
    ],
)
def test_sql_server_nests_only_the_main_query(mssql_db, query, expected):
    expected = expected.replace("@", "etl_query (c0)").replace("#", "SELECT c0 FROM etl_query")
    assert (
        collapse_whitespace(mssql_db.build_select_from_query(mssql_db.render(query), ["a"], ", ".join))
        == expected
    )


@pytest.mark.parametrize(
    "main_query",
    ["SELECT n, m FROM b ORDER BY n -- last", "(SELECT n, m FROM b) UNION (SELECT 2, 4) ORDER BY 1"],
)
def test_sql_servers_form_of_a_with_query_is_standard_sql(mssql_db, new_database, main_query):
    query = f"WITH a (n) AS (SELECT 1 UNION SELECT 2), b AS (SELECT n, n * 2 AS m FROM a) -- )\n{main_query}"
    nested_query = mssql_db.build_select_from_query(query, ["n", "m"], lambda names: f"{names[1]} + 1")
    assert nested_query.count("WITH") == 1
    assert sorted(new_database("postgresql").run_sql(nested_query)) == [(3,), (5,)]


def test_a_unique_index_on_sql_server_allows_several_nulls(mssql_db):
    indexes = (Index("a", ("code", "order"), True), Index("b", ("code",), True), Index("c", ("order",)))
    assert mssql_db.ddl.build_post_load_statements(replace(TABLE, indexes=indexes)) == [
        "CREATE UNIQUE INDEX [a] ON [mart].[items] ([code], [order]) WHERE [order] IS NOT NULL",
        "CREATE UNIQUE INDEX [b] ON [mart].[items] ([code])",
        "CREATE INDEX [c] ON [mart].[items] ([order])",
    ]


@pytest.mark.parametrize(
    ("declared", "expected"),
    [(sa.CHAR(5), oracledb.DB_TYPE_CHAR), (sa.NCHAR(5), oracledb.DB_TYPE_NCHAR), (oracle.VARCHAR2(5), None)],
    ids=["char", "nchar", "varchar2"],
)
def test_oracle_compares_a_char_key_with_blank_padding(oracle_db, declared, expected):
    rows = TableRows(oracle_db, "t", [reflect_field(oracle_db, "code", declared)], ["code"])
    (condition,) = rows.iter_key_conditions(pa.record_batch({"code": ["a", "bc"]}))
    _, values, compiled = compile_for_driver(oracle_db, rows.table.delete().where(condition))
    assert list(values.values()) == ["a", "bc"]
    assert list(compiled._get_set_input_sizes_lookup().values()) == [expected, expected]
    table = PhysicalTable("t", tuple(rows.fields))
    oracle_db.describe_table, oracle_db.find_table = lambda name: table, lambda name: name
    query = statements.select(oracle_db, "t", where=[("code", "=", "a"), ("code", "in", ["bc"])])
    assert (
        list(compile_for_driver(oracle_db, query)[2]._get_set_input_sizes_lookup().values()) == [expected] * 2
    )


@pytest.mark.parametrize(
    ("precision", "scale", "expected"),
    [(126, -127, Decimal), (5, -2, Decimal), (10, 2, Decimal), (10, 0, None), (0, -127, oracledb.STRING)],
    ids=["float", "negative_scale", "decimal", "integer", "unlimited"],
)
def test_oracles_numbers_are_never_fetched_as_floats(oracle_db, precision, scale, expected):
    default_handler = oracle_db.connection.dialect._generate_connection_outputtype_handler()
    oracle_db.driver = SimpleNamespace(outputtypehandler=default_handler)
    oracle_db.connection.exec_driver_sql = oracle_db.connection.commit = lambda *_: None
    Oracle._set_up(oracle_db)
    cursor = SimpleNamespace(arraysize=100, var=lambda fetch_type, *_, **__: fetch_type)
    assert (
        oracle_db.driver.outputtypehandler(cursor, "N", oracledb.DB_TYPE_NUMBER, 0, precision, scale)
        == expected
    )


@pytest.mark.parametrize(
    ("declared", "prefix", "expected"),
    [(oracle.NVARCHAR2(5), "N", "a "), (oracle.VARCHAR2(5), "", "a "), (sa.NCHAR(5), "N", "a")],
    ids=["nvarchar2", "varchar2", "nchar"],
)
def test_oracles_collation_samples_have_the_columns_character_set(oracle_db, declared, prefix, expected):
    queries = []
    oracle_db.execute = lambda query: (
        queries.append(collapse_whitespace(query)) or SimpleNamespace(scalar=lambda: 2)
    )
    assert oracle_db.compute_collation_keys("t", reflect_field(oracle_db, "code", declared), ["a "]) == [
        expected
    ]
    assert queries[0] == (
        'SELECT COUNT(DISTINCT id) FROM (SELECT "CODE" AS id FROM "APP"."T" WHERE 1 = 0 '
        f"UNION ALL SELECT {prefix}'e' FROM DUAL UNION ALL SELECT {prefix}'E' FROM DUAL) samples"
    )


@pytest.mark.parametrize(
    ("engine", "declared", "expected"),
    [
        ("oracle_db", oracle.NUMBER(10, 2), (PhysicalType.DECIMAL, 10, 2)),
        ("oracle_db", oracle.NUMBER(), (PhysicalType.DECIMAL, None, None)),
        ("oracle_db", oracle.NUMBER(5, -2), (PhysicalType.DECIMAL, None, None)),
        ("oracle_db", sa.INTEGER(), (PhysicalType.DECIMAL, 38, 0)),
        ("oracle_db", oracle.FLOAT(), (PhysicalType.DECIMAL, None, None)),
        ("oracle_db", oracle.DATE(), (PhysicalType.TIMESTAMP, None, 0)),
        ("oracle_db", oracle.TIMESTAMP(local_timezone=True), (PhysicalType.TIMESTAMPTZ, None, 6)),
        ("oracle_db", oracle.RAW(16), (PhysicalType.BINARY, 16, None)),
        ("oracle_db", oracle.INTERVAL(), (PhysicalType.OTHER, None, None)),
        ("mssql_db", mssql.MONEY(), (PhysicalType.DECIMAL, 19, 4)),
        ("mssql_db", mssql.BIT(), (PhysicalType.BOOLEAN, None, None)),
        ("mssql_db", mssql.DATETIMEOFFSET(), (PhysicalType.TIMESTAMPTZ, None, 6)),
        ("mssql_db", mssql.UNIQUEIDENTIFIER(), (PhysicalType.UUID, None, None)),
        ("mssql_db", mssql.SQL_VARIANT(), (PhysicalType.OTHER, None, None)),
    ],
    ids=repr,
)
def test_a_reflected_type_gets_its_kind(request, engine, declared, expected):
    db = request.getfixturevalue(engine)
    field = db.field_of_type("c", declared, declared.compile(db.dialect))
    assert (field.kind, field.size, field.scale) == expected


@pytest.fixture
def catalogue():
    """A SQLite database for a model of the server's catalogue."""
    with closing(sqlite3.connect(":memory:")) as connection:
        yield connection


@pytest.mark.parametrize(
    ("table", "granting_view", "privilege", "may_hide_keys"),
    [
        ("items", "user_tab_privs_made", "SELECT", False),
        ("items", "user_tab_privs_made", "REFERENCES", True),
        ("items", "user_col_privs_made", "REFERENCES", True),
        ("mart.items", "session_privs", "CREATE SESSION", True),
        ("mart.items", "session_privs", "SELECT ANY TABLE", False),
        ("mart.without_key", "session_privs", "CREATE SESSION", False),
    ],
)
def test_oracle_may_hide_keys_from_another_schema(
    oracle_db, catalogue, table, granting_view, privilege, may_hide_keys
):
    catalogue.execute("CREATE TABLE all_constraints (owner, table_name, constraint_type, user)")
    for owner in ("APP", "MART"):
        catalogue.execute("INSERT INTO all_constraints VALUES (?, 'ITEMS', 'P', 'APP')", [owner])
    for view in ("user_tab_privs_made", "user_col_privs_made", "session_privs"):
        catalogue.execute(f"CREATE TABLE {view} (table_name, privilege)")
    catalogue.execute(f"INSERT INTO {granting_view} VALUES ('ITEMS', ?)", [privilege])
    oracle_db.fetch_all = lambda query, parameters: catalogue.execute(query, parameters).fetchall()
    assert bool(find_missing_grant(oracle_db, table, [])) == may_hide_keys


@pytest.mark.parametrize(
    ("is_referenced", "permission", "may_hide_keys"),
    [(0, "", False), (1, "", True), (None, "", True), (1, "SELECT", False), (1, "VIEW DEFINITION", False)],
)
def test_sql_server_may_hide_the_keys_to_a_referenced_table(
    mssql_db, catalogue, is_referenced, permission, may_hide_keys
):
    functions = {
        "OBJECT_ID": {"[mart].[items]": 7}.get,
        "OBJECTPROPERTY": lambda object_id, name: is_referenced if object_id == 7 else None,
        "DB_NAME": lambda: "erp",
        "QUOTENAME": "[{}]".format,
        "HAS_PERMS_BY_NAME": lambda database, scope, name: name == permission,
    }
    for name, function in functions.items():
        catalogue.create_function(name, -1, function)
    mssql_db.fetch_all = lambda query, parameters: catalogue.execute(query, parameters).fetchall()
    assert bool(find_missing_grant(mssql_db, "mart.items", [])) == may_hide_keys
