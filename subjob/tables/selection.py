"""Selects tables by names and globs, and opens one snapshot of them."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from fnmatch import fnmatchcase

from subjob.databases import Database
from subjob.databases.local_filters import localize_filter
from subjob.databases.operations.table_copy import CDC_PREFIX, CURSORS_TABLE, WORK_TABLE_PREFIX
from subjob.errors import InputError, SubjobError, UsageError, suggest_name
from subjob.schemas.names import TableName, match_name
from subjob.schemas.physical import PhysicalTable
from subjob.sources.tables import TableSet, TableSource
from subjob.tables.slices import NO_ROWS, add_filter
from subjob.tables.tables_file import TableRule, TablesFile
from subjob.writing.planning import normalize_table_names


def match_tables(
    known: Sequence[str], patterns: Sequence[str] | None, source_name: str, unless_named: Collection[str] = ()
) -> list[str]:
    """Return the `known` tables that `patterns` match, or all of them if there are no patterns."""
    known = [name for name in known if not _is_internal(TableName.parse(name).name)]
    if not known:
        raise InputError(
            f"{source_name} has no tables.",
            "Check the source, and the schema in tables.",
            id="source.no_tables",
        )
    if not patterns:
        return sorted(set(known) - set(unless_named))
    selected: set[str] = set()
    for pattern in patterns:
        if name := match_name(str(TableName.parse(pattern)), known):
            selected.add(name)
        elif matches := [name for name in known if _matches(name, pattern)]:
            selected.update(set(matches) - set(unless_named))
        else:
            raise UsageError(
                f"No table of {source_name} matches {pattern}.",
                suggest_name(pattern, known),
                id="table.no_match",
                table=pattern,
            )
    return sorted(selected)


def _is_internal(name: str) -> bool:
    return name == CURSORS_TABLE or name.startswith((CDC_PREFIX, WORK_TABLE_PREFIX))


def _matches(table: str, pattern: str) -> bool:
    name, glob = TableName.parse(table), TableName.parse(pattern)
    return name.schema == glob.schema and fnmatchcase(name.name, glob.name)


def select_tables(
    db: Database, patterns: Sequence[str] | None, unless_named: Collection[str] = ()
) -> list[str]:
    """Return the tables of `db` that `patterns` match. A pattern may have a schema, as in `mart.*`."""
    patterns = normalize_table_names(db, patterns or ())
    known = [table for schema in _get_schemas(patterns) for table in db.list_tables(schema)]
    return match_tables(known, patterns, db.name, unless_named)


def select_rules(
    db: Database, tables_file: TablesFile, patterns: Sequence[str] | None, unless_named: Collection[str] = ()
) -> dict[str, TableRule]:
    """Return the rule of each table that `tables_file` lists and `patterns` match."""
    names = {entry: select_tables(db, [entry], unless_named) for entry in tables_file.entries}
    rules = tables_file.resolve_rules(names, db.describe_table)
    if not rules:
        raise UsageError(
            "The tables file skips every table.",
            'Add the entry "*": {} to take all the others.',
            id="tables_file.all_skipped",
        )
    selected = match_tables(list(rules), normalize_table_names(db, patterns or ()), "the tables file")
    return {name: rules[name] for name in selected}


def check_filter(db: Database, table: str, where: str) -> None:
    """Let the database check a condition before anything is written."""
    try:
        if where:
            db.has_rows(table, add_filter(NO_ROWS, where))
    except SubjobError as error:
        error.cause, error.fields["table"] = f"The condition for {table} fails. {error.cause}", table
        raise


def _get_schemas(patterns: Sequence[str]) -> set[str]:
    return {TableName.parse(pattern).schema for pattern in patterns} or {""}


@contextmanager
def open_snapshot(
    db: Database,
    patterns: Sequence[str] | None = None,
    columns: Sequence[str] | None = None,
    where: str | None = None,
    unless_named: Collection[str] = (),
    tables_file: TablesFile | None = None,
    since: str | None = None,
) -> Iterator[TableSet[TableSource]]:
    """Yield the selected tables in one snapshot. `columns` and `where` are the rule for a single table."""
    globs = normalize_table_names(db, patterns or (tables_file.entries if tables_file else ()))
    schemas = _get_schemas(globs)
    columnless = [
        name for schema in schemas for name in db.copy_operations.list_tables_without_columns(schema)
    ]
    if tables_file:
        if columns or where:
            raise UsageError(
                "columns and where can't be used with tables_file.",
                "Put them in that file.",
                id="parameter.conflict",
                parameter="tables_file",
            )
        rules = select_rules(db, tables_file, patterns, [*unless_named, *columnless])
    else:
        rule = TableRule(columns or (), where=where or "")
        rules = dict.fromkeys(select_tables(db, globs, [*unless_named, *columnless]), rule)
    if (columns or where) and len(rules) > 1:
        raise UsageError(
            f"columns and where apply to one table, but {len(rules)} are selected.",
            "Set tables to its name, or use a tables_file.",
            id="parameter.conflict",
            parameter="tables",
        )
    db.check_privileges(read=rules)
    for name, rule in rules.items():
        check_filter(db, name, rule.where)
    # A transaction that the snapshot doesn't see may have ended by the time that a cursor is computed.
    has_cursor = since or any(rule.since for rule in rules.values())
    age = db.sync_operations.read_oldest_transaction_age() if has_cursor else timedelta()
    with db.snapshot(rules):
        tables = [rule.select_columns(_describe_table(db, name)) for name, rule in rules.items()]
        parents = {key.parent for table in tables for key in table.foreign_keys}
        tables = [table if table.name in parents else table.drop_row_id() for table in tables]
        unsupported = [] if globs else db.copy_operations.list_other_objects()
        unsupported += (
            f"table {name} (no columns)"
            for name in columnless
            if any(_matches(name, pattern) for pattern in globs or ["*"])
        )
        unsupported = [item for item in unsupported if f" {CDC_PREFIX}" not in item]
        sources = {table.name: _build_source(db, table, rules[table.name], since, age) for table in tables}
        yield TableSet(db.name, sources, unsupported, db, {name: rule.name for name, rule in rules.items()})


def _describe_table(db: Database, table_name: str) -> PhysicalTable:
    """Return its structure, without the triggers of change data capture."""
    table = db.describe_structure(table_name)
    return replace(table, triggers=tuple(name for name in table.triggers if not name.startswith(CDC_PREFIX)))


def _build_source(
    db: Database, table: PhysicalTable, rule: TableRule, since: str | None, transaction_age: timedelta
) -> TableSource:
    source = TableSource(db, table, localize_filter(db, table.name, rule.where))
    source.original_where, source.excluded_columns = rule.where, (*rule.exclude, *rule.exclude_if_present)
    source.omissions, source.since = rule.omissions, rule.since or since or ""
    source.oldest_transaction_age = transaction_age
    return source
