"""Each sync compares a slice of each table with the target, to find what no trigger could record.

The slices follow the source's own order of keys, and the target looks each row up by its key. So it does not
matter how the target sorts keys. Rows that only the target has show as a difference in the row counts.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa

from subjob.cdc.feed import ChangeSet
from subjob.cdc.registry import CheckPosition
from subjob.databases import Database
from subjob.databases.operations.triggers import ID
from subjob.schemas.physical import PhysicalTable
from subjob.tables.slices import ALL_ROWS, KeySlice
from subjob.writing import Plan
from subjob.writing.table_writer import TableWriter

MAX_COUNTED_ROWS = 100_000  # a larger table is counted only at the end of each round
_RECENT_KEY_COUNT = 10


def has_differences(changes: ChangeSet, target: Database, plan: Plan) -> bool:
    """Compare the next slice and the row counts. The check position advances unless the slice differs."""
    target.sync_operations.plan_joins(by_key=True)
    table, only_keys = changes.table, plan.load.force and plan.may_change_values
    # With `force`, the values that the target's triggers store are accepted.
    rows = ComparedSlice(changes, table.select_columns(table.key) if only_keys else table)
    if TableWriter(target, plan).has_difference(rows):
        return True
    changes.state = replace(changes.state, position=rows.position)
    if rows.position.is_large:
        return False
    with changes.db.triggers.apply_filter_settings(table):
        expected_count = changes.db.count_rows(table.name, changes.add_subscriber_filter())
    return target.count_rows(plan.name) != expected_count


class ComparedSlice:
    """The rows of a table's next slice. Iterating over them advances `position`."""

    def __init__(self, changes: ChangeSet, columns: PhysicalTable) -> None:
        self.changes, self.table, self.triggers = changes, changes.table, changes.db.triggers
        self.position = changes.state.position
        self._keys = KeySlice(changes.db, self.table, self.position.after, self.position.last)
        self._read = partial(changes.read_rows, columns)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        keys, starts_round = self._keys, not self.position.after
        yield from keys.read_rows(self._read)
        if keys.after or not starts_round:  # the slice is not the whole table
            yield from self._sample_rows()
        is_large = bool(keys.after) and (
            self.position.is_large
            or bool(self.triggers.read_keys(self.table, ALL_ROWS, offset=MAX_COUNTED_ROWS))
        )
        self.position = CheckPosition(keys.after, keys.last, self.position.recent, is_large)

    def _sample_rows(self) -> Iterator[pa.RecordBatch]:
        """Yield the first row, the last one and some recently changed ones.

        These show immediately if this table alone was restored, or has lost its oldest or newest rows.
        """
        change_table, predicate = self.changes.change_table, self.changes.change_predicate
        query = f"SELECT {ID} FROM {change_table.name} WHERE {predicate} ORDER BY {ID} DESC LIMIT 1"
        if (last_id := self.changes.db.execute(query).scalar()) is not None:
            where = f"{predicate} AND {ID} BETWEEN {last_id - _RECENT_KEY_COUNT} AND {last_id}"
            recent = self.triggers.read_keys(change_table, where, _RECENT_KEY_COUNT)
            self.position = replace(self.position, recent=tuple(recent))
        ends = [*self.triggers.read_keys(self.table, ALL_ROWS), self._keys.read_last_key()]
        if keys := list(filter(None, [*ends, *self.position.recent])):
            predicates = (self.triggers.build_key_predicate(self.table, key) for key in keys)
            yield from self._read(" OR ".join(predicates))
