"""The types and DDL of MySQL and MariaDB."""

import secrets
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import override

from subjob.databases.ddl import Ddl, build_sized_type
from subjob.databases.engines.mysql.catalogue import KIND_COMMENT, ROW_ID, TABLE_FILTER, read_table_attribute
from subjob.databases.operations.alter_table import MANAGED_COMMENT, AlterOperations
from subjob.databases.session import Session
from subjob.errors import UsageError
from subjob.schemas.physical import ForeignKey, Index, PhysicalColumn, PhysicalTable, PhysicalType

# The usual collations treat `a`, `A`, `á` and `a ` as the same key.
EXACT_COLLATIONS = {"MariaDB": "utf8mb4_nopad_bin", "MySQL": "utf8mb4_0900_bin"}
INDEX_PREFIX_LENGTH = 191
_MAX_KEY_BYTES = 3072
_MAX_ROW_BYTES = 60_000  # of 65,535; the rest is for the columns that aren't text
_PAGE_ROW_BYTES = 7_500  # of the 8,126 that InnoDB allows for the part of a row that stays in its page
_LONG_VALUE_BYTES = 41  # in the page: a value of up to 40 bytes stays there, a longer one leaves a pointer
_MIN_VECTOR_VERSIONS = {"MariaDB": (11, 7), "MySQL": (9, 0)}
_ROW_ID_COLUMN = f"{ROW_ID} bigint unsigned NOT NULL AUTO_INCREMENT INVISIBLE PRIMARY KEY"
_INTEGERS = {8: "tinyint", 16: "smallint", 24: "mediumint", 32: "int", 64: "bigint"}
_TIME_TYPES = {
    PhysicalType.TIME: "time",
    PhysicalType.DURATION: "time",
    PhysicalType.TIMESTAMP: "datetime",
    PhysicalType.TIMESTAMPTZ: "datetime",
}
_PLAIN_TYPES = {PhysicalType.BOOLEAN: "tinyint(1)", PhysicalType.UUID: "char(36)", PhysicalType.DATE: "date"}
# Smallest first
_UNSIZED_TYPES = [f"{size}{kind}" for size in ("tiny", "", "medium", "long") for kind in ("text", "blob")]
_STRING_KINDS = (PhysicalType.TEXT, PhysicalType.BINARY, PhysicalType.JSON, PhysicalType.OTHER)
_EMULATED_KINDS = (PhysicalType.BOOLEAN, PhysicalType.TIME, PhysicalType.TIMESTAMPTZ, PhysicalType.UUID)
_TRIGGER_GRANTEES = f"""
    SELECT grantee FROM information_schema.user_privileges WHERE privilege_type = 'TRIGGER'
    UNION SELECT grantee FROM information_schema.schema_privileges
    WHERE privilege_type = 'TRIGGER' AND :schema LIKE table_schema
    UNION SELECT grantee FROM information_schema.table_privileges {TABLE_FILTER}
    AND privilege_type = 'TRIGGER'"""


def needs_index_prefix(field: PhysicalColumn) -> bool:
    if field.kind is PhysicalType.OTHER and field.native:
        return False
    return field.kind in _STRING_KINDS and (field.size is None or _get_byte_width(field) > _MAX_KEY_BYTES)


def _get_byte_width(field: PhysicalColumn) -> int:
    return (field.size or 0) * _get_character_bytes(field) if field.kind in _STRING_KINDS else 0


def _get_character_bytes(field: PhysicalColumn) -> int:
    return 1 if field.kind is PhysicalType.BINARY else 4


class MysqlDdl(Ddl):
    name_limit = "at most 64 characters, no emoji and no space at its end"
    has_unsigned_serials = True
    has_prefix_indexes = True
    has_global_index_names = False

    @cached_property
    def _ignores_table_case(self) -> bool:
        """Servers on Windows and macOS ignore the case of table names."""
        return bool(self.db.execute("SELECT @@lower_case_table_names").scalar())

    @override
    def fold_table_name(self, name: str) -> str:
        return name.lower() if self._ignores_table_case else name

    @cached_property
    def _collations(self) -> set[str]:
        query = "SELECT * FROM information_schema.collation_character_set_applicability"
        return {name for row in self.db.fetch_all(query) for name in row}

    @override
    def has_native_type(self, field: PhysicalColumn) -> bool:
        version = self.db.connection.dialect.server_version_info or ()
        if field.native.startswith("vector") and version < _MIN_VECTOR_VERSIONS[self.db.product]:
            return False
        return not field.collation or field.collation in self._collations

    @override
    def is_wider_type(self, field: PhysicalColumn, other: PhysicalColumn) -> bool:
        if field.kind is not other.kind or not {field.native, other.native} <= set(_UNSIZED_TYPES):
            return False
        return _UNSIZED_TYPES.index(field.native) > _UNSIZED_TYPES.index(other.native)

    @cached_property
    def _requires_key(self) -> bool:
        names = "'sql_require_primary_key', 'innodb_force_primary_key'"
        variables = self.db.fetch_all(f"SHOW VARIABLES WHERE Variable_name IN ({names})")
        return any(value == "ON" for _, value in variables)

    def _needs_row_id(self, table: PhysicalTable) -> bool:
        """On a server that requires primary keys, a table without one gets an invisible key."""
        if table.key or not self._requires_key:
            return False
        if table.serial or ROW_ID in map(self.fold_name, table.names):
            raise UsageError(
                f"{self.db.name} requires a primary key, and table {table.name} has none.",
                "Add one in the source, or create the table in the target first.",
                id="table.primary_key_required",
                connection=self.db.name,
                table=table.name,
            )
        return True

    def _build_check(self, condition: str) -> str:
        """MySQL names a check after its table, and then rejects the name if it is too long."""
        name = f"CONSTRAINT chk_{secrets.token_hex(8)} " if self.db.product == "MySQL" else ""
        return f"{name}CHECK ({condition})"

    @override
    def build_constraints(self, table: PhysicalTable) -> list[str]:
        return [*super().build_constraints(replace(table, checks=())), *map(self._build_check, table.checks)]

    @override
    def can_auto_increment(self, table: PhysicalTable, field: PhysicalColumn) -> bool:
        keys = (table.key, *(index.columns for index in table.indexes))
        leading_columns = [columns[0] for columns in keys if columns]
        return field is table.serial and field.kind is PhysicalType.INTEGER and field.name in leading_columns

    @override
    def adapt_table(self, table: PhysicalTable) -> PhysicalTable:
        self._needs_row_id(table)  # it may raise, which must happen before anything is written
        # MySQL trims a label's spaces, and InnoDB has no SET DEFAULT.
        padded = [field for field in table.fields if any(label.endswith(" ") for label in field.labels)]
        table = table.replace_fields(replace(field, kind=PhysicalType.TEXT, labels=()) for field in padded)
        dropped_keys = [key for key in table.foreign_keys if "SET DEFAULT" in (key.on_delete, key.on_update)]
        descriptions = (f"foreign key {key.name} (SET DEFAULT)" for key in dropped_keys)
        return replace(
            _fit_key_limits(table),
            foreign_keys=tuple(key for key in table.foreign_keys if key not in dropped_keys),
            unsupported=(*table.unsupported, *descriptions),
        )

    @override
    def build_post_load_statements(self, table: PhysicalTable) -> list[str]:
        deferred_indexes = [index for index in table.indexes if not _is_serial_index(table, index)]
        return [self.build_create_index(table, index) for index in deferred_indexes]

    @override
    def build_foreign_key(self, key: ForeignKey) -> str:
        return super().build_foreign_key(replace(key, deferred=False))

    @override
    def is_valid_name(self, name: str) -> bool:
        return 0 < len(name) <= 64 and not name.endswith(" ") and max(name) <= "\uffff"

    @override
    def build_type(self, field: PhysicalColumn) -> str:
        match field.kind:
            case PhysicalType.INTEGER:
                return _INTEGERS[field.size or 64] + (" unsigned" if field.unsigned else "")
            case PhysicalType.DECIMAL:
                scale = min(field.scale or 0, 38 if self.db.product == "MariaDB" else 30)
                return f"decimal({min(field.size, 65)},{scale})" if field.size else "decimal(65,30)"
            case PhysicalType.FLOAT:
                return "float" if field.size == 32 else "double"
            case PhysicalType.BITS if field.fixed and (field.size or 0) <= 64:
                return build_sized_type("bit", field.size)
            case PhysicalType.ENUM | PhysicalType.SET:
                return f"{field.kind}({', '.join(map(self.db.build_literal, field.labels))})"
            case PhysicalType.BINARY:
                return build_sized_type("varbinary", field.size) if field.size else "longblob"
            case kind if kind in _TIME_TYPES:
                return build_sized_type(_TIME_TYPES[kind], field.scale or None)
        return _PLAIN_TYPES.get(field.kind, f"varchar({field.size})" if field.size else "longtext")

    @override
    def build_now_default(self, field: PhysicalColumn) -> str:
        if field.kind is PhysicalType.TIMESTAMPTZ and not field.native.startswith("timestamp"):
            return f"(UTC_TIMESTAMP({field.scale or 0}))"
        if field.kind in (PhysicalType.TIMESTAMP, PhysicalType.TIMESTAMPTZ):
            return build_sized_type("CURRENT_TIMESTAMP", field.scale or None)
        return "(CURRENT_DATE)" if field.kind is PhysicalType.DATE else "(CURRENT_TIME)"

    @override
    def build_value(self, field: PhysicalColumn, text: str) -> str:
        declared = field.native or self.build_type(field)
        if declared.startswith("bit"):
            return f"b'{text}'"
        value = super().build_value(field, text)
        is_unsized = declared == "longtext" or (field.kind in _STRING_KINDS and not field.size)
        return f"({value})" if is_unsized else value  # MySQL requires an expression here

    @override
    def build_column(self, field: PhysicalColumn, table: PhysicalTable) -> str:
        column = super().build_column(field, table)
        declared = field.native or self.build_type(field)
        if field.nullable and declared.startswith("timestamp"):  # older servers would make it NOT NULL
            column += " NULL"
        if field.on_update:
            column += f" ON UPDATE {field.on_update}"
        if field.serial:
            column += " AUTO_INCREMENT"
        if field.kind in _EMULATED_KINDS and not declared.startswith(("timestamp", "uuid")):
            column += f" COMMENT '{KIND_COMMENT}{field.kind}'"
        if field.kind is PhysicalType.JSON and declared != "json":  # MySQL's own JSON type reformats values
            column += " " + self._build_check(f"json_valid({self.db.quote(field.name)})")
        return column

    @override
    def build_add_column(self, table: str, field: PhysicalColumn) -> str:
        field = _fit_row_limit(PhysicalTable(table, (field,))).fields[0]
        if not field.native and field.kind in (PhysicalType.TEXT, PhysicalType.JSON, PhysicalType.OTHER):
            field = replace(field, collation=EXACT_COLLATIONS[self.db.product])  # the table may use latin1
        return super().build_add_column(table, field)

    @override
    def build_create_statements(self, table: PhysicalTable) -> list[str]:
        options = f" ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE={EXACT_COLLATIONS[self.db.product]}"
        options += f" COMMENT='{MANAGED_COMMENT}'"
        if table.serial and table.next_serial:
            options += f" AUTO_INCREMENT={table.next_serial}"
        table = _fit_key_limits(table)
        inline_indexes = [
            f"{'UNIQUE KEY' if index.unique else 'KEY'} {self.db.quote(index.name)} "
            f"({self.build_index_columns(table, index)})"
            for index in table.indexes
            if _is_serial_index(table, index)
        ]
        row_id = [_ROW_ID_COLUMN] if self._needs_row_id(table) else []
        constraints = [*row_id, *self.build_constraints(table), *inline_indexes]
        return [self.build_create_table(table, constraints, options)]

    @override
    def build_index_columns(self, table: PhysicalTable, index: Index) -> str:
        fields = [table[name] for name in index.columns]
        max_width = _MAX_KEY_BYTES - 16 * len(fields)
        is_too_wide = not index.unique and sum(map(_get_byte_width, fields)) > max_width
        prefix = min(INDEX_PREFIX_LENGTH, _MAX_KEY_BYTES // 4 // len(fields) - 4)
        lengths = {
            field.name: prefix
            for field in fields
            if needs_index_prefix(field) or (is_too_wide and _get_byte_width(field) > 4 * prefix)
        } | dict(index.lengths)
        return build_index_parts(self.db, [field.name for field in fields], lengths, index.descending)


def build_index_parts(
    db: Session, names: Iterable[str], lengths: dict[str, int], descending: Collection[str]
) -> str:
    return ", ".join(
        db.quote(name)
        + (f"({lengths[name]})" if name in lengths else "")
        + (" DESC" if name in descending else "")
        for name in names
    )


def _is_serial_index(table: PhysicalTable, index: Index) -> bool:
    """An AUTO_INCREMENT column can't exist without its index."""
    return bool(index.columns) and table[index.columns[0]].serial


def _fit_key_limits(table: PhysicalTable) -> PhysicalTable:
    """Limit the sizes of string columns so that each key and each row fits MySQL's limits."""
    keys = [
        table.key,
        *(index.columns for index in table.indexes if index.unique and not index.lengths),
        *(key.columns for key in table.foreign_keys),
    ]
    for key in keys:
        fields = [table[name] for name in key]
        strings = [field for field in fields if field.kind in _STRING_KINDS and not field.native]
        remaining_bytes = _MAX_KEY_BYTES - 32 * (len(fields) - len(strings))
        strings.sort(key=lambda field: _get_byte_width(field) or _MAX_KEY_BYTES)
        for position, field in enumerate(strings):
            max_size = remaining_bytes // (len(strings) - position) // _get_character_bytes(field)
            field = replace(field, size=min(field.size or max_size, max_size))
            table, remaining_bytes = table.replace_fields([field]), remaining_bytes - _get_byte_width(field)
    return _fit_row_limit(table, {name for key in keys for name in key})


def _fit_row_limit(table: PhysicalTable, keys: Collection[str] = ()) -> PhysicalTable:
    """Convert the widest VARCHARs to LONGTEXT until a row fits."""
    for width, limit in ((_get_byte_width, _MAX_ROW_BYTES), (_get_in_page_width, _PAGE_ROW_BYTES)):
        excess = sum(map(width, table.fields)) - limit
        for field in sorted(table.fields, key=width, reverse=True):
            unsized = replace(field, size=None)
            if excess > 0 and width(field) > width(unsized) and not field.native and field.name not in keys:
                table, excess = table.replace_fields([unsized]), excess - width(field) + width(unsized)
    return table


def _get_in_page_width(field: PhysicalColumn) -> int:
    if field.kind not in _STRING_KINDS:
        return 8
    return _get_byte_width(field) + 1 if 0 < _get_byte_width(field) <= 255 else _LONG_VALUE_BYTES


class MysqlAlterOperations(AlterOperations):
    @override
    def read_comment(self, table: str) -> str:
        return read_table_attribute(self.db, table, "table_comment") or ""

    @override
    def can_hide_triggers(self, table: str) -> bool:
        """MySQL lists triggers only to a user with the TRIGGER privilege. MariaDB, to any writer."""
        if self.db.product == "MariaDB":
            return False
        user = self.db.execute("SELECT CURRENT_USER()").scalar()
        grantees = self.db.query_catalogue(_TRIGGER_GRANTEES, table).scalars()
        return user not in (grantee.replace("'", "") for grantee in grantees)

    @override
    def build_alter_columns(self, table: PhysicalTable, fields: Sequence[PhysicalColumn]) -> list[str]:
        # MODIFY repeats a column's labels, and the catalogue shows an emoji in one as `?`.
        alterable_fields = (field for field in fields if "?" not in "".join(table[field.name].labels))
        changes = ", ".join(f"MODIFY {self.db.ddl.build_column(field, table)}" for field in alterable_fields)
        return [f"ALTER TABLE {self.db.quote_table(table.name)} {changes}"] if changes else []
