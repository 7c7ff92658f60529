"""The requests, and the validation of the replies."""

import gzip
import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from subjob.customer360.demo.logistics import OrderStats, SampleReply, get_sample_stats
from tests.support.logistics import (
    UNKNOWN,
    build_answered_row,
    build_answered_rows,
    build_failed_row,
    fetch_rows,
    generate_ids,
)

NOT_A_RATE = "refund_rate is missing or not a number"


def format_record(rate="0.1", orders="3", customer_id='"C1"'):
    return f'{{"customer_id":{customer_id},"total_orders":{orders},"refund_rate":{rate}}}'


@pytest.mark.parametrize(
    ("count", "calls"), [(0, {}), (500, {"GET": 500}), (501, {"POST": 1}), (2_500, {"POST": 3})]
)
def test_gets_for_few_and_bulk_for_many(server, count, calls):
    assert fetch_rows(server, generate_ids(count)) == build_answered_rows(generate_ids(count))
    assert server.calls == calls


@pytest.mark.parametrize("count", [1, 501])
@pytest.mark.parametrize("rate", ["0.20000000000000001", "0.2", "0.20", "2e-1", "0", "1"])
def test_the_rate_is_kept_as_sent(server, rate, count):
    server.stats = lambda _: OrderStats(5, 1, rate)
    assert {row["refund_rate"] for row in fetch_rows(server, generate_ids(count)).values()} == {rate}


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("<html>Sign in</html>", "the reply is not JSON"),
        ("", "the reply is not JSON"),
        (b"\xff\xfe\xfd", "the reply is not JSON"),
        pytest.param("[" * 100_000, "the reply is not JSON", id="deep"),
        pytest.param(" " * 1_000_001, "the reply is larger than 1,000,000 bytes", id="large"),
        ("null", "the reply is not a customer's record"),
        ('{"error":"busy"}', "the reply has no customer_id"),
        (format_record(customer_id='"C2"'), "the reply is another customer's record"),
        (format_record("null"), NOT_A_RATE),
        (format_record("NaN"), NOT_A_RATE),
        (format_record("false"), NOT_A_RATE),
        (format_record('"8%"'), NOT_A_RATE),
        (format_record("[0.1]"), "the reply has a list or an object in place of a number"),
        (format_record("1.00000000000000001"), "refund_rate is outside 0..1"),
        (format_record("-0.1"), "refund_rate is outside 0..1"),
        (format_record(orders="null"), "total_orders is missing or not a count"),
        (format_record(orders="1.5"), "total_orders is missing or not a count"),
    ],
)
def test_an_invalid_reply_is_a_failure(server, body, reason):
    server.hook = lambda _: SampleReply(body=body)
    assert fetch_rows(server, ["C1"]) == {"C1": build_failed_row(reason)}


def test_numbers_as_text_ids_as_numbers_and_gzip_are_read(server):
    body = gzip.compress(format_record('"0.25"', "4.0", "17").encode())
    server.hook = lambda _: SampleReply(body=body, headers={"Content-Encoding": "gzip"})
    row = fetch_rows(server, ["17"])["17"]
    assert (row["total_orders"], row["refund_rate"]) == (4, "0.25")


def test_a_redirect_is_not_followed(server):
    server.hook = lambda _: SampleReply(302, headers={"Location": f"{server.url}/login"})
    assert fetch_rows(server, ["C1"]) == {"C1": build_failed_row("HTTP 302, a redirect: check api_base_url")}
    assert server.calls == {"GET": 1}


def test_ids_are_encoded(server):
    paths = set()
    server.hook = lambda request: paths.add(request.path)
    ids = ["a/b", "é 1", "a?b#c", "%41", "../x"]
    assert fetch_rows(server, ids) == build_answered_rows(ids)
    assert paths == {
        f"/orders/{part}/stats" for part in ["a%2Fb", "%C3%A9%201", "a%3Fb%23c", "%2541", "..%2Fx"]
    }


def test_an_id_that_would_reach_another_path_fails(server):
    assert (
        list(fetch_rows(server, ["..", ".", ""]).values())
        == [build_failed_row("the id can't be put in a URL")] * 3
    )
    assert not server.calls


def test_a_404_means_unknown_unless_a_slash_may_have_caused_it(server):
    server.stats = {}.get
    rows = fetch_rows(server, ["C1", "a/b"])
    assert (rows["C1"], rows["a/b"]["outcome"]) == (UNKNOWN, "failed")


@settings(max_examples=25)
@given(st.lists(st.text(min_size=1).filter(lambda text: text.strip(".")), max_size=5), st.booleans())
def test_any_id_gets_its_own_statistics(server, ids, bulk):
    ids += generate_ids(501 * bulk)
    assert fetch_rows(server, ids) == build_answered_rows(ids)


def patch_bulk_replies(server, edit):
    def build_patched_reply(request):
        if request.method == "POST":
            return SampleReply(body=json.dumps(edit(json.loads(server.build_reply(request).body))))
        return None

    server.hook = build_patched_reply


def test_bulk_replies_are_matched_by_id(server):
    patch_bulk_replies(server, lambda records: records[::-1] + records[:1])
    assert fetch_rows(server, generate_ids(600)) == build_answered_rows(generate_ids(600))
    assert server.calls == {"POST": 1}


def test_one_bad_record_fails_only_its_customer(server):
    patch_bulk_replies(server, lambda records: [records[0] | {"refund_rate": None}, *records[1:]])
    assert fetch_rows(server, generate_ids(600)) == build_answered_rows(generate_ids(600)) | {
        "K00000": build_failed_row(NOT_A_RATE)
    }


@pytest.mark.parametrize(
    "edit",
    [
        lambda records: {"data": records},
        lambda records: [None, *records[1:]],
        lambda records: [records[0] | {"customer_id": "other"}, *records[1:]],
        lambda records: [*records, records[0] | {"refund_rate": 0.999}],
    ],
)
def test_an_invalid_bulk_reply_falls_back_to_get(server, edit):
    patch_bulk_replies(
        server, lambda records: edit(records) if records[0]["customer_id"] == "K00500" else records
    )
    assert fetch_rows(server, generate_ids(510), batch_size=100) == build_answered_rows(generate_ids(510))
    assert server.calls == {"POST": 6, "GET": 10}


def test_omitted_ids_are_requested_again(server):
    server.hook = lambda request: server.build_reply(replace(request, ids=request.ids[:100]))
    assert fetch_rows(server, generate_ids(950)) == build_answered_rows(generate_ids(950))
    assert server.calls == {"POST": 10}


def test_lasting_omissions_are_confirmed_on_a_sample(server):
    server.stats = lambda customer_id: None if customer_id.endswith("7") else get_sample_stats(customer_id)
    rows = fetch_rows(server, generate_ids(2_000))
    assert rows == {
        key: UNKNOWN if key.endswith("7") else build_answered_row(key) for key in generate_ids(2_000)
    }
    assert server.calls == {"POST": 3, "GET": 50}


def test_omissions_that_get_contradicts_are_all_asked_by_get(server):
    patch_bulk_replies(
        server, lambda records: [item for item in records if not item["customer_id"].endswith("7")]
    )
    assert fetch_rows(server, generate_ids(2_000)) == build_answered_rows(generate_ids(2_000))
    assert server.calls["GET"] == 200


def test_omissions_that_get_cannot_confirm_are_failures(server):
    server.hook = lambda request: SampleReply(body="[]") if request.method == "POST" else SampleReply(400)
    assert {row["outcome"] for row in fetch_rows(server, generate_ids(501)).values()} == {"failed"}


def test_with_no_bulk_endpoint_one_post_is_enough_to_tell(server):
    server.has_bulk_endpoint = False
    assert fetch_rows(server, generate_ids(501), concurrency=1, batch_size=10) == build_answered_rows(
        generate_ids(501)
    )
    assert server.calls == {"POST": 1, "GET": 501}
