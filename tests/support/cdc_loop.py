"""An endless sync loop, for a test to kill."""

from contextlib import suppress

from subjob.cdc.sync import sync
from subjob.databases import connect
from subjob.errors import TransientError
from tests.support.servers import wait_until


def sync_forever(source_url, target_url, subscriber, reports):
    """Report once before the first sync, and after each the reasons for any reload or failure."""
    with (
        connect(source_url, "source", writable=True) as source,
        connect(target_url, "target", writable=True) as target,
    ):
        wait_until(lambda: target.try_lock("all tables"))  # the server may not have ended a killed sync yet
        reports.send([])
        while True:
            with suppress(TransientError):  # which the flow retries
                synced = sync(source, target, subscriber)
                reports.send(
                    [*(result.reload for result in synced.table_results), *map(str, synced.errors.values())]
                )
