"""load-api with since: formats of the parameter, rejected records, and fields that come and go."""

from datetime import UTC, date, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from subjob.databases import connect
from subjob.errors import UsageError
from subjob.flows.load_api import load_api
from subjob.schemas import Column, Schema, Type
from subjob.services.api import ApiRequest
from subjob.writing.api_cursor import build_since_request, check_since_parameter
from subjob.writing.cursors import read_cursors
from tests.support.errors import assert_error, raises_error


@pytest.fixture
def records(server):
    """The API's records. It returns those that changed after the parameter `from`, or that have no time."""
    records = []
    server.handle = lambda request: [
        record for record in records if (record.get("at") or "9") > request.query.get("from", "")
    ]
    return records


def load_orders(crm_sandbox, code=0, path="orders", **options):
    options = {"key": ["id"], "since": "at", "since_param": "from", "overlap_minutes": 0} | options
    result = crm_sandbox.run(load_api, "crm", "warehouse", "orders", path, **options)
    assert result.code == code, result.message
    return result


def test_a_rejected_record_is_requested_until_it_loads(crm_sandbox, records):
    records.append({"id": 1, "at": "2020-01-01T00:00:00Z", "total": 1})
    load_orders(crm_sandbox)
    records.append({"id": 2, "at": "2020-02-01T00:00:00Z", "total": "n/a"})
    records.append({"id": 3, "at": "2020-03-01T00:00:00Z", "total": 3})
    for _ in range(3):
        assert load_orders(crm_sandbox, 1, max_rejects=1).counts["rejected"] == 1
    records[1]["total"] = 2
    load_orders(crm_sandbox)
    assert sorted(row["total"] for row in crm_sandbox.table("warehouse", "orders")) == [1, 2, 3]


def test_a_new_field_loads(crm_sandbox, records):
    records.append({"id": 1, "at": "2020-01-01T00:00:00Z", "note": "a"})
    load_orders(crm_sandbox)
    records.append({"id": 2, "at": "2020-02-01T00:00:00Z"})
    records[0] = {"id": 1, "at": "2020-02-01T00:00:00Z", "score": 5}
    load_orders(crm_sandbox)
    assert [(row["note"], row["score"]) for row in crm_sandbox.table("warehouse", "orders")] == [
        (None, 5),
        (None, None),
    ]


def test_a_column_that_is_added_to_the_schema_is_filled_for_all_records(crm_sandbox, records):
    records += [{"id": day, "at": f"2020-01-0{day}T00:00:00Z", "score": day} for day in (1, 2, 3)]
    for columns in ("id bigint key, at timestamptz", "id bigint key, at timestamptz, score bigint"):
        load_orders(
            crm_sandbox, schema_file=crm_sandbox.add_file("schema.yaml", Schema.parse(columns).to_yaml())
        )
    assert sorted(row["score"] for row in crm_sandbox.table("warehouse", "orders")) == [1, 2, 3]


def test_an_empty_or_omitted_time_is_null_and_an_invalid_one_names_its_record(crm_sandbox, records):
    records += [{"id": 1, "at": "2020-01-01T00:00:00Z"}, {"id": 2, "at": ""}]
    assert "1 record(s) have no at" in load_orders(crm_sandbox, 2).message
    stored = {row["id"]: row["at"] for row in crm_sandbox.table("warehouse", "orders")}
    assert stored == {1: datetime(2020, 1, 1, tzinfo=UTC), 2: None}
    records[:] = [{"id": 3}]
    assert load_orders(crm_sandbox, 2).value == 1
    records.append({"id": 4, "at": "never"})
    error = load_orders(crm_sandbox, 12).error
    assert_error(error, "cursor.invalid_value")
    assert "Record 2 of crm/orders" in str(error)


@pytest.mark.parametrize("zone", ["America/Los_Angeles", "Asia/Tokyo"])
def test_jql_misses_no_record_in_any_zone_of_the_api(crm_sandbox, server, zone):
    issues = {1: datetime(2020, 6, 1, 12, 0, 30, tzinfo=UTC), 2: datetime(2020, 1, 1, tzinfo=UTC)}

    def handle(request):
        text = request.query["jql"].partition("updated >= ")[2] or '"2000/01/01 00:00"'
        start = datetime.strptime(text, '"%Y/%m/%d %H:%M"').replace(tzinfo=ZoneInfo(zone))
        return [
            {"id": key, "at": f"{at:%Y-%m-%dT%H:%M:%S.000%z}"} for key, at in issues.items() if at >= start
        ]

    server.handle = handle
    options = {
        "path": "search?jql=project = A",
        "since_param": 'jql=project = A AND updated >= "{since:yyyy/MM/dd HH:mm}"',
    }
    assert load_orders(crm_sandbox, **options).value == 2
    issues[3] = datetime(2020, 6, 1, 12, 0, 45, tzinfo=UTC)
    assert load_orders(crm_sandbox, **options).value == 2
    assert sorted(row["id"] for row in crm_sandbox.table("warehouse", "orders")) == [1, 2, 3]


@pytest.mark.parametrize(
    ("template", "value", "expected"),
    [
        ("{since:epoch}", datetime(1970, 1, 2, tzinfo=UTC), b"86399"),
        ("{since:epoch_ms}", datetime(1970, 1, 2, tzinfo=UTC), b"86399000"),
        ("{since:yyyyMMddHHmmssZ}", datetime(2020, 1, 2, tzinfo=UTC), b'"20200101235959+0000"'),
        ("{since:dd.MM.yyyy HH:mm}", datetime(2020, 1, 2, 8, 30), b'"02.01.2020 08:29"'),
        ("after {since:MM/dd/yyyy}", date(2020, 1, 9), b'"after 01/07/2020"'),
    ],
)
def test_formats_of_the_parameter(server, template, value, expected):
    request = build_since_request(ApiRequest(body={}), f"from={template}", value)
    assert request.build_call(server.web()).body == b'{"from":%s}' % expected


def test_a_format_that_does_not_fit_is_refused():
    with raises_error(UsageError, "since_param.pattern_without_date"):
        check_since_parameter(ApiRequest(), "at", "from={since:HH:mm}")
    with raises_error(UsageError, "since_param.format_for_number"):
        build_since_request(ApiRequest(), "from={since:yyyy/MM/dd}", Decimal(5))


def test_an_api_with_a_number_far_above_the_rest_and_with_a_new_column(crm_sandbox, server):
    records = [{"id": 1, "note": "a"}, {"id": 999_999_999, "note": "unknown"}]
    server.handle = lambda request: [
        record for record in records if record["id"] > int(request.query.get("from", 0))
    ]

    def load(*columns):
        schema = crm_sandbox.add_file(
            "schema.yaml", Schema([Column("id", Type.BIGINT, key=True), *columns]).to_yaml()
        )
        options = {"since": "id", "since_param": "from", "overlap_minutes": 0, "if_exists": "upsert"}
        result = crm_sandbox.run(load_api, "crm", "warehouse", "orders", schema_file=schema, **options)
        assert result.code == 0, result.message
        return result.value

    assert load() == 2
    records.append({"id": 2, "note": "b"})
    assert [load(), load(), load()] == [3, 3, 2]
    assert load(Column("note")) == 3


def test_an_api_is_asked_from_before_its_cursor(crm_sandbox, server, new_database):
    crm_sandbox.add_connection("warehouse", (target := new_database("sqlite")).url)
    records = [
        {"id": 1, "at": "2020-01-01T00:00:00Z"},
        {"id": 2, "at": "2020-06-01T19:00:00+07:00", "note": "a"},
    ]

    def handle(request):
        start = datetime.fromisoformat(request.query.get("$filter", "at gt 2000-01-01T00:00Z").split()[-1])
        return {"value": [record for record in records if datetime.fromisoformat(record["at"]) > start]}

    def load():
        options = {"key": ["id"], "since": "at", "since_param": "$filter=at gt {since}"}
        result = crm_sandbox.run(load_api, "crm", "warehouse", "orders", "orders?a=1", **options)
        assert result.code == 0, result.message
        return result.value

    server.handle = handle
    assert load() == 2
    records[1:] = [{"id": 2, "at": "2020-06-01T12:00:00Z"}, {"id": 3, "at": "2020-06-01T09:00:00Z"}]
    assert load() == 2
    assert server.requests[-1].query == {"a": "1", "$filter": "at gt 2020-06-01T08:59:59Z"}
    assert target.run_sql("SELECT id, note FROM orders ORDER BY id") == [
        (1, None),
        (2, None),
        (3, None),
    ]  # the note was left out, so it is gone
    clash = {"key": ["id"], "since": "at", "since_param": "$filter=at gt {since}"}
    assert_error(
        crm_sandbox.run(load_api, "crm", "warehouse", "orders", "o?$filter=paid", **clash).error,
        "since_param.replaces_filter",
    )
    records.clear()
    assert load() == 0
    with connect(target.url, "warehouse") as db:
        assert [cursor.read_from for cursor in read_cursors(db) if cursor.column == "at"] == [
            datetime(2020, 6, 1, 9, tzinfo=UTC)
        ]
