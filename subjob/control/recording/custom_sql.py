"""The writes that user code in a step or a job makes on a connection."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import sqlalchemy as sa

from subjob.control.recording.effects import claim_effects, record_table_writes, release_effects
from subjob.control.recording.sql_effects import is_table_write
from subjob.control.recording.step_record import ANY_TABLE, TableId, TableWrite, WriteMode
from subjob.control.scopes import CallScope, active_scope, get_current_scope
from subjob.databases import Database
from subjob.databases.session import Session
from subjob.rows.step import get_active_step


@contextmanager
def suspend_custom_sql() -> Iterator[None]:
    """Subjob takes the connections in this block for writes that it records itself."""
    custom_sql = get_current_scope().custom_sql
    was_suspended, custom_sql.is_suspended = custom_sql.is_suspended, True
    try:
        yield
    finally:
        custom_sql.is_suspended = was_suspended


def claim_custom_sql(scope: CallScope, connection: str, tables: Iterable[str]) -> None:
    custom_sql = scope.custom_sql
    if _is_user_code(scope):
        if connection not in custom_sql.effects:
            custom_sql.effects[connection] = claim_effects("sql", [connection])
        custom_sql.tables.setdefault(connection, set()).update(tables)


def commit_before_sql(connection: str) -> None:
    """User code's SQL must see the closed outputs, unless it handles a failure."""
    scope, step = active_scope.get(), get_active_step()
    if scope and step and _is_user_code(scope) and sys.exception() in (None, scope.initial_exception):
        step.commit_before_table_read(connection, None)


def guard_custom_write(db: Session, statement: str | sa.Executable | None) -> AbstractContextManager[None]:
    """Claim a write by the running call's own code, and record whether it commits."""
    scope = active_scope.get()
    if not scope or not _is_user_code(scope) or not isinstance(db, Database):
        return nullcontext()
    commit_before_sql(db.name)
    custom_sql = scope.custom_sql
    is_recorded = bool(custom_sql.effects) and (custom_sql.has_committed or db in custom_sql.uncommitted)
    if is_recorded or (statement is not None and not is_table_write(db, statement)):
        return nullcontext()
    return _track_commit(scope, db)


@contextmanager
def _track_commit(scope: CallScope, db: Database) -> Iterator[None]:
    custom_sql = scope.custom_sql

    def end_transaction(is_committed: bool) -> None:
        custom_sql.uncommitted.discard(db)
        custom_sql.has_committed |= is_committed

    if not custom_sql.effects:  # a job, or a step that has the connection from its job
        claim_custom_sql(scope, db.name.lower(), ())
    yield
    if db.in_transaction:
        custom_sql.uncommitted.add(db)
        db.add_transaction_listener(end_transaction)
    else:
        custom_sql.has_committed = True


def _is_user_code(scope: CallScope) -> bool:
    return scope.record.kind in ("user_step", "job") and not (scope.custom_sql.is_suspended or scope.is_dry)


def release_custom_sql(scope: CallScope) -> None:
    """Release the claims of a failed call, unless a write has committed or it has called `note_change`."""
    if not scope.custom_sql.has_committed:
        for effects in scope.custom_sql.effects.values():
            release_effects(effects)


def record_custom_sql(scope: CallScope) -> None:
    """Call this when the step's function has returned."""
    writers = scope.context.writers
    for connection, tables in scope.custom_sql.tables.items():
        with writers.lock:
            db = writers.get_database(scope.context.url(connection))
            modes: dict[str, WriteMode] = dict.fromkeys(tables or [ANY_TABLE], "update")
            record_table_writes(connection, db, modes, scope.custom_sql.effects[connection])
    if scope.record.kind == "flow_step":
        recorded_tables = {write.table for write in scope.record.table_writes}
        for _, name, connection in [entry for entry in scope.record.lineage if entry.kind == "write_table"]:
            if (table := TableId.from_name(scope.context.url(connection), name)) not in recorded_tables:
                scope.record.table_writes.add(write := TableWrite(table, "update"))
                scope.run.write_labels.record_commit(write)
