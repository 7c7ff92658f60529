"""A table's managed state, and the SQL that widens its columns: `db.alter_operations`."""

from collections.abc import Collection, Sequence

import sqlalchemy as sa

from subjob.databases.access import TableAccess
from subjob.schemas.physical import PhysicalColumn, PhysicalTable
from subjob.schemas.widening import get_type_signature

MANAGED_COMMENT = "Created by Subjob"  # the comment of a table whose columns Subjob may widen
OMISSIONS = ("columns", "rows")  # what a partial copy can leave out
_OMISSION_COMMENT = " (a copy of some {} only)"


class AlterOperations:
    """Standard SQL. An engine overrides what it writes differently."""

    type_keyword = "SET DATA TYPE"

    def __init__(self, db: TableAccess) -> None:
        self.db = db

    def is_managed_table(self, table: str) -> bool:
        """Whether Subjob created the table. False on an engine without table comments."""
        return MANAGED_COMMENT in self.read_comment(table)

    def read_comment(self, table: str) -> str:
        if not self.db.connection.dialect.supports_comments:
            return ""
        schema, name = self.db.parse_table_name(table)
        with self.db.run_statement():
            return sa.inspect(self.db.connection).get_table_comment(name, schema or None)["text"] or ""

    def read_omissions(self, table: str) -> set[str]:
        """Return the `OMISSIONS` that a partial copy has recorded for this table."""
        comment = self.read_comment(table)
        return {omission for omission in OMISSIONS if _OMISSION_COMMENT.format(omission).strip() in comment}

    def record_omissions(self, table: str, omitted: Collection[str]) -> None:
        """The record is in the table's comment, so it is dropped with the table."""
        if not self.db.connection.dialect.supports_comments:
            return
        core_table, comment = self.db.table(table), f" {self.read_comment(table)}"
        for omission in OMISSIONS:
            suffix = _OMISSION_COMMENT.format(omission)
            comment = comment.replace(suffix, "") + (suffix if omission in omitted else "")
        core_table.comment = comment.strip()
        self.db.execute(sa.schema.SetTableComment(core_table))

    def can_hide_triggers(self, table: str) -> bool:
        """Whether the table may have triggers that the catalogue doesn't show to this user."""
        return False

    def resolve_labels(self, table: PhysicalTable) -> PhysicalTable:
        """Add the enum labels that the engine stores outside the column's type."""
        return table

    def build_alter_columns(self, table: PhysicalTable, fields: Sequence[PhysicalColumn]) -> list[str]:
        """Give the table's columns the type and nullability of `fields`."""
        return [statement for field in fields for statement in self.build_alter_column(table, field)]

    def build_retype_null_column(self, table: PhysicalTable, field: PhysicalColumn) -> list[str]:
        """Give a column that holds only NULL a type of another kind."""
        return self.build_alter_columns(table, [field])

    def build_alter_column(self, table: PhysicalTable, field: PhysicalColumn) -> list[str]:
        old, changes = table[field.name], []
        if get_type_signature(field) != get_type_signature(old):
            changes.append(f"{self.type_keyword} {self.build_type(field)}")
        if field.nullable != old.nullable:
            changes.append("DROP NOT NULL" if field.nullable else "SET NOT NULL")
        column = f"ALTER TABLE {self.db.quote_table(table.name)} ALTER COLUMN {self.db.quote(field.name)}"
        return [f"{column} {change}" for change in changes]

    def build_type(self, field: PhysicalColumn) -> str:
        collation = f" COLLATE {self.db.quote(field.collation)}" if field.collation else ""
        return (field.native or self.db.ddl.build_type(field)) + collation
