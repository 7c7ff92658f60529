"""What each buyer has spent, from one snapshot of the POS.

The rows are summed here, not by the server: MariaDB's GROUP BY spills to disk and takes ten times as long,
and SQLite sums in floating point. The server still decides which ids are one customer.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from subjob.customer360.frames import to_array
from subjob.customer360.identity.cleaning import trim_text
from subjob.customer360.model import Sales
from subjob.customer360.partitions import PART_COUNT, map_in_threads, split_batch
from subjob.customer360.sales.buyers import merge_id_variants
from subjob.databases import Database
from subjob.databases.local_filters import localize_filter
from subjob.databases.session import build_where_clause
from subjob.errors import InputError, UsageError, suggest_name
from subjob.schemas.logical import Column, Schema, Type
from subjob.schemas.names import TableName, match_name
from subjob.schemas.physical import PhysicalColumn

# This many decimal places hold any amount of money exactly, also one that is stored as a float.
_SALES = Schema([Column("customer_id"), Column("amount", Type.DECIMAL, scale=18)])
_AMOUNT = _SALES["amount"].arrow_type
_TOTALS = pa.schema([("customer_id", pa.string()), ("ltv", _AMOUNT), ("tx_count", pa.int32())])
_MIN_ROWS_TO_SUM = 6_000_000


@dataclass(frozen=True)
class SalesTable:
    name: str
    customer_id: PhysicalColumn
    amount: PhysicalColumn
    where: str  # the condition of pos.where in the context's time zone, or nothing


def resolve_sales_table(
    db: Database, table: str, columns: Mapping[Any, str], where: str | None = None
) -> SalesTable:
    """Find the table and its two columns, and try the condition. `columns` has the POS's own names."""
    table = db.find_table(table)
    db.check_privileges(read=[table])
    if not db.has_table(table):
        hint = suggest_name(table, db.list_tables(TableName.parse(table).schema))
        cause, remedy = f"{db.name} has no table {table}.", f"{hint} The key pos.table names it."
        raise InputError(cause, remedy, id="table.not_found", table=table, parameter="pos.table")
    structure = db.describe_table(table)

    def find_column(field_name: str) -> PhysicalColumn:
        name = columns.get(field_name, field_name)
        if column_name := match_name(name, structure.names):
            return structure[column_name]
        raise InputError(
            f"The table {table} of {db.name} has no column {name}. It has: {', '.join(structure.names)}.",
            f"Set the column's name in the key pos.column.{field_name}.",
            id="column.not_found",
            table=table,
            column=name,
        )

    fields = find_column("customer_id"), find_column("amount")
    sales = SalesTable(table, *fields, localize_filter(db, table, where or ""))
    if where:
        try:
            db.fetch_all(f"{_build_query(db, sales)} AND 1 = 0")
        except UsageError as error:
            raise UsageError(
                f"The condition in pos.where can't be used. {error.cause}",
                f"Write it in the SQL of the POS, with the columns of {table}: {', '.join(structure.names)}.",
                id="filter.invalid",
                table=table,
                parameter="pos.where",
            ) from None
    return sales


def _build_query(db: Database, table: SalesTable) -> str:
    columns = db.quote_all([table.customer_id.name, table.amount.name])
    return f"SELECT {columns} FROM {db.quote_table(table.name)}{build_where_clause(table.where)}"


def read_sales(db: Database, table: SalesTable, on_progress: Callable[[int], None]) -> Sales:
    """Return the sum and the count of each buyer's amounts above 0."""
    with db.snapshot([table.name]):
        parts = [_trim_ids(part) for part in _aggregate_in_parts(_iter_purchases(db, table, on_progress))]
        ids = [to_array(part["customer_id"]) for part in parts]
        variant_keys, ignores_case = _find_equivalent_ids(db, table, ids)
    sales = merge_id_variants(pa.concat_tables(parts), variant_keys, ignores_case)
    sales.buyers = sales.buyers.set_column(0, "customer_id", trim_text(sales.buyers["customer_id"]))
    return sales


def _iter_purchases(
    db: Database, table: SalesTable, on_progress: Callable[[int], None]
) -> Iterator[pa.RecordBatch]:
    for batch in db.read(_build_query(db, table), _SALES):
        ones = pa.repeat(pa.scalar(1, pa.int32()), len(batch))
        rows = pa.record_batch([*batch.columns, ones], schema=_TOTALS)
        yield rows.filter(pc.greater(batch["amount"], pa.scalar(0, _AMOUNT)))
        on_progress(len(batch))


def _aggregate_in_parts(batches: Iterable[pa.RecordBatch]) -> list[pa.Table]:
    """Return the totals of each id variant. Memory grows with the buyers, not with the sales.

    Each part is summed within the processor's cache, which is three times as fast as summing the whole.
    """
    parts: list[list[pa.RecordBatch]] = [[] for _ in range(PART_COUNT)]
    total_count = pending_count = 0
    for batch in batches:
        for part, rows in zip(parts, split_batch(batch), strict=True):
            part.append(rows)
        if (pending_count := pending_count + len(batch)) >= max(total_count, _MIN_ROWS_TO_SUM):
            total_count, pending_count = sum(map(len, map_in_threads(_aggregate_part, parts))), 0
    return list(map_in_threads(_aggregate_part, parts))


def _aggregate_part(part: list[pa.RecordBatch]) -> pa.Table:
    """Replace the part's rows by their totals, and return those."""
    rows = pa.Table.from_batches(part, _TOTALS).combine_chunks()
    sums = rows.group_by("customer_id", use_threads=False).aggregate([("ltv", "sum"), ("tx_count", "sum")])
    totals = sums.rename_columns(_TOTALS.names).cast(_TOTALS)
    part[:] = totals.to_batches()
    return totals


def _trim_ids(totals: pa.Table) -> pa.Table:
    ids = pc.replace_substring(totals["customer_id"], "\0", "\ufffd")  # PostgreSQL can't store NUL
    return totals.set_column(0, "customer_id", trim_text(ids).fill_null(""))


def _find_equivalent_ids(db: Database, table: SalesTable, parts: list[pa.Array]) -> tuple[pa.Table, bool]:
    """Return the ids that may be one customer, with their comparison keys, and if the POS ignores case."""

    def get_keys(id_variants: list[str]) -> list[str]:
        return db.compute_collation_keys(table.name, table.customer_id, id_variants)

    lower_key, upper_key, accented_key = get_keys(["a", "A", "á"])
    if lower_key not in (upper_key, accented_key):
        candidates = pa.concat_arrays([_filter_repeated(ids, ids) for ids in parts])
        return pa.table({"variant": candidates, "key": candidates}), False
    # Plain ASCII ids can differ only in case. For other ids, the server must decide.
    if pc.all(pc.ascii_is_printable(pa.chunked_array(parts)), min_count=0).as_py():
        parts = [_filter_repeated(ids, pc.ascii_lower(ids)) for ids in parts]
    candidates = pa.concat_arrays(parts)
    key = pa.array(get_keys(candidates.to_pylist()), pa.string())
    return pa.table({"variant": candidates, "key": key}), lower_key == upper_key


def _filter_repeated(ids: pa.Array, keys: pa.Array) -> pa.Array:
    codes = keys.dictionary_encode().indices.to_numpy()
    return ids.filter(np.bincount(codes)[codes] > 1)
