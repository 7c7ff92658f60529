"""Another API than the tutorial's, described by api_path, api_bulk_path and api_field."""

import pyarrow as pa
import pytest

from subjob.configuration.keys import apply_keys
from subjob.configuration.settings import Settings
from subjob.customer360.logistics import LogisticsClient, fetch_rates, probe_api
from subjob.errors import ServiceError, UsageError
from tests.support.errors import raises_error
from tests.support.logistics import generate_ids
from tests.support.web import run_web_server

KEYS = {"api_path": "/returns?customer={id}", "api_field.refund_rate": "stats.share"}


@pytest.fixture
def server():
    def handle(request):
        assert request.headers["x-api-key"] == "k"
        if request.method == "POST":
            return [
                {"ref": customer_id, "stats": {"share": 0.5, "orders": 4}} for customer_id in request.json
            ]
        return {"ref": request.query["customer"], "stats": {"share": 0.25, "orders": 0}}

    with run_web_server() as server:
        server.handle = handle
        yield server


def configure_api(server, keys):
    base_keys = {
        "api_base_url": server.url,
        "service.logistics.header.X-Api-Key": "k",
        "api_concurrency": "2",
    }
    return LogisticsClient.from_settings(apply_keys(Settings(), base_keys | keys))


def fetch_answers(api, ids):
    return {(row["refund_rate"], row["total_orders"]) for row in fetch_rates(api, pa.array(ids)).to_pylist()}


def test_only_the_rate_is_required_and_no_bulk_path_is_guessed(server):
    assert fetch_answers(configure_api(server, KEYS), ["a&b", *generate_ids(500)]) == {("0.25", 1)}
    assert {request.method for request in server.requests} == {"GET"}
    assert "a&b" in {request.query["customer"] for request in server.requests}


def test_a_bulk_path_and_the_other_fields(server):
    keys = {"api_bulk_path": "many", "api_field.customer_id": "ref", "api_field.total_orders": "stats.orders"}
    assert fetch_answers(configure_api(server, KEYS | keys), ["C1"]) == {("0.25", 0)}
    assert fetch_answers(configure_api(server, KEYS | keys), generate_ids(501)) == {("0.5", 4)}
    assert [request.path for request in server.requests] == ["/returns", "/many"]


@pytest.mark.parametrize("field", ["refund_rate", "total_orders", "customer_id"])
def test_an_error_names_the_missing_field(server, field):
    with raises_error(ServiceError, "api.invalid_reply") as raised:
        probe_api(configure_api(server, KEYS | {f"api_field.{field}": "stats.other"}))
    assert "stats.other" in raised.value.cause


def test_a_path_needs_the_id(server):
    with raises_error(UsageError, "context.invalid_value", parameter="api_path") as raised:
        configure_api(server, {"api_path": "returns"})
    assert "{id}" in raised.value.cause
