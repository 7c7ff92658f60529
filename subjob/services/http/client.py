"""One worker's connection to a web service: a call, its limits and its retries."""

import logging
import re
import time
from collections.abc import Callable
from contextlib import closing
from contextvars import ContextVar
from dataclasses import replace
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Self
from urllib.parse import parse_qs, urlsplit

import httpx
import tenacity

from subjob.configuration.services import LOOPBACK_HOSTS, reveal_secret
from subjob.services.http.calls import (
    CallError,
    CertificateError,
    HttpCall,
    HttpReply,
    NotSentError,
    RetryableError,
    ThrottledError,
)
from subjob.services.http.circuit_breaker import CircuitBreaker
from subjob.services.http.web_service import WebService
from subjob.services.proxies import translate_proxy_errors

MAX_ATTEMPTS = 5
_HEADERS = {"accept": "application/json, */*;q=0.5", "accept-encoding": "gzip", "user-agent": "subjob"}
# GitHub may report a secondary rate limit in the text alone. Its docs ask for a minute, then a back-off.
_RATE_LIMIT_TEXT = re.compile(
    rb"(?i)rate.?limit.{0,20}(exceeded|reached)|(exceeded|reached).{0,20}rate.?limit"
)
_RATE_LIMIT_SECONDS = 60
_REDIRECTS = (301, 302, 303, 307, 308)

# httpx logs each request's URL, which may hold a customer's id or a key. Its other users keep their lines.
_is_calling = ContextVar("is_calling", default=False)
for _name in ("httpx", "httpcore.connection", "httpcore.http11", "httpcore.proxy"):
    logging.getLogger(_name).addFilter(lambda record: not _is_calling.get())


class HttpClient:
    """Each worker has its own: one shared pool becomes very slow with hundreds of calls in flight."""

    def __init__(self, web: WebService, circuit_breaker: CircuitBreaker | None = None) -> None:
        self.web, self.circuit_breaker = web, circuit_breaker or CircuitBreaker(web.limits)
        limits = web.limits
        with translate_proxy_errors():
            may_use_proxy = web.service.host not in LOOPBACK_HOSTS
            self._http = httpx.Client(verify=web.tls, timeout=limits.timeout, trust_env=may_use_proxy)
        self._failure_count = self._rate_limit_count = 0
        self._retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(RetryableError),
            wait=tenacity.wait_exponential(multiplier=limits.down_after / 50, max=limits.down_after / 2)
            + tenacity.wait_random(0, limits.down_after / 50),
            stop=self._should_stop,
            sleep=self.circuit_breaker.wait,
            reraise=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def call(self, call: HttpCall, is_answer: Callable[[HttpReply], bool] = lambda reply: False) -> HttpReply:
        """Send the call until it gets an answer, which may have any status from 200 to 499.

        `is_answer` can accept a 5xx reply as well, such as a SOAP fault.
        """

        def send_once() -> HttpReply:
            try:
                reply = self.send(call)
                if reply.is_transient_failure and not is_answer(reply):
                    reply.raise_for_status()
                return reply
            except RetryableError as error:
                if call.is_repeatable or isinstance(error, NotSentError):
                    raise
                raise CallError(
                    f"{error}, and the service may have acted on the call", status=error.status
                ) from None

        return self.run_with_retries(send_once)

    def run_with_retries[T](self, attempt: Callable[[], T]) -> T:
        """Run a function that sends a call and reads its reply. A `RetryableError` makes it run again."""
        self._failure_count = self._rate_limit_count = 0
        self.circuit_breaker.wait()
        result: T = self._retrying(self._run_attempt, attempt)
        self.circuit_breaker.record_success()
        return result

    def send(self, call: HttpCall) -> HttpReply:
        """Send the call once, with the login. A refused login raises a `ServiceError`."""
        for _ in range(self.web.limits.redirects + 1):
            reply = self._send_authenticated(call)
            if not (self.web.limits.redirects and reply.status in _REDIRECTS and "location" in reply.headers):
                return reply
            if reply.status == 302 and not call.is_repeatable:  # it may mean "done" as well as "moved"
                return reply
            call = replace(call, url=self.web.resolve_link(call.url, reply.headers["location"]))
            if reply.status == 303:  # the call is done, and its result is at the other address
                call = replace(call, method="GET", body=None)
        raise CallError("too many redirects")

    def _run_attempt[T](self, attempt: Callable[[], T]) -> T:
        try:
            return attempt()
        except ThrottledError:
            raise  # not counted as a failure: under a rate limit, a call may be refused many times
        except CallError as error:
            self._failure_count += 1
            self.circuit_breaker.record_failure(attempt, error)
            raise

    def _should_stop(self, state: tenacity.RetryCallState) -> bool:
        call_seconds = (state.seconds_since_start or 0) - state.idle_for
        return self._failure_count >= (2 if call_seconds > self.web.limits.timeout else MAX_ATTEMPTS)

    def _send_authenticated(self, call: HttpCall) -> HttpReply:
        login, query = self.web.login, reveal_secret(self.web.service.query)
        reply = self._send_request(call, headers := login.get_headers(self._send_request), query)
        if reply.status == 401 and login.invalidate_token(headers):
            reply = self._send_request(call, login.get_headers(self._send_request), query)
        seconds = _get_requested_delay(reply)
        if seconds is None and reply.status == 403 and _RATE_LIMIT_TEXT.search(reply.body[:2_000]):
            seconds = _RATE_LIMIT_SECONDS * 2**self._rate_limit_count
            self._rate_limit_count += 1
        if seconds is not None:
            self.circuit_breaker.pause(seconds)
            raise (NotSentError if reply.status == 503 else ThrottledError).from_status(reply.status)
        if reply.status in (401, 403):
            raise self.web.build_login_error(reply)
        return reply

    def _send_request(
        self, call: HttpCall, login: dict[str, str] | None = None, query: str = ""
    ) -> HttpReply:
        headers = _HEADERS | (login or {}) | {name.lower(): text for name, text in call.headers.items()}
        if call.body is not None:
            headers.setdefault("content-type", "application/json")
        deadline = time.monotonic() + self.web.limits.timeout
        try:
            url = _append_query(call.url, query)
            request = httpx.Request(call.method, url, headers=headers, content=call.body)
            with _is_calling.set(True), closing(self._http.send(request, stream=True)) as response:
                body = _read_body(response, call.max_bytes, deadline)
                return HttpReply(response.status_code, response.headers, body, call.url)
        except (httpx.RequestError, httpx.InvalidURL, UnicodeError) as error:
            raise _translate_error(error) from None  # httpx's message may quote a header or the reply


def _append_query(url: str, query: str) -> str:
    """A link in a reply may already contain the service's query."""
    if not query:
        return url
    parts = urlsplit(url)
    if parse_qs(query).keys() <= parse_qs(parts.query).keys():
        return url
    return parts._replace(query=f"{parts.query}&{query}".lstrip("&")).geturl()


def _read_body(response: httpx.Response, limit: int, deadline: float) -> bytes:
    body = bytearray()
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > limit:
            raise CallError(f"the reply is larger than {limit:,} bytes")
        if time.monotonic() > deadline:
            raise RetryableError("timed out")
    return bytes(body)


def _translate_error(error: Exception) -> CallError:
    if isinstance(error, httpx.InvalidURL | UnicodeError | httpx.LocalProtocolError):
        return CallError("the URL or a header is not valid")
    if isinstance(error, httpx.TimeoutException):
        return (NotSentError if isinstance(error, httpx.ConnectTimeout) else RetryableError)("timed out")
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return CertificateError("its TLS certificate is not trusted: set SSL_CERT_FILE to its authority's")
    if isinstance(error, httpx.ConnectError | httpx.ProxyError):
        return NotSentError("can't connect")
    return RetryableError("the reply was cut short")


def _get_requested_delay(reply: HttpReply) -> float | None:
    """Return the seconds to wait if the reply reports a rate limit. Some services use status 403."""
    if reply.status not in (403, 429, 503):
        return None
    if "retry-after" in reply.headers:
        return _parse_retry_after(reply.headers["retry-after"])
    if reply.status != 503 and reply.headers.get("x-ratelimit-remaining") == "0":
        reset = _parse_retry_after(reply.headers.get("x-ratelimit-reset", ""))  # a duration or a Unix time
        return reset if reset < 1e9 else (reset if reset < 1e12 else reset / 1_000) - time.time()
    return 0 if reply.status == 429 else None


def _parse_retry_after(retry_after: str) -> float:
    """Retry-After is a number of seconds or a date. Anything else leaves the wait to the back-off."""
    if retry_after.replace(".", "", 1).isdecimal():
        return float(retry_after)
    try:
        timestamp = parsedate_to_datetime(retry_after)
    except ValueError, OverflowError:
        return 0
    return (timestamp.replace(tzinfo=timestamp.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
