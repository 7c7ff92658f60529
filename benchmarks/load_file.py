"""load-file into PostgreSQL, beside its peers: `python -m benchmarks.load_file [--format F] [--rows N]`."""

import argparse
import csv
import json
import random
import sys
import tempfile
from datetime import date, timedelta
from pathlib import Path
from xml.sax.saxutils import escape

from benchmarks.harness import SUBJOB, describe_machine, measure, print_table
from tests.support import servers
from tests.support.databases import ScratchDatabase
from tests.support.programs import find_program

COLUMNS = "id bigint, customer text, name text, city text, quantity bigint, amount numeric(18, 2), day date"
NAMES = ["Nguyễn Văn An", "Trần Thị Bình", "Lê Hoàng Cúc", "Zoé Lefèvre", "Liam O'Neil", '"Roy, Léa"']
CITIES = ["Hà Nội", "Huế", "Đà Nẵng", "Hồ Chí Minh", "Lyon", ""]
CHECKSUM = "SELECT count(*), sum(hashtextextended(t::text, 0)) FROM orders AS t"


def write_orders(path, rows):
    draw = random.Random(1).randrange
    days = [str(date(2024, 1, 1) + timedelta(n)) for n in range(1000)]
    with path.open("w", encoding="utf-8") as file:
        file.write("id,customer,name,city,quantity,amount,day\n")
        file.writelines(
            f"{n},C{draw(10**6):07},{NAMES[draw(6)]},{CITIES[draw(6)]},{draw(1, 50)},"
            f"{draw(10**7)}.{draw(100):02},{days[draw(1000)]}\n"
            for n in range(rows)
        )


def format_json(order):
    values = {name: json.dumps(text or None, ensure_ascii=False) for name, text in order.items()}
    values |= {name: order[name] for name in ("id", "quantity", "amount")}
    return "{" + ", ".join(f'"{name}": {value}' for name, value in values.items()) + "}"


def format_xml(order):
    return (
        "<order>" + "".join(f"<{name}>{escape(text)}</{name}>" for name, text in order.items()) + "</order>"
    )


FORMATS = {  # the peer; how a record is written; what comes before, between and after the records
    "jsonl": ("pyarrow.json", format_json, "", "\n", "\n"),
    "json": ("ijson", format_json, "[\n", ",\n", "\n]\n"),
    "xml": ("lxml", format_xml, "<orders>\n", "\n", "\n</orders>\n"),
}


def convert_file(path, file_format):
    _, format_record, before, between, after = FORMATS[file_format]
    new_path = path.with_suffix(f".{file_format}")
    with path.open(encoding="utf-8") as source, new_path.open("w", encoding="utf-8") as file:
        orders = enumerate(csv.DictReader(source))
        file.writelines((between if number else before) + format_record(order) for number, order in orders)
        file.write(after)
    return new_path


def build_peer_command(path, url):
    if path.suffix == ".csv":
        return "psql \\copy", [
            find_program("psql"),
            url,
            "-c",
            f"\\copy orders FROM '{path}' (FORMAT csv, HEADER)",
        ]
    peer = FORMATS[path.suffix[1:]][0]
    return f"{peer} into COPY", [sys.executable, "-m", "benchmarks.load_file_peers", peer, path, url]


def compare(database, prefect_api, directory, file_format, rows, runs):
    path = Path(directory, "orders.csv")
    write_orders(path, rows)
    path = path if file_format == "csv" else convert_file(path, file_format)
    environment = {
        "PREFECT_API_URL": prefect_api,
        "PREFECT_HOME": directory,
        "SUBJOB_OUTPUT_DIR": directory,
        "SUBJOB_CONNECTION__PG": database.url,
    }
    load = [*SUBJOB, "run", "load-file", "-p", f"file={path}", "-p", "target=pg", "-p", "if_exists=append"]
    peer, copy = build_peer_command(path, database.url)
    methods = {  # the command, and whether the table exists before it
        peer: (copy, True),
        "load-file, into a table that exists": (load, True),
        "load-file, discovering the types first": (load, False),
    }
    measured, checksums = {method: [] for method in methods}, set()
    for _ in range(runs):
        for method, (command, has_table) in methods.items():
            create = [f"CREATE TABLE orders ({COLUMNS})"] if has_table else []
            database.run_sql("DROP TABLE IF EXISTS orders", *create, "CHECKPOINT")
            measured[method].append(measure(command, environment))
            checksums.update(database.run_sql(CHECKSUM))
    assert [count for count, _ in checksums] == [rows], "the tables differ"
    best = {method: min(results, key=lambda result: result.seconds) for method, results in measured.items()}
    return [
        {
            "Format": file_format,
            "Rows": f"{rows:,}",
            "Way": method,
            "Seconds": f"{result.seconds:.1f}",
            "× peer": f"{result.seconds / next(iter(best.values())).seconds:.2f}",
            "Client's CPU seconds": f"{result.cpu_seconds:.1f}",
            "Peak MB": f"{result.megabytes:.0f}",
        }
        for method, result in best.items()
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--format", choices=["csv", *FORMATS], nargs="+", default=["csv"])
    parser.add_argument("--rows", type=int, help="default: 10 million for CSV, and 2 million for the others")
    parser.add_argument("--runs", type=int, default=2, help="the quickest counts")
    arguments = parser.parse_args()
    with (
        servers.start_postgresql() as url,
        servers.start_prefect_server() as api,
        tempfile.TemporaryDirectory() as directory,
    ):
        table = []
        for file_format in arguments.format:
            max_rows = arguments.rows or (10_000_000 if file_format == "csv" else 2_000_000)
            for rows in (max_rows // 10, max_rows):
                table += compare(ScratchDatabase(url), api, directory, file_format, rows, arguments.runs)
    print(f"{describe_machine()}\n")
    print_table(table)


if __name__ == "__main__":
    main()
