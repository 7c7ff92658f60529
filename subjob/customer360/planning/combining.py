"""Merging the partitions' plans, with the customers sorted by id."""

from bisect import bisect_left
from collections import Counter
from dataclasses import fields, replace
from itertools import pairwise

import pyarrow as pa

from subjob.customer360.frames import to_array
from subjob.customer360.partitions import map_in_threads
from subjob.customer360.planning.plan import BasePlan, PartitionPlan, RunPlan, sort_by_id
from subjob.customer360.split_table import SplitTable

_LARGE_FIELDS = ("customers", "previous_rows", "rates", "reasons")  # these may have a row for every customer
_SMALL_FIELDS = [field.name for field in fields(BasePlan) if field.type is pa.Table]


class PlanCombiner:
    """The customers are split again, into ranges of ids. Then each range can be sorted by itself."""

    def __init__(self, partition_count: int) -> None:
        self._partition_count = partition_count  # also the number of ranges
        self._range_starts: list[str] = []  # the first id of each range but the first
        self._large_tables = {name: SplitTable() for name in _LARGE_FIELDS}
        self._sorted = SplitTable()
        self._plans: dict[int, PartitionPlan] = {}

    def add(self, index: int, plan: PartitionPlan) -> None:
        self._large_tables["customers"].add_all(self._split_into_ranges(plan.customers))
        for name in _LARGE_FIELDS[1:]:
            self._large_tables[name].add(index, getattr(plan, name))
        self._plans[index] = replace(plan, **{name: pa.table({}) for name in _LARGE_FIELDS})

    def _split_into_ranges(self, customers: pa.Table) -> dict[int, pa.Table]:
        ids = to_array(customers["customer_id"])
        if len(ids) and not len(self._large_tables["customers"]):  # a partition is a fair sample of all ids
            count = self._partition_count
            self._range_starts = [ids[len(ids) * index // count].as_py() for index in range(1, count)]
        # Python orders text by code point, which is the order of the UTF-8 bytes that Arrow compares.
        ends = [bisect_left(ids, start, key=lambda id_: id_.as_py()) for start in self._range_starts]
        return dict(enumerate(customers[start:end] for start, end in pairwise([0, *ends, len(ids)])))

    def build_plan(self) -> RunPlan:
        """Call this after every partition has been added."""
        plans = [self._plans[index] for index in range(self._partition_count)]
        tables = {name: pa.concat_tables(getattr(part, name) for part in plans) for name in _SMALL_FIELDS}
        row_order = [("source_row", "ascending"), ("customer_id", "ascending")]
        tables["exception_rows"] = tables["exception_rows"].sort_by(row_order)
        tables["unmatched_rows"] = tables["unmatched_rows"].sort_by("customer_id")
        run_plan = BasePlan[SplitTable](
            **tables,
            **self._large_tables | {"customers": self._sort_customers()},
            counts=sum((part.counts for part in plans), Counter[str]()),
            tiers=plans[0].tiers,
            extra_columns=plans[0].extra_columns,
        )
        self._plans.clear()
        return run_plan

    def _sort_customers(self) -> SplitTable:
        ranges = self._large_tables["customers"]
        self._sorted.schema, parts = ranges.schema, ranges.parts
        results = map_in_threads(lambda part: sort_by_id(ranges.read([part])), parts)
        for part, rows in zip(parts, results, strict=True):
            self._sorted.add(part, rows)
            ranges.drop([part])
        return self._sorted
