import asyncio
import socket

import pytest

from fairshare_agent.connection import Connection
from fairshare_agent.session import Session
from fairshare_agent.settings import AgentSettings


@pytest.fixture
def connection(certs):
    settings = AgentSettings(
        slots="sm=1",
        dispatchers="localhost:7443",
        tls_ca=certs.ca,
        agent_cert=certs.agent.cert,
        agent_key=certs.agent.key,
    )
    return lambda: Connection(settings, Session("agent", "host", settings.slots, runtime=None))


async def test_reconnect_number_100_000_waits_the_cap(connection, monkeypatch):
    async def note(seconds):
        waits.append(seconds)

    waits, failing = [], connection()
    with monkeypatch.context() as patch:
        patch.setattr(asyncio, "sleep", note)
        for _ in range(100_000):
            await failing._back_off()
    assert waits[0] <= 0.05
    assert 0.5 <= waits[-1] <= max(waits) <= 1


async def test_the_last_addresses_stand_while_dns_fails(connection, monkeypatch):
    def no_such_name(*_, **__):
        raise socket.gaierror

    resolving = connection()
    found = await resolving._addresses("")
    assert "127.0.0.1:7443" in found
    monkeypatch.setattr(socket, "getaddrinfo", no_such_name)
    assert sorted(await resolving._addresses("")) == sorted(found)
