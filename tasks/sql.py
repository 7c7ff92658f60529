"""SQL steps for job authors. Each takes the name of a connection.

Those that write share the run's connection to that database, so they join a transaction that the job
opens with `current_context().writer(name).transaction()`. In a dry run they do nothing.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from subjob.control import current_context, note_change, report_text, step
from subjob.control.monitoring.lineage import record_sql_tables, record_tables_read
from subjob.control.recording.sql_effects import guard_procedure, guard_script
from subjob.control.scopes import CallScope, get_current_scope
from subjob.databases import statements
from subjob.databases.scripts import ScriptRun
from subjob.databases.sql_rules import ProcedureResult, RowDicts
from subjob.databases.statements import Filter
from subjob.schemas import Schema


@step(retry=True)
def select_rows(
    connection: str,
    table: str,
    columns: Sequence[str] | Schema | None = None,
    where: Iterable[Filter] | Mapping[str, Any] = (),
    order_by: Sequence[str] = (),
    limit: int | None = None,
) -> RowDicts:
    """Read the committed rows of a table or view. Names are checked against the catalogue; values are bound.

    Args:
        columns: Their names, or a schema. Default: all.
        where: Filters such as `("ltv", ">", 100)`, or a dict of the values that columns must equal.
        order_by: Column names; `-ltv` sorts from the highest.
    """
    names = columns.names if isinstance(columns, Schema) else columns
    with current_context().connect(connection) as db:
        record_tables_read(connection, table)
        return statements.fetch_rows(db, table, statements.select(db, table, names, where, order_by, limit))


@step
def execute(connection: str, statement: str, values: Mapping[str, Any] | None = None) -> int:
    """Run a statement or a script, with `values` bound to its `:names`. Return how many rows it changed."""
    if get_current_scope().is_dry:
        report_text(f"Dry run: what would run on {connection}", statement)
        return 0
    with current_context().writers.lock:  # steps that run at the same time share the connection
        db = current_context().writer(connection)
        run = ScriptRun(db, values)
        with guard_script(connection, db, statement, run):
            try:
                results = run.run(statement, "The statement")
            finally:
                record_commits(connection, run)
                record_sql_tables(db, statement, has_written=bool(run.committed_writes) or db.in_transaction)
    return sum(result.row_count or 0 for result in results if result.is_write)


def record_commits(connection: str, run: ScriptRun) -> None:
    if run.committed_writes:
        note_change(f"{connection}: {len(run.committed_writes):,} statement(s)")


@step
def call_procedure(connection: str, procedure: str, *arguments: Any) -> ProcedureResult:
    """Call a stored procedure with the values of its IN and INOUT parameters, in their order."""
    if get_current_scope().is_dry:
        report_text(f"Dry run: what would be called on {connection}", procedure)
        return ProcedureResult({}, [])
    with current_context().writers.lock:
        db = current_context().writer(connection)
        with guard_procedure(connection, db, procedure):
            result = db.sql_rules.call_procedure(procedure, arguments)
    note_change(f"{connection}: whatever {procedure} changes")
    return result


@step
def last_inserted_id(connection: str) -> int:
    """Return the id of the row that `execute` last inserted. Other sessions' inserts don't affect it."""
    scope = get_current_scope()
    if scope.is_dry:
        return 0
    insert = _find_last_write(scope, connection)
    if insert and insert.record is insert.previous_record:  # it was skipped, so the connection doesn't know
        if insert.record.inserted_id is None:
            scope.run.recorder.replay.refuse(
                f"the id of the row that {insert.name} inserted was not recorded",
                id="resume.inserted_id_missing",
                step=insert.name,
            )
        return insert.record.inserted_id
    inserted_id = statements.read_last_inserted_id(current_context().writer(connection))
    if insert:
        insert.record.inserted_id = inserted_id
        if not insert.open_transactions:
            scope.run.recorder.save(insert)
    return inserted_id


def _find_last_write(scope: CallScope, connection: str) -> CallScope | None:
    """Return the latest SQL step that has written on this connection."""
    for caller in scope.iter_callers():
        for child in reversed(list(caller.children.values())):
            for call in reversed(list(child.walk())):
                is_sql_step = call.record.kind == "utility_step" and call.record.status == "completed"
                if is_sql_step and call.record.table_writes and connection.lower() in call.record.connections:
                    return call
    return None


@step(retry=True)
def list_tables(connection: str, schema: str = "") -> list[str]:
    """Return the tables of a schema, or of the default one. Every other step accepts these names."""
    with current_context().connect(connection) as db:
        return db.list_tables(schema)


@step(retry=True)
def list_columns(connection: str, table: str) -> Schema:
    with current_context().connect(connection) as db:
        return db.read_schema(db.find_table(table))
