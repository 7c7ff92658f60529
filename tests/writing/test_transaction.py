"""The commit points and callbacks of a transaction, outside a run."""

import pytest

from subjob.errors import InputError
from subjob.files import Rejected, write_atomically
from subjob.writing import Load, OutputTransaction, RejectFile, Writer
from tests.support.errors import raises_error
from tests.support.sources import build_arrow_source


def write_outputs(transaction, db, path, number):
    writer = Writer(db)
    writer.write_plans(transaction, writer.plan([Load(build_arrow_source({"n": [number]}), "t", "append")]))
    with transaction.stage_files(), write_atomically(path) as temporary_path:
        temporary_path.write_text(str(number))


def test_it_can_be_used_after_a_commit_and_after_a_rollback(db, database, tmp_path):
    path, events = tmp_path / "out" / "n.txt", []
    with OutputTransaction() as transaction:
        for number, end in [(1, transaction.commit), (2, transaction.rollback)]:
            write_outputs(transaction, db, path, number)
            transaction.before_commit(lambda: events.append(path.exists()))
            transaction.after_commit(lambda: events.append(path.read_text()))
            end()
        assert (events, path.read_text()) == ([False, "1"], "1")
        transaction.begin(db)
        db.execute("INSERT INTO t VALUES (3)")
    assert (database.run_sql("SELECT n FROM t ORDER BY n"), list(path.parent.iterdir())) == (
        [(1,), (3,)],
        [path],
    )


def test_a_failed_callback_leaves_only_the_reject_file(db, database, tmp_path):
    directory = tmp_path / "out"
    with pytest.raises(ZeroDivisionError), OutputTransaction() as transaction:
        write_outputs(transaction, db, directory / "n.txt", 1)
        rejects = transaction.add_reject_file(RejectFile(directory / "rejects.csv"))
        rejects.add([("in.csv", Rejected(2, {"n": "x"}, "is not a number", "n"))])
        transaction.before_commit(lambda: 1 / 0)
    assert (database.list_tables(), list(directory.iterdir())) == ([], [rejects.path])
    assert "is not a number" in rejects.path.read_text()


def test_a_file_that_must_be_new_is_checked_before_the_commit(db, database, tmp_path):
    path = tmp_path / "new.txt"
    with raises_error(InputError, "file.unwritable"), OutputTransaction() as transaction:
        write_outputs(transaction, db, tmp_path / "n.txt", 1)
        with transaction.stage_files(), write_atomically(path, overwrite=False):
            path.write_text("another program's")
    assert (database.list_tables(), path.read_text()) == ([], "another program's")


def test_an_upsert_ignores_a_difference_in_untracked_columns(db, database):
    Writer(db).write([Load(build_arrow_source({"id": [1, 2], "n": [1, 1], "run": [1, 1]}), "t", key=["id"])])
    source = build_arrow_source({"id": [1, 2], "n": [1, 2], "run": [2, 2]})
    Writer(db).write([Load(source, "t", "upsert", untracked_columns=["run"])])
    assert database.run_sql("SELECT * FROM t ORDER BY id") == [(1, 1, 1), (2, 2, 2)]
