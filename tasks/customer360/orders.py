"""The daily load's steps: waiting for a day's orders file, loading it, and rebuilding that day's datamart."""

import re
import time
from datetime import date
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from subjob.configuration.settings import format_setting_hint, require_key
from subjob.control import count, current_context, note_change, note_read, report, step, wait
from subjob.control.monitoring.lineage import record_tables_read
from subjob.control.writing import open_transaction
from subjob.customer360.frames import conform_rows
from subjob.customer360.identity.cleaning import trim_text
from subjob.customer360.orders import ORDERS, ORDERS_FILE, ORDERS_TABLE, find_excluded_rows
from subjob.customer360.settings import ShopSettings
from subjob.customer360.warehouse import datamart
from subjob.customer360.warehouse.datamart import DATAMART, DATAMART_TABLE
from subjob.customer360.warehouse.forgotten import match_forgotten_ids
from subjob.customer360.warehouse.loads import replace_day
from subjob.customer360.warehouse.tables import read_table
from subjob.errors import InputError, UsageError
from subjob.files import Reader, read, wait_until_file_stable
from subjob.files.headers import make_unique_names
from subjob.files.options import FileOptions
from subjob.files.reader import open_table
from subjob.schemas import Column, Schema
from subjob.tasks.customer360.sources import resolve_tables
from subjob.writing.guards import check_not_emptied

STABLE_SECONDS = 3
POLL_SECONDS = 1
MAX_WAIT_MINUTES = 24 * 60
_MAX_LISTED_ROWS = 10
_FILE_REMEDY = "Fix the file, then resume the run. Nothing was loaded."


@step(checkpoint=True)
def wait_for_orders(day: date, wait_minutes: float) -> None:
    """Wait until the file is there, has rows and has stopped growing."""
    if not 0 <= wait_minutes <= MAX_WAIT_MINUTES:
        cause = f"wait_minutes must be from 0 to {MAX_WAIT_MINUTES:,}, got {wait_minutes:g}."
        raise UsageError(cause, id="parameter.invalid", parameter="wait_minutes")
    path, deadline = get_orders_path(day), time.monotonic() + wait_minutes * 60
    while problem := _find_file_problem(path):
        if time.monotonic() >= deadline:
            waited = f" after {wait_minutes:g} minutes" if wait_minutes else ""
            cause = f"The orders file {path} {problem}{waited}."
            remedy = "Resume the run when the file has arrived. To make a new run wait, set wait_minutes."
            raise InputError(cause, remedy, id="orders.not_ready", path=path)
        wait(POLL_SECONDS)


@step(checkpoint=True, retry=True)
def load_orders(path: Path, day: date, force: bool) -> None:
    """Replace that day's rows in `orders`. An invalid row fails the step."""
    warehouse = current_context().writer("warehouse", ORDERS_TABLE)
    if problem := _find_file_problem(path):  # it may have been replaced since a resumed run waited for it
        cause = f"The orders file {path} {problem}."
        raise InputError(cause, _FILE_REMEDY, id="orders.not_ready", path=path)
    note_read(path)
    excluded_rows = _find_excluded_rows(path)
    orders = _read_orders(_open_orders(path), excluded_rows)

    ids = orders["customer_id"].combine_chunks()
    ids = pc.if_else(match_forgotten_ids(warehouse, ids), None, ids)
    rows = conform_rows(orders, ORDERS.arrow, business_date=day, customer_id=ids)
    with open_transaction(is_reported=False) as transaction:
        deleted_count = replace_day(transaction, warehouse, ORDERS_TABLE, ORDERS, day, rows)
        if not force:
            check_not_emptied(ORDERS_TABLE, deleted_count, len(rows), f" for {day}")
    note_change(f"{ORDERS_TABLE}: {len(rows):,} rows for {day}")
    count(input=len(rows) + len(excluded_rows), output=len(rows), deleted=deleted_count)


@step(checkpoint=True, retry=True)
def build_datamart(day: date) -> None:
    """Replace that day's rows in `daily_sales_by_tier`, with the tiers of that time."""
    context = current_context()
    warehouse = context.writer("warehouse", DATAMART_TABLE)
    tables = resolve_tables(warehouse, context)
    for table, step_name in ((ORDERS_TABLE, "load-orders"), (tables.customers, "customer-360")):
        if not warehouse.has_table(table):
            cause = f"The warehouse has no table {table} yet."
            raise InputError(cause, f"Start at {step_name} or earlier.", id="table.not_found", table=table)
    record_tables_read("warehouse", ORDERS_TABLE, tables.customers)
    with warehouse.snapshot([ORDERS_TABLE, tables.customers]):
        orders = read_table(warehouse, ORDERS_TABLE, ORDERS, business_date=day)
        customers = datamart.read_tiers_as_of(warehouse, tables, day)
    if not len(orders):
        cause, remedy = f"{ORDERS_TABLE} has no rows for {day}.", "Start at load-orders or earlier."
        raise InputError(cause, remedy, id="orders.not_loaded", table=ORDERS_TABLE)

    tiers = datamart.aggregate_sales_by_tier(day, orders, customers)
    with open_transaction(is_reported=False) as transaction:
        replace_day(transaction, warehouse, DATAMART_TABLE, DATAMART, day, tiers)
    note_change(f"{DATAMART_TABLE}: {len(tiers)} rows for {day}")
    rows = tiers.drop_columns("business_date").to_pylist()
    report(f"Sales by tier on {day}", [{name.title(): value for name, value in row.items()} for row in rows])


def get_orders_path(day: date) -> Path:
    return require_key(_get_settings().orders_dir, "orders_dir") / f"orders_{day:%Y%m%d}.csv"


def _get_settings() -> ShopSettings:
    return current_context().settings.section(ShopSettings)


def _find_excluded_rows(path: Path) -> set[int]:
    """Return the numbers of the rows that orders.where, or else pos.where, does not accept."""
    settings = _get_settings()
    if not (condition := settings.orders.where or settings.pos.where):
        return set()
    headers = {str(name): header for name, header in settings.pos.column.items()}
    table = open_table(path, ORDERS_FILE, FileOptions(headers=headers, footer_rows=0))
    names = make_unique_names([re.sub(r"\s+", "_", header.strip()) for header in table.headers])
    by_position = {name: f"column_{position}" for position, name in enumerate(names, 1)}
    reader = Reader(table, Schema(map(Column, names)), FileOptions(headers=by_position))
    cells, row_numbers, _ = reader.read_all()
    key = "orders.where" if settings.orders.where else "pos.where"
    indices = find_excluded_rows(cells, condition, key, current_context().started_at)
    if len(indices) == len(cells) > 0:
        raise InputError(
            f"No row of {path} meets the condition {condition}.",
            "Check the file, or set orders.where to a condition on its columns.",
            id="orders.all_filtered",
            path=path,
            parameter=key,
        )
    return set(row_numbers.take(pa.array(indices, pa.int64())).to_pylist())


def _open_orders(path: Path) -> Reader:
    def format_remedy(key: str, example: str) -> str:
        if key.startswith("column."):
            return format_setting_hint(f"pos.{key}", example)
        return "Save it as UTF-8, with dates as 2027-01-31 and amounts as 1500.00."

    # A total is invalid, because it has no customer, unless orders.where excludes it.
    headers = _get_settings().pos.column
    return read(path, ORDERS_FILE, headers=headers, footer_rows=0, format_hint=format_remedy)


def _find_file_problem(path: Path) -> str | None:
    if not path.is_file():
        return "is missing"
    wait_until_file_stable(path, STABLE_SECONDS)
    batches = _open_orders(path) if path.stat().st_size else ()
    return None if any(batch.rejected or len(batch.data) for batch in batches) else "has no rows"


def _read_orders(reader: Reader, excluded_rows: set[int]) -> pa.Table:
    orders, row_numbers, rejected = reader.read_all()
    if excluded_rows:
        is_included = pc.invert(pc.is_in(row_numbers, pa.array(excluded_rows)))
        orders, row_numbers = orders.filter(is_included), row_numbers.filter(is_included)
        rejected = [row for row in rejected if row.row not in excluded_rows]
    errors = {row.row: f"{row.column}: {row.reason}" if row.column else row.reason for row in rejected}
    for name in ("invoice_id", "customer_id"):
        ids = trim_text(orders[name])
        orders = orders.set_column(orders.column_names.index(name), name, ids)
        is_blank = pc.equal(ids, "").fill_null(True)
        errors |= dict.fromkeys(row_numbers.filter(is_blank).to_pylist(), f"{name}: it is empty")

    invoices = orders["invoice_id"].combine_chunks()
    first_rows = row_numbers.take(pc.index_in(invoices, invoices))
    for index in pc.indices_nonzero(pc.not_equal(first_rows, row_numbers)).to_pylist():
        errors.setdefault(row_numbers[index].as_py(), f"invoice_id: it repeats row {first_rows[index]}")

    if errors:
        count(input=len(orders) + len(rejected), rejected=len(errors))
        lines = [f"  row {number}, {errors[number]}" for number in sorted(errors)[:_MAX_LISTED_ROWS]]
        raise InputError(
            "\n".join([f"{reader.place} has {len(errors):,} invalid row(s):", *lines]),
            _FILE_REMEDY,
            id="orders.invalid_rows",
            row=min(errors),
            count=len(errors),
        )
    return orders
