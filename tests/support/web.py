"""A web service on loopback whose replies a test decides."""

import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from subjob.configuration.services import Service
from subjob.services.http import HttpLimits, WebService


@dataclass
class MockRequest:
    method: str
    path: str
    query: dict
    headers: dict  # by lower-case name
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class MockReply:
    """A handler returns this, or just a body. Anything but text and bytes is sent as JSON."""

    body: object = ""
    status: int = 200  # 0 closes the connection with no reply
    headers: dict = field(default_factory=dict)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def send_reply(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = MockRequest(self.command, url.path, dict(parse_qsl(url.query)), headers, body)
        self.server.requests.append(request)
        reply = self.server.handle(request)
        reply = reply if isinstance(reply, MockReply) else MockReply(reply)
        if not reply.status:
            self.close_connection = True
            return
        body = reply.body if isinstance(reply.body, str | bytes) else json.dumps(reply.body)
        body = body.encode() if isinstance(body, str) else body
        self.send_response(reply.status)
        default_headers = {"Content-Type": "application/json", "Content-Length": len(body)}
        for name, value in (default_headers | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = send_reply  # noqa: N815

    def log_message(self, *_):
        pass


class MockServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.requests = f"http://127.0.0.1:{self.server_port}", []
        self.handle = lambda request: MockReply(status=404)

    def service(self, **keys):
        return Service(name="crm", **{"url": self.url} | keys)

    def web(self, limits=None, **keys):
        """This server as a web service, with a back-off short enough for tests."""
        return WebService(self.service(**keys), HttpLimits(**{"down_after": 0.1} | (limits or {})))


@contextmanager
def run_web_server(tls=None):
    with MockServer() as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.url = server.url.replace("http:", "https:")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
