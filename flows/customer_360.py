"""Customer 360: the POS, the members file and the Logistics API become one scored table.

POS ────────┐                                                 ┌─ warehouse
members ────┼─ match and clean ─ refund rates ─ score ─ guards ┤
warehouse ──┘                                                 └─ files
"""

from datetime import date

from subjob import current_context, job, note_business_date
from subjob.customer360.custom_functions import Customer, RatesFunction, ScoreFunction
from subjob.customer360.model import OnApiError, OnInvalidEmail, OnMissingMember
from subjob.tasks.customer360.members import read_members
from subjob.tasks.customer360.outputs import check_guards, publish_with_files, show_differences
from subjob.tasks.customer360.planning import match_customers, move_into_partitions, score_customers
from subjob.tasks.customer360.rates import look_up_rates, remember_rates
from subjob.tasks.customer360.sources import RunOptions, check_ready, read_sales, read_warehouse

__all__ = ["Customer", "customer_360", "run_customer_360"]


@job
def customer_360(
    business_date: date | None = None,
    refresh_rates: bool = False,
    on_invalid_email: OnInvalidEmail = "reject",
    on_api_error: OnApiError = "last_known",
    on_missing_member: OnMissingMember = "keep",
    workbook: bool = False,
    force: bool = False,
    dry_run: bool = False,
    context: str | None = None,
) -> None:
    """Score every member who buys, and publish their tiers.

    Args:
        business_date: The date in the files' names. Default: today.
        refresh_rates: Ask the Logistics API again, also for the rates that it gave today.
        on_invalid_email: Reject the customer, or keep them with no email.
        on_api_error: When a lookup fails, use the last rate of up to 7 days ago, or assume a rate of 0.
        on_missing_member: Keep or delete the table's rows of those who are no longer members.
        workbook: Also write the report as an Excel workbook.
        force: Publish despite a bad feed, mostly invalid rows or overridden rules, and accept recent losses.
        dry_run: Change nothing: show what would change, and write a CSV of the differences.
        context: The context to run in. Default: the default context.
    """
    run_customer_360(
        business_date=business_date,
        refresh_rates=refresh_rates,
        on_invalid_email=on_invalid_email,
        on_api_error=on_api_error,
        on_missing_member=on_missing_member,
        workbook=workbook,
        force=force,
        dry_run=dry_run,
    )


def run_customer_360(
    *,
    score: ScoreFunction | None = None,
    rates: RatesFunction | None = None,
    business_date: date | None = None,
    refresh_rates: bool = False,
    on_invalid_email: OnInvalidEmail = "reject",
    on_api_error: OnApiError = "last_known",
    on_missing_member: OnMissingMember = "keep",
    workbook: bool = False,
    force: bool = False,
    dry_run: bool = False,
) -> None:
    """The steps of customer-360. A user's job calls this with a custom score or rates function."""
    if not business_date:
        note_business_date(current_context().scheduled_at.date())
    options = RunOptions(refresh_rates, on_invalid_email, on_api_error, on_missing_member, force, score)
    policy = check_ready(options, rates, dry_run)

    members = read_members.submit()
    stored = read_warehouse.submit(policy)
    sales = read_sales()

    partitions = move_into_partitions(members.result(), sales, stored.result())
    partitions = match_customers(partitions, policy, wait_for=[members, stored, sales])
    partitions = look_up_rates(partitions, rates)
    plan = score_customers(partitions, policy)

    if dry_run:
        show_differences(plan, policy, business_date)
    else:
        rates_future = remember_rates.submit(plan)
        check_guards(plan, policy, business_date)
        publish_with_files(plan, policy, business_date, workbook, rates_future)
