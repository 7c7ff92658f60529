from datetime import date
from typing import Literal

import pytest
import yaml
from prefect import get_client
from prefect.client.schemas.filters import LogFilter, LogFilterFlowRunId

from subjob import job
from subjob.cli.running.arguments import parse_arguments
from subjob.errors import UsageError
from subjob.flows import list_flow_names
from subjob.projects.catalogue import find_job
from tests.support.commands import run_subjob
from tests.support.errors import raises_error
from tests.support.runs import get_mail_body, read_artifacts, read_journal_events, read_last_run
from tests.support.servers import reserve_port

USER_JOBS = """
from prefect import get_run_logger
from subjob import current_context, job, step, warn

@step
def leak():
    settings = current_context().settings
    secrets = f"{settings.api_token.get_secret_value()} {settings.connection['erp'].password}"
    get_run_logger().info("Using %s", secrets)
    raise OSError(2, f"Refused: {secrets}")

@job
def leaky():
    leak()

@job
def greet(name: str, times: int = 1):
    get_run_logger().info("Hello %s", name * times)
    warn("Just so you know.", 7)
"""


@pytest.fixture
def jobs_file(tmp_path):
    (tmp_path / "jobs.py").write_text(USER_JOBS)
    return tmp_path / "jobs.py"


@job
def sample(
    day: date | None = None,
    tables: list[str] | None = None,
    wide: bool = False,
    query: str = "",
    mode: Literal["a", "b"] = "a",
):
    pass


def parse_sample_arguments(*texts, dry_run=False, start_at=None):
    return parse_arguments(sample, texts, dry_run=dry_run, start_at=start_at)


def test_parameters_are_read_by_their_types():
    assert parse_sample_arguments("day=20270105", "TABLES=a,b,wide=true", "query=SET a=1,mode=2") == {
        "day": date(2027, 1, 5),
        "tables": ["a", "b"],
        "wide": True,
        "query": "SET a=1,mode=2",
    }


@pytest.mark.parametrize(
    ("text", "error_id", "parameter", "hint"),
    [
        ("wide=1", "parameter.invalid", "wide", "true or false"),
        ("day=05/01/2027", "parameter.invalid", "day", "2027-01-31"),
        ("mode=c", "parameter.invalid", "mode", "'a' or 'b'"),
        ("tabels=a", "parameter.unknown", "tabels", "Did you mean tables"),
        ("db_host=h", "parameter.unknown", "db_host", "--context_param db_host"),
        ("query=mysql://u:hunter22@h/d", "secret.in_parameter", "query", "connection.NAME"),
        ("wide", "parameter.not_key_value", "-p", "KEY=VALUE"),
    ],
)
def test_an_invalid_parameter(text, error_id, parameter, hint):
    with raises_error(UsageError, error_id, parameter=parameter) as raised:
        parse_sample_arguments(text)
    assert hint in str(raised.value)


def test_a_flow_with_no_dry_run_refuses_one():
    with raises_error(UsageError, "job.no_dry_run"):
        parse_sample_arguments(dry_run=True)


def test_every_flow_describes_itself_and_its_parameters():
    for name in list_flow_names():
        flow = find_job(name)
        assert (flow.name, bool(flow.description)) == (name, True)
        assert all(field.get("description") for field in flow.parameters.properties.values()), name


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "customer360"], "Did you mean customer-360?"),
        (["run", "customer-360", "--contxt=prod"], "--context"),
        (["run", "customer-360", "api_token=hunter22-token"], "api_token=***"),
        (["rnu"], "run"),
    ],
)
def test_usage_errors_are_eleven_with_a_suggestion(arguments, message):
    output = run_subjob(*arguments, code=11)
    assert message in output
    assert "Traceback" not in output


def test_help_needs_no_server():
    assert "daily-load" in run_subjob("run")
    output = run_subjob("run", "daily-load", "--help")
    assert "wait_minutes" in output
    assert "Steps: wait-for-orders, load-orders, customer-360, build-datamart" in output


def test_a_server_that_is_down_is_named():
    output = run_subjob(
        "run", "customer-360", env={"PREFECT_API_URL": f"http://127.0.0.1:{reserve_port()}/api"}, code=13
    )
    assert "Error id: server.unreachable" in output


def test_hops_spellings_a_log_file_and_strict(jobs_file, set_keys, tmp_path):
    logs = f"{tmp_path}/logs/run_%Y.log"
    began = date.today()
    output = run_subjob(
        "run",
        f"{jobs_file}:greet",
        "--parameters=NAME=ab,TIMES=2",
        "-l",
        "Basic",
        "-lf",
        logs,
        "-r",
        "local",
        "-e",
        "none",
    )
    [log] = (tmp_path / "logs").iterdir()
    assert log.name in {f"run_{day.year}.log" for day in (began, date.today())}
    logged = log.read_text()
    assert all("Hello abab" in text and "(code 7)" in text for text in (output, logged))
    assert "Hello" not in run_subjob(
        "run", f"{jobs_file}:greet", "-p", "name=a", "--level=ERROR", "--strict", code=7
    )


def test_secrets_appear_nowhere(jobs_file, set_keys, mailbox, tmp_path):
    keys = mailbox.keys | {"api_token": "hidden-token", "connection.erp": "mysql://u:hidden%2Fword@h/d"}
    output = run_subjob(
        "run", f"{jobs_file}:leaky", "--level", "ROWLEVEL", "-lf", tmp_path / "log", keys=keys, code=10
    )
    run = read_last_run("leaky")
    logs = get_client(sync_client=True).read_logs(LogFilter(flow_run_id=LogFilterFlowRunId(any_=[run.id])))
    outputs = {
        "output": output,
        "log file": (tmp_path / "log").read_text(),
        "mail": get_mail_body(mailbox.messages[0]),
        "journal": str(read_journal_events(tmp_path / "output")),
        "run": run.model_dump_json(),
        "artifact": read_artifacts(run.id)[0].data.replace("\\", ""),
        "server's log": str([log.message for log in logs]),
    }
    assert [
        name for name, text in outputs.items() if "hidden" in text or "Refused: *** ***" not in text
    ] == []


def test_a_job_that_cannot_be_imported_alerts(set_keys, mailbox, tmp_path):
    (tmp_path / "nightly.py").write_text("import a_package_that_was_removed")
    run_subjob("run", tmp_path / "nightly.py", keys=mailbox.keys, code=11)
    [mail] = mailbox.messages
    assert mail["Subject"] == "[Subjob none] nightly.py failed (code 11)"
    assert 'nightly.py", line 1, in <module>' in get_mail_body(mail)
    assert "No module named 'a_package_that_was_removed'" in get_mail_body(mail)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [(["--dryrun"], "--dryrun"), (["--context_param", "connection.a=mysql:hunter22"], "connection.a")],
)
def test_a_mistake_in_a_command_under_cron_alerts(set_keys, mailbox, tmp_path, arguments, expected):
    context = tmp_path / "prod.yaml"
    context.write_text(yaml.safe_dump(mailbox.keys))
    assert expected in run_subjob("run", "clean-up", *arguments, "-e", context, code=11)
    [mail] = mailbox.messages
    assert mail["Subject"] == "[Subjob prod] clean-up failed (code 11)"
    assert expected in get_mail_body(mail)
    assert "hunter22" not in get_mail_body(mail)
