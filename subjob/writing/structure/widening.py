"""Widening the columns of a table so that they hold a source's values."""

from dataclasses import replace
from functools import partial

from subjob.databases import Database
from subjob.schemas.physical import PhysicalColumn, PhysicalTable
from subjob.schemas.widening import get_type_signature, widen_column
from subjob.writing.loads import Plan
from subjob.writing.structure.columns import truncate_identifier


def widen_planned_table(db: Database, plan: Plan, required: PhysicalTable) -> PhysicalTable:
    """Return the plan's table, wide enough for the `required` columns, which have the source's names."""
    fields = [
        replace(field, name=name)
        for field in required.fields
        if (name := plan.columns.get(field.name)) in plan.table.names and not field.loose
    ]
    return widen_table(db, plan.table, fields, is_native=required.product == db.product)


def measure_table(db: Database, plan: Plan) -> PhysicalTable:
    """Return the plan's table, wide enough for the source's values. This may read the whole source."""
    columns = tuple(replace(plan.table[name], name=source_name) for source_name, name in plan.columns.items())
    return widen_planned_table(db, plan, plan.source.measure_columns(PhysicalTable("", columns)))


def widen_plan(db: Database, plan: Plan) -> bool:
    """Plan the columns that the source's values need, and return whether any has changed.

    Call it only when a value doesn't fit, because it reads the source again.
    """
    if not plan.is_managed or plan.mode == "delete" or plan.is_measured:
        return False
    if plan.is_new and not plan.source.declares_types:  # its types already come from the values
        return False
    plan.is_measured = True
    if (table := measure_table(db, plan)) == plan.table:
        return False
    plan.table = table
    if plan.stored_table:
        wide_table = plan.stored_table.replace_fields(plan.wider_columns)
        plan.source = plan.source.bind_to_table(wide_table, partial(truncate_identifier, db))
    return True


def widen_table(
    db: Database, table: PhysicalTable, required: list[PhysicalColumn], is_native: bool
) -> PhysicalTable:
    """With `is_native`, the `required` fields come from the same product, so their own types can be used."""
    wide = table.replace_fields(_widen_field(db, table, field, is_native) for field in required)
    if wide == table:
        return table
    # The engine's limits may leave a column as it was, such as the longest text that a key can have.
    adapted = db.ddl.adapt_table(wide)
    return wide.replace_fields(
        replace(old, nullable=new.nullable) if _has_same_type(db, old, new) else new
        for old, new in zip(table.fields, adapted.fields, strict=True)
        if wide[old.name] != old
    )


def _has_same_type(db: Database, old: PhysicalColumn, new: PhysicalColumn) -> bool:
    return (
        old.labels == new.labels
        and db.ddl.build_type(old) == db.ddl.build_type(new)
        and not db.ddl.is_wider_type(new, old)
    )


def _widen_field(
    db: Database, table: PhysicalTable, required: PhysicalColumn, is_native: bool
) -> PhysicalColumn:
    old = table[required.name]
    if old.generated:
        return old
    new = widen_column(old, required)
    has_fixed_kind = old.serial or any(old.name in key.columns for key in table.foreign_keys)
    signature = get_type_signature(new)
    has_required_type = is_native and required.native and signature == get_type_signature(required)
    if is_native and db.ddl.is_wider_type(required, old):
        new = replace(old, native=required.native)
    elif signature == get_type_signature(old) or (has_fixed_kind and new.kind is not old.kind):
        new = old
    elif has_required_type and db.ddl.has_native_type(required):
        new = replace(new, native=required.native)
    else:
        new = replace(new, native="", fixed=False)
    return replace(new, nullable=old.nullable or (required.nullable and old.name not in table.key))


def format_widening_remedy(db: Database, plan: Plan) -> str:
    """Return the DDL that would let the table hold the source's values, if wider columns would."""
    if plan.stored_table is None or plan.mode == "delete" or not db.has_table(plan.name):
        return ""
    stored, wide = db.alter_operations.resolve_labels(db.describe_table(plan.name)), measure_table(db, plan)
    fields = [field for field in wide.fields if field.name in stored.names]
    wide = widen_table(db, stored, fields, is_native=True)
    changed = [field for field in wide.fields if field != stored[field.name]]
    if not (changed and (statements := db.alter_operations.build_alter_columns(stored, changed))):
        return ""
    reason = (
        "Subjob could not widen it" if plan.is_managed else "Subjob did not create it, so it doesn't widen it"
    )
    script = "".join(f"\n  {statement};" for statement in statements)
    return f"The table {plan.name} is too narrow for the source. {reason}. To do so, run:{script}"
