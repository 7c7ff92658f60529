import os
import smtplib
import socket
import subprocess
import sys
from datetime import date
from decimal import Decimal

import pytest

from subjob import abort, count, current_context, job, require_rows, rows, send_mail, step, warn
from subjob.errors import UsageError
from subjob.flows.load_file import load_file
from subjob.testing import Sandbox
from tests.support.errors import assert_error, raises_error
from tests.support.manual import run_page
from tests.support.servers import reserve_port

PRODUCTS = [{"id": 1, "name": "tea", "price": Decimal("2.50")}, {"id": 2, "name": "mug", "price": None}]


@step
def price_orders(path: str = "orders.csv") -> str:
    products = rows.from_table("shop", "products").lookup("id")
    with rows.to_table(
        "warehouse", "priced", "id integer key, total decimal(9,2)", if_exists="upsert"
    ) as out:
        for order in rows.from_file(path):
            if product := products.get(order.product):
                out.write(id=order.id, total=product.price * order.quantity)
            else:
                rows.reject(order, "unknown product")
    return "priced"


@job
def nightly():
    require_rows("shop", "products")
    price_orders()
    send_mail("Priced", current_context().variables["greeting"], "sales@example.com", ["orders.csv"])


@pytest.fixture
def shop(sandbox):
    sandbox.add_table("shop", "products", PRODUCTS)
    sandbox.add_connection("warehouse")
    sandbox.add_file("orders.csv", "id,product,quantity\n10,1,3\n11,7,1\n")
    return sandbox


def test_a_step_gives_its_code_counts_rejects_and_rows(shop):
    result = shop.run(price_orders)
    assert (result.code, result.value, result.error) == (1, "priced", None)
    assert result.counts == {"input": 2, "lookup": 2, "output": 1, "rejected": 1}
    assert [(row["id"], row["source_row"], row["error_msg"]) for row in result.rejects] == [
        ("11", "3", "unknown product")
    ]
    assert shop.table("warehouse", "priced") == [{"id": 10, "total": Decimal("7.50")}]
    assert shop.query("shop", "SELECT name FROM products WHERE id = :id", id=2) == [{"name": "mug"}]


def test_a_step_takes_the_options_of_a_job(shop):
    assert shop.run(price_orders, "orders.csv", max_rejects=0).code == 12
    assert shop.run(price_orders, dry_run=True).code == 1
    assert shop.query("warehouse", "SELECT name FROM sqlite_master WHERE name = 'priced'") == []
    with pytest.raises(TypeError, match="file"):
        shop.run(price_orders, file="orders.csv")


def test_a_job_runs_with_no_connection_to_anything(shop, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *args: pytest.fail("It connected."))
    monkeypatch.setattr(subprocess.Popen, "__init__", lambda *args, **_: pytest.fail("It started a process."))
    shop.set_variables(greeting="Xin chào")
    shop.set_keys(
        {"alert_email": "ops@example.com", "alert_on": 1, "smtp_user": "me", "smtp_security": "ssl"}
    )
    result = shop.run(nightly)
    assert (result.code, result.steps) == (1, ["require-rows", "price-orders", "send-mail"])
    mail, alert = result.mails
    assert (mail.to, mail.subject, mail.body) == (["sales@example.com"], "Priced", "Xin chào\n")
    assert mail.attachments == {"orders.csv": (shop.folder / "orders.csv").read_bytes()}
    assert alert.to == ["ops@example.com"]
    assert "nightly succeeded with warnings (code 1)" in alert.subject


def test_a_failure_is_returned(sandbox):
    result = sandbox.run(lambda: abort("No stock.", 42))
    assert (result.code, result.message, result.value) == (42, "No stock.", None)
    assert isinstance(sandbox.run(lambda: 1 / 0).error, ZeroDivisionError)
    assert sandbox.run(load_file, "a.csv", target="db", if_exists="never").code == 11


def test_a_child_job_has_its_own_counts(sandbox):
    @job
    def child(rows: int):
        count(input=rows)
        warn("Late.", 2)

    @job
    def parent():
        child(2)
        child(3)
        count(output=1)

    result = sandbox.run(parent)
    assert (result.code, result.counts, result.counts_of("child")) == (2, {"output": 1}, {"input": 5})
    assert [(warning.where, warning.message) for warning in result.warnings] == [("child", "Late.")]


def test_a_built_in_flow_runs_on_each_engine(sandbox, database):
    sandbox.add_connection("db", database.url)
    sandbox.add_table("db", "days", [], "day date key, sales decimal(8,2)")
    sandbox.add_file("in/days.csv", "day,sales\n2026-03-01,1.10\n")
    result = sandbox.run(load_file, "in/days.csv", target="db", table="days", if_exists="upsert")
    assert (result.code, result.counts) == (0, {"input": 1, "output": 1})
    assert sandbox.table("db", "days") == [{"day": date(2026, 3, 1), "sales": Decimal("1.10")}]


def test_the_environment_and_a_context_file_lead_to_no_real_system(tmp_path, monkeypatch):
    real = tmp_path / "real.db"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SUBJOB_CONNECTION__CRM", f"sqlite:///{real}")
    (tmp_path / "prod.yaml").write_text(
        f"connection: {{shop: 'sqlite:///{real}'}}\noutput_dir: {tmp_path}/real\nvar: {{region: north}}\n"
        "pg_password: '${UNSET_PASSWORD}'\n"
    )

    def write(connection):
        rows.from_values([{"region": current_context().variables["region"]}]).to_table(connection, "t")
        with smtplib.SMTP("127.0.0.1", 1) as server:
            server.sendmail("a@example.com", "b@example.com", "Subject: By hand\n\nHello")

    with Sandbox() as sandbox:
        sandbox.load_context("prod.yaml")
        assert [mail.subject for mail in sandbox.run(write, "shop").mails] == ["By hand"]
        assert sandbox.table("shop", "t") == [{"region": "north"}]
        assert sandbox.run(write, "warehouse").code == 0
        assert_error(sandbox.run(write, "crm").error, "connection.not_found", connection="crm")
        assert_error(sandbox.run(lambda: nightly(context="prod")).error, "context.not_found")
    assert os.listdir(tmp_path) == ["prod.yaml"]  # noqa: PTH208
    assert "SUBJOB_CONNECTION__CRM" in os.environ
    with raises_error(UsageError, "sandbox.not_open"):
        sandbox.run(write, "shop")


def test_a_new_file_is_read_at_once(monkeypatch):
    monkeypatch.setattr("subjob.files.file_state.STABLE_SECONDS", 2)
    monkeypatch.setattr("time.sleep", lambda seconds: seconds < 0.5 or pytest.fail("It waited."))
    with Sandbox() as sandbox:
        sandbox.add_file("a.csv", "id\n1\n")
        assert sandbox.run(lambda: len(list(rows.from_file("a.csv")))).value == 1


def test_the_manual(tmp_path):
    """As a user runs it: the fixture comes from the installed package."""
    run_page("how-to/test-a-job.md", tmp_path)
    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout


def test_the_plugin_imports_nothing_heavy():
    code = "import sys, subjob.testing.plugin; print({'prefect', 'sqlalchemy', 'pyarrow'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_the_services_of_a_context_file_and_remote_files_are_not_reached(sandbox):
    store = f"sftp://127.0.0.1:{reserve_port()}/in"
    sandbox.load_context(sandbox.add_file("prod.yaml", f"service:\n  partner: {{url: '{store}'}}\n"))
    result = sandbox.run(lambda: list(rows.from_file(f"{store}/orders.csv")))
    assert result.code == 11
    assert_error(result.error, "sandbox.remote_path")
