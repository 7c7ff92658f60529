"""Operations on a target of change data capture or of incremental loads: `db.sync_operations`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta

from subjob.databases.access import TableAccess


class SyncOperations:
    def __init__(self, db: TableAccess) -> None:
        self.db = db

    def get_address(self) -> str:
        """Return an identifier of the database that doesn't depend on the URL's user or options."""
        url = self.db.url
        return repr((url.host, url.port, url.database))

    def read_oldest_transaction_age(self) -> timedelta:
        """Only the open transactions of other sessions that this user can see count."""
        return timedelta()

    def find_inexact_collation(self, table: str, column: str) -> str:
        """Return the collation or type that makes the column treat different texts as equal, if any."""
        return ""

    def defer_foreign_keys(self, tables: Sequence[str]) -> None:
        """Prepare the foreign keys among these tables for `allow_any_write_order`."""

    def allow_any_write_order(self) -> AbstractContextManager[None]:
        """Inside a transaction: rows can be written in any order, and deletes don't cascade."""
        return nullcontext()

    def plan_joins(self, by_key: bool) -> None:
        """In this transaction, look rows up by key instead of scanning a table for each part of a backlog."""

    def list_cascade_targets(self, table: str) -> list[str]:
        """Return the tables into which this table's deletes cascade even in `allow_any_write_order`."""
        return []

    def exclude_from_publications(self, table: str) -> None:
        """Keep an internal table from reaching logical replicas, which would stop at its first row."""
