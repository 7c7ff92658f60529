"""The stages of a partition before and after the rate lookup. Either can run on any machine."""

from dataclasses import dataclass

import pyarrow as pa

from subjob.customer360.frames import is_true, to_array, to_frame, to_table
from subjob.customer360.model import Policy, RowOutcome, WarehouseState
from subjob.customer360.partitions import Partition
from subjob.customer360.planning.matching import match_members
from subjob.customer360.planning.plan import PartitionPlan, plan_partition
from subjob.customer360.planning.rates import choose_rates, join_cached_rates
from subjob.customer360.planning.scoring import score_rows
from subjob.customer360.sales.buyers import list_published_aliases


@dataclass(frozen=True)
class MatchResult:
    """What stays in memory between the stages. The outcomes don't, because they are far larger."""

    aliases: pa.Table
    ids_to_fetch: pa.Array
    probe_ids: pa.Array  # one customer whose rate the API gave earlier today, if there is one


@dataclass(frozen=True)
class ScoringInput:
    outcomes: pa.Table
    aliases: pa.Table
    answers: pa.Table  # in the order of `ids_to_fetch`
    stored: WarehouseState
    malformed_ids: pa.Array


def match_partition(partition: Partition, policy: Policy) -> tuple[pa.Table, MatchResult]:
    stored = partition.stored
    outcomes = join_cached_rates(match_members(partition, policy), stored.rates, policy)
    aliases = list_published_aliases(partition.sales, to_array(stored.customers["customer_id"]))
    ids, needs_lookup = to_array(outcomes["customer_id"]), outcomes["needs_lookup"]
    is_cached = (outcomes["outcome"] == RowOutcome.PUBLISHED) & ~needs_lookup
    probe_ids = ids.filter(is_true(is_cached & outcomes["refund_rate"].notna()))[:1]
    return to_table(outcomes), MatchResult(aliases, ids.filter(is_true(needs_lookup)), probe_ids)


def score_partition(inputs: ScoringInput, policy: Policy) -> PartitionPlan:
    stored = inputs.stored
    outcomes = choose_rates(to_frame(inputs.outcomes), inputs.answers, stored.customers, policy)
    scores = score_rows(outcomes, policy)
    return plan_partition(outcomes.join(scores), stored, inputs.aliases, inputs.malformed_ids, policy)
