"""The same jobs give the same outcome in a sandbox and on a Prefect server."""

import csv
import re
from contextlib import chdir

import pytest
from prefect import get_run_logger

from subjob import SubjobError, abort, count, job, require_file, return_code, rows, send_mail, step, warn
from subjob.errors import TransientError
from subjob.flows.load_file import load_file
from subjob.tasks.sql import execute, select_rows
from subjob.testing import Sandbox
from tests.support.databases import ScratchDatabase

ORDERS = "id,amount\n1,2.50\n2,oops\n3,4.00\n"
attempts = []


@step
def load(limit: int) -> int:
    with rows.to_table(
        "warehouse", "orders", "id integer key, amount decimal(5,2)", if_exists="upsert"
    ) as out:
        for order in rows.from_file("orders.csv", "id integer, amount decimal(5,2)"):
            out.write(order) if order.id <= limit else rows.reject(order, "too late")
    return limit


@step(tags=["limited"], retry=True, retry_delay_seconds=0)
def fail_once() -> None:
    count(input=5)
    attempts.append("step")
    if attempts.count("step") < 2:
        raise TransientError("Busy.")


@job
def child(code: int) -> None:
    count(output=7)
    get_run_logger().info("In the child.")
    warn("Odd.", code) if code < 10 else abort("Wrong.", code)


@job
def with_warnings() -> None:
    fail_once()
    execute("warehouse", "DELETE FROM orders WHERE id = :id", {"id": load.submit(2).result()})
    assert return_code(child(5, return_state=True)) == 5
    send_mail(f"{len(select_rows('warehouse', 'orders'))} orders", to="sales@example.com")


@job
def with_a_handled_failure() -> None:
    try:
        require_file.map(["orders.csv", "missing.csv"]).result()
    except SubjobError:
        load_file("orders.csv", "warehouse", "orders")


@job
def with_an_unread_failure() -> None:
    load(9)
    require_file.submit("missing.csv")


@job(retries=1)
def with_a_retry() -> None:
    child(4)
    load(1)
    attempts.append("job")
    child(20 + attempts.count("job"))


@job
def with_a_bad_argument() -> None:
    load(1)
    child("many")


def collect_outcome(directory, code, message, mails):
    warehouse = ScratchDatabase(f"sqlite:///{directory}/warehouse.sqlite")
    logged = "job_name, status, nb_lines_input, nb_lines_output, nb_lines_rejected"
    events = "job_name, step_name, kind, code, row_count"
    files = sorted(directory.glob("output/rejected_*"))
    return {
        "code": code,
        "message": re.sub(r"^Code \d+ in \S+ |\nError id: \S+$", "", message),
        "logs": warehouse.run_sql(f"SELECT {logged} FROM etl_logs ORDER BY rowid"),
        "events": warehouse.run_sql(f"SELECT {events} FROM etl_events ORDER BY {events}"),
        "orders": warehouse.run_sql("SELECT * FROM orders"),
        "rejects": [
            row for file in files for row in csv.DictReader(file.read_text("utf-8-sig").splitlines())
        ],
        "mails": mails,
    }


@pytest.mark.parametrize(
    ("tested", "code"),
    [
        (with_warnings, 5),
        (with_a_handled_failure, 2),
        (with_an_unread_failure, 14),
        (with_a_retry, 22),
        (with_a_bad_argument, 11),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_a_sandbox_and_a_server_agree(tested, code, set_keys, mailbox, tmp_path):
    attempts.clear()
    with Sandbox() as sandbox:
        sandbox.add_file("orders.csv", ORDERS)
        sandbox.add_connection("warehouse")
        sandbox.set_keys({"alert_email": "ops@example.com"})
        result = sandbox.run(tested)
        in_sandbox = collect_outcome(
            sandbox.folder, result.code, result.message, [mail.subject for mail in result.mails]
        )

    attempts.clear()
    (tmp_path / "orders.csv").write_text(ORDERS)
    set_keys(mailbox.keys | {"connection.warehouse": f"sqlite:///{tmp_path}/warehouse.sqlite"})
    set_keys({"alert_email": "ops@example.com"})
    with chdir(tmp_path):
        state = tested(return_state=True)
    subjects = [mail["Subject"] for mail in mailbox.messages]
    assert in_sandbox == collect_outcome(tmp_path, return_code(state), state.message, subjects)
    assert result.code == code
    assert (
        tuple(result.counts.get(name, 0) for name in ("input", "output", "rejected"))
        == in_sandbox["logs"][-1][2:]
    )
