"""The table that copy_tables.py copies, and the methods that copy it: Subjob's and its peers'."""

import shlex
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import sqlalchemy as sa

from benchmarks.harness import DLT_SETTINGS, SUBJOB, install_peer, measure
from tests.support.databases import ScratchDatabase

COLUMNS = """id bigint PRIMARY KEY, customer_id int NOT NULL, code varchar(20) NOT NULL, note varchar(200),
    amount decimal(12,2) NOT NULL, weight {double}, ordered_on date NOT NULL,
    updated_at {timestamp} NOT NULL"""
IN_MARIADB = COLUMNS.format(double="double", timestamp="datetime(6)")
IN_POSTGRESQL = COLUMNS.format(double="float8", timestamp="timestamp")
IN_SQLITE = COLUMNS.format(double="double", timestamp="datetime").replace("bigint", "integer")
ROWS = """SELECT seq, CRC32(seq) % 1000000, CONCAT('C', LPAD(seq % 9999991, 9, '0')),
    IF(seq % 10, CONCAT('Giao hàng ', LEFT(MD5(seq), 8 + seq % 24)), NULL), CRC32(-seq) % 100000000 / 100,
    CRC32(seq + 1) % 100000 / 64, DATE '2020-01-01' + INTERVAL seq % 2500 DAY,
    TIMESTAMP '2020-01-01 00:00:00' + INTERVAL seq * 7000003 MICROSECOND FROM seq_1_to_{rows}"""
TOTALS = """SELECT count(*), sum(id), sum(customer_id), max(code), count(note),
    sum(char_length(note)), sum(amount), sum(weight), max(ordered_on) FROM orders"""
DLT_PACKAGES = [
    "dlt[postgres,parquet,sql-database]",
    "connectorx",
    "adbc-driver-postgresql",
    "pymysql",
    "numpy",
]


def _build_client_command(program, database):
    url = sa.make_url(database.url)
    login = f"-h {url.host} -P {url.port} -u {url.username} -p{url.password}"
    return f"{program} {login} --default-character-set=utf8mb4 {url.database}"


@dataclass
class CopyBenchmark:
    mariadb: ScratchDatabase
    postgresql: ScratchDatabase
    api_url: str
    directory: Path

    def create_orders(self, rows):
        source = self.mariadb.create_database()
        source.run_sql(f"CREATE TABLE orders ({IN_MARIADB})", f"INSERT INTO orders {ROWS.format(rows=rows)}")
        return source

    def run_flow(self, flow, *parameters, code=0, **connections):
        """Run a flow, which must end with this return code."""
        keys = {f"SUBJOB_CONNECTION__{name.upper()}": database.url for name, database in connections.items()}
        settings = {"PREFECT_API_URL": self.api_url, "PREFECT_HOME": str(self.directory / "prefect")}
        assignments = [*parameters, *(f"{name}={name}" for name in connections)]
        command = [*SUBJOB, "run", flow, *(word for assignment in assignments for word in ("-p", assignment))]
        return measure(f"{shlex.join(command)}; test $? = {code}" if code else command, keys | settings)

    def copy(self, source, target):
        return self.run_flow("copy-tables", source=source, target=target)

    def copy_with_floor(self, source, target):
        """The clients alone, knowing the table. Like copy-tables, it builds the key after the rows."""
        read = _build_client_command("mariadb", source)
        read += " --quick --batch --skip-column-names -e 'SELECT * FROM orders'"
        statements = [
            f"CREATE TABLE orders ({IN_POSTGRESQL.replace(' PRIMARY KEY', '')})",
            "\\copy orders FROM pstdin (NULL 'NULL')",
            "ALTER TABLE orders ADD PRIMARY KEY (id)",
        ]
        write = shlex.join(
            ["psql", target.url, "-v", "ON_ERROR_STOP=1", *(f"-c{statement}" for statement in statements)]
        )
        return measure(f"{read} | {write}")

    def copy_with_pg_dump(self, source, target):
        return measure(f"pg_dump {source.url} | psql {target.url} --quiet -v ON_ERROR_STOP=1")

    def copy_with_mariadb_dump(self, source, target):
        read = _build_client_command("mariadb-dump", source)
        return measure(f"{read} --single-transaction | {_build_client_command('mariadb', target)}")

    def copy_with_pgloader(self, source, target):
        script = self.directory / "pgloader.load"
        schema = sa.make_url(source.url).database
        rename = f"ALTER SCHEMA '{schema}' RENAME TO 'public'" if source.engine == "mysql" else ""
        script.write_text(
            f"LOAD DATABASE FROM {source.url.replace(':////', ':///')} INTO {target.url} {rename};"
        )
        return measure(["pgloader", "--root-dir", self.directory / "pgloader", script])

    @cached_property
    def dlt_python(self):
        return install_peer(self.directory / "dlt", DLT_PACKAGES)

    def copy_with_dlt(self, source, target):
        script = Path(__file__).with_name("copy_tables_dlt.py")
        with tempfile.TemporaryDirectory(dir=self.directory) as directory:
            command = [self.dlt_python, "-P", script, source.url, target.url, f"{directory}/pipelines"]
            return measure(command, DLT_SETTINGS | {"DLT_DATA_DIR": directory})

    def run_and_verify(self, method, source, server, expected):
        """Copy into a new database on this server, check its rows, and drop it."""
        target = server.create_database()
        self.postgresql.run_sql("CHECKPOINT")  # so that no method pays for the one before
        measured = method(source, target)
        assert target.run_sql(TOTALS) == expected, f"{method.__name__} gave other rows"
        drop_database(server, target)
        return measured


def drop_database(server, database):
    server.run_sql(f"DROP DATABASE {sa.make_url(database.url).database}")
