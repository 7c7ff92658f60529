import asyncio

import httpx
import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from subjob.server.retry_middleware import BusyRetryMiddleware


@pytest.mark.parametrize(("busy_tries", "status"), [(0, 200), (2, 200), (3, 503)])
def test_a_request_is_tried_again_while_the_database_is_busy(busy_tries, status, monkeypatch):
    monkeypatch.setattr("subjob.server.retry_middleware._DELAYS", (0, 0))
    bodies = []

    async def save(request):
        bodies.append(await request.body())
        if len(bodies) <= busy_tries:
            raise TimeoutError
        return Response("saved")

    handlers = {Exception: lambda request, error: Response(status_code=503)}  # as in Prefect's server
    app = Starlette(routes=[Route("/", save, methods=["POST"])], exception_handlers=handlers)
    transport = httpx.ASGITransport(BusyRetryMiddleware(app), raise_app_exceptions=False)
    answer = asyncio.run(httpx.AsyncClient(transport=transport).post("http://server/", content=b"block"))
    assert (answer.status_code, bodies) == (status, [b"block"] * min(busy_tries + 1, 3))
