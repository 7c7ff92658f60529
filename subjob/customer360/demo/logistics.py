"""A sample Logistics API on loopback, for the demo. The tests and the benchmarks extend it.

It implements just enough HTTP for Subjob's client, directly on asyncio, to use less CPU than the client.
"""

import asyncio
import json
import ssl
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from json.encoder import encode_basestring
from typing import NamedTuple, Self
from urllib.parse import unquote
from zlib import crc32


class OrderStats(NamedTuple):
    total_orders: int
    refund_count: int
    refund_rate: str  # as it is written into the JSON


TUTORIAL_STATS = {
    "C001": OrderStats(12, 1, "0.083"),
    "C002": OrderStats(8, 3, "0.375"),
    "C003": OrderStats(5, 0, "0.0"),
}
_SYNTHETIC_STATS = [
    OrderStats(orders, refunds, str(round(refunds / orders, 3)))
    for orders in range(1, 41)
    for refunds in (0, 0, 0, orders // 12, orders // 8, orders // 5, orders // 3)
]


def get_sample_stats(customer_id: str) -> OrderStats:
    """Return deterministic statistics for any id."""
    index = crc32(customer_id.encode()) % len(_SYNTHETIC_STATS)
    return TUTORIAL_STATS.get(customer_id, _SYNTHETIC_STATS[index])


@dataclass(frozen=True)
class SampleRequest:
    method: str
    path: str  # as sent, still encoded
    headers: Mapping[str, str]  # by lower-case name
    ids: list[str]


@dataclass(frozen=True)
class SampleReply:
    status: int = 200  # 0 closes the connection with no reply
    body: str | bytes = ""
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass
class SampleApi:
    """`with SampleApi(token="t").serve_in_thread() as api:` serves at `api.url`."""

    stats: Callable[[str], OrderStats | None] = get_sample_stats  # None: the API doesn't know the customer
    token: str | None = None
    tls: ssl.SSLContext | None = None
    url: str = field(default="", init=False)

    @contextmanager
    def serve_in_thread(self) -> Iterator[Self]:
        started: Future[Callable[[], object]] = Future()
        thread = threading.Thread(target=lambda: asyncio.run(self._serve(started)), daemon=True)
        thread.start()
        stop = started.result()
        try:
            yield self
        finally:
            stop()
            thread.join()

    def build_reply(self, request: SampleRequest) -> SampleReply:
        if self.token and request.headers.get("authorization") != f"Bearer {self.token}":
            return SampleReply(401, '{"error":"unauthorized"}')
        records = [
            f'{{"customer_id":{encode_basestring(customer_id)},{_format_fields(stats)}'
            for customer_id in request.ids
            if (stats := self.stats(customer_id))
        ]
        if request.method == "POST" and request.path == "/orders/bulk-stats":
            return SampleReply(body=f"[{','.join(records)}]")
        if request.method == "GET" and records:
            return SampleReply(body=records[0])
        return SampleReply(404, '{"error":"not found"}')

    async def _serve(self, started: Future[Callable[[], object]]) -> None:
        try:
            server = await asyncio.start_server(
                self._serve_connection, "127.0.0.1", 0, backlog=2_048, ssl=self.tls
            )
        except OSError as error:
            started.set_exception(error)
            return
        self.url = f"{'https' if self.tls else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        loop, stopped = asyncio.get_running_loop(), asyncio.Event()
        started.set_result(lambda: loop.call_soon_threadsafe(stopped.set))
        await stopped.wait()
        server.close()

    async def _serve_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, asyncio.CancelledError, OSError):
            while (reply := await self._answer(await _read_request(reader))).status:
                writer.write(_encode_reply(reply))
        writer.close()

    async def _answer(self, request: SampleRequest) -> SampleReply:
        return self.build_reply(request)


@cache
def _format_fields(stats: OrderStats) -> str:
    return ",".join(f'"{name}":{value}' for name, value in stats._asdict().items()) + "}"


async def _read_request(reader: asyncio.StreamReader) -> SampleRequest:
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").strip().split("\r\n")
    method, path, _ = first.split(" ")
    headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    body = await reader.readexactly(int(headers.get("content-length", 0)))
    match path.split("/"):
        case ["", "orders", customer_id, "stats"]:
            return SampleRequest(method, path, headers, [unquote(customer_id)])
        case _:
            return SampleRequest(method, path, headers, json.loads(body) if body else [])


def _encode_reply(reply: SampleReply) -> bytes:
    body = reply.body.encode() if isinstance(reply.body, str) else reply.body
    headers = {"Content-Type": "application/json", "Content-Length": len(body), **reply.headers}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {reply.status} -\r\n{lines}\r\n".encode() + body
