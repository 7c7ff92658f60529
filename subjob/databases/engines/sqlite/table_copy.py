"""Table copy operations on SQLite."""

from collections.abc import Generator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, override

from subjob.databases.access import TableAccess
from subjob.databases.engines.database_files import resolve_database_path
from subjob.databases.engines.sqlite import structure
from subjob.databases.engines.sqlite.ddl import build_sequence_update
from subjob.databases.engines.sqlite.profiling import profile_columns
from subjob.databases.operations.table_copy import CopyOperations
from subjob.databases.session import fetch_in_batches
from subjob.schemas.physical import ForeignKey, PhysicalColumn, PhysicalTable


def _get_path(db: TableAccess) -> Path:
    return resolve_database_path(db.url, db.name, db.writable)


class SqliteCopyOperations(CopyOperations):
    enforces_foreign_keys = False

    @override
    def describe_structure(self, table: PhysicalTable) -> PhysicalTable:
        return structure.describe_structure(self.db, table)

    @override
    def list_other_objects(self) -> list[str]:
        query = "SELECT type, name FROM pragma_table_list WHERE schema = 'main'"
        labels = {"view": "view", "virtual": "virtual table"}
        return sorted(f"{labels[kind]} {name}" for kind, name in self.db.fetch_all(query) if kind in labels)

    @override
    def profile_columns(self, table: PhysicalTable, where: str = "") -> PhysicalTable:
        return profile_columns(self.db, table, where)

    @override
    def estimate_row_count(self, table: str) -> int | None:
        return self.db.count_rows(table)

    @override
    def iter_raw_rows(self, table: PhysicalTable, where: str) -> Generator[Sequence[Sequence[Any]]]:
        query = self.build_select(table, where, self.db.cast_sql)
        with closing(self.db.driver.execute(query)) as cursor:
            yield from fetch_in_batches(cursor)

    @override
    def can_reformat_json(self, field: PhysicalColumn) -> bool:
        return False

    @override
    def has_common_table(
        self, other: TableAccess, tables: Sequence[str], other_tables: Sequence[str] = ()
    ) -> bool:
        is_same_file = other.engine == self.db.engine and _get_path(self.db).samefile(_get_path(other))
        return is_same_file and not self._fold_names(self.db, tables).isdisjoint(
            self._fold_names(other, other_tables or tables)
        )

    @override
    def list_used_names(self, schema: str = "") -> set[str]:
        return set(self.db.execute("SELECT name FROM sqlite_master").scalars())

    @override
    def list_foreign_keys(self) -> list[ForeignKey]:
        tables = self.db.list_tables()
        keys = (key for table in tables for key in structure.iter_foreign_keys(self.db, table))
        return [key for key in keys if key.parent in tables]

    @override
    def advance_serial(self, table: PhysicalTable, at_least: int) -> None:
        if table.next_serial:  # only an AUTOINCREMENT table has a counter
            with self.db.transaction():
                self.db.run_ddl(build_sequence_update(self.db, table.name, at_least))

    @override
    def add_foreign_key(self, key: ForeignKey) -> None:
        self.check_orphans(key)  # the key itself was created with its table
