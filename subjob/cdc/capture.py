"""Creates the triggers and the change table of one table, without blocking its writers."""

from collections.abc import Iterable

import tenacity

from subjob.databases import Database
from subjob.databases.operations.triggers import METADATA_COLUMNS
from subjob.errors import LockedError, TransientError
from subjob.schemas.physical import PhysicalTable

DEFAULT_WAIT_SECONDS = 30.0


def build_install_statements(db: Database, table: PhysicalTable) -> tuple[list[str], list[str]]:
    """Return the statements that create the change table and those that create the triggers, if needed."""
    triggers = db.triggers
    triggers.check_table(table)
    if has_same_key(db, table):
        if triggers.read_fingerprint(table.name):
            return [], []
        return triggers.build_drop_triggers(table.name), triggers.build_create_triggers(table)
    has_change_table = db.has_table(triggers.get_change_table(table.name))
    cleanup = build_remove_statements(db, table.name) if has_change_table else []
    return [*cleanup, *triggers.build_create_change_table(table)], triggers.build_create_triggers(table)


def build_remove_statements(db: Database, table: str) -> list[str]:
    change_table = db.triggers.get_change_table(table)
    # The triggers go first: without its change table, a trigger would make every write fail.
    return [*db.triggers.build_drop_triggers(table), f"DROP TABLE IF EXISTS {change_table}"]


def has_same_key(db: Database, table: PhysicalTable) -> bool:
    """Whether there is a change table, and it was created for the table's current primary key."""
    if not db.has_table(db.triggers.get_change_table(table.name)):
        return False
    column = db.triggers.build_key_column
    recorded = db.describe_table(db.triggers.get_change_table(table.name)).fields[len(METADATA_COLUMNS) :]
    return list(map(column, recorded)) == [column(table[name]) for name in table.key]


def install_triggers(db: Database, table: PhysicalTable, wait_seconds: float = DEFAULT_WAIT_SECONDS) -> None:
    """Create the change table and the triggers, if they are missing."""
    table_statements, trigger_statements = build_install_statements(db, table)
    run_with_lock_timeout(db, table.name, table_statements, wait_seconds)
    if trigger_statements:  # MySQL would create them without the privileges, and then every write would fail
        db.check_privileges(read=[table.name], append=[db.triggers.get_change_table(table.name)])
    run_with_lock_timeout(db, table.name, trigger_statements, wait_seconds)


def run_with_lock_timeout(db: Database, table: str, statements: Iterable[str], wait_seconds: float) -> None:
    """Run each statement with a short lock timeout, and retry it for up to `wait_seconds`."""
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: isinstance(error, TransientError) and db.is_alive()),
        wait=tenacity.wait_random(0.2, 0.6),  # the writers catch up meanwhile
        stop=tenacity.stop_after_delay(wait_seconds),
    )
    try:
        for statement in statements:
            retrying(db.triggers.run_with_lock_timeout, statement)
    except tenacity.RetryError:
        raise LockedError(
            f"Open transactions blocked {table} in {db.name} for wait_seconds={wait_seconds:g}.",
            "Retry when they have ended, or increase wait_seconds. Completed tables are kept.",
            id="table.busy",
            table=table,
            connection=db.name,
        ) from None
