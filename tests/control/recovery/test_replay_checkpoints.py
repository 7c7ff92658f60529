"""A job's own `retries` resume it as `--resume` and the UI's Retry do: the same flow run, again."""

import re
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sqlalchemy as sa
from prefect import task
from prefect.futures import wait
from prefect.settings import get_current_settings
from prefect.task_runners import ThreadPoolTaskRunner

from subjob import SubjobError, abort, current_context, job, repeat_until, return_code, step, warn
from subjob.cli.running.request import build_run_request
from subjob.control import is_resumed
from subjob.control.flow_runs import read_records
from subjob.control.recording.arguments import encode_for_comparison
from subjob.control.recovery.start_at import find_step
from subjob.flows.customer_360 import customer_360
from subjob.rows import Row
from subjob.server.connection import open_server_connection
from tests.support.errors import assert_error, raises_error
from tests.support.resuming import fail_first_attempt

pytestmark = pytest.mark.usefixtures("isolated_runs")


@dataclass
class Total:
    day: date
    amount: Decimal


def test_skipped_checkpoints_and_child_jobs_restore_their_results_and_warnings():
    calls = []

    @step(checkpoint=True)
    def total(day: date) -> Total:
        calls.append("total")
        return Total(day, Decimal("0.10"))

    @step
    def plain():
        calls.append("plain")

    @job
    def child():
        calls.append("child")
        warn("Rejects.", 4)
        return [1, "a"]

    @job(retries=1)
    def parent():
        results = total(date(2027, 1, 5)), plain(), child()
        fail_first_attempt()
        return results

    state = parent(return_state=True)
    assert state.result() == (Total(date(2027, 1, 5), Decimal("0.10")), None, [1, "a"])
    assert (calls, return_code(state)) == (["total", "plain", "child", "plain"], 4)


def test_a_loop_continues_with_the_remaining_items_in_any_order():
    calls = []

    @step(checkpoint=True)
    def load(item: Total) -> None:
        if item.amount == 3:
            fail_first_attempt()
        calls.append(int(item.amount))

    @job(retries=1)
    def loop():
        for amount in [3, 2, 1, 1, 1] if is_resumed() else [1, 1, 3]:
            load(Total(date.min, Decimal(amount)))

    loop()
    assert calls == [1, 1, 3, 2, 1]


def test_a_failed_child_continues_from_its_checkpoint():
    calls = []

    @step(checkpoint=True)
    def first():
        calls.append("first")

    @job
    def child(force: bool):
        first()
        fail_first_attempt()

    assert return_code(job(retries=1)(lambda: child(force=is_resumed()))(return_state=True)) == 0
    assert calls == ["first"]


@pytest.mark.parametrize(
    ("modify_file", "code"),
    [(lambda file: file.write_text("b"), 12), (lambda file: file.write_text("a"), 0), (Path.unlink, 0)],
)
def test_a_changed_file_refuses_the_resume_but_a_rewritten_or_archived_one_does_not(
    modify_file, code, tmp_path
):
    file = tmp_path / "input.csv"
    file.write_text("a")

    @step(checkpoint=True)
    def load(path: Path) -> None:
        path.read_text()

    @job(retries=1)
    def loads():
        load(file)
        if not is_resumed():
            modify_file(file)
        fail_first_attempt()

    state = loads(return_state=True)
    assert return_code(state) == code
    if code:
        assert_error(state.result(raise_on_failure=False), "resume.file_changed", step="load", path=file)


def test_a_result_that_json_would_change_is_refused():
    @step(checkpoint=True)
    def unannotated():
        return date.min

    with raises_error(SubjobError, "checkpoint.result_not_storable"):
        job(lambda: unannotated())()


def test_what_prefect_itself_stores_of_a_job_is_no_pickle():
    storage = get_current_settings().home / "storage"
    existing_paths = set(storage.glob("*"))
    assert return_code(publish("not a list", return_state=True)) == 11
    stored = [path.read_text() for path in set(storage.glob("*")) - existing_paths]
    assert stored
    assert not any("pickle" in text for text in stored)


started = []


@step
def prepare() -> None:
    started.append("prepare")


@step
def extract() -> list[int]:
    started.append("extract")
    return [1]


@job
def publish(rows: list[int]) -> None:
    started.append("publish")


@step
def notify() -> None:
    started.append("notify")


@job
def chain(notifies: bool = True):
    prepare()
    publish(extract())
    if notifies:
        notify()


@pytest.mark.parametrize(
    ("name", "expected"), [("extract", ["extract", "publish", "notify"]), ("NOTIFY", ["notify"])]
)
def test_start_at(name, expected):
    started.clear()
    chain(start_at=name)
    assert started == expected


@pytest.mark.parametrize(
    ("arguments", "error_id", "step_name"),
    [
        ({"start_at": "publish"}, "start_at.result_missing", "extract"),
        ({"start_at": "extractt"}, "step.not_found", "extractt"),
        ({"start_at": "load"}, "start_at.step_not_reached", "load"),
        ({"start_at": "notify", "notifies": False}, "start_at.step_not_reached", "notify"),
    ],
)
def test_an_invalid_start_at_runs_nothing(arguments, error_id, step_name):
    started.clear()
    with raises_error(SubjobError, error_id, step=step_name) as raised:
        chain(**arguments)
    assert error_id == "start_at.result_missing" or "prepare, publish, extract, notify" in raised.value.remedy
    assert not started


def test_start_at_finds_a_step_that_another_module_calls():
    assert find_step(customer_360.fn, "publish") == "publish"
    with raises_error(SubjobError, "step.not_found", step="load"):
        find_step(customer_360.fn, "load")


def test_start_at_finds_a_step_that_is_chosen_while_the_job_runs():
    steps = {"first": prepare, "second": notify}
    started.clear()
    job(lambda: [selected_step() for selected_step in steps.values()])(start_at="Notify")
    assert started == ["notify"]


def test_start_at_holds_for_submitted_steps_however_late_they_begin():
    @job(task_runner=ThreadPoolTaskRunner(max_workers=1))
    def submits():
        is_released = threading.Event()
        blocker = task(lambda: is_released.wait()).submit()
        futures = prepare.submit(wait_for=[blocker]), extract.submit(wait_for=[blocker])
        notify()
        is_released.set()
        wait(futures)

    started.clear()
    submits(start_at="extract")
    assert sorted(started) == ["extract", "notify"]


def test_a_child_whose_submitted_step_failed_has_not_passed():
    calls = []

    @step
    def write():
        fail_first_attempt()
        calls.append("write")

    @job
    def child():
        write.submit()

    assert return_code(job(retries=1)(lambda: child())(return_state=True)) == 0
    assert calls == ["write"]


def test_a_child_that_passed_at_its_parents_second_try_is_not_repeated():
    tries = []

    @job
    def pay():
        tries.append("pay")
        if len(tries) == 1:
            abort("Not yet.")

    @job(retries=1)
    def parent():
        while return_code(pay(return_state=True)):
            pass
        fail_first_attempt()

    parent()
    assert tries == ["pay", "pay"]


def test_polls_and_handlers_run_again():
    calls = []

    @job
    def arrived():
        return is_resumed()

    @job
    def tidy():
        calls.append("tidy")

    @job(retries=1)
    def parent():
        try:
            repeat_until(arrived, delay=0, attempts=1)
        finally:
            tidy()

    parent()
    assert calls == ["tidy", "tidy"]


def test_steps_that_write_one_file_in_turn_can_be_resumed(tmp_path):
    @step(checkpoint=True)
    def add(path: Path, line: str) -> None:
        with path.open("a") as file:
            file.write(line)

    job(retries=1)(lambda: [add(tmp_path / "out", "a"), add(tmp_path / "out", "b"), fail_first_attempt()])()
    assert (tmp_path / "out").read_text() == "ab"


def test_a_childs_result_with_a_secret_is_not_stored(set_keys):
    @job
    def login():
        return {"token": current_context().variables["crm_token"]}

    set_keys({"var.crm_token": "crm-0451-hidden"})
    state = job(lambda: (login(), abort("Not yet.")))(return_state=True)
    stored = "".join(read_records(state.state_details.flow_run_id, "checkpoint-").values())
    assert ('"login"' in stored, "crm-0451-hidden" in stored) == (True, False)


def test_a_checkpoint_is_not_skipped_for_another_calls_data():
    loaded = []

    @step(checkpoint=True)
    def load(frame):
        if frame["day"][0] == 1:
            fail_first_attempt()
        loaded.append(frame["day"][0])

    @job(retries=1)
    def loads():
        with suppress(SubjobError):
            load(pd.DataFrame({"day": [1]}))
        load(pd.DataFrame({"day": [2]}))
        fail_first_attempt()

    loads()
    assert loaded == [2, 1]


class Region:
    def __init__(self, number):
        self.numbers, self.itself, self.lock = {number}, self, threading.Lock()

    @cached_property
    def size(self):
        return len(self.numbers)


@dataclass(eq=False, slots=True)
class Period:
    month: int


@pytest.mark.in_memory
@pytest.mark.parametrize(
    "make",
    [
        lambda n: pd.DataFrame({"a": [[n]], "b": ["x"]}),
        lambda n: pd.Series([n]),
        lambda n: pa.table({"a": [n]}),
        lambda n: np.array([[n, 0]]),
        lambda n: Row(a=n),
        lambda n: pa.array([0] * 70_000 + [n]),
        lambda n: pa.table({"a": pa.array([str(n)]).dictionary_encode()}),
        lambda n: re.compile(str(n)),
        lambda n: deque([n]),
        Region,
        Period,
        np.int64,
        bytes,
        range,
    ],
)
def test_data_is_compared_by_its_content(make):
    first, same, other = (encode_for_comparison(make(n)) for n in (1, 1, 2))
    assert first == same != other


@pytest.mark.in_memory
def test_the_state_of_a_resource_a_cache_and_the_layout_of_a_table_are_not_compared():
    used = sa.create_engine("sqlite://")
    used.connect().close()
    assert encode_for_comparison(used) == encode_for_comparison(sa.create_engine("sqlite://"))
    region = Region(1)
    assert region.size == 1
    assert encode_for_comparison(region) == encode_for_comparison(Region(1))
    table = pa.table({"a": ["x", None, "z"], "b": [1, 2, None]})
    assert encode_for_comparison(table) == encode_for_comparison(
        pa.concat_tables([table, table[:1], table[1:]])[3:]
    )


def test_resume_takes_the_run_with_the_same_overrides():
    @job
    def by_region() -> None:
        if current_context().variables["region"] != "west":
            abort("No file.")

    states = {
        region: by_region(context_params={"var.region": region}, return_state=True)
        for region in ("north", "south", "west")
    }
    with open_server_connection():
        request = build_run_request(by_region, {}, None, {"var.region": "north"}, resume=True)
    assert request.resumed.id == states["north"].state_details.flow_run_id
