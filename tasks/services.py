"""The steps of load-api and load-ldap."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from subjob.control import current_context, progress, report, report_text, step, warn
from subjob.control.monitoring.lineage import lock_without_writing
from subjob.control.writing import build_summary_row, open_writer, write_plans
from subjob.databases import Database
from subjob.errors import Code
from subjob.files.options import FileOptions
from subjob.schemas import Schema
from subjob.services.api import ApiRequest
from subjob.services.api.body_secrets import resolve_body_secrets
from subjob.services.directory import Search, format_referral_warning
from subjob.services.http import WebService
from subjob.sources.api import build_origin, fetch_records, format_api_name
from subjob.sources.flattening import Flattener
from subjob.sources.ldap import DN, build_search_origin, fetch_entries
from subjob.sources.records import RecordSource
from subjob.tasks.parameters import format_parameter_hint
from subjob.writing import History, IfExists, Load, Plan, Writer, api_cursor
from subjob.writing.child_tables import build_loads_with_children, check_child_tables
from subjob.writing.cursors import Cursor, parse_overlap, read_cursors
from subjob.writing.increments import Increment
from subjob.writing.planning import check_tables_absent, resolve_table_names


@dataclass(frozen=True)
class Destination:
    """Where and how fetched records are to be written."""

    target: str
    table: str
    if_exists: IfExists
    key: list[str]
    child_tables: Mapping[str, str]  # by the field that has the list
    history: History
    force: bool


@dataclass(frozen=True)
class Since:
    field: str | None
    parameter: str | None
    overlap_minutes: float


@step(retry=True)
def fetch_from_api(
    service: str,
    request: ApiRequest,
    to: Destination,
    since: Since,
    schema_file: Path | None,
    keep_json: list[str],
    rename: dict[str, str],
    encoding: str | None,
) -> list[Plan]:
    """Lock the tables, fetch every page, and decide what the records' fields become."""
    context = current_context()
    api_cursor.check_since_parameter(request, since.field, since.parameter)
    web = WebService(context.settings.service(service))
    request = replace(request, body_secrets=resolve_body_secrets(request.body, web.name, context.settings))
    web.login.keys += request.body_secrets  # so that no redirect or link takes the body to another origin
    options = FileOptions(
        rename=rename,
        encoding=encoding,
        timezone=context.settings.timezone,
        format_hint=format_parameter_hint,
    )
    declared = Schema.from_yaml(schema_file) if schema_file else None
    writer, to = _open_destination(replace(to, key=to.key or (declared.key if declared else [])))
    cursor, origin = None, build_origin(web, request)
    if since.field and since.parameter:
        overlap = parse_overlap(since.overlap_minutes)
        increment = Increment(to.if_exists, to.history, context.started_at, overlap)
        identity = (
            web.service.url,
            request.path,
            request.body,
            request.record,
            # A new column or table is filled by reading all the records.
            *(sorted(names.items()) for names in (to.child_tables, rename)),
            sorted(keep_json),
            declared.names if declared else None,
        )
        cursor, mode = increment.start(
            writer.db, to.table, format_api_name(web, request), since.field, *identity
        )
        if mode == "fail" and any(
            (stored.source, stored.column) == (cursor.source, cursor.column)
            for stored in read_cursors(writer.db, to.table)
        ):
            mode = "upsert"  # the table is this load's own, and only its columns or its filter have changed
        to = replace(to, if_exists=mode)
        if cursor.read_from is not None:
            request = api_cursor.build_since_request(request, since.parameter, cursor.read_from)
    _refuse_existing(writer, to)
    original = {new: old for old, new in rename.items()}
    cursor_field = original.get(cursor.column, cursor.column) if cursor else None
    with progress(format_api_name(web, request)) as advance:
        key = [original.get(name, name) for name in to.key]
        fetched = fetch_records(
            web,
            request,
            options,
            children=to.child_tables,
            key=key,
            keep_json=keep_json,
            cursor_field=cursor_field,
            on_records=advance,
        )
    if cursor and cursor_field:
        # The fields that version 0.2.0 stored have the API's names, which after `rename` are not columns.
        cursor = replace(cursor, fields=tuple(name for name in cursor.fields if name not in rename))
        cursor = _advance_cursor(cursor, fetched, cursor_field, increment)
    source = RecordSource(fetched.records, declared, options, origin)
    load = Load(source, to.table, to.if_exists, to.key, to.history, cursor)
    plans = writer.plan(build_loads_with_children(writer.db, load, fetched, to.child_tables))
    if plans and (message := source.describe_misnamed_columns(partial(_has_values, writer.db, plans[0]))):
        warn(message, Code.FALLBACK)
    return plans


@step(retry=True)
def fetch_from_directory(service: str, search: Search, to: Destination) -> list[Plan]:
    """Lock the tables, and fetch every entry."""
    directory = current_context().settings.service(service)
    writer, to = _open_destination(replace(to, key=to.key or [DN]))
    _refuse_existing(writer, to)
    with progress(directory.name) as advance:
        fetched, referrals = fetch_entries(directory, search, to.child_tables, to.key, advance)
    if referrals:
        warn(format_referral_warning(referrals), Code.FALLBACK)
    origin = build_search_origin(directory, search)
    load = Load(RecordSource(fetched.records, origin=origin), to.table, to.if_exists, to.key, to.history)
    return writer.plan(build_loads_with_children(writer.db, load, fetched, to.child_tables))


@step
def load_records(to: Destination, plans: list[Plan], max_rejects: int) -> int:
    """Write the table and its children in one transaction, and return the number of records loaded."""
    if not plans:
        report_text("Loaded", f"There are no records, so the table {to.table} was not created.")
        return 0
    writer = open_writer(to.target, [plan.name for plan in plans], force=to.force, max_rejects=max_rejects)
    results = write_plans(writer, plans)
    rows: dict[str, dict[str, Any]] = {}
    for plan, written in zip(plans, results, strict=True):  # a child table's deletes come before its rows
        deleted = written.deleted + (rows[plan.name]["deleted"] if plan.name in rows else 0)
        rows[plan.name] = build_summary_row(writer, plan, replace(written, deleted=deleted))
    report("Loaded", rows.values())
    return results[0].read


def _open_destination(to: Destination) -> tuple[Writer, Destination]:
    """Return the Writer, and the destination with the table names as the database spells them."""
    check_child_tables(to.key, to.child_tables, to.if_exists)
    with lock_without_writing():
        writer = open_writer(to.target, [to.table, *to.child_tables.values()], force=to.force)
    table, *children = resolve_table_names(writer.db, [to.table, *to.child_tables.values()])
    return writer, replace(to, table=table, child_tables=dict(zip(to.child_tables, children, strict=True)))


def _refuse_existing(writer: Writer, to: Destination) -> None:
    """Planning would find this too, but only after all the pages."""
    if to.if_exists == "fail":
        check_tables_absent(
            writer.db, list(filter(writer.db.has_table, [to.table, *to.child_tables.values()]))
        )


def _has_values(db: Database, plan: Plan, name: str) -> bool:
    """Return whether the source's column `name` holds a value in the table, before the load."""
    column = plan.columns.get(name, name)
    is_stored = plan.stored_table is not None and column in plan.stored_table.names
    return is_stored and db.has_rows(plan.name, f"{db.quote(column)} IS NOT NULL")


def _advance_cursor(cursor: Cursor, fetched: Flattener, field: str, increment: Increment) -> Cursor:
    records = fetched.records
    highest = api_cursor.find_highest_value(records, field, cursor.highest, current_context().settings.zone)
    if null_count := api_cursor.count_missing(records, field):
        problem = f"{null_count:,} record(s) have no {field}"
        warn(f"{problem}, so the API may leave their changes out of later loads.", Code.FALLBACK)
    return cursor.advance(highest, increment.started_at, datetime.now(UTC), increment.overlap)
