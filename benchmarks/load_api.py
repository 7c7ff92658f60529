"""load-api beside dlt's REST source: records in pages, from an API on loopback into PostgreSQL.

python -m benchmarks.load_api [--rows N] [--page-size N] [--rounds N] [--no-dlt]
"""

import argparse
import json
import tempfile
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cache, partial
from pathlib import Path

from benchmarks.harness import DLT_SETTINGS, SUBJOB, describe_machine, install_peer, measure, print_table
from tests.support import servers
from tests.support.databases import ScratchDatabase
from tests.support.web import run_web_server

START = datetime(2020, 1, 1, tzinfo=UTC)


def build_order(number):
    return {
        "id": number,
        "code": f"C{number:09}",
        "status": ("open", "paid", "shipped")[number % 3],
        "is_gift": number % 7 == 0,
        "amount": number % 99_991 / 100,
        "note": f"Giao hàng {number * 7_919}" if number % 10 else None,
        "updated_at": f"{START + timedelta(seconds=7 * number):%Y-%m-%dT%H:%M:%SZ}",
        "customer": {"id": number % 50_000, "name": f"Customer {number % 50_000}", "city": "Huế"},
    }


def serve(server, rows, page_size):
    """The pages are made beforehand, so that the API takes little of the machine."""

    @cache
    def render_page(start):
        end = min(start + page_size, rows)
        next_url = f"{server.url}/orders?start={end}" if end < rows else None
        return json.dumps(
            {"count": rows, "next": next_url, "results": list(map(build_order, range(start, end)))}
        ).encode()

    for start in range(0, rows, page_size):
        render_page(start)
    server.handle = lambda request: render_page(int(request.query.get("start", 0)))


def load_api(environment, url, target):
    keys = {"SUBJOB_SERVICE__SHOP__URL": url, "SUBJOB_CONNECTION__TARGET": target.url}
    parameters = ("service=shop", "path=orders", "target=target", "table=orders")
    return measure(
        [*SUBJOB, "run", "load-api", *(word for parameter in parameters for word in ("-p", parameter))],
        keys | environment,
    )


def load_with_dlt(python, file_format, url, target):
    script = Path(__file__).with_name("load_api_dlt.py")
    with tempfile.TemporaryDirectory() as directory:
        command = [python, "-P", script, url, target.url, f"{directory}/pipelines", file_format]
        return measure(command, DLT_SETTINGS | {"DLT_DATA_DIR": directory})


def run_and_verify(method, postgresql, url, rows):
    target = postgresql.create_database()
    postgresql.run_sql("CHECKPOINT")  # so that no method pays for the one before
    measured = method(url, target)
    totals = target.run_sql(
        "SELECT count(DISTINCT id), round(sum(amount)::numeric, 2), max(updated_at) FROM orders"
    )
    amount = Decimal(sum(number % 99_991 for number in range(rows))) / 100
    assert totals == [(rows, amount, START + timedelta(seconds=7 * (rows - 1)))], totals
    return measured


def build_row(name, rows, runs):
    median = sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]
    figures = {"Seconds": median.seconds, "CPU seconds": median.cpu_seconds, "Peak MB": median.megabytes}
    return {"Run": name, "Records": f"{rows:,}"} | {name: f"{value:.1f}" for name, value in figures.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--page-size", type=int, default=1_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-dlt", action="store_true")
    options = parser.parse_args()
    print(f"{describe_machine()}\n")
    with (
        servers.start_postgresql() as postgresql_url,
        servers.start_prefect_server() as api_url,
        run_web_server() as server,
        tempfile.TemporaryDirectory(prefix="subjob-") as directory,
    ):
        ours = partial(load_api, {"PREFECT_API_URL": api_url, "PREFECT_HOME": f"{directory}/prefect"})
        methods = {"load-api": ours}
        if not options.no_dlt:
            python = install_peer(Path(directory, "dlt"), ["dlt[postgres]"])
            methods |= {
                f"dlt, {file_format}": partial(load_with_dlt, python, file_format)
                for file_format in ("insert_values", "csv")
            }
        run = partial(run_and_verify, postgresql=ScratchDatabase(postgresql_url), url=server.url)
        # A quarter of the records shows how memory grows. A new server's first run is slower.
        serve(server, quarter := options.rows // 4, options.page_size)
        _, smaller = (run(ours, rows=quarter) for _ in range(2))
        serve(server, options.rows, options.page_size)
        rounds = [
            {name: run(methods[name], rows=options.rows) for name in methods} for _ in range(options.rounds)
        ]
    lines = [build_row(name, options.rows, [results[name] for results in rounds]) for name in methods]
    print_table([build_row("load-api", quarter, [smaller]), *lines])


if __name__ == "__main__":
    main()
