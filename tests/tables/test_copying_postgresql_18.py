"""The constraints that PostgreSQL 18 added.

An older server gets the closest constraint that it has, and a view ahead of pg_catalog in the search path
gives the rows of pg_constraint that version 18 has.
"""

import sqlalchemy as sa

from tests.support.tables import copy, find_differences, read_structure

EMULATED_CATALOGUE = [
    "CREATE SCHEMA version_18",
    r"""CREATE VIEW version_18.pg_constraint AS
        SELECT {columns}, conname NOT LIKE '%\_unenforced' AS conenforced,
            conname LIKE '%\_period' AS conperiod,
            CASE WHEN conname LIKE '%\_not\_null' THEN 'n' ELSE contype END AS contype
        FROM pg_catalog.pg_constraint""",
    "ALTER DATABASE {database} SET search_path = public, version_18, pg_catalog",
]


def create_schema(database, statements, emulation):
    if int(database.run_sql("SHOW server_version_num")[0][0]) >= 180000:
        database.run_sql(*statements)
        return
    names = database.run_sql(
        "SELECT attname FROM pg_attribute "
        "WHERE attrelid = 'pg_constraint'::regclass AND attnum > 0 AND attname <> 'contype'"
    )
    values = {"columns": ", ".join(name for (name,) in names), "database": sa.make_url(database.url).database}
    database.run_sql(*emulation, *(statement.format(**values) for statement in EMULATED_CATALOGUE))


def test_temporal_constraints_are_listed_as_not_carried(postgresql, new_database):
    tables = """
        CREATE TABLE rooms (id int4range, code int4range, during daterange,
            CONSTRAINT key_period PRIMARY KEY (id, during {0}),
            CONSTRAINT code_period UNIQUE (code, during {0}));
        CREATE TABLE stays (room int4range, during daterange,
            CONSTRAINT room_period FOREIGN KEY (room, {1} during) REFERENCES rooms (id, {1} during))"""
    create_schema(postgresql, [tables.format("WITHOUT OVERLAPS", "PERIOD")], [tables.format("", "")])
    postgresql.run_sql(
        "INSERT INTO rooms VALUES ('[1,2)', '[7,8)', '[2026-01-01,2026-02-01)')",
        "INSERT INTO stays SELECT id, during FROM rooms",
    )
    target = new_database("postgresql")
    assert copy(postgresql, target) == [
        "rooms: WITHOUT OVERLAPS of code_period",
        "rooms: WITHOUT OVERLAPS of key_period",
        "stays: foreign key room_period (PERIOD)",
    ]
    rooms = read_structure(target, "rooms")
    assert rooms.key == ("id", "during")
    assert [(index.columns, index.unique) for index in rooms.indexes] == [(("code", "during"), True)]
    assert read_structure(target, "stays").foreign_keys == ()
    assert find_differences(postgresql, target) == []


def test_a_foreign_key_that_is_not_enforced_does_not_cascade_in_the_copy(postgresql, target):
    tables = """
        CREATE TABLE parent (id int PRIMARY KEY);
        CREATE TABLE child (id int CONSTRAINT id_unenforced REFERENCES parent ON DELETE CASCADE {});
        INSERT INTO parent VALUES (1); INSERT INTO child VALUES (1)"""
    create_schema(postgresql, [tables.format("NOT ENFORCED")], [tables.format("")])
    assert copy(postgresql, target) == ["child: foreign key id_unenforced (NOT ENFORCED)"]
    assert read_structure(target, "child").foreign_keys == ()
    assert target.run_sql("DELETE FROM parent", "SELECT id FROM child") == [(1,)]


def test_the_nulls_under_an_unvalidated_not_null_constraint_are_copied(postgresql, target):
    table = "CREATE TABLE t (id int NOT NULL, n int); INSERT INTO t VALUES (1, NULL), (2, 5)"
    create_schema(
        postgresql,
        [table, "ALTER TABLE t ADD CONSTRAINT n_not_null NOT NULL n NOT VALID"],
        [
            table,
            "ALTER TABLE t ADD CONSTRAINT n_not_null CHECK (n IS NOT NULL) NOT VALID",
            "UPDATE pg_attribute SET attnotnull = true WHERE attrelid = 't'::regclass AND attname = 'n'",
        ],
    )
    assert copy(postgresql, target) == ["t: constraint n_not_null (NOT NULL NOT VALID)"]
    assert target.run_sql("SELECT * FROM t ORDER BY id") == [(1, None), (2, 5)]
    assert [field.nullable for field in read_structure(target, "t").fields] == [False, True]
