"""Widening a SQLite table. SQLite can't alter a column, so the table is built again from its own SQL."""

import re
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import override

from subjob.databases.ddl import build_sized_type
from subjob.databases.engines.sqlite.catalogue import get_affinity, read_trigger_names
from subjob.databases.engines.sqlite.structure import TOKEN, split_definitions, split_items
from subjob.databases.operations.alter_table import OMISSIONS, AlterOperations
from subjob.databases.operations.table_copy import build_work_table_name
from subjob.databases.operations.triggers import build_change_table_name
from subjob.errors import UsageError
from subjob.schemas.physical import PhysicalColumn, PhysicalTable, PhysicalType
from subjob.schemas.widening import get_type_signature

_OBJECTS = """
    SELECT sql FROM sqlite_master WHERE tbl_name = :name COLLATE NOCASE AND sql IS NOT NULL
    ORDER BY type <> 'table', rowid"""


class SqliteAlterOperations(AlterOperations):
    @override
    def read_comment(self, table: str) -> str:
        """SQLite keeps the comments in a CREATE TABLE statement."""
        tokens = TOKEN.findall(self._read_create_statements(table)[0])
        return " ".join(token for token in tokens if token.startswith("/*"))

    # A table's comment can't be changed. A trigger that does nothing is also dropped with its table.

    @override
    def read_omissions(self, table: str) -> set[str]:
        triggers, prefix = read_trigger_names(self.db, table), build_change_table_name(table)
        return {omission for omission in OMISSIONS if f"{prefix}_some_{omission}" in triggers}

    @override
    def record_omissions(self, table: str, omitted: Collection[str]) -> None:
        for omission in OMISSIONS:
            name = f"{build_change_table_name(table)}_some_{omission}"
            self.db.execute(f"DROP TRIGGER IF EXISTS {name}")
            if omission in omitted:
                target = self.db.quote_table(table)
                self.db.execute(f"CREATE TRIGGER {name} AFTER DELETE ON {target} WHEN 0 BEGIN SELECT 0; END")

    def _read_create_statements(self, table: str) -> list[str]:
        """Return the table's statement, and then those of its indexes and triggers."""
        return list(self.db.query_catalogue(_OBJECTS, table).scalars()) or [""]

    @override
    def build_alter_columns(self, table: PhysicalTable, fields: Sequence[PhysicalColumn]) -> list[str]:
        if self.db.execute("PRAGMA foreign_keys").scalar():  # DROP TABLE would cascade
            raise UsageError(
                f"{table.name} can't be widened while foreign_keys is on.",
                "Turn that PRAGMA off.",
                id="table.foreign_keys_enabled",
                connection=self.db.name,
                table=table.name,
            )
        create, *dependent_statements = self._read_create_statements(table.name)
        definitions, options = split_definitions(create)
        values = {field.name: self.db.quote(field.name) for field in table.fields if not field.generated}
        for field in fields:
            old, position = table[field.name], table.names.index(field.name)
            definitions[position] = self._rewrite_definition(definitions[position], old, field)
            is_decimal = field.kind is PhysicalType.DECIMAL
            if is_decimal and get_affinity(self._build_column_type(old, field)) == "TEXT":
                values[field.name] = _build_padded_decimal(values[field.name], old.scale or 0, field.scale)
        body = ",".join(map("".join, definitions))
        selected = ", ".join(values.values())
        name, new_name = self.db.parse_table_name(table.name).name, build_work_table_name(table.name)
        quoted, new = self.db.quote(name), self.db.quote_table(new_name)
        literal = self.db.build_literal
        counter = f"INSERT INTO sqlite_sequence SELECT {literal(new_name)}, seq FROM sqlite_sequence"
        has_counter = "AUTOINCREMENT" in (item.upper() for definition in definitions for item in definition)
        return [
            "PRAGMA foreign_keys = OFF",
            f"CREATE TABLE {new} ({body}){options}",
            *([f"{counter} WHERE name = {literal(name)}"] if has_counter else []),
            f"INSERT INTO {new} ({self.db.quote_all(values)}) SELECT {selected} FROM {quoted}",
            f"DROP TABLE {quoted}",
            "PRAGMA legacy_alter_table = ON",  # or a view of the table would stop the renaming
            f"ALTER TABLE {new} RENAME TO {quoted}",
            "PRAGMA legacy_alter_table = OFF",
            *dependent_statements,
        ]

    def _build_column_type(self, old: PhysicalColumn, new: PhysicalColumn) -> str:
        """A column keeps its type's name where it can, because the name decides how values are stored."""
        if new.native or new.kind is not old.kind:
            return new.native or self.db.ddl.build_type(new)
        numbers = {
            PhysicalType.DECIMAL: [new.size, new.scale],
            PhysicalType.TEXT: [new.size],
            PhysicalType.BINARY: [new.size],
        }
        return build_sized_type(old.native.partition("(")[0].strip(), *numbers.get(new.kind, [new.scale]))

    def _rewrite_definition(self, items: list[str], old: PhysicalColumn, new: PhysicalColumn) -> list[str]:
        words = [position for position, item in enumerate(items) if not _is_blank(item)]
        if new.nullable:
            for first, second in pairwise(words):
                if (items[first].upper(), items[second].upper()) == ("NOT", "NULL"):
                    items[first] = items[second] = ""
        if get_type_signature(new) == get_type_signature(old):
            return items
        rest = "".join(items[words[0] + 1 :]).lstrip()
        rest = re.sub(f"(?i)^{re.escape(old.native)}", "", rest)
        return [*items[: words[0] + 1], " ", self._build_column_type(old, new), *split_items(rest)]


def _is_blank(item: str) -> bool:
    return item.isspace() or item.startswith(("--", "/*"))


def _build_padded_decimal(column: str, old_scale: int, scale: int | None) -> str:
    """Decimals are stored as text with their full scale, so that equal numbers compare as equal."""
    if not scale or scale <= old_scale:
        return column
    return (
        f"CASE WHEN {column} NOT GLOB '*[0-9]' THEN {column} "
        f"WHEN instr({column}, '.') THEN {column} || '{'0' * (scale - old_scale)}' "
        f"ELSE {column} || '.{'0' * scale}' END"
    )
