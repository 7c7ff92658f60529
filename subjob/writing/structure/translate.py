"""Adapts a source's tables to a target. Unsupported features are listed in `PhysicalTable.unsupported`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from hashlib import sha256

import pyarrow as pa

from subjob.databases import Database
from subjob.schemas.names import TableName
from subjob.schemas.physical import (
    DATE_TYPES,
    NUMBER_TYPES,
    Default,
    ForeignKey,
    Index,
    PhysicalColumn,
    PhysicalTable,
    PhysicalType,
)
from subjob.schemas.text import ValueConversionError
from subjob.schemas.validation import validate_values

_SIGNED_LIMIT = 2**63
_CASE_INSENSITIVE_PATTERN = re.compile(r"(?i)_ci(_|\b)|nocase|citext|insensitive")


def translate_tables(
    tables: Sequence[PhysicalTable], target: Database, existing_tables: Mapping[str, PhysicalTable]
) -> dict[str, PhysicalTable]:
    """`existing_tables` are tables that the target has already, to which foreign keys may lead."""
    new_tables = {table.name: _translate_table(table, target) for table in tables}
    for table in new_tables.values():
        new_tables[table.name] = _drop_unsupported_keys(table, {**existing_tables, **new_tables})
    _align_keys(new_tables, existing_tables)
    used_names: dict[str, set[str]] = {}  # by schema
    for schema, name in map(TableName.parse, new_tables):
        if schema not in used_names:
            used_names[schema] = set(
                map(target.ddl.fold_name, target.copy_operations.list_used_names(schema))
            )
        used_names[schema].add(target.ddl.fold_name(name))
    for name, table in new_tables.items():
        namespace = used_names[TableName.parse(name).schema]
        new_tables[name] = _assign_unique_names(target.ddl.adapt_table(table), target, namespace)
    return new_tables


def translate_fields(
    target: Database, table_name: str, fields: Sequence[PhysicalColumn], product: str = ""
) -> list[PhysicalColumn]:
    """Adapt columns for an existing table. `product` is the engine that they come from."""
    table = PhysicalTable(table_name, tuple(fields), product=product)
    return list(translate_tables([table], target, {})[table_name].fields)


def _translate_table(table: PhysicalTable, target: Database) -> PhysicalTable:
    target.ddl.check_names(table)
    unsupported = table.uncopied_features
    is_native = table.product == target.product
    unknown = [field for field in table.fields if is_native and not target.ddl.has_native_type(field)]
    unsupported += (
        f"the type {field.native} {field.collation}".strip() + f" of {field.name}" for field in unknown
    )
    # A load may have set another key, whose columns are NOT NULL.
    if table.has_null_key and not is_native and any(table[name].nullable for name in table.key):
        key_text = ", ".join(table.key)
        unsupported.append(f"the primary key ({key_text}), which holds NULL (it is a unique index)")
        table = _convert_key_to_index(table)
    table = _make_portable(table, unknown if is_native else table.fields, unsupported)
    table = _drop_unsupported_options(table, target, unsupported)
    fields = [_translate_field(table, field, target, unsupported) for field in table.fields]
    return replace(
        table, fields=tuple(fields), product=target.product, triggers=(), unsupported=tuple(unsupported)
    )


def _convert_key_to_index(table: PhysicalTable) -> PhysicalTable:
    index = Index("_".join([TableName.parse(table.name).name, *table.key, "key"]), table.key, unique=True)
    return replace(table, key=(), native_key="", has_null_key=False, indexes=(index, *table.indexes))


def _make_portable(
    table: PhysicalTable, fields: Sequence[PhysicalColumn], unsupported: list[str]
) -> PhysicalTable:
    """These fields lose their native types, and the table loses the SQL that may rely on those."""
    if not fields:
        return table
    names = "|".join(re.escape(field.name) for field in fields)
    is_affected = re.compile("" if len(fields) == len(table.fields) else rf"(?<!\w)({names})(?!\w)").search
    unsupported += (f"check {check}" for check in table.checks if is_affected(check))
    indexes = []
    for index in table.indexes:
        if not is_affected(index.native):
            indexes.append(index)
        elif index.columns and all(table[name].kind is not PhysicalType.JSON for name in index.columns):
            indexes.append(replace(index, native=""))
        else:
            unsupported.append(f"index {index.name}")
    return replace(
        table.replace_fields([_make_field_portable(table, field, unsupported) for field in fields]),
        native_key="" if is_affected(table.native_key) else table.native_key,
        checks=tuple(check for check in table.checks if not is_affected(check)),
        indexes=tuple(indexes),
    )


def _drop_unsupported_options(
    table: PhysicalTable, target: Database, unsupported: list[str]
) -> PhysicalTable:
    """Removes the indexes and foreign keys that would mean something else in the target."""
    indexes, keys = list(table.indexes), list(table.foreign_keys)
    for index in table.indexes:
        if index.lengths and not target.ddl.has_prefix_indexes:
            unsupported.append(f"index {index.name} (on a prefix)")
            indexes.remove(index)
    for key in () if target.ddl.has_key_options else table.foreign_keys:
        if key.delete_sets:
            unsupported.append(f"foreign key {key.name} ({key.on_delete} for only some of its columns)")
            keys.remove(key)
        elif key.match_full and len(key.columns) > 1:
            unsupported.append(f"MATCH FULL of foreign key {key.name}")
    return replace(table, indexes=tuple(indexes), foreign_keys=tuple(keys))


def _make_field_portable(
    table: PhysicalTable, field: PhysicalColumn, unsupported: list[str]
) -> PhysicalColumn:
    if field.on_update:
        unsupported.append(f"ON UPDATE of {field.name}")
    if field.name in table.unique_columns and _is_case_insensitive(field):
        unsupported.append(f"the case-insensitive key on {field.name}")
    field = replace(
        field,
        native="",
        collation="",
        on_update="",
        loose=False,
        fixed=field.fixed and field.kind is PhysicalType.BITS,
        nullable=field.nullable and field.name not in table.key,
    )
    if field.default and not _is_portable(field, field.default):
        unsupported.append(f"default {field.default.text} of {field.name}")
        return replace(field, default=None)
    return field


def _is_case_insensitive(field: PhysicalColumn) -> bool:
    """By the name of its collation or type, which is all that a dump knows of it."""
    match = _CASE_INSENSITIVE_PATTERN.search(f"{field.collation} {field.native}")
    return bool(match) and field.kind is not PhysicalType.ENUM


def _is_portable(field: PhysicalColumn, default: Default) -> bool:
    """Whether every engine accepts it. MySQL allows invalid dates, PostgreSQL `infinity`, SQLite anything."""
    if default.form != "value" or field.kind is PhysicalType.BINARY:
        return default.form != "expression"
    is_fixed = field.fixed or field.kind is PhysicalType.DURATION
    try:
        validate_values(replace(field, fixed=is_fixed), pa.array([default.text]), None)
        if field.kind in DATE_TYPES:
            datetime.fromisoformat(default.text)
    except ValueConversionError, ValueError:
        return False
    if field.kind in (*NUMBER_TYPES, PhysicalType.DURATION) and re.search("(?i)nan|inf|day", default.text):
        return False
    return "\0" not in default.text


def _translate_field(
    table: PhysicalTable, field: PhysicalColumn, target: Database, unsupported: list[str]
) -> PhysicalColumn:
    if field.serial:
        must_be_signed = field.unsigned and field.size == 64 and not target.ddl.has_unsigned_serials
        is_too_high = must_be_signed and (table.next_serial or 1) > _SIGNED_LIMIT
        if is_too_high or not target.ddl.can_auto_increment(table, table[field.name]):
            unsupported.append(f"the numbering of {field.name}")
            field = replace(field, serial=False)
        elif must_be_signed:
            field = replace(field, unsigned=False)
    return replace(field, generated=False)


def _drop_unsupported_keys(table: PhysicalTable, tables: Mapping[str, PhysicalTable]) -> PhysicalTable:
    keys, unsupported = [], list(table.unsupported)
    for key in dict.fromkeys(table.foreign_keys):
        if reason := _find_unsupported_reason(key, table, tables.get(key.parent)):
            unsupported.append(f"foreign key {key.name} ({reason})")
        else:
            keys.append(key)
    return replace(table, foreign_keys=tuple(keys), unsupported=tuple(unsupported))


def _find_unsupported_reason(
    key: ForeignKey, child: PhysicalTable, parent: PhysicalTable | None
) -> str | None:
    if parent is None:
        return f"the target has no {key.parent}"
    unique = [parent.key, *(index.columns for index in parent.indexes if index.unique and not index.lengths)]
    if set(key.parent_columns) not in map(set, unique):
        return f"it leads to no unique key of {key.parent}"
    pairs = _iter_column_pairs(key, child, parent)
    if any(_get_type_family(column) != _get_type_family(parent_column) for column, parent_column in pairs):
        return "its columns differ in type"
    return None


def _get_type_family(field: PhysicalColumn) -> PhysicalType:
    return PhysicalType.INTEGER if field.kind is PhysicalType.DECIMAL and field.scale == 0 else field.kind


def _iter_column_pairs(
    key: ForeignKey, child: PhysicalTable, parent: PhysicalTable
) -> Iterator[tuple[PhysicalColumn, PhysicalColumn]]:
    for child_name, parent_name in zip(key.columns, key.parent_columns, strict=True):
        yield child[child_name], parent[parent_name]


def _align_keys(new_tables: dict[str, PhysicalTable], existing_tables: Mapping[str, PhysicalTable]) -> None:
    """Give each foreign key's column the integer type of its parent column, as the engines require."""
    keys = [key for table in new_tables.values() for key in table.foreign_keys]
    for _ in new_tables:
        before = dict(new_tables)
        for key in keys:
            parent_table = new_tables.get(key.parent) or existing_tables[key.parent]
            for child, parent in _iter_column_pairs(key, new_tables[key.table], parent_table):
                aligned = replace(child, kind=parent.kind, size=parent.size, unsigned=parent.unsigned)
                if aligned != child and _get_type_family(child) is PhysicalType.INTEGER and not child.native:
                    aligned = replace(aligned, scale=parent.scale)
                    new_tables[key.table] = new_tables[key.table].replace_fields([aligned])
        if new_tables == before:
            return


def _assign_unique_names(table: PhysicalTable, target: Database, used_names: set[str]) -> PhysicalTable:
    """Rename indexes and keys whose names are in use. They must be unique per table or per schema."""
    local, table_name = {"primary"}, TableName.parse(table.name).name

    def reserve_name(name: str, namespace: set[str]) -> str:
        digest = sha256(f"{table.name}.{name}.{len(namespace)}".encode()).hexdigest()[:8]
        choices = (name, f"{table_name}_{name}", f"{name[:12]}_{digest}", f"key_{digest}")
        unique_name = next(
            choice
            for choice in choices
            if target.ddl.is_valid_name(choice) and target.ddl.fold_name(choice) not in namespace
        )
        namespace.add(target.ddl.fold_name(unique_name))
        return unique_name

    for_indexes, for_keys = (used_names, local) if target.ddl.has_global_index_names else (local, used_names)
    return replace(
        table,
        indexes=tuple(replace(index, name=reserve_name(index.name, for_indexes)) for index in table.indexes),
        foreign_keys=tuple(replace(key, name=reserve_name(key.name, for_keys)) for key in table.foreign_keys),
    )
