"""Keys and constraints."""

import pytest

from tests.support.cdc import ITEMS, THREE_ITEMS, execute_with_foreign_keys, get_change_counts
from tests.support.errors import assert_error
from tests.support.tables import copy

LINKED_TABLES = (
    "CREATE TABLE people (id int PRIMARY KEY, email varchar(20) UNIQUE)",
    "CREATE TABLE orders (id int PRIMARY KEY, person int, "
    "FOREIGN KEY (person) REFERENCES people (id) ON DELETE CASCADE ON UPDATE CASCADE)",
    "CREATE TABLE items (ordered int, place int, PRIMARY KEY (ordered, place), "
    "FOREIGN KEY (ordered) REFERENCES orders (id) ON DELETE CASCADE ON UPDATE CASCADE)",
    "INSERT INTO people VALUES (1, 'a'), (2, 'b'), (3, 'c')",
    "INSERT INTO orders VALUES (10, 1), (20, 2), (30, 3)",
    "INSERT INTO items VALUES (10, 1), (10, 2), (20, 1), (30, 1)",
)
SWAP = (
    "UPDATE people SET email = 'x' WHERE id = 1",
    "UPDATE people SET email = 'a' WHERE id = 2",
    "UPDATE people SET email = 'b' WHERE id = 1",
)


def test_composite_and_binary_keys(any_mirror):
    kind, literal = {
        "mysql": ("varbinary(4)", "x'{}'"),
        "postgresql": ("bytea", r"'\x{}'"),
        "sqlite": ("blob", "x'{}'"),
    }[any_mirror.source.engine]
    zero, zeros, high = map(literal.format, ["00", "0000", "ff27"])
    any_mirror.start(
        f"CREATE TABLE t (day date, code {kind}, n int, PRIMARY KEY (code, day))",
        f"INSERT INTO t VALUES ('2027-01-01', {zero}, 1)",
        f"INSERT INTO t VALUES ('2027-01-02', {zero}, 2), ('2027-01-01', {high}, 3)",
    )
    outcome = any_mirror.sync_and_verify(
        f"UPDATE t SET code = {zeros} WHERE n = 1",
        "UPDATE t SET n = 4 WHERE n = 3",
        "DELETE FROM t WHERE n = 2",
    )
    assert get_change_counts(outcome["t"]) == (1, 1, 2)


def test_a_key_that_changes_only_its_letter_case(any_mirror):
    collation = " COLLATE NOCASE" * (any_mirror.source.engine == "sqlite")  # MySQL's default folds too
    any_mirror.start(
        f"CREATE TABLE t (code varchar(9){collation} PRIMARY KEY)", "INSERT INTO t VALUES ('a'), ('b')"
    )
    assert get_change_counts(any_mirror.sync_and_verify("UPDATE t SET code = 'A' WHERE code = 'a'")["t"]) == (
        1,
        0,
        1,
    )
    round_trip = ["UPDATE t SET code = 'B' WHERE code = 'b'", "UPDATE t SET code = 'b' WHERE code = 'B'"]
    any_mirror.sync_and_verify(*round_trip)
    assert sorted(any_mirror.target.run_sql("SELECT code FROM t")) == [("A",), ("b",)]


@pytest.mark.parametrize(
    ("engine", "first", "kind"),
    [
        ("mysql", [], "varchar(9)"),
        ("postgresql", ["CREATE EXTENSION citext"], "citext"),
        ("sqlite", [], "text COLLATE NOCASE"),
    ],
)
def test_a_target_with_an_inexact_key_collation_is_refused(new_mirror, engine, first, kind):
    mirror = new_mirror("sqlite", engine)
    mirror.source.run_sql("CREATE TABLE t (code varchar(9) PRIMARY KEY)", "INSERT INTO t VALUES ('a')")
    mirror.target.run_sql(*first, f"CREATE TABLE t (code {kind} PRIMARY KEY)")
    mirror.set_up()
    assert_error(mirror.sync().errors["t"], "cdc.inexact_key_collation", table="t", column="code")
    mirror.target.run_sql("DROP TABLE t")
    mirror.sync_and_verify()
    assert get_change_counts(mirror.sync_and_verify("INSERT INTO t VALUES ('A')")["t"]) == (1, 0, 0)


@pytest.mark.parametrize(
    ("engine", "kind", "values"),
    [
        ("mysql", "bigint unsigned", ["18446744073709551615", "18446744073709551614", "0"]),
        ("mysql", "timestamp(6)", ["'2027-01-01 00:00:00.000001'", "'2027-01-01'", "'2027-01-02'"]),
        ("mysql", "enum('z', 'y', 'x')", ["'x'", "'y'", "'z'"]),
        ("mysql", "varchar(5) CHARACTER SET latin1", ["'é'", "'b '", "'b'"]),
        ("mysql", "float", ["1.0000001", "1.0000002", "1.0000004"]),
        ("postgresql", "numeric", ["2", "1.0", "1.00"]),
        ("postgresql", "uuid", [f"'{digit * 32}'" for digit in "0af"]),
        ("postgresql", "int[]", ["'{}'", "'{1}'", "'{1,2}'"]),
        ("sqlite", "", ["1", "'1'", "x'31'"]),
    ],
)
def test_keys_of_other_types(new_mirror, engine, kind, values):
    mirror = new_mirror(engine, engine).start(
        f"CREATE TABLE t (k {kind} NOT NULL PRIMARY KEY, n int)",
        f"INSERT INTO t VALUES ({values[0]}, 0), ({values[1]}, 1)",
    )
    outcome = mirror.sync_and_verify(
        f"UPDATE t SET k = {values[2]} WHERE n = 1", "UPDATE t SET n = 5 WHERE n = 0"
    )
    assert get_change_counts(outcome["t"]) == (1, 1, 1)


@pytest.mark.parametrize(
    ("source", "target", "kind", "old", "new"),
    [
        ("sqlite", "mysql", "UNSIGNED_TEXT", [9, 20, 100], [3, 1000]),  # what a copy makes of BIGINT UNSIGNED
        ("mysql", "sqlite", "year /*M! (2) */", [5, 75, 99], [1, 70]),  # only MariaDB has YEAR(2)
        ("mysql", "mysql", "bigint unsigned", [9, 2**63, 2**63 + 2], [2**63 + 1, 2**64 - 1]),
    ],
)
def test_integer_keys_on_both_sides_of_the_targets_highest(new_mirror, source, target, kind, old, new):
    mirror = new_mirror(source, target).start(
        f"CREATE TABLE t (k {kind} PRIMARY KEY, n int)", *(f"INSERT INTO t VALUES ({k}, 0)" for k in old)
    )
    assert get_change_counts(mirror.sync_and_verify(f"DELETE FROM t WHERE k = {old[0]}")["t"]) == (0, 0, 1)
    outcome = mirror.sync_and_verify("UPDATE t SET n = 7", *(f"INSERT INTO t VALUES ({k}, 0)" for k in new))
    assert get_change_counts(outcome["t"]) == (2, 2, 0)


def test_delete_then_insert_again_and_insert_then_delete(mirror):
    outcome = mirror.start(ITEMS, THREE_ITEMS).sync_and_verify(
        "DELETE FROM items WHERE id = 1",
        "INSERT INTO items VALUES (1, 'new'), (7, 'brief')",
        "DELETE FROM items WHERE id = 7",
    )
    assert get_change_counts(outcome["items"]) == (0, 1, 0)


def test_two_parents_swap_a_unique_value_and_keep_their_children(mirror):
    assert get_change_counts(mirror.start(*LINKED_TABLES).sync_and_verify(*SWAP)["people"]) == (0, 2, 0)


@pytest.mark.parametrize(
    "addition",
    [
        "ALTER TABLE people ADD COLUMN note text",
        "CREATE TABLE notes (person int REFERENCES people ON DELETE CASCADE)",
    ],
)
def test_a_swap_never_erases_what_only_the_target_has(new_mirror, addition):
    mirror = new_mirror("sqlite", "postgresql").start(*LINKED_TABLES)
    mirror.target.run_sql(addition)
    execute_with_foreign_keys(mirror.source, *SWAP)
    assert_error(mirror.sync().errors["people"], "cdc.reinsert_would_lose_data", table="people")


@pytest.mark.parametrize("was_copied", [False, True])
def test_parents_and_children_under_the_targets_foreign_keys(mirror, was_copied):
    execute_with_foreign_keys(mirror.source, *LINKED_TABLES)
    if was_copied:  # so the target has the source's cascades
        copy(mirror.source, mirror.target)
    mirror.set_up()
    mirror.sync("replace")
    mirror.sync_and_verify(
        "INSERT INTO people VALUES (4, 'd')",
        "UPDATE orders SET person = 4 WHERE id = 10",
        "DELETE FROM people WHERE id IN (1, 2)",
    )
    assert len(mirror.target.run_sql("SELECT * FROM items")) == 3


@pytest.mark.parametrize(
    "statements",
    [
        ["DELETE FROM people WHERE id = 1"],
        ["UPDATE people SET id = 9 WHERE id = 1"],
        ["UPDATE orders SET id = 90 WHERE id = 10"],
        [
            "DELETE FROM people WHERE id = 1",
            "INSERT INTO people VALUES (1, 'a')",
            "INSERT INTO orders VALUES (10, 1)",
        ],
        [
            "INSERT INTO people VALUES (4, 'd')",
            "UPDATE orders SET person = 4 WHERE id = 10",
            "DELETE FROM people WHERE id = 4",
        ],
    ],
)
def test_cascades_arrive(mirror, statements):
    outcomes = mirror.start(*LINKED_TABLES).sync_and_verify(*statements)
    is_rekeyed_unseen = mirror.source.engine == "mysql" and "id = 90" in statements[0]
    assert [name for name, outcome in outcomes.items() if outcome.reload] == ["items"] * is_rekeyed_unseen


def test_names_that_need_quoting(mirror):
    table, key = '"Số 50% a""b:c $body$"', '"order :x %s"'
    mirror.start(
        f'CREATE TABLE {table} ({key} int PRIMARY KEY, "t" int)', f"INSERT INTO {table} VALUES (1, 1), (5, 5)"
    )
    [outcome] = mirror.sync_and_verify(f"UPDATE {table} SET {key} = 2 WHERE {key} = 1").values()
    assert get_change_counts(outcome) == (1, 0, 1)
    mirror.remove()
    assert len(mirror.source.list_tables()) == 1
