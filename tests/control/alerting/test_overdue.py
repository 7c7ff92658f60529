"""The "still running" alert."""

import threading
from datetime import timedelta
from types import SimpleNamespace

import pytest
from prefect import get_client
from prefect.states import Completed, Failed, Running

from subjob import current_context, job, note_change, repeat_until, return_code, step
from subjob.control.alerting import overdue
from subjob.control.recovery.origin import RunOrigin, store_origin
from subjob.control.scopes import get_current_scope
from tests.support.runs import get_mail_body, read_journal_events
from tests.support.servers import create_plain_engine

pytestmark = pytest.mark.usefixtures("isolated_runs")


def test_a_step_that_hangs_in_the_database_gets_one_alert(
    new_database, set_keys, mailbox, tmp_path, monkeypatch
):
    shop = new_database("postgresql")
    shop.run_sql("CREATE TABLE sales (n INT)")
    set_keys(mailbox.keys | {"connection.shop": shop.url})
    is_reading = threading.Event()
    monkeypatch.setattr(overdue, "MIN_SECONDS", 0)
    monkeypatch.setattr(
        overdue, "compute_overdue_threshold", lambda run: is_reading.wait() and (0, "It usually takes 5 s.")
    )

    @step
    def read_sales():
        with current_context().connect("shop") as database:
            is_reading.set()
            database.execute("SELECT * FROM sales")

    @job
    def hangs():
        note_change("orders: 5 rows")
        read_sales()

    with create_plain_engine(shop.url).connect() as holder:
        holder.exec_driver_sql("BEGIN; LOCK TABLE sales")
        mailbox.on_message = lambda: holder.exec_driver_sql("ROLLBACK")
        assert return_code(hangs(return_state=True)) == 0

    [mail] = mailbox.messages
    assert mail["Subject"].startswith("[Subjob none] hangs is still running after ")
    assert all(
        text in get_mail_body(mail) for text in ("usually takes 5 s", "read-sales, for", "orders: 5 rows")
    )
    assert [event["kind"] for event in read_journal_events(tmp_path / "output")].count("overdue") == 1


def test_alert_after_minutes_sets_the_threshold(set_keys, mailbox):
    alerted = threading.Event()
    mailbox.on_message = alerted.set
    set_keys(mailbox.keys | {"alert_after_minutes": 0.001})
    assert job(lambda: alerted.wait(120))()
    assert "alert_after_minutes is 0.001" in get_mail_body(mailbox.messages[0])


def test_time_in_repeat_until_does_not_count(monkeypatch):
    monkeypatch.setattr("subjob.control.reporting.time", SimpleNamespace(sleep=lambda seconds: None))
    answers = [True, False, False]

    @job
    def waits():
        repeat_until(answers.pop, delay=900, attempts=3)
        return get_current_scope().run.wait_seconds

    assert waits() == 1_800


@pytest.mark.parametrize(
    ("history", "minutes"),
    [
        ([], 60),
        ([("same", 1)], 10),
        ([("same", 20), ("same", 600), ("same", 30), ("other", 900), ("failed", 900)], 90),
        ([("other", 1)], 60),
        ([("other", 50)], 150),
    ],
)
def test_the_threshold_follows_the_jobs_history(history, minutes, monkeypatch):
    client, flow = get_client(sync_client=True), job(name=f"history-{len(history)}-{minutes}")(lambda: None)
    durations, read = {}, overdue._list_successful_runs
    for kind, length in history:
        run = client.create_flow_run(flow, state=Running())
        durations[run.id] = {"total_run_time": timedelta(minutes=length)}  # the server would time it itself
        store_origin(run, RunOrigin("other" if kind == "other" else "same", ""))
        client.set_flow_run_state(run.id, (Failed if kind == "failed" else Completed)(), force=True)
    monkeypatch.setattr(
        overdue,
        "_list_successful_runs",
        lambda run: [earlier_run.model_copy(update=durations[earlier_run.id]) for earlier_run in read(run)],
    )
    run = client.create_flow_run(flow)
    store_origin(run, RunOrigin("same", ""))
    assert overdue.compute_overdue_threshold(run)[0] == minutes * 60
