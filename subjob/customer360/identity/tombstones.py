"""Identifying forgotten customers without storing their ids."""

from collections.abc import Iterable
from hashlib import sha256

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from subjob.customer360.frames import NULL_TEXT, map_distinct, to_array
from subjob.customer360.identity.cleaning import trim_text
from subjob.customer360.identity.ids import fold_ids, hash_ids
from subjob.customer360.model import TOMBSTONES


def build_tombstones(texts: Iterable[str], *, any_case: bool, had_id: bool = True) -> pa.Table:
    """Return the digests to store for forgotten ids, emails or phones."""
    trimmed = trim_text(pa.array(texts, pa.string())).drop_null()
    folded = fold_ids(trimmed)
    digests = map_distinct(folded, _hash_folded) if any_case else map_distinct(trimmed, _hash_exact)
    buckets = hash_ids(folded).astype(np.int32)
    return pa.table([digests, buckets, pa.repeat(had_id, len(folded))], schema=TOMBSTONES)


def match_tombstones(texts: pa.Array, tombstones: pa.Table) -> pa.Array:
    """Return the mask of the `texts` that have a tombstone."""
    if not len(tombstones):
        return pa.repeat(False, len(texts))
    folded = fold_ids(texts)
    is_in_bucket = pa.array(np.isin(hash_ids(folded), tombstones["bucket"].to_numpy()))
    exact_digests = map_distinct(pc.if_else(is_in_bucket, trim_text(texts), NULL_TEXT), _hash_exact)
    folded_digests = map_distinct(pc.if_else(is_in_bucket, folded, NULL_TEXT), _hash_folded)
    digests = to_array(tombstones["digest"])
    return pc.or_(pc.is_in(exact_digests, digests), pc.is_in(folded_digests, digests))


def _hash_exact(text: str) -> str:
    return sha256(f"exactly {text}".encode()).hexdigest()


def _hash_folded(folded: str) -> str:
    return sha256(f"in any case {folded}".encode()).hexdigest()
