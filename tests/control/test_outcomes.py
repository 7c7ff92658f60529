import threading
import time

import httpx
import pytest
from prefect import Flow, Task, get_client
from prefect.runtime import flow_run
from prefect.states import Cancelling
from prefect.task_runners import ProcessPoolTaskRunner

from subjob import SubjobError, abort, current_context, job, return_code, step, warn
from subjob.control.execution import attempts
from subjob.errors import InputError, TransientError, UsageError
from tests.support.errors import raises_error
from tests.support.runs import read_error_id, read_last_run
from tests.support.servers import wait_until

pytestmark = pytest.mark.usefixtures("isolated_runs")


@step
def fail(code: int = 21):
    abort("It broke.", code)


@job
def failing_child():
    fail()


@job
def warning_child():
    warn("Mind this.", 5)
    return "its result"


def run_for_code(function, **options):
    return return_code(job(**options)(function)(return_state=True))


def test_jobs_and_steps_are_prefects_own_with_its_options():
    decorated = job(retries=2, timeout_seconds=9)(lambda: None)
    assert isinstance(decorated, Flow)
    assert (decorated.retries, decorated.timeout_seconds) == (2, 9)
    assert isinstance(fail, Task)
    assert fail.with_options(retries=4).retries == 4


def test_a_warning_is_a_completed_state_named_warning_that_keeps_the_result():
    state = warning_child(return_state=True)
    assert (state.is_completed(), state.name, return_code(state)) == (True, "Warning", 5)
    assert warning_child() == "its result"


def test_the_highest_code_wins_and_a_childs_reaches_its_parent():
    def parent():
        warn("Some rejects.")
        assert return_code(warning_child(return_state=True)) == 5
        warn("A fallback.", 2)

    assert run_for_code(parent) == 5


def test_a_failure_nobody_handled_fails_the_parent_with_its_code():
    def parent():
        failing_child()

    assert run_for_code(parent) == 21
    with raises_error(SubjobError, "job.aborted"):
        job(parent)()


def test_a_handled_failure_counts_as_two():
    def catches():
        try:
            failing_child()
        except SubjobError as error:
            assert error.code == return_code(error) == 21

    def reads_state():
        assert return_code(failing_child(return_state=True)) == 21

    assert run_for_code(catches) == run_for_code(reads_state) == 2


@pytest.mark.parametrize(
    ("error", "expected"),
    [(ZeroDivisionError(), (10, "run.unexpected_error")), (ConnectionError(), (13, "service.call_failed"))],
)
def test_other_exceptions_have_fixed_codes_and_ids(error, expected):
    def raise_error():
        raise error

    state = job(raise_error)(return_state=True)
    assert (return_code(state), read_error_id(state)) == expected


def test_a_timeout_fails_the_job():
    def sleep_until_interrupted():
        for _ in range(3_000):
            time.sleep(0.01)

    slow = step(timeout_seconds=0.1)(sleep_until_interrupted)
    state = job(lambda: slow())(return_state=True)
    assert (return_code(state), read_error_id(state)) == (10, "run.interrupted")
    assert run_for_code(sleep_until_interrupted, timeout_seconds=0.1) == 10


@pytest.mark.parametrize("misuse", [lambda: warn("x", 10), lambda: warn("x", 0), lambda: abort("x", 9)])
def test_a_code_of_the_wrong_kind_is_refused(misuse):
    assert run_for_code(misuse) == 11


def test_a_submitted_failure_that_is_never_read_fails_the_job():
    def submits():
        fail.submit()

    def maps():
        fail.with_options(name="other").map([22]).wait()

    assert (run_for_code(submits), run_for_code(maps)) == (21, 22)


def test_a_submitted_failure_that_was_caught_is_handled():
    def catches():
        for futures in (fail.submit(), fail.map([22, 23])):
            with pytest.raises(SubjobError):
                futures.result()

    assert run_for_code(catches) == 2


def test_catching_a_maps_first_failure_handles_the_steps_that_still_run(monkeypatch):
    has_returned, ended = threading.Event(), []
    wait_for_steps = attempts._wait_for_submitted_steps

    def release_and_wait(scope):
        if scope.is_job:
            has_returned.set()
        wait_for_steps(scope)

    monkeypatch.setattr(attempts, "_wait_for_submitted_steps", release_and_wait)

    @step
    def fail_late(code):
        if code != 22:
            has_returned.wait()
        ended.append(code)
        abort("It broke.", code)

    def catches():
        with pytest.raises(SubjobError):
            fail_late.map([22, 23]).result()

    assert run_for_code(catches) == 2
    assert ended == [22, 23]


def test_a_result_call_that_timed_out_does_not_handle_a_later_failure():
    has_timed_out = threading.Event()

    @step
    def fail_late(code):
        has_timed_out.wait()
        abort("It broke.", code)

    def waits(submit):
        has_timed_out.clear()
        with pytest.raises(TimeoutError):
            submit().result(timeout=0.05)
        has_timed_out.set()

    assert run_for_code(lambda: waits(lambda: fail_late.submit(22))) == 22
    assert run_for_code(lambda: waits(lambda: fail_late.map([23]))) == 23


def test_a_step_called_twice_with_the_same_arguments_runs_twice():
    calls = []

    @step(checkpoint=True)
    def write(row):
        calls.append(row)

    assert run_for_code(lambda: [write(1), write(1)]) == 0
    assert calls == [1, 1]


def test_only_transient_errors_are_retried_and_a_retry_that_works_is_a_success():
    errors = []

    @step(retry=True, retry_delay_seconds=0)
    def flaky():
        if errors:
            raise errors.pop()

    errors[:] = [TransientError("Down."), TransientError("Down.")]
    assert run_for_code(lambda: flaky()) == 0
    errors[:] = [InputError("Bad.")]
    assert run_for_code(lambda: flaky()) == 12


@pytest.mark.parametrize(
    ("response", "tries"),
    [(503, 3), (429, 3), (404, 1), (httpx.ConnectError("Refused"), 3), (httpx.ReadTimeout(""), 3)],
)
def test_an_http_error_gives_code_13_and_is_retried_if_transient(response, tries):
    requests = []

    def respond(request):
        requests.append(request)
        if isinstance(response, Exception):
            raise response
        return httpx.Response(response)

    @step(retry=True, retry_delay_seconds=0)
    def call():
        httpx.Client(transport=httpx.MockTransport(respond)).get("http://api.invalid/").raise_for_status()

    assert (run_for_code(lambda: call()), len(requests)) == (13, tries)


def test_a_child_inherits_the_context_and_may_override_keys():
    @job
    def child():
        return dict(current_context().variables)

    @job
    def parent():
        return child(), child(context_params={"var.b": "2"})

    assert parent(context_params={"VAR.A": "1"}) == ({"a": "1"}, {"a": "1", "b": "2"})


def test_a_default_from_the_context_yields_to_a_given_parameter(set_keys):
    @job
    def pick(mode: str = "usual", wide: bool = False):
        return mode, wide

    set_keys({"defaults.mode": "ours", "defaults.wide": "true"})
    assert pick() == ("ours", True)
    assert pick(mode="usual") == ("usual", True)


def test_a_task_runner_that_would_lose_the_warnings_of_steps_is_refused():
    @step
    def double(number):
        return 2 * number

    @job(task_runner=ProcessPoolTaskRunner(max_workers=1))
    def doubles():
        return double.submit(4).result()

    with raises_error(UsageError, "job.unsupported_task_runner"):
        doubles()


def test_async_functions_and_generators_are_refused():
    async def coroutine_function():
        pass

    for decorate, function in [(job, coroutine_function), (step, lambda: (yield))]:
        with raises_error(UsageError, "step.async_or_generator"):
            decorate(function)


def cancel_in_the_ui():
    get_client(sync_client=True).set_flow_run_state(flow_run.id, Cancelling(), force=True)


def test_a_handler_cannot_undo_a_cancellation(monkeypatch):
    monkeypatch.setattr("subjob.control.run.CANCEL_CHECK_SECONDS", 0)

    def catches():
        cancel_in_the_ui()
        with pytest.raises(SubjobError):
            fail()

    assert run_for_code(catches) == 17
    assert read_last_run("catches").state_name == "Cancelled"


def test_a_run_that_is_cancelled_too_late_ends_as_what_it_did():
    assert run_for_code(cancel_in_the_ui) == 0
    assert read_last_run("cancel-in-the-ui").state_name == "Completed"


def test_an_interruption_rolls_back_a_submitted_step(new_database, set_keys):
    database = new_database("postgresql")
    database.run_sql("CREATE TABLE sales (n INT)")
    set_keys({"connection.shop": database.url})
    writing = threading.Event()

    @step
    def write():
        shop = current_context().writer("shop", "sales")
        with shop.transaction():
            shop.execute("INSERT INTO sales VALUES (1)")
            writing.set()
            wait_until(lambda: shop.driver.closed)

    @job
    def interrupted():
        write.submit()
        writing.wait(60)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert database.run_sql("SELECT * FROM sales") == []
