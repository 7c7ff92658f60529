"""Searching SQL text outside its comments and quotes. Each engine overrides the patterns for those.

A full parser would fail on, or drop, SQL that the server accepts, such as MySQL's `/*! … */`.
"""

import re
from collections.abc import Callable, Iterator

WORD = r"[^\W\d][\w$]*+"
QUOTED_NAME = r""""(?:[^"]|"")+"|`[^`]+`|\[[^\W\d][^\]]*\]"""

Replacer = Callable[[re.Match[str]], str]


class SqlScanner:
    """A `pattern` is case-insensitive. It is tried first, so it may match a string or a quoted name."""

    quoted = r"""'[^']*'|"[^"]*\""""  # strings and quoted names
    comment = r"--[^\n]*|/\*.*?\*/"

    @classmethod
    def _compile(cls, pattern: str) -> re.Pattern[str]:
        return re.compile(rf"(?si)(?P<code>{pattern})|(?P<comment>{cls.comment})|{cls.quoted}")

    @classmethod
    def iter_matches(cls, pattern: str, sql: str, offset: int = 0) -> Iterator[re.Match[str]]:
        return (match for match in cls._compile(pattern).finditer(sql, offset) if match["code"])

    @classmethod
    def iter_tokens(cls, pattern: str, sql: str, offset: int = 0) -> Iterator[re.Match[str]]:
        """Like `iter_matches`, but also yield the strings and quoted names."""
        return (match for match in cls._compile(pattern).finditer(sql, offset) if not match["comment"])

    @classmethod
    def replace_matches(
        cls, pattern: str, replace: Replacer, sql: str, replace_text: Replacer = re.Match.group
    ) -> str:
        """`replace_text` is called for each comment, string and quoted name."""
        return cls._compile(pattern).sub(
            lambda match: (replace if match["code"] else replace_text)(match), sql
        )

    @classmethod
    def strip_comments(cls, sql: str) -> str:
        return re.sub(rf"(?s)({cls.quoted})|{cls.comment}", lambda match: match[1] or " ", sql)

    @classmethod
    def strip_comments_and_quotes(cls, sql: str) -> str:
        return re.sub(rf"(?s){cls.quoted}|{cls.comment}", " ", sql)
