"""Date patterns, in Java's syntax as in Talend and Hop (`dd/MM/yyyy`), or in strftime's (`%d/%m/%Y`)."""

import re
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import NamedTuple

from subjob.errors import UsageError

MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
MONTH_NAME = f"(?P<month>{'|'.join(f'{name[:3]}(?:{name[3:]})?' for name in MONTHS)}|Sept)\\.?"
_ZONE = r"(?P<zone>Z|UTC|[+-](?:[01]\d|2[0-3])(?::?[0-5]\d)?)"


class PatternToken(NamedTuple):
    letter: str  # empty for literal text
    text: str


class _Directive(NamedTuple):
    regex: str
    format: Callable[[datetime], str]
    strftime_code: str = ""


def _build_number(name: str, width: int, strftime_code: str = "") -> _Directive:
    regex = rf"(?P<{name}>\d{{1,2}})"
    return _Directive(regex, lambda value: f"{getattr(value, name):0{width}}", strftime_code)


_DIRECTIVES = {
    "yyyy": _Directive(r"(?P<year>\d{4})", lambda value: f"{value.year:04}", "%Y"),
    "yy": _Directive(r"(?P<short_year>\d\d)", lambda value: f"{value:%y}", "%y"),
    "MMMM": _Directive(MONTH_NAME, lambda value: MONTHS[value.month - 1], "%B"),
    "MMM": _Directive(MONTH_NAME, lambda value: MONTHS[value.month - 1][:3], "%b"),
    "MM": _build_number("month", 2, "%m"),
    "M": _build_number("month", 1),
    "dd": _build_number("day", 2, "%d"),
    "d": _build_number("day", 1),
    "HH": _build_number("hour", 2, "%H"),
    "H": _build_number("hour", 1),
    "hh": _Directive(r"(?P<hour>\d{1,2})", lambda value: f"{value:%I}", "%I"),
    "h": _Directive(r"(?P<hour>\d{1,2})", lambda value: f"{value:%I}".lstrip("0")),
    "mm": _build_number("minute", 2, "%M"),
    "ss": _build_number("second", 2, "%S"),
    "SSS": _Directive(r"(?P<fraction>\d+)", lambda value: f"{value.microsecond // 1000:03}"),
    "SSSSSS": _Directive(r"(?P<fraction>\d+)", lambda value: f"{value.microsecond:06}", "%f"),
    "a": _Directive("(?P<meridiem>[AP]M)", lambda value: "AM" if value.hour < 12 else "PM", "%p"),
    "Z": _Directive(_ZONE, lambda value: f"{value:%z}", "%z"),
    "XXX": _Directive(_ZONE, lambda value: f"{value:%:z}"),
}


def tokenize_java_pattern(pattern: str) -> Iterator[PatternToken]:
    """Split a pattern as SimpleDateFormat does. The caller decides which letters it supports."""
    for match in re.finditer(r"(?s)''|'((?:[^']|'')*+)'|([A-Za-z])\2*|.", pattern):
        if match[0] == "'":
            raise _build_error(pattern, "has an unclosed quote")
        yield PatternToken(match[2] or "", (match[1] or match[0]).replace("''", "'"))


def _tokenize_strftime_pattern(pattern: str) -> Iterator[PatternToken]:
    names = {directive.strftime_code: name for name, directive in _DIRECTIVES.items()}
    for text in re.findall(r"(?s)%?.", pattern):
        yield PatternToken(text[-1] if text[0] == "%" else "", names.get(text, text))


def build_regex(template: str) -> str:
    """Return the regular expression `template`, with a named group for each directive such as `<yyyy>`."""
    return re.sub(r"(?<!\?P)<(\w+)>", lambda match: _DIRECTIVES[match[1]].regex, template)


class DatePattern:
    def __init__(self, text: str) -> None:
        self.text = text
        tokens = list((_tokenize_strftime_pattern if "%" in text else tokenize_java_pattern)(text))
        self._directives = list(map(self._get_directive, tokens))
        self.regex = "".join(directive.regex for directive in self._directives)
        if not re.search(r"[^\w%']|%.[^%]", text):  # with no separators, only widths tell the fields apart
            self.regex = self.regex.replace("{1,2}", "{2}")
        fields = re.findall(r"<(?:short_)?(\w+)>", self.regex)
        self.has_time, self.has_zone = "hour" in fields, "zone" in fields
        self.has_date = {"year", "month"} <= set(fields)
        if len(set(fields)) < len(fields) or not (self.has_date or (self.has_time and "day" not in fields)):
            raise _build_error(text, "lacks a field or repeats one")
        if "meridiem" not in fields and any(token.letter and token.text in ("h", "hh") for token in tokens):
            raise _build_error(text, "counts hours to 12 but has no AM or PM, so 15:00 would be 03:00")

    def _get_directive(self, token: PatternToken) -> _Directive:
        if not token.letter:
            return _Directive(re.sub(r"[!-/:-@[-`{-~]", r"\\\g<0>", token.text), lambda _: token.text)
        if token.text not in _DIRECTIVES:
            raise _build_error(self.text, f"has the unknown field {token.text}")
        return _DIRECTIVES[token.text]

    def format(self, timestamp: datetime) -> str:
        return "".join(directive.format(timestamp) for directive in self._directives)


def _build_error(pattern: str, reason: str) -> UsageError:
    return UsageError(
        f"The date pattern {pattern} {reason}.",
        "Write it as dd/MM/yyyy HH:mm:ss (MM is the month, mm the minutes) or as %d/%m/%Y %H:%M:%S.",
        id="date_pattern.invalid",
    )
