"""The exact ids of the changes that were read, so that only those are acknowledged.

"Up to this id" would lose changes: a transaction can commit after higher ids than its own were read.
"""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from subjob.databases import Database
from subjob.databases.operations.triggers import DELETE, ID, INSERT, OPERATION, REKEY, SEEN, UPDATE
from subjob.schemas.logical import Column, Schema, Type
from subjob.streams.spool import ObjectSpool
from subjob.tables.slices import ALL_ROWS, NO_ROWS

_IDS_PER_STATEMENT = 5_000
_CHANGE = Schema([Column(ID, Type.BIGINT), Column(OPERATION, Type.TEXT)])


class ChangeCounts(NamedTuple):
    inserts: int
    updates: int
    deletes: int
    rekeys: int

    @property
    def total(self) -> int:
        return self.inserts + self.updates + self.deletes  # each rekey has its insert


class ChangeIdSet:
    def __init__(self, db: Database, table: str, bits: int, predicate: str = NO_ROWS) -> None:
        """Record the changes that meet `predicate`, and any that all subscribers have acknowledged.

        Those remain when two subscribers acknowledge at the same time. `bits` has a bit for each subscriber.
        """
        self.bits, self._change_table = bits, db.triggers.get_change_table(table)
        self._conditions = ObjectSpool[str]()
        self._sample_ids: list[int] = []  # the id of about every _IDS_PER_STATEMENT-th change
        counts: Counter[str] = Counter()
        query = (
            f"SELECT {ID}, CASE WHEN {predicate} THEN {OPERATION} END FROM {self._change_table} "
            f"WHERE ({predicate}) OR ({SEEN} & {bits}) = {bits} ORDER BY {ID}"
        )
        for ids, operations in (batch.columns for batch in db.read(query, _CHANGE)):
            for item in operations.value_counts().to_pylist():
                counts[f"'{item['values']}'"] += item["counts"]
            self._sample_ids += ids[::_IDS_PER_STATEMENT].to_pylist()
            # On PostgreSQL, the changes of one transaction share its id.
            for condition in _iter_id_conditions(pc.run_end_encode(ids).values):
                self._conditions.add(condition)
        self.counts = ChangeCounts(*(counts[item] for item in (INSERT, UPDATE, DELETE, REKEY)))

    def iter_id_ranges(self, count: int) -> Iterator[str]:
        """Yield SQL for up to `count` ranges of ids, of about equal size. Together they cover all ids."""
        step, start = len(self._sample_ids) // count + 1, ALL_ROWS
        for end in dict.fromkeys(self._sample_ids[step::step]):
            yield f"{start} AND {ID} < {end}"
            start = f"{ID} >= {end}"
        yield start

    def acknowledge(self, db: Database, subscriber_bit: int, bits: int) -> None:
        """Delete the changes that every subscriber has now, and mark the others with `subscriber_bit`."""
        triggers = db.triggers
        triggers.prepare_to_acknowledge()
        # One transaction is faster, but other subscribers or SQLite's writers would wait for it.
        with nullcontext() if bits & ~subscriber_bit or triggers.pause_seconds else db.transaction():
            for statement in self.iter_acknowledge_statements(db, subscriber_bit, bits):
                db.execute(statement)
                time.sleep(triggers.pause_seconds)

    def iter_acknowledge_statements(self, db: Database, subscriber_bit: int, bits: int) -> Iterator[str]:
        triggers, table, other_bits = db.triggers, self._change_table, bits & ~subscriber_bit
        seen_by_others = f"({SEEN} & {other_bits}) = {other_bits}"
        for condition in self._conditions:
            # The second condition is always needed: with ids alone, MariaDB may scan and wait for a writer.
            yield triggers.build_delete_changes(table, f"{condition} AND {seen_by_others}")
            if other_bits and subscriber_bit:
                yield triggers.build_update_changes(table, f"{SEEN} = {SEEN} | {subscriber_bit}", condition)


def _iter_id_conditions(ids: pa.Array) -> Iterator[str]:
    """Yield SQL conditions that together select exactly the ascending `ids`."""
    for start in range(0, len(ids), _IDS_PER_STATEMENT):
        first, end = ids[start].as_py(), start + _IDS_PER_STATEMENT
        # MySQL waits for the lock of the first row past a range, so that row must be in `ids` too.
        if end < len(ids) and ids[end].as_py() == first + _IDS_PER_STATEMENT:
            yield f"{ID} BETWEEN {first} AND {first + _IDS_PER_STATEMENT - 1}"
        else:
            yield f"{ID} IN ({','.join(map(str, ids[start:end].to_pylist()))})"
