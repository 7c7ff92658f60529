"""An isolated environment for testing jobs: its own directory, context and databases, and no server."""

import inspect
import os
import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack, chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NoReturn, Self
from unittest.mock import patch
from urllib.parse import SplitResult

import sqlalchemy as sa
from prefect import Flow, Task

from subjob.configuration.context_files import read_context_file
from subjob.configuration.keys import (
    ENVIRONMENT_PREFIX,
    check_key,
    flatten_keys,
    get_connection_name,
    overlay_keys,
    render_url,
)
from subjob.configuration.services import get_service_name
from subjob.configuration.settings import Settings
from subjob.control import Job, job, step
from subjob.control.execution.launch import Launch
from subjob.control.monitoring.lifecycle import launch_root_job
from subjob.databases import Database, connect
from subjob.errors import InputError, UsageError, suggest_name
from subjob.files import Rejected, file_state
from subjob.prefect_internals import run_flow_in_process
from subjob.rows import from_source, from_values
from subjob.rows.readers.database import read_query, read_table
from subjob.rows.row import Columns
from subjob.rows.row_spool import RowSpool
from subjob.schemas import Schema
from subjob.services import file_stores
from subjob.testing.mailbox import Mail, capture_mail
from subjob.testing.memory_api import use_in_memory_prefect
from subjob.testing.results import Result, build_result
from subjob.writing import Load, Writer

__all__ = ["Mail", "Result", "Sandbox"]

_IGNORED_KEYS = {"output_dir", "alert_blocks", "dask_address"}
_JOB_OPTIONS = ("dry_run", "max_rejects", "max_reject_percent", "context_params")


class Sandbox:
    """Use it in a `with` block, or as the pytest fixture `sandbox`.

    In the block, the working directory is `folder`, the SUBJOB_* variables are unset, mail is
    captured, and Prefect uses no server. So no saved context or connection can be reached.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self._exit_stack = ExitStack()
        self.folder = Path(folder or self._exit_stack.enter_context(TemporaryDirectory())).absolute()
        self.mails: list[Mail] = []  # of all its runs
        self._project_directory = Path.cwd()
        self._keys = {"output_dir": str(self.folder / "output")}
        self._is_open = False

    def __enter__(self) -> Self:
        names = [name for name in os.environ if name.upper().startswith(ENVIRONMENT_PREFIX)]
        self._exit_stack.callback(os.environ.update, {name: os.environ.pop(name) for name in names})
        self._prefect_home = Path(self._exit_stack.enter_context(TemporaryDirectory()))
        self._exit_stack.enter_context(chdir(self.folder))
        self._exit_stack.enter_context(capture_mail(self.mails))
        self._exit_stack.enter_context(use_in_memory_prefect(self._prefect_home))
        # A test's files are complete, so a reader need not wait to see whether they still grow.
        self._exit_stack.enter_context(patch.object(file_state, "STABLE_SECONDS", 0))
        self._exit_stack.enter_context(patch.object(file_stores, "get_default_login", _refuse_store))
        self._is_open = True
        return self

    def __exit__(self, *_: object) -> None:
        self._is_open = False
        self._exit_stack.close()

    def set_keys(self, keys: Mapping[str, Any]) -> None:
        """Set context keys, such as `{"timezone": "Asia/Tokyo", "defaults.max_rejects": 5}`."""
        for key, text in flatten_keys(keys):
            check_key(key)
            self._keys[key.lower()] = text

    def set_variables(self, **variables: Any) -> None:
        """Set the context's `var.NAME` keys."""
        self.set_keys({"var": variables})

    def load_context(self, path: str | Path) -> None:
        """Take the keys of a context file. A relative path starts where pytest was started.

        The file may describe real systems. So each of its connections becomes an empty SQLite database,
        unless the test has given one. Its services, output_dir, alert_blocks and dask_address are left out.
        """
        imported = read_context_file(self._project_directory / path, partial=True)
        for key in (*imported.keys, *imported.unset):
            if name := get_connection_name(key):
                self._ensure_connection(name)
            elif key in imported.keys and key not in _IGNORED_KEYS and not get_service_name(key):
                self._keys[key] = imported.keys[key]

    def add_connection(self, name: str, url: str | sa.URL | None = None) -> None:
        """Give the jobs a connection: to this URL, or else to a new, empty SQLite database."""
        if url is None:
            url = sa.URL.create("sqlite", database=str(self.folder / f"{name.lower()}.sqlite"))
            connect(url, name, writable=True).close()
        self.set_keys({f"connection.{name}": render_url(url) if isinstance(url, sa.URL) else url})

    def add_table(self, connection: str, table: str, rows: Any, schema: Schema | str | None = None) -> None:
        """Add rows to a table. The table and the connection are created if they are missing.

        The rows are anything that `rows.from_values` takes. Without a schema, their values give the types.
        """
        source = from_values(rows, schema)
        spool = RowSpool(table, source.schema, _refuse_rejected_row)
        for row in source:
            spool.add(vars(row), row)
        spool.flush()
        self._ensure_connection(connection)
        with self._connect(connection, writable=True) as db:
            if not spool.schema and not db.has_table(table):
                cause = f"Table {table} has no rows to infer its columns from."
                raise UsageError(cause, "Give a schema.", id="table.no_columns", table=table)
            Writer(db).write([Load(spool, table, "append")] if spool.schema else [])

    def add_file(self, path: str | Path, content: str | bytes) -> Path:
        """Write a file in the working directory, where a job finds it by the same relative path."""
        path = self.folder / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def execute(self, connection: str, *statements: str) -> None:
        """Run SQL statements, such as CREATE VIEW. The connection is created if it is missing."""
        self._ensure_connection(connection)
        with self._connect(connection, writable=True) as db, db.transaction():
            for statement in statements:
                db.execute(statement)

    def table(self, connection: str, table: str, order_by: Columns = ()) -> list[dict[str, Any]]:
        """The table's rows with typed values, by default in the order of its key."""
        with self._connect(connection) as db:
            return [vars(row) for row in from_source(read_table(db, table, None, (), order_by))]

    def query(self, connection: str, query: str, **values: Any) -> list[dict[str, Any]]:
        """The rows of a query. Each `:name` in it is bound to the value of that name."""
        with self._connect(connection) as db:
            return [vars(row) for row in from_source(read_query(db, query, values))]

    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Result:
        """Run a job, a step or a plain function with these arguments. A failure is returned, not raised.

        A step runs as the only step of a job, which also takes dry_run, context_params and the reject limits.
        """
        if not self._is_open:
            raise UsageError(
                "The sandbox is not open.", "Use it in `with Sandbox() as sandbox:`.", id="sandbox.not_open"
            )
        if isinstance(function, Job):
            arguments = dict(inspect.signature(function.fn).bind(*args, **kwargs).arguments)
        else:
            function, arguments = _wrap_in_job(function, args, kwargs)
        if arguments.get("context"):
            cause = "A test has no saved contexts."
            raise UsageError(cause, "Use set_keys, or load_context with a file.", id="sandbox.saved_context")
        overrides = dict(flatten_keys(arguments.get("context_params") or {}))
        launch = Launch(arguments | {"context_params": self._keys | overrides}, self._keys.keys() - overrides)
        mail_count = len(self.mails)
        with launch_root_job(function.name, launch):
            state = run_flow_in_process(function, None, launch.parameters)
        assert launch.scope
        return build_result(launch.scope, state, self.mails[mail_count:])

    def _ensure_connection(self, name: str) -> None:
        if f"connection.{name.lower()}" not in self._keys:
            self.add_connection(name)

    def _connect(self, name: str, *, writable: bool = False) -> Database:
        settings = overlay_keys(Settings(), self._keys, {})
        urls = settings.connection
        if name.lower() not in urls:
            cause = f"The sandbox has no connection {name}."
            raise UsageError(cause, suggest_name(name, urls), id="connection.not_found", connection=name)
        database = connect(urls[name.lower()], name, writable=writable)
        database.use_client_zone(settings.zone)
        return database


def _wrap_in_job(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Job[..., Any], dict[str, Any]]:
    """Return a job that only calls this step, and the arguments that belong to the job."""
    target = function if isinstance(function, Task | Flow) else step(function)
    declared = inspect.signature(target.fn).parameters
    options = {name: kwargs[name] for name in _JOB_OPTIONS if name in kwargs}
    step_kwargs = {name: value for name, value in kwargs.items() if name in declared or name not in options}
    inspect.signature(target.fn).bind(*args, **step_kwargs)  # invalid arguments raise here, not in the job

    @job(name=f"test-{re.sub(r'[/%&<>]', '', target.name)}")
    def run_step(
        dry_run: bool = False, max_rejects: int | None = None, max_reject_percent: int | None = None
    ) -> Any:
        return target(*args, **step_kwargs)

    return run_step, options


def _refuse_store(origin: SplitResult) -> NoReturn:
    cause = f"A test doesn't reach {origin.scheme}://{origin.hostname}, which may be a real server."
    remedy = "Give the job a local path. To use a test server, set its service.NAME.url with set_keys."
    raise UsageError(cause, remedy, id="sandbox.remote_path")


def _refuse_rejected_row(location: str, row: Rejected) -> None:
    raise InputError(
        f"In {location}, {row}.", "Fix the value, or the schema.", id="row.unfit_value", column=row.column
    )
