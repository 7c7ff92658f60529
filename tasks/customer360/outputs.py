"""Customer 360's last steps: the guards, the warehouse, the files and the summary."""

from collections.abc import Callable
from datetime import date, datetime
from pathlib import Path

from prefect.futures import PrefectFuture
from prefect.runtime import flow_run

from subjob.control import (
    count,
    current_context,
    note_change,
    note_file,
    progress,
    report,
    report_picture,
    step,
    warn,
)
from subjob.control.reporting import record_report
from subjob.control.writing import open_transaction
from subjob.customer360.model import Policy, RateSource, RowOutcome
from subjob.customer360.planning import guards
from subjob.customer360.planning.plan import RunPlan
from subjob.customer360.reports import files
from subjob.customer360.reports.directories import RunDirectories, list_files
from subjob.customer360.reports.files import ReportTimestamp
from subjob.customer360.reports.summary import build_summary, render_tier_chart
from subjob.customer360.settings import ShopSettings
from subjob.customer360.warehouse import publishing
from subjob.errors import AbortError, Code, InputError, SubjobError
from subjob.tasks.customer360.members import get_members_path
from subjob.tasks.customer360.sources import get_table_setting, lock_warehouse


@step
def check_guards(plan: RunPlan, policy: Policy, day: date | None) -> None:
    try:
        guards.check_missing_rates(plan, policy)
        for check in guards.FORCEABLE_CHECKS:
            check(plan, policy)
    except SubjobError as error:
        _report_summary(plan, " (not published)")
        if isinstance(error, InputError):  # the lists show the rows to fix, and replace no published file
            run_directory = _get_directories(policy.now).run
            files.write_rejects(run_directory, plan, _get_stamp(day, policy))
            for path in list_files(run_directory):
                note_file(path, is_report=True)
        raise


def publish_with_files(
    plan: RunPlan, policy: Policy, day: date | None, workbook: bool, rates_future: PrefectFuture[None]
) -> None:
    """Write the files and the tables concurrently. The transaction commits once the files are complete."""
    if policy.last_run_id and policy.last_run_at:  # that run may have been killed just after its commit
        previous = _get_directories(policy.last_run_at, policy.last_run_id)
        previous.link_as_latest(previous.staging)
        _record_reports(previous.deliver())
    stamp, directories, may_have_committed = _get_stamp(day, policy), _get_directories(policy.now), False
    files_future = write_files.submit(plan, directories.staging, stamp, workbook)

    def link_files() -> None:
        nonlocal may_have_committed
        files_future.result()
        directories.link_as_latest(directories.staging)
        may_have_committed = True

    try:
        rates_future.result()  # it uses the same connection
        plan.rates.drop()
        publish(plan, policy, link_files)
    except BaseException:
        files_future.wait()
        if not may_have_committed:
            directories.discard_staging()
        raise
    _record_reports(directories.deliver())
    directories.remove_stale_links(files.list_optional_names(stamp, is_dry_run=False))
    _report_summary(plan)
    _warn_about_rows(plan, policy, stamp)


def _get_run_id() -> str:
    return f"{flow_run.id} {flow_run.run_count}"


def _get_directories(started_at: datetime, run_id: str | None = None) -> RunDirectories:
    context = current_context()
    owner = f"{context.name}.{get_table_setting(context)}"
    return RunDirectories(context.settings.output_dir, owner, run_id or _get_run_id(), started_at)


def _record_reports(paths: list[Path]) -> None:
    for path in paths:
        record_report(path, current_context().settings.output_dir / path.name)


@step
def write_files(plan: RunPlan, directory: Path, stamp: ReportTimestamp, workbook: bool) -> None:
    with progress("Report rows written", len(plan.customers) * (1 + workbook)) as advance:
        files.write_files(directory, plan, stamp, workbook, advance)


@step(retry=True)
def publish(plan: RunPlan, policy: Policy, link_files: Callable[[], object]) -> None:
    context, counts = current_context(), plan.counts
    db, tables = lock_warehouse(context)
    members_file = get_members_path(context.settings.section(ShopSettings))
    state = guards.build_run_state(plan, policy)
    run = publishing.build_last_run_row(_get_run_id(), members_file, policy, state)
    with open_transaction(is_reported=False) as transaction:
        with progress("Customers published", len(plan.customers)) as advance:
            publishing.publish_plan(transaction, db, tables, plan, run, advance)
        with transaction.stage_files():
            link_files()
    if changed := counts["new"] + counts["changed"] + counts["deleted"]:
        note_change(f"{tables.customers}: {changed:,} rows")
    count(
        output=counts[RowOutcome.PUBLISHED],
        rejected=counts["rejected"],
        updated=counts["changed"],
        deleted=counts["deleted"],
    )


@step
def show_differences(plan: RunPlan, policy: Policy, day: date | None) -> None:
    _report_summary(plan, " (dry run)")
    guards.check_missing_rates(plan, policy)
    stamp, directories = _get_stamp(day, policy), _get_directories(policy.now)
    files.write_differences(directories.run, plan, stamp)
    directories.link_as_latest(directories.run)
    directories.remove_stale_links(files.list_optional_names(stamp, is_dry_run=True))
    _record_reports(list_files(directories.run))
    for check in guards.FORCEABLE_CHECKS:
        try:
            check(plan, policy)
        except (AbortError, InputError) as error:
            warn(f"A real run would stop here, unless force is true. {error.cause}")
    _warn_about_rates(plan, policy)


def _get_stamp(day: date | None, policy: Policy) -> ReportTimestamp:
    return ReportTimestamp(day or current_context().scheduled_at.date(), policy.now)


def _report_summary(plan: RunPlan, title_suffix: str = "") -> None:
    for title, rows in build_summary(plan).items():
        report(title + title_suffix, rows)
    chart = render_tier_chart(plan.tiers, plan.counts)
    report_picture("Customers by tier" + title_suffix, chart, "image/svg+xml")


def _warn_about_rows(plan: RunPlan, policy: Policy, stamp: ReportTimestamp) -> None:
    directory = _get_directories(policy.now).run.relative_to(current_context().settings.output_dir)
    see_rejects = f" See {directory / f'rejected_customers_{stamp.date_text}.csv'}."
    see_warnings = f" See {directory / f'warnings_{stamp.date_text}.csv'}."
    for kind, label, reference in [
        ("rejected", "Rejected", see_rejects + guards.format_too_long_hint(plan)),
        ("without_contact", "Published without their invalid phone or email", see_warnings),
        ("unrefreshed", "Left in the table as they were", see_warnings),
    ]:
        if plan.counts[kind]:
            warn(f"{label}: {plan.counts[kind]:,}.{reference}", Code.REJECTS)
    _warn_about_rates(plan, policy, see_rejects, see_warnings)


def _warn_about_rates(plan: RunPlan, policy: Policy, see_rejects: str = "", see_warnings: str = "") -> None:
    cases: list[tuple[RowOutcome | RateSource, str, str]] = [
        (RowOutcome.API_UNAVAILABLE, "Not published because they have no refund rate", see_rejects),
        (RateSource.LAST_KNOWN, "Scored with an earlier refund rate", see_warnings),
        (RateSource.ASSUMED, "Scored with an assumed refund rate of 0", see_warnings),
    ]
    for kind, label, reference in cases:
        if plan.counts[kind]:
            failures = guards.describe_rate_failures(plan, policy, kind)
            warn(f"{label}: {plan.counts[kind]:,}. {failures}{reference}", Code.FALLBACK)
