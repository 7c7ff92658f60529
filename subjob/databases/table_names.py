"""The tables that a SQL text names. It can't see through a view, a procedure or a trigger."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from subjob.databases.sql_scanner import QUOTED_NAME, WORD, SqlScanner

_PART = rf"(?:{QUOTED_NAME}|{WORD})"
_TOKEN = rf"(?!\w'){_PART}(?:\.{_PART})*|[(),;@]"
_SKIPPED = {"IF", "NOT", "EXISTS", "ONLY", "TABLE", "IGNORE", "LOW_PRIORITY", "OR", "REPLACE", "INTO"}
_ENDS_TABLE_LIST = {
    *("WHERE", "GROUP", "HAVING", "WINDOW", "ORDER", "LIMIT", "FOR", "UNION", "INTERSECT", "EXCEPT"),
    *("SELECT", "SET", "VALUES", "RETURNING", "WITH", "CONFLICT", "DUPLICATE", "WHEN"),
}
_NOT_TABLES = {*_ENDS_TABLE_LIST, "LATERAL", "DUAL", "OUTFILE", "DUMPFILE", "STDIN"}
_WRITE_PREFIXES = {
    ("DELETE", "FROM"),
    *((start, verb) for start in ("", ";", "(", ")") for verb in ("UPDATE", "TRUNCATE")),
    *((verb, "TABLE") for verb in ("CREATE", "ALTER", "DROP", "RENAME", "REPLACE", "UNLOGGED")),
}


class TableReferences(NamedTuple):
    read: list[str]
    written: list[str]


@dataclass
class _NestingLevel:
    """The state inside one pair of parentheses."""

    is_query: bool = False  # otherwise FROM belongs to a function, as in EXTRACT(YEAR FROM day)
    list_target: list[str] | None = None  # where a name goes that follows a comma


def find_table_references(sql: str, scanner: SqlScanner) -> TableReferences:
    tokens = ["", "", *(match["code"] or "'" for match in scanner.iter_tokens(_TOKEN, sql)), ""]
    words, collector, aliases = [token.upper() for token in tokens], _ReferenceCollector(), set()
    for index in range(2, len(tokens) - 1):
        previous, word, next_word = words[index - 1 : index + 2]
        if word == "AS" and next_word in ("(", "MATERIALIZED"):
            aliases.add(_find_cte_name(words, index))
        if word in ("(", ")", ";"):
            collector.visit_punctuation(previous, word)
        elif collector.target is not None and word not in _ENDS_TABLE_LIST:
            collector.visit_name(tokens[index], next_word)
        else:
            collector.visit_keyword(previous, word)
    read = [name for name in dict.fromkeys(collector.read) if name.upper() not in aliases]
    return TableReferences(read, list(dict.fromkeys(collector.written)))


class _ReferenceCollector:
    def __init__(self) -> None:
        self.read: list[str] = []
        self.written: list[str] = []
        self.target: list[str] | None = None  # where the next name goes
        self._levels = [_NestingLevel()]

    def visit_punctuation(self, previous: str, symbol: str) -> None:
        is_join = symbol == "(" and self.target is self.read and previous != "USING"  # FROM (a JOIN b)
        self.target = self.read if is_join else None
        if symbol == "(":
            self._levels.append(_NestingLevel(is_join, self.target))
        elif symbol == ")" and len(self._levels) > 1:
            self._levels.pop()
        else:
            self._levels = [_NestingLevel()]

    def visit_name(self, token: str, next_word: str) -> None:
        if self.target is not None and token.upper() not in _SKIPPED:
            is_function = self.target is self.read and next_word == "("
            if re.match(_PART, token) and token.upper() not in _NOT_TABLES and not is_function:
                self.target.append(re.sub(r'["`\[\]]', "", token))
            self.target = None

    def visit_keyword(self, previous: str, word: str) -> None:
        level = self._levels[-1]
        level.is_query |= word in ("SELECT", "DELETE", "UPDATE", "MERGE")
        if word in _ENDS_TABLE_LIST:
            level.list_target = self.target = None
        elif word == ",":
            self.target = level.list_target
        elif (previous, word) in _WRITE_PREFIXES or word == "INTO":
            self.target = self.written
            level.list_target = self.written if "TRUNCATE" in (previous, word) or previous == "DROP" else None
        elif word in ("FROM", "JOIN", "USING") and level.is_query and previous != "DISTINCT":
            level.list_target = self.target = self.read


def _find_cte_name(words: list[str], index: int) -> str | None:
    """Return the name in `WITH name AS (` or `WITH name (columns) AS (`. `index` is that of AS."""
    index -= 1
    if words[index] == ")":
        while index > 2 and words[index + 1] != "(":
            index -= 1
    return words[index].strip('"`[]') if words[index - 1] in ("WITH", "RECURSIVE", ",") else None
