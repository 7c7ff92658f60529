"""The same flow on a Dask cluster of separate processes."""

import os
import signal
from pathlib import Path

import dask
import pytest
from distributed import Client, LocalCluster, WorkerPlugin

from subjob.customer360.demo import data
from subjob.databases import connect
from subjob.files import write
from tests.support.servers import reserve_port


class KillWorkerOnce(WorkerPlugin):
    """Kills the first worker that starts on its third partition."""

    def __init__(self, marker_path):
        self.marker_path, self.started = marker_path, 0

    def transition(self, key, start, finish, **_):
        self.started += finish == "executing"
        if self.started >= 3 and not Path(self.marker_path).exists():
            Path(self.marker_path).touch()
            os.kill(os.getpid(), signal.SIGKILL)


@pytest.fixture
def cluster(prefect_server):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, processes=True, **options) as cluster:
        yield cluster


def read_results(shop):
    rows = [{name: row[name] for name in row if name != "updated_at"} for row in shop.read_report()]
    return rows, shop.read_tiers(), *map(shop.read_csv, ("rejected_customers", "rejected_no_tx", "warnings"))


def test_a_cluster_gives_the_same_output_though_a_worker_is_killed(shop, cluster, new_database):
    with connect(shop.pos.url, "pos", writable=True) as pos:
        pos.insert(
            "transactions",
            data.generate_sales(0, 5_000, 1_000).select(["customer_id", "amount"]).to_batches(),
        )
    write(shop.directory / "members.csv", data.generate_members(0, 1_000))
    os.utime(shop.directory / "members.csv", (0, 0))
    shop.run()
    local_results = read_results(shop)

    shop.warehouse = new_database("postgresql")
    shop.api.max_in_flight, shop.api.latency = 0, 0.02
    with Client(cluster) as client:
        client.register_plugin(KillWorkerOnce(str(shop.directory / "killed")))
    keys = {"dask_address": cluster.scheduler_address, "connection.warehouse": shop.warehouse.url}
    shop.run(keys | {"api_concurrency": "3", "api_batch_size": "50"})
    assert (shop.directory / "killed").exists()
    assert read_results(shop) == local_results
    assert shop.api.max_in_flight <= 3


def test_a_cluster_that_is_down(shop):
    with dask.config.set({"distributed.comm.timeouts.connect": "0.5s"}):
        error = shop.expect_failure(
            13, "cluster.unavailable", {"dask_address": f"tcp://127.0.0.1:{reserve_port()}"}
        )
    assert "dask_address" in str(error)
