"""daily-load as real processes: failing, killed, cancelled, and run twice at once."""

import signal
import threading
from contextlib import contextmanager

import pytest
from prefect import get_client
from prefect.states import Cancelling

from subjob.customer360.demo.logistics import SampleReply
from tests.support.commands import run_subjob, start_subjob
from tests.support.daily_load import DATAMART, DAY, ORDERS, write_stable_file
from tests.support.runs import get_mail_body, read_journal_events, read_last_run
from tests.support.servers import create_plain_engine, reserve_port, wait_until

RUN = ("run", "daily-load", "-p", f"business_date={DAY}")
STEPS = ["wait-for-orders", "load-orders", "customer-360", "build-datamart"]


@contextmanager
def inject_failure(chain, step):
    """Make `step` fail inside the block."""
    if step == "wait-for-orders":
        chain.orders_path.unlink()
    elif step == "load-orders":
        write_stable_file(chain.orders_path, ORDERS + "A6,C001,many,2027-01-05\n")
    elif step == "customer-360":
        chain.api.hook = lambda request: SampleReply(401)
    else:
        chain.warehouse.run_sql("CREATE TABLE daily_sales_by_tier (other INT)")
    yield
    write_stable_file(chain.orders_path, ORDERS)
    chain.api.hook = None
    chain.warehouse.run_sql("DROP TABLE IF EXISTS daily_sales_by_tier")


@pytest.mark.parametrize(("step", "code"), list(zip(STEPS, [12, 12, 13, 12], strict=True)))
def test_each_step_fails_in_turn_and_the_mailed_command_resumes_there(step, code, chain, mailbox):
    with inject_failure(chain, step):
        assert "Traceback" not in run_subjob(*RUN, code=code)
    failed = read_last_run("daily-load")
    [mail] = mailbox.messages
    command = get_mail_body(mail).partition("To resume:")[2].splitlines()[1].split()

    run_subjob(*command[1:], "-p", "force=true")
    assert chain.read_steps("skip") == STEPS[: STEPS.index(step)]
    assert chain.read_datamart() == DATAMART
    assert (read_last_run("daily-load").id, read_last_run("daily-load").state_name) == (
        failed.id,
        "Completed",
    )
    assert len(mailbox.messages) == 1


def test_resume_refuses_a_changed_file_and_other_parameters(chain):
    with inject_failure(chain, "build-datamart"):
        run_subjob(*RUN, code=12)
    assert f"-p business_date={DAY} --resume" in run_subjob(*RUN, "-p", "workbook=true", "--resume", code=11)
    write_stable_file(chain.directory / "members.csv", "customer_id,full_name,email,phone\nC001,an,a@x.vn,\n")
    output = run_subjob(*RUN, "--resume", code=12)
    assert "Error id: resume.file_changed" in output
    assert "members.csv" in output
    run_subjob(*RUN, "-a", "build_datamart")
    assert chain.read_datamart() == DATAMART


@contextmanager
def start_blocked_run(chain, point):
    """Start daily-load, and yield its process once it is blocked at `point`."""
    if point == "api":
        has_request, may_reply = threading.Event(), threading.Event()
        chain.api.hook = lambda request: has_request.set() or (may_reply.wait(120) and None)
        process = start_subjob(*RUN)
        assert has_request.wait(120)
        try:
            yield process
        finally:
            chain.api.hook = None
            may_reply.set()
        return
    run_subjob(*RUN)
    chain.pos.run_sql("UPDATE transactions SET amount = amount + 1")
    with create_plain_engine(chain.warehouse.url).connect() as blocker:
        blocker.exec_driver_sql(f"BEGIN; LOCK TABLE {point} IN EXCLUSIVE MODE")
        process = start_subjob(*RUN)
        blocked_sql = f"SELECT 1 FROM pg_locks WHERE NOT granted AND relation = '{point}'::regclass"
        wait_until(lambda: chain.warehouse.run_sql(blocked_sql))
        yield process


@pytest.mark.parametrize(("point", "passed"), [("orders", 1), ("api", 2), ("daily_sales_by_tier", 3)])
def test_a_killed_run_is_reported_as_crashed_and_resumes(point, passed, chain, mailbox):
    with start_blocked_run(chain, point) as process:
        process.kill()
        process.communicate()
    wait_until(lambda: read_last_run("daily-load").state_name == "Crashed")
    [mail] = mailbox.messages
    assert mail["Subject"].endswith("daily-load failed (code 17)")
    assert ("orders: 5 rows" in get_mail_body(mail)) == (passed > 1)
    assert chain.warehouse.run_sql("SELECT status FROM etl_logs ORDER BY log_id DESC LIMIT 1") == [
        ("CANCELLED",)
    ]

    run_subjob(*RUN, "--resume")
    assert chain.read_steps("skip") == STEPS[:passed]
    assert chain.read_datamart() == DATAMART


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_rolls_back_journals_and_alerts(stop, chain, mailbox):
    with start_blocked_run(chain, "customer_360") as process:
        process.send_signal(stop)
        output, _ = process.communicate()
    assert (process.returncode, "Traceback" in output) == (17, False), output
    assert chain.warehouse.run_sql("SELECT sum(ltv) FROM customer_360") == [(12_700_041,)]
    assert chain.warehouse.run_sql("SELECT count(*) FROM etl_logs WHERE status = 'CANCELLED'") == [(2,)]
    assert [mail["Subject"] for mail in mailbox.messages] == [
        "[Subjob none] daily-load was cancelled (code 17)"
    ]
    assert read_last_run("daily-load").state.is_final()


def test_a_second_run_is_refused_and_a_cancelled_one_stops(chain):
    with start_blocked_run(chain, "customer_360") as process:
        running = read_last_run("daily-load")
        output = run_subjob("run", "customer-360", code=16)
        assert "Error id: table.locked" in output
        assert "customer_360" in output
        assert "Error id: resume.still_running" in run_subjob(*RUN, "--resume", code=16)
        get_client(sync_client=True).set_flow_run_state(running.id, Cancelling(), force=True)
    output, _ = process.communicate()
    assert (process.returncode, read_last_run("daily-load").state_name) == (17, "Cancelled"), output
    assert chain.warehouse.run_sql(
        "SELECT step_name, code FROM etl_events WHERE kind = 'error' AND code > 16"
    )[-1] == ("build-datamart", 17)


def test_with_the_warehouse_and_smtp_down_the_real_error_stands(chain):
    keys = {"pg_port": reserve_port(), "smtp_port": reserve_port(), "pg_password": "wrong-pass-77"}
    output = run_subjob(*RUN, keys=keys, code=13)
    assert "Error in load-orders" in output
    assert "The alert was not delivered by mail" in output
    assert "wrong-pass-77" not in output + str(read_last_run("daily-load"))
    errors = [event for event in read_journal_events(chain.directory / "output") if event["kind"] == "error"]
    assert [(event["step_name"], event["code"]) for event in errors] == [("load-orders", 13)] * 3
