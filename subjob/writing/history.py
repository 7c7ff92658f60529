"""`if_exists=history`: its options, and the table that it needs. `versioning/` writes the rows."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, tzinfo

from subjob.errors import UsageError, suggest_name
from subjob.schemas.names import TableName, match_name
from subjob.schemas.physical import DATE_TYPES, Index, PhysicalColumn, PhysicalTable, PhysicalType

ROLES = ("surrogate_key", "valid_from", "valid_to", "is_current")


@dataclass(frozen=True)
class History:
    """The options of a slowly changing dimension of type 2."""

    overwrite: Sequence[str] = ()  # these change in all versions of a key, and never start a new one
    # When the changes took effect, or the column that has that time. Default: now.
    effective: date | str | None = None
    close_missing: bool = False  # close the current version of each key that the source no longer has
    columns: Mapping[str, str] = field(default_factory=dict)  # the table's own name for each of the ROLES
    now: datetime = field(default_factory=lambda: datetime.now(UTC))  # in the context's time zone
    business_date: date | None = None  # the job's; it replaces `now` as the default of `effective`

    def __post_init__(self) -> None:
        if unknown := [role for role in self.columns if role not in ROLES]:
            raise UsageError(
                f"A history table has no column for {unknown[0]}.",
                suggest_name(unknown[0], ROLES),
                id="history.unknown_role",
                parameter="history_columns",
            )

    @property
    def zone(self) -> tzinfo:
        return self.now.tzinfo or UTC

    @property
    def start(self) -> date:
        """When the changes took effect, for the rows that have no effective date of their own."""
        return self.effective if isinstance(self.effective, date) else self.business_date or self.now

    def get_role_columns(self, table: PhysicalTable) -> dict[str, str]:
        """Return the column of each role that `table` has. The surrogate key defaults to its primary key."""
        roles = {}
        for role in ROLES:
            if name := match_name(self.columns.get(role, role), table.names):
                roles[role] = name
            elif role in self.columns or role.startswith("valid_"):
                raise UsageError(
                    f"Table {table.name} has no column {self.columns.get(role, role)}, which history needs.",
                    f'Add it, or name the table\'s own column: set history_columns to {{"{role}": "NAME"}}.',
                    id="history.column_missing",
                    table=table.name,
                    column=self.columns.get(role, role),
                )
        if len(table.key) == 1 and table[table.key[0]].kind in (PhysicalType.INTEGER, PhysicalType.DECIMAL):
            roles.setdefault("surrogate_key", table.key[0])
        return roles

    def build_history_table(self, table: PhysicalTable, key: Sequence[str]) -> PhysicalTable:
        """Return `table` with the version columns. Its other columns allow NULL, for an "unknown" member."""
        names = {role: role for role in ROLES if role != "is_current"} | dict(self.columns)
        self._check_reserved_columns(table.names, names)
        valid_from = names["valid_from"]
        has_zone = self.effective == valid_from and table[valid_from].kind is PhysicalType.TIMESTAMPTZ
        kind = PhysicalType.TIMESTAMPTZ if has_zone else PhysicalType.TIMESTAMP
        version_fields = [PhysicalColumn(names[role], kind, scale=6) for role in ("valid_from", "valid_to")]
        if "is_current" in names:
            version_fields.append(PhysicalColumn(names["is_current"], PhysicalType.BOOLEAN))
        surrogate = PhysicalColumn(
            names["surrogate_key"], PhysicalType.INTEGER, 64, nullable=False, serial=True
        )
        source_fields = (
            replace(source_field, nullable=True, serial=False, always_serial=False)
            for source_field in table.fields
            if source_field.name != valid_from
        )
        by_key = Index(f"{TableName.parse(table.name).name}_key", tuple(key))
        return replace(
            table,
            fields=(surrogate, *source_fields, *version_fields),
            key=(surrogate.name,),
            native_key="",
            next_serial=None,
            indexes=(by_key, *(replace(index, unique=False) for index in table.indexes)),
        )

    def check_table(self, table: PhysicalTable, key: Sequence[str], written: Collection[str]) -> None:
        """`written` are the table's columns that the source has."""
        for unique in (table.key, *(index.columns for index in table.indexes if index.unique)):
            if unique and set(unique) <= set(key):
                raise UsageError(
                    f"Table {table.name} can hold only one row for each {', '.join(unique)}, and history "
                    "needs one for each version.",
                    "Load into a new table, or give this one a surrogate key as its primary key.",
                    id="history.unique_business_key",
                    table=table.name,
                )
        roles = self.get_role_columns(table)
        self._check_reserved_columns(written, roles)
        for name in (roles["valid_from"], roles["valid_to"]):
            if table[name].kind not in DATE_TYPES or (name == roles["valid_to"] and not table[name].nullable):
                raise UsageError(
                    f"The column {name} of {table.name} can't hold the start or the end of a version.",
                    f"Make it a date or a timestamp. {roles['valid_to']} is NULL in a current version.",
                    id="history.invalid_time_column",
                    table=table.name,
                    column=name,
                )

    def _check_reserved_columns(self, written: Collection[str], roles: Mapping[str, str]) -> None:
        reserved = (name for role, name in roles.items() if (role, name) != ("valid_from", self.effective))
        if conflicts := [name for name in reserved if match_name(name, written)]:
            raise UsageError(
                f"The source has a column {conflicts[0]}, and history fills that column itself.",
                "Leave it out or rename it, or set history_columns to other names.",
                id="history.reserved_column",
                column=conflicts[0],
            )
