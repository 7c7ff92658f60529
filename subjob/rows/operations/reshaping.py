"""Pivot turns rows into columns, and unpivot turns columns into rows."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from subjob.errors import InputError, UsageError
from subjob.files.limits import check_column_count
from subjob.rows.inferred_schema import InferredSchema, get_column_types, get_origin, merge_schemas
from subjob.rows.operations.equality import normalize_key
from subjob.rows.operations.grouping import Aggregate, aggregate_rows, group_rows
from subjob.rows.operations.lookups import build_duplicate_key_error
from subjob.rows.reject_counts import SourceName, get_source_id, get_sparse_schema, replace_source_names
from subjob.rows.row import Row, build_missing_column_error, derive_row, source_of
from subjob.schemas import Column, Schema
from subjob.sources.sparse import PIVOT_ORIGIN_PREFIX, SparseSchema


def get_pivot_schema(
    schema: Schema | None, by: Sequence[str], values: str | Aggregate, names: Sequence[Any] | None
) -> Schema | None:
    if names is None:
        return None
    types = get_column_types(schema)
    column = types.get(values) if isinstance(values, str) else values.get_result_column(types)
    return InferredSchema({name: types.get(name) for name in by} | dict.fromkeys(map(str, names), column))


def set_origin(rows: Iterable[Row], origin: str) -> Iterator[Row]:
    """Mark rows whose columns depend on the data, so that an upsert notices a column that is absent."""

    def build_name(row: Row) -> SourceName:
        name = row.__source_name__
        return SourceName(name, get_source_id(name), SparseSchema(map(Column, row), origin))

    return replace_source_names(rows, build_name)


def get_pivot_origin(row: Row) -> str:
    origin = get_origin(get_sparse_schema(row))
    return origin if origin.startswith(PIVOT_ORIGIN_PREFIX) else ""


def get_unpivot_schema(
    schema: Schema | None, columns: Sequence[str], names_to: str, values_to: str
) -> Schema | None:
    if schema is None:
        return None
    types = get_column_types(schema)
    value_schema = merge_schemas([InferredSchema({values_to: types.get(name)}) for name in columns])
    passthrough_types = {name: column for name, column in types.items() if name not in columns}
    return InferredSchema(passthrough_types | {names_to: Column(names_to)} | get_column_types(value_schema))


def pivot_rows(
    rows: Iterable[Row],
    by: Sequence[str],
    names_from: str,
    values: str | Aggregate,
    names: Sequence[Any] | None,
) -> Iterator[Row]:
    labels: dict[Any, str] = {}  # each value of `names_from`, with its column name
    column_names = list(map(str, names or ()))

    def record_labels(rows: Iterable[Row]) -> Iterator[Row]:
        for row in rows:
            if (label := normalize_key(row[names_from])) not in labels:
                if label is None or str(label) in by:
                    raise InputError(
                        f"In {source_of(row)}, {names_from} is empty or has the name of a key column.",
                        "Give that row another value there, or leave the row out.",
                        id="pivot.invalid_name",
                        column=names_from,
                        row=row.__row_number__,
                    )
                if names is not None and str(row[names_from]) not in column_names:
                    raise InputError(
                        f"In {source_of(row)}, {names_from} has a value that the pivot's `names` lacks.",
                        "Add the value to `names`, or filter the row out.",
                        id="pivot.unexpected_name",
                        column=names_from,
                        row=row.__row_number__,
                    )
                labels[label] = str(row[names_from])
                check_column_count(len(labels), f"The pivot on {names_from}")
            yield row

    cells, value_name = record_labels(rows), values if isinstance(values, str) else ""
    if isinstance(values, Aggregate):
        cells = aggregate_rows(cells, [*by, names_from], {value_name: values})
    for key, members in group_rows(cells, by):  # all rows have been read before the first group comes
        if not column_names:
            ordered_labels = sorted(labels, key=lambda label: (label != label, label))
            column_names += (labels[label] for label in ordered_labels)
        by_name: dict[str, Row] = {}
        for row in members:
            if (first := by_name.setdefault(labels[normalize_key(row[names_from])], row)) is not row:
                raise build_duplicate_key_error(
                    first, row, [*by, names_from], "give an aggregate such as sum_of(…)"
                )
        yield key | {name: by_name[name][value_name] if name in by_name else None for name in column_names}


def unpivot_rows(rows: Iterable[Row], columns: Sequence[str], names_to: str, values_to: str) -> Iterator[Row]:
    for row in rows:
        passthrough_values = row.__dict__.copy()
        for name in columns:
            if name not in passthrough_values:
                raise build_missing_column_error(row, name)
            del passthrough_values[name]
        if conflicting_names := passthrough_values.keys() & {names_to, values_to}:
            raise UsageError(
                f"The rows already have a column {min(conflicting_names)}.",
                "Choose other names with names_to and values_to.",
                id="column.duplicate",
                column=min(conflicting_names),
            )
        for name in columns:
            yield derive_row(row, passthrough_values | {names_to: name, values_to: row[name]})
