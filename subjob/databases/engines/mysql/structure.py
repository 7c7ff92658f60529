"""Reads a MySQL table's indexes, constraints, next auto-increment value and triggers.

Constraints come from SHOW CREATE TABLE: the catalogue hides them from a user who may only SELECT.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

from subjob.databases.engines.mysql.catalogue import KIND_COMMENT, ROW_ID, TABLE_FILTER
from subjob.databases.engines.mysql.ddl import build_index_parts
from subjob.databases.generic.reflection import STANDARD_TRIGGERS_QUERY
from subjob.databases.operations.alter_table import MANAGED_COMMENT
from subjob.databases.session import Session, build_where_clause
from subjob.errors import ServiceError
from subjob.schemas.physical import Default, ForeignKey, Index, PhysicalColumn, PhysicalTable, PhysicalType

_NAME = "`(?:[^`]|``)+`"
_NAMES = rf"\(((?:{_NAME}|, ?)+)\)"
_FOREIGN_KEY = re.compile(
    rf"^  CONSTRAINT ({_NAME}) FOREIGN KEY {_NAMES} REFERENCES ((?:{_NAME}\.?)+) {_NAMES}(.*)", re.M
)
_CHECK = re.compile(
    rf"^  (?:CONSTRAINT {_NAME}|{_NAME} (?:[^'\n]|'(?:[^'\\]|\\.)*')*?) CHECK \((.*)\),?$", re.M
)
_ROW_ID_COLUMN = re.compile(rf"^  `{ROW_ID}` .*", re.M)
_ACTION = "RESTRICT|CASCADE|SET NULL|NO ACTION|SET DEFAULT"
_QUOTED = re.compile(rf"COMMENT='{MANAGED_COMMENT}'|COMMENT '{KIND_COMMENT}\w+'|{_NAME}|'(?:[^'\\]|\\.)*'")
_UNSUPPORTED_FEATURES = {
    "COMMENT": "comments",
    "PARTITION BY": "partitioning",
    "SYSTEM VERSIONING": "system versioning",
    "INVISIBLE": "invisibility of columns or indexes",
    "SRID": "the SRID of columns",
    "NOT ENFORCED": "checks that are not enforced",
}
_OTHER_GRANTEES = f"""
    SELECT grantee FROM information_schema.table_privileges {TABLE_FILTER}
        AND REPLACE(grantee, '''', '') <> CURRENT_USER() LIMIT 1"""

OTHER_OBJECTS = """
    SELECT CONCAT(LOWER(table_type), ' ', table_name) FROM information_schema.tables
    WHERE table_schema = :schema AND table_type IN ('VIEW', 'SEQUENCE')
    UNION SELECT CONCAT('routine ', routine_name) FROM information_schema.routines
    WHERE routine_schema = :schema
    UNION SELECT CONCAT('event ', event_name) FROM information_schema.events
    WHERE event_schema = :schema"""


def describe_structure(db: Session, table: PhysicalTable, definition: str) -> PhysicalTable:
    """`definition` is the output of SHOW CREATE TABLE."""
    keywords = _QUOTED.sub("", _ROW_ID_COLUMN.sub("", definition))
    checks = _CHECK.findall(definition)
    json_checks = {f"json_valid({db.quote(name)})": name for name in table.names}
    table = table.replace_fields(
        replace(table[json_checks[check]], kind=PhysicalType.JSON, size=None)
        for check in checks
        if check in json_checks
    )
    # Such a default names the source's database, so the copy would use the source's sequence.
    from_sequence = [field for field in table.fields if field.default and "nextval(`" in field.default.text]
    table = table.replace_fields(replace(field, default=None) for field in from_sequence)
    indexes = list(_iter_indexes(db, table))
    next_serial = re.search(r" AUTO_INCREMENT=(\d+)", keywords)
    return replace(
        table,
        native_key=next((index.native for index in indexes if index.name == "PRIMARY"), ""),
        indexes=tuple(index for index in indexes if index.name != "PRIMARY" and index.native),
        foreign_keys=tuple(
            _parse_foreign_key(db, table.name, *groups) for groups in _FOREIGN_KEY.findall(definition)
        ),
        checks=tuple(check for check in checks if check not in json_checks),
        next_serial=int(next_serial[1]) if next_serial else None,
        triggers=tuple(sorted(db.query_catalogue(STANDARD_TRIGGERS_QUERY, table.name).scalars())),
        unsupported=(
            *(f"default of {field.name}" for field in from_sequence),
            *(f"index {index.name}" for index in indexes if not index.native),
            *(feature for keyword, feature in _UNSUPPORTED_FEATURES.items() if keyword in keywords),
            *("grants" for _ in db.query_catalogue(_OTHER_GRANTEES, table.name).all()),
        ),
    )


def resolve_defaults(db: Session, table: PhysicalTable) -> PhysicalTable:
    """Read the actual defaults: the catalogue shows `?` for an emoji or a byte that isn't text."""
    # This gives one row, even if the table is empty.
    single_row = f"(SELECT 1) AS one LEFT JOIN {db.quote_table(table.name)} AS t ON true LIMIT 1"
    for field in filter(_is_default_ambiguous, table.fields):
        try:
            value = db.execute(f"SELECT DEFAULT(t.{db.quote(field.name)}) FROM {single_row}").scalar()
        except ServiceError:  # MySQL rejects this for an expression, but it lists those correctly
            continue
        if value is None:  # for a NOT NULL column, this needs at least one row
            table = replace(table, unsupported=(*table.unsupported, f"default of {field.name}"))
        default = Default("value", value.hex() if isinstance(value, bytes) else value) if value else None
        table = table.replace_fields([replace(field, default=default)])
    return table


def resolve_enum_labels(db: Session, table: PhysicalTable, where: str) -> PhysicalTable:
    """Read the ENUM labels from the table's rows.

    Outside strict mode, the server stores an unknown label as the empty value, which is number 0.
    And the catalogue shows `?` for an emoji in a label.
    """
    ambiguous_labels = [
        (field.name, number)
        for field in table.fields
        if field.kind is PhysicalType.ENUM
        for number, label in enumerate(["?", *field.labels])
        if "?" in label
    ]
    if not ambiguous_labels:
        return table
    aggregates = (
        f"MAX(IF({db.quote(name)} + 0 = {n}, CONCAT({db.quote(name)}), NULL))" for name, n in ambiguous_labels
    )
    rows = db.quote_table(table.name) + build_where_clause(where)
    stored_labels = db.execute(f"SELECT {', '.join(aggregates)} FROM {rows}").one()
    for (name, number), label in zip(ambiguous_labels, stored_labels, strict=True):
        labels = list(table[name].labels)
        if number == 0 and label is not None and "" in labels:
            feature = f"the difference between invalid values and the label '' in {name}"
            table = replace(table, unsupported=(*table.unsupported, feature))
        if isinstance(label, str) and label not in labels:
            if number:
                labels[number - 1] = label
            else:
                labels.append(label)  # at the end, so that the others keep their numbers
            native = f"enum({','.join(map(db.build_literal, labels))})"
            table = table.replace_fields([replace(table[name], labels=tuple(labels), native=native)])
    return table


def _is_default_ambiguous(field: PhysicalColumn) -> bool:
    if not field.default or field.default.form != "value":
        return False
    if field.kind is PhysicalType.BINARY:
        return b"?" in bytes.fromhex(field.default.text)
    return "?" in field.default.text and field.collation.startswith(("utf8mb4", "utf16", "utf32", "gb18030"))


def _unquote_names(names: str) -> tuple[str, ...]:
    return tuple(name[1:-1].replace("``", "`") for name in re.findall(_NAME, names))


def _parse_foreign_key(
    db: Session, table: str, name: str, columns: str, parent: str, parent_columns: str, rules: str
) -> ForeignKey:
    *schema, parent = _unquote_names(parent)  # a parent in the child's own database comes without it
    actions = dict(re.findall(f"ON (DELETE|UPDATE) ({_ACTION})", rules))
    return ForeignKey(
        _unquote_names(name)[0],
        table,
        _unquote_names(columns),
        db.format_table_name(schema[0] if schema else db.parse_table_name(table).schema, parent),
        _unquote_names(parent_columns),
        actions.get("DELETE", "NO ACTION"),
        actions.get("UPDATE", "NO ACTION"),
    )


def _iter_indexes(db: Session, table: PhysicalTable) -> Iterator[Index]:
    index_rows = db.execute(f"SHOW INDEX FROM {db.quote_table(table.name)}").all()
    for name, rows in groupby(index_rows, lambda row: row.Key_name):
        parts: list[Any] = [row for row in rows if row.Column_name is None or row.Column_name in table.names]
        if not parts or any(part.Column_name is None for part in parts):  # on an expression
            yield Index(name, ())
            continue
        prefix = parts[0].Index_type if parts[0].Index_type in ("FULLTEXT", "SPATIAL") else ""
        descending = tuple(part.Column_name for part in parts if part.Collation == "D")
        lengths = {part.Column_name: int(part.Sub_part) for part in parts if part.Sub_part and not prefix}
        names = tuple(part.Column_name for part in parts)
        native = f"({build_index_parts(db, names, lengths, descending)})"
        is_unique, columns = not int(parts[0].Non_unique), () if prefix else names
        yield Index(name, columns, is_unique, descending, native, prefix, tuple(lengths.items()))
