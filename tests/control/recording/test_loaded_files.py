"""Archiving or deleting an input never takes content that the run has not loaded."""

import os
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import pytest

from subjob import (
    SubjobError,
    abort,
    archive_files,
    copy_files,
    delete_files,
    job,
    list_files,
    move_files,
    rows,
    step,
    unzip_files,
    zip_files,
)
from subjob.flows.load_file import load_file
from subjob.tasks import files as file_steps
from tests.support.resuming import read_ids, resume_run

REMOVALS = {
    "archive_pattern": lambda: archive_files("in/*.csv", "done"),
    "archive_by_name": lambda: archive_files(["in/a.csv", "in/b.csv"], "done"),
    "move_directory": lambda: move_files("in", "done"),
    "delete_pattern": lambda: delete_files("in/*.csv"),
    "delete_directory": lambda: delete_files("in", folders=True),
}


@step
def load_pattern(pattern="in/*.csv") -> None:
    rows.from_file(pattern, "id integer").to_table("shop", "facts", if_exists="append")


@step
def load_path(path: Path) -> None:
    if path.read_text().split()[1] == "bad":
        abort("The file has a bad row.")


@pytest.fixture(autouse=True)
def _input_files(shop):
    shop.add_file("in/a.csv", "id\n1\n")
    shop.add_file("in/b.csv", "id\n2\n")


def read_inputs():
    return {path.name: path.read_text().split()[1] for path in Path("in").glob("*.csv")}


@pytest.mark.parametrize(
    ("load", "removal"),
    [
        *((load_pattern, removal) for removal in REMOVALS),
        (lambda: load_file("in/*.csv", "shop", "facts", "append"), "archive_pattern"),
        (lambda: load_path.map(list_files("in")).result(), "delete_pattern"),
        (lambda: copy_files("in/*.csv", "work"), "delete_pattern"),
        (lambda: zip_files("in/*.csv", "all.zip"), "delete_pattern"),
    ],
)
def test_a_file_that_is_replaced_after_its_load_stays(shop, load, removal):
    def nightly():
        load()
        shop.add_file("in/a.csv", "id\n7\n")
        REMOVALS[removal]()

    result = shop.run(nightly)
    assert (result.code, read_inputs()) == (2, {"a.csv": "7"})
    assert "have changed since this run read them" in result.message


def test_a_file_that_is_sent_again_with_the_same_content_is_archived(shop):
    result = shop.run(
        lambda: [load_pattern(), shop.add_file("in/a.csv", "id\n1\n"), archive_files("in", "done")]
    )
    assert (result.code, read_inputs()) == (0, {})


@pytest.mark.parametrize("removal", REMOVALS)
def test_files_stay_if_the_run_starts_after_their_load(shop, removal):
    @job
    def nightly():
        load_pattern()
        step(name="report")(lambda: None)()
        REMOVALS[removal]()

    result = shop.run(nightly, start_at="report")
    assert (result.code, read_inputs()) == (2, {"a.csv": "1", "b.csv": "2"})


def test_rows_that_the_job_opened_for_a_skipped_step_are_not_loaded(shop):
    @job
    def nightly():
        step(name="load")(lambda source: len(list(source)))(rows.from_file("in/*.csv"))
        archive_files("in/*.csv", "done")

    assert (shop.run(nightly, start_at="archive-files").code, len(read_inputs())) == (2, 2)


def test_a_file_whose_load_failed_stays_until_the_job_moves_it(shop):
    def nightly():
        paths = list_files("in")
        for path in paths:
            with suppress(SubjobError):
                load_path(path)
        archive_files(paths, "done")
        remaining_inputs = read_inputs()
        move_files("in", "errors")
        return remaining_inputs

    shop.add_file("in/b.csv", "id\nbad\n")
    assert (shop.run(nightly).value, read_inputs()) == ({"b.csv": "bad"}, {})


def test_files_that_only_a_dry_child_job_read_stay(shop):
    @job
    def preview(dry_run: bool = False):
        load_pattern()

    result = shop.run(lambda: [preview(dry_run=True), delete_files("in/*.csv")])
    assert (result.code, read_ids(shop), len(read_inputs())) == (2, [], 2)


def test_deleting_a_directory_leaves_a_late_file_but_takes_a_working_directory(shop):
    def nightly():
        unzip_files(zip_files("in", "all.zip"), "work")
        load_pattern("work/a.csv")
        shop.add_file("in/c.csv", "id\n3\n")
        delete_files(["in", "work"], folders=True)

    shop.run(nightly)
    assert (read_inputs(), Path("work").exists()) == ({"c.csv": "3"}, False)


def test_a_resumed_move_leaves_a_file_that_was_replaced_since_it_was_chosen(shop, monkeypatch):
    @job
    def nightly():
        step(name="load")(lambda: None)()
        archive_files("in/*.csv", "done")

    with monkeypatch.context() as outage:
        outage.setattr(file_steps, "move_file", lambda *_, **__: abort("The archive is unavailable."))
        failed = shop.run(nightly)
    shop.add_file("in/a.csv", "id\n70\n")
    assert (resume_run(shop, nightly, failed).code, read_inputs()) == (2, {"a.csv": "70"})


def test_a_delivery_that_a_step_waited_for_is_not_taken_for_its_output(shop):
    @step
    def wait_for_delivery(path: Path) -> None:
        shop.add_file(path, "id\n3\n")

    def nightly():
        wait_for_delivery(Path("in/c.csv"))
        load_pattern()
        shop.add_file("in/c.csv", "id\n4\n")
        delete_files("in/*.csv")

    assert (shop.run(nightly).code, read_inputs()) == (2, {"c.csv": "4"})


@step
def export_path(path: Path) -> None:
    path.write_text("id")


@step
def connect_and_load() -> None:
    abort("The database is unavailable.")
    load_pattern()


def skip_by_condition(is_due=False):
    if is_due:
        load_pattern()


def skip_listed_files(is_due=False):
    for path in list_files("in"):
        if is_due:
            load_path(path)


def skip_by_error():
    load_file("other.csv", "shop", "staging", "append")
    with suppress(SubjobError):
        connect_and_load()


@pytest.mark.parametrize("removal", [name for name in REMOVALS if name != "move_directory"])
@pytest.mark.parametrize("load", [skip_by_condition, skip_listed_files, skip_by_error])
def test_files_stay_if_the_job_skips_their_load(shop, load, removal):
    remove = REMOVALS[removal]
    shop.add_file("other.csv", "id\n9\n")
    result = shop.run(lambda: [load(), remove()])
    assert (result.code, read_inputs()) == (2, {"a.csv": "1", "b.csv": "2"})


@pytest.mark.parametrize("remove", [lambda paths: archive_files(paths, "done"), delete_files])
def test_a_named_input_stays_if_only_another_was_loaded(shop, remove):
    shop.add_file("in/a.done", "")
    result = shop.run(lambda: [load_pattern("in/a.csv"), remove(["in/a.csv", "in/b.csv", "in/a.done"])])
    assert (result.code, [path.name for path in Path("in").iterdir()]) == (2, ["b.csv"])


def test_loading_other_files_does_not_allow_archiving(shop):
    shop.add_file("other.csv", "id\n9\n")
    result = shop.run(lambda: [load_pattern("other.csv"), archive_files("in/*.csv", "done")])
    assert (result.code, len(read_inputs())) == (2, 2)


@pytest.mark.parametrize(
    "nightly",
    [
        lambda: archive_files("in", "done"),
        lambda: [export_path(Path("out.csv")), delete_files("in/*.csv")],
        lambda: [copy_files("in", "outbox"), delete_files("in/*.csv")],
        lambda: [delete_files("in/*.csv"), load_pattern("other.csv")],
        lambda: [load_pattern("other.csv"), delete_files("in/*.csv")],
        lambda: [load_path.map(list_files("empty/*.csv")), delete_files("in/*.csv")],
        lambda: [skip_by_condition(), delete_files(list_files("in", older_than=timedelta(days=1)))],
        lambda: [copy_files("in", "work"), load_pattern("work/*.csv"), archive_files("in", "done")],
    ],
)
def test_clean_up_and_transfer_steps_take_every_file(shop, nightly):
    shop.add_file("other.csv", "id\n9\n")
    for path in Path("in").iterdir():
        os.utime(path, (0, 0))
    result = shop.run(nightly)
    assert (result.code, read_inputs()) == (0, {}), result.message
