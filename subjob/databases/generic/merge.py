"""Upsert and delete by key on any dialect.

Temporary tables and MERGE differ on every engine, so the rows are spooled to a file and are compared here.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import override

import numpy as np
import pyarrow as pa

from subjob.databases.generic.rows import Hashes, TableRows, check_storable
from subjob.databases.loading import fit_batch, locate_conversion_errors, split_batches
from subjob.databases.operations.merge import MatchCounts, Merge, Upserted
from subjob.databases.value_errors import format_key
from subjob.schemas.physical import PhysicalType
from subjob.streams.spool import Spool


class GenericMerge(Merge):
    row_set: TableRows
    spool: Spool

    @contextmanager
    @override
    def stage_batches(self, names: Sequence[str], batches: Iterable[pa.RecordBatch]) -> Iterator[int]:
        table = self._build_keyed_table()
        with locate_conversion_errors(self.db, table):
            key = [table[name].name for name in self.key]
            self.row_set = TableRows(self.db, table.name, [table[name] for name in names], key)
            self.spool = Spool()
            for batch in split_batches(batches):
                with locate_conversion_errors(self.db, table, batch, self.spool.row_count):
                    fields, columns = fit_batch(self.db, table, batch.select(names))
                    check_storable(self.db, fields, columns)
                    self.spool.add(self.row_set.normalize_batch(columns))
            yield self.spool.row_count

    @override
    def _upsert_staged(self, names: Sequence[str], untracked: Sequence[str], rows: int) -> Upserted:
        return self._finish_upsert(names, *self._merge(names, untracked, can_insert=True))

    @override
    def _update_staged(self, names: Sequence[str], untracked: Sequence[str]) -> int:
        return self._merge(names, untracked, can_insert=False).updated

    @override
    def check_unique_keys(self) -> None:
        self._check_unique_keys(self.row_set.hash_rows(self.spool, ()).keys)

    def _check_unique_keys(self, key_hashes: Hashes) -> None:
        _, first_indexes, counts = np.unique(key_hashes, return_index=True, return_counts=True)
        if (counts > 1).any():
            raise self.build_duplicate_key_error(self.get_key(int(first_indexes[counts > 1].min())))

    def _merge(self, names: Sequence[str], untracked: Sequence[str], can_insert: bool) -> Upserted:
        compared = [self.table[name].name for name in names if name not in untracked]
        staged = self.row_set.hash_rows(self.spool, compared)
        self._check_unique_keys(staged.keys)
        stored = self.row_set.hash_rows(self.row_set.read_candidates(self.spool), compared)
        outdated = staged.find_outdated_keys(stored)
        inserted, updated = 0, len(outdated)
        written = Spool()
        for batch in self.spool.filter_rows(np.isin(staged.keys, outdated)):
            self._update(batch, [n for n in range(batch.num_columns) if n not in self.row_set.key])
            written.add(batch)
        for batch in self.spool.filter_rows(~np.isin(staged.keys, stored.keys)):
            matched = self._update_inexact_matches(batch)
            new = batch.filter((matched == 0) & can_insert)
            self.row_set.insert(new)
            written.add(batch.filter((matched > 0) | can_insert))
            inserted, updated = inserted + len(new), updated + int(matched.sum())
        if written.row_count and (error := self.row_set.find_first_difference(written)):
            raise error
        return Upserted(inserted, updated)

    def _update(self, batch: pa.RecordBatch, positions: Iterable[int]) -> int:
        writable = [position for position in positions if not self.row_set.fields[position].serial]
        return self.row_set.update(batch, writable) if writable else 0

    def _update_inexact_matches(self, batch: pa.RecordBatch) -> np.ndarray[tuple[int], np.dtype[np.int64]]:
        """A collation may match a new key `a` with a stored `A`. Count the rows that each key updates."""
        rows = self.row_set
        has_text = any(rows.fields[position].kind is PhysicalType.TEXT for position in rows.key)
        if not has_text or not any(
            list(rows.read_stored(where)) for where in rows.iter_key_conditions(batch)
        ):
            return np.zeros(len(batch), np.int64)
        counts = [self._update(batch.slice(row, 1), range(batch.num_columns)) for row in range(len(batch))]
        return np.array(counts, np.int64)

    def get_key(self, row_index: int) -> list[object]:
        row = self.spool.get_row(row_index)
        return [row.column(position)[0].as_py() for position in self.row_set.key]

    @override
    def find_first_difference(
        self, names: Sequence[str], skip_missing: bool = False
    ) -> tuple[str, list[str]] | None:
        if not (error := self.row_set.find_first_difference(self.spool, skip_missing)):
            return None
        key = self.get_key(error.row or 0)
        return format_key(self.key, key), error.column.split(", ") if error.column else []

    @override
    def count_matches(self, names: Sequence[str]) -> MatchCounts:
        return self.count_matches_among(self.row_set.read_candidates(self.spool), names)

    def count_matches_among(self, candidates: Iterator[pa.RecordBatch], names: Sequence[str]) -> MatchCounts:
        staged, stored = (self.row_set.hash_rows(batches, names) for batches in (self.spool, candidates))
        equal = int(np.isin(stored.rows, staged.rows).sum())
        return MatchCounts(equal, int(np.isin(stored.keys, staged.keys).sum()) - equal)

    @override
    def delete_staged(self) -> int:
        return self._delete(self.spool)

    @override
    def delete_unstaged(self) -> int:
        staged_keys = self.row_set.hash_rows(self.spool).keys
        stored = Spool(self.row_set.read_stored())
        return self._delete(stored.filter_rows(~np.isin(self.row_set.hash_rows(stored).keys, staged_keys)))

    def _delete(self, batches: Iterable[pa.RecordBatch]) -> int:
        rows = self.row_set
        conditions = (where for batch in batches for where in rows.iter_key_conditions(batch))
        return sum(rows.send(rows.table.delete().where(where)).rowcount for where in conditions)
