"""cdc-remove: drop a subscriber, and the objects that no other subscriber needs."""

from subjob import job
from subjob.cdc.capture import DEFAULT_WAIT_SECONDS
from subjob.tasks.cdc import remove_subscriber


@job
def cdc_remove(
    source: str, subscriber: str, wait_seconds: float = DEFAULT_WAIT_SECONDS, context: str | None = None
) -> None:
    """Drop a subscriber. The triggers and change tables are dropped with the last one.

    Args:
        source: The connection on which cdc-setup was run.
        subscriber: The subscriber to drop. Its target is left as it is.
        wait_seconds: How long to keep trying while open transactions use a table.
        context: The context that holds the connection.
    """
    remove_subscriber(source, subscriber, wait_seconds)
