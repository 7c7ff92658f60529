"""A schema in one line, much as in SQL: `id integer key, name text(40) not null, total decimal(12,2)`."""

import re
from collections.abc import Iterator
from typing import Any

from subjob.errors import UsageError

_COLUMN = re.compile(
    r"""\s*(?:"(?P<quoted>(?:[^"]|"")+)"|(?P<name>[^\s,"()]+))
    (?:\s+(?!key\b|not\b)(?P<type>[a-z]+)\s*(?:\((?P<arguments>[^)]*)\))?)?
    (?P<flags>(?:\s*(?:key|not\s+null)\b)*)
    \s*(?:,|$)\s*""",
    re.VERBOSE | re.IGNORECASE,
)
_EXAMPLE = 'Write it as in: id integer key, "Full name" text(40) not null, total decimal(12,2), day date.'


def parse_columns(text: str) -> Iterator[dict[str, Any]]:
    offset = 0
    while offset < len(text):
        if not (match := _COLUMN.match(text, offset)):
            raise UsageError(
                f"The schema has a syntax error at: {text[offset:][:40]}",
                _EXAMPLE,
                id="schema.syntax_error",
            )
        name = match["name"] or match["quoted"].replace('""', '"')
        type_name, flags = (match["type"] or "text").lower(), match["flags"].lower()
        column = {"name": name, "type": type_name, "key": "key" in flags, "nullable": "null" not in flags}
        yield column | _parse_type_arguments(name, type_name, match["arguments"])
        offset = match.end()


def _parse_type_arguments(name: str, type_name: str, text: str | None) -> dict[str, Any]:
    if type_name == "decimal" and (digits := re.fullmatch(r"\s*(\d+)\s*(?:,\s*(\d+)\s*)?", text or "")):
        return {"precision": int(digits[1]), "scale": int(digits[2] or 0)}
    if text is None and type_name != "decimal":
        return {}
    if text and type_name.startswith(("date", "time")):
        return {"pattern": text}
    if text and type_name == "text" and text.strip().isdecimal():
        return {"length": int(text)}
    raise UsageError(
        f"The type of column {name} lacks its size, or can't have one.",
        _EXAMPLE,
        id="schema.invalid_size",
        column=name,
    )
