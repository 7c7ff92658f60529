"""An API that is slow, busy, down or refusing."""

import logging
import signal
import ssl
import subprocess
import sys
import threading
import time
import traceback
from collections import Counter
from email.utils import formatdate

import pyarrow as pa
import pytest
import trustme
from prefect import flow, task
from prefect.cache_policies import NO_CACHE

from subjob.customer360.demo.logistics import SampleReply
from subjob.customer360.logistics import fetch_rates, probe_api
from subjob.errors import ServiceError
from subjob.services.http.circuit_breaker import CircuitBreaker
from tests.support.errors import raises_error
from tests.support.logistics import build_answered_rows, build_api, build_failed_row, fetch_rows, generate_ids
from tests.support.logistics_api import MockApi, serve_in_subprocess
from tests.support.servers import wait_until


@pytest.mark.parametrize(
    "fault", [SampleReply(500), SampleReply(503), SampleReply(408), SampleReply(429), SampleReply(0)]
)
@pytest.mark.parametrize("count", [3, 501])
def test_transient_failures_are_retried(server, fault, count):
    attempt_counts = Counter()

    def fail_twice(request):
        attempt_counts[request.ids[0]] += 1
        return fault if attempt_counts[request.ids[0]] <= 2 else None

    server.hook = fail_twice
    assert fetch_rows(server, generate_ids(count)) == build_answered_rows(generate_ids(count))
    assert set(attempt_counts.values()) == {3}


def test_a_call_that_hangs_times_out(server):
    server.latency = 600
    assert fetch_rows(server, ["C1"], timeout=0.1) == {"C1": build_failed_row("timed out")}


def test_a_few_broken_customers_are_no_outage(server):
    broken = generate_ids(4)
    server.hook = lambda request: SampleReply(500) if request.ids[0] in broken else None
    rows = fetch_rows(server, generate_ids(40), concurrency=2)
    assert rows == build_answered_rows(generate_ids(40)) | dict.fromkeys(broken, build_failed_row("HTTP 500"))


def test_a_batch_that_keeps_failing_is_asked_by_get(server):
    server.hook = lambda request: (
        SampleReply(500) if request.method == "POST" and "K00000" in request.ids else None
    )
    assert fetch_rows(server, generate_ids(600), batch_size=50) == build_answered_rows(generate_ids(600))
    assert server.calls["GET"] == 50


@pytest.mark.parametrize("fault", [SampleReply(502), SampleReply(0), SampleReply(body="<html>")])
def test_an_api_that_is_down_is_given_up(server, fault):
    server.hook, server.latency = lambda _: fault, 0.02
    rows = fetch_rows(server, generate_ids(20_000), concurrency=8)
    assert {row["outcome"] for row in rows.values()} == {"failed"}
    assert any(row["reason"].startswith("the API is down") for row in rows.values())
    assert server.calls.total() < 1_000


def test_retry_after_zero_still_backs_off(server, monkeypatch):
    delays = []
    monkeypatch.setattr(CircuitBreaker, "wait", lambda health, seconds=0: delays.append(seconds))
    server.hook = lambda _: (
        SampleReply(429, headers={"Retry-After": "0"}) if server.calls["GET"] <= 8 else None
    )
    assert fetch_rows(server, ["C1"], down_after=10) == build_answered_rows(["C1"])
    backoff_delays = [delay for delay in delays if delay]
    assert len(backoff_delays) == 8
    assert backoff_delays[-1] > 10 * backoff_delays[0]


@pytest.mark.parametrize("header", [lambda: "2", lambda: formatdate(time.time() + 3, usegmt=True)])
def test_retry_after_pauses_every_worker(server, header, monkeypatch):
    arrivals, has_paused, pause = [], threading.Event(), CircuitBreaker.pause
    monkeypatch.setattr(CircuitBreaker, "pause", lambda *arguments: (pause(*arguments), has_paused.set()))

    def throttle_first_request(_):
        arrivals.append(time.monotonic())
        if len(arrivals) == 1:
            return SampleReply(429, headers={"Retry-After": header()})
        has_paused.wait(30)  # no other reply overtakes it
        return None

    server.hook = throttle_first_request
    assert fetch_rows(server, generate_ids(8), concurrency=4) == build_answered_rows(generate_ids(8))
    assert arrivals[4] - arrivals[0] >= 1.9  # the first four were already on their way


def test_a_retry_after_over_the_limit_stops_all_calls(server):
    server.hook = lambda _: SampleReply(429, headers={"Retry-After": "86400"})
    rows = fetch_rows(server, generate_ids(501))
    assert list(rows.values()) == [build_failed_row("the API asks to wait for more than 120 s")] * 501
    assert server.calls == {"POST": 1}


def test_endless_throttling_ends(server):
    server.hook = lambda _: SampleReply(429)
    assert fetch_rows(server, ["C1"], longest_wait=0.3) == {
        "C1": build_failed_row("the API asks to wait for more than 0.3 s")
    }


def test_concurrency_is_reached_and_not_exceeded(server):
    server.barrier_size, server.latency = 8, 0.02
    fetch_rows(server, generate_ids(24), concurrency=8)
    assert server.max_in_flight == 8


@pytest.mark.parametrize("status", [401, 403])
def test_a_refused_token_stops_at_once_and_is_not_shown(server, status, caplog):
    caplog.set_level(logging.DEBUG)
    server.hook = lambda request: SampleReply(status, body=request.headers["authorization"])
    with raises_error(ServiceError, "service.login_refused") as caught:
        fetch_rows(server, generate_ids(400), concurrency=4)
    assert "api_token" in str(caught.value)
    assert server.calls["GET"] <= 4
    shown = "".join(traceback.format_exception(caught.value)) + repr(build_api(server.url, server.token))
    assert server.token not in shown + caplog.text
    assert "K00" not in caplog.text  # nor is a customer's id


def test_the_probe_makes_one_call(server):
    api = build_api(f"{server.url}/", server.token)
    assert probe_api(api) == "answers for C001"
    assert "doesn't know" in probe_api(build_api(f"{server.url}/wrong", server.token))
    server.hook = lambda _: SampleReply(500)
    with raises_error(ServiceError, "api.invalid_reply", status=500):
        probe_api(api)
    assert server.calls == {"GET": 3}


def test_tls_is_verified(tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    with MockApi(tls=tls).serve_in_thread() as server:
        assert "certificate is not trusted" in fetch_rows(server, ["C1"])["C1"]["reason"]
        authority.cert_pem.write_to_path(tmp_path / "authority.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
        assert fetch_rows(server, ["C1"]) == build_answered_rows(["C1"])


def test_the_lookup_runs_in_a_prefect_task(prefect_server):
    @task(cache_policy=NO_CACHE)
    def look_up(url):
        return fetch_rates(build_api(url, "t"), pa.chunked_array([["C001"], ["C002"]]))[
            "refund_rate"
        ].to_pylist()

    @flow
    def call_and_submit(url):
        return look_up(url), look_up.submit(url).result()

    with serve_in_subprocess(token="t") as url:
        assert call_and_submit(url) == (["0.083", "0.375"],) * 2


def test_ctrl_c_does_not_wait_for_calls_in_flight(server):
    server.latency = 600
    program = (
        "import signal, sys, pyarrow as pa; from subjob.customer360.logistics import *;"
        "from tests.support.logistics import build_api;"
        "signal.signal(signal.SIGINT, signal.default_int_handler);"
        "fetch_rates(build_api(sys.argv[1], timeout=600), pa.array(map(str, range(99))))"
    )
    with subprocess.Popen([sys.executable, "-c", program, server.url], stderr=subprocess.PIPE) as client:
        try:
            wait_until(lambda: server.calls["GET"] == 32)
            client.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in client.communicate(timeout=60)[1]
        finally:
            client.kill()
