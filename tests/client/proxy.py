"""A loopback proxy in front of a real API, which breaks or answers the requests that a test tells it to."""

import socket
import socketserver
import threading
from collections import deque
from contextlib import contextmanager, suppress
from dataclasses import dataclass


@dataclass
class Cut:
    """The API gets the request, and the connection breaks after this much of its reply."""

    after_bytes: int = 0


def answer(status, *headers):
    """A reply of the proxy's own, as a load balancer would give."""
    return "\r\n".join([f"HTTP/1.1 {status} -", "Connection: close", *headers, "", "<html>"]).encode()


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        self.fault = None
        with socket.create_connection(self.server.upstream) as upstream, suppress(OSError):
            threading.Thread(target=self.relay_replies, args=[upstream], daemon=True).start()
            while data := self.request.recv(65_536):
                if data.startswith((b"GET /", b"POST /", b"PUT /", b"PATCH /", b"DELETE /")):
                    self.server.requests.append(data.partition(b" HTTP/")[0].decode())
                    self.fault = self.server.faults.popleft() if self.server.faults else None
                if isinstance(self.fault, bytes):
                    self.request.sendall(self.fault)
                    self.request.shutdown(socket.SHUT_WR)
                else:
                    upstream.sendall(data)
            upstream.shutdown(socket.SHUT_RDWR)

    def relay_replies(self, upstream):
        with suppress(OSError):
            while data := upstream.recv(65_536):
                if isinstance(self.fault, Cut):
                    if len(data) >= self.fault.after_bytes:
                        self.request.sendall(data[: self.fault.after_bytes])
                        break
                    self.fault = Cut(self.fault.after_bytes - len(data))
                self.request.sendall(data)
            self.request.shutdown(socket.SHUT_RDWR)


@contextmanager
def running_proxy(api):
    """Each request takes the next of `.faults`, where None passes it on. `.requests` lists them all."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Handler) as server:
        server.daemon_threads = True
        server.upstream, server.faults, server.requests = ("127.0.0.1", api.port), deque(), []
        server.url = f"http://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
