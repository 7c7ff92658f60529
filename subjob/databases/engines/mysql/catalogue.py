"""Reads tables and their columns from the catalogue of MySQL or MariaDB."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pymysql.constants import FIELD_TYPE, FLAG

from subjob.databases.access import TableAccess
from subjob.schemas.physical import TIME_TYPES, Default, PhysicalColumn, PhysicalTable, PhysicalType

KIND_COMMENT = "subjob: "  # a column comment with this prefix names a kind that MySQL has no type for

ROW_ID = "my_row_id"  # the name of the invisible primary key that MySQL adds to a table without one

_INTEGER_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64, "year": 16}
_KINDS = {
    "decimal": PhysicalType.DECIMAL,
    "float": PhysicalType.FLOAT,
    "double": PhysicalType.FLOAT,
    "bit": PhysicalType.BITS,
    "enum": PhysicalType.ENUM,
    "set": PhysicalType.SET,
    "json": PhysicalType.JSON,
    "uuid": PhysicalType.UUID,
    "inet4": PhysicalType.OTHER,
    "inet6": PhysicalType.OTHER,
    "date": PhysicalType.DATE,
    "time": PhysicalType.DURATION,
    "datetime": PhysicalType.TIMESTAMP,
    "timestamp": PhysicalType.TIMESTAMPTZ,
}
_DEFAULT_DIMENSIONS = 2048
_STRING = r"'((?:[^'\\]|''|\\.)*)'"
_ESCAPES = {"0": "\0", "n": "\n", "r": "\r", "Z": "\x1a", "t": "\t", "b": "\b"}
_NOW = re.compile(r"(?i)(current_timestamp|now|curdate|curtime)(\(\d?\))?")
_NON_TRANSACTIONAL = ("myisam", "mrg_myisam", "aria", "memory", "csv", "archive", "blackhole")
TABLE_FILTER = "WHERE table_schema = :schema AND table_name = :name"  # for `query_catalogue`
_COLUMNS = f"""
    SELECT column_name, column_type, collation_name, is_nullable, column_default, extra, column_comment
    FROM information_schema.columns {TABLE_FILTER} ORDER BY ordinal_position"""
_PRIMARY_KEY = f"""
    SELECT column_name FROM information_schema.statistics {TABLE_FILTER}
    AND index_name = 'PRIMARY' ORDER BY seq_in_index"""


def read_table_attribute(db: TableAccess, table: str, column: str) -> Any:
    return db.query_catalogue(
        f"SELECT {column} FROM information_schema.tables {TABLE_FILTER}", table
    ).scalar()


def reflect_table(db: TableAccess, table: str) -> PhysicalTable | None:
    if not (rows := db.query_catalogue(_COLUMNS, table).all()):
        return None
    key = tuple(db.query_catalogue(_PRIMARY_KEY, table).scalars())
    fields = tuple(_parse_column(db.product, *row) for row in rows)
    is_transactional = str(read_table_attribute(db, table, "engine")).lower() not in _NON_TRANSACTIONAL
    return PhysicalTable(table, fields, key, product=db.product, transactional=is_transactional)


def _parse_column(
    product: str,
    name: str,
    native: str,
    collation: str | None,
    nullable: str,
    default: str | None,
    extra: str,
    comment: str,
) -> PhysicalColumn:
    field = parse_type(name, native, has_collation=bool(collation))
    if comment.startswith(KIND_COMMENT) and (kind := comment.removeprefix(KIND_COMMENT)) in PhysicalType:
        field = replace(field, kind=PhysicalType(kind), size=None)
    on_update = re.search(r"(?i)on update (\S+)", extra)
    generated = bool(re.search("(VIRTUAL|STORED|PERSISTENT) GENERATED", extra))
    return replace(
        field,
        collation=collation or "",
        nullable=nullable == "YES",
        default=None if generated else _parse_default(field, default, product == "MariaDB", extra),
        on_update=on_update[1] if on_update else "",
        serial="auto_increment" in extra,
        is_row_id=name == ROW_ID and "auto_increment" in extra and "INVISIBLE" in extra,
        generated=generated,
    )


def parse_type(name: str, native: str, has_collation: bool) -> PhysicalColumn:
    base = re.split(r"\W", native)[0]
    sizes = re.match(r"\w+\((\d+)(?:,(\d+))?\)", native)
    size, scale = (int(n) if n else None for n in (sizes.groups() if sizes else (None, None)))
    kind = _KINDS.get(base, PhysicalType.TEXT if has_collation else PhysicalType.BINARY)
    field = PhysicalColumn(name, kind, native=native)
    if base in _INTEGER_BITS:
        is_unsigned = "unsigned" in native
        return replace(field, kind=PhysicalType.INTEGER, size=_INTEGER_BITS[base], unsigned=is_unsigned)
    if base == "vector":  # its size counts 32-bit floats
        return replace(field, kind=PhysicalType.BINARY, size=4 * (size or _DEFAULT_DIMENSIONS))
    if field.kind is PhysicalType.FLOAT:
        return replace(field, size=32 if base == "float" else 64, scale=scale)
    if field.kind in TIME_TYPES:
        return replace(field, scale=size or 0, fixed=base == "time")
    if field.kind in (PhysicalType.ENUM, PhysicalType.SET):
        return replace(field, labels=tuple(map(_unescape, re.findall(_STRING, native, re.DOTALL))))
    return replace(field, size=size, scale=scale, fixed=base in ("char", "binary", "bit"))


def _unescape(text: str) -> str:
    return re.sub(r"(?s)''|\\(.)", lambda match: _ESCAPES.get(match[1], match[1]) if match[1] else "'", text)


def _parse_default(field: PhysicalColumn, text: str | None, is_quoted: bool, extra: str) -> Default | None:
    """MariaDB lists a default as SQL. MySQL lists a value unquoted, and marks an expression in `extra`."""
    if text is None or (is_quoted and text == "NULL"):
        return None
    is_temporal = field.kind is PhysicalType.DATE or (field.kind in TIME_TYPES and text != "curdate()")
    if is_temporal and _NOW.fullmatch(text):
        return Default("now")
    if field.kind is PhysicalType.BITS and (bits := re.fullmatch("b'([01]*)'", text)):
        return Default("value", bits[1].zfill(field.size or 0))
    digits = re.fullmatch(r"(?i)0x([\da-f]*)|x'([\da-f]*)'", text)
    if field.kind is PhysicalType.BINARY and digits:
        return Default("value", (digits[1] or digits[2] or "").lower())
    if "DEFAULT_GENERATED" in extra:
        with suppress(UnicodeError):  # MySQL lists each byte of an expression as a character
            text = text.encode("latin-1").decode()
        text, is_quoted = re.sub(r"^_utf8(mb[34])?(?=')", "", _unescape(text)), True
    if is_quoted and (string := re.fullmatch(_STRING, text, re.DOTALL)):
        text = _unescape(string[1])
    elif is_quoted and not re.fullmatch(r"-?[\d.]+(e[-+]?\d+)?", text):
        return Default("expression", text)
    return Default("value", text.encode().hex() if field.kind is PhysicalType.BINARY else text)


_BINARY_CHARSET = 63
_RESULT_BITS = {
    FIELD_TYPE.TINY: 8,
    FIELD_TYPE.SHORT: 16,
    FIELD_TYPE.INT24: 24,
    FIELD_TYPE.LONG: 32,
    FIELD_TYPE.LONGLONG: 64,
    FIELD_TYPE.YEAR: 16,
}
_RESULT_KINDS = {
    FIELD_TYPE.DATE: PhysicalType.DATE,
    FIELD_TYPE.TIME: PhysicalType.DURATION,
    FIELD_TYPE.DATETIME: PhysicalType.TIMESTAMP,
    FIELD_TYPE.TIMESTAMP: PhysicalType.TIMESTAMP,  # as the server's time zone shows it
    FIELD_TYPE.JSON: PhysicalType.JSON,
    FIELD_TYPE.NULL: PhysicalType.TEXT,
}


def parse_result_column(column: Any) -> PhysicalColumn:
    name, code, unsigned = column.name, column.type_code, bool(column.flags & FLAG.UNSIGNED)
    if code in _RESULT_BITS:
        return PhysicalColumn(name, PhysicalType.INTEGER, _RESULT_BITS[code], unsigned=unsigned)
    if code in (FIELD_TYPE.DECIMAL, FIELD_TYPE.NEWDECIMAL):
        digits = column.length - bool(column.scale) - (not unsigned)
        return PhysicalColumn(name, PhysicalType.DECIMAL, max(digits, column.scale, 1), column.scale)
    if code in (FIELD_TYPE.FLOAT, FIELD_TYPE.DOUBLE):
        return PhysicalColumn(name, PhysicalType.FLOAT, 32 if code == FIELD_TYPE.FLOAT else 64)
    if code == FIELD_TYPE.BIT:
        return PhysicalColumn(name, PhysicalType.BITS, column.length)
    string_kind = PhysicalType.BINARY if column.charsetnr == _BINARY_CHARSET else PhysicalType.TEXT
    return PhysicalColumn(name, _RESULT_KINDS.get(code, string_kind))
