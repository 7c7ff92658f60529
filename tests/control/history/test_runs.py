import signal
import socket
import sqlite3
from contextlib import closing
from datetime import date, datetime
from pathlib import Path

import pytest
import sqlalchemy as sa

from subjob import abort, count, job, return_code, step
from subjob.cli.run import run_job
from subjob.cli.runs import runs
from subjob.control.history.runs import PastRun
from subjob.control.history.trend import describe_anomalies
from subjob.control.monitoring.orphans import report_killed_runs
from subjob.errors import TransientError, UsageError
from tests.support.commands import run_subjob, start_subjob
from tests.support.errors import raises_error
from tests.support.runs import list_runs
from tests.support.servers import reserve_port

pytestmark = pytest.mark.in_memory
problems = []


@step(checkpoint=True, retry=True, retry_delay_seconds=0)
def extract() -> None:
    count(input=7)
    if "blip" in problems:
        problems.remove("blip")
        raise TransientError("Down.")


@step
def publish():
    if "stop" in problems:
        abort("The feed is [bad].", 30)
    count(output=5)


@job
def child():
    count(rejected=2)


@job
def nightly(business_date: date | None = None, dry_run: bool = False):
    extract()
    child()
    publish()


@pytest.fixture(autouse=True)
def _no_problems(set_keys):
    problems.clear()


def fail(**arguments):
    problems.append("stop")
    assert return_code(nightly(**arguments, return_state=True)) == 30
    problems.clear()


def test_the_list_and_its_filters(database, set_keys, capsys, monkeypatch):
    monkeypatch.setattr("subjob.control.history.events._FIRST_RANGE", 3)
    set_keys({"connection.warehouse": database.url})
    assert list_runs() == []
    fail(business_date=date(2027, 1, 5))
    problems.append("blip")
    nightly()
    nightly(dry_run=True)

    dry, good, bad = list_runs()
    assert (dry["dry_run"], good["dry_run"]) == (True, False)
    assert (good["code"], good["counts"]) == (0, {"input": 7, "output": 5, "rejected": 2})
    assert (bad["code"], bad["business_date"], bad["failed_step"]) == (30, "2027-01-05", "publish")
    assert (bad["cause"], bad["error_id"], good["error_id"]) == ("The feed is [bad].", "job.aborted", None)
    assert list_runs(failed=True) == [bad]
    assert list_runs(limit=1) == [dry]
    assert [run["counts"] for run in list_runs(flow="Child")] == [{"rejected": 2}] * 3
    assert [run["code"] for run in list_runs(trend=True)] == [30, 0]
    assert list_runs(bad["run_id"]) == list_runs(bad["name"])
    for options in ({}, {"run": bad["name"]}):
        runs(options.get("run"), context="none")
        output = capsys.readouterr().out
        assert "In publish: The feed is [bad]." in output
    assert "Error id: job.aborted" in output
    runs(trend=True, context="none")
    assert good["name"] in capsys.readouterr().out
    with raises_error(UsageError, "run.not_found"):
        list_runs("nothing")


def test_a_resumed_run_is_listed_once_with_the_counts_of_what_it_skipped(
    prefect_server, new_database, set_keys, monkeypatch
):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    warehouse = new_database("sqlite")
    set_keys({"connection.warehouse": warehouse.url})
    fail(business_date=date(2027, 1, 6))
    assert list_runs("nightly")[0]["resume_command"].endswith("-p business_date=2027-01-06 --resume")
    assert run_job(nightly, {"business_date": date(2027, 1, 6)}, resume=True) == 0

    [run] = list_runs()
    assert (run["code"], run["attempt"], run["counts"]) == (0, 2, {"input": 7, "output": 5, "rejected": 2})
    logs = "SELECT nb_lines_input, nb_lines_output FROM etl_logs WHERE job_name = 'nightly' ORDER BY log_id"
    assert warehouse.run_sql(logs) == [(7, 0), (7, 5)]
    [details] = list_runs(run["name"])
    assert details["resume_command"] is None
    assert [
        (step_details["attempt"], step_details["status"])
        for step_details in details["steps"]
        if step_details["step"]
    ] == [
        (1, "success"),
        (1, "failed"),
        (2, "skipped"),
        (2, "success"),
    ]


def test_runs_in_files_and_in_the_table_are_shown_together(new_database, set_keys, tmp_path, capsys):
    warehouse = {"connection.warehouse": new_database("sqlite").url}
    down = {"connection.warehouse": f"postgresql://etl@127.0.0.1:{reserve_port()}/gone"}
    for keys in (warehouse, down, warehouse):
        set_keys(keys)
        nightly()
    [file] = tmp_path.glob("output/etl_events_*.jsonl")
    file.write_text(file.read_text() + '{"kind": "end", "moment": "20')
    assert [run["code"] for run in list_runs()] == [0, 3, 0]
    set_keys(down)
    runs(context="none")
    printed = capsys.readouterr()
    assert (printed.out.count("nightly-"), "only the runs in the files" in printed.err) == (1, True)


def test_a_running_run_is_never_a_success(tmp_path, monkeypatch):
    seen = []

    @job
    def looks():
        seen.extend(list_runs())
        monkeypatch.setattr(socket, "gethostname", lambda: "another")
        seen.extend(list_runs())

    looks()
    assert [(run["status"], run["code"]) for run in seen] == [("running", None), ("no end", None)]


def test_a_killed_run_before_and_after_it_is_reported(prefect_server, tmp_path):
    (tmp_path / "dies.py").write_text(
        "import os\nfrom subjob import job, step\n"
        "@step\ndef die(): os.kill(os.getpid(), 9)\n"
        "@job\ndef dies(): die()\n"
        "dies()\n"
    )
    assert start_subjob("run", tmp_path / "dies.py").wait() == -signal.SIGKILL
    for _ in range(2):
        [run] = list_runs(failed=True)
        assert (run["status"], run["code"], run["error_id"]) == ("killed", 17, "run.killed")
        assert [step_details["status"] for step_details in list_runs("dies")[0]["steps"]] == [
            "killed",
            "killed",
        ]
        report_killed_runs()


def test_no_prefect_server_is_needed_and_a_run_that_could_not_start_is_list_runs(tmp_path):
    (tmp_path / "dev.yaml").write_text("output_dir: output\n")
    options = {"env": {"PREFECT_API_URL": f"http://127.0.0.1:{reserve_port()}/api"}, "cwd": tmp_path}
    nightly()
    run_subjob("run", "cdc-status", "-p", "source=pos", "--context", "dev.yaml", code=13, **options)
    lines = run_subjob("runs", "--context", "dev.yaml", **options).splitlines()
    assert lines[1].startswith("cdc-status-") and "Prefect" in lines[2]
    assert list_runs()[0]["error_id"] == "server.unreachable"
    assert lines[3].startswith("nightly-")


def test_a_journal_of_the_first_release_is_read_completely(new_database, set_keys):
    warehouse = new_database("sqlite")
    with closing(sqlite3.connect(sa.make_url(warehouse.url).database)) as file:
        file.executescript((Path(__file__).parents[2] / "released/warehouse.sql").read_text())
    set_keys({"connection.warehouse": warehouse.url})
    ends = (
        "SELECT run_id, code FROM etl_events WHERE kind = 'end' AND step_name IS NULL AND parent_id IS NULL"
    )
    assert {run["run_id"]: run["code"] for run in list_runs()} == dict(warehouse.run_sql(ends))
    [run] = list_runs("daily-load")
    of_run = f"FROM etl_events WHERE root_id = '{run['run_id']}' AND kind ="
    assert [(len(run["steps"]),)] == warehouse.run_sql(f"SELECT count(*) {of_run} 'start'")
    totals = dict(warehouse.run_sql(f"SELECT message, sum(row_count) {of_run} 'count' GROUP BY 1"))
    assert run["counts"] == list_runs(flow="daily-load")[0]["counts"] == totals


def test_a_user_who_may_not_alter_the_journal_writes_and_reads_it(new_database, set_keys):
    warehouse = new_database("postgresql")
    set_keys({"connection.warehouse": warehouse.url})
    child()
    user = warehouse.create_user(
        "GRANT SELECT, INSERT ON etl_logs, etl_events TO {user}",
        "GRANT USAGE ON ALL SEQUENCES IN SCHEMA public TO {user}",
    )
    set_keys({"connection.warehouse": user.url})
    nightly()
    assert [run["code"] for run in list_runs()] == [0, 0]


@pytest.mark.parametrize(
    ("seconds", "rows", "reasons"),
    [
        (70, 1_500, []),
        (130, 1_000, ["130 s, usually 60"]),
        (60, 0, ["input 0, usually 1,000"]),
    ],
)
def test_unusual_runs(seconds, rows, reasons):
    def run(seconds, rows, status="success"):
        return PastRun("", "", "", "", "", datetime.min, status, 0, seconds, counts={"input": rows})

    earlier = [run(60, 1_000), run(50, 900), run(900, 5_000), *[run(1, 0, "failed")] * 10]
    assert describe_anomalies(run(seconds, rows), earlier) == reasons
    assert describe_anomalies(run(seconds, rows), earlier[1:]) == []
