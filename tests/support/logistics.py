"""Calling the mock Logistics API, with a back-off short enough for tests."""

from dataclasses import replace

import pyarrow as pa

from subjob.configuration.services import Service
from subjob.customer360.demo.logistics import get_sample_stats
from subjob.customer360.logistics import LIMITS, RATES, LogisticsClient, fetch_rates


def generate_ids(count):
    return [f"K{number:05}" for number in range(count)]


def build_api(url, token=None, batch_size=1_000, **limits):
    service = Service(name="logistics", url=url, token=token)
    return LogisticsClient(service, limits=replace(LIMITS, **limits), batch_size=batch_size)


def fetch_rows(server, ids, **options):
    """Check the invariants of a lookup, and return each id's row."""
    api = build_api(server.url, server.token, **{"down_after": 0.5, "timeout": 60} | options)
    progress = []
    table = fetch_rates(api, pa.array(ids, pa.string()), progress.append)
    assert table.schema == RATES
    assert table["customer_id"].to_pylist() == ids
    assert sum(progress) == len(ids)
    return {row.pop("customer_id"): row for row in table.to_pylist()}


def build_answered_row(customer_id):
    orders, _, rate = get_sample_stats(customer_id)
    return {"outcome": "answered", "reason": None, "total_orders": orders, "refund_rate": rate}


def build_answered_rows(ids):
    return {customer_id: build_answered_row(customer_id) for customer_id in ids}


def build_failed_row(reason):
    return {"outcome": "failed", "reason": reason, "total_orders": None, "refund_rate": None}


UNKNOWN = {"outcome": "unknown", "reason": None, "total_orders": None, "refund_rate": None}
