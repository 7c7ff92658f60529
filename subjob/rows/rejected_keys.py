"""Keeping `compare` from reporting a key as deleted when its row was only rejected."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import date
from typing import Any

from subjob.errors import Code
from subjob.rows.operations.matching import Difference, compare_rows
from subjob.rows.readers.source import SourceReader
from subjob.rows.reject_counts import get_root_id
from subjob.rows.row import Columns, Row, list_column_names
from subjob.rows.step import find_current_step
from subjob.schemas import Column, Type
from subjob.sources import Source

Read = Callable[[], Iterable[Row]]


def compare_accepted_rows(
    read_new: Read, read_old: Read, key: Columns, columns: Columns | None
) -> Iterator[Difference]:
    """Like `compare_rows`, without the deletions that a rejected row may explain.

    The rejects of rows that come straight from a source are matched by key. Otherwise the job may have
    changed the keys since, so any reject in the step or in the new rows' sources withholds all deletions.
    """
    if not (step := find_current_step()):  # a reject is an error here
        yield from compare_rows(read_new(), read_old(), key, columns)
        return
    names, withheld_count = list_column_names(key), 0
    rejected_keys: set[tuple[Any, ...]] | None = set()  # None stands for any key

    def read_new_rows() -> Iterator[Row]:
        nonlocal rejected_keys
        if isinstance(read_new, SourceReader):
            yield from read_new()
            if read_new.has_rejects:
                rejected_keys = _read_rejected_keys(read_new.source, names)
            return
        source_ids = set()
        for row in read_new():
            source_ids.add(get_root_id(row.__source_name__))
            yield row
        if step.reject_count or any(map(step.reject_counts.has_rejects, source_ids)):
            rejected_keys = None

    for difference in compare_rows(read_new_rows(), read_old(), key, columns):  # it reads all new rows first
        if difference.kind == "deleted" and (
            rejected_keys is None
            or tuple(_strip_text(difference.row[name]) for name in names) in rejected_keys
        ):
            withheld_count += 1
        else:
            yield difference
    if withheld_count:
        step.host.warn(
            f"compare did not report {withheld_count:,} missing key(s) as deleted, because their rows "
            "may be among the rejected ones.",
            Code.REJECTS,
        )


def _read_rejected_keys(source: Source, names: list[str]) -> set[tuple[Any, ...]] | None:
    """Return None if the key of any rejected row is unknown."""
    if not set(names) <= set(source.schema.names):
        return None
    keys, key_columns = set(), [source.schema[name] for name in names]
    for batch in source.batches():
        for _, rejected in batch.rejected:
            key = tuple(_parse_key(rejected.values.get(column.name), column) for column in key_columns)
            if rejected.column in (None, *names) or None in key:  # a malformed row's fields may be shifted
                return None
            keys.add(key)
    return keys


def _parse_key(text: str | None, column: Column) -> Any:
    """Return None unless the text has only one reading."""
    with suppress(ValueError):
        if text and column.type is Type.TEXT:
            return text.strip()
        if text and column.type in (Type.INTEGER, Type.BIGINT):
            return int(text)
        if text and column.type is Type.DATE and not column.pattern and text[4:5] == "-":
            return date.fromisoformat(text)
    return None


def _strip_text(value: Any) -> Any:
    return value.strip() if isinstance(value, str) else value
