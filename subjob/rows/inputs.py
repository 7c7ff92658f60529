"""Where a step's rows come from: a file, a table, a query, or Python values."""

from collections.abc import Iterator, Mapping, Sequence, Sized
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

from subjob.errors import UsageError
from subjob.files.options import FileOptions
from subjob.paths import as_path
from subjob.rows.collection import Rows
from subjob.rows.inferred_schema import InferredSchema, infer_schema
from subjob.rows.outputs import parse_schema_argument
from subjob.rows.readers.database import (
    Where,
    check_discovered_text_columns,
    connect_for_reading,
    read_query,
    read_table,
)
from subjob.rows.readers.source import SourceReader
from subjob.rows.reject_counts import SourceName
from subjob.rows.row import Columns, Row, create_row, derive_row, get_values
from subjob.rows.step import find_current_step
from subjob.schemas import Schema, Type
from subjob.schemas.arrow_input import is_stream, read_stream
from subjob.sources import Source
from subjob.sources.arrow import ArrowSource
from subjob.sources.file_patterns import find_files
from subjob.sources.files import FileSource, TabularSource
from subjob.sources.sparse import SparseSchema

_VALUES_SOURCE_NAME = "the given values"


def from_source(source: Source) -> Rows:
    schema = source.schema
    if _is_untyped(source):
        schema = InferredSchema(dict.fromkeys(schema.names))
    elif source.origin:
        schema = SparseSchema(schema, source.origin)
        return Rows(SourceReader(source, schema), source.name, schema)
    return Rows(SourceReader(source), source.name, schema)


def _is_untyped(source: Source) -> bool:
    """Return whether the source's columns are text only because it has no rows to infer types from."""
    if source.declares_types or not isinstance(source, TabularSource):
        return False
    is_all_text = all(column.type is Type.TEXT for column in source.schema)
    return is_all_text and not any(len(batch.data) for batch in source.batches())


def from_file(path: str | Path, schema: Schema | str | None = None, **options: Any) -> Rows:
    """Read a file, or all the files that match a pattern. A row that can't be read is rejected.

    The options are those of `subjob.files.read`. Without a schema, the values give the types, except those
    that `types` declares. A column of numbers or dates that would be read as text is an error.
    """
    if step := find_current_step():
        step.commit_before_file_read(as_path(path).expanduser())
        options = {"timezone": step.host.zone.key} | options
    paths = find_files(path)
    if step:
        for file_path in paths:
            step.host.note_read(file_path)
    return from_source(
        FileSource(paths, parse_schema_argument(schema), FileOptions(strict_types=True, **options))
    )


def from_table(
    connection: str,
    table: str,
    columns: Sequence[str] | None = None,
    *,
    where: Where = (),
    order_by: Columns = (),
) -> Rows:
    """Return the rows that a table or a view has now, by default in the order of its key.

    Args:
        where: The values that columns must equal, or filters such as `[("amount", ">", 0)]`.
        order_by: Column names. "-amount" sorts from the highest.
    """
    with connect_for_reading(connection, table) as db:
        source = read_table(db, table, columns, where, order_by)
        check_discovered_text_columns(source, db.discovered_text_columns)
        return from_source(source)


def from_query(connection: str, query: str, values: Mapping[str, Any] | None = None) -> Rows:
    """Return the rows that a query gives now. Each `:name` in it is bound to `values["name"]`."""
    with connect_for_reading(connection) as db:
        source = read_query(db, query, values)
        check_discovered_text_columns(source, db.discovered_text_columns)
        return from_source(source)


def from_values(data: Any, schema: Schema | str | None = None) -> Rows:
    """Read rows, dictionaries, dataclasses or named tuples; or a data frame, or any other Arrow stream.

    The schema is for the joins and outputs that these rows go to. Without it, a list gives its own.
    """
    if isinstance(data, Rows):
        return Rows(data.read, data.source_name, parse_schema_argument(schema) or data.schema)
    if is_stream(data):
        source = ArrowSource("the data frame", *read_stream(data))
        return Rows(SourceReader(source), source.name, parse_schema_argument(schema) or source.schema)
    was_read, source_name = False, SourceName(_VALUES_SOURCE_NAME)
    counts_by_step: dict[object, int] = {}  # the highest row number that each step has counted

    def read() -> Iterator[Row]:
        nonlocal was_read
        if was_read and isinstance(data, Iterator):
            raise UsageError(
                "These rows come from a generator, which can be read only once.",
                "Call `.cache()` on them to read them several times.",
                id="rows.already_consumed",
            )
        was_read, step = True, find_current_step()
        for row_number, item in enumerate(data, 1):
            if isinstance(item, Row) and item.__source_name__:
                yield derive_row(item, _copy_values(item))
            elif step and step.current_row and isinstance(data, Iterator):  # it is made from that row
                yield derive_row(step.current_row, _copy_values(item))
            else:
                if step and row_number > (earlier_count := counts_by_step.get(step, 0)):
                    counts_by_step[step] = len(data) if isinstance(data, Sized) else row_number
                    step.count_source_rows(source_name, counts_by_step[step] - earlier_count)
                yield create_row(_copy_values(item), source_name, row_number)

    if schema is None and isinstance(data, Sequence):
        schema = infer_schema(item if type(item) is dict else _copy_values(item) for item in data)
    return Rows(read, _VALUES_SOURCE_NAME, parse_schema_argument(schema))


def _copy_values(item: Any) -> dict[str, Any]:
    if type(item) is dict:  # much quicker than the test for any Mapping
        return item.copy()
    if isinstance(item, Row | Mapping):
        return get_values(item).copy()
    if is_dataclass(item):
        return {field.name: getattr(item, field.name) for field in fields(item)}
    if hasattr(item, "_asdict"):
        return dict(item._asdict())
    raise UsageError(
        f"A {type(item).__name__} is not a row.",
        "Give dictionaries, rows, dataclasses or named tuples.",
        id="row.invalid_type",
    )
