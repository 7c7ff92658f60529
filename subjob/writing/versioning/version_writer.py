"""Writing a source's rows as versions, for `if_exists=history`."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa

from subjob.databases.base import Batches
from subjob.databases.operations.merge import MatchCounts
from subjob.databases.operations.versions import VersionOperations
from subjob.databases.value_errors import format_key
from subjob.errors import InputError
from subjob.schemas import Schema
from subjob.schemas.clock import to_utc
from subjob.schemas.physical import PhysicalColumn, PhysicalType, to_logical_column
from subjob.writing.cursors import Cursor
from subjob.writing.guards import check_not_emptied
from subjob.writing.table_writer import TableWriter
from subjob.writing.versioning.history_records import find_history_record, store_history_record
from subjob.writing.versioning.utc_migration import migrate_utc_versions
from subjob.writing.versioning.version_times import convert_effective, format_version_time, needs_conversion


class VersionWriter:
    """One load into a history table, inside the caller's transaction."""

    def __init__(self, writer: TableWriter) -> None:
        self.writer, self.db, self.plan, self.table = writer, writer.db, writer.plan, writer.table
        self.history = self.plan.history
        self.roles = self.history.get_role_columns(self.table)
        self.valid_from, self.valid_to = self.roles["valid_from"], self.roles["valid_to"]
        self.merge = writer.build_merge(self.plan.key)
        # A staged row without a date would end no version.
        required_end = replace(self.table[self.valid_to], nullable=False)
        self.merge.table = self.merge.table.replace_fields([required_end])
        self.start = self._find_start()

    def write(self, batches: Batches) -> None:
        history, written = self.history, self.writer.counts
        stored_names = (name for name in self.plan.columns.values() if not self.table[name].generated)
        names = [name for name in stored_names if name != self.valid_from]
        values = [name for name in names if name not in (*self.plan.key, history.effective)]
        tracked = [name for name in values if name not in history.overwrite]
        added = [*names, self.valid_from, *filter(None, [self.roles.get("is_current")])]
        # The column in which a version keeps the date that the source gave it
        effective_column = next((name for name in names if name == history.effective), self.valid_from)
        rows_before, has_rows = self._count_current(), self.db.has_rows(self.merge.table.name)
        record = find_history_record(self.db, self.plan.name)
        if has_rows and record and not record.is_stored and effective_column != self.valid_from:
            migrate_utc_versions(self.writer, effective_column, self.valid_from, self.valid_to)
        staged = [*added, self.valid_to]
        with self._stage_rows(staged, self._add_version_columns(batches, names)) as versions:
            versions.check_unique_keys()
            # Most rows of a load are unchanged, so only one join should read them all.
            with versions.select_changed(staged, values) if has_rows else nullcontext(versions) as changed:
                if has_rows:
                    self._check_dates(changed, effective_column, tracked)
                carried = self._list_carried_columns(names)
                with changed.carry_over_columns(carried) if carried else nullcontext():
                    written.closed = changed.close_changed(tracked)
                    if effective_column != self.valid_from:
                        changed.update_current([effective_column], history.overwrite)
                    written.updated = versions.overwrite_columns(history.overwrite)
                    written.inserted = changed.insert_versions(added, *self._read_highest_surrogate_key())
            if history.close_missing and not written.rejected:  # a rejected row's key is not missing
                end = self.table[self.valid_to]
                end_sql = self.db.ddl.build_value(end, self._format_start(end))
                written.closed += versions.close_missing(end_sql, self.build_current_predicate())
            if self.writer.must_compare and values:
                self.writer.check_no_difference(versions.find_first_difference(values))
            self._clear_flags()
        if not self.writer.force:
            check_not_emptied(self.plan.name, rows_before, self._count_current())
        if written.inserted or written.closed:
            self._check_no_overlaps()
        if record:
            self._record_load(record)

    def count_matches(self, batches: Batches, names: list[str]) -> MatchCounts:
        """Count the current versions of these keys. The rows have the columns `names`."""
        with self._stage_keys(batches, names) as versions:
            return versions.count_matches(names)

    def close_keys(self, batches: Batches, names: list[str]) -> None:
        """End the current versions of these keys, if they differ from the rows in the columns `names`."""
        with self._stage_keys(batches, names) as versions:
            self.writer.counts.closed += versions.close_changed(names)
            self._clear_flags()
        self._check_no_overlaps()

    def _stage_keys(self, batches: Batches, names: list[str]) -> AbstractContextManager[VersionOperations]:
        end = self._format_start(self.table[self.valid_to])
        rows = (
            batch.select(names).append_column(self.valid_to, pa.repeat(end, len(batch)))
            for batch in self.writer.rename_columns(batches)
        )
        return self._stage_rows([*names, self.valid_to], rows)

    @contextmanager
    def _stage_rows(self, names: list[str], rows: Batches) -> Iterator[VersionOperations]:
        with self.merge.stage_batches(names, rows), self.db.apply_write_settings(self.table.fields):
            yield self.db.versions(self.merge, self.valid_to)

    def _find_start(self) -> date:
        """Return the load's effective date. A business date follows the changes that its day already has."""
        start, zone = self.history.start, self.history.zone
        if start is not self.history.business_date or isinstance(start, datetime) or self.plan.is_new:
            return start
        timestamps, next_day = [to_utc(start, zone)], start + timedelta(days=1)
        for field in (self.table[self.valid_from], self.table[self.valid_to]):
            column = self.db.quote(field.name)
            limit = self.db.ddl.build_value(field, format_version_time(next_day, field, zone))
            query = f"SELECT MAX({column}) AS latest FROM {self.merge.from_clause} WHERE {column} < {limit}"
            for batch in self.db.read(query, Schema([replace(to_logical_column(field), nullable=True)])):
                timestamps += (to_utc(value, zone) for value in batch.column(0).drop_null().to_pylist())
        return max(timestamps)

    def _check_dates(self, versions: VersionOperations, effective_column: str, tracked: list[str]) -> None:
        """Keep the staged rows from changing what the table holds for a later time."""
        history, force = self.history, self.writer.force
        is_guarded = history.overwrite and (history.effective or history.business_date) and not force
        if is_guarded and (key := versions.find_backdated(effective_column, history.overwrite)):
            raise self._build_backdated_error(f"key {key} has a later effective date than its new row")
        if not isinstance(history.effective, str):
            return
        start = self._format_start(self.table[self.valid_from])
        if key_count := versions.postpone_versions(self.valid_from, effective_column, tracked, start):
            self.writer.counts.warnings.append(
                f"Table {self.plan.name}: {key_count:,} key(s) changed or returned, but {history.effective} "
                f"did not advance past their last version. Their new versions start at {start}."
            )

    def _record_load(self, record: Cursor) -> None:
        """Refuse a load that changed rows although a later one has run, and store its effective date."""
        history, written, start = self.history, self.writer.counts, None
        if not isinstance(history.effective, str):
            start = to_utc(self.start, history.zone)
            is_backdated = isinstance(record.highest, datetime) and self._is_before(start, record.highest)
            if is_backdated and (written.closed or written.updated) and not self.writer.force:
                raise self._build_backdated_error(
                    f"it was loaded as of {record.highest:%Y-%m-%d %H:%M:%S} UTC, "
                    f"and this load is as of {start:%Y-%m-%d %H:%M:%S} UTC"
                )
            start = min(start, history.now.astimezone(UTC))  # a future date must not block today's loads
        columns = [self.roles.get("surrogate_key", ""), self.valid_from, self.valid_to]
        store_history_record(self.db, record, columns, start)

    def _is_before(self, start: datetime, latest: datetime) -> bool:
        history = self.history
        if history.effective:
            return start < latest
        # A run without any date is the present, even if it began before another run of the same table.
        return bool(history.business_date) and (
            start.astimezone(history.zone).date() < latest.astimezone(history.zone).date()
        )

    def _build_backdated_error(self, reason: str) -> InputError:
        return InputError(
            f"Table {self.plan.name} of {self.db.name}: older values would overwrite newer ones: {reason}.",
            "Load the changes in the order of their dates. If these values are right, set force to true.",
            id="history.backdated",
            table=self.plan.name,
        )

    def _list_carried_columns(self, written: list[str]) -> list[str]:
        """The columns that the source lacks, except those that identify a version or tell its time."""
        table = self.table
        unique = [index.columns[0] for index in table.indexes if index.unique and len(index.columns) == 1]
        others = {*written, *self.roles.values(), *table.key, *unique}
        return [
            field.name
            for field in table.fields
            if field.name not in others
            and not (field.generated or field.serial or (field.default and field.default.reads_clock))
        ]

    def _add_version_columns(self, batches: Batches, names: list[str]) -> Iterator[pa.RecordBatch]:
        """A staged row starts its version at the timestamp at which it ends the previous one."""
        start, end = self.table[self.valid_from], self.table[self.valid_to]
        for batch in self.writer.rename_columns(batches):
            column, times = self._build_times(batch, start)
            staged = batch.select(names).append_column(column, times)
            if flag := self.roles.get("is_current"):
                staged = staged.append_column(flag, pa.repeat(self._format_flag(True), len(batch)))
            if (end.kind, end.scale) != (start.kind, start.scale):
                column, times = self._build_times(batch, end)
            yield staged.append_column(column.with_name(end.name), times)

    def _build_times(self, batch: pa.RecordBatch, target: PhysicalColumn) -> tuple[pa.Field, pa.Array]:
        """Return each row's effective date, as a column for `target`."""
        effective, zone = self.history.effective, self.history.zone
        text_column = pa.field(target.name, pa.string())
        if not isinstance(effective, str):
            return text_column, pa.repeat(self._format_start(target), len(batch))
        source_name = next(name for name, column in self.plan.columns.items() if column == effective)
        source = self.plan.source.table[source_name]
        if needs_conversion(source, target, zone):
            return text_column, convert_effective(batch[effective], source, target, zone)
        return batch.field(effective).with_name(target.name), batch[effective]

    def _format_start(self, field: PhysicalColumn) -> str:
        return format_version_time(self.start, field, self.history.zone)

    def _format_flag(self, is_current: bool) -> str:
        return ("NY" if self.table[self.roles["is_current"]].kind is PhysicalType.TEXT else "01")[is_current]

    def _clear_flags(self) -> None:
        if name := self.roles.get("is_current"):
            column = self.db.quote(name)
            false = self.db.ddl.build_value(self.table[name], self._format_flag(False))
            self.db.execute(
                f"UPDATE {self.merge.from_clause} SET {column} = {false} "
                f"WHERE {self.db.quote(self.valid_to)} IS NOT NULL AND {column} <> {false}"
            )

    def _read_highest_surrogate_key(self) -> tuple[str, int]:
        """The surrogate key and its highest value, if the table doesn't number its own rows."""
        name = self.roles.get("surrogate_key")
        if not name or self.table[name].serial or self.table[name].default:
            return "", 0
        highest = self.db.execute(f"SELECT MAX({self.db.quote(name)}) FROM {self.merge.from_clause}").scalar()
        return name, max(int(highest or 0), 0)

    def build_current_predicate(self) -> str:
        """SQL for the current versions. A row with no key, or a number under 1, means "unknown" and stays."""
        quote = self.db.quote
        terms = [f"{quote(self.valid_to)} IS NULL", *(f"{quote(name)} IS NOT NULL" for name in self.plan.key)]
        if (name := self.roles.get("surrogate_key")) and self.table[name].kind is PhysicalType.INTEGER:
            terms.append(f"{quote(name)} > 0")
        return " AND ".join(terms)

    def _count_current(self) -> int:
        if not self.history.close_missing:
            return 0
        return self.db.count_rows(self.merge.table.name, self.build_current_predicate())

    def _check_no_overlaps(self) -> None:
        key = self.db.quote_all(self.plan.key)
        start, end = self.db.quote(self.valid_from), self.db.quote(self.valid_to)
        overlaps = (
            f"MAX({end}) > MAX(CASE WHEN {end} IS NULL THEN {start} END) "
            f"OR MAX(CASE WHEN {end} < {start} THEN 1 ELSE 0 END) = 1 "
            f"OR COUNT(*) > COUNT({end}) + 1"
        )
        rows = f"{self.merge.from_clause} WHERE {self.db.quote(self.plan.key[0])} IS NOT NULL"
        if overlapping_key := self.db.fetch_first(key, f"{rows} GROUP BY {key} HAVING {overlaps}"):
            raise InputError(
                f"Table {self.plan.name} of {self.db.name}, "
                f"key {format_key(self.plan.key, overlapping_key)}: "
                "two versions would be valid at the same time.",
                f"Load the changes in the order of their dates, and check effective_date. {self.valid_to} "
                "must be NULL in each current version, and not a date in the far future.",
                id="history.overlapping_versions",
                table=self.plan.name,
            )
