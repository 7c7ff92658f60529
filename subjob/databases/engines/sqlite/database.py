"""A connection to a SQLite file."""

import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any, override

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from subjob.databases.base import TableLocks
from subjob.databases.driver_errors import build_driver_error
from subjob.databases.engines.database_files import FileLocks, resolve_database_path
from subjob.databases.engines.native import NativeDatabase
from subjob.databases.engines.sqlite import catalogue, rows
from subjob.databases.engines.sqlite.alter_table import SqliteAlterOperations
from subjob.databases.engines.sqlite.ddl import SqliteDdl
from subjob.databases.engines.sqlite.profiling import profile_columns
from subjob.databases.engines.sqlite.rows import SqliteMerge
from subjob.databases.engines.sqlite.statements import SqliteSqlRules
from subjob.databases.engines.sqlite.table_copy import SqliteCopyOperations
from subjob.databases.engines.sqlite.triggers import SqliteSyncOperations, SqliteTriggers
from subjob.databases.engines.sqlite.values import StoredValueType, build_literal
from subjob.databases.engines.url_options import check_option_names, parse_timeout_option, parse_url_options
from subjob.errors import ServiceError, SubjobError, UsageError
from subjob.schemas.logical import Column, Schema, Type
from subjob.schemas.names import TableName
from subjob.schemas.physical import PhysicalColumn, PhysicalType, to_physical_column

_TIMEOUT_OPTION = "lock_wait_timeout"
_LOCK_TIMEOUT_SECONDS = 30
_VIEW = "etl_query"


class Sqlite(NativeDatabase):
    product = "SQLite"
    has_dynamic_types = True
    runs_in_process = True
    driver_name = "sqlite"
    driver_error = sqlite3.Error
    ddl_class = SqliteDdl
    altering_class = SqliteAlterOperations
    copying_class = SqliteCopyOperations
    merging = SqliteMerge
    sql_rules_class = SqliteSqlRules
    triggers_class = SqliteTriggers
    sync_operations_class = SqliteSyncOperations
    _reflect_table = catalogue.reflect_table
    _stream_rows = rows.iter_batches
    encode = rows.encode_inserts
    get_effective_column = staticmethod(rows.get_effective_column)
    build_literal = staticmethod(build_literal)

    def __init__(self, url: sa.URL, name: str, writable: bool) -> None:
        self.path = resolve_database_path(url, name, writable)
        check_option_names(options := parse_url_options(url), [_TIMEOUT_OPTION], name)
        self._lock_timeout = parse_timeout_option(options, _TIMEOUT_OPTION, name) or _LOCK_TIMEOUT_SECONDS
        self._locks: TableLocks = FileLocks(self.path)
        super().__init__(url, name, writable)

    @override
    def _open(self) -> sqlite3.Connection:
        address = f"{self.path.as_uri()}?mode={'rwc' if self.writable else 'rw'}"
        connection = sqlite3.connect(
            address, timeout=self._lock_timeout, uri=True, isolation_level=None, check_same_thread=False
        )
        connection.execute("PRAGMA cache_size = -32000")
        # `subjob forget` relies on this. The default depends on how SQLite was built.
        connection.execute("PRAGMA main.secure_delete = ON")
        # Not mode=ro, which can't roll back what a killed writer left.
        connection.execute(f"PRAGMA query_only = {not self.writable}")
        return connection

    @override
    def translate_error(self, error: Exception) -> SubjobError:
        message, status = str(error), getattr(error, "sqlite_errorcode", 0)
        code, error_id = status & 0xFF, "database.statement_failed"  # the low byte is the primary code
        if rows.is_undecodable(error):  # the rest of the message quotes the text
            error_id, message = "database.invalid_value", message.partition(" with text")[0]
        elif code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED) or isinstance(error, ConnectionError):
            error_id, message = "database.lock_timeout", f"{message}. Another program is using the file"
        elif message.endswith("within a transaction"):  # it has no error code of its own
            error_id = "database.not_allowed_in_transaction"
        elif message.startswith("no such table"):  # nor has this
            error_id = "table.not_found"
        elif code == sqlite3.SQLITE_READONLY and not self.writable:
            error_id = "connection.read_only"
        elif isinstance(error, sqlite3.IntegrityError):
            error_id = "database.invalid_value"
        elif code in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
            error_id = "database.invalid_file"
        elif code in (0, sqlite3.SQLITE_ERROR):
            error_id = "database.invalid_statement"
        return build_driver_error(error_id, self.name, message, status)

    @override
    def begin(self) -> None:
        self.execute("BEGIN IMMEDIATE" if self.writable else "BEGIN")

    @override
    def _begin_snapshot(self, tables: Sequence[str]) -> None:
        self.execute("BEGIN")
        self.execute("SELECT count(*) FROM sqlite_master").all()

    @override
    def _read_default_schema(self) -> str:
        return "main"

    @override
    def _qualify_table(self, table: str) -> TableName:
        schema, name = TableName.parse(table)
        if schema.lower() not in ("", "main"):
            raise self._build_no_schemas_error(table)
        return TableName("", name)

    @override
    def resolve_schema(self, schema: str = "") -> str:
        if schema.lower() not in ("", "main"):
            raise UsageError(
                f"{self.name} is SQLite, which has no schemas.",
                f"Leave out {schema}.",
                id="database.schemas_unsupported",
                connection=self.name,
            )
        return "main"

    @override
    def list_schemas(self) -> list[str]:
        return ["main"]

    @override
    def _list_table_names(self, schema: str, views: bool) -> list[str]:
        return catalogue.list_tables(self, views)

    @override
    def _get_sqlalchemy_type(self, column: Column) -> sa.types.TypeEngine[Any]:
        if column.type in (Type.DECIMAL, Type.TIME, Type.TIMESTAMP, Type.TIMESTAMPTZ):
            return StoredValueType(column.type, column.scale)
        return super()._get_sqlalchemy_type(column)

    @override
    def _describe_result(self, sql: str) -> list[PhysicalColumn]:
        # SQLite reports the declared types of a query's columns only for a view.
        self.execute("PRAGMA query_only = false")
        try:
            self.execute(f"CREATE TEMPORARY VIEW {_VIEW} AS {sql}")
            fields = list(profile_columns(self, declared := self.describe_table(_VIEW)).fields)
        finally:
            self.execute(f"DROP VIEW IF EXISTS temp.{_VIEW}")
            self.execute(f"PRAGMA query_only = {not self.writable}")
        for index, field in enumerate(fields):
            is_declared_text = declared[field.name].kind in (PhysicalType.TEXT, PhysicalType.OTHER)
            if field.loose or (field.kind is PhysicalType.TEXT and not is_declared_text):
                fields[index] = PhysicalColumn(field.name, PhysicalType.TEXT, loose=True)
        return fields

    @override
    def _read_query(self, sql: str, schema: Schema) -> Iterator[pa.RecordBatch]:
        return self.track_stream(self._stream_rows(sql, list(map(to_physical_column, schema))))

    @override
    def is_compared_as_integer(self, field: PhysicalColumn) -> bool:
        return super().is_compared_as_integer(field) and not field.unsigned  # that is kept as text

    @override
    def compute_collation_keys(self, table: str, column: PhysicalColumn, values: list[str]) -> list[str]:
        query = f"SELECT value, key FROM json_each({self.build_literal(json.dumps(values))})"
        return self._rank_by_collation(table, column, query)

    @override
    def unstorable(self, values: pa.Array) -> tuple[pa.Array, str] | None:
        if pa.types.is_floating(values.type):
            return pc.is_nan(values), "is NaN, which SQLite can't store"
        return None

    @override
    def try_lock(self, table: str) -> bool:
        return self._locks.try_lock(self.parse_table_name(table).name)

    @override
    def _list_missing_grants(self, required: dict[str, tuple[str, ...]], staging: bool) -> list[str]:
        will_write = any("INSERT" in privileges for privileges in required.values())
        for path in (self.path, self.path.parent) if will_write else ():
            if not os.access(path, os.W_OK):
                raise ServiceError(
                    f"{self.name}: {path} can't be written.",
                    "SQLite needs write access to the file and its directory.",
                    id="database.file_not_writable",
                    connection=self.name,
                    path=path,
                )
        return []
