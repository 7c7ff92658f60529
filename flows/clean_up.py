"""clean-up: removing what old runs have left behind."""

from subjob import job
from subjob.errors import UsageError
from subjob.tasks.clean_up import remove_old

MAX_DAYS = 36_500


@job
def clean_up(older_than_days: int = 90, dry_run: bool = False, context: str | None = None) -> None:
    """Remove a context's old journal rows, Prefect runs, and report and reject files.

    Args:
        older_than_days: Clean up the runs that ended more than this many days ago.
        dry_run: Change nothing: show what would be removed.
        context: The context whose runs are removed. Default: the default context.
    """
    if not 0 <= older_than_days <= MAX_DAYS:
        raise UsageError(
            f"older_than_days is {older_than_days}.",
            f"Set it to a number of days from 0 to {MAX_DAYS:,}.",
            id="parameter.invalid",
            parameter="older_than_days",
        )
    remove_old(older_than_days, dry_run)
