"""One row for each buyer. The POS may have several variants of a buyer's id, such as c001 and C001."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from subjob.customer360.frames import to_array
from subjob.customer360.identity.cleaning import trim_text
from subjob.customer360.identity.ids import find_indices, fold_ids, match_ids
from subjob.customer360.model import ALIASES, Sales


def merge_id_variants(totals: pa.Table, variant_keys: pa.Table, ignores_case: bool) -> Sales:
    """Add up the variants that the POS treats as one customer, under the first of them in byte order.

    `totals` has a row for each variant. In `variant_keys`, the variants of one customer have the same `key`.
    """
    groups = variant_keys.group_by("key").aggregate([("variant", "min"), ([], "count_all")])
    shared = variant_keys.join(groups.filter(pc.greater(groups["count_all"], 1)), "key", join_type="inner")
    if not len(shared):
        return Sales(totals, ignores_case=ignores_case)
    id_variants, ids = to_array(shared["variant"]), to_array(shared["variant_min"])
    indices = find_indices(totals["customer_id"], id_variants)
    merged = (
        totals.filter(indices.is_valid())
        .set_column(0, "customer_id", ids.take(indices.drop_null()))
        .group_by("customer_id")
        .aggregate([("ltv", "sum"), ("tx_count", "sum")])
        .rename_columns(totals.column_names)
    )
    aliases = (
        pa.table({"variant": id_variants, "customer_id": ids, "folded": fold_ids(id_variants)})
        .filter(pc.not_equal(fold_ids(id_variants), fold_ids(ids)))
        .group_by(["customer_id", "folded"])
        .aggregate([("variant", "min")])
    )
    return Sales(
        pa.concat_tables([totals.filter(indices.is_null()), merged.cast(totals.schema)]),
        pa.table([aliases["variant_min"], aliases["customer_id"]], schema=ALIASES),
        ignores_case,
    )


@dataclass(frozen=True)
class IdVariants:
    """Every id under which the buyers are known, and the buyer of each."""

    texts: pa.Array
    buyer_indices: pa.Array  # into `Sales.buyers`

    @classmethod
    def from_sales(cls, sales: Sales) -> IdVariants:
        ids = to_array(sales.buyers["customer_id"])
        buyer_indices = pa.array(np.arange(len(ids), dtype=np.int32))
        if not len(sales.aliases):
            return cls(ids, buyer_indices)
        return cls(
            pa.concat_arrays([ids, to_array(sales.aliases["variant"])]),
            pa.concat_arrays([buyer_indices, find_indices(sales.aliases["customer_id"], ids)]),
        )

    def find_buyers(self, ids: pa.Array, *, ignoring_case: bool = True) -> pa.Array:
        return self.buyer_indices.take((match_ids if ignoring_case else find_indices)(ids, self.texts))


def choose_published_ids(sales: Sales, id_variants: IdVariants, published_ids: pa.Array) -> pa.Array:
    """Return each buyer's id: the variant that is already published, or else the first in byte order."""
    ids = to_array(sales.buyers["customer_id"])
    if not len(published_ids):
        return ids
    indices = find_indices(published_ids, ids)
    other_ids = published_ids.filter(indices.is_null())
    other_ids = other_ids.filter(pc.equal(other_ids, trim_text(other_ids)))
    buyer_indices = id_variants.find_buyers(other_ids, ignoring_case=sales.ignores_case)
    matches = pa.table({"id": other_ids, "buyer": buyer_indices}).drop_null()
    if not len(matches):
        return ids
    matches = matches.filter(pc.invert(pc.is_in(matches["buyer"], indices)))
    matches = matches.group_by("buyer").aggregate([("id", "min")])
    match_indices = find_indices(id_variants.buyer_indices[: len(ids)], matches["buyer"])
    return pc.coalesce(to_array(matches["id_min"]).take(match_indices), ids)


def list_published_aliases(sales: Sales, published_ids: pa.Array) -> pa.Table:
    """Return each variant that differs in more than case from the id to publish, with that id."""
    if not len(sales.aliases):
        return sales.aliases
    id_variants = IdVariants.from_sales(sales)
    ids = choose_published_ids(sales, id_variants, published_ids).take(id_variants.buyer_indices)
    is_alias = pc.not_equal(fold_ids(id_variants.texts), fold_ids(ids))
    return pa.table([id_variants.texts, ids], schema=ALIASES).filter(is_alias)
