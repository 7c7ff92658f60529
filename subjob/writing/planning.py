"""Deciding what each load will do. Planning reads the catalogue, and changes nothing."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial

from subjob.databases import Database
from subjob.errors import InputError, UsageError
from subjob.schemas.names import TableName, match_names
from subjob.schemas.physical import ForeignKey, PhysicalTable
from subjob.sources import Source
from subjob.sources.sparse import PIVOT_ORIGIN_PREFIX, is_file_origin
from subjob.sources.tables import TextSource
from subjob.writing.history import History
from subjob.writing.loads import Load, Mode, Plan
from subjob.writing.structure.columns import check_renamed_columns, find_columns, truncate_identifier
from subjob.writing.structure.sparse_columns import (
    check_pivot_columns,
    fill_with_nulls,
    find_omitted_fields,
    find_retyped_fields,
    is_optional_field,
)
from subjob.writing.structure.translate import translate_fields, translate_tables
from subjob.writing.structure.widening import widen_planned_table
from subjob.writing.versioning.history_records import check_versions_preserved

_PRIVILEGES: dict[Mode, tuple[str, ...]] = {
    "fail": ("INSERT",),
    "append": ("INSERT",),
    "replace": ("INSERT", "DELETE"),
    "upsert": ("SELECT", "INSERT", "UPDATE"),
    "history": ("SELECT", "INSERT", "UPDATE"),
    "update": ("SELECT", "UPDATE"),
    "delete": ("SELECT", "DELETE"),
}
_KEYED_MODES = ("upsert", "history", "update", "delete")
_MAX_LISTED_TABLES = 20


def normalize_table_names(db: Database, names: Iterable[str]) -> list[str]:
    """Return the names or globs with the catalogue's spelling of their schemas, which must exist."""
    parts = map(db.parse_table_name, names)
    return [db.format_table_name(db.resolve_schema(schema), name) for schema, name in parts]


def resolve_table_names(db: Database, names: Sequence[str]) -> list[str]:
    """Return the database's spelling of these tables. Two names never merge only because of their case."""
    normalized = normalize_table_names(db, names)
    matches = match_names(dict.fromkeys(normalized), _list_tables_in_schemas(db, normalized, views=True))
    seen: dict[str, str] = {}
    for name in matches.values():
        if (other := seen.setdefault(db.ddl.fold_table_name(name), name)) != name:
            raise UsageError(
                f"{db.product} takes {other} and {name} for one table.",
                "Write only one of them.",
                id="table.duplicate_name",
                table=name,
            )
    return [matches[name] for name in normalized]


def _list_tables_in_schemas(db: Database, names: Iterable[str], views: bool = False) -> list[str]:
    """Return all the tables in the schemas of the tables `names`."""
    schemas = {TableName.parse(name).schema for name in names}
    return [table for schema in schemas for table in db.list_tables(schema, views=views)]


def check_tables_absent(db: Database, existing: Sequence[str]) -> None:
    if existing:
        ellipsis = ", …" if len(existing) > _MAX_LISTED_TABLES else ""
        raise UsageError(
            f"{db.name} already has {', '.join(existing[:_MAX_LISTED_TABLES])}{ellipsis}.",
            "Nothing was written. Set if_exists to append, replace, upsert or history, or choose other "
            "tables. If an unfinished run made them, resume that run.",
            id="table.exists",
            connection=db.name,
            table=existing[0],
            count=len(existing),
        )


def plan_loads(db: Database, loads: Sequence[Load], new_tables: Collection[str] = ()) -> list[Plan]:
    """The loads must have the names that `resolve_table_names` returns."""
    existing = {load.table for load in loads if load.table not in new_tables and db.has_table(load.table)}
    existing_loads = [load for load in loads if load.table in existing]
    check_tables_absent(db, [load.table for load in existing_loads if load.if_exists == "fail"])
    copied = {load.table for load in existing_loads if isinstance(load.source, TextSource)}
    check_not_views(db, copied.union(load.table for load in existing_loads if load.if_exists == "replace"))
    replaced = Counter(load.table for load in loads if load.if_exists == "replace" and not load.force)
    for table in (table for table, load_count in replaced.items() if load_count > 1):
        raise UsageError(
            f"Several outputs replace {table} in {db.name} at once.",
            "Write all the rows to one output, or set if_exists to append in all but the first.",
            id="output.replaced_twice",
            table=table,
        )
    plans: list[Plan] = []
    latest: dict[str, Plan] = {}
    for load in loads:
        if earlier := latest.get(load.table):
            may_retype = earlier.mode == "delete"
            plan = _plan_existing(db, load, earlier.table, earlier.is_managed, may_retype)
            plan.may_hide_triggers = earlier.may_hide_triggers
        elif load.table in existing:
            plan = plan_existing_table(db, load)
        else:
            plan = _plan_new(db, load)
        plans.append(plan)
        latest[load.table] = plan
    _translate_new_tables(db, plans)
    for key in db.copy_operations.list_related_foreign_keys(list(existing)) if existing else ():
        for plan in plans:
            if not plan.is_new and plan.name in (key.table, key.parent):
                plan.related_keys.append(key)
    return plans


def plan_existing_table(db: Database, load: Load) -> Plan:
    stored = db.copy_operations.describe_structure(db.describe_writable_table(load.table))
    is_managed = db.alter_operations.is_managed_table(load.table)
    plan = _plan_existing(
        db, load, db.alter_operations.resolve_labels(stored) if is_managed else stored, is_managed
    )
    plan.may_hide_triggers = db.alter_operations.can_hide_triggers(load.table)
    return plan


def list_views(db: Database, existing: Collection[str]) -> list[str]:
    """Return those of the names that are views or partitions."""
    tables = set(map(db.ddl.fold_table_name, _list_tables_in_schemas(db, existing)))
    return sorted(name for name in existing if db.ddl.fold_table_name(name) not in tables)


def check_not_views(db: Database, existing: Collection[str]) -> None:
    """A copy or a replace through a view or a partition would change a table that the user didn't name."""
    for name in list_views(db, existing):
        raise UsageError(
            f"{name} in {db.name} is a view or a partition.",
            "Nothing was written. Name a table instead.",
            id="table.is_view",
            connection=db.name,
            table=name,
        )


def _plan_new(db: Database, load: Load) -> Plan:
    source = load.source
    if load.if_exists in ("update", "delete"):
        db.describe_table(load.table)  # says that there is no such table
    if isinstance(source, TextSource):  # its keys and checks use its names, so they can't be shortened
        table, columns = source.table, {name: name for name in source.table.names}
    else:
        columns = {name: truncate_identifier(db, name) for name in source.table.names}
        fields = tuple(replace(field, name=columns[field.name]) for field in source.table.fields)
        table = PhysicalTable("", fields)
    if not (load.force or source.is_sparse):
        check_renamed_columns(source, columns, None)
    key = find_columns(load.key or source.table.key, columns, source)
    if _should_fill_omitted_fields(source, load):
        source = fill_with_nulls(source)
    plan = _build_plan(db, load, source, replace(table, name=load.table), columns, key)
    if plan.mode == "history":
        plan.table = table = plan.history.build_history_table(plan.table, key)
        if not db.ddl.can_auto_increment(table, table.fields[0]):  # history then numbers the rows
            plan.table = table.replace_fields([replace(table.fields[0], serial=False)])
    elif key != table.key:
        required = (replace(table[name], nullable=False) for name in key)
        plan.table = replace(plan.table.replace_fields(required), key=key, native_key="")
    return plan


def _should_fill_omitted_fields(source: Source, load: Load) -> bool:
    return bool(source.origin) and not is_file_origin(source.origin) and load.if_exists in _KEYED_MODES


def _plan_existing(
    db: Database, load: Load, stored: PhysicalTable, is_managed: bool, may_retype: bool = True
) -> Plan:
    get_stored_name = partial(truncate_identifier, db)
    source = load.source.bind_to_table(stored, get_stored_name)
    is_table = isinstance(source, TextSource)
    names = {name: name if is_table else get_stored_name(name) for name in source.table.names}
    matches = match_names(names.values(), stored.names)
    columns = {name: matches[short_name] for name, short_name in names.items()}
    key = find_columns(_choose_key_names(load, source, stored, columns.values()), columns, source)
    unfilled_source, retyped_fields = source, []
    if load.if_exists != "delete":
        may_retype = may_retype and is_managed and source.may_retype
        if may_retype and (retyped_fields := find_retyped_fields(db, source, stored, columns)):
            source = source.bind_to_table(stored.replace_fields(retyped_fields), get_stored_name)
        if _should_fill_omitted_fields(source, load):
            omitted_fields = find_omitted_fields(db, source, load.cursor, stored, columns.values())
            if source.origin.startswith(PIVOT_ORIGIN_PREFIX):
                check_pivot_columns(stored, omitted_fields)
            source = fill_with_nulls(source, omitted_fields)
            columns |= {field.name: field.name for field in omitted_fields}
    plan = _build_plan(db, load, source, stored.replace_fields(retyped_fields), columns, key)
    plan.stored_table, plan.is_managed = stored, is_managed
    plan.retyped_names = [field.name for field in retyped_fields]
    version_columns: Collection[str] = ()
    if plan.mode == "history":
        plan.history.check_table(stored, key, columns.values())
        version_columns = plan.history.get_role_columns(stored).values()
    if load.if_exists == "delete":
        plan.columns = {source_name: name for source_name, name in columns.items() if name in key}
        return plan
    if not set(columns.values()) & set(stored.names):
        raise InputError(
            f"{source.name} has none of the columns of {stored.name} in {db.name}.",
            "Check the table's name.",
            id="table.no_matching_columns",
            connection=db.name,
            table=stored.name,
        )
    if not load.force:
        is_optional = partial(is_optional_field, db, unfilled_source, stored)
        check_renamed_columns(unfilled_source, columns, stored, version_columns, is_optional)
        check_versions_preserved(db, stored, load.if_exists, key, columns.values())
    if is_managed and source.declares_types:
        plan.table = widen_planned_table(db, plan, source.table)
    added_fields = [
        replace(source.table[source_name], name=name, nullable=True, default=None, serial=False)
        for source_name, name in columns.items()
        if name not in stored.names
    ]
    if added_fields:
        added_fields = translate_fields(db, stored.name, added_fields, source.table.product)
        plan.table = replace(plan.table, fields=(*plan.table.fields, *added_fields))
        db.ddl.check_names(plan.table)
    return plan


def _choose_key_names(
    load: Load, source: Source, stored: PhysicalTable, written: Collection[str]
) -> Sequence[str]:
    if load.if_exists not in _KEYED_MODES:
        return ()
    if load.key or load.if_exists == "history":  # the primary key of a history table is a surrogate
        return load.key or source.table.key
    stored_key, source_key = stored.drop_row_id().key, source.table.key
    if stored_key != stored.key:  # the table numbers its rows itself, so the source's numbers mean nothing
        source_key = source.table.drop_row_id().key
    return stored_key if stored_key and set(stored_key) <= set(written) else source_key or stored_key


def _build_plan(
    db: Database,
    load: Load,
    source: Source,
    table: PhysicalTable,
    columns: dict[str, str],
    key: tuple[str, ...],
) -> Plan:
    if load.if_exists in _KEYED_MODES and not key:
        raise UsageError(
            f"Table {table.name} of {db.name}: {load.if_exists} needs a key, and none is known.",
            "Set key to the columns that identify a row, or give the table a primary key.",
            id="table.key_required",
            connection=db.name,
            table=table.name,
        )
    plan = Plan(load, source, None, table, columns, key)
    if plan.mode == "history":
        plan.history = _resolve_history_columns(plan)
    return plan


def _resolve_history_columns(plan: Plan) -> History:
    """Return the load's options with the table's column names."""
    options, source, columns = plan.load.history, plan.source, plan.columns
    find_columns(list(columns), columns, source, "column")  # every file must have every column
    overwrite = find_columns(options.overwrite, columns, source, "column")
    options = replace(options, overwrite=[name for name in overwrite if name not in plan.key])
    if isinstance(options.effective, str):
        return replace(options, effective=find_columns([options.effective], columns, source, "column")[0])
    return options


def _translate_new_tables(db: Database, plans: Sequence[Plan]) -> None:
    """Give the new tables the target's types, and foreign keys that lead to the target's tables."""
    if not (new_plans := {plan.name: plan for plan in plans if plan.is_new}):
        return
    targets = {plan.source.table.name: plan.name for plan in plans}
    parents = {plan.name: plan.table for plan in plans}
    tables = []
    for plan in new_plans.values():
        keys = tuple(_map_foreign_key(db, key, plan, targets, parents) for key in plan.table.foreign_keys)
        tables.append(replace(plan.table, foreign_keys=keys))
    existing_tables = {name: table for name, table in parents.items() if name not in new_plans}
    for name, table in translate_tables(tables, db, existing_tables).items():
        new_plans[name].table = table


def _map_foreign_key(
    db: Database, key: ForeignKey, plan: Plan, targets: dict[str, str], parents: dict[str, PhysicalTable]
) -> ForeignKey:
    """Return the source's foreign key in the target's names. A parent only in the target joins `parents`."""
    schema, name = TableName.parse(key.parent)
    if schema == TableName.parse(plan.source.table.name).schema:
        schema = TableName.parse(plan.name).schema
    parent = targets.get(key.parent, str(TableName(schema, name)))
    if parent not in parents and (not schema or schema in db.list_schemas()):
        parent = db.resolve_table(parent)
        if parent not in parents and db.has_table(parent):
            parents[parent] = db.describe_structure(parent)
    columns = match_names(key.parent_columns, parents[parent].names if parent in parents else [])
    return replace(key, table=plan.name, parent=parent, parent_columns=tuple(columns.values()))


def check_privileges(db: Database, plans: Iterable[Plan]) -> None:
    """Fail now, with the GRANT to ask for, if the user lacks a privilege that the loads need."""
    required: dict[str, tuple[str, ...]] = {}
    uses_staging = False
    for plan in plans:
        is_compared = plan.may_change_values and not plan.load.force
        privileges = ("INSERT",) if plan.is_new else _PRIVILEGES[plan.mode]
        if is_compared and not plan.is_new:
            privileges += ("SELECT",)
        required[plan.name] = tuple(dict.fromkeys(required.get(plan.name, ()) + privileges))
        uses_staging = uses_staging or is_compared or plan.mode in _KEYED_MODES
    db.require_privileges(required, uses_staging)
