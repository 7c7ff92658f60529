"""The options for reading and writing a file."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from string import punctuation
from zoneinfo import available_timezones

from subjob.errors import UsageError, suggest_name
from subjob.schemas.date_patterns import DatePattern

_get_time_zones = cache(available_timezones)


def _format_argument_hint(key: str, example: str) -> str:
    return f"Set {key}={example!r}."


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    format: str | None = None  # default: by the file's suffix
    encoding: str | None = None  # of a text file that has no BOM and isn't UTF-8
    delimiter: str | None = None
    quote: str | None = None  # the character around quoted fields, or "none"; default: a double quote
    escape: str | None = None  # the character that makes the next one plain text
    rename: Mapping[str, str] | None = None  # new names for the file's headers
    decimal: str | None = None  # the decimal mark: "." or ","
    date_pattern: str | None = None  # for date columns that have no pattern of their own
    timezone: str | None = None  # of a timestamptz that is written with no offset
    leading_zeros: bool = True  # whether 007 may be read as the number 7
    # For a job's calculations: discover ISO timestamps, and 1.5 beside 20.25, although they are written back
    # in another form. Refuse any other column of numbers or dates that would be text.
    strict_types: bool = False
    types: Mapping[str, str] = field(default_factory=dict)  # with no schema: the types of some columns
    sheet: str | None = None
    record: str | None = None  # the XML element, or the JSON key, that holds the records
    header_row: int | None = None  # 0: the file has no header
    footer_rows: int | None = None  # how many rows to skip at the end; 0: totals and notes are data
    totals: str | None = None  # "skip" or "keep" the rows that hold sums of other rows; default: stop at one
    fill_merged: str | None = None  # comma-separated columns whose merged numbers repeat, or "none"
    headers: Mapping[str, str] = field(default_factory=dict)  # the file's own name for a schema's column
    optional: Collection[str] = ()  # a schema's columns that the file may lack; they are read as null
    # Write a CSV for Excel: a BOM, and no text that starts a formula. None stops at a formula.
    for_people: bool | None = False
    # Tells the user how to set an option. It gets the option's name (or `column.NAME`) and an example.
    format_hint: Callable[[str, str], str] = _format_argument_hint
    # Receives a message when a written column loses its type. A step passes its own, to raise the run's code.
    warn: Callable[[str], None] = logging.getLogger("subjob.files").warning

    def __post_init__(self) -> None:
        if self.delimiter in ("tab", "\\t"):
            object.__setattr__(self, "delimiter", "\t")
        for key, requirement, example in self._iter_violations():
            raise build_option_error(key, f"{key} must {requirement}.", self.format_hint(key, example))
        if self.timezone and self.timezone not in (zones := _get_time_zones()):
            cause = f"{self.timezone} is not a time zone."
            raise build_option_error("timezone", cause, suggest_name(self.timezone, zones))
        if self.date_pattern:
            DatePattern(self.date_pattern)

    def _iter_violations(self) -> Iterator[tuple[str, str, str]]:
        """Yield each invalid option's name, its requirement and a valid example."""
        if self.delimiter is not None and (len(self.delimiter.encode()) != 1 or self.delimiter in "\r\n"):
            yield "delimiter", f"be one ASCII character, or tab, got {self.delimiter!r}", ";"
        for key, mark, example in (
            ("quote", self.quote_character, "'"),
            ("escape", self.escape_character, "\\"),
        ):
            if mark is not None and (len(mark) != 1 or mark not in punctuation or mark == self.delimiter):
                yield key, f"be none, or one punctuation mark other than the delimiter, got {mark!r}", example
        if not all(new.strip() for new in (self.rename or {}).values()):
            yield "rename", "not have an empty new name", '{"mail": "email"}'
        if self.decimal not in (None, ".", ","):
            yield "decimal", f"be a point or a comma, got {self.decimal!r}", ","
        if self.totals not in (None, "skip", "keep"):
            yield "totals", f"be skip or keep, got {self.totals}", "skip"
        for key, value in ("header_row", self.header_row), ("footer_rows", self.footer_rows):
            if (value or 0) < 0:
                yield key, f"be >= 0, got {value}", "1"

    @property
    def quote_character(self) -> str | None:
        return '"' if self.quote is None else None if self.quote.lower() == "none" else self.quote

    @property
    def escape_character(self) -> str | None:
        """A quote that escapes a quote is the default rule, so it needs no escape character."""
        return None if (self.escape or "none").lower() in ("none", self.quote_character) else self.escape


def build_option_error(key: str, cause: str, remedy: str) -> UsageError:
    return UsageError(cause, remedy, id="parameter.invalid", parameter=key)
