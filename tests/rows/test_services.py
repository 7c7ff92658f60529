"""Services in a job's own steps: an API as rows, and one REST or SOAP call for each row."""

from datetime import date
from decimal import Decimal
from functools import partial

import pytest

from subjob import rows, step
from subjob.services.http import HttpLimits
from tests.support import services
from tests.support.errors import assert_error
from tests.support.soap import TYPES, WSDL, handle_price_request
from tests.support.web import MockReply, run_web_server

server, crm_sandbox = services.server, services.crm_sandbox


@pytest.fixture(autouse=True)
def _short_back_off(monkeypatch):
    monkeypatch.setattr("subjob.rows.services.HttpLimits", partial(HttpLimits, down_after=0.05))


def run_calls(crm_sandbox, call, codes, *arguments, dry_run=False, **options):
    @step
    def call_per_row():
        answered = call(rows.from_values([{"code": code} for code in codes]), "crm", *arguments, **options)
        assert list(answered) == list(answered)
        return [(row.code, row.reply) for row in answered]

    return crm_sandbox.run(call_per_row, dry_run=dry_run)


def test_an_api_as_rows(crm_sandbox, server):
    @step
    def read(**options):
        return [dict(row) for row in rows.from_api("crm", "orders", paging="page", **options)]

    server.handle = lambda request: (
        [] if request.query.get("page") == "2" else [{"id": 1, "sum": {"net": 0.1}}]
    )
    assert crm_sandbox.run(read).value == [{"id": 1, "sum.net": Decimal("0.1")}]
    server.handle = lambda request: []
    assert crm_sandbox.run(read).value == []


def test_a_reply_that_reports_an_error_with_status_200_is_a_reject(crm_sandbox, server):
    failure, success = {"ok": False, "error": "channel_not_found"}, {"ok": True, "error": None}
    server.handle = lambda request: failure if request.path == "/p/2" else success
    result = run_calls(crm_sandbox, rows.call_api, [1, 2, 3], "p/{code}")
    assert (result.code, result.value, result.counts["rejected"]) == (1, [(1, success), (3, success)], 1)
    assert run_calls(crm_sandbox, rows.call_api, [2], "p/{code}", allow_errors=True).value == [(2, failure)]


def test_an_api_with_amounts_in_strings_needs_their_type(crm_sandbox, server):
    @step
    def read(**options):
        return [dict(row) for row in rows.from_api("crm", "orders", paging="none", **options)]

    server.handle = lambda request: [{"id": "7", "price": "15.00", "at": "2026-01-31T10:00:00Z"}]
    result = crm_sandbox.run(read)
    assert result.code == 12
    assert_error(result.error, "column.mistyped", column="price")
    assert crm_sandbox.run(read, types={"price": "decimal(8,2)", "at": "text"}).value == [
        {"id": "7", "price": Decimal("15.00"), "at": "2026-01-31T10:00:00Z"}
    ]


def test_each_row_gets_its_reply_in_order_and_a_failed_call_is_a_reject(crm_sandbox, server):
    faults = {"/p/gone": MockReply("No gone for crm-s3cret", 404), "/p/broken": MockReply(status=500)}
    faults["/p/login"] = MockReply("<html>", headers={"Content-Type": "text/html"})
    server.handle = lambda request: faults.get(request.path, {"path": request.path, "rate": 0.1})
    result = run_calls(
        crm_sandbox, rows.call_api, ["a/b?c", "gone", None, "..", "broken", "login", *range(100)], "p/{code}"
    )
    assert result.value[0] == ("a/b?c", {"path": "/p/a%2Fb%3Fc", "rate": Decimal("0.1")})
    assert [reply["path"] for _, reply in result.value[1:]] == [f"/p/{number}" for number in range(100)]
    assert (result.code, len(result.rejects)) == (1, 5)
    assert "HTTP 404" in str(result.rejects[0])
    assert "No gone for ***" in str(result.rejects[0])
    assert len(server.requests) == 103 + 5  # only the 500 was repeated
    assert run_calls(crm_sandbox, rows.call_api, ["gone"], "p/{code}", allow_404=True).value == [
        ("gone", None)
    ]


def test_a_post_is_sent_once_and_not_in_a_dry_run(crm_sandbox, server):
    server.handle = lambda request: MockReply(status=500 if request.json["code"] == "b" else 204)
    options = {
        "body": lambda row: row | {"price": Decimal("1.10"), "on": date(2026, 1, 31)},
        "concurrency": 1,
    }
    assert run_calls(crm_sandbox, rows.call_api, "ab", "p", dry_run=True, **options).value == []
    result = run_calls(crm_sandbox, rows.call_api, "ab", "p", **options)
    assert (result.value, len(server.requests)) == ([("a", None)], 2)
    assert "may have acted" in str(result.rejects)
    assert server.requests[0].body == b'{"code":"a","price":1.10,"on":"2026-01-31"}'


@pytest.mark.parametrize(
    ("status", "error_id"), [(401, "service.login_refused"), (502, "service.calls_stopped")]
)
def test_a_service_that_fails_every_call_stops_the_step(crm_sandbox, server, status, error_id):
    server.handle = lambda request: MockReply(status=status)
    result = run_calls(crm_sandbox, rows.call_api, range(5_000), "p/{code}")
    assert result.code == 13
    assert_error(result.error, error_id, service="crm")
    assert len(server.requests) < 5_000


def test_soap_gives_typed_values_and_a_fault_is_a_reject(crm_sandbox, server):
    server.handle = handle_price_request
    result = run_calls(crm_sandbox, rows.call_soap, ["P7", "<x>", None], "GetPrice", only_reads=True)
    assert result.value == [("P7", {"amount": Decimal("7.10"), "validFrom": date(2026, 1, 31)})]
    fault, missing = map(str, result.rejects)
    assert ("SOAP fault Client" in fault, "No product <x>" in fault, "code is missing" in missing) == (
        True,
    ) * 3
    assert [request.headers["authorization"] for request in server.requests] == ["Bearer crm-s3cret"] * 4
    error = run_calls(crm_sandbox, rows.call_soap, [], "GetPrices").error
    assert_error(error, "soap.unknown_operation")
    assert "Did you mean GetPrice" in str(error)
    error = run_calls(crm_sandbox, rows.call_soap, ["P1"], "GetPrice", lambda row: {"kode": row.code}).error
    assert_error(error, "soap.invalid_arguments")
    assert "code" in str(error)


def test_a_wsdl_may_be_a_file_and_its_imports_get_no_secret(crm_sandbox, server):
    with run_web_server() as other:
        other.handle, server.handle = (
            handle_price_request,
            partial(handle_price_request, types=f"{other.url}/types.xsd"),
        )
        assert run_calls(crm_sandbox, rows.call_soap, ["P1"], "GetPrice").code == 0
        assert ["authorization" in request.headers for request in other.requests] == [False]
    types, wsdl = (
        crm_sandbox.add_file("types.xsd", TYPES),
        crm_sandbox.add_file("prices.wsdl", WSDL.format(types="types.xsd")),
    )
    server.handle = partial(handle_price_request, types=types.as_uri())
    assert run_calls(crm_sandbox, rows.call_soap, ["P1"], "GetPrice", wsdl=wsdl).code == 0
    assert_error(run_calls(crm_sandbox, rows.call_soap, ["P1"], "GetPrice").error, "soap.local_import")
    server.handle = lambda request: "<html>"
    assert_error(run_calls(crm_sandbox, rows.call_soap, ["P1"], "GetPrice").error, "soap.invalid_wsdl")


@pytest.mark.parametrize(("failure_count", "code"), [(5, 1), (6, 12)])
def test_most_calls_failing_fails_the_step_although_most_rows_make_no_call(
    crm_sandbox, server, failure_count, code
):
    server.handle = lambda request: MockReply(status=400) if int(request.path[3:]) < failure_count else {}

    @step
    def send_selected():
        records = rows.from_values([{"code": index} for index in range(100)])
        rows.call_api((row for row in records if row.code < 10), "crm", "p/{code}").to_file(
            "sent.csv", "code"
        )

    result = crm_sandbox.run(send_selected)
    assert (result.code, len(result.rejects)) == (code, failure_count)
    assert (crm_sandbox.folder / "sent.csv").exists() == (code == 1)
