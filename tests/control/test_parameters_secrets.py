"""A secret is masked wherever it came from."""

import html
import json
import secrets
import shlex
from urllib.parse import quote_plus

import pytest
import yaml
from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.flow_engine import run_flow

from subjob import job, return_code
from subjob.blocks.context_writer import delete_context
from subjob.cli import context as context_commands
from subjob.configuration.keys import apply_keys
from subjob.configuration.masking import find_pasted_secrets, register_secret
from subjob.configuration.secret_patterns import find_path_tokens, find_secrets
from subjob.configuration.settings import Settings
from subjob.control.parameters import list_secret_parameters, mask_parameters
from subjob.control.recovery.origin import read_origin
from subjob.prefect_internals import drain_queues
from tests.support.commands import run_subjob
from tests.support.runs import get_mail_body, read_error_id, read_last_run
from tests.support.web import MockReply, run_web_server

pytestmark = pytest.mark.usefixtures("isolated_runs")

JOBS = """
import json
from pathlib import Path
from urllib.parse import quote_plus
from subjob import abort, current_context, job, report, step, warn
from subjob.control.reporting import note_change
from subjob.flows.load_api import load_api

@step(checkpoint=True)
def disclose(values: list[str]):
    for value in values:
        text = f"{value} {quote_plus(value)} {json.dumps(value)}"
        warn(text)
        note_change(text)
        report(text, [{text: text}])

@job
def child(values: list[str]):
    disclose(values)

@job
def leaking(api_token: str, form: str, headers: dict[str, str], note: str):
    context = current_context()
    values = [api_token, form, headers["Authorization"], note, *context.variables.values()]
    child([*values, context.settings.service("hook").url, str(context.url("lake"))])
    load_api(service="crm", target="warehouse", table="orders", if_exists="upsert", key=["id"],
             since="updated", since_param="after")
    if Path("fail").exists():
        load_api(service="crm", target="warehouse", table="refused", path="refused")
"""

CONTEXT = """
connection:
  warehouse: sqlite:///warehouse.db
  lake: postgresql://etl@127.0.0.1/lake?application_name=${LAKE_TOKEN}
output_dir: output
service.crm.url: "{url}/${TOKEN}/${HOOK}"
service.hook.url: "{url}/hooks/x1leak22literal333path"
defaults:
  body: '{"login": {"api_key": "leak-default-\\u00e9\\"1"}, "account": "${ACCOUNT_SECRET}",
    "signature": "${var.signature}"}'
  note: note ${NOTE_PASSWORD}
var: {signature: "${SIGNING_SECRET}", pin: {type: secret, value: leak-pin}}
var_type.code: secret
"""

ENVIRONMENT = {
    "LAKE_TOKEN": "leak-option-1",
    "TOKEN": "leak-path-2",
    "HOOK": "leak-path-3",
    "ACCOUNT_SECRET": "leak account/4",
    "NOTE_PASSWORD": "leak'note\"5",
    "SIGNING_SECRET": "leak&ký=6",
    "SUBJOB_VAR__FTP_PASSWORD": "leak-environment-7",
}
PARAMETERS = [
    "-p=api_token=leak-parameter/8",
    "-p=form=user=etl&password=leak%2Fform+9",
    '-p=headers={"Authorization": "Bearer leak-header-10"}',
    "--context_param=var.api_key=leak-override-11",
    "--context_param=var.code=leak-code",
]


def echo_request(request):
    """Reply as an API that quotes the request in its error, in several encodings."""
    if not request.path.endswith("refused"):
        return [{"id": 1, "updated": "2020-01-01T00:00:00Z"}]
    values = [
        request.json["login"]["api_key"],
        request.json["account"],
        request.json["signature"],
        *request.path.split("/"),
    ]
    encodings = [encode(value) for value in values for encode in (str, quote_plus, json.dumps, html.escape)]
    return MockReply({"error": " ".join(encodings)}, status=400)


def read_server_records():
    """Return all that the API shows of runs and blocks, as text by route."""
    drain_queues(timeout=60)
    client = get_client(sync_client=True)
    orders = {
        "flow_runs": "START_TIME_DESC",
        "task_runs": "EXPECTED_START_TIME_DESC",
        "logs": "TIMESTAMP_DESC",
    }
    queries = {f"/{name}/filter": {"sort": order} for name, order in orders.items()}
    queries |= {"/artifacts/filter": {"sort": "CREATED_DESC"}, "/block_documents/filter": {}}
    records = {path: client.request("POST", path, json=query).text for path, query in queries.items()}
    records["/events/filter"] = client.request("POST", "/events/filter", json={}).text
    for run in (read_last_run("leaking"), read_last_run("child")):
        path = f"/flow_runs/{run.id}/input/filter"
        records[path] = client.request("POST", path, json={"prefix": ""}).text
    return records


def test_no_secret_from_any_source_is_in_anything_that_a_run_writes(
    prefect_server, mailbox, tmp_path, monkeypatch, capsys
):
    project, home, name = tmp_path / "project", tmp_path / "home", f"c{secrets.token_hex(4)}"
    project.mkdir()
    options = {"cwd": project, "env": {"PREFECT_HOME": str(home)}}
    for variable, value in ENVIRONMENT.items():
        monkeypatch.setenv(variable, value)
    (tmp_path / "jobs.py").write_text(JOBS)
    (project / "fail").touch()
    with run_web_server() as server:
        server.handle = echo_request
        file = project / "prod.yaml"
        file.write_text(CONTEXT.replace("{url}", server.url) + yaml.safe_dump(mailbox.keys))
        context_commands.show(str(file))
        outputs = {"show file": capsys.readouterr().out}
        context_commands.save(name, file=file)
        try:
            context_commands.show(name)
            outputs["save and show"] = capsys.readouterr().out
            arguments = [f"{tmp_path}/jobs.py:leaking", "-e", name, *PARAMETERS, "--logfile", "run.log"]
            outputs["run"] = run_subjob("run", *arguments, "-l", "DEBUG", code=13, **options)
            (project / "fail").unlink()
            outputs["resume"] = run_subjob("run", *arguments, "--resume", **options)
            outputs |= read_server_records()
        finally:
            delete_context(name)

    sent = {
        (request.path, request.json["login"]["api_key"], request.json["account"])
        for request in server.requests
    }
    assert sent == {
        (f"/leak-path-2/leak-path-3{path}", 'leak-default-é"1', "leak account/4") for path in ("", "/refused")
    }
    assert len(mailbox.messages) == 1
    outputs |= {
        f"alert {index}": mail["Subject"] + get_mail_body(mail) for index, mail in enumerate(mailbox.messages)
    }
    file.unlink()
    written_files = [path for root in (project, home) for path in root.rglob("*") if path.is_file()]
    assert {"warehouse.db", "run.log"} <= {path.name for path in written_files}
    outputs |= {str(path): path.read_bytes().decode(errors="replace") for path in written_files}
    texts = {source: text.replace("leaking", "") for source, text in outputs.items()}
    assert {
        source: text[max(0, text.find("leak") - 80) :][:120]
        for source, text in texts.items()
        if "leak" in text
    } == {}

    for source in ("show file", "save and show"):
        assert f"service.crm.url={server.url}/***/***" in outputs[source]
    resume_words = shlex.split(read_origin(read_last_run("leaking")).resume_command)
    assert "api_token=***" in resume_words
    assert not [word for word in resume_words if word.startswith("note=")]  # the context supplies it again


@pytest.mark.parametrize(
    "parameters", [{"body": '{"auth": {"password": "hunter-22"}}'}, {"api_key": "hunter-22"}]
)
def test_a_secret_from_the_form_is_removed_and_the_run_fails_again_on_a_retry(set_keys, parameters):
    @job
    def sends(body: str = "", api_key: str = ""):
        raise AssertionError("It must not run.")

    client = get_client(sync_client=True)
    run = client.create_flow_run(sends, parameters=parameters)
    for _ in range(2):
        state = run_flow(sends, run, run.parameters, return_type="state")
        [run] = client.read_flow_runs(flow_run_filter=FlowRunFilter(id=FlowRunFilterId(any_=[run.id])))
        assert (return_code(state), run.parameters) == (11, dict.fromkeys(parameters, "*** (secret removed)"))
        assert read_error_id(run.state) == "secret.in_parameter"


def test_asterisks_and_a_separator_are_not_secret_parameters():
    parameters = {"replacement": "***", "token": ";", "api_token": "***"}
    assert list_secret_parameters(parameters) == ["api_token"]


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("body", '{"a": 1 "clientSecret": "x\\"y"}', ['x\\"y', 'x"y']),
        ("body", '{"query": "mutation { login(password: \\"abcd\\") { id } }"}', ["abcd"]),
        (
            "body",
            '<a><w:Password Type="t">a&amp;b</w:Password><b x-api-key="k1"/></a>',
            ["a&amp;b", "a&b", "k1"],
        ),
        ("path", "orders?status=paid&app_key=a%2Fb", ["a%2Fb", "a/b"]),
        ("values", {"users": [{"new_password": "abcd"}]}, ["abcd"]),
        ("body", '{"nextPageToken": "abcd", "token_type": "jwt", "max_tokens": "5", "token": ""}', []),
        ("body", '{"api_key": "${var.api_key}", "token": "{since}", "secret": "false"}', []),
        ("rename", {"user.password": "password_hash"}, []),
        ("where", "old_token=new_token", []),
        ("query", "SELECT token FROM t WHERE token=other AND a='token: \"b\"'", []),
        ("token_url", "https://example.com/oauth/token", []),
    ],
)
def test_secrets_are_found_by_the_name_of_their_field(name, value, expected):
    assert find_secrets(name, value) == expected


def test_only_a_generated_path_segment_is_a_token():
    assert find_path_tokens("https://h/services/CustomerManagementServiceV2/2020-01-01/v3") == []
    assert find_path_tokens("https://h/bot123456:AAF1b2Qx_c7dKlmnopq/send") == [
        "bot123456:AAF1b2Qx_c7dKlmnopq"
    ]


def test_only_a_real_secret_of_the_context_is_refused_in_a_parameter():
    keys = {
        "service.crm.header.accept": "application/x-test+json",
        "service.crm.header.x-api-key": "k3y/of the crm",
        "var.secret_dir": "/srv/inbox-1",
        "var_type.secret_dir": "secret",  # as in a saved context
    }
    parameters = {
        "body": "type=application/x-test+json",
        "file": "/srv/inbox-1/a",
        "path": "k3y%2Fof+the+crm",
    }
    assert find_pasted_secrets(parameters, apply_keys(Settings(), keys)) == {
        "path": "service.crm.header.x-api-key"
    }


def test_a_connection_that_is_named_like_a_password_stays_in_the_parameters():
    register_secret("kiosk")
    parameters = {"source": "kiosk", "pin": "kiosk", "api_key": "abc"}
    assert mask_parameters(parameters) == {"source": "kiosk", "pin": "***", "api_key": "***"}
