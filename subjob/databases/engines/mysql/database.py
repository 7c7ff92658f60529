"""A connection to MySQL or MariaDB."""

import secrets
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from hashlib import sha256
from itertools import batched
from typing import Any, override

import pyarrow as pa
import pyarrow.compute as pc
import pymysql
import sqlalchemy as sa

from subjob.databases.driver_errors import build_driver_error, format_lock_holders, get_failed_statement
from subjob.databases.engines.mysql import catalogue, rows
from subjob.databases.engines.mysql.ddl import MysqlAlterOperations, MysqlDdl
from subjob.databases.engines.mysql.driver import errors, wire
from subjob.databases.engines.mysql.driver.connection import (
    check_truncation_warnings,
    iter_raw_rows,
    open_connection,
)
from subjob.databases.engines.mysql.merge import MysqlMerge
from subjob.databases.engines.mysql.privileges import list_missing_grants
from subjob.databases.engines.mysql.session_settings import MysqlSession, apply_settings
from subjob.databases.engines.mysql.statements import MysqlSqlRules
from subjob.databases.engines.mysql.table_copy import MysqlCopyOperations
from subjob.databases.engines.mysql.triggers import MysqlSyncOperations, MysqlTriggers
from subjob.databases.generic.reader import check_column_count
from subjob.errors import ServiceError, SubjobError, UsageError
from subjob.schemas.logical import Schema, Type
from subjob.schemas.physical import PhysicalColumn, PhysicalType

_WEIGHTS_PER_QUERY = 2_000
_EXACT_MODE = "STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION"


class Mysql(MysqlSession):
    driver_name = "mysql+pymysql"
    driver_error = pymysql.MySQLError
    quote_mark = "`"
    has_transactional_ddl = False
    ddl_class = MysqlDdl
    altering_class = MysqlAlterOperations
    copying_class = MysqlCopyOperations
    merging = MysqlMerge
    sql_rules_class = MysqlSqlRules
    triggers_class = MysqlTriggers
    sync_operations_class = MysqlSyncOperations
    _reflect_table = catalogue.reflect_table
    _list_missing_grants = list_missing_grants

    def __init__(self, url: sa.URL, name: str, writable: bool) -> None:
        super().__init__(url, name, writable)
        self.product = "MariaDB" if self.connection.dialect.is_mariadb else "MySQL"  # type: ignore[attr-defined]
        apply_settings(self, is_mariadb=self.product == "MariaDB")
        self._reads_from_socket = wire.is_supported(self.driver)
        self.packet_limit = self.execute("SELECT @@max_allowed_packet").scalar_one()

    @override
    def _open(self) -> pymysql.Connection[Any]:
        return open_connection(self.url, self.name)

    @override
    def translate_error(self, error: Exception) -> SubjobError:
        if errors.get_error_code(error) == errors.LOCK_TIMEOUT:
            holders = format_lock_holders(*errors.find_lock_holders(self.driver, get_failed_statement(error)))
            message = f"a statement timed out waiting for a lock{holders}"
            return build_driver_error("database.lock_timeout", self.name, message, errors.LOCK_TIMEOUT)
        return errors.translate_error(error, self.name)

    @override
    def build_literal(self, value: Any) -> str:
        if isinstance(value, datetime) and value.tzinfo:
            value = value.astimezone(UTC)
        if isinstance(value, bytes):
            return super().build_literal(value)
        return str(self.driver.cursor().mogrify("%s", [value]))

    @override
    def begin(self) -> None:
        self.execute("START TRANSACTION")

    @override
    def _begin_snapshot(self, tables: Sequence[str]) -> None:
        self.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        self.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
        for table in tables:  # this makes TRUNCATE and ALTER wait until the snapshot ends
            self.execute(f"SELECT 1 FROM {self.quote_table(table)} LIMIT 0")

    @override
    def run_ddl(self, statements: Iterable[str]) -> None:
        if self.in_transaction:
            raise RuntimeError("DDL would commit the open transaction on MySQL: run it before.")
        for statement in statements:
            with self.run_statement(), self.driver.cursor() as cursor:
                self._run_ddl(cursor, statement)

    def _run_ddl(self, cursor: Any, statement: str) -> None:
        try:
            cursor.execute(statement)
        except pymysql.MySQLError as error:
            if errors.get_error_code(error) != errors.ROW_TOO_LARGE or self.product == "MariaDB":
                raise
            # MySQL rejects a table of about 200 text columns, because some row might not fit a page.
            # Without this check it creates the table, and rejects only such a row.
            try:
                with self.override_settings(innodb_strict_mode=0):
                    cursor.execute(statement)
            except ServiceError:  # the user may not change the setting
                raise error from None

    @override
    def _read_default_schema(self) -> str:
        return str(self.execute("SELECT DATABASE()").scalar())

    @override
    def list_schemas(self) -> list[str]:
        return sorted(self.execute("SHOW DATABASES").scalars())

    @override
    def _list_table_names(self, schema: str, views: bool) -> list[str]:
        tables = self.fetch_all(f"SHOW FULL TABLES FROM {self.quote(schema)}")
        return [name for name, kind in tables if views or kind in ("BASE TABLE", "SYSTEM VERSIONED")]

    @override
    def is_compared_as_integer(self, field: PhysicalColumn) -> bool:
        return super().is_compared_as_integer(field) and field.native != "year(2)"  # where 05 comes after 99

    @override
    def cast_sql(self, field: PhysicalColumn, column: str) -> str:
        if field.kind is PhysicalType.FLOAT and (field.size == 32 or field.scale is not None):
            return f"CAST({column} AS DOUBLE)"  # or the server prints six digits
        if field.kind is PhysicalType.BITS:
            return f"LPAD(BIN({column} + 0), {field.size}, '0')"
        if field.native.startswith("year") or field.native.endswith("zerofill"):
            return f"{column} + 0"
        return column

    @override
    def _describe_result(self, sql: str) -> list[PhysicalColumn]:
        if not self._reads_from_socket:
            return super()._describe_result(sql)
        with self.run_statement():
            return list(map(catalogue.parse_result_column, wire.describe_query(self.driver, sql)))

    @override
    def _read_query(self, sql: str, schema: Schema) -> Iterator[pa.RecordBatch]:
        if not self._reads_from_socket:
            return self._read_generically(sql, schema)
        fields = self._describe_result(sql)
        check_column_count(len(fields), len(schema))
        columns = [f"c{n}" for n in range(len(fields))]
        casts = list(map(self.cast_sql, fields, columns, strict=True))
        if casts != columns:
            sql = f"WITH query({', '.join(columns)}) AS ({self._add_limit(sql)}\n) "
            sql += f"SELECT {', '.join(casts)} FROM query"
        for n, column in enumerate(schema):
            if column.type is Type.TIMESTAMPTZ:
                fields[n] = replace(fields[n], native="timestamp")
        return self.track_stream(self._stream_rows(sql, fields))

    def _read_generically(self, sql: str, schema: Schema) -> Iterator[pa.RecordBatch]:
        has_instants = any(column.type is Type.TIMESTAMPTZ for column in schema)
        with self.override_settings(time_zone="+00:00") if has_instants else nullcontext():
            yield from super()._read_query(sql, schema)
            with self.translate_errors():
                check_truncation_warnings(self.driver)

    def _add_limit(self, sql: str) -> str:
        """The server ignores the ORDER BY of a subquery that has no LIMIT."""
        limited_sql = f"{sql}\nLIMIT {2**64 - 1}"
        try:
            self._describe_result(limited_sql)
        except UsageError:  # it already has a LIMIT
            return sql
        return limited_sql

    @override
    def _stream_rows(self, sql: str, fields: Sequence[PhysicalColumn]) -> Generator[pa.RecordBatch]:
        tag = f"/* subjob {secrets.token_hex(12)} */"
        with self.use_utc(fields):
            if self._reads_from_socket:
                results = wire.read_columns(self.driver, f"{tag} {sql}", partial(self._cancel_query, tag))
            else:
                results = (
                    [pa.array(values, pa.binary()) for values in zip(*batch, strict=True)]
                    for batch in iter_raw_rows(self.driver, sql)
                )
            yield from rows.iter_batches(results, fields, self.zero_date_counts)

    def _cancel_query(self, tag: str) -> None:
        """Stop the query that starts with this tag.

        Behind a load balancer, a new connection may reach another server, where this session's id
        belongs to another client. The tag is not found there, and the caller reads the rest of the rows.
        """
        with suppress(pymysql.MySQLError), self._open() as connection, connection.cursor() as cursor:
            cursor.execute("SELECT id FROM information_schema.processlist WHERE info LIKE %s", [f"{tag}%"])
            for (session_id,) in cursor.fetchall():
                cursor.execute(f"KILL QUERY {session_id}")

    @contextmanager
    @override
    def apply_write_settings(self, fields: Sequence[PhysicalColumn]) -> Iterator[None]:
        with self.override_settings(sql_mode=_EXACT_MODE), self.use_utc(fields):
            yield

    @override
    def compute_collation_keys(self, table: str, column: PhysicalColumn, values: list[str]) -> list[str]:
        collation = column.collation or "utf8mb4_bin"
        charset = collation.partition("_")[0]
        keys: list[str] = []
        for texts in batched(values, _WEIGHTS_PER_QUERY, strict=False):
            weights = ", ".join(
                f"HEX(WEIGHT_STRING(CONVERT({self.build_literal(text)} USING {charset}) COLLATE {collation}))"
                for text in texts
            )
            keys += self.execute(f"SELECT CONCAT_WS(',', {weights}) AS weights").scalar_one().split(",")
        return keys

    @override
    def unstorable(self, values: pa.Array) -> tuple[pa.Array, str] | None:
        if pa.types.is_floating(values.type):
            return pc.invert(pc.is_finite(values)), "is NaN or infinite, which MySQL can't store"
        return None

    @override
    def encode(
        self, table: str, fields: Sequence[PhysicalColumn], columns: list[pa.Array]
    ) -> Callable[[], None]:
        return rows.encode_inserts(self, table, fields, columns, self.packet_limit)

    @override
    def try_lock(self, table: str) -> bool:
        digest = sha256(self.build_lock_name(table).encode()).hexdigest()[:48]  # the limit is 64 characters
        return bool(self.execute(f"SELECT GET_LOCK('subjob {digest}', 0)").scalar())
