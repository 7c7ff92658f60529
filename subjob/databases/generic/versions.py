"""Versions of rows on any dialect. The staged rows are in a local file, so they are compared here."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from typing import Any, override

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from subjob.databases.generic.merge import GenericMerge
from subjob.databases.generic.rows import Hashes, TableRows
from subjob.databases.generic.values import normalize_values
from subjob.databases.loading import load_batches
from subjob.databases.operations.merge import MatchCounts, Merge
from subjob.databases.operations.versions import VersionOperations
from subjob.databases.value_errors import format_key
from subjob.schemas.text import to_text
from subjob.streams.spool import Spool


def _get_latest(texts: Iterable[str | None]) -> str:
    """Return the latest of some normalized dates or timestamps, or an empty text if all are NULL."""
    return max(filter(None, texts), default="")


class GenericVersions(VersionOperations):
    def __init__(self, merge: Merge, valid_to: str) -> None:
        super().__init__(merge, valid_to)
        assert isinstance(merge, GenericMerge)
        self._rows, self._staged = merge.row_set, merge.spool
        self._names = [field.name for field in self._rows.fields]
        self._is_current = self._rows.columns[self._names.index(valid_to)].is_(None)

    def _hash_keys(self, batches: Iterable[pa.RecordBatch]) -> Hashes:
        return self._rows.hash_rows(batches, ()).keys

    @contextmanager
    @override
    def select_changed(self, names: Sequence[str], compared: Sequence[str]) -> Iterator[VersionOperations]:
        current = self._rows.hash_rows(self._rows.read_stored(self._is_current), compared)
        is_changed = ~np.isin(self._rows.hash_rows(self._staged, compared).rows, current.rows)
        changed = copy(self)
        changed._staged = Spool(self._staged.filter_rows(is_changed))
        yield changed

    @override
    def count_matches(self, names: Sequence[str]) -> MatchCounts:
        assert isinstance(self.merge, GenericMerge)
        return self.merge.count_matches_among(self._rows.read_stored(self._is_current), names)

    @override
    def update_current(self, names: Sequence[str], compared: Sequence[str]) -> int:
        return self._update_columns(names, compared, self._is_current) if compared else 0

    @override
    def find_backdated(self, dated_by: str, compared: Sequence[str]) -> str | None:
        stored = self._group_changed([dated_by], compared)
        for index, (key, date) in enumerate(self._iter_texts(self._staged, [dated_by])):
            if date < _get_latest(version[0] for version in stored.get(key, [])):
                row = self._staged.get_row(index)
                return format_key(self.merge.key, [row[name][0].as_py() for name in self.merge.key])
        return None

    @override
    def postpone_versions(self, valid_from: str, dated_by: str, compared: Sequence[str], start: str) -> int:
        names = [valid_from, self.valid_to, dated_by]
        stored, new_starts = self._group_changed(names, compared), {}
        [start] = to_text(normalize_values(self.table[valid_from], pa.array([start]))).to_pylist()
        for index, (key, begin, _, date) in enumerate(self._iter_texts(self._staged, names)):
            if not (versions := stored.get(key)):
                continue
            last_begin, last_end, last_date = (_get_latest(row[n] for row in versions) for n in range(3))
            last_change = max(last_begin, last_end)
            is_unchanged = date == last_date if last_date else begin == last_begin
            if is_unchanged or (begin < last_change and (begin >= last_begin or date > last_date > "")):
                new_starts[index] = max(start, last_change)
        if new_starts:
            self._staged = Spool(self._replace_values([valid_from, self.valid_to], new_starts))
        return len(new_starts)

    def _iter_texts(
        self, batches: Iterable[pa.RecordBatch], names: Sequence[str]
    ) -> Iterator[tuple[Any, ...]]:
        """Yield each row's key hash, followed by its text in these columns."""
        for batch in batches:
            columns = (to_text(batch[name]).to_pylist() for name in names)
            yield from zip(self._hash_keys([batch]).tolist(), *columns, strict=True)

    def _group_changed(self, names: Sequence[str], compared: Sequence[str]) -> dict[int, list[Sequence[str]]]:
        """Return these columns of all versions, for the staged keys that have no equal current version."""
        stored = Spool(self._rows.read_candidates(self._staged))
        current = (batch.filter(batch[self.valid_to].is_null()) for batch in stored)
        staged = self._rows.hash_rows(self._staged, compared)
        changed_keys = staged.keys[~np.isin(staged.rows, self._rows.hash_rows(current, compared).rows)]
        groups: dict[int, list[Sequence[str]]] = {}
        is_changed = np.isin(self._hash_keys(stored), changed_keys)
        for key, *texts in self._iter_texts(stored.filter_rows(is_changed), names):
            groups.setdefault(key, []).append(texts)
        return groups

    def _replace_values(self, names: Sequence[str], by_index: dict[int, str]) -> Iterator[pa.RecordBatch]:
        offset = 0
        for batch in self._staged:
            values = pa.array(map(by_index.get, range(offset, offset + len(batch))), pa.string())
            offset += len(batch)
            columns = dict(zip(self._names, batch.columns, strict=True))
            for name in names:
                columns[name] = pc.coalesce(normalize_values(self.table[name], values), batch[name])
            yield pa.record_batch(columns)

    @contextmanager
    @override
    def carry_over_columns(self, names: Sequence[str]) -> Iterator[None]:
        table = self.table.replace_fields([replace(self.table[self.valid_to], nullable=True)])
        previous = GenericMerge(self.db, table, self.merge.key)
        columns = [*self.merge.key, *names, self.valid_to]
        rows = TableRows(self.db, table.name, [table[name] for name in columns], previous.key)
        with previous.stage_batches(columns, rows.read_stored(rows.columns[-1].is_(None))):
            yield
            versions = GenericVersions(previous, self.valid_to)
            versions._update_columns(names, names, versions._is_current)

    @override
    def overwrite_columns(self, names: Sequence[str]) -> int:
        return self._update_columns(names, names, None) if names else 0

    def _update_columns(
        self, changed: Sequence[str], compared: Sequence[str], where: sa.ColumnElement[bool] | None
    ) -> int:
        rows = self._rows
        staged = rows.hash_rows(self._staged, compared)
        stored = rows.hash_rows(rows.read_candidates(self._staged, where), compared)
        outdated = staged.find_outdated_keys(stored)
        for batch in self._staged.filter_rows(np.isin(staged.keys, outdated)):
            rows.update(batch, list(map(self._names.index, changed)), where)
        return len(outdated)

    @override
    def insert_versions(self, names: Sequence[str], numbered: str = "", last_number: int = 0) -> int:
        current_keys = self._hash_keys(self._rows.read_candidates(self._staged, self._is_current))
        is_new = ~np.isin(self._hash_keys(self._staged), current_keys)

        def iter_new_batches() -> Iterator[pa.RecordBatch]:
            first = last_number + 1
            for staged in self._staged.filter_rows(is_new):
                batch = staged.select(names)
                if numbered:
                    batch = batch.append_column(numbered, pa.array(range(first, first + len(batch))))
                yield batch
                first += len(batch)

        return load_batches(self.db, self.table, iter_new_batches())

    @override
    def close_missing(self, timestamp_sql: str, where: str) -> int:
        rows = self._rows
        condition: sa.ColumnElement[bool] = sa.literal_column(f"({where})")
        update = rows.table.update().values({self.valid_to: sa.literal_column(timestamp_sql)})
        stored = Spool(rows.read_stored(condition))
        is_missing = ~np.isin(self._hash_keys(stored), self._hash_keys(self._staged))
        for batch in stored.filter_rows(is_missing):
            for keys in rows.iter_key_conditions(batch):
                rows.send(update.where(condition, keys))
        return int(is_missing.sum())

    @override
    def find_first_difference(self, names: Sequence[str]) -> tuple[str, list[str]] | None:
        return None  # `load_batches` has read the new versions back
