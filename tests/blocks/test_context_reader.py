"""The UI saves whatever is typed. A bad value fails only the flows that use it, and they alert."""

import secrets
import subprocess
import sys

import pytest
from prefect import get_client

from subjob import current_context, job, return_code
from subjob.blocks import storage
from subjob.blocks.context_reader import load_context
from subjob.blocks.context_writer import delete_context, save_context
from subjob.flows.customer_360 import customer_360
from tests.support.commands import run_subjob
from tests.support.errors import assert_error
from tests.support.runs import get_mail_body, read_journal_events


@pytest.fixture
def name(set_keys, mailbox, tmp_path):
    name = f"c{secrets.token_hex(4)}"
    save_context(name, mailbox.keys | {"connection.erp": f"sqlite:///{tmp_path}/erp.db"})
    yield name
    delete_context(name)


@pytest.fixture
def update_block(prefect_server):
    def update_block(block_type, block_name, **fields):
        path = f"/block_documents/{storage.find_block(block_type, block_name).id}"
        get_client(sync_client=True).request("PATCH", path, json={"data": fields})

    return update_block


@pytest.fixture
def assert_reported(mailbox, tmp_path):
    def assert_reported(state, error_id, location):
        assert_error(state.result(raise_on_failure=False), error_id)
        assert return_code(state) == 11
        [mail] = mailbox.messages
        errors = [
            event["message"] for event in read_journal_events(tmp_path / "output") if event["kind"] == "error"
        ]
        assert all(location in text for text in (state.message, get_mail_body(mail), errors[0]))

    return assert_reported


@job
def unrelated() -> None:
    pass


@job
def exports(workbook: bool = False, limit: int = 1) -> tuple[bool, int]:
    return workbook, limit


@job
def read_erp() -> None:
    current_context().url("erp")


def test_a_threshold_with_commas(name, update_block, assert_reported):
    update_block("subjob-loyalty-rules", name, ltv_threshold="8,000,000")
    assert return_code(unrelated(context=name, return_state=True)) == 0
    assert_reported(
        customer_360(context=name, return_state=True), "context.invalid_value", f"subjob-loyalty-rules/{name}"
    )


def test_defaults_may_be_any_json_and_a_bad_one_fails_only_its_job(name, update_block, assert_reported):
    update_block("subjob-context", name, defaults={"workbook": True, "limit": 3, "dry_run": True})
    assert exports(context=name) == (True, 3)
    update_block("subjob-context", name, defaults={"workbook": True, "limit": "many"})
    assert exports(limit=2, context=name) == (True, 2)
    assert_reported(exports(context=name, return_state=True), "parameter.invalid", "defaults.limit")


def test_a_bad_default_alerts_from_the_command_line_too(name, update_block, mailbox):
    update_block("subjob-context", name, defaults={"if_exists": "replce", "source": "erp"})
    run_subjob("run", "copy-tables", "--context", name, code=11)
    assert ["defaults.if_exists" in get_mail_body(mail) for mail in mailbox.messages] == [True]


def test_a_bad_connector_stays_until_it_is_replaced(name, update_block, assert_reported):
    update_block("sqlalchemy-connector", f"{name}--erp", connection_info={"port": "54x32"})
    save_context(name, {"var.other": "key"})
    assert return_code(unrelated(context=name, return_state=True)) == 0
    assert_reported(
        read_erp(context=name, return_state=True),
        "connection.invalid_url",
        f"sqlalchemy-connector/{name}--erp",
    )
    save_context(name, {"connection.erp": "mysql://h/erp"})
    assert load_context(name).problems == {}


def test_a_bad_time_zone_fails_every_job_with_an_alert(name, update_block, assert_reported):
    update_block("subjob-context", name, timezone="Asia/Hanoi City")
    assert_reported(unrelated(context=name, return_state=True), "context.invalid_value", "Asia/Hanoi City")


def test_a_bad_address_is_a_warning_that_the_other_addresses_get(name, update_block, mailbox):
    update_block("subjob-mail", name, alert_email=["nobody", '"Team, Data" <data@example.com>'])
    assert return_code(unrelated(context=name, return_state=True)) == 3
    assert [mail["To"] for mail in mailbox.messages] == ['"Team, Data" <data@example.com>']


def test_a_deleted_block_is_not_read_as_the_default_rules(name, assert_reported):
    storage.delete_block("subjob-loyalty-rules", name)
    assert_reported(
        customer_360(context=name, return_state=True), "block.not_found", f"subjob-loyalty-rules/{name}"
    )
    save_context(name, {"rules.gold_from": "160"})
    assert load_context(name).rules.gold_from == 160


def test_opening_a_context_does_not_import_customer_360(name):
    program = f"""
import sys
from subjob.control.context import resolve_context
resolve_context("{name}", {{"log_level": "INFO"}}).validate()
print([module for module in sys.modules if "customer360" in module])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
