"""Customer ids: how they are matched and hashed."""

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from subjob.customer360.frames import to_array
from subjob.customer360.identity.cleaning import trim_text


def fold_ids(ids: pa.Array) -> pa.Array:
    return pc.utf8_lower(trim_text(ids))


def find_indices(ids: pa.Array, known_ids: pa.Array) -> pa.Array:
    """Return each id's first index in `known_ids`, or null. Only an exact match counts."""
    return pc.index_in(to_array(ids), to_array(known_ids), skip_nulls=True)


def find_other_indices(indices: pa.Array, count: int) -> pa.Array:
    is_missing = np.ones(count, bool)
    is_missing[indices.drop_null()] = False
    return pa.array(np.flatnonzero(is_missing), pa.int32())


def match_ids(ids: pa.Array, known_ids: pa.Array) -> pa.Array:
    """Return each id's index in `known_ids`, or null.

    Ids are trimmed first. If there is no exact match, letter case is ignored where that finds just one id.
    """
    ids = trim_text(ids)
    indices = find_indices(ids, known_ids)
    is_unmatched = indices.is_null()
    if not is_unmatched.true_count:
        return indices
    unmatched_ids, folded = fold_ids(ids.filter(is_unmatched)), fold_ids(known_ids)
    candidate_indices = pc.indices_nonzero(pc.is_in(folded, unmatched_ids, skip_nulls=True))
    candidates = pa.table([folded.take(candidate_indices), candidate_indices], ["id", "index"])
    groups = candidates.group_by("id").aggregate([("index", "min"), ([], "count_all")])
    unique = groups.filter(pc.equal(groups["count_all"], 1))
    folded_indices = to_array(unique["index_min"]).take(find_indices(unmatched_ids, unique["id"]))
    return pc.replace_with_mask(indices, is_unmatched, folded_indices.cast(indices.type))


def hash_ids(folded: pa.Array) -> npt.NDArray[np.uint64]:
    """Hash each id's first and last eight bytes to 16 bits. The hashes are stored, so must never change."""
    padded = pc.utf8_lpad(folded.fill_null(""), 8).cast(pa.binary())
    head, tail = _view_as_uint64(pc.binary_slice(padded, 0, 8)), _view_as_uint64(pc.binary_slice(padded, -8))
    mixed = head * np.uint64(0x9E3779B97F4A7C15) + tail
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return np.asarray(mixed >> np.uint64(48), np.uint64)


def _view_as_uint64(eight_bytes: pa.Array) -> npt.NDArray[np.uint64]:
    numbers: npt.NDArray[np.uint64] = eight_bytes.cast(pa.binary(8)).view(pa.uint64()).to_numpy()
    return numbers
