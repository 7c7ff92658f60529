"""Reading the warehouse before a run, and writing the run's plan."""

import json
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from subjob.customer360.frames import conform_rows, is_distinct, to_array
from subjob.customer360.identity.cleaning import trim_text
from subjob.customer360.model import CUSTOMERS, LOSSES, RATES, Policy, RateSource, RowOutcome, RunState
from subjob.customer360.partitions import SplitWarehouseState, split_by_id
from subjob.customer360.planning.plan import RunPlan
from subjob.customer360.split_table import SplitTable
from subjob.customer360.warehouse.forgotten import anonymize_orders, erase_rows
from subjob.customer360.warehouse.loads import ReadBatches, build_load, write_loads
from subjob.customer360.warehouse.people import has_managed_orders
from subjob.customer360.warehouse.tables import (
    ALIAS,
    FORMAT_VERSION,
    HISTORY,
    LAST_RUN,
    OUTCOMES,
    REASONS,
    UNREFRESHED,
    CustomerTables,
    check_columns,
    read_batches,
    read_customer_schema,
    read_table,
)
from subjob.databases import Database
from subjob.databases.loading import split_batches
from subjob.schemas.logical import Schema
from subjob.schemas.text import to_plain_text
from subjob.writing import Load, OutputTransaction

_ID = CUSTOMERS.reduce("customer_id").arrow


def read_warehouse_state(db: Database, tables: CustomerTables, columns: Schema) -> SplitWarehouseState:
    def read_outcome_ids(**outcome: str) -> SplitTable:
        rows = read_batches(db, tables.outcomes, OUTCOMES.reduce("customer_id", *outcome), **outcome)
        return split_by_id((batch.select(_ID.names) for batch in rows), _ID)

    return {
        "customers": split_by_id(_read_customers(db, tables.customers, columns), columns.arrow),
        "rates": split_by_id(read_batches(db, tables.rates, RATES), RATES.arrow),
        "unrefreshed": read_outcome_ids(outcome=UNREFRESHED),
        "assumed": read_outcome_ids(rate_source=RateSource.ASSUMED.value),
        "losses": split_by_id(read_batches(db, tables.losses, LOSSES), LOSSES.arrow),
    }


def _read_customers(db: Database, name: str, columns: Schema) -> Iterator[pa.RecordBatch]:
    """A column of members.keep that the table doesn't have yet is null."""
    existing_names = db.read_schema(name).names if db.has_table(name) else columns.names
    existing_columns = Schema(column for column in columns if column.name in existing_names)
    for batch in read_batches(db, name, existing_columns):
        yield from conform_rows(batch, columns.arrow).to_batches()


def save_rates(
    transaction: OutputTransaction, db: Database, tables: CustomerTables, rates: SplitTable
) -> None:
    """Nearly every row gets a new timestamp each day, so the table has no index and is replaced."""
    write_loads(transaction, db, [_build_replacement(db, tables.rates, RATES, rates.iter_batches)])


def build_last_run_row(run_id: str, members_file: Path, policy: Policy, state: RunState) -> pa.RecordBatch:
    rules_and_state = json.dumps(policy.rules.model_dump(mode="json") | state.model_dump())
    values = [FORMAT_VERSION, run_id, policy.now, str(members_file), rules_and_state]
    return pa.record_batch([[value] for value in (*values, policy.is_promotion)], schema=LAST_RUN.arrow)


def publish_plan(
    transaction: OutputTransaction,
    db: Database,
    tables: CustomerTables,
    plan: RunPlan,
    run: pa.RecordBatch,
    on_progress: Callable[[int], None],
) -> None:
    """Write the whole plan in `transaction`. `run` is the new row of the last run's table."""
    if read_table(db, tables.last_run, LAST_RUN)["run_id"].to_pylist() == run["run_id"].to_pylist():
        return  # an earlier attempt committed, but lost its connection before the reply came
    deleted = plan.unmatched_rows.filter(pc.field("is_deleted"))
    is_forgotten = pc.field("reason") == RowOutcome.FORGOTTEN.value
    columns, key = read_customer_schema(db, tables, plan.extra_columns), ["customer_id"]
    read_changes = partial(_iter_changed_rows, plan, on_progress)
    read_history = partial(_iter_tier_changes, plan, deleted.filter(~is_forgotten), run["run_at"][0].as_py())
    check_columns(db, tables.history, HISTORY)
    db.allow_deletes(tables.history)
    loads = [
        build_load(db, tables.customers, "upsert", columns, read_changes, key),
        build_load(db, tables.history, "append", HISTORY, read_history),
        _build_replacement(db, tables.outcomes, OUTCOMES, partial(_iter_outcomes, plan)),
        _build_replacement(db, tables.losses, LOSSES, plan.losses.to_batches),
        _build_replacement(db, tables.last_run, LAST_RUN, lambda: [run]),
    ]
    if len(deleted):  # first, because the table's collation may take a new id for a deleted one
        read_keys = deleted.select(key).to_batches
        loads.insert(0, build_load(db, tables.customers, "delete", columns.reduce(*key), read_keys, key))
    write_loads(transaction, db, loads)
    erase_rows(db, tables.history, deleted.filter(is_forgotten)["customer_id"].to_pylist())
    if len(plan.newly_forgotten) and has_managed_orders(db):
        anonymize_orders(db, plan.newly_forgotten["customer_id"].to_pylist())


def _build_replacement(db: Database, table: str, schema: Schema, read_batches: ReadBatches) -> Load:
    db.allow_deletes(table)
    return build_load(db, table, "replace", schema, read_batches)


def _iter_changed_rows(plan: RunPlan, on_progress: Callable[[int], None]) -> Iterator[pa.RecordBatch]:
    for batch in split_batches(plan.customers.iter_batches()):
        yield batch.select([*CUSTOMERS.names, *plan.extra_columns]).filter(batch["is_changed"])
        on_progress(len(batch))


def _iter_tier_changes(plan: RunPlan, deleted: pa.Table, now: datetime) -> Iterator[pa.RecordBatch]:
    for batch in plan.customers.iter_batches():
        batch = batch.select(["customer_id", "old_tier", "tier", "loyalty_score"])
        batch = batch.filter(is_distinct(batch["old_tier"], batch["tier"]))
        yield from conform_rows(batch, HISTORY.arrow, new_tier=batch["tier"], changed_at=now).to_batches()
    yield from conform_rows(deleted, HISTORY.arrow, old_tier=deleted["tier"], changed_at=now).to_batches()


def _iter_outcomes(plan: RunPlan) -> Iterator[pa.RecordBatch]:
    def to_outcomes(rows: pa.Table, message_column: str, **columns: object) -> list[pa.RecordBatch]:
        return list(conform_rows(rows, OUTCOMES.arrow, message=rows[message_column], **columns).to_batches())

    rows = plan.exception_rows
    email, ltv = trim_text(rows["raw_email"]), to_plain_text(to_array(rows["ltv"]))
    yield from to_outcomes(rows, "error_msg", email=email, ltv=ltv)
    yield from to_outcomes(plan.unmatched_rows.filter(~pc.field("is_deleted")), "reason", outcome=UNREFRESHED)
    yield from to_outcomes(plan.aliases, "variant", outcome=ALIAS)
    for batch in plan.reasons.iter_batches():
        yield from to_outcomes(pa.table(batch), "reasons", outcome=REASONS)
