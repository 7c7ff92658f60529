"""The Logistics API's client against the stand-in, beside a plain loop and beside the ideal."""

import argparse
import math
import time

import httpx
import pyarrow as pa

from subjob.customer360.demo.logistics import get_sample_stats
from subjob.customer360.logistics import fetch_rates
from tests.support.logistics import build_api
from tests.support.logistics_api import serve_in_subprocess

LATENCY = 0.2


def time_call(workload, *arguments):
    wall, cpu = time.perf_counter(), time.process_time()
    result = workload(*arguments)
    return result, time.perf_counter() - wall, time.process_time() - cpu


def fetch_with_plain_loop(url, ids):
    """Bulk calls of 1,000 in turn, with floats and no checks."""
    rates = {}
    with httpx.Client(trust_env=False) as client:
        for start in range(0, len(ids), 1_000):
            reply = client.post(f"{url}/orders/bulk-stats", json=ids[start : start + 1_000])
            rates.update((record["customer_id"], record["refund_rate"]) for record in reply.json())
    return rates


def time_fetch(api, ids):
    table, wall, cpu = time_call(fetch_rates, api, pa.array(ids))
    assert table["refund_rate"].to_pylist() == [get_sample_stats(customer).refund_rate for customer in ids]
    return wall, cpu


def print_row(workload, wall, cpu, peer, peer_wall):
    print(
        f"| {workload} | {wall:.1f} | {cpu:.1f} | {peer} | {peer_wall:.1f} | {wall / peer_wall:.2f}× |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="ids by bulk; a hundredth go by GET")
    ids = [f"C{number:08}" for number in range(parser.parse_args().rows)]
    print("| Work | Seconds | Client CPU | Beside | Seconds | Ratio |\n|---|---|---|---|---|---|")
    for latency in (0, 0.02):
        with serve_in_subprocess(latency=latency) as url:
            rates, plain_wall, plain_cpu = time_call(fetch_with_plain_loop, url, ids)
            assert rates == {customer: float(get_sample_stats(customer).refund_rate) for customer in ids}
            workload = f"{len(ids):,} ids by bulk, {latency * 1_000:g} ms a call"
            print_row(
                workload,
                *time_fetch(build_api(url), ids),
                f"a plain loop ({plain_cpu:.1f} s of CPU)",
                plain_wall,
            )
    ids = ids[: math.ceil(len(ids) / 100)]
    with serve_in_subprocess(latency=LATENCY, has_bulk_endpoint=False) as url:
        for concurrency in (32, 200):
            wall, cpu = time_fetch(build_api(url, concurrency=concurrency), ids)
            ideal = len(ids) * LATENCY / concurrency
            print_row(f"{len(ids):,} GETs of 200 ms, {concurrency} at once", wall, cpu, "the ideal", ideal)


if __name__ == "__main__":
    main()
