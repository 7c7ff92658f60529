"""A context that is used straight from its YAML file."""

import secrets
from datetime import date
from decimal import Decimal

import pytest
import yaml

from subjob import current_context, job, return_code
from subjob.blocks.context_reader import load_context
from subjob.blocks.context_writer import delete_context, prune_context, save_context
from subjob.configuration.context_files import load_context_file, read_context_file
from subjob.configuration.keys import apply_keys
from subjob.configuration.masking import mask, mask_settings
from subjob.control.context import resolve_context
from subjob.errors import InputError, SubjobError, UsageError
from tests.support.errors import raises_error

TYPED = """
var:
  rate: {type: decimal, value: 0.10}
  size: {type: integer, value: 500}
  since: {type: date, value: 2027-01-31}
  strict: {type: boolean, value: False}
  cities: {type: list, value: [Hue, Hanoi]}
  inbox: {type: path, value: ../inbox}
  until: {type: date, value: ""}
  pin: {type: secret, value: 90210}
  code: 0123
"""


@pytest.fixture
def write_context(tmp_path):
    def write_context(text):
        path = tmp_path / "contexts" / "dev.yaml"
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        return path

    return write_context


def test_values_come_from_the_environment_and_a_password_needs_no_escapes(write_context, monkeypatch):
    password = "p@ss/w:rd%41 #${HOME}"
    monkeypatch.setenv("SHOP_PASSWORD", password)
    monkeypatch.setenv("WHOLE", "postgresql://etl:a%40b@db/dwh")
    settings = load_context_file(
        write_context("""
connection:
  shop: mysql://etl:${SHOP_PASSWORD}@${SHOP_HOST:-db1}/shop
  dwh: ${WHOLE}
var: {literal: "$${WHOLE}", login: "${SHOP_PASSWORD}"}
""")
    )
    shop = settings.connection["shop"]
    assert (shop.password, shop.host, settings.connection["dwh"].password) == (password, "db1", "a@b")
    assert settings.variables == {"literal": "${WHOLE}", "login": password}
    assert mask_settings(settings)["var.login"] == "***"


def test_every_missing_environment_variable_is_named(write_context):
    path = write_context("db_password: ${NOT_SET_1}\napi_token: ${NOT_SET_2}\nalert_email: a@example.com")
    with raises_error(UsageError, "environment.variable_missing", path=path) as raised:
        load_context_file(path)
    assert "NOT_SET_1, NOT_SET_2" in str(raised.value)
    assert load_context_file(path, partial=True).alert_email == ["a@example.com"]


def test_an_empty_environment_variable_is_an_error_unless_it_has_a_default(write_context, monkeypatch):
    monkeypatch.setenv("ALERT_TO", "")
    with raises_error(UsageError, "environment.variable_missing", parameter="ALERT_TO"):
        load_context_file(write_context("alert_email: ${ALERT_TO}"))
    assert load_context_file(write_context("alert_email: ${ALERT_TO:-}")).alert_email == []


def test_an_empty_password_is_accepted_but_not_an_empty_salt(write_context, monkeypatch):
    for name in ("SHOP_LOGIN", "FTP_PASSWORD_PROD", "HASH_SECRET"):
        monkeypatch.setenv(name, "")
    settings = load_context_file(
        write_context("connection.shop: mysql://root:${SHOP_LOGIN}@db/shop\nvar.ftp: ${FTP_PASSWORD_PROD}")
    )
    assert (settings.connection["shop"].password or "", settings.var) == ("", {"ftp": ""})
    with raises_error(UsageError, "environment.variable_missing", parameter="HASH_SECRET"):
        load_context_file(write_context("var.salt: ${HASH_SECRET}"))


@pytest.mark.parametrize(
    ("line", "value", "is_masked"),
    [
        ("service.a.url: https://h/export/${SNAPSHOT}", "2031-03-04", False),
        ("service.a.url: https://h/${TENANT}/orders", "Contoso-EU-01", False),
        ("defaults.file: ${CREDENTIALS_DIRECTORY}/a.csv", "/run/units/etl-1", False),
        ("defaults.limit: ${TOKEN_TTL}", "86399", False),
        ("service.a.url: https://h/${SLACK_HOOK}", "T01/B02/abcdef", True),
        ("service.a.url: https://h/${CHANNEL}", "T01/B02/aBcDeFgHiJkLmNoPqRsTuVwX", True),
        ("defaults.note: ${API_KEY_2}", "k3y-of-the-note", True),
    ],
)
def test_an_environment_variable_is_masked_only_if_it_is_a_secret(
    write_context, monkeypatch, line, value, is_masked
):
    monkeypatch.setenv(line.partition("${")[2].partition("}")[0], value)
    mask_settings(load_context_file(write_context(line)))
    assert mask(f"read {value}") == ("read ***" if is_masked else f"read {value}")


@pytest.mark.in_memory
def test_a_run_whose_recipient_variable_became_empty_alerts_the_last_recipient(
    write_context, set_keys, mailbox, monkeypatch
):
    @job
    def nightly():
        return "done"

    path = write_context(yaml.safe_dump(mailbox.keys | {"alert_email": "${ALERT_TO}"}))
    monkeypatch.setenv("ALERT_TO", "ops@example.com")
    assert nightly(context=str(path)) == "done"
    monkeypatch.setenv("ALERT_TO", "")
    assert return_code(nightly(context=str(path), return_state=True)) == 11
    assert mailbox.recipients == [["ops@example.com"]]


@pytest.mark.parametrize(
    ("text", "error_id", "line", "hint"),
    [
        ("notify: ops@example.com", "context.unknown_key", 2, "notify"),
        ("databases:\n  shop: sqlite://", "context.unknown_key", 3, "databases.shop"),
        ("alert_email\xa0: ops@example.com", "context_file.invisible_character", 2, "U+00A0"),
        ("var:\n  region\xa0: north", "context_file.invisible_character", 3, "U+00A0"),
        ("var:\n\xa0\xa0region: north", "context_file.invisible_character", 3, "U+00A0"),
        ("var:\n  region:\xa0north", "context.unknown_key", 2, "var"),
        ("db_password:\xa0hunter22\nlog_level: INFO", "yaml.invalid", 3, "Line 2 has a no-break space"),
        ("defaults: {sheet\u200b: a}", "context_file.invisible_character", 2, "U+200B"),
        ("db_password=hunter22: x", "context_file.malformed_key", 2, "KEY: VALUE"),
    ],
)
def test_an_unknown_key_or_an_invisible_character_is_an_error_with_its_line(
    write_context, text, error_id, line, hint
):
    with raises_error(SubjobError, error_id, line=line) as raised:
        load_context_file(write_context(f"timezone: UTC\n{text}"))
    assert f"line {line}" in raised.value.cause
    assert hint in str(raised.value)
    assert "hunter22" not in str(raised.value)


def test_an_empty_group_and_a_no_break_space_in_a_value_are_accepted(write_context):
    settings = load_context_file(write_context("connection:\nvar:\n  price: 10\xa0€"))
    assert (settings.connection, settings.var) == ({}, {"price": "10\xa0€"})


def test_paths_start_at_the_file(write_context, tmp_path, monkeypatch):
    path = write_context("""
connection: {a: "sqlite:///../a.db", b: "postgresql://db/b?sslrootcert=ca.pem"}
output_dir: ../out
input_file_path: /srv/members.csv
defaults: {tables_file: tables.yaml, path: v1/orders, file: "s3://bucket/a.csv", values: {day: monday}}
""")
    monkeypatch.chdir("/")
    settings = load_context_file(path)
    assert settings.connection["a"].database == str(tmp_path / "a.db")
    assert settings.connection["b"].query["sslrootcert"] == str(tmp_path / "contexts/ca.pem")
    assert (settings.output_dir, settings.keys["input_file_path"]) == (tmp_path / "out", "/srv/members.csv")
    assert settings.defaults == {
        "tables_file": str(tmp_path / "contexts/tables.yaml"),
        "path": "v1/orders",
        "file": "s3://bucket/a.csv",
        "values": '{"day": "monday"}',
    }


def test_variables_have_their_types_also_when_they_are_overridden(write_context, tmp_path):
    context = resolve_context(str(write_context(TYPED)), {"var.size": "7"})
    assert (context.name, context.reference) == ("dev", str(tmp_path / "contexts/dev.yaml"))
    assert context.variables == {
        "rate": Decimal("0.10"),
        "size": 7,
        "since": date(2027, 1, 31),
        "strict": False,
        "cities": ["Hue", "Hanoi"],
        "inbox": tmp_path / "inbox",
        "until": None,
        "pin": "90210",
        "code": "0123",
    }
    assert mask("the pin is 90210") == "the pin is ***"
    for wrong in ({"var.size": "1_000"}, {"var.rate": "NaN"}, {"var_type.code": "date"}):
        with raises_error(UsageError, "context.invalid_value"):
            apply_keys(context.settings, wrong)


def test_a_bad_variable_fails_only_its_users(write_context):
    text = "var: {size: {type: integer, value: many}, day: {type: dat, value: x}, city: Hue}"
    variables = load_context_file(write_context(text)).variables
    assert (variables["CITY"], variables.get("other", 1)) == ("Hue", 1)
    with raises_error(UsageError, "context.invalid_value", parameter="var.size") as raised:
        variables.get("size", 1)
    assert "dev.yaml" in str(raised.value)
    with raises_error(UsageError, "context.invalid_value", parameter="var_type.day"):
        variables["day"]


@pytest.mark.parametrize("text", ["var: {a: 1}\nvar: {b: 2}", "var: {a: 1}\nVAR.A: 2"])
def test_a_key_that_is_written_twice_is_refused(write_context, text):
    with raises_error(InputError, "yaml.duplicate_key", line=2):
        load_context_file(write_context(text))


def test_a_run_that_lacks_an_environment_variable_fails_and_alerts(write_context, set_keys, mailbox):
    @job
    def needs_a_password():
        return current_context().name

    mail = "".join(f"{key}: {value}\n" for key, value in mailbox.keys.items())
    assert needs_a_password(context=str(write_context(mail))) == "dev"
    state = needs_a_password(context=str(write_context(mail + "db_password: ${NOT_SET}")), return_state=True)
    assert return_code(state) == 11
    assert [message["Subject"] for message in mailbox.messages] == [
        "[Subjob dev] needs-a-password failed (code 11)"
    ]


def test_a_saved_file_keeps_its_types_and_pruning_removes_what_it_lost(write_context, prefect_server):
    name = f"c{secrets.token_hex(4)}"
    first = (
        TYPED + "db_host: pos\ndb_user: etl\ndb_password: s3cret\nconnection.old: sqlite:///a.db\nalert_on: 1"
    )
    save_context(name, read_context_file(write_context(first)).keys)
    try:
        assert load_context(name).variables == load_context_file(write_context(first)).variables
        keys = read_context_file(write_context("db_host: pos\ndb_password: '***'\nvar.code: x")).keys
        save_context(name, keys)
        assert {"connection.old", "alert_on", "var.rate"} < set(prune_context(name, keys))
        settings = load_context(name)
        assert (settings.variables, settings.alert_on, list(settings.connection)) == (
            {"code": "x"},
            2,
            ["pos"],
        )
        pos = settings.connection["pos"]
        assert (pos.host, pos.username, pos.password, pos.database) == ("pos", None, "s3cret", "retail_pos")
    finally:
        delete_context(name)
