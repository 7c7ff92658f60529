"""Reads tables and their columns from PostgreSQL's catalogue."""

import re
from collections.abc import Sequence
from dataclasses import replace

from subjob.databases.session import Session
from subjob.schemas.physical import TIME_TYPES, Default, PhysicalColumn, PhysicalTable, PhysicalType

_TYPES = {
    "smallint": (PhysicalType.INTEGER, 16),
    "integer": (PhysicalType.INTEGER, 32),
    "bigint": (PhysicalType.INTEGER, 64),
    "real": (PhysicalType.FLOAT, 32),
    "double precision": (PhysicalType.FLOAT, 64),
    "numeric": (PhysicalType.DECIMAL, None),
    "money": (PhysicalType.DECIMAL, None),
    "boolean": (PhysicalType.BOOLEAN, None),
    "bit": (PhysicalType.BITS, None),
    "bit varying": (PhysicalType.BITS, None),
    "text": (PhysicalType.TEXT, None),
    "character varying": (PhysicalType.TEXT, None),
    "character": (PhysicalType.TEXT, None),
    "json": (PhysicalType.JSON, None),
    "jsonb": (PhysicalType.JSON, None),
    "uuid": (PhysicalType.UUID, None),
    "bytea": (PhysicalType.BINARY, None),
    "date": (PhysicalType.DATE, None),
    "time without time zone": (PhysicalType.TIME, None),
    "interval": (PhysicalType.DURATION, None),
    "timestamp without time zone": (PhysicalType.TIMESTAMP, None),
    "timestamp with time zone": (PhysicalType.TIMESTAMPTZ, None),
}
_SCHEMA_IN_PATH = re.compile(r'"((?:[^"]|"")*)"|([^\s,]+)')
_MODIFIER = re.compile(r"\((\d+)(?:,(\d+))?\)")
_CONSTANT = re.compile(r"(?s)'((?:[^']|'')*)'(?:::[^:']+)?|(-?[\d.]+|true|false)")
_NOW = re.compile(
    r"(?i)(now|transaction_timestamp)\(\)|(current_timestamp|localtimestamp|current_date|localtime)(\(\d\))?"
)

# Follows domains down to the type that holds the values.
_BASE_TYPE = """
    LATERAL (
        WITH RECURSIVE chain(oid, typmod, depth) AS (
            SELECT a.atttypid, a.atttypmod, 0
            UNION ALL
            SELECT typbasetype, typtypmod, depth + 1 FROM chain JOIN pg_type USING (oid)
            WHERE typtype = 'd'
        )
        SELECT format_type(oid, typmod) AS type,
            ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = chain.oid ORDER BY enumsortorder)
            AS labels
        FROM chain ORDER BY depth DESC LIMIT 1
    ) AS base"""

_COLUMNS = f"""
    SELECT attname, base.type, base.labels, format_type(atttypid, atttypmod),
        attnotnull AND NOT EXISTS (  -- NOT NULL NOT VALID leaves the existing NULLs
            SELECT FROM pg_constraint
            WHERE conrelid = attrelid AND contype = 'n' AND conkey = ARRAY[attnum] AND NOT convalidated),
        attidentity::text, attgenerated <> '', pg_get_expr(adbin, adrelid),
        (SELECT collname FROM pg_collation WHERE oid = attcollation AND collname <> 'default'),
        (SELECT array_position(conkey, attnum) FROM pg_constraint WHERE conrelid = attrelid AND contype = 'p')
    FROM pg_attribute AS a LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum, {_BASE_TYPE}
    WHERE attrelid = (SELECT oid FROM pg_class WHERE oid = to_regclass(:table) AND relname::text = :name
                      AND relkind IN ('r', 'p', 'v', 'm', 'f'))
        AND attnum > 0 AND NOT attisdropped
    ORDER BY attnum"""


def read_search_path(db: Session, include_missing: bool) -> list[str]:
    """Return at least one schema. The server skips those that the user can't use."""
    setting, usable = db.fetch_all("SELECT current_setting('search_path'), current_schemas(false)::text[]")[0]
    schemas = [quoted.replace('""', '"') or bare.lower() for quoted, bare in _SCHEMA_IN_PATH.findall(setting)]
    schemas = [name for name in schemas if name not in ("", "pg_temp")]
    if usable and (not include_missing or (schemas[:1] == ["$user"] and usable[0] not in schemas)):
        return list(usable)
    return list(dict.fromkeys([*(name for name in schemas if name != "$user"), *usable])) or ["public"]


def find_table_schema(db: Session, name: str) -> str | None:
    query = "SELECT nspname FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = relnamespace"
    return db.execute(f"{query} WHERE c.oid = to_regclass(:name)", {"name": db.quote(name)}).scalar()


def list_tables(db: Session, schema: str, views: bool) -> list[str]:
    """A partitioned table is listed, and its partitions are not."""
    kinds = "IN ('r', 'p', 'v', 'm', 'f')" if views else "IN ('r', 'p') AND NOT relispartition"
    query = "SELECT relname FROM pg_class JOIN pg_namespace AS n ON n.oid = relnamespace"
    names = db.execute(f"{query} WHERE nspname = :schema AND relkind {kinds}", {"schema": schema})
    return list(names.scalars())


def list_lockable_tables(db: Session, names: Sequence[str]) -> list[str]:
    """Return the quoted names of the tables that LOCK accepts."""
    rows = db.execute(
        "SELECT name FROM unnest(CAST(:names AS text[])) AS name JOIN pg_class ON oid = to_regclass(name) "
        "WHERE relkind IN ('r', 'p', 'v')",
        {"names": list(map(db.quote_table, names))},
    )
    return list(rows.scalars())


def has_child_tables(db: Session, table: str) -> bool:
    query = "SELECT relhassubclass AND relkind = 'r' FROM pg_class WHERE oid = to_regclass(:table)"
    return bool(db.query_catalogue(query, table).scalar())


def reflect_table(db: Session, table: str) -> PhysicalTable | None:
    fields, key = [], {}
    rows = db.query_catalogue(_COLUMNS, table).all()
    for name, base, labels, native, required, identity, generated, default, collation, position in rows:
        field = parse_type(name, base, labels)
        has_sequence = field.kind is PhysicalType.INTEGER and (default or "").startswith("nextval(")
        serial = bool(identity) or has_sequence
        fields.append(
            replace(
                field,
                native=native,
                collation=collation or "",
                nullable=not required,
                serial=serial,
                always_serial=identity == "a",
                generated=generated,
                default=None if serial or generated or default is None else _parse_default(field, default),
            )
        )
        if position:
            key[position] = name
    if not fields:
        return None
    return PhysicalTable(table, tuple(fields), tuple(key[n] for n in sorted(key)), product="PostgreSQL")


def describe_result_columns(db: Session, result: Sequence[tuple[str, int, int]]) -> list[PhysicalColumn]:
    """`result` has each column's name, type OID and type modifier."""
    rows = db.execute(
        "SELECT base.type, base.labels FROM unnest(CAST(:types AS oid[]), CAST(:modifiers AS int[])) "
        f"WITH ORDINALITY AS a(atttypid, atttypmod, n), {_BASE_TYPE} ORDER BY n",
        {"types": [column[1] for column in result], "modifiers": [column[2] for column in result]},
    )
    return [parse_type(column[0], *row) for column, row in zip(result, rows, strict=True)]


def parse_type(name: str, declared: str, labels: Sequence[str] = ()) -> PhysicalColumn:
    if labels:
        return PhysicalColumn(name, PhysicalType.ENUM, labels=tuple(labels))
    bare = _MODIFIER.sub("", declared)
    kind, size = _TYPES.get(bare, (PhysicalType.OTHER, None))
    modifier = _MODIFIER.search(declared) if kind is not PhysicalType.OTHER else None
    if kind in TIME_TYPES:
        return PhysicalColumn(name, kind, scale=int(modifier[1]) if modifier else 6)
    if modifier and kind is PhysicalType.DECIMAL:
        return PhysicalColumn(name, kind, max(int(modifier[1]), int(modifier[2])), int(modifier[2]))
    size = int(modifier[1]) if modifier else size
    return PhysicalColumn(name, kind, size, fixed=bare in ("character", "bit"))


def _parse_default(field: PhysicalColumn, sql: str) -> Default | None:
    if sql.startswith("NULL::"):
        return None
    is_temporal = field.kind is PhysicalType.DATE or (field.kind in TIME_TYPES and "DATE" not in sql)
    if is_temporal and _NOW.fullmatch(sql):
        return Default("now")
    constant = _CONSTANT.fullmatch(sql)
    if not constant or field.kind is PhysicalType.TIMESTAMPTZ or sql.endswith("::money"):
        return Default("expression", sql)
    if constant[2]:
        return Default("value", {"true": "1", "false": "0"}.get(sql, sql))
    text = constant[1].replace("''", "'")
    return Default("value", text.removeprefix("\\x") if field.kind is PhysicalType.BINARY else text)
