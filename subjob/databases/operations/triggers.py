"""A source of change data capture: a change table of keys, and the triggers that fill it."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from hashlib import sha256
from typing import Any, Literal

from subjob.databases.access import TableAccess
from subjob.databases.operations.table_copy import CDC_PREFIX
from subjob.schemas.names import TableName
from subjob.schemas.physical import ForeignKey, PhysicalColumn, PhysicalTable

# A change table has these columns, followed by the columns of the primary key.
ID = "etl_cdc_id"  # not in the order of commits
OPERATION = "etl_cdc_operation"
TIMESTAMP = "etl_cdc_moment"  # in seconds since 1970, by the source's clock
SEEN = "etl_cdc_seen"  # a bit for each subscriber that has acknowledged the change
METADATA_COLUMNS = (ID, OPERATION, TIMESTAMP, SEEN)

# An update of the key is a REKEY of the old one and an INSERT of the new.
INSERT, UPDATE, DELETE, REKEY = "'I'", "'U'", "'D'", "'K'"

# Numbers that are stored after each sync, to detect rows added or removed without firing a trigger.
AuditCounters = dict[str, int]
KeyValues = tuple[int | float | str | bytes | None, ...]  # of a primary key, as `read_keys` gives them
KeyComparison = Literal[">", "<="]


def encode_key_bytes(value: bytes) -> list[str]:
    """For `json.dumps`: the bytes in a key become a list with one text, in hexadecimal."""
    return [value.hex()]


def parse_key(values: list[Any]) -> KeyValues:
    """Return a key that was stored as JSON."""
    return tuple(bytes.fromhex(*value) if isinstance(value, list) else value for value in values)


UNRECORDED_ROWS = "it has rows that no trigger recorded"


def build_change_table_name(table: str) -> str:
    """The name needs no quotes and fits every engine's limit, with room for a trigger's suffix."""
    slug = re.sub(r"[^a-z0-9]+", "_", table.lower())[:32]
    return f"{CDC_PREFIX}{slug}_{sha256(table.encode()).hexdigest()[:8]}"


def is_cascading(action: str) -> bool:
    """Whether a foreign key's ON DELETE or ON UPDATE changes the child's rows."""
    return action not in ("NO ACTION", "RESTRICT")


class Triggers(ABC):
    now_sql: str  # SQL for the seconds since 1970
    pause_seconds = 0.0  # between the statements that acknowledge changes

    def __init__(self, db: TableAccess) -> None:
        self.db = db

    def get_change_table(self, table: str) -> str:
        """Return the change table's name, which is in the default schema. Its triggers use the name too."""
        schema, name = TableName.parse(table)
        # Connections with different default schemas may capture one table, and their triggers must not clash.
        return build_change_table_name(f"{schema}.{name} from {self.db.default_schema}" if schema else name)

    # Setting up

    def check_server(self, tables: Sequence[str]) -> None:  # noqa: B027
        """Reject a replica on which these tables change without firing triggers."""

    def check_create_privilege(self) -> None:  # noqa: B027
        """Reject a user whom the server would allow neither to create a trigger nor to drop one."""

    def list_publications(self) -> list[str]:
        """Return the publications that would send a new change table to their subscribers."""
        return []

    @abstractmethod
    def check_table(self, table: PhysicalTable) -> None:
        """Reject a table whose changes triggers can't capture."""

    @abstractmethod
    def build_create_change_table(self, table: PhysicalTable) -> list[str]: ...

    @abstractmethod
    def build_create_triggers(self, table: PhysicalTable) -> list[str]: ...

    @abstractmethod
    def build_drop_triggers(self, table: str) -> list[str]:
        """The triggers are dropped by name, so this also works after the table was renamed."""

    def run_with_lock_timeout(self, statement: str) -> None:
        """Run DDL. If the table is in use, raise a TransientError soon, so that writers don't queue up."""
        self.db.execute(statement)

    @abstractmethod
    def describe_privileges(self, tables: Sequence[str], managed_tables: Sequence[str]) -> list[str]:
        """Return lines that tell an administrator which user needs which privileges."""

    def build_script(self, statements: Sequence[str]) -> str:
        """Format the statements for the engine's command-line client."""
        return "".join(f"{statement};\n" for statement in statements)

    def build_key_column(self, field: PhysicalColumn) -> str:
        """Define a column of the change table that stores and compares values as `field` does."""
        bare = PhysicalColumn(field.name, field.kind, native=field.native, collation=field.collation)
        return self.db.ddl.build_column(bare, PhysicalTable("", (bare,)))

    def _build_columns(self, table: PhysicalTable, id_type: str) -> str:
        columns = [
            f"{ID} {id_type}",
            f"{OPERATION} char(1) NOT NULL",
            f"{TIMESTAMP} bigint NOT NULL",
            f"{SEEN} bigint NOT NULL DEFAULT 0",
            *(self.build_key_column(table[name]) for name in table.key),
        ]
        return "(\n  " + ",\n  ".join(columns) + "\n)"

    def _build_change_insert(
        self, table: PhysicalTable, target: str, change_id: str, operation: str, row: str
    ) -> str:
        key = ", ".join(f"{row}.{self.db.quote(name)}" for name in table.key)
        return (
            f"INSERT INTO {target} ({ID}, {OPERATION}, {TIMESTAMP}, {self.db.quote_all(table.key)}) "
            f"VALUES ({change_id}, {operation}, {self.now_sql}, {key})"
        )

    # Reading and acknowledging

    @abstractmethod
    def build_binary_equality(self, left: str, right: str) -> str:
        """Compare the bytes of two values, whatever their collation."""

    def build_key_equality(self, table: PhysicalTable, left: str, right: str) -> str:
        names = map(self.db.quote, table.key)
        return " AND ".join(self.build_binary_equality(f"{left}.{name}", f"{right}.{name}") for name in names)

    @abstractmethod
    def read_fingerprint(self, table: str) -> str | None:
        """Return text that changes when the table or its triggers are altered; None without triggers."""

    @abstractmethod
    def audit_table(
        self, table: PhysicalTable, pending: str, insert_count: int, previous: AuditCounters
    ) -> tuple[str | None, AuditCounters]:
        """Look for changes that fired no trigger since the counters `previous` were taken.

        `pending` selects the subscriber's changes, of which `insert_count` are inserts.
        Returns the reason for a full reload, if there is one, and the new counters.
        """

    def list_unrecorded_cascades(self, table: str) -> list[ForeignKey]:
        """Return the foreign keys through which this table's rows change without firing its triggers."""
        return []

    def apply_filter_settings(self, table: PhysicalTable) -> AbstractContextManager[None]:
        """Inside the block, a user's condition selects the same rows whichever columns are read."""
        return self.db.use_utc(table.fields)  # the time zone in which whole rows are read

    def prepare_to_acknowledge(self) -> None:  # noqa: B027
        """Make this connection lock only the changes that it names."""

    def build_delete_changes(self, changes: str, where: str) -> str:
        return f"DELETE FROM {changes} WHERE {where}"

    def build_update_changes(self, changes: str, assignment: str, where: str) -> str:
        return f"UPDATE {changes} SET {assignment} WHERE {where}"

    # Finding rows by their keys, in the engine's own sort order

    def read_keys(
        self, table: PhysicalTable, where: str, count: int = 1, offset: int = 0, descending: bool = False
    ) -> list[KeyValues]:
        """Return keys in primary key order, in the form that the two methods below accept."""
        values = (f"{self._build_key_value(table[name])} AS etl_key_{n}" for n, name in enumerate(table.key))
        order = (self.db.quote(name) + (" DESC" if descending else "") for name in table.key)
        rows = f"{self.db.quote_table(table.name)} WHERE {where} ORDER BY {', '.join(order)}"
        with self.db.use_utc([table[name] for name in table.key]):  # as when the rows are read
            return self.db.fetch_all(f"SELECT {', '.join(values)} FROM {rows} LIMIT {count} OFFSET {offset}")

    def build_key_predicate(self, table: PhysicalTable, key: KeyValues) -> str:
        pairs = zip(map(self.db.quote, table.key), self._build_key_literals(table, key), strict=True)
        return " AND ".join(f"{column} = {value}" for column, value in pairs)

    def build_key_comparison(self, table: PhysicalTable, comparison: KeyComparison, key: KeyValues) -> str:
        """Select the rows after this key, or up to it, through the index of the primary key."""
        values = ", ".join(self._build_key_literals(table, key))
        return f"({self.db.quote_all(table.key)}) {comparison} ({values})"

    def _build_key_value(self, field: PhysicalColumn) -> str:
        return self.db.quote(field.name)

    def _build_key_literals(self, table: PhysicalTable, key: KeyValues) -> list[str]:
        return list(map(self.db.build_literal, key))
