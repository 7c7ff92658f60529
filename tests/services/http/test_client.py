"""Logins, redirects, retries and concurrent calls."""

import logging
import threading
import time
from base64 import b64encode
from itertools import count
from urllib.parse import parse_qs

import pytest

from subjob.cli.checks import check_service
from subjob.configuration.masking import mask
from subjob.configuration.services import Service
from subjob.errors import ServiceError, UsageError
from subjob.services.http import CallError, HttpCall, HttpClient, HttpWorkers, WebService
from tests.support.errors import raises_error
from tests.support.web import MockReply, run_web_server

SECRETS = [
    {"token": "s3cret-token"},
    {"user": "me", "password": "s3cret-word"},
    {"header": {"x-api-key": "s3cret-key"}},
    {"query": "apiKey=s3cret-key"},
]


def send_call(web, path="things", method="GET", **options):
    with HttpClient(web) as client:
        return client.call(HttpCall(method, web.build_url(path), **options))


def test_each_login_is_sent_and_never_logged(server, caplog):
    caplog.set_level(logging.DEBUG)
    for keys in SECRETS:
        send_call(server.web(**keys), "things?a=1")
    bearer, basic, header, query = server.requests
    assert bearer.headers["authorization"] == "Bearer s3cret-token"
    assert basic.headers["authorization"] == "Basic " + b64encode(b"me:s3cret-word").decode()
    assert mask(basic.headers["authorization"]) == "Basic ***"
    assert header.headers["x-api-key"] == "s3cret-key"
    assert query.query == {"a": "1", "apiKey": "s3cret-key"}
    assert "s3cret" not in caplog.text


def test_two_logins_or_half_of_one_are_refused(server):
    with raises_error(UsageError, "service.conflicting_logins") as raised:
        server.web(token="a", user="b")
    assert "service.crm.token and service.crm.user" in str(raised.value)
    with raises_error(UsageError, "context.key_missing", parameter="service.crm.token_url"):
        server.web(client_id="a", client_secret="b")


@pytest.mark.parametrize("keys", SECRETS)
def test_a_secret_follows_a_redirect_only_on_its_own_origin(server, keys):
    with run_web_server() as other:
        redirects = {"/a": "/b", "/b": f"{other.url}/c"}
        server.handle = lambda request: MockReply(status=302, headers={"Location": redirects[request.path]})
        with raises_error(ServiceError, "service.foreign_link", service="crm"):
            send_call(server.web(**keys), "a")
        assert ([request.path for request in server.requests], other.requests) == (["/a", "/b"], [])
        with raises_error(UsageError, "service.foreign_url", service="crm"):
            send_call(server.web(**keys), other.url)
        other.handle = lambda request: "found"
        assert send_call(server.web(), "a").body == b"found"  # with no secret, there is nothing to leak


def test_a_link_that_lost_its_https_behind_a_proxy_gets_it_back():
    web = WebService(Service(name="crm", url="https://127.0.0.1:8443/v1", token="t"))
    assert (
        web.resolve_link(web.build_url("a"), "http://127.0.0.1/v1/a?page=2")
        == "https://127.0.0.1:8443/v1/a?page=2"
    )


def test_a_loop_of_redirects_ends(server):
    server.handle = lambda request: MockReply(status=307, headers={"Location": "/again"})
    with pytest.raises(CallError):
        send_call(server.web())
    assert len(server.requests) == 1 + server.web().limits.redirects


class Provider:
    """An OAuth2 provider and its API. Only the newest token is valid."""

    def __init__(self, server, in_form=False, **reply):
        self.issued, self.in_form, self.reply, server.handle = 0, in_form, reply, self.handle
        self.keys = {"token_url": f"{server.url}/token", "client_id": "id", "client_secret": "s3cret/+"}
        self.keys |= {"scope": "read all", "header": {"x-tenant": "north"}}

    def handle(self, request):
        login = request.headers.get("authorization")
        if request.path != "/token":
            return "ok" if login == f"Bearer access-token-{self.issued}" else MockReply(status=401)
        form = parse_qs(request.body.decode())
        assert (form["grant_type"], form["scope"]) == (["client_credentials"], ["read all"])
        assert "x-tenant" not in request.headers
        has_basic = login == "Basic " + b64encode(b"id:s3cret%2F%2B").decode()
        if not (form.get("client_secret") == ["s3cret/+"] if self.in_form else has_basic):
            return MockReply({"error": "invalid_client"}, 401)
        self.issued += 1
        return {"access_token": f"access-token-{self.issued}", "scope": "read"} | self.reply


@pytest.mark.parametrize("in_form", [False, True])
def test_an_oauth2_token_is_shared_and_renewed_when_it_is_refused(server, in_form):
    provider = Provider(server, in_form)
    web = server.web(**provider.keys)

    def fetch_bodies():
        calls = [HttpCall("GET", web.build_url("things"))] * 20
        return {reply.body for _, reply in HttpWorkers(web).run(HttpClient.call, calls)}

    assert (fetch_bodies(), provider.issued) == ({b"ok"}, 1)
    provider.issued += 1  # revoked
    assert (fetch_bodies(), provider.issued) == ({b"ok"}, 3)
    assert mask("access-token-3") == "***"


def test_an_oauth2_token_is_renewed_before_it_expires(server, monkeypatch):
    provider, now = Provider(server, expires_in="3600"), time.monotonic
    send_call(web := server.web(**provider.keys))
    monkeypatch.setattr("subjob.services.http.authentication.time.monotonic", lambda: now() + 3_550)
    send_call(web)
    assert [request.path for request in server.requests] == ["/token", "/things"] * 2


def test_a_wrong_client_secret_is_named_and_not_tried_by_every_worker(server):
    web = server.web(**Provider(server).keys | {"client_secret": "wrong"})
    with raises_error(ServiceError, "service.token_refused", service="crm", status=401) as raised:
        list(HttpWorkers(web).run(HttpClient.call, [HttpCall("GET", web.build_url("things"))] * 20))
    assert "invalid_client" in str(raised.value)
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("fault", "is_sent_again"),
    [
        (MockReply(status=500), False),
        (MockReply(status=0), False),
        (MockReply(status=429), True),
        (MockReply(status=503, headers={"Retry-After": "0"}), True),
        (
            MockReply(status=403, headers={"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1000000001"}),
            True,
        ),
    ],
)
def test_a_call_that_changes_something_is_repeated_only_if_it_had_no_effect(server, fault, is_sent_again):
    server.handle = lambda request: fault if len(server.requests) % 2 else "done"
    assert send_call(server.web(), method="POST").body == b"done"
    if is_sent_again:
        assert send_call(server.web(), method="POST", is_repeatable=False).body == b"done"
    else:
        with pytest.raises(CallError) as raised:
            send_call(server.web(), method="POST", is_repeatable=False)
        assert (type(raised.value), raised.value.status) == (CallError, fault.status or None)
    assert len(server.requests) == 3 + is_sent_again


def test_results_come_in_order_and_jobs_are_taken_as_needed(server):
    third_has_ended, jobs = threading.Event(), count()

    def compute_double(client, job):
        if job == 0:
            assert third_has_ended.wait(60)
        if job == 3:
            third_has_ended.set()
        return job * 2

    results = HttpWorkers(server.web({"concurrency": 2})).run(compute_double, jobs, in_order=True)
    assert [next(results) for _ in range(50)] == [(job, job * 2) for job in range(50)]
    assert next(jobs) <= 50 + 16
    results.close()


def test_the_check_makes_one_call(server):
    assert "HTTP 404" in check_service(server.service())
    server.handle = lambda request: "hello" if "authorization" in request.headers else MockReply(status=401)
    assert check_service(server.service(token="t")).endswith("answers")
    with raises_error(ServiceError, "service.login_required", service="crm", status=401) as raised:
        check_service(server.service())
    assert "service.crm.token" in str(raised.value)
    assert len(server.requests) == 3


def test_a_rate_limit_that_only_the_text_reports_is_waited_for(server, monkeypatch):
    pauses = []
    monkeypatch.setattr(
        "subjob.services.http.circuit_breaker.CircuitBreaker.pause", lambda _, seconds: pauses.append(seconds)
    )
    limited = MockReply({"message": "You have exceeded a secondary rate limit."}, 403)
    server.handle = lambda request: limited if len(server.requests) < 3 else "done"
    assert send_call(server.web(token="s3cret-token")).body == b"done"
    assert pauses == [60, 120]
    server.handle = lambda request: MockReply({"message": "Resource not accessible by integration"}, 403)
    with raises_error(ServiceError, "service.login_refused", service="crm", status=403) as raised:
        send_call(server.web(token="s3cret-token"))
    assert "Resource not accessible" in str(raised.value)
