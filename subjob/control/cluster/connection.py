"""The connection to a Dask scheduler, and what its failures mean for a run."""

import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from copy import copy

from distributed import Client, KilledWorker

from subjob.errors import ServiceError

WORKER_TIMEOUT_SECONDS = 60  # Dask itself would wait forever for a cluster with no worker
MAX_POLL_SECONDS = 1.0
_CALLS_PER_THREAD = 2  # one runs while the outputs of the other are committed


@contextmanager
def translate_cluster_errors(address: str) -> Iterator[None]:
    try:
        yield
    except (OSError, CancelledError, KilledWorker) as error:
        raise ServiceError(
            f"The Dask cluster at {address} failed: {type(error).__name__}.",
            "Check that its scheduler and workers are up and have enough memory, or unset dask_address.",
            id="cluster.unavailable",
        ) from None


def iter_poll_intervals() -> Iterator[float]:
    """Queues are polled, because a wait with a timeout would fill the scheduler's log."""
    seconds = 0.005
    while True:
        yield seconds
        seconds = min(MAX_POLL_SECONDS, seconds * 1.2)


class Cluster:
    """One client for all the calls that a job maps. It connects when the first one starts."""

    def __init__(self, address: str) -> None:
        self.address = address
        self._client: Client | None = None
        self._failure: ServiceError | None = None
        self._lock = threading.Lock()
        self._slots, self._slot_count = threading.Semaphore(0), 0

    @contextmanager
    def acquire_slot(self) -> Iterator[Client]:
        """Limit the calls in progress, so that their outputs don't accumulate in memory."""
        client = self._connect()
        with self._slots:
            yield client

    def close(self) -> None:
        if self._client:
            with suppress(OSError):
                self._client.close()

    def _connect(self) -> Client:
        with self._lock:
            if self._failure:  # the other calls need not wait for the same error
                raise copy(self._failure)
            try:
                with translate_cluster_errors(self.address):
                    self._client = self._client or Client(self.address, set_as_default=False)
                    self._client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)
                    slot_count = _CALLS_PER_THREAD * max(1, sum(self._client.nthreads().values()))
            except ServiceError as error:
                self._failure = error
                raise
            if slot_count > self._slot_count:  # a cluster may grow
                self._slots.release(slot_count - self._slot_count)
                self._slot_count = slot_count
            return self._client
