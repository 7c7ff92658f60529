"""Table copy operations on PostgreSQL."""

import re
import secrets
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, override

import psycopg

from subjob.databases.access import TableAccess
from subjob.databases.engines.postgresql import structure, verification
from subjob.databases.operations.checksums import Checksums
from subjob.databases.operations.table_copy import CopyOperations, build_orphan_error
from subjob.databases.session import fetch_in_batches
from subjob.schemas.physical import ForeignKey, PhysicalColumn, PhysicalTable, PhysicalType

_TEXT_ONLY_TYPE = re.compile(r"(text|character|citext|jsonb?|xml|hstore)\b")
_DEFINITION = """
    SELECT conrelid::regclass::text, pg_get_constraintdef(oid) FROM pg_constraint
    WHERE conrelid = to_regclass(:table) AND conname = :key"""
_TABLES_WITHOUT_COLUMNS = """
    SELECT relname FROM pg_class AS c WHERE relkind = 'r'
        AND relnamespace = to_regnamespace(quote_ident(:schema)) AND NOT EXISTS
        (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped)"""
_SEQUENCE = """
    SELECT seqincrement > 0,
        has_sequence_privilege(seqrelid, 'SELECT') AND has_sequence_privilege(seqrelid, 'UPDATE')
    FROM pg_sequence WHERE seqrelid = to_regclass(:sequence)"""


class PostgresqlCopyOperations(CopyOperations):
    has_checksums = True

    @override
    def describe_structure(self, table: PhysicalTable) -> PhysicalTable:
        return structure.describe_structure(self.db, table)

    @override
    def list_other_objects(self) -> list[str]:
        return list(self.db.execute(structure.OTHER_OBJECTS, {"schema": self.db.default_schema}).scalars())

    @override
    def list_tables_without_columns(self, schema: str = "") -> list[str]:
        schema = schema or self.db.default_schema
        names = self.db.execute(_TABLES_WITHOUT_COLUMNS, {"schema": schema}).scalars()
        return sorted(self.db.format_table_name(schema, name) for name in names)

    @override
    def estimate_row_count(self, table: str) -> int | None:
        query = "SELECT reltuples::bigint FROM pg_class WHERE oid = to_regclass(:table) AND reltuples > 0"
        return self.db.query_catalogue(query, table).scalar()

    @override
    def iter_raw_rows(self, table: PhysicalTable, where: str) -> Generator[Sequence[Sequence[Any]]]:
        query = self.build_select(table, where, verification.build_text_sql)
        with self.db.driver.cursor("etl_plain_rows") as cursor:
            yield from fetch_in_batches(cursor.execute(query.encode()))

    @override
    def compute_checksums(self, table: PhysicalTable, where: str, slice_sql: str = "0") -> Checksums | None:
        return verification.compute_checksums(self.db, table, where, slice_sql)

    @override
    def can_reformat_json(self, field: PhysicalColumn) -> bool:
        return field.native == "jsonb"

    @override
    def can_contain_offsets(self, field: PhysicalColumn) -> bool:
        return field.kind is PhysicalType.OTHER and not _TEXT_ONLY_TYPE.match(field.native)

    @override
    def has_common_table(
        self, other: TableAccess, tables: Sequence[str], other_tables: Sequence[str] = ()
    ) -> bool:
        if other.engine != self.db.engine:
            return False
        probe = f"SELECT pg_try_advisory_xact_lock({secrets.randbits(63)})"
        with self.db.transaction():
            if not self.db.execute(probe).scalar() or other.execute(probe).scalar():
                return False
        other_names = map(other.parse_table_name, other_tables or tables)
        return not set(map(self.db.parse_table_name, tables)).isdisjoint(other_names)

    @override
    def list_used_names(self, schema: str = "") -> set[str]:
        query = "SELECT relname FROM pg_class WHERE relnamespace = to_regnamespace(quote_ident(:schema))"
        return set(self.db.execute(query, {"schema": schema or self.db.default_schema}).scalars())

    @override
    def list_foreign_keys(self) -> list[ForeignKey]:
        return structure.list_foreign_keys(self.db)

    @override
    def advance_serial(self, table: PhysicalTable, at_least: int, if_allowed: bool = False) -> None:
        for field in table.fields:
            sequence = field.serial and structure.find_sequence(self.db, table.name, field.name)
            if not sequence:
                continue
            is_ascending, is_allowed = self.db.fetch_all(_SEQUENCE, {"sequence": sequence})[0]
            if is_ascending and (is_allowed or not if_allowed):
                highest = f"(SELECT max({self.db.quote(field.name)}) FROM {self.db.quote_table(table.name)})"
                self.db.execute(
                    f"SELECT setval({self.db.build_literal(sequence)}, used) "
                    f"FROM {sequence}, greatest({highest}, {at_least - 1}) AS used "
                    "WHERE used >= last_value::numeric + is_called::int"
                )

    @override
    def add_foreign_key(self, key: ForeignKey) -> None:
        self._add_constraint(key, *self.db.ddl.build_add_foreign_key(key))

    @contextmanager
    @override
    def suspend_foreign_keys(self, keys: Sequence[ForeignKey], written: Sequence[str]) -> Iterator[None]:
        quote, dropped_keys = self.db.quote, []
        for key in keys:
            table, definition = self.db.query_catalogue(_DEFINITION, key.table, key=key.name).all()[0]
            self.db.execute(f"ALTER TABLE {table} DROP CONSTRAINT {quote(key.name)}")
            dropped_keys.append((key, f"ALTER TABLE {table} ADD CONSTRAINT {quote(key.name)} {definition}"))
        yield
        if dropped_keys:  # a table with checks pending can't be altered
            self.db.execute("SET CONSTRAINTS ALL IMMEDIATE")
        for key, statement in dropped_keys:
            self._add_constraint(key, statement)

    def _add_constraint(self, key: ForeignKey, statement: str) -> None:
        with self.db.translate_errors():
            try:
                self.db.driver.execute(statement.encode())
            except psycopg.errors.ForeignKeyViolation as error:
                values = re.search(r"=\((.*)\) ", error.diag.message_detail or "")
                row = f"{', '.join(key.columns)}={values[1] if values else '…'}"
                raise build_orphan_error(self.db, key, row) from None
