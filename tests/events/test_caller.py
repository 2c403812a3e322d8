"""One call, against receivers on loopback. The resolver answers every name with the loopback address."""

import asyncio
import socket
from datetime import UTC, datetime
from ipaddress import ip_network

import pytest
from aiohttp import web
from aiohttp.abc import AbstractResolver

from fairshare.store.deliveries import Target
from fairshare.store.outbox import Event
from fairshare_api.events.addresses import REFUSAL, AddressGuard
from fairshare_api.events.caller import Caller
from tests.support.receiver import Receiver

EVENT = Event(1, "job.queued", datetime.now(UTC), "job", 0, "acme", *[None] * 10)


class LoopbackResolver(AbstractResolver):
    async def resolve(self, host, port=0, family=socket.AF_INET):
        return [
            {
                "hostname": host,
                "host": "127.0.0.1",
                "port": port,
                "family": socket.AF_INET,
                "proto": 0,
                "flags": 0,
            }
        ]

    async def close(self):
        pass


def caller(*allowed, timeout_seconds=60):
    return Caller.open(
        AddressGuard([ip_network(each) for each in allowed]), LoopbackResolver(), timeout_seconds
    )


def target(url, is_operators=False):
    return Target("webhook", is_operators, url, b"secret", 0)


async def call(url, **options):
    async with caller("127.0.0.1", **options) as opened:
        failure = await opened.deliver(target(url), EVENT)
    return failure and failure.cause


@pytest.mark.parametrize("host", ["hooks.test", "127.0.0.1", "0x7f000001", "[::ffff:127.0.0.1]"])
async def test_a_tenants_call_is_checked_at_the_address_that_it_connects_to(receiver, host):
    async with caller() as opened:
        assert (await opened.deliver(target(f"http://{host}:{receiver.port}"), EVENT)).cause == REFUSAL
    assert not receiver.calls


@pytest.mark.parametrize("host", ["127.1", "2130706433", "0177.0.0.1"])
async def test_an_old_spelling_of_an_address_is_not_called(receiver, host):
    async with caller() as opened:
        assert await opened.deliver(target(f"http://{host}:{receiver.port}"), EVENT)
    assert not receiver.calls


async def test_a_tenant_cannot_use_the_operators_open_connection(receiver):
    url = f"http://hooks.test:{receiver.port}"
    async with caller() as opened:
        assert await opened.deliver(target(url, is_operators=True), EVENT) is None
        assert (await opened.deliver(target(url), EVENT)).cause == REFUSAL
    assert len(receiver.calls) == 1


async def test_a_redirect_is_not_followed(receiver):
    async with Receiver() as other:

        async def redirect(*_):
            return web.Response(status=307, headers={"Location": other.url})

        receiver.answer = redirect
        assert await call(receiver.url) == "HTTP 307; redirects are not followed"
        assert not other.calls


async def test_a_proxy_in_the_environment_is_not_used(receiver, monkeypatch):
    async with Receiver() as proxy:
        for name in ("http_proxy", "HTTP_PROXY"):
            monkeypatch.setenv(name, proxy.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        assert await call(receiver.url) is None
        assert (len(receiver.calls), len(proxy.calls)) == (1, 0)


async def test_the_deadline_covers_a_reply_that_never_stops_coming(receiver):
    async def drip(request, _):
        request.transport.write(b"HTTP/1.1 200 OK\r\nX: ")
        while True:
            request.transport.write(b"x")
            await asyncio.sleep(0.05)

    receiver.answer = drip
    assert await call(receiver.url, timeout_seconds=0.3) == "no reply within 0.3 s"


@pytest.mark.parametrize(("chunk", "pause_seconds"), [(b"x" * 65_536, 0), (b"x", 0.05)], ids=["fast", "slow"])
async def test_an_endless_body_is_not_read(receiver, chunk, pause_seconds):
    async def flood(request, _):
        response = web.StreamResponse()
        await response.prepare(request)
        while True:
            await response.write(chunk)
            await asyncio.sleep(pause_seconds)

    receiver.answer = flood
    assert await call(receiver.url) is None


async def test_failures_are_named_without_quoting_the_reply(receiver):
    async def babble(request, _):
        request.transport.write(b"internal \0 \xff secret\r\n\r\n")
        await asyncio.Future()

    receiver.answer = babble
    assert await call(receiver.url) == "the connection broke, or the reply was not HTTP"
    assert "TLS" in await call(receiver.url.replace("http:", "https:"))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert await call(f"http://127.0.0.1:{closed.getsockname()[1]}") == "could not connect"
