"""Reading a database for a step: a whole table, or just the rows that some keys need."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import batched
from typing import Any

from subjob.databases import Database, statements
from subjob.databases.table_names import find_table_references
from subjob.errors import Code, InputError
from subjob.files.inference.text_profile import TextProfile
from subjob.rows.operations.equality import normalize_getter
from subjob.rows.operations.lookups import Keep, KeyTypes, Lookup, classify_type, has_null
from subjob.rows.operations.matching import JoinKey, map_key_columns
from subjob.rows.readers.source import SourceReader
from subjob.rows.row import Columns, Row, build_column_getter, list_column_names
from subjob.rows.step import find_current_step, get_current_step
from subjob.schemas import Schema
from subjob.sources import Source
from subjob.sources.arrow import ArrowSource

LOOKUP_BATCH_ROWS = 1_000  # Oracle's limit for a list of values

Where = Iterable[statements.Filter] | Mapping[str, Any]


@contextmanager
def connect_for_reading(connection: str, table: str | None = None) -> Iterator[Database]:
    """`table` is None for a query, which may read any table."""
    step = get_current_step()
    step.commit_before_table_read(connection, table)
    with step.host.connect(connection) as db:
        if table:
            step.host.record_tables_read(connection, table)
        yield db
        for column, count in db.zero_date_counts.items():
            step.host.warn(f"Column {column}: {count:,} zero date(s) were read as None.", Code.FALLBACK)


def read_table(
    db: Database, table: str, columns: Sequence[str] | None, where: Where, order_by: Columns
) -> ArrowSource:
    with db.snapshot([table := db.find_table(table)]), db.use_utc(db.describe_table(table).fields):
        schema = statements.read_selected_schema(db, table, columns)
        order = list_column_names(order_by) or db.describe_table(table).key
        query = statements.select(db, table, columns, where, order)
        return ArrowSource(_format_source_name(db, table), schema, db.read(query, schema))


def read_query(db: Database, query: str, values: Mapping[str, Any] | None) -> ArrowSource:
    if step := find_current_step():  # a test's sandbox reads outside any step
        step.host.record_tables_read(db.name, *find_table_references(query, db.sql_rules).read)
    query = statements.inline_parameters(db, query, values) if values else query
    with db.snapshot([]):
        schema = db.read_result_schema(query)
        return ArrowSource(f"the query on {db.name}", schema, db.read(query, schema))


def check_discovered_text_columns(source: Source, names: Collection[str]) -> None:
    """Stop if one of these text columns holds numbers or dates, except ISO dates, as SQLite stores them."""
    profiles = {name: TextProfile(name) for name in source.schema.names if name in names}
    for batch in source.batches() if profiles else ():
        for name, profile in profiles.items():
            profile.add(batch.data[name], source.name, batch.row_numbers)
    for name, profile in profiles.items():
        if not profile.has_only_iso_dates and (mistyped := profile.find_mistyped()):
            raise InputError(
                mistyped.describe(),
                "Correct the values, or use from_query with a CAST to the required type.",
                id="column.mistyped",
                column=name,
            )


def look_up_in_table(
    rows: Iterable[Row], connection: str, table: str, on: JoinKey, columns: Sequence[str] | None, keep: Keep
) -> Iterator[tuple[Row, Any]]:
    """Yield each row with its match. Keys match exactly, as in memory, whatever the collation is."""
    step, pairs = get_current_step(), map_key_columns(on)
    get_key, key = normalize_getter(build_column_getter(list(pairs))), list(pairs.values())
    with connect_for_reading(connection, table) as db, db.snapshot([table := db.find_table(table)]):
        schema = statements.read_selected_schema(db, table, columns and list(dict.fromkeys([*key, *columns])))
        source_name = _format_source_name(db, table)
        types = KeyTypes(key, [{classify_type(schema[name].type)} for name in key], source_name)
        order = db.describe_table(table).key
        for batch in batched(rows, LOOKUP_BATCH_ROWS, strict=False):
            keys = {value for value in map(get_key, batch) if not has_null(value)}
            for value in keys:
                types.check(value)
            with step.count_rows_as("lookup"):
                matches = _read_rows_by_key(db, table, schema, key, keys, order) if keys else ()
                lookup: Lookup[Any] = Lookup(matches, key, keep, False, source_name)
            for row in batch:
                yield row, lookup.get(get_key(row))


def _read_rows_by_key(
    db: Database, table: str, schema: Schema, key: list[str], keys: set[Any], order: Sequence[str]
) -> Iterator[Row]:
    """Not every engine compares tuples, so each column gets its own list, and the rest is done here."""
    column_values = map(set, zip(*keys, strict=True)) if len(key) > 1 else [keys]
    where = [(name, "in", values) for name, values in zip(key, column_values, strict=True)]
    query = statements.select(db, table, schema.names, where, order)
    source = ArrowSource(f"the matches in {_format_source_name(db, table)}", schema, db.read(query, schema))
    get_key = normalize_getter(build_column_getter(key))
    return (row for row in SourceReader(source)() if get_key(row) in keys)


def _format_source_name(db: Database, table: str) -> str:
    return f"table {table} of {db.name}"
