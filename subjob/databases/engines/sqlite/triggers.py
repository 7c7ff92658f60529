"""Change data capture on SQLite."""

from collections.abc import Sequence
from typing import override

from subjob.databases.engines.database_files import resolve_database_path
from subjob.databases.engines.sqlite import structure
from subjob.databases.engines.sqlite.catalogue import read_trigger_names
from subjob.databases.operations.sync_target import SyncOperations
from subjob.databases.operations.triggers import (
    DELETE,
    ID,
    INSERT,
    OPERATION,
    REKEY,
    UPDATE,
    AuditCounters,
    Triggers,
)
from subjob.errors import UsageError
from subjob.schemas.physical import PhysicalTable

_SUFFIXES = ("insert", "update", "rekey", "delete")

# The unique indexes through which REPLACE can remove a row that has a different key from the new row.
_DISPLACING_INDEXES = """
    SELECT count(*) FROM pragma_index_list(:name) AS list, pragma_index_xinfo(list.name) AS part
    WHERE list."unique" AND part.key AND (list.origin <> 'pk' OR upper(part.coll) <> 'BINARY')"""


class SqliteTriggers(Triggers):
    now_sql = "CAST(strftime('%s', 'now') AS INTEGER)"
    pause_seconds = 0.02  # writers poll for the file's lock, and would never find it free without a pause

    @override
    def check_table(self, table: PhysicalTable) -> None:
        if self.db.execute("PRAGMA journal_mode").scalar() != "wal":
            raise UsageError(
                f"{self.db.name} is not in WAL mode, so a sync would lock its writers out while it reads.",
                "Run `PRAGMA journal_mode = WAL` on it once; the file keeps the setting.",
                id="cdc.wal_mode_required",
                connection=self.db.name,
            )

    @override
    def build_create_change_table(self, table: PhysicalTable) -> list[str]:
        columns = self._build_columns(table, "INTEGER PRIMARY KEY AUTOINCREMENT")  # no id is used twice
        return [f"CREATE TABLE {self.get_change_table(table.name)} {columns}"]

    @override
    def build_create_triggers(self, table: PhysicalTable) -> list[str]:
        name, is_same_key = self.get_change_table(table.name), self.build_key_equality(table, "OLD", "NEW")

        def build_trigger(suffix: str, event: str, when: str, *changes: tuple[str, str]) -> str:
            body = "".join(
                f"  {self._build_change_insert(table, name, 'NULL', *change)};\n" for change in changes
            )
            head = f"CREATE TRIGGER {name}_{suffix} AFTER {event} ON {self.db.quote_table(table.name)}"
            return f"{head}{when}\nBEGIN\n{body}END"

        return [
            build_trigger("insert", "INSERT", "", (INSERT, "NEW")),
            build_trigger("update", "UPDATE", f" WHEN {is_same_key}", (UPDATE, "NEW")),
            build_trigger("rekey", "UPDATE", f" WHEN NOT ({is_same_key})", (REKEY, "OLD"), (INSERT, "NEW")),
            build_trigger("delete", "DELETE", "", (DELETE, "OLD")),
        ]

    @override
    def build_drop_triggers(self, table: str) -> list[str]:
        return [f"DROP TRIGGER IF EXISTS {self.get_change_table(table)}_{suffix}" for suffix in _SUFFIXES]

    @override
    def describe_privileges(self, tables: Sequence[str], managed_tables: Sequence[str]) -> list[str]:
        return ["The setup user and the sync user need write access to the file and its directory."]

    @override
    def build_binary_equality(self, left: str, right: str) -> str:
        return f"{left} IS {right} COLLATE BINARY"

    @override
    def read_fingerprint(self, table: str) -> str | None:
        # Only the file's count of DDL statements shows that a table was dropped and created again.
        version = self.db.execute("PRAGMA schema_version").scalar()
        expected = {f"{self.get_change_table(table)}_{suffix}" for suffix in _SUFFIXES}
        return str(version) if expected <= read_trigger_names(self.db, table) else None

    @override
    def audit_table(
        self, table: PhysicalTable, pending: str, insert_count: int, previous: AuditCounters
    ) -> tuple[str | None, AuditCounters]:
        """REPLACE deletes rows without firing a trigger, so the row count no longer matches the changes."""
        changes = self.get_change_table(table.name)
        has_null = " OR ".join(f"{self.db.quote(name)} IS NULL" for name in table.key)
        has_null_key = self.db.has_rows(changes, f"{pending} AND ({has_null})")
        reason = "a changed row has NULL in its key" if has_null_key else None
        if not self.db.query_catalogue(_DISPLACING_INDEXES, table.name).scalar():
            return reason, {}
        [(rows, last_id, added)] = self.db.fetch_all(
            f"SELECT (SELECT count(*) FROM {self.db.quote_table(table.name)}), "
            f"coalesce((SELECT seq FROM sqlite_sequence WHERE name = '{changes}'), 0), "
            f"total(({OPERATION} = {INSERT}) - ({OPERATION} IN ({DELETE}, {REKEY}))) "
            f"FROM {changes} WHERE {ID} > {previous.get('last_id', 0)}"
        )
        if rows != previous.get("rows", 0) + added:
            reason = "REPLACE may have removed rows"
        return reason, {"rows": rows, "last_id": last_id}


class SqliteSyncOperations(SyncOperations):
    @override
    def get_address(self) -> str:
        return str(resolve_database_path(self.db.url, self.db.name, self.db.writable))

    @override
    def find_inexact_collation(self, table: str, column: str) -> str:
        return structure.describe_structure(self.db, self.db.describe_table(table))[column].collation
