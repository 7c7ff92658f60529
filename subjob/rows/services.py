"""Rows from a web API or a directory, and one call to a web service for each row."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from datetime import date
from decimal import Decimal
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import quote

from subjob.configuration.masking import mask
from subjob.errors import Code, InputError, ServiceError, UsageError
from subjob.files.options import FileOptions
from subjob.rows.collection import Rows
from subjob.rows.host import Host
from subjob.rows.inferred_schema import add_columns
from subjob.rows.inputs import from_source, from_values
from subjob.rows.operations.spill import RowSpill
from subjob.rows.outputs import parse_schema_argument
from subjob.rows.reject_counts import RejectShare
from subjob.rows.row import Row
from subjob.rows.step import get_current_step
from subjob.schemas import Schema
from subjob.schemas.text import format_as_text
from subjob.services.api import ApiRequest
from subjob.services.api.documents import parse_reply
from subjob.services.api.request import encode_body
from subjob.services.directory import MATCH_ALL_FILTER, Search, format_referral_warning
from subjob.services.http import (
    CallError,
    HttpCall,
    HttpClient,
    HttpLimits,
    HttpReply,
    HttpWorkers,
    WebService,
)
from subjob.services.http.calls import CircuitOpenError, NotSentError, find_reported_error
from subjob.sources.api import build_origin, fetch_records
from subjob.sources.ldap import build_search_origin, fetch_entries
from subjob.sources.records import RecordSource

RowCall = Callable[[HttpClient], Any]  # one row's call
RowJob = tuple[Row, RowCall | CallError]  # an error if the call could not be prepared
SendCall = Callable[[HttpClient, RowJob], Any]  # returns the reply or a `CallError`

_IDEMPOTENT_METHODS = ("GET", "HEAD", "PUT", "DELETE")


def from_api(
    service: str,
    path: str = "",
    schema: Schema | str | None = None,
    *,
    types: Mapping[str, str] | None = None,
    keep_json: Collection[str] = (),
    rename: Mapping[str, str] | None = None,
    encoding: str | None = None,
    **request: Any,
) -> Rows:
    """Return the records of all the pages of an API, which are fetched now.

    `types` is as for `from_file`.
    The other options are those of load-api: method, body, record, paging, total and format.
    """
    host = get_current_step().host
    options = FileOptions(
        rename=rename, encoding=encoding, timezone=host.zone.key, strict_types=True, types=types or {}
    )
    web, api_request = WebService(host.get_service(service)), ApiRequest(path, **request)
    records = fetch_records(web, api_request, options, keep_json=keep_json).records
    if not records.record_count and schema is None:
        return from_values([])
    source = RecordSource(records, parse_schema_argument(schema), options, build_origin(web, api_request))
    rows = from_source(source)
    if message := source.describe_misnamed_columns():
        host.warn(message, Code.FALLBACK)
    return rows


def from_ldap(
    service: str,
    base: str,
    filter: str = MATCH_ALL_FILTER,
    attributes: Sequence[str] = (),
    *,
    types: Mapping[str, str] | None = None,
    **search: Any,
) -> Rows:
    """Return the entries of a directory. Other options are load-ldap's values, scope, lists and binary."""
    host = get_current_step().host
    directory, request = host.get_service(service), Search(base, filter, attributes, **search)
    fetched, referrals = fetch_entries(directory, request)
    if referrals:
        host.warn(format_referral_warning(referrals), Code.FALLBACK)
    options = FileOptions(strict_types=True, types=types or {})
    return from_source(RecordSource(fetched.records, None, options, build_search_origin(directory, request)))


def call_api(
    rows: Iterable[Row],
    service: str,
    path: str,
    *,
    method: str | None = None,
    body: Callable[[Row], Any] | None = None,
    headers: Callable[[Row], Mapping[str, str]] | None = None,
    into: str = "reply",
    allow_404: bool = False,
    allow_errors: bool = False,
    repeatable: bool | None = None,
    concurrency: int = 8,
) -> Rows:
    """Make one call for each row now, and return the rows in their order, each with its reply.

    A row whose call fails is rejected.

    Args:
        path: What follows the service's URL. Each {column} in it becomes the row's value, escaped.
        method: Default: POST if there is a body, and GET if not.
        body: A function that gives a row's body: values to send as JSON, or text.
        headers: A function that gives more headers for a row, such as an Idempotency-Key.
        into: The column for the reply.
        allow_404: Keep a row whose call gives HTTP 404, with None as its reply.
        allow_errors: Keep a row whose reply has status 2xx and reports an error, such as {"ok": false}.
        repeatable: Whether to call again after a time-out or a 5xx. Default: not for a POST or a PATCH.
    """
    web = _open_web_service(service, concurrency)
    http_method = (method or ("POST" if body else "GET")).upper()
    is_idempotent = http_method in _IDEMPOTENT_METHODS if repeatable is None else repeatable

    def prepare(row: Row) -> RowCall:
        content, body_headers = encode_body(body(row) if body else None)
        url = web.build_url(re.sub(r"\{([^{}]+)\}", lambda match: _format_url_value(row, match[1]), path))
        call_headers = body_headers | dict(headers(row) if headers else {})
        call = HttpCall(http_method, url, content, call_headers, is_idempotent)
        return lambda client: _parse_reply_value(client.call(call), allow_404, allow_errors)

    only_reads = http_method in ("GET", "HEAD") or (http_method == "POST" and bool(repeatable))
    return _call_for_each_row(rows, web, prepare, into, only_reads, is_idempotent)


def call_soap(
    rows: Iterable[Row],
    service: str,
    operation: str,
    arguments: Callable[[Row], Mapping[str, Any]] = dict,
    *,
    wsdl: str | Path | None = None,
    into: str = "reply",
    only_reads: bool = False,
    concurrency: int = 8,
) -> Rows:
    """Call a SOAP operation for each row, as `call_api` does. A fault rejects the row.

    Args:
        arguments: A function that gives the operation's arguments for a row. Default: all its columns.
        wsdl: A URL or a file. Default: the service's URL with ?wsdl.
        only_reads: The operation changes nothing, so it may be repeated after a failure, and in a dry run.
    """
    from subjob.services.soap import SoapService

    soap = SoapService(_open_web_service(service, concurrency), wsdl, is_repeatable=only_reads)
    soap.check_operation(operation)

    def prepare(row: Row) -> RowCall:
        values = dict(arguments(row))
        return lambda client: soap.call(client, operation, values)

    return _call_for_each_row(rows, soap.web, prepare, into, only_reads, only_reads)


def _open_web_service(service: str, concurrency: int) -> WebService:
    if not 1 <= concurrency <= 1_000:
        raise UsageError(
            f"concurrency must be from 1 to 1000, got {concurrency}.",
            id="parameter.invalid",
            parameter="concurrency",
        )
    return WebService(get_current_step().host.get_service(service), HttpLimits(concurrency=concurrency))


def _call_for_each_row(
    rows: Iterable[Row],
    web: WebService,
    prepare: Callable[[Row], RowCall],
    into: str,
    only_reads: bool,
    is_idempotent: bool,
) -> Rows:
    """The results are spooled, so that reading them twice doesn't call the service twice."""
    step, source_name = get_current_step(), f"the replies of {web.name}"
    host = step.host
    rows = from_values(rows)
    schema = add_columns(rows.schema, {into: None})
    if host.is_dry_run and not only_reads:
        host.report(
            "Calls that this dry run did not make", [{"service": web.name, "rows": sum(1 for _ in rows)}]
        )
        return Rows(tuple, source_name, schema)

    def iter_calls() -> Iterator[RowJob]:
        for row in rows:
            try:
                yield row, prepare(row)
            except CallError as error:
                yield row, error

    def iter_results() -> Iterator[Row]:
        call_count = failure_count = 0
        with (
            nullcontext(_try_call) if only_reads else _track_writes(host, web.name, is_idempotent) as attempt,
            closing(HttpWorkers(web).run(attempt, iter_calls(), in_order=True)) as results,
        ):
            for (row, _), result in results:
                call_count += 1
                if isinstance(result, CircuitOpenError):
                    raise ServiceError(
                        f"The calls to the service {web.name} were stopped: {result}.",
                        "Retry when the service responds. Earlier calls are not undone.",
                        id="service.calls_stopped",
                        service=web.name,
                    )
                if isinstance(result, CallError):
                    failure_count += 1
                    step.reject_row(row | {into: mask(result.detail)[:1_000]}, f"the call failed: {result}")
                else:
                    yield row | {into: result}
        step.reject_counts.add_stage(share := RejectShare(failure_count, call_count, f"sent to {web.name}"))
        step.check_shares(share)

    return Rows(RowSpill().store(iter_results()), source_name, schema)


def _try_call(client: HttpClient, job: RowJob) -> Any:
    try:
        return job[1] if isinstance(job[1], CallError) else job[1](client)
    except CallError as error:
        return error


@contextmanager
def _track_writes(host: Host, service: str, is_idempotent: bool) -> Iterator[SendCall]:
    """Yield `_try_call`, and tell the run if the service may have acted, so that a resume won't repeat it."""
    has_started = may_have_acted = False

    def send_and_observe(client: HttpClient, job: RowJob) -> Any:
        nonlocal has_started, may_have_acted
        has_started = True
        result = _try_call(client, job)
        if not _is_refused(result):
            may_have_acted = True
        return result

    host.claim_api_write(service, is_idempotent=is_idempotent)
    has_calls_in_flight = False
    try:
        yield send_and_observe
    except BaseException as error:
        # A ServiceError means that the service is down or has refused the login.
        has_calls_in_flight = has_started and not isinstance(error, ServiceError)
        raise
    finally:
        if not (may_have_acted or has_calls_in_flight):
            host.release_api_write(service)


def _is_refused(result: Any) -> bool:
    status = result.status if isinstance(result, CallError) else None
    is_client_error = status is not None and 400 <= status < 500 and status != HTTPStatus.REQUEST_TIMEOUT
    return is_client_error or isinstance(result, NotSentError | CircuitOpenError)


def _format_url_value(row: Row, column: str) -> str:
    value = row[column]
    text = value.isoformat() if isinstance(value, date) else format_as_text(value)
    # Servers resolve dots, even encoded ones. So these values, like an empty one, would reach another path.
    if value is None or not text.strip("."):
        raise CallError(f"{column} is empty or only dots, which can't be put in a URL")
    return quote(text, safe="")


def _parse_reply_value(reply: HttpReply, allow_404: bool, allow_errors: bool) -> Any:
    """Return JSON with exact numbers, XML as dictionaries of text, and any other reply as text or bytes."""
    media_type = reply.headers.get("content-type", "").lower()
    if reply.status == 404 and allow_404:
        return None
    if not reply.is_ok:
        raise CallError.from_status(reply.status, _get_excerpt(reply))
    if "html" in media_type:  # a web page with status 200 is usually a login form
        raise CallError("the reply is a web page", _get_excerpt(reply))
    try:
        if "xml" in media_type:
            return parse_reply(reply, "xml", FileOptions(), "The reply").root
        if "json" in media_type or reply.body.lstrip().startswith((b"{", b"[")):
            document = json.loads(reply.body, parse_float=Decimal) if reply.body.strip() else None
            if not allow_errors and find_reported_error(document):
                raise CallError("the reply reports an error", _get_excerpt(reply))
            return document
        return reply.body.decode() or None
    except UnicodeError:
        return reply.body
    except ValueError, RecursionError, InputError:
        raise CallError("the reply can't be read", _get_excerpt(reply)) from None


def _get_excerpt(reply: HttpReply) -> str:
    return reply.body[:10_000].decode(errors="replace")
