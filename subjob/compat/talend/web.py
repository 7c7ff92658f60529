"""REST calls, and JSON fields."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import urlencode

from subjob.compat import java
from subjob.compat.talend.records import Fault, Fields, Record, Records
from subjob.compat.talend.schemas import Schema
from subjob.control import current_context
from subjob.errors import ServiceError
from subjob.rows import Row
from subjob.services.http import CallError, HttpCall, HttpClient, WebService

JSON_PATH = re.compile(r"\$?(?:\.?[\w-]+|\.?\[(?:\*|\d+)\]|\.\*)*")
_JSON_STEP = re.compile(r"\[(\d+)\]|([\w-]+|\*)")


def call_rest(
    service: str,
    method: str,
    path: str = "",
    *,
    query: Mapping[str, Any] | None = None,
    headers: Mapping[str, Any] | None = None,
    body: str | None = None,
    die_on_error: bool = True,
) -> Row:
    """The reply as a row with statusCode and string. From status 400, errorCode and errorMessage are set."""
    web = WebService(current_context().settings.service(service))
    url = web.build_url(path)
    if query:
        url += ("&" if "?" in url else "?") + urlencode(
            {name: java.text(each) for name, each in query.items()}
        )
    texts = {name: java.text(each) for name, each in (headers or {}).items()}
    call = HttpCall(
        method, url, None if body is None else body.encode(), texts, is_repeatable=method == "GET"
    )
    try:
        with HttpClient(web) as client:
            reply = client.call(call, is_answer=lambda reply: True)
    except CallError as error:
        raise error.to_service_error(
            f"The call to the service {service} failed", "Check the service.", service
        ) from None
    text = reply.body.decode(errors="replace")
    if reply.status < 400:
        return Row(statusCode=reply.status, body=None, string=text, errorCode=None, errorMessage=None)
    if die_on_error:
        raise ServiceError(f"The service {service} answered with HTTP {reply.status}.")
    return Row(statusCode=None, body=None, string=None, errorCode=reply.status, errorMessage=text)


def json_text(value: Any) -> str:
    """Talend builds its JSON from XML. So every value is a text, and an empty one is `[]`."""

    def texts(each: Any) -> Any:
        if isinstance(each, dict):
            return {name: texts(inner) for name, inner in each.items()}
        if isinstance(each, list):
            return list(map(texts, each))
        return [] if each is None or each == "" else java.text(each)

    return json.dumps(texts(value), ensure_ascii=False, separators=(",", ":"))


def _select(value: Any, path: str, as_xml: bool) -> list[Any]:
    found = [value]
    for index, name in _JSON_STEP.findall(path):
        if name == "*":
            found = [
                inner
                for each in found
                if isinstance(each, list | dict)
                for inner in (each.values() if isinstance(each, dict) else each)
            ]
        elif index:
            found = [each[int(index)] for each in found if isinstance(each, list) and len(each) > int(index)]
        else:
            found = [each[name] for each in found if isinstance(each, dict) and name in each]
        if as_xml:  # there an array is an element that repeats
            found = [inner for each in found for inner in (each if isinstance(each, list) else [each])]
    return found


def _json_field(value: Any, query: str, as_xml: bool) -> str | None:
    found = _select(value, query, as_xml) if query else []
    if "*" in query and not as_xml:
        found = [found]
    if not found or found[0] is None:
        return None
    return (
        found[0]
        if isinstance(found[0], str)
        else json.dumps(found[0], ensure_ascii=False, separators=(",", ":"))
    )


def extract_json(
    row: Row, column: str, schema: Schema, loop: str, queries: Sequence[str], *, die_on_error: bool = False
) -> Records:
    """A row for each value at `loop`, a JSONPath or an XPath. A column with no query is kept."""
    as_xml = not loop.startswith("$")
    kept = {
        name: row[name]
        for name, query in zip(schema.names, queries, strict=True)
        if not query and name in vars(row)
    }

    def records() -> Iterator[Record]:
        try:
            found = _select(json.loads(row[column], parse_float=str), loop, as_xml)
        except ValueError, TypeError:
            yield row | vars(schema.empty) | kept, Fault("The text is not JSON.", column, vars(row))
            return
        for each in found[0] if len(found) == 1 and isinstance(found[0], list) else found:
            parsed, fault = Fields().parse(
                [_json_field(each, query, as_xml) for query in queries], schema.columns, row
            )
            yield parsed | kept, fault

    return Records(records, row.__source_name__, die_on_error)
