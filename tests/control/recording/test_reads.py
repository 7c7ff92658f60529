"""A resumed run skips a step only if all that the step read is unchanged."""

from pathlib import Path

import pytest
from prefect import get_client

from subjob import (
    SubjobError,
    abort,
    archive_files,
    current_context,
    delete_files,
    job,
    list_files,
    repeat_until,
    rows,
    step,
)
from subjob.control import is_resumed
from subjob.control.flow_runs import add_record
from subjob.control.recording.arguments import encode_for_comparison
from subjob.flows.load_file import load_file
from subjob.tasks.sql import execute, select_rows
from tests.support.errors import assert_error
from tests.support.resuming import fail_first_attempt, read_flow_run, read_ids, resume_run


@step
def append_rows(source) -> None:
    records = list(source)
    if records[0].id == 1:
        fail_first_attempt()
    rows.from_values(records).to_table("shop", "facts", if_exists="append")


@step
def stage_files() -> None:
    rows.from_file("in/*.csv").to_table("shop", "staging", if_exists="replace")


@step
def append_staged(table="staging") -> None:
    rows.from_table("shop", table).to_table("shop", "facts", if_exists="append")


def call_in_loop(sources):
    errors = []
    for source in sources:
        try:
            append_rows(source)
        except SubjobError as error:
            errors.append(error)
    if errors:
        raise errors[0]


def generate_rows(row_id):
    yield rows.Row(id=row_id)


ORIGINS = {
    "file": lambda row_id: rows.from_file(f"in/{row_id}.csv"),
    "sorted_file": lambda row_id: rows.from_file(f"in/{row_id}.csv").sort("id"),
    "cache": lambda row_id: rows.from_file(f"in/{row_id}.csv").cache(),
    "table": lambda row_id: rows.from_table("shop", "source", where={"id": row_id}),
    "values": lambda row_id: rows.from_values([{"id": row_id}]),
    "generated_rows": lambda row_id: rows.from_values(generate_rows(row_id)),
    "generator": lambda row_id: (row for row in rows.from_file(f"in/{row_id}.csv")),
}


@pytest.mark.parametrize(
    ("origin", "is_mapped"),
    [*((origin, False) for origin in ORIGINS), ("file", True), ("generated_rows", True)],
)
def test_each_rows_argument_is_appended_once(shop, origin, is_mapped):
    shop.add_table("shop", "source", [{"id": row_id} for row_id in (1, 2, 3)])
    for row_id in (1, 2, 3):
        shop.add_file(f"in/{row_id}.csv", f"id\n{row_id}\n")

    @job(retries=1)
    def nightly():
        sources = [ORIGINS[origin](row_id) for row_id in (1, 2, 3)]
        append_rows.map(sources).result() if is_mapped else call_in_loop(sources)

    result = shop.run(nightly)
    assert (result.code, read_ids(shop)) == (0, [1, 2, 3]), result.message


def test_the_file_of_the_failed_call_may_be_corrected(shop):
    shop.add_file("in/a.csv", "id\n1\n")
    shop.add_file("in/b.csv", "id\n2\n")

    @job
    def nightly():
        for name in "ab":
            try:
                append_rows(rows.from_file(f"in/{name}.csv"))
                execute("shop", "INSERT INTO staging VALUES (:id)", {"id": ord(name)})
            except SubjobError:
                continue
        fail_first_attempt()

    failed = shop.run(nightly)
    shop.add_file("in/a.csv", "id\n5\n")
    result = resume_run(shop, nightly, failed)
    assert (result.code, read_ids(shop), read_ids(shop, "staging")) == (0, [2, 5], [97, 98]), result.message


@job
def stage_append_and_archive():
    stage_files()
    append_staged()
    fail_first_attempt()
    archive_files("in/*.csv", "done")


def test_a_file_that_arrives_before_the_resume_stays(shop):
    shop.add_file("in/a.csv", "id\n1\n")
    failed = shop.run(stage_append_and_archive)
    late_path = shop.add_file("in/b.csv", "id\n2\n")
    assert resume_run(shop, stage_append_and_archive, failed).code == 0
    assert (read_ids(shop), read_ids(shop, "staging"), list(Path("in").iterdir())) == (
        [1],
        [1],
        [Path("in/b.csv")],
    )
    assert late_path.exists()


def test_a_new_file_is_loaded_if_nothing_irreversible_was_done(shop):
    @job
    def nightly():
        stage_files()
        fail_first_attempt()
        append_staged()

    shop.add_file("in/a.csv", "id\n1\n")
    failed = shop.run(nightly)
    shop.add_file("in/b.csv", "id\n2\n")
    assert (resume_run(shop, nightly, failed).code, read_ids(shop)) == (0, [1, 2])


@pytest.mark.parametrize("table", ["staging", "staging_view"])
def test_a_changed_input_of_an_earlier_step_refuses_until_it_is_restored(shop, table):
    @job
    def nightly():
        stage_files()
        append_staged(table)
        fail_first_attempt()

    shop.execute("shop", "CREATE VIEW staging_view AS SELECT id FROM staging")
    shop.add_file("in/a.csv", "id\n1\n")
    failed = shop.run(nightly)
    shop.add_file("in/a.csv", "id\n2\n")
    refused = resume_run(shop, nightly, failed)
    assert (refused.code, read_ids(shop, "staging")) == (12, [1])
    assert_error(refused.error, "resume.file_changed", path=Path("in/a.csv").absolute())
    shop.add_file("in/a.csv", "id\n1\n")
    assert (resume_run(shop, nightly, failed).code, read_ids(shop)) == (0, [1])


@pytest.mark.parametrize(("retry", "expected"), [(True, (0, 9)), (False, (12, None))])
def test_a_checkpoint_whose_table_was_corrected_is_not_skipped(shop, retry, expected):
    @step(checkpoint=True, retry=retry)
    def sum_ids() -> int:
        return sum(row.id for row in rows.from_table("shop", "staging"))

    @job
    def nightly():
        total = sum_ids()
        fail_first_attempt()
        return total

    failed = shop.run(nightly)
    correction = shop.run(load_file, shop.add_file("fix.csv", "id\n4\n5\n"), "shop", "staging", "replace")
    result = resume_run(shop, nightly, failed, [correction])
    assert (result.code, result.value) == expected


def test_appended_rows_that_another_run_has_replaced_refuse_the_resume(shop):
    @job
    def nightly():
        append_rows(rows.from_values([{"id": 2}]))
        fail_first_attempt()

    failed = shop.run(nightly)
    other = shop.run(load_file, shop.add_file("new.csv", "id\n4\n"), "shop", "facts", "replace")
    assert_error(resume_run(shop, nightly, failed, [other]).error, "resume.table_changed", table="facts")


@pytest.mark.parametrize(
    ("variables", "expected_code"),
    [({"region": "south"}, 11), ({"recipient": "b", "api_token": "rotated-42"}, 0)],
)
def test_only_a_variable_that_a_skipped_step_read_refuses_the_resume(shop, variables, expected_code):
    @step(checkpoint=True)
    def load_region() -> None:
        assert current_context().variables["api_token"]
        assert current_context().variables.get("REGION")

    @job
    def nightly():
        load_region()
        assert current_context().variables["recipient"]
        fail_first_attempt()

    shop.set_variables(region="north", recipient="a", api_token="original-41")
    failed = shop.run(nightly)
    shop.set_variables(**variables)
    result = resume_run(shop, nightly, failed)
    assert result.code == expected_code
    if expected_code:
        assert_error(result.error, "resume.variable_changed", parameter="var.region")


def test_a_replace_before_a_skipped_append_does_not_remove_its_rows(shop):
    @job(retries=1)
    def nightly():
        step(name="reset")(
            lambda: rows.from_values([{"id": 5}]).to_table("shop", "facts", if_exists="replace")
        )()
        append_rows(rows.from_values([{"id": 6}]))
        fail_first_attempt()

    assert (shop.run(nightly).code, read_ids(shop)) == (0, [5, 6])


def test_a_read_that_would_see_a_later_write_refuses_even_if_the_job_catches_it(shop):
    @job(retries=1)
    def nightly():
        try:
            select_rows("shop", "facts") or select_rows("shop", "source")
        except SubjobError:
            assert is_resumed()
        execute("shop", "DELETE FROM source")
        fail_first_attempt()

    shop.add_table("shop", "source", [{"name": "Ann"}])
    result = shop.run(nightly)
    assert (result.code, "execute" in result.message) == (12, True)
    assert_error(result.error, "resume.read_out_of_order", step="select-rows", table="source")


def test_a_load_whose_files_were_partly_deleted_is_not_repeated(shop):
    @job(retries=1)
    def nightly():
        stage_files()
        delete_files("in/a.csv")
        fail_first_attempt()

    shop.add_file("in/a.csv", "id\n1\n")
    shop.add_file("in/b.csv", "id\n2\n")
    assert (shop.run(nightly).code, read_ids(shop, "staging")) == (0, [1, 2])


def test_a_run_of_the_released_version_is_refused_clearly(shop):
    @job
    def nightly():
        abort("No input.")

    failed = shop.run(nightly)
    flow_run = read_flow_run(failed)
    released_labels = {
        name: value for name, value in flow_run.labels.items() if name != "subjob.record_format"
    }
    get_client(sync_client=True).request(
        "PATCH", f"/flow_runs/{flow_run.id}", json={"labels": released_labels}
    )
    add_record(
        flow_run.id, "checkpoint-0a-0", '{"format_version":1,"name":"load","number":0,"result":"null"}'
    )
    for _ in range(2):
        result = resume_run(shop, nightly, failed)
        assert (result.code, result.error.id) == (11, "resume.older_format")


def test_a_lookup_argument_is_compared_by_its_rows():
    first, same, other = (
        encode_for_comparison(rows.from_values([{"id": 1, "rate": rate}]).lookup("id"))
        for rate in (10, 10, 20)
    )
    assert first == same != other


@pytest.mark.parametrize(("amount", "expected_calls"), [(1, [1]), (7, [1, 7])])
def test_a_checkpoint_notices_a_correction_by_another_program(sandbox, database, amount, expected_calls):
    calls = []

    @step(checkpoint=True, retry=True)
    def sum_amounts() -> None:
        calls.append(sum(row.amount for row in rows.from_query("shop", "SELECT amount FROM sales")))

    @job
    def nightly():
        sum_amounts()
        fail_first_attempt()

    database.run_sql("CREATE TABLE sales (amount INTEGER)", "INSERT INTO sales VALUES (1)")
    sandbox.add_connection("shop", database.url)
    failed = sandbox.run(nightly)
    database.run_sql(f"UPDATE sales SET amount = {amount}")
    assert (resume_run(sandbox, nightly, failed).code, calls) == (0, expected_calls)


def test_a_poll_of_a_resumed_run_finds_a_file_that_has_arrived_since(shop):
    @job
    def nightly():
        stage_files()
        append_staged()
        return repeat_until(lambda: list_files("in/*.csv")[1:], delay=0, attempts=2)

    shop.add_file("in/a.csv", "id\n1\n")
    failed = shop.run(nightly)
    shop.add_file("in/b.csv", "id\n2\n")
    assert resume_run(shop, nightly, failed).value == [Path("in/b.csv")]
