"""Python rows as a Source: they are converted to Arrow, checked, and kept in a temporary file."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, override

import pyarrow as pa

from subjob.errors import UsageError, suggest_name
from subjob.files import Rejected
from subjob.rows.inferred_schema import InferredSchema, get_column_types, get_origin, widen_type
from subjob.rows.operations.equality import build_values_getter
from subjob.rows.reject_counts import get_sparse_schema
from subjob.rows.row import Row
from subjob.schemas import Schema
from subjob.schemas.physical import PhysicalTable, PhysicalType, build_table
from subjob.schemas.python_values import build_column, find_common_type, to_arrow, to_column
from subjob.schemas.text import ValueConversionError, format_as_text
from subjob.sources import Source, SourceBatch
from subjob.streams.spool import Spool

_MAX_PENDING_ROWS = 16_384
_BATCH_BYTES = 4 << 20

OnUnfit = Callable[[str, Rejected], None]


def build_rejected_row(values: Mapping[str, Any], number: int, reason: str, column: str | None) -> Rejected:
    if column is not None and column not in values:
        raise UsageError(
            f"The rejected row has no column {column}.",
            suggest_name(column, values),
            id="column.not_found",
            column=column,
        )
    return Rejected(number, {name: _format_value(value) for name, value in values.items()}, reason, column)


def _format_value(value: Any) -> str | None:
    return None if value is None else format_as_text(value).encode(errors="backslashreplace").decode()


class RowSpool(Source):
    """Without a declared schema, all rows must have the same columns, and their values give the types.

    An inferred schema gives the columns if there are no rows, and the types that the values don't show.
    """

    def __init__(self, name: str, schema: Schema | None, on_unfit: OnUnfit) -> None:
        self._inferred_types = get_column_types(schema) if isinstance(schema, InferredSchema) else {}
        self._origin = get_origin(schema)
        schema = None if isinstance(schema, InferredSchema) else schema
        # If set, no rows and an unknown type give no columns: a new table would keep a wrong type for good.
        self.requires_types = False
        self.is_keyed = False  # only a write by key needs the target to store the columns of each origin
        self.name, self.declares_types, self.count = name, schema is not None, 0
        self._declared_schema, self._on_unfit, self.unfit_count = schema, on_unfit, 0
        self._spool = Spool()
        self._set_columns({column.name: column.arrow_type for column in schema or ()})
        # The rows that are not converted yet, as one list of all their values. An object for each row
        # would keep the garbage collector busy.
        self._values: list[Any] = []
        self._source_names: list[str] = []
        self._numbers: list[int] = []
        self._wider_rows: dict[int, dict[str, Any]] = {}  # a reject also shows the columns that are not used
        self._flush_row_count = 16  # it grows when the rows turn out to be small
        self._flushed_count = 0

    def _set_columns(self, types: dict[str, pa.DataType]) -> None:
        self._types, self._width = types, len(types)
        self._get_values = build_values_getter(list(types))

    def add(self, values: dict[str, Any], origin: Row | None) -> None:
        """A row with no origin is named by its number in this output."""
        if origin is not None and origin.__source_name__:
            source_name, number = origin.__source_name__, origin.__row_number__
        else:
            source_name, number = self.name, self._flushed_count + len(self._numbers) + 1
        if len(values) != self._width:
            self._accept_other_width(values, f"{source_name}, row {number}")
            if origin is not None and not (self._declared_schema or self._origin):
                self._origin = self._derive_origin(origin)  # this row has named the columns
        try:
            self._values += self._get_values(values)
        except KeyError:
            raise self._build_missing_value_error(values, f"{source_name}, row {number}") from None
        self._source_names.append(source_name)
        self._numbers.append(number)
        if len(self._numbers) >= self._flush_row_count:
            self.flush()

    def _accept_other_width(self, values: dict[str, Any], origin: str) -> None:
        """A schema picks its columns from wider rows. Without one, a further column would be lost."""
        if self._declared_schema:
            self._wider_rows[len(self._numbers)] = values.copy()
        elif not self._types and not self._numbers and not self._flushed_count:
            self._set_columns(dict.fromkeys(values, pa.null()))
        elif extra_names := values.keys() - self._types.keys():
            raise UsageError(
                f"{origin}, gives the column {min(extra_names)}. The first row of {self.name} lacks it.",
                "Give every row the same columns, with None where there is no value.",
                id="rows.inconsistent_columns",
                column=min(extra_names),
            )

    def _derive_origin(self, row: Row) -> str:
        """Return an origin if `row` is from a sparse source, and is written with all its columns."""
        schema = get_sparse_schema(row)
        # The result of an unpivot has an inferred schema without the source's columns.
        if schema and self._types.keys() >= {*row, *(schema.names if self._inferred_types else ())}:
            return schema.derive_origin(self._types)
        return ""

    def _build_missing_value_error(self, values: dict[str, Any], origin: str) -> UsageError:
        name = next(name for name in self._types if name not in values)
        return UsageError(
            f"{origin}, gives no value for column {name} of {self.name}.",
            f"It gives {', '.join(values)}. Give every column a value, which may be None.",
            id="row.value_missing",
            column=name,
        )

    def flush(self) -> None:
        if self._numbers:
            self._convert(0, len(self._numbers))
            self._flushed_count += len(self._numbers)
            self._values, self._source_names, self._numbers, self._wider_rows = [], [], [], {}

    def _convert(self, start: int, end: int) -> None:
        """Conversion stops at the first bad value. Then each half of the rows is tried by itself."""
        width = self._width
        try:
            arrays = [
                self._convert_column(name, self._values[start * width + column_index : end * width : width])
                for column_index, name in enumerate(self._types)
            ]
        except ValueConversionError as error:
            if end - start == 1:
                self._reject(start, error)
            else:
                self._convert(start, middle := (start + end) // 2)
                self._convert(middle, end)
            return
        for name, array in zip(self._types, arrays, strict=True):
            self._types[name] = find_common_type(self._types[name], array.type)
        source_names = pa.array(self._source_names[start:end], pa.string()).dictionary_encode()
        numbers = pa.array(self._numbers[start:end], pa.int64())
        self._spool.add(batch := pa.record_batch([*arrays, source_names, numbers], [*self._types, "", ""]))
        self.count += len(batch)
        self._flush_row_count = max(1, min(_MAX_PENDING_ROWS, _BATCH_BYTES * len(batch) // batch.nbytes))

    def _convert_column(self, name: str, values: list[Any]) -> pa.Array:
        try:
            if self._declared_schema:
                return to_column(values, self._declared_schema[name])
            array = to_arrow(values)
            find_common_type(self._types[name], array.type)
            return array
        except ValueConversionError as error:
            error.column = name
            raise

    def _reject(self, index: int, error: ValueConversionError) -> None:
        values = self._values[index * self._width : (index + 1) * self._width]
        row = self._wider_rows.get(index) or dict(zip(self._types, values, strict=True))
        rejected = build_rejected_row(row, self._numbers[index], error.reason, error.column)
        self.unfit_count += 1
        self._on_unfit(self._source_names[index], rejected)

    @property
    @override
    def schema(self) -> Schema:
        if self._declared_schema:
            return self._declared_schema
        if not self._types and self.requires_types and None in self._inferred_types.values():
            return Schema(())
        types = self._types or dict.fromkeys(self._inferred_types, pa.null())
        return Schema(
            build_column(name, widen_type(value_type, self._inferred_types.get(name)))
            for name, value_type in types.items()
        )

    @property
    @override
    def table(self) -> PhysicalTable:
        return build_table("", self.schema)

    @property
    @override
    def origin(self) -> str:
        return self._origin if self.is_keyed else ""

    @property
    @override
    def is_sparse(self) -> bool:
        return bool(self._origin)

    @property
    @override
    def may_retype(self) -> bool:
        return bool(self.count) and (self.is_sparse or not self.declares_types)

    @override
    def bind_to_table(self, table: PhysicalTable, get_stored_name: Callable[[str], str]) -> RowSpool:
        if not self._types and not self.schema:  # neither a row nor a schema has given the columns
            columns = [column for column in table.schema if not table[column.name].generated]
            named_columns = [column for column in columns if column.name in self._inferred_types]
            is_subset = len(named_columns) == len(self._inferred_types)
            self._declared_schema = Schema(named_columns if named_columns and is_subset else columns)
        for name, value_type in self._types.items():
            is_naive = pa.types.is_timestamp(value_type) and not value_type.tz
            if is_naive and name in table.names and table[name].kind is PhysicalType.TIMESTAMPTZ:
                raise UsageError(
                    f"Column {name} of {table.name} has a time zone, but the rows' values have none.",
                    "Give them one, as in value.replace(tzinfo=current_context().settings.zone).",
                    id="column.time_zone_required",
                    table=table.name,
                    column=name,
                )
        return self

    @override
    def estimate_row_count(self) -> int:
        return self.count

    @override
    def batches(self) -> Iterator[SourceBatch]:
        """Many small batches are joined, because each one costs the bulk path a round trip."""
        schema, parts, size = self.schema.arrow, [], 0
        for part in self._spool:
            *columns, names, numbers = part.columns
            arrays = [array.cast(kind) for array, kind in zip(columns, schema.types, strict=True)]
            parts.append(pa.record_batch([*arrays, names.dictionary_decode(), numbers], part.schema.names))
            if (size := size + part.nbytes) > _BATCH_BYTES:
                yield _concat_batches(parts, schema)
                parts, size = [], 0
        if parts:
            yield _concat_batches(parts, schema)


def _concat_batches(parts: list[pa.RecordBatch], schema: pa.Schema) -> SourceBatch:
    *columns, source_names, numbers = pa.concat_batches(parts).columns
    return SourceBatch(pa.record_batch(columns, schema=schema), source_names, numbers)
