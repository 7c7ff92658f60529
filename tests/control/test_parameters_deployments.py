"""What the UI, a schedule and a retry send, and the parameters that the job then runs with."""

import secrets
from pathlib import Path
from typing import Literal

import pytest
from prefect import get_client
from prefect.deployments.runner import RunnerDeployment
from prefect.flow_engine import run_flow
from prefect.states import Pending, Scheduled

from subjob import abort, current_context, job, return_code
from subjob.blocks.context_writer import delete_context, save_context, set_default_context
from subjob.cli.running.request import build_run_request
from subjob.control import is_resumed
from subjob.control.execution.launch import activate_launch
from subjob.control.parameters import parse_overrides
from subjob.control.recovery.origin import read_origin
from subjob.prefect_internals import run_flow_in_process
from tests.support.errors import assert_error

DEFAULTS = {"table": "members", "on_invalid": "keep", "workbook": True, "sheet": "May"}


@job
def chooses(
    table: str,
    on_invalid: Literal["reject", "keep"] = "reject",
    workbook: bool = False,
    sheet: str | None = None,
    file: Path | None = None,
    fails_once: bool = False,
) -> dict[str, object]:
    """Say what it was given.

    Args:
        on_invalid: What to do.
    """
    if fails_once and not is_resumed():
        abort("Not yet.")
    values = {"table": table, "on_invalid": on_invalid, "workbook": workbook, "sheet": sheet}
    return values | {"context": current_context().name} | ({"file": file} if file else {})


@pytest.fixture(scope="module")
def deployment(prefect_server):
    client, name = get_client(sync_client=True), f"c{secrets.token_hex(4)}"
    save_context(name, {f"defaults.{key}": str(value) for key, value in DEFAULTS.items()})
    served = RunnerDeployment.from_flow(
        chooses.with_options(retries=0), "chooses", parameters={"context": name}
    )
    deployment = client.read_deployment(served.apply())
    yield deployment
    client.delete_deployment(deployment.id)
    delete_context(name)


@pytest.fixture
def run(deployment, set_keys):
    """Runs the deployment as a worker does."""

    def run(parameters, **options):
        client = get_client(sync_client=True)
        flow_run = client.create_flow_run_from_deployment(deployment.id, parameters=parameters)
        return run_flow(chooses, flow_run, **options)

    return run


def test_an_untouched_form_sends_no_default_so_a_custom_run_equals_a_quick_run(deployment, run):
    fields = deployment.parameter_openapi_schema["properties"]
    form = {
        name: field["default"] for name, field in fields.items() if "default" in field
    }  # as the UI fills it
    assert run(form | deployment.parameters) == run({}) == DEFAULTS | deployment.parameters
    assert (
        fields["on_invalid"]["description"] == "What to do. If empty: the context's default, or else reject."
    )
    assert fields["workbook"]["enum"] == [True, False]


def test_the_nulls_of_an_edited_schedule_change_nothing(deployment, run):
    nulls = dict.fromkeys(["context", "context_params", "start_at", "sheet", "file"])
    assert run(nulls) == DEFAULTS | deployment.parameters


def test_a_built_in_default_can_be_chosen_on_purpose_and_is_in_the_resume_command(deployment, run):
    values = {"on_invalid": "reject", "workbook": False, "sheet": None}
    request = build_run_request(chooses, values, deployment.parameters["context"], {}, resume=False)
    state = run(request.launch.parameters, return_type="state")  # as --runconfig remote sends them
    assert state.result() == DEFAULTS | deployment.parameters | values
    origin = read_origin(get_client(sync_client=True).read_flow_run(state.state_details.flow_run_id))
    assert "-p on_invalid=reject -p workbook=false" in origin.resume_command


def test_names_and_paths_are_trimmed_and_other_text_is_not(run):
    result = run({"table": "members_nl\n", "file": " /in/a.csv\r\n", "sheet": "May "})
    assert (result["table"], result["file"], result["sheet"]) == ("members_nl", Path("/in/a.csv"), "May ")


def test_a_required_parameter_with_no_default_is_a_usage_error(run):
    state = run({"context": "none"}, return_type="state")
    assert return_code(state) == 11
    assert_error(state.result(raise_on_failure=False), "parameter.missing", parameter="table")


def test_a_retry_keeps_its_context_when_the_default_one_has_changed(deployment, set_keys):
    client, name = get_client(sync_client=True), deployment.parameters["context"]
    flow_run = client.create_flow_run(chooses, parameters={"fails_once": True})
    set_default_context(name)
    try:
        assert return_code(run_flow(chooses, flow_run, return_type="state")) == 14
    finally:
        set_default_context(None)
    client.set_flow_run_state(flow_run.id, Scheduled(name="AwaitingRetry"), force=True)
    assert run_flow(chooses, client.read_flow_run(flow_run.id))["context"] == name


@pytest.mark.parametrize(
    "typed",
    [
        "rules.ltv_threshold=8000000\r\n\n var.rate = 0.10 \n",
        '{"rules": {"ltv_threshold": 8000000}, "var.rate": 0.10}',
        {"rules.ltv_threshold": 8000000, "var.rate": "0.10"},
    ],
)
def test_context_params_are_lines_or_json(typed):
    assert parse_overrides(typed) == {"rules.ltv_threshold": "8000000", "var.rate": "0.10"}


def test_a_secret_in_context_params_that_cannot_be_read_is_removed_from_the_server(set_keys):
    client = get_client(sync_client=True)
    run = client.create_flow_run(chooses, parameters={"table": "a", "context_params": "api_token hidden"})
    state = run_flow(chooses, run, return_type="state")
    assert (return_code(state), state.result(raise_on_failure=False).fields["line"]) == (11, 1)
    assert "hidden" not in client.read_flow_run(run.id).model_dump_json()


def test_a_retry_after_a_local_resume_gets_no_masked_value(deployment, run):
    context, arguments = (
        deployment.parameters["context"],
        {"file": Path("/in/pantry/a.csv"), "fails_once": True},
    )
    overrides = {"var.ftp_password": "pantry"}
    run_id = run(arguments, return_type="state").state_details.flow_run_id
    assert build_run_request(chooses, arguments, context, overrides, resume=True).resumed.id == run_id
    stored = get_client(sync_client=True).read_flow_run(run_id).parameters
    assert (stored["file"], stored["context_params"]) == ("/in/pantry/a.csv", {"var.ftp_password": "***"})


def test_a_resume_finds_the_run_with_its_overrides_when_one_has_the_type_secret(set_keys):
    set_keys({"var_type.pin": "secret"})
    arguments, run_ids = {"table": "by_region", "fails_once": True}, {}
    for region in ("north", "south"):
        request = build_run_request(
            chooses, arguments, "none", {"var.region": region, "var.pin": "73914"}, resume=False
        )
        with activate_launch(request.launch):
            run_ids[region] = run_flow_in_process(
                chooses, None, request.launch.parameters
            ).state_details.flow_run_id
    request = build_run_request(
        chooses, arguments, "none", {"var.region": "north", "var.pin": "73914"}, resume=True
    )
    assert request.resumed.id == run_ids["north"]


def test_a_run_that_held_its_deployments_slot_is_resumed_here_without_that_lease(set_keys, monkeypatch):
    client, job = get_client(sync_client=True), chooses.with_options(retries=0)
    arguments = {"table": "a", "fails_once": True, "context": "none"}
    deployment_id = RunnerDeployment.from_flow(
        job, "limited", parameters=arguments, concurrency_limit=1
    ).apply()
    try:
        run_id = client.create_flow_run_from_deployment(deployment_id).id
        client.set_flow_run_state(run_id, Pending())  # as a worker does, which takes the slot
        assert return_code(run_flow(job, client.read_flow_run(run_id), return_type="state")) == 14
        failed, renewed = client.read_flow_run(run_id), []
        assert failed.state.state_details.deployment_concurrency_lease_id
        monkeypatch.setattr(
            "prefect.flow_engine.maintain_concurrency_lease", lambda lease, *_, **__: renewed.append(lease)
        )
        assert (run_flow_in_process(job, failed, arguments).is_completed(), renewed) == (True, [])
    finally:
        client.delete_deployment(deployment_id)
