"""The steps that apply the rules, a partition at a time: in threads, or on a Dask cluster."""

from collections.abc import Callable
from itertools import repeat
from math import ceil

import pyarrow as pa
from prefect import get_run_logger

from subjob.configuration.levels import ROWLEVEL
from subjob.control import current_context, progress, step
from subjob.customer360.model import Policy, Sales
from subjob.customer360.partitions import PartitionedInputs, SplitWarehouseState, map_in_threads
from subjob.customer360.planning import guards
from subjob.customer360.planning.combining import PlanCombiner
from subjob.customer360.planning.plan import PartitionPlan, RunPlan
from subjob.customer360.planning.stages import MatchResult, ScoringInput, match_partition, score_partition
from subjob.customer360.split_table import SplitTable
from subjob.databases.loading import split_batches

PARTITION_ROWS = 125_000
MIN_PARTITIONS_ON_DASK = 8
_ROW_LINE = (
    "%(customer_id)s | %(full_name)s | ltv %(ltv)s | refund rate %(refund_rate)s | "
    "score %(loyalty_score)s | %(tier)s"
)


class PartitionPipeline:
    """The customers' partitions by index, each at the stage that it has reached.

    A partition leaves one stage only when its result is in the next. So no row is held twice,
    and a step that is retried continues where it stopped.
    """

    def __init__(self, inputs: PartitionedInputs) -> None:
        self.inputs = inputs
        self.outcomes = SplitTable()
        self.matched: dict[int, MatchResult] = {}
        self.answers: dict[int, pa.Table] = {}
        self.combiner = PlanCombiner(inputs.partition_count)
        self.plan: RunPlan | None = None


def move_into_partitions(members: SplitTable, sales: Sales, stored: SplitWarehouseState) -> PartitionPipeline:
    """Not a step, because it empties its arguments: Prefect would keep their rows until the run ends."""
    partition_count = ceil(max(len(members), len(sales.buyers)) / PARTITION_ROWS)
    if current_context().settings.dask_address:
        partition_count = max(partition_count, MIN_PARTITIONS_ON_DASK)
    return PartitionPipeline(PartitionedInputs(members, sales, stored, partition_count))


@step
def match_customers(partitions: PartitionPipeline, policy: Policy) -> PartitionPipeline:
    """Join members and buyers, clean their values, and find who must be rejected."""
    inputs = partitions.inputs

    def store_result(index: int, result: tuple[pa.Table, MatchResult]) -> None:
        partitions.outcomes.add(index, result[0])
        partitions.matched[index] = result[1]
        inputs.drop_members_and_buyers(index)

    pending = [index for index in range(inputs.partition_count) if index not in partitions.matched]
    _run_stage("Partitions matched", pending, inputs.read_partition, match_partition, store_result, policy)
    return partitions


@step
def score_customers(partitions: PartitionPipeline, policy: Policy) -> RunPlan:
    """Choose each refund rate, score the customers, and compare them with the warehouse."""
    inputs, matched, answers = partitions.inputs, partitions.matched, partitions.answers

    def read_inputs(index: int) -> ScoringInput:
        outcomes, stored = partitions.outcomes.read([index]), inputs.read_stored(index)
        return ScoringInput(outcomes, matched[index].aliases, answers[index], stored, inputs.malformed_ids)

    def store_result(index: int, part: PartitionPlan) -> None:
        partitions.combiner.add(index, part)
        partitions.outcomes.drop([index])
        inputs.drop_stored(index)
        del matched[index], answers[index]

    _run_stage("Partitions scored", list(answers), read_inputs, score_partition, store_result, policy)
    plan = partitions.plan = partitions.plan or partitions.combiner.build_plan()
    guards.check_counts(plan, inputs.member_count, inputs.buyer_count)
    guards.check_api_knows_customers(plan.counts)
    _log_rows(plan)
    return plan


def _log_rows(plan: RunPlan) -> None:
    logger = get_run_logger()
    if logger.isEnabledFor(ROWLEVEL):
        for batch in split_batches(plan.customers.iter_batches()):
            for row in batch.to_pylist():
                logger.log(ROWLEVEL, _ROW_LINE, row)


def _run_stage[T, R](
    label: str,
    indices: list[int],
    read: Callable[[int], T],
    function: Callable[[T, Policy], R],
    store_result: Callable[[int, R], None],
    policy: Policy,
) -> None:
    if address := current_context().settings.dask_address:
        from subjob.tasks.customer360.cluster import map_on_cluster  # Dask is an extra

        results = map_on_cluster(address, function, zip(map(read, indices), repeat(policy)), len(indices))
    else:
        results = map_in_threads(function, map(read, indices), repeat(policy))
    with progress(label, len(indices)) as advance:
        for index, result in zip(indices, results, strict=True):
            store_result(index, result)
            advance(1)
