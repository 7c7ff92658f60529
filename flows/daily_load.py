"""The daily chain. Each step runs only if the one before it passed, and each is a checkpoint."""

from datetime import date, timedelta

from subjob import current_context, job, note_business_date
from subjob.customer360.model import OnApiError, OnInvalidEmail, OnMissingMember
from subjob.flows.customer_360 import customer_360
from subjob.tasks.customer360.orders import build_datamart, get_orders_path, load_orders, wait_for_orders


@job
def daily_load(
    business_date: date | None = None,
    wait_minutes: float = 0,
    refresh_rates: bool = False,
    on_invalid_email: OnInvalidEmail = "reject",
    on_api_error: OnApiError = "last_known",
    on_missing_member: OnMissingMember = "keep",
    workbook: bool = False,
    force: bool = False,
    refresh_customers: bool = True,
) -> None:
    """Load a day's orders, refresh the customers, then rebuild that day's datamart.

    Args:
        business_date: The day to load. Default: the day before the run was due.
        wait_minutes: How long to wait for that day's orders file.
        refresh_rates: Ask the Logistics API again, also for the rates that it gave today.
        on_invalid_email: Reject a customer whose email is not valid, or keep them with no email.
        on_api_error: When a lookup fails, use the last rate of up to 7 days ago, or assume a rate of 0.
        on_missing_member: Keep or delete the customers who are no longer members.
        workbook: Also write the customer report as an Excel workbook.
        force: Go on if the sources look like a bad feed, or a day's orders would shrink to under a tenth.
        refresh_customers: Run Customer 360. If false, the datamart uses the tiers of earlier runs.
    """
    day = business_date or current_context().scheduled_at.date() - timedelta(days=1)
    if not business_date:
        note_business_date(day)
    wait_for_orders(day, wait_minutes)
    load_orders(get_orders_path(day), day, force)
    if refresh_customers:
        customer_360(
            business_date=day,
            refresh_rates=refresh_rates,
            on_invalid_email=on_invalid_email,
            on_api_error=on_api_error,
            on_missing_member=on_missing_member,
            workbook=workbook,
            force=force,
        )
    build_datamart(day)
