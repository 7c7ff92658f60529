"""Customer 360's rows as loads for the Writer."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from typing import override

import pyarrow as pa

from subjob.customer360.warehouse.tables import MAX_TEXT_LENGTH, check_columns
from subjob.databases import Database
from subjob.errors import UsageError
from subjob.schemas import Schema
from subjob.schemas.physical import PhysicalTable, PhysicalType, build_table
from subjob.sources.base import Checks, Source, SourceBatch, number_rows
from subjob.sources.measuring import widen_to_values
from subjob.writing import Load, Mode, OutputTransaction, WriteCounts, Writer

ReadBatches = Callable[[], Iterable[pa.RecordBatch]]


def build_load(
    db: Database, table: str, mode: Mode, schema: Schema, read_batches: ReadBatches, key: Sequence[str] = ()
) -> Load:
    """`read_batches` may be called more than once. A new table gets `schema`.

    The load is forced, because the job has its own guards, and a user may add columns and triggers.
    It is repeatable, because a step either replaces its earlier rows or detects its earlier commit.
    """
    source = _ValidatedSource(schema, read_batches, declares_types=not db.has_table(table))
    return Load(source, table, mode, key, force=True, untracked_columns=["updated_at"], is_repeatable=True)


def write_loads(transaction: OutputTransaction, db: Database, loads: Sequence[Load]) -> list[WriteCounts]:
    writer = Writer(db)
    plans = writer.plan(loads, match_case=True)  # "Orders" is another application's table
    for plan in plans:
        for name, stored_name in plan.columns.items():
            if stored_name != name:  # it is a user's column, or a truncated name that no run would read back
                cause = f"The column {name} would be written to {plan.name}.{stored_name}."
                remedy = "Rename the table's column, or the header that members.keep names."
                raise UsageError(cause, remedy, id="column.name_mismatch", table=plan.name, column=name)
        if db.copy_operations.enforces_foreign_keys and plan.mode != "replace":
            plan.related_keys = []  # suspending a cycle of foreign keys would skip their ON DELETE rules
    return writer.write_plans(transaction, plans)


def replace_day(
    transaction: OutputTransaction, db: Database, table: str, schema: Schema, day: date, rows: pa.Table
) -> int:
    """Replace the rows of `day`, and return how many it had before."""
    check_columns(db, table, schema)
    loads = [build_load(db, table, "append", schema, rows.to_batches)]
    if db.has_table(table):
        keys = pa.table({"business_date": [day]})
        key_schema = schema.reduce("business_date")
        loads.insert(0, build_load(db, table, "delete", key_schema, keys.to_batches, key_schema.names))
    return write_loads(transaction, db, loads)[0].deleted


class _ValidatedSource(Source):
    """Rows that are never rejected: a value that doesn't fit widens its column, or fails the load."""

    name = "Customer 360"
    has_row_numbers = False

    def __init__(self, schema: Schema, read_batches: ReadBatches, *, declares_types: bool) -> None:
        self._schema, self._read_batches, self.declares_types = schema, read_batches, declares_types

    @property
    @override
    def table(self) -> PhysicalTable:
        return build_table("", self._schema)

    @override
    def batches(self) -> Iterator[SourceBatch]:
        return number_rows(iter(self._read_batches()), self.name)

    @override
    def read(self, checks: Checks) -> Iterator[SourceBatch]:
        return self.batches()

    @override
    def measure_columns(self, columns: PhysicalTable) -> PhysicalTable:
        """A text column that is too short gets MAX_TEXT_LENGTH, so it is altered only once."""
        return columns.replace_fields(
            replace(field, size=MAX_TEXT_LENGTH)
            for field in widen_to_values(columns, self._read_batches()).fields
            if field.kind is PhysicalType.TEXT and field != columns[field.name]
        )
