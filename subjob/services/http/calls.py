"""A call to a web service, its reply, and the ways in which it can fail."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import httpx

from subjob.configuration.masking import mask
from subjob.errors import ServiceError, TransientError

MAX_REPLY_BYTES = 256 << 20
_MAX_MESSAGE_LENGTH = 200
# Only these fields of an error reply are quoted. Others may echo the request, which can hold personal data.
_MESSAGE_FIELDS = (
    *("error_description", "errorMessages", "errorMessage", "message", "Message", "detail", "description"),
    *("error", "errors", "title", "msg", "value", "code"),
)


@dataclass(frozen=True, kw_only=True)
class HttpLimits:
    concurrency: int = 8
    timeout: float = 120  # seconds for one call, unless the service has a timeout of its own
    down_after: float = 10  # seconds of nothing but failures, after which the service counts as down
    longest_wait: float = 900  # the cap on Retry-After, and on the total wait with no answer
    redirects: int = 5


@dataclass(frozen=True)
class HttpCall:
    method: str
    url: str
    body: bytes | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    is_repeatable: bool = True  # if not, it is sent again only when the service can't have acted on it
    max_bytes: int = MAX_REPLY_BYTES


@dataclass(frozen=True)
class HttpReply:
    status: int
    headers: httpx.Headers
    body: bytes
    url: str  # after any redirects, and without the service's secret query

    @property
    def is_ok(self) -> bool:
        return self.status // 100 == 2

    @property
    def is_transient_failure(self) -> bool:
        return self.status == 408 or self.status >= 500

    def raise_for_status(self) -> HttpReply:
        """Return this reply if its status is 2xx."""
        if not self.is_ok:
            raise (RetryableError if self.is_transient_failure else CallError).from_status(self.status)
        return self


class CallError(Exception):
    """One call gave no usable reply. Its text is the short reason, which never quotes the reply."""

    def __init__(self, reason: str, detail: str = "", status: int | None = None) -> None:
        super().__init__(reason)
        self.status = status  # of the reply, if its HTTP status is the reason
        self.detail = detail  # the service's own words: they may hold personal data, so they are not logged

    @classmethod
    def from_status(cls, status: int, detail: str = "") -> Self:
        return cls(f"HTTP {status}", detail, status)

    def to_service_error(self, summary: str, remedy: str, service: str) -> ServiceError:
        cause, status = f"{summary}: {self}.", self.status
        if isinstance(self, RetryableError):
            return TransientError(cause, remedy, id="service.unavailable", service=service, status=status)
        if isinstance(self, CertificateError):
            return ServiceError(cause, remedy, id="tls.certificate_untrusted", service=service)
        return ServiceError(cause, remedy, id="service.call_failed", service=service, status=status)


class CertificateError(CallError):
    """The TLS certificate failed verification."""


class RetryableError(CallError):
    """A time-out, a broken connection or a 5xx: the call is tried again, if it is repeatable."""


class NotSentError(RetryableError):
    """The service has not acted on the call, so any call can be tried again."""


class ThrottledError(NotSentError):
    """The service is available, and requests a delay."""


class CircuitOpenError(CallError):
    """The call was not made, or not made again."""


def format_status(reply: HttpReply) -> str:
    """Return the HTTP status, followed by the explanation in a JSON or plain text body if there is one."""
    text, message = reply.body.decode(errors="replace").strip(), ""
    if text.startswith(("{", "[", '"')):
        with suppress(ValueError, RecursionError):
            message = _find_message(json.loads(text))
    elif not text.startswith("<"):
        message = text
    return f"HTTP {reply.status}: {_quote_message(message)}" if message else f"HTTP {reply.status}"


def find_reported_error(document: Any) -> str | None:
    """Return the quoted message if a JSON document reports a failure. Some APIs do so with status 200."""
    if not isinstance(document, dict):
        return None
    error = document.get("error") or document.get("errors")
    flags = document.get("ok"), document.get("success")
    if False in flags or document.get("status") in ("error", "fail") or (error and error != "0"):
        return _quote_message(_find_message(error) or _find_message(document) or "no reason")
    return None


def _find_message(value: Any) -> str:
    if isinstance(value, list):
        return _find_message(value[0]) if value else ""
    if isinstance(value, dict):
        return next(filter(None, (_find_message(value.get(name)) for name in _MESSAGE_FIELDS)), "")
    return value if isinstance(value, str) else ""


def _quote_message(message: str) -> str:
    return repr(mask(message)[:_MAX_MESSAGE_LENGTH])
