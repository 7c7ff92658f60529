"""A step's outputs commit together: at its end, or before a read or a call that may depend on them."""

from contextlib import suppress
from datetime import date
from pathlib import Path
from threading import Barrier

import pytest
from prefect import task
from prefect.task_runners import ThreadPoolTaskRunner

from subjob import (
    SubjobError,
    abort,
    archive_files,
    current_context,
    delete_files,
    job,
    list_files,
    move_files,
    rows,
    send_mail,
    step,
)
from subjob.control import is_resumed
from subjob.errors import TransientError
from subjob.files import read
from subjob.flows.load_file import load_file
from subjob.tasks.sql import execute, select_rows
from subjob.writing import rejects
from tests.support.errors import assert_error
from tests.support.resuming import fail_first_attempt, read_ids, resume_run
from tests.support.spool import fill_temporary_directory
from tests.support.stores import run_sshd


@pytest.fixture
def shop(sandbox):
    sandbox.add_table("shop", "facts", [], "id integer")
    sandbox.add_table("shop", "log", [], "id integer")
    sandbox.add_file("in.csv", "id\n1\n2\n")
    return sandbox


def write_ids(*ids, table="facts", connection="shop", if_exists="append", **options):
    rows.from_values([{"id": id} for id in ids]).to_table(connection, table, if_exists=if_exists, **options)


def count_mails(result, subject="Done"):
    return sum(mail.subject == subject for mail in result.mails)


@step
def do_nothing():
    pass


@pytest.mark.parametrize("decorate", [job, step])
def test_a_file_is_mailed_by_the_function_that_wrote_it(shop, decorate):
    @decorate
    def export():
        rows.from_file("in.csv").to_file("out.csv")
        send_mail("Done", to="ops@example.com", attachments=[Path("out.csv")])

    dry_result = shop.run(job(name="caller")(lambda dry_run=False: export()), dry_run=True)
    assert (dry_result.code, dry_result.mails, (shop.folder / "out.csv").exists()) == (0, [], False)
    result = shop.run(export)
    assert (result.code, result.counts["output"]) == (0, 2)
    assert result.mails[0].attachments["out.csv"].split() == [b"id", b"1", b"2"]


def test_sql_and_submitted_steps_see_the_closed_outputs(shop):
    @step
    def count_facts(_):
        return len(list(rows.from_table("shop", "facts")))

    @job
    def load():
        write_ids(1, 2)
        execute("shop", "UPDATE facts SET id = id * 10")
        write_ids(3)
        return count_facts.map([1, 2]).result()

    result = shop.run(load)
    assert (result.code, result.value, read_ids(shop)) == (0, [3, 3], [3, 10, 20])


def test_the_unknown_member_is_added_once_by_mapped_steps_that_call_other_steps(sandbox, database):
    sandbox.add_connection("shop", database.url)
    history = rows.History(effective=date(2026, 1, 1))
    assert (
        sandbox.run(lambda: write_ids(7, table="dim", if_exists="history", key="id", history=history)).code
        == 0
    )
    all_have_read = Barrier(3, timeout=60)

    @step
    def look_up(member_id):
        keys = rows.SurrogateKeys("shop", "dim", "id", unknown=-1)
        if not is_resumed():
            all_have_read.wait()
        do_nothing()
        fail_first_attempt()
        return keys.current(member_id)

    @job(task_runner=ThreadPoolTaskRunner(max_workers=3))
    def look_up_all():
        return look_up.map([7, 8, 9]).result()

    failed = sandbox.run(look_up_all)
    assert [warning.message for warning in failed.warnings if "code 14" not in warning.message] == []
    assert sorted(database.run_sql("SELECT surrogate_key FROM dim")) == [(-1,), (1,)]
    result = resume_run(sandbox, look_up_all, failed)
    assert (failed.code, result.code, result.value) == (14, 0, [1, -1, -1])


@pytest.mark.parametrize("connections", [("shop", "other"), ("other", "shop")])
def test_a_deferred_foreign_key_fails_before_any_commit(shop, new_database, connections):
    other = new_database("postgresql")
    other.run_sql(
        "CREATE TABLE parents (id INT PRIMARY KEY)",
        "CREATE TABLE facts (id INT REFERENCES parents DEFERRABLE INITIALLY DEFERRED)",
    )
    shop.add_connection("other", other.url)

    @step
    def write():
        for connection in connections:
            write_ids(1, connection=connection)

    load = job(name="load")(lambda: write())
    failed = shop.run(load)
    assert (failed.code, read_ids(shop)) == (12, [])
    other.run_sql("INSERT INTO parents VALUES (1)")
    assert resume_run(shop, load, failed).code == 0
    assert (read_ids(shop), other.run_sql("SELECT id FROM facts")) == ([1], [(1,)])


def test_a_deferred_foreign_key_is_left_to_the_transaction_of_the_job(sandbox, new_database):
    database = new_database("postgresql")
    database.run_sql(
        "CREATE TABLE parents (id INT PRIMARY KEY)",
        "CREATE TABLE facts (id INT REFERENCES parents DEFERRABLE INITIALLY DEFERRED)",
    )
    sandbox.add_connection("shop", database.url)

    @job
    def load():
        with current_context().writer("shop").transaction():
            step(write_ids)(1)
            step(write_ids)(1, table="parents")

    assert (sandbox.run(load).code, read_ids(sandbox)) == (0, [1])


def test_nothing_commits_if_the_reject_file_cannot_be_written(shop, monkeypatch):
    def reserve_a_directory(path):
        path.mkdir(parents=True)
        return path

    monkeypatch.setattr(rejects, "_reserve_path", reserve_a_directory)

    def write():
        write_ids(1, 2)
        rows.reject({"id": 3}, "is odd")

    shop.add_file("bad.csv", "id\n1\n2\nthree\n")
    for result in (
        shop.run(write),
        shop.run(load_file, file="bad.csv", target="shop", table="facts", if_exists="append", max_rejects=1),
    ):
        assert_error(result.error, "file.unwritable")
    assert read_ids(shop) == []


@pytest.mark.parametrize("name", ["directory.csv", "x" * 300 + ".csv"], ids=["directory", "long name"])
def test_nothing_commits_if_a_file_cannot_be_renamed(shop, name):
    (shop.folder / "directory.csv").mkdir()

    def write():
        write_ids(1)
        rows.from_file("in.csv").to_file("first.csv")
        rows.from_file("in.csv").to_file(name)

    assert_error(shop.run(write).error, "file.unwritable", path=shop.folder.resolve() / name)
    assert (read_ids(shop), list(shop.folder.glob("*first.csv*"))) == ([], [])


@pytest.mark.parametrize(
    "remove", [delete_files, lambda path: archive_files(path, "done"), lambda path: move_files(path, "done")]
)
def test_an_input_is_removed_only_after_its_output_is_closed(shop, remove):
    def remove_inside():
        with rows.to_table("shop", "facts", if_exists="append") as output:
            for row in rows.from_file("in.csv"):
                output.write(row)
            remove("in.csv")

    def remove_after():
        rows.from_file("in.csv").to_table("shop", "facts", if_exists="append")
        remove("in.csv")

    assert_error(shop.run(remove_inside).error, "output.still_open", path="in.csv")
    assert (read_ids(shop), (shop.folder / "in.csv").exists()) == ([], True)
    assert (shop.run(remove_after).code, read_ids(shop), (shop.folder / "in.csv").exists()) == (
        0,
        [1, 2],
        False,
    )


def test_a_caught_failure_of_a_commit_still_fails_the_step(shop):
    def write():
        rows.from_file("in.csv").to_table("shop", "facts")
        try:
            do_nothing()
        except SubjobError:
            with suppress(SubjobError):
                delete_files("in.csv")
        with suppress(SubjobError):
            delete_files("in.csv")

    assert_error(shop.run(write).error, "table.exists", table="facts")
    assert (shop.folder / "in.csv").exists()


def test_two_outputs_of_a_step_cannot_replace_one_table(shop):
    def write():
        write_ids(1, if_exists="replace")
        write_ids(2, if_exists="replace")

    assert_error(shop.run(write).error, "output.replaced_twice", table="facts")
    assert read_ids(shop) == []


@pytest.mark.parametrize(
    "write",
    [
        lambda id: write_ids(id, if_exists="replace"),
        lambda id: rows.from_values([{"id": id}]).to_file("out.csv"),
    ],
)
def test_mapped_calls_cannot_replace_one_output(shop, write):
    replace = step(name="replace")(write)
    result = shop.run(job(name="mapped")(lambda: replace.map([1, 2, 3]).result()))
    assert_error(result.error, "output.replaced_twice", step="replace")
    result = shop.run(job(name="loop")(lambda: [replace.submit(id) for id in (1, 2, 3)]))
    assert_error(result.error, "output.replaced_twice", step="replace")
    assert shop.run(job(name="chain")(lambda: replace.submit(2, wait_for=[replace.submit(1)]))).code == 0
    in_turn = step(name="in-turn")(lambda: [replace.submit(id).result() for id in (1, 2)])
    assert shop.run(job(name="submitted")(lambda: in_turn.submit().result())).code == 0


def test_the_file_reader_sees_a_closed_output(shop):
    def rewrite():
        rows.from_values([{"id": 7}]).to_file("in.csv")
        return [row for batch in read("in.csv") if not batch.rejected for row in batch.data.to_pylist()]

    result = shop.run(rewrite)
    assert (result.code, result.value) == (0, [{"id": 7}])


@pytest.mark.parametrize("output", ["text", "rejects"])
def test_a_full_temporary_directory_is_reported(shop, monkeypatch, output):
    def write():
        write_ids(1)
        fill_temporary_directory(monkeypatch)
        with rows.to_text("out.txt") as text:
            for _ in range(10):
                text.write("x" * 1_000_000) if output == "text" else rows.reject(
                    {"v": "x" * 1_000_000}, "long"
                )

    assert_error(shop.run(write).error, "temporary_file.write_failed")
    assert (read_ids(shop), (shop.folder / "out.txt").exists()) == ([], False)


def test_an_early_commit_checks_the_reject_limits(shop):
    def write():
        write_ids(1)
        rows.reject({"id": 2}, "is even")
        send_mail("Done", to="ops@example.com")

    result = shop.run(write, max_rejects=0)
    assert_error(result.error, "rejects.count_exceeded", count=1)
    assert (read_ids(shop), count_mails(result), len(result.rejects)) == ([], 0, 1)


def test_one_reject_file_has_the_rows_of_all_commits(shop):
    def write():
        for id in (1, 2):
            write_ids(id)
            rows.reject({"id": id * 10}, "is too high")
            do_nothing()

    result = shop.run(write)
    assert (result.code, result.counts) == (1, {"output": 2, "rejected": 2})
    assert [row["id"] for row in result.rejects] == ["10", "20"]


def test_a_later_failure_names_what_was_committed(shop):
    def write():
        write_ids(1)
        do_nothing()
        write_ids(2)
        abort("No.")

    result = shop.run(write)
    assert (result.code, read_ids(shop), "committed facts" in result.message) == (14, [1], True)


def test_an_error_handler_commits_nothing(shop):
    def write():
        try:
            write_ids(1)
            abort("No.")
        except SubjobError:
            execute("shop", "INSERT INTO log VALUES (9)")
            send_mail("Failed", to="ops@example.com")
            raise

    result = shop.run(write)
    assert (result.code, read_ids(shop), read_ids(shop, "log"), count_mails(result, "Failed")) == (
        14,
        [],
        [9],
        1,
    )


@pytest.mark.parametrize(
    ("handle", "error_id"),
    [
        (lambda: execute("shop", "UPDATE facts SET id = 0"), "output.uncommitted"),
        (lambda: send_mail("Done", to="ops@example.com", attachments=["in.csv"]), "output.uncommitted"),
        (lambda: list_files("*.csv"), "output.uncommitted"),
        (lambda: step(lambda path: path.read_text())(Path("in.csv")), "output.uncommitted"),
        (lambda: delete_files("in.csv"), "output.still_open"),
    ],
)
def test_an_error_handler_cannot_use_an_uncommitted_output(shop, handle, error_id):
    def write():
        write_ids(1)
        rows.from_values([{"id": 9}]).to_file("in.csv")
        try:
            abort("No.")
        except SubjobError:
            handle()

    assert_error(shop.run(write).error, error_id)
    assert (read_ids(shop), (shop.folder / "in.csv").read_text()) == ([], "id\n1\n2\n")


def test_an_open_delete_cannot_follow_the_rows_that_it_would_remove(shop):
    def write():
        with rows.to_table("shop", "facts", if_exists="delete", key="id") as deletes:
            deletes.write(id=1)
            write_ids(1)
            do_nothing()

    assert_error(shop.run(write).error, "output.still_open", table="facts")


def test_a_committed_sheet_is_not_lost_to_a_later_one(shop):
    def write():
        for sheet in ("one", "two"):
            rows.from_file("in.csv").to_file("out.xlsx", sheet=sheet)
            do_nothing()

    assert_error(shop.run(write).error, "output.written_twice")


def append_line():
    with rows.to_text("in.csv", append=True) as output:
        output.write("3\n")


def double_ids():
    rows.from_values([{"id": row.id * 2} for row in rows.from_file("in.csv")]).to_file("in.csv")


@pytest.mark.parametrize("write", [lambda: write_ids(1), append_line, double_ids])
def test_a_resume_does_not_repeat_an_early_commit(shop, write):
    @step
    def write_and_fail():
        write()
        do_nothing()
        fail_first_attempt()

    load = job(name="load")(lambda: write_and_fail())
    failed = shop.run(load)
    committed = read_ids(shop), (shop.folder / "in.csv").read_text()
    assert committed != ([], "id\n1\n2\n")
    assert_error(resume_run(shop, load, failed).error, "resume.effect_in_doubt")
    assert (read_ids(shop), (shop.folder / "in.csv").read_text()) == committed


def test_a_retry_does_not_repeat_an_early_append(shop):
    @step(retries=1)
    def write_and_fail():
        write_ids(1)
        do_nothing()
        raise TransientError("The server is down.")

    assert_error(shop.run(write_and_fail).error, "resume.effect_in_doubt")
    assert read_ids(shop) == [1]


def test_a_resume_writes_the_later_outputs_and_does_not_mail_again(shop):
    @step
    def export():
        rows.from_file("in.csv").to_file("out.csv")
        send_mail("Done", to="ops@example.com", attachments=["out.csv"])
        write_ids(1)
        fail_first_attempt()

    load = job(name="load")(lambda: export())
    failed = shop.run(load)
    result = resume_run(shop, load, failed)
    assert (count_mails(failed), count_mails(result), result.code, read_ids(shop)) == (1, 0, 0, [1])


@pytest.mark.parametrize("can_repeat", [True, False])
def test_a_resume_does_not_skip_a_checkpoint_whose_table_was_committed_again(shop, can_repeat):
    @step(checkpoint=True, retry=can_repeat)
    def sum_ids():
        return sum(row.id for row in rows.from_table("shop", "facts"))

    @job
    def load():
        write_ids(2 if is_resumed() else 1, if_exists="replace")
        total = sum_ids()
        fail_first_attempt()
        return total

    result = resume_run(shop, load, shop.run(load))
    if can_repeat:
        assert (result.code, result.value) == (0, 2)
    else:
        assert_error(result.error, "resume.write_out_of_order")
        assert read_ids(shop) == [1]


def count_with_connect():
    with current_context().connect("shop") as db:
        return db.count_rows("facts")


@pytest.mark.parametrize(
    "count_facts",
    [
        count_with_connect,
        lambda: current_context().writer("shop").count_rows("facts"),
        lambda: len(list(rows.from_table("shop", "facts_view"))),
        lambda: len(list(rows.from_table("alias", "facts"))),
    ],
    ids=["connect", "writer", "view", "alias"],
)
def test_an_indirect_read_sees_a_closed_output(shop, count_facts):
    shop.execute("shop", "CREATE VIEW facts_view AS SELECT * FROM facts")
    shop.add_connection("alias", f"sqlite:///{shop.folder / 'shop.sqlite'}")

    def write():
        write_ids(1, 2)
        return count_facts()

    result = shop.run(write)
    assert (result.code, result.value) == (0, 2)


def test_a_statement_on_an_earlier_writer_follows_a_closed_output(shop):
    def write():
        db = current_context().writer("shop", "facts")
        write_ids(1, 2)
        db.execute("UPDATE facts SET id = id * 10")

    assert (shop.run(write).code, read_ids(shop)) == (0, [10, 20])


def test_another_table_and_the_sql_of_a_handler_commit_nothing(shop):
    def write():
        try:
            write_ids(1)
            write_ids(2)
            list(rows.from_table("shop", "log"))
            abort("No.")
        except SubjobError:
            current_context().writer("shop").execute("INSERT INTO log VALUES (9)")
            raise

    assert (shop.run(write).code, read_ids(shop), read_ids(shop, "log")) == (14, [], [9])


def double_facts(facts):
    write_ids(*(row["id"] * 2 for row in facts), if_exists="replace")


@pytest.mark.parametrize("write", [lambda: double_facts(rows.from_table("shop", "facts")), double_ids])
def test_a_retry_does_not_repeat_an_early_rewrite(shop, write):
    shop.add_table("shop", "facts", [{"id": 1}, {"id": 2}])

    @step(retries=1)
    def write_and_fail():
        write()
        do_nothing()
        raise TransientError("The server is down.")

    assert_error(shop.run(write_and_fail).error, "resume.effect_in_doubt")
    file_ids = list(map(int, (shop.folder / "in.csv").read_text().split()[1:]))
    assert sorted([read_ids(shop), file_ids]) == [[1, 2], [2, 4]]


@pytest.mark.parametrize("is_step", [False, True])
def test_a_resume_does_not_repeat_a_rewrite_of_what_a_called_step_read(shop, is_step):
    shop.add_table("shop", "facts", [{"id": 1}])

    def double():
        double_facts(select_rows("shop", "facts"))

    @job
    def load():
        step(double)() if is_step else double()
        do_nothing()
        fail_first_attempt()

    result = resume_run(shop, load, shop.run(load))
    assert (result.code, read_ids(shop)) == (0 if is_step else 11, [2])


def test_a_retry_of_a_handler_does_not_repeat_an_early_append(shop):
    @step(retries=1)
    def write_and_fail():
        write_ids(1)
        do_nothing()
        raise TransientError("The server is down.")

    @job
    def load():
        try:
            abort("No.")
        except SubjobError:
            write_and_fail()

    assert_error(shop.run(load).error, "resume.effect_in_doubt")
    assert read_ids(shop) == [1]


def test_plain_tasks_commit_their_outputs_once(shop):
    all_have_written = Barrier(4, timeout=60)

    @task
    def write(id):
        write_ids(id)
        all_have_written.wait()
        do_nothing()

    @job(task_runner=ThreadPoolTaskRunner(max_workers=4))
    def load():
        write.map([1, 2, 3, 4]).result()

    assert (shop.run(load).code, read_ids(shop)) == (0, [1, 2, 3, 4])


def test_a_loaded_file_is_archived_while_a_manifest_is_open(shop):
    @job
    def load():
        with rows.to_file("manifest.csv") as manifest:
            load_file(file="in.csv", target="shop", table="facts", if_exists="append")
            archive_files("in.csv", "done")
            manifest.write(name="in.csv")

    assert (shop.run(load).code, read_ids(shop), (shop.folder / "in.csv").exists()) == (0, [1, 2], False)


def test_a_failed_upload_names_the_committed_table_and_is_not_resumed(shop):
    @step
    def write():
        write_ids(1)
        rows.from_file("in.csv").to_file(f"{url}{server.directory}/home/out.csv")

    load = job(name="load")(lambda: write())
    with run_sshd("-R") as server:  # read-only
        url = f"sftp://127.0.0.1:{server.port}"
        shop.set_keys({"service.partner": {"url": url, **server.keys}})
        failed = shop.run(load)
        assert_error(resume_run(shop, load, failed).error, "resume.effect_in_doubt")
    assert (failed.code > 9, read_ids(shop), "committed facts, which" in failed.message) == (True, [1], True)


def test_a_caught_reject_limit_of_an_early_commit_still_fails_the_step(shop):
    def write():
        write_ids(1)
        for id in range(6):
            rows.reject({"id": id}, "is odd")
        with suppress(SubjobError):
            send_mail("Done", to="ops@example.com")
        write_ids(*range(100))

    result = shop.run(write)
    assert (result.code, read_ids(shop), count_mails(result)) == (12, [], 0)


def test_a_read_cannot_miss_an_output_in_the_open_transaction(shop):
    def write():
        with current_context().writer("shop").transaction():
            write_ids(1)
            rows.from_table("shop", "facts")

    assert_error(shop.run(write).error, "output.uncommitted", connection="shop")
    assert read_ids(shop) == []
