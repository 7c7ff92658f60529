"""Change data capture: the time of a sync by table size, a backlog beside a copy, and the cost to writers."""

import argparse
import statistics
import tempfile
import time
from contextlib import ExitStack

from benchmarks.harness import SUBJOB, describe_machine, measure, print_table
from tests.support import servers
from tests.support.cdc import Mirror, open_session, prepare_source
from tests.support.databases import ENGINES, ScratchDatabase

TABLE = """CREATE TABLE sales (
    id bigint PRIMARY KEY, customer varchar(12), quantity int, amount decimal(12, 2), note varchar(80),
    day date, timestamp {timestamp}, version int
)"""
NUMBERS = {
    "mysql": "(SELECT seq AS n FROM seq_{first}_to_{last}) AS numbers",
    "postgresql": "generate_series({first}::bigint, {last}) AS n",
    "sqlite": "(WITH RECURSIVE up(n) AS (SELECT {first} UNION ALL SELECT n + 1 FROM up WHERE n < {last}) "
    "SELECT n FROM up)",
}
SINGLE_WRITES = 3_000
ROUNDS = 3
PARTS = ["size", "backlog", "writers"]


def create_sales_table(source):
    source.run_sql(TABLE.format(timestamp="timestamp" if source.engine == "postgresql" else "datetime"))


def build_insert_sql(source, first, last):
    text = "CONCAT('{}', {})" if source.engine == "mysql" else "'{}' || ({})"
    values = [
        text.format("C", "n % 99991"),
        "n % 7",
        "n % 9973 * 0.25",
        text.format("A note on the sale ", "n"),
    ]
    numbers = NUMBERS[source.engine].format(first=first, last=last)
    values += ["'2027-01-31'", "'2027-01-31 12:00:00'", "0"]
    return f"INSERT INTO sales SELECT n, {', '.join(values)} FROM {numbers}"


class ReplicationPair:
    """A source of this many rows, and the flows as whole processes."""

    def __init__(self, source, target, rows, api_url):
        self.mirror, self.rows, self.last_id = Mirror(prepare_source(source), target), rows, rows
        self.environment = {"PREFECT_API_URL": api_url, "SUBJOB_CONNECTION__A": source.url}
        create_sales_table(source)
        source.run_sql(build_insert_sql(source, 1, rows))
        self.mirror.set_up()

    def run_flow(self, flow, target=None):
        command = [*SUBJOB, "run", flow, "--context", "none", "-p", "source=a", "-p", "target=b"]
        command += ["-p", "subscriber=mirror"] * (flow == "cdc-sync")
        target = target or self.mirror.target
        if target.engine == "postgresql":  # so that no run pays for the one before
            target.run_sql("CHECKPOINT")
        return measure(command, self.environment | {"SUBJOB_CONNECTION__B": target.url})

    def change_rows(self, count, round_index=0):
        """Spread over the whole table: six updates to three inserts and one delete."""
        tenth = count // 10
        step = self.rows // tenth
        self.mirror.source.run_sql(
            f"DELETE FROM sales WHERE id % {step} = {round_index} AND id <= {self.rows}",
            f"UPDATE sales SET version = version + 1 WHERE id % {step} >= {step - 6} AND id <= {self.rows}",
            build_insert_sql(self.mirror.source, self.last_id + 1, self.last_id + 3 * tenth),
        )
        self.last_id += 3 * tenth

    def time_library_sync(self):
        start = time.perf_counter()
        [outcome] = self.mirror.sync().table_results
        assert outcome.reload is None
        return time.perf_counter() - start

    def time_syncs(self, count):
        """The medians of three, as a whole process and as the library's call alone."""
        self.run_flow("cdc-sync")
        process_seconds, library_seconds = [], []
        for round_index in range(3):
            self.change_rows(count, 2 * round_index)
            process_seconds.append(self.run_flow("cdc-sync").seconds)
            self.change_rows(count, 2 * round_index + 1)
            library_seconds.append(self.time_library_sync())
        return statistics.median(process_seconds), statistics.median(library_seconds)


def compare_table_sizes(create_database, engines, rows, api_url):
    changes = rows // 200
    small, large = (
        ReplicationPair(*map(create_database, engines), row_count, api_url)
        for row_count in (rows // 10, rows)
    )
    times = zip(
        ["whole process", "without start-up"],
        small.time_syncs(changes),
        large.time_syncs(changes),
        strict=True,
    )
    print_table(
        [
            {
                f"{changes:,} changes, {' to '.join(engines)}": label,
                f"In {small.rows:,} rows, s": f"{in_small:.2f}",
                f"In {large.rows:,} rows, s": f"{in_large:.2f}",
                "Ratio": f"{in_large / in_small:.2f}×",
            }
            for label, in_small, in_large in times
        ]
    )
    small.run_flow("verify-tables")
    large.run_flow("verify-tables")


def compare_backlog_with_copy(create_database, engines, rows, api_url):
    """Each round has tables of its own, since one backlog leaves room in the target for the next."""
    copied = ReplicationPair(*map(create_database, engines), rows // 2, api_url)
    rounds = {}
    for _ in range(ROUNDS):
        copy = copied.run_flow("copy-tables", create_database(engines[1]))
        rounds.setdefault((f"copy-tables, {copied.rows:,} rows", copied.rows), []).append(copy)
        pair = ReplicationPair(*map(create_database, engines), rows, api_url)
        pair.run_flow("cdc-sync")
        for round_index, count in enumerate((rows // 2, rows // 20)):
            pair.change_rows(count, round_index)
            work = f"cdc-sync, {count:,} changes in {rows:,} rows", count
            rounds.setdefault(work, []).append(pair.run_flow("cdc-sync"))
    pair.run_flow("verify-tables")
    medians = {work: statistics.median(run.seconds for run in runs) for work, runs in rounds.items()}
    copy_speed = copied.rows / next(iter(medians.values()))
    print_table(
        [
            {
                "Work": work,
                "Seconds, the median": f"{medians[work, count]:.1f}",
                "Each round": ", ".join(f"{run.seconds:.1f}" for run in runs),
                "MB": f"{max(run.megabytes for run in runs):.0f}",
                "Rows a second, against the copy": f"{count / medians[work, count] / copy_speed:.2f}×",
            }
            for (work, count), runs in rounds.items()
        ]
    )


def iter_write_times(source, rows, is_captured):
    create_sales_table(prepare_source(source))
    if is_captured:
        Mirror(source, None).set_up()
    single = "INSERT INTO sales VALUES (-{}, 'C1', 1, 0.25, 'A note', '2027-01-31', '2027-01-31 12:00:00', 0)"
    work = {
        f"{SINGLE_WRITES:,} INSERTs, each committed": [single.format(n + 1) for n in range(SINGLE_WRITES)],
        f"One INSERT of {rows:,} rows": [build_insert_sql(source, 1, rows)],
        "One UPDATE of them": ["UPDATE sales SET version = 1 WHERE id > 0"],
    }
    with open_session(source) as run:
        for name, statements in work.items():
            start = time.perf_counter()
            for statement in statements:
                run(statement)
            yield name, time.perf_counter() - start


def measure_trigger_overhead(create_database, rows):
    table = {}
    for engine in ENGINES:
        bare, captured = (
            dict(iter_write_times(create_database(engine), rows, is_captured))
            for is_captured in (False, True)
        )
        for name in bare:
            ratio = f"{captured[name] / bare[name]:.1f}× ({bare[name]:.2f} s to {captured[name]:.2f} s)"
            table.setdefault(name, {"Time with triggers, against without": name})[engine] = ratio
    print_table(list(table.values()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000, help="of the large table")
    parser.add_argument("--source", choices=ENGINES, default="mysql")
    parser.add_argument("--target", choices=ENGINES, default="postgresql")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    print(f"{describe_machine()}\n")
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="subjob-"))
        server_by_engine = {
            "mysql": ScratchDatabase(
                stack.enter_context(servers.start_mariadb("--innodb-buffer-pool-size=1G"))
            ),
            "postgresql": ScratchDatabase(
                stack.enter_context(servers.start_postgresql("--shared_buffers=512MB"))
            ),
        }

        def create_database(engine):
            if engine == "sqlite":
                return ScratchDatabase(f"sqlite:///{tempfile.mkdtemp(dir=directory)}/sales.db")
            return server_by_engine[engine].create_database()

        api_url = stack.enter_context(servers.start_prefect_server())
        for part, compare in {"size": compare_table_sizes, "backlog": compare_backlog_with_copy}.items():
            if part in options.parts:
                compare(create_database, [options.source, options.target], options.rows, api_url)
        if "writers" in options.parts:
            measure_trigger_overhead(create_database, options.rows // 10)


if __name__ == "__main__":
    main()
