"""A web API as a source. All its pages are fetched first, so a page that fails leaves nothing written."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from subjob.files.options import FileOptions
from subjob.services.api import ApiRequest, read_pages
from subjob.services.api.repetition import compute_digest
from subjob.services.api.request import to_json
from subjob.services.http import WebService
from subjob.sources.flattening import Flattener

_FLUSH_BYTES = 4 << 20  # of replies; their records stay in memory as Python objects until then
_DATE = re.compile(
    r"(?<![^\W_])(?:19|20)\d\d(?:[-/][01]\d(?:[-/][0-3]\d)?|[01]\d[0-3]\d)"
    r"(?:[T _-]?\d\d(?::?\d\d){1,2}(?:\.\d+)?(?:Z|[+ -]\d\d:?\d\d)?)?(?![^\W_])"
)
# Names of parameters that select records and never fields. Those of a range must also have a numeric value.
_FILTER_NAME = re.compile(r"(?i)status|state|\$filter|where|jql|sort|\$?order_?by")
_RANGE_NAME = re.compile(
    r"(?i)since|after|before|from|until|start|offset|skip|limit|size|day|month|year"
    r"|(?<![a-z])(max|page$|(to|top|end|min)(?![a-z]))"
)


def format_api_name(web: WebService, request: ApiRequest) -> str:
    """Return a name for messages. It omits the query, which may hold personal data."""
    return f"{web.name}/{request.path.partition('?')[0].strip('/')}".rstrip("/")


def build_origin(web: WebService, request: ApiRequest) -> str:
    """Return a name that requests share only if they differ in nothing but dates and known filters.

    Any other part of a request may select other fields, as in reports/7, action=scores or a GraphQL query.
    """
    parameters = sorted(
        (name, value) for name, value in request.parameters.items() if not _is_filter(name, str(value))
    )
    raw_body = None if isinstance(request.body, Mapping) else request.body
    digest = compute_digest(_DATE.sub("#", to_json([request.record, parameters, raw_body])))
    return f"{_DATE.sub('#', format_api_name(web, request))} {digest.hex()}"  # a query may hold personal data


def _is_filter(name: str, value: str) -> bool:
    is_range = value.isdecimal() and _RANGE_NAME.search(name)
    return bool(is_range or _FILTER_NAME.fullmatch(name) or _DATE.fullmatch(value))


def fetch_records(
    web: WebService,
    request: ApiRequest,
    options: FileOptions,
    *,
    children: Collection[str] = (),
    key: Sequence[str] = (),
    keep_json: Collection[str] = (),
    cursor_field: str | None = None,
    on_records: Callable[[int], object] = lambda count: None,
) -> Flattener:
    """Fetch every record into temporary files. `RecordSource(result.records)` is then the source.

    Args:
        children: The lists whose items become rows of their own.
        key: The fields that identify a record, which those rows get too.
        keep_json: The objects that stay JSON text, and don't become columns.
        cursor_field: The field of an incremental load. An empty string in it becomes NULL.
    """
    name = format_api_name(web, request)
    flattener, pending_bytes = Flattener(name, children, key, keep_json, cursor_field), 0
    for page in read_pages(web, request, replace(options, record=request.record, rename=None), name, key):
        for record in page.records:
            flattener.add(record)
        for spool in flattener.spools:
            spool.has_typed_strings &= page.has_typed_strings
        if (pending_bytes := pending_bytes + len(page.reply.body)) > _FLUSH_BYTES:
            flattener.flush()
            pending_bytes = 0
        on_records(len(page.records))
    flattener.flush()
    return flattener
