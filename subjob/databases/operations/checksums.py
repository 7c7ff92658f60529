"""A checksum of a table's rows that the server computes, and that is the same on every engine.

A row is written as its values in one of the forms below, with commas between them. NULL is written as
nothing, and no value is. Only text can hold a comma, and text starts with its length. So two different
rows never have the same text. The checksum adds up the first 64 bits of each row's SHA-256.
"""

from enum import Enum, auto
from typing import NamedTuple

from subjob.schemas.physical import PhysicalColumn, PhysicalType

# The text of a MySQL ENUM value with index 0, which the server prints as ''. No label can end in a space.
INVALID_LABEL = "(invalid ENUM value) "


class Checksum(NamedTuple):
    row_count: int
    total: int


Checksums = dict[int, Checksum]  # for each slice of a table that has rows


class ChecksumEncoding(Enum):
    NUMBER = auto()  # -12.5, with no zeros at the end of the fraction
    FLOAT = auto()  # see `build_float_parts`
    DATE = auto()  # 2026-01-31
    TIME = auto()  # 23:59:59.5, with no zeros at the end of the fraction
    TIMESTAMP = auto()  # the date and the time; in UTC if the column has a time zone
    BINARY = auto()  # the SHA-256 of the bytes, in hexadecimal
    TEXT = auto()  # the number of bytes in UTF-8, a colon and the text


_ENCODINGS = {
    PhysicalType.INTEGER: ChecksumEncoding.NUMBER,
    PhysicalType.DECIMAL: ChecksumEncoding.NUMBER,
    PhysicalType.BOOLEAN: ChecksumEncoding.NUMBER,
    PhysicalType.FLOAT: ChecksumEncoding.FLOAT,
    PhysicalType.DATE: ChecksumEncoding.DATE,
    PhysicalType.TIME: ChecksumEncoding.TIME,
    PhysicalType.DURATION: ChecksumEncoding.TIME,
    PhysicalType.TIMESTAMP: ChecksumEncoding.TIMESTAMP,
    PhysicalType.TIMESTAMPTZ: ChecksumEncoding.TIMESTAMP,
    PhysicalType.BINARY: ChecksumEncoding.BINARY,
}


def get_checksum_encoding(field: PhysicalColumn) -> ChecksumEncoding:
    return _ENCODINGS.get(field.kind, ChecksumEncoding.TEXT)


def build_float_parts(number: str, integer_type: str) -> tuple[str, str]:
    """SQL for two integers, m and e, such that a finite float other than 0 is exactly m * 2 ** e.

    The engines don't agree on a float's text, but they do on dividing by a power of two, which is exact.
    The logarithm to base 2 only has to be right within 1: then m is whole, because a float has 53 bits.
    """
    exponent = f"GREATEST(CAST(LN(ABS({number})) * 1.4427e0 AS {integer_type}) - 53, -1074)"
    return f"CAST({number} / POWER(2, {exponent}) AS {integer_type})", exponent
