"""A context as version 0.1.0 stored it. context.json has its blocks, and the keys that 0.1.0 read."""

import json
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

import httpx
import pytest
from prefect import get_client

from subjob.blocks import storage
from subjob.blocks.context_reader import load_context
from subjob.blocks.context_writer import delete_context, save_context
from subjob.configuration.keys import list_keys
from subjob.customer360.settings import Customer360Settings

STORED = json.loads(Path(__file__).with_name("context.json").read_text())


def send_post(path, body):
    return get_client(sync_client=True).request("POST", path, json=body)


@pytest.fixture
def stored(prefect_server):
    for block in STORED["blocks"]:
        with suppress(httpx.HTTPStatusError):  # the type may exist
            send_post("/block_types/", {"name": block["type"], "slug": block["slug"]})
        ids = {"block_type_id": str(get_client(sync_client=True).read_block_type_by_slug(block["slug"]).id)}
        fields = {"title": block["type"], "properties": {}, "secret_fields": block["secret_fields"]}
        ids["block_schema_id"] = send_post("/block_schemas/", ids | {"fields": fields}).json()["id"]
        send_post("/block_documents/", ids | {"name": block["name"], "data": block["data"]})
    yield
    delete_context("released")


def test_it_loads_completely_and_can_be_changed(stored):
    settings = load_context("released")
    assert (list_keys(settings), settings.problems) == (STORED["keys"], {})
    assert settings.connection["pos"].password == "p@ss/1"
    assert (settings.alert_email, settings.var["ftp_password"]) == (
        ["a@example.com", "b@example.com"],
        "secret-5",
    )
    shop = settings.section(Customer360Settings)
    assert (shop.rules.refund_threshold, shop.members.column) == (Decimal("0.25"), {"customer_id": "Mã KH"})

    changes = {"rules.gold_from": "170", "smtp_user": "other", "api_concurrency": "4", "var.city": "Hà Nội"}
    save_context("released", changes)
    assert (STORED["keys"] | changes).items() <= list_keys(load_context("released")).items()
    assert "secret-" not in send_post("/block_documents/filter", {}).text


def test_saving_it_hides_a_secret_that_a_default_showed(stored):
    body = '{"api_key": "secret-in-body"}'
    storage.update_block("subjob-context", "released", {"defaults": {"body": body}})
    save_context("released", {})
    assert load_context("released").defaults == {"body": body}
    assert "secret-" not in send_post("/block_documents/filter", {}).text
