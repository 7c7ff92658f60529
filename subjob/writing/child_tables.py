"""The loads for fetched records, and for the child tables that their lists go to."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import override

import pyarrow as pa

from subjob.databases import Database
from subjob.errors import InputError, UsageError, suggest_name
from subjob.sources.base import Checks, Source, SourceBatch, SourceWrapper
from subjob.sources.flattening import POSITION, Flattener, format_parent_column
from subjob.sources.records import RecordSource, RecordSpool
from subjob.writing.loads import Load


def check_child_tables(load_key: list[str], tables: Mapping[str, str], if_exists: str) -> None:
    if tables and not load_key:
        raise UsageError(
            "child_tables needs a key.",
            "Set key to the fields that identify a record.",
            id="parameter.missing",
            parameter="key",
        )
    if tables and if_exists == "history":
        raise UsageError(
            "child_tables can't be used with history.",
            "Leave the lists in the table as JSON.",
            id="parameter.conflict",
            parameter="child_tables",
        )


def build_loads_with_children(
    db: Database, load: Load, fetched: Flattener, tables: Mapping[str, str]
) -> list[Load]:
    """Return the loads of the parent and its children, without a new table that has no rows or columns."""
    rejected: set[int] = set()  # the numbers of the records; the Writer reads them before their children

    def record_rejects(batch: SourceBatch) -> SourceBatch:
        if rejected:  # an earlier attempt may have rejected them, before a column was widened
            rejected.difference_update(pa.array(batch.row_numbers).to_pylist())
        rejected.update(row.row for _, row in batch.rejected)
        return batch

    def build_child_source(spool: RecordSpool) -> Source:
        exclude = partial(_exclude_records, rejected, fetched.parent_row_numbers[spool])
        return _MappedSource(RecordSource(spool), exclude)

    if tables:
        load = replace(load, source=_MappedSource(load.source, record_rejects))
    has_columns = fetched.records.record_count or load.source.declares_types or db.has_table(load.table)
    loads = [load] if has_columns else []
    parent_key = [format_parent_column(name) for name in fetched.key]
    for field, table in tables.items():
        spool, exists = fetched.children[field], db.has_table(table)
        if not exists and fetched.records.record_count and field not in fetched.seen_children:
            raise InputError(
                f"No record of {fetched.records.source_name} has {field}.",
                suggest_name(field, fetched.records.names),
                id="column.not_found",
                column=field,
            )
        source = build_child_source(spool)
        child = replace(load, source=source, table=table, key=[*parent_key, POSITION], cursor=None)
        if exists and load.if_exists == "upsert":  # a list may have become shorter, or lost a field
            loads.append(Load(build_child_source(fetched.parents), table, "delete", parent_key))
        if spool.record_count or exists:
            loads.append(child)
    return loads


def _exclude_records(records: set[int], parents: Sequence[int], batch: SourceBatch) -> SourceBatch:
    """Return the batch without the rows of `records`. `parents` has the record number of each row."""
    if not records:
        return batch
    numbers = pa.array(batch.row_numbers, pa.int64())
    mask = pa.array([parents[number - 1] not in records for number in numbers.to_pylist()], pa.bool_())
    rejected = [(name, row) for name, row in batch.rejected if parents[row.row - 1] not in records]
    return SourceBatch(batch.data.filter(mask), batch.source_names, numbers.filter(mask), rejected)


class _MappedSource(SourceWrapper):
    def __init__(self, source: Source, transform: Callable[[SourceBatch], SourceBatch]) -> None:
        super().__init__(source)
        self._transform = transform

    @override
    def wrap(self, source: Source) -> Source:
        return _MappedSource(source, self._transform)

    @override
    def read(self, checks: Checks) -> Iterator[SourceBatch]:
        return map(self._transform, self.source.read(checks))
