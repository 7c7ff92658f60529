"""Changing the rows of one table, inside a transaction that the caller holds."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial

import pyarrow as pa

from subjob.databases import Database
from subjob.databases.base import Batches
from subjob.databases.loading import load_batches
from subjob.databases.operations.merge import Merge, peek_column_names
from subjob.databases.value_errors import UnfitValueError
from subjob.errors import InputError
from subjob.sources.base import Checks, Source
from subjob.sources.tables import TextSource
from subjob.streams.spool import Spool
from subjob.writing.loads import Plan, RestartError, WriteCounts
from subjob.writing.structure.value_checks import build_value_check
from subjob.writing.structure.widening import format_widening_remedy, widen_plan


class TableWriter:
    """Takes batches with the source's column names, and counts in `counts` what it does with them."""

    def __init__(self, db: Database, plan: Plan, force: bool = False, working_name: str = "") -> None:
        """The table must be as planned already. A new one may have a `working_name` until it is complete."""
        self.db, self.plan, self.force, self.counts = db, plan, force, WriteCounts()
        self._name = working_name or plan.name
        self.must_compare = plan.may_change_values and not force
        self.table = plan.table
        if plan.table != plan.stored_table:
            built = db.alter_operations.resolve_labels(db.describe_table(self._name))
            if not plan.stored_table:  # a catalogue may show `?` for an emoji in a label
                planned = {field.name: field.labels for field in plan.table.fields if field.labels}
                built = built.replace_fields(
                    replace(field, labels=planned.get(field.name, field.labels))
                    for field in built.fields
                    if field.labels
                )
            self.table = replace(built, name=plan.name, key=plan.table.key)
        old = plan.stored_table or self.table
        wider_names = (field.name for field in plan.wider_columns)
        self.counts.widened = [name for name in wider_names if self.table[name] != old[name]]

    def build_checks(self) -> Checks:
        """Return, for each source column, the check that finds the values that the table can't hold."""
        source, table = self.plan.source.table, self.table
        required = (*self.plan.key, self.plan.history.effective)
        checks = {}
        for source_name, name in self.plan.columns.items():
            field = replace(table[name], nullable=table[name].nullable and name not in required)
            checks[source_name] = build_value_check(self.db, table, field, source[source_name])
        return checks

    def read_source_rows(self) -> Iterator[pa.RecordBatch]:
        """Read the source once more, for the rows that will be written."""
        return self.rename_columns(batch.data for batch in self.plan.source.read(self.build_checks()))

    @contextmanager
    def widen_on_error(self, part: Source | None = None) -> Iterator[None]:
        """If a value in this block doesn't fit, restart with wider columns, or fail with the DDL to run.

        `part` is the part of the plan's source that the block writes.
        """
        try:
            yield
        except UnfitValueError as error:
            raise RestartError(partial(self._widen_or_raise, error, part or self.plan.source)) from None

    def _widen_or_raise(self, error: UnfitValueError, part: Source) -> None:
        if widen_plan(self.db, self.plan):
            return
        error.remedy = format_widening_remedy(self.db, self.plan) or error.remedy
        if not (part.has_row_numbers and error.reason):  # the error names the row by its key
            raise error
        location = part.name if error.row is None else part.locate_row(error.row, self.build_checks())
        column_text = f", column {error.column}" if error.column else ""
        raise InputError(
            f"{location}, can't be stored. Table {self.plan.name} of {self.db.name}{column_text}: "
            f"{error.reason}.",
            error.remedy,
            id=error.id,
            table=self.plan.name,
            column=error.column,
        )

    def insert(self, batches: Batches) -> None:
        with self._verify_after_write(batches, self.table.key) as rows:
            names, rows = peek_column_names(rows)
            self.counts.inserted += load_batches(self.db, self.table, rows, into=self._name)
            self.db.finish_load(replace(self.table, name=self._name), names)

    def upsert(self, batches: Batches) -> None:
        with self._verify_after_write(batches, self.plan.key) as rows:
            inserted, updated = self.build_merge(self.plan.key).upsert(rows, self.plan.load.untracked_columns)
        self.counts.inserted += inserted
        self.counts.updated += updated

    def update(self, batches: Batches) -> None:
        """Change the rows that have these keys, and ignore the keys that the table lacks."""
        with self._verify_after_write(batches, self.plan.key) as rows:
            self.counts.updated += self.build_merge(self.plan.key).update_existing(rows)

    def delete(self, batches: Batches) -> None:
        """Delete the rows that have these keys."""
        keys = (batch.select(list(self.plan.key)) for batch in self.rename_columns(batches))
        with self._trust_source_text():
            self.counts.deleted += self.db.delete(self._name, keys)

    def delete_all_except(self, batches: Batches) -> int:
        """Delete the rows that don't have one of these keys. Returns the number of keys."""
        merge, keys = self.build_merge(self.plan.key), self.rename_columns(batches)
        with self._trust_source_text(), merge.stage_batches(self.plan.key, keys) as count:
            self.counts.deleted += merge.delete_unstaged()
        return count

    def has_difference(self, batches: Batches) -> bool:
        """Whether the table lacks one of these rows, or has other values in it. Nothing is changed."""
        names, rows = peek_column_names(self._drop_generated_columns(self.rename_columns(batches)))
        if not names:
            return False
        merge = self.build_merge(self.plan.key)
        with self._trust_source_text(), merge.stage_batches(names, rows):
            return merge.find_first_difference(names) is not None

    def build_merge(self, key: Sequence[str]) -> Merge:
        return self.db.merging(self.db, replace(self.table, name=self._name), key)

    def rename_columns(self, batches: Batches) -> Iterator[pa.RecordBatch]:
        """Yield the batches with the table's column names, without the columns that the plan doesn't use."""
        columns = self.plan.columns
        for batch in batches:
            used = batch.select([name for name in batch.schema.names if name in columns])
            schema = pa.schema(field.with_name(columns[field.name]) for field in used.schema)
            yield pa.RecordBatch.from_arrays(used.columns, schema=schema)

    def _drop_generated_columns(
        self, batches: Batches, retained_names: Sequence[str] = ()
    ) -> Iterator[pa.RecordBatch]:
        generated = {field.name for field in self.table.fields if field.generated} - set(retained_names)
        for batch in batches:
            yield batch.select([name for name in batch.schema.names if name not in generated])

    def _trust_source_text(self) -> AbstractContextManager[None]:
        return self.db.trust_source_types() if isinstance(self.plan.source, TextSource) else nullcontext()

    @contextmanager
    def _verify_after_write(self, batches: Batches, key: Sequence[str]) -> Iterator[Iterable[pa.RecordBatch]]:
        """Yield the rows to write. If the table may change them, compare it with them afterwards."""
        rows = self.rename_columns(batches)
        with self._trust_source_text():
            if not self.must_compare:
                yield self._drop_generated_columns(rows)
                return
            spool = Spool(self._drop_generated_columns(rows, retained_names=self.plan.computed_columns))
            yield self._drop_generated_columns(spool)
            self._check_stored_values(spool, key)

    def _check_stored_values(self, rows: Batches, key: Sequence[str]) -> None:
        names, rows = peek_column_names(rows)
        if not names:
            return
        merge = self.build_merge(key if set(key) <= set(names) else ())
        with merge.stage_batches(names, rows):
            skip_missing = self.plan.mode == "update"
            self.check_no_difference(merge.find_first_difference(names, skip_missing=skip_missing))

    def check_no_difference(self, difference: tuple[str, list[str]] | None) -> None:
        """Takes the key of a row that was not stored as it was given, and the columns that differ."""
        if not difference:
            return
        row, columns = difference
        location = f"Table {self.table.name} of {self.db.name}"
        if columns:
            location += f", column {', '.join(columns)}"
        if row:
            location += f", key {row}"
        computed, column = self.plan.computed_columns, next(iter(columns), None)
        if computed and set(columns) <= set(computed) and (columns or not self.plan.triggers):
            raise InputError(
                f"{location}: the table computes another value.",
                "Fix the value, or leave that column out. To keep the table's value, set force to true.",
                id="value.differs_from_computed",
                table=self.table.name,
                column=column,
            )
        raise InputError(
            f"{location}: a trigger changed the value.",
            f"Disable {', '.join(self.plan.triggers) or 'the trigger'} for this load, or leave that column "
            "out. To keep the trigger's value, set force to true.",
            id="value.changed_by_trigger",
            table=self.table.name,
            column=column,
        )
