"""Matching a delimited file's header to its rows, when all rows have more fields than it, or fewer."""

import re
from collections import Counter
from collections.abc import Sequence

from subjob.files.batches import TextRow
from subjob.files.inference.header_row import count_filled
from subjob.files.inference.header_words import IDENTIFIER_WORD

_MIN_ROWS = 2  # one row alone may simply be malformed
_MAX_MISSING_FIELDS = 100  # each one takes memory in every row, though the file stays small
# It also matches `customerid`, because a missed key would shift every column.
_ID_NAME = re.compile(rf"(?i)(?:{IDENTIFIER_WORD}|index|rank|row|stt|#)\W*$|^(?:id|mã)\b|^n$")


def find_usual_width(header: Sequence[str], rows: Sequence[TextRow]) -> int:
    """Return the header's width, unless most rows differ from it only by empty fields at the end."""
    widths = Counter(
        len(row.fields)
        for row in rows
        if not count_filled([*row.fields[len(header) :], *header[len(row.fields) :]])
    )
    return next((width for width, count in widths.items() if 2 * count > len(rows)), len(header))


def find_short_width(header: Sequence[str], rows: Sequence[TextRow]) -> int | None:
    """Return the width of most rows, if every row lacks the last fields."""
    widths = Counter(len(row.fields) for row in rows)
    if len(rows) < _MIN_ROWS or max(widths) >= len(header):
        return None
    [(width, _)] = widths.most_common(1)
    if len(header) - width > _MAX_MISSING_FIELDS:
        return None
    # Rows of one field may use another delimiter than the header.
    return None if width == 1 and any(re.search("[\t;|,]", row.fields[0]) for row in rows) else width


def has_extra_column(header: Sequence[str], rows: Sequence[TextRow]) -> bool:
    """Whether every row has one field more than the header, and it is not just a delimiter at the end."""
    return (
        len(rows) >= _MIN_ROWS
        and all(len(row.fields) == len(header) + 1 for row in rows)
        and 2 * sum(1 for row in rows if row.fields[-1].strip()) > len(rows)
    )


def has_row_names(header: Sequence[str], rows: Sequence[TextRow], delimiter: str, quoted: bool) -> bool:
    """Whether the extra column is clearly the first one, as R writes it.

    Otherwise the last column may be the unnamed one, or a value may hold the delimiter, as in `2,50`.
    `quoted` says that the header and the rows start with a quote.
    """
    names = [row.fields[0] for row in rows]
    if len(set(names)) < len(names) or not header[0].strip():
        return False
    if quoted:
        return True
    if names in ([str(number + start) for number in range(len(names))] for start in (0, 1)):
        return not _ID_NAME.search(header[0]) and not (delimiter == "," and _has_split_number(rows))
    is_matrix = all(re.fullmatch(r"[-+\d.eE]+|NA", field) for row in rows for field in row.fields[1:])
    return is_matrix and delimiter == "\t" and not _ID_NAME.search(header[0])


def _has_split_number(rows: Sequence[TextRow]) -> bool:
    return any(
        all(re.fullmatch(r"-?[\d. ]+,\d+", ",".join(row.fields[start : start + 2])) for row in rows)
        for start in range(1, len(rows[0].fields) - 1)
    )
