"""SQLite allows NULL in a primary key, and the other engines don't."""

import pytest
import sqlalchemy as sa

from subjob.errors import InputError
from tests.support.errors import raises_error
from tests.support.tables import copy, dump, find_differences, load, read_structure

NOT_CARRIED = "t: the primary key (shop, code), which holds NULL (it is a unique index)"


@pytest.fixture
def source(sqlite):
    sqlite.run_sql(
        "CREATE TABLE t (shop int NOT NULL, code text, n int, PRIMARY KEY (shop, code))",
        "INSERT INTO t VALUES (1, 'a', 1), (1, NULL, 2), (1, NULL, 3)",
        "CREATE TABLE child (shop int, code text, FOREIGN KEY (shop, code) REFERENCES t)",
        "INSERT INTO child VALUES (1, 'a')",
    )
    return sqlite


@pytest.mark.parametrize("through_dump", [False, True])
@pytest.mark.parametrize("engine", ["postgresql", "mysql"])
def test_a_key_that_holds_null_becomes_a_unique_index(source, new_database, engine, through_dump, tmp_path):
    target = new_database(engine)
    if through_dump:
        dump(source, tmp_path / "dump")
    assert (load(tmp_path / "dump", target) if through_dump else copy(source, target)) == [NOT_CARRIED]
    assert target.run_sql("SELECT code, n FROM t ORDER BY n") == [("a", 1), (None, 2), (None, 3)]
    assert [key.parent for key in read_structure(target, "child").foreign_keys] == ["t"]
    assert find_differences(source, target) == []
    with pytest.raises(sa.exc.IntegrityError):
        target.run_sql("INSERT INTO t VALUES (1, 'a', 4)")
    with raises_error(
        InputError, "value.unfit", column="code"
    ):  # NULL matches no row, so it would be added again
        copy(source, target, "upsert", patterns=["t"])
    assert target.run_sql("SELECT count(*) FROM t") == [(3,)]


def test_the_key_is_kept_if_no_selected_row_has_null(source, postgresql):
    assert copy(source, postgresql, patterns=["t"], where="n = 1 -- a comment") == []
    assert read_structure(postgresql, "t").key == ("shop", "code")


def test_the_key_is_kept_in_sqlite(source, new_database):
    target = new_database("sqlite")
    assert copy(source, target) == []
    assert read_structure(target, "t").key == ("shop", "code")
    assert find_differences(source, target) == []
