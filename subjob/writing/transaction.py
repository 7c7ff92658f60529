"""One transaction over a step's tables, files and reject files."""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import NamedTuple, Self

from subjob.databases import Database
from subjob.errors import SubjobError
from subjob.files.disk import StagedFiles
from subjob.writing.loads import Plan, RestartError, WriteCounts
from subjob.writing.pending import PendingOutput, PendingTable, group_files, write_file
from subjob.writing.rejects import RejectFile
from subjob.writing.structure.alter_table import begin_with_tables
from subjob.writing.table_writer import TableWriter

_append_lock = threading.Lock()  # an append replaces the file, so two at once would lose the text of one


class DatabaseTransaction(NamedTuple):
    """An open transaction, or a savepoint if the connection already had one."""

    db: Database
    stack: ExitStack  # closing it commits
    is_savepoint: bool
    counts: dict[Plan, WriteCounts]


class OutputTransaction:
    """Use it in a `with` block, which commits on success and rolls back on an error.

    `commit` and `rollback` also end it earlier. It can be used on after either.

    Args:
        write_loads: Writes the pending tables of one connection in this transaction. Only a run knows
            the connections' names, so without one, write tables with `Writer.write_plans`.
        warn: Takes the warnings about pending files.

    Attributes:
        pending: The closed outputs, which the next commit writes.
    """

    def __init__(
        self,
        write_loads: Callable[[str, list[PendingTable]], None] | None = None,
        warn: Callable[[str], None] = lambda message: None,
    ) -> None:
        self._write_loads, self._warn = write_loads, warn
        self._reject_files: dict[RejectFile, None] = {}
        self.committed_tables: dict[str, None] = {}  # also by a commit that failed in a later phase
        self._reset()

    def _reset(self) -> None:
        self.pending: list[PendingOutput] = []
        self._databases: list[DatabaseTransaction] = []
        self._files = StagedFiles()
        self._locks = ExitStack()  # held until the commit or the rollback has ended
        self._before_commit: list[Callable[[], object]] = []
        self._after_commit: list[Callable[[], object]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self.commit()
        else:
            self._abort(error)

    def begin(self, db: Database) -> None:
        """Include the caller's next statements on `db` in this transaction."""
        if not any(transaction.db is db for transaction in self._databases):
            stack, is_savepoint = ExitStack(), db.in_transaction
            stack.enter_context(db.transaction())
            self._databases.append(DatabaseTransaction(db, stack, is_savepoint, {}))

    def write_tables(
        self, db: Database, plans: Sequence[Plan], fill: Callable[[list[TableWriter]], object]
    ) -> list[WriteCounts]:
        """Create or alter the planned tables, call `fill` with a writer for each plan, and return the counts.

        If `fill` raises an error, this call is rolled back. After a `RestartError` it starts again.
        """
        is_savepoint = db.in_transaction
        while True:
            try:
                with ExitStack() as stack:
                    names = stack.enter_context(begin_with_tables(db, plans))
                    writers = [
                        TableWriter(db, plan, plan.load.force, name)
                        for plan, name in zip(plans, names, strict=True)
                    ]
                    fill(writers)
                    counts = {writer.plan: writer.counts for writer in writers}
                    self._databases.append(DatabaseTransaction(db, stack.pop_all(), is_savepoint, counts))
                    return list(counts.values())
            except RestartError as restart:
                prepare_restart = restart.prepare
            prepare_restart()

    def stage_files(self) -> AbstractContextManager[None]:
        """The files that this block writes replace their paths at the commit, in the order of writing."""
        return self._files.collect()

    def add_reject_file(self, rejects: RejectFile) -> RejectFile:
        """It is written before each commit, and after a rollback."""
        self._reject_files[rejects] = None
        return rejects

    def before_commit(self, callback: Callable[[], object]) -> None:
        """Call it in the next commit, once all outputs are written. An error rolls everything back."""
        self._before_commit.append(callback)

    def after_commit(self, callback: Callable[[], object]) -> None:
        """Call it if the next commit succeeds."""
        self._after_commit.append(callback)

    def commit(self) -> None:
        """Do all that can fail, then commit the databases, then rename the files."""
        try:
            self._prepare()
            while self._databases:  # in reverse order, because two may share a connection
                self._commit_database(self._databases.pop())
            self._files.rename_all()
        except BaseException as error:
            self._abort(error)
            raise
        callbacks = self._after_commit
        self._locks.close()
        self._reset()
        for callback in callbacks:
            callback()

    def rollback(self) -> None:
        """Discard everything since the last commit, except the rejects."""
        self._abort(Exception())  # an error ends the context managers without a commit

    def _write_pending(self) -> None:
        files = group_files(self.pending).values()
        if any(first.append for first, *_ in files):
            self._locks.enter_context(_append_lock)
        with self.stage_files():
            for outputs in files:
                write_file(outputs, self._warn)
        tables = [output for output in self.pending if isinstance(output, PendingTable)]
        for connection in dict.fromkeys(table.connection for table in tables):
            assert self._write_loads
            self._write_loads(connection, [table for table in tables if table.connection == connection])

    def _prepare(self) -> None:
        self._write_pending()
        for callback in self._before_commit:
            callback()
        for rejects in self._reject_files:
            rejects.write()
        for transaction in self._databases:
            if not transaction.is_savepoint:  # otherwise the outer transaction may still satisfy them
                transaction.db.check_deferred_constraints()
        self._files.check_renames()

    def _commit_database(self, transaction: DatabaseTransaction) -> None:
        transaction.stack.close()
        self.committed_tables |= {plan.name: None for plan in transaction.counts}

    def _abort(self, error: BaseException) -> None:
        with ExitStack() as cleanup:
            cleanup.callback(self._reset)
            cleanup.push(self._locks)
            cleanup.callback(self._files.discard)
            for transaction in self._databases:
                cleanup.callback(transaction.stack.__exit__, type(error), error, error.__traceback__)
        for rejects in self._reject_files:
            with suppress(SubjobError):  # `error` says more
                rejects.write()
