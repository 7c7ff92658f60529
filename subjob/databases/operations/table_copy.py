"""The operations that copy tables, apart from reading and writing rows: `db.copy_operations`."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from hashlib import sha256
from typing import Any

import pyarrow as pa

from subjob.databases.access import TableAccess
from subjob.databases.operations.checksums import Checksums
from subjob.databases.session import build_where_clause
from subjob.databases.value_errors import format_key
from subjob.errors import AbortError, InputError
from subjob.schemas.names import TableName
from subjob.schemas.physical import DATE_TYPES, ForeignKey, PhysicalColumn, PhysicalTable

CDC_PREFIX = "etl_cdc_"  # change data capture's tables, triggers and functions
CURSORS_TABLE = "etl_cursors"  # how far each incremental load has read
WORK_TABLE_PREFIX = "etl_unfinished_"  # a table that is still being filled

NewRows = Callable[[], Iterable[pa.RecordBatch]]


class CopyOperations(ABC):
    enforces_foreign_keys = True
    has_checksums = False
    stores_invalid_values = False  # zero dates, and ENUM values that have no label

    def __init__(self, db: TableAccess) -> None:
        self.db = db

    # The source

    @abstractmethod
    def describe_structure(self, table: PhysicalTable) -> PhysicalTable:
        """Add the table's indexes, foreign keys, checks, triggers and next serial value."""

    @abstractmethod
    def list_other_objects(self) -> list[str]:
        """Return the default schema's views, routines and so on, each as `view NAME`."""

    def list_tables_without_columns(self, schema: str = "") -> list[str]:
        return []

    def profile_columns(self, table: PhysicalTable, where: str = "") -> PhysicalTable:
        """Return the table with the types that its stored values need. Call it before reading its rows."""
        return table

    def make_zero_dates_nullable(self, table: PhysicalTable, where: str = "") -> PhysicalTable:
        """Zero dates are read as NULL. This scans the table."""
        names = {field.name for field in table.fields if field.kind in DATE_TYPES and not field.nullable}
        if names := names - set(table.key):
            names &= set(self.find_zero_date_columns(table, where))
        return table.replace_fields(replace(table[name], nullable=True) for name in names)

    def find_zero_date_columns(self, table: PhysicalTable, where: str = "") -> list[str]:
        return []

    def estimate_row_count(self, table: str) -> int | None:
        return None

    def build_select(
        self, table: PhysicalTable, where: str, build_column: Callable[[PhysicalColumn, str], str]
    ) -> str:
        """`build_column` takes a field and its quoted name."""
        columns = ", ".join(build_column(field, self.db.quote(field.name)) for field in table.fields)
        return f"SELECT {columns} FROM {self.db.build_from_clause(table.name)}{build_where_clause(where)}"

    @abstractmethod
    def iter_raw_rows(self, table: PhysicalTable, where: str) -> Generator[Sequence[Sequence[Any]]]:
        """Yield the rows in the engine's text form, through the driver's cursor, for verification."""

    def compute_checksums(self, table: PhysicalTable, where: str, slice_sql: str = "0") -> Checksums | None:
        """Return the checksums that `checksums.py` defines, or None if the server can't compute them.

        `slice_sql` gives the number of a row's slice.
        """
        return None

    def can_reformat_json(self, field: PhysicalColumn) -> bool:
        """Whether the column may store JSON with other spacing, order of keys or form of numbers."""
        return field.native.lower() in ("json", "jsonb")

    def can_contain_offsets(self, field: PhysicalColumn) -> bool:
        """Whether the column's text may hold times in the session's time zone, such as inside an array."""
        return False

    def has_common_table(
        self, other: TableAccess, tables: Sequence[str], other_tables: Sequence[str] = ()
    ) -> bool:
        """Whether one of these tables is also one of the other connection's, by whatever address.

        `other_tables` are the names there, if they differ. A lock conflict shows a common database.
        """
        if other.engine != self.db.engine:
            return False
        probe = secrets.token_hex(8)

        def build_probe_names(db: TableAccess, names: Sequence[str]) -> set[str]:
            return {str(TableName(db.parse_table_name(name).schema, probe)) for name in names}

        other_names = other_tables or tables
        return (
            not self._fold_names(self.db, tables).isdisjoint(self._fold_names(other, other_names))
            and all(map(self.db.try_lock, build_probe_names(self.db, tables)))
            and not all(map(other.try_lock, build_probe_names(other, other_names)))
        )

    @staticmethod
    def _fold_names(db: TableAccess, tables: Sequence[str]) -> set[str]:
        return {db.ddl.fold_table_name(db.parse_table_name(table).name) for table in tables}

    # The target

    @abstractmethod
    def list_used_names(self, schema: str = "") -> set[str]:
        """Return the names that a new index or foreign key can't have in this schema."""

    @abstractmethod
    def list_foreign_keys(self) -> list[ForeignKey]:
        """Return the keys that the user can see, in any schema. Their actions may be missing."""

    def list_related_foreign_keys(self, tables: Sequence[str]) -> list[ForeignKey]:
        """Return the keys from or to `tables`, with table names spelled as in `tables`."""

        def fold_name(table: str) -> str:
            return self.db.ddl.fold_table_name(str(self.db.parse_table_name(table)))

        requested_names = {fold_name(name): name for name in tables}
        keys = []
        for key in self.list_foreign_keys():
            child, parent = (requested_names.get(fold_name(name)) for name in (key.table, key.parent))
            if child or parent:
                keys.append(replace(key, table=child or key.table, parent=parent or key.parent))
        return keys

    @contextmanager
    def create_table_atomically(self, table: PhysicalTable) -> Iterator[str]:
        """Yield the name to write the rows to. The table appears complete or not at all."""
        with self.db.transaction():
            self.db.run_ddl(self.db.ddl.build_bare_create_statements(table))
            yield table.name
            self.db.run_ddl(self.db.ddl.build_post_load_statements(table))

    def clear_tables(
        self, tables: Mapping[str, NewRows], forced_tables: Collection[str] = ()
    ) -> dict[str, int]:
        """Delete and count their rows, in this order. Each table maps to a reader of its new rows.

        `forced_tables` are emptied even if that may cascade into a table that the user can't see.
        """
        return {table: self.clear_table(table) for table in tables}

    def clear_table(self, table: str) -> int:
        """Delete all rows and return their count. The keys that reference the table must be suspended."""
        return self.db.execute(f"DELETE FROM {self.db.build_from_clause(table)}").rowcount

    @abstractmethod
    def advance_serial(self, table: PhysicalTable, at_least: int) -> None:
        """Number new rows from `at_least` or higher. Call it outside a transaction."""

    def add_foreign_key(self, key: ForeignKey) -> None:
        """Raises `InputError` if a row has no parent."""
        self.db.run_ddl(self.db.ddl.build_add_foreign_key(key))

    @contextmanager
    def suspend_foreign_keys(self, keys: Sequence[ForeignKey], written: Sequence[str]) -> Iterator[None]:
        """Disable `keys` while a transaction writes the tables `written`, and check them afterwards."""
        yield
        for key in keys:
            self.check_orphans(key)

    def check_orphans(self, key: ForeignKey, before_emptying: bool = False) -> None:
        """`before_emptying` checks instead that no child row has a parent, as those will be deleted."""
        child, parent = map(self.db.quote_table, (key.table, key.parent))
        columns = [f"c.{self.db.quote(name)}" for name in key.columns]
        pairs = zip(key.parent_columns, columns, strict=True)
        match = " AND ".join(f"p.{self.db.quote(name)} = {column}" for name, column in pairs)
        exists = "EXISTS" if before_emptying else "NOT EXISTS"
        conditions = [f"{column} IS NOT NULL" for column in columns]
        conditions.append(f"{exists} (SELECT 1 FROM {parent} p WHERE {match})")
        if orphan := self.db.fetch_first(", ".join(columns), f"{child} c", " AND ".join(conditions)):
            raise build_orphan_error(self.db, key, format_key(key.columns, orphan))


def build_work_table_name(table: str) -> str:
    """Return the name, in the same schema, under which a new table is filled."""
    schema, name = TableName.parse(table)
    return str(TableName(schema, WORK_TABLE_PREFIX + sha256(name.encode()).hexdigest()[:16]))


def build_orphan_error(db: TableAccess, key: ForeignKey, values: str) -> InputError:
    return InputError(
        f"Table {key.table} of {db.name}: a row with {values} would have no parent in {key.parent}.",
        f"Write {key.table} and {key.parent} in one run, or fix that row.",
        id="foreign_key.orphan_row",
        connection=db.name,
        table=key.table,
    )


def build_hidden_key_error(db: TableAccess, table: str, removed: str, grant_sql: str) -> AbortError:
    return AbortError(
        f"Table {table} of {db.name}: replace would remove {removed}, which a table that the connection's "
        "user can't see may reference. That table's rows would be deleted or lose their parent.",
        f"Nothing was written. To make all foreign keys visible, ask an administrator to run `{grant_sql}`. "
        "To replace the rows anyway, set force to true.",
        id="foreign_key.hidden",
        connection=db.name,
        table=table,
    )
