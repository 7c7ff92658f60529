"""Row-by-row statements, checked through a second connection."""

from contextlib import suppress
from random import Random

import pytest

from subjob.databases import connect
from subjob.errors import InputError
from subjob.schemas import Schema
from subjob.writing import OutputTransaction
from subjob.writing.statement_writer import StatementWriter
from tests.support.databases import ENGINES, GENERIC_ENGINES


@pytest.fixture(params=[*ENGINES, *GENERIC_ENGINES])
def database(request, new_database):
    return new_database(request.param)


@pytest.fixture(autouse=True)
def create_table(db):
    db.create_table("t", Schema.parse("id integer key, name text(9) not null"))


def read_rows(database):
    with connect(database.url, "reader") as db:
        return sorted(db.fetch_all(f"SELECT * FROM {db.quote_table('t')}"))


@pytest.mark.parametrize("insert_first", [False, True])
def test_each_statement_sees_the_earlier_rows(db, database, insert_first):
    with OutputTransaction() as transaction:
        writer = StatementWriter(db, "t", transaction)
        writer.insert({"id": 1, "name": "a"}, {"name": ":v0 o'k", "id": 2}, {"id": 3, "name": "c"})
        for key in (3, 4, 4):
            writer.upsert({"id": key}, {"name": "old"}, {"id": key, "name": "new"}, insert_first=insert_first)
        writer.upsert({"id": 5}, {}, {"id": 5, "name": "new"}, insert_first=insert_first)
        writer.update([("id", "BETWEEN", 0, 1)], {"name": "b"})
        writer.delete({"id": 3, "name": "old"})
        assert list(writer.select(["id"], [("id", ">", 1)], f"{db.quote('id')} DESC").scalars()) == [5, 4, 2]
    assert read_rows(database) == [(1, "b"), (2, ":v0 o'k"), (4, "old"), (5, "new")]
    assert (writer.counts.inserted, writer.counts.updated, writer.counts.deleted) == (5, 3, 1)


def test_a_rollback_keeps_the_rows_of_the_last_commit_interval(db, database):
    with pytest.raises(ZeroDivisionError), OutputTransaction() as transaction:
        writer = StatementWriter(db, "t", transaction, commit_interval=2)
        for key in range(5):
            with writer.savepoint():
                writer.upsert({"id": key}, {}, {"id": key, "name": "a"})
        raise ZeroDivisionError
    assert [key for key, _ in read_rows(database)] == [0, 1, 2, 3]


@pytest.mark.parametrize("database", [*ENGINES, "firebird", "generic-postgresql"], indirect=True)
def test_an_error_in_a_savepoint_leaves_the_transaction_usable(db, database):
    with OutputTransaction() as transaction:
        writer = StatementWriter(db, "t", transaction)
        writer.insert({"id": 1, "name": "a"})
        with pytest.raises(InputError), writer.savepoint():
            writer.insert({"id": 2, "name": "b"})
            writer.insert({"id": 1, "name": "duplicate"})
        with pytest.raises(InputError):
            writer.upsert({"id": 3}, {"name": "c"}, {"id": 3, "name": None}, insert_first=True)
        writer.insert({"id": 4, "name": "d"})
    assert (read_rows(database), writer.counts.inserted) == ([(1, "a"), (4, "d")], 2)


@pytest.mark.parametrize("database", ENGINES, indirect=True)
def test_random_statements_match_a_dictionary(db, database):
    random, expected = Random(1), {}
    with OutputTransaction() as transaction:
        writer = StatementWriter(db, "t", transaction, commit_interval=7)
        for index in range(150):
            state, where, name = dict(expected), {"id": (key := random.randrange(8))}, str(index)
            action = random.choice(["insert", "update", "upsert", "delete"])
            with suppress(InputError, ZeroDivisionError), writer.savepoint():
                if action == "insert":
                    writer.insert(where | {"name": name})
                elif action == "update":
                    writer.update(where, {"name": name})
                elif action == "upsert":
                    writer.upsert(where, {"name": name}, where | {"name": name}, insert_first=index % 2 == 0)
                else:
                    writer.delete(where)
                if action == "delete":
                    state.pop(key, None)
                elif action == "upsert" or (action == "update") == (key in state):
                    state[key] = name
                if random.random() < 0.2:
                    raise ZeroDivisionError
                expected = state
            assert sorted(writer.select(["id", "name"], {})) == sorted(expected.items())
    assert read_rows(database) == sorted(expected.items())
    assert writer.counts.inserted - writer.counts.deleted == len(expected)
