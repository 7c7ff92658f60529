import pytest

from subjob import SubjobError, job, repeat_until, require, require_file, require_rows
from tests.support.errors import raises_error

pytestmark = [pytest.mark.in_memory, pytest.mark.usefixtures("set_keys")]


def run_as_job(function):
    return job(function)()


def test_a_condition_and_a_file(tmp_path):
    with raises_error(SubjobError, "job.aborted") as raised:
        run_as_job(lambda: require([], "No rows.", 25))
    assert (raised.value.code, raised.value.cause) == (25, "No rows.")
    with raises_error(SubjobError, "file.not_found", path=tmp_path) as raised:
        run_as_job(lambda: require_file(tmp_path))
    assert raised.value.code == 14
    assert run_as_job(lambda: require_file(__file__) or "continued") == "continued"


def test_rows_in_a_table(database, set_keys):
    quoted = "`order`" if database.engine == "mysql" else '"order"'
    database.run_sql(f"CREATE TABLE {quoted} (n INT)", f"INSERT INTO {quoted} VALUES (1), (2)")
    set_keys({"connection.shop": database.url})
    assert run_as_job(lambda: require_rows("shop", "order")) == 2
    for limits in ({"at_least": 3}, {"at_most": 1}):
        with raises_error(SubjobError, "guard.row_count_out_of_range", table="order", count=2) as raised:
            run_as_job(lambda limits=limits: require_rows("shop", "order", **limits))
        assert raised.value.code == 14
    with raises_error(SubjobError, "table.not_found", table="missing") as raised:
        run_as_job(lambda: require_rows("shop", "missing", code=30))
    assert raised.value.code == 30


def test_repeat_until_needs_a_bound_and_keeps_it():
    answers = iter([None, 0, "ready", None, None, "late"])
    assert repeat_until(lambda: next(answers), delay=0, attempts=3) == "ready"
    with raises_error(SubjobError, "guard.condition_not_met", count=2):
        repeat_until(lambda: next(answers), delay=0, attempts=2)
    with raises_error(SubjobError, "guard.condition_not_met"):
        repeat_until(lambda: False, delay=3_600, timeout=0.01)
    with raises_error(SubjobError, "parameter.missing"):
        repeat_until(lambda: True, delay=1)
