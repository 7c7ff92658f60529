"""Resuming a run after another run has written what its skipped steps wrote."""

from pathlib import Path

import pytest
from prefect import get_client
from prefect.flow_engine import run_flow
from prefect.states import Scheduled

from subjob import abort, current_context, job, return_code, step
from subjob.control import is_resumed
from subjob.flows.load_file import load_file
from subjob.tasks.sql import execute
from tests.support.errors import assert_error
from tests.support.runs import read_artifacts

pytestmark = pytest.mark.usefixtures("isolated_runs")


@pytest.fixture
def shop(set_keys, new_database):
    shop = new_database("sqlite")
    shop.run_sql("CREATE TABLE staging (day INTEGER)")
    shop.run_sql("INSERT INTO staging VALUES (0)")
    set_keys({"connection.shop": shop.url})
    return shop


def fail_then_resume(stage, run_in_between):
    """Stage day 1 and fail, let something else run, and retry. The result is the rows that it read."""

    @job
    def nightly(day: int) -> list[int]:
        stage(day)
        if day == 1 and not is_resumed():
            abort("The next step failed.")
        with current_context().connect("shop") as db:
            return list(db.execute("SELECT day FROM staging").scalars())

    client, run_id = get_client(sync_client=True), nightly(1, return_state=True).state_details.flow_run_id
    run_in_between(nightly)
    client.set_flow_run_state(run_id, Scheduled(name="AwaitingRetry"), force=True)
    return run_flow(nightly, client.read_flow_run(run_id), return_type="state")


def build_loader(directory, if_exists, table="staging"):
    def load(day):
        (directory / f"{day}.csv").write_text(f"day\n{day}\n")
        load_file(
            file=directory / f"{day}.csv", target="shop", table=table, if_exists=if_exists, header_row=1
        )

    return load


def run_next_day(nightly):
    assert 2 in nightly(2)


def test_a_replaced_table_refuses_the_resume(shop, tmp_path):
    state = fail_then_resume(build_loader(tmp_path, "replace"), run_next_day)
    assert return_code(state) == 12
    error = state.result(raise_on_failure=False)
    assert_error(error, "resume.table_changed", step="load-file", table="staging")
    assert "nightly-" in error.cause  # the run that wrote it


def test_a_run_that_wrote_another_table_does_not(shop, tmp_path):
    state = fail_then_resume(
        build_loader(tmp_path, "replace"), lambda _: build_loader(tmp_path, "fail", "other")(2)
    )
    assert state.result() == [1]


def test_appended_rows_are_neither_refused_nor_appended_again(shop, tmp_path):
    assert fail_then_resume(build_loader(tmp_path, "append"), run_next_day).result() == [0, 1, 2]


@pytest.mark.parametrize("retry", [True, False])
def test_sql_that_names_no_table_runs_again_if_that_is_safe_and_otherwise_refuses(shop, retry):
    @step(checkpoint=True, retry=retry)
    def stage(day: int) -> None:
        execute("shop", "UPDATE staging SET day = :day", {"day": day})

    state = fail_then_resume(stage, run_next_day)
    assert state.result() == [1] if retry else return_code(state) == 12


def test_a_file_that_a_step_returned_and_a_later_run_rewrote_refuses_the_resume(shop, tmp_path):
    @step(checkpoint=True)
    def stage(day: int) -> Path:
        (tmp_path / "staged").write_text(str(day))
        return tmp_path / "staged"

    state = fail_then_resume(stage, lambda nightly: nightly(2))
    assert return_code(state) == 12
    assert_error(state.result(raise_on_failure=False), "resume.file_changed", path=tmp_path / "staged")


def test_a_retry_of_a_completed_append_keeps_its_state_and_its_summary(shop, tmp_path):
    (path := tmp_path / "days.csv").write_text("day\n1\n")
    client = get_client(sync_client=True)
    run_id = load_file(path, "shop", "staging", "append", return_state=True).state_details.flow_run_id
    summaries = [(artifact.id, artifact.data) for artifact in read_artifacts(run_id)]
    client.set_flow_run_state(run_id, Scheduled(name="AwaitingRetry"), force=True)
    state = run_flow(load_file, client.read_flow_run(run_id), return_type="state")
    assert (state.name, state.result(), shop.run_sql("SELECT day FROM staging")) == (
        "Completed",
        1,
        [(0,), (1,)],
    )
    assert [(artifact.id, artifact.data) for artifact in read_artifacts(run_id)] == summaries != []
