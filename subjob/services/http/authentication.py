"""The headers that log in to a web service: its own, and a bearer token, basic authentication or OAuth2."""

import math
import threading
import time
from base64 import b64encode
from collections.abc import Callable
from typing import Any
from urllib.parse import quote_plus

from subjob.configuration.masking import register_secret
from subjob.configuration.services import Service, reveal_secret
from subjob.configuration.settings import require_key
from subjob.errors import ServiceError, UsageError
from subjob.services.http.calls import HttpCall, HttpReply, NotSentError, RetryableError

Send = Callable[[HttpCall], HttpReply]  # adds no login, and follows no redirect

_FORM_HEADERS = {"Content-Type": "application/x-www-form-urlencoded"}


class Authenticator:
    """All of a service's workers share one, so a token is fetched once."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._headers = {name.lower(): reveal_secret(value) for name, value in service.header.items()}
        methods = {
            "token": service.token,
            "user": service.user or service.password,
            "client_id": service.client_id or service.client_secret or service.token_url,
            "header.authorization": self._headers.get("authorization"),
        }
        if len(used := [service.format_key(field) for field in methods if methods[field]]) > 1:
            cause = f"The service {service.name} has two authentication methods: {' and '.join(used)}."
            remedy = "Unset the keys of one of them."
            raise UsageError(cause, remedy, id="service.conflicting_logins", service=service.name)
        other_fields = [f"header.{name}" for name in self._headers] + (["query"] if service.query else [])
        self.keys = used or list(map(service.format_key, other_fields))  # for messages; empty with no secret
        self._is_oauth = bool(methods["client_id"])
        for field in ("token_url", "client_id", "client_secret") if self._is_oauth else ():
            require_key(getattr(service, field), service.format_key(field))
        if service.token:
            register_secret(reveal_secret(service.token))  # an error reply may echo it
            self._headers["authorization"] = f"Bearer {reveal_secret(service.token)}"
        elif methods["user"]:
            password = reveal_secret(service.password)
            self._headers["authorization"] = _encode_basic_auth(service.user or "", password)
        self._lock, self._renew_at = threading.Lock(), -math.inf
        self._token_error: ServiceError | None = None

    def get_headers(self, send: Send) -> dict[str, str]:
        if self._is_oauth:
            with self._lock:
                if time.monotonic() >= self._renew_at:
                    self._fetch_token(send)
        return self._headers

    def invalidate_token(self, refused_headers: dict[str, str]) -> bool:
        """Record that the service refused these headers, and return whether a new token may help."""
        with self._lock:
            if refused_headers is self._headers:  # otherwise another worker has renewed it already
                self._renew_at = -math.inf
        return self._is_oauth

    def _fetch_token(self, send: Send) -> None:
        from oauthlib.oauth2 import BackendApplicationClient, OAuth2Error

        if self._token_error:  # one wrong secret, tried by every worker, could lock the client out
            raise self._token_error
        service, requested_at = self._service, time.monotonic()
        client = BackendApplicationClient(service.client_id or "")
        secret = reveal_secret(service.client_secret)
        options: dict[str, Any] = {"scope": service.scope, "audience": service.audience}
        basic = {"Authorization": _encode_basic_auth(quote_plus(client.client_id), quote_plus(secret))}
        # The standard way is basic authentication, but some providers take the secret only in the form.
        reply = self._request_token(send, client.prepare_request_body(**options), basic)
        if reply.status in (400, 401, 403):
            form = client.prepare_request_body(include_client_id=True, client_secret=secret, **options)
            reply = self._request_token(send, form, {})
        try:
            token = client.parse_request_body_response(reply.body.decode())
            lifetime, text = float(token.get("expires_in") or math.inf), str(token["access_token"])
        except (OAuth2Error, ValueError, TypeError, AttributeError) as error:
            code = str(error.error) if isinstance(error, OAuth2Error) else ""
            self._token_error = ServiceError(
                f"The service {service.name} got no OAuth2 token "
                f"(HTTP {reply.status}{f', {code}' if code.isidentifier() else ''}).",
                f"Check {service.format_key('token_url')}, .client_id, .client_secret and .scope.",
                id="service.token_refused",
                service=service.name,
                status=reply.status,
            )
            raise self._token_error from None
        register_secret(text)
        self._headers = self._headers | {"authorization": f"Bearer {text}"}
        self._renew_at = requested_at + max(lifetime - 60, lifetime / 2)

    def _request_token(self, send: Send, form: str, headers: dict[str, str]) -> HttpReply:
        try:
            url = self._service.token_url or ""
            reply = send(HttpCall("POST", url, form.encode(), _FORM_HEADERS | headers, max_bytes=1 << 20))
            if reply.status == 429 or reply.is_transient_failure:
                raise RetryableError.from_status(reply.status)
        except RetryableError as error:
            raise NotSentError(f"{error}, at the OAuth2 token_url", status=error.status) from None
        return reply


def _encode_basic_auth(user: str, password: str) -> str:
    encoded = b64encode(f"{user}:{password}".encode()).decode()
    register_secret(encoded)
    return f"Basic {encoded}"
