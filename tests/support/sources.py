"""Values in memory as a source for the Writer."""

import pyarrow as pa

from subjob.schemas import Schema
from subjob.sources.arrow import ArrowSource


def build_arrow_source(data, schema=None):
    """`data` is a dict of columns, or a batch."""
    table = pa.table(data)
    return ArrowSource("the data", schema or Schema.from_arrow(table.schema), table.to_batches())
