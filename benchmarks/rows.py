"""A job on `subjob.rows`, beside a hand-written script: `python -m benchmarks.rows [--rows N]`."""

import argparse
import hashlib
import os
import random
import re
import statistics
import sys
import tempfile
from datetime import date, timedelta
from pathlib import Path

from benchmarks.harness import describe_machine, measure, print_table
from tests.support import servers
from tests.support.databases import ScratchDatabase

PRODUCTS = 100_000
TABLE = "CREATE TABLE priced (id bigint, day date, name text, total numeric(12, 2))"
CHECKSUM = "SELECT count(*), sum(hashtextextended(t::text, 0)) FROM priced AS t"


def write_inputs(directory, rows):
    draw = random.Random(1).randrange
    days = [str(date(2024, 1, 1) + timedelta(n)) for n in range(1000)]
    products = (f"{n},Product {n},{draw(1000)}.{draw(100):02}\n" for n in range(PRODUCTS))
    Path(directory, "products.csv").write_text("id,name,price\n" + "".join(products))
    with Path(directory, "orders.csv").open("w") as file:
        file.write("id,product_id,quantity,day,note\n")
        file.writelines(
            f"{n},{draw(PRODUCTS)},{draw(1, 11)},{days[draw(1000)]},Note {n}\n" for n in range(rows)
        )
    for name in ("products.csv", "orders.csv"):
        os.utime(Path(directory, name), (0, 0))  # long complete, so the reader doesn't wait for it


def run(method, directory, target, environment):
    """The seconds of the work itself, without start-up, and the process's peak memory."""
    result = measure([sys.executable, "-m", "benchmarks.rows_job", method, directory, target], environment)
    return float(re.findall(r"^\d+\.\d+$", result.output, re.MULTILINE)[-1]), result.megabytes


def compare(database, directory, environment, rows, runs):
    file = Path(directory, "priced.csv")
    for name, target in {"CSV": str(file), "PostgreSQL": database.url}.items():
        results, checksums = {"script": [], "subjob": []}, set()
        for method in [*results] * runs:
            database.run_sql("DROP TABLE IF EXISTS priced", TABLE, "CHECKPOINT")
            results[method].append(run(method, directory, target, environment))
            checksums.add(
                hashlib.sha256(file.read_bytes()).digest() if name == "CSV" else database.run_sql(CHECKSUM)[0]
            )
        assert len(checksums) == 1, "the results differ"
        script, ours = (
            statistics.median(seconds for seconds, _ in measurements) for measurements in results.values()
        )
        yield {
            "Rows": f"{rows:,}",
            "To": name,
            "Script, seconds": f"{script:.1f}",
            "Subjob, seconds": f"{ours:.1f}",
            "× the script": f"{ours / script:.2f}",
            "Subjob's peak MB": f"{max(megabytes for _, megabytes in results['subjob']):.0f}",
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--runs", type=int, default=3, help="at a tenth of the rows; the median counts")
    arguments = parser.parse_args()
    with (
        servers.start_postgresql() as url,
        servers.start_prefect_server() as api,
        tempfile.TemporaryDirectory() as directory,
    ):
        environment = {
            "PREFECT_API_URL": api,
            "PREFECT_HOME": directory,
            "SUBJOB_OUTPUT_DIR": directory,
            "SUBJOB_CONNECTION__PG": url,
        }
        table = []
        for rows, runs in ((arguments.rows // 10, arguments.runs), (arguments.rows, 1)):
            write_inputs(directory, rows)
            table += compare(ScratchDatabase(url), directory, environment, rows, runs)
        seconds, megabytes = run("subjob", directory, "sort", environment)
    print(f"{describe_machine()}\n")
    print_table(table)
    print(f"Sorting {arguments.rows:,} rows: {seconds:.0f} seconds, {megabytes:.0f} MB.")


if __name__ == "__main__":
    main()
