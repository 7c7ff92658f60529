"""An API request, and setting its query and body parameters."""

import json
import typing
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from datetime import date, time
from decimal import Decimal
from typing import Any
from urllib.parse import parse_qsl, quote, unquote_plus
from uuid import UUID

from subjob.errors import UsageError
from subjob.files.formats.records import JSON_DECODER, JsonNumber
from subjob.services.api.body_secrets import insert_secrets
from subjob.services.http import HttpCall, WebService

Method = typing.Literal["GET", "POST"]
ReplyFormat = typing.Literal["json", "jsonl", "xml", "csv"]


@dataclass(frozen=True)
class ApiRequest:
    """The fields are the parameters of load-api, except `body_secrets`."""

    path: str = ""  # under the service's URL; it may have a query
    _: KW_ONLY
    method: Method | None = None  # default: POST if there is a body
    body: Any = None  # text, or values that are sent as JSON
    record: str | None = None
    paging: str | None = None
    total: str | None = None
    format: ReplyFormat | None = None
    body_secrets: Mapping[str, str] = field(default_factory=dict, repr=False)  # by context key

    def __post_init__(self) -> None:
        if isinstance(self.body, str) and self.body.lstrip().startswith(("{", "[")):
            try:
                object.__setattr__(self, "body", JSON_DECODER.decode(self.body))
            except (ValueError, RecursionError) as error:
                cause = f"The body is not JSON: {error}."
                raise UsageError(cause, "Correct it there.", id="json.invalid", parameter="body") from None

    def build_call(self, web: WebService) -> HttpCall:
        """The call only reads, so it is repeatable even if it is a POST."""
        body, headers = encode_body(self.body)
        if body and self.body_secrets:
            body = insert_secrets(body, headers.get("Content-Type", ""), self.body_secrets)
        return HttpCall(
            self.method or ("GET" if body is None else "POST"), web.build_url(self.path), body, headers
        )

    @property
    def parameters(self) -> dict[str, Any]:
        """The parameters of the query and of a JSON body. A nested one has a dotted name."""
        return _flatten_body(self.body) | dict(parse_qsl(self.path.partition("?")[2], keep_blank_values=True))

    def with_parameter(self, name: str, value: Any) -> ApiRequest:
        """Set the parameter in the JSON body if there is one, unless the query already has it."""
        path, _, query = self.path.partition("?")
        parts = [part for part in query.split("&") if part]
        others = [part for part in parts if unquote_plus(part.partition("=")[0]) != name]
        if isinstance(self.body, Mapping) and others == parts:
            return replace(self, body=_set_nested_value(self.body, name.split("."), value))
        text = value if isinstance(value, str) else to_json(value)
        pair = f"{quote(name, safe='$[]')}={quote(text, safe='')}"
        return replace(self, path=f"{path}?{'&'.join([*others, pair])}")


def encode_body(body: Any) -> tuple[bytes | None, dict[str, str]]:
    """Return the bytes and the Content-Type header. Text is XML, JSON or a form, by its first character."""
    if body is None:
        return None, {}
    if not isinstance(body, str):
        return to_json(body).encode(), {}
    if body.lstrip().startswith(("{", "[")):
        return body.encode(), {}
    content_type = "application/xml" if body.lstrip().startswith("<") else "application/x-www-form-urlencoded"
    return body.encode(), {"Content-Type": content_type}


def to_json(value: Any) -> str:
    """Unlike `json.dumps`, it writes a decimal as an exact number, and takes rows, dates and bytes."""
    if isinstance(value, JsonNumber | Decimal):
        return str(value)
    if isinstance(value, date | time):
        return f'"{value.isoformat()}"'
    if isinstance(value, bytes | UUID):
        return f'"{b64encode(value).decode() if isinstance(value, bytes) else value}"'
    if isinstance(value, list | tuple):
        return f"[{','.join(map(to_json, value))}]"
    if hasattr(value, "keys"):
        members = (f"{json.dumps(str(key))}:{to_json(item)}" for key, item in dict(value).items())
        return f"{{{','.join(members)}}}"
    return json.dumps(value, allow_nan=False)


def _flatten_body(value: Any, prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, item in value.items() if isinstance(value, Mapping) else ():
        key = f"{prefix}{name}"
        flat |= _flatten_body(item, f"{key}.") if isinstance(item, Mapping) else {key: item}
    return flat


def _set_nested_value(values: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    values = dict(values) if isinstance(values, Mapping) else {}
    return values | {path[0]: _set_nested_value(values.get(path[0]), path[1:], value)}
