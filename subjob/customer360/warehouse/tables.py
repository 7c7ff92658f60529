"""The names and columns of the tables, and how they are read and checked."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import pyarrow as pa
import sqlalchemy as sa

from subjob.customer360.model import CONTACT_COLUMNS, CUSTOMERS, Policy, add_extra_columns
from subjob.databases import Database
from subjob.errors import InputError
from subjob.schemas.logical import Column, Schema, Type
from subjob.schemas.names import TableName

FORMAT_VERSION = 1
MAX_TEXT_LENGTH = 255  # of a widened column: it fits a primary key on every engine, and any valid email
FORGOTTEN_TABLE = "etl_forgotten"  # one for each warehouse, regardless of the customers' schema
UNREFRESHED = "left_over"  # in `outcomes`: a row of the customers' table that the run didn't refresh
ALIAS = "alias"  # in `outcomes`: the message is another id that the POS treats as this one
REASONS = "reasons"  # in `outcomes`: the message is the custom score function's result, as JSON

HISTORY = Schema(
    [
        Column("customer_id"),
        Column("old_tier"),  # null for a new customer
        Column("new_tier"),  # null for a deleted one
        Column("loyalty_score", Type.INTEGER),
        Column("changed_at", Type.TIMESTAMP),
    ]
)
# The last run's exception rows. A published customer with no row here is fully explained by their own row.
OUTCOMES = Schema(
    [
        Column("customer_id"),
        Column("source_row", Type.INTEGER),
        Column("outcome"),
        Column("message"),
        Column("email"),
        Column("phone"),
        Column("ltv"),  # every digit
        Column("rate"),
        Column("rate_source"),
        Column("fetched_at", Type.TIMESTAMP),
    ]
)
LAST_RUN = Schema(
    [
        Column("format_version", Type.INTEGER),  # of all these tables
        Column("run_id"),
        Column("run_at", Type.TIMESTAMP),
        Column("members_file"),
        Column("rules"),  # JSON with the fields of RunRules and RunState
        Column("is_promotion", Type.BOOLEAN),
    ]
)
FORGOTTEN = Schema(
    [
        Column("digest"),
        Column("bucket", Type.INTEGER),
        Column("had_id", Type.BOOLEAN),
        Column("forgotten_at", Type.TIMESTAMP),
        Column("format_version", Type.INTEGER),
    ]
)


class CustomerTables:
    """The names of the customers' table, and of its companion tables in the same schema."""

    def __init__(self, customers: str) -> None:
        schema, name = TableName.parse(customers)
        self.customers = customers
        self.history = str(TableName(schema, f"{name}_history"))
        self.rates = str(TableName(schema, f"etl_{name}_rates"))
        self.outcomes = str(TableName(schema, f"etl_{name}_outcomes"))
        self.losses = str(TableName(schema, f"etl_{name}_losses"))
        self.last_run = str(TableName(schema, f"etl_{name}_last_run"))
        self.names = [customers, self.history, self.rates, self.outcomes, self.losses, self.last_run]


def read_customer_schema(db: Database, tables: CustomerTables, extra_columns: Iterable[str] = ()) -> Schema:
    """Return the customers' columns and `extra_columns`. If the table exists, they have its widths."""
    if not db.has_table(tables.customers):
        return add_extra_columns(CUSTOMERS, extra_columns)
    remedy = "Change the table, or set warehouse.table to a new name and the run will create it."
    check_columns(db, tables.customers, CUSTOMERS, remedy)
    stored_schema, columns = db.read_schema(tables.customers), []
    for column in add_extra_columns(CUSTOMERS, extra_columns):
        stored = stored_schema[column.name] if column.name in stored_schema.names else column
        is_extra = column.name not in CUSTOMERS.names
        if stored.type is column.type:
            column = replace(column, length=stored.length, precision=stored.precision, scale=stored.scale)
        elif is_extra or stored.type is Type.TIMESTAMPTZ:
            expected_type = "text for members.keep" if is_extra else "a TIMESTAMP with no time zone"
            cause = f"{tables.customers}.{column.name} must be {expected_type}."
            raise InputError(
                cause, remedy, id="column.wrong_type", table=tables.customers, column=column.name
            )
        columns.append(column)
    return Schema(columns)


def read_column_limits(db: Database, tables: CustomerTables, extra_columns: Iterable[str]) -> Schema:
    """Return the customers' columns, each with the greatest length that a run can store in it."""
    is_managed = not db.has_table(tables.customers) or db.alter_operations.is_managed_table(tables.customers)
    return Schema(
        replace(column, length=max(column.length, MAX_TEXT_LENGTH))
        if is_managed and column.length and column.name in ("customer_id", *CONTACT_COLUMNS)
        else column
        for column in read_customer_schema(db, tables, extra_columns)
    )


def check_columns(
    db: Database, table: str, schema: Schema, remedy: str = "Add it, or rename that table."
) -> None:
    """Refuse an unrelated table of that name, to which the Writer would add the missing columns."""
    actual_names = db.read_schema(table).names if db.has_table(table) else schema.names
    if missing := [name for name in schema.names if name not in actual_names]:
        cause = f"The table {table} has no column {', '.join(missing)}."
        raise InputError(cause, remedy, id="column.not_found", table=table, column=missing[0])


def check_no_stale_columns(db: Database, tables: CustomerTables, policy: Policy) -> None:
    """Stop if a column that the last run refreshed still has values, and members.keep no longer names it."""
    removed_names = [name for name in policy.last_state.kept_columns if name not in policy.extra_columns]
    if not removed_names or not db.has_table(tables.customers):
        return
    table = db.table(tables.customers, db.read_schema(tables.customers))
    for name in removed_names:
        if name in table.c and count_rows(db, table, table.c[name].is_not(None)):
            statement = f"ALTER TABLE {db.quote_table(tables.customers)} DROP COLUMN {db.quote_all([name])}"
            raise InputError(
                f"members.keep no longer names {name}, so {tables.customers}.{name} would go stale.",
                f"Add it to members.keep again, rename the column, set it to NULL, or run: {statement};",
                id="customers.stale_column",
                table=tables.customers,
                column=name,
            )


def read_table(db: Database, name: str, schema: Schema, **equal_to: object) -> pa.Table:
    return pa.Table.from_batches(read_batches(db, name, schema, **equal_to), schema.arrow)


def read_batches(db: Database, name: str, schema: Schema, **equal_to: object) -> Iterator[pa.RecordBatch]:
    """Yield a table's rows, or none if it doesn't exist."""
    if db.has_table(name):
        table = db.table(name, schema)
        select = sa.select(table).where(*(table.c[column] == value for column, value in equal_to.items()))
        yield from db.read(select, schema)


def count_rows(db: Database, table: sa.Table, condition: sa.ColumnElement[bool]) -> int:
    return int(db.execute(sa.select(sa.func.count()).select_from(table).where(condition)).scalar_one())


def check_format(db: Database, name: str) -> None:
    versions = read_table(db, name, LAST_RUN.reduce("format_version"))["format_version"].to_pylist()
    if (newest := max(versions, default=0)) > FORMAT_VERSION:
        raise InputError(
            f"{name} has format version {newest}, and this Subjob reads up to {FORMAT_VERSION}.",
            "Upgrade Subjob.",
            id="customers.newer_format",
            table=name,
        )
