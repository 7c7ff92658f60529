import logging

import pytest
from prefect import get_run_logger

from subjob import abort, count, current_context, job, report, return_code, step, warn
from subjob.control import progress
from subjob.databases import connect
from subjob.errors import LockedError, TransientError
from tests.support.runs import read_artifacts, read_journal_events
from tests.support.servers import reserve_port, wait_until

pytestmark = pytest.mark.usefixtures("isolated_runs")


@step
def read_rows():
    count(input=7, output=5)
    warn("Two rows were left out.")


@job
def inner():
    read_rows()


@job
def outer(fails: bool = False, dry_run: bool = False):
    inner()
    count(output=1)
    if fails:
        abort("Stop: 50% \0 done.", 30)


def test_events_and_logs_go_to_the_warehouse_at_any_log_level(database, set_keys):
    set_keys({"connection.warehouse": database.url, "log_level": "NOTHING"})
    root = str(outer(fails=True, return_state=True).state_details.flow_run_id)

    assert database.run_sql(
        "SELECT job_name, step_name, kind, code, row_count, "
        "CASE WHEN kind NOT IN ('start', 'resume') THEN message END FROM etl_events ORDER BY event_id"
    ) == [
        ("outer", None, "start", None, None, None),
        ("outer", None, "resume", None, None, None),
        ("inner", None, "start", None, None, None),
        ("inner", "read-rows", "start", None, None, None),
        ("inner", "read-rows", "count", None, 7, "input"),
        ("inner", "read-rows", "count", None, 5, "output"),
        ("inner", "read-rows", "warning", 1, None, "Two rows were left out."),
        ("inner", "read-rows", "end", 1, None, '{"input": 7, "output": 5}'),
        ("inner", None, "end", 1, None, '{"input": 7, "output": 5}'),
        ("outer", None, "count", None, 1, "output"),
        ("outer", None, "error", 30, None, "Stop: 50% ? done.\nError id: job.aborted"),
        ("outer", None, "end", 30, None, '{"output": 6, "input": 7}'),
    ]
    ids = "SELECT DISTINCT job_name, parent_id, root_id, context_name FROM etl_events ORDER BY 1"
    assert database.run_sql(ids) == [("inner", root, root, "none"), ("outer", None, root, "none")]
    logs = "SELECT job_name, nb_lines_input, nb_lines_output, status FROM etl_logs ORDER BY log_id"
    assert database.run_sql(logs) == [("inner", 7, 5, "WARNING"), ("outer", 0, 1, "FAILED")]


def test_the_error_id_follows_even_a_long_message_in_the_log_artifact_and_journal(caplog, tmp_path):
    message = "x" * 5_000
    state = job(lambda: abort(message))(return_state=True)
    [artifact] = read_artifacts(state.state_details.flow_run_id)
    [event] = [event for event in read_journal_events(tmp_path / "output") if event["kind"] == "error"]
    assert f"{message}\nError id: job.aborted" in caplog.messages
    assert r"Error id\: job.aborted" in artifact.data
    assert (len(event["message"]), event["message"].splitlines()[-1]) == (4_000, "Error id: job.aborted")


def test_with_no_warehouse_events_go_to_a_file(tmp_path):
    assert return_code(outer(return_state=True)) == 1
    assert [event["kind"] for event in read_journal_events(tmp_path / "output")].count("end") == 3


def test_a_warehouse_that_is_down_gives_code_three_and_never_hides_the_real_error(set_keys, tmp_path):
    set_keys({"connection.warehouse": f"postgresql://etl@127.0.0.1:{reserve_port()}/gone"})
    assert return_code(outer(return_state=True)) == 3
    assert return_code(outer(fails=True, return_state=True)) == 30
    assert [
        event["code"] for event in read_journal_events(tmp_path / "output") if event["kind"] == "error"
    ] == [30]


def test_etl_logs_is_still_written_by_a_user_who_may_not_create_etl_events(new_database, set_keys, tmp_path):
    warehouse = new_database("postgresql")
    set_keys({"connection.warehouse": warehouse.url})
    outer()
    warehouse.run_sql("DROP TABLE etl_events", "DELETE FROM etl_logs")
    user = warehouse.create_user(
        "REVOKE CREATE ON SCHEMA public FROM PUBLIC",
        "GRANT INSERT ON etl_logs TO {user}",
        "GRANT USAGE ON ALL SEQUENCES IN SCHEMA public TO {user}",
    )
    set_keys({"connection.warehouse": user.url})
    assert return_code(outer(return_state=True)) == 3
    assert warehouse.run_sql("SELECT count(*) FROM etl_logs") == [(2,)]
    assert read_journal_events(tmp_path / "output")


def test_the_journal_outlasts_a_dropped_connection(new_database, set_keys):
    warehouse = new_database("postgresql")
    set_keys({"connection.warehouse": warehouse.url})

    @job
    def drops():
        wait_until(
            lambda: "etl_events" in warehouse.list_tables() and warehouse.run_sql("SELECT * FROM etl_events")
        )
        others = "datname = current_database() AND pid <> pg_backend_pid()"
        warehouse.run_sql(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}")

    assert return_code(drops(return_state=True)) == 0
    assert warehouse.run_sql("SELECT kind FROM etl_events ORDER BY event_id") == [
        ("start",),
        ("resume",),
        ("end",),
    ]


def test_a_dry_run_writes_no_table_and_sends_no_mail(new_database, set_keys, mailbox):
    warehouse = new_database("sqlite")
    set_keys({"connection.warehouse": warehouse.url} | mailbox.keys)
    assert return_code(outer(fails=True, dry_run=True, return_state=True)) == 30
    assert (warehouse.list_tables(), mailbox.messages) == ([], [])


def test_the_artifact_counts_a_retried_step_once_and_keeps_text_as_text():
    errors = [TransientError("Down.")]

    @step(retry=True, retry_delay_seconds=0)
    def counts():
        count(input=1_234)
        report("Names", [{"Name": "a|b ![x](http://h/p) <b>", 2027: 1}])
        if errors:
            raise errors.pop()

    [artifact] = read_artifacts(job(lambda: counts())(return_state=True).state_details.flow_run_id)
    assert "| input | 1,234 |" in artifact.data
    assert artifact.data.count(r"| a\|b \!\[x\](http\://h/p) \<b\> |") == 1


def test_a_long_step_shows_its_progress(monkeypatch, caplog):
    monkeypatch.setattr("subjob.control.monitoring.progress_meter.INTERVAL_SECONDS", 0.05)

    @job
    def long():
        with progress("Rows", 4) as advance:
            advance(1)
            wait_until(lambda: "Rows: 1 of 4 (25%)" in caplog.text)

    artifacts = read_artifacts(long(return_state=True).state_details.flow_run_id)
    assert [artifact.data for artifact in artifacts if artifact.type == "progress"] == [100]


@pytest.mark.parametrize(
    ("level", "shown"), [("ERROR", 1), ("Minimal", 2), ("BASIC", 3), ("ALL", 4), ("rowlevel", 5)]
)
def test_log_levels(level, shown, set_keys, caplog):
    @job
    def talks():
        for number in (logging.ERROR, logging.WARNING, logging.INFO, logging.DEBUG, 5):
            get_run_logger().log(number, "a line of mine")

    set_keys({"log_level": level})
    talks()
    assert caplog.text.count("a line of mine") == shown


def test_a_lock_passes_to_child_jobs_refuses_others_and_ends_with_the_run(database, set_keys):
    @job
    def child():
        current_context().writer("target", "sales")

    @job
    def parent():
        current_context().writer("target", "sales")
        child()
        with connect(database.url, "other", writable=True) as other, pytest.raises(LockedError):
            other.lock("sales")

    set_keys({"connection.target": database.url})
    assert return_code(parent(return_state=True)) == 0
    assert wait_until(lambda: return_code(child(return_state=True)) == 0)
