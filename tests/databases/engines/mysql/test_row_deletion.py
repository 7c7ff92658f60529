"""`replace` on MySQL, where the catalogue hides the foreign keys of tables without privileges."""

import pyarrow as pa
import pytest
import sqlalchemy as sa

from subjob.databases import connect
from subjob.databases.engines.mysql import row_deletion
from subjob.errors import AbortError, InputError, ServiceError, UsageError
from subjob.writing import Load, Writer
from tests.support.errors import raises_error
from tests.support.sources import build_arrow_source

STORED_ROWS = [(1, "a"), (2, "b"), (3, "c")]


@pytest.fixture
def shop(new_database):
    database = new_database("mysql")
    database.run_sql(
        "CREATE TABLE t (id int PRIMARY KEY, code varchar(5))",
        "INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')",
    )
    return database


@pytest.fixture
def without_cascade_probe(monkeypatch):
    """MySQL doesn't open the tables that a DELETE cascades into, so only the REPLACE probe works there."""
    monkeypatch.setattr(row_deletion, "has_only_visible_cascades", lambda *arguments: False)


def create_hidden_child(shop, action, column="id"):
    hidden, parent = shop.create_database(), shop.url.rpartition("/")[2] + ".t"
    hidden.run_sql(
        f"CREATE TABLE child AS SELECT {column} AS parent FROM {parent} WHERE id < 3",
        "ALTER TABLE child MODIFY parent " + ("int NULL" if column == "id" else "varchar(5) NULL"),
        f"ALTER TABLE child ADD FOREIGN KEY (parent) REFERENCES {parent} ({column}) ON DELETE {action}",
    )
    return hidden


def replace_rows(shop, rows, *grants, force=False):
    source = build_arrow_source({"id": [row[0] for row in rows], "code": [row[1] for row in rows]})
    with connect(shop.create_user("GRANT ALL ON * TO {user}", *grants).url, "shop", writable=True) as db:
        return Writer(db, force=force).write([Load(source, "t", "replace")])[0]


def read_rows(shop):
    return shop.run_sql("SELECT id, code FROM t ORDER BY id")


@pytest.mark.parametrize("action", ["CASCADE", "SET NULL"])
def test_removing_a_key_of_a_referenced_table_is_rejected(shop, action):
    hidden = create_hidden_child(shop, action)
    with raises_error(AbortError, "foreign_key.hidden", table="t") as error:
        replace_rows(shop, [(1, "x"), (3, "y")])
    assert "id=2" in error.value.cause
    assert "GRANT REFERENCES ON *.* TO 'user_" in error.value.remedy
    assert read_rows(shop) == STORED_ROWS
    assert hidden.run_sql("SELECT * FROM child ORDER BY 1") == [(1,), (2,)]


def test_removing_a_key_that_a_hidden_key_restricts_is_rejected(shop):
    create_hidden_child(shop, "RESTRICT")
    with pytest.raises((InputError, AbortError)) as raised:
        replace_rows(shop, [(1, "x"), (3, "y")])
    assert raised.value.id in ("database.invalid_value", "foreign_key.hidden")  # MariaDB, or MySQL
    assert read_rows(shop) == STORED_ROWS


def test_a_replace_that_keeps_every_key_leaves_the_children(shop):
    hidden, rows = create_hidden_child(shop, "CASCADE"), [(1, "x"), (2, "y"), (3, "z"), (4, "new")]
    assert replace_rows(shop, rows).deleted == 3
    assert read_rows(shop) == rows
    assert hidden.run_sql("SELECT * FROM child ORDER BY 1") == [(1,), (2,)]


def test_force_cascades_only_for_the_removed_keys(shop):
    shop.run_sql("ALTER TABLE t ADD up int, ADD FOREIGN KEY (up) REFERENCES t (id)", "UPDATE t SET up = 2")
    shop.run_sql("UPDATE t SET up = NULL WHERE id < 3")
    hidden = create_hidden_child(shop, "CASCADE")
    replace_rows(shop, [(1, "x")], force=True)
    assert read_rows(shop) == [(1, "x")]
    assert hidden.run_sql("SELECT * FROM child") == [(1,)]


def test_force_does_not_override_a_restricting_key(shop):
    create_hidden_child(shop, "RESTRICT")
    with connect(shop.create_user("GRANT ALL ON * TO {user}").url, "shop", writable=True) as db:
        with raises_error(InputError, "database.invalid_value", status=1451):
            db.replace("t", [pa.record_batch({"id": [1]})], force=True)
        assert db.replace("t", [pa.record_batch({"id": [1, 2]})], force=True) == 2


@pytest.mark.parametrize("action", ["CASCADE", "RESTRICT"])
def test_changing_a_referenced_secondary_key_is_rejected(shop, action):
    shop.run_sql("ALTER TABLE t ADD UNIQUE (code)")
    create_hidden_child(shop, action, "code")
    with raises_error(AbortError, "foreign_key.hidden") as raised:
        replace_rows(shop, [(1, "a"), (2, "x"), (3, "c")])
    assert "a value of code" in raised.value.cause
    assert read_rows(shop) == STORED_ROWS


@pytest.mark.parametrize(
    "alteration",
    [
        "COMMENT 'one key'",
        "ADD UNIQUE (code), ADD doubled int AS (id * 2)",
        "DROP PRIMARY KEY, ADD INDEX (id)",
        "PARTITION BY HASH (id) PARTITIONS 2",
    ],
)
@pytest.mark.usefixtures("without_cascade_probe")
def test_an_unreferenced_table_needs_neither_force_nor_a_grant(shop, alteration):
    shop.run_sql(f"ALTER TABLE t {alteration}")
    assert replace_rows(shop, [(3, "x"), (9, "y")]).deleted == 3
    assert read_rows(shop) == [(3, "x"), (9, "y")]


def test_updates_by_a_trigger_or_by_versioning_do_not_hide_a_reference(shop):
    shop.run_sql(
        "CREATE TABLE counter AS SELECT 0 AS n",
        "CREATE TRIGGER counting AFTER INSERT ON t FOR EACH ROW UPDATE counter SET n = n + 1",
    )
    create_hidden_child(shop, "CASCADE")
    with raises_error(AbortError, "foreign_key.hidden"):
        replace_rows(shop, [(1, "a")])
    assert shop.run_sql("SELECT n FROM counter") == [(0,)]
    shop.run_sql("/*M! ALTER TABLE t ADD SYSTEM VERSIONING */ /*!80000 DO 0 */")
    with raises_error(AbortError, "foreign_key.hidden"):
        replace_rows(shop, [(1, "a")])


def test_a_trigger_that_rejects_the_stored_rows_does_not_fail_the_replace(shop):
    shop.run_sql(
        "CREATE TRIGGER validating BEFORE INSERT ON t FOR EACH ROW "
        "IF NEW.code < 'x' THEN SIGNAL SQLSTATE '45000'; END IF"
    )
    rows = [(1, "x"), (2, "y"), (3, "z")]
    replace_rows(shop, rows)
    assert read_rows(shop) == rows


@pytest.mark.usefixtures("without_cascade_probe")
def test_the_suggested_grant_rules_out_hidden_children(shop):
    shop.run_sql("CREATE TABLE visible (t int, FOREIGN KEY (t) REFERENCES t (id) ON DELETE CASCADE)")
    with raises_error(AbortError, "foreign_key.hidden"):
        replace_rows(shop, [(1, "x")])
    replace_rows(shop, [(1, "x"), (2, "y")], "GRANT REFERENCES ON *.* TO {user}")
    assert read_rows(shop) == [(1, "x"), (2, "y")]
    hidden = create_hidden_child(shop, "CASCADE")
    with raises_error(ServiceError, "database.permission_denied") as raised:
        replace_rows(shop, [(1, "x")], "GRANT REFERENCES ON *.* TO {user}")
    assert "child" in raised.value.cause
    assert hidden.run_sql("SELECT * FROM child ORDER BY 1") == [(1,), (2,)]


def test_the_probe_fires_no_insert_trigger(shop):
    shop.run_sql(
        "CREATE TABLE audit (id int) ENGINE = MyISAM",
        "CREATE TRIGGER auditing AFTER INSERT ON t FOR EACH ROW INSERT INTO audit VALUES (NEW.id)",
    )
    replace_rows(shop, [(1, "a"), (2, "b"), (3, "c")])
    assert shop.run_sql("SELECT id FROM audit ORDER BY id") == [(1,), (2,), (3,)]


def test_a_non_transactional_table_is_rejected_before_the_probe(shop):
    shop.run_sql("ALTER TABLE t ENGINE = MyISAM, ADD UNIQUE (code)")
    with raises_error(UsageError, "table.not_transactional"):
        replace_rows(shop, [(1, "x")])
    assert read_rows(shop) == STORED_ROWS


def test_a_table_with_one_row_is_probed_correctly(shop, without_cascade_probe):
    shop.run_sql("DELETE FROM t WHERE id > 1")
    replace_rows(shop, [(2, "x")])
    hidden = create_hidden_child(shop, "CASCADE")
    with raises_error(AbortError, "foreign_key.hidden") as raised:
        replace_rows(shop, [(5, "x")])
    assert "id=2" in raised.value.cause
    assert hidden.run_sql("SELECT * FROM child") == [(2,)]


@pytest.mark.parametrize(
    ("action", "has_fast_paths"),
    [("RESTRICT", True), ("CASCADE", True), ("SET NULL", True), ("CASCADE", False)],
)
def test_tables_linked_by_visible_keys_need_no_grant_until_a_key_is_hidden(shop, action, has_fast_paths):
    shop.run_sql(
        "ALTER TABLE t ADD UNIQUE (code)",
        "CREATE TABLE orders (id int PRIMARY KEY, t int)",
        f"ALTER TABLE orders ADD FOREIGN KEY (t) REFERENCES t (id) ON DELETE {action}",
        "CREATE TABLE items (id int, FOREIGN KEY (id) REFERENCES orders (id) ON DELETE CASCADE)",
        "INSERT INTO orders VALUES (10, 1), (11, 1), (20, 2), (30, 3)",
        "INSERT INTO items VALUES (10), (11), (20)",
    )
    user = shop.create_user("GRANT ALL ON * TO {user}")
    is_mariadb = "MariaDB" in shop.run_sql("SELECT VERSION()")[0][0]

    def replace_tables(customer_id, force=False):
        tables = {
            "t": {"id": [customer_id], "code": ["new"]},
            "orders": {"id": [10], "t": [customer_id]},
            "items": {"id": [10]},
        }
        with connect((user if has_fast_paths else user.with_fast_paths_off()).url, "shop", True) as db:
            loads = [Load(build_arrow_source(columns), name, "replace") for name, columns in tables.items()]
            Writer(db, force=force).write(loads)

    replace_tables(customer_id=1, force=not is_mariadb)  # MySQL can't rule out a second, hidden key
    assert shop.run_sql("SELECT * FROM t JOIN orders ON t = t.id") == [(1, "new", 10, 1)]
    assert (read_rows(shop), shop.run_sql("SELECT * FROM items")) == ([(1, "new")], [(10,)])
    hidden = create_hidden_child(shop, "CASCADE")
    with raises_error(AbortError, "foreign_key.hidden"):
        replace_tables(customer_id=7)
    assert hidden.run_sql("SELECT * FROM child") == [(1,)]


@pytest.mark.parametrize("has_cascade_probe", [True, False])
def test_a_hidden_cascade_is_rejected_without_fast_paths(shop, has_cascade_probe):
    def replace_all_rows(*grants, force=False):
        user = shop.create_user("GRANT ALL ON * TO {user}", *grants).with_fast_paths_off()
        with connect(user.url, "shop", writable=True) as db:
            db.dialect.is_mariadb &= has_cascade_probe
            db.replace("t", [pa.record_batch({"id": [1, 2]})], force=force)

    replace_all_rows()
    hidden = create_hidden_child(shop, "CASCADE")
    with raises_error(AbortError, "foreign_key.hidden"):
        replace_all_rows()
    with raises_error(UsageError, "database.invalid_statement", status=1142):
        replace_all_rows("GRANT REFERENCES ON *.* TO {user}")
    assert hidden.run_sql("SELECT * FROM child ORDER BY 1") == [(1,), (2,)]
    replace_all_rows(force=True)
    assert hidden.run_sql("SELECT * FROM child") == []


def test_a_binary_default_in_another_database_does_not_stop_a_replace_without_fast_paths(new_database):
    new_database("mysql").run_sql("CREATE TABLE other (flags varbinary(2) DEFAULT X'FF00')")
    target = new_database("generic-mysql")
    target.run_sql("CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1)")
    with connect(target.url, "target", writable=True) as db:
        db.replace("t", [pa.record_batch({"id": [2]})])
    assert target.run_sql("SELECT id FROM t") == [(2,)]


@pytest.mark.parametrize("has_fast_paths", [True, False])
def test_a_key_with_a_hidden_rule_does_not_offset_a_hidden_cascade(shop, has_fast_paths):
    """MariaDB shows the key of a read-only table without its rule, which restricts here."""
    restricting = create_hidden_child(shop, "RESTRICT")
    restricting.run_sql("DELETE FROM child")
    cascading = create_hidden_child(shop, "CASCADE")
    select_grant = f"GRANT SELECT ON {restricting.url.rpartition('/')[2]}.child TO {{user}}"
    user = shop.create_user("GRANT ALL ON * TO {user}", select_grant)
    with (
        connect((user if has_fast_paths else user.with_fast_paths_off()).url, "shop", writable=True) as db,
        raises_error(AbortError, "foreign_key.hidden", table="t"),
    ):
        db.replace("t", [pa.record_batch({"id": [9]})])
    assert cascading.run_sql("SELECT * FROM child ORDER BY 1") == [(1,), (2,)]


def test_a_replace_without_fast_paths_lists_the_foreign_keys_once(shop):
    user, statements = shop.create_user("GRANT ALL ON * TO {user}").with_fast_paths_off(), []
    with connect(user.url, "shop", writable=True) as db:
        sa.event.listen(db.connection, "before_cursor_execute", lambda *event: statements.append(event[2]))
        db.replace("t", [pa.record_batch({"id": [9]})])
    assert sum("key_column_usage" in statement for statement in statements) == 1
    assert read_rows(shop) == [(9, None)]
