"""What a resumed run does about the rows and files that its earlier attempt wrote."""

from contextlib import suppress
from itertools import count
from pathlib import Path

import pandas as pd
import pytest

from subjob import SubjobError, abort, job, rows, step
from subjob.control import is_resumed
from tests.support.errors import assert_error
from tests.support.resuming import fail_first_attempt


@step
def append(number: int, fails_once: bool = False) -> None:
    rows.from_values([{"id": number}]).to_table("shop", "sales", if_exists="append")
    if fails_once:
        fail_first_attempt()


@job
def append_in_child(number: int) -> None:
    append(number)


@pytest.fixture
def run_twice(sandbox):
    """Run the function as a job that is resumed once. Returns its result and the table's ids."""
    sandbox.add_table("shop", "sales", [], "id integer")

    def run(function):
        result = sandbox.run(job(retries=1)(function))
        return result, [row["id"] for row in sandbox.table("shop", "sales", "id")]

    return run


@pytest.mark.parametrize("append_function", [append, append_in_child])
def test_an_argument_that_changes_does_not_make_it_append_twice(run_twice, append_function):
    clock = count(1)

    def nightly():
        append_function(next(clock))
        fail_first_attempt()

    result, ids = run_twice(nightly)
    assert (result.code, ids) == (11, [1])
    assert_error(result.error, "resume.arguments_changed", step="append")


def test_a_resume_continues_with_the_calls_that_had_not_started(run_twice):
    def nightly():
        append_in_child(1)
        append(2)
        fail_first_attempt()
        append_in_child(3)
        append(4)

    result, ids = run_twice(nightly)
    assert (result.code, ids) == (0, [1, 2, 3, 4])


def test_a_resume_continues_if_the_job_omits_completed_calls(run_twice):
    pending_ids = [1, 2, 3]

    def nightly():
        while pending_ids:
            append(pending_ids[0], fails_once=pending_ids[0] == 2)
            del pending_ids[0]

    result, ids = run_twice(nightly)
    assert (result.code, ids) == (0, [1, 2, 3])


@pytest.mark.parametrize("make", [lambda n: pd.DataFrame({"id": [n]}), lambda n: [rows.Row(id=n)]])
def test_the_call_that_failed_is_not_taken_for_one_with_other_data(run_twice, make):
    @step
    def append_data(data) -> None:
        records = list(rows.from_values(data))
        rows.from_values(records).to_table("shop", "sales", if_exists="append")
        if records[0].id == 1:
            fail_first_attempt()

    def nightly():
        for number in (1, 2):
            with suppress(SubjobError):
                append_data(make(number))
        fail_first_attempt()

    result, ids = run_twice(nightly)
    assert (result.code, ids) == (0, [1, 2])


def test_text_is_appended_once_even_by_steps_that_run_together(run_twice):
    @step(checkpoint=True)
    def start() -> None:
        with rows.to_text("log.txt") as log:
            log.write("0")

    @step
    def append_number(number: int) -> None:
        with rows.to_text("log.txt", append=True) as log:
            log.write(str(number))

    def nightly():
        start()
        append_number.map(range(1, 10)).result()
        fail_first_attempt()

    result, _ = run_twice(nightly)
    assert (result.code, "".join(sorted(Path("log.txt").read_text()))) == (0, "0123456789")
    assert [path.name for path in result.files] == ["log.txt"]


@pytest.mark.parametrize(("retry", "outcome"), [(True, (0, [1])), (False, (12, []))])
def test_a_file_that_was_written_again_is_not_used(run_twice, retry, outcome):
    @step(checkpoint=True, retry=retry)
    def stage() -> None:
        rows.from_values([{"id": 1}]).to_file("staged.csv")

    def nightly():
        stage()
        if not is_resumed():
            Path("staged.csv").write_text("id\n200\n")  # as the next day's run would
            abort("Not yet.")
        rows.from_file("staged.csv").to_table("shop", "sales", if_exists="append")

    result, ids = run_twice(nightly)
    assert (result.code, ids) == outcome
