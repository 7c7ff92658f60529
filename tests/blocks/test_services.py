"""Services as blocks."""

import secrets

import httpx
import pytest

from subjob.blocks.context import SubjobContext
from subjob.blocks.context_reader import load_context
from subjob.blocks.context_writer import delete_context, save_context
from subjob.blocks.services import SubjobService
from subjob.configuration.keys import list_keys
from subjob.configuration.masking import mask, mask_settings
from subjob.errors import UsageError
from tests.support.errors import raises_error

KEYS = {
    "service.crm.url": "https://crm.example.com/v1",
    "service.crm.header.x-shop": "Token hidden-header",
    "service.crm.query": "apiKey=hidden-query&format=json",
    "service.crm.token_url": "https://login.example.com/token",
    "service.crm.client_id": "subjob",
    "service.crm.client_secret": "hidden-client",
    "service.old_files.url": "sftp://files.example.com/in",
    "service.old_files.token": "hidden-token",
    "service.old_files.user": "etl",
    "service.old_files.password": "hidden-word ",
}


@pytest.fixture
def name(prefect_server):
    save_context(name := f"c{secrets.token_hex(4)}", KEYS)
    yield name
    delete_context(name)
    assert name not in fetch_masked_blocks(prefect_server).text


def fetch_masked_blocks(api_url):
    return httpx.post(f"{api_url}/block_documents/filter", json={})


def test_services_round_trip_and_their_secrets_are_masked(name, prefect_server):
    assert "hidden" not in fetch_masked_blocks(prefect_server).text
    for block in fetch_masked_blocks(prefect_server).json():  # saved as the UI does, with stars for secrets
        if block["name"].startswith(name):
            form = {"data": block["data"], "merge_existing_data": False}
            httpx.patch(f"{prefect_server}/block_documents/{block['id']}", json=form).raise_for_status()
    shown = mask_settings(load_context(name))
    assert {key: shown[key] for key in KEYS} == {
        key: "***" if "hidden" in KEYS[key] else KEYS[key] for key in KEYS
    }
    assert mask("hidden-header hidden-query json") == "*** *** json"
    assert save_context(name, shown | {"service.crm.scope": "read"}) == []
    assert KEYS.items() <= list_keys(load_context(name)).items()


def test_a_bad_or_missing_service_fails_only_its_users_and_can_be_repaired(name):
    block = SubjobService.load(f"{name}--crm")
    block.url = "crm.example.com"
    block.save(f"{name}--crm", overwrite=True)
    assert load_context(name).service("Old_Files").user == "etl"
    with raises_error(UsageError, "context.invalid_value", parameter="service.crm.url") as raised:
        load_context(name).service("crm")
    assert f"subjob-service/{name}--crm" in str(raised.value)

    SubjobService.delete(f"{name}--crm")
    save_context(name, {key: None for key in KEYS if "old_files" in key})
    with raises_error(UsageError, "block.not_found"):
        load_context(name).service("crm")
    save_context(name, {"service.crm.url": "http://h"})
    assert (load_context(name).service("crm").url, load_context(name).service_names) == ("http://h", ["crm"])


def test_the_tutorials_keys_are_the_service_logistics(name):
    save_context(name, {"service.logistics.url": "http://a", "service.logistics.header.x-key": "hidden"})
    save_context(name, {"api_token": "hidden-token"})
    settings = load_context(name)
    service = settings.service("logistics")
    assert (settings.api_base_url, service.token.get_secret_value()) == ("http://a", "hidden-token")

    block = SubjobService.load(SubjobContext.load(name).services["logistics"])
    block.url = "http://b"
    block.save(f"{name}--logistics", overwrite=True)
    save_context(name, {"service.logistics.header.x-key": None})
    assert load_context(name).service("logistics").url == "http://b"
