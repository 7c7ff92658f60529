"""Searching malformed rows, where a value may be in any cell, or all values in one cell."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from subjob.customer360.frames import NULL_TEXT, to_array
from subjob.customer360.identity.ids import fold_ids
from subjob.customer360.identity.phones import clean_phones
from subjob.customer360.identity.tombstones import match_tombstones
from subjob.customer360.model import MEMBER_FIELDS

_DELIMITERS = r'[,;\t\r\n"]'
_MIN_PHONE_DIGITS = r"(\d\D*){8}"


def list_candidate_ids(malformed: pa.Table) -> pa.Array:
    """Return every distinct value of these member rows, folded."""
    rows = malformed.select([*MEMBER_FIELDS, "all_cells"])
    return pc.unique(fold_ids(_split_cells(rows).flatten())).drop_null()


def match_tombstones_in_cells(rows: pa.Table, tombstones: pa.Table, phone_region: str) -> pa.Array:
    """Return the mask of the rows that have a forgotten id, email or phone in any cell."""
    tokens = _split_cells(rows)
    texts = tokens.flatten()
    numbers = pc.if_else(pc.match_substring_regex(texts, _MIN_PHONE_DIGITS), texts, NULL_TEXT)
    phones = clean_phones(numbers, phone_region)
    is_match = pc.or_(match_tombstones(texts, tombstones), match_tombstones(phones, tombstones))
    return pa.array(np.isin(np.arange(len(rows)), pc.list_parent_indices(tokens).filter(is_match)))


def _split_cells(rows: pa.Table) -> pa.Array:
    lines = pc.binary_join_element_wise(*map(to_array, rows.columns), ",", null_handling="replace")
    return pc.split_pattern_regex(lines, _DELIMITERS)
