"""PostgreSQL's types and DDL."""

from collections.abc import Mapping
from dataclasses import replace
from typing import override

from subjob.databases.ddl import Ddl, build_sized_type
from subjob.databases.operations.alter_table import MANAGED_COMMENT
from subjob.databases.session import Session
from subjob.schemas.physical import ForeignKey, Index, PhysicalColumn, PhysicalTable, PhysicalType

_MAX_VARCHAR_LENGTH = 10_485_760
_INDEX_ROW_BYTES = 2_600  # of the 2,704 that a B-tree entry holds
_FILL_FACTOR_OPTION = " WITH (fillfactor = 80)"  # a row's new version on the same page needs no index entries
_PLAIN_TYPES = {
    PhysicalType.BOOLEAN: "boolean",
    PhysicalType.JSON: "json",  # jsonb would reorder keys and reformat numbers
    PhysicalType.UUID: "uuid",
    PhysicalType.BINARY: "bytea",
    PhysicalType.DATE: "date",
}
_TIME_TYPES = {
    PhysicalType.TIME: "time",
    PhysicalType.DURATION: "interval",
    PhysicalType.TIMESTAMP: "timestamp",
    PhysicalType.TIMESTAMPTZ: "timestamptz",
}


class PostgresqlDdl(Ddl):
    name_limit = "at most 63 bytes"
    has_prefix_indexes = True
    now_defaults: Mapping[PhysicalType, str] = {
        PhysicalType.DATE: "CURRENT_DATE",
        PhysicalType.TIME: "LOCALTIME",
    }

    def __init__(self, db: Session) -> None:
        super().__init__(db)
        self.has_key_options = db.driver.info.server_version >= 150000
        self._type_cache: dict[tuple[str, str], bool] = {}

    @override
    def is_valid_name(self, name: str) -> bool:
        return 0 < len(name.encode()) <= 63

    @override
    def fold_name(self, name: str) -> str:
        return name

    @override
    def has_native_type(self, field: PhysicalColumn) -> bool:
        if field.kind is PhysicalType.ENUM and "." not in field.native:
            return True  # `build_bare_create_statements` creates it
        # History adds fields that have no native type.
        return not field.native or self._has_type(field.native, field.collation)

    def _has_type(self, native: str, collation: str) -> bool:
        if (native, collation) not in self._type_cache:
            collations = "SELECT collname FROM pg_collation UNION SELECT ''"
            query = f"SELECT to_regtype(:type) IS NOT NULL AND :collation IN ({collations})"
            exists = self.db.execute(query, {"type": native, "collation": collation}).scalar()
            self._type_cache[native, collation] = bool(exists)
        return self._type_cache[native, collation]

    @override
    def build_create_statements(self, table: PhysicalTable) -> list[str]:
        identity = [] if table.key else [self.build_replica_identity(table.name)]
        return [*super().build_create_statements(table), *identity, self._build_managed_comment(table)]

    def _build_managed_comment(self, table: PhysicalTable) -> str:
        return f"COMMENT ON TABLE {self.db.quote_table(table.name)} IS '{MANAGED_COMMENT}'"

    def build_replica_identity(self, table: str) -> str:
        """If a publication has a table with no key, its rows can't be updated or deleted without this."""
        return f"ALTER TABLE {self.db.quote_table(table)} REPLICA IDENTITY FULL"

    @override
    def build_bare_create_statements(self, table: PhysicalTable) -> list[str]:
        enum_fields = (field for field in table.fields if field.kind is PhysicalType.ENUM)
        enums = {field.native: field.labels for field in enum_fields if field.native}
        types = (
            f"BEGIN CREATE TYPE {name} AS ENUM ({', '.join(map(self.db.build_literal, labels))}); "
            "EXCEPTION WHEN duplicate_object THEN NULL; END"
            for name, labels in enums.items()
        )
        options = _FILL_FACTOR_OPTION if table.often_updated else ""
        bare = self.build_create_table(table, self.build_constraints(replace(table, key=())), options)
        type_statements = (f"DO {self.db.build_literal(block)}" for block in types)
        return [*type_statements, bare, self._build_managed_comment(table)]

    @override
    def build_post_load_statements(self, table: PhysicalTable) -> list[str]:
        name, literal = self.db.quote_table(table.name), self.db.build_literal
        key = f"ALTER TABLE {name} ADD PRIMARY KEY ({self.db.quote_all(table.key)})"
        identity = key if table.key else self.build_replica_identity(table.name)
        sequence_updates = [
            f"SELECT setval(pg_get_serial_sequence({literal(name)}, {literal(field.name)}), used) "
            f"FROM greatest((SELECT max({self.db.quote(field.name)}) FROM {name}), "
            f"{(table.next_serial or 1) - 1 if field is table.serial else 0}) AS used WHERE used > 0"
            for field in table.fields
            if field.serial
        ]
        return [*super().build_post_load_statements(table), identity, *sequence_updates]

    @override
    def build_index_expression(self, field: PhysicalColumn, index: Index) -> str:
        """A full column serves more queries, so a prefix is kept only where it matters."""
        length = dict(index.lengths).get(field.name)
        is_short = field.size is not None and field.size * 4 * len(index.columns) <= _INDEX_ROW_BYTES
        if length and (index.unique or not is_short):
            return f"substr({self.db.quote(field.name)}, 1, {length})"
        return super().build_index_expression(field, index)

    @override
    def build_foreign_key_actions(self, key: ForeignKey) -> str:
        if not self.has_key_options:
            return super().build_foreign_key_actions(key)
        if key.delete_sets:
            key = replace(key, on_delete=f"{key.on_delete} ({self.db.quote_all(key.delete_sets)})")
        return ("MATCH FULL " if key.match_full else "") + super().build_foreign_key_actions(key)

    @override
    def can_auto_increment(self, table: PhysicalTable, field: PhysicalColumn) -> bool:
        return field.kind is PhysicalType.INTEGER and field.native in ("", "smallint", "integer", "bigint")

    @override
    def build_type(self, field: PhysicalColumn) -> str:
        match field.kind:
            case PhysicalType.INTEGER:
                bits = (field.size or 64) + field.unsigned
                if bits > 64:
                    return "numeric(20)"
                return "smallint" if bits <= 16 else "integer" if bits <= 32 else "bigint"
            case PhysicalType.DECIMAL:
                return build_sized_type("numeric", field.size, field.scale)
            case PhysicalType.FLOAT:
                return "real" if field.size == 32 else "double precision"
            case PhysicalType.BITS:
                return build_sized_type("bit" if field.fixed else "bit varying", field.size)
            case PhysicalType.TEXT if field.size and field.size <= _MAX_VARCHAR_LENGTH:
                return f"varchar({field.size})"
            case kind if kind in _TIME_TYPES:
                return build_sized_type(_TIME_TYPES[kind], None if field.scale == 6 else field.scale)
        return _PLAIN_TYPES.get(field.kind, "text")

    @override
    def build_value(self, field: PhysicalColumn, text: str) -> str:
        return super().build_value(field, f"{text} +00" if field.kind is PhysicalType.TIMESTAMPTZ else text)

    @override
    def build_column(self, field: PhysicalColumn, table: PhysicalTable) -> str:
        column = super().build_column(field, table)
        if field.serial:
            return f"{column} GENERATED {'ALWAYS' if field.always_serial else 'BY DEFAULT'} AS IDENTITY"
        if field.kind is PhysicalType.ENUM and not field.native:
            labels = ", ".join(map(self.db.build_literal, field.labels))
            return f"{column} CHECK ({self.db.quote(field.name)} IN ({labels}))"
        return column
