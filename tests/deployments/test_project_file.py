"""How `subjob serve` reads prefect.yaml."""

from contextlib import nullcontext
from datetime import UTC, date, datetime

import pytest
import yaml
from prefect import get_client

from subjob.blocks import storage
from subjob.cli.serve import _build_deployments
from subjob.control.context import resolve_context
from subjob.deployments.automations import build_heartbeat_automation
from subjob.deployments.project_file import check_anchor_dates, find_served_directory
from subjob.deployments.serving import pause_unserved_deployments
from subjob.errors import UsageError
from tests.support.errors import raises_error
from tests.support.manual import DOCS

SYNC = {
    "name": "sync",
    "entrypoint": "subjob.flows.cdc_sync:cdc_sync",
    "parameters": {"context": "dev.yaml", "source": "a", "subscriber": "b"},
    "schedules": [{"cron": "*/5 * * * *"}],
}


@pytest.fixture
def read(prefect_server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "dev.yaml").write_text("defaults.target: c\ntimezone: Asia/Tokyo")

    def read(*deployments, crons=None, context=None):
        (tmp_path / "prefect.yaml").write_text(yaml.safe_dump({"deployments": list(deployments)}))
        return _build_deployments({}, crons or {}, context, from_file=True)[1]

    return read


def add_parameters(**parameters):
    return {"parameters": SYNC["parameters"] | parameters}


@pytest.mark.parametrize(
    ("change", "error_id", "hint"),
    [
        ({"shedules": []}, "deployment.unknown_key", "Did you mean schedules"),
        ({"schedules": [{"cron": "at two"}]}, "deployment.invalid_value", "cron"),
        ({"schedules": [{"cron": "0 2 * * *", "timezone": "Paris"}]}, "deployment.invalid_value", "timezone"),
        ({"parameters": {"context": "dev.yaml", "sorce": "a"}}, "parameter.unknown", "Did you mean source"),
        ({"parameters": {"context": "dev.yaml", "source": "a"}}, "parameter.missing", "subscriber"),
        (add_parameters(if_exists="append"), "parameter.invalid", "if_exists"),
        (add_parameters(source="mysql://a:hidden@db/a"), "secret.in_parameter", "source"),
        (add_parameters(source="{{ $API_TOKEN }}"), "secret.in_parameter", "API_TOKEN"),
        (add_parameters(source="{{ prefect.blocks.secret.a }}"), "secret.in_parameter", "blocks.secret.a"),
        (add_parameters(source="{{ $NOT_SET }}"), "environment.variable_missing", "NOT_SET"),
        (add_parameters(context_params="api_token=hidden"), "secret.in_parameter", "context_params"),
        ({"entrypoint": "jobs/gone.py:gone"}, "file.not_found", "jobs/gone.py"),
        ({"entrypoint": "subjob.flows.cdc_sync:sync"}, "job.import_failed", "cdc_sync:sync"),
    ],
)
def test_an_invalid_deployment_is_refused_with_its_name(read, change, error_id, hint):
    with raises_error(UsageError, error_id, path="prefect.yaml") as raised:
        read(SYNC | change)
    assert "prefect.yaml, deployment sync" in raised.value.cause
    assert hint in str(raised.value)


def test_the_command_line_overrides_the_file(read, tmp_path, monkeypatch):
    monkeypatch.setenv("SOURCE", "shop")
    (tmp_path / "other.yaml").write_text("defaults.target: d\ntimezone: Europe/Paris")
    listed = SYNC | {"parameters": SYNC["parameters"] | {"source": "{{ $SOURCE }}"}}
    [sync] = read(listed, crons={"sync": "0 4 * * *"}, context="other.yaml")
    assert (sync.parameters["context"], sync.parameters["source"]) == (str(tmp_path / "other.yaml"), "shop")
    assert [(item.schedule.cron, item.schedule.timezone) for item in sync.schedules] == [
        ("0 4 * * *", "Europe/Paris")
    ]
    with raises_error(UsageError, "deployment.several_contexts"):
        read(SYNC, SYNC | {"name": "b", "parameters": {"context": "other.yaml"}}, context="dev.yaml")


@pytest.mark.parametrize(
    ("anchor", "expected_utc_hour"),
    [
        ("2026-07-01T02:00:00", 6),
        ("2026/7/1 2:00", 6),
        (datetime(2026, 7, 1, 2), 6),  # YAML's timestamp, with no quotes
        (date(2026, 7, 1), 4),
        (datetime(2026, 7, 1, 2, tzinfo=UTC), 2),
    ],
)
def test_an_anchor_without_an_offset_is_in_the_schedules_zone(read, anchor, expected_utc_hour):
    schedule = {"interval": 86_400, "anchor_date": anchor, "timezone": "America/New_York"}
    [deployment] = read(SYNC | {"schedules": [schedule]})
    [saved] = deployment.schedules
    assert saved.schedule.anchor_date == datetime(2026, 7, 1, expected_utc_hour, tzinfo=UTC)
    assert saved.schedule.timezone == "America/New_York"


@pytest.mark.parametrize(
    ("anchor", "timezone", "expected"),
    [
        ("2026-07-01T02:00:00", "America/New_York", "2026-07-01T02:00:00-04:00"),
        ("2026-01-01 02:00", "{{ $SHOP_TIMEZONE }}", "2026-01-01T02:00:00+09:00"),
        (datetime(2026, 7, 1, 2, tzinfo=UTC), None, "2026-07-01T02:00:00+00:00"),  # with no quotes
        ("2026-07-01T02:00:00Z", "America/New_York", None),
        ("2026-07-01T02:00:00", "UTC", None),
        ("2026-07-01T02:00:00", None, None),
    ],
)
@pytest.mark.in_memory
def test_prepare_refuses_an_anchor_that_prefect_deploy_would_misread(
    set_keys, tmp_path, monkeypatch, anchor, timezone, expected
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SHOP_TIMEZONE", "Asia/Tokyo")
    schedule = {"interval": 86_400, "anchor_date": anchor, "timezone": timezone}
    (tmp_path / "prefect.yaml").write_text(
        yaml.safe_dump({"deployments": [SYNC | {"schedules": [schedule]}]})
    )
    with (
        raises_error(UsageError, "deployment.ambiguous_anchor_date") if expected else nullcontext() as raised
    ):
        check_anchor_dates()
    assert not expected or f'deployment sync, write anchor_date: "{expected}"' in raised.value.remedy


def test_a_deployment_removed_from_the_file_is_paused(read):
    client = get_client(sync_client=True)
    retained, removed = (deployment.apply() for deployment in read(SYNC, SYNC | {"name": "removed"}))
    try:
        [changed] = read(SYNC | {"schedules": [], "parameters": {"context": "dev.yaml"}})
        changed.apply()
        pause_unserved_deployments([changed])
        saved = client.read_deployment(retained)
        assert (saved.schedules, saved.parameters, saved.paused) == ([], {"context": "dev.yaml"}, False)
        assert client.read_deployment(removed).paused
    finally:
        client.delete_deployment(retained)
        client.delete_deployment(removed)


def test_serving_in_subjobs_source_directory_uses_no_file(monkeypatch):
    monkeypatch.chdir(DOCS.parent)
    assert find_served_directory() is None


def test_the_server_gets_the_mail_settings_of_a_context_file(prefect_server, tmp_path):
    file = tmp_path / "My shop.yaml"
    file.write_text("alert_email: team@example.com")
    [notification] = build_heartbeat_automation(resolve_context(str(file), {}), ["a"]).actions[1:]
    block = storage.find_block("subjob-mail", "my-shop--from-file")
    assert (notification.block_document_id, block.data["alert_email"]) == (block.id, ["team@example.com"])
    file.write_text("")
    assert build_heartbeat_automation(resolve_context(str(file), {}), ["a"]).actions[1:] == []
    assert storage.find_block("subjob-mail", "my-shop--from-file") is None
