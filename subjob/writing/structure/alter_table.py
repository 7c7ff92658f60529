"""Creating and altering tables together with their rows, so that a load that fails leaves no trace."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial

from subjob.databases import Database
from subjob.errors import SubjobError, TransientError, UsageError
from subjob.schemas.physical import PhysicalColumn, PhysicalTable
from subjob.sources.tables import TextSource
from subjob.writing.loads import Plan
from subjob.writing.structure.widening import widen_table


@contextmanager
def begin_with_tables(db: Database, plans: Sequence[Plan]) -> Iterator[list[str]]:
    """Open a transaction in which the tables are as planned. Yield the name to write each plan's rows to."""
    first = plans[0]
    prefers_work_table = isinstance(first.source, TextSource) or not db.has_transactional_ddl
    if len(plans) == 1 and first.is_new and prefers_work_table:
        # The indexes are built after the rows, which is faster. The table appears when it is complete.
        with _build_new_table(db, first.table) as name:
            yield [name]
        return
    # PostgreSQL can't use an enum's new label in the transaction that adds it.
    adds_labels = any(field.labels for plan in plans for field in plan.wider_columns)
    # Without savepoints, a widening that the engine refuses would end the load's transaction.
    may_abort = not db.has_savepoints and any(plan.wider_columns for plan in plans)
    with ExitStack() as undo:
        if db.has_transactional_ddl and not (adds_labels or may_abort):
            with db.transaction():
                for plan in plans:
                    _alter_table(db, plan)
                yield [plan.name for plan in plans]
        else:
            for plan in plans:
                _alter_table(db, plan, undo)
            with db.transaction():
                yield [plan.name for plan in plans]
        undo.pop_all()


def _alter_table(db: Database, plan: Plan, undo: ExitStack | None = None) -> None:
    """Create the table, or add and widen its columns. `undo` gets the statements that revert this."""

    def run(statements: list[str], undo_statements: list[str]) -> None:
        _run_ddl(db, statements)
        if undo:
            undo.callback(_try_undo, partial(_run_ddl_atomically, db, undo_statements))

    name = db.quote_table(plan.name)
    if plan.is_new:
        with _add_table_to_errors(plan.name):
            run(db.ddl.build_bare_create_statements(plan.table), [f"DROP TABLE {name}"])
            _run_ddl(db, db.ddl.build_post_load_statements(plan.table))
    for field in plan.new_columns:
        run([db.ddl.build_add_column(plan.name, field)], [db.ddl.build_drop_column(plan.name, field.name)])
        _run_ddl(db, db.ddl.build_post_add_column(plan.name, field))
    for name in plan.retyped_names:
        old_field = db.describe_table(plan.name)[name]
        _retype_column(db, plan.name, plan.table[name])
        if undo:
            undo.callback(_try_undo, partial(_retype_column, db, plan.name, old_field))
    if wider_columns := [field for field in plan.wider_columns if field.name not in plan.retyped_names]:
        # An earlier plan may have widened it.
        stored = db.alter_operations.resolve_labels(db.describe_table(plan.name))
        wide = widen_table(db, stored, wider_columns, is_native=True)
        if changed := [field for field in wide.fields if field != stored[field.name]]:
            _widen_columns(db, stored, changed, undo)


def _widen_columns(
    db: Database, stored: PhysicalTable, changed: list[PhysicalColumn], undo: ExitStack | None
) -> None:
    """A view or a missing privilege can prevent this. The load then fails only if a value doesn't fit."""
    try:
        _run_ddl_atomically(db, db.alter_operations.build_alter_columns(stored, changed))
    except TransientError:
        raise
    except SubjobError:
        return
    if undo:
        old_fields = [stored[field.name] for field in changed]
        narrow = db.alter_operations.build_alter_columns(stored.replace_fields(changed), old_fields)
        undo.callback(_try_undo, partial(_run_ddl_atomically, db, narrow))


def _retype_column(db: Database, table: str, field: PhysicalColumn) -> None:
    """Change the type of a column that holds only NULL. Otherwise its numbers would be stored as text."""
    try:
        _run_ddl_atomically(db, db.alter_operations.build_retype_null_column(db.describe_table(table), field))
    except TransientError:
        raise
    except SubjobError as error:
        raise UsageError(
            f"Table {table}, column {field.name}, has held only NULL, and can't take the type "
            f"{db.ddl.build_type(field)} of its first values. {error.cause}",
            "Change the column's type, or give a schema_file that declares it as text.",
            id="column.retype_failed",
            table=table,
            column=field.name,
        ) from None


def _run_ddl(db: Database, statements: list[str]) -> None:
    _check_ddl_allowed(db)
    with db.apply_write_settings(()):
        db.run_ddl(statements)


def _run_ddl_atomically(db: Database, statements: list[str]) -> None:
    with db.transaction() if db.has_transactional_ddl else nullcontext():
        _run_ddl(db, statements)


def _check_ddl_allowed(db: Database) -> None:
    if db.in_transaction and not db.has_transactional_ddl:
        raise UsageError(
            f"{db.name}: {db.product} can't create or alter a table inside a transaction.",
            "Create the table, with all its columns, before the transaction starts.",
            id="transaction.ddl_unsupported",
            connection=db.name,
        )


def _try_undo(revert: Callable[[], None]) -> None:
    with suppress(SubjobError):  # the error that led here says more
        revert()


@contextmanager
def _build_new_table(db: Database, table: PhysicalTable) -> Iterator[str]:
    _check_ddl_allowed(db)
    with ExitStack() as stack:
        with _add_table_to_errors(table.name):
            name = stack.enter_context(db.copy_operations.create_table_atomically(table))
        yield name
        with _add_table_to_errors(table.name):
            stack.close()


@contextmanager
def _add_table_to_errors(table: str) -> Iterator[None]:
    """A server's error about DDL seldom names the table."""
    try:
        yield
    except SubjobError as error:
        error.cause = f"Table {table}, in {error.cause}"
        raise
