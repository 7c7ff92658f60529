"""Requests to a Prefect server: pagination, and a short timeout and a clear error if it is down."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from time import monotonic, sleep
from typing import Any

import httpx
from prefect.client.orchestration import SyncPrefectClient
from prefect.context import SyncClientContext
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings, temporary_settings

from subjob.errors import ServiceError, SubjobError
from subjob.prefect_internals import limit_draining, wrap_requests
from subjob.server.selection import use_prefect_server
from subjob.services.proxies import translate_proxy_errors

RECONNECT_TIMEOUT_SECONDS = 15.0  # enough for a restart; Prefect would retry each request for a minute
REQUEST_TIMEOUT_SECONDS = 30.0
RECHECK_SECONDS = 10.0  # between two attempts, once the server counts as down
_RECHECK_TIMEOUT_SECONDS = 5.0
_DRAIN_SECONDS, _DRAIN_SECONDS_WHEN_DOWN = 60.0, 2.0
_BUSY_RETRY_DELAYS = (0.05, 0.1, 0.2, 0.4)
_GATEWAY_ERRORS = (502, 503, 504)  # a proxy's statuses for an upstream server that is down

REQUEST_ERRORS = (httpx.HTTPError, ObjectNotFound)


class PrefectError(httpx.TransportError, ServiceError):
    """The server is down or refuses. It is an httpx error too, which is what Prefect's own code expects."""

    def __init__(self, cause: str, remedy: str = "", *, id: str = "", status: int | None = None) -> None:
        super().__init__(cause)
        ServiceError.__init__(self, cause, remedy, id=id, status=status)


class _ServerCircuitBreaker:
    """A circuit breaker for one server, so that an outage is waited for once and not at every request."""

    def __init__(self) -> None:
        self.failing_since: float | None = None
        self._next_attempt_at: float | None = None  # set while the server counts as down

    def send(self, send: Callable[..., httpx.Response], request: httpx.Request, **options: Any) -> Any:
        started_at = monotonic()
        if self._next_attempt_at and started_at < self._next_attempt_at:
            raise _build_unreachable_error()
        if self._next_attempt_at or "request_timeout" not in get_current_settings().api.model_fields_set:
            seconds = _RECHECK_TIMEOUT_SECONDS if self._next_attempt_at else REQUEST_TIMEOUT_SECONDS
            request.extensions["timeout"] = httpx.Timeout(seconds).as_dict()
        try:
            response = _retry_if_busy(lambda: send(request, **options))
        except httpx.TransportError:
            self._record_failure(started_at)
            raise
        if response.status_code in _GATEWAY_ERRORS:
            self._record_failure(started_at)
        else:
            self.failing_since = self._next_attempt_at = None
        return response

    def _record_failure(self, started_at: float) -> None:
        self.failing_since = self.failing_since or started_at
        if self._next_attempt_at or monotonic() - self.failing_since >= RECONNECT_TIMEOUT_SECONDS:
            self._next_attempt_at = monotonic() + RECHECK_SECONDS
            raise _build_unreachable_error() from None


def _retry_if_busy(send: Callable[[], httpx.Response]) -> httpx.Response:
    """A server on SQLite returns 503 while it is briefly locked. Prefect would then wait 2 seconds."""
    for seconds in _BUSY_RETRY_DELAYS:
        response = send()
        if response.status_code != httpx.codes.SERVICE_UNAVAILABLE or "retry-after" in response.headers:
            return response
        sleep(seconds)
    return send()


_circuit_breakers: dict[str | None, _ServerCircuitBreaker] = {}  # by the server's address


def install_circuit_breaker(client: SyncPrefectClient) -> None:
    """From now on, this client raises PrefectError at once when the server has been down for a while."""
    breaker = _circuit_breakers.setdefault(_get_api_url(), _ServerCircuitBreaker())
    wrap_requests(client, breaker.send)
    limit_draining(lambda: _DRAIN_SECONDS_WHEN_DOWN if breaker.failing_since else _DRAIN_SECONDS)


@contextmanager
def open_server_connection() -> Iterator[None]:
    """Use the Prefect server in this block, and raise PrefectError if it is down or refuses."""
    with use_prefect_server():
        is_first = not SyncClientContext.get()
        if is_first:  # a new command or call does not rely on an earlier outage
            _circuit_breakers.pop(_get_api_url(), None)
        try:
            with _use_shared_client() as client:
                if is_first and get_current_settings().client.server_version_check_enabled:
                    _check_version(client)
                yield
        except httpx.HTTPError as error:
            if prefect_error := translate_prefect_error(error):
                raise prefect_error from None
            raise


@contextmanager
def try_server_connection() -> Iterator[None]:
    """For a block that has work to do with or without the server, and handles its own errors."""
    with ExitStack() as stack:
        with suppress(SubjobError):
            stack.enter_context(use_prefect_server())
            stack.enter_context(_use_shared_client())
        yield


def translate_prefect_error(error: BaseException) -> PrefectError | None:
    """Return None unless `error` comes from a request to the Prefect server."""
    if isinstance(error, PrefectError):
        return error
    with suppress(RuntimeError):  # httpx raises this for an error that has no request
        if isinstance(error, httpx.HTTPError) and (address := _get_api_url()):
            if not str(error.request.url).startswith(str(httpx.URL(address))):
                return None
            if not isinstance(error, httpx.HTTPStatusError):
                return _build_unreachable_error()
            cause = f"The Prefect server at {address} returned HTTP {error.response.status_code}."
            remedy = "Check its log, PREFECT_API_URL, and PREFECT_API_AUTH_STRING or PREFECT_API_KEY."
            return PrefectError(cause, remedy, id="server.request_refused", status=error.response.status_code)
    return None


@contextmanager
def _use_shared_client() -> Iterator[SyncPrefectClient]:
    """Prefect's calls use this client. Without it, each would create a client and set up TLS."""
    with ExitStack() as stack:
        if not (shared := SyncClientContext.get()):
            no_check: dict[Any, bool] = {"client.server_version_check_enabled": False}
            with translate_proxy_errors(), temporary_settings(no_check):
                shared = stack.enter_context(SyncClientContext())
            install_circuit_breaker(shared.client)
        yield shared.client


def _check_version(client: SyncPrefectClient) -> None:
    try:
        client.raise_for_api_version_mismatch_once()
    except RuntimeError as error:
        if isinstance(error.__cause__, httpx.HTTPError):
            raise error.__cause__ from None
        raise PrefectError(
            str(error), "Check PREFECT_API_URL, and the server's version.", id="server.version_mismatch"
        ) from None


def _get_api_url() -> str | None:
    return get_current_settings().api.url


def _build_unreachable_error() -> PrefectError:
    cause = f"The Prefect server at {_get_api_url()} can't be reached."
    remedy = "Start it, or correct PREFECT_API_URL. Without that setting, Subjob uses a server of its own."
    return PrefectError(cause, remedy, id="server.unreachable")


def iter_all_results[T](query: Callable[..., Sequence[T]]) -> Iterator[T]:
    """Request every page by `offset`. A server returns at most 200 results, with no sign of truncation."""
    offset = 0
    while page := query(offset=offset):
        yield from page
        offset += len(page)
