"""Services as context keys."""

import pytest

from subjob.configuration.keys import apply_keys, overlay_environment
from subjob.configuration.settings import Settings
from subjob.errors import UsageError
from tests.support.errors import raises_error


def test_in_the_environment_an_underscore_in_a_headers_name_is_a_dash(monkeypatch):
    monkeypatch.setenv("SUBJOB_SERVICE__MY_CRM__URL", "http://h")
    monkeypatch.setenv("SUBJOB_SERVICE__MY_CRM__HEADER__X_API_KEY", "k")
    assert list(overlay_environment(Settings()).service("my_crm").header) == ["x-api-key"]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("service.crm.header.x key", "s3cret"),
        ("service.crm.header.x", "s3cret\nHost: b"),
        *(("api_token", token) for token in ("Bearer s3cret", "s3cret\nx", "s3creté")),
        *(
            (key, url)
            for key in ("api_base_url", "service.crm.url")
            for url in (
                "host/v1",
                "ftp://h",
                "http://u:s3cret@h",
                "http://h?k=s3cret",
                "http://a..b",
                "http://h:x",
            )
        ),
    ],
)
def test_an_invalid_value_is_refused_and_not_quoted(key, value):
    with raises_error(UsageError, "context.invalid_value", parameter=key) as caught:
        apply_keys(Settings(), {key: value})
    assert "s3cret" not in str(caught.value)


def test_a_service_that_is_unknown_or_has_no_url_says_what_to_set():
    settings = apply_keys(Settings(), {"service.crm.token": "t"})
    with raises_error(UsageError, "service.not_found", service="crn") as raised:
        settings.service("crn")
    assert "Did you mean crm" in raised.value.remedy
    with raises_error(UsageError, "context.key_missing", parameter="service.crm.url"):
        settings.service("crm")


def test_a_mistyped_key_of_a_service_gets_a_suggestion():
    with raises_error(UsageError, "context.unknown_key", parameter="service.crm.tokn") as raised:
        apply_keys(Settings(), {"service.crm.tokn": "s3cret"})
    assert "Did you mean service.crm.token" in raised.value.remedy
    assert "s3cret" not in str(raised.value)
