"""Upsert and delete by key, through a temporary table. An engine overrides the SQL that differs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from itertools import chain, compress, count
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from subjob.databases.access import TableAccess
from subjob.databases.loading import load_batches
from subjob.databases.value_errors import format_key
from subjob.errors import InputError, SubjobError, UsageError
from subjob.schemas.physical import PhysicalColumn, PhysicalTable

_STAGE_NUMBERS = count(1)


class Upserted(NamedTuple):
    inserted: int
    updated: int


class MatchCounts(NamedTuple):
    """The table's rows that have a staged key."""

    equal: int
    different: int


def peek_column_names(batches: Iterable[pa.RecordBatch]) -> tuple[list[str], Iterable[pa.RecordBatch]]:
    """Return the column names (none if there are no rows), and the batches."""
    rest = (batch for batch in batches if len(batch))
    first = next(rest, None)
    return ([], []) if first is None else (first.schema.names, chain([first], rest))


class Merge:
    """One set of rows to merge into a table. In its SQL, `t` is the table and `s` holds the staged rows."""

    staging_schema_prefix = ""  # the schema of temporary tables, if they need one
    insert_options = ""  # between an INSERT's columns and its query

    def __init__(self, db: TableAccess, table: PhysicalTable, key: Sequence[str]) -> None:
        self.db, self.table, self.key = db, table, tuple(key)
        self.target = db.quote_table(table.name)
        self.staging_table = f"{self.staging_schema_prefix}etl_staged_{next(_STAGE_NUMBERS)}"
        self.from_clause = db.build_from_clause(table.name)
        self.join_condition = " AND ".join(f"t.{db.quote(name)} = s.{db.quote(name)}" for name in key)

    def upsert(self, batches: Iterable[pa.RecordBatch], untracked: Sequence[str]) -> Upserted:
        is_empty = not self.db.has_rows(self.table.name)
        names, batches = peek_column_names(batches)
        if not names:
            return Upserted(0, 0)
        if missing := [name for name in self.key if name not in names]:
            raise UsageError(
                f"The rows for {self.table.name} are missing the key column {missing[0]}.",
                id="key.column_missing",
                table=self.table.name,
                column=missing[0],
            )
        if is_empty and self._is_by_primary_key:
            return self._finish_upsert(names, load_batches(self.db, self._build_keyed_table(), batches), 0)
        with self.stage_batches(names, batches) as rows:
            return self._upsert_staged(names, untracked, rows)

    @property
    def _is_by_primary_key(self) -> bool:
        return set(self.key) == set(self.table.key)

    @property
    def aliased_table(self) -> str:
        return f"{self.from_clause} AS t"

    def build_join(self, join_type: str = "JOIN") -> str:
        return f"{self.staging_table} AS s {join_type} {self.aliased_table} ON {self.join_condition}"

    def build_column_list(self, names: Sequence[str], alias: str = "s") -> str:
        return ", ".join(f"{alias}.{self.db.quote(name)}" for name in names)

    def build_change_predicate(self, names: Iterable[str]) -> str:
        return " OR ".join(self.build_differs(self.table[name]) for name in names) or "1 = 0"

    def build_unstaged_predicate(self) -> str:
        """For an UPDATE or DELETE of the table without an alias: the row's key is not staged."""
        same_key = " AND ".join(f"s.{name} = {self.target}.{name}" for name in map(self.db.quote, self.key))
        return f"NOT EXISTS (SELECT 1 FROM {self.staging_table} AS s WHERE {same_key})"

    def stage_batches(
        self, names: Sequence[str], batches: Iterable[pa.RecordBatch]
    ) -> AbstractContextManager[int]:
        """Load the rows into the staging table, and yield their count. Requires a transaction."""
        table = self._build_keyed_table()
        return self.stage_rows(names, lambda: load_batches(self.db, table, batches, self.staging_table))

    def stage_query(self, names: Sequence[str], query: str) -> AbstractContextManager[int]:
        insert = f"INSERT INTO {self.staging_table} ({self.db.quote_all(names)}) {query}"
        return self.stage_rows(names, lambda: self.db.execute(insert).rowcount)

    @contextmanager
    def stage_rows(self, names: Sequence[str], insert_rows: Callable[[], int]) -> Iterator[int]:
        """`insert_rows` fills the staging table, and returns the row count."""
        # MySQL's default mode rejects a zero date as a default.
        with self.db.apply_write_settings(self.table.fields):
            self.db.execute(self.build_create_stage([self.table[name] for name in names]))
        try:
            rows = insert_rows()
            for statement in self.build_post_staging() if self.key else ():
                self.db.execute(statement)
            yield rows
        finally:
            with suppress(SubjobError):  # then the rollback drops it
                self.db.execute(self.build_drop_stage())

    def _upsert_staged(self, names: Sequence[str], untracked: Sequence[str], rows: int) -> Upserted:
        with self.db.apply_write_settings(self.table.fields):
            updated = self._update_staged(names, untracked)
            if updated == rows and self._is_by_primary_key:  # no key is new
                return Upserted(0, updated)
            return self._finish_upsert(names, self.db.execute(self.build_insert(names)).rowcount, updated)

    def _finish_upsert(self, names: Sequence[str], inserted: int, updated: int) -> Upserted:
        if inserted:
            self.db.finish_load(self.table, names)
        return Upserted(inserted, updated)

    def update_existing(self, batches: Iterable[pa.RecordBatch]) -> int:
        """Update the rows that differ, and ignore the keys that the table lacks."""
        names, batches = peek_column_names(batches)
        if not names:
            return 0
        with self.stage_batches(names, batches), self.db.apply_write_settings(self.table.fields):
            return self._update_staged(names, ())

    def _update_staged(self, names: Sequence[str], untracked: Sequence[str]) -> int:
        self.check_unique_keys()
        predicate = self.build_change_predicate(name for name in names if name not in untracked)
        return self.db.execute(self.build_update(names, predicate)).rowcount

    def find_first_difference(
        self, names: Sequence[str], skip_missing: bool = False
    ) -> tuple[str, list[str]] | None:
        """Return the key of a staged row that is missing or differs in the table, and those columns."""
        if not self.key:
            return self._find_keyless_difference(names)
        columns = ", ".join(f"({self.build_differs(self.table[name])})" for name in names)
        row = self.db.fetch_first(
            f"{self.build_column_list(self.key)}, {columns}",
            self.build_join("JOIN" if skip_missing else "LEFT JOIN"),
            self.build_change_predicate(names),
        )
        if row is None:
            return None
        return format_key(self.key, row[: len(self.key)]), list(compress(names, row[len(self.key) :]))

    def _find_keyless_difference(self, names: Sequence[str]) -> tuple[str, list[str]] | None:
        """Reads the whole table, and looks for each staged row by its hash."""
        table = self.table.select_columns(names)
        table = table.replace_fields(replace(field, loose=not table.enforces_types) for field in table.fields)

        def iter_hashes(relation: str) -> Iterator[list[int]]:
            for batch in self.db.read_rows(table, relation=relation):
                yield list(map(hash, zip(*(column.to_pylist() for column in batch.columns), strict=True)))

        staged = np.unique(np.concatenate(list(iter_hashes(f"(SELECT * FROM {self.staging_table})"))))
        is_found = np.zeros(len(staged), bool)
        for stored in map(np.array, iter_hashes("")):
            indexes = staged.searchsorted(stored).clip(max=len(staged) - 1)
            is_found[indexes[staged[indexes] == stored]] = True
        return None if is_found.all() else ("", [])

    def count_matches(self, names: Sequence[str]) -> MatchCounts:
        """Count the rows that have a staged key, by whether they differ in these columns."""
        counts = f"COUNT(*), COUNT(CASE WHEN {self.build_change_predicate(names)} THEN 1 END)"
        [(total, different)] = self.db.fetch_all(f"SELECT {counts} FROM {self.build_join()}")
        return MatchCounts(total - different, different)

    def delete_staged(self) -> int:
        return self.db.execute(self.build_delete()).rowcount

    def delete_unstaged(self) -> int:
        statement = f"DELETE FROM {self.from_clause} WHERE {self.build_unstaged_predicate()}"
        return self.db.execute(statement).rowcount

    def _build_keyed_table(self) -> PhysicalTable:
        """Make this merge's key the table's key, and NOT NULL: NULL would match no row."""
        required = (replace(self.table[name], nullable=False) for name in self.key)
        return replace(self.table.replace_fields(required), key=self.key)

    def check_unique_keys(self) -> None:
        key = self.db.quote_all(self.key)
        query = f"SELECT COUNT(*) = COUNT(DISTINCT {key}) FROM {self.staging_table}"  # faster than grouping
        if len(self.key) == 1 and self.db.execute(query).scalar():
            return
        if duplicate := self.db.fetch_first(key, f"{self.staging_table} GROUP BY {key} HAVING COUNT(*) > 1"):
            raise self.build_duplicate_key_error(duplicate)

    def build_duplicate_key_error(self, values: Iterable[object]) -> InputError:
        return InputError(
            f"Table {self.table.name} of {self.db.name}, key {format_key(self.key, values)}: "
            "several of the rows to write have this key.",
            "Remove the repeated rows, or choose a key that tells them apart.",
            id="key.duplicate",
            connection=self.db.name,
            table=self.table.name,
        )

    def build_create_stage(self, fields: Sequence[PhysicalColumn]) -> str:
        columns = self.db.quote_all(field.name for field in fields)
        return f"CREATE TEMPORARY TABLE {self.staging_table} AS SELECT {columns} FROM {self.target} LIMIT 0"

    def build_post_staging(self) -> list[str]:
        return []

    def build_drop_stage(self) -> str:
        return f"DROP TABLE {self.staging_table}"

    def build_differs(self, field: PhysicalColumn) -> str:
        column = self.db.quote(field.name)
        return f"t.{column} IS DISTINCT FROM s.{column}"

    def build_update(self, names: Sequence[str], predicate: str) -> str:
        changes = ", ".join(f"{column} = s.{column}" for column in map(self.db.quote, names))
        rows = f"{self.staging_table} AS s WHERE {self.join_condition} AND ({predicate})"
        return f"UPDATE {self.from_clause} AS t SET {changes} FROM {rows}"

    def build_insert(self, names: Sequence[str]) -> str:
        insert = f"INSERT INTO {self.target} ({self.db.quote_all(names)}){self.insert_options}"
        return f"{insert} {self.build_new_rows_query(self.build_column_list(names))}"

    def build_new_rows_query(self, columns: str) -> str:
        is_unmatched = f"t.{self.db.quote(self.key[0])} IS NULL"
        return f"SELECT {columns} FROM {self.build_join('LEFT JOIN')} WHERE {is_unmatched}"

    def build_delete(self) -> str:
        key = self.db.quote_all(self.key)
        return f"DELETE FROM {self.from_clause} WHERE ({key}) IN (SELECT {key} FROM {self.staging_table})"
