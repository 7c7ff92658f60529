"""Finding the surrogate key that a dimension's member had on a given date."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date, datetime, time
from typing import Any

from subjob.errors import InputError, UsageError
from subjob.rows.operations.lookups import Lookup
from subjob.rows.outputs import to_table
from subjob.rows.readers.database import connect_for_reading, read_table
from subjob.rows.readers.source import SourceReader
from subjob.rows.row import Columns, Row, list_column_names, source_of
from subjob.rows.step import get_current_step
from subjob.schemas.clock import to_monotonic_local
from subjob.writing import History
from subjob.writing.pending import PendingTable


class SurrogateKeys:
    """The versions in a table that `if_exists="history"` fills. Their keys and dates are held in memory.

    Args:
        key: The columns of the business key.
        unknown: The surrogate key for whatever is not found. Its row is added if the table lacks it.
        columns: The table's own names for `surrogate_key`, `valid_from` and `valid_to`.
    """

    def __init__(
        self,
        connection: str,
        table: str,
        key: Columns,
        *,
        unknown: int | None = None,
        columns: Mapping[str, str] | None = None,
    ) -> None:
        self._step, self._table, self._unknown = get_current_step(), table, unknown
        self._zone = self._step.host.zone
        with connect_for_reading(connection, table) as db:
            roles = History(columns=columns or {}).get_role_columns(db.describe_table(db.find_table(table)))
            if "surrogate_key" not in roles:
                raise UsageError(
                    f"{table} has no surrogate key.",
                    'Name it: columns={"surrogate_key": "NAME"}.',
                    id="dimension.surrogate_key_missing",
                    table=table,
                )
            version_columns = [roles[role] for role in ("surrogate_key", "valid_from", "valid_to")]
            self._surrogate_column, self._from_column, self._to_column = version_columns
            source = read_table(db, table, [*list_column_names(key), *version_columns], (), ())
        with self._step.count_rows_as("lookup"):
            versions = list(SourceReader(source)())
        self._versions: Lookup[list[Row]] = Lookup(versions, key, "all", False, source.name)
        if unknown is None:
            return
        member = next((row for row in versions if row[self._surrogate_column] == unknown), None)
        if member is None:
            self._add_unknown_member(connection, unknown)
        elif unknown > 0 and any(member[name] is not None for name in list_column_names(key)):
            raise UsageError(
                f"unknown={unknown} is the surrogate key of a real member of {table}: {source_of(member)}.",
                "Set unknown to a number under 1, such as -1. If that row does stand for unknown members, "
                f"set its {', '.join(list_column_names(key))} to NULL.",
                id="dimension.unknown_key_in_use",
                table=table,
                parameter="unknown",
            )

    def _add_unknown_member(self, connection: str, unknown: int) -> None:
        """Add it once, although a step may use one dimension in several roles, and other steps add it too."""
        table, column = self._table, self._surrogate_column
        if (member := (connection.lower(), table, unknown)) in self._step.unknown_members:
            return
        self._step.unknown_members.add(member)
        with to_table(connection, table, if_exists="append") as output:
            output.write({column: unknown})
        pending = self._step.transaction.pending[-1]
        assert isinstance(pending, PendingTable)
        pending.load = replace(pending.load, is_repeatable=True)
        pending.is_redundant = lambda db: db.has_rows(
            db.find_table(table), f"{db.quote(column)} = {unknown:d}"
        )

    def current(self, key: Any) -> int:
        return self.as_of(key, datetime.now(self._zone))

    def as_of(self, key: Any, moment: date | None) -> int:
        """The surrogate key at that moment. A date means the end of that day, and None finds nothing."""
        matches = self._find_valid_versions(key, moment) if moment else []
        if len(matches) > 1:
            raise InputError(
                f"Two versions are valid at once: {source_of(matches[0])}, and {source_of(matches[1])}.",
                f"Set {self._to_column} of the older one to {self._from_column} of the newer one.",
                id="history.overlapping_versions",
                table=self._table,
            )
        if matches:
            return int(matches[0][self._surrogate_column])
        if self._unknown is None:
            raise InputError(
                f"{self._table} has no version of a key for that date.",
                "Load the dimension first, or give a key for such rows, as in unknown=-1.",
                id="dimension.member_not_found",
                table=self._table,
            )
        self._step.counts["unknown_members"] += 1
        return self._unknown

    def _find_valid_versions(self, key: Any, effective_date: date) -> list[Row]:
        """A key's first version also stands for the time before the dimension's first load."""
        versions, timestamp = self._versions.get(key) or [], self._to_local_time(effective_date, time.max)
        starts = [self._to_local_time(row[self._from_column] or datetime.min) for row in versions]
        timestamp = max(timestamp, min(starts, default=timestamp))
        return [
            row
            for row, start in zip(versions, starts, strict=True)
            if start <= timestamp < self._to_local_time(row[self._to_column] or datetime.max)
        ]

    def _to_local_time(self, value: date, time_of_day: time = time.min) -> datetime:
        """Convert to the context's zone, as history does for `valid_from`."""
        if isinstance(value, datetime):
            return to_monotonic_local(value, self._zone) if value.tzinfo or value.fold else value
        if isinstance(value, date):
            return datetime.combine(value, time_of_day)
        raise UsageError(
            f"A {type(value).__name__} is not a date.",
            "Read the column as a date, with a schema.",
            id="dimension.not_a_date",
            table=self._table,
        )
