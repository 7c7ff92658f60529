"""The SQL with which verification reads a table on MySQL. The copy uses none of it."""

from subjob.databases.engines.mysql.catalogue import parse_type
from subjob.databases.engines.mysql.driver.errors import TruncationError
from subjob.databases.engines.mysql.session_settings import MysqlSession
from subjob.databases.operations.checksums import (
    INVALID_LABEL,
    Checksum,
    ChecksumEncoding,
    Checksums,
    build_float_parts,
    get_checksum_encoding,
)
from subjob.databases.session import build_where_clause
from subjob.schemas.physical import PhysicalColumn, PhysicalTable, PhysicalType

_ZERO_DATES = {ChecksumEncoding.DATE: "0000-00-00", ChecksumEncoding.TIMESTAMP: "0000-00-00 00:00:00"}
_NULL_HASH = 10**45  # far more than the hashes of any table add up to


def build_text_sql(field: PhysicalColumn, column: str) -> str:
    match field.kind:
        case PhysicalType.FLOAT:
            return f"CAST({column} AS DOUBLE)"
        case PhysicalType.INTEGER:
            return f"{column} + 0"  # without ZEROFILL's zeros
        case PhysicalType.ENUM:
            return f"CONCAT({column}, IF({column} + 0 = 0, '{INVALID_LABEL}', ''))"
        case PhysicalType.BITS:
            return f"REVERSE(EXPORT_SET({column}, '1', '0', '', {field.size}))"
    return column


def compute_checksums(db: MysqlSession, table: PhysicalTable, where: str, slice_sql: str) -> Checksums | None:
    """Return None if a row's text exceeds max_allowed_packet: CONCAT then gives NULL."""
    if not all(map(_is_kind_consistent, table.fields)):
        return None
    values = []
    for field in table.fields:
        column = db.quote(field.name)
        # Not IFNULL or CONCAT_WS, which would take a value that is too long for a NULL.
        values.append(f"IF({column} IS NULL, '', {_build_encoded_value(field, column)})")
    row = "CONCAT({})".format(", ',', ".join(values))
    row_hash = f"CAST(CONV(LEFT(SHA2({row}, 256), 16), 16, -10) AS SIGNED)"
    rows = db.quote_table(table.name) + build_where_clause(where)
    query = f"SELECT {slice_sql}, COUNT(*), SUM(IFNULL({row_hash}, {_NULL_HASH})) FROM {rows} GROUP BY 1"
    with db.use_utc(table.fields), db.run_statement(), db.driver.cursor() as cursor:
        try:
            cursor.execute(query)
        except TruncationError:
            return None
        by_slice = {int(number): Checksum(count, int(total)) for number, count, total in cursor.fetchall()}
    return by_slice if all(checksum.total < _NULL_HASH // 2 for checksum in by_slice.values()) else None


def _is_kind_consistent(field: PhysicalColumn) -> bool:
    """A column's comment can give its kind, and the column's type may have been changed since."""
    declared = parse_type(field.name, field.native, bool(field.collation))
    return get_checksum_encoding(field) is get_checksum_encoding(declared)


def _build_encoded_value(field: PhysicalColumn, column: str) -> str:
    value, encoding = build_text_sql(field, column), get_checksum_encoding(field)
    match encoding:
        case ChecksumEncoding.TEXT:
            text = f"CONVERT({value} USING utf8mb4)"
            return f"CONCAT(OCTET_LENGTH({text}), ':', {text})"
        case ChecksumEncoding.BINARY:
            return f"SHA2({value}, 256)"
        case ChecksumEncoding.FLOAT:
            mantissa, exponent = build_float_parts(value, "SIGNED")
            return f"IF({value} = 0, '0', CONCAT({mantissa}, 'p', {exponent}))"
    if field.kind is PhysicalType.DECIMAL and "zerofill" in field.native:
        value = f"{value} + 0"
    if field.scale:
        value = f"TRIM(TRAILING '.' FROM TRIM(TRAILING '0' FROM {value}))"
    if encoding in _ZERO_DATES:
        return f"REPLACE({value}, '{_ZERO_DATES[encoding]}', '')"  # a zero date counts as NULL
    return value
