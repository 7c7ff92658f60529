"""DuckDB: a file that one process can open at a time."""

from collections.abc import Sequence
from typing import Any, override

import sqlalchemy as sa

from subjob.databases.base import Database
from subjob.databases.engines.database_files import FileLocks, resolve_database_path
from subjob.databases.generic.ddl import GenericDdl
from subjob.databases.operations.alter_table import AlterOperations
from subjob.errors import SubjobError, TransientError
from subjob.schemas.physical import ForeignKey, Index, PhysicalColumn, PhysicalTable

_INDEXES = """
    SELECT schema_name, index_name, sql FROM duckdb_indexes()
    WHERE database_name = current_database() AND table_name = :name
    AND schema_name = coalesce(nullif(:schema, ''), current_schema())"""


class DuckdbDdl(GenericDdl):
    max_precision = 38

    @override
    def supports_foreign_key(self, key: ForeignKey) -> bool:
        return False  # ALTER TABLE can't add one

    @override
    def is_constraint(self, index: Index) -> bool:
        # A separate unique index rejects a value that the same transaction has deleted.
        return index.unique


class DuckdbAlterOperations(AlterOperations):
    type_keyword = "TYPE"

    @override
    def build_alter_columns(self, table: PhysicalTable, fields: Sequence[PhysicalColumn]) -> list[str]:
        """DuckDB changes no column of a table that has an index."""
        indexes = self.db.query_catalogue(_INDEXES, table.name).all()
        quote = self.db.quote
        return [
            *(f"DROP INDEX {quote(index.schema_name)}.{quote(index.index_name)}" for index in indexes),
            *super().build_alter_columns(table, fields),
            *(index.sql.rstrip(";") for index in indexes),
        ]


class Duckdb(Database):
    product = "DuckDB"
    has_savepoints = False
    has_transactional_ddl = True
    ddl_class = DuckdbDdl
    altering_class = DuckdbAlterOperations

    @override
    def _connect(self, **driver_options: Any) -> sa.Connection:
        path = resolve_database_path(self.url, self.name, self.writable)
        self.url, self._locks = self.url.set(database=str(path)), FileLocks(path)
        return super()._connect(**driver_options)

    @override
    def _translate_connect_error(self, error: Exception) -> SubjobError:
        if "lock" in str(error).lower():
            cause = f"{self.name}: another process has the file open."
            remedy = "DuckDB allows only one. Close the other program, and run again."
            return TransientError(cause, remedy, id="database.file_in_use", connection=self.name)
        return self.translate_error(error)

    @override
    def _set_up(self) -> None:
        self.connection.exec_driver_sql("SET TimeZone = 'UTC'")
        self.connection.commit()

    @override
    def list_schemas(self) -> list[str]:
        query = "SELECT schema_name FROM duckdb_schemas() WHERE database_name = current_database()"
        return sorted(self.execute(query).scalars())

    @override
    def build_literal(self, value: Any) -> str:
        if isinstance(value, bytes):
            return "'" + "".join(f"\\x{byte:02x}" for byte in value) + "'::BLOB"
        return super().build_literal(value)
