"""A reply's pagination metadata. There is no standard, so these are the names that APIs often use."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

KeyPath = tuple[str, ...]  # the keys that lead to a value
Envelope = Mapping[KeyPath, Any]  # the values of a reply that are outside its records

# These match a name in lower case, without anything but letters and digits.
_NEXT = re.compile(
    r"(odata|hydra|x)?next(page|records?|results?)?"
    r"(url|uri|link|href|path|key|marker|offset|number|id|start|index|position|(?!sync)\w*token|\w*cursor)?"
    r"|afterurl"
)
_CURSOR = re.compile(
    r"(?!prev|before|start|first|current|has|sync)\w*(cursor|continuation(token)?|scrollid|pag\w+token)"
    r"|after|marker|bookmark|continue|resumptiontoken|pagingstate|lastevaluatedkey|offset"
)
_MORE_IF_TRUE = re.compile(
    r"x?(has|is)?(more|next)(pages?|results|records|items|data|rows)?(incollection|available)?|hasnextpage"
)
_END_OF_STREAM = re.compile(r"endofstream|endoflist")
_MORE_IF_FALSE = re.compile(rf"done|(is)?last(page)?|{_END_OF_STREAM.pattern}")
# For these flags, false is no evidence of the last page.
_TRUNCATED_IF_TRUE = re.compile(r"(is)?truncated|incompleteresults|exceededtransferlimit")
_TOTAL = re.compile(
    r"(x|xwp|xpagination|hydra)?total"
    r"(count|size|results?|elements|items?|records?|entries|hits|rows)?(count)?"
    r"|(odata|record|result|item|row|entry)s?(count|total)|numfound|nbhits|numbermatched|count"
)
_PAGES = re.compile(r"(x|xwp|xpagination)?(totalpages?(count)?|pagecount)|(nb|num|numberof)?pages|lastpage")
_PAGE_SIZE = re.compile(r"(\w*\W)?(limit|(items|results)?perpage|pagesize|maxresults|size|top|take|first)")
_LINK = re.compile(r"<([^>]*)>((?:\s*;\s*[^;,=]+(?:=\s*(?:\"[^\"]*\"|[^;,]*))?)*)")
_RELATIONS = re.compile(r"""\brel\s*=\s*(?:["']([^"']*)|([\w-]+))""", re.IGNORECASE)
_LINK_KEYS = ("href", "url", "uri", "link")


class ReportedNumber(NamedTuple):
    number: int
    name: str


@dataclass
class PaginationHints:
    next_url: str | None = None
    cursor: tuple[str, Any] | None = None  # its name and its value
    more_flag: str | None = None  # the name of a flag that says that there is more
    has_no_more: bool = False  # a flag such as has_more is false
    is_probably_last: bool = False  # by an empty next link, a flag such as last, or a one-page Link header
    is_end_of_stream: bool = False  # a next link or a cursor beside this flag is for a later load
    done: bool | None = None  # true may describe the request instead of the result
    totals: list[ReportedNumber] = field(default_factory=list)  # of records, in all pages
    pages: ReportedNumber | None = None
    page_size: ReportedNumber | None = None

    @property
    def is_last(self) -> bool:
        has_next_cursor = self.cursor and "next" in self.cursor[0].lower()
        is_explicit = self.has_no_more or self.is_end_of_stream
        return not self.more_flag and (is_explicit or (self.is_probably_last and not has_next_cursor))

    @property
    def total(self) -> ReportedNumber | None:
        return max(self.totals, default=None)


def read_pagination_hints(envelope: Envelope, headers: Mapping[str, str]) -> PaginationHints:
    hints = PaginationHints()
    header_values = {
        (name,): value for name, value in headers.items() if re.search("total|next|more|cursor|pagin", name)
    }
    for path, value in (header_values | dict(envelope)).items():
        _read_value(hints, path, value)
    if hints.done and ("totalSize",) in envelope:  # Salesforce, where done does mark the last page
        hints.is_probably_last = True
    links = {
        relation: url
        for url, parameters in _LINK.findall(headers.get("link", ""))
        for quoted, unquoted in _RELATIONS.findall(parameters)
        for relation in (quoted or unquoted).lower().split()
    }
    if "next" in links:
        hints.next_url = links["next"]
    elif "last" in links and links["last"] == links.get("first"):
        hints.is_probably_last = True
    if match := re.fullmatch(r"(?!bytes)\D*(?:\d+-\d+|\*)/(\d+)", headers.get("content-range", "")):
        hints.totals.append(ReportedNumber(int(match[1]), "Content-Range"))
    return hints


def find_page_size(parameters: Mapping[str, Any]) -> ReportedNumber | None:
    for name, value in parameters.items():
        if _PAGE_SIZE.fullmatch(re.sub(r"[_\]-]", "", name.lower())) and (size := parse_count(value)):
            return ReportedNumber(size, name)
    return None


def parse_count(value: Any) -> int | None:
    text = str(value).strip()
    return int(text) if re.fullmatch(r"[0-9]{1,18}", text) else None


def _read_value(hints: PaginationHints, path: KeyPath, value: Any) -> None:
    name, last = ".".join(path), _normalize_name(path[-1])
    parent = _normalize_name(path[-2]) if len(path) > 1 else ""
    is_next_link = last in _LINK_KEYS and _NEXT.fullmatch(parent)
    if is_next_link or not last or (parent, last) == ("total", "value"):
        last = parent  # as in _links.next.href, or an XML element that has attributes beside its text
    if (flag := {"true": True, "false": False}.get(str(value).lower())) is not None:
        _read_flag(hints, name, last, flag)
    elif _NEXT.fullmatch(last) or _NEXT.fullmatch(parent):
        _read_next(hints, name, last, value)
    elif _CURSOR.fullmatch(last) or parent == "lastevaluatedkey":
        if not _is_empty(value) and not (last == "offset" and parse_count(value) is not None):
            hints.cursor = hints.cursor or (name, value)
    elif (number := parse_count(value)) is not None:
        if _TOTAL.fullmatch(last):
            hints.totals.append(ReportedNumber(number, name))
        elif _PAGES.fullmatch(last):
            hints.pages = ReportedNumber(number, name)
        elif _PAGE_SIZE.fullmatch(last):
            hints.page_size = ReportedNumber(number, name)


def _read_flag(hints: PaginationHints, name: str, last: str, flag: bool) -> None:
    if _MORE_IF_TRUE.fullmatch(last) or _MORE_IF_FALSE.fullmatch(last):
        if last == "done":
            hints.done = flag
        if flag == bool(_MORE_IF_TRUE.fullmatch(last)):
            hints.more_flag = name
        elif not flag:
            hints.has_no_more = True
        elif _END_OF_STREAM.fullmatch(last):
            hints.is_end_of_stream = True
        elif last != "done":
            hints.is_probably_last = True
    elif flag and _TRUNCATED_IF_TRUE.fullmatch(last):
        hints.more_flag = name


def _read_next(hints: PaginationHints, name: str, last: str, value: Any) -> None:
    if _is_empty(value):
        hints.is_probably_last = hints.is_probably_last or bool(_NEXT.fullmatch(last))
    elif re.match(r"https?://|/|[\w./-]*\?\S+=", str(value)) and not re.search("token|cursor|after$", last):
        hints.next_url = hints.next_url or str(value)
    else:
        hints.cursor = name, value


def _is_empty(value: Any) -> bool:
    return not value or value in ("0", "-1")


@lru_cache(4_096)
def _normalize_name(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())
