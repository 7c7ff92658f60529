"""Prefect's UI in a real browser: a run from its form under `subjob serve`, and a context's form."""

import re
import signal
import sqlite3
from contextlib import closing

import httpx
import pytest
import yaml
from prefect.settings import temporary_settings
from selenium.webdriver import Keys

from subjob.blocks import storage
from subjob.blocks.context_reader import load_context
from subjob.blocks.context_writer import save_context
from subjob.configuration.keys import list_keys
from subjob.flows.cdc_setup import cdc_setup
from subjob.flows.customer_360 import customer_360
from subjob.projects.scaffold import create_example_project
from subjob.testing import Sandbox
from tests.support.browser import open_logged_in_page
from tests.support.commands import start_subjob
from tests.support.daily_load import create_daily_load_shop
from tests.support.manual import DOCS
from tests.support.servers import reserve_port, wait_until

CUSTOMER_360 = """
  - {name: customer-360, entrypoint: "subjob.flows.customer_360:customer_360", parameters: *parameters}
"""


@pytest.fixture
def shop(new_database, tmp_path):
    """The example project, with the prefect.yaml of the manual and a shop that has been scored once."""
    with create_daily_load_shop(tmp_path, new_database("sqlite"), new_database("sqlite")) as shop:
        create_example_project(tmp_path)
        page = (DOCS / "how-to/schedule-a-job.md").read_text()
        listed = re.search(r"```yaml prefect.yaml\n(.*?)```", page, re.DOTALL)[1]
        (tmp_path / "prefect.yaml").write_text(listed.replace("interval: 300", "interval: 5") + CUSTOMER_360)
        keys = shop.keys | {"connection.shop": shop.pos.url, "connection.copy": "sqlite:///../copy.db"}
        context = {key: str(value) for key, value in keys.items()} | {"log_level": "ERROR"}
        (tmp_path / "contexts/dev.yaml").write_text(yaml.safe_dump(context))
        shop.pos.run_sql("PRAGMA journal_mode = WAL")
        with Sandbox() as sandbox:
            sandbox.set_keys(keys)
            assert (
                sandbox.run(cdc_setup, source="shop", subscriber="legacy", tables=["transactions"]).code == 0
            )
            assert sandbox.run(customer_360).code == 0
        yield shop


@pytest.fixture
def served(shop):
    port, home = reserve_port(), shop.directory / "home"
    environment = {"PREFECT_API_URL": "", "PREFECT_HOME": str(home), "SUBJOB_SERVER_IDLE_SECONDS": "0"}
    serving = start_subjob("serve", "--port", port, env=environment, cwd=shop.directory / "jobs")
    try:
        banner = serving.stdout.readline()
        assert "Serving 3 deployments of prefect.yaml in the context dev" in banner, banner
        login = (home / "subjob/serve.login").read_text()
        with httpx.Client(
            base_url=f"http://127.0.0.1:{port}/api", auth=tuple(login.split(":")), timeout=60
        ) as api:
            yield api, f"http://127.0.0.1:{port}", login
    finally:
        serving.send_signal(signal.SIGTERM)
        serving.communicate()


def check_context_form(page):
    """The form refuses invalid JSON, also after it has saved the block."""
    save_context("prod", {"connection.shop": "sqlite:////shop.db", "var.ftp_password": "hidden-1"})
    before = list_keys(load_context("prod"))

    def submit_field(label, text):
        editor = page.find_element(f"//label[starts-with(., '{label}')]/following::*[@role='textbox'][1]")
        editor.send_keys(Keys.CONTROL, "a")
        page.driver.execute_cdp_cmd("Input.insertText", {"text": text})
        page.click("Save")
        return page.wait_until(lambda: re.search("Invalid JSON|updated successfully", page.text))[0]

    variables = '{"ftp_password": "********", "pin": "hidden-2"}'
    for label, text, expected in [
        ("Connections", '{"shop": "prod--shop" "copy": "prod--shop"}', "Invalid JSON"),
        ("Secret Variables", variables, "updated successfully"),
        ("Secret Variables", variables.replace(",", ""), "Invalid JSON"),
    ]:
        page.open(f"/blocks/block/{storage.find_block('subjob-context', 'prod').id}/edit")
        assert submit_field(label, text) == expected
    settings = load_context("prod")
    assert (list_keys(settings), settings.problems) == (before | {"var.pin": "hidden-2"}, {})


def test_a_sync_runs_on_its_schedule_and_the_forms_of_a_run_and_a_context_work(shop, served):
    api, url, login = served
    ids = {item["name"]: item["id"] for item in api.post("/deployments/filter").json()}

    def find_runs(name, *states):
        run_filter = {
            "deployments": {"name": {"any_": [name]}},
            "flow_runs": {"state": {"type": {"any_": states}}},
        }
        return api.post("/flow_runs/filter", json=run_filter).json()

    wait_until(lambda: find_runs("sync-legacy", "PENDING", "RUNNING", "COMPLETED"))
    api.post(f"/deployments/{ids['sync-legacy']}/pause_deployment").raise_for_status()
    members = shop.directory / "members.csv"
    members.rename(members.with_suffix(".late"))

    with open_logged_in_page(url, login) as page:
        page.open(f"/deployments/deployment/{ids['customer-360']}/run")
        page.find_element("//input[@name='name']").send_keys(Keys.CONTROL, "a", Keys.NULL, "what-if")
        page.find_text_box("context_params").send_keys("rules.ltv_threshold=40")
        page.find_element("//*[@aria-label='Select dry_run']").click()
        page.click("true")
        page.click("Submit")
        [run] = wait_until(lambda: find_runs("customer-360", "FAILED", "COMPLETED", "CRASHED"))
        page.open(f"/runs/flow-run/{run['id']}")
        shown = page.wait_for_text("what-if", "check-ready", "Put the members file there", "choose Retry")
        assert "Traceback" not in shown

        members.with_suffix(".late").rename(members)
        page.click("Open menu")
        page.click("Retry")
        page.find_element("//*[@role='dialog' or @role='alertdialog']//button[contains(., 'Retry')]").click()
        wait_until(lambda: find_runs("customer-360", "COMPLETED"))
        page.open(f"/runs/flow-run/{run['id']}?tab=Artifacts")
        assert "failed (code" not in page.wait_for_text("DryRun", "Dry run: customer-360 succeeded")
        page.click("Dry run: customer-360 succeeded")
        shown = page.wait_for_text(
            "changed no table", "Moved up 1", "would_move_", str(shop.output_directory)
        )
        with temporary_settings({"api.url": f"{url}/api", "api.auth_string": login}):
            check_context_form(page)

    assert [(item["full_name"], item["new_tier"]) for item in shop.read_csv("would_move")] == [
        ("BICH", "GOLD")
    ]
    assert shop.read_tiers()["C002"] == "BRONZE"
    wait_until(lambda: find_runs("sync-legacy", "COMPLETED"))
    with closing(sqlite3.connect(shop.directory / "copy.db")) as copy:
        assert copy.execute("SELECT count(*) FROM transactions").fetchall() == [(2,)]
