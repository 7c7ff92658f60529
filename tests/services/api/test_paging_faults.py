"""An API that misbehaves while it pages gives every record once, or an error."""

import random
from collections import Counter
from dataclasses import dataclass
from itertools import count

import pytest

from subjob.errors import ServiceError, SubjobError, TransientError, UsageError
from subjob.files.options import FileOptions
from subjob.services.api import ApiRequest, read_pages
from tests.support.errors import raises_error
from tests.support.web import MockReply, run_web_server

STYLES = {"link": None, "page": "page:page", "offset": "offset:start", "cursor": "cursor:after=cursor"}
PAGE_SIZES = (10, 15, 20)
FAULTS = (
    *("paging not set", "parameter ignored", "error status", "error after a short page", "error with 200"),
    *("repeats a page", "overlaps", "wraps around", "clamps", "400 after the end"),
)


@pytest.fixture(scope="module")
def server():
    with run_web_server() as server:
        yield server


@dataclass
class MockApi:
    style: str = "offset"
    record_count: int = 250
    page_size: int = 100
    fault: str | None = None
    faulty_page: int = 1  # from 0
    id_field: str = "id"
    total: str | None = None  # "all" or "page": what totalCount counts
    flag: str | None = None  # "has_more", or "done", which is always true
    has_signed_urls: bool = False
    has_unrelated_link: bool = False

    def __post_init__(self):
        self.signatures = count()

    def __call__(self, request):
        if (signature := next(self.signatures)) > 50:
            raise AssertionError("The client does not stop.")
        query, size = {} if self.fault == "parameter ignored" else request.query, self.page_size
        start = (int(query.get("page", 1)) - 1) * size + int(query.get("start") or query.get("after") or 0)
        is_faulty_page = start == self.faulty_page * size
        is_after_short_page = (
            self.fault == "error after a short page" and start >= self.faulty_page * size - 1
        )
        if (self.fault == "error status" and is_faulty_page) or is_after_short_page:
            return MockReply({"message": "Result window is too large"}, 400)
        if self.fault == "error with 200" and is_faulty_page:
            return {"ok": False, "error": "internal_error"}
        if start >= self.record_count > 0:
            if self.fault == "400 after the end":
                return MockReply(status=400)
            start = {"wraps around": 0, "clamps": max(0, self.record_count - size)}.get(self.fault, start)
        if is_faulty_page:
            start -= {"repeats a page": size, "overlaps": 2}.get(self.fault, 0)
        end = min(start + size, self.record_count)
        if self.fault == "error after a short page" and end == self.faulty_page * size < self.record_count:
            end -= 1
        return self.build_answer(range(start, end), signature)

    def build_answer(self, numbers, signature):
        signed_url = {"file": f"https://files.example.com/{signature}"} if self.has_signed_urls else {}
        body = {"data": [{"kind": "item", self.id_field: number} | signed_url for number in numbers]}
        links = ['</docs>; rel="help"'] if self.has_unrelated_link else []
        has_more = numbers.stop < self.record_count
        if has_more and self.style == "link":
            links.append(f'</items?start={numbers.stop}>; rel="next"')
        if has_more and self.style == "cursor":
            body["cursor"] = str(numbers.stop)
        if self.total:
            body["totalCount"] = self.record_count if self.total == "all" else len(numbers)
        if self.flag:
            body[self.flag] = self.flag == "done" or has_more
        return MockReply(body, headers={"Link": ", ".join(links)} if links else {})


def read_numbers(server, api, path="items", paging=None, key=()):
    server.handle = api
    pages = read_pages(server.web(), ApiRequest(path, paging=paging), FileOptions(), "crm/items", key)
    return [int(record[getattr(api, "id_field", "id")]) for page in pages for record in page.records]


def test_a_random_api_gives_every_record_once_or_an_error(server):
    outcomes = Counter()
    for seed in range(500):
        generator = random.Random(seed)
        page_size = generator.choice(PAGE_SIZES)
        api = MockApi(
            style=generator.choice(list(STYLES)),
            record_count=generator.choice([page_size * generator.randint(0, 4), generator.randint(1, 90)]),
            page_size=page_size,
            fault=generator.choice([None, None, None, *FAULTS]),
            faulty_page=generator.randint(1, 3),
            id_field=generator.choice(["id", "sku"]),
            total=generator.choice([None, "all", "page"]),
            flag=generator.choice([None, "has_more", "done"]),
            has_signed_urls=generator.random() < 0.5,
            has_unrelated_link=generator.random() < 0.5,
        )
        if (api.fault, api.total, api.faulty_page) == ("error after a short page", "page", 1):
            api.faulty_page = (
                2  # a short first page that equals its total is what a complete result looks like
            )
        paging = None if api.fault == "paging not set" else STYLES[api.style]
        path = generator.choice(["items", "items?limit=1000", f"items?limit={page_size}"])
        try:
            numbers = read_numbers(server, api, path, paging)
        except SubjobError as error:
            # Without a fault, only a single page of a usual size is ambiguous.
            assert api.fault or api.record_count in PAGE_SIZES, (seed, api, error)
            outcomes["error"] += 1
        else:
            assert numbers == list(range(api.record_count)), (seed, api)
            outcomes["complete"] += 1
    assert min(outcomes["error"], outcomes["complete"]) > 100


@pytest.mark.parametrize("options", [{"has_unrelated_link": True}, {"total": "page"}, {"flag": "done"}])
def test_a_full_first_page_needs_paging(server, options):
    with raises_error(UsageError, "paging.unread_pages"):
        read_numbers(server, MockApi(**options))
    assert read_numbers(server, MockApi(**options), paging="offset:start") == list(range(250))


def test_a_flag_that_marks_every_full_page_as_the_last_is_ignored(server):
    def handle(request):
        start = int(request.query.get("start", 0))
        return {"has_more": False, "data": [{"id": number} for number in range(45)[start : start + 20]]}

    assert read_numbers(server, handle, paging="offset:start") == list(range(45))


@pytest.mark.parametrize("page_size", [300, 37])
def test_an_ignored_parameter_is_an_error_if_the_api_caps_the_page_size(server, page_size):
    api = MockApi(record_count=1_000, page_size=page_size, fault="parameter ignored")
    with raises_error(ServiceError, "paging.unconfirmed_end", status=None) as raised:
        read_numbers(server, api, "items?limit=500", "offset:start")
    assert "Page 2 of crm/items" in str(raised.value)


def test_an_error_after_a_short_page_is_not_the_end(server):
    api = MockApi(record_count=1_000, fault="error after a short page", faulty_page=2)
    with raises_error(ServiceError, "paging.unconfirmed_end", status=400) as raised:
        read_numbers(server, api, paging="offset:start")
    assert "Result window is too large" in str(raised.value)


@pytest.mark.parametrize(
    ("fault", "response"), [("400 after the end", "400"), ("wraps around", "repeat"), ("clamps", "repeat")]
)
def test_until_declares_the_response_after_the_last_page(server, fault, response):
    options = {"fault": fault, "id_field": "sku", "has_signed_urls": True}
    with raises_error(ServiceError, "paging.unconfirmed_end") as raised:
        read_numbers(server, MockApi(**options), paging="page:page")
    assert f"'page:page until {response}'" in str(raised.value)
    assert read_numbers(server, MockApi(**options), paging=f"page:page until {response}") == list(range(250))
    assert read_numbers(server, MockApi(total="all", **options), paging="page:page") == list(range(250))


def test_until_repeat_does_not_hide_a_wrong_parameter(server):
    with raises_error(ServiceError, "paging.unconfirmed_end", status=None):
        read_numbers(server, MockApi(), paging="page:p until repeat")


def test_overlapping_offsets_are_an_error(server):
    with raises_error(TransientError, "paging.overlap", count=2):
        read_numbers(server, MockApi(fault="overlaps"), paging="offset:start")


def test_key_decides_whether_a_page_repeats(server):
    def handle(request):
        day = int(request.query.get("page", 1))
        return [{"id": station, "day": day} for station in range(3) if day <= 2]

    assert read_numbers(server, handle, "items?page=1", "page", key=["id", "day"]) == [0, 1, 2, 0, 1, 2]


def test_equal_records_without_an_id_are_kept_across_a_page_boundary(server):
    pages = {"0": [{"id": None, "n": 1}, {"id": None, "n": 2}], "2": [{"id": None, "n": 2}], "3": []}
    server.handle = lambda request: pages[request.query.get("offset", "0")]
    result = read_pages(server.web(), ApiRequest("items", paging="offset"), FileOptions(), "crm/items")
    assert [record["n"] for page in result for record in page.records] == ["1", "2", "2"]


def test_records_that_share_an_id_and_differ_in_a_url_are_kept_across_a_page_boundary(server):
    images = [{"id": number // 3, "url": f"https://example.com/{number}.jpg"} for number in range(7)]
    pages = {None: {"data": images[:4], "next": "/items?page=2"}, "2": {"data": images[4:]}}
    assert read_numbers(server, lambda request: pages[request.query.get("page")]) == [0, 0, 0, 1, 1, 1, 2]


@pytest.mark.parametrize("link_field", ["next_page", "after_url"])
@pytest.mark.parametrize("record_count", [7, 8, 9])
def test_zendesk_export_ends_at_end_of_stream_and_drops_boundary_duplicates(server, link_field, record_count):
    def handle(request):
        numbers = range(record_count)[int(request.query.get("start_time", 0)) :][:3]
        return {
            "tickets": [{"id": number} for number in numbers],
            "count": len(numbers),
            link_field: f"{server.url}/items?start_time={numbers[-1]}",
            "end_of_stream": len(numbers) < 3,
        }

    server.requests.clear()
    assert read_numbers(server, handle) == list(range(record_count))
    assert len(server.requests) == (record_count + 1) // 2
