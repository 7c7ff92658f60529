"""A table's structure, from SQLAlchemy's reflection."""

import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from subjob.databases.generic.types import CoreType
from subjob.databases.session import Session
from subjob.errors import SubjobError
from subjob.schemas.physical import (
    NUMBER_TYPES,
    TIME_TYPES,
    Default,
    ForeignKey,
    Index,
    PhysicalColumn,
    PhysicalTable,
    PhysicalType,
)

TypeParser = Callable[[str, CoreType, str], PhysicalColumn]

TIMESTAMPTZ_COMMENT = "subjob: timestamptz"  # marks a column that emulates a type with a time zone
_CONSTANT = re.compile(r"(?is)N?'((?:[^']|'')*)'(?:::[\w ]+)?|(-?\d+(?:\.\d+)?|true|false)")
_NOW = re.compile(r"(?i)(current_timestamp|localtimestamp|now|getdate|sysdate|systimestamp)(\(\d?\))?")
# SQLAlchemy does not reflect triggers. A dialect that is not listed may have the standard's view.
STANDARD_TRIGGERS_QUERY = (
    "SELECT trigger_name FROM information_schema.triggers "
    "WHERE event_object_schema = :schema AND event_object_table = :name"
)
_TRIGGERS = {
    "mssql": "SELECT name FROM sys.triggers "
    "WHERE OBJECT_SCHEMA_NAME(parent_id) = :schema AND OBJECT_NAME(parent_id) = :name",
    "oracle": "SELECT trigger_name FROM all_triggers "
    "WHERE UPPER(table_owner) = UPPER(:schema) AND UPPER(table_name) = UPPER(:name)",
    "firebird": "SELECT TRIM(rdb$trigger_name) FROM rdb$triggers "
    "WHERE rdb$system_flag = 0 AND UPPER(rdb$relation_name) = UPPER(CAST(:name AS VARCHAR(63)))",
    "duckdb": "",  # it has none, and a statement that fails would end its transaction
}


@contextmanager
def _open_inspector(db: Session) -> Iterator[sa.Inspector]:
    with db.run_statement(), warnings.catch_warnings():
        warnings.simplefilter("ignore", sa.exc.SAWarning)  # an unknown type is rejected when it is used
        yield sa.inspect(db.connection)


def _reflect_if_supported[T](reflect: Callable[..., list[T]], *arguments: Any) -> list[T]:
    try:
        return reflect(*arguments)
    except NotImplementedError:
        return []


def list_schemas(db: Session) -> list[str]:
    with _open_inspector(db) as inspector:
        return sorted(_reflect_if_supported(inspector.get_schema_names))


def list_table_names(db: Session, schema: str, views: bool) -> list[str]:
    with _open_inspector(db) as inspector:
        names = inspector.get_table_names(schema or None)
        names += _reflect_if_supported(inspector.get_view_names, schema or None) if views else []
    db.record_lower_case_tables(schema, names)
    return names


def list_views(db: Session) -> list[str]:
    with _open_inspector(db) as inspector:
        return sorted(f"view {name}" for name in _reflect_if_supported(inspector.get_view_names))


def reflect_table(db: Session, table: str, field_of_type: TypeParser) -> PhysicalTable | None:
    if db.folds_case:
        list_table_names(db, db.parse_table_name(table).schema, views=True)
    schema, name = db.parse_table_name(table)
    with _open_inspector(db) as inspector:
        if not inspector.has_table(name, schema or None):
            return None
        reflected = inspector.get_columns(name, schema or None)
        key = inspector.get_pk_constraint(name, schema or None)["constrained_columns"]
    fields = tuple(_parse_column(db, column, field_of_type) for column in reflected)
    return PhysicalTable(table, fields, tuple(key or ()), product=db.product) if fields else None


def _parse_column(db: Session, column: Mapping[str, Any], field_of_type: TypeParser) -> PhysicalColumn:
    try:
        native = db.dialect.type_compiler_instance.process(column["type"])
    except sa.exc.CompileError:
        native = "that SQLAlchemy does not know"
    field = field_of_type(column["name"], column["type"], native)
    if field.kind is PhysicalType.TIMESTAMP and column.get("comment") == TIMESTAMPTZ_COMMENT:
        field = replace(field, kind=PhysicalType.TIMESTAMPTZ)
    serial = "identity" in column or column.get("autoincrement") is True
    generated = "computed" in column
    default = None if serial or generated else _parse_default(field, column.get("default"))
    return replace(field, nullable=column["nullable"], default=default, serial=serial, generated=generated)


def _parse_default(field: PhysicalColumn, sql: str | None) -> Default | None:
    bare = re.sub(r"(?s)^\(+([^()]*|\w+\(\))\)+$", r"\1", (sql or "NULL").strip())
    if bare.upper() == "NULL":
        return None
    if field.kind in TIME_TYPES and _NOW.fullmatch(bare):
        return Default("now")
    constant = _CONSTANT.fullmatch(bare)
    has_literals = field.kind in (*NUMBER_TYPES, PhysicalType.TEXT, PhysicalType.ENUM)
    if not constant or "\\" in bare or not has_literals:
        return Default("expression", sql or "")
    if constant[2]:
        return Default("value", {"true": "1", "false": "0"}.get(bare.lower(), bare))
    return Default("value", constant[1].replace("''", "'"))


def describe_structure(db: Session, table: PhysicalTable) -> PhysicalTable:
    schema, name = db.parse_table_name(table.name)
    with _open_inspector(db) as inspector:
        reflected: list[Any] = _reflect_if_supported(inspector.get_indexes, name, schema or None)
        unique = _reflect_if_supported(inspector.get_unique_constraints, name, schema or None)
        checks = _reflect_if_supported(inspector.get_check_constraints, name, schema or None)
        keys = _reflect_if_supported(inspector.get_foreign_keys, name, schema or None)
    reflected += ({**constraint, "unique": True} for constraint in unique)
    indexes = dict.fromkeys(_parse_index(name, index) for index in reflected)
    return replace(
        table,
        indexes=tuple(index for index in indexes if index.columns),
        foreign_keys=tuple(_parse_foreign_key(db, table.name, key) for key in keys),
        checks=tuple(check["sqltext"] for check in checks),
        unsupported=(
            *(f"index {index.name}" for index in indexes if not index.columns),
            *(f"trigger {trigger}" for trigger in list_triggers(db, schema or db.default_schema, name)),
        ),
    )


def list_triggers(db: Session, schema: str, table: str) -> list[str]:
    queries = (query for dialect, query in _TRIGGERS.items() if db.dialect.name.startswith(dialect))
    if query := next(queries, STANDARD_TRIGGERS_QUERY):
        with suppress(SubjobError), db.transaction():
            return sorted({name for (name,) in db.fetch_all(query, {"schema": schema, "name": table})})
    return []


def _parse_index(table: str, index: Mapping[str, Any]) -> Index:
    """An index with a condition, an expression or another dialect option gets no columns."""
    options = index.get("dialect_options", {})
    is_special = any(value is not None and value not in (False, [], {}) for value in options.values())
    is_plain = all(index["column_names"]) and not index.get("expressions") and not is_special
    names = tuple(index["column_names"]) if is_plain else ()
    descending = tuple(name for name, order in index.get("column_sorting", {}).items() if "desc" in order)
    return Index(index["name"] or "_".join([table, *names, "key"]), names, bool(index["unique"]), descending)


def list_foreign_keys(db: Session, schema: str) -> list[ForeignKey]:
    with _open_inspector(db) as inspector:
        reflected = inspector.get_multi_foreign_keys(schema or None)
    return [
        _parse_foreign_key(db, db.format_table_name(schema, table), key)
        for (_, table), keys in reflected.items()
        for key in keys
    ]


def _parse_foreign_key(db: Session, table: str, key: Mapping[str, Any]) -> ForeignKey:
    options, names = key.get("options", {}), tuple(key["constrained_columns"])
    return ForeignKey(
        key["name"] or "_".join([db.parse_table_name(table).name, *names, "fkey"]),
        table,
        names,
        db.format_table_name(key["referred_schema"] or db.default_schema, key["referred_table"]),
        tuple(key["referred_columns"]),
        (options.get("ondelete") or "NO ACTION").upper(),
        (options.get("onupdate") or "NO ACTION").upper(),
    )
