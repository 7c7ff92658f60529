"""Private, throwaway servers on loopback, for the tests and the benchmarks."""

import os
import pwd
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

import httpx
import sqlalchemy as sa

from tests.support.programs import find_program

PASSWORD = "admin-s3cret"
DRIVERS = {"mysql": "mysql+pymysql", "postgresql": "postgresql+psycopg", "sqlite": "sqlite"}
NO_TELEMETRY = {
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
}
PORTS = range(20_000, 32_000)  # below those that the system hands out by itself
_NEW_PREFECT_DATABASE = Path(sys.prefix, f"new-prefect-{version('prefect')}.db")
_claims = []


def reserve_port():
    """A port that stays free, for a server that starts minutes later or for one that is meant to be down.

    The same UDP port is held until this process ends, so that no other test process picks the same one.
    """
    first = os.getpid() % len(PORTS)
    for port in (*PORTS[first:], *PORTS[:first]):
        claim = socket.socket(type=socket.SOCK_DGRAM)
        with suppress(OSError), socket.socket() as probe:
            claim.bind(("127.0.0.1", port))
            probe.bind(("127.0.0.1", port))
            _claims.append(claim)
            return port
        claim.close()
    raise OSError(f"No port in {PORTS} is free.")


def wait_until(condition, timeout=120, description="the condition"):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {description}")
        time.sleep(0.2)
    return result


def create_plain_engine(url):
    """An autocommit engine that goes through none of the product's code."""
    url = sa.make_url(url)
    backend = url.get_backend_name()
    url = url.set(drivername=DRIVERS.get(backend, backend)).difference_update_query(["fast_paths"])
    level = None if backend == "firebird" else "AUTOCOMMIT"  # which its dialect lacks
    return sa.create_engine(url, poolclass=sa.NullPool, isolation_level=level)


@contextmanager
def run_process(command, log, is_ready, stop=signal.SIGTERM, **options):
    """Run a server until the block ends."""
    with Path(log).open("w") as output:
        server = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT, **options)
    try:
        wait_until(lambda: server.poll() is not None or is_ready(), description=command[0])
        if server.poll() is not None:
            raise RuntimeError(f"{command[0]} did not start:\n{Path(log).read_text()}")
        yield server
    finally:
        server.send_signal(stop)
        try:
            server.wait(30)
        except subprocess.TimeoutExpired:
            server.kill()
            server.wait()


@contextmanager
def _create_data_directory():
    """Yield a directory, and the options that run a server in it: neither server runs as root."""
    directory = Path(tempfile.mkdtemp(prefix="subjob-"))
    options = {"cwd": directory}
    if os.geteuid() == 0:
        nobody = pwd.getpwnam("nobody")
        os.chown(directory, nobody.pw_uid, nobody.pw_gid)
        options |= {"user": nobody.pw_uid, "group": nobody.pw_gid}
    try:
        yield directory, options
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def _can_connect(url):
    try:
        create_plain_engine(url).connect().close()
    except sa.exc.OperationalError:
        return False
    return True


@contextmanager
def start_mariadb(*settings):
    """Yield the URL of a new MariaDB server's administrator."""
    with _create_data_directory() as (directory, options):
        common = ["--no-defaults", f"--datadir={directory}/data", f"--tmpdir={directory}"]
        install = [find_program("mariadb-install-db"), *common, "--skip-test-db", "--skip-name-resolve"]
        subprocess.run(install, check=True, capture_output=True, **options)
        (directory / "init.sql").write_text(
            f"CREATE USER admin@'%' IDENTIFIED BY '{PASSWORD}';\n"
            "GRANT ALL ON *.* TO admin@'%' WITH GRANT OPTION;\n"
        )
        port = reserve_port()
        url = f"mysql://admin:{PASSWORD}@127.0.0.1:{port}/mysql"
        command = [
            find_program("mariadbd"),
            *common,
            f"--port={port}",
            f"--socket={directory}/socket",
            f"--init-file={directory}/init.sql",
            "--bind-address=127.0.0.1",
            "--skip-name-resolve",
            "--character-set-server=utf8mb4",
            *settings,
        ]
        with run_process(command, directory / "log", lambda: _can_connect(url), **options):
            yield url


@contextmanager
def start_postgresql(*settings):
    """Yield the URL of a new PostgreSQL server's administrator."""
    with _create_data_directory() as (directory, options):
        (directory / "password").write_text(PASSWORD)
        initdb = [find_program("initdb"), "-D", "data", "-U", "admin", "--pwfile=password", "--no-sync"]
        initdb += ["--auth=scram-sha-256", "--encoding=UTF8", "--locale=C"]
        subprocess.run(initdb, check=True, capture_output=True, **options)
        port = reserve_port()
        url = f"postgresql://admin:{PASSWORD}@127.0.0.1:{port}/postgres"
        command = [find_program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        with run_process(
            [*command, *settings], directory / "log", lambda: _can_connect(url), signal.SIGINT, **options
        ):
            yield url


@contextmanager
def start_pgbouncer(postgresql_url, **settings):
    """Yield the port of a new PgBouncer, which leads to all the databases of that server."""
    url, port = sa.make_url(postgresql_url), reserve_port()
    settings |= {"listen_addr": "127.0.0.1", "listen_port": port, "unix_socket_dir": ""}
    settings |= {"auth_type": "plain", "auth_file": "users"}
    with _create_data_directory() as (directory, options):
        (directory / "users").write_text(f'"{url.username}" "{url.password}"\n')
        lines = ["[databases]", f"* = host={url.host} port={url.port or 5432}", "[pgbouncer]"]
        lines += (f"{name} = {value}" for name, value in settings.items())
        (directory / "pgbouncer.ini").write_text("\n".join(lines))
        command, log = [find_program("pgbouncer"), "pgbouncer.ini"], directory / "log"
        with run_process(command, log, lambda: "process up" in log.read_text(), signal.SIGQUIT, **options):
            yield port


@contextmanager
def start_firebird():
    """Yield the URL of a new Firebird server's administrator. It has a private root directory."""
    installed = next(Path("/usr/lib").glob("*/firebird/*/firebird.msg")).parent
    with _create_data_directory() as (directory, options):
        for name in ("intl", "plugins", "plugins.conf", "firebird.msg"):
            (directory / name).symlink_to(installed / name)
        port = reserve_port()
        (directory / "databases.conf").touch()
        (directory / "firebird.conf").write_text(
            f"RemoteBindAddress = 127.0.0.1\nRemoteServicePort = {port}\n"
            f"SecurityDatabase = {directory}/users.fdb\n"
        )
        options["env"] = os.environ | dict.fromkeys(
            ["FIREBIRD", "FIREBIRD_LOCK", "FIREBIRD_TMP"], str(directory)
        )
        script = f"CREATE DATABASE '{directory}/users.fdb'; CREATE USER sysdba PASSWORD '{PASSWORD}'; COMMIT;"
        script += (
            f"CREATE DATABASE '{directory}/first.fdb' PAGE_SIZE 8192 DEFAULT CHARACTER SET UTF8; COMMIT;\n"
        )
        isql = [find_program("isql-fb"), "-bail", "-user", "sysdba"]
        subprocess.run(isql, input=script, text=True, check=True, capture_output=True, **options)
        with run_process(
            [find_program("firebird")], directory / "log", lambda: _is_listening(port), **options
        ):
            yield f"firebird://sysdba:{PASSWORD}@127.0.0.1:{port}/{directory}/first.fdb?charset=UTF8"


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _is_healthy(api_url):
    try:
        return httpx.get(f"{api_url}/health").is_success
    except httpx.TransportError:
        return False


@contextmanager
def start_prefect_server(port=None, with_ui=False):
    """Yield the API address of a new Prefect server."""
    port = port or reserve_port()
    api_url = f"http://127.0.0.1:{port}/api"
    with tempfile.TemporaryDirectory(prefix="subjob-") as home:
        environment = os.environ | NO_TELEMETRY | {"PREFECT_HOME": home, "PREFECT_API_URL": api_url}
        command = [sys.executable, "-m", "prefect", "server", "start", "--port", str(port)]
        command.append("--ui" if with_ui else "--no-ui")
        database = Path(home, "prefect.db")
        if _NEW_PREFECT_DATABASE.exists():
            shutil.copy(_NEW_PREFECT_DATABASE, database)
        with run_process(command, Path(home, "log"), lambda: _is_healthy(api_url), env=environment):
            if not _NEW_PREFECT_DATABASE.exists():
                _cache_new_database(database)
            yield api_url


def _cache_new_database(database):
    """Creating Prefect's database takes most of a first start, so later servers start from a copy."""
    copy = _NEW_PREFECT_DATABASE.with_suffix(f".{os.getpid()}")
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("VACUUM INTO ?", [str(copy)])
    copy.replace(_NEW_PREFECT_DATABASE)
