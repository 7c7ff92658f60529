"""Table copy operations on any dialect."""

from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, override

from subjob.databases.access import TableAccess
from subjob.databases.generic import mysql_foreign_keys, reader, reflection
from subjob.databases.loading import locate_conversion_errors
from subjob.databases.operations.table_copy import CopyOperations, NewRows, build_hidden_key_error
from subjob.errors import InputError, SubjobError, UsageError
from subjob.schemas.physical import ForeignKey, PhysicalTable, PhysicalType

_SYSTEM_SCHEMAS = ("information_schema", "performance_schema", "pg_catalog", "mysql", "sys", "system")
# The table's own property counts hidden keys too. Either permission on the database makes them visible.
_MSSQL_MAY_HIDE = """
    SELECT 1 WHERE COALESCE(OBJECTPROPERTY(OBJECT_ID(:quoted_name), 'TableHasForeignRef'), 1) = 1
        AND COALESCE(HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'VIEW DEFINITION'), 0) = 0
        AND COALESCE(HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'SELECT'), 0) = 0"""
# An owner sees its own tables, and a key from another schema requires a grant of REFERENCES.
_ORACLE_MAY_HIDE = """
    SELECT 1 FROM all_constraints c
    WHERE UPPER(c.owner) = UPPER(:schema) AND UPPER(c.table_name) = UPPER(:name)
        AND c.constraint_type IN ('P', 'U')
        AND NOT EXISTS (SELECT 1 FROM session_privs WHERE privilege = 'SELECT ANY TABLE')
        AND (c.owner <> USER OR c.table_name IN (
            SELECT table_name FROM user_tab_privs_made WHERE privilege = 'REFERENCES'
            UNION SELECT table_name FROM user_col_privs_made WHERE privilege = 'REFERENCES'))"""


class GenericCopyOperations(CopyOperations):
    _enforced_keys: Sequence[ForeignKey] = ()
    _listed_keys: Sequence[ForeignKey] = ()  # from `list_foreign_keys`; any other key counts as hidden

    @override
    def describe_structure(self, table: PhysicalTable) -> PhysicalTable:
        return reflection.describe_structure(self.db, table)

    @override
    def list_other_objects(self) -> list[str]:
        return reflection.list_views(self.db)

    @override
    def profile_columns(self, table: PhysicalTable, where: str = "") -> PhysicalTable:
        for field in table.fields:
            if field.kind is PhysicalType.OTHER:
                raise InputError(
                    f"Table {table.name} of {self.db.name}, column {field.name}: "
                    f"the type {field.native} can't be copied exactly.",
                    "Leave that column out, or convert it to text in a view or a query.",
                    id="column.unsupported_type",
                    connection=self.db.name,
                    table=table.name,
                    column=field.name,
                )
        return table

    @override
    def iter_raw_rows(self, table: PhysicalTable, where: str) -> Generator[Sequence[Sequence[Any]]]:
        query = self.build_select(table, where, self.db.cast_sql)
        with locate_conversion_errors(self.db, table):
            for batch in reader.iter_batches(self.db, query, table.fields, is_declared=True):
                yield list(zip(*(column.to_pylist() for column in batch.columns), strict=True))

    @override
    def has_common_table(
        self, other: TableAccess, tables: Sequence[str], other_tables: Sequence[str] = ()
    ) -> bool:
        def get_addresses(db: TableAccess, names: Sequence[str]) -> set[object]:
            database = (db.engine, db.url.host, db.url.port, db.url.database)
            return {(*database, db.build_lock_name(name)) for name in names}

        return not get_addresses(self.db, tables).isdisjoint(get_addresses(other, other_tables or tables))

    @override
    def list_used_names(self, schema: str = "") -> set[str]:
        tables = [self.describe_structure(PhysicalTable(name, ())) for name in self.db.list_tables(schema)]
        names = {self.db.parse_table_name(table.name).name for table in tables}
        names.update(index.name for table in tables for index in table.indexes)
        return names | {key.name for table in tables for key in table.foreign_keys}

    @override
    def list_foreign_keys(self) -> list[ForeignKey]:
        # Reflection would parse every table of the server, and fails on a binary default in any of them.
        if self.db.dialect.name in ("mysql", "mariadb"):
            keys = mysql_foreign_keys.list_foreign_keys_with_delete_rules(self.db)
        else:
            keys = reflection.list_foreign_keys(self.db, self.db.default_schema)
            for schema in self.db.list_schemas():
                if schema != self.db.default_schema and schema.lower() not in _SYSTEM_SCHEMAS:
                    with suppress(SubjobError), self.db.transaction():  # access may be denied
                        keys += reflection.list_foreign_keys(self.db, schema)
        self._listed_keys = keys
        return keys

    @contextmanager
    @override
    def create_table_atomically(self, table: PhysicalTable) -> Iterator[str]:
        if self.db.has_transactional_ddl:
            with super().create_table_atomically(table) as name:
                yield name
            return
        # Some engines can't rename a table. So it has its final name at once, and is empty until the commit.
        create, *rest = self.db.ddl.build_create_statements(table)
        self.db.run_ddl([create])
        try:
            self.db.run_ddl(rest)
            with self.db.transaction():
                yield table.name
            self.db.run_ddl(self.db.ddl.build_post_load_statements(table))
        except BaseException:
            with suppress(SubjobError):
                self.db.drop_table(table.name)
            raise

    @contextmanager
    @override
    def suspend_foreign_keys(self, keys: Sequence[ForeignKey], written: Sequence[str]) -> Iterator[None]:
        """No statement suspends a key on every engine. They stay enforced, and `clear_table` checks them."""
        previous_keys, self._enforced_keys = self._enforced_keys, [*self._enforced_keys, *keys]
        try:
            yield
        finally:
            self._enforced_keys = previous_keys

    @override
    def clear_tables(
        self, tables: Mapping[str, NewRows], forced_tables: Collection[str] = ()
    ) -> dict[str, int]:
        for table in tables:
            is_guarded = table not in forced_tables and self.db.has_rows(table)
            if is_guarded and (grant := find_missing_grant(self.db, table, self._listed_keys)):
                raise build_hidden_key_error(self.db, table, "its rows", grant)
        return super().clear_tables(tables)

    @override
    def clear_table(self, table: str) -> int:
        for key in self._enforced_keys:
            has_reference = self.db.build_not_null(key.columns)
            if key.parent == table != key.table and self.db.has_rows(key.table, has_reference):
                raise UsageError(
                    f"Table {table} of {self.db.name} can't be emptied: rows of {key.table} refer to it.",
                    f"Replace {key.table} in the same run, or set if_exists to upsert.",
                    id="table.referenced",
                    connection=self.db.name,
                    table=table,
                )
        return super().clear_table(table)

    @override
    def advance_serial(self, table: PhysicalTable, at_least: int) -> None:
        raise UsageError(
            f"Subjob can't set the counter of a table in {self.db.product}.",
            id="table.counter_unsupported",
            connection=self.db.name,
            table=table.name,
        )


def find_missing_grant(db: TableAccess, table: str, visible_keys: Sequence[ForeignKey]) -> str | None:
    """Return the GRANT that makes all keys visible, or None if no hidden key can cascade from `table`.

    PostgreSQL, Firebird and DuckDB show all foreign keys to every user.
    """
    match db.dialect.name:
        case "mysql" | "mariadb" if not _can_rule_out_mysql_cascades(db, table, visible_keys):
            return mysql_foreign_keys.build_visibility_grant(db)
        case "mssql" if db.fetch_all(_MSSQL_MAY_HIDE, {"quoted_name": db.quote_table(table)}):
            return "GRANT VIEW DEFINITION TO <user>"
        case "oracle" if db.fetch_all(_ORACLE_MAY_HIDE, db.parse_table_name(table)._asdict()):
            return "GRANT SELECT ANY TABLE TO <user>"
    return None


def _can_rule_out_mysql_cascades(db: TableAccess, name: str, visible_keys: Sequence[ForeignKey]) -> bool:
    if mysql_foreign_keys.has_global_visibility(db):
        return True
    if getattr(db.dialect, "is_mariadb", False):
        return mysql_foreign_keys.has_only_visible_cascades(db, name, visible_keys)
    table = reflection.describe_structure(db, db.describe_table(name))
    if not (keys := mysql_foreign_keys.list_unique_keys(table)):
        return not table.indexes  # InnoDB can also reference a non-unique index
    table = replace(table, triggers=tuple(reflection.list_triggers(db, *db.parse_table_name(name))))
    with mysql_foreign_keys.override_variables(db, foreign_key_checks=0):
        return mysql_foreign_keys.is_unreferenced(db, table, keys[-1])
