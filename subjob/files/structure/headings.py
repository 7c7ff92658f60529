"""Section headings: rows of one text cell that name the group of rows below them."""

import re
from collections.abc import Callable, Collection
from itertools import pairwise

from subjob.files.inference.header_row import count_filled, find_first_filled, is_number_or_date
from subjob.files.structure.sample import TableSample, extract_rows, is_after_empty_line

_MIN_DATA_ROWS = 2


def find_heading_rows(sample: TableSample, merged_rows: Collection[int]) -> list[int]:
    """Return the headings among the first rows. `merged_rows` have a cell that spans several columns.

    A data row may also have only a name, so headings must start the table and differ from the data in form.
    """
    if [count_filled(row.fields) for row in extract_rows(sample.head.slice_rows(0, 1))] != [1]:
        return []
    rows = extract_rows(sample.head) if len(sample.head.columns) > 1 else []
    data_rows = [row for row in rows if count_filled(row.fields) > 1]
    if len(data_rows) < _MIN_DATA_ROWS:
        return []
    position = find_first_filled(rows[0].fields)
    headings = [
        row
        for row in rows
        if row.number < data_rows[-1].number and count_filled(row.fields) == 1 and row.fields[position]
    ]
    numbers, labels = [row.number for row in headings], [row.fields[position] for row in headings]
    if not headings or len(headings) > len(data_rows):
        return []
    if all(number in merged_rows for number in numbers):
        return numbers
    if len(headings) < 2:
        return []
    values = [value for row in data_rows if (value := row.fields[position])]
    detached_numbers = [row.number for previous, row in pairwise(rows) if is_after_empty_line(row, previous)]
    is_distinct = (
        detached_numbers[: len(numbers) - 1] == numbers[1:]
        or (not values and len(sample.head.columns) > 2)
        or (len(values) == len(data_rows) and _have_distinct_forms(labels, values))
    )
    return numbers if is_distinct else []


def _have_distinct_forms(labels: list[str], values: list[str]) -> bool:
    def is_separated_by(predicate: Callable[[str], object], matching: list[str], others: list[str]) -> bool:
        return all(map(predicate, matching)) and not any(map(predicate, others))

    return (
        is_separated_by(is_number_or_date, values, labels)
        or is_separated_by(re.compile(r"\d").search, values, labels)
        or is_separated_by(lambda text: text.isupper() or ":" in text, labels, values)
    )
