"""The SQL that builds a table. A subclass adds the types, and whatever its engine writes differently."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace

from subjob.databases.session import Session
from subjob.errors import UsageError
from subjob.schemas.names import TableName
from subjob.schemas.physical import ForeignKey, Index, PhysicalColumn, PhysicalTable, PhysicalType


class Ddl(ABC):
    name_limit: str  # for messages
    column_keyword = "COLUMN "  # in ALTER TABLE … DROP
    add_column_keywords = "ADD COLUMN"
    has_unsigned_serials = False  # whether a column that numbers rows can hold all 64 unsigned bits
    has_prefix_indexes = False  # whether it supports `Index.lengths`
    has_key_options = False  # whether it supports `ForeignKey.match_full` and `delete_sets`
    has_global_index_names = True  # if not, the names of foreign keys must be unique in the schema
    now_defaults: Mapping[PhysicalType, str] = {
        PhysicalType.DATE: "CURRENT_DATE",
        PhysicalType.TIME: "CURRENT_TIME",
    }

    def __init__(self, db: Session) -> None:
        self.db = db

    @abstractmethod
    def build_type(self, field: PhysicalColumn) -> str:
        """Return this engine's type for a field that has no native one."""

    def build_now_default(self, field: PhysicalColumn) -> str:
        return self.now_defaults.get(field.kind, "CURRENT_TIMESTAMP")

    @abstractmethod
    def is_valid_name(self, name: str) -> bool: ...

    def fold_name(self, name: str) -> str:
        """Return a key that is equal for the column or index names that the engine treats as equal."""
        return name.lower()

    def fold_table_name(self, name: str) -> str:
        return name

    def check_names(self, table: PhysicalTable) -> None:
        remedy = "Rename it in the source, or leave it out."
        table_name = TableName.parse(table.name).name
        for name in (table_name, *table.names):
            if not self.is_valid_name(name):
                column = None if name == table_name else name
                location = f"Table {table.name}" + ("" if column is None else f", column {column}")
                raise UsageError(
                    f"{location}: a name in {self.db.product} has {self.name_limit}.",
                    remedy,
                    id="identifier.invalid",
                    table=table.name,
                    column=column,
                )
        names_by_folded: dict[str, str] = {}
        for name in table.names:
            if (other_name := names_by_folded.setdefault(self.fold_name(name), name)) != name:
                cause = f"Table {table.name}: {self.db.product} takes {other_name} and {name} for one column."
                raise UsageError(cause, remedy, id="column.duplicate", table=table.name, column=name)

    def build_create_statements(self, table: PhysicalTable) -> list[str]:
        return [self.build_create_table(table, self.build_constraints(table))]

    def build_bare_create_statements(self, table: PhysicalTable) -> list[str]:
        """Like `build_create_statements`, without the parts that are faster to add after the first load."""
        return self.build_create_statements(table)

    def build_post_load_statements(self, table: PhysicalTable) -> list[str]:
        """Return the parts that `build_bare_create_statements` omits, except the foreign keys."""
        return [self.build_create_index(table, index) for index in table.indexes]

    def build_add_foreign_key(self, key: ForeignKey) -> list[str]:
        return [f"ALTER TABLE {self.db.quote_table(key.table)} ADD {self.build_foreign_key(key)}"]

    def has_native_type(self, field: PhysicalColumn) -> bool:
        """Return whether this server has the type and collation of a column from the same product."""
        return True

    def is_wider_type(self, field: PhysicalColumn, other: PhysicalColumn) -> bool:
        """Return whether the field's native type is the larger one, where both have no declared size."""
        return False

    def can_auto_increment(self, table: PhysicalTable, field: PhysicalColumn) -> bool:
        return True

    def adapt_table(self, table: PhysicalTable) -> PhysicalTable:
        """Return the table with the changes that this engine's limits require."""
        return table

    def build_create_table(self, table: PhysicalTable, constraints: list[str], options: str = "") -> str:
        self.check_names(table)
        parts = ",\n  ".join([*(self.build_column(field, table) for field in table.fields), *constraints])
        return f"CREATE TABLE {self.db.quote_table(table.name)} (\n  {parts}\n){options}"

    def build_constraints(self, table: PhysicalTable) -> list[str]:
        key = [f"PRIMARY KEY {table.native_key or f'({self.db.quote_all(table.key)})'}"] if table.key else []
        return [*key, *(f"CHECK ({check})" for check in table.checks)]

    def build_add_column(self, table: str, field: PhysicalColumn) -> str:
        field = replace(field, nullable=True, serial=False, default=None)
        description = PhysicalTable(table, (field,))
        self.check_names(description)
        column = self.build_column(field, description)
        return f"ALTER TABLE {self.db.quote_table(table)} {self.add_column_keywords} {column}"

    def build_post_add_column(self, table: str, field: PhysicalColumn) -> list[str]:
        """Return the statements that must follow that of `build_add_column`."""
        return []

    def build_drop_column(self, table: str, column: str) -> str:
        return f"ALTER TABLE {self.db.quote_table(table)} DROP {self.column_keyword}{self.db.quote(column)}"

    def build_column(self, field: PhysicalColumn, table: PhysicalTable) -> str:
        parts = [self.db.quote(field.name), field.native or self.build_type(field)]
        if field.collation:
            parts.append(f"COLLATE {self.db.quote(field.collation)}")
        if not field.nullable:
            parts.append("NOT NULL")
        if field.default and not field.serial:
            parts.append(f"DEFAULT {self.build_default(field)}")
        return " ".join(parts)

    def build_default(self, field: PhysicalColumn) -> str:
        assert field.default
        if field.default.form == "now":
            return self.build_now_default(field)
        if field.default.form == "expression":
            return f"({field.default.text})"
        return self.build_value(field, field.default.text)

    def build_value(self, field: PhysicalColumn, text: str) -> str:
        return self.db.build_literal(bytes.fromhex(text) if field.kind is PhysicalType.BINARY else text)

    def build_create_index(self, table: PhysicalTable, index: Index) -> str:
        kind = "UNIQUE " if index.unique else f"{index.prefix} " if index.prefix else ""
        columns = index.native or f"({self.build_index_columns(table, index)})"
        name, quoted_table = self.db.quote(index.name), self.db.quote_table(table.name)
        return f"CREATE {kind}INDEX {name} ON {quoted_table} {columns}"

    def build_index_columns(self, table: PhysicalTable, index: Index) -> str:
        return ", ".join(
            self.build_index_expression(table[name], index) + (" DESC" if name in index.descending else "")
            for name in index.columns
        )

    def build_index_expression(self, field: PhysicalColumn, index: Index) -> str:
        return self.db.quote(field.name)

    def build_foreign_key(self, key: ForeignKey) -> str:
        quote, quote_all = self.db.quote, self.db.quote_all
        return (
            f"CONSTRAINT {quote(key.name)} FOREIGN KEY ({quote_all(key.columns)}) "
            f"REFERENCES {self.db.quote_table(key.parent)} ({quote_all(key.parent_columns)}) "
            + self.build_foreign_key_actions(key)
        )

    def build_foreign_key_actions(self, key: ForeignKey) -> str:
        deferred = " DEFERRABLE INITIALLY DEFERRED" if key.deferred else ""
        return f"ON DELETE {key.on_delete} ON UPDATE {key.on_update}{deferred}"


def build_sized_type(name: str, *sizes: int | None) -> str:
    """Return `VARCHAR(9)` or `DECIMAL(9,2)`, or only `name` if there is no limit."""
    return name if sizes[0] is None else f"{name}({','.join(str(size or 0) for size in sizes)})"
