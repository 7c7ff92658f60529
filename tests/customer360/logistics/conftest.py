import pytest

from tests.support.logistics_api import MockApi


@pytest.fixture
def server():
    with MockApi(token="t0ken-s3cret").serve_in_thread() as server:
        yield server
