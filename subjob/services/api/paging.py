"""Requesting successive pages, and checking that they form the complete result."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from subjob.errors import ServiceError, SubjobError, TransientError, UsageError
from subjob.files.options import FileOptions
from subjob.services.api.pages import Page, PageReader
from subjob.services.api.pagination_hints import ReportedNumber, find_page_size, parse_count
from subjob.services.api.repetition import RepetitionDetector, compute_digest, get_nested_value
from subjob.services.api.request import ApiRequest
from subjob.services.http import CallError, HttpClient, HttpReply, WebService
from subjob.services.http.calls import format_status

MAX_PAGES = 1_000_000
MAX_EMPTY_PAGES = 1_000  # in a row, each of which says that there are more

_PAGING = re.compile(r"(link|none)|(page|offset)(?::([^=]+))?|(cursor)(?::([^=]+)(?:=(.+))?)?")
_PAGING_SYNTAX = "page:PARAMETER, offset:PARAMETER or cursor:PARAMETER=FIELD"
# How an API may respond to a request past its last page: with one of these statuses, or with a repeated page.
_REPEAT = "repeat"
_END_RESPONSES = ("400", "404", "416", "422", _REPEAT)
_NOT_FOUND_RESPONSES = ("404", "416")
# An API may silently truncate its reply at such a size, even if it was asked for more.
_COMMON_PAGE_SIZES = re.compile(r"15|25|30|40|60|150|(1|2|25|5)0+|[1-9]00+")


def read_pages(
    web: WebService, request: ApiRequest, options: FileOptions, name: str, key: Sequence[str] = ()
) -> Iterator[Page]:
    """Yield every page. If they are not the whole result, an error follows the last one.

    `key` names the fields that identify a record, for the detection of repeated pages.
    """
    try:
        with HttpClient(web) as client:
            yield from _Pager(client, request, options, name, key).iter_pages()
    except SubjobError as error:
        error.fields["service"] = web.name
        raise


class _Pager:
    def __init__(
        self, client: HttpClient, request: ApiRequest, options: FileOptions, name: str, key: Sequence[str]
    ) -> None:
        self._paging, _, self._end_response = (request.paging or "link").strip().partition(" until ")
        if not (match := _PAGING.fullmatch(self._paging)):
            cause = f"paging can't be {request.paging}."
            remedy = f"Leave it out, or set it to {_PAGING_SYNTAX}."
            raise UsageError(cause, remedy, id="parameter.invalid", parameter="paging")
        if self._end_response not in ("", *_END_RESPONSES):
            cause = f"paging can't end with 'until {self._end_response}'."
            remedy = f"After until, write one of: {', '.join(_END_RESPONSES)}."
            raise UsageError(cause, remedy, id="parameter.invalid", parameter="paging")
        self._mode = match[1] or match[2] or match[4]
        self._parameter, self._field = match[3] or match[5] or self._mode, match[6]
        self._client, self._request, self._name = client, request, name
        self._reader = PageReader(request, options)
        self._position = parse_count(request.parameters.get(self._parameter))  # a page number or an offset
        self._counter = _PageCounter(request, name)
        self._request_digests: set[bytes] = set()
        self._repetitions = RepetitionDetector(key)
        self._has_seen_done_false = False
        self._is_last_flag_unreliable = False  # records followed a page that was marked as the last

    def iter_pages(self) -> Iterator[Page]:
        page = self._parse_page(self._send(self._request))
        if self._mode == "none":
            yield page
            return
        if self._mode == "page" and self._position is None:
            page = self._detect_first_page_number(page)
        self._repetitions.register_page(page.items)
        overlap_count = 0
        while True:
            self._counter.add_page(page, overlap_count)
            self._has_seen_done_false |= page.hints.done is False
            yield replace(page, records=page.records[overlap_count:]) if overlap_count else page
            if not (request := self._build_next_request(page)):
                self._check_no_more_pages(page)
                break
            if not (next_page := self._fetch_next_page(request, page)):
                break
            overlap_count = self._repetitions.count_overlap(page.items, next_page.items)
            if self._is_repeated(next_page, overlap_count):
                self._check_end_response(_REPEAT, page)
                break
            self._check_overlap(next_page, overlap_count)
            self._is_last_flag_unreliable |= page.hints.is_last and bool(next_page.items)
            page = next_page
        self._counter.check_totals()

    def _send(self, request: ApiRequest) -> HttpReply:
        try:
            return self._client.call(request.build_call(self._client.web))
        except CallError as error:
            remedy = "Nothing was written. Check that the service is up, and run again."
            raise error.to_service_error(f"{self._page_name} failed", remedy, self._client.web.name) from None

    def _parse_page(self, reply: HttpReply) -> Page:
        if not reply.is_ok or reply.status == 202:  # 202 says that the result is not ready yet
            cause = f"{self._page_name} failed: {format_status(reply)}."
            remedy = "Nothing was written. Check the path, the body and paging against the API's docs."
            raise ServiceError(cause, remedy, id="service.request_refused", status=reply.status)
        return self._reader.read_page(reply, self._page_name)

    @property
    def _page_name(self) -> str:
        return f"Page {self._counter.page_count + 1:,} of {self._name}"

    def _detect_first_page_number(self, unnumbered: Page) -> Page:
        """Pages count from 0 or from 1, and a wrong guess would skip one. So ask for page 1 and compare."""
        self._position = 0
        if unnumbered.items and not self._is_confirmed_last(unnumbered):
            reply = self._send(self._request.with_parameter(self._parameter, 1))
            if reply.is_ok and (page_one := self._parse_page(reply)).items:
                identities = set(self._repetitions.identify_records(page_one.items))
                shared = identities.intersection(self._repetitions.identify_records(unnumbered.items))
                if len(shared) * 2 > len(identities):
                    self._position = 1
                    return page_one
        return unnumbered

    def _build_next_request(self, page: Page) -> ApiRequest | None:
        hints = page.hints
        if hints.is_end_of_stream and hints.is_last:
            return None
        if self._mode == "link":
            url = hints.next_url and self._client.web.resolve_link(page.reply.url, hints.next_url)
            is_done = not url or (not page.items and (hints.is_last or self._counter.is_reached))
            return None if is_done else self._register_request(replace(self._request, path=url or ""), page)
        if self._is_confirmed_last(page) and not hints.next_url:
            return None
        if self._mode == "cursor":
            if not (cursor := self._get_cursor(page)):
                return None
            return self._register_request(self._request.with_parameter(self._parameter, cursor), page)
        if not page.items and not (hints.more_flag and self._mode == "page"):
            return None
        self._position = (self._position or 0) + (1 if self._mode == "page" else len(page.items))
        return self._request.with_parameter(self._parameter, self._position)

    def _is_marked_last(self, page: Page) -> bool:
        """`done: true` counts only if an earlier page had `done: false`."""
        if page.hints.done and not page.hints.more_flag and self._has_seen_done_false:
            return True
        return page.hints.is_last and not self._is_last_flag_unreliable

    def _is_confirmed_last(self, page: Page) -> bool:
        """Return whether no further request is needed. A flag on a full first page may be a constant."""
        is_full_first_page = self._counter.page_count <= 1 and _explain_full_page(page, self._request)
        return self._is_marked_last(page) and not (is_full_first_page and self._mode in ("page", "offset"))

    def _get_cursor(self, page: Page) -> Any:
        if not self._field:
            return page.hints.cursor and page.hints.cursor[1]
        start, _, rest = self._field.partition(".")
        if start == "header" and rest in page.reply.headers:
            return page.reply.headers[rest]
        if start == "last" and page.items:
            if (value := get_nested_value(page.items[-1], rest.split("."))) is None:
                cause = f"The last record of a page of {self._name} has no {rest}."
                raise UsageError(cause, "Check paging.", id="paging.cursor_missing")
            return value
        return next((value for value in page.find_values(self._field) if value != "0"), None)

    def _register_request(self, request: ApiRequest, page: Page) -> ApiRequest | None:
        """An empty page that points to itself is the end. With records, the same cursor may still advance."""
        digest = compute_digest((request.path, request.body))
        is_repeated = digest in self._request_digests
        self._request_digests.add(digest)
        return None if is_repeated and not page.items else request

    def _fetch_next_page(self, request: ApiRequest, previous: Page) -> Page | None:
        """Return None if the response's status shows that `previous` was the last page."""
        reply = self._send(request)
        if str(reply.status) in _END_RESPONSES and self._mode != "link":
            self._check_end_response(str(reply.status), previous, f"failed: {format_status(reply)}")
            return None
        page = self._parse_page(reply)
        if (flag := previous.hints.more_flag) and reply.status == 200 and not reply.body.strip():
            cause = f"{self._page_name} is blank, although {flag} said that there is more."
            remedy = "Nothing was written. Check that the service is working, and run again."
            raise TransientError(cause, remedy, id="paging.blank_page")
        return page

    def _is_repeated(self, page: Page, overlap_count: int) -> bool:
        if not page.items or (overlap_count and page.hints.is_end_of_stream):
            return False
        return self._repetitions.register_page(page.items) or overlap_count == len(page.items)

    def _check_overlap(self, page: Page, overlap_count: int) -> None:
        """A cursor that is a timestamp repeats the records at the boundary. An offset must not repeat any."""
        if overlap_count and (self._mode in ("page", "offset") or len(page.records) != len(page.items)):
            raise TransientError(
                f"{self._page_name} starts with {overlap_count:,} record(s) of the previous page.",
                "Nothing was written. If records moved between pages during the load, run again. "
                f"If the API's offsets start at 1, add {self._parameter}=1 to path.",
                id="paging.overlap",
                count=overlap_count,
            )

    def _check_end_response(
        self, response: str, previous: Page, problem: str = "repeats an earlier page"
    ) -> None:
        """Raise an error unless something proves that `response` means the end of the result.

        A short page is no proof, because an API may filter a page, or cap its size below the requested one.
        """
        counter = self._counter
        is_full_first_page = counter.page_count == 1 and bool(_explain_full_page(previous, self._request))
        # On a full first page, a total may count only that page, and a repetition shows a wrong parameter.
        is_proven = (
            self._is_marked_last(previous)
            or (counter.is_reached and (not is_full_first_page or counter.is_total_unambiguous))
            or (response == self._end_response and not (is_full_first_page and response == _REPEAT))
            or (response in _NOT_FOUND_RESPONSES and counter.is_probably_complete(previous))
        )
        if previous.hints.more_flag or not is_proven:
            remedy = f"Nothing was written. Check paging against the API's docs: {_PAGING_SYNTAX}."
            status = None if response == _REPEAT else int(response)
            if not previous.hints.more_flag and response != self._end_response:
                remedy += (
                    " If this is how the API responds after its last page, "
                    f"set paging to '{self._paging} until {response}'."
                )
            raise ServiceError(
                f"{self._page_name} {problem}.", remedy, id="paging.unconfirmed_end", status=status
            )

    def _check_no_more_pages(self, last: Page) -> None:
        hints, remedy = last.hints, f"Set paging to {_PAGING_SYNTAX}"
        evidence = hints.more_flag and f"{hints.more_flag} says so"
        if last.items and not self._is_marked_last(last):
            if hints.cursor:
                evidence = f"it has {hints.cursor[0]}"
                remedy = f"Set paging to cursor:PARAMETER={hints.cursor[0]}"
            elif hints.next_url:
                evidence, remedy = "it links to a next page", "Leave paging out"
            elif not evidence and self._counter.page_count == 1 and not self._is_single_page_expected():
                evidence = _explain_full_page(last, self._request)
                remedy += ", or to link if the API gives a link whenever it has more"
        if evidence:
            raise UsageError(
                f"Page {self._counter.page_count:,} of {self._name} "
                f"is probably not the last page: {evidence}.",
                f"Nothing was written. {remedy}. To read only this reply, set paging to none.",
                id="paging.unread_pages",
            )

    def _is_single_page_expected(self) -> bool:
        """Return whether a full first page with no link and no cursor is the whole result."""
        if self._request.paging:
            return self._mode == "link" or self._counter.is_reached
        return self._counter.is_reached and self._counter.is_total_unambiguous


class _PageCounter:
    """Counts the pages and records that were read, and compares them with the API's reported totals."""

    def __init__(self, request: ApiRequest, name: str) -> None:
        self._request, self._name = request, name
        self.page_count = self._item_count = self._max_page_size = self._empty_page_count = 0
        self._first_total: ReportedNumber | None = None
        self._last_total: ReportedNumber | None = None  # on the last page that has records
        self._highest_total = 0
        self._reported_pages: ReportedNumber | None = None

    def add_page(self, page: Page, overlap_count: int) -> None:
        self.page_count += 1
        self._item_count += (size := len(page.items)) - overlap_count
        self._max_page_size = max(self._max_page_size, size)
        self._empty_page_count = 0 if size else self._empty_page_count + 1
        if self.page_count > MAX_PAGES or self._empty_page_count > MAX_EMPTY_PAGES:
            limit = f"{MAX_PAGES:,} pages" if size else f"{MAX_EMPTY_PAGES:,} empty pages in a row"
            cause = f"The pagination of {self._name} did not end after {limit}."
            raise ServiceError(cause, "Check paging.", id="paging.limit_exceeded")
        if self._request.total != "none":
            total = self._find_total(page)
            self._first_total = self._first_total or total
            self._last_total = total if size else self._last_total
            self._highest_total = max(self._highest_total, total.number if total else 0)
            self._reported_pages = self._reported_pages or page.hints.pages

    def _find_total(self, page: Page) -> ReportedNumber | None:
        if not (field := self._request.total):
            totals = (total for total in page.hints.totals if not self._is_per_page(total, page))
            return max(totals, default=None)
        values = page.find_values(field)
        number = parse_count(values[0] if values else page.reply.headers.get(field.removeprefix("header.")))
        if number is None and self.page_count == 1 and page.items:
            raise UsageError(
                f"Page 1 of {self._name} has no number {field}.", "Check total.", id="paging.total_missing"
            )
        return None if number is None else ReportedNumber(number, field)

    def _is_per_page(self, total: ReportedNumber, page: Page) -> bool:
        """Some APIs count the records of each page. A `count` often does, or it repeats the page size."""
        size, requested = len(page.items), parse_count(self._request.parameters.get("count"))
        if "total" in total.name.lower() or not total.name.lower().endswith("count"):
            return total.number == size and self._item_count > size
        return total.number in (size, requested)

    @property
    def is_reached(self) -> bool:
        if total := self._first_total:
            return self._item_count == (self._last_total or total).number
        return bool(self._reported_pages and self.page_count >= self._reported_pages.number)

    @property
    def is_total_unambiguous(self) -> bool:
        """Whether the user named the total, or the API counts pages. Another total may count one page."""
        reported = self._reported_pages
        has_named_total = bool(self._first_total and self._request.total)
        return has_named_total or bool(reported and self.page_count >= reported.number)

    def is_probably_complete(self, page: Page) -> bool:
        if self._first_total or self._reported_pages:
            return self.is_reached
        if self.page_count > 1:
            return len(page.items) < self._max_page_size
        size = find_page_size(self._request.parameters) or page.hints.page_size
        return bool(size and len(page.items) < size.number and not _explain_full_page(page, self._request))

    def check_totals(self) -> None:
        first, last, pages = self._first_total, self._last_total, self._reported_pages
        summary = f"{self._item_count:,} record(s) in {self.page_count:,} page(s) were read from {self._name}"
        if first and (self._item_count < first.number or (last and self._item_count > self._highest_total)):
            if last and last.number != first.number:
                cause = f"{summary}, while {first.name} changed from {first.number:,} to {last.number:,}."
                remedy = "Nothing was written, because records may have moved between pages. Run again."
                raise TransientError(cause, remedy, id="paging.total_changed", count=self._item_count)
            reported = first
        elif pages and not first and self.page_count < pages.number:
            reported = pages
        else:
            return
        error_type = UsageError if self.page_count == 1 and not self._request.paging else ServiceError
        raise error_type(
            f"{summary}, but {reported.name} is {reported.number:,}.",
            f"Nothing was written. Set paging to {_PAGING_SYNTAX}, or request fewer records "
            f"if the API has a limit. If {reported.name} means something else, "
            "set total to the correct field or to none.",
            id="paging.count_mismatch",
            count=self._item_count,
        )


def _explain_full_page(page: Page, request: ApiRequest) -> str | None:
    """Return the evidence that a first page was truncated at a limit, if there is any."""
    count = len(page.items)
    for size in (find_page_size(request.parameters), page.hints.page_size):
        if size and size.number == count:
            return f"it has exactly as many as {size.name} allows"
    if _COMMON_PAGE_SIZES.fullmatch(str(count)):
        return f"it has exactly {count:,}, which is a usual page size"
    return None
