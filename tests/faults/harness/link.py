"""A loopback TCP proxy that cuts, delays and drops connections, and can act on what passes."""

import asyncio
import contextlib
import itertools
from collections import deque

from fairshare.dev.process import HOST, free_port

# How long the far end of a dropped connection stays open, as if until its keepalive gave up.
_LINGER_SECONDS = 30


class Link:
    """Each connection goes to the next of `ports` that answers, as through a load balancer."""

    def __init__(self, *ports):
        self.ports = list(ports)
        self.port = free_port()
        self.address = f"{HOST}:{self.port}"
        self.delay_seconds = 0
        self.connections = set()
        self._silent = False
        self._turns = itertools.count()
        self._trap = None

    async def __aenter__(self):
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(lambda: Connection(self).client, HOST, self.port)
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()

    def cut(self):
        """Both ends of every connection learn at once that it broke."""
        for connection in list(self.connections):
            connection.abort()

    @contextlib.contextmanager
    def delayed(self, seconds):
        self.delay_seconds = seconds
        try:
            yield
        finally:
            self.delay_seconds = 0

    @contextlib.contextmanager
    def partitioned(self, *, forget=False):
        """Nothing passes, and neither end is told. Afterwards all arrives late, or with `forget` never."""
        self._silent = True
        try:
            yield
        finally:
            self._silent = False
            for connection in list(self.connections):
                if forget:
                    connection.drop()
                connection.client.flush()
                connection.server.flush()

    async def trap(self, matches, act, timeout_seconds=60):
        """Call `act(connection)` before passing on the first reply that `matches(connection, reply)`."""
        self._trap = matches, act, asyncio.Event()
        try:
            await asyncio.wait_for(self._trap[2].wait(), timeout_seconds)
        finally:
            self._trap = None

    def _spring(self, connection, reply):
        matches, act, sprung = self._trap
        if not sprung.is_set() and matches(connection, reply):
            sprung.set()
            act(connection)


class Connection:
    def __init__(self, link):
        self.link = link
        self.client, self.server = _End(self), _End(self)
        self.client.peer, self.server.peer = self.server, self.client
        self.dropped = False
        self.request = self.previous_reply = b""
        """The last bytes that each end sent."""

    async def dial(self):
        link, loop = self.link, asyncio.get_running_loop()
        first = next(link._turns) % len(link.ports)
        for port in link.ports[first:] + link.ports[:first]:
            with contextlib.suppress(OSError):
                return await loop.create_connection(lambda: self.server, HOST, port)
        return self.server.connection_lost(None)

    def drop(self):
        self.dropped = True
        asyncio.get_running_loop().call_later(_LINGER_SECONDS, self.abort)

    def abort(self):
        self.link.connections.discard(self)
        for end in (self.client, self.server):
            end.outbox.clear()
            if end.transport:
                end.transport.abort()


class _End(asyncio.Protocol):
    def __init__(self, connection):
        self.connection = connection
        self.transport = self.peer = self._timer = None
        self.outbox = deque()
        """When each piece is due here. None stands for the other end's closing."""

    def connection_made(self, transport):
        self.transport, connection = transport, self.connection
        if self is connection.client:
            connection.link.connections.add(connection)
            self._dialling = asyncio.create_task(connection.dial())
        elif connection not in connection.link.connections:
            transport.abort()
        self.flush()

    def data_received(self, data):
        connection = self.connection
        if self is connection.client:
            connection.request = data
        else:
            if connection.link._trap and not connection.dropped:
                connection.link._spring(connection, data)
            connection.previous_reply = data
        self.peer.send(data)

    def connection_lost(self, _error):
        self.peer.send(None)

    def send(self, data):
        if not self.connection.dropped:
            self.outbox.append((asyncio.get_running_loop().time() + self.connection.link.delay_seconds, data))
            self.flush()

    def flush(self):
        connection, loop = self.connection, asyncio.get_running_loop()
        if self._timer:
            self._timer.cancel()
        while self.outbox and self.transport and not (connection.link._silent or connection.dropped):
            if (early_seconds := self.outbox[0][0] - loop.time()) > 0:
                self._timer = loop.call_later(early_seconds + 0.001, self.flush)
                return
            _, data = self.outbox.popleft()
            if data is None:
                connection.link.connections.discard(connection)
                self.transport.close()
            elif not self.transport.is_closing():
                self.transport.write(data)
