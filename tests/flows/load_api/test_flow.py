"""load-api: from replies to tables."""

from datetime import UTC, date, datetime
from decimal import Decimal
from urllib.parse import parse_qs
from xml.etree.ElementTree import fromstring

import pytest

from subjob.configuration.keys import apply_keys
from subjob.configuration.masking import find_pasted_secrets
from subjob.configuration.settings import Settings
from subjob.errors import UsageError
from subjob.flows.load_api import load_api
from subjob.paths.passwords import refuse_passwords
from tests.support.errors import assert_error, raises_error
from tests.support.web import MockReply, run_web_server

ORDERS = """{"data": [
  {"id": 9007199254740993, "amount": 0.10000000000000000001, "code": "007", "paid": true, "tags": ["a", 1.50],
   "day": "2026-01-31", "at": "2026-01-31T10:00:00.5Z", "local": "2026-01-31T10:00:00+07:00",
   "user_id": 1, "user": {"id": 2, "address": {"city": "Huế"}}},
  {"id": 2, "amount": 3, "user": null}
]}"""


def load_orders(crm_sandbox, code=0, **options):
    result = crm_sandbox.run(load_api, "crm", "warehouse", "orders", "orders", **options)
    assert result.code == code, result.message
    return result


def test_values_stay_exact_and_objects_become_columns(crm_sandbox, server, database):
    crm_sandbox.add_connection("warehouse", database.url)
    server.handle = lambda request: ORDERS
    load_orders(crm_sandbox, key=["id"])
    first = {"id": 9007199254740993, "amount": Decimal("0.10000000000000000001"), "code": "007", "paid": True}
    first |= {
        "tags": '["a", 1.50]',
        "day": date(2026, 1, 31),
        "at": datetime(2026, 1, 31, 10, 0, 0, 500_000, UTC),
    }
    first |= {"local": "2026-01-31T10:00:00+07:00", "user_id": 1, "user.id": 2, "user.address.city": "Huế"}
    second, stored = crm_sandbox.table("warehouse", "orders")
    assert stored | {"at": stored["at"].replace(tzinfo=UTC)} == first
    assert second == dict.fromkeys(first) | {"id": 2, "amount": 3}

    server.handle = lambda request: [{"id": 9007199254740993, "user": None, "user_id": 5}]
    load_orders(crm_sandbox, if_exists="upsert")
    stored = crm_sandbox.table("warehouse", "orders")[1]
    assert (stored["user_id"], stored["user.id"], stored["user.address.city"], len(stored)) == (
        5,
        None,
        None,
        11,
    )


def test_a_failed_page_writes_nothing_and_an_existing_table_is_refused_before_any_call(crm_sandbox, server):
    server.handle = lambda request: [{"id": 1}]
    load_orders(crm_sandbox)
    assert_error(load_orders(crm_sandbox, 11).error, "table.exists")
    assert len(server.requests) == 1
    server.handle = lambda request: (
        MockReply(status=400) if request.query else {"data": [{"id": 2}], "next": "?p=2"}
    )
    error = load_orders(crm_sandbox, 13, if_exists="replace").error
    assert_error(error, "service.request_refused", service="crm", status=400)
    assert "Page 2 of crm/orders" in str(error)
    server.handle = lambda request: []
    load_orders(crm_sandbox, 14, if_exists="replace")
    assert crm_sandbox.table("warehouse", "orders") == [{"id": 1}]


def test_lists_go_to_child_tables_which_follow_an_upsert(crm_sandbox, server, database):
    crm_sandbox.add_connection("warehouse", database.url)
    options = {"key": ["id"], "if_exists": "upsert", "child_tables": {"lines": "lines", "tags": "tags"}}
    lines = [{"sku": "a", "price": {"net": 1.5}, "parent_id": 7}, {"sku": "b"}]
    server.handle = lambda request: [{"id": 1, "lines": lines, "tags": ["x"]}, {"id": 2, "lines": lines[1:]}]
    load_orders(crm_sandbox, **options)
    assert crm_sandbox.table("warehouse", "orders") == [{"id": 1}, {"id": 2}]
    assert crm_sandbox.table("warehouse", "tags") == [{"_parent_id": 1, "_position": 1, "value": "x"}]
    first = {"_parent_id": 1, "_position": 1, "sku": "a", "price.net": Decimal("1.5"), "parent_id": 7}
    assert crm_sandbox.table("warehouse", "lines")[0] == first

    server.handle = lambda request: [{"id": 1, "lines": [{"sku": "c"}], "tags": []}]
    load_orders(crm_sandbox, **options)
    assert [tuple(row.values()) for row in crm_sandbox.table("warehouse", "lines")] == [
        (1, 1, "c", None, None),
        (2, 1, "b", None, None),
    ]
    assert crm_sandbox.table("warehouse", "tags") == []


def test_a_rejected_record_leaves_its_child_rows_as_they_were(crm_sandbox, server):
    def serve(*records):
        server.handle = lambda request: [
            {"id": id_, "total": total, "lines": list(skus)} for id_, total, skus in records
        ]

    options = {"key": ["id"], "if_exists": "upsert", "child_tables": {"lines": "lines"}}
    serve((1, 1, "ab"), (2, 2, "c"))
    load_orders(crm_sandbox, **options)
    serve((1, "bad", "x"), ("bad", 1, "y"), (3, 0.5, "de"), (2, 2, "f"), (4, "bad", "z"))  # 0.5 widens total
    assert load_orders(crm_sandbox, 1, max_rejects=3, **options).counts["rejected"] == 3
    lines = [(row["_parent_id"], row["value"]) for row in crm_sandbox.table("warehouse", "lines")]
    assert lines == [(1, "a"), (1, "b"), (2, "f"), (3, "d"), (3, "e")]


def test_a_nested_list_that_is_cut_or_misnamed_is_an_error(crm_sandbox, server):
    server.handle = lambda request: [{"id": 1, "lines": {"data": [{"n": 1}], "has_more": True}}]
    assert_error(
        load_orders(crm_sandbox, 12, key=["id"], child_tables={"lines.data": "lines"}).error,
        "api.incomplete_list",
    )
    error = load_orders(crm_sandbox, 12, key=["id"], child_tables={"line.data": "lines"}).error
    assert_error(error, "column.not_found")
    assert "Did you mean lines.data" in str(error)


@pytest.mark.parametrize(
    ("media_type", "pages"),
    [
        ("text/csv; charset=cp1252", ["id;to.city\n1;Zürich\n".encode("cp1252"), "id;to.city\n2;Bern\n"]),
        (
            "application/x-ndjson",
            ['{"id": 1, "to": {"city": "Zürich"}}\n', '{"id": 2, "to": {"city": "Bern"}}'],
        ),
        (
            "text/xml",
            [f"<a><o id='{n}'><to><city>{c}</city></to></o></a>" for n, c in ((1, "Zürich"), (2, "Bern"))],
        ),
    ],
)
def test_other_formats(crm_sandbox, server, media_type, pages):
    headers = [{"Content-Type": media_type, "Link": "<?p=1>; rel=next"}, {"Content-Type": media_type}]
    server.handle = lambda request: MockReply(pages[len(request.query)], headers=headers[len(request.query)])
    load_orders(crm_sandbox, rename={"to.city": "city"}, record="o" if "xml" in media_type else None)
    assert crm_sandbox.table("warehouse", "orders") == [
        {"id": 1, "city": "Zürich"},
        {"id": 2, "city": "Bern"},
    ]


def test_a_record_that_does_not_fit_is_rejected(crm_sandbox, server):
    crm_sandbox.add_table("warehouse", "orders", [{"id": 1, "extra": "{}"}])
    server.handle = lambda request: '[{"id": 2, "extra": {"a": 1}}, {"id": "x"}, 5, {"id": 3, "id": 4}]'
    options = {"if_exists": "append", "keep_json": ["extra"]}
    error = load_orders(crm_sandbox, 12, **options).error
    assert_error(error, "rejects.count_exceeded", count=3)
    assert "crm/orders, row 2" in str(error)
    assert load_orders(crm_sandbox, 1, max_rejects=3, **options).counts["rejected"] == 3
    assert crm_sandbox.table("warehouse", "orders")[1:] == [{"id": 2, "extra": '{"a": 1}'}]


def test_fields_that_appear_late_and_an_api_with_no_records(crm_sandbox, server, monkeypatch):
    server.handle = lambda request: {"data": []}
    assert load_orders(crm_sandbox).value == 0
    monkeypatch.setattr("subjob.sources.records.BATCH_RECORDS", 2)
    server.handle = lambda request: [{"a": 1}, {"a": 2}, {"b": "x", "a": 2.5}]
    load_orders(crm_sandbox)
    assert [tuple(row.values()) for row in crm_sandbox.table("warehouse", "orders")] == [
        (1, None),
        (2, None),
        (2.5, "x"),
    ]


def test_a_key_in_the_path_is_refused():
    with raises_error(UsageError, "secret.in_query", parameter="path") as refusal:
        refuse_passwords({"path": "orders?status=paid&api_key=k3y-value"})
    assert "k3y-value" not in str(refusal.value)
    refuse_passwords({"path": "orders?page_token=abc&key=id", "sql": "SELECT 'a?token=b'"})


def test_a_secret_of_the_context_in_the_body_is_refused(crm_sandbox):
    error = load_orders(crm_sandbox, 11, body='{"token": "crm-s3cret"}').error
    assert_error(error, "secret.in_parameter", parameter="body")
    assert "service.crm.token" in str(error)
    assert "crm-s3cret" not in str(error)


def test_a_password_that_is_also_the_databases_name_is_no_secret():
    settings = apply_keys(Settings(), {"connection.local": "postgresql://etl:customer360@db/customer360"})
    assert find_pasted_secrets({"table": "customer360_orders"}, settings) == {}


@pytest.mark.parametrize(
    "body",
    [
        {"errorMessages": ["Field 'upd' is unknown to crm-s3cret"], "errors": {}},
        {"error": {"code": "BadRequest", "message": "Field 'upd' is unknown to crm-s3cret"}},
        "Field 'upd' is unknown to crm-s3cret",
    ],
)
def test_the_explanation_of_an_error_status_is_shown(crm_sandbox, server, body):
    server.handle = lambda request: MockReply(body, 400)
    assert """HTTP 400: "Field 'upd' is unknown to ***\"""" in load_orders(crm_sandbox, 13).message


@pytest.mark.parametrize("field", ["fields.worklog.worklogs", "worklogs"])
def test_a_nested_list_with_fewer_items_than_its_total_is_an_error(crm_sandbox, server, field):
    def serve(**siblings):
        worklog = siblings | {"worklogs": [{"seconds": number} for number in range(20)]}
        server.handle = lambda request: [
            {"id": 1} | ({"fields": {"worklog": worklog}} if "." in field else worklog)
        ]

    options = {"key": ["id"], "child_tables": {field: "worklogs"}, "if_exists": "upsert"}
    for siblings in ({"total": 32}, {}):
        serve(startAt=0, maxResults=20, **siblings)
        assert_error(load_orders(crm_sandbox, 12, **options).error, "api.incomplete_list")
    for siblings in ({"startAt": 0, "maxResults": 20, "total": 20}, {"start": "09:00", "total": 32}):
        serve(**siblings)
        load_orders(crm_sandbox, force=True, **options)
        assert len(crm_sandbox.table("warehouse", "worklogs")) == 20


@pytest.mark.parametrize(
    ("body", "parse_key"),
    [
        ('{"auth": {"key": "${var.crm_key}"}}', lambda request: request.json["auth"]["key"]),
        ("<query key='${var.crm_key}'/>", lambda request: fromstring(request.body).get("key")),
        ("a=1&password=${var.crm_key}", lambda request: parse_qs(request.body.decode())["password"][0]),
    ],
)
def test_the_body_refers_to_a_secret(crm_sandbox, server, body, parse_key):
    secret = "k3y&\"<v'alue>+é"
    crm_sandbox.set_keys({"var.crm_key": secret, "var_type.crm_key": "secret"})
    server.handle = lambda request: [{"id": 1}]
    load_orders(crm_sandbox, body=body)
    assert parse_key(server.requests[-1]) == secret
    server.handle = lambda request: MockReply(f"Invalid: {request.body.decode()}", 400)
    crm_sandbox.set_keys({"defaults.body": body})
    message = load_orders(crm_sandbox, 13, if_exists="append").message
    assert "***" in message
    assert "k3y" not in message


def test_the_body_refers_only_to_secrets_that_the_service_may_get(crm_sandbox, server):
    crm_sandbox.set_keys(
        {"var.region": "north", "service.erp.url": server.url, "service.erp.token": "erp-s3cret"}
    )
    assert_error(
        load_orders(crm_sandbox, 11, body="a=${var.region}").error,
        "api.reference_not_secret",
        parameter="var.region",
    )
    assert_error(
        load_orders(crm_sandbox, 11, body="a=${var.missing}").error,
        "context.key_missing",
        parameter="var.missing",
    )
    assert_error(
        load_orders(crm_sandbox, 11, body="a=${service.erp.token}").error,
        "api.foreign_secret",
        parameter="service.erp.token",
    )
    assert server.requests == []
    server.handle = lambda request: [{"id": 1}]
    load_orders(crm_sandbox, body="a=${service.crm.token}")
    assert server.requests[0].body == b"a=crm-s3cret"


def test_a_secret_in_the_body_is_not_redirected_to_another_origin(sandbox, server):
    sandbox.add_connection("warehouse")
    sandbox.set_keys({"service.crm.url": server.url, "var.api_key": "k3y-value"})
    with run_web_server() as other_server:
        server.handle = lambda request: MockReply(status=307, headers={"Location": other_server.url})
        assert_error(load_orders(sandbox, 13, body="key=${var.api_key}").error, "service.foreign_link")
        assert other_server.requests == []
