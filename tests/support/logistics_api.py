"""The demo's Logistics API, with faults, latency and counters. `python -m` serves it in a subprocess."""

import asyncio
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from subjob.customer360.demo.logistics import SampleApi, SampleReply, SampleRequest


@dataclass
class MockApi(SampleApi):
    """Its fields may change while it serves."""

    latency: float = 0
    barrier_size: int = 0  # no reply is sent until this many requests have been in flight at once
    has_bulk_endpoint: bool = True
    hook: Callable[[SampleRequest], SampleReply | None] | None = None  # its reply replaces the normal one
    calls: Counter[str] = field(default_factory=Counter, init=False)  # by method
    max_in_flight: int = field(default=0, init=False)
    _in_flight: int = field(default=0, init=False)

    async def _answer(self, request):
        self.calls[request.method] += 1
        self._in_flight += 1
        self.max_in_flight = max(self.max_in_flight, self._in_flight)
        reply = (self.hook and self.hook(request)) or self.build_reply(request)
        while self.max_in_flight < self.barrier_size:
            await asyncio.sleep(0.01)
        if self.latency:
            await asyncio.sleep(self.latency)
        self._in_flight -= 1
        return reply if self.has_bulk_endpoint or request.method != "POST" else SampleReply(404)


@contextmanager
def serve_in_subprocess(token="", latency=0, has_bulk_endpoint=True):
    """Yield the URL of a `MockApi` that has a process of its own."""
    command = [sys.executable, "-m", __name__, token, str(latency), str(has_bulk_endpoint)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], text=True, **pipes) as server:
        yield server.stdout.readline().strip()


if __name__ == "__main__":
    api = MockApi(token=sys.argv[1], latency=float(sys.argv[2]), has_bulk_endpoint=sys.argv[3] == "True")
    with api.serve_in_thread(), suppress(KeyboardInterrupt):
        print(api.url, flush=True)
        sys.stdin.read()  # so it can't outlive its parent process
