"""SQLite's types and DDL."""

from dataclasses import replace
from typing import override

from subjob.databases.ddl import Ddl, build_sized_type
from subjob.databases.engines.sqlite.catalogue import TEXT_TYPES, UNSIGNED_TYPE
from subjob.databases.operations.alter_table import MANAGED_COMMENT
from subjob.databases.session import Session
from subjob.schemas.physical import ForeignKey, Index, PhysicalColumn, PhysicalTable, PhysicalType

_PLAIN_TYPES = {
    PhysicalType.FLOAT: "REAL",
    PhysicalType.BOOLEAN: "BOOLEAN",
    PhysicalType.DATE: "DATE",
    **TEXT_TYPES,
}
_TIME_TYPES = {
    PhysicalType.TIME: "TIME",
    PhysicalType.TIMESTAMP: "TIMESTAMP",
    PhysicalType.TIMESTAMPTZ: "TIMESTAMPTZ",
}


class SqliteDdl(Ddl):
    name_limit = "at least one character"
    has_prefix_indexes = True

    @override
    def is_valid_name(self, name: str) -> bool:
        return bool(name)

    @override
    def fold_name(self, name: str) -> str:
        return name.encode().lower().decode()  # ASCII only

    @override
    def fold_table_name(self, name: str) -> str:
        return self.fold_name(name)

    @override
    def can_auto_increment(self, table: PhysicalTable, field: PhysicalColumn) -> bool:
        return table.key == (field.name,) and field.kind is PhysicalType.INTEGER

    @override
    def build_create_table(self, table: PhysicalTable, constraints: list[str], options: str = "") -> str:
        # A table has no comment of its own here, but SQLite keeps those in its statement.
        start = f"CREATE TABLE {self.db.quote_table(table.name)} ("
        statement = super().build_create_table(table, constraints, options)
        return statement.replace(start, f"{start} /* {MANAGED_COMMENT} */", 1)

    @override
    def build_post_load_statements(self, table: PhysicalTable) -> list[str]:
        statements = super().build_post_load_statements(table)
        if table.serial and table.next_serial:
            statements += build_sequence_update(self.db, table.name, table.next_serial)
        return statements

    @override
    def build_index_expression(self, field: PhysicalColumn, index: Index) -> str:
        """An index holds values of any length here, so a prefix matters only if it must be unique."""
        if index.unique and (length := dict(index.lengths).get(field.name)):
            return f"substr({self.db.quote(field.name)}, 1, {length})"
        return super().build_index_expression(field, index)

    @override
    def build_add_foreign_key(self, key: ForeignKey) -> list[str]:
        return []  # SQLite can't add one later, so it is part of CREATE TABLE

    @override
    def build_type(self, field: PhysicalColumn) -> str:
        match field.kind:
            case PhysicalType.INTEGER if field.serial:
                return "INTEGER"  # only this name, on a primary key, numbers new rows
            case PhysicalType.INTEGER:
                return UNSIGNED_TYPE if field.unsigned and field.size == 64 else "BIGINT"
            case PhysicalType.DECIMAL:
                return build_sized_type(TEXT_TYPES[field.kind], field.size, field.scale)
            case PhysicalType.BITS:
                return build_sized_type(TEXT_TYPES[field.kind], field.size if field.fixed else None)
            case PhysicalType.TEXT if field.size:
                return build_sized_type("VARCHAR", field.size)
            case PhysicalType.BINARY:
                return build_sized_type("BLOB", field.size)
            case kind if kind in _TIME_TYPES:
                return build_sized_type(_TIME_TYPES[kind], None if field.scale == 6 else field.scale)
        return _PLAIN_TYPES.get(field.kind, "TEXT")

    @override
    def build_column(self, field: PhysicalColumn, table: PhysicalTable) -> str:
        column = super().build_column(field, table)
        return f"{column} PRIMARY KEY AUTOINCREMENT" if field.serial else column

    @override
    def build_constraints(self, table: PhysicalTable) -> list[str]:
        base_constraints = super().build_constraints(replace(table, key=()) if table.serial else table)
        return [*base_constraints, *map(self.build_foreign_key, table.foreign_keys)]


def build_sequence_update(db: Session, table: str, at_least: int) -> list[str]:
    name = db.build_literal(db.parse_table_name(table).name)
    return [
        f"INSERT INTO sqlite_sequence SELECT {name}, 0 "
        f"WHERE {name} NOT IN (SELECT name FROM sqlite_sequence)",
        f"UPDATE sqlite_sequence SET seq = max(seq, {at_least - 1}) WHERE name = {name}",
    ]
