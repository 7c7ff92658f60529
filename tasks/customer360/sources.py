"""Customer 360's first steps: the checks before the work, and reading the two databases."""

from typing import NamedTuple

from subjob.control import Context, current_context, progress, step, warn
from subjob.control.monitoring.lineage import lock_without_writing, record_tables_read
from subjob.customer360.custom_functions import RatesFunction, ScoreFunction, build_function_label
from subjob.customer360.logistics import LogisticsClient
from subjob.customer360.model import OnApiError, OnInvalidEmail, OnMissingMember, Policy, RunState, Sales
from subjob.customer360.partitions import SplitWarehouseState
from subjob.customer360.planning.guards import check_rule_overrides
from subjob.customer360.reports.directories import check_writable
from subjob.customer360.rules import RunRules
from subjob.customer360.sales import totals
from subjob.customer360.settings import Customer360Settings, PhoneSettings, PosTable, WarehouseTable
from subjob.customer360.warehouse.forgotten import read_tombstones
from subjob.customer360.warehouse.people import read_last_run
from subjob.customer360.warehouse.publishing import read_warehouse_state
from subjob.customer360.warehouse.tables import CustomerTables, check_no_stale_columns, read_column_limits
from subjob.databases import Database
from subjob.errors import InputError
from subjob.services.http import WebService
from subjob.tasks.customer360.members import check_members_exist


class RunOptions(NamedTuple):
    refresh_rates: bool
    on_invalid_email: OnInvalidEmail
    on_api_error: OnApiError
    on_missing_member: OnMissingMember
    force: bool
    score_function: ScoreFunction | None


def get_table_setting(context: Context) -> str:
    return context.settings.section(WarehouseTable, "warehouse.").table


def resolve_tables(warehouse: Database, context: Context) -> CustomerTables:
    return CustomerTables(warehouse.resolve_table(get_table_setting(context)))


def get_phone_region(context: Context) -> str:
    return context.settings.section(PhoneSettings).phone_region


def lock_warehouse(context: Context, *other_tables: str) -> tuple[Database, CustomerTables]:
    """Return the writing connection. The lock on the customers' table covers its companion tables."""
    db = context.writer("warehouse", get_table_setting(context), *other_tables)
    return db, resolve_tables(db, context)


@step(retry=True)
def check_ready(options: RunOptions, rates_function: RatesFunction | None, dry_run: bool) -> Policy:
    """Check the keys, privileges, files and directories before any data is read, and take the lock."""
    context = current_context()
    settings = context.settings.section(Customer360Settings)
    if rates_function is None:
        WebService(LogisticsClient.from_settings(context.settings).service)  # checks the keys
    check_members_exist(settings)
    check_writable(context.settings.output_dir)
    with context.connect("pos") as pos:
        totals.resolve_sales_table(pos, settings.pos.table, settings.pos.column, settings.pos.where)
    if not dry_run:
        with lock_without_writing():
            db, tables = lock_warehouse(context)
        db.check_privileges(write=tables.names)
    rules = RunRules(
        **dict(settings.rules),
        score_function=build_function_label(options.score_function),
        rates_function=build_function_label(rates_function),
    )
    with context.connect("warehouse") as warehouse:
        tables = resolve_tables(warehouse, context)
        run = read_last_run(warehouse, tables)
        policy = Policy(
            now=context.started_at.replace(tzinfo=None, microsecond=0),
            rules=rules,
            is_promotion=settings.is_promotion(context.started_at.date()),
            last_run_id=run["run_id"] if run else None,
            last_run_at=run["run_at"] if run else None,
            last_rules=RunRules.model_validate_json(run["rules"]) if run else None,
            was_promotion=bool(run and run["is_promotion"]),
            last_state=RunState.model_validate_json(run["rules"]) if run else RunState(),
            phone_region=settings.phone_region,
            columns=read_column_limits(warehouse, tables, settings.members.extra_headers),
            forgotten=read_tombstones(warehouse),
            **options._asdict(),
        )
        try:
            check_no_stale_columns(warehouse, tables, policy)
        except InputError as error:
            if not dry_run:
                raise
            warn(f"A real run would stop. {error.cause}")
    if not dry_run:
        check_rule_overrides(context.overrides, policy)
    return policy


@step(retry=True)
def read_sales() -> Sales:
    context = current_context()
    pos = context.settings.section(PosTable, "pos.")
    with context.connect("pos") as db:
        table = totals.resolve_sales_table(db, pos.table, pos.column, pos.where)
        record_tables_read("pos", table.name)
        with progress("Sales read", db.copy_operations.estimate_row_count(table.name)) as advance:
            sales = totals.read_sales(db, table, advance)
    if not len(sales.buyers):
        filter_text = " that pos.where accepts" if pos.where else ""
        raise InputError(
            f"The table {pos.table} of pos has no sale with an amount above 0{filter_text}.",
            "Check that the POS is loaded, and that the connection names the right database.",
            id="sales.empty",
            table=pos.table,
        )
    return sales


@step(retry=True)
def read_warehouse(policy: Policy) -> SplitWarehouseState:
    context = current_context()
    with context.connect("warehouse") as db:
        tables = resolve_tables(db, context)
        existing = list(filter(db.has_table, tables.names))
        record_tables_read("warehouse", *existing)
        with db.snapshot(existing):
            return read_warehouse_state(db, tables, policy.columns)
