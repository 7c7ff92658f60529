"""Deletes a large backlog from the source while the target applies it. The target commits first."""

from collections.abc import Collection, Mapping
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress

from subjob.cdc.change_ids import ChangeIdSet
from subjob.databases import Database, connect
from subjob.errors import SubjobError


class EarlyPurge:
    """This only saves time. After any error it is rolled back, and the changes are acknowledged as usual."""

    def __init__(self) -> None:
        self._change_ids: Mapping[str, ChangeIdSet] = {}
        self._may_commit: Future[None] = Future()
        self._purger = ThreadPoolExecutor(1, "subjob-purger")

    def close(self) -> None:
        self._may_commit.cancel()
        self._purger.shutdown()

    def begin(self, source: Database, change_ids: Mapping[str, ChangeIdSet]) -> None:
        """Only for tables with one subscriber, because another subscriber's sync would wait for the locks."""
        if change_ids and not source.triggers.pause_seconds:  # otherwise the writers would wait too
            self._change_ids = change_ids
            self._committed = self._purger.submit(self._purge_changes, source)

    def finish(self, bits: Mapping[str, int]) -> Collection[str]:
        """Commit if all its tables are in `bits`, with the same subscribers. Return the purged tables."""
        if not self._change_ids:
            return ()
        if all(bits.get(table) == ids.bits for table, ids in self._change_ids.items()):
            self._may_commit.set_result(None)
        else:
            self._may_commit.cancel()
        return self._change_ids if self._committed.result() else ()

    def _purge_changes(self, source: Database) -> bool:
        with suppress(SubjobError, CancelledError), connect(source.url, source.name, writable=True) as db:
            db.triggers.prepare_to_acknowledge()
            with db.transaction():
                for ids in self._change_ids.values():
                    for statement in ids.iter_acknowledge_statements(db, ids.bits, ids.bits):
                        if self._may_commit.cancelled():
                            raise CancelledError
                        db.execute(statement)
                self._may_commit.result()
            return True
        return False
