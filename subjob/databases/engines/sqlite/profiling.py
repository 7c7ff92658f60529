"""Finds each column's type from its values, because SQLite lets any column hold any value."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import batched, compress
from typing import Any

from subjob.databases.engines.sqlite.catalogue import get_affinity
from subjob.databases.session import Session, build_where_clause
from subjob.schemas.physical import PhysicalColumn, PhysicalTable, PhysicalType

_INTEGER, _REAL, _TEXT, _BLOB = "integer", "real", "text", "blob"
_KINDS = {
    _INTEGER: PhysicalType.INTEGER,
    _REAL: PhysicalType.FLOAT,
    _TEXT: PhysicalType.TEXT,
    _BLOB: PhysicalType.BINARY,
}
_DECIMAL_RANGE = "1e-13 AND 1e34"  # all 17 digits of such a float fit DECIMAL(65,30), MySQL's widest
_COLUMNS_PER_QUERY = 400  # each takes four of the 2,000 columns that a result can have


def profile_columns(db: Session, table: PhysicalTable, where: str = "") -> PhysicalTable:
    """Return the table with the types that its values have.

    It is read once, and a second time for the columns whose values are not all as declared.
    """
    rows = db.quote_table(table.name) + build_where_clause(where)

    def read_aggregates(
        build_sql: Callable[[PhysicalColumn, str], str], fields: Sequence[PhysicalColumn]
    ) -> list[Any]:
        results: list[Any] = []
        for chunk in batched(fields, _COLUMNS_PER_QUERY, strict=False):
            aggregates = (build_sql(field, db.quote(field.name)) for field in chunk)
            results += db.execute(f"SELECT {', '.join(aggregates)} FROM {rows}").one()
        return results

    typed = [field for field in table.fields if field.kind is not PhysicalType.OTHER]
    nonconforming = [field for field in table.fields if field.kind is PhysicalType.OTHER]
    nonconforming += compress(typed, read_aggregates(_build_nonconforming_count, typed))
    statistics = batched(read_aggregates(_build_statistics, nonconforming), 4, strict=True)
    null_tests = [f"{db.quote(name)} IS NULL" for name in table.key if table[name].nullable]
    if null_tests and db.fetch_first("1", f"(SELECT * FROM {rows})", " OR ".join(null_tests)):
        table = replace(table, has_null_key=True)
    pairs = zip(nonconforming, statistics, strict=True)
    return table.replace_fields(_infer_field(field, *values) for field, values in pairs)


def _build_nonconforming_count(field: PhysicalColumn, column: str) -> str:
    length_test = f" AND length({column}) <= {field.size}" if _has_length(field) else ""
    return _build_failure_count(column, f"({_build_type_test(field, column)}){length_test}")


def _build_failure_count(column: str, condition: str) -> str:
    # Only in a condition, such as after WHEN, does SQLite skip the rest of an AND or an OR.
    return f"count(*) FILTER (WHERE CASE WHEN {condition} OR {column} IS NULL THEN 0 ELSE 1 END)"


def _has_length(field: PhysicalColumn) -> bool:
    return field.kind in (PhysicalType.TEXT, PhysicalType.BINARY) and bool(field.size)


def _build_statistics(field: PhysicalColumn, column: str) -> str:
    """Select the values' types, whether all conform, the maximum length, and whether all fit a decimal."""
    conforms = f"{_build_failure_count(column, _build_type_test(field, column))} = 0"
    max_length = f"max(length({column}))" if _has_length(field) else "0"
    in_range = f"{column} = 0 OR abs({column}) BETWEEN {_DECIMAL_RANGE}"
    is_exact_number = field.kind in (PhysicalType.DECIMAL, PhysicalType.INTEGER)
    fits_decimal = f"min(iif(typeof({column}) = 'real', {in_range}, 1))" if is_exact_number else "0"
    return f"group_concat(DISTINCT typeof({column})), {conforms}, {max_length}, {fits_decimal}"


def _build_fraction_test(column: str, start: int, scale: int | None) -> str:
    """Whether the text from `start` on is nothing, or a fraction of a second that the scale holds."""
    rest = f"substr({column}, {start})"
    digits = f"{rest} GLOB '.[0-9]*' AND {rest} NOT GLOB '.*[^0-9]*'"
    return f"({rest} = '' OR {digits} AND length(rtrim({rest}, '0')) <= {(scale or 0) + 1})"


def _build_fast_timestamp_test(column: str, scale: int) -> str:
    """It accepts only timestamps with a space between the date and the time."""
    fractions = "".join(f" WHEN {20 + digits} THEN '.{'[0-9]' * digits}'" for digits in range(scale, 0, -1))
    return (
        f"{column} GLOB datetime({column}, '+0 days') || CASE length({column}) WHEN 19 THEN ''{fractions} END"
    )


def _build_digits_test(field: PhysicalColumn, column: str) -> str:
    if not field.size:
        return "1"
    scale = field.scale or 0
    # Each test misses some numbers that do fit: the first at large scales, the second by a rounding error.
    is_rounded = f"round({column} * 1e{scale}) / 1e{scale} = {column} OR round({column}, {scale}) = {column}"
    return f"abs({column} + 0.0) < 1e{field.size - scale} AND ({is_rounded} OR typeof({column}) = 'integer')"


def _build_type_test(field: PhysicalColumn, column: str) -> str:
    is_text = f"typeof({column}) = 'text'"
    match field.kind:
        case PhysicalType.INTEGER | PhysicalType.DECIMAL if get_affinity(field.native) == "TEXT":
            digits = f"{column} NOT GLOB '*[^-0-9.]*' AND {column} <> ''"
            return f"{is_text} AND ({digits} OR {column} IN ('NaN', 'Infinity', '-Infinity'))"
        case PhysicalType.DECIMAL:
            return f"typeof({column}) IN ('integer', 'real') AND {_build_digits_test(field, column)}"
        case PhysicalType.BOOLEAN:
            return f"typeof({column}) = 'integer' AND {column} IN (0, 1)"
        case PhysicalType.DATE:
            return f"{is_text} AND date({column}, '+0 days') = {column}"
        case PhysicalType.TIME:
            time = f"substr({column}, 1, 8)"
            return f"{is_text} AND time({time}) = {time} AND {_build_fraction_test(column, 9, field.scale)}"
        case PhysicalType.TIMESTAMP | PhysicalType.TIMESTAMPTZ:
            timestamp = f"replace(substr({column}, 1, 19), 'T', ' ')"
            has_valid_fraction = _build_fraction_test(column, 20, field.scale)
            is_timestamp = f"datetime({timestamp}, '+0 days') = {timestamp} AND {has_valid_fraction}"
            return f"{is_text} AND ({_build_fast_timestamp_test(column, field.scale or 0)} OR {is_timestamp})"
        case PhysicalType.OTHER:
            return "0"
    expected = next((name for name, kind in _KINDS.items() if kind is field.kind), _TEXT)
    return f"typeof({column}) = '{expected}'"


def _infer_field(
    field: PhysicalColumn,
    type_names: str | None,
    conforms: int,
    max_length: int | None,
    fits_decimal: int | None,
) -> PhysicalColumn:
    """Keep the declared type if it holds all values, and otherwise choose one that does."""
    types = {name for name in (type_names or "").split(",") if name in _KINDS}
    if field.size and (max_length or 0) > field.size:
        field = replace(field, size=None)  # SQLite doesn't enforce a length
    if conforms and field.kind is not PhysicalType.OTHER:
        return field
    if _BLOB in types:
        kind = PhysicalType.BINARY
    elif _TEXT in types or not types:
        kind = PhysicalType.TEXT
    elif fits_decimal:
        kind = PhysicalType.DECIMAL
    else:
        kind = PhysicalType.FLOAT if _REAL in types else PhysicalType.INTEGER
    size = 64 if kind in (PhysicalType.INTEGER, PhysicalType.FLOAT) else None
    is_mixed = len(types) > 1 and not (kind is field.kind is PhysicalType.DECIMAL)
    return replace(field, kind=kind, size=size, scale=None, unsigned=False, fixed=False, loose=is_mixed)
