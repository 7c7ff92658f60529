"""Customer 360 as whole processes against real servers, beside a plain script and an expert's."""

import argparse
import json
import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path

import pyarrow.compute as pc
import sqlalchemy as sa

from benchmarks.harness import SUBJOB, describe_machine, install_peer, measure, print_table
from subjob.customer360.demo import data
from subjob.customer360.model import CUSTOMERS
from subjob.customer360.warehouse.tables import read_table
from subjob.databases import connect
from subjob.files import write
from tests.support import servers
from tests.support.databases import ScratchDatabase
from tests.support.logistics_api import serve_in_subprocess

CASES = ["million", "small", "xlsx", "demo", "gets", "huge", "polars"]
CHUNK = 500_000
LATENCY = 0.2
FLOW = [*SUBJOB, "run", "customer-360", "--context", "none"]
PLAIN = [sys.executable, Path(__file__).with_name("customer_360_plain.py")]
POLARS_PACKAGES = ["polars", "connectorx", "pyarrow", "psycopg[binary]", "httpx"]
# The buffer pool holds the sales of 10 million members. The others only speed up filling the POS.
POS_SETTINGS = ["--innodb-buffer-pool-size=4G", "--innodb-log-file-size=2G", "--skip-innodb-doublewrite"]
BARE_READ = """import sys, time, python_calamine
start = time.perf_counter()
workbook = python_calamine.CalamineWorkbook.from_path(sys.argv[1])
workbook.get_sheet_by_index(0, load_merged_cells=False).to_python()
print(time.perf_counter() - start)"""
BARE_FLOW = "from prefect import flow; flow(lambda: None, name='empty')()"
# The scripts' phones are left out: they neither check them nor convert retired prefixes.
COMPARED_COLUMNS = CUSTOMERS.reduce(
    *(name for name in CUSTOMERS.names if name not in ("phone", "updated_at"))
)


class Customer360Benchmark:
    def __init__(self, stack):
        self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="subjob-")))
        self.mysql = ScratchDatabase(stack.enter_context(servers.start_mariadb(*POS_SETTINGS)))
        self.postgresql = ScratchDatabase(stack.enter_context(servers.start_postgresql()))
        self.env = {
            "PREFECT_HOME": str(self.directory / "prefect"),
            "PREFECT_API_URL": stack.enter_context(servers.start_prefect_server()),
            "SUBJOB_API_BASE_URL": stack.enter_context(serve_in_subprocess()),
            "SUBJOB_OUTPUT_DIR": str(self.directory / "output"),
            "SUBJOB_INPUT_FILE_PATH": str(self.directory / "members.csv"),
        }
        self.results, self.steps = [], {}

    @cached_property
    def polars(self):
        python = install_peer(self.directory / "polars", POLARS_PACKAGES)
        return [python, Path(__file__).with_name("customer_360_polars.py")]

    @contextmanager
    def create_shop(self, members):
        """A POS with the tutorial's table, and a members file."""
        self.pos = self.mysql.create_database()
        self.pos.run_sql(
            """CREATE TABLE transactions (
            invoice_id VARCHAR(20) PRIMARY KEY, customer_id VARCHAR(10) NOT NULL,
            amount DECIMAL(15,2) NOT NULL, purchase_date DATE NOT NULL) COLLATE utf8mb4_unicode_ci"""
        )
        sales = members * data.SALES_PER_MEMBER
        half = sales // CHUNK // 2 * CHUNK
        with ThreadPoolExecutor(1) as pool:
            second_half = pool.submit(self.insert_sales, half, sales - half, members)
            self.write_members("members.csv", members)
            self.insert_sales(0, half, members)
            second_half.result()
        yield
        self.mysql.run_sql(f"DROP DATABASE {sa.make_url(self.pos.url).database}")

    def insert_sales(self, first, count, members):
        with connect(self.pos.url, "pos", writable=True) as pos:
            for start in range(first, first + count, CHUNK):
                sales = data.generate_sales(start, min(CHUNK, first + count - start), members)
                pos.insert("transactions", sales.to_batches())

    def write_members(self, name, count):
        chunks = (data.generate_members(first, min(CHUNK, count - first)) for first in range(0, count, CHUNK))
        write(self.directory / name, (batch for chunk in chunks for batch in chunk.to_batches()))
        os.utime(self.directory / name, (0, 0))  # long complete, so the flow doesn't wait for it
        return self.directory / name

    def run(self, command, warehouse=None, **keys):
        """Into a new warehouse unless one is given."""
        self.warehouse = warehouse or self.postgresql.create_database()
        self.warehouse.run_sql("CHECKPOINT")
        shutil.rmtree(self.directory / "output", ignore_errors=True)
        keys |= {"connection__pos": self.pos.url, "connection__warehouse": self.warehouse.url}
        return measure(
            command, self.env | {f"SUBJOB_{key.upper()}": str(value) for key, value in keys.items()}
        )

    def read_customers(self):
        with connect(self.warehouse.url, "warehouse") as warehouse:
            return read_table(warehouse, "customer_360", COMPARED_COLUMNS).sort_by("customer_id")

    def check_report(self, published):
        """The report has one object on each line. It is read in pieces, because it may be very large."""
        names, offset = ["customer_id", "tier", "ltv"], 0
        with next((self.directory / "output").glob("*.json")).open() as report:
            while lines := list(islice(report, 100_000)):
                rows = json.loads(f"[{''.join(lines).strip().strip('[],')}]", parse_float=str)
                expected = published[offset : offset + len(rows)]
                for name in names:
                    assert [row[name] for row in rows] == expected[name].cast("string").to_pylist()
                offset += len(rows)
        assert offset == len(published)

    def read_step_seconds(self):
        rows = self.warehouse.run_sql(
            """SELECT step_name, duration_ms / 1000.0 FROM etl_events WHERE kind = 'end' AND step_name <> ''
            AND root_id = (SELECT root_id FROM etl_events ORDER BY event_id DESC LIMIT 1) ORDER BY event_id"""
        )
        return {step: float(seconds) for step, seconds in rows}

    def record_result(self, work, ours, peer="", peer_seconds=None, seconds=None):
        seconds = ours.seconds if seconds is None else seconds
        row = {"Work": work, "Seconds": f"{seconds:.1f}", "Peak MB": f"{ours.megabytes:,.0f}", "Beside": peer}
        row["Its seconds"] = f"{peer_seconds:.1f}" if peer else ""
        row["Time ratio"] = f"{seconds / peer_seconds:.2f}" if peer else ""
        self.results.append(row)
        print(*self.results[-1].values(), sep=" | ", file=sys.stderr)

    def compare_with_scripts(self, members, plain_runs, runs):
        """Our run comes last, so its warehouse is there for the next day."""
        scripts = {}
        for name, command, count in [
            ("plain script", PLAIN, plain_runs),
            ("Polars script", self.polars, runs),
        ]:
            if count:
                scripts[name] = select_fastest(self.run(command) for _ in range(count)), self.read_customers()
        ours = select_fastest(self.run(FLOW) for _ in range(runs))
        published = self.read_customers()
        self.check_report(published)
        self.steps[f"{members:,}"] = self.read_step_seconds()
        for name, (script, expected) in scripts.items():
            check_same_customers(published, expected)
            self.record_result(
                f"{members:,} members, first load",
                ours,
                f"{name}, {script.megabytes:,.0f} MB",
                script.seconds,
            )
        return ours

    def run_next_day(self, members, first):
        """1% of the members buy again, and every rate is a day old."""
        self.insert_sales(members * data.SALES_PER_MEMBER, members // 100, members)
        self.warehouse.run_sql(
            # An UPDATE would be slower, and would leave the old rows in the table.
            "ALTER TABLE etl_customer_360_rates ALTER fetched_at TYPE timestamp"
            " USING fetched_at - interval '1 day'",
            "VACUUM ANALYZE",  # as autovacuum would overnight
        )
        second = self.run(FLOW, self.warehouse)
        self.steps[f"{members:,}, next day"] = self.read_step_seconds()
        self.record_result(
            f"{members:,} members, the next day, 1% changed", second, "the first load", first.seconds
        )


def check_same_customers(ours, theirs):
    # The scripts ask the API under an upper-case id even where the POS has only a lower-case one.
    ids = pc.utf8_upper(ours["customer_id"])
    lower = ids.filter(pc.not_equal(ids, ours["customer_id"]))
    assert len(ours) == len(theirs) and len(lower) <= len(ids) // 1_000
    comparable = theirs.filter(pc.invert(pc.is_in(theirs["customer_id"], lower)))
    assert ours.filter(pc.equal(ids, ours["customer_id"])) == comparable, "the tables differ"


def select_fastest(runs):
    return min(runs, key=lambda run: run.seconds)


def run_million(bench, rows, plain_runs=1):
    with bench.create_shop(rows):
        bench.run_next_day(rows, bench.compare_with_scripts(rows, plain_runs, runs=3))
        bench.check_report(bench.read_customers())


def run_polars(bench, rows):
    """The case `run_million` without the plain script, which takes most of its time."""
    run_million(bench, rows, plain_runs=0)


def run_small(bench, rows):
    with bench.create_shop(rows // 10):
        bench.compare_with_scripts(rows // 10, plain_runs=3, runs=3)


def run_xlsx(bench, rows):
    with bench.create_shop(rows // 5):
        path = bench.write_members("members.xlsx", rows // 5)
        from_csv, expected = select_fastest(bench.run(FLOW) for _ in range(2)), bench.read_customers()
        from_xlsx = select_fastest(bench.run(FLOW, input_file_path=path) for _ in range(2))
        assert bench.read_customers() == expected
        bare = min(float(measure([sys.executable, "-c", BARE_READ, path]).output) for _ in range(2))
        work = f"{rows // 5:,} members from .xlsx: time on top of the CSV run ({from_csv.seconds:.1f} s)"
        bench.record_result(
            work, from_xlsx, "python-calamine's bare read", bare, from_xlsx.seconds - from_csv.seconds
        )


def run_demo(bench, rows):
    def measure_twice(command, env):
        return select_fastest(measure(command, env) for _ in range(2))

    serverless_environment = {"PREFECT_HOME": str(bench.directory / "alone"), "PREFECT_API_URL": ""}
    serverless_environment["PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS"] = "120"
    measure([sys.executable, "-c", BARE_FLOW], serverless_environment)  # makes Prefect's database
    peer = (
        "an empty flow on Prefect's temporary server",
        measure_twice([sys.executable, "-c", BARE_FLOW], serverless_environment).seconds,
    )
    bench.record_result(
        "The demo (two runs)",
        measure_twice([*SUBJOB, "demo", "--dir", bench.directory / "demo"], serverless_environment),
        *peer,
    )
    with bench.create_shop(2_000):
        served, bench.env = bench.env, bench.env | serverless_environment
        bench.record_result(
            "2,000 members, no Prefect server", select_fastest(bench.run(FLOW) for _ in range(2)), *peer
        )
        bench.env = served


def run_gets(bench, rows):
    with (
        bench.create_shop(rows // 92),
        serve_in_subprocess(latency=LATENCY, has_bulk_endpoint=False) as url,
    ):  # 92% are published
        for concurrency in (32, 200):
            ours = bench.run(FLOW, api_base_url=url, api_concurrency=concurrency)
            calls = len(bench.read_customers())
            work = f"{calls:,} lookups of 200 ms, {concurrency} at once (whole run: {ours.seconds:.1f} s)"
            ideal, seconds = calls * LATENCY / concurrency, bench.read_step_seconds()["look-up-rates"]
            bench.record_result(work, ours, "calls × latency ÷ concurrency", ideal, seconds)


def run_huge(bench, rows):
    members = rows * 10
    with bench.create_shop(members):
        first = bench.run(FLOW)
        bench.steps[f"{members:,}"] = bench.read_step_seconds()
        bench.record_result(f"{members:,} members, first load", first)
        bench.run_next_day(members, first)
        bench.check_report(bench.read_customers())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="members; the other cases scale with it")
    parser.add_argument(
        "--cases", nargs="+", choices=CASES, default=CASES[:4], help="default: the first four"
    )
    options = parser.parse_args()
    for name in [name for name in os.environ if name.startswith(("SUBJOB_", "PREFECT_"))]:
        del os.environ[name]
    with ExitStack() as stack:
        bench = Customer360Benchmark(stack)
        for case in options.cases:
            globals()[f"run_{case}"](bench, options.rows)
    print(f"{describe_machine()}\n")
    print_table(bench.results)
    if bench.steps:
        names = next(iter(bench.steps.values()))
        print_table(
            [{"Step": n} | {run: f"{seconds[n]:.1f}" for run, seconds in bench.steps.items()} for n in names]
        )


if __name__ == "__main__":
    main()
