"""An effect that can't be repeated happens once, however often the run is resumed."""

from contextlib import nullcontext, suppress
from itertools import count
from pathlib import Path

import pyarrow as pa
import pytest

from subjob import (
    SubjobError,
    abort,
    archive_files,
    current_context,
    job,
    move_files,
    repeat_until,
    rows,
    send_mail,
    step,
    warn,
)
from subjob.control import is_resumed
from subjob.control.flow_runs import read_records
from subjob.flows.load_file import load_file
from subjob.flows.run_sql import run_sql
from subjob.tasks.sql import call_procedure, execute, last_inserted_id
from tests.support.resuming import fail_first_attempt, read_flow_run, read_ids, resume_run
from tests.support.web import MockReply, run_web_server


@step
def append_id(row_id: int) -> int:
    rows.from_values([{"id": row_id}]).to_table("shop", "facts", if_exists="append")
    return row_id


@step
def insert_with_writer() -> None:
    db = current_context().writer("shop", "facts")
    with db.transaction():
        db.execute("INSERT INTO facts VALUES (1)")


@pytest.mark.parametrize(
    "write_row",
    [
        lambda: execute("shop", "INSERT INTO facts VALUES (1)"),
        lambda: run_sql(target="shop", statement="INSERT INTO facts VALUES (1)"),
        lambda: repeat_until(lambda: append_id(1), delay=0, attempts=1),
        insert_with_writer,
    ],
)
def test_a_write_and_a_mail_happen_once(shop, write_row):
    attempts = count(1)

    @job(retries=2)
    def nightly():
        write_row()
        send_mail("Loaded", to="ann@example.com")
        if next(attempts) < 3:
            abort("Not yet.")

    result = shop.run(nightly)
    assert (result.code, read_ids(shop), len(result.mails)) == (0, [1], 1), result.message


def test_a_poll_that_timed_out_continues_without_repeating_its_appends(shop):
    @step
    def poll() -> bool:
        rows.from_values([{"id": 2 if is_resumed() else 1}]).to_table("shop", "facts", if_exists="append")
        return is_resumed()

    result = shop.run(job(retries=1)(lambda: repeat_until(poll, delay=0, attempts=2)))
    assert (result.code, read_ids(shop)) == (0, [1, 1, 2])


def test_a_mail_with_another_text_is_not_sent_again(shop):
    clock = count()
    nightly = job(retries=1)(
        lambda: [send_mail(f"At {next(clock)}", to="ann@example.com"), fail_first_attempt()]
    )
    result = shop.run(nightly)
    assert (result.code, result.error.id, len(result.mails)) == (11, "resume.arguments_changed", 1)


@pytest.mark.parametrize("is_committed", [True, False])
def test_sql_in_a_jobs_transaction_is_skipped_only_if_that_committed(shop, is_committed):
    @job(retries=1)
    def nightly():
        with current_context().writer("shop").transaction():
            execute("shop", "INSERT INTO facts VALUES (1)")
            append_id(2)
            if not is_committed:
                fail_first_attempt()
        fail_first_attempt()

    result = shop.run(nightly)
    assert (result.code, read_ids(shop)) == (0, [1, 2]), result.message


@pytest.mark.parametrize(("separator", "expected"), [(";", (0, [1, 2])), ("; COMMIT;", (11, [1]))])
def test_a_failed_script_runs_again_unless_a_part_was_committed(shop, separator, expected):
    @job
    def nightly():
        execute("shop", f"INSERT INTO facts VALUES (1){separator} INSERT INTO facts SELECT id FROM source")

    failed = shop.run(nightly)
    shop.add_table("shop", "source", [{"id": 2}])
    assert (resume_run(shop, nightly, failed).code, read_ids(shop)) == expected


def test_temporary_tables_are_created_again(shop):
    @job(retries=1)
    def nightly():
        execute("shop", "CREATE TEMP TABLE scratch (id INTEGER)")
        execute("shop", "INSERT INTO scratch VALUES (1)")
        execute("shop", "INSERT INTO facts SELECT id FROM scratch")
        fail_first_attempt()
        execute("shop", "INSERT INTO staging SELECT id + 1 FROM scratch")

    result = shop.run(nightly)
    assert (result.code, read_ids(shop), read_ids(shop, "staging")) == (0, [1], [2]), result.message


def test_a_skipped_insert_keeps_its_id(shop):
    @job(retries=1)
    def nightly():
        ids = []
        for name in ("Ann", "Bob"):
            execute("shop", "INSERT INTO people (name) VALUES (:name)", {"name": name})
            ids.append(last_inserted_id("shop"))
            fail_first_attempt()
        return ids

    shop.execute("shop", "CREATE TABLE people (id INTEGER PRIMARY KEY, name TEXT)")
    assert shop.run(nightly).value == [1, 2]


@pytest.mark.parametrize(("condition", "expected"), [("", (0, [1])), (" WHERE id = 1", (12, []))])
def test_rows_that_a_handler_has_deleted_are_not_taken_for_loaded(shop, condition, expected):
    @job(retries=1)
    def nightly():
        try:
            append_id(1)
            fail_first_attempt()
        except SubjobError:
            execute("shop", f"DELETE FROM facts{condition}")
            raise

    assert (shop.run(nightly).code, read_ids(shop)) == expected


def test_a_fallback_is_appended_once(shop):
    @job(retries=1)
    def nightly():
        try:
            abort("No input.")
        except SubjobError:
            append_id(1)
        fail_first_attempt()

    assert (shop.run(nightly).code, read_ids(shop)) == (0, [1])


def test_a_delivered_file_is_not_written_again(shop):
    @job(retries=1)
    def nightly():
        step(name="export")(lambda: rows.from_values([{"id": 1}]).to_file("out.csv"))()
        move_files("out.csv", "outbox")
        fail_first_attempt()

    assert shop.run(nightly).code == 0
    assert list(Path().rglob("out.csv")) == [Path("outbox/out.csv")]


def test_a_file_that_was_moved_twice_is_found(shop):
    @job(retries=1)
    def nightly():
        move_files("in/*.csv", "work")
        load = step(name="load")(lambda: [row.id for row in rows.from_file("work/*.csv")])
        ids = load()
        archive_files("work/*.csv", "done")
        fail_first_attempt()
        return ids

    shop.add_file("in/a.csv", "id\n1\n")
    result = shop.run(nightly)
    assert (result.code, result.value) == (0, [1]), result.message


@pytest.mark.parametrize(
    ("failure", "expected"),
    [("later_step", (0, [1, 2])), ("same_step", (11, [1, 2])), ("service", (0, [1, 2]))],
)
def test_api_writes_are_sent_once(sandbox, failure, expected):
    accepted_ids = []

    @step
    def post_ids() -> None:
        rows.call_api(rows.from_values([{"id": 1}, {"id": 2}]), "crm", "ids", body=lambda row: row.id)
        if failure == "same_step":
            fail_first_attempt()

    @job
    def nightly():
        with suppress(SubjobError):
            post_ids()
        fail_first_attempt()

    def accept(request):
        accepted_ids.append(request.json)
        return {}

    with run_web_server() as server:
        sandbox.set_keys({"service.crm.url": server.url})
        server.handle = (lambda request: MockReply(status=401)) if failure == "service" else accept
        failed = sandbox.run(nightly)
        server.handle = accept
        result = resume_run(sandbox, nightly, failed)
    assert (result.code, sorted(accepted_ids)) == expected, result.message


def test_a_retry_of_a_completed_run_changes_nothing(shop, mailbox):
    @job
    def nightly():
        load_file("in.csv", "shop", "facts", "append")
        rows.from_values([{"id": 2}]).to_table("shop", "facts", if_exists="append")
        warn("One price looks odd.", 4)

    shop.add_file("in.csv", "id\n1\n")
    shop.set_keys(mailbox.keys)
    completed = shop.run(nightly)
    state = read_flow_run(completed).state
    shop.add_file("in.csv", "id\n9\n")
    retried = resume_run(shop, nightly, completed)
    retried_state = read_flow_run(completed).state
    assert (retried_state.name, retried_state.message) == ("Warning", state.message)
    assert (read_ids(shop), len(completed.mails), retried.mails) == ([1, 2], 1, [])


CUSTOM_WRITES = {
    "statement": lambda db: db.execute("-- one row\nINSERT INTO facts VALUES (1)"),
    "rows": lambda db: db.insert("facts", pa.table({"id": [1]})),
}


@pytest.mark.parametrize("write_name", CUSTOM_WRITES)
@pytest.mark.parametrize("wrap", [lambda function: function, step, job], ids=["body", "step", "child_job"])
@pytest.mark.parametrize(("is_committed", "expected_code"), [(True, 11), (False, 0)])
def test_custom_sql_before_a_failure_is_not_repeated(shop, write_name, wrap, is_committed, expected_code):
    def write_and_fail():
        db = current_context().writer("shop", "facts")
        with nullcontext() if is_committed else db.transaction():
            CUSTOM_WRITES[write_name](db)
            fail_first_attempt()

    result = shop.run(job(retries=1)(lambda: wrap(write_and_fail)()))
    assert (result.code, read_ids(shop)) == (expected_code, [1]), result.message


@pytest.mark.parametrize("fails_in_body", [True, False])
def test_rows_that_a_jobs_body_appends_are_written_once(shop, fails_in_body):
    @job
    def append_in_body():
        rows.from_values([{"id": 1}]).to_table("shop", "facts", if_exists="append")
        if fails_in_body:
            fail_first_attempt()

    result = shop.run(job(retries=1)(lambda: [append_in_body(), fail_first_attempt()]))
    assert (result.code, read_ids(shop)) == (0, [1]), result.message


@pytest.mark.parametrize("engine", ["postgresql", "mysql"])
@pytest.mark.parametrize(("commit", "expected_code"), [("COMMIT;", 11), ("", 0)])
def test_a_failed_procedure_runs_again_unless_it_can_commit(
    sandbox, new_database, engine, commit, expected_code
):
    database = new_database(engine)
    body = f"BEGIN INSERT INTO facts VALUES (1); {commit} DELETE FROM staging; END"
    definition = body if engine == "mysql" else f"LANGUAGE plpgsql AS $$ {body} $$"
    database.run_sql("CREATE TABLE facts (id int)", f"CREATE PROCEDURE load_facts() {definition}")
    sandbox.add_connection("shop", database.url)
    nightly = job(lambda: call_procedure("shop", "load_facts"))
    failed = sandbox.run(nightly)
    database.run_sql("CREATE TABLE staging (id int)")
    assert (resume_run(sandbox, nightly, failed).code, read_ids(sandbox)) == (expected_code, [1])


def build_buffer(row_id):
    buffer = rows.Buffer()
    buffer.write(id=row_id)
    return buffer


def build_unpicklable_lookup(row_id):
    return rows.from_values([{"key": 0, "id": row_id, "format": lambda: None}]).lookup("key")


def build_file_lookup(row_id):
    return rows.from_file(f"{row_id}.csv").lookup("key")


def build_counted_rows(row_id):
    values = rows.from_values([{"id": row_id}])
    list(values)
    return values


@pytest.mark.parametrize(
    ("build_argument", "get_id"),
    [
        (build_buffer, lambda values: next(iter(values)).id),
        (build_counted_rows, lambda values: next(iter(values)).id),
        (build_unpicklable_lookup, lambda lookup: lookup[0].id),
        (build_file_lookup, lambda lookup: lookup[0].id),
        (lambda row_id: lambda: row_id, lambda function: function()),
        (lambda row_id: (lambda: 1) if row_id == 1 else (lambda: 2), lambda function: function()),
    ],
)
def test_each_argument_is_appended_once(shop, build_argument, get_id):
    @step
    def append_argument(argument) -> None:
        if get_id(argument) == 1:
            fail_first_attempt()
        rows.from_values([{"id": get_id(argument)}]).to_table("shop", "facts", if_exists="append")

    @job(retries=1)
    def nightly():
        for row_id in (1, 2):
            with suppress(SubjobError):
                append_argument(build_argument(row_id))
        fail_first_attempt()

    for row_id in (1, 2):
        shop.add_file(f"{row_id}.csv", f"key,id\n0,{row_id}\n")
    result = shop.run(nightly)
    assert (result.code, read_ids(shop)) == (0, [1, 2]), result.message


@pytest.mark.parametrize(("value", "expected_code"), [(["ann@example.com"], 11), ({"sent": 1}, 0)])
def test_text_in_the_result_of_an_effect_is_not_stored(shop, value, expected_code):
    @step
    def register_members():
        current_context().writer("shop").execute("INSERT INTO facts VALUES (1)")
        return value

    @step
    def stage_members():
        rows.from_values([{"id": 1}]).to_table("shop", "staging", if_exists="replace")
        return value

    nightly = job(lambda: [stage_members(), register_members(), fail_first_attempt()])
    failed = shop.run(nightly)
    stored = "".join(read_records(read_flow_run(failed).id, "checkpoint-").values())
    assert ("register-members" in stored, "ann@" in stored) == (True, False)
    assert (resume_run(shop, nightly, failed).code, read_ids(shop)) == (expected_code, [1])
