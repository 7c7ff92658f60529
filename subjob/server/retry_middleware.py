"""Trying a request again when Prefect's database is busy.

Most of Prefect's transactions read first and write later. SQLite refuses such a write at once, whatever its
timeout is, if another transaction has written in between. The server then rolls back and answers 503.
Prefect's Python client tries again, but its UI does not, and no setting changes this.
"""

import asyncio

from starlette.types import ASGIApp, Message, Receive, Scope, Send

_DELAYS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)
_BUSY_STATUS = 503


class BusyRetryMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        received: list[Message] = []
        for delay in _DELAYS:
            if await self._try_request(dict(scope), _build_replaying_receive(received, receive), send):
                return None
            await asyncio.sleep(delay)
        return await self._app(scope, _build_replaying_receive(received, receive), send)

    async def _try_request(self, scope: Scope, receive: Receive, send: Send) -> bool:
        is_busy = False

        async def send_unless_busy(message: Message) -> None:
            nonlocal is_busy
            is_busy = is_busy or message.get("status") == _BUSY_STATUS
            if not is_busy:
                await send(message)

        try:
            await self._app(scope, receive, send_unless_busy)
        except Exception:
            if not is_busy:  # Starlette raises the error again after it has answered
                raise
        return not is_busy


def _build_replaying_receive(received: list[Message], receive: Receive) -> Receive:
    """Replay the request's messages that an earlier attempt has read, then receive the remaining ones."""
    earlier = iter(list(received))

    async def receive_message() -> Message:
        if (message := next(earlier, None)) is None:
            received.append(message := await receive())
        return message

    return receive_message
