"""Reads tables and their columns from SQLite's catalogue."""

import re
from dataclasses import replace

from subjob.databases.session import Session
from subjob.schemas.physical import TIME_TYPES, Default, PhysicalColumn, PhysicalTable, PhysicalType

# A type with TEXT in its name keeps its values as they are given; any other would turn 0.10 into a float.
TEXT_TYPES = {
    PhysicalType.DECIMAL: "DECIMAL_TEXT",
    PhysicalType.BITS: "BITS_TEXT",
    PhysicalType.JSON: "JSON_TEXT",
    PhysicalType.UUID: "UUID_TEXT",
    PhysicalType.DURATION: "DURATION_TEXT",
}
UNTYPED = " "
UNSIGNED_TYPE = "UNSIGNED_TEXT"
_KINDS = {name: kind for kind, name in TEXT_TYPES.items()} | {
    "DECIMAL": PhysicalType.DECIMAL,
    "NUMERIC": PhysicalType.DECIMAL,
    "BOOLEAN": PhysicalType.BOOLEAN,
    "BOOL": PhysicalType.BOOLEAN,
    "DATE": PhysicalType.DATE,
    "TIME": PhysicalType.TIME,
    "DATETIME": PhysicalType.TIMESTAMP,
    "TIMESTAMP": PhysicalType.TIMESTAMP,
    "TIMESTAMPTZ": PhysicalType.TIMESTAMPTZ,
}
_AFFINITIES = {
    "INTEGER": "INT",
    "TEXT": "CHAR|CLOB|TEXT",
    "BLOB": "BLOB|^ *$|^ANY$",
    "REAL": "REAL|FLOA|DOUB",
}
_AFFINITY_KINDS = {"INTEGER": PhysicalType.INTEGER, "TEXT": PhysicalType.TEXT, "REAL": PhysicalType.FLOAT}
_NOW = {
    "CURRENT_TIMESTAMP": (PhysicalType.TIMESTAMP, PhysicalType.TIMESTAMPTZ),
    "CURRENT_DATE": (PhysicalType.DATE,),
    "CURRENT_TIME": (PhysicalType.TIME,),
}
_HIDDEN_VIRTUAL_COLUMN = 1


def get_affinity(declared: str) -> str:
    affinities = (name for name, pattern in _AFFINITIES.items() if re.search(pattern, declared.upper()))
    return next(affinities, "NUMERIC")


def list_tables(db: Session, views: bool = False) -> list[str]:
    kinds = "'table', 'view', 'virtual'" if views else "'table'"
    rows = db.execute(f"SELECT name FROM pragma_table_list WHERE schema = 'main' AND type IN ({kinds})")
    return sorted(name for name in rows.scalars() if not name.startswith("sqlite_"))


def read_trigger_names(db: Session, table: str) -> set[str]:
    query = "SELECT name FROM sqlite_master WHERE type = 'trigger' AND tbl_name = :name COLLATE NOCASE"
    return set(db.query_catalogue(query, table).scalars())


def reflect_table(db: Session, table: str) -> PhysicalTable | None:
    query = 'SELECT name, type, "notnull", dflt_value, pk, hidden FROM pragma_table_xinfo(:name)'
    rows = db.query_catalogue(f"{query} WHERE hidden <> {_HIDDEN_VIRTUAL_COLUMN}", table).all()
    if not rows:
        return None
    key = tuple(name for position, name in sorted((row[4], row[0]) for row in rows) if position)
    indexes = db.query_catalogue("SELECT name FROM pragma_index_list(:name) WHERE origin = 'pk'", table).all()
    fields = []
    for name, declared, required, default, position, hidden in rows:
        field = parse_type(name, declared)
        is_rowid = bool(position) and not indexes
        default = None if default is None else _parse_default(field, default)
        field = replace(field, nullable=not (required or is_rowid), serial=is_rowid, generated=bool(hidden))
        fields.append(replace(field, default=default))
    return PhysicalTable(table, tuple(fields), key, product="SQLite", enforces_types=False)


def parse_type(name: str, declared: str) -> PhysicalColumn:
    base = declared.partition("(")[0].strip().upper()
    size, scale, *_ = (*map(int, re.findall(r"\d+", declared.partition("(")[2])), None, None)
    by_affinity = _AFFINITY_KINDS.get(get_affinity(declared), PhysicalType.OTHER)
    kind = _KINDS.get(base, PhysicalType.BINARY if "BLOB" in base else by_affinity)
    field = PhysicalColumn(name, kind, native=declared if base not in ("", "ANY") else UNTYPED)
    if base == UNSIGNED_TYPE:
        return replace(field, kind=PhysicalType.INTEGER, size=64, unsigned=True)
    if kind in (PhysicalType.INTEGER, PhysicalType.FLOAT):
        return replace(field, size=64)
    if kind in TIME_TYPES:
        return replace(field, scale=6 if size is None else min(size, 6))
    if kind is PhysicalType.DECIMAL and size:
        return replace(field, size=max(size, scale or 0), scale=scale or 0)
    return replace(field, size=size or None, fixed=kind is PhysicalType.BITS and bool(size))


def _parse_default(field: PhysicalColumn, sql: str) -> Default | None:
    if sql.upper() == "NULL":
        return None
    if field.kind in _NOW.get(sql.upper(), ()):
        return Default("now")
    if field.kind is PhysicalType.BINARY:
        digits = re.fullmatch(r"(?i)x'([\da-f]*)'", sql)
        return Default("value", digits[1].lower()) if digits else Default("expression", sql)
    if text := re.fullmatch(r"(?s)'((?:[^']|'')*)'", sql):
        return Default("value", text[1].replace("''", "'"))
    if text := re.fullmatch(r'(?s)"([^"]*)"', sql):
        return Default("value", text[1])
    number = {"TRUE": "1", "FALSE": "0"}.get(sql.upper(), sql)
    is_number = re.fullmatch(r"-?[\d.]+", number) and field.kind is not PhysicalType.OTHER
    return Default("value", number) if is_number else Default("expression", sql)
