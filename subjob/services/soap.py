"""Calling a SOAP service from its WSDL. zeep writes and reads the messages, and our client sends them."""

from contextvars import ContextVar
from pathlib import Path
from typing import Any, override
from urllib.parse import urlsplit

from subjob.configuration.services import WEB_SCHEMES, Service
from subjob.configuration.yaml_files import read_content
from subjob.errors import InputError, ServiceError, UsageError, format_install_hint, suggest_name
from subjob.services.http import CallError, HttpCall, HttpClient, HttpReply, WebService

try:
    import requests
    import zeep
    from lxml import etree
    from zeep.wsdl.bindings.soap import SoapBinding
except ImportError:
    raise UsageError(
        "The SOAP client is not installed.", format_install_hint("soap"), id="extra.not_installed"
    ) from None

_client: ContextVar[HttpClient] = ContextVar("soap_client")  # each worker's own


class SoapService:
    """Calls go to the service's URL, whatever address the WSDL gives: that is often an internal one."""

    def __init__(
        self, web: WebService, wsdl: str | Path | None = None, *, is_repeatable: bool = False
    ) -> None:
        """`wsdl` is a URL or a file. By default, it is the service's URL with ?wsdl."""
        self.web, location = web, str(wsdl or web.build_url("?wsdl"))
        try:
            client = zeep.Client(location, transport=_Transport(web, is_repeatable))
            ports = [port for service in client.wsdl.services.values() for port in service.ports.values()]
            # The first port that has an operation serves it.
            self._proxies = {
                operation: client.create_service(port.binding.name, web.service.url)
                for port in reversed(ports)
                if isinstance(port.binding, SoapBinding)
                for operation in port.binding.all()
            }
        except zeep.exceptions.ExternalReferenceForbidden:
            cause = f"The WSDL of the service {web.name} is remote, and imports a local file."
            remedy = "Save the WSDL and its schemas, and set wsdl to that file."
            raise ServiceError(cause, remedy, id="soap.local_import", service=web.name) from None
        except (zeep.exceptions.Error, etree.LxmlError, ValueError, NotImplementedError) as error:
            cause = f"The WSDL of the service {web.name} can't be read ({type(error).__name__})."
            remedy = "Set wsdl to its URL, or to a file that holds it."
            raise InputError(cause, remedy, id="soap.invalid_wsdl", service=web.name) from None

    def check_operation(self, operation: str) -> None:
        if operation not in self._proxies:
            cause = f"The service {self.web.name} has no operation {operation}."
            remedy = suggest_name(operation, self._proxies)
            raise UsageError(cause, remedy, id="soap.unknown_operation", service=self.web.name)

    def call(self, client: HttpClient, operation: str, arguments: dict[str, Any]) -> Any:
        """Return dictionaries, lists and typed values. A failed call raises a `CallError`."""
        try:
            with _client.set(client):
                result = self._proxies[operation][operation](**arguments)
        except zeep.exceptions.Fault as fault:
            code = str(fault.code or "").rpartition(":")[2][:50]
            raise CallError(f"SOAP fault {code}".strip(), str(fault.message)) from None
        except zeep.exceptions.TransportError as error:
            status = error.status_code
            raise CallError(f"HTTP {status}, with a reply that is not SOAP", status=status) from None
        except zeep.exceptions.ValidationError as error:
            path = ".".join(map(str, error.path))
            raise CallError(f"the value for {path} is missing or not valid") from None
        except zeep.exceptions.Error:
            raise CallError("the reply does not match the WSDL") from None
        except TypeError as error:  # its text names the arguments that the operation takes
            cause = f"The arguments of {operation} are invalid: {error}"
            raise UsageError(cause, id="soap.invalid_arguments", service=self.web.name) from None
        return _to_builtin_types(result)


def _to_builtin_types(value: Any) -> Any:
    if isinstance(value, etree._Element):
        return etree.tostring(value, encoding="unicode")
    if isinstance(value, list):
        return list(map(_to_builtin_types, value))
    if isinstance(value, dict | zeep.xsd.CompoundValue):
        return {name: _to_builtin_types(value[name]) for name in value}
    return value


class _Transport(zeep.Transport):
    def __init__(self, web: WebService, is_repeatable: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._web, self._is_repeatable = web, is_repeatable

    @override
    def load(self, url: str) -> bytes:
        """The WSDL, or a schema that it imports. One on another origin is fetched without the login."""
        web, parts = self._web, urlsplit(url)
        if parts.scheme not in WEB_SCHEMES:
            return read_content(Path(url).expanduser())  # zeep allows this only if the WSDL is a file
        if not web.is_same_origin(url):
            web = WebService(Service(name=web.name, url=f"{parts.scheme}://{parts.netloc}"), web.limits)
        try:
            with HttpClient(web) as client:
                return client.call(HttpCall("GET", url, headers={"Accept": "*/*"})).raise_for_status().body
        except CallError as error:
            remedy = "Check that the service is up, or set wsdl to the WSDL's URL or file."
            raise error.to_service_error(
                f"The WSDL of the service {web.name} can't be fetched", remedy, web.name
            ) from None

    @override
    def post(self, address: str, message: bytes, headers: dict[str, str]) -> requests.Response:
        call = HttpCall("POST", address, message, {"Accept": "*/*"} | headers, self._is_repeatable)
        reply = _client.get().call(call, is_answer=_is_fault)
        if not reply.is_ok and not _is_fault(reply):
            reply.raise_for_status()
        response = requests.Response()
        response.status_code, response._content = reply.status, reply.body
        response.headers.update(reply.headers)
        return response


def _is_fault(reply: HttpReply) -> bool:
    return b"Fault" in reply.body and b"Envelope" in reply.body
