"""Names of tables and columns.

Everywhere in Subjob, a table is named by text: `items`, or `mart.items` with its schema. A part that has a
dot, or starts with a double quote, stands in double quotes: `"orders.2026"`. Quotes don't affect letter case.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple, override

from subjob.errors import UsageError

_PART = r'"(?:[^"]|"")+"|[^."][^.]*'
_TABLE_NAME = re.compile(rf"(?:({_PART})\.)?({_PART})|")


class TableName(NamedTuple):
    """The parts of a table's name, as the database stores them. `str` joins them again."""

    schema: str  # empty for the connection's default schema
    name: str

    @classmethod
    def parse(cls, text: str) -> TableName:
        if not (match := _TABLE_NAME.fullmatch(text)):
            raise UsageError(
                f"{text} is not the name of a table.",
                'Write TABLE or SCHEMA.TABLE. Put a name that has a dot in double quotes: "orders.2026".',
                id="table.invalid_name",
                table=text,
            )
        return cls(*(part[1:-1].replace('""', '"') if part[:1] == '"' else part for part in match.groups("")))

    @override
    def __str__(self) -> str:
        return ".".join(_quote_if_needed(part) for part in self if part)


def _quote_if_needed(part: str) -> str:
    return '"' + part.replace('"', '""') + '"' if "." in part or part.startswith('"') else part


def match_name(name: str, known: Iterable[str]) -> str | None:
    """Return the known name that equals this one, or else the only one that differs from it just in case."""
    matches = {candidate for candidate in known if candidate.casefold() == name.casefold()}
    if name in matches:
        return name
    return matches.pop() if len(matches) == 1 else None


def match_names(names: Iterable[str], known: Sequence[str]) -> dict[str, str]:
    """Map each name to the known one that differs from it only in case, if that match is unambiguous."""
    names, exact = list(names), set(known)
    unmatched_names = list(exact - set(names))
    inexact = [name for name in names if name not in exact]
    matches = {name: match_name(name, unmatched_names) for name in inexact}
    return {
        name: match if (match := matches.get(name)) and match_name(match, inexact) == name else name
        for name in names
    }
