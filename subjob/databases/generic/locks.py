"""Locks on any dialect: a row that a second connection inserts and never commits.

Another run's INSERT of the same key waits for it, and the server removes it when the connection ends.
"""

from concurrent.futures import Future
from hashlib import sha256
from threading import Thread

from subjob.databases.access import TableAccess
from subjob.errors import SubjobError
from subjob.schemas.logical import Column, Schema

LOCKS_TABLE = "etl_locks"
_SCHEMA = Schema([Column("lock_id", length=64, key=True)])
_DDL = f"CREATE TABLE {LOCKS_TABLE} (lock_id VARCHAR(64) NOT NULL PRIMARY KEY)"
_ATTEMPT_TIMEOUT_SECONDS = 0.1  # for each try


class RowLocks:
    def __init__(self, db: TableAccess) -> None:
        """`db` is a writable connection for the locks alone."""
        self._db = db
        self._inserts: dict[str, Future[None]] = {}
        try:
            db.create_table(LOCKS_TABLE, _SCHEMA)
            db.begin()
        except SubjobError as error:
            db.close()
            error.remedy = f"Runs keep their locks in a table. Ask an administrator for it: {_DDL}"
            raise

    def try_lock(self, name: str) -> bool:
        # No portable INSERT has a lock timeout, so it runs in a thread, which each attempt polls.
        if name not in self._inserts:
            if not all(insert.done() for insert in self._inserts.values()):
                return False
            self._inserts[name] = Future()
            Thread(target=self._insert, args=[name], daemon=True).start()
        try:
            self._inserts[name].result(_ATTEMPT_TIMEOUT_SECONDS)
        except TimeoutError:
            return False
        return True

    def _insert(self, name: str) -> None:
        row = {"lock_id": sha256(name.encode()).hexdigest()}
        try:
            self._db.execute(self._db.table(LOCKS_TABLE, _SCHEMA).insert(), row)
            self._inserts[name].set_result(None)
        except Exception as error:
            self._inserts[name].set_exception(error)

    def release(self) -> None:
        """Close the connection now, or as soon as the pending INSERT has ended."""
        if pending := [insert for insert in self._inserts.values() if not insert.done()]:
            pending[0].add_done_callback(lambda _: self._db.close())
        else:
            self._db.close()
