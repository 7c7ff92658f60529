"""Fetching the next items while the last one is being used."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context


@contextmanager
def read_ahead[T](items: Iterator[T], depth: int = 1) -> Iterator[Iterator[T]]:
    """Fetch `items` in a thread, `depth` ahead. The caller must not use their source until the block ends."""
    executor = ThreadPoolExecutor(1, "subjob-reader")
    context = copy_context()  # for the logins of remote files

    def fetch() -> T | None:
        return context.run(next, items, None)

    def iter_fetched() -> Iterator[T]:
        futures = deque(executor.submit(fetch) for _ in range(depth))
        while (item := futures.popleft().result()) is not None:
            futures.append(executor.submit(fetch))
            yield item

    try:
        yield iter_fetched()
    finally:
        executor.shutdown(cancel_futures=True)
