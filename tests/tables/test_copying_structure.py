"""Keys, defaults, indexes, foreign keys and counters are copied. Unsupported features are listed."""

from hashlib import sha256

import pytest
import sqlalchemy as sa

from subjob.errors import InputError, ServiceError
from tests.support.errors import raises_error
from tests.support.tables import copy, dump, execute_ansi_sql, find_differences, load, read_structure

SERIAL = {
    "mysql": "bigint unsigned AUTO_INCREMENT PRIMARY KEY",
    "postgresql": "bigserial PRIMARY KEY",
    "sqlite": "INTEGER PRIMARY KEY AUTOINCREMENT",
}


def make_shop(database):
    number = "bigint unsigned" if database.engine == "mysql" else "bigint"
    cycle = 'FOREIGN KEY (boss) REFERENCES "Member" ("memberId")'
    inline = f", {cycle}" if database.engine == "sqlite" else ""
    execute_ansi_sql(
        database,
        f"CREATE TABLE store (id int PRIMARY KEY, boss {number}{inline})",
        f'CREATE TABLE "Member" ("memberId" {SERIAL[database.engine]}, store int, email varchar(20) NOT NULL,'
        " tier varchar(9) DEFAULT 'it''s', none varchar(9) DEFAULT NULL, word varchar(9) DEFAULT 'NULL',"
        " points decimal(5,2) DEFAULT -1.5, joined timestamp NULL DEFAULT CURRENT_TIMESTAMP, UNIQUE (email),"
        " FOREIGN KEY (store) REFERENCES store (id) ON DELETE CASCADE ON UPDATE SET NULL)",
        'CREATE INDEX by_tier ON "Member" (tier, points DESC)',
        "INSERT INTO store VALUES (1, NULL)",
        """INSERT INTO "Member" (store, email) VALUES (1, 'a'), (1, 'b'), (1, 'c')""",
        """DELETE FROM "Member" WHERE email = 'c'""",
        "UPDATE store SET boss = 2",
        *[f"ALTER TABLE store ADD {cycle}"] * (database.engine != "sqlite"),
    )


def test_the_structure_is_copied(source, target):
    make_shop(source)
    loses_collation = source.engine == "mysql" != target.engine
    assert copy(source, target) == ["Member: the case-insensitive key on email"] * loses_collation
    assert find_differences(source, target) == []
    member, store = read_structure(target, "Member"), read_structure(target, "store")
    assert (member.key, store.key) == (("memberId",), ("id",))
    assert not member["email"].nullable
    indexes = {(index.columns, index.unique, index.descending) for index in member.indexes}
    assert indexes >= {(("email",), True, ()), (("tier", "points"), False, ("points",))}
    assert "by_tier" in [index.name for index in member.indexes]
    assert [(key.parent, key.on_delete, key.on_update) for key in member.foreign_keys] == [
        ("store", "CASCADE", "SET NULL")
    ]
    assert [(key.columns, key.parent, key.parent_columns) for key in store.foreign_keys] == [
        (("boss",), "Member", ("memberId",))
    ]
    added = execute_ansi_sql(
        target,
        """INSERT INTO "Member" (email) VALUES ('d')""",
        """SELECT * FROM "Member" WHERE email = 'd'""",
    )[0]
    assert (*added[:6], float(added[6])) == (4, None, "d", "it's", None, "NULL", -1.5)
    assert added[7] is not None


@pytest.mark.parametrize("if_exists", ["replace", "upsert", "append"])
def test_tables_in_a_cycle_are_refilled_together(source, target, if_exists):
    make_shop(source)
    copy(source, target)
    if if_exists == "append":
        execute_ansi_sql(target, "UPDATE store SET boss = NULL", 'DELETE FROM "Member"', "DELETE FROM store")
    execute_ansi_sql(
        source,
        "INSERT INTO store VALUES (2, NULL)",
        """INSERT INTO "Member" (store, email) VALUES (2, 'e'), (2, 'f')""",
        "UPDATE store SET boss = 4",
        """DELETE FROM "Member" WHERE email = 'f'""",
    )
    before = read_structure(target, "Member")
    assert copy(source, target, if_exists) == []
    assert find_differences(source, target) == []
    after = read_structure(target, "Member")
    assert (after.foreign_keys, after.indexes, after.next_serial) == (before.foreign_keys, before.indexes, 6)


def test_a_reader_with_select_alone_sees_the_whole_structure(mysql, postgresql, new_database):
    make_shop(mysql)
    reader = mysql.create_user("GRANT SELECT ON * TO {user}")
    assert copy(reader, postgresql) == ["Member: the case-insensitive key on email"]
    assert len(read_structure(postgresql, "Member").foreign_keys) == 1
    target = new_database("mysql")
    (unsupported,) = copy(
        postgresql.create_user("GRANT SELECT ON ALL TABLES IN SCHEMA public TO {user}"), target
    )
    assert "numbering continues after the highest" in unsupported
    assert read_structure(target, "Member").next_serial == 3
    assert len(read_structure(target, "store").foreign_keys) == 1


def test_unsupported_features_are_listed(source, target):
    trigger = {
        "mysql": "FOR EACH ROW SET @seen = 1",
        "postgresql": "FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()",
        "sqlite": "BEGIN SELECT 1; END",
    }[source.engine]
    source.run_sql(
        "CREATE TABLE t (a int PRIMARY KEY CHECK (a > 0), b int DEFAULT (abs(-2)),"
        " c int GENERATED ALWAYS AS (a + 1) STORED)",
        "INSERT INTO t (a) VALUES (1)",
        "CREATE VIEW v AS SELECT a FROM t",
        "CREATE TABLE etl_cdc_changes (n int)",
        *(f"CREATE TRIGGER {name} BEFORE UPDATE ON t {trigger}" for name in ("watch", "etl_cdc_t")),
    )
    unsupported = copy(source, target)
    assert unsupported[:3] == ["view v", "t: trigger watch", "t: the expression of c (but its values are)"]
    assert target.list_tables() == ["t"]
    assert target.run_sql("SELECT * FROM t") == [(1, 2, 2)]
    if source.engine == target.engine:
        assert unsupported[3:] == []
        assert target.run_sql("INSERT INTO t (a) VALUES (5)", "SELECT b FROM t WHERE a = 5") == [(2,)]
        with pytest.raises(sa.exc.DBAPIError):
            target.run_sql("INSERT INTO t (a) VALUES (0)")
    else:
        assert [what.split()[1] for what in unsupported[3:]] == ["check", "default"]
    source.run_sql("DELETE FROM t")
    copy(target, source, "replace", patterns=["t"], where="a = 1")  # the generated column is not written
    assert source.run_sql("SELECT * FROM t") == [(1, 2, 2)]


@pytest.mark.parametrize(
    ("engine", "statements"),
    [
        (
            "mysql",
            [
                "CREATE TABLE t (a text, n int AUTO_INCREMENT,"
                " b varchar(9) COLLATE latin1_swedish_ci DEFAULT 'é', g point NOT NULL,"
                " e varchar(3) DEFAULT '🙂', x varbinary(3) DEFAULT X'FF00', f bit(3) DEFAULT 2,"
                " y blob DEFAULT NULL,"
                " u timestamp(3) NOT NULL DEFAULT now(3) ON UPDATE now(3), PRIMARY KEY (a(9)), KEY (n),"
                " FULLTEXT words (a), SPATIAL (g))",
                "INSERT INTO t (a, g) VALUES ('a', POINT(1, 2))",
            ],
        ),
        (
            "postgresql",
            [
                'CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, a text COLLATE "C",'
                " b int[] DEFAULT '{1}', x bytea DEFAULT '\\xff',"
                " up int REFERENCES t DEFERRABLE INITIALLY DEFERRED, u uuid DEFAULT gen_random_uuid(),"
                " f boolean DEFAULT false)",
                "CREATE UNIQUE INDEX folded ON t (lower(a)) WHERE a <> ''",
                "CREATE INDEX ON t USING gin (b)",
                "INSERT INTO t (a) VALUES ('a')",
            ],
        ),
        (
            "sqlite",
            [
                "CREATE TABLE t (id INTEGER PRIMARY KEY AUTOINCREMENT, -- a (comment,"
                " too\n a TEXT COLLATE NOCASE CHECK (a <> ',)'), x BLOB DEFAULT X'FF',"
                " up INT REFERENCES T DEFERRABLE INITIALLY DEFERRED)",
                "CREATE UNIQUE INDEX folded ON t (lower(a)) WHERE a <> ''",
                "INSERT INTO t (a) VALUES ('a')",
            ],
        ),
    ],
)
def test_an_engines_own_features_survive_within_it(new_database, engine, statements, tmp_path):
    source, target = new_database(engine), new_database(engine)
    source.run_sql(*statements)
    dump(source, tmp_path / "dump")
    assert load(tmp_path / "dump", target) == []
    assert read_structure(target, "t") == read_structure(source, "t")
    assert copy(target, source, "upsert") == []
    assert find_differences(source, target) == []
    for other in {"mysql", "postgresql", "sqlite"} - {engine}:
        elsewhere = new_database(other)
        assert load(tmp_path / "dump", elsewhere) != []
        assert find_differences(source, elsewhere) == []


@pytest.mark.parametrize(
    ("engine", "comments"),
    [
        ("mysql", ["ALTER TABLE a COMMENT 'PARTITION BY'", "ALTER TABLE b MODIFY n int COMMENT 'why'"]),
        ("postgresql", ["COMMENT ON TABLE a IS 'what'", "COMMENT ON COLUMN b.n IS 'why'"]),
    ],
)
def test_comments_and_others_grants_are_listed(new_database, sqlite, engine, comments):
    source = new_database(engine)
    source.run_sql(*(f"CREATE TABLE {name} (n int)" for name in "abc"), *comments)
    reader = source.create_user(*(f"GRANT SELECT ON {name} TO {{user}}" for name in "abc"))
    assert copy(reader, sqlite) == ["a, b: comments"]
    assert copy(source, new_database("sqlite")) == ["a, b: comments", "a, b, c: grants"]


def test_a_table_without_columns_is_listed_or_refused_by_name(postgresql, sqlite):
    postgresql.run_sql("CREATE TABLE hollow ()", "CREATE TABLE t (n int UNIQUE DEFERRABLE)")
    assert copy(postgresql, sqlite) == ["table hollow (no columns)", "t: deferrability of t_n_key"]
    with raises_error(InputError, "table.no_columns", connection="source", table="hollow"):
        copy(postgresql, sqlite, patterns=["hollow"])


def test_an_empty_tables_default_keeps_its_emoji(mysql, sqlite):
    mysql.run_sql("CREATE TABLE t (mood varchar(5) DEFAULT '😀?')")
    copy(mysql, sqlite)
    assert sqlite.run_sql("INSERT INTO t DEFAULT VALUES", "SELECT * FROM t") == [("😀?",)]


def test_a_default_that_the_catalogue_garbles_is_listed_rather_than_changed(mysql, sqlite):
    mysql.run_sql("CREATE TABLE t (mood varchar(5) NOT NULL DEFAULT '😀')")
    assert copy(mysql, sqlite) == ["t: default of mood"]
    assert read_structure(sqlite, "t")["mood"].default is None


def test_names_that_collide_in_the_target_are_made_distinct(mysql, postgresql, new_database):
    mysql.run_sql(*(f"CREATE TABLE {name} (id int PRIMARY KEY, n int, KEY b (n))" for name in "abc"))
    assert copy(mysql, postgresql) == []
    assert [read_structure(postgresql, name).indexes[0].name for name in "abc"] == ["a_b", "b_b", "c_b"]
    postgresql.run_sql(
        *(f"ALTER TABLE {name} ADD CONSTRAINT up FOREIGN KEY (n) REFERENCES a" for name in "bc")
    )
    target = new_database("mysql")
    assert copy(postgresql, target) == []
    assert [read_structure(target, name).foreign_keys[0].name for name in "bc"] == ["up", "c_up"]


def test_mysqls_limits_on_keys_and_rows_are_met(postgresql, mysql):
    wide = ", ".join(f"c{n} varchar(255)" for n in range(80))
    postgresql.run_sql(
        f"CREATE TABLE p (a text, b text, c text UNIQUE, d varchar(9000), e text, {wide}, PRIMARY KEY (a,"
        " b))",
        "CREATE INDEX ON p (e, d, c0, c1, c2)",
        "CREATE TABLE child (n smallserial, a text, b text, FOREIGN KEY (a, b) REFERENCES p)",
        "INSERT INTO p VALUES ('a', 'b', 'c', repeat('é', 9000), 'e')",
        "INSERT INTO child (a, b) VALUES ('a', 'b')",
    )
    assert copy(postgresql, mysql) == ["child: the numbering of n"]
    assert find_differences(postgresql, mysql) == []


def test_a_foreign_key_that_cannot_be_created_is_listed(sqlite, target):
    sqlite.run_sql(
        "CREATE TABLE p (id int PRIMARY KEY, n int)",
        "CREATE TABLE c (orphan int REFERENCES p, loose int REFERENCES p (n), lost int REFERENCES gone (id))",
        "INSERT INTO c VALUES (7, NULL, NULL)",
    )
    unsupported = "\n".join(copy(sqlite, target))
    assert all(
        why in unsupported
        for why in ("orphan=7 would have no parent in p", "no unique key of p", "has no gone")
    )
    assert find_differences(sqlite, target) == []


def test_a_key_past_the_signed_range_keeps_its_value(mysql, postgresql):
    mysql.run_sql(f"CREATE TABLE t (id {SERIAL['mysql']})", f"INSERT INTO t VALUES ({2**63 + 5})")
    assert copy(mysql, postgresql) == ["t: the numbering of id"]
    assert postgresql.run_sql("SELECT id FROM t") == [(2**63 + 5,)]


def test_an_auto_increment_key_of_zero_stays_zero(sqlite, mysql):
    sqlite.run_sql("CREATE TABLE t (id INTEGER PRIMARY KEY)", "INSERT INTO t VALUES (0), (-1), (1)")
    copy(sqlite, mysql)
    assert mysql.run_sql("INSERT INTO t VALUES ()", "SELECT id FROM t ORDER BY id") == [
        (-1,),
        (0,),
        (1,),
        (2,),
    ]


def test_partitions_and_inheriting_tables_are_copied_once(postgresql, sqlite):
    postgresql.run_sql(
        "CREATE TABLE whole (n int) PARTITION BY LIST (n)",
        "CREATE TABLE part PARTITION OF whole DEFAULT",
        "CREATE TABLE parent (n int)",
        "CREATE TABLE heir () INHERITS (parent)",
        *(f"INSERT INTO {table} VALUES (1)" for table in ("whole", "parent", "heir")),
    )
    assert copy(postgresql, sqlite) == ["heir: inheritance", "whole: partitioning"]
    assert sqlite.list_tables() == ["heir", "parent", "whole"]
    assert all(sqlite.run_sql(f"SELECT n FROM {table}") == [(1,)] for table in sqlite.list_tables())


def test_missing_privileges_on_a_sequence_are_reported(sqlite, postgresql):
    sqlite.run_sql("CREATE TABLE t (id INTEGER PRIMARY KEY)", "INSERT INTO t VALUES (7)")
    postgresql.run_sql("CREATE TABLE t (id int GENERATED BY DEFAULT AS IDENTITY (START 100))")
    (unsupported,) = copy(sqlite, postgresql.create_user("GRANT ALL ON t TO {user}"), "append")
    assert unsupported.startswith("t: the next number (")
    assert copy(sqlite, postgresql, "append") == []
    assert postgresql.run_sql("INSERT INTO t DEFAULT VALUES RETURNING id") == [(100,)]  # never moved back


@pytest.mark.parametrize(
    ("engine", "columns", "target_engine"),
    [
        ("mysql", "v date DEFAULT '2020-00-00'", "postgresql"),
        ("mysql", "v datetime NOT NULL DEFAULT 0", "postgresql"),
        ("postgresql", "v interval DEFAULT '1 day'", "mysql"),
        ("postgresql", "v float8 DEFAULT 'NaN'", "mysql"),
        ("sqlite", "v int DEFAULT 'none'", "postgresql"),
    ],
)
def test_a_default_that_the_target_cannot_hold_is_listed(new_database, engine, columns, target_engine):
    source = new_database(engine)
    execute_ansi_sql(source, f"CREATE TABLE t ({columns})")
    (unsupported,) = copy(source, new_database(target_engine))
    assert unsupported.startswith("t: default ") and unsupported.endswith(" of v")


def test_a_type_that_the_target_lacks_costs_only_what_relies_on_it(postgresql, mysql, new_database):
    postgresql.run_sql(
        "CREATE TYPE label AS ENUM ('a', 'A', 'a ')",
        "CREATE TABLE t (id label PRIMARY KEY, list label[] CHECK (cardinality(list) > 0),"
        " n int CHECK (n > 0))",
        "INSERT INTO t VALUES ('a', '{a}', 1), ('a ', '{A}', 2)",
    )
    assert copy(postgresql, new_database("postgresql")) == [
        "t: the type label[] of list",
        "t: check (cardinality(list) > 0)",
    ]
    copy(postgresql, mysql)
    assert find_differences(postgresql, mysql) == []


def test_a_wide_table_fits_mysql_or_is_refused_by_name(postgresql, mysql):
    for name, count in (("fits", 200), ("wide", 1100)):
        postgresql.run_sql(f"CREATE TABLE {name} ({', '.join(f'c{n} varchar(60)' for n in range(count))})")
    with raises_error(ServiceError, "database.statement_failed", connection="target") as raised:
        copy(postgresql, mysql)
    assert "Table wide" in str(raised.value)
    assert mysql.list_tables() == ["fits"]


def test_an_index_on_a_prefix_stays_on_the_prefix(mysql, target):
    long_text = "".join(sha256(bytes([n])).hexdigest() for n in range(100))
    mysql.run_sql(
        "CREATE TABLE t (id int UNIQUE, url text, code varchar(9), KEY a (url(191)), UNIQUE b (code(3)))",
        f"INSERT INTO t VALUES (1, '{long_text}', 'abc1')",
    )
    assert copy(mysql, target) == ["t: the case-insensitive key on code"] * (target.engine != "mysql")
    assert find_differences(mysql, target) == []
    assert sorted(index.name for index in read_structure(target, "t").indexes) == ["a", "b", "id"]
    with pytest.raises(sa.exc.IntegrityError):
        target.run_sql("INSERT INTO t VALUES (2, '', 'abc2')")


def test_what_only_a_partition_has_is_listed_by_name(postgresql, sqlite):
    postgresql.run_sql(
        "CREATE TABLE customer (id int PRIMARY KEY)",
        "CREATE TABLE pay (id int PRIMARY KEY CHECK (id > 0), buyer int, seller int REFERENCES customer)"
        " PARTITION BY RANGE (id)",
        "CREATE TABLE pay_1 PARTITION OF pay FOR VALUES FROM (0) TO (100)",
        "ALTER TABLE pay_1 ADD CONSTRAINT own_key FOREIGN KEY (buyer) REFERENCES customer",
        "CREATE INDEX own_index ON pay_1 (buyer)",
    )
    assert [line for line in copy(postgresql, sqlite) if "pay_1" in line] == [
        "pay: foreign key own_key of the partition pay_1",
        "pay: index own_index of the partition pay_1",
    ]


def test_the_options_of_a_foreign_key_are_carried_or_listed(postgresql, target):
    postgresql.run_sql(
        "CREATE TABLE people (tenant int, id int, PRIMARY KEY (tenant, id))",
        "CREATE TABLE posts (tenant int, author int, editor int,"
        " CONSTRAINT a FOREIGN KEY (tenant, author) REFERENCES people ON DELETE SET NULL (author),"
        " CONSTRAINT b FOREIGN KEY (tenant, editor) REFERENCES people MATCH FULL)",
    )
    unsupported = copy(postgresql, target)
    if target.engine == "postgresql":
        keys = "SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE contype = 'f' ORDER BY conname"
        assert (unsupported, target.run_sql(keys)) == ([], postgresql.run_sql(keys))
    else:
        assert unsupported == [
            "posts: foreign key a (SET NULL for only some of its columns)",
            "posts: MATCH FULL of foreign key b",
        ]


def test_an_identity_that_is_always_generated_is_carried_and_upserted(postgresql, new_database):
    target = new_database("postgresql")
    postgresql.run_sql(
        "CREATE TABLE t (code text PRIMARY KEY, id int GENERATED ALWAYS AS IDENTITY, n int)",
        "INSERT INTO t (code) VALUES ('a')",
    )
    assert copy(postgresql, target) == []
    with pytest.raises(sa.exc.ProgrammingError, match="GENERATED ALWAYS"):
        target.run_sql("INSERT INTO t VALUES ('z', 9)")
    postgresql.run_sql("UPDATE t SET n = 1", "INSERT INTO t (code) VALUES ('b')")
    assert copy(postgresql, target, "upsert") == []
    assert find_differences(postgresql, target) == []
    postgresql.run_sql("UPDATE t SET id = DEFAULT WHERE code = 'b'")
    with raises_error(InputError, "column.generated_always", column="id") as raised:
        copy(postgresql, target, "upsert")
    assert "key code=b" in str(raised.value)


def test_a_table_with_a_long_name_keeps_its_checks_in_mysql(mysql, new_database):
    name, target = "t" * 60, new_database("mysql")
    mysql.run_sql(f"CREATE TABLE {name} (n int, CONSTRAINT positive CHECK (n > 0))")
    assert copy(mysql, target) == []
    with pytest.raises(sa.exc.OperationalError, match=r"(?i)constraint"):
        target.run_sql(f"INSERT INTO {name} VALUES (0)")


def test_a_json_column_in_a_table_with_a_long_name_reaches_mysql(postgresql, mysql):
    postgresql.run_sql(f"CREATE TABLE {'t' * 60} (a json, b json)")
    assert copy(postgresql, mysql) == []
    assert [field.kind for field in read_structure(mysql, "t" * 60).fields] == ["json", "json"]
