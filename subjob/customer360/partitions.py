"""Splitting the customers into partitions that can be processed separately, on any machine.

The sources are split into a fixed number of parts as they are read. A partition is made of some of the parts.
"""

from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from subjob.customer360.frames import to_array
from subjob.customer360.identity.ids import fold_ids, hash_ids
from subjob.customer360.identity.malformed import list_candidate_ids
from subjob.customer360.model import Sales, WarehouseState
from subjob.customer360.split_table import SplitTable
from subjob.databases.loading import split_batches

PART_COUNT = 64
MAX_THREADS = 8
_BYTES_TO_SPLIT = 16 << 20  # at a time, so that the slices are not tiny

SplitWarehouseState = dict[str, SplitTable]  # by the names of the fields of `WarehouseState`


@dataclass(frozen=True)
class Partition:
    """All the input data of a subset of the customers."""

    members: pa.Table
    sales: Sales
    stored: WarehouseState


class PartitionedInputs:
    """The three sources, from which each partition is read on demand."""

    def __init__(
        self, members: SplitTable, sales: Sales, stored: SplitWarehouseState, partition_count: int
    ) -> None:
        """Move the rows out of the arguments, so that no row is held twice."""
        self.partition_count = min(partition_count, PART_COUNT)
        self.member_count, self.buyer_count = len(members), len(sales.buyers)
        # From the whole file, because a malformed row may be in any partition.
        self.malformed_ids = list_candidate_ids(members.filter(pc.field("read_error").is_valid()))
        # An id with aliases has several folded forms. All of those go to the first part.
        ids_with_aliases = fold_ids(pa.concat_arrays([to_array(column) for column in sales.aliases.columns]))

        def colocate_aliases(table: SplitTable) -> SplitTable:
            if not len(ids_with_aliases):
                return table
            regrouped = split_by_id(table.iter_batches(), table.schema, ids_with_aliases)
            table.drop()
            return regrouped

        self._members = colocate_aliases(members)
        self._stored = {name: colocate_aliases(table) for name, table in stored.items()}
        self._buyers = split_by_id(sales.buyers.to_batches(), sales.buyers.schema, ids_with_aliases)
        self._aliases, self._ignores_case = sales.aliases, sales.ignores_case
        sales.buyers = sales.buyers.schema.empty_table()

    def read_partition(self, index: int) -> Partition:
        aliases = self._aliases if index == 0 else self._aliases.slice(0, 0)
        sales = Sales(self._read(self._buyers, index), aliases, self._ignores_case)
        return Partition(self._read(self._members, index), sales, self.read_stored(index))

    def read_stored(self, index: int) -> WarehouseState:
        return WarehouseState(**{name: self._read(table, index) for name, table in self._stored.items()})

    def drop_members_and_buyers(self, index: int) -> None:
        for table in (self._members, self._buyers):
            table.drop(self._get_parts(index))

    def drop_stored(self, index: int) -> None:
        for table in self._stored.values():
            table.drop(self._get_parts(index))

    def _read(self, table: SplitTable, index: int) -> pa.Table:
        # A copy, because Dask would send a slice together with all the rows around it.
        return table.read(self._get_parts(index)).combine_chunks()

    def _get_parts(self, index: int) -> range:
        return range(index, PART_COUNT, self.partition_count)


def map_in_threads[R](function: Callable[..., R], *iterables: Iterable[Any]) -> Iterator[R]:
    """Like `map`, reading one argument ahead of the threads. Arrow releases the GIL, so threads suffice."""
    thread_count = min(pa.cpu_count(), MAX_THREADS)
    with ThreadPoolExecutor(thread_count) as pool:
        yield from pool.map(function, *iterables, buffersize=thread_count)


def split_by_id(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema | None = None, ids_with_aliases: Sized = ()
) -> SplitTable:
    table = SplitTable(schema)
    for batch in _rebatch_by_size(batches):
        slices = split_batch(batch, ids_with_aliases)
        table.add_all({part: pa.Table.from_batches([rows]) for part, rows in enumerate(slices)})
    return table


def split_batch(batch: pa.RecordBatch, ids_with_aliases: Sized = ()) -> list[pa.RecordBatch]:
    """Split the rows into parts and keep their order. Ids with one folded form go to the same part.

    The parts are slices of one batch, which stays in memory for as long as any of them does.
    """
    folded = fold_ids(batch["customer_id"])
    part_indices = (hash_ids(folded) % np.uint64(PART_COUNT)).astype(np.uint8)
    if len(ids_with_aliases):
        part_indices[pc.is_in(folded, ids_with_aliases).to_numpy(zero_copy_only=False)] = 0
    ordered = batch.take(part_indices.argsort(kind="stable"))
    sizes = np.bincount(part_indices, minlength=PART_COUNT)
    return [ordered.slice(end - size, size) for end, size in zip(sizes.cumsum(), sizes, strict=True)]


def _rebatch_by_size(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    pending_batches, size = [], 0
    for batch in split_batches(batches):
        pending_batches.append(batch)
        if (size := size + batch.nbytes) >= _BYTES_TO_SPLIT:
            yield pa.concat_batches(pending_batches)
            pending_batches, size = [], 0
    if pending_batches:
        yield pa.concat_batches(pending_batches)
