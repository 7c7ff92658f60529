"""The SQL for upserts and deletes on MySQL."""

from collections.abc import Sequence
from functools import cached_property
from typing import override

from subjob.databases.engines.mysql.catalogue import TABLE_FILTER
from subjob.databases.engines.mysql.ddl import EXACT_COLLATIONS, INDEX_PREFIX_LENGTH, needs_index_prefix
from subjob.databases.operations.merge import Merge
from subjob.schemas.physical import NUMBER_TYPES, TIME_TYPES, PhysicalColumn, PhysicalType

_ROW_NUMBER = "etl_staged_row bigint AUTO_INCREMENT PRIMARY KEY"  # some servers require a key in every table
_HASH_JOIN_HINT = "/*M! SET STATEMENT join_cache_level = 4, join_buffer_size = 67108864 FOR */"


class MysqlMerge(Merge):
    @cached_property
    def _is_key_indexed(self) -> bool:
        query = f"SELECT column_name FROM information_schema.statistics {TABLE_FILTER} AND seq_in_index = 1"
        return any(name in self.key for (name,) in self.db.query_catalogue(query, self.table.name).all())

    @property
    @override
    def aliased_table(self) -> str:
        return super().aliased_table + (" FORCE INDEX (PRIMARY)" if self._is_by_primary_key else "")

    @property
    def _forced_join(self) -> str:
        """The plan is forced: just after a load, stale statistics make the server scan the table."""
        stage, table = f"{self.staging_table} AS s", self.aliased_table
        first, second = (stage, table) if self._is_key_indexed else (table, stage)
        return f"{first} STRAIGHT_JOIN {second} ON {self.join_condition}"

    @override
    def build_create_stage(self, fields: Sequence[PhysicalColumn]) -> str:
        # The index comes with the table: adding it later would commit the transaction.
        quote, prefix = self.db.quote, f"({INDEX_PREFIX_LENGTH})"
        key = (quote(name) + (prefix if needs_index_prefix(self.table[name]) else "") for name in self.key)
        empty_query = f"SELECT {self.db.quote_all(field.name for field in fields)} FROM {self.target} LIMIT 0"
        index = f", INDEX ({', '.join(key)})" if self.key else ""
        return f"CREATE TEMPORARY TABLE {self.staging_table} ({_ROW_NUMBER}{index}) {empty_query}"

    @override
    def build_drop_stage(self) -> str:
        return f"DROP TEMPORARY TABLE {self.staging_table}"

    @override
    def build_differs(self, field: PhysicalColumn) -> str:
        column = self.db.quote(field.name)
        if field.kind in (*NUMBER_TYPES, *TIME_TYPES, PhysicalType.DATE):
            return f"NOT (t.{column} <=> s.{column})"
        return f"NOT (CAST(t.{column} AS BINARY) <=> CAST(s.{column} AS BINARY))"

    @override
    def build_update(self, names: Sequence[str], predicate: str) -> str:
        # Setting a key, even to itself, makes the server buffer the whole join; only its case can differ.
        changed = [name for name in names if name not in self.key or _has_inexact_collation(self.table[name])]
        changes = ", ".join(f"t.{column} = s.{column}" for column in map(self.db.quote, changed or names))
        return f"UPDATE {self._forced_join} SET {changes} WHERE {predicate}"

    @override
    def build_insert(self, names: Sequence[str]) -> str:
        insert = super().build_insert(names)
        return insert if self._is_key_indexed else f"{_HASH_JOIN_HINT} {insert}"

    @override
    def build_delete(self) -> str:
        return f"DELETE t FROM {self._forced_join}"


def _has_inexact_collation(field: PhysicalColumn) -> bool:
    return field.collation not in ("", *EXACT_COLLATIONS.values())
