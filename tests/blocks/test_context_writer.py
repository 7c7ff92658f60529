import json
import secrets

import httpx
import pytest
from prefect import get_client
from prefect_sqlalchemy import SqlAlchemyConnector

from subjob import current_context, job, return_code
from subjob.blocks import storage
from subjob.blocks.context import SubjobContext
from subjob.blocks.context_reader import list_context_names, load_context, read_context_block
from subjob.blocks.context_writer import delete_context, restore_context, save_context, set_default_context
from subjob.blocks.services import LoyaltyRules, MailServer
from subjob.cli.context import list_contexts
from subjob.configuration.context_files import format_properties, read_context_file
from subjob.configuration.keys import list_keys
from subjob.configuration.masking import mask_settings
from subjob.errors import UsageError
from tests.support.errors import raises_error

KEYS = {
    "db_user": "etl",
    "db_password": "hidden/1@",
    "connection.old_erp": "postgresql://u:hidden-2@h:6000/erp?sslmode=verify-full",
    "api_token": "hidden-3",
    "smtp_password": "hidden-4",
    "var.ftp_password": "hidden-5",
    "var.city": "Huế",
    "rules.refund_threshold": "0.20000000000000000001",
    "members.column.customer_id": "Mã KH",
}


@pytest.fixture
def unsaved_name(set_keys):
    name = f"prod-{secrets.token_hex(3)}"
    yield name
    if name in list_context_names():
        delete_context(name)


@pytest.fixture
def name(unsaved_name):
    save_context(unsaved_name, KEYS)
    return unsaved_name


def fetch_masked_blocks(api_url):
    return httpx.post(f"{api_url}/block_documents/filter", json={}).text


def test_a_context_round_trips_and_the_server_masks_its_secrets(name, prefect_server):
    loaded = load_context(name)
    assert loaded.connection["pos"].password == "hidden/1@"
    assert KEYS.items() - list_keys(loaded).items() == {("db_user", "etl"), ("db_password", "hidden/1@")}
    assert (loaded.log_level, loaded.output_dir.is_absolute()) == ("ERROR", True)
    assert "Huế" in fetch_masked_blocks(prefect_server)
    assert "hidden" not in fetch_masked_blocks(prefect_server)


def test_saving_again_changes_only_the_keys_given_and_keeps_edits_from_the_ui(name):
    rules = LoyaltyRules.load(name)
    rules.gold_from = 170
    rules.save(name, overwrite=True)
    before = list_keys(load_context(name))
    save_context(name, {"DB_HOST": "other", "connection.old_erp": None})
    after = list_keys(load_context(name))
    assert after["rules.gold_from"] == "170"
    assert {key for key, _ in before.items() ^ after.items()} == {"connection.pos", "connection.old_erp"}


def test_saving_each_blocks_form_in_the_ui_keeps_the_secrets(name, prefect_server):
    before = list_keys(load_context(name))
    for block in json.loads(fetch_masked_blocks(prefect_server)):
        form = {"data": block["data"], "merge_existing_data": False}  # as shown, with stars for secrets
        get_client(sync_client=True).request("PATCH", f"/block_documents/{block['id']}", json=form)
    assert list_keys(load_context(name)) == before


def test_a_context_that_is_shown_and_saved_again_keeps_its_secrets(name, tmp_path):
    context = SubjobContext.load(name)
    context.secret_var.get_secret_value()["pin"] = "hidden-6"
    context.save(name, overwrite=True)
    before = list_keys(load_context(name))
    shown = format_properties(mask_settings(load_context(name)))
    assert "hidden" not in shown

    (tmp_path / "shown.properties").write_text(shown.replace("@h:6000", "@h:6001"))
    keys = read_context_file(tmp_path / "shown.properties").keys
    assert save_context(name, keys) == []
    moved = {"connection.old_erp": KEYS["connection.old_erp"].replace("6000", "6001")}
    assert list_keys(load_context(name)) == before | moved

    assert {"api_token", "connection.pos"} < set(save_context(f"{name}-too", keys))
    copy = load_context(f"{name}-too")
    delete_context(f"{name}-too")
    assert (copy.api_token, copy.connection["pos"].password) == (None, None)


def test_a_wrong_key_saves_nothing(name):
    with raises_error(UsageError, "context.invalid_value", parameter="api_concurrency"):
        save_context(name, {"db_host": "other", "api_concurrency": "0"})
    assert load_context(name).connection["pos"].host == "localhost"


def test_overrides_take_precedence_over_the_environment_and_the_default_context(name, set_keys):
    @job
    def read_context():
        context = current_context()
        return context.name, context.variables["City"], context.variables["a"], context.variables["b"]

    set_default_context(name)
    set_keys({"var.a": "environment", "var.b": "environment"})
    assert read_context(context_params={"var.b": "override"}) == (name, "Huế", "environment", "override")


def test_an_unknown_context_is_an_error_with_a_suggestion(name):
    with raises_error(UsageError, "context.not_found") as raised:
        job(lambda: None)(context=name + "x")
    assert f"Did you mean {name}" in str(raised.value)


def test_a_block_that_was_edited_wrongly_or_is_newer_is_refused(name):
    rules = LoyaltyRules.load(name)
    rules.gold_from = 1
    rules.save(name, overwrite=True)
    with raises_error(UsageError, "context.invalid_value", parameter="rules") as raised:
        load_context(name).rules  # noqa: B018
    assert "gold_from" in str(raised.value)
    save_context(name, {"rules.gold_from": "160"})
    assert load_context(name).rules.gold_from == 160

    context = SubjobContext.load(name)
    context.format_version = 3
    context.save(name, overwrite=True)
    with raises_error(UsageError, "context.newer_format"):
        load_context(name)
    SubjobContext.delete(name)


def test_deleting_leaves_no_block(name, prefect_server):
    delete_context(name)
    assert name not in fetch_masked_blocks(prefect_server)


def test_deleting_keeps_a_block_that_another_context_uses(name):
    SubjobContext(mail_block=name).save(f"{name}-too")
    delete_context(name)
    assert load_context(f"{name}-too").smtp_password.get_secret_value() == "hidden-4"
    delete_context(f"{name}-too")
    MailServer.delete(name)


def test_a_connector_that_was_saved_as_a_url_stops_showing_its_password(prefect_server):
    name, url = f"c{secrets.token_hex(4)}", "postgresql+psycopg://etl:hidden%40@db:6000/erp?sslmode=require"
    SqlAlchemyConnector(connection_info=url, fetch_size=7).save(f"{name}--erp")
    SubjobContext(connections={"erp": f"{name}--erp"}).save(name)
    try:
        assert [list_keys(load_context(name))["connection.erp"] for _ in range(2)] == [url, url]
        read = get_client(sync_client=True).read_block_document_by_name
        shown = read(f"{name}--erp", "sqlalchemy-connector", include_secrets=False).data
        assert ("hidden" in str(shown), shown["fetch_size"]) == (False, 7)
        assert SqlAlchemyConnector.load(f"{name}--erp").connection_info.port == 6000
    finally:
        delete_context(name)


def test_a_secret_inside_a_value_is_saved_apart_and_survives_changes(unsaved_name, prefect_server):
    name = unsaved_name
    url, body = "https://crm.example.com/{}/v1", '{"api_key": "hidden-body", "page": 1}'
    keys = {"service.crm.url": url.format("hidden-old"), "defaults.body": body, "defaults.token": "hidden-7"}
    save_context(name, keys, {"service.crm.url": ["hidden-old"]})
    shown = mask_settings(load_context(name))
    assert shown["defaults.body"] == '{"api_key": "***", "page": 1}'
    assert save_context(name, shown | {"service.crm.timeout": "5"}) == []
    assert keys.items() <= list_keys(load_context(name)).items()
    assert "hidden" not in fetch_masked_blocks(prefect_server)
    with raises_error(UsageError, "context.masked_value", parameter="service.crm.url"):
        save_context(name, {"service.crm.url": shown["service.crm.url"] + "/orders"})

    save_context(name, {"service.crm.url": url.format("hidden-new")}, {"service.crm.url": ["hidden-new"]})
    assert load_context(name).service("crm").url == url.format("hidden-new")
    substitutions = read_context_block(name)["secret_substitutions"]
    assert sorted(substitutions.values()) == ["hidden-7", "hidden-body", "hidden-new"]
    assert "hidden-old" not in str(storage.read_block("secret", f"{name}--subjob-backup"))

    # Another context shares the service's block, and has a substitution of its own.
    other = SubjobContext(services={"crm": f"{name}--crm"}, secret_substitutions={"secret_1": "hidden-other"})
    other.save(f"{name}-too")
    with raises_error(UsageError, "block.undefined_substitution"):
        load_context(f"{name}-too").service("crm")

    SubjobContext.delete(f"{name}-too")  # as the UI does
    assert storage.find_block("secret", f"{name}-too--subjob-backup")
    list_contexts()
    assert not storage.find_block("secret", f"{name}-too--subjob-backup")
    assert storage.find_block("secret", f"{name}--subjob-backup")


def replace_field(block_type, block_name, field, value):
    """Save the block as the UI does. It leaves out a JSON field that is empty or invalid."""
    client = get_client(sync_client=True)
    block = client.read_block_document_by_name(block_name, block_type, include_secrets=False)
    data = {key: item for key, item in (block.data | {field: value}).items() if item is not None}
    client.request("PATCH", f"/block_documents/{block.id}", json={"data": data, "merge_existing_data": False})


def test_an_erased_field_stops_each_run_until_it_is_restored(unsaved_name, mailbox):
    @job
    def read_pin():
        return current_context().variables.get("pin")

    name = unsaved_name
    keys = {
        "connection.a": "sqlite:////a.db",
        "var.ftp_password": "hidden-5",
        "service.crm.header.x-key": "hidden-8",
    }
    save_context(name, mailbox.keys | keys)
    replace_field("subjob-context", name, "warehouse", None)  # the form's only input was cleared
    replace_field("subjob-context", name, "secret_var", {"ftp_password": "********", "pin": "hidden-9"})
    settings = load_context(name)
    before = list_keys(settings)
    assert (settings.problems, settings.var["pin"]) == ({}, "hidden-9")
    replace_field("subjob-service", f"{name}--crm", "header", None)
    for field in ("secret_var", "connections", "services"):
        replace_field("subjob-context", name, field, None)

    state = read_pin(context=name, return_state=True)
    assert (return_code(state), f"subjob context restore {name}" in state.message) == (11, True)
    assert len(mailbox.messages) == 1
    with raises_error(UsageError, "context.field_erased"):
        save_context(name, {"var.city": "Hanoi"})
    assert restore_context(name) == {
        f"subjob-context/{name}": ["connections", "secret_var", "services"],
        f"subjob-service/{name}--crm": ["header"],
    }
    assert list_keys(load_context(name)) == before

    replace_field("subjob-context", name, "secret_var", {})
    settings = load_context(name)
    assert (settings.problems, settings.var) == ({}, {})


@pytest.mark.parametrize("forbidden_function", [storage.find_block, storage.save_block])
def test_a_login_that_cannot_read_or_save_the_backup_loads_the_context(
    unsaved_name, monkeypatch, forbidden_function
):
    SubjobContext(var={"city": "Hue"}).save(unsaved_name)

    def refuse_backup(block, name):
        if name.endswith("--subjob-backup"):
            httpx.Response(403, request=httpx.Request("GET", "http://127.0.0.1")).raise_for_status()
        return forbidden_function(block, name)

    with monkeypatch.context() as patch:
        patch.setattr(storage, forbidden_function.__name__, refuse_backup)
        assert load_context(unsaved_name).var == {"city": "Hue"}


def test_a_password_that_equals_the_user_or_the_database_leaves_them_readable(unsaved_name):
    name = unsaved_name
    save_context(name, {"connection.local": "postgresql://postgres:postgres@db/postgres"})
    connector = SqlAlchemyConnector.load(f"{name}--local").connection_info
    assert (connector.username, connector.database) == ("postgres", "postgres")
    assert read_context_block(name)["secret_substitutions"] == {}
