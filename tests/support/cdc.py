"""Change data capture through the library alone, for tests."""

import subprocess
from contextlib import contextmanager
from dataclasses import dataclass

import sqlalchemy as sa

from subjob.cdc import setup
from subjob.cdc.feed import acknowledge
from subjob.cdc.rows import read_pending_changes
from subjob.cdc.status import read_backlogs
from subjob.cdc.sync import sync
from subjob.databases import connect
from subjob.databases.operations.triggers import build_change_table_name
from subjob.tables.tables_file import TablesFile
from tests.support.databases import ScratchDatabase
from tests.support.programs import find_program
from tests.support.servers import create_plain_engine
from tests.support.tables import execute_ansi_sql, find_differences

ITEMS = "CREATE TABLE items (id int PRIMARY KEY, name varchar(20))"
THREE_ITEMS = "INSERT INTO items VALUES (1, 'a'), (2, 'b'), (3, 'c')"


def execute_with_foreign_keys(database, *statements):
    """Execute the statements as an application would, with foreign keys enforced."""
    return execute_ansi_sql(
        database, *["PRAGMA foreign_keys = ON"] * (database.engine == "sqlite"), *statements
    )


@contextmanager
def open_session(database):
    """Yield a function that executes a statement on one open connection."""
    with create_plain_engine(database.url).connect().execution_options(no_parameters=True) as connection:
        yield connection.exec_driver_sql


def run_script(database, text):
    """Run SQL through the engine's own client."""
    url = sa.make_url(database.url)
    if database.engine == "sqlite":
        with open_session(database) as run:
            run("SELECT 1").connection.connection.executescript(text)
        return
    mariadb = [
        "--no-defaults",
        "-h",
        url.host,
        f"-P{url.port}",
        f"-u{url.username}",
        f"-p{url.password}",
        url.database,
    ]
    command = {
        "mysql": ["mariadb", *mariadb],
        "postgresql": ["psql", "-X", "-vON_ERROR_STOP=1", database.url],
    }
    program, *arguments = command[database.engine]
    subprocess.run([find_program(program), *arguments], input=text, text=True, check=True)


def raise_interrupt(*_):
    raise KeyboardInterrupt


def prepare_source(database):
    if database.engine == "sqlite":
        database.run_sql("PRAGMA journal_mode = WAL")
    return database


@dataclass
class Mirror:
    source: ScratchDatabase
    target: ScratchDatabase
    subscriber: str = "mirror"
    tables_file: TablesFile | None = None

    def connect(self):
        return connect(self.source.url, "source", writable=True)

    def start(self, *statements, tables=None):
        """Create the source's tables, subscribe to them and copy them."""
        if statements:
            execute_with_foreign_keys(self.source, *statements)
        self.set_up(tables)
        self.sync_and_verify(tables=tables)
        return self

    def start_job(self, *statements):
        """Like `start`, for a subscriber whose changes a job reads."""
        if statements:
            execute_with_foreign_keys(self.source, *statements)
        self.set_up()
        self.acknowledge(self.take())
        return self

    def set_up(self, tables=None, **options):
        with self.connect() as db:
            return setup.set_up(db, self.subscriber, tables, tables_file=self.tables_file, **options)

    def remove(self, **options):
        with self.connect() as db:
            return setup.remove(db, self.subscriber, **options)

    def sync(self, *options, force=False):
        with self.connect() as db, connect(self.target.url, "target", writable=True) as target:
            return sync(db, target, self.subscriber, *options, force=force)

    def sync_and_verify(self, *statements, tables=None, repairs=False):
        """Change the source, sync, and check that every value agrees. Return the results by table."""
        if statements:
            execute_with_foreign_keys(self.source, *statements)
        synced = self.sync()
        assert synced.errors == {}
        # A repair would hide a change that was missed.
        assert repairs or not any(outcome.is_repair for outcome in synced.table_results)
        assert find_differences(self.source, self.target, patterns=tables, tables_file=self.tables_file) == []
        return {outcome.table: outcome for outcome in synced.table_results}

    def repair(self, *statements):
        return self.sync_and_verify(*statements, repairs=True)

    def take(self, limit=10_000):
        with self.connect() as db:
            return read_pending_changes(db, self.subscriber, limit)

    def acknowledge(self, pending):
        with self.connect() as db:
            acknowledge(db, pending.batch)

    def read_backlogs(self):
        with connect(self.source.url, "source") as db:
            return {backlog.subscription.table: backlog for backlog in read_backlogs(db, self.subscriber)}

    def count_stored_changes(self, table="items"):
        return self.source.run_sql(f"SELECT count(*) FROM {build_change_table_name(table)}")[0][0]


def get_change_counts(outcome):
    """Return the inserted, updated and deleted counts of a sync that did not reload the table."""
    assert outcome.reload is None
    return outcome.inserted, outcome.updated, outcome.deleted
