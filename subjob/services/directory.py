"""Searching an LDAP directory, over verified TLS and in pages. It needs the extra `ldap`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Literal, override
from urllib.parse import urlsplit

from subjob.configuration.services import LDAP_SCHEMES, LOOPBACK_HOSTS, Service, reveal_secret
from subjob.configuration.settings import require_key
from subjob.configuration.tls import create_tls_context
from subjob.errors import (
    InputError,
    ServiceError,
    TransientError,
    UsageError,
    format_install_hint,
    suggest_name,
)

SearchScope = Literal["subtree", "level", "base"]
LdapEntry = tuple[str, Mapping[str, Sequence[bytes]]]  # its DN, and the values of each attribute

MATCH_ALL_FILTER = "(objectClass=*)"
PAGE_SIZE = 500  # the usual limit of OpenLDAP, and half that of Active Directory

_PAGED_RESULTS = "1.2.840.113556.1.4.319"
_TIME_LIMIT, _SIZE_LIMIT, _ADMIN_LIMIT, _NO_SUCH_OBJECT, _BUSY, _UNAVAILABLE = 3, 4, 11, 32, 51, 52
# Active Directory refers to these partitions from the root of every domain. They hold no people or groups.
_SYSTEM_PARTITIONS = re.compile(r"/(?:DC=(?:Domain|Forest)DnsZones|CN=Configuration),", re.IGNORECASE)


@dataclass(frozen=True)
class Search:
    """The fields are the parameters of load-ldap."""

    base: str
    filter: str = MATCH_ALL_FILTER
    attributes: Sequence[str] = ()
    values: Mapping[str, Any] = field(default_factory=dict)
    scope: SearchScope = "subtree"
    lists: Sequence[str] = ()
    binary: Sequence[str] = ()

    def render_filter(self) -> str:
        """Replace each {name} in the filter by its escaped value."""

        def escape_value(placeholder: re.Match[str]) -> str:
            if (value := self.values.get(placeholder[1])) is None:
                cause = f"No value is given for {placeholder[0]} in the filter."
                remedy = "Add it to values."
                raise UsageError(cause, remedy, id="ldap.filter_value_missing", parameter=placeholder[1])
            data = value if isinstance(value, bytes) else str(value).encode()
            return "".join(f"\\{byte:02x}" for byte in data)

        text = re.sub(r"\{([A-Za-z_]\w*)\}", escape_value, self.filter.strip())
        return text if text.startswith("(") else f"({text})"


class LdapConnection:
    """An open connection, as `open_directory` yields it."""

    def __init__(self, name: str, connection: Any) -> None:
        self.name, self._connection = name, connection
        self.referrals: list[str] = []  # the parts of the tree that are on other servers, and were not read

    def iter_entries(self, search: Search) -> Iterator[LdapEntry]:
        """A search that the server truncates raises an error after its last entry."""
        connection, cookie, text = self._connection, None, search.render_filter()
        for name in (*search.attributes, *re.findall(r"\(([A-Za-z][\w;-]*)[~<>]?=", text)):
            self._check_attribute(name)
        while True:
            connection.search(
                search.base,
                text,
                search.scope.upper(),
                attributes=list(search.attributes) or ["*"],
                paged_size=PAGE_SIZE,
                paged_cookie=cookie,
            )
            result, responses = connection.result, connection.response or ()
            self._check_result(result, search)
            for response in responses:
                if response["type"] == "searchResEntry":
                    yield response["dn"], response["raw_attributes"]
                elif not _SYSTEM_PARTITIONS.search(uri := response["uri"][0]):
                    self.referrals.append(uri)
            control = (result.get("controls") or {}).get(_PAGED_RESULTS)
            if not (cookie := control and control["value"]["cookie"]):
                return

    def get_syntax(self, name: str) -> str:
        """Return the OID of the attribute's syntax, if the server publishes its schema."""
        attribute = self._get_attribute_type(name)
        while attribute and not attribute.syntax and attribute.superior:
            attribute = self._get_attribute_type(attribute.superior[0])
        return str(attribute.syntax or "") if attribute else ""

    def get_attribute_names(self, name: str) -> list[str]:
        """Return all the names of the attribute, such as sn and surname."""
        attribute = self._get_attribute_type(name)
        return list(attribute.name) if attribute and ";" not in name else [name]

    def _get_attribute_type(self, name: str) -> Any:
        schema = self._connection.server.schema
        return schema and schema.attribute_types.get(name.partition(";")[0])

    def _check_attribute(self, name: str) -> None:
        """A server ignores a name that it doesn't know, which would give an empty column or no entries."""
        schema = self._connection.server.schema
        if schema and name.lower() not in ("*", "+", "dn", "memberof") and not self._get_attribute_type(name):
            cause = f"The directory {self.name} has no attribute {name}."
            remedy = suggest_name(name, schema.attribute_types)
            raise UsageError(cause, remedy, id="ldap.unknown_attribute", service=self.name, column=name)

    def _check_result(self, result: Mapping[str, Any], search: Search) -> None:
        code, description = result["result"], result["description"]
        if code in (_TIME_LIMIT, _SIZE_LIMIT, _ADMIN_LIMIT):
            cause = f"The directory {self.name} stopped the search at one of its limits ({description})."
            remedy = "Nothing was written. Have this user's limit raised, or narrow the filter."
            raise ServiceError(cause, remedy, id="ldap.limit_exceeded", service=self.name, status=code)
        if code == _NO_SUCH_OBJECT:
            cause = f"The directory {self.name} has no entry {search.base}."
            remedy = "Check base, and the user's privileges."
            raise InputError(cause, remedy, id="ldap.base_not_found", service=self.name, status=code)
        if code:
            error = TransientError if code in (_BUSY, _UNAVAILABLE) else ServiceError
            cause = f"The directory {self.name} refused the search ({description})."
            remedy = "Check base and filter."
            raise error(cause, remedy, id="service.request_refused", service=self.name, status=code)


def format_referral_warning(referrals: Sequence[str]) -> str:
    return f"Parts of the tree are on other servers, and were not read: {', '.join(referrals[:20])}."


@contextmanager
def open_directory(service: Service) -> Iterator[LdapConnection]:
    service.check_scheme(LDAP_SCHEMES, "a directory")
    connection = _create_connection(service)
    from ldap3.core import exceptions

    url_key = service.format_key("url")
    try:
        connection.open(read_server_info=False)
        _start_tls(connection, service)
        if not connection.bind():
            raise ServiceError(
                f"The directory {service.name} refused the login ({connection.result['description']}).",
                f"Check {service.format_key('user')}, which is usually a "
                f"whole DN, and {service.format_key('password')}.",
                id="service.login_refused",
                service=service.name,
            )
        yield LdapConnection(service.name, connection)
    except exceptions.LDAPInvalidFilterError, exceptions.LDAPInvalidDnError:
        cause = "The filter or the base is not valid."
        remedy = "Write them like (objectClass=person) and dc=example,dc=com."
        raise UsageError(cause, remedy, id="ldap.invalid_search", service=service.name) from None
    except (exceptions.LDAPException, OSError) as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            cause = f"The certificate of the directory {service.name} is not trusted, or is for another host."
            remedy = f"Set SSL_CERT_FILE to its authority's certificate, and check {url_key}."
            raise ServiceError(cause, remedy, id="tls.certificate_untrusted", service=service.name) from None
        cause = f"The connection to the directory {service.name} failed ({type(error).__name__})."
        remedy = f"Check {url_key}, and that the server is up."
        raise TransientError(cause, remedy, id="service.unreachable", service=service.name) from None
    finally:
        with suppress(exceptions.LDAPException, OSError):
            connection.unbind()


def _create_connection(service: Service) -> Any:
    try:
        import ldap3
    except ImportError:
        raise UsageError(
            "The LDAP client is not installed.", format_install_hint("ldap"), id="extra.not_installed"
        ) from None

    class VerifiedTls(ldap3.Tls):
        """By itself, ldap3 accepts any certificate."""

        @override
        def wrap_socket(self, connection: Any, do_handshake: bool = False) -> None:
            context = create_tls_context()
            connection.socket = context.wrap_socket(connection.socket, server_hostname=service.host)

    if service.user:  # with no password, many servers accept the login and then show few entries or none
        require_key(service.password, service.format_key("password"))
    timeout, is_tls = round(service.timeout or 120) or 1, service.scheme == "ldaps"
    port = urlsplit(service.url).port or (636 if is_tls else 389)
    server = ldap3.Server(service.host, port, is_tls, tls=VerifiedTls(), connect_timeout=timeout)
    return ldap3.Connection(
        server,
        service.user,
        reveal_secret(service.password) or None,
        auto_referrals=False,  # it would send the password to the other server
        check_names=False,
        read_only=True,
        receive_timeout=timeout,
        return_empty_attributes=False,
    )


def _start_tls(connection: Any, service: Service) -> None:
    from ldap3.core.exceptions import LDAPStartTLSError

    if service.scheme == "ldaps" or service.starttls is False:
        return
    try:
        if connection.start_tls(read_server_info=False):
            return
    except LDAPStartTLSError:
        if connection.result["result"] == 0:  # the server agreed, and the handshake failed
            raise
    if service.starttls or service.host not in LOOPBACK_HOSTS:
        cause = f"The directory {service.name} does not offer StartTLS, so the login was not sent."
        remedy = (
            f"Use ldaps://. To connect without encryption, set {service.format_key('starttls')} to false."
        )
        raise ServiceError(cause, remedy, id="ldap.starttls_unavailable", service=service.name)
