"""Widening a PostgreSQL table. An enum is a type of its own, or text with a check."""

import re
from dataclasses import replace
from typing import override

from subjob.databases.operations.alter_table import AlterOperations
from subjob.schemas.physical import PhysicalColumn, PhysicalTable, PhysicalType

_SINGLE_COLUMN_CHECKS = """
    SELECT attname, conname, pg_get_expr(conbin, conrelid), quote_ident(attname)
    FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND conkey = ARRAY[attnum]
    WHERE conrelid = to_regclass(:table) AND contype = 'c' AND atttypid = 'text'::regtype"""
_LABEL = r"'((?:[^']|'')*)'::text"


class PostgresqlAlterOperations(AlterOperations):
    @override
    def read_comment(self, table: str) -> str:
        query = "SELECT obj_description(to_regclass(:table), 'pg_class')"
        return self.db.query_catalogue(query, table).scalar() or ""

    @override
    def resolve_labels(self, table: PhysicalTable) -> PhysicalTable:
        return table.replace_fields(
            replace(table[column], kind=PhysicalType.ENUM, labels=labels)
            for column, (_, labels) in self._read_label_checks(table.name).items()
        )

    def _read_label_checks(self, table: str) -> dict[str, tuple[str, tuple[str, ...]]]:
        """Map each text column that a check limits to labels to the check's name and those labels."""
        label_checks = {}
        for column, name, check, quoted in self.db.query_catalogue(_SINGLE_COLUMN_CHECKS, table).all():
            rest = check.removeprefix(f"({quoted} = ")
            if rest != check and re.fullmatch(rf"({_LABEL}|ANY \(ARRAY\[({_LABEL}(, )?)+\]\))\)", rest):
                labels = tuple(label.replace("''", "'") for label in re.findall(_LABEL, rest))
                label_checks[column] = name, labels
        return label_checks

    @override
    def build_retype_null_column(self, table: PhysicalTable, field: PhysicalColumn) -> list[str]:
        (statement,) = self.build_alter_column(table, field)
        return [f"{statement} USING CAST({self.db.quote(field.name)} AS {self.db.ddl.build_type(field)})"]

    @override
    def build_alter_column(self, table: PhysicalTable, field: PhysicalColumn) -> list[str]:
        old = table[field.name]
        if field.labels == old.labels:
            return super().build_alter_column(table, field)
        quote, literal = self.db.quote, self.db.build_literal
        base_statements = super().build_alter_column(table, replace(field, labels=old.labels))
        if check := self._read_label_checks(table.name).get(field.name):
            name, labels = quote(check[0]), ", ".join(map(literal, field.labels))
            return [
                f"ALTER TABLE {self.db.quote_table(table.name)} DROP CONSTRAINT {name}, "
                f"ADD CONSTRAINT {name} CHECK ({quote(field.name)} IN ({labels}))",
                *base_statements,
            ]
        statements = []
        for position, label in enumerate(field.labels):
            if label not in old.labels:
                successor = next((name for name in field.labels[position:] if name in old.labels), None)
                before = "" if successor is None else f" BEFORE {literal(successor)}"
                statements.append(f"ALTER TYPE {old.native} ADD VALUE IF NOT EXISTS {literal(label)}{before}")
        return [*statements, *base_statements]
