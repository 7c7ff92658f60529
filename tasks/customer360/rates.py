"""Asking the Logistics API, and keeping its answers."""

from collections import Counter
from collections.abc import Callable
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from subjob.control import current_context, progress, step
from subjob.control.monitoring.lineage import lock_without_writing
from subjob.control.writing import open_transaction
from subjob.customer360.custom_functions import RatesFunction
from subjob.customer360.logistics import LogisticsClient
from subjob.customer360.logistics.lookup import call_rates_function, fetch_rates
from subjob.customer360.planning.guards import check_api_knows_customers
from subjob.customer360.planning.plan import RunPlan
from subjob.customer360.settings import ApiSettings
from subjob.customer360.warehouse.publishing import save_rates
from subjob.tasks.customer360.planning import PartitionPipeline
from subjob.tasks.customer360.sources import lock_warehouse


@step
def look_up_rates(partitions: PartitionPipeline, custom_function: RatesFunction | None) -> PartitionPipeline:
    """Give each partition its answers. Only this process asks, so the API's limits hold for the whole run."""
    settings = current_context().settings.section(ApiSettings)
    fetch: Callable[..., pa.Table] = (
        partial(call_rates_function, custom_function, settings.api_batch_size)
        if custom_function
        else partial(fetch_rates, LogisticsClient.from_settings(current_context().settings))
    )
    if partitions.answers or not partitions.matched:
        return partitions  # an earlier attempt has answered them
    ids = pa.chunked_array(matched.ids_to_fetch for matched in partitions.matched.values())
    with progress("Refund rates", len(ids)) as advance:
        answers = fetch(ids, advance).drop_columns("customer_id")
    if not _count_status(answers, "answered") and (unknown_count := _count_status(answers, "unknown")):
        # New members and a wrong URL both give only 404s. An id that was known earlier today tells which.
        known_ids = pa.concat_arrays([matched.probe_ids for matched in partitions.matched.values()])
        if len(known_ids) and _count_status(fetch(known_ids[:1]), "unknown"):
            check_api_knows_customers(Counter(unknown_to_api=unknown_count + 1))
    for index, matched in partitions.matched.items():
        size = len(matched.ids_to_fetch)
        partitions.answers[index], answers = answers[:size], answers[size:]
    return partitions


def _count_status(answers: pa.Table, outcome: str) -> int:
    return int(pc.sum(pc.equal(answers["outcome"], outcome), min_count=0).as_py())


@step(retry=True)
def remember_rates(plan: RunPlan) -> None:
    """Commit the rates before the customers, so that a run which stops later need not ask for them again."""
    if plan.counts["renewed"]:
        with lock_without_writing():
            db, tables = lock_warehouse(current_context())
        with open_transaction(is_reported=False) as transaction:
            save_rates(transaction, db, tables, plan.rates)
