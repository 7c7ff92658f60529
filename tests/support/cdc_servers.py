"""Servers that replicate, for the tests of change data capture."""

import signal
import subprocess
from contextlib import contextmanager

import sqlalchemy as sa

from tests.support import servers
from tests.support.databases import ScratchDatabase
from tests.support.programs import find_program


def get_database_on(database, server):
    """The database of the same name on another server."""
    return ScratchDatabase(f"{server.url.rpartition('/')[0]}/{sa.make_url(database.url).database}")


def start_replication(replica, primary):
    """From now on, the MariaDB server `replica` follows `primary`."""
    url, [(log, position, *_)] = sa.make_url(primary.url), primary.run_sql("SHOW MASTER STATUS")
    replica.run_sql(
        f"CHANGE MASTER TO MASTER_HOST = '{url.host}', MASTER_PORT = {url.port}, "
        f"MASTER_USER = '{url.username}', MASTER_PASSWORD = '{url.password}', "
        f"MASTER_LOG_FILE = '{log}', MASTER_LOG_POS = {position}",
        "START SLAVE",
    )


def wait_for_replication(replica, primary):
    [(log, position, *_)] = primary.run_sql("SHOW MASTER STATUS")
    [(events,)] = replica.run_sql(f"SELECT MASTER_POS_WAIT('{log}', {position}, 120)")
    assert events >= 0


@contextmanager
def start_standby(primary):
    """Yield a standby of a PostgreSQL server."""
    with servers._create_data_directory() as (directory, options):
        backup = [
            find_program("pg_basebackup"),
            "-d",
            primary.url,
            "-D",
            "data",
            "-R",
            "-c",
            "fast",
            "--no-sync",
        ]
        subprocess.run(backup, check=True, capture_output=True, **options)
        port = servers.reserve_port()
        url = sa.make_url(primary.url).set(port=port).render_as_string(hide_password=False)
        command = [find_program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
        with servers.run_process(
            command, directory / "log", lambda: servers._can_connect(url), signal.SIGINT, **options
        ):
            yield ScratchDatabase(url)
