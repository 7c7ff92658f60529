"""One description of a table's or a file's columns, for reading, validating, creating and writing."""

from subjob.schemas.logical import Column, Schema, Type

__all__ = ["Column", "Schema", "Type"]
