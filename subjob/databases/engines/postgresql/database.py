"""A connection to PostgreSQL."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from hashlib import sha256
from typing import Any, override
from zoneinfo import ZoneInfo

import psycopg
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from subjob.databases.driver_errors import build_driver_error, format_lock_holders, get_failed_statement
from subjob.databases.engines.native import NativeDatabase
from subjob.databases.engines.postgresql import catalogue, errors, rows
from subjob.databases.engines.postgresql.alter_table import PostgresqlAlterOperations
from subjob.databases.engines.postgresql.connection import open_connection
from subjob.databases.engines.postgresql.ddl import PostgresqlDdl
from subjob.databases.engines.postgresql.merge import PostgresqlMerge
from subjob.databases.engines.postgresql.privileges import list_missing_grants
from subjob.databases.engines.postgresql.statements import PostgresqlSqlRules
from subjob.databases.engines.postgresql.table_copy import PostgresqlCopyOperations
from subjob.databases.engines.postgresql.triggers import PostgresqlSyncOperations, PostgresqlTriggers
from subjob.databases.generic.reader import check_column_count
from subjob.errors import SubjobError, UsageError
from subjob.schemas.logical import Schema, Type
from subjob.schemas.names import TableName
from subjob.schemas.physical import PhysicalColumn, PhysicalTable, PhysicalType
from subjob.schemas.text import SourceType, has_any_character

_CASTS = {
    PhysicalType.BOOLEAN: "{}::int",
    PhysicalType.FLOAT: "{}::float8",
    PhysicalType.DECIMAL: "{}::numeric",
    PhysicalType.BINARY: "encode({}, 'hex')",
    PhysicalType.TIMESTAMPTZ: "{} AT TIME ZONE 'UTC'",
}


class Postgresql(NativeDatabase):
    product = "PostgreSQL"
    driver_name = "postgresql+psycopg"
    driver_error = psycopg.Error
    ddl_class = PostgresqlDdl
    altering_class = PostgresqlAlterOperations
    copying_class = PostgresqlCopyOperations
    merging = PostgresqlMerge
    sql_rules_class = PostgresqlSqlRules
    triggers_class = PostgresqlTriggers
    sync_operations_class = PostgresqlSyncOperations
    _list_table_names = catalogue.list_tables
    _reflect_table = catalogue.reflect_table
    _list_missing_grants = list_missing_grants
    _stream_rows = rows.iter_batches
    encode = rows.encode_copy

    def __init__(self, url: sa.URL, name: str, writable: bool) -> None:
        super().__init__(url, name, writable)
        if self.driver.pooled:
            self.driver.pooled.should_reserve = writable

    @override
    def _open(self) -> psycopg.Connection[Any]:
        return open_connection(self.url, self.name, self.writable)

    @override
    def allow_session_sharing(self) -> None:
        if self.driver.pooled:
            self.driver.pooled.should_reserve = False

    @override
    def translate_error(self, error: Exception) -> SubjobError:
        if isinstance(error, psycopg.errors.LockNotAvailable):
            statement = get_failed_statement(error)
            holders = errors.find_lock_holders(self.url, self.name, statement, self.driver.server_pid)
            message = errors.redact_message(error) + format_lock_holders(*holders)
            return build_driver_error("database.lock_timeout", self.name, message, error.sqlstate or "")
        return errors.translate_error(error, self.name)

    @override
    def build_literal(self, value: Any) -> str:
        with self.translate_errors():
            return psycopg.sql.Literal(value).as_string(self.driver).strip()

    @override
    def _begin_snapshot(self, tables: Sequence[str]) -> None:
        # LOCK can't take a materialized view, and a query inside the transaction would start its snapshot.
        lockable = catalogue.list_lockable_tables(self, tables)
        self.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        self.execute("SET LOCAL row_security = off")  # an error, instead of fewer rows
        if lockable:  # without the lock, a table that is truncated later would seem empty
            self.execute(f"LOCK TABLE {', '.join(lockable)} IN ACCESS SHARE MODE")
        self.execute("SELECT 1")

    @override
    def _read_default_schema(self) -> str:
        self._search_path = catalogue.read_search_path(self, include_missing=self.writable)
        return self._search_path[0]

    @override
    def _qualify_table(self, table: str) -> TableName:
        schema, name = TableName.parse(table)
        default = self.default_schema
        # Without its schema, the name could lead to a table further down the search path.
        return TableName(schema or (default if len(self._search_path) > 1 else ""), name)

    @override
    def find_table(self, table: str) -> str:
        schema, name = TableName.parse(table)
        path_schema = None if schema else catalogue.find_table_schema(self, name)
        return self.format_table_name(path_schema, name) if path_schema else super().find_table(table)

    @override
    def list_schemas(self) -> list[str]:
        query = "SELECT nspname FROM pg_namespace WHERE nspname !~ '^pg_(temp|toast)'"
        return sorted(self.execute(query).scalars())

    @override
    def build_from_clause(self, table: str) -> str:
        return ("ONLY " if catalogue.has_child_tables(self, table) else "") + self.quote_table(table)

    @override
    def cast_sql(self, field: PhysicalColumn, column: str) -> str:
        if field.kind is PhysicalType.TEXT and field.fixed:
            return f"{column}::text"  # without its padding
        return _CASTS.get(field.kind, "{}").format(column)

    def _read_declared_fields(self, sql: str) -> list[PhysicalColumn]:
        query = f"SELECT * FROM ({sql}\n) AS query LIMIT 0"
        with self.run_statement():
            result = self.driver.execute(query.encode(), binary=True).pgresult
        columns = [(result.fname(n).decode(), result.ftype(n), result.fmod(n)) for n in range(result.nfields)]
        return catalogue.describe_result_columns(self, columns)

    @override
    def _describe_result(self, sql: str) -> list[PhysicalColumn]:
        fields = self._read_declared_fields(sql)
        # SUM and AVG have no declared digits, so the values are measured.
        unbounded = [
            n for n, field in enumerate(fields) if field.kind is PhysicalType.DECIMAL and not field.size
        ]
        if unbounded:
            digits = (f"ARRAY[max(length(trunc(abs(c{n}))::text)), max(scale(c{n}))]" for n in unbounded)
            subquery = _build_aliased_subquery(sql, len(fields))
            measured = self.execute(f"SELECT {', '.join(digits)} FROM {subquery}").one()
            for n, (integer_digits, scale) in zip(unbounded, measured, strict=True):
                precision = max(38, (integer_digits or 0) + (scale or 0))
                fields[n] = replace(fields[n], size=precision, scale=scale or 0)
        return fields

    @override
    def _read_query(self, sql: str, schema: Schema) -> Iterator[pa.RecordBatch]:
        fields = self._read_declared_fields(sql)
        check_column_count(len(fields), len(schema))
        for n, column in enumerate(schema):
            if fields[n].kind is PhysicalType.TIMESTAMPTZ and column.type is Type.TEXT:
                fields[n] = replace(fields[n], kind=PhysicalType.TEXT)  # keeps its offset
        columns = ", ".join(self.cast_sql(field, f"c{n}") for n, field in enumerate(fields))
        query = f"SELECT {columns} FROM {_build_aliased_subquery(sql, len(fields))}"
        return self.track_stream(self._stream_rows(query, fields))

    @override
    def get_effective_column(self, field: PhysicalColumn, origin: SourceType | None) -> PhysicalColumn:
        return replace(field, size=19, scale=2) if field.native == "money" else field

    @override
    def apply_write_settings(self, fields: Sequence[PhysicalColumn]) -> AbstractContextManager[None]:
        money_columns = [field.name for field in fields if field.native == "money"]
        if money_columns and not self.execute("SELECT '0.01'::money::numeric = 0.01").scalar():
            raise UsageError(
                f"{self.name} would misread the values for {money_columns[0]}, under its lc_monetary.",
                "Make it a numeric column.",
                id="column.money_locale_unsupported",
                connection=self.name,
                column=money_columns[0],
            )
        return super().apply_write_settings(fields)

    @override
    def compute_collation_keys(self, table: str, column: PhysicalColumn, values: list[str]) -> list[str]:
        if column.kind is not PhysicalType.TEXT and not column.native.endswith("citext"):
            return values
        rows = f"unnest({self.build_literal(values)}::text[]) WITH ORDINALITY AS texts(id, n)"
        return self._rank_by_collation(table, column, f"SELECT id::{column.native}, n FROM {rows}")

    @override
    def unstorable(self, values: pa.Array) -> tuple[pa.Array, str] | None:
        if values.type == pa.string() and has_any_character(values, "\0"):
            return pc.match_substring(values, "\0"), "holds a NUL character, which PostgreSQL can't store"
        return None

    @override
    def allow_deletes(self, table: str) -> None:
        query = """
            SELECT 1 FROM pg_class WHERE oid = to_regclass(:table) AND relreplident = 'd'
            AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = pg_class.oid AND indisprimary)
            AND EXISTS (
                SELECT FROM pg_publication_tables
                WHERE tablename = relname AND quote_ident(schemaname) = relnamespace::regnamespace::text
            )"""
        if self.query_catalogue(query, table).all():
            self.execute(PostgresqlDdl(self).build_replica_identity(table))

    @override
    def finish_load(self, table: PhysicalTable, names: Sequence[str]) -> None:
        if any(table[name].serial for name in names):  # explicit values don't advance a sequence
            PostgresqlCopyOperations(self).advance_serial(table, 1, if_allowed=True)

    @override
    def use_client_zone(self, zone: ZoneInfo) -> None:
        if zone is self.zone:
            return
        if self.driver.pooled:
            self.driver.pooled.add_setting("TimeZone", zone.key)
        else:
            try:
                self.execute(f"SET TIME ZONE {self.build_literal(zone.key)}")
            except SubjobError as error:
                error.remedy = f"Set the context's timezone to a name in pg_timezone_names of {self.name}."
                raise
        super().use_client_zone(zone)

    @override
    def try_lock(self, table: str) -> bool:
        if self.driver.pooled:
            self.driver.pooled.should_reserve = True
        if self.driver.info.server_version >= 140000:
            # This frees the lock if the client is killed during a statement. Servers on Windows reject it.
            self.execute(
                "DO $$ BEGIN SET client_connection_check_interval = '1s'; "
                "EXCEPTION WHEN invalid_parameter_value THEN NULL; END $$"
            )
        digest = sha256(f"subjob {self.build_lock_name(table)}".encode()).digest()
        number = int.from_bytes(digest[:8], signed=True)
        return bool(self.execute(f"SELECT pg_try_advisory_lock({number})").scalar())


def _build_aliased_subquery(sql: str, count: int) -> str:
    """Name the query's columns c0, c1…, because its own names may repeat."""
    return f"({sql}\n) AS query({', '.join(f'c{n}' for n in range(count))})"
