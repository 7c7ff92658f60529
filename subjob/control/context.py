"""The environment of a running job: settings, variables and connections."""

import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import sqlalchemy as sa

from subjob.blocks.context_reader import load_context, normalize_context_name, read_default_context
from subjob.configuration.context_files import is_context_file, load_context_file
from subjob.configuration.keys import apply_keys, check_environment, overlay_environment
from subjob.configuration.masking import MASK, mask_keys, mask_settings
from subjob.configuration.settings import (
    CONTEXT_ERROR_KEY,
    MAX_NAME_LENGTH,
    NO_CONTEXT,
    Settings,
    format_setting_hint,
)
from subjob.configuration.variables import Variables
from subjob.control.alerting.settings_cache import cache_context_file, cache_saved_context
from subjob.databases import Database, connect
from subjob.databases.session import WriteGuard, allow_write
from subjob.errors import CancelError, SubjobError, UsageError, suggest_name
from subjob.paths import RemotePath, as_path

_MASK_IN_URL = re.compile(rf":{re.escape(MASK)}@|^https?://\S*{re.escape(MASK)}")


class Writers:
    """One connection per database for a whole tree of jobs, so a child job has its parent's locks."""

    def __init__(self) -> None:
        self._databases: dict[sa.URL, Database] = {}
        self._locked: dict[sa.URL, set[str]] = {}
        self._exit_stack = ExitStack()
        self._is_closed = False
        self.lock = threading.RLock()  # hold it to use a connection that other threads may use too

    def open(self, name: str, url: sa.URL, tables: Iterable[str]) -> Database:
        with self.lock:
            if self._is_closed:
                raise CancelError("The run has ended, so nothing more is written.", id="run.cancelled")
            requested_tables = set(tables)
            if url not in self._databases or not self._databases[url].is_alive():
                self._databases[url] = self._exit_stack.enter_context(connect(url, name, writable=True))
                requested_tables |= self._locked.get(url, set())  # the old connection's locks are gone
                self._locked[url] = set()
            for table in sorted(requested_tables - self._locked[url]):
                self._databases[url].lock(table)
                self._locked[url].add(table)
            return self._databases[url]

    def get_database(self, url: sa.URL) -> Database | None:
        """Return the run's connection to `url`, if it has opened one."""
        return self._databases.get(url)

    def close(self) -> None:
        self._is_closed = True
        with suppress(SubjobError):  # a broken connection has already released its locks
            self._exit_stack.close()


@dataclass
class Context:
    name: str
    settings: Settings
    started_at: datetime
    scheduled_at: datetime  # when the run was due; a late, retried or resumed run keeps it
    writers: Writers = field(default_factory=Writers)
    on_connect: Callable[[str, sa.URL], None] = lambda name, url: None
    on_write: Callable[[sa.URL, Iterable[str]], None] = lambda url, tables: None
    guard_write: WriteGuard = allow_write
    before_sql: Callable[[str], None] = lambda name: None  # commits the closed outputs on that connection
    file: Path | None = None  # if it is not a saved context
    overrides: dict[str, str] = field(default_factory=dict)  # from `context_params`, with secrets masked

    @property
    def reference(self) -> str:
        """The value of the parameter `context` that gives this context in any working directory."""
        return str(self.file or self.name)

    @property
    def variables(self) -> Variables:
        return self.settings.variables

    def validate(self) -> None:
        """Raise an error if a setting that every job and command relies on is wrong."""
        check_environment()
        self.settings.check(CONTEXT_ERROR_KEY, "output_dir", "timezone", "log_level")
        if isinstance(as_path(self.settings.output_dir), RemotePath):  # the journal falls back to it
            raise UsageError(
                "output_dir must be a directory on this machine.",
                "To upload its files, use copy_files in a job.",
                id="path.not_local",
                parameter="output_dir",
            )

    def url(self, name: str) -> sa.URL:
        urls = self.settings.connection
        self.settings.check(f"connection.{name.lower()}")
        if name.lower() not in urls:
            if "://" in name:
                raise UsageError(
                    "A connection is given by its name, not its URL.",
                    format_setting_hint("connection.NAME", "URL"),
                    id="connection.url_as_name",
                )
            hint = f"{suggest_name(name, urls)} " if urls else ""
            raise UsageError(
                f"There is no connection {name}.",
                hint + format_setting_hint(f"connection.{name}", "URL"),
                id="connection.not_found",
                connection=name,
            )
        self.on_connect(name.lower(), urls[name.lower()])
        return urls[name.lower()]

    def connect(self, name: str, *, writable: bool = False) -> AbstractContextManager[Database]:
        self.before_sql(name)
        return self.open_connection(name, writable=writable)

    @contextmanager
    def open_connection(self, name: str, *, writable: bool = False) -> Iterator[Database]:
        with connect(self.url(name), name, writable=writable) as database:
            database.use_client_zone(self.settings.zone)
            if writable:
                database.guard_write = self.guard_write
                self.on_write(self.url(name), ())
            yield database

    def writer(self, name: str, *tables: str) -> Database:
        """The connection that holds these tables' locks until the whole run ends."""
        self.before_sql(name)
        with self.writers.lock:
            database = self.writers.open(name, self.url(name), tables)
            database.use_client_zone(self.settings.zone)
            database.guard_write = self.guard_write
        self.on_write(self.url(name), tables)
        return database


def resolve_context(
    name: str | None, overrides: Mapping[str, str], scheduled_at: datetime | None = None
) -> Context:
    """The context with this name or file, or else the default one, with the environment and the overrides.

    A bad value in the context or the environment raises no error here, so the run can still report it.
    """
    requested_name = (name or "").strip() or None
    name = requested_name or read_default_context() or NO_CONTEXT
    settings, file = Settings(), None
    if is_context_file(name):
        file = Path(name).expanduser().resolve()
        settings, name = load_context_file(file), file.stem[:MAX_NAME_LENGTH]
        cache_context_file(file, settings)
    elif name.lower() != NO_CONTEXT:
        settings, name = load_context(name), normalize_context_name(name)
    if requested_name != NO_CONTEXT and not file:
        cache_saved_context(requested_name, name, settings)
    settings = apply_overrides(overlay_environment(settings), overrides)
    now = datetime.now(settings.zone)
    scheduled_at = datetime.fromtimestamp((scheduled_at or now).timestamp(), settings.zone)
    return Context(name, settings, now, scheduled_at, file=file)


def apply_overrides(settings: Settings, keys: Mapping[str, str]) -> Settings:
    """Return the settings with `keys` applied, and register their secrets for masking."""
    for key, masked in mask_keys(keys).items():
        if masked == keys[key] and (masked == MASK or _MASK_IN_URL.search(masked)):
            raise UsageError(
                f"{key} is given with {MASK} in place of its secret.",
                "Give its real value.",
                id="secret.masked_value",
                parameter=key,
            )
    settings = apply_keys(settings, keys)
    mask_settings(settings)
    return settings
