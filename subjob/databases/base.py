"""A database of any SQLAlchemy dialect. The classes in `engines` override it for speed and exactness."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from itertools import chain
from typing import Protocol, override

import pyarrow as pa
import sqlalchemy as sa

from subjob.databases.access import RowRecorder, TableAccess
from subjob.databases.ddl import Ddl
from subjob.databases.generic import collations, reader, reflection, rows, types
from subjob.databases.generic.ddl import GenericAlterOperations, GenericDdl
from subjob.databases.generic.locks import LOCKS_TABLE, RowLocks
from subjob.databases.generic.merge import GenericMerge
from subjob.databases.generic.sync_target import GenericSyncOperations
from subjob.databases.generic.table_copy import GenericCopyOperations
from subjob.databases.generic.versions import GenericVersions
from subjob.databases.loading import load_batches
from subjob.databases.operations import merge
from subjob.databases.operations.alter_table import AlterOperations
from subjob.databases.operations.sync_target import SyncOperations
from subjob.databases.operations.table_copy import CopyOperations
from subjob.databases.operations.triggers import Triggers
from subjob.databases.operations.versions import VersionOperations
from subjob.databases.session import Session
from subjob.databases.sql_rules import SqlRules
from subjob.errors import ServiceError, UsageError
from subjob.schemas.arrow_input import TabularData, read_data
from subjob.schemas.logical import Schema
from subjob.schemas.physical import PhysicalColumn, PhysicalTable, build_table, to_physical_column

Batches = Iterable[pa.RecordBatch]
WRITE_PRIVILEGES = ("SELECT", "INSERT", "UPDATE", "DELETE")


class TableLocks(Protocol):
    def try_lock(self, name: str, /) -> bool: ...
    def release(self) -> None: ...


class Database(TableAccess):
    # The parts that an engine can replace
    ddl_class: Callable[[Session], Ddl] = GenericDdl
    altering_class: type[AlterOperations] = GenericAlterOperations
    copying_class: type[CopyOperations] = GenericCopyOperations
    merging: type[merge.Merge] = GenericMerge
    versions: type[VersionOperations] = GenericVersions
    sql_rules_class: type[SqlRules] = SqlRules
    triggers_class: type[Triggers] | None = None
    sync_operations_class: type[SyncOperations] = GenericSyncOperations
    _locks: TableLocks | None = None

    def __init__(self, url: sa.URL, name: str, writable: bool) -> None:
        super().__init__(url, name, writable)
        self.ddl = self.ddl_class(self)
        self.alter_operations = self.altering_class(self)
        self.copy_operations = self.copying_class(self)
        self.sql_rules = self.sql_rules_class(self)

    @override
    def close(self) -> None:
        super().close()
        if self._locks:
            self._locks.release()

    @cached_property
    def triggers(self) -> Triggers:
        """This database as a source of change data capture."""
        if self.triggers_class is None:
            raise UsageError(
                f"{self.name} is {self.product}, where Subjob can't capture changes.",
                "The source must be MySQL, MariaDB, PostgreSQL or SQLite. Use copy-tables for this one.",
                id="cdc.unsupported_engine",
                connection=self.name,
            )
        return self.triggers_class(self)

    @cached_property
    def sync_operations(self) -> SyncOperations:
        """This database as a target of change data capture."""
        return self.sync_operations_class(self)

    # The catalogue

    list_schemas = reflection.list_schemas

    @override
    def _list_table_names(self, schema: str, views: bool) -> list[str]:
        return [name for name in reflection.list_table_names(self, schema, views) if name != LOCKS_TABLE]

    @override
    def _reflect_table(self, table: str) -> PhysicalTable | None:
        return reflection.reflect_table(self, table, self.field_of_type)

    def field_of_type(self, name: str, declared: types.CoreType, native: str) -> PhysicalColumn:
        """Return the field for a type that SQLAlchemy has reflected. `native` is that type as SQL."""
        return types.parse_type(name, declared, native)

    def describe_structure(self, table: str) -> PhysicalTable:
        """Return the columns and key, with the indexes, foreign keys, checks, triggers and next serial."""
        return self.copy_operations.describe_structure(self.describe_table(table))

    def compute_collation_keys(self, table: str, column: PhysicalColumn, values: list[str]) -> list[str]:
        """Return a key for each value. Values that are equal in the column's collation get equal keys.

        Keys from different calls can't be compared. By default, only identical values are equal.
        """
        return collations.compute_collation_keys(self, table, column, values)

    # Reading

    cast_sql = reader.build_exact_cast
    _describe_result = reader.profile_query

    @override
    def _read_query(self, sql: str, schema: Schema) -> Iterator[pa.RecordBatch]:
        fields = list(map(to_physical_column, schema))
        return self.track_stream(reader.iter_batches(self, sql, fields, is_declared=False))

    @override
    def _stream_rows(self, sql: str, fields: Sequence[PhysicalColumn]) -> Generator[pa.RecordBatch]:
        return reader.iter_batches(self, sql, fields, is_declared=True)

    # Writing. The next batch is read while one is being sent, so batches can't come from this connection.

    encode = rows.encode_inserts

    @override
    def verify_written_rows(self, table: str, key: Sequence[str]) -> AbstractContextManager[RowRecorder]:
        return rows.verify_written_rows(self, table, key)

    def create_table_atomically(self, table: str, schema: Schema) -> AbstractContextManager[str]:
        """Yield the name to insert the rows into. The table appears with all of them, or not at all."""
        return self.copy_operations.create_table_atomically(build_table(table, schema))

    def insert(self, table: str, batches: TabularData) -> int:
        """Add the rows, all or none. Columns go by name; a value that would change is an `InputError`."""
        description = self.describe_writable_table(table)
        names, rows = merge.peek_column_names(read_data(batches)[1])
        with self.transaction(), self.guard_write(self, None):
            count = load_batches(self, description, rows)
            self.finish_load(description, names)
        return count

    def replace(self, table: str, batches: TabularData, force: bool = False) -> int:
        """Replace all the table's rows.

        Nothing cascades into other tables, and at the end each of their rows must have its parent again.
        With `force`, it may cascade into tables that the user can't see.
        """
        self.describe_writable_table(table)
        keys = self.copy_operations.list_related_foreign_keys([table])
        if self.copy_operations.enforces_foreign_keys:
            keys = [key for key in keys if key.parent == table]
        unread_batches, buffered_batches = read_data(batches)[1], list[pa.RecordBatch]()

        def buffer_batches() -> Batches:
            buffered_batches.extend(unread_batches)
            return buffered_batches

        with self.transaction(), self.copy_operations.suspend_foreign_keys(keys, [table]):
            self.copy_operations.clear_tables({table: buffer_batches}, [table] if force else [])
            return self.insert(table, chain(buffered_batches, unread_batches))

    def describe_writable_table(self, table: str) -> PhysicalTable:
        """Raise an error unless a write to the table can be rolled back."""
        description = self.describe_table(table)
        if not description.transactional:
            raise UsageError(
                f"Table {table} of {self.name} has no transactions, so a failure would leave it half-loaded.",
                "Change it to ENGINE=InnoDB.",
                id="table.not_transactional",
                connection=self.name,
                table=table,
            )
        return description

    def upsert(
        self, table: str, batches: TabularData, key: Sequence[str], untracked: Sequence[str] = ()
    ) -> merge.Upserted:
        """Insert the rows whose key is new, and update those that differ in more than `untracked` columns."""
        if not key:
            raise UsageError(
                f"An upsert into {table} needs a key.",
                "Name the columns that identify a row.",
                id="table.key_required",
                connection=self.name,
                table=table,
            )
        description = self.describe_writable_table(table)
        with self.transaction(), self.guard_write(self, None):
            return self.merging(self, description, key).upsert(read_data(batches)[1], untracked)

    def delete(self, table: str, key_batches: Batches) -> int:
        """Delete the rows that equal one of these in all its columns."""
        names, key_batches = merge.peek_column_names(key_batches)
        if not names:
            return 0
        keys = self.merging(self, self.describe_writable_table(table), names)
        with self.transaction(), self.guard_write(self, None), keys.stage_batches(names, key_batches):
            return keys.delete_staged()

    # Locks and privileges

    @override
    def try_lock(self, table: str) -> bool:
        self._locks = self._locks or RowLocks(type(self)(self.url, self.name, writable=True))
        return self._locks.try_lock(self.build_lock_name(table))

    def _list_missing_grants(self, required: dict[str, tuple[str, ...]], staging: bool) -> list[str]:
        """Return the GRANTs that are missing for these privileges, and for temporary tables if `staging`."""
        return []  # there is no portable catalogue of privileges, so the statement itself fails

    def check_privileges(
        self, read: Iterable[str] = (), write: Iterable[str] = (), append: Iterable[str] = ()
    ) -> None:
        """Fail early, with the GRANTs to run, if a privilege is missing. `append` needs only INSERT."""
        write = list(write)
        required: dict[str, tuple[str, ...]] = {}
        for tables, privileges in ((read, ("SELECT",)), (append, ("INSERT",)), (write, WRITE_PRIVILEGES)):
            for table in tables:
                required[table] = tuple(dict.fromkeys((*required.get(table, ()), *privileges)))
        self.require_privileges(required, staging=bool(write))

    def require_privileges(self, required: dict[str, tuple[str, ...]], staging: bool) -> None:
        """Like `check_privileges`, for exactly these privileges on each table."""
        for schema in {self.parse_table_name(table).schema for table in required}:
            self.resolve_schema(schema)
        if grants := dict.fromkeys(self._list_missing_grants(required, staging)):
            remedy = "\n".join(["Ask its administrator to run:", *(f"  {grant};" for grant in grants)])
            raise ServiceError(
                f"The user of the connection {self.name} lacks privileges that this job requires.",
                remedy,
                id="database.privileges_missing",
                connection=self.name,
            )
