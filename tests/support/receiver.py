"""A webhook receiver on loopback."""

import json
from collections import defaultdict
from typing import NamedTuple

from aiohttp import web

from tests.support.waiting import eventually


class Call(NamedTuple):
    headers: dict
    body: bytes
    event: dict


class Receiver:
    """`answer(request, event)` gives a status or a response. Calls answered with a 2xx are `accepted`."""

    def __init__(self, port=0):
        self.port = port
        self.calls, self.accepted = [], []
        self.answer = always(204)

    async def __aenter__(self):
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port).start()
        self.port = self._runner.addresses[0][1]
        self.url = f"http://127.0.0.1:{self.port}/hook"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def register(self, client, path="/v1/webhooks", **fields):
        return (await client.post(path, json={"url": self.url, **fields})).raise_for_status().json()

    async def has_accepted(self, ids):
        await eventually(lambda: set(ids) <= set(self.accepted_ids()))

    def accepted_ids(self):
        return [call.event["id"] for call in self.accepted]

    def first_arrivals(self):
        """Each subject's accepted events, in the order in which they first came."""
        events = defaultdict(dict)
        for call in self.accepted:
            events[call.event["data"]["id"]].setdefault(call.event["id"], call.event["type"])
        return events

    async def _handle(self, request):
        body = await request.read()
        call = Call(dict(request.headers), body, json.loads(body))
        self.calls.append(call)
        answer = await self.answer(request, call.event)
        response = web.Response(status=answer) if isinstance(answer, int) else answer
        if 200 <= response.status < 300:
            self.accepted.append(call)
        return response


def always(status):
    async def answer(_request, _event):
        return status

    return answer


def failing_a_third(rng):
    async def answer(_request, _event):
        return 500 if rng.random() < 1 / 3 else 204

    return answer
