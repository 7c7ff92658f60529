import html
import json
import shlex
from datetime import date
from decimal import Decimal
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from subjob.configuration.keys import apply_keys, check_environment, list_keys, overlay_environment
from subjob.configuration.masking import mask, mask_keys
from subjob.configuration.settings import Settings
from subjob.customer360.settings import Customer360Settings
from subjob.errors import UsageError
from tests.support.errors import raises_error


def build_settings(**keys):
    return apply_keys(Settings(), {key.replace("__", "."): value for key, value in keys.items()})


def test_talends_keys_make_the_two_connections_and_override_parts_of_a_url():
    settings = build_settings(
        DB_HOST="pos.example",
        db_port="3307",
        pg_user="w",
        connection__warehouse="postgresql://h/d?sslmode=require",
    )
    assert str(settings.connection["pos"]) == "mysql://pos.example:3307/retail_pos"
    assert str(settings.connection["warehouse"]) == "postgresql://w@h/d?sslmode=require"


def test_dotted_keys_and_restoring_a_default():
    settings = build_settings(
        rules__ltv_threshold="8000000.5", members__column__email="Thư", api_concurrency="4", var__a__b=""
    )
    assert (settings.rules.ltv_threshold, settings.members.column) == (Decimal("8000000.5"), {"email": "Thư"})
    assert settings.var == {"a.b": ""}
    restored = apply_keys(settings, {"api_concurrency": "", "var.a.b": None})
    assert (restored.api_concurrency, restored.var) == (32, {})


def test_names_and_paths_are_trimmed_but_passwords_and_variables_are_not():
    settings = build_settings(
        warehouse__table="c\n", output_dir=" out\r\n", db_host="h ", db_password=" p", var__a="a "
    )
    assert (settings.warehouse.table, str(settings.output_dir), settings.var) == ("c", "out", {"a": "a "})
    assert (settings.connection["pos"].host, settings.connection["pos"].password) == ("h", " p")


def test_promotion_days():
    settings = build_settings(promotion_days="2027-01-01, 2027-02-05..2027-02-06")
    days = [date(2027, 1, 1), date(2027, 2, 4), date(2027, 2, 6), date(2027, 2, 7)]
    assert [settings.section(Customer360Settings).is_promotion(day) for day in days] == [
        True,
        False,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("key", "value", "error_id", "hint"),
    [
        ("db_hots", "x", "context.unknown_key", "Did you mean db_host"),
        ("members.column.mail", "x", "context.unknown_key", "Did you mean members.column.email"),
        ("is_promotion_day", "yes", "context.invalid_value", "true or false"),
        ("db_port", "33o6", "context.invalid_value", "port number"),
        ("timezone", "Asia/Ho Chi Minh", "context.invalid_value", "Did you mean Asia/Ho_Chi_Minh"),
        ("log_level", "LOUD", "context.invalid_value", "LOUD"),
        ("rules.gold_from", "90", "context.invalid_value", "silver_from"),
        ("alert_email", "a@x.vn\nBcc: b@x.vn", "context.invalid_value", "alert_email"),
        ("promotion_days", "2027-02-10..2027-02-05", "context.invalid_value", "promotion_days"),
        ("defaults.dry_run", "true", "context.invalid_value", "defaults.dry_run"),
        ("connection.a", "hunter22", "connection.invalid_url", "connection.a"),
        ("connection.a", "mysql://u:hunter22@x@h/d", "connection.invalid_url", "%40"),
        ("connection.a", "postgresql://h/d?password=hunter22", "secret.in_address", "connection.a"),
        ("api_base_url", "https://u:hunter22@h", "context.invalid_value", "api_base_url"),
    ],
)
def test_an_invalid_key_or_value_is_an_error_that_shows_no_secret(key, value, error_id, hint):
    with raises_error(UsageError, error_id) as caught:
        apply_keys(Settings(), {key: value})
    assert hint in str(caught.value)
    assert "hunter22" not in str(caught.value)


def test_environment_variables(monkeypatch):
    monkeypatch.setenv("SUBJOB_RULES__GOLD_FROM", "170")
    monkeypatch.setenv("SUBJOB_API_CONCURRENCY", "many")
    monkeypatch.setenv("SUBJOB_DB_PORT", "33o6")
    settings = overlay_environment(build_settings(db_host="h"))
    assert (settings.rules.gold_from, settings.connection) == (170, {})
    with raises_error(UsageError, "context.invalid_value", parameter="api_concurrency") as raised:
        settings.section(Customer360Settings)
    assert "SUBJOB_API_CONCURRENCY" in str(raised.value)
    with raises_error(UsageError, "context.invalid_value", parameter="db_port") as raised:
        apply_keys(settings, {"db_user": "etl"})  # it must not fall back to localhost
    assert "SUBJOB_DB_PORT" in str(raised.value)
    check_environment()
    monkeypatch.setenv("SUBJOB_PG_HOTS", "x")
    with raises_error(UsageError, "context.unknown_key", parameter="pg_hots") as raised:
        check_environment()
    assert "SUBJOB_PG_HOTS" in str(raised.value)


@given(st.text(st.characters(codec="utf-8"), min_size=1))
def test_any_password_survives_and_is_masked_in_every_spelling(text):
    password = f"s3cret{text}pw"
    settings = build_settings(db_password=password)
    assert apply_keys(Settings(), list_keys(settings)).connection["pos"].password == password
    assert "s3cret" not in str(mask_keys(list_keys(settings)))
    encoders = [str, repr, quote, quote_plus, json.dumps, html.escape, shlex.quote, str.encode]
    encodings = [str(encode(password)) for encode in encoders]
    encodings += [json.dumps(json.dumps(password, ensure_ascii=False)), quote(quote_plus(password))]
    for encoded in encodings:
        assert "s3cret" not in mask(encoded)


def test_variables_that_hold_a_password_are_secret():
    secret = {
        "var.ftp_pass": "x",
        "var.jdbc": "jdbc:mysql://h/d?password=in-jdbc-1",
        "var.odbc": "UID=u;PWD=x",
    }
    assert mask_keys(secret | {"var.passes": "3"}) == dict.fromkeys(secret, "***") | {"var.passes": "3"}
    assert mask("Denied: in-jdbc-1") == "Denied: ***"
