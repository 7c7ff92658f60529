"""The columns of a sparse source, whose records may omit a field or hold only NULL in it.

A field that no record of a load has must become NULL. A column that a user or another source fills must keep
its values. The table alone can't tell the two apart, so the target's cursors table records the columns that
each source has filled.
"""

from collections.abc import Collection
from dataclasses import replace

from subjob.databases import Database
from subjob.errors import InputError
from subjob.schemas.physical import PhysicalColumn, PhysicalTable, PhysicalType
from subjob.sources import Source
from subjob.sources.files import FileSource
from subjob.sources.sparse import NullFilledSource, is_file_origin
from subjob.writing.cursors import (
    FIELDS_SOURCE,
    Cursor,
    build_cursor,
    can_read_cursors,
    read_cursors,
    store_cursor_if_permitted,
)
from subjob.writing.loads import Plan, WriteCounts
from subjob.writing.structure.translate import translate_fields

_FIRST_LOAD_REMEDY = (
    "No earlier load from this source is recorded. If it omits these fields when they are empty, "
    "give a schema that lists them. If another source fills them, do nothing: this warning is given once."
)
_FILE_REMEDY = (
    "For a partial update, give a schema without these columns. To erase values, write them as null."
)
_PRIVILEGE_REMEDY = "To have omitted fields set to NULL, let the user write etl_cursors, or give a schema."


def find_retyped_fields(
    db: Database, source: Source, stored: PhysicalTable, columns: dict[str, str]
) -> list[PhysicalColumn]:
    """Return the text columns that hold only NULL, with the types of the source's values for them.

    A field that had no value when its column was created became text, for lack of evidence.
    """
    untyped_names = [source_name for source_name, name in columns.items() if _is_plain_text(stored, name)]
    fields = [
        replace(field, name=columns[field.name])
        for field in source.infer_table(untyped_names).fields
        if field.kind is not PhysicalType.TEXT
        and not db.has_rows(stored.name, f"{db.quote(columns[field.name])} IS NOT NULL")
    ]
    return translate_fields(db, stored.name, fields) if fields else []


def _is_plain_text(table: PhysicalTable, name: str) -> bool:
    """A length, a default, an index or a constraint shows that someone chose the column's type."""
    if name not in table.names:
        return False
    field = table[name]
    return (
        (field.kind, field.size, field.nullable) == (PhysicalType.TEXT, None, True)
        and not (field.default or field.generated or name in table.key)
        and not any(name in index.columns for index in table.indexes)
        and not any(name in key.columns for key in table.foreign_keys)
    )


def check_pivot_columns(stored: PhysicalTable, omitted_fields: Collection[PhysicalColumn]) -> None:
    """Their old values may be stale or belong to earlier periods, so neither NULL nor keeping is safe."""
    if omitted_fields:
        raise InputError(
            f"Earlier loads of {stored.name} filled {', '.join(field.name for field in omitted_fields)} "
            "from a pivot, but no row has these values now.",
            "Pass `names` to the pivot. The columns that it lists are written, with NULL where there is no "
            "value, and the others keep their values.",
            id="pivot.column_missing",
            table=stored.name,
        )


def find_omitted_fields(
    db: Database, source: Source, cursor: Cursor | None, stored: PhysicalTable, present: Collection[str]
) -> list[PhysicalColumn]:
    """Return the columns that the source filled in earlier loads, and that are not in `present`."""
    known_names = _read_source_fields(db, stored.name, source.origin, cursor).difference(present)
    return [field for field in stored.fields if field.name in known_names and not field.generated]


def is_optional_field(db: Database, source: Source, stored: PhysicalTable, name: str) -> bool:
    """Return whether the source may omit this column. A file may if the column already holds a NULL."""
    if not (source.is_sparse and isinstance(source, FileSource)):
        return source.is_sparse
    return not db.has_table(stored.name) or db.has_rows(stored.name, f"{db.quote(name)} IS NULL")


def fill_with_nulls(source: Source, omitted_fields: Collection[PhysicalColumn] = ()) -> Source:
    """Give every part of the source all of its columns, and `omitted_fields` too."""
    return NullFilledSource(source, [*source.table.fields, *omitted_fields])


def _read_source_fields(db: Database, table: str, origin: str, cursor: Cursor | None) -> set[str]:
    """Return the columns of `table` that earlier loads from `origin` have filled."""
    if not can_read_cursors(db):
        return set()
    # Version 0.2.0 stored the fields of an incremental API load in its cursor.
    return {*_find_record(_read_records(db, table), table, origin).fields, *(cursor.fields if cursor else ())}


def needs_source_fields(plan: Plan) -> bool:
    """A file that is loaded with no key is seldom upserted later, so it adds no table to its database."""
    is_keyless_file = is_file_origin(plan.source.origin) and not (plan.key or plan.load.key or plan.table.key)
    return bool(plan.source.origin) and plan.mode != "delete" and not is_keyless_file


def store_source_fields(db: Database, plan: Plan, written: WriteCounts) -> None:
    """Add the plan's columns to the stored ones. Warn if values that stay may be those of omitted fields."""
    if not (written.read and needs_source_fields(plan)):  # with no records, the columns are the table's
        return
    is_file = is_file_origin(plan.source.origin)
    suspect_names: Collection[str] = plan.table.names
    remedy = _PRIVILEGE_REMEDY
    if can_read_cursors(db):
        records = _read_records(db, plan.name)
        record = _find_record(records, plan.name, plan.source.origin)
        names = tuple(sorted({*plan.columns.values(), *(() if plan.is_new else record.fields)}))
        if names == record.fields or store_cursor_if_permitted(db, replace(record, fields=names)):
            if not is_file and record.is_stored:  # planning has filled its omitted fields with NULL
                return
            suspect_names = names if is_file else _find_uncertain_names(records, plan)
            remedy = _FIRST_LOAD_REMEDY
    _warn_of_old_values(plan, written, suspect_names, _FILE_REMEDY if is_file else remedy)


def _find_uncertain_names(records: list[Cursor], plan: Plan) -> Collection[str]:
    """For an origin's first load, return the columns that the same API may have filled under another origin.

    That is the case if it shares a column with that origin, or with an earlier load that left no record.
    """
    load = plan.load
    if not plan.stored_table or (load.cursor and load.cursor.fields):
        return ()
    field_lists: list[Collection[str]] = [record.fields for record in records]
    if not field_lists and plan.is_managed:
        field_lists = [plan.stored_table.names]
    value_names = set(plan.columns.values()).difference(plan.key)
    return {name for names in field_lists if not value_names or value_names & set(names) for name in names}


def _warn_of_old_values(plan: Plan, written: WriteCounts, names: Collection[str], remedy: str) -> None:
    has_matched_rows = written.closed or written.read > written.inserted
    if plan.mode not in ("upsert", "update", "history") or not has_matched_rows:
        return
    version_names = plan.history.get_role_columns(plan.table).values() if plan.mode == "history" else ()
    omitted_names = [
        field.name
        for field in plan.table.fields
        if field.name in names
        and field.name not in (*plan.columns.values(), *version_names)
        and field.nullable
        and not (field.default or field.generated)
    ]
    if omitted_names:
        written.warnings.append(
            f"Table {plan.name}: no record has {', '.join(omitted_names)}, so the old values stay. {remedy}"
        )


def _read_records(db: Database, table: str) -> list[Cursor]:
    return [cursor for cursor in read_cursors(db, table) if cursor.source == FIELDS_SOURCE]


def _find_record(records: list[Cursor], table: str, origin: str) -> Cursor:
    new_record = build_cursor(table, FIELDS_SOURCE, origin[:500], origin)
    return next((record for record in records if record.id == new_record.id), new_record)
