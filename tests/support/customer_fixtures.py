"""Fixtures for the tests that run Customer 360."""

from dataclasses import replace
from datetime import datetime

import pytest

from subjob.customer360.logistics import LIMITS
from tests.support.customer_shop import MEMBERS, SALES, Shop, create_transactions_table, insert_sales
from tests.support.logistics_api import MockApi


@pytest.fixture
def new_shop(new_database, set_keys, tmp_path, monkeypatch):
    """Makes the tutorial's shop, on the tutorial's engines unless others are named."""
    monkeypatch.setattr("subjob.customer360.logistics.api.LIMITS", replace(LIMITS, down_after=0.05))
    with MockApi(token="api-s3cret").serve_in_thread() as api:

        def create_shop(pos="mysql", warehouse="postgresql"):
            shop = Shop(new_database(pos), new_database(warehouse), api, tmp_path)
            create_transactions_table(shop.pos)
            insert_sales(shop.pos, *SALES)
            shop.write_members(*MEMBERS)
            set_keys(shop.keys)
            return shop

        yield create_shop


@pytest.fixture
def shop(new_shop):
    return new_shop()


@pytest.fixture
def set_clock(monkeypatch):
    """Sets the due time and the start time of the jobs in this process, from ISO 8601 text."""

    def set_clock(timestamp):
        class FixedDatetime(datetime):
            @classmethod
            def now(cls, zone=None):
                return datetime.fromisoformat(timestamp).astimezone(zone)

            @classmethod
            def fromtimestamp(cls, _due_time, zone=None):
                return cls.now(zone)

        monkeypatch.setattr("subjob.control.context.datetime", FixedDatetime)

    return set_clock
