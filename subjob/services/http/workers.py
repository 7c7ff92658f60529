"""Running many calls at once, and stopping them quickly."""

import threading
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from itertools import islice
from queue import Empty, SimpleQueue

from subjob.services.http.circuit_breaker import CircuitBreaker
from subjob.services.http.client import HttpClient
from subjob.services.http.web_service import WebService

_JOBS_PER_WORKER = 8  # how far the workers may run ahead of the caller


class HttpWorkers:
    def __init__(self, web: WebService) -> None:
        self.web, self.circuit_breaker = web, CircuitBreaker(web.limits)

    def run[Job, Result](
        self, work: Callable[[HttpClient, Job], Result], jobs: Iterable[Job], *, in_order: bool = False
    ) -> Generator[tuple[Job, Result]]:
        """Yield each job with its result, as it ends or in order. An error anywhere stops all the workers.

        The jobs are taken in the caller's thread, as they are needed.
        """
        pool, pending = _ThreadPool(self.web, self.circuit_breaker, work), enumerate(jobs)
        completed: dict[int, tuple[Job, Result]] = {}
        started = yielded = 0
        try:
            while True:
                for index, job in islice(pending, pool.size * _JOBS_PER_WORKER - (started - yielded)):
                    pool.submit(index, job)
                    started += 1
                if yielded == started:
                    return
                while yielded not in completed:
                    index, job, result = pool.wait_for_result()
                    completed[index if in_order else yielded] = job, result
                yield completed.pop(yielded)
                yielded += 1
        except BaseException:
            self.circuit_breaker.open_circuit("stopped")
            raise
        finally:
            pool.stop()


class _ThreadPool[Job, Result]:
    """Daemon threads, not an executor: Ctrl-C must not wait for a call that hangs."""

    def __init__(
        self, web: WebService, breaker: CircuitBreaker, work: Callable[[HttpClient, Job], Result]
    ) -> None:
        self.size = web.limits.concurrency
        self._web, self._breaker, self._work = web, breaker, work
        self._jobs: SimpleQueue[tuple[int, Job] | None] = SimpleQueue()
        self._results: SimpleQueue[tuple[int, Job, Result] | BaseException] = SimpleQueue()
        self._thread_count, self._is_stopped = 0, False

    def submit(self, index: int, job: Job) -> None:
        self._jobs.put((index, job))
        if self._thread_count < self.size:
            self._thread_count += 1
            threading.Thread(target=self._run_worker, name=f"service-{self._web.name}", daemon=True).start()

    def wait_for_result(self) -> tuple[int, Job, Result]:
        while True:
            with suppress(Empty):
                outcome = self._results.get(timeout=0.2)  # Prefect can cancel a thread only between waits
                if isinstance(outcome, BaseException):
                    raise outcome
                return outcome

    def stop(self) -> None:
        self._is_stopped = True
        for _ in range(self._thread_count):
            self._jobs.put(None)

    def _run_worker(self) -> None:
        try:
            with HttpClient(self._web, self._breaker) as client:
                while (task := self._jobs.get()) and not self._is_stopped:
                    self._results.put((*task, self._work(client, task[1])))
        except BaseException as error:
            self._is_stopped = True
            self._results.put(error)
