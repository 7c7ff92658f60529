"""A TCP relay to a server on loopback, so that a test can take that server away and give it back."""

import select
import socket
import threading
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer


class Relay(ThreadingTCPServer):
    """`mode` is "up", "down" (it hangs up) or "frozen" (it accepts and never answers)."""

    daemon_threads = True
    _mode = "up"

    @property
    def mode(self):
        return self._mode

    @mode.setter
    def mode(self, mode):
        self.before_change(mode)
        self._mode = mode

    @property
    def port(self):
        return self.server_address[1]


class _Connection(BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.target)) as target:
            other_end = {self.request: target, target: self.request}
            while self.server.mode != "down":
                for end in select.select(list(other_end), [], [], 0.1)[0]:
                    if not (data := end.recv(65_536)) or self.server.mode == "down":
                        return
                    if self.server.mode == "up":
                        other_end[end].sendall(data)


@contextmanager
def start_relay(port, before_change=lambda mode: None):
    with Relay(("127.0.0.1", 0), _Connection) as relay:
        relay.target, relay.before_change = port, before_change
        threading.Thread(target=relay.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield relay
        finally:
            relay.mode = "down"
            relay.shutdown()
