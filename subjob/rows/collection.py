"""A set of rows, and the operations that plain Python lacks. None of them changes the rows it starts from."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import tee
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, overload, override

import pyarrow as pa

from subjob.errors import InputError
from subjob.files import Rejected
from subjob.rows import outputs
from subjob.rows.checks import Check, run_checks
from subjob.rows.inferred_schema import InferredSchema, get_column_types
from subjob.rows.operations.equality import build_key_getter
from subjob.rows.operations.grouping import Aggregate, aggregate_rows, group_rows
from subjob.rows.operations.lookups import Keep, Lookup
from subjob.rows.operations.matching import Difference, Join, JoinKey, JoinType, get_join_schema
from subjob.rows.operations.reshaping import (
    get_pivot_origin,
    get_pivot_schema,
    get_unpivot_schema,
    pivot_rows,
    set_origin,
    unpivot_rows,
)
from subjob.rows.operations.sorting import Nulls, SortKey, build_sort_key, sort_rows
from subjob.rows.operations.spill import RowSpill
from subjob.rows.readers.database import look_up_in_table
from subjob.rows.reject_counts import SourceName, replace_source_names
from subjob.rows.rejected_keys import compare_accepted_rows
from subjob.rows.row import Columns, Row, list_column_names
from subjob.rows.row_spool import RowSpool
from subjob.rows.step import find_current_step, get_current_step
from subjob.schemas import Schema
from subjob.sources.sparse import PIVOT_ORIGIN_PREFIX

if TYPE_CHECKING:
    import pandas as pd


class Rows:
    """Loop over it to get each `Row`. The rows are read as they are needed, and again for each loop."""

    def __init__(
        self, read: Callable[[], Iterable[Row]], source_name: str, schema: Schema | None = None
    ) -> None:
        self.read, self.source_name = read, source_name
        self.schema = schema  # None only where nothing but the rows can name the columns

    def __iter__(self) -> Iterator[Row]:
        step = find_current_step()
        return step.track_current_row(self.read()) if step else iter(self.read())

    @override
    def __repr__(self) -> str:
        return f"<Rows of {self.source_name}>"

    def cache(self) -> Rows:
        """Read the rows now, into a temporary file, so that they can be read several times."""
        return Rows(RowSpill().store(self.read()), self.source_name, self.schema)

    # Lookups and joins

    @overload
    def lookup(
        self, key: Columns, *, keep: Literal["only", "first", "last"] = ..., match_nulls: bool = ...
    ) -> Lookup[Row]: ...
    @overload
    def lookup(self, key: Columns, *, keep: Literal["all"], match_nulls: bool = ...) -> Lookup[list[Row]]: ...
    def lookup(self, key: Columns, *, keep: Keep = "only", match_nulls: bool = False) -> Lookup[Any]:
        """Return these rows in memory, by key. Two rows with one key are an error, unless `keep` chooses."""
        with _count_rows_as("lookup"):
            return Lookup(self.read(), key, keep, match_nulls, self.source_name)

    def lookup_in_table(
        self,
        connection: str,
        table: str,
        on: JoinKey,
        *,
        columns: Sequence[str] | None = None,
        keep: Keep = "only",
    ) -> Iterator[tuple[Row, Any]]:
        """Yield each row with its match, or None, from a table that is too large for memory."""
        pairs = look_up_in_table(self.read(), connection, table, on, columns, keep)
        return _track_current_row(pairs, lambda pair: pair[0])

    def join(self, right: Rows, on: JoinKey, *, how: JoinType = "inner", suffix: str | None = None) -> Rows:
        """Return these rows, with the columns of each match in `right`, which is held in memory.

        Args:
            on: The key's columns, or a dictionary from these rows' columns to those of `right`.
            suffix: Is added to the names of the columns of `right` that these rows have too.
        """

        def read() -> Iterator[Row]:
            with _count_rows_as("lookup"):
                matches = list(right.read())
            join = Join(matches, right.schema, right.source_name, on, how, suffix)
            joined = join.iter_rows(self.read(), self.schema)
            origin = get_pivot_origin(matches[0]) if matches else ""
            return set_origin(joined, origin) if origin else joined

        return Rows(read, self.source_name, get_join_schema(self.schema, right.schema, on, suffix))

    def compare(self, old: Rows, key: Columns, *, columns: Columns | None = None) -> Iterator[Difference]:
        """Yield for each key, whether its row is new, changed, deleted or identical, compared with `old`.

        A key whose row may have been rejected is left out, instead of being reported as deleted.
        """
        differences = compare_accepted_rows(self.read, old.read, key, columns)
        return _track_current_row(differences, lambda difference: difference.row)

    # Order and groups

    def sort(self, *by: str | SortKey, nulls: Nulls = "last") -> Rows:
        """Sort by columns, or by functions of the row. "-amount" sorts from the highest."""
        key = build_sort_key(by, nulls, allow_descending=True)
        return Rows(lambda: sort_rows(self.read(), key), self.source_name, self.schema)

    def unique(self, *key: str, reject_others: bool = False) -> Rows:
        """Return the first row of each key, or of each set of values. The keys are held in memory."""
        get_key = build_key_getter(key, get_column_types(self.schema))

        def read() -> Iterator[Row]:
            seen = set()
            for row in self.read():
                if (value := get_key(row)) not in seen:
                    seen.add(value)
                    yield row
                elif reject_others:
                    reason = f"an earlier row has the same {', '.join(key) or 'values'}"
                    get_current_step().reject_row(row, reason)

        return Rows(RowSpill().store(read()) if reject_others else read, self.source_name, self.schema)

    def aggregate(self, /, *by: str, **aggregates: Aggregate) -> Rows:
        """Return one row for each group, as in `orders.aggregate("region", total=rows.sum_of("amount"))`."""
        types = get_column_types(self.schema)
        result_types = {name: aggregate.get_result_column(types) for name, aggregate in aggregates.items()}
        schema = InferredSchema({name: types.get(name) for name in by} | result_types)
        return Rows(
            lambda: _count_groups(aggregate_rows(self.read(), by, aggregates)), self.source_name, schema
        )

    def groups(self, *by: str) -> Iterator[tuple[Row, list[Row]]]:
        """Yield each group's key columns and its rows. Only one group is in memory at a time."""
        return _track_current_row(group_rows(self.read(), by), lambda group: group[0])

    def pivot(
        self, by: Columns, names_from: str, values: str | Aggregate, *, names: Sequence[Any] | None = None
    ) -> Rows:
        """Return one row for each value of `by`, with a column for each value of `names_from`.

        Args:
            names: All the values that `names_from` may have. Each gets a column, even if no row has it.
        """
        schema = get_pivot_schema(self.schema, list_column_names(by), values, names)

        def read() -> Iterator[Row]:
            groups = _count_groups(pivot_rows(self.read(), list_column_names(by), names_from, values, names))
            return groups if schema else set_origin(groups, PIVOT_ORIGIN_PREFIX + names_from)

        return Rows(read, self.source_name, schema)

    def unpivot(self, columns: Columns, names_to: str = "name", values_to: str = "value") -> Rows:
        """Return one row for each of these columns in each row."""
        names = list_column_names(columns)
        schema = get_unpivot_schema(self.schema, names, names_to, values_to)
        return Rows(lambda: unpivot_rows(self.read(), names, names_to, values_to), self.source_name, schema)

    # Checks and outputs

    def check(self, *checks: Check) -> Self:
        """Run the checks now. The step stops with code 14 if one fails that doesn't just warn."""
        run_checks(self.read, self.source_name, checks)
        return self

    def to_table(
        self, connection: str, table: str, schema: Schema | str | None = None, **options: Any
    ) -> None:
        """Write all the rows. The options are those of `rows.to_table`."""
        self._write(outputs.to_table(connection, table, schema or self.schema, **options))

    def to_file(self, path: str | Path, schema: Schema | str | None = None, **options: Any) -> None:
        """Write all the rows. The options are those of `rows.to_file`."""
        self._write(outputs.to_file(path, schema or self.schema, **options))

    def _write(self, output: outputs.Output) -> None:
        with output:
            for row in self:
                output.write(row)

    def to_pandas(self) -> pd.DataFrame:
        """Return a frame with Arrow's types, so that decimals and nullable integers stay exact."""
        import pandas as pd

        frame: pd.DataFrame = pa.table(self).to_pandas(types_mapper=pd.ArrowDtype)
        return frame

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        """Lets Arrow, Polars and DuckDB read these rows."""

        def raise_error(source_name: str, row: Rejected) -> None:
            raise InputError(
                f"{source_name}, {row}.",
                "Round or fix the value.",
                id="row.unfit_value",
                row=row.row,
                column=row.column,
            )

        spool = RowSpool("the data frame", self.schema, raise_error)
        for row in self:
            spool.add(vars(row), row)
        spool.flush()
        batches = (batch.data for batch in spool.batches())
        reader = pa.RecordBatchReader.from_batches(spool.schema.arrow, batches)
        return reader.__arrow_c_stream__(requested_schema)


def _count_groups(groups: Iterator[Row]) -> Iterator[Row]:
    """Count the groups as a source of their own, so that the reject limit compares groups with groups."""
    step, source_id = find_current_step(), SourceName("").source_id
    if not step:
        yield from groups
        return
    for row in replace_source_names(groups, lambda row: SourceName(row.__source_name__, source_id)):
        if (name := row.__source_name__) and isinstance(name, SourceName):
            step.reject_counts.add_rows(name, 1, is_input=False)
        yield row


def _count_rows_as(name: str) -> AbstractContextManager[None]:
    return step.count_rows_as(name) if (step := find_current_step()) else nullcontext()


def _track_current_row[T](items: Iterator[T], get_row: Callable[[T], Row]) -> Iterator[T]:
    """Tell the step which row its loop is working on."""
    if not (step := find_current_step()):
        return items
    first, second = tee(items)
    return (item for _, item in zip(step.track_current_row(map(get_row, first)), second, strict=True))
