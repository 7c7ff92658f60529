"""What an incremental load does to its table."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from subjob.databases import Database
from subjob.errors import UsageError
from subjob.writing.cursors import Cursor, find_cursor, read_cursors
from subjob.writing.history import History
from subjob.writing.loads import IfExists


@dataclass(frozen=True)
class Increment:
    """The settings of a run that reads only what is new."""

    if_exists: IfExists
    history: History
    started_at: datetime  # before anything was read, in the context's time zone
    overlap: timedelta

    def start(
        self, db: Database, table: str, source: str, column: str, *identity: object
    ) -> tuple[Cursor, IfExists]:
        """Return the cursor to read from, and the mode to write in."""
        if self.if_exists == "append" or self.history.close_missing:
            raise UsageError(
                "since reads only some rows, and some twice, so it can't append or use close_missing.",
                "Set if_exists to upsert, or leave since out.",
                id="parameter.conflict",
                parameter="since",
            )
        cursor = find_cursor(db, table, source, column, *identity)
        if cursor.is_ahead_of_clock(self.started_at.tzinfo or UTC):
            cursor = cursor.reset()
        if self.if_exists == "replace":
            return cursor.reset(), "replace"
        # This load has made the table, also if it had other columns or another filter then.
        has_cursor = any(stored.source == cursor.source for stored in read_cursors(db, table))
        if self.if_exists == "fail" and (has_cursor or not db.has_table(table)):
            return cursor, "upsert"
        return cursor, self.if_exists
