from decimal import Decimal

import pytest

from subjob.databases import connect, statements
from subjob.databases.scripts import ScriptRun
from subjob.errors import InputError, UsageError
from subjob.schemas import Column, Schema, Type
from tests.support.errors import raises_error

SPECIAL_NAMES = ["order", "Số điện thoại", 'a"b', "50%", "x:y"]


@pytest.fixture
def db(database):
    with connect(database.url, "shop", writable=True) as db:
        yield db


def test_values_are_bound_and_other_colons_and_percents_left_alone(database, db):
    table, column = db.quote("50% :x"), db.quote("x:y")
    db.execute(f"CREATE TABLE {table} ({column} text, b text, n decimal(5, 2))")
    values = {"text": "'); DROP TABLE x; -- %s :n", "n": Decimal("1.25")}
    [outcome] = ScriptRun(db, values).run(f"INSERT INTO {table} VALUES (:text, ' :text 5%', :n) -- :none")
    assert outcome.row_count == 1
    assert database.run_sql(f"SELECT * FROM {table}") == [(values["text"], " :text 5%", 1.25)]
    with raises_error(UsageError, "sql.parameter_missing", parameter="other"):
        ScriptRun(db, values).run("SELECT :other")


@pytest.mark.parametrize("name", SPECIAL_NAMES)
def test_a_select_quotes_any_name_and_binds_any_value(db, name):
    db.create_table(name, Schema([Column("id", Type.INTEGER), Column(name)]))
    db.execute(f"INSERT INTO {db.quote(name)} VALUES (1, 'a'), (2, 'o''k')")
    query = statements.select(db, name, [name, "id"], {name: "o'k"}, [name])
    assert db.execute(query).mappings().all() == [{name: "o'k", "id": 2}]
    assert "o'k" not in str(query) and "o''k" not in str(query)
    assert db.execute(statements.select(db, name, where={name: "' OR 1=1 --"})).all() == []


def test_filters_compare_as_the_columns_type_on_every_engine(db):
    amount = Column("amount", Type.DECIMAL, precision=30, scale=2)
    db.create_table(
        "t", Schema([Column("id", Type.INTEGER), Column("name"), amount, Column("day", Type.DATE)])
    )
    db.execute(
        "INSERT INTO t VALUES (1, 'a', '9.00', '2026-01-01'), (2, NULL, '10.00', '2026-02-01'), "
        "(3, 'ab', '12345678901234567890.01', NULL)"
    )

    def select_ids(*where, **options):
        return (
            db.execute(statements.select(db, "t", ["id"], where, **{"order_by": ["id"]} | options))
            .scalars()
            .all()
        )

    assert select_ids(("amount", ">", "9.5")) == [2, 3]
    assert select_ids(("amount", ">", Decimal("12345678901234567890"))) == [3]
    assert (
        select_ids(("amount", "=", 10))
        == select_ids(("name", "=", None))
        == select_ids(("day", ">=", "20260115"))
        == [2]
    )
    assert select_ids(("id", "in", ["1", 3]), ("name", "like", "a_")) == [3]
    assert select_ids(("id", "not in", [])) == [1, 2, 3]
    assert select_ids(("name", "=", 0)) == []
    assert select_ids(order_by=["-amount"], limit=2) == [3, 2]
    for invalid_filter, error_id in [
        (("nam", "=", 1), "column.not_found"),
        (("id", "= 1 OR 1 =", 1), "filter.unknown_operator"),
        (("id", "=", "1 OR 1"), "filter.wrong_type"),
        (("id", "in", "12"), "filter.list_required"),
    ]:
        with raises_error(UsageError, error_id, column=invalid_filter[0]):
            select_ids(invalid_filter)
    with raises_error(InputError, "table.not_found"):
        statements.select(db, "t; DROP TABLE t")


def test_the_last_inserted_id_is_this_connections(database, db):
    db.create_table("t", Schema([Column("name")]), serial="id")
    ScriptRun(db).run("INSERT INTO t (name) VALUES ('a'); INSERT INTO t (name) VALUES ('b')")
    database.run_sql("INSERT INTO t (name) VALUES ('another program')")
    assert statements.read_last_inserted_id(db) == 2


def test_values_are_bound_in_a_query_that_is_read_in_bulk(db):
    text = "it's \\ 50% :n'; --"
    db.create_table("t", Schema([Column("id", Type.INTEGER), Column("name")]))
    ScriptRun(db, {"name": text}).run("INSERT INTO t VALUES (1, :name), (2, :name), (3, ':name')")
    query = "SELECT id, ':n 5%' AS note FROM t WHERE name = :name AND id IN :ids AND 1 -:n > 0 -- :gone"
    query = statements.inline_parameters(db, query, {"name": text, "ids": [2, 3], "n": -1})
    assert [batch.to_pylist() for batch in db.read(query)] == [[{"id": 2, "note": ":n 5%"}]]
    assert (
        list(db.read(statements.inline_parameters(db, "SELECT id FROM t WHERE id IN :ids", {"ids": []})))
        == []
    )


@pytest.mark.parametrize(
    ("condition", "value", "error_id"),
    [
        ("= :other", 1, "sql.parameter_missing"),
        ("IN :v", 1, "sql.list_required"),
        ("= :v", {}, "sql.parameter_is_object"),
    ],
)
def test_a_wrong_value_is_named(new_database, condition, value, error_id):
    name = condition.partition(":")[2]
    with (
        connect(new_database("sqlite").url, "shop") as db,
        raises_error(UsageError, error_id, parameter=name),
    ):
        statements.inline_parameters(db, f"SELECT 1 WHERE 1 {condition}", {"v": value})
