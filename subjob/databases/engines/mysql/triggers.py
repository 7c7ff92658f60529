"""Change data capture on MySQL and MariaDB."""

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from datetime import timedelta
from hashlib import sha256
from random import uniform
from secrets import token_hex
from time import sleep
from typing import override

import pymysql

from subjob.databases.engines.mysql.catalogue import TABLE_FILTER, read_table_attribute
from subjob.databases.engines.mysql.ddl import EXACT_COLLATIONS
from subjob.databases.engines.mysql.driver import errors
from subjob.databases.engines.mysql.replication import is_replica
from subjob.databases.engines.mysql.session_settings import MysqlSession
from subjob.databases.operations.sync_target import SyncOperations
from subjob.databases.operations.table_copy import CDC_PREFIX
from subjob.databases.operations.triggers import (
    DELETE,
    INSERT,
    OPERATION,
    REKEY,
    UNRECORDED_ROWS,
    UPDATE,
    AuditCounters,
    KeyComparison,
    KeyValues,
    Triggers,
    is_cascading,
)
from subjob.errors import ServiceError, TransientError, UsageError
from subjob.schemas.names import TableName
from subjob.schemas.physical import ForeignKey, PhysicalColumn, PhysicalTable, PhysicalType

_REFRESH_ATTEMPTS = 10
_EVENTS = ("insert", "update", "delete")
# Not AUTO_INCREMENT: under innodb_autoinc_lock_mode = 0, its lock on the change table deadlocks writers.
_NEW_ID = f"UUID_SHORT() & {2**63 - 1}"
# A trigger keeps the SQL mode of its creation. A strict mode could reject a key that a writer's mode accepts.
_SET_LENIENT_MODE = "SET SESSION sql_mode = 'NO_ENGINE_SUBSTITUTION'"
_CREATE = "CREATE /*M! OR REPLACE */ TRIGGER"  # a statement that timed out may have worked
_LOCKING_STATEMENTS = (_CREATE, "DROP TRIGGER")
_NEEDS_SUPER = 1419
_ORDINAL_KINDS = (PhysicalType.ENUM, PhysicalType.SET, PhysicalType.BITS)  # sorted by number, not by text
_ALTER_TIME_KEY = ""  # in the counters of a partitioned table, the key of the time of its last ALTER
_PARTITIONS = f"""
    SELECT coalesce(subpartition_name, partition_name, '')
    FROM information_schema.partitions {TABLE_FILTER}"""
_TRIGGER_TIMES = """
    SELECT trigger_name, created FROM information_schema.triggers
    WHERE event_object_schema = :schema AND event_object_table = :name"""


class MysqlTriggers(Triggers):
    db: MysqlSession
    now_sql = "UNIX_TIMESTAMP()"

    @override
    def check_server(self, tables: Sequence[str]) -> None:
        if is_replica(self.db, {self.db.parse_table_name(table).schema for table in tables}):
            raise UsageError(
                f"{self.db.name} is a replica, and the rows that replication brings don't fire its triggers.",
                "Use the primary server as the source. If this one was promoted, run RESET REPLICA ALL.",
                id="cdc.source_is_replica",
                connection=self.db.name,
            )

    @override
    def check_create_privilege(self) -> None:
        # MariaDB checks this privilege before it looks for the trigger; MySQL only at CREATE TRIGGER.
        if self.db.execute("SELECT @@log_bin AND NOT @@log_bin_trust_function_creators").scalar():
            self._run_ddl(f"DROP TRIGGER IF EXISTS {CDC_PREFIX}probe")

    @override
    def check_table(self, table: PhysicalTable) -> None:
        if not table.transactional:
            raise UsageError(
                f"The table {table.name} has no transactions, so a rollback would lose its changes.",
                "Convert it to InnoDB, or leave it out.",
                id="table.not_transactional",
                connection=self.db.name,
                table=table.name,
            )
        if self.db.execute("SELECT @@log_bin AND @@global.binlog_format = 'STATEMENT'").scalar():
            raise UsageError(
                f"{self.db.name} logs statements, so its replicas would number the changes differently.",
                "Set binlog_format to ROW or MIXED.",
                id="cdc.statement_binlog",
                connection=self.db.name,
            )

    @override
    def build_create_change_table(self, table: PhysicalTable) -> list[str]:
        columns = self._build_columns(table, "bigint NOT NULL PRIMARY KEY")
        return [f"CREATE TABLE IF NOT EXISTS {self.get_change_table(table.name)} {columns} ENGINE=InnoDB"]

    @override
    def build_create_triggers(self, table: PhysicalTable) -> list[str]:
        changes = self.get_change_table(table.name)
        if TableName.parse(table.name).schema:  # a trigger runs in the database of its table
            changes = f"{self.db.quote(self.db.default_schema)}.{changes}"

        def build_insert(operation: str, row: str) -> str:
            return self._build_change_insert(table, changes, _NEW_ID, operation, row)

        bodies = {
            "insert": build_insert(INSERT, "NEW"),
            "update": (
                f"IF {self.build_key_equality(table, 'OLD', 'NEW')} THEN\n  {build_insert(UPDATE, 'NEW')};\n"
                f"ELSE\n  {build_insert(REKEY, 'OLD')};\n  {build_insert(INSERT, 'NEW')};\nEND IF"
            ),
            "delete": build_insert(DELETE, "OLD"),
        }
        target = f"ON {self.db.quote_table(table.name)} FOR EACH ROW"
        statements = [_SET_LENIENT_MODE]
        for event, body in bodies.items():
            name = self._build_trigger_name(table.name, event)
            statements.append(f"{_CREATE} {name} AFTER {event.upper()} {target}\n{body}")
        return statements

    @override
    def build_drop_triggers(self, table: str) -> list[str]:
        return [f"DROP TRIGGER IF EXISTS {self._build_trigger_name(table, event)}" for event in _EVENTS]

    def _build_trigger_name(self, table: str, event: str) -> str:
        schema = TableName.parse(table).schema
        return (f"{self.db.quote(schema)}." if schema else "") + f"{self.get_change_table(table)}_{event}"

    @override
    def run_with_lock_timeout(self, statement: str) -> None:
        # The shortest wait for a lock is a second, but MariaDB can limit the whole statement.
        if statement.startswith(_LOCKING_STATEMENTS):
            statement = f"/*M! SET STATEMENT max_statement_time = 0.1 FOR */ {statement}"
        with self.db.override_settings(lock_wait_timeout=1):
            self._run_ddl(statement)

    def _run_ddl(self, statement: str) -> None:
        with self.db.translate_errors():
            try:
                self.db.driver.query(statement)
            except pymysql.MySQLError as error:
                if errors.get_error_code(error) in errors.STATEMENT_TIMEOUT:
                    cause = f"{self.db.name}: the table is in use."
                    raise TransientError(cause, id="table.busy", connection=self.db.name) from None
                if errors.get_error_code(error) == _NEEDS_SUPER:
                    raise ServiceError(
                        f"{self.db.name} has a binary log, so only a user with SUPER may change triggers.",
                        "Ask its administrator to set log_bin_trust_function_creators = 1, "
                        "or to run the SQL that a dry run of cdc-setup prints.",
                        id="cdc.super_privilege_required",
                        connection=self.db.name,
                        status=_NEEDS_SUPER,
                    ) from None
                raise

    @override
    def describe_privileges(self, tables: Sequence[str], managed_tables: Sequence[str]) -> list[str]:
        return [
            "The setup user needs SELECT, INSERT, UPDATE, DELETE, CREATE, DROP and TRIGGER;",
            "with a binary log, also SUPER or log_bin_trust_function_creators. The sync user needs:",
            *(f"GRANT SELECT, TRIGGER ON {self.db.quote_table(table)} TO sync_user;" for table in tables),
            *(f"GRANT SELECT, UPDATE, DELETE ON {table} TO sync_user;" for table in managed_tables),
        ]

    @override
    def build_script(self, statements: Sequence[str]) -> str:
        delimited = "".join(f"{statement} //\n" for statement in ["SET lock_wait_timeout = 1", *statements])
        return f"DELIMITER //\n{delimited}DELIMITER ;\n"

    @override
    def build_binary_equality(self, left: str, right: str) -> str:
        return f"{left} = {right} AND CAST({left} AS BINARY) = CAST({right} AS BINARY)"

    @override
    def read_fingerprint(self, table: str) -> str | None:
        with self.db.override_settings(time_zone="+00:00"):
            created = self.db.query_catalogue(_TRIGGER_TIMES, table).all()
        prefix = self.get_change_table(table)
        creation_times = sorted(str(timestamp) for name, timestamp in created if name.startswith(prefix))
        # Adding a partition also changes that time, so for a partitioned table `audit_table` judges it.
        alter_time = "" if any(self._list_partitions(table)) else self._read_alter_time(table)
        types = [field.native for field in self.db.describe_table(table).fields]  # times have whole seconds
        identity = sha256(repr((creation_times, alter_time, types)).encode()).hexdigest()[:32]
        return identity if len(creation_times) == len(_EVENTS) else None

    def _list_partitions(self, table: str) -> list[str]:
        """A table that is not partitioned has one partition, with an empty name."""
        return list(self.db.query_catalogue(_PARTITIONS, table).scalars())

    def _read_alter_time(self, table: str) -> str:
        with self.db.override_settings(time_zone="+00:00"):
            return str(read_table_attribute(self.db, table, "create_time"))

    @override
    def audit_table(
        self, table: PhysicalTable, pending: str, insert_count: int, previous: AuditCounters
    ) -> tuple[str | None, AuditCounters]:
        """A table or partition has rows without a pending insert if, and only if, it had rows before.

        TRUNCATE breaks that rule, and so does EXCHANGE PARTITION where one side is empty.
        """
        key, changes = self.db.quote_all(table.key), self.get_change_table(table.name)
        inserted = f"SELECT {key} FROM {changes} WHERE {pending} AND {OPERATION} = {INSERT}"
        partitions = self._list_partitions(table.name)
        counters: AuditCounters = {name: 0 for name in partitions if name}  # 1 for those that have rows
        with_old_rows = set()
        for name in partitions:
            partition = f" PARTITION ({self.db.quote(name)})" if name else ""
            rows = f"SELECT 1 FROM {self.db.quote_table(table.name)}{partition}"
            if not self.db.execute(f"{rows} LIMIT 1").first():
                continue
            counters[name] = 1
            has_more_rows = self.db.fetch_all(f"{rows} LIMIT 1 OFFSET {insert_count}")  # the faster test
            if has_more_rows or self.db.fetch_all(f"{rows} WHERE ({key}) NOT IN ({inserted}) LIMIT 1"):
                with_old_rows.add(name)
        had_rows = {name for name, value in previous.items() if value == 1}
        if any(partitions):
            counters[_ALTER_TIME_KEY] = int(re.sub(r"\D", "", self._read_alter_time(table.name)) or 0)
            has_new_partition = counters.keys() > previous.keys()
            if counters[_ALTER_TIME_KEY] != previous.get(_ALTER_TIME_KEY) and not has_new_partition:
                return "it may have been altered", counters
        if had_rows - with_old_rows:
            return "it may have been truncated", counters
        return UNRECORDED_ROWS if with_old_rows - had_rows else None, counters

    @override
    def list_unrecorded_cascades(self, table: str) -> list[ForeignKey]:
        keys = self.db.describe_structure(table).foreign_keys
        cascades = [key for key in keys if is_cascading(key.on_delete) or is_cascading(key.on_update)]
        for key in cascades:
            if not self.db.has_table(key.parent):
                raise UsageError(
                    f"Changes of {key.parent} cascade into {table} without firing its triggers, "
                    f"and the user of {self.db.name} can't see that table.",
                    f"Grant the user privileges on it, or leave {table} out.",
                    id="cdc.hidden_cascade_parent",
                    connection=self.db.name,
                    table=table,
                )
        return cascades

    @override
    def prepare_to_acknowledge(self) -> None:
        self.db.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        if self.db.product == "MariaDB":  # it would turn a long list into a join
            self.db.execute("SET SESSION in_predicate_conversion_threshold = 0")

    # The index is forced because a scan would wait at every change that a writer has not committed yet.

    @override
    def build_delete_changes(self, changes: str, where: str) -> str:
        return f"DELETE {changes} FROM {changes} FORCE INDEX (PRIMARY) WHERE {where}"

    @override
    def build_update_changes(self, changes: str, assignment: str, where: str) -> str:
        return super().build_update_changes(f"{changes} FORCE INDEX (PRIMARY)", assignment, where)

    @override
    def build_key_comparison(self, table: PhysicalTable, comparison: KeyComparison, key: KeyValues) -> str:
        # The server uses no index for a comparison of whole rows, so it is written out column by column.
        *first, last = zip(map(self.db.quote, table.key), self._build_key_literals(table, key), strict=True)
        condition = f"{last[0]} {comparison} {last[1]}"
        for column, value in reversed(first):
            condition = f"({column} {comparison[0]} {value} OR {column} = {value} AND {condition})"
        return condition

    @override
    def _build_key_value(self, field: PhysicalColumn) -> str:
        column = self.db.quote(field.name)
        if field.kind in _ORDINAL_KINDS:
            return f"CAST({column} AS UNSIGNED)"
        if field.kind is PhysicalType.FLOAT:
            return f"CAST({column} AS DOUBLE)"
        is_exact = field.kind in (PhysicalType.INTEGER, PhysicalType.BINARY)
        return column if is_exact else f"CAST({column} AS CHAR)"


class MysqlSyncOperations(SyncOperations):
    db: MysqlSession

    @override
    def read_oldest_transaction_age(self) -> timedelta:
        """InnoDB refreshes its list of transactions only when nobody has read it for 0.1 seconds."""
        if not self.db.try_execute("SELECT 1 FROM information_schema.innodb_buffer_pool_stats"):
            return timedelta()  # it needs the privilege PROCESS, as the list does
        with self.db.override_settings(time_zone="SYSTEM"), self.db.snapshot([]):  # the zone of trx_started
            for _ in range(_REFRESH_ATTEMPTS):
                # The list is fresh if it shows this session's transaction with this very query.
                [(is_fresh, seconds)] = self.db.fetch_all(
                    f"SELECT MAX(LOCATE('{token_hex(8)}', trx_query) > 0), TIMESTAMPDIFF(SECOND, "
                    "MIN(IF(trx_rows_modified > 0, trx_started, NULL)), NOW()) + 1 "
                    "FROM information_schema.innodb_trx"
                )
                if is_fresh:
                    return timedelta(seconds=max(0, seconds or 0))
                sleep(uniform(0.11, 0.3))  # random, so that concurrent loads don't keep the list stale
            [(_, uptime)] = self.db.fetch_all("SHOW GLOBAL STATUS LIKE 'Uptime'")
        return timedelta(seconds=int(uptime) + 1)  # no transaction is older than the server

    @override
    def find_inexact_collation(self, table: str, column: str) -> str:
        collation = self.db.describe_table(table)[column].collation
        return "" if collation in EXACT_COLLATIONS.values() else collation

    @override
    def allow_any_write_order(self) -> AbstractContextManager[None]:
        return self.db.override_settings(foreign_key_checks=0)
