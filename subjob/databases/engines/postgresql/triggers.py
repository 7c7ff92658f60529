"""Change data capture on PostgreSQL."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import override

from subjob.databases.access import TableAccess
from subjob.databases.engines.postgresql.catalogue import has_child_tables
from subjob.databases.engines.postgresql.structure import IS_ENFORCED
from subjob.databases.operations.sync_target import SyncOperations
from subjob.databases.operations.triggers import (
    DELETE,
    ID,
    INSERT,
    OPERATION,
    REKEY,
    UNRECORDED_ROWS,
    UPDATE,
    AuditCounters,
    KeyValues,
    Triggers,
)
from subjob.errors import UsageError
from subjob.schemas.physical import PhysicalColumn, PhysicalTable, PhysicalType

# A sequence would change what lastval() returns to the writer. An id need not be unique, as long as it
# belongs to one transaction. The bits from the clock split a long transaction into parts that fit in a batch.
_NEW_ID = "(txid_current() << 16) | ((date_part('epoch', clock_timestamp()) * 100)::bigint & 65535)"
_SET_SHORT_LOCK_TIMEOUT = "SET LOCAL lock_timeout = '100ms'"
# Hashing would also shuffle the keys, and pages are faster to visit in order.
_FULL_SCAN_SETTINGS = ("enable_hashjoin", "enable_hashagg", "enable_mergejoin", "jit")

_WITH_PARTITIONS = "to_regclass(:table) || ARRAY(SELECT relid FROM pg_partition_tree(to_regclass(:table)))"
_UNLOGGED = f"SELECT 1 FROM pg_class WHERE relpersistence = 'u' AND oid = ANY({_WITH_PARTITIONS})"

# TRUNCATE and a rewrite give a table a new file, and disabling a trigger gives its row a new xmin.
_IDENTITY = f"""
    SELECT bool_and(coalesce(tgenabled = 'A', false)), md5(string_agg(concat_ws(' ', relfilenode, t.xmin, (
        SELECT string_agg(concat_ws(':', attnum, enumlabel), ',' ORDER BY attnum, enumsortorder)
        FROM pg_attribute JOIN pg_type AS type ON type.oid = atttypid
            LEFT JOIN pg_enum ON enumtypid IN (atttypid, typelem, typbasetype)
        WHERE attrelid = c.oid AND attnum > 0
    )), ';') FILTER (WHERE c.oid = to_regclass(:table)))
    FROM pg_class AS c LEFT JOIN pg_trigger AS t ON tgrelid = c.oid AND tgname = :trigger
    WHERE c.oid = ANY({_WITH_PARTITIONS})"""

# The same for each partition that stores rows, as a number, with the condition that its rows meet.
_PARTITIONS = """
    SELECT c.oid::text, (relfilenode::bigint << 31) # t.xmin::text::bigint,
        pg_get_partition_constraintdef(c.oid)
    FROM pg_partition_tree(to_regclass(:table)) AS tree JOIN pg_class AS c ON c.oid = relid
        LEFT JOIN pg_trigger AS t ON tgrelid = c.oid AND tgname = :trigger
    WHERE isleaf AND level > 0"""

_SCHEMA_PUBLICATIONS = """
    SELECT pnpubid FROM pg_publication_namespace JOIN pg_namespace AS n ON n.oid = pnnspid
    WHERE nspname = :schema"""

_INEXACT_COLLATION = """
    SELECT CASE WHEN typname = 'citext' THEN typname WHEN NOT collisdeterministic THEN collname ELSE '' END
    FROM pg_attribute JOIN pg_type AS type ON type.oid = atttypid
        LEFT JOIN pg_collation AS c ON c.oid = attcollation
    WHERE attrelid = to_regclass(:table) AND attname = :column"""

_CASCADE_TARGETS = f"""
    SELECT conrelid::regclass::text FROM pg_constraint
    WHERE confrelid = to_regclass(:table) AND confdeltype IN ('c', 'n', 'd') AND {IS_ENFORCED}"""

_IMMEDIATE_KEYS = f"""
    SELECT conrelid::regclass::text, conname, pg_get_constraintdef(oid) FROM pg_constraint
    WHERE contype = 'f' AND conparentid = 0 AND {IS_ENFORCED}
        AND NOT (condeferrable AND confdeltype = 'a' AND confupdtype = 'a')
        AND ARRAY[conrelid, confrelid]::regclass[] <@ CAST(CAST(:tables AS text[]) AS regclass[])"""


class PostgresqlTriggers(Triggers):
    now_sql = "date_part('epoch', clock_timestamp())::bigint"

    @override
    def check_server(self, tables: Sequence[str]) -> None:
        # A logical subscriber is no problem: the triggers are enabled ALWAYS.
        if self.db.execute("SELECT pg_is_in_recovery()").scalar():
            raise UsageError(
                f"{self.db.name} is a standby, where triggers don't fire and nothing can be written.",
                "Use the primary server as the source.",
                id="cdc.source_is_replica",
                connection=self.db.name,
            )

    @override
    def list_publications(self) -> list[str]:
        return _list_automatic_publications(self.db, self.db.default_schema)

    @override
    def check_table(self, table: PhysicalTable) -> None:
        if has_child_tables(self.db, table.name):
            raise UsageError(
                f"Other tables inherit from {table.name}, so its key doesn't identify a row.",
                "Leave it out.",
                id="cdc.inherited_table",
                connection=self.db.name,
                table=table.name,
            )
        if self.db.query_catalogue(_UNLOGGED, table.name).all():
            raise UsageError(
                f"The table {table.name} is UNLOGGED, so a crash would empty it unnoticed.",
                "Make it LOGGED, or leave it out.",
                id="cdc.unlogged_table",
                connection=self.db.name,
                table=table.name,
            )

    @override
    def build_create_change_table(self, table: PhysicalTable) -> list[str]:
        changes = self.get_change_table(table.name)
        return [
            f"CREATE TABLE {changes} {self._build_columns(table, 'bigint NOT NULL')};\n"
            f"CREATE INDEX {changes}_id ON {changes} ({ID});\n"
            # Otherwise a later publication of all tables would forbid deleting from it.
            f"ALTER TABLE {changes} REPLICA IDENTITY FULL"
        ]

    @override
    def build_create_triggers(self, table: PhysicalTable) -> list[str]:
        name, quoted = self.get_change_table(table.name), self.db.quote_table(table.name)
        schema = self.db.quote(self.db.default_schema)

        def build_insert(operation: str, row: str) -> str:
            return self._build_change_insert(table, f"{schema}.{name}", _NEW_ID, operation, row)

        body = f"""
BEGIN
  IF TG_OP = 'INSERT' THEN
    {build_insert(INSERT, "NEW")};
  ELSIF TG_OP = 'DELETE' THEN
    {build_insert(DELETE, "OLD")};
  ELSIF {self.build_key_equality(table, "OLD", "NEW")} THEN
    {build_insert(UPDATE, "NEW")};
  ELSE
    {build_insert(REKEY, "OLD")};
    {build_insert(INSERT, "NEW")};
  END IF;
  RETURN NULL;
END
"""
        # The function has its owner's privileges, so writers need none. No other trigger may use it.
        return [
            f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql\n"
            f"SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS {_build_dollar_literal(body)};\n"
            f"REVOKE ALL ON FUNCTION {name}() FROM PUBLIC;\n"
            f"CREATE TRIGGER {name} AFTER INSERT OR UPDATE OR DELETE ON {quoted} "
            f"FOR EACH ROW EXECUTE FUNCTION {name}();\n"
            f"ALTER TABLE {quoted} ENABLE ALWAYS TRIGGER {name}"  # also for rows that replication brings
        ]

    @override
    def build_drop_triggers(self, table: str) -> list[str]:
        return [f"DROP FUNCTION IF EXISTS {self.get_change_table(table)}() CASCADE"]

    @override
    def run_with_lock_timeout(self, statement: str) -> None:
        with self.db.transaction():
            self.db.execute(_SET_SHORT_LOCK_TIMEOUT)
            self.db.execute(statement)

    @override
    def describe_privileges(self, tables: Sequence[str], managed_tables: Sequence[str]) -> list[str]:
        return [
            "The setup user must own the tables, and have CREATE on their schema. The sync user needs:",
            f"GRANT SELECT ON {', '.join(map(self.db.quote_table, tables))} TO sync_user;",
            f"GRANT SELECT, UPDATE, DELETE ON {', '.join(managed_tables)} TO sync_user;",
        ]

    @override
    def build_script(self, statements: Sequence[str]) -> str:
        return super().build_script(["BEGIN", _SET_SHORT_LOCK_TIMEOUT, *statements, "COMMIT"])

    @override
    def build_binary_equality(self, left: str, right: str) -> str:
        return f"record_image_eq(ROW({left}), ROW({right}))"

    @override
    def read_fingerprint(self, table: str) -> str | None:
        trigger = self.get_change_table(table)
        is_captured, identity = self.db.query_catalogue(_IDENTITY, table, trigger=trigger).one()
        return str(identity) if is_captured else None

    @override
    def audit_table(
        self, table: PhysicalTable, pending: str, insert_count: int, previous: AuditCounters
    ) -> tuple[str | None, AuditCounters]:
        """The old partitions must be unchanged, and a new one may only have rows with a pending insert."""
        names = {"table": self.db.quote_table(table.name), "trigger": self.get_change_table(table.name)}
        partitions = self.db.fetch_all(_PARTITIONS, names)
        counters = {oid: version for oid, version, _ in partitions}
        if not previous.items() <= counters.items():
            return "a partition was emptied, altered or removed", counters
        equal = " AND ".join(f"t.{name} = c.{name}" for name in map(self.db.quote, table.key))
        inserted = f"SELECT 1 FROM {names['trigger']} AS c WHERE {pending} AND {OPERATION} = {INSERT}"
        for oid, _, bounds in partitions:
            rows = f"SELECT 1 FROM {names['table']} AS t WHERE tableoid = {oid} AND {bounds or 'true'}"
            query = f"{rows} AND NOT EXISTS ({inserted} AND {equal}) LIMIT 1"
            if oid not in previous and self.db.execute(query).first():
                return UNRECORDED_ROWS, counters
        return None, counters

    @override
    def prepare_to_acknowledge(self) -> None:
        self.db.execute("SET default_transaction_isolation = 'read committed'")

    @override
    def _build_key_value(self, field: PhysicalColumn) -> str:
        return f"{self.db.quote(field.name)}::text"

    @override
    def _build_key_literals(self, table: PhysicalTable, key: KeyValues) -> list[str]:
        pairs = zip(table.key, super()._build_key_literals(table, key), strict=True)
        # A literal takes the type of its column, except for a composite type.
        return [
            f"CAST({value} AS {table[name].native})" if table[name].kind is PhysicalType.OTHER else value
            for name, value in pairs
        ]


class PostgresqlSyncOperations(SyncOperations):
    @override
    def get_address(self) -> str:
        return f"{super().get_address()} {self.db.default_schema}"

    @override
    def read_oldest_transaction_age(self) -> timedelta:
        query = (
            "SELECT EXTRACT(EPOCH FROM clock_timestamp() - MIN(xact_start)) FROM pg_stat_activity "
            "WHERE datname = current_database() AND backend_type = 'client backend' "
            "AND pid <> pg_backend_pid()"
        )
        [(seconds,)] = self.db.fetch_all(query) if self.db.try_execute(query) else [(None,)]
        return timedelta(seconds=max(0, float(seconds or 0)))

    @override
    def find_inexact_collation(self, table: str, column: str) -> str:
        return str(self.db.query_catalogue(_INEXACT_COLLATION, table, column=column).scalar_one())

    @override
    def defer_foreign_keys(self, tables: Sequence[str]) -> None:
        immediate = self.db.fetch_all(_IMMEDIATE_KEYS, {"tables": list(map(self.db.quote_table, tables))})
        for table, name, definition in immediate:
            columns = definition[: _find_actions_offset(definition)]
            self.db.execute(
                f"ALTER TABLE {table} DROP CONSTRAINT {self.db.quote(name)}, "
                f"ADD CONSTRAINT {self.db.quote(name)} {columns} DEFERRABLE"
            )

    @contextmanager
    @override
    def allow_any_write_order(self) -> Iterator[None]:
        self.db.execute("SET CONSTRAINTS ALL DEFERRED")
        yield

    @override
    def plan_joins(self, by_key: bool) -> None:
        value = "off" if by_key else "DEFAULT"
        self.db.execute(";".join(f"SET LOCAL {name} TO {value}" for name in _FULL_SCAN_SETTINGS))

    @override
    def list_cascade_targets(self, table: str) -> list[str]:
        return list(self.db.query_catalogue(_CASCADE_TARGETS, table).scalars())

    @override
    def exclude_from_publications(self, table: str) -> None:
        # An UNLOGGED table is never published. A crash empties it, and the next sync then reads all rows.
        if _list_automatic_publications(self.db, self.db.parse_table_name(table).schema):
            self.db.execute(f"ALTER TABLE {self.db.quote_table(table)} SET UNLOGGED")


def _list_automatic_publications(db: TableAccess, schema: str) -> list[str]:
    can_publish_schemas = db.execute("SELECT to_regclass('pg_publication_namespace')").scalar()  # since 15
    schema_condition = f" OR oid IN ({_SCHEMA_PUBLICATIONS})" if can_publish_schemas else ""
    query = f"SELECT pubname FROM pg_publication WHERE puballtables{schema_condition}"
    return sorted(db.execute(query, {"schema": schema}).scalars())


def _build_dollar_literal(body: str) -> str:
    delimiter = "$body$"
    while delimiter in body:
        delimiter = f"{delimiter[:-1]}_$"
    return f"{delimiter}{body}{delimiter}"


def _find_actions_offset(definition: str) -> int:
    """Return the offset at which `FOREIGN KEY (…) REFERENCES t(…)` ends."""
    unquoted = re.sub(r'"[^"]*"', lambda name: "_" * len(name[0]), definition)
    return unquoted.index(")", unquoted.index("REFERENCES")) + 1
