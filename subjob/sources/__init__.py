"""Sources of rows. The Writer writes any `Source` to a table."""

from subjob.sources.base import Source, SourceBatch

__all__ = ["Source", "SourceBatch"]
