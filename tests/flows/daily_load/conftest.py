import pytest

from tests.support.daily_load import create_daily_load_shop


@pytest.fixture
def warehouse_engine():
    return "postgresql"


@pytest.fixture
def chain(warehouse_engine, new_database, set_keys, mailbox, tmp_path):
    with create_daily_load_shop(tmp_path, new_database("mysql"), new_database(warehouse_engine)) as chain:
        set_keys(chain.keys | mailbox.keys)
        yield chain
