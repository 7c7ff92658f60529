"""The SQL with which verification reads a table on PostgreSQL. The copy uses none of it."""

import psycopg

from subjob.databases.access import TableAccess
from subjob.databases.operations.checksums import (
    Checksum,
    ChecksumEncoding,
    Checksums,
    build_float_parts,
    get_checksum_encoding,
)
from subjob.databases.session import build_where_clause
from subjob.schemas.physical import PhysicalColumn, PhysicalTable, PhysicalType


def build_text_sql(field: PhysicalColumn, column: str) -> str:
    if field.kind is PhysicalType.BINARY:
        return column
    if field.kind is PhysicalType.OTHER:  # a cast to text would add /32 to an address
        return f"CASE WHEN num_nonnulls({column}) = 1 THEN concat({column}) END"
    casts = {
        PhysicalType.TIMESTAMPTZ: "timezone('UTC', {})",
        PhysicalType.FLOAT: "{}::float8",
        PhysicalType.DECIMAL: "{}::numeric",
        PhysicalType.BOOLEAN: "{}::int",
    }
    return casts.get(field.kind, "{}").format(column) + "::text"


def compute_checksums(db: TableAccess, table: PhysicalTable, where: str, slice_sql: str) -> Checksums | None:
    """Return None if it exceeds the user's statement_timeout, which a cursor's short fetches don't."""
    values = ", ".join(_build_encoded_value(field, db.quote(field.name)) for field in table.fields)
    row = f"convert_to(array_to_string(ARRAY[{values}], ',', ''), 'UTF8')"
    row_hash = f"('x' || encode(substr(sha256({row}), 1, 8), 'hex'))::bit(64)::bigint"
    rows = db.build_from_clause(table.name) + build_where_clause(where)
    query = f"SELECT {slice_sql}, count(*), sum({row_hash}) FROM {rows} GROUP BY 1"
    with db.translate_errors():
        try:
            with db.transaction():
                db.execute("SET LOCAL jit = off")  # for many columns, compiling takes longer than it saves
                totals = db.driver.execute(query.encode()).fetchall()
        except psycopg.errors.QueryCanceled:
            return None
    return {int(number): Checksum(count, int(total)) for number, count, total in totals}


def _build_encoded_value(field: PhysicalColumn, column: str) -> str:
    value = build_text_sql(field, column)
    match get_checksum_encoding(field):
        case ChecksumEncoding.TEXT:
            return f"octet_length(convert_to({value}, 'UTF8')) || ':' || {value} COLLATE \"C\""
        case ChecksumEncoding.BINARY:
            return f"encode(sha256({column}), 'hex')"
        case ChecksumEncoding.FLOAT:
            number = f"{column}::float8"
            mantissa, exponent = build_float_parts(number, "bigint")
            return (
                f"CASE WHEN {number} = 0 THEN '0' "
                f"WHEN abs({number}) < 'Infinity' THEN {mantissa} || 'p' || {exponent} ELSE {value} END"
            )
    return f"trim_scale({column}::numeric)::text" if field.kind is PhysicalType.DECIMAL else value
