"""What all the calls to one web service share: its address, its login and its limits."""

import ssl
from dataclasses import replace
from urllib.parse import urljoin, urlsplit

from subjob.configuration.services import WEB_SCHEMES, Service
from subjob.configuration.tls import create_tls_context
from subjob.errors import ServiceError, UsageError
from subjob.services.http.authentication import Authenticator
from subjob.services.http.calls import HttpLimits, HttpReply, format_status

_DEFAULT_PORTS = {"http": 80, "https": 443}


class WebService:
    def __init__(self, service: Service, limits: HttpLimits | None = None) -> None:
        service.check_scheme(WEB_SCHEMES, "a web service")
        limits = limits or HttpLimits()
        self.service, self.name, self.login = service, service.name, Authenticator(service)
        self.limits = replace(limits, timeout=service.timeout or limits.timeout)
        # Loading the authorities takes longer than many calls, so it is done once, and only for TLS.
        needs_tls = service.scheme == "https" or (service.token_url or "").lower().startswith("https")
        self.tls = create_tls_context() if needs_tls else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    def is_same_origin(self, url: str) -> bool:
        return _get_origin(url) == _get_origin(self.service.url)

    def build_url(self, path: str) -> str:
        """`path` is relative to the service's URL, and may have a query."""
        if path.lower().startswith(("http://", "https://")):
            if self.login.keys and not self.is_same_origin(path):
                cause = f"The path is a URL that is not on the service {self.name}."
                remedy = f"Give only the part that follows {self.service.url}."
                raise UsageError(cause, remedy, id="service.foreign_url", service=self.name)
            return path
        if not path or path.startswith("?"):
            return self.service.url + path
        return f"{self.service.url.rstrip('/')}/{path.lstrip('/')}"

    def resolve_link(self, url: str, link: str) -> str:
        """The address of a link in the reply from `url`. With a login, it must be on the service's origin.

        To follow it without the login would be no better, because the reply might then hold fewer records.
        """
        origin = _get_origin(self.service.url)
        try:
            scheme, host, port = _get_origin(target := urljoin(url, link.strip()))
        except ValueError:
            scheme, host, port = "", "", 0
        if scheme not in WEB_SCHEMES or not host:
            cause = f"The service {self.name} sent a link that is not a web address."
            raise ServiceError(cause, id="service.invalid_link", service=self.name)
        parts = urlsplit(target)
        # A server behind a proxy that ends TLS often writes its own address with http://.
        if (scheme, host, port) == origin or (origin[0] == "https" and (scheme, host) == ("http", origin[1])):
            return parts._replace(scheme=origin[0], netloc=urlsplit(self.service.url).netloc).geturl()
        if self.login.keys or (origin[0], scheme) == ("https", "http") or parts.username:
            raise ServiceError(
                f"The service {self.name} points to {scheme}://{host}:{port}, which is another origin. "
                "Nothing was sent there.",
                f"If the service has moved there, change {self.service.format_key('url')}.",
                id="service.foreign_link",
                service=self.name,
            )
        if scheme == "https" and not self.tls.cert_store_stats()["x509"]:
            cause = f"The service {self.name} points to https://{host}."
            remedy = f"Start {self.service.format_key('url')} with https://."
            raise ServiceError(cause, remedy, id="service.https_required", service=self.name)
        return target

    def build_login_error(self, reply: HttpReply) -> ServiceError:
        service, status = self.service, format_status(reply)
        if not self.login.keys:
            return ServiceError(
                f"The service {self.name} requires a login ({status}).",
                f"Set {service.format_key('token')}, or the keys of another authentication method.",
                id="service.login_required",
                service=self.name,
                status=reply.status,
            )
        cause = f"The service {self.name} refused the login ({status})."
        keys = ", ".join(self.login.keys)
        remedy = f"Check {keys} and {service.format_key('url')}, and the login's privileges."
        return ServiceError(cause, remedy, id="service.login_refused", service=self.name, status=reply.status)


def _get_origin(url: str) -> tuple[str, str, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname or "", parts.port or _DEFAULT_PORTS.get(parts.scheme, 0)
