"""copy-tables and verify-tables beside their peers.

python -m benchmarks.copy_tables [--rows N] [--rounds N] [--parts PART,…] [--peers floor,pgloader,dlt]

copy        MariaDB to PostgreSQL, beside --peers
postgresql  PostgreSQL to PostgreSQL, beside pg_dump | psql
mariadb     MariaDB to MariaDB, beside mariadb-dump | mariadb
sqlite      SQLite to PostgreSQL, beside pgloader (a fifth of the rows)
verify      verify-tables beside the copy that it checks (a fifth of the rows)
others      dump, load, the way back and a slow target (a tenth of the rows)
small       many small tables
"""

import argparse
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.copy_tables_methods import (
    IN_MARIADB,
    IN_POSTGRESQL,
    IN_SQLITE,
    TOTALS,
    CopyBenchmark,
    drop_database,
)
from benchmarks.harness import describe_machine, print_table
from tests.support import servers
from tests.support.databases import ScratchDatabase

SLOW_TARGET = """
    CREATE FUNCTION delay_insert() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN PERFORM pg_sleep(0.5); RETURN NULL; END';
    CREATE TRIGGER delay_insert BEFORE INSERT ON orders EXECUTE FUNCTION delay_insert()"""
PARTS = ["copy", "postgresql", "mariadb", "sqlite", "verify", "others", "small"]


def build_row(name, measured, **extra_cells):
    return {
        "Run": name,
        "Seconds": f"{measured.seconds:.1f}",
        **extra_cells,
        "Client CPU seconds": f"{measured.cpu_seconds:.1f}",
        "Peak MB": f"{measured.megabytes:.0f}",
    }


def run_interleaved(title, runs, rounds):
    """The runs alternate, since a server's first large load also pays for growing its log."""
    results = {name: [] for name in runs}
    for name in [*runs] * rounds:
        results[name].append(runs[name]())
    medians = {
        name: sorted(measurements, key=lambda run: run.seconds)[rounds // 2]
        for name, measurements in results.items()
    }
    lines = []
    for name, median in medians.items():
        extra_cells = {
            "Time ÷ copy-tables'": f"{median.seconds / medians['copy-tables'].seconds:.2f}",
            "Each round": ", ".join(f"{run.seconds:.1f}" for run in results[name]),
        }
        lines.append(build_row(name, median, **extra_cells))
    print(f"{title}: the median run\n")
    print_table(lines)


def build_runs(bench, peers, source, server, expected):
    """The runs that copy the source to a new database on the server: copy-tables, and the peers."""
    methods = {"copy-tables": bench.copy, **peers}
    return {
        name: partial(bench.run_and_verify, method, source, server, expected)
        for name, method in methods.items()
    }


def time_mariadb_to_postgresql(bench, rows, rounds, peer_names):
    source = bench.create_orders(rows)
    peers = {name: getattr(bench, f"copy_with_{name}") for name in peer_names}
    runs = build_runs(bench, peers, source, bench.postgresql, source.run_sql(TOTALS))
    run_interleaved(f"{rows:,} rows, MariaDB to PostgreSQL", runs, rounds)
    drop_database(bench.mariadb, source)


def time_postgresql_to_postgresql(bench, rows, rounds):
    orders, source = bench.create_orders(rows), bench.postgresql.create_database()
    bench.copy(orders, source)
    source.run_sql("VACUUM ANALYZE orders")  # or the first way to read it would do part of this work
    runs = build_runs(
        bench, {"pg_dump to psql": bench.copy_with_pg_dump}, source, bench.postgresql, orders.run_sql(TOTALS)
    )
    drop_database(bench.mariadb, orders)
    run_interleaved(f"{rows:,} rows, PostgreSQL to PostgreSQL", runs, rounds)
    drop_database(bench.postgresql, source)


def time_mariadb_to_mariadb(bench, rows, rounds):
    source = bench.create_orders(rows)
    peers = {"mariadb-dump to mariadb": bench.copy_with_mariadb_dump}
    runs = build_runs(bench, peers, source, bench.mariadb, source.run_sql(TOTALS))
    run_interleaved(f"{rows:,} rows, MariaDB to MariaDB", runs, rounds)
    drop_database(bench.mariadb, source)


def time_sqlite_to_postgresql(bench, rows, rounds):
    orders, source = bench.create_orders(rows), ScratchDatabase(f"sqlite:///{bench.directory / 'orders.db'}")
    source.run_sql(f"CREATE TABLE orders ({IN_SQLITE})")
    bench.run_flow("copy-tables", "if_exists=append", source=orders, target=source)
    runs = build_runs(
        bench, {"pgloader": bench.copy_with_pgloader}, source, bench.postgresql, orders.run_sql(TOTALS)
    )
    drop_database(bench.mariadb, orders)
    run_interleaved(f"{rows:,} rows, SQLite to PostgreSQL", runs, rounds)


def time_verification(bench, rows, rounds):
    source, target = bench.create_orders(rows), bench.postgresql.create_database()
    bench.copy(source, target)
    run = partial(bench.run_flow, "verify-tables", source=source, target=target)
    runs = build_runs(bench, {}, source, bench.postgresql, source.run_sql(TOTALS)) | {"verify-tables": run}
    run_interleaved(f"{rows:,} rows, MariaDB and PostgreSQL", runs, rounds)
    target.run_sql("UPDATE orders SET weight = weight * (1 + 2 ^ -52::float8) WHERE id = 1")
    different = run(code=15)
    assert "key id=1 differs in weight" in different.output
    print_table([build_row("verify-tables, after a change in one float's last digit", different)])
    drop_database(bench.mariadb, source)
    drop_database(bench.postgresql, target)


def time_dump_and_load(bench, rows):
    source, dump = bench.create_orders(rows), bench.directory / "dump"
    loaded, back, slow = (
        bench.postgresql.create_database(),
        bench.mariadb.create_database(),
        bench.postgresql.create_database(),
    )
    slow.run_sql(f"CREATE TABLE orders ({IN_POSTGRESQL})", SLOW_TARGET)
    results = {}
    for file_format in ("csv", "parquet"):
        directory_parameter = f"directory={dump / file_format}"
        results[f"dump-tables, MariaDB to {file_format}"] = bench.run_flow(
            "dump-tables", directory_parameter, f"format={file_format}", source=source
        )
        loaded.run_sql("DROP TABLE IF EXISTS orders")
        results[f"load-tables, {file_format} to PostgreSQL"] = bench.run_flow(
            "load-tables", directory_parameter, target=loaded
        )
    results["copy-tables, PostgreSQL to MariaDB"] = bench.copy(loaded, back)
    results["copy-tables into a slow PostgreSQL"] = bench.run_flow(
        "copy-tables", "if_exists=append", source=source, target=slow
    )
    assert source.run_sql(TOTALS) == back.run_sql(TOTALS) == slow.run_sql(TOTALS)
    print(f"{rows:,} rows\n")
    print_table([build_row(name, measurement) for name, measurement in results.items()])


def time_small_tables(bench, peer_names):
    results = {}
    for count in (1, 200):
        source = bench.create_orders(100)
        source.run_sql(
            "SELECT 1", *(f"CREATE TABLE t{n} ({IN_MARIADB}) SELECT * FROM orders" for n in range(1, count))
        )
        for name, method in {"copy-tables": bench.copy, "pgloader": bench.copy_with_pgloader}.items():
            if name in ("copy-tables", *peer_names):
                measured = bench.run_and_verify(method, source, bench.postgresql, source.run_sql(TOTALS))
                results[f"{name}, {count} of them"] = measured
    print("Tables of 100 rows, MariaDB to PostgreSQL\n")
    print_table([build_row(name, measurement) for name, measurement in results.items()])


def require_programs(parts, peer_names):
    of_peers = {"pgloader": ["pgloader"], "dlt": ["uv"], "floor": ["mariadb", "psql"]}
    of_parts = {
        "copy": [program for peer in peer_names for program in of_peers[peer]],
        "postgresql": ["pg_dump", "psql"],
        "mariadb": ["mariadb-dump", "mariadb"],
        "sqlite": ["pgloader"],
        "small": ["pgloader"] if "pgloader" in peer_names else [],
    }
    for part in parts:
        if part not in PARTS:
            sys.exit(f"There is no part {part}. Choose from {', '.join(PARTS)}.")
        for program in of_parts.get(part, []):
            if not shutil.which(program):
                sys.exit(f"{program} was not found: install it, or choose other --parts or --peers.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--other-rows", type=int, help="the rows of the parts sqlite, verify and others")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--parts", default=",".join(PARTS))
    parser.add_argument("--peers", default="floor,pgloader,dlt")
    options = parser.parse_args()
    rows, rounds, other_rows = options.rows, options.rounds, options.other_rows
    parts, peer_names = options.parts.split(","), options.peers.split(",")
    require_programs(parts, peer_names)
    print(f"{describe_machine()}\n")
    with (
        servers.start_mariadb("--innodb-buffer-pool-size=2G") as mariadb,
        servers.start_postgresql("--max_wal_size=4GB") as postgresql,
        servers.start_prefect_server() as api_url,
        tempfile.TemporaryDirectory(prefix="subjob-") as directory,
    ):
        bench = CopyBenchmark(ScratchDatabase(mariadb), ScratchDatabase(postgresql), api_url, Path(directory))
        bench.copy(
            bench.create_orders(1), bench.postgresql.create_database()
        )  # a new server's first run is slower
        runs = {
            "copy": lambda: time_mariadb_to_postgresql(bench, rows, rounds, peer_names),
            "postgresql": lambda: time_postgresql_to_postgresql(bench, rows, rounds),
            "mariadb": lambda: time_mariadb_to_mariadb(bench, rows, rounds),
            "sqlite": lambda: time_sqlite_to_postgresql(bench, other_rows or rows // 5, rounds),
            "verify": lambda: time_verification(bench, other_rows or rows // 5, rounds),
            "others": lambda: time_dump_and_load(bench, other_rows or rows // 10),
            "small": lambda: time_small_tables(bench, peer_names),
        }
        for part in parts:
            runs[part]()


if __name__ == "__main__":
    main()
