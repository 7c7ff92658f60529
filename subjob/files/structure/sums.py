"""Comparing candidate rows with the sums of the other rows, in one pass."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from subjob.files.batches import Cells
from subjob.files.values.numbers import MARKS, normalize
from subjob.schemas.text import has_any_character, trim_to_null

_ROUNDING = 1e-3  # a labelled total may be the sum of values that were rounded afterwards
_ROUNDED_DIGITS = -math.log10(2 * _ROUNDING)

type RowSelector = Callable[[Cells], np.ndarray]  # returns a boolean mask


@dataclass(frozen=True)
class TotalRule:
    select_rows: RowSelector
    sum_columns: Sequence[int]
    is_labelled: bool


class SumMatch(NamedTuple):
    """How a rule's candidates compare with the sums. Each array has one element for each candidate."""

    rows: np.ndarray
    addend_counts: np.ndarray  # 0 if the candidate is not a sum
    is_zero: np.ndarray  # the candidate and its whole group are zero or empty, which proves nothing
    digit_count: float  # of the exact sums
    ends_table: bool  # no row is left after the last total, or before the first if totals precede their rows
    sums_all_columns: bool

    @property
    def is_mismatch(self) -> np.ndarray:
        return np.asarray((self.addend_counts == 0) & ~self.is_zero)

    @property
    def sum_count(self) -> int:
        return int((self.addend_counts >= 2).sum())


class _RunningSums(NamedTuple):
    """The axes of each array are the candidate row, the column and the decimal mark."""

    rows: np.ndarray  # the candidates' numbers
    values: np.ndarray  # the candidates' own values
    # Of the other rows: at the start of the table, above each candidate, and at the end.
    sums: np.ndarray
    counts: np.ndarray  # of nonzero values
    first_row: int  # of the table


def _compute_running_sums(batches: Iterable[Cells], rule: TotalRule) -> _RunningSums:
    zeros = np.zeros((1, len(rule.sum_columns), len(MARKS)))  # the file's decimal mark is not known yet
    rows, values, sums, counts = [np.zeros(0, int)], [zeros[:0]], [zeros], [zeros]
    total, total_count, first_row = zeros, zeros, 0
    for cells in (cells for cells in batches if len(cells.rows)):
        first_row = first_row or cells.rows[0].as_py()
        is_candidate = rule.select_rows(cells)
        numbers = np.stack([parse_numbers(cells, position) for position in rule.sum_columns], axis=1)
        rows.append(cells.rows.to_numpy()[is_candidate])
        values.append(numbers[is_candidate])
        numbers[is_candidate] = 0
        numbers = np.nan_to_num(numbers)
        running_sums, running_counts = total + numbers.cumsum(0), total_count + (numbers != 0).cumsum(0)
        sums.append(running_sums[is_candidate])
        counts.append(running_counts[is_candidate])
        total, total_count = running_sums[-1:], running_counts[-1:]
    all_sums, all_counts = np.concatenate([*sums, total]), np.concatenate([*counts, total_count])
    return _RunningSums(np.concatenate(rows), np.concatenate(values), all_sums, all_counts, first_row)


def match_sums(batches: Iterable[Cells], rule: TotalRule, last_row: int) -> SumMatch | None:
    """Return None unless most candidates are sums. Totals above their rows are matched by reading upwards."""
    rows, values, sums, counts, first_row = running = _compute_running_sums(batches, rule)
    if not len(rows):
        return None
    sums_below, counts_below = sums[-1] - sums[::-1], counts[-1] - counts[::-1]
    upwards = _RunningSums(rows[::-1], values[::-1], sums_below, counts_below, last_row)
    below, above = _match_rows_above(running, rule, last_row), _match_rows_above(upwards, rule, first_row)
    above = above._replace(rows=rows, addend_counts=above.addend_counts[::-1], is_zero=above.is_zero[::-1])
    best = max(below, above, key=lambda match: (match.sum_count - match.is_mismatch.sum(), match.ends_table))
    max_mismatches = (0.5 if rule.is_labelled else 0.2) * (~best.is_zero).sum()
    return best if best.sum_count and best.is_mismatch.sum() <= max_mismatches else None


def _match_rows_above(running: _RunningSums, rule: TotalRule, last_row: int) -> SumMatch:
    rows, values, sums, counts, first_row = running
    index = np.arange(1, len(rows) + 1)
    # A total covers its group or all rows above it. In the first row, it covers the whole table.
    spans = [(index - 1, index), (index * 0, np.where(rows == first_row, len(rows) + 1, index))]
    float_error = np.abs(values) * 1e-9 + np.abs(sums).max(axis=0) * 1e-13
    tolerance = float_error + np.abs(values) * (_ROUNDING if rule.is_labelled else 0)
    addend_counts, is_exact = np.zeros(values.shape), np.zeros(values.shape, bool)
    for start, end in spans:
        errors = np.abs(sums[end] - sums[start] - values)
        is_sum = (errors <= tolerance) & (values != 0)
        addend_counts = np.maximum(addend_counts, np.where(is_sum, counts[end] - counts[start], 0))
        is_exact |= errors <= float_error
    scores = (addend_counts >= 2).sum(axis=0) + (addend_counts > 0).mean(axis=0) / 2
    column, mark = np.unravel_index(scores.argmax(), scores.shape)
    series, series_counts = values[:, column, mark], addend_counts[:, column, mark].copy()
    # A rounded sum has only the digits that the tolerance checks.
    digit_count = sum(
        min(_count_digits(series[row]), math.inf if is_exact[row, column, mark] else _ROUNDED_DIGITS)
        for row in np.flatnonzero(series_counts >= 2)
    )
    is_compared = (series_counts > 0)[:, None] & np.nan_to_num(values).any(axis=2)
    group_counts = counts[index] - counts[index - 1]
    is_zero = (np.nan_to_num(series) == 0) & (group_counts[:, column, mark] == 0)
    # A total of several groups directly follows the last one's subtotal, and starts at an earlier candidate.
    boundaries, start_sums = np.sort(sums[:, column, mark]), sums[index, column, mark] - series
    is_outer_total = ~(group_counts.any(axis=(1, 2)) | is_zero) & (
        np.searchsorted(boundaries, start_sums - tolerance[:, column, mark])
        < np.searchsorted(boundaries, start_sums + tolerance[:, column, mark], "right")
    )
    is_sum_in_other_column = is_zero & addend_counts.any(axis=(1, 2))
    return SumMatch(
        rows,
        np.maximum(series_counts, is_outer_total | is_sum_in_other_column),
        is_zero & ~is_sum_in_other_column,
        digit_count,
        ends_table=rows[-1] == last_row,
        sums_all_columns=bool(addend_counts.any(axis=2)[is_compared].all()),
    )


def _count_digits(value: float) -> float:
    """Return the logarithm of the significant digits, so that 3 and 300 both count as 0.48."""
    return math.log10(int(f"{abs(value):.11e}".partition("e")[0].replace(".", "").rstrip("0")))


def parse_numbers(cells: Cells, position: int) -> np.ndarray:
    """Return the values for each decimal mark, with NaN for a cell that is not a finite number."""
    text = trim_to_null(cells.columns[position])
    with_point = normalize(text, ".")
    with_comma = normalize(text, ",") if has_any_character(text, ".,") else with_point
    if position in cells.typed:  # a number that the file stores as a number always has a point
        with_comma = pc.if_else(cells.typed[position], with_point, with_comma)
    readings = [plain.cast(pa.float64()).to_numpy(zero_copy_only=False) for plain in (with_point, with_comma)]
    numbers = np.stack(readings, axis=1)
    return np.where(np.isfinite(numbers), numbers, np.nan)
