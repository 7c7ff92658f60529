"""Telling the header from the titles above it and from the data below it, when no schema names the columns.

Each cell of a row is compared with the values below it. A word above a column of numbers is evidence of
a header. A cell that has the same form as the values below it is evidence of data.
"""

import re
from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto
from functools import lru_cache
from itertools import pairwise
from statistics import median_low

from subjob.files.batches import TextRow
from subjob.files.inference.header_words import has_header_word, is_header_phrase
from subjob.schemas.date_patterns import MONTH_NAME

MAX_TITLE_ROWS = 10  # how far below a possible header a second one is looked for

_MIN_VALUES = 5  # fewer values than this may follow a pattern by chance
_MAX_VALUE_LENGTH = 200  # only this much of a cell is examined


class _ValueKind(Enum):
    """The kinds of value that a column's name rarely is."""

    NUMBER = auto()
    DATE = auto()  # or a time
    BOOLEAN = auto()
    ADDRESS = auto()  # of an email or a web page


_MONTH = MONTH_NAME.replace("?P<month>", "?:")
_KINDS = {
    _ValueKind.DATE: re.compile(
        r"(?i)(?:[a-z]{3,9},? )?"
        rf"(?:\d{{1,4}}([-/.])\d\d?\1\d{{1,4}}|\d{{4}}[-/]\d\d|\d\d?:\d\d"
        rf"|(?:\d{{1,4}}[ -]?)?{_MONTH},?[ -]?\d+"
        rf"|\d\d?[ -]{_MONTH})(?:[-+\d\s:.,TZ]|[AP]M|UTC|GMT)*"
    ),
    _ValueKind.NUMBER: re.compile(r"[-+−(]?[$€£¥₫]? ?-?[.,]?\d[-\d\s.,'/()]*(?:[eE][-+]?\d+)? ?[$€£¥₫%]?\)?"),
    _ValueKind.BOOLEAN: re.compile(r"(?i)true|false"),
    _ValueKind.ADDRESS: re.compile(r"\S+@\w[\w-]*\.\S+|https?://\S+"),
}
_SENTENCE = "sentence"
_YEAR = re.compile(r"(?:1[89]|2[01])\d\d")
_PERSONAL = re.compile(r"\w@\w[\w-]*\.\w|^\W*(\d\W{0,2}){9,}$")
PLACEHOLDER = (  # for a missing value; both Python's and Arrow's regex engines use it
    r"(?i:#?n\W?[ad]\W?|nan|-?inf|null|nil|none|unknown|missing|pending|tb[acd]|\\N"
    r"|[-–—_.?*#/ ]+|#[\w/]+[!?])"
)
_MISSING = re.compile(f"{PLACEHOLDER}?")


def count_filled(fields: Sequence[str]) -> int:
    return sum(1 for field in fields if field.strip())


def find_first_filled(fields: Sequence[str]) -> int:
    """Return the position of the first field that is not blank, or 0."""
    return next((position for position, field in enumerate(fields) if field.strip()), 0)


def is_number(value: str) -> bool:
    return _classify_value(value.strip()[:_MAX_VALUE_LENGTH]) is _ValueKind.NUMBER


def is_number_or_date(value: str) -> bool:
    return _classify_value(value.strip()[:_MAX_VALUE_LENGTH]) in (_ValueKind.NUMBER, _ValueKind.DATE)


def is_data_like(fields: Sequence[str]) -> bool:
    """Whether a row starts with a number or a date, or holds an email address or a phone number."""
    return any(map(is_number_or_date, fields[:1])) or any(map(_PERSONAL.search, fields))


def find_row_below_titles(rows: Sequence[TextRow]) -> TextRow:
    """Return the first row that is about as wide as the table, or in doubt the very first row."""
    median_width = median_low(count_filled(row.fields) for row in rows[len(rows) // 2 :])
    max_width = count_filled(rows[0].fields)
    for above, row in pairwise(rows):
        if row is rows[1] and _has_unnamed_index(above, row):
            break
        width = count_filled(row.fields)
        if width > max_width and width >= min(median_width, 2 * max_width + 1):
            is_far_wider = width >= 2 * max_width or row.number > above.number + 1
            evidence = _HeaderEvidence(row, rows)
            is_plausible = median_width > max_width and not evidence.data_score
            return row if is_plausible and (is_far_wider or evidence.header_score > 1) else rows[0]
        max_width = max(max_width, width)
    return rows[0]


def _has_unnamed_index(header: TextRow, row: TextRow) -> bool:
    """Whether only the first column has no name, as pandas writes its index."""
    names = header.fields[1:]
    return 0 < count_filled(header.fields) == count_filled(names) == len(names) == len(row.fields) - 1


def is_possible_data_row(row: TextRow, rows: Sequence[TextRow]) -> bool:
    """Whether the row resembles the rows below it, and has no evidence of a header."""
    evidence = _HeaderEvidence(row, rows)
    if is_data_like(row.fields):
        return True
    return not evidence.header_score and (evidence.data_score > 0 or _is_like_text_below(row, rows))


def _is_like_text_below(row: TextRow, rows: Sequence[TextRow]) -> bool:
    """For columns of free text: whether no cell reads as a name, and one follows its column's pattern."""
    if any(has_header_word(field) and not field[0].isdigit() for field in row.fields):  # not `12 High Street`
        return False
    below = _select_fields_below(row, rows)
    has_pattern = False
    for position, field in enumerate(row.fields):
        values = [value for fields in below if position < len(fields) and (value := fields[position].strip())]
        if (cell := field.strip()) and len(values) >= 2:
            if _get_letter_case(cell) not in map(_get_letter_case, values):
                return False
            has_pattern = has_pattern or _matches_value_pattern(cell, values)
    return has_pattern


def _select_fields_below(row: TextRow, rows: Sequence[TextRow]) -> list[list[str]]:
    below = (other for other in rows if other.number > row.number)
    return [other.fields for other in below if not _is_repeated_header(other, row)]


def _get_letter_case(text: str) -> tuple[bool, bool]:
    return text[0].isupper(), text.isupper()


def _matches_value_pattern(cell: str, values: list[str]) -> bool:
    """Whether the cell has the words and punctuation of most values, shares a word, or sorts with them."""
    shape, *shapes = (re.sub(r"\w+", "w", text[:_MAX_VALUE_LENGTH]) for text in (cell, *values))
    if shape != "w" and 2 * shapes.count(shape) > len(shapes):
        return True
    words = {word for word in cell.split() if word.istitle()}
    if " " in cell and any(words.intersection(value.split()) for value in values):
        return True
    keys = [text.casefold() for text in (cell, *values)]
    return len(set(keys)) > _MIN_VALUES and keys == sorted(keys)


def is_second_header(
    row: TextRow, first_header: Sequence[str], above: Sequence[TextRow], below: Sequence[TextRow]
) -> bool:
    """Whether a row that follows an empty line names the columns of the rows `below` it."""
    names = [field.strip() for field in row.fields]
    pairs = (pair for other in above for pair in zip(names, other.fields, strict=False))
    if not below or any(name and name == value for name, value in pairs):
        return False
    evidence = _HeaderEvidence(row, below)
    if evidence.data_score:
        return False
    first_names = {name.strip().casefold() for name in first_header}
    shares_name = any(name.casefold() in first_names for name in names if name)
    return evidence.header_score > 0 or shares_name or _is_mostly_header_phrases(row)


def _is_mostly_header_phrases(row: TextRow) -> bool:
    count = sum(map(is_header_phrase, set(row.fields)))
    return count >= 2 and 2 * count > count_filled(row.fields)


def _find_header_below_form(header: TextRow, below: Sequence[TextRow]) -> TextRow | None:
    """Return the real header, if `header` is a form's line of labels and values: `Branch:, Graz`."""
    for row in below:
        if _is_mostly_header_phrases(row) and not _is_repeated_header(row, header):
            if not _is_mostly_header_phrases(header) and not _HeaderEvidence(row, below).data_score:
                return row
            break
    cells = [field.strip() for field in header.fields if field.strip()]
    if len(cells) > 1 and cells[0].endswith(":") and not cells[1].endswith(":"):
        return next((row for row in below if not any(":" in field for field in row.fields)), None)
    return None


def find_alternative_header(header: TextRow, rows: Sequence[TextRow]) -> TextRow | None:
    """Return another row that could be the header, because `header` may be a title or a row of data."""
    index, evidence = rows.index(header), _HeaderEvidence(header, rows)
    if index and not evidence.header_score and not _is_block_start(index, rows):
        return rows[0]  # what was skipped as a title may be a header with blank cells
    below = rows[index + 1 : index + 1 + MAX_TITLE_ROWS]
    is_partial = _has_unnamed_columns(header, below)
    min_score = 1 if is_partial or any(map(is_number_or_date, header.fields)) else 2
    data_has_started = False
    for position, row in enumerate(below, index + 1):
        if _is_repeated_header(row, header) or (data_has_started and not _is_block_start(position, rows)):
            continue
        other = _HeaderEvidence(row, rows)
        is_mostly_names = not other.data_score or (is_partial and other.name_count > other.data_score)
        if other.header_score >= min_score and is_mostly_names:
            return row
        data_has_started = data_has_started or other.data_score > 0
    if not evidence.header_score and (row_below_form := _find_header_below_form(header, below)):
        return row_below_form
    if below and not (evidence.header_score or evidence.data_score):
        if is_partial:
            return next((row for row in below if count_filled(row.fields) > evidence.width), below[0])
        if not index and _is_block_start(1, rows) and not _HeaderEvidence(below[0], rows).data_score:
            return below[0]
    return None


def _is_repeated_header(row: TextRow, header: TextRow) -> bool:
    """Whether the row is the header again, as in joined files. The first cell may then have a BOM."""
    first, *others = row.fields
    return [first.lstrip("\ufeff").strip('"'), *others] == header.fields


def _is_block_start(index: int, rows: Sequence[TextRow]) -> bool:
    """Whether there are more empty lines above this row than below it."""
    gap_below = rows[index + 1].number - rows[index].number if index + 1 < len(rows) else 1
    return rows[index].number - rows[index - 1].number > gap_below


def _has_unnamed_columns(header: TextRow, below: Sequence[TextRow]) -> bool:
    """Whether a column that most rows fill has no name of its own. The first may have none, like an index."""
    filled = Counter(position for row in below for position, cell in enumerate(row.fields) if cell.strip())
    used = sorted(position for position, count in filled.items() if 2 * count > len(below))
    names = [header.fields[position].strip() for position in used if position < len(header.fields)]
    return not all(names[1:]) or len(set(names)) < len(names)


class _HeaderEvidence:
    """How a row compares with the rows below it."""

    def __init__(self, row: TextRow, rows: Sequence[TextRow]) -> None:
        self.width = count_filled(row.fields)
        self.name_count = 0  # cells that can only be a column's name
        self.header_score = 0  # values below those cells
        self.data_score = 0  # cells that resemble the values below them
        below = _select_fields_below(row, rows)
        cells = [field.strip()[:_MAX_VALUE_LENGTH] for field in row.fields]
        numbers = [cell for cell in cells if _classify_value(cell) is _ValueKind.NUMBER]
        self._year_count = len(numbers) if all(map(_YEAR.fullmatch, numbers)) else 0
        self._is_numbered = len(numbers) >= _MIN_VALUES and any(
            numbers == list(map(str, range(start, start + len(numbers)))) for start in (0, 1)
        )
        for position, cell in enumerate(cells):
            if _classify_value(cell) is not None:
                column = (fields[position] for fields in below if position < len(fields))
                values = (value.strip()[:_MAX_VALUE_LENGTH] for value in column)
                self._compare_cell(cell, [value for value in values if _classify_value(value) is not None])

    def _compare_cell(self, cell: str, values: list[str]) -> None:
        form, forms = _classify_value(cell), Counter(map(_classify_value, values))
        if form is _ValueKind.NUMBER and self._is_label(cell, values):
            self._add_name(values)
        elif cell in values or self._has_common_form(form, forms):
            self.data_score += 1
        elif form is not _ValueKind.NUMBER and len(forms) == 1 and isinstance(next(iter(forms)), _ValueKind):
            self._add_name(values)

    def _add_name(self, values: list[str]) -> None:
        self.name_count += 1
        self.header_score += len(values)

    def _is_label(self, number: str, values: list[str]) -> bool:
        """Whether a number names its column: tables may have a column for each year, or numbered ones."""
        if self._year_count == 1:
            return len(values) >= _MIN_VALUES and all(re.search(r"[.,%]", value) for value in values)
        if self._year_count:
            return 2 * sum(1 for value in values if _YEAR.fullmatch(value)) <= len(values)
        return self._is_numbered and len(values) >= _MIN_VALUES and 2 * values.count(number) <= len(values)

    @staticmethod
    def _has_common_form(form: _ValueKind | str | None, forms: Counter[_ValueKind | str | None]) -> bool:
        total = forms.total()
        if isinstance(form, _ValueKind):
            return 2 * forms[form] >= total
        if form and (form == _SENTENCE or "9" in form):
            return 2 * forms[form] > total
        return bool(form) and forms[form] == total >= _MIN_VALUES


@lru_cache(4096)
def _classify_value(value: str) -> _ValueKind | str | None:
    """Return the value's kind, a code's shape (`AB-12` is `AA-9`), "" for text, or None if missing."""
    if _MISSING.fullmatch(value):
        return None
    if kind := next((kind for kind, regex in _KINDS.items() if regex.fullmatch(value)), None):
        return kind
    if value.count(" ") >= 3 and not value.endswith("?"):  # a survey has questions as its headers
        return _SENTENCE
    shape = re.sub(r"\d+", "9", re.sub("[A-Z]", "A", value))
    return shape if "9" in shape or re.fullmatch("A{2,3}", shape) else ""
