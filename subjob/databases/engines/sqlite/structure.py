"""Reads a SQLite table's indexes and constraints. Checks and collations are only in its CREATE TABLE."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import dropwhile, groupby, pairwise

from subjob.databases.engines.sqlite import catalogue
from subjob.databases.session import Session
from subjob.schemas.names import match_name
from subjob.schemas.physical import ForeignKey, Index, PhysicalTable

TOKEN = re.compile(r"""(?s)--[^\n]*|/\*.*?\*/|'(?:[^']|'')*'|"(?:[^"]|"")*"|`[^`]*`|\[[^]]*]|\w+|\s+|.""")
_BUILT_IN_COLLATIONS = ("NOCASE", "RTRIM")


def split_items(sql: str) -> list[str]:
    """Split SQL into tokens, where a parenthesized group is one item. Joined, the items give `sql` again."""
    items, depth = list[str](), 0
    for token in TOKEN.findall(sql):
        if depth:
            items[-1] += token
        else:
            items.append(token)
        depth += {"(": 1, ")": -1}.get(token, 0)
    return items


def split_definitions(create_table: str) -> tuple[list[list[str]], str]:
    """Return the items of each column and then of each constraint, and the table options that follow."""
    items = dropwhile(lambda item: not item.startswith("("), split_items(create_table))
    body, *options = list(items) or ["()"]
    groups = groupby(split_items(body[1:-1]), ",".__eq__)
    return [list(group) for is_comma, group in groups if not is_comma], "".join(options)


def _parse_definitions(create_table: str) -> list[list[str]]:
    """Like `split_definitions`, without comments and whitespace."""
    sql = "".join(" " if token.startswith(("--", "/*")) else token for token in TOKEN.findall(create_table))
    return [[item for item in items if not item.isspace()] for items in split_definitions(sql)[0]]


def _list_following(keyword: str, words: list[str]) -> list[str]:
    return [following for word, following in pairwise(words) if word.upper() == keyword]


def iter_foreign_keys(db: Session, table: str, deferred: bool = False) -> Iterator[ForeignKey]:
    query = 'SELECT id, "table", on_delete, on_update, "from", "to" FROM pragma_foreign_key_list(:name)'
    query += " ORDER BY id DESC, seq"
    table_name = db.parse_table_name(table).name
    key_columns = db.query_catalogue(query, table).all()
    for (_, parent, on_delete, on_update), rows in groupby(key_columns, lambda row: row[:4]):
        columns, targets = zip(*(row[4:] for row in rows), strict=True)
        if parent_table := catalogue.reflect_table(db, db.format_table_name("", parent)):
            parent = match_name(parent, catalogue.list_tables(db)) or parent  # SQLite accepts any letter case
            if None in targets:
                targets = parent_table.key
            else:
                targets = tuple(match_name(name, parent_table.names) or name for name in targets)
        if len(targets) == len(columns) and None not in targets:
            name, parent = "_".join([table_name, *columns, "fkey"]), db.format_table_name("", parent)
            yield ForeignKey(name, table, columns, parent, targets, on_delete, on_update, deferred)


def describe_structure(db: Session, table: PhysicalTable) -> PhysicalTable:
    query = "SELECT type, name, sql FROM sqlite_master WHERE tbl_name = :name COLLATE NOCASE ORDER BY name"
    objects = db.query_catalogue(query, table.name).all()
    definitions = _parse_definitions(next((sql for kind, _, sql in objects if kind == "table"), ""))
    words = [word for definition in definitions for word in definition]
    collated = (
        replace(field, collation=collation.strip("\"'").upper())
        for field, definition in zip(table.fields, definitions, strict=False)
        for collation in _list_following("COLLATE", definition)
    )
    is_deferred = "DEFERRED" in map(str.upper, _list_following("INITIALLY", words))
    has_conflict_clause = "CONFLICT" in map(str.upper, _list_following("ON", words))
    return replace(
        table.replace_fields(field for field in collated if field.collation in _BUILT_IN_COLLATIONS),
        indexes=tuple(_iter_indexes(db, table, {name: sql for _, name, sql in objects})),
        foreign_keys=tuple(iter_foreign_keys(db, table.name, is_deferred)),
        checks=tuple(check[1:-1] for check in _list_following("CHECK", words) if check.startswith("(")),
        next_serial=_read_next_serial(db, table),
        triggers=tuple(name for kind, name, _ in objects if kind == "trigger"),
        unsupported=("ON CONFLICT clauses",) if has_conflict_clause else (),
    )


def _iter_indexes(db: Session, table: PhysicalTable, statements: dict[str, str | None]) -> Iterator[Index]:
    query = """SELECT name, "unique", partial FROM pragma_index_list(:name) WHERE origin <> 'pk'"""
    for name, unique, partial in db.query_catalogue(f"{query} ORDER BY name", table.name).all():
        parts = db.fetch_all('SELECT name, "desc" FROM pragma_index_xinfo(:index) WHERE key', {"index": name})
        columns = tuple(column for column, _ in parts)
        descending = tuple(column for column, is_descending in parts if column and is_descending)
        if statement := statements.get(name):
            first = next(token for token in TOKEN.finditer(statement) if token[0] == "(")
            is_plain = not partial and None not in columns
            native = statement[first.start() :]
            yield Index(name, columns if is_plain else (), bool(unique), descending, native)
        else:  # created by a UNIQUE constraint
            name = "_".join([db.parse_table_name(table.name).name, *columns, "key"])
            yield Index(name, columns, True, descending)


def _read_next_serial(db: Session, table: PhysicalTable) -> int | None:
    if not table.serial or not db.fetch_all("SELECT 1 FROM sqlite_master WHERE name = 'sqlite_sequence'"):
        return None
    last = db.query_catalogue("SELECT seq FROM sqlite_sequence WHERE name = :name", table.name).scalar()
    return None if last is None else last + 1
