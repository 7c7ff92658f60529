"""cdc-sync: take a subscriber's changes, apply them to its target, then acknowledge them."""

from subjob import job
from subjob.cdc.target import SyncIfExists
from subjob.tasks.cdc import show_sync, sync_subscriber


@job
def cdc_sync(
    source: str,
    target: str,
    subscriber: str,
    if_exists: SyncIfExists = "fail",
    context: str | None = None,
    force: bool = False,
    dry_run: bool = False,
) -> None:
    """Bring a subscriber's target up to date: a copy the first time, and then only what changed.

    Args:
        source: The connection on which cdc-setup was run.
        target: The connection to write.
        subscriber: The name that cdc-setup was given.
        if_exists: What to do if the target's tables have rows that this subscriber didn't write: fail, or
            replace them with the source's rows.
        context: The context that holds the connections.
        force: Continue if a guard would stop a table: replace or a restored source leaves few or no rows,
            or a trigger in the target changes a value.
        dry_run: Print what the sync would do, and change nothing.
    """
    if dry_run:
        show_sync(source, target, subscriber, if_exists, force)
    else:
        sync_subscriber(source, target, subscriber, if_exists, force)
