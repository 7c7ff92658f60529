"""The names and the contents of a run's files."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date, datetime
from functools import partial
from pathlib import Path

import pyarrow as pa

from subjob.customer360.model import CUSTOMERS, add_extra_columns
from subjob.customer360.planning.plan import RunPlan
from subjob.customer360.reports import lists
from subjob.databases.loading import split_batches
from subjob.files import write
from subjob.schemas.text import to_plain_text

_write_list = partial(write, for_people=True)


@dataclass(frozen=True)
class ReportTimestamp:
    """The date and time in the names of a run's files."""

    day: date
    started_at: datetime

    @property
    def date_text(self) -> str:
        return f"{self.day:%Y%m%d}"

    @property
    def datetime_text(self) -> str:
        return f"{self.date_text}_{self.started_at:%H%M}"


def write_files(
    directory: Path, plan: RunPlan, stamp: ReportTimestamp, workbook: bool, on_progress: Callable[[int], None]
) -> None:
    """Progress counts each customer once for the JSON report, and once more for the workbook."""
    schema = add_extra_columns(CUSTOMERS, plan.extra_columns)
    report_name = f"Customer_Report_{stamp.datetime_text}"
    write(directory / f"{report_name}.json", _iter_report_batches(plan, on_progress), schema)
    write_rejects(directory, plan, stamp)
    if len(movers := lists.list_movers(plan)):
        _write_list(directory / f"movers_{stamp.datetime_text}.csv", movers)
    if workbook:
        from subjob.customer360.reports.workbook import write_workbook  # openpyxl is slow to import

        write_workbook(directory / f"{report_name}.xlsx", plan, f"Customer 360, {stamp.day}", on_progress)


def write_rejects(directory: Path, plan: RunPlan, stamp: ReportTimestamp) -> None:
    """Write the lists of rows to fix. An empty list is written too, to replace an earlier run's."""
    _write_list(directory / f"rejected_no_tx_{stamp.date_text}.csv", lists.list_without_purchase(plan))
    _write_list(directory / f"rejected_customers_{stamp.date_text}.csv", lists.list_rejected(plan))
    _write_list(directory / f"warnings_{stamp.date_text}.csv", lists.list_warnings(plan))


def write_differences(directory: Path, plan: RunPlan, stamp: ReportTimestamp) -> None:
    """Write a dry run's files: the values that would change, and the customers who would move."""
    _write_list(directory / f"differences_{stamp.datetime_text}.csv", lists.list_differences(plan))
    if len(movers := lists.list_movers(plan)):
        _write_list(directory / f"would_move_{stamp.datetime_text}.csv", movers)


def list_optional_names(stamp: ReportTimestamp, *, is_dry_run: bool) -> list[str]:
    if is_dry_run:
        return [f"would_move_{stamp.datetime_text}.csv"]
    return [f"movers_{stamp.datetime_text}.csv", f"Customer_Report_{stamp.datetime_text}.xlsx"]


def _iter_report_batches(plan: RunPlan, on_progress: Callable[[int], None]) -> Iterator[pa.RecordBatch]:
    index = CUSTOMERS.names.index("updated_at")
    for batch in split_batches(plan.customers.iter_batches()):
        batch = batch.select([*CUSTOMERS.names, *plan.extra_columns])
        timestamps = batch[index].dictionary_encode()
        texts = to_plain_text(timestamps.dictionary).take(timestamps.indices)
        yield batch.set_column(index, "updated_at", texts)
        on_progress(len(batch))
