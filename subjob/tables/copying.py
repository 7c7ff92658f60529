"""A copy of several tables: their target names, their transactions and their unsupported features."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from subjob.databases import Database
from subjob.errors import SubjobError, UsageError
from subjob.schemas.names import TableName
from subjob.sources.tables import TableSet, TableSource, TextSource
from subjob.tables.tables_file import check_unique_names
from subjob.writing import Load, Plan, WriteCounts, Writer
from subjob.writing.planning import check_tables_absent, resolve_table_names
from subjob.writing.structure.foreign_keys import finish_tables, group_linked_plans


def resolve_copy_names(
    tables: TableSet[TextSource], target: Database, target_schema: str | None
) -> dict[str, str]:
    """Return each table's name in the target. It keeps its schema, unless `target_schema` is set."""
    requested = {}
    for table in tables.sources:
        schema, name = TableName.parse(tables.get_target_name(table))
        requested[table] = str(TableName(target_schema or schema, name))
    return resolve_names(requested, target, tables.db)


def resolve_names(requested: Mapping[str, str], target: Database, source: Database | None) -> dict[str, str]:
    """Map each source table to the target's own spelling of its requested name."""
    names = dict(zip(requested, resolve_table_names(target, list(requested.values())), strict=True))
    check_unique_names(names, target.name)
    if source and target.copy_operations.has_common_table(source, list(names.values()), list(names)):
        raise UsageError(
            f"{source.name} and {target.name} are the same database.",
            "Choose another target, or set target_schema.",
            id="copy.same_database",
            connection=target.name,
        )
    return names


def list_missing_tables(target: Database, names: Iterable[str], must_be_new: Iterable[str]) -> list[str]:
    exists = {name: target.has_table(name) for name in names}
    check_tables_absent(target, [name for name in must_be_new if exists[name]])
    return [name for name in exists if not exists[name]]


class TableCopy:
    """Write each of the `groups` with the Writer, and then call `finish`."""

    def __init__(self, writer: Writer, loads: Sequence[Load], new: Collection[str]) -> None:
        """`new` are the tables that were missing when the run first started."""
        self.writer = writer
        # A table's rows have unique keys, so an upsert into a new table is only an insert.
        loads = [
            replace(load, if_exists="fail") if load.table in new and load.if_exists != "history" else load
            for load in loads
        ]
        self.plans = writer.plan(loads, new)
        self.groups = sorted(group_linked_plans(self.plans), key=lambda group: not group[0].is_new)
        self._has_older_rows = {plan: _can_keep_older_rows(writer.db, plan) for plan in self.plans}

    @property
    def unsupported(self) -> list[str]:
        """The source's schema features that the new tables can't have in the target."""
        return group_by_feature({plan.name: plan.table.unsupported for plan in self.plans if plan.is_new})

    def find_excluded_values(self) -> list[str]:
        """Return each column, as TABLE.COLUMN, that the copy excludes and whose old values would stay."""
        db, columns = self.writer.db, []
        for plan in self.plans:
            if plan.is_new or plan.mode == "replace" or not isinstance(plan.source, TableSource):
                continue
            excluded = {name.casefold() for name in plan.source.excluded_columns}
            for field in plan.table.fields:
                if field.name.casefold() in excluded and not (field.serial or field.generated):
                    with suppress(SubjobError):  # an append needs no SELECT privilege
                        if db.has_rows(plan.name, f"{db.quote(field.name)} IS NOT NULL"):
                            columns.append(f"{plan.name}.{field.name}")
        return columns

    def find_completed_write(self, plan: Plan) -> WriteCounts | None:
        """A new table appears only when it is complete, but a run can be killed before it records that."""
        db = self.writer.db
        if not plan.is_new or not db.has_table(plan.name):
            return None
        assert isinstance(plan.source, TextSource)
        row_count = db.count_rows(plan.name)
        if row_count != plan.source.count_rows() or db.describe_table(plan.name).names != plan.table.names:
            raise UsageError(
                f"Table {plan.name} was created in {db.name} during this run, and differs from the source.",
                "Drop it and resume, or run again with if_exists set to replace.",
                id="copy.table_appeared",
                table=plan.name,
            )
        return WriteCounts(read=row_count, inserted=row_count)

    def finish(self) -> list[str]:
        """Add the foreign keys of the new tables. Return a description of each that failed."""
        db = self.writer.db
        for plan in self.plans:
            record_omissions(db, plan.name, _get_omissions(plan), self._has_older_rows[plan])
        return finish_tables(db, self.plans)


def record_omissions(db: Database, table: str, omissions: frozenset[str], has_older_rows: bool) -> None:
    """Record that `table` has only some of its columns or rows, so that no sync adds the rest."""
    with suppress(SubjobError):  # the user may write the table without owning it
        recorded = db.alter_operations.read_omissions(table)
        # Rows that are added to older ones can only make the table more complete.
        current = omissions & recorded if has_older_rows else omissions
        if current != recorded:
            db.alter_operations.record_omissions(table, current)


def find_target_only_columns(plan: Plan) -> list[str]:
    """Return the stored columns whose values would be lost if a row were deleted and copied again."""
    copied_names = plan.columns.values()
    return [field.name for field in plan.table.fields if not (field.generated or field.name in copied_names)]


def _get_omissions(plan: Plan) -> frozenset[str]:
    assert isinstance(plan.source, TextSource)
    return plan.source.omissions


def _can_keep_older_rows(db: Database, plan: Plan) -> bool:
    if plan.is_new or plan.mode == "replace":
        return False
    with suppress(SubjobError):  # an append needs no SELECT privilege
        return not _get_omissions(plan) or db.has_rows(plan.name)
    return True


def build_ddl(db: Database, plans: Sequence[Plan]) -> list[str]:
    """Return the DDL that `plans` run, in order."""
    ddl, new_tables = db.ddl, [plan.table for plan in plans if plan.is_new]
    statements: list[str] = []
    for table in new_tables:
        statements += (*ddl.build_bare_create_statements(table), *ddl.build_post_load_statements(table))
    for plan in plans:
        if plan.stored_table and plan.wider_columns:
            statements += db.alter_operations.build_alter_columns(plan.stored_table, plan.wider_columns)
        statements += (ddl.build_add_column(plan.name, field) for field in plan.new_columns)
    keys = (key for table in new_tables for key in table.foreign_keys)
    return statements + [sql for key in keys for sql in ddl.build_add_foreign_key(key)]


def group_by_feature(features_by_table: Mapping[str, Sequence[str]]) -> list[str]:
    """Return lines such as `a, b: comments`, so that a feature of many tables takes only one line."""
    tables: dict[str, list[str]] = {}
    for table, features in features_by_table.items():
        for feature in features:
            tables.setdefault(feature, []).append(table)
    return [f"{', '.join(names)}: {feature}" for feature, names in tables.items()]
