"""The initial and the temporary settings of a MySQL session."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import compress
from typing import override

from subjob.databases.engines.mysql.driver.connection import normalize_url_options
from subjob.databases.engines.native import NativeDatabase
from subjob.databases.engines.url_options import LOCK_TIMEOUT_SECONDS, parse_timeout_option
from subjob.databases.generic.mysql_foreign_keys import override_variables
from subjob.databases.session import Session
from subjob.schemas.physical import PhysicalColumn

_MAX_TIMEOUT_SECONDS = 24 * 86400  # the most that a server on Windows accepts
_DEFAULT_LOCK_TIMEOUTS = (86400, 31536000)  # MariaDB's is a day and MySQL's is a year
_MODE_WITHOUT_PADDING = "REPLACE(@@sql_mode, 'PAD_CHAR_TO_FULL_LENGTH', 'STRICT_ALL_TABLES')"
_EXACT_SETTINGS = {
    "sql_mode": f"CONCAT_WS(',', NULLIF({_MODE_WITHOUT_PADDING}, ''), 'STRICT_ALL_TABLES')",
    "sql_notes": 1,
    "group_concat_max_len": 1 << 30,
    "sql_select_limit": 2**64 - 1,
    "sql_safe_updates": 0,
    "sql_quote_show_create": 1,
}


class MysqlSession(NativeDatabase):
    def override_settings(self, **values: str | int) -> AbstractContextManager[None]:
        return override_variables(self, **values)

    @override
    def use_utc(self, fields: Sequence[PhysicalColumn]) -> AbstractContextManager[None]:
        """Use UTC inside the block if needed: a TIMESTAMP column is shown in the session's time zone."""
        has_timestamp = any(field.native.startswith("timestamp") for field in fields)
        return self.override_settings(time_zone="+00:00") if has_timestamp else nullcontext()


def apply_settings(db: Session, is_mariadb: bool) -> None:
    settings = _EXACT_SETTINGS | _build_timeout_settings(db, is_mariadb)
    if is_mariadb:  # it keeps only 64 warnings, so harmless ones could hide one about a truncated value
        settings["max_error_count"] = 65535
    else:  # MySQL keeps 1,024, and only an administrator may change that
        settings["information_schema_stats_expiry"] = 0
    db.execute(f"SET SESSION {', '.join(f'{name} = {value}' for name, value in settings.items())}")
    if not db.writable:
        db.execute("SET SESSION TRANSACTION READ ONLY")


def _build_timeout_settings(db: Session, is_mariadb: bool) -> dict[str, object]:
    """Disable server-wide timeouts, which would end a long copy. Per-user timeouts stay."""
    statement_limit = "max_statement_time" if is_mariadb else "max_execution_time"
    disabled_limits = {
        "wait_timeout": _MAX_TIMEOUT_SECONDS,
        "net_write_timeout": _MAX_TIMEOUT_SECONDS,
        statement_limit: 0,
    }
    if is_mariadb:
        disabled_limits |= {"idle_transaction_timeout": 0, "idle_readonly_transaction_timeout": 0}
    is_global = ", ".join(f"@@{name} = @@global.{name}" for name in disabled_limits)
    lock_timeout, *are_global = db.fetch_all(f"SELECT @@lock_wait_timeout, {is_global}")[0]
    limits: dict[str, object] = dict(compress(disabled_limits.items(), are_global))
    if lock_timeout in _DEFAULT_LOCK_TIMEOUTS:
        limits["lock_wait_timeout"] = LOCK_TIMEOUT_SECONDS
    options = normalize_url_options(db.url)
    if seconds := parse_timeout_option(options, "lock_wait_timeout", db.name):
        limits["lock_wait_timeout"] = limits["innodb_lock_wait_timeout"] = math.ceil(seconds)
    if seconds := parse_timeout_option(options, "max_statement_time", db.name):
        limits[statement_limit] = seconds if is_mariadb else math.ceil(seconds * 1000)
    return limits
