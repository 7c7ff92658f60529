"""The how-to pages about services, run as they are printed."""

import json
import re
from decimal import Decimal

import pytest

from tests.support.directory import PASSWORD, READER
from tests.support.manual import DOCS, run_page
from tests.support.soap import handle_price_request
from tests.support.web import MockReply


@pytest.fixture
def warehouse(set_keys, new_database):
    database = new_database("postgresql")
    set_keys({"connection.warehouse": database.url})
    return database


def test_loading_an_api(warehouse, set_keys, server, tmp_path):
    page = "how-to/load-an-api.md"
    first = re.search(r"```json\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[1]
    last = {"has_more": False, "data": [{"id": 3, "total": 1, "lines": []}]}
    server.handle = lambda request: last if request.query == {"starting_after": "2"} else first
    set_keys({"service.shop.url": f"{server.url}/v1", "service.shop.token": "shop-s3cret"})
    run_page(page, tmp_path, warehouse)
    assert warehouse.run_sql("SELECT * FROM orders ORDER BY id") == [
        (1, 12.5, "An"),
        (2, 4, "Bo"),
        (3, 1, None),
    ]


def test_loading_incrementally(warehouse, set_keys, new_database, tmp_path):
    set_keys({"connection.shop": (shop := new_database("sqlite")).url})
    run_page("how-to/load-incrementally.md", tmp_path, shop)
    assert warehouse.run_sql("SELECT count(*) FROM orders") == [(2,)]
    assert warehouse.run_sql("SELECT table_name, read_from FROM etl_cursors") == [("orders", None)]


def test_calling_an_api_per_row(warehouse, set_keys, server, tmp_path):
    parcel = '{"status": "delivered", "fee": 3.10}'
    server.handle = lambda request: parcel if "AB-" in request.path else MockReply(status=404)
    set_keys({"service.carrier.url": server.url, "service.carrier.header.x_api_key": "carrier-s3cret"})
    run_page("how-to/call-an-api-per-row.md", tmp_path)
    assert warehouse.run_sql("SELECT order_id, fee FROM tracking ORDER BY 1") == [
        (n, Decimal("3.10")) for n in (1, 3)
    ]
    assert server.requests[0].headers["x-api-key"] == "carrier-s3cret"


def test_calling_a_soap_service(set_keys, server, tmp_path):
    server.handle = handle_price_request
    set_keys({"service.erp.url": f"{server.url}/prices"})
    run_page("how-to/call-a-soap-service.md", tmp_path)
    assert (tmp_path / "prices.csv").read_text().splitlines()[1:] == ["P7,7.10,2026-01-31"]


def test_loading_a_directory(warehouse, set_keys, directory, tmp_path):
    set_keys({"service.staff.url": directory.tls_url, "service.staff.user": READER})
    set_keys({"service.staff.password": PASSWORD})
    run_page("how-to/load-a-directory.md", tmp_path, warehouse)
    assert [
        len(json.loads(mail)) for (mail,) in warehouse.run_sql("SELECT mail FROM staff ORDER BY uid")
    ] == [
        2,
        1,
    ]
