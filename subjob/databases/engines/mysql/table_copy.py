"""Table copy operations on MySQL and MariaDB."""

from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import compress
from typing import Any, override

from subjob.databases.engines.mysql import row_deletion, structure, verification
from subjob.databases.engines.mysql.catalogue import read_table_attribute
from subjob.databases.engines.mysql.driver.connection import iter_raw_rows
from subjob.databases.engines.mysql.privileges import can_see_all_tables
from subjob.databases.engines.mysql.session_settings import MysqlSession
from subjob.databases.generic.mysql_foreign_keys import list_foreign_keys
from subjob.databases.operations.checksums import Checksums
from subjob.databases.operations.table_copy import CopyOperations, NewRows, build_work_table_name
from subjob.databases.session import build_where_clause
from subjob.databases.value_errors import format_key
from subjob.errors import InputError, SubjobError
from subjob.schemas.names import TableName
from subjob.schemas.physical import DATE_TYPES, ForeignKey, PhysicalColumn, PhysicalTable, PhysicalType

_CONVERTIBLE_CHARSETS = ("utf", "ucs2", "latin1_")  # all their characters exist in Unicode
_CREATE_PRIVILEGES_REMEDY = (
    "A new table is built under another name, so the user needs, on the whole database: "
    "GRANT CREATE, ALTER, DROP, INDEX, REFERENCES, SELECT, INSERT."
)


class MysqlCopyOperations(CopyOperations):
    has_checksums = True
    stores_invalid_values = True
    db: MysqlSession

    @override
    def describe_structure(self, table: PhysicalTable) -> PhysicalTable:
        # The mode decides how names are quoted, and the zone how a TIMESTAMP's default is shown.
        with self.db.override_settings(sql_mode="", time_zone="+00:00"):
            with self.db.override_settings(character_set_results="binary"):  # a default may be any bytes
                definition = self.db.fetch_all(f"SHOW CREATE TABLE {self.db.quote_table(table.name)}")[0][1]
            if any(field.kind is PhysicalType.TIMESTAMPTZ and field.default for field in table.fields):
                table = self.db.describe_table(table.name)
            return structure.describe_structure(self.db, table, definition.decode(errors="replace"))

    @override
    def list_other_objects(self) -> list[str]:
        return sorted(self.db.execute(structure.OTHER_OBJECTS, {"schema": self.db.default_schema}).scalars())

    @override
    def profile_columns(self, table: PhysicalTable, where: str = "") -> PhysicalTable:
        for field in table.fields:
            is_convertible = not field.collation or field.collation.startswith(_CONVERTIBLE_CHARSETS)
            if field.kind is PhysicalType.TEXT and not is_convertible:
                self._check_encoding(table, field, where)
        with self.db.use_utc(table.fields if where else ()):
            table = structure.resolve_enum_labels(self.db, table, where)
        return structure.resolve_defaults(self.db, table)

    def _check_encoding(self, table: PhysicalTable, field: PhysicalColumn, where: str) -> None:
        """Reject bytes that the column's character set doesn't define: the server would send `?`."""
        column, charset = self.db.quote(field.name), field.collation.partition("_")[0]
        texts = (column, f"CONVERT({column} USING utf8mb4)")
        is_invalid = " <> ".join(f"LENGTH({text}) - LENGTH(REPLACE({text}, '?', ''))" for text in texts)
        columns, condition = ["1", *map(self.db.quote, table.key)], f"{is_invalid} AND ({where or 'true'}\n)"
        with self.db.use_utc(table.fields):
            row = self.db.fetch_first(", ".join(columns), self.db.quote_table(table.name), condition)
        if row:
            key = f", key {format_key(table.key, row[1:])}" if table.key else ""
            raise InputError(
                f"Table {table.name} of {self.db.name}, column {field.name}{key}: "
                f"the text is not valid {charset}.",
                "Fix the value, or declare the character set that the column really holds.",
                id="column.invalid_encoding",
                connection=self.db.name,
                table=table.name,
                column=field.name,
            )

    @override
    def find_zero_date_columns(self, table: PhysicalTable, where: str = "") -> list[str]:
        names = [field.name for field in table.fields if field.kind in DATE_TYPES]
        if not names:
            return []
        predicates = ", ".join(f"MAX({self.db.quote(name)} + 0 = 0)" for name in names)
        with self.db.use_utc(table.fields):
            rows = self.db.quote_table(table.name) + build_where_clause(where)
            return list(compress(names, self.db.execute(f"SELECT {predicates} FROM {rows}").one()))

    @override
    def estimate_row_count(self, table: str) -> int | None:
        row_count: int | None = read_table_attribute(self.db, table, "table_rows")
        return row_count

    @override
    def iter_raw_rows(self, table: PhysicalTable, where: str) -> Generator[Sequence[Sequence[Any]]]:
        query = self.build_select(table, where, verification.build_text_sql)
        with self.db.use_utc(table.fields):
            yield from iter_raw_rows(self.db.driver, query)

    @override
    def compute_checksums(self, table: PhysicalTable, where: str, slice_sql: str = "0") -> Checksums | None:
        return verification.compute_checksums(self.db, table, where, slice_sql)

    @override
    def list_used_names(self, schema: str = "") -> set[str]:
        schema, keys = schema or self.db.default_schema, self.list_foreign_keys()
        return {key.name for key in keys if self.db.parse_table_name(key.table).schema == schema}

    @override
    def list_foreign_keys(self) -> list[ForeignKey]:
        return list_foreign_keys(self.db)

    @contextmanager
    @override
    def create_table_atomically(self, table: PhysicalTable) -> Iterator[str]:
        """DDL can't be rolled back here, so the table is built under another name."""
        self.db.ddl.check_names(table)
        work_table = replace(table, name=build_work_table_name(table.name))
        try:
            self.db.drop_table(work_table.name)  # a killed run may have left it
            with self.db.apply_write_settings(table.fields):
                self.db.run_ddl(self.db.ddl.build_bare_create_statements(work_table))
                with self.db.transaction():
                    yield work_table.name
                self.db.run_ddl(self.db.ddl.build_post_load_statements(work_table))
            # Without new statistics, InnoDB may treat the table as empty and scan it for each row of a join.
            old_name, new_name = map(self.db.quote_table, (work_table.name, table.name))
            self.db.run_ddl([f"ANALYZE TABLE {old_name}", f"RENAME TABLE {old_name} TO {new_name}"])
        except BaseException as error:
            with suppress(SubjobError):
                self.db.drop_table(work_table.name)
            if isinstance(error, SubjobError):
                old_name, new_name = (TableName.parse(name).name for name in (work_table.name, table.name))
                error.cause = error.cause.replace(old_name, new_name)
                if error.fields.get("table") == work_table.name:
                    error.fields["table"] = table.name
                if error.id == "database.permission_denied":
                    error.remedy = _CREATE_PRIVILEGES_REMEDY
            raise

    @override
    def clear_tables(
        self, tables: Mapping[str, NewRows], forced_tables: Collection[str] = ()
    ) -> dict[str, int]:
        if not tables or can_see_all_tables(self.db):
            return super().clear_tables(tables)
        row_counts = {name: self.db.count_rows(name) for name in tables}
        row_deletion.delete_all_rows(self.db, tables, forced_tables)
        return row_counts

    @override
    def clear_table(self, table: str) -> int:
        with self.db.override_settings(foreign_key_checks=0):
            return super().clear_table(table)

    @override
    def advance_serial(self, table: PhysicalTable, at_least: int) -> None:
        if table.serial and at_least > (table.next_serial or 1):
            statement = f"ALTER TABLE {self.db.quote_table(table.name)} AUTO_INCREMENT = {at_least}"
            with self.db.apply_write_settings(table.fields):
                self.db.run_ddl([statement])

    @override
    def add_foreign_key(self, key: ForeignKey) -> None:
        self.check_orphans(key)
        # With the checks on, the server copies the whole table.
        with self.db.apply_write_settings(()), self.db.override_settings(foreign_key_checks=0):
            super().add_foreign_key(key)

    @contextmanager
    @override
    def suspend_foreign_keys(self, keys: Sequence[ForeignKey], written: Sequence[str]) -> Iterator[None]:
        if not keys:
            yield
            return
        # The setting turns off all foreign keys, so all those of these tables are checked afterwards.
        keys = self.list_related_foreign_keys(written)
        with super().suspend_foreign_keys(keys, written), self.db.override_settings(foreign_key_checks=0):
            yield
