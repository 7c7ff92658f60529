"""Any database that SQLAlchemy can reach, behind one interface: `with connect(url, name) as db`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from typing import NamedTuple

import sqlalchemy as sa

from subjob.databases.base import Database
from subjob.databases.driver_errors import build_url_error
from subjob.databases.operations.merge import Upserted
from subjob.errors import UsageError, format_install_hint

__all__ = [
    "Database",
    "Upserted",
    "connect",
    "connect_for_dry_run",
    "is_missing_file_database",
    "make_path_absolute",
]


class _Engine(NamedTuple):
    class_name: str  # under subjob.databases.engines
    driver_name: str  # SQLAlchemy's, for a URL that names no driver
    extra: str = ""  # the optional dependency that installs that driver
    is_file: bool = False


_MYSQL = _Engine("mysql.database:Mysql", "mysql+pymysql")
_POSTGRESQL = _Engine("postgresql.database:Postgresql", "postgresql+psycopg")
_ENGINES = {
    "mysql": _MYSQL,
    "mariadb": _MYSQL,
    "postgresql": _POSTGRESQL,
    "postgres": _POSTGRESQL,
    "sqlite": _Engine("sqlite.database:Sqlite", "sqlite", is_file=True),
    "duckdb": _Engine("duckdb:Duckdb", "duckdb", "duckdb", is_file=True),
    "oracle": _Engine("oracle:Oracle", "oracle+oracledb", "oracle"),
    "mssql": _Engine("mssql:Mssql", "mssql+pymssql", "mssql"),
}
_FAST_PATHS = "fast_paths"
_URL_HINT = "Write a SQLAlchemy URL, such as postgresql://USER:PASSWORD@HOST/DATABASE or sqlite:///FILE."


def connect(url: str | sa.URL, name: str, writable: bool = False) -> Database:
    """Open one connection; `name` stands for it in messages. Close it, or use it in a `with`."""
    try:
        url = sa.make_url(url)
    except sa.exc.ArgumentError, ValueError:
        raise build_url_error(name, "can't be read", _URL_HINT) from None
    engine, database_class = _ENGINES.get(url.get_backend_name()), Database
    if url.query.get(_FAST_PATHS, "on") not in ("on", "off"):
        raise build_url_error(
            name, f"has an invalid {_FAST_PATHS}", "Set it to on or off.", option=_FAST_PATHS
        )
    if engine and url.query.get(_FAST_PATHS) != "off":
        database_class = resolve_name(f"{__name__}.engines.{engine.class_name}")
    if engine and "+" not in url.drivername and (engine.extra or database_class is Database):
        url = url.set(drivername=engine.driver_name)
    try:
        return database_class(url.difference_update_query([_FAST_PATHS]), name, writable)
    except (sa.exc.NoSuchModuleError, ImportError) as error:
        raise _build_driver_error(url, name, engine, error) from None


def _build_driver_error(url: sa.URL, name: str, engine: _Engine | None, error: Exception) -> UsageError:
    if engine and engine.extra and url.drivername == engine.driver_name:
        remedy = format_install_hint(engine.extra)
    elif isinstance(error, ImportError):
        remedy = f"Install the Python package that provides {error.name}."
    else:
        cause = f"The connection {name} names an unknown engine."
        remedy = f"{_URL_HINT} For another engine, install its SQLAlchemy dialect."
        return UsageError(cause, remedy, id="connection.unknown_engine", connection=name)
    cause = f"The driver for {url.drivername} is not installed, and the connection {name} needs it."
    return UsageError(cause, remedy, id="connection.driver_missing", connection=name)


def _get_file_path(url: sa.URL) -> Path | None:
    engine = _ENGINES.get(url.get_backend_name())
    return Path(url.database).expanduser() if engine and engine.is_file and url.database else None


def make_path_absolute(url: sa.URL) -> sa.URL:
    """Return a URL that names the same database from any working directory."""
    return url.set(database=str(path.absolute())) if (path := _get_file_path(url)) else url


def is_missing_file_database(url: sa.URL) -> bool:
    """Return whether the first writer would create this database: a file in an existing directory."""
    path = _get_file_path(url)
    return path is not None and path.parent.exists() and not path.exists()


@contextmanager
def connect_for_dry_run(url: sa.URL, name: str) -> Iterator[Database]:
    """Connect read-only. An empty database substitutes for a file that does not exist yet."""
    with TemporaryDirectory() as directory:
        if is_missing_file_database(url):
            url = url.set(database=f"{directory}/empty.db")
            connect(url, name, writable=True).close()
        with connect(url, name) as database:
            yield database
