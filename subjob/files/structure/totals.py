"""Finding the rows that hold the sums of other rows.

A rule selects candidate rows by their form, such as a label. They are totals only if the arithmetic agrees.
Small numbers often add up by coincidence, so a short sum also needs a total's label and position.
The whole file is read again only if the sample of its first and last rows has candidates.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from subjob.files.batches import Cells, TextRow
from subjob.files.structure.footer import AVERAGE_WORD
from subjob.files.structure.sample import TableSample, extract_rows
from subjob.files.structure.sums import RowSelector, SumMatch, TotalRule, match_sums, parse_numbers
from subjob.files.values.numbers import MARKS

_LABEL_STEMS = "total|totaal|totaux|sum|gesamt|razem|toplam|tổng|cộng|итого|всего|[合小总總][計计]|[합소]계"
_LABEL_WORD = (
    r"(?:sub|sous|zwischen|ins)?(?:total(?:s|e|es)?|totaal|totaux|sum(?:me|ma|a)?|gesamt\w*|razem|toplam|tổng"
    r"|cộng|итого|всего|[合小总總][計计]|[합소]계)"
)
_LABEL = re.compile(rf"(?is)\W*(?:\w+[ -])?{_LABEL_WORD}\b|.{{0,80}}\b{_LABEL_WORD}\W*$")
_EXACT_LABEL = re.compile(rf"(?i)\W*(?:(?:grand|sub|sous|tổng)[ -])?{_LABEL_WORD}(?: général)?\W*$")
_AVERAGE_LABEL = re.compile(rf"(?i){AVERAGE_WORD}:?")
_NUMBER = re.compile(r"[-+(]?[\d.,'\s]*\d[\d.,'\s]*\)?")
_LABEL_COLUMNS = 30  # labels are looked for in this many first columns
_GROUP_COLUMNS = 3  # an unlabelled subtotal leaves one of this many first columns empty
_MAX_SUM_COLUMNS = 20
_EDGE_ROWS = 5  # a table with subtotals has one among this many first or last rows
_MIN_HEAD_CANDIDATES = 10  # with this many, the first rows show whether they are totals
_MIN_DIGITS = 3.5  # sums with this many significant digits in all are no coincidence


class Totals(NamedTuple):
    rows: list[int]
    unverified_rows: list[int]  # they have the form of a total, but may be data


def find_totals(sample: TableSample, last_row: int, scan: Callable[[], Iterable[Cells]]) -> Totals | None:
    """`last_row` is the number of the last row above any notes, and `scan` reads all columns again."""
    read_batches = (lambda: [sample.head]) if sample.is_complete else scan
    first_result: Totals | None = None
    distinct_rows: set[int] = set()
    for rule in _generate_rules(sample, last_row):
        if not (match := match_sums(read_batches(), rule, last_row)):
            continue
        is_exact, has_gap = _classify_candidates(sample.head, read_batches(), rule)
        if totals := _verify_totals(match, rule, is_exact, has_gap):
            # A narrower rule may exclude a product such as `Total Care`, but must not hide a wrong subtotal.
            distinct_rows.update(match.rows[is_exact | has_gap].tolist())
            if not totals.unverified_rows and distinct_rows.issubset(totals.rows):
                return totals
            first_result = first_result or totals
    return first_result


def _verify_totals(
    match: SumMatch, rule: TotalRule, is_exact: np.ndarray, has_gap: np.ndarray
) -> Totals | None:
    """Return None for a likely coincidence. If it may be one, all candidates are unverified."""
    is_sum, mismatch_count = match.addend_counts > 0, match.is_mismatch.sum()
    has_exact_label, is_regular = is_exact[is_sum].any(), match.ends_table and not mismatch_count
    has_long_sums = match.digit_count >= _MIN_DIGITS + mismatch_count
    has_several_sums = match.sum_count >= 2 or (has_long_sums and is_sum.sum() >= 2)
    has_long_group = match.addend_counts.max() >= 3
    if rule.is_labelled:
        is_total_row = is_regular and (match.sums_all_columns or has_long_group)
        is_certain = (
            (has_long_sums and (has_several_sums or match.ends_table))
            or has_gap[is_sum].any()
            or (is_regular and has_several_sums)
            or (is_total_row and has_exact_label)
        )
        is_likely = has_long_sums or is_total_row or (has_exact_label and match.sum_count > mismatch_count)
    elif len(match.rows) == 1:
        is_likely = has_long_group and match.sums_all_columns
        is_certain = is_likely and has_long_sums
    else:
        has_evidence = has_long_sums or (is_regular and match.sums_all_columns)
        is_certain = is_likely = has_several_sums and has_evidence
    if not (is_certain or is_likely):
        return None
    is_verified = is_certain & (is_sum | (match.is_zero & (is_exact | has_gap)))
    return Totals(match.rows[~match.is_mismatch].tolist(), match.rows[~is_verified].tolist())


def _classify_candidates(
    head: Cells, batches: Iterable[Cells], rule: TotalRule
) -> tuple[np.ndarray, np.ndarray]:
    """Return which have a bare label such as `Subtotal`, and which lack a cell that data rows always have."""
    required_columns = _find_required_columns(head, rule.select_rows) if rule.is_labelled else []
    is_exact, has_gap = [], []
    for cells in batches:
        candidates = cells.filter_rows(rule.select_rows(cells))
        is_exact.append(_select_labelled_rows(range(len(cells.columns)), candidates, _EXACT_LABEL))
        has_gap.append(_select_empty_rows(required_columns, candidates))
    return np.concatenate(is_exact), np.concatenate(has_gap)


def _find_required_columns(head: Cells, select_rows: RowSelector) -> list[int]:
    data = head.filter_rows(~select_rows(head))
    return [position for position, text in enumerate(data.columns) if not text.null_count]


def _generate_rules(sample: TableSample, last_row: int) -> Iterator[TotalRule]:
    head, tail = sample.head, sample.tail
    tail = tail.filter_rows(pc.less_equal(tail.rows, last_row)).slice_rows(-_EDGE_ROWS, None)
    head_masks = [_match_labels(text) for text in head.columns[:_LABEL_COLUMNS]]
    label_columns = [
        position
        for position, mask in enumerate(head_masks)
        if (mask.any() or _match_labels(tail.columns[position]).any()) and mask.mean() <= 0.6
    ]
    # A label may be in another column at each level. One column alone excludes unrelated matches.
    column_sets = [label_columns] * (len(label_columns) > 1) + [[position] for position in label_columns]
    selectors: list[RowSelector] = [partial(_select_labelled_rows, positions) for positions in column_sets]
    if selectors:
        required_columns = _find_required_columns(head, selectors[0])
        selectors.append(partial(_select_distinct_rows, label_columns, required_columns))
    for select_rows in selectors:
        examples = [*_extract_examples(head, select_rows), *_extract_examples(tail, select_rows)]
        rule = TotalRule(select_rows, _find_number_columns(examples), is_labelled=True)
        is_at_edge = select_rows(tail).any() or select_rows(head.slice_rows(0, _EDGE_ROWS)).any()
        needs_full_scan = is_at_edge and select_rows(head).sum() < _MIN_HEAD_CANDIDATES
        if rule.sum_columns and (sample.is_complete or needs_full_scan or match_sums([head], rule, last_row)):
            yield rule
    for position, text in enumerate(head.columns[:_GROUP_COLUMNS]):
        if 1 < text.null_count <= len(text) / 2:
            select_rows = partial(_select_empty_rows, [position])
            examples = _extract_examples(head, select_rows)
            rule = TotalRule(select_rows, _find_number_columns(examples), is_labelled=False)
            is_numeric = rule.sum_columns and not any(_has_text(fields[position:]) for fields in examples)
            if is_numeric and (sample.is_complete or match_sums([head], rule, last_row)):
                yield rule
    for number, fields in (*extract_rows(tail.slice_rows(-1, None)), *extract_rows(head.slice_rows(0, 1))):
        is_labelled = any(map(_LABEL.match, fields))
        sum_columns = _find_number_columns([fields])
        if number == last_row:
            is_candidate = is_labelled or not (fields[0] or _has_text(fields))
        else:
            is_candidate = any(head_masks[position][0] for position in label_columns)
        if sum_columns and is_candidate:
            yield TotalRule(partial(_select_row, number), sum_columns, is_labelled)


def _match_labels(text: pa.Array, pattern: re.Pattern[str] = _LABEL) -> np.ndarray:
    stem_matches = text.filter(pc.match_substring_regex(text, _LABEL_STEMS, ignore_case=True))
    labels = list(filter(pattern.match, stem_matches.unique().to_pylist())) if len(stem_matches) else []
    return np.asarray(pc.is_in(text, pa.array(labels, pa.string()))) if labels else np.zeros(len(text), bool)


def _select_labelled_rows(
    positions: Sequence[int], cells: Cells, pattern: re.Pattern[str] = _LABEL
) -> np.ndarray:
    masks = [_match_labels(cells.columns[position], pattern) for position in positions]
    return np.asarray(np.any(masks, axis=0))


def _select_distinct_rows(
    positions: Sequence[int], required_columns: Sequence[int], cells: Cells
) -> np.ndarray:
    """Select the labelled rows that can't be a product such as `Total Care`."""
    has_gap = _select_labelled_rows(positions, cells) & _select_empty_rows(required_columns, cells)
    return np.asarray(has_gap | _select_labelled_rows(positions, cells, _EXACT_LABEL))


def _select_row(number: int, cells: Cells) -> np.ndarray:
    return np.asarray(pc.equal(cells.rows, number))


def _select_empty_rows(positions: Sequence[int], cells: Cells) -> np.ndarray:
    mask = np.zeros(len(cells.rows), bool)
    for position in positions:
        mask |= np.asarray(cells.columns[position].is_null())
    return mask


def _extract_examples(cells: Cells, select_rows: RowSelector) -> list[list[str]]:
    selected = cells.filter_rows(select_rows(cells))
    return [row.fields for row in extract_rows(selected.slice_rows(0, _EDGE_ROWS))]


def _has_text(fields: Sequence[str]) -> bool:
    return any(field and not _NUMBER.fullmatch(field) for field in fields)


def _find_number_columns(rows: Sequence[Sequence[str]]) -> list[int]:
    columns = enumerate(zip(*rows, strict=True))
    positions = [position for position, values in columns if any(map(_NUMBER.fullmatch, values))]
    return positions[-_MAX_SUM_COLUMNS:]


def has_average_row(rows: Sequence[TextRow], batches: Iterable[Cells]) -> bool:
    """`rows` end the table. Return whether one of them is the mean of the rows above."""
    average = next((row for row in rows if any(map(_AVERAGE_LABEL.fullmatch, row.fields))), None)
    if average is None or not (positions := _find_number_columns([average.fields])):
        return False
    sums, counts, values = np.zeros((3, len(positions), len(MARKS)))
    for cells in batches:
        numbers = np.stack([parse_numbers(cells, position) for position in positions], axis=1)
        data = numbers[cells.rows.to_numpy() < rows[0].number]
        sums, counts = sums + np.nansum(data, axis=0), counts + np.isfinite(data).sum(axis=0)
        values = values + numbers[cells.rows.to_numpy() == average.number].sum(axis=0)
    decimal_counts = [len(re.sub(r".*[.,]|^\d*$|\D", "", average.fields[position])) for position in positions]
    tolerance = 0.5 * 0.1 ** np.array(decimal_counts)[:, None] + np.abs(values) * 1e-9
    is_mean = (counts >= 2) & (np.abs(sums / np.maximum(counts, 1) - values) <= tolerance)
    return bool(2 * is_mean.any(axis=1).sum() > len(positions))
