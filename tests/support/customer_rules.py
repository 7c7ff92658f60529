"""The rules of Customer 360 from end to end, on values in memory."""

from datetime import datetime
from decimal import Decimal
from pathlib import Path
from uuid import uuid4

import pyarrow as pa

from subjob.customer360 import logistics
from subjob.customer360.model import CUSTOMERS, MEMBER_FIELDS, MEMBERS, Policy, Sales
from subjob.customer360.partitions import PartitionedInputs, split_by_id
from subjob.customer360.planning.combining import PlanCombiner
from subjob.customer360.planning.guards import build_run_state, check_counts
from subjob.customer360.planning.stages import ScoringInput, match_partition, score_partition
from subjob.customer360.split_table import SplitTable
from subjob.customer360.warehouse import publishing
from subjob.customer360.warehouse.tables import CustomerTables
from subjob.writing import OutputTransaction

TABLES = CustomerTables("customer_360")
NOW = datetime(2027, 3, 10, 2, 30)
BUYERS = pa.schema([("customer_id", pa.string()), ("ltv", pa.decimal128(38, 4)), ("tx_count", pa.int64())])


def build_member(customer_id, **values):
    return {"customer_id": customer_id, "full_name": "an", "email": "an@x.vn", "phone": "0912345678"} | values


def build_buyers(spent):
    rows = [{"customer_id": id_, "ltv": Decimal(ltv), "tx_count": 1} for id_, ltv in spent.items()]
    return pa.Table.from_pylist(rows, BUYERS)


def build_plan(
    members, spent, rates=None, *, after=None, stored=None, parts=1, now=NOW, requested_ids=None, **policy
):
    """`rates` maps an id to its rate, "unknown" or "failed"; `after` is the last run's plan."""
    rows = [build_member(row) if not isinstance(row, dict) else row for row in members]
    assert all(set(row) <= {*MEMBER_FIELDS, "read_error", "all_cells"} for row in rows)
    table = pa.Table.from_pylist([row | {"source_row": n} for n, row in enumerate(rows, 2)], MEMBERS)
    sales = spent if isinstance(spent, Sales) else Sales(build_buyers(spent))
    policy = Policy(now, last_run_id="earlier" if after or stored else None, **policy)
    inputs = PartitionedInputs(
        split_by_id(table.to_batches(), MEMBERS), sales, stored or build_stored_state(after), parts
    )
    combiner = PlanCombiner(parts)
    for index in range(parts):
        partition = inputs.read_partition(index)
        outcomes, matched = match_partition(partition, policy)
        ids = matched.ids_to_fetch.to_pylist()
        if requested_ids is not None:
            requested_ids += ids
        answers = [_build_answer(id_, (rates or {}).get(id_, "0")) for id_ in ids]
        answers = pa.Table.from_pylist(answers, logistics.RATES)
        scoring_input = ScoringInput(
            outcomes, matched.aliases, answers, partition.stored, inputs.malformed_ids
        )
        combiner.add(index, score_partition(scoring_input, policy))
    plan = combiner.build_plan()
    check_counts(plan, len(rows), inputs.buyer_count)
    return plan


def build_stored_state(plan):
    """Return the customers and the rates that `plan` publishes, without the table's other rows."""
    if not plan:
        return {}
    tables = {"customers": plan.customers.read().select(CUSTOMERS.names), "rates": plan.rates.read()}
    return {name: split_by_id(rows.to_batches(), rows.schema) for name, rows in tables.items()}


def publish(db, plan, policy):
    run = publishing.build_last_run_row(
        str(uuid4()), Path("members.csv"), policy, build_run_state(plan, policy)
    )
    with OutputTransaction() as transaction:
        publishing.publish_plan(transaction, db, TABLES, plan, run, lambda _: None)


def _build_answer(customer_id, rate):
    if rate in ("unknown", "failed"):
        return {
            "customer_id": customer_id,
            "outcome": rate,
            "reason": "HTTP 500" if rate == "failed" else None,
        }
    return {"customer_id": customer_id, "outcome": "answered", "total_orders": 8, "refund_rate": rate}


def index_column(table, name, by="customer_id"):
    table = table.read() if isinstance(table, SplitTable) else table
    return dict(zip(table[by].to_pylist(), table[name].to_pylist(), strict=True))


def get_unpublished_outcomes(plan):
    """Return the outcome of each unpublished row, by its row number, or else by its id."""
    rows = plan.exception_rows.to_pylist()
    return {row["source_row"] or row["customer_id"]: row["outcome"] for row in rows if row["tier"] is None}
