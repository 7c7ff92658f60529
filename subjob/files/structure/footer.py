"""The last rows of a table: the option `footer_rows`, and notes that would be loaded as data."""

import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import pairwise, takewhile
from statistics import median_high

import numpy as np

from subjob.files.batches import Cells, TextRow
from subjob.files.inference.header_row import count_filled, find_first_filled, is_number_or_date
from subjob.files.options import FileOptions
from subjob.files.structure.sample import TAIL_ROWS, TableSample, extract_rows, is_after_empty_line

_NOTE_START = re.compile(
    r"(?i)(?:sources?|notes?|n\.?b\.?|remarks?|quelle|fuente|fonte|nguồn|ghi chú)\s*:"
    r"|[*†©]|(?:grand )?total:?$"
)
AVERAGE_WORD = "(?:average|avg|mean|moyenne|durchschnitt|mittelwert|promedio|trung bình)"
_SUMMARY_LABEL = re.compile(
    rf"(?i)(?:grand )?(?:totals?|sum|{AVERAGE_WORD}|median|count|min(?:imum)?|max(?:imum)?):?"
)
_STATISTIC_LABEL = re.compile(rf"(?i)(?:{AVERAGE_WORD}|median|count|minimum|maximum):?")  # Max is a name
_MAX_NOTE_CELLS = 2
_MIN_DATA_ROWS = 2


def skip_last_rows(batches: Iterable[Cells], count: int) -> Iterator[Cells]:
    """A malformed row counts too, because a footer is often one line of text."""
    pending: deque[Cells] = deque()
    for cells in batches:
        pending.append(cells)
        while sum(map(_count_rows, pending)) - _count_rows(pending[0]) >= count:
            yield pending.popleft()
    if (remaining_count := sum(map(_count_rows, pending)) - count) > 0:
        first = pending[0]
        end = np.sort([*first.rows.to_numpy(), *(row.number for row in first.malformed)])[remaining_count]
        yield replace(
            first.slice_rows(0, int(np.searchsorted(first.rows.to_numpy(), end))),
            malformed=[row for row in first.malformed if row.number < end],
        )


def format_footer_remedy(row_count: int, options: FileOptions) -> str:
    hint = options.format_hint("footer_rows", str(row_count))
    return f"Give the number of rows to skip at the end, or 0 if they are data. {hint}"


def _count_rows(cells: Cells) -> int:
    return len(cells.rows) + len(cells.malformed)


def find_note_rows(
    sample: TableSample, total_rows: Collection[int] = (), keeps_totals: bool = False
) -> list[int]:
    """Return the numbers of the last rows, if they are text below the table rather than part of it."""
    if len(sample.tail.rows) <= _MIN_DATA_ROWS:
        return []
    if not _is_possible_note(extract_rows(sample.tail.slice_rows(-1, None))[0], len(sample.tail.columns)):
        return []
    head, tail = extract_rows(sample.head.slice_rows(0, TAIL_ROWS)), extract_rows(sample.tail)
    usual_count = median_high(count_filled(row.fields) for row in head[: max(len(head) // 2, _MIN_DATA_ROWS)])
    start = len(tail)
    while start > _MIN_DATA_ROWS and _is_possible_note(tail[start - 1], usual_count):
        row = tail[start - 1]
        if row.number in total_rows or (keeps_totals and any(map(is_number_or_date, row.fields))):
            break
        start -= 1
    data_rows = [row for row in head if start == len(tail) or row.number < tail[start].number]
    is_double_spaced = all(is_after_empty_line(row, previous) for previous, row in pairwise(data_rows))
    for index in range(start, len(tail)):
        previous, row = tail[index - 1 : index + 1]
        is_detached = is_after_empty_line(row, previous) and row.number - 1 not in sample.malformed_rows
        is_sparse = count_filled(row.fields) <= min(_MAX_NOTE_CELLS, usual_count - 1)
        is_note = (is_sparse and _is_note_text(row, data_rows)) or _is_statistic_row(row, data_rows)
        if is_note or (is_detached and not is_double_spaced):
            return [row.number for row in tail[index:]]
    return []


def find_summary_rows(sample: TableSample) -> list[TextRow]:
    """Return the last rows, as far as each starts with a label such as `Average` or `Max`."""
    if not any(map(_has_summary_label, extract_rows(sample.tail.slice_rows(-1, None)))):
        return []
    return list(takewhile(_has_summary_label, extract_rows(sample.tail)[::-1]))[::-1]


def _has_summary_label(row: TextRow) -> bool:
    return bool(_SUMMARY_LABEL.fullmatch(next(filter(str.strip, row.fields), "")))


def _is_statistic_row(row: TextRow, data_rows: list[TextRow]) -> bool:
    """Whether a row such as `Average` is in a column of numbers, or lacks a cell that all data rows have."""
    text = row.fields[position := find_first_filled(row.fields)]
    columns = list(zip(*(other.fields for other in data_rows), strict=True))
    if not _STATISTIC_LABEL.fullmatch(text) or not columns or text in columns[position]:
        return False
    return all(map(is_number_or_date, columns[position])) or any(
        all(values) and not field for field, values in zip(row.fields, columns, strict=True)
    )


def _is_possible_note(row: TextRow, usual_count: int) -> bool:
    if _has_summary_label(row):
        return True
    values = list(filter(str.strip, row.fields))
    return 0 < len(values) <= min(_MAX_NOTE_CELLS, usual_count - 1) and not is_number_or_date(values[0])


def _is_note_text(row: TextRow, data_rows: list[TextRow]) -> bool:
    """Whether the row starts like a note, or is only a phrase in a column of numbers or dates."""
    text = row.fields[position := find_first_filled(row.fields)]
    values = [value for other in data_rows if (value := other.fields[position])]
    if _NOTE_START.match(text):
        return not any(map(_NOTE_START.match, values))
    return count_filled(row.fields) == 1 and bool(values) and all(map(is_number_or_date, values))
