"""A Source's batches as Python rows."""

from collections.abc import Iterator
from functools import cache, partial
from itertools import chain, repeat

from subjob.errors import InputError
from subjob.rows.reject_counts import SourceName
from subjob.rows.row import Row, build_row_factory
from subjob.rows.step import find_current_step
from subjob.schemas.python_values import to_python
from subjob.schemas.text import ValueConversionError
from subjob.sources import Source, SourceBatch
from subjob.sources.sparse import SparseSchema

_CHUNK_ROWS = 16_384


class SourceReader:
    """Each call reads the source from the top. Its rows are counted and rejected only the first time."""

    def __init__(self, source: Source, sparse_schema: SparseSchema | None = None) -> None:
        self.source, self._name = source, SourceName(source.name, sparse_schema=sparse_schema)
        self.has_rejects = False  # among the rows read so far
        self._batch_counts: dict[object, int] = {}  # how many batches each step has seen

    def __call__(self) -> Iterator[Row]:
        return chain.from_iterable(self._iter_chunks())

    def _iter_chunks(self) -> Iterator[Iterator[Row]]:
        names = self.source.schema.names
        make_rows = build_row_factory(tuple(names))
        for index, batch in enumerate(self.source.batches()):
            self._record_batch(index, batch)
            for start in range(0, len(batch.data), _CHUNK_ROWS):
                chunk = slice(start, start + _CHUNK_ROWS)
                columns = [_read_column(batch, name, chunk) for name in names]
                source_names = self._get_source_names(batch, chunk)
                row_numbers = batch.row_numbers[chunk]
                row_numbers = row_numbers if isinstance(row_numbers, range) else row_numbers.to_pylist()
                yield make_rows(source_names, row_numbers, *columns)

    def _get_source_names(self, batch: SourceBatch, chunk: slice) -> Iterator[str]:
        source_id, schema = self._name.source_id, self._name.sparse_schema
        build_name = cache(partial(SourceName, source_id=source_id, sparse_schema=schema))
        if isinstance(batch.source_names, str):
            return repeat(build_name(batch.source_names))
        return map(build_name, batch.source_names[chunk].to_pylist())

    def _record_batch(self, index: int, batch: SourceBatch) -> None:
        step = find_current_step()
        self.has_rejects |= bool(batch.rejected)
        if not step and batch.rejected:
            source_name, first = batch.rejected[0]
            raise InputError(
                f"{source_name}, {first}.",
                "Fix that row. Inside a step, it would go to a reject file.",
                id="row.unreadable",
                row=first.row,
                column=first.column,
            )
        if step and index >= self._batch_counts.get(step, 0):
            self._batch_counts[step] = index + 1
            row_count = len(batch.data) + len(batch.rejected)
            step.counts[step.count_name] += row_count
            step.count_source_rows(self._name, row_count, len(batch.rejected))
            if batch.rejected:
                step.rejects.add(batch.rejected)


def _read_column(batch: SourceBatch, name: str, chunk: slice) -> list[object]:
    if name not in batch.data.schema.names:  # only some of a pattern's files have it
        return [None] * len(batch.data[chunk])
    try:
        return to_python(batch.data[name][chunk])
    except ValueConversionError as error:
        source_name, row_number = batch.get_location(chunk.start + (error.row or 0))
        raise InputError(
            f"{source_name}, row {row_number}, column {name}: {error.reason}.",
            "Fix the value.",
            id="value.out_of_range",
            row=row_number,
            column=name,
        ) from None
