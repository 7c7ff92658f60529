"""Typed Arrow batches as a source. They are read once, and spooled."""

from collections.abc import Iterable, Iterator
from typing import override

import pyarrow as pa

from subjob.schemas import Schema
from subjob.schemas.physical import PhysicalTable, build_table
from subjob.sources.base import Source, SourceBatch, number_rows
from subjob.streams.spool import Spool


class ArrowSource(Source):
    """For a query's result or a data frame, whose types are often much wider than the values need."""

    declares_types = False

    def __init__(self, name: str, schema: Schema, batches: Iterable[pa.RecordBatch]) -> None:
        self.name, self._schema, self._spool = name, schema, Spool(batches)

    @property
    @override
    def table(self) -> PhysicalTable:
        return build_table("", self._schema)

    @override
    def batches(self) -> Iterator[SourceBatch]:
        return number_rows(iter(self._spool), self.name)
