"""However an API divides its records into pages, the result is all of them or an error."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from subjob.errors import InputError, ServiceError, SubjobError, TransientError, UsageError
from subjob.files.options import FileOptions
from subjob.services.api import ApiRequest, read_pages
from tests.support.errors import raises_error
from tests.support.web import MockReply, run_web_server


class PageView:
    """One page of `count` records, chosen by whichever parameter the request has."""

    def __init__(self, request, count, size):
        query = request.query | (request.json.get("variables", {}) if request.body else {})
        start = int(query.get("at") or 0) + size * (
            int(query.get("page", 1)) - 1 + int(query.get("page0", 0))
        )
        self.count, self.size, self.end, self.start = count, size, min(start + size, count), start
        self.records = [{"id": number} for number in range(start + 1, self.end + 1)]
        self.more, self.pages = self.end < count, -(-count // size)
        self.cursor = str(self.end) if self.more else None
        self.path = self.cursor and f"/things?at={self.cursor}"
        self.url = self.path and f"http://{request.headers['host']}{self.path}"

    def include_if_more(self, **fields):
        return fields if self.more else {}

    def build_xml(self, around):
        items = "".join(f'<item id="{record["id"]}"/>' for record in self.records)
        return MockReply(f"<list>{around}{items}</list>", headers={"Content-Type": "application/xml"})


# For each style: its reply, and the options that it needs.
LINKED = {
    "GitHub": lambda v: MockReply(
        v.records, headers=v.include_if_more(Link=f'</a,b>; rel="last", <{v.url}>; rel="next"')
    ),
    "Django REST": lambda v: {"count": v.count, "next": v.url, "previous": None, "results": v.records},
    "OData 4": lambda v: (
        {"value": v.records, "@odata.count": v.count} | v.include_if_more(**{"@odata.nextLink": v.url})
    ),
    "OData 2": lambda v: {
        "d": {"results": v.records, "__count": str(v.count)} | v.include_if_more(__next=v.url)
    },
    "Salesforce": lambda v: (
        {"totalSize": v.count, "done": not v.more, "records": v.records}
        | v.include_if_more(nextRecordsUrl=v.path)
    ),
    "JSON:API": lambda v: {"data": v.records, "links": {"self": "/", "next": v.url}},
    "HAL": lambda v: (
        {"_links": v.include_if_more(next={"href": v.path}), "page": {"totalElements": v.count}}
        | ({"_embedded": {"things": v.records}} if v.records else {})
    ),
    "Oracle REST": lambda v: (
        {"items": v.records, "hasMore": v.more, "count": len(v.records)}
        | {"links": [{"rel": "self", "href": "/"}, *[{"rel": "next", "href": v.url}] * v.more]}
    ),
    "HubSpot": lambda v: (
        {"results": v.records} | v.include_if_more(paging={"next": {"after": v.cursor, "link": v.url}})
    ),
    "total given once": lambda v: (
        {"data": v.records, "next": v.url} | ({} if v.start else {"total": v.count})
    ),
    "always a next link": lambda v: {"data": v.records or None, "next": f"?at={v.end}"},
    "Atom": lambda v: v.build_xml(f'<link rel="next" href="{v.url}"/>' * v.more),
}
PAGED = {
    "Stripe": (lambda v: {"url": "/v1/things", "data": v.records, "has_more": v.more}, "cursor:at=last.id"),
    "Slack": (
        lambda v: {"ok": True, "members": v.records, "response_metadata": {"next_cursor": v.cursor or ""}},
        "cursor:at",
    ),
    "Google": (
        lambda v: (
            {"kind": "list", "items": v.records}
            | ({"nextPageToken": v.cursor} if v.more else {"nextSyncToken": "s"})
        ),
        "cursor:at=nextPageToken",
    ),
    "a cursor in a header": (
        lambda v: MockReply(v.records, headers=v.include_if_more(**{"X-Next-Cursor": v.cursor})),
        "cursor:at=header.X-Next-Cursor",
    ),
    "a done that means something else": (
        lambda v: {"done": True, "data": v.records, "next_token": v.cursor},
        "cursor:at",
    ),
    "a last cursor that repeats": (lambda v: {"data": v.records, "cursor": str(v.end)}, "cursor:at=cursor"),
    "Jira": (
        lambda v: {"startAt": v.start, "maxResults": v.size, "total": v.count, "issues": v.records},
        "offset:at",
    ),
    "WordPress": (
        lambda v: MockReply(
            v.records, 400 if v.start >= max(v.count, 1) else 200, {"X-WP-TotalPages": v.pages}
        ),
        "page",
    ),
    "pages from 0": (lambda v: {"content": v.records, "last": not v.more}, "page:page0"),
    "a null after the end": (
        lambda v: MockReply(v.records or None, headers={"X-Total-Count": v.count}),
        "page",
    ),
    "PostgREST": (
        lambda v: MockReply(v.records, headers={"Content-Range": f"0-{v.end}/{v.count}"}),
        "offset:at",
    ),
    "XML with a total": (lambda v: v.build_xml(f"<total>{v.count}</total>"), "page"),
}


@pytest.fixture(scope="module")
def server():
    with run_web_server() as server:
        yield server


def read_ids(server, handle, path="things", **options):
    server.handle, request = handle, ApiRequest(path, **options)
    pages = read_pages(server.web(token="t"), request, FileOptions(record=request.record), "crm/things")
    return [int(record["id"]) for page in pages for record in page.records]


def reply_in_sequence(*replies):
    rest = iter(replies)
    return lambda request: next(rest)


def build_handler(style, count, size=3):
    return lambda request: style(PageView(request, count, size))


@pytest.mark.parametrize("style", LINKED)
def test_links_are_followed_by_default(server, style):
    for count in (0, 1, 3, 6, 7):
        assert read_ids(server, build_handler(LINKED[style], count)) == list(range(1, count + 1))


@pytest.mark.parametrize("style", PAGED)
def test_other_paging_is_followed_when_set_and_asked_for_when_not(server, style):
    reply, paging = PAGED[style]
    for count in (0, 1, 3, 6, 7):
        assert read_ids(server, build_handler(reply, count), paging=paging) == list(range(1, count + 1))
    with pytest.raises(UsageError) as raised:
        read_ids(server, build_handler(reply, 7))
    assert raised.value.id in ("paging.unread_pages", "paging.count_mismatch")
    assert read_ids(server, build_handler(reply, 7), paging="none") == [1, 2, 3]


@settings(max_examples=150)
@given(
    st.sampled_from([*LINKED.values(), *(reply for reply, _ in PAGED.values())]),
    st.sampled_from(
        [None, "page", "page:page0", "offset:at", "cursor:at", "cursor:at=nope", "page:p", "offset", "cursor"]
    ),
    st.integers(0, 9),
    st.integers(1, 4),
)
def test_no_choice_of_paging_gives_a_short_result(server, style, paging, count, size):
    try:
        record_ids = read_ids(server, build_handler(style, count, size), paging=paging)
    except SubjobError:
        return
    assert record_ids == list(range(1, count + 1))


def test_graphql_pages_in_the_body_and_reports_errors_with_status_200(server):
    def build_reply(view):
        info = {"endCursor": str(view.end), "hasNextPage": view.more}
        return {
            "data": {"things": {"edges": [{"node": record} for record in view.records], "pageInfo": info}}
        }

    options = {"body": '{"query": "q", "variables": {"rate": 0.10}}', "record": "$.data.things.edges[*].node"}
    assert read_ids(
        server, build_handler(build_reply, 7), paging="cursor:variables.at=endCursor", **options
    ) == list(range(1, 8))
    assert server.requests[-1].body == b'{"query":"q","variables":{"rate":0.10,"at":"6"}}'
    with raises_error(UsageError, "paging.unread_pages") as raised:
        read_ids(server, build_handler(build_reply, 7), **options)
    assert "cursor:PARAMETER=data.things.pageInfo.endCursor" in str(raised.value)
    with raises_error(ServiceError, "api.reported_error") as raised:
        read_ids(server, reply_in_sequence({"data": None, "errors": [{"message": "too complex"}]}), **options)
    assert "too complex" in str(raised.value)


def test_a_json_path_that_empties_a_page_does_not_end_the_paging(server):
    handle = build_handler(PAGED["Jira"][0], 11)
    assert read_ids(server, handle, paging="offset:at", record="$.issues[?@.id < 2 || @.id > 9]") == [
        1,
        10,
        11,
    ]


def test_a_bare_list_that_fills_its_page_is_not_taken_for_the_whole(server):
    handle = build_handler(lambda view: view.records, 7)
    with raises_error(UsageError, "paging.unread_pages") as raised:
        read_ids(server, handle, "things?per_page=3")
    assert "per_page" in str(raised.value)
    assert len(read_ids(server, handle, "things?per_page=3", paging="page")) == 7
    assert read_ids(server, handle, "things?page=2", paging="page") == [4, 5, 6, 7]


def test_a_cursor_may_stay_the_same_while_the_pages_change(server):
    pages = [{"hits": [{"id": number}], "_scroll_id": "same"} for number in (1, 2, 3)]
    assert read_ids(
        server, reply_in_sequence(*pages, {"hits": [], "_scroll_id": "same"}), paging="cursor"
    ) == [1, 2, 3]
    with raises_error(ServiceError, "paging.unconfirmed_end"):
        read_ids(server, lambda request: pages[0], paging="cursor")


def test_an_empty_page_in_the_middle_is_not_the_end(server):
    replies = {"data": [], "next": "?a=1"}, {"data": [{"id": 1}], "next": "?a=2"}, MockReply(status=204)
    assert read_ids(server, reply_in_sequence(*replies)) == [1]


FIRST = {"data": [{"id": 1}, {"id": 2}], "next": "?at=2"}


@pytest.mark.parametrize(
    ("second", "error_type", "error_id", "status", "detail"),
    [
        (MockReply(status=404), ServiceError, "service.request_refused", 404, "Page 2 of crm/things"),
        (MockReply(status=500), TransientError, "service.unavailable", 500, "Page 2 of crm/things"),
        ({"ok": False, "error": "ratelimited"}, ServiceError, "api.reported_error", 200, "ratelimited"),
        ({"message": "Slow down"}, InputError, "records.not_found", None, "message"),
        ('{"data": [{"id": 3}', InputError, "json.invalid", None, "Page 2 of crm/things"),
        (
            MockReply("<html>", headers={"Content-Type": "text/html"}),
            InputError,
            "json.invalid",
            None,
            "html",
        ),
        (
            {"data": [{"id": 3}], "next": "http://localhost:1/x"},
            ServiceError,
            "service.foreign_link",
            None,
            "localhost:1",
        ),
        ({"data": [], "has_more": True}, UsageError, "paging.unread_pages", None, "has_more"),
    ],
)
def test_an_invalid_later_page_is_an_error(server, second, error_type, error_id, status, detail):
    with raises_error(error_type, error_id, service="crm", status=status) as raised:
        read_ids(server, lambda request: second if request.query else FIRST)
    assert detail in raised.value.cause


def test_a_stated_total_is_checked(server):
    last = {"data": [{"id": 3}]}
    with raises_error(ServiceError, "paging.count_mismatch", count=3) as raised:
        read_ids(server, reply_in_sequence(FIRST | {"total": 5}, last))
    assert "total is 5" in str(raised.value)
    with raises_error(TransientError, "paging.total_changed") as raised:
        read_ids(server, reply_in_sequence(FIRST | {"total": 4}, last | {"total": 3}))
    assert "4 to 3" in str(raised.value)
    with raises_error(ServiceError, "paging.count_mismatch", count=3) as raised:
        read_ids(server, reply_in_sequence(FIRST | {"all": 5}, last), total="all")
    assert "all is 5" in str(raised.value)
    assert read_ids(server, reply_in_sequence(FIRST | {"total": 500}, last), total="none") == [1, 2, 3]
    assert read_ids(server, reply_in_sequence(FIRST | {"total": 2}, last | {"total": 1})) == [
        1,
        2,
        3,
    ]  # of each page


def test_where_the_records_are_is_asked_for_when_it_is_not_clear(server):
    reply = {"data": [], "included": [{"id": 9}]}
    with raises_error(InputError, "records.ambiguous") as raised:
        read_ids(server, reply_in_sequence(reply))
    assert "included, data" in str(raised.value)
    with raises_error(InputError, "records.not_found") as raised:
        read_ids(server, reply_in_sequence(reply), record="dta")
    assert "dta" in str(raised.value)
    with raises_error(InputError, "records.not_found") as raised:
        read_ids(server, reply_in_sequence({"id": 1}))
    assert "record to $" in str(raised.value)
    assert read_ids(server, reply_in_sequence({"id": 1, "total": 99, "lines": [{}]}), record="$") == [1]


def test_a_reply_of_a_usual_page_size_is_not_taken_for_the_whole(server):
    capped = build_handler(lambda view: view.records, 250, 100)
    for path in ("things", "things?limit=1000"):
        with raises_error(UsageError, "paging.unread_pages") as raised:
            read_ids(server, capped, path)
        assert "100" in str(raised.value)
        for wrong in ("page:wrong", "offset:wrong", "cursor:at=wrong"):
            with pytest.raises(SubjobError) as raised:
                read_ids(server, capped, path, paging=wrong)
            assert raised.value.id in ("paging.unread_pages", "paging.unconfirmed_end")
        assert len(read_ids(server, capped, path, paging="page")) == 250
    with raises_error(UsageError, "paging.unread_pages") as raised:
        read_ids(
            server, build_handler(lambda view: {"limit": 3, "data": view.records}, 7), "things?limit=1000"
        )
    assert "limit" in str(raised.value)
    assert len(read_ids(server, build_handler(LINKED["GitHub"], 30, 30), paging="link")) == 30
    assert len(read_ids(server, build_handler(LINKED["Django REST"], 100, 100))) == 100


def test_a_result_that_is_not_ready_is_not_an_empty_one(server):
    with raises_error(ServiceError, "service.request_refused", status=202):
        read_ids(server, reply_in_sequence(MockReply({}, 202)))


def test_a_blank_reply_is_not_the_end_if_it_looks_like_a_crash(server):
    with raises_error(TransientError, "paging.blank_page"):
        read_ids(server, reply_in_sequence(FIRST | {"has_more": True}, ""))
    with raises_error(InputError, "json.invalid") as raised:
        read_ids(server, reply_in_sequence(FIRST, MockReply("", headers={"Content-Type": "text/html"})))
    assert "text/html" in str(raised.value)
