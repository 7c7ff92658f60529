"""The statements that keep versions of rows: a slowly changing dimension of type 2."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy

from subjob.databases.operations.merge import MatchCounts, Merge
from subjob.databases.value_errors import format_key


class VersionOperations:
    """Works on the rows that `merge` has staged. A key's current version is its row with no `valid_to`."""

    def __init__(self, merge: Merge, valid_to: str) -> None:
        self.merge, self.db, self.table, self.valid_to = merge, merge.db, merge.table, valid_to
        self._staged_key = merge.build_column_list(merge.key)
        self._current = copy(merge)
        self._current.join_condition += f" AND t.{self.db.quote(valid_to)} IS NULL"

    def check_unique_keys(self) -> None:
        self.merge.check_unique_keys()

    @contextmanager
    def select_changed(self, names: Sequence[str], compared: Sequence[str]) -> Iterator[VersionOperations]:
        """Yield the operations on just the staged rows that have no current version equal in `compared`."""
        changed, selector = type(self.merge)(self.db, self.table, self.merge.key), copy(self._current)
        selector.target = changed.staging_table
        selector.join_condition += f" AND NOT ({self.merge.build_change_predicate(compared)})"
        with changed.stage_rows(names, lambda: self.db.execute(selector.build_insert(names)).rowcount):
            yield VersionOperations(changed, self.valid_to)

    def close_changed(self, compared: Sequence[str]) -> int:
        """Give the staged `valid_to` to each current version that differs in one of these columns."""
        return self.update_current([self.valid_to], compared)

    def find_backdated(self, dated_by: str, compared: Sequence[str]) -> str | None:
        """Return a staged key that differs in these columns, and has a version with a later `dated_by`."""
        date, key = self.db.quote(dated_by), self._staged_key
        is_changed = self._build_any(self.merge.build_change_predicate(compared))
        groups = f"GROUP BY {key} HAVING MAX(s.{date}) < MAX(t.{date}) AND {is_changed}"
        row = self.db.fetch_first(key, f"{self.merge.build_join()} {groups}")
        return format_key(self.merge.key, row) if row else None

    def postpone_versions(self, valid_from: str, dated_by: str, compared: Sequence[str], start: str) -> int:
        """Move to `start` the new versions that would rewrite the past, and return their number.

        These are the staged rows that differ in `compared` or have no current version, and whose date has
        not advanced. A row with an older date than the stored one is left for the caller to reject.
        """
        merge, quote = self.merge, self.db.quote
        begin, end, date, key = quote(valid_from), quote(self.valid_to), quote(dated_by), self._staged_key
        last_change = f"MAX(COALESCE(t.{end}, t.{begin}))"
        value = self.db.ddl.build_value(self.table[valid_from], start)
        new_start = f"CASE WHEN {last_change} > {value} THEN {last_change} ELSE {value} END"
        is_changed = f"t.{end} IS NULL AND ({self.merge.build_change_predicate(compared)})"
        query = (
            f"SELECT {key}, {new_start}, {new_start} FROM {merge.build_join()} GROUP BY {key} "
            f"HAVING (COUNT(*) = COUNT(t.{end}) OR {self._build_any(is_changed)}) "
            f"AND (MAX(s.{date}) = MAX(t.{date}) "
            f"OR MAX(t.{date}) IS NULL AND MAX(s.{begin}) = MAX(t.{begin}) "
            f"OR MAX(s.{begin}) < {last_change} "
            f"AND (MAX(s.{begin}) >= MAX(t.{begin}) OR MAX(s.{date}) > MAX(t.{date})))"
        )
        postponed = type(merge)(self.db, self.table, merge.key)
        postponed.from_clause = merge.staging_table  # so that its UPDATE changes the staged rows
        with postponed.stage_query([*merge.key, valid_from, self.valid_to], query) as key_count:
            if key_count:
                self.db.execute(postponed.build_update([valid_from, self.valid_to], "1 = 1"))
            return key_count

    @staticmethod
    def _build_any(condition: str) -> str:
        return f"MAX(CASE WHEN {condition} THEN 1 ELSE 0 END) = 1"

    def count_matches(self, names: Sequence[str]) -> MatchCounts:
        """Count the current versions of the staged keys, by whether they differ in these columns."""
        return self._current.count_matches(names)

    def update_current(self, names: Sequence[str], compared: Sequence[str]) -> int:
        """Set these columns in each current version that differs in one of the `compared` columns."""
        return self._update(self._current, names, compared)

    @contextmanager
    def carry_over_columns(self, names: Sequence[str]) -> Iterator[None]:
        """Each version that the block adds gets the values of the one that it ends, in these columns."""
        previous = type(self.merge)(self.db, self.table, self.merge.key)
        columns = [*previous.key, *names]
        query = f"SELECT {previous.build_column_list(columns, 't')} FROM {self._current.build_join()}"
        with previous.stage_query(columns, query):
            yield
            self._update(VersionOperations(previous, self.valid_to)._current, names, names)

    def overwrite_columns(self, names: Sequence[str]) -> int:
        """Set these columns in all the versions of each key."""
        return self._update(self.merge, names, names)

    def _update(self, merge: Merge, changed: Sequence[str], compared: Sequence[str]) -> int:
        if not compared:
            return 0
        return self.db.execute(merge.build_update(changed, merge.build_change_predicate(compared))).rowcount

    def insert_versions(self, names: Sequence[str], numbered: str = "", last_number: int = 0) -> int:
        """Insert the rows that have no current version. `numbered` counts on from `last_number`."""
        merge = self._current
        if not numbered:
            return self.db.execute(merge.build_insert(names)).rowcount
        number = f"{last_number} + ROW_NUMBER() OVER (ORDER BY {self._staged_key})"
        query = merge.build_new_rows_query(f"{number}, {merge.build_column_list(names)}")
        columns = self.db.quote_all([numbered, *names])
        return self.db.execute(f"INSERT INTO {merge.target} ({columns}) {query}").rowcount

    def close_missing(self, timestamp_sql: str, where: str) -> int:
        """Close the rows that meet the condition, and whose key is not staged. `timestamp_sql` is SQL."""
        update = f"UPDATE {self.merge.from_clause} SET {self.db.quote(self.valid_to)} = {timestamp_sql}"
        return self.db.execute(f"{update} WHERE {where} AND {self.merge.build_unstaged_predicate()}").rowcount

    def find_first_difference(self, names: Sequence[str]) -> tuple[str, list[str]] | None:
        """Return a staged key whose current version has other values, and the columns that differ."""
        return self._current.find_first_difference(names)
