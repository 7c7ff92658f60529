import pytest
from distributed import LocalCluster


@pytest.fixture(scope="module")
def cluster():
    """Two worker processes. Dask starts a new one in place of one that is killed."""
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 2}
    with LocalCluster(n_workers=2, processes=True, memory_limit=None, **options) as cluster:
        yield cluster
